"""Coarse-to-fine TV-L1 on the CPU, with frame pairs spread over threads."""

import math
import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import Self

import cv2
import numpy as np
from joblib import cpu_count
from numpy.typing import NDArray

from extractors.flow import kernel
from extractors.flow.kernel import Floats
from extractors.flow.settings import TVL1Settings
from extractors.flow.simd import LANES

Grey = NDArray[np.uint8]

_SMALLEST_SIDE_PX = 16


def _aligned_zeros(*shape: int) -> Floats:
    """Zeros that start on a cache line, so that a vector never lies across two."""
    spare = np.zeros(math.prod(shape) + LANES, np.float32)
    start = -spare.ctypes.data % (LANES * spare.itemsize) // spare.itemsize
    return spare[start : start + math.prod(shape)].reshape(shape)


class _Level:
    """The buffers of one pyramid level, made once and used for pair after pair."""

    def __init__(self, height: int, width: int) -> None:
        pitch = (math.ceil(width / LANES) + 1) * LANES
        border = 2 * kernel.BORDER
        self.size = (width, height)
        self.first = _aligned_zeros(height, pitch)
        self.second = _aligned_zeros(height, width)
        self.state = _aligned_zeros(height + 2, kernel.PLANES, pitch)
        self.texture = _aligned_zeros((height + border) * (width + border) * kernel.TEXEL)
        self.columns = np.arange(pitch, dtype=np.float32)
        self.rates_x = _aligned_zeros(pitch)
        self.scratch = _aligned_zeros(pitch * kernel.SCRATCH)
        # Views without the padding.
        self.images = (self.first[:, :width], self.second)
        self.flow = self.state[1:-1, kernel.U : kernel.V + 1, :width].swapaxes(0, 1)  # (2, H, W)

    def solve(self, coarser: "_Level | None", settings: TVL1Settings) -> None:
        self.state[:, kernel.U :] = 0
        if coarser is not None:
            for component, coarse in zip(self.flow, coarser.flow, strict=True):
                np.multiply(cv2.resize(coarse, self.size), 1 / settings.scale_step, out=component)
        kernel.solve_level(
            self.state.ravel(),
            self.first.ravel(),
            self.second,
            self.texture,
            self.columns,
            self.rates_x,
            self.scratch,
            settings.lambda_,
            settings.theta,
            settings.tau,
            settings.epsilon,
            settings.warps,
            settings.max_iterations,
        )


class _Pyramid:
    """One thread's solver for frames of one size."""

    def __init__(self, height: int, width: int, settings: TVL1Settings) -> None:
        self.shape = (height, width)
        self._settings = settings
        self._levels = [_Level(height, width)]
        for _ in range(settings.levels - 1):
            height, width = round(height * settings.scale_step), round(width * settings.scale_step)
            if min(height, width) < _SMALLEST_SIDE_PX:
                break
            self._levels.append(_Level(height, width))

    def flow(self, first: Grey, second: Grey) -> Floats:
        step = self._settings.scale_step
        for which, frame in enumerate((first, second)):
            image = self._levels[0].images[which]
            image[:] = frame
            for level in self._levels[1:]:
                level.images[which][:] = cv2.resize(image, None, fx=step, fy=step)
                image = level.images[which]
        coarser = None
        for level in reversed(self._levels):
            level.solve(coarser, self._settings)
            coarser = level
        return self._levels[0].flow.copy()


class TVL1:
    """Flow for many pairs at once. A pair's field does not depend on the threads or other pairs."""

    def __init__(self, settings: TVL1Settings | None = None, threads: int | None = None) -> None:
        self._settings = settings or TVL1Settings()
        self._pool = ThreadPoolExecutor(threads or cpu_count(), thread_name_prefix="tvl1")
        self._local = threading.local()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._pool.shutdown(cancel_futures=True)

    def fields(self, pairs: Iterable[tuple[Grey, Grey]]) -> Iterator[Floats]:
        """Pairs of (H, W) frames -> (2, H, W) fields, in pixels rightwards and downwards."""
        return self._pool.map(self._field, pairs)

    def _field(self, pair: tuple[Grey, Grey]) -> Floats:
        pyramid: _Pyramid | None = getattr(self._local, "pyramid", None)
        if pyramid is None or pyramid.shape != pair[0].shape:
            height, width = pair[0].shape
            pyramid = self._local.pyramid = _Pyramid(height, width, self._settings)
        return pyramid.flow(*pair)


def tvl1(
    frames: Grey,
    device: str = "cpu",
    *,
    settings: TVL1Settings | None = None,
    threads: int | None = None,
) -> Floats:
    """Flow between successive frames: grey uint8 (N, H, W) -> float32 (N - 1, H, W, 2) pixels."""
    frames = np.asarray(frames)
    if frames.dtype != np.uint8 or frames.ndim != 3 or frames.size == 0:
        raise ValueError(f"frames must be grey uint8 (N, H, W), not {frames.dtype} {frames.shape}")
    if device not in ("cpu", "auto"):
        raise ValueError(f"TV-L1 runs on the CPU: pass device='cpu', not {device!r}")
    flow = np.empty((len(frames) - 1, *frames.shape[1:], 2), np.float32)
    with TVL1(settings, threads) as solver:
        for index, field in enumerate(solver.fields(pairwise(frames))):
            flow[index, ..., 0], flow[index, ..., 1] = field
    return flow
