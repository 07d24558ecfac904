"""The plateau function: drawing frames from it, and fitting it to a classifier's response."""

import numpy as np
from numpy.typing import NDArray

from models.segments import Runs, Scores, span_lengths

Plateaus = NDArray[np.float64]  # (N, 3): the centre c, the half-width w and the steepness s

_TAIL = 12  # this many times 1/s beyond its edge, a plateau is as good as 0
_TRIES_AT_ONCE = 8  # for each frame that is drawn
_MAX_FITTING_STEPS = 60
_FRAMES_FITTED_AT_ONCE = 2**16  # A frame takes about 300 bytes while it is being fitted.
_FITTING_TOLERANCE = 1e-6  # a fit ends when its error changes by less than this share
_DAMPING_AFTER_SUCCESS, _DAMPING_AFTER_FAILURE = 0.3, 5


def plateau(x: Scores, c: Scores, w: Scores, s: Scores) -> Scores:
    """Evaluate the paper's plateau function at frames x. The arguments broadcast.

    g(x | c, w, s) = 1 / ((exp(s (x - c - w)) + 1) · (exp(s (-x + c - w)) + 1))
    """
    rising, falling = _sigmoids(x, c, w, s)
    return rising * falling


def _sigmoids(x: Scores, c: Scores, w: Scores, s: Scores) -> tuple[Scores, Scores]:
    """Give the plateau's rising and falling factors, in a form that cannot overflow."""
    rising = (1 + np.tanh(s * (w + x - c) / 2)) / 2
    falling = (1 + np.tanh(s * (w - x + c) / 2)) / 2
    return rising, falling


def draw_frames(
    plateaus: Plateaus, video_frames: NDArray[np.int64], count: int, rng: np.random.Generator
) -> NDArray[np.int64]:
    """Draw frames from each plateau, without replacement unless its video has too few.

    This is rejection sampling, whose cost does not grow with a plateau's width.

    Args:
        plateaus: (N, 3).
        video_frames: (N,): the length of each plateau's video.
        count: How many frames to draw from each.
        rng: The iteration's generator.

    Returns:
        (N, count) frames.
    """
    c, w, s = plateaus.T
    reach = w + _TAIL / s
    firsts = (c - reach).astype(np.int64).clip(0, video_frames - 1)
    choices = np.ceil(c + reach).astype(np.int64).clip(firsts + 1, video_frames) - firsts
    peaks = plateau(c.clip(firsts, firsts + choices - 1), c, w, s)
    drawn = np.full((len(plateaus), count), -1)
    for column in range(count):
        pending = np.arange(len(plateaus))
        while len(pending):
            positions, heights = rng.random((2, _TRIES_AT_ONCE, len(pending)))
            tries = firsts[pending] + (positions * choices[pending]).astype(np.int64)
            is_new = (tries != drawn[pending].T[:, None]).all(axis=0)
            accepted = heights * peaks[pending] <= plateau(tries, *plateaus[pending].T)
            accepted &= is_new | (choices[pending] <= column)
            done = accepted.any(axis=0)
            drawn[pending[done], column] = tries[accepted.argmax(axis=0)[done], done]
            pending = pending[~done]
    return drawn


def fit_plateaus(scores: Scores, runs: Runs, max_frames: float = np.inf) -> Plateaus:
    """Fit a plateau to the scores within each run, by bounded least squares.

    The starting values and the bounds are those of the authors' code.

    Args:
        scores: A class's softmax score in each frame.
        runs: (N, 2) runs of frames.
        max_frames: A longer run is fitted at this many evenly spaced frames.

    Returns:
        (N, 3) plateaus, with c within the run, w up to half of its length, and s up to 1.
    """
    frame_counts = np.minimum(span_lengths(runs), max_frames).astype(np.int64)
    cuts = np.flatnonzero(np.diff(frame_counts.cumsum() // _FRAMES_FITTED_AT_ONCE)) + 1
    groups = zip(np.split(runs, cuts), np.split(frame_counts, cuts), strict=True)
    return np.concatenate([_fit_together(scores, *group) for group in groups])


def _fit_together(scores: Scores, runs: Runs, frame_counts: NDArray[np.int64]) -> Plateaus:
    """Run Levenberg-Marquardt on (N, 2) runs at once, each at so many evenly spaced frames."""
    starts, ends = runs.T
    run_lengths = span_lengths(runs)
    lower = np.column_stack([starts, np.zeros((len(runs), 2))])
    upper = np.column_stack([ends - 1, run_lengths / 2, np.ones(len(runs))])
    peaks = np.array([start + scores[start:end].argmax() for start, end in runs], np.int64)
    fits = np.column_stack([peaks, run_lengths / 2, scores[peaks]])
    spacings = (run_lengths - 1) / np.maximum(frame_counts - 1, 1)
    # Between spaced frames an edge has no slope to follow, so such a fit starts on its whole run.
    fits[spacings > 1, 0] = (starts + ends - 1)[spacings > 1] / 2
    damping = np.ones(len(runs))
    active = np.arange(len(runs))  # the fits that have not yet converged
    for _ in range(_MAX_FITTING_STEPS):
        if not len(active):
            break
        # The active runs' frames are laid end to end, and `reduceat` sums over each run.
        current, counts = fits[active], frame_counts[active]
        offsets = np.cumsum(counts) - counts
        positions = np.arange(counts.sum()) - offsets.repeat(counts)
        x = starts[active].repeat(counts) + (positions * spacings[active].repeat(counts)).round()
        targets = scores[x.astype(np.int64)]
        values, jacobian = _values_and_jacobian(x, *current.T.repeat(counts, axis=1))
        residuals = values - targets
        gradient = np.add.reduceat(jacobian * residuals, offsets, axis=1).T  # (active, 3)
        hessian = np.add.reduceat(jacobian[:, None] * jacobian, offsets, axis=2).transpose(2, 0, 1)

        # A parameter that presses against its bound stays there.
        free = np.where(gradient > 0, current > lower[active], current < upper[active])
        hessian = hessian * (free[:, None] & free[:, :, None])
        damped = hessian + np.eye(3) * (damping[active, None, None] * hessian + 1e-12)
        steps = np.linalg.solve(damped, (gradient * free)[..., None])[..., 0]
        # A leap to w = 0 or s = 0 can lower the error, and leave no slope to come back by.
        longest_steps = np.column_stack([run_lengths[active] / 4, current[:, 1:] / 2])
        steps /= (np.abs(steps) / (longest_steps + 1e-9)).max(axis=1, keepdims=True).clip(1)

        trial = (current - steps).clip(lower[active], upper[active])
        trial_residuals = plateau(x, *trial.T.repeat(counts, axis=1)) - targets
        error = np.add.reduceat(residuals**2, offsets)
        trial_error = np.add.reduceat(trial_residuals**2, offsets)
        improved = trial_error < error
        fits[active[improved]] = trial[improved]
        damping[active] *= np.where(improved, _DAMPING_AFTER_SUCCESS, _DAMPING_AFTER_FAILURE)
        active = active[np.abs(error - trial_error) > _FITTING_TOLERANCE * error]
    return fits


def _values_and_jacobian(x: Scores, c: Scores, w: Scores, s: Scores) -> tuple[Scores, Scores]:
    """Give the plateau at (n,) frames, and its (3, n) derivatives by c, w and s."""
    rising, falling = _sigmoids(x, c, w, s)
    values = rising * falling
    log_derivatives = [
        s * (rising - falling),
        s * (2 - rising - falling),
        (1 - rising) * (w + x - c) + (1 - falling) * (w - x + c),
    ]
    return values, values * np.stack(log_derivatives)
