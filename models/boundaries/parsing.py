"""From a self-similarity matrix to boundaries, each a step with its contrast."""

import numpy as np

from models.boundaries.settings import UBoCoSettings
from models.segments import Scores, runs

Parsed = list[tuple[int, float]]


def contrasts(block: Scores, reach: int) -> Scores:
    """For each step, the similarity within its two sides less that across them.

    The block's mean goes first: padded with zeros, even a constant block would have edges.
    """
    size = len(block)
    padded = np.zeros((size + 2 * reach,) * 2)
    padded[reach:-reach, reach:-reach] = block - block.mean()
    signs = np.sign(np.arange(-reach, reach + 1))
    around = np.arange(size)[:, None] + np.arange(2 * reach + 1)
    return np.asarray(padded[around[:, :, None], around[:, None]] @ signs @ signs / (2 * reach**2))


def recursive(
    matrix: Scores, settings: UBoCoSettings, contrast: float, rng: np.random.Generator | None = None
) -> Parsed:
    """Split at the strongest boundary, then parse each side alone. With `rng`, at a strong one."""
    found, blocks = [], [(0, len(matrix))]
    while blocks:
        start, end = blocks.pop()
        if end - start < max(settings.min_block_steps, 3):
            continue
        inner = contrasts(matrix[start:end, start:end], settings.kernel_reach_steps)[1:-1]
        if inner.max() - inner.mean() < max(contrast, 1e-6):
            continue
        best = np.argsort(-inner, kind="stable")[: max(int(settings.top_share * len(inner)), 1)]
        # Gumbel noise makes the largest a draw from the softmax.
        place = int(best[0 if rng is None else (inner[best] + rng.gumbel(size=len(best))).argmax()])
        step = start + 1 + place
        found.append((step, float(inner[place])))
        blocks += [(start, step), (step + 1, end)]
    return sorted(found)


def maxima(scores: Scores, width_steps: int) -> list[int]:
    """The steps that are highest in a centred window; of equals, the first."""
    reach = width_steps // 2
    padded = np.pad(scores, reach, constant_values=-np.inf)
    around = np.lib.stride_tricks.sliding_window_view(padded, 2 * reach + 1)
    return np.flatnonzero(around.argmax(axis=1) == reach).tolist()


def parse(matrix: Scores, settings: UBoCoSettings) -> Parsed:
    """The other parsers look once at the whole matrix: they are the paper's ablations."""
    if settings.parser == "recursive":
        return recursive(matrix, settings, settings.min_contrast)
    scores = contrasts(matrix, settings.kernel_reach_steps)
    scores[[0, -1]] = 0
    strong = scores >= max(settings.min_contrast, 1e-6)
    if settings.parser == "threshold":
        steps = [(start + end) // 2 for start, end in runs(strong).tolist()]
    else:
        steps = [s for s in maxima(scores, 2 * settings.kernel_reach_steps + 1) if strong[s]]
    return [(step, float(scores[step])) for step in steps]
