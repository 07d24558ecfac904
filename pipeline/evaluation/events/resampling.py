"""Computes the figures of events from each group's totals, with intervals from resampling groups.

A plain bootstrap is far too sure of itself when groups are few or events rare: from 3 events found
of 3, it gives a recall of 100 to 100. So the groups are weighted at random (the Bayesian bootstrap,
Rubin, 1981) together with one imagined group of the usual size, in which every event is right, or
missed, or false: whichever moves that end of the interval furthest out. With one event in each
group, this is the exact interval of Clopper and Pearson.
"""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

# For any interval. Those of the biases and errors take as many groups with true events.
LEAST_GROUPS = 3

_RESAMPLES = 4000
_TAIL = 0.025  # on each side of a 95% interval
_MOST_BLOCKS = 250  # more groups are pooled at random into this many, which bounds the work
_SEED = 0
_BOUNDED_FIGURES = {"precision", "recall", "f1"}  # which lie from 0 to 100, however few the events

Values = NDArray[np.float64]


class Totals(NamedTuple):
    """Sums over the videos of each group. All the arrays have one shape, such as (groups,).

    Attributes:
        right: The listed segments that have found an event.
        listed: The listed segments that the truth can judge.
        true: The true events.
        listed_seconds: The known time that listed segments cover.
        true_seconds: The time that true spans cover.
        count_error: The absolute difference of `listed` and `true`, taken class by class.
        seconds_error: The same of the times.
        classes: How many classes have a true or a listed event in the group.
    """

    right: Values
    listed: Values
    true: Values
    listed_seconds: Values
    true_seconds: Values
    count_error: Values
    seconds_error: Values
    classes: Values


@dataclass(frozen=True)
class Estimate:
    """A figure, and the ends of its 95% interval. Those are None if the labels are too few."""

    value: float
    low: float | None = None
    high: float | None = None


def estimate_figures(totals: Totals) -> dict[str, Estimate | None]:
    """Return each figure by its name in `EventFigures`; None if it would divide by zero.

    The same groups give the same intervals, in whatever order they come.
    """
    by_group = np.stack(totals, axis=1)  # (groups, totals)
    by_group = by_group[np.lexsort(by_group.T[::-1])]
    values = _figures(Totals(*by_group.sum(axis=0)))
    resampled = _figures(_resample(by_group)) if len(by_group) >= LEAST_GROUPS else {}
    if np.count_nonzero(totals.true) < LEAST_GROUPS:
        resampled = {name: resampled[name] for name in resampled.keys() & _BOUNDED_FIGURES}

    estimates: dict[str, Estimate | None] = {}
    for name, value in values.items():
        if not np.isfinite(value):
            estimates[name] = None
        elif name in resampled:
            lows, highs = np.quantile(resampled[name], [_TAIL, 1 - _TAIL], axis=1)
            ends = min(lows.min(), value), max(highs.max(), value)
            estimates[name] = Estimate(float(value), *map(float, ends))
        else:
            estimates[name] = Estimate(float(value))
    return estimates


def _figures(sums: Totals) -> dict[str, Values]:
    """Compute every figure from sums over the groups. One that has no meaning is not finite."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return {
            "precision": 100 * (sums.right / sums.listed),
            "recall": 100 * (sums.right / sums.true),
            "f1": 100 * (2 * sums.right / (sums.listed + sums.true)),
            "count_bias": 100 * (sums.listed / sums.true - 1),
            "count_error": sums.count_error / sums.classes,
            "time_bias": 100 * (sums.listed_seconds / sums.true_seconds - 1),
            "time_error_seconds": sums.seconds_error / sums.classes,
        }


def _resample(by_group: Values) -> Totals:
    """Return sums over randomly weighted groups, with the shape (imagined groups, resamples)."""
    imagined = _imagined_groups(Totals(*by_group.T))  # (3, totals)
    blocks = by_group
    if len(by_group) > _MOST_BLOCKS:
        shuffled = np.random.default_rng(_SEED).permutation(by_group)
        blocks = np.add.reduceat(shuffled, np.arange(_MOST_BLOCKS) * len(by_group) // _MOST_BLOCKS)
    weights = _weights()
    observed = blocks.T @ weights[1 : 1 + len(blocks)]  # (totals, resamples)
    return Totals(*(observed[:, None] + imagined.T[:, :, None] * weights[0]))


@functools.cache
def _weights() -> Values:
    """Return the weights of the imagined group and of each block, as (1 + blocks, resamples)."""
    return np.random.default_rng(_SEED).exponential(size=(1 + _MOST_BLOCKS, _RESAMPLES))


def _imagined_groups(totals: Totals) -> Values:
    """Return the totals of a usual group whose events are all right, all missed, or all false."""
    true, listed = _usual_sizes(totals.true, totals.listed)
    true_seconds, listed_seconds = _usual_sizes(totals.true_seconds, totals.listed_seconds)
    classes = _usual_size(totals.classes)
    return np.array(
        [
            [true, true, true, true_seconds, true_seconds, 0, 0, classes],
            [0, 0, true, 0, true_seconds, true, true_seconds, classes],
            [0, listed, 0, listed_seconds, 0, listed, listed_seconds, classes],
        ]
    )


def _usual_sizes(true: Values, listed: Values) -> tuple[float, float]:
    """Return the usual size of each. Where no group has any of one, the other's serves."""
    true_size, listed_size = _usual_size(true), _usual_size(listed)
    return true_size or listed_size, listed_size or true_size


def _usual_size(values: Values) -> float:
    """Return the mean over the groups that have any, or 0 if none has."""
    return float(values.sum() / max(np.count_nonzero(values), 1))
