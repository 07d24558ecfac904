"""From a TSM to boundaries: recursive TSM parsing (RTP), and the paper's two simpler parsers."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from models.boundaries.settings import UBoCoSettings
from models.segments import Scores, runs

_MIN_CONTRAST = 1e-6  # less is rounding error, as in a constant TSM
_MIN_STEP_CHANGE = 1e-4  # so that the rounding errors of a frozen picture have no relative contrast
_TAPER_SHARE = 0.4  # the standard deviation of the relative kernel's weights, over its reach


class Boundary(NamedTuple):
    """A step at which one event gives way to another."""

    step: int
    score: float


def kernel_scores(tsm: Scores, reach: int) -> Scores:
    """Slide the contrastive kernel along the diagonal of a (T, T) TSM, or of a block of one.

    The kernel is sign(a) · sign(b) for a and b from -reach to reach, over 2 · reach². A step's
    score is thus the mean similarity within its two sides, less the mean across them. The TSM's
    mean is subtracted before it is padded with zeros, or even a constant one would have edges.

    Returns:
        (T,) scores.
    """
    padded = np.pad((tsm - tsm.mean()).astype(np.float64), reach)
    signs = np.sign(np.arange(-reach, reach + 1))
    around = np.arange(len(tsm))[:, None] + np.arange(2 * reach + 1)
    patches = padded[around[:, :, None], around[:, None]]  # (T, 2 * reach + 1, 2 * reach + 1)
    return np.asarray(patches @ signs @ signs / (2 * reach**2))


def relative_kernel_scores(tsm: Scores, reach: int, step_change: float) -> Scores:
    """Score the start of each step by its contrast, in proportion to how much the footage varies.

    The kernel covers `reach` steps on either side, with Gaussian weights, and is cut off at the
    TSM's ends. It takes two means of the dissimilarity of different steps: `within` a side, and
    `across` the sides. No scaling or shifting of the TSM changes the result.

        score = (across - within) / (across + step_change)

    Args:
        tsm: (T, T), a window's TSM or a block of it.
        reach: The number of steps on each side.
        step_change: The `mean_step_change` of the whole window.

    Returns:
        (T,) scores below 1. They are 0 where the TSM has fewer than two steps on one side.
    """
    steps = np.arange(2, len(tsm) - 1)
    offsets = np.arange(-reach, reach)
    around = steps[:, None] + offsets  # (steps, 2 * reach)
    inside = around.clip(0, len(tsm) - 1)
    weights = (around == inside) * np.exp(-0.5 * ((offsets + 0.5) / (_TAPER_SHARE * reach)) ** 2)
    patches = _dissimilarity(tsm)[inside[:, :, None], inside[:, None]]

    def weighted_mean(pair_mask: NDArray[np.bool_]) -> Scores:
        pair_weights = weights[:, :, None] * weights[:, None] * pair_mask
        total = (patches * pair_weights).sum(axis=(1, 2))
        return np.asarray(total / pair_weights.sum(axis=(1, 2)).clip(min=1e-12))

    same_side = (offsets < 0)[:, None] == (offsets < 0)
    within = weighted_mean(same_side & (offsets[:, None] != offsets))
    across = weighted_mean(~same_side)
    scores = np.zeros(len(tsm))
    scores[steps] = (across - within) / (across + step_change)
    return scores


def mean_step_change(tsm: Scores) -> float:
    """Give the mean dissimilarity of consecutive steps in a (T, T) TSM."""
    changes = _dissimilarity(tsm).diagonal(1)
    return max(float(changes.sum()) / max(len(changes), 1), _MIN_STEP_CHANGE)


def _dissimilarity(tsm: Scores) -> Scores:
    """Measure how far each pair's similarity lies below that of its steps to themselves."""
    to_itself = tsm.diagonal()
    return np.asarray((to_itself[:, None] + to_itself) / 2 - tsm).clip(min=0)


def contrast_scorer(tsm: Scores, settings: UBoCoSettings) -> Callable[[Scores], Scores]:
    """Give the function that scores the steps of a window's TSM, or of any block of it."""
    reach = settings.kernel_reach_steps
    if settings.contrast == "absolute":
        return partial(kernel_scores, reach=reach)
    return partial(relative_kernel_scores, reach=reach, step_change=mean_step_change(tsm))


def recursive_tsm_parsing(
    tsm: Scores,
    settings: UBoCoSettings,
    min_contrast: float,
    rng: np.random.Generator | None = None,
) -> list[Boundary]:
    """Split a TSM at its strongest boundary, and then parse each side on its own (RTP).

    Args:
        tsm: (T, T).
        settings: The kernel, T1 (the shortest block that is split) and k.
        min_contrast: T2. A block is split only if its best score reaches this. An absolute score
            has to exceed the block's mean by this much.
        rng: For pseudo-labels: each split is then drawn from the softmax of the top k scores.

    Returns:
        The boundaries in order of time. A block's first and last steps are never among them.
    """
    score_steps = contrast_scorer(tsm, settings)
    boundaries = []
    blocks = [(0, len(tsm))]
    while blocks:
        start, end = blocks.pop()
        if end - start < max(settings.min_block_steps, 3):
            continue
        scores = score_steps(tsm[start:end, start:end])[1:-1]
        baseline = scores.mean() if settings.contrast == "absolute" else 0
        if scores.max() - baseline < max(min_contrast, _MIN_CONTRAST):
            continue
        top = np.argsort(-scores, kind="stable")[: max(int(settings.top_share * len(scores)), 1)]
        # The largest score after adding Gumbel noise is a draw from the softmax.
        noise = 0 if rng is None else rng.gumbel(size=len(top))
        chosen = int(top[(scores[top] + noise).argmax()])
        step = start + 1 + chosen
        boundaries.append(Boundary(step, float(scores[chosen])))
        blocks += [(start, step), (step + 1, end)]
    return sorted(boundaries)


def local_maxima(scores: Scores, width_steps: int) -> list[int]:
    """Find the steps whose (T,) score is the highest in a centred window. Of equals, the first."""
    reach = width_steps // 2
    padded = np.pad(scores, reach, constant_values=-np.inf)
    neighbourhoods = np.lib.stride_tricks.sliding_window_view(padded, 2 * reach + 1)
    return np.flatnonzero(neighbourhoods.argmax(axis=1) == reach).tolist()


def parse(tsm: Scores, settings: UBoCoSettings) -> list[Boundary]:
    """Find the boundaries in a (T, T) TSM, with the parser that the settings name.

    Those whose score is under `min_share_of_best` of the best one's are left out.
    """
    if settings.parser == "recursive":
        boundaries = recursive_tsm_parsing(tsm, settings, settings.min_contrast)
    else:
        boundaries = _parse_once(tsm, settings)
    if not (boundaries and settings.min_share_of_best):
        return boundaries
    min_score = settings.min_share_of_best * max(boundary.score for boundary in boundaries)
    return [boundary for boundary in boundaries if boundary.score >= min_score]


def _parse_once(tsm: Scores, settings: UBoCoSettings) -> list[Boundary]:
    """Parse by `threshold` or `maxima`, the paper's ablations of RTP, which score a TSM once."""
    scores = contrast_scorer(tsm, settings)(tsm)
    scores[[0, -1]] = 0
    strong = scores >= max(settings.min_contrast, _MIN_CONTRAST)
    if settings.parser == "threshold":
        steps = [(start + end) // 2 for start, end in runs(strong).tolist()]
    else:
        maxima = local_maxima(scores, 2 * settings.kernel_reach_steps + 1)
        steps = [step for step in maxima if strong[step]]
    return [Boundary(step, float(scores[step])) for step in steps]
