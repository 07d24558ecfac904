"""The plateau function: sampling from it, and fitting it to a classifier's response."""

import math

import numpy as np
from numpy.typing import NDArray

from models.segments import Scores, Spans

Plateaus = NDArray[np.float64]  # (N, 3): centre c, half-width w and steepness s

_TAIL = 12  # this many times 1/s beyond its edge, a plateau is as good as 0
_FITTING_STEPS = 60
_SETTLED = 1e-6  # a fit ends when its error falls by less than this share


def _sides(x: Scores, c: Scores, w: Scores, s: Scores) -> tuple[Scores, Scores]:
    """The rising sigmoid and the falling one, in a form that cannot overflow."""
    return (1 + np.tanh(s * (w + x - c) / 2)) / 2, (1 + np.tanh(s * (w - x + c) / 2)) / 2


def plateau(x: Scores, c: Scores, w: Scores, s: Scores) -> Scores:
    rising, falling = _sides(x, c, w, s)
    return rising * falling


def draw_frames(
    plateaus: Plateaus, video_frames: NDArray[np.int64], count: int, rng: np.random.Generator
) -> NDArray[np.int64]:
    """(N, count) frames, each plateau's without replacement, unless its video is too short."""
    drawn = np.zeros((len(plateaus), count), np.int64)
    for own, (c, w, s), frames in zip(drawn, plateaus, video_frames, strict=True):
        reach = w + _TAIL / s
        x = np.arange(min(max(int(c - reach), 0), frames - 1), min(math.ceil(c + reach), frames))
        # The largest weights after Gumbel noise are a draw without replacement.
        keys = np.log(plateau(x, c, w, s) + 1e-300) + rng.gumbel(size=len(x))
        own[:] = np.resize(x[np.argsort(-keys)[:count]], count)
    return drawn


def fit_plateaus(scores: Scores, runs: Spans) -> Plateaus:
    """For each run of frames, the plateau nearest to its scores, in least squares within bounds.

    An update has thousands of runs, so this is Levenberg-Marquardt on all of them at once.
    """
    starts, ends = runs.T
    low = np.column_stack([starts, np.zeros((len(runs), 2))])
    high = np.column_stack([ends - 1, (ends - starts) / 2, np.ones(len(runs))])
    peaks = np.array([start + scores[start:end].argmax() for start, end in runs], np.int64)
    fits = np.column_stack([peaks, high[:, 1], scores[peaks]])
    damping, open_ = np.ones(len(runs)), np.arange(len(runs))
    for _ in range(_FITTING_STEPS):
        if not len(open_):
            break
        lengths = (ends - starts)[open_]
        firsts = np.cumsum(lengths) - lengths
        x = np.repeat(starts[open_] - firsts, lengths) + np.arange(lengths.sum())
        c, w, s = np.repeat(fits[open_], lengths, axis=0).T
        rising, falling = _sides(x, c, w, s)
        errors = rising * falling - scores[x]
        slopes = rising * falling * np.stack(  # (3, frames): by c, w and s
            [
                s * (rising - falling),
                s * (2 - rising - falling),
                (1 - rising) * (w + x - c) + (1 - falling) * (w - x + c),
            ]
        )  # fmt: skip
        gradient = np.add.reduceat(slopes * errors, firsts, axis=1).T
        curvature = np.add.reduceat(slopes[:, None] * slopes, firsts, axis=2).transpose(2, 0, 1)
        # A parameter that presses against its bound stays there.
        free = np.where(gradient > 0, fits[open_] > low[open_], fits[open_] < high[open_])
        curvature = curvature * (free[:, None] & free[:, :, None])
        damped = curvature + np.eye(3) * (damping[open_, None, None] * curvature + 1e-12)
        steps = np.linalg.solve(damped, (gradient * free)[..., None])[..., 0]
        # A leap to w = 0 or s = 0 can lower the error, and leave no slope to come back by.
        reach = np.column_stack([lengths / 4, fits[open_, 1:] / 2])
        steps /= (np.abs(steps) / (reach + 1e-9)).max(axis=1, keepdims=True).clip(1)
        trial = (fits[open_] - steps).clip(low[open_], high[open_])
        trial_errors = plateau(x, *np.repeat(trial, lengths, axis=0).T) - scores[x]
        before, after = (np.add.reduceat(own**2, firsts) for own in (errors, trial_errors))
        fits[open_[after < before]] = trial[after < before]
        damping[open_] *= np.where(after < before, 0.3, 5)
        open_ = open_[np.abs(before - after) > _SETTLED * before]
    return fits
