"""From a network and a video of any length to candidates, and from those to a prediction."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional

from models import windows
from models.actionformer.network import Network, Output
from models.actionformer.settings import ActionFormerSettings
from models.actionformer.steps import Steps
from models.data import Prediction, Rows
from models.decoding import as_detections, disjoint, rows_of, soft_nms
from models.segments import Labels, Scores, Spans, span_lengths

_SHORTEST_ROWS = 0.05


@dataclass(frozen=True)
class Candidates:
    """N scored segments of a video, in rows. They may overlap, and may reach out of the video."""

    labels: Labels
    spans: Spans
    scores: Scores

    def __getitem__(self, chosen: NDArray[np.int64] | NDArray[np.bool_]) -> Self:
        return type(self)(self.labels[chosen], self.spans[chosen], self.scores[chosen])

    @classmethod
    def joined(cls, *parts: Self) -> Self:
        """Put several sets of candidates together."""
        return cls(
            np.concatenate([part.labels for part in parts]),
            np.concatenate([part.spans for part in parts]),
            np.concatenate([part.scores for part in parts]),
        )

    def best(self, count: int) -> Self:
        """Keep so many with the highest scores, and of equals the first."""
        if len(self.scores) <= count:
            return self
        return self[np.argsort(-self.scores, kind="stable")[:count]]

    def rescored(self, scores: Scores) -> Self:
        """Return the same segments with other scores."""
        return replace(self, scores=scores)


@dataclass(frozen=True)
class Scan:
    """What a network sees in a whole video, before soft-NMS.

    Attributes:
        candidates: The best pairs of a step and a class, from every level.
        video_rows: T.
        dense: (T, K), the dense head's probability of each class in each row, if there is one.
        overflowed: Whether any output was not a number.
    """

    candidates: Candidates
    video_rows: int
    dense: NDArray[np.float32] | None
    overflowed: bool


@torch.no_grad()
def scan(network: Network, video: Rows, settings: ActionFormerSettings) -> Scan:
    """Run a network, which is in evaluation mode, over a video in bounded memory."""
    most = settings.cap(settings.max_candidates, len(video))
    nothing = Candidates(np.zeros(0, np.int64), np.zeros((0, 2)), np.zeros(0))
    by_level = [nothing] * network.pyramid.levels
    dense, overflowed = None, False
    for first_row, rows, steps, output in _chunks(network, video, settings):
        probabilities = output.logits[0].sigmoid().cpu().numpy()  # (S, K)
        spans = first_row + steps.spans(output.distances[0].cpu().numpy())  # (S, 2)
        overflowed |= bool(np.isnan(probabilities).any() or np.isnan(spans).any())
        step_rows = first_row + steps.first_rows
        is_inside = (rows.start <= step_rows) & (step_rows < rows.stop)
        for level, earlier in enumerate(by_level):
            chosen = np.flatnonzero(is_inside & (steps.levels == level))
            places, labels = np.nonzero(probabilities[chosen] > settings.min_score)
            found = Candidates(labels, spans[chosen[places]], probabilities[chosen[places], labels])
            by_level[level] = Candidates.joined(earlier, found).best(most)
        if output.dense_logits is not None:
            if dense is None:
                dense = np.zeros((len(video), probabilities.shape[1]), np.float32)
            step_of_row = (np.arange(rows.start, rows.stop) - first_row) // int(steps.strides[0])
            dense[rows] = output.dense_logits[0].sigmoid().cpu().numpy()[step_of_row]
    candidates = Candidates.joined(*by_level)
    is_long_enough = span_lengths(candidates.spans) > _SHORTEST_ROWS
    return Scan(candidates[is_long_enough], len(video), dense, overflowed)


def _chunks(
    network: Network, video: Rows, settings: ActionFormerSettings
) -> Iterator[tuple[int, slice, Steps, Output]]:
    """Run the network on chunks that overlap by all that a step can see.

    Yields:
        The row at which the input starts; the rows for which its output is that of one pass over
        the whole video; and the input's steps, with the output at each.
    """
    pyramid, device = network.pyramid, network.distance_scales.device
    context_rows = pyramid.round_up(network.context_rows)
    chunk_rows = pyramid.round_up(windows.CHUNK_ROWS)
    for start in range(0, len(video), chunk_rows):
        first_row = max(start - context_rows, 0)
        stop = min(start + chunk_rows + context_rows, settings.padded_rows(len(video)))
        features = video[first_row:stop].to(device)
        lengths = torch.tensor([len(features)], device=device)
        padded = functional.pad(features, (0, 0, 0, stop - first_row - len(features)))
        rows = slice(start, min(start + chunk_rows, len(video)))
        yield first_row, rows, pyramid.steps(len(padded)), network(padded[None], lengths)


def suppressed(
    candidates: Candidates, video_rows: int, settings: ActionFormerSettings
) -> Candidates:
    """Apply soft-NMS within each class, and keep the best, cut off at the video's ends."""
    apart = math.ceil(np.ptp(candidates.spans)) + 1 if len(candidates.spans) else 0
    class_by_class = candidates.spans + apart * candidates.labels[:, None]
    most = settings.cap(settings.max_segments, video_rows)
    chosen, scores = soft_nms(class_by_class, candidates.scores, settings.nms_sigma, most)
    kept = Candidates(
        candidates.labels[chosen], candidates.spans[chosen].clip(0, video_rows), scores
    )
    return kept[(scores >= settings.min_score) & (span_lengths(kept.spans) > 0)]


def prediction(found: Scan, num_classes: int, settings: ActionFormerSettings) -> Prediction:
    """Finish a scan, whose candidates may have been rescored."""
    kept = suppressed(found.candidates, found.video_rows, settings)
    detections = as_detections(kept.labels, kept.spans, kept.scores)
    curves = np.zeros((found.video_rows, num_classes), np.float32)
    for detection in reversed(detections):  # The best is drawn last.
        curves[rows_of(detection), detection.label] = detection.score
    class_scores = curves.max(axis=0) * (np.nan if found.overflowed else 1)
    return Prediction(detections, class_scores, disjoint(detections), curves)
