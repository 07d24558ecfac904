"""The CPU kernel's buffers, and frame pairs spread over threads."""

import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from joblib import cpu_count
from numpy.typing import NDArray

from extractors.flow.cpu import kernel, pyramid, warp
from extractors.flow.cpu.simd import LANES, Floats
from extractors.flow.quantise import quantise
from extractors.flow.settings import TVL1Settings

Grey = NDArray[np.uint8]


def _aligned_zeros(count: int) -> Floats:
    """Zeros that start on a cache line, so that a vector never lies across two."""
    spare = np.zeros(count + LANES, np.float32)
    start = -spare.ctypes.data % (LANES * spare.itemsize) // spare.itemsize
    return spare[start : start + count]


class _Pyramid:
    """One thread's buffers for frames of one size, used for pair after pair."""

    def __init__(self, height: int, width: int, settings: TVL1Settings) -> None:
        self.shape = (height, width)
        self._settings = settings
        self._table, floats = pyramid.lay_out(settings.level_shapes(height, width))
        self._memory = _aligned_zeros(floats)
        # A row's weights, then those of one window that spans the whole image.
        margin = 3 * LANES
        self._scratch = _aligned_zeros(
            (width + LANES) * warp.SCRATCH_PER_PIXEL + (height + width + margin) * LANES
        )

    def flow(self, first: Grey, second: Grey) -> Floats:
        """(2, H, W)."""
        if np.array_equal(first, second):  # a held frame, as in any video slower than the grid
            return np.zeros((2, *self.shape), np.float32)
        s = self._settings
        schedule = (s.epsilon, s.scale_step, s.warps, s.max_iterations)
        buffers = (self._memory, self._table, self._scratch)
        kernel.solve(first, second, *buffers, s.lambda_, s.theta, s.tau, *schedule)
        return pyramid.finest_flow(self._memory, self._table)


class CpuSolver:
    """A pair's field does not depend on the threads or on other pairs."""

    def __init__(self, settings: TVL1Settings, threads: int | None = None) -> None:
        self._settings = settings
        self.threads: int = threads or cpu_count()
        self._pool = ThreadPoolExecutor(self.threads, thread_name_prefix="tvl1")
        self._local = threading.local()

    def fill(
        self,
        fields: NDArray[Any],
        frames: Grey,
        firsts: Sequence[int],
        bound_px: float | None = None,
    ) -> None:
        """Set each (2, H, W) field to the flow from its one of `firsts` to the next frame.

        It is in pixels or, given a bound, quantised.
        """

        def solve(first: int, field: NDArray[Any]) -> None:
            # Any other kind of array would be another build of the kernel.
            pair = np.require(frames[first : first + 2], requirements=["C", "W"])
            flow = self._pyramid(*frames.shape[1:]).flow(*pair)
            field[0], field[1] = quantise(flow, bound_px) if bound_px else flow

        list(self._pool.map(solve, firsts, fields))  # Ctrl-C here cancels the pairs not begun

    def _pyramid(self, height: int, width: int) -> _Pyramid:
        own: _Pyramid | None = getattr(self._local, "pyramid", None)
        if own is None or own.shape != (height, width):
            own = self._local.pyramid = _Pyramid(height, width, self._settings)
        return own
