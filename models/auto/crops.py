"""Draws the detector's crops from labelled time, and gives their steps targets and loss masks."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from models.actionformer.batches import CropBatch, WeightedTargets, assign_in_crop, make_batch
from models.actionformer.crops import Anchors, Crop, RandomCrops
from models.actionformer.settings import ActionFormerSettings
from models.actionformer.steps import Steps
from models.auto.evidence import VideoLabels
from models.auto.pseudo_spans import PseudoSpans
from models.data import Rows
from models.segments import Labels, Scores, runs, span_lengths

_SAMPLE_ACTIONS = 4096  # whose lengths size the detector
_REJECTION = -1  # stands in place of a class
_GUESS_WEIGHT = 0.25  # of a guessed action against a labelled one, whose bounds teach far more


def list_anchors(labels: Sequence[VideoLabels], guesses: Sequence[PseudoSpans]) -> Anchors:
    """List the spans, rejections and pseudo-spans of all videos. Rival guesses share a weight."""
    counts, spans, classes, weights = [], [], [], []
    for given, guessed in zip(labels, guesses, strict=True):
        is_rejected = np.zeros(given.video_rows, bool)
        is_rejected[given.rejected_rows] = True
        rejections = runs(is_rejected)
        counts.append(len(given.spans) + len(rejections) + len(guessed.spans))
        spans += [given.spans, rejections, guessed.spans]
        classes += [given.span_labels, np.full(len(rejections), _REJECTION), guessed.labels]
        weights += [np.ones(len(given.spans) + len(rejections)), _GUESS_WEIGHT * guessed.shares()]
    videos = np.arange(len(labels)).repeat(counts)
    return Anchors(videos, np.concatenate(spans), np.concatenate(classes), np.concatenate(weights))


def sample_actions(anchors: Anchors, rng: np.random.Generator) -> tuple[Scores, Labels]:
    """Give the (N,) lengths and classes of the spans or, with pseudo-spans, of a sample."""
    weights = anchors.weights * (anchors.labels != _REJECTION)
    if not weights.any():
        return np.ones(1), np.zeros(1, np.int64)
    sample = np.flatnonzero(weights)
    if (weights[sample] < 1).any():  # Guesses count by their weights.
        sample = rng.choice(len(weights), _SAMPLE_ACTIONS, p=weights / weights.sum())
    return span_lengths(anchors.spans[sample]), anchors.labels[sample]


class CropSampler:
    """Draws some crops around actions and rejections, and the rest from any labelled time.

    Args:
        labels: Each training video's labels.
        guesses: Each video's pseudo-spans.
        anchors: From `list_anchors`.
        settings: The detector's.
    """

    def __init__(
        self,
        labels: Sequence[VideoLabels],
        guesses: Sequence[PseudoSpans],
        anchors: Anchors,
        settings: ActionFormerSettings,
    ) -> None:
        self._labels, self._guesses, self._settings = labels, guesses, settings
        video_rows = [each.video_rows for each in labels]
        labelled_rows = [each.labelled_rows for each in labels]
        self._crops = RandomCrops(anchors, video_rows, labelled_rows, settings)

    def draw_batch(
        self, videos: Sequence[Rows], rng: np.random.Generator, iteration: int
    ) -> CropBatch:
        """Draw one batch."""
        crops = self._crops.draw(rng, iteration)
        return make_batch(videos, crops, partial(self._targets, rng=rng), self._settings)

    def _targets(self, crop: Crop, steps: Steps, rng: np.random.Generator) -> WeightedTargets:
        """Give a crop the targets of its true spans, and of one draw of its pseudo-spans.

        A pseudo-span's confidence is its steps' target, and the weight of their bounds.
        """
        labels = self._labels[crop.video]
        end_row = crop.start_row + crop.rows * crop.speed
        guessed = self._guesses[crop.video].draw(crop.start_row, end_row, rng)
        spans = np.concatenate([labels.spans, guessed.spans])
        classes = np.concatenate([labels.span_labels, guessed.labels])
        confidences = np.concatenate([np.ones(len(labels.spans)), guessed.confidences])
        targets, is_kept = assign_in_crop(
            crop, spans, classes, steps, len(labels.rivals), self._settings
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
