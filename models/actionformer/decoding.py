"""From a network and a video of any length to candidates, and from those to a prediction."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from models import windows
from models.actionformer.layers import WIDE_CHANNELS
from models.actionformer.network import Network, Output
from models.actionformer.settings import ActionFormerSettings
from models.actionformer.steps import Steps
from models.data import Prediction, Rows
from models.decoding import as_detections, disjoint, rows_of, soft_nms
from models.segments import Labels, Scores, Spans, span_lengths, temporal_iou

_SHORTEST_ROWS = 0.05
_FLANK_SHARE = 1 / 3  # of a segment's length
_SPARE_SHARE = 0.15  # of its length, which a segment may give up to a better neighbour
_TINY = 1e-30
_READ_ROWS = 512  # at a time, before they are pooled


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

    def curve_means(self, curves: Scores) -> tuple[Scores, Scores]:
        """Give the (N,) means of each one's class in (T, K) curves: within it, and on its flanks.

        Outside the video the curves are 0.
        """
        starts, ends = self.spans.T
        flank_rows = np.maximum(_FLANK_SHARE * (ends - starts), 1)
        edges = np.stack([starts - flank_rows, starts, ends, ends + flank_rows], axis=1)  # (N, 4)
        sums = np.zeros_like(edges)  # of the curve before each edge
        row_edges = np.arange(len(curves) + 1)
        for label in np.unique(self.labels):
            of_class = self.labels == label
            totals = np.append(0, curves[:, label].cumsum(dtype=np.float64))
            sums[of_class] = np.interp(edges[of_class], row_edges, totals)
        before, inside, after = (np.diff(sums) / np.diff(edges)).T
        return inside, (before + after) / 2


@dataclass(frozen=True)
class Scan:
    """What a network sees in a whole video, before soft-NMS.

    Attributes:
        candidates: The best pairs of a step and a class, from every level.
        video_rows: T.
        dense: (T, K), the dense head's probability of each class in each row, if there is one.
        overflowed: Whether any output was not a finite number.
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
        overflowed |= bool(np.isnan(probabilities).any() or not np.isfinite(spans).all())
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
    lengths = span_lengths(candidates.spans)
    return Scan(
        candidates[np.isfinite(lengths) & (lengths > _SHORTEST_ROWS)], len(video), dense, overflowed
    )


def _chunks(
    network: Network, video: Rows, settings: ActionFormerSettings
) -> Iterator[tuple[int, slice, Steps, Output]]:
    """Run the network on chunks that overlap by all that a step can see.

    Yields:
        The row at which the input starts; the rows for which its output is that of one pass over
        the whole video; and the input's steps, with the output at each.
    """
    pyramid = network.pyramid
    context_rows = pyramid.round_up(network.context_rows)
    chunk_steps = windows.CHUNK_ROWS if settings.width < WIDE_CHANNELS else windows.CHUNK_ROWS // 2
    chunk_rows = pyramid.round_up(chunk_steps * pyramid.pooled_rows)
    for start in range(0, len(video), chunk_rows):
        first_row = max(start - context_rows, 0)
        stop = min(start + chunk_rows + context_rows, settings.padded_rows(len(video)))
        output = network.after_pooling(*_read_pooled(network, video, first_row, stop))
        rows = slice(start, min(start + chunk_rows, len(video)))
        yield first_row, rows, pyramid.steps(stop - first_row), output


def _read_pooled(network: Network, video: Rows, start: int, stop: int) -> tuple[Tensor, Tensor]:
    """Give what `Network.pooled` does for some rows, padded past the video's end.

    Only a few hundred rows are held at a time, however many make a step.
    """
    weight, pooled_rows = network.distance_scales, network.pyramid.pooled_rows
    steps = (stop - start) // pooled_rows
    hidden, mask = weight.new_zeros(1, steps, network.input_width), weight.new_zeros(1, steps, 1)
    piece_rows = network.pyramid.round_up(_READ_ROWS)
    for first_row in range(start, min(stop, len(video)), piece_rows):
        features = video[first_row : min(first_row + piece_rows, stop)].to(weight.device)
        lengths = torch.tensor([len(features)], device=weight.device)
        piece, piece_mask = network.pooled(features[None], lengths)
        first_step = (first_row - start) // pooled_rows
        place = slice(first_step, first_step + piece.shape[1])
        hidden[:, place], mask[:, place] = piece, piece_mask
    return hidden, mask


def with_contrast(found: Scan, power: float) -> Candidates:
    """Lower the scores of the candidates that do not stand out in the dense head's curves.

    The contrast is a class's mean probability within a segment, less that on its two flanks. It is
    brought into the range from 0 to 1, and raised to `power`. A part of an action has little.
    """
    candidates = found.candidates
    if found.dense is None or not power:
        return candidates
    inside, flanks = candidates.curve_means(found.dense)
    contrast = inside - flanks
    return candidates.rescored(candidates.scores * ((1 + contrast) / 2).clip(0, 1) ** power)


def suppressed(
    candidates: Candidates, video_rows: int, settings: ActionFormerSettings
) -> Candidates:
    """Apply soft-NMS within each class, and keep the best, cut off at the video's ends."""
    # Each class is moved to a time of its own, so that one pass serves all.
    apart = math.ceil(np.ptp(candidates.spans)) + 1 if len(candidates.spans) else 0
    shifts = apart * candidates.labels[:, None]
    shifted = candidates.spans + shifts
    most = settings.cap(settings.max_segments, video_rows)
    chosen, scores = soft_nms(shifted, candidates.scores, settings.nms_sigma, most)
    chosen, scores = chosen[scores >= settings.min_score], scores[scores >= settings.min_score]
    spans = candidates.spans[chosen]
    if settings.voting_iou < 1:
        spans = _voted(shifted[chosen], shifted, candidates.scores, settings.voting_iou)
        spans -= shifts[chosen]
    kept = Candidates(candidates.labels[chosen], spans.clip(0, video_rows), scores)
    return kept[span_lengths(kept.spans) > 0]


def _voted(kept: Spans, voters: Spans, scores: Scores, least_iou: float) -> Spans:
    """Move each kept span to the mean of the voters that are like it, weighted by score and IoU."""
    by_start = np.argsort(voters[:, 0], kind="stable")
    voters, scores = voters[by_start], scores[by_start]
    reach = span_lengths(kept) * (1 / least_iou - 1)  # No such voter starts farther away.
    firsts = voters[:, 0].searchsorted(kept[:, 0] - reach)
    counts = voters[:, 0].searchsorted(kept[:, 0] + reach, "right") - firsts
    pair_kept = np.arange(len(kept)).repeat(counts)
    pair_voters = np.arange(counts.sum()) + (firsts - counts.cumsum() + counts)[pair_kept]
    iou = temporal_iou(kept[pair_kept], voters[pair_voters])
    weights = (iou >= least_iou) * iou * (scores[pair_voters] + _TINY)
    sums = np.zeros_like(kept)
    np.add.at(sums, pair_kept, weights[:, None] * voters[pair_voters])
    return np.asarray(sums / np.bincount(pair_kept, weights, len(kept))[:, None])


def prediction(found: Scan, num_classes: int, settings: ActionFormerSettings) -> Prediction:
    """Finish a scan, whose candidates may have been rescored: by contrast, soft-NMS and voting."""
    kept = suppressed(with_contrast(found, settings.contrast_power), found.video_rows, settings)
    detections = as_detections(kept.labels, kept.spans, kept.scores)
    class_scores = np.full(num_classes, np.nan if found.overflowed else 0, np.float32)
    np.maximum.at(class_scores, kept.labels, kept.scores)
    curves = found.dense
    if curves is None:
        curves = np.zeros((found.video_rows, num_classes), np.float32)
        for detection in reversed(detections):  # The best is drawn last.
            curves[rows_of(detection), detection.label] = detection.score
    return Prediction(detections, class_scores, disjoint(detections, _SPARE_SHARE), curves)
