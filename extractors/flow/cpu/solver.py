"""Runs the CPU kernel on many frame pairs, spread over threads that each keep their buffers."""

import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from joblib import cpu_count
from numpy.typing import NDArray

from extractors.flow.cpu import kernel, pyramid, warp
from extractors.flow.quantise import quantise
from extractors.flow.settings import TVL1Settings
from extractors.simd import LANES, Floats


class CpuSolver:
    """This computes TV-L1 flow on the CPU. A pair's field depends on no thread or other pair.

    Args:
        settings: The parameters of TV-L1.
        threads: How many pairs to solve at once. The default is one for each core.
    """

    def __init__(self, settings: TVL1Settings, threads: int | None = None) -> None:
        self.threads: int = threads or cpu_count()
        self._settings = settings
        self._pool = ThreadPoolExecutor(self.threads, thread_name_prefix="tvl1")
        self._thread_local = threading.local()

    def fill(
        self,
        fields: NDArray[Any],
        frames: NDArray[np.uint8],
        firsts: Sequence[int],
        bound_px: float | None = None,
    ) -> None:
        """Set `fields[i]` to the flow from frame `firsts[i]` to the frame after it.

        Args:
            fields: (P, 2, H, W), rightwards and downwards: float32, or uint8 if there is a bound.
            frames: Grey levels, uint8 (N, H, W).
            firsts: The first frame of each of the P pairs.
            bound_px: The bound at which to quantise the flow; None to leave it in pixels.
        """

        def solve_pair(first: int, field: NDArray[Any]) -> None:
            # For an array that is strided or read-only, Numba would compile the kernel again.
            pair = np.require(frames[first : first + 2], requirements=["C", "W"])
            flow_px = self._pyramid_of_this_thread(*frames.shape[1:]).flow(*pair)
            field[0], field[1] = quantise(flow_px, bound_px) if bound_px else flow_px

        list(self._pool.map(solve_pair, firsts, fields))  # Ctrl-C here cancels the pairs not begun

    def _pyramid_of_this_thread(self, height: int, width: int) -> "_Pyramid":
        buffers: _Pyramid | None = getattr(self._thread_local, "pyramid", None)
        if buffers is None or buffers.shape != (height, width):
            buffers = self._thread_local.pyramid = _Pyramid(height, width, self._settings)
        return buffers


class _Pyramid:
    """This holds one thread's buffers for frames of one size, which serve pair after pair."""

    def __init__(self, height: int, width: int, settings: TVL1Settings) -> None:
        self.shape = (height, width)
        self._settings = settings
        self._layout, float_count = pyramid.lay_out(settings.level_shapes(height, width))
        self._memory = _aligned_zeros(float_count)
        scratch_floats = warp.scratch_floats(height, width), pyramid.resize_scratch_floats(width)
        self._scratch = _aligned_zeros(max(scratch_floats))

    def flow(self, first: NDArray[np.uint8], second: NDArray[np.uint8]) -> Floats:
        """Return the flow in pixels, (2, H, W), between two grey frames (H, W)."""
        if np.array_equal(first, second):  # a held frame, as in any video slower than the grid
            return np.zeros((2, *self.shape), np.float32)
        settings = self._settings
        kernel.solve(
            first,
            second,
            self._memory,
            self._layout,
            self._scratch,
            settings.lambda_,
            settings.theta,
            settings.tau,
            settings.epsilon,
            settings.scale_step,
            settings.warps,
            settings.max_iterations,
        )
        return pyramid.finest_flow(self._memory, self._layout)


def _aligned_zeros(count: int) -> Floats:
    """Return zeros that start on a cache line, so that a vector never lies across two."""
    padded = np.zeros(count + LANES, np.float32)
    misalignment_bytes = -padded.ctypes.data % (LANES * padded.itemsize)
    start = misalignment_bytes // padded.itemsize
    return padded[start : start + count]
