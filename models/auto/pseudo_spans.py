"""Turns tags and clicks into pseudo-spans, from the teacher's curves.

The curves leave an action's bounds in doubt, and a detector that is taught one guess learns that
guess's errors. So every action keeps several rival guesses, and each crop draws anew among them.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from models.auto.evidence import Mask, RowIndices, VideoLabels
from models.auto.false_alarms import FalseAlarms
from models.segments import Labels, Scores, Spans, span_lengths, span_maxima, span_means
from models.weak.contrast import blurred, ranked_runs

_SMOOTHING_ROWS = 3
_FLOOR_QUANTILE = 0.2  # of a curve, where it is taken to show no action
_TEMPERATURE = 0.5  # of the draw among rivals
_MOST_LOG_ODDS = 300.0  # Within this, either way, odds and their sums are finite and above 0.

# From tags
_CONFIDENCE_POWER = 0.25  # of a run's odds against the best one's
_LEAST_CONFIDENCE = 0.3  # A run with no more is dropped.
_DOUBT_POWER = 3  # The discovery rate of a height flatters the runs that only just reach it.
_PLATEAU_WINDOWS = 8  # Long actions are smoothed further, over one in so many of their rows.
_LENGTH_WEIGHT = 2.0  # of the prior on a run's length, beside its shape
_BEST_CUT = 0.45  # as a share of a run's height; a lower one joins neighbouring actions

# From clicks
_CLICK_SLACK_SECONDS = 1.0  # by which a click may miss its action
_MISS_COST = 2.0  # in log odds
_GUESSES = 8  # for each click
_PEAK_QUANTILE = 0.75  # of the clicked rows, which gives the usual height of an action
_LEVEL = 0.57  # A row counts for a span above this share of the way from floor to peak.
_SHARPNESS = 12.0  # turns a span's evidence into log odds
_FINE_ROWS, _COARSE_BOUNDS = 16, 48  # A bound is sought at every near row, and at so many far ones.


@dataclass(frozen=True)
class PseudoSpans:
    """N guesses at the actions of one video. Those of a class that overlap are rivals.

    Attributes:
        spans: (N, 2), in rows.
        labels: (N,).
        ranks: (N,), the log odds of each against its rivals.
        confidences: (N,), from 0 to 1: that there is such an action at all.
    """

    spans: Spans
    labels: Labels
    ranks: Scores
    confidences: Scores

    def __getitem__(self, chosen: RowIndices | Mask) -> Self:
        return type(self)(
            self.spans[chosen], self.labels[chosen], self.ranks[chosen], self.confidences[chosen]
        )

    @classmethod
    def joined(cls, *parts: Self) -> Self:
        """Put the guesses of any number of parts together."""
        if not parts:
            return cls(np.zeros((0, 2)), np.zeros(0, np.int64), np.zeros(0), np.zeros(0))
        return cls(
            np.concatenate([part.spans for part in parts], dtype=np.float64),
            np.concatenate([part.labels for part in parts]),
            np.concatenate([part.ranks for part in parts]),
            np.concatenate([part.confidences for part in parts]),
        )

    def draw(self, start_row: float, end_row: float, rng: np.random.Generator) -> Self:
        """Choose, among the guesses that reach into a stretch, some of which none are rivals."""
        near = self[(self.spans[:, 0] < end_row) & (start_row < self.spans[:, 1])]
        starts, ends = near.spans.T
        is_beaten, chosen = np.zeros(len(starts), bool), []
        # The order of ranks with Gumbel noise is that of drawing by their odds, one after another.
        for index in np.argsort(-near.ranks - _TEMPERATURE * rng.gumbel(size=len(starts))):
            if not is_beaten[index]:
                chosen.append(index)
                overlaps = (starts < ends[index]) & (starts[index] < ends)
                is_beaten |= overlaps & (near.labels == near.labels[index])
        return near[np.array(chosen, np.int64)]

    def shares(self) -> Scores:
        """Give the (N,) part of an action that each guess stands for, beside its rivals."""
        odds = np.exp((self.ranks / _TEMPERATURE).clip(-_MOST_LOG_ODDS, _MOST_LOG_ODDS))
        rival_odds = np.zeros(len(odds))  # of the guesses that hold each one's middle, itself too
        for label in np.unique(self.labels):
            of_class = self.labels == label
            rival_odds[of_class] = _sums_at_middles(self.spans[of_class], odds[of_class])
        return np.asarray(self.confidences * odds / np.maximum(rival_odds, odds))


def _sums_at_middles(spans: Spans, values: Scores) -> Scores:
    """Add up, for each of (N, 2) spans, the (N,) values of all the spans that hold its middle."""
    bounds = spans.ravel()
    changes = np.stack([values, -values], axis=1).ravel()  # A start adds what its end takes away.
    in_time_order = bounds.argsort()
    sums = changes[in_time_order].cumsum()  # from each bound to the next
    return np.asarray(sums[bounds[in_time_order].searchsorted(spans.mean(axis=1), "right") - 1])


class UsualLengths(NamedTuple):
    """How long the actions of each class usually are. NaN stands where nothing shows it.

    Attributes:
        log_span_rows: (K,), the mean log length of its spans.
        plateau_rows: (K,), the median of `plateau_rows` in the videos that have its tag.
    """

    log_span_rows: Scores
    plateau_rows: Scores


def pseudo_spans(
    curves: Scores,
    labels: VideoLabels,
    usual: UsualLengths,
    false_alarms: FalseAlarms,
    rows_per_second: float,
    rng: np.random.Generator,
) -> PseudoSpans:
    """Guess the spans of a video's clicks, and of its tags that have no times.

    Args:
        curves: (T, K), the teacher's logits, from `smoothed`.
        labels: The video's labels.
        usual: The lengths of the actions in all the training videos.
        false_alarms: Of all the training videos.
        rows_per_second: The rate of the rows.
        rng: Draws each click's guesses.
    """
    evidence = labels.evidence(np.arange(len(curves)))
    parts = []
    for label in labels.weak_labels.tolist():
        is_absent = evidence.absent[:, label]
        curve = np.where(is_absent, curves[:, label].min(), curves[:, label])
        clicks = np.unique(labels.click_rows[labels.click_labels == label])
        is_free = evidence.possible[:, label].copy()
        is_free[clicks] = True
        slack_rows, log_rows = _CLICK_SLACK_SECONDS * rows_per_second, usual.log_span_rows[label]
        for spans in _grown_clicks(curve, clicks, is_free, log_rows, slack_rows, rng):
            count = len(spans)
            parts.append(PseudoSpans(spans, np.full(count, label), np.zeros(count), np.ones(count)))
            is_free[int(spans.min()) : int(spans.max())] = False
        if label in labels.coverage.untimed_tags:
            parts.append(_tagged_runs(curve, label, is_free, is_absent, usual, false_alarms))
    return PseudoSpans.joined(*parts)


def smoothed(logits: Scores) -> Scores:
    """Take the flicker out of the teacher's (T, K) logits."""
    return blurred(logits.T.astype(np.float64), _SMOOTHING_ROWS).T


def _tagged_runs(
    curve: Scores,
    label: int,
    is_free: Mask,
    is_absent: Mask,
    usual: UsualLengths,
    false_alarms: FalseAlarms,
) -> PseudoSpans:
    """Guess a tag's actions: the runs that stand out in its (T,) curve, in rows that are free.

    A run's confidence is its odds against the best one's, as far as videos without the class do
    not have as many high rows. That keeps the noise of idle hours from passing for actions.
    """
    # One video's plateau may be a whole scene, whose many short actions smoothing would join.
    log_rows = usual.log_span_rows[label]
    usual_rows = usual.plateau_rows[label] if np.isnan(log_rows) else np.exp(log_rows)
    action_rows = int(np.fmin(plateau_rows(curve), usual_rows))
    steady = blurred(curve[None], action_rows // _PLATEAU_WINDOWS)
    steady[:, is_absent] = steady.min()  # so that a run ends at a rejection, and is not lost to it
    found, shape_ranks = ranked_runs(steady, False, _BEST_CUT, length_weight=0)
    peaks = span_maxima(curve, found.spans)
    ranks = shape_ranks - np.logaddexp(0, -peaks)
    confidences = np.exp(_CONFIDENCE_POWER * (ranks - ranks.max(initial=-np.inf)))
    confidences *= (1 - false_alarms.discovery_rates(label, curve, peaks)) ** _DOUBT_POWER
    # The tag says that there is an action, so the best run stands. It may have a span already.
    confidences[ranks == ranks.max(initial=-np.inf)] = 1
    ranks += _LENGTH_WEIGHT * _length_ranks(span_lengths(found.spans), log_rows)
    guesses = PseudoSpans(found.bounds, np.full(len(ranks), label), ranks, confidences)
    lies_free = span_means(is_free.astype(np.float64), found.spans) == 1
    return guesses[(confidences > _LEAST_CONFIDENCE) & lies_free]


def plateau_rows(curve: Scores) -> int:
    """Estimate how long a (T,) curve stays high, from the autocorrelation of its upper half."""
    upper = (curve - (np.quantile(curve, _FLOOR_QUANTILE) + curve.max()) / 2).clip(min=0)
    power = np.abs(np.fft.rfft(upper, 2 * len(upper) + 2 * _SMOOTHING_ROWS)) ** 2
    by_lag = np.fft.irfft(power)[_SMOOTHING_ROWS:]  # Shorter lags would measure the noise.
    return 2 * int(np.argmax(by_lag <= by_lag[0] / 2))


def _length_ranks(rows: Scores, usual_log_rows: float) -> Scores:
    """Give the log odds of some lengths, by a log-normal prior if there is a usual length."""
    return np.asarray(-(np.nan_to_num(np.log(rows) - usual_log_rows) ** 2))


def _grown_clicks(
    curve: Scores,
    clicks: RowIndices,
    is_free: Mask,
    usual_log_rows: float,
    slack_rows: float,
    rng: np.random.Generator,
) -> Iterator[Spans]:
    """Yield (`_GUESSES`, 2) spans for each of a class's sorted clicks, drawn by their odds.

    A span's log odds are the sum of its rows' heights above a level, over the root of its length.
    They are thus highest where the (T,) curve steps up and down again.
    """
    if not len(clicks):
        return
    floor = np.quantile(curve, _FLOOR_QUANTILE)
    usual_peak = np.quantile(curve[clicks], _PEAK_QUANTILE)
    for click, (first, stop) in zip(clicks, _cells(curve, clicks, is_free), strict=True):
        heights, row, slack = curve[first:stop], click - first, round(slack_rows)
        peak = (heights[max(row - slack, 0) : row + slack + 1].max() + usual_peak) / 2
        heights = (heights - floor) / max(peak - floor, 1e-3) - _LEVEL
        totals = np.append(0, heights.clip(-1, 1).cumsum())
        starts = _bounds(min(row + slack, len(heights) - 1), 0)[:, None]
        ends = _bounds(max(row - slack, 0) + 1, len(heights))
        lengths = (ends - starts).clip(min=1)
        ranks = _SHARPNESS * (totals[ends] - totals[starts]) / np.sqrt(lengths)
        ranks += _length_ranks(lengths, usual_log_rows)
        ranks -= _MISS_COST * ((row < starts) | (ends <= row))
        odds = np.exp(np.where(starts < ends, ranks - ranks[starts < ends].max(), -np.inf)).ravel()
        pairs = rng.choice(len(odds), _GUESSES, p=odds / odds.sum())
        start_indices, end_indices = np.unravel_index(pairs, ranks.shape)
        spans = np.stack([starts[start_indices, 0], ends[end_indices]], axis=1)
        # They are all one action, so each is made to hold the row that most of them hold.
        middle = int(np.median(spans.mean(axis=1)))
        spans = np.stack([spans[:, 0].clip(max=middle), spans[:, 1].clip(min=middle + 1)], axis=1)
        yield first + spans.astype(np.float64)


def _cells(curve: Scores, clicks: RowIndices, is_free: Mask) -> list[tuple[int, int]]:
    """Give each click the rows that its action may take, as a first row and the one past the last.

    They end at rows that are not free, and between two clicks at a valley near the middle.
    """
    valleys, height = [], np.ptp(curve)
    for earlier, later in pairwise(clicks):
        off_centre = np.linspace(-0.5, 0.5, later - earlier + 1)
        valleys.append(earlier + (curve[earlier : later + 1] + height * off_centre**2).argmin())
    walls = np.sort([-1, *valleys, *np.flatnonzero(~is_free), len(curve)])
    firsts = np.minimum(walls[walls.searchsorted(clicks, "right") - 1] + 1, clicks)
    stops = np.maximum(walls[walls.searchsorted(clicks)], clicks + 1)
    return list(zip(firsts.tolist(), stops.tolist(), strict=True))


def _bounds(nearest: int, farthest: int) -> RowIndices:
    """List the places at which a bound is tried. They thin out with the distance."""
    reach = abs(farthest - nearest)
    distances = np.arange(reach + 1)
    if reach > _FINE_ROWS + _COARSE_BOUNDS:
        coarse = np.geomspace(_FINE_ROWS, reach, _COARSE_BOUNDS).round().astype(np.int64)
        distances = np.union1d(distances[:_FINE_ROWS], coarse)
    return np.asarray(nearest + np.sign(farthest - nearest) * distances)
