"""Draws the detector's crops from labelled time, and gives their steps targets and loss masks."""

from collections.abc import Sequence

import numpy as np

from models.actionformer.batches import CropBatch, WeightedTargets, batch_steps, make_batch
from models.actionformer.crops import Crop, random_crop
from models.actionformer.settings import ActionFormerSettings
from models.actionformer.steps import Steps
from models.actionformer.targets import assign
from models.auto.evidence import VideoLabels
from models.auto.pseudo_spans import PseudoSpans
from models.data import Rows
from models.segments import Labels, Scores, runs, span_lengths

_SAMPLE_ACTIONS = 4096
_REJECTION = -1  # stands in place of a class


class CropSampler:
    """Draws some crops around actions and rejections, and the rest from any labelled time.

    Args:
        labels: Each training video's labels.
        guesses: Each video's pseudo-spans.
        rng: Draws the `actions`.

    Attributes:
        actions: The (N,) lengths and classes of a sample of the spans and pseudo-spans.
    """

    def __init__(
        self,
        labels: Sequence[VideoLabels],
        guesses: Sequence[PseudoSpans],
        rng: np.random.Generator,
    ) -> None:
        self._labels, self._guesses = labels, guesses
        self._labelled_ends = np.cumsum([len(each.labelled_rows) for each in labels])
        tables = [
            _anchors(video, *pair) for video, pair in enumerate(zip(labels, guesses, strict=True))
        ]
        videos, self._anchor_rows, lengths, classes, weights = np.concatenate(tables).T
        self._anchor_videos = videos.astype(np.int64)
        _, kinds = np.unique(classes, return_inverse=True)
        # A class is drawn in proportion to the square root of its number of actions.
        self._anchor_odds = (weights / np.sqrt(np.bincount(kinds, weights)[kinds])).cumsum()
        action_weights = weights * (classes != _REJECTION)
        self.actions: tuple[Scores, Labels] = np.ones(1), np.zeros(1, np.int64)
        if action_weights.any():
            sample = rng.choice(
                len(kinds), _SAMPLE_ACTIONS, p=action_weights / action_weights.sum()
            )
            self.actions = lengths[sample], kinds[sample]

    def draw_batch(
        self, videos: Sequence[Rows], settings: ActionFormerSettings, rng: np.random.Generator
    ) -> CropBatch:
        """Draw one batch."""
        crops = []
        for _ in range(int(settings.batch_crops)):
            is_anchored = len(self._anchor_odds) and rng.random() < settings.span_share
            video, row = self._anchor(rng) if is_anchored else self._labelled_time(rng)
            crops.append(random_crop(video, self._labels[video].video_rows, row, settings, rng))
        steps = batch_steps(crops, settings)
        targets = [self._targets(crop, steps, settings, rng) for crop in crops]
        return make_batch(videos, crops, targets, settings)

    def _anchor(self, rng: np.random.Generator) -> tuple[int, float]:
        anchor = self._anchor_odds.searchsorted(rng.uniform(0, self._anchor_odds[-1]))
        return int(self._anchor_videos[anchor]), float(self._anchor_rows[anchor])

    def _labelled_time(self, rng: np.random.Generator) -> tuple[int, float]:
        index = rng.integers(self._labelled_ends[-1])
        video = int(self._labelled_ends.searchsorted(index, "right"))
        return video, self._labels[video].labelled_rows[index - self._labelled_ends[video]] + 0.5

    def _targets(
        self, crop: Crop, steps: Steps, settings: ActionFormerSettings, rng: np.random.Generator
    ) -> WeightedTargets:
        """Give a crop the targets of its true spans, and of one draw of its pseudo-spans.

        A pseudo-span's confidence is its steps' target, and the weight of their bounds.
        """
        labels = self._labels[crop.video]
        end_row = crop.start_row + crop.rows * crop.speed
        guessed = self._guesses[crop.video].draw(crop.start_row, end_row, rng)
        spans, counts = crop.cut(np.concatenate([labels.spans, guessed.spans]))
        classes = np.concatenate([labels.span_labels, guessed.labels])
        confidences = np.concatenate([np.ones(len(labels.spans)), guessed.confidences])
        targets = assign(
            spans[counts], classes[counts], steps, len(labels.rivals), settings.centre_radius
        )
        step_confidences = targets.of_spans(confidences[counts])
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


def _anchors(video: int, labels: VideoLabels, guesses: PseudoSpans) -> Scores:
    """List a video's spans, pseudo-spans and rejections as (N, 5).

    The columns are the video, the middle row, the length, the class and the weight.
    """
    is_rejected = np.zeros(labels.video_rows, bool)
    is_rejected[labels.rejected_rows] = True
    rejections = runs(is_rejected)
    spans = np.concatenate([labels.spans, rejections, guesses.spans])
    classes = np.concatenate([labels.span_labels, [_REJECTION] * len(rejections), guesses.labels])
    weights = np.append(np.ones(len(labels.spans) + len(rejections)), guesses.shares())
    videos = np.full(len(spans), video)
    return np.stack([videos, spans.mean(axis=1), span_lengths(spans), classes, weights], axis=1)
