"""Takes the segments out of a query's curve, whose unit is its spread over the collection."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from models.decoding import sparse_soft_nms
from models.levels import LevelRuns
from models.retrieval.joined import JoinedVideos
from models.segments import Runs, Scores, runs, span_lengths, span_maxima, span_means

_LOWEST_LEVEL = 0.05
_LEVEL_RATIO = 1.25  # of each level to the one below
_LOWEST_CUT = 0.2  # of the least peak that is kept, as a share of it

# The parts of a run's rank
_PEAK_SHARE = 0.3  # of its height, beside its mean
_FLANK_SHARE, _FLANK_WEIGHT = 0.4, 0.4  # of its length, and of their mean
_BEST_CUT, _CUT_WEIGHT = 0.35, 1.0  # as a share of its peak, and of the squared distance from that
_SHORTNESS_POWER = 0.5
_LENGTH_WEIGHT = 0.2  # of the squared logarithm of its length over the examples'

_PULL_TO_TYPICAL = 0.3  # of a run's log length, towards the examples'
_NMS_SIGMA = 0.2
_TINY = 1e-9


class EventLengths(NamedTuple):
    """Says what is known of the length of a query's events, in rows.

    Attributes:
        typical_rows: Shorter runs rank lower.
        is_measured: Whether that is the length of examples, so that longer runs rank lower too.
        margin_rows: How far an event reaches beyond its run, on either side.
    """

    typical_rows: float
    is_measured: bool
    margin_rows: float = 0.0


class Events(NamedTuple):
    """Holds N ranked segments of joined videos."""

    videos: NDArray[np.int64]  # (N,)
    spans: Runs  # (N, 2): the runs, in rows of the joined videos
    bounds: Scores  # (N, 2): the segments, in rows of their own videos
    ranks: Scores  # (N,), above 0


def peak_heights(curve: Scores) -> Scores:
    """Give the heights of a curve's local maxima."""
    padded = np.pad(curve, 1, constant_values=-np.inf)
    return curve[(curve > padded[:-2]) & (curve >= padded[2:])]


def find_events(
    joined: JoinedVideos, curve: Scores, least_peak: float, lengths: EventLengths
) -> Events:
    """Rank the runs of an (N,) curve above many levels, and apply soft-NMS.

    Args:
        joined: The videos that the curve runs through.
        curve: 0 where the rows are usual, with a standard deviation of 1 over the collection.
        least_peak: Runs that stay below this are passed over.
        lengths: How long the events are.
    """
    videos, spans, bounds, levels = _runs_above_levels(joined, curve, least_peak)
    limits = np.stack([joined.edges[videos], joined.edges[videos + 1]], axis=1)
    peaks, means = span_maxima(curve, spans), span_means(curve, spans)
    heights = means + _PEAK_SHARE * (peaks - means)
    contrasts = heights - _FLANK_WEIGHT * _flank_means(curve, spans, limits)

    relative_lengths = span_lengths(bounds).clip(min=_TINY) / lengths.typical_rows
    penalties = _CUT_WEIGHT * (levels / peaks - _BEST_CUT) ** 2
    penalties -= _SHORTNESS_POWER * np.log(relative_lengths).clip(max=0)
    new_lengths = span_lengths(bounds) + 2 * lengths.margin_rows
    if lengths.is_measured:
        penalties += _LENGTH_WEIGHT * np.log(relative_lengths) ** 2
        new_lengths /= relative_lengths**_PULL_TO_TYPICAL
    ranks = sparse_soft_nms(videos * 0, bounds, contrasts * np.exp(-penalties), _NMS_SIGMA)

    bounds = bounds.mean(axis=1, keepdims=True) + new_lengths[:, None] * [-0.5, 0.5]
    bounds = bounds.clip(limits[:, :1], limits[:, 1:]) - limits[:, :1]
    is_kept = (ranks > 0) & (peaks >= least_peak) & (span_lengths(bounds) > 0)
    return Events(videos[is_kept], spans[is_kept], bounds[is_kept], ranks[is_kept])


def _runs_above_levels(
    joined: JoinedVideos, curve: Scores, least_peak: float
) -> tuple[NDArray[np.int64], Runs, Scores, Scores]:
    """Give each distinct run's video, its whole rows, its finer bounds, and its level."""
    lowest = max(_LOWEST_LEVEL, _LOWEST_CUT * least_peak)
    # A row of 0 parts each video from the next.
    parted = np.insert(curve.astype(np.float64), joined.edges[1:-1], 0)
    outermost = runs(parted >= lowest)
    is_low = span_maxima(parted, outermost) < least_peak
    parted[np.flatnonzero(parted >= lowest)[is_low.repeat(span_lengths(outermost))]] = 0

    count = np.log(max(parted.max() / lowest, 1)) // np.log(_LEVEL_RATIO) + 1
    levels = lowest * _LEVEL_RATIO ** np.arange(count)
    found = LevelRuns.find(parted[None], levels[None], sub_row_bounds=True).distinct()
    parted_edges = joined.edges + np.arange(len(joined.edges))
    videos = parted_edges.searchsorted(found.spans[:, 0], "right") - 1
    spans, bounds = found.spans - videos[:, None], found.bounds - videos[:, None]
    is_at_edge = spans == np.stack([joined.edges[videos], joined.edges[videos + 1]], axis=1)
    return videos, spans, np.where(is_at_edge, spans, bounds), found.levels


def _flank_means(curve: Scores, spans: Runs, limits: Runs) -> Scores:
    """Average a curve on both sides of each run, within its video. With no flanks, that is 0."""
    lengths = span_lengths(spans)
    flank_rows = np.maximum(np.round(_FLANK_SHARE * lengths), 1).astype(np.int64)
    widened = (spans + flank_rows[:, None] * [-1, 1]).clip(limits[:, :1], limits[:, 1:])
    sums = span_means(curve, widened) * span_lengths(widened) - span_means(curve, spans) * lengths
    return np.asarray(sums / (span_lengths(widened) - lengths).clip(min=1))
