"""Draws the detector's crops from labelled time, and gives their steps targets and loss masks."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from models.actionformer.batches import CropBatch, WeightedTargets, batch_steps, make_batch
from models.actionformer.crops import Crop, random_crop
from models.actionformer.settings import ActionFormerSettings
from models.actionformer.steps import Steps
from models.actionformer.targets import assign
from models.auto.evidence import VideoLabels
from models.auto.pseudo_spans import PseudoSpans
from models.data import Rows
from models.segments import Labels, Scores, Spans, runs, span_lengths

_SAMPLE_ACTIONS = 4096  # whose lengths size the detector
_REJECTION = -1  # stands in place of a class


@dataclass(frozen=True)
class _Anchors:
    """The N spans, rejections and pseudo-spans of all videos, around which crops are drawn.

    Attributes:
        videos: (N,), indices into `TrainingSet.videos`.
        spans: (N, 2), in rows.
        labels: (N,), each a class or `_REJECTION`.
        weights: (N,): 1 or, for a pseudo-span, the part of an action that it stands for.
    """

    videos: NDArray[np.int64]
    spans: Spans
    labels: Labels
    weights: Scores

    @classmethod
    def of(cls, labels: Sequence[VideoLabels], guesses: Sequence[PseudoSpans]) -> Self:
        """List the anchors, given each video's labels and pseudo-spans."""
        counts, spans, classes, weights = [], [], [], []
        for given, guessed in zip(labels, guesses, strict=True):
            is_rejected = np.zeros(given.video_rows, bool)
            is_rejected[given.rejected_rows] = True
            rejections = runs(is_rejected)
            counts.append(len(given.spans) + len(rejections) + len(guessed.spans))
            spans += [given.spans, rejections, guessed.spans]
            classes += [given.span_labels, np.full(len(rejections), _REJECTION), guessed.labels]
            weights += [np.ones(len(given.spans) + len(rejections)), guessed.shares()]
        videos = np.arange(len(labels)).repeat(counts)
        return cls(videos, np.concatenate(spans), np.concatenate(classes), np.concatenate(weights))


class CropSampler:
    """Draws some crops around actions and rejections, and the rest from any labelled time.

    Args:
        labels: Each training video's labels.
        guesses: Each video's pseudo-spans.
        rng: Draws the `actions`.

    Attributes:
        actions: The (N,) lengths and classes of the spans or, with pseudo-spans, of a sample.
    """

    def __init__(
        self,
        labels: Sequence[VideoLabels],
        guesses: Sequence[PseudoSpans],
        rng: np.random.Generator,
    ) -> None:
        self._labels, self._guesses = labels, guesses
        self._labelled_ends = np.cumsum([len(each.labelled_rows) for each in labels])
        self._anchors = anchors = _Anchors.of(labels, guesses)
        # A class is drawn in proportion to the square root of its number of actions.
        _, kinds = np.unique(anchors.labels, return_inverse=True)
        kind_weights = np.bincount(kinds, anchors.weights)
        self._cumulative_odds = (anchors.weights / np.sqrt(kind_weights[kinds])).cumsum()
        action_weights = anchors.weights * (anchors.labels != _REJECTION)
        self.actions: tuple[Scores, Labels] = np.ones(1), np.zeros(1, np.int64)
        if action_weights.any():
            sample = np.flatnonzero(action_weights)
            if (action_weights[sample] < 1).any():  # Rival guesses count by their shares.
                odds = action_weights / action_weights.sum()
                sample = rng.choice(len(kinds), _SAMPLE_ACTIONS, p=odds)
            self.actions = span_lengths(anchors.spans[sample]), anchors.labels[sample]

    def draw_batch(
        self, videos: Sequence[Rows], settings: ActionFormerSettings, rng: np.random.Generator
    ) -> CropBatch:
        """Draw one batch."""
        crops = []
        for _ in range(int(settings.batch_crops)):
            is_anchored = len(self._cumulative_odds) and rng.random() < settings.span_share
            video, row = self._anchor(rng) if is_anchored else self._labelled_time(rng)
            crops.append(random_crop(video, self._labels[video].video_rows, row, settings, rng))
        steps = batch_steps(crops, settings)
        targets = [self._targets(crop, steps, settings, rng) for crop in crops]
        return make_batch(videos, crops, targets, settings)

    def _anchor(self, rng: np.random.Generator) -> tuple[int, float]:
        """Draw an anchor, and give its video and its middle."""
        anchor = self._cumulative_odds.searchsorted(rng.uniform(0, self._cumulative_odds[-1]))
        return int(self._anchors.videos[anchor]), float(self._anchors.spans[anchor].mean())

    def _labelled_time(self, rng: np.random.Generator) -> tuple[int, float]:
        """Draw any labelled moment, and give its video and its time in rows."""
        share_of_row, whole_rows = math.modf(rng.uniform(0, self._labelled_ends[-1]))
        index = int(whole_rows)
        video = int(self._labelled_ends.searchsorted(index, "right"))
        rows = self._labels[video].labelled_rows
        in_earlier_videos = self._labelled_ends[video] - len(rows)
        return video, rows[index - in_earlier_videos] + share_of_row

    def _targets(
        self, crop: Crop, steps: Steps, settings: ActionFormerSettings, rng: np.random.Generator
    ) -> WeightedTargets:
        """Give a crop the targets of its true spans, and of one draw of its pseudo-spans.

        A pseudo-span's confidence is its steps' target, and the weight of their bounds.
        """
        labels = self._labels[crop.video]
        end_row = crop.start_row + crop.rows * crop.speed
        guessed = self._guesses[crop.video].draw(crop.start_row, end_row, rng)
        all_spans = np.concatenate([labels.spans, guessed.spans])
        spans, is_kept = crop.cut(all_spans, settings.crop_slack_rows)
        classes = np.concatenate([labels.span_labels, guessed.labels])
        confidences = np.concatenate([np.ones(len(labels.spans)), guessed.confidences])
        targets = assign(
            spans[is_kept], classes[is_kept], steps, len(labels.rivals), settings.centre_radius
        )
        step_confidences = targets.of_spans(confidences[is_kept])
        targets.classes[:] *= step_confidences[:, None]

        rows = crop.to_video(steps.times).astype(np.int64).clip(max=labels.video_rows - 1)
        evidence = labels.evidence(rows)
        believed = np.zeros(evidence.present.shape)  # the confidence of the guess at each step
        for index, (start, end) in enumerate(guessed.spans):
            is_inside = (start <= rows) & (rows < end)
            believed[is_inside, guessed.labels[index]] = guessed.confidences[index]
        is_guessed = believed > 0
        targets.dense[:] *= np.where(is_guessed, believed, 1)[: len(targets.dense)]
        has_loss = evidence.present | evidence.absent | evidence.watched[:, None] | is_guessed
        has_loss |= labels.ruled_out_by(is_guessed) & ~evidence.possible
        has_loss |= targets.classes > 0
        return WeightedTargets(targets, has_loss.astype(np.float32), step_confidences)
