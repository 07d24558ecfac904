"""Drives the Triton kernel over one batch: its buffers, and a CUDA graph of its launches."""

import functools
import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from extractors.flow.gpu import kernel
from extractors.flow.gpu.pyramid import textures
from extractors.flow.settings import TVL1Settings

_LEAST_PLANE_PX = 2**12


@dataclass(frozen=True)
class Tuning:
    """How the work is cut up. Nothing here follows the batch, or a pair's sums would."""

    tile_px: int = 256
    warps_of_threads: int = 8
    strip_px: int = 4096  # at the finest level
    launches_per_graph: int = 64  # even, so that a replay ends on the copy that it began with
    replays_per_look: int = 2  # the host looks this seldom whether every pair has finished


class Batch:
    """Pairs on their way through the schedule. Of what has two copies, launch n reads n % 2."""

    def __init__(
        self, frames: Tensor, firsts: Tensor, settings: TVL1Settings, tuning: Tuning
    ) -> None:
        pairs, self._shape = len(firsts), frames.shape[1:]
        shapes = settings.level_shapes(*self._shape)
        starts = [0, *itertools.accumulate(map(math.prod, shapes))]
        # Few sizes, as each is a build; and no power of two, so that planes spread over the cache.
        plane = max(1 << (starts[1] - 1).bit_length(), _LEAST_PLANE_PX) + tuning.tile_px
        self._tuning = tuning
        self._grid = (min(math.ceil(starts[1] / tuning.strip_px), kernel.MAX_STRIPS.value), pairs)

        def two(make: Callable[[], Tensor]) -> list[Tensor]:
            return [make(), make()]  # apart, so that both are aligned and one build serves both

        with torch.device(frames.device):
            start = torch.tensor([len(shapes) - 1, 0, 0], dtype=torch.int32)
            empty = functools.partial(torch.empty, dtype=torch.float32)
            self._states = two(lambda: empty(pairs, kernel.STATE_PLANES.value, plane))
            self._places = two(lambda: start.repeat(pairs, 1))
            self._changes = two(lambda: empty(pairs, kernel.MAX_STRIPS.value))
            self.iterations = torch.zeros(pairs, len(shapes), dtype=torch.int32)
            table = [(*shape, start) for shape, start in zip(shapes, starts, strict=False)]
            self._fixed = {
                "linear": empty(pairs, kernel.LINEAR_PLANES.value, plane),
                "iterations": self.iterations,
                "textures": torch.cat([t.flatten(2) for t in textures(frames, settings)], dim=2),
                "firsts": firsts.to(torch.int64, copy=True),
                "levels": torch.tensor(table, dtype=torch.int32),
                "plane": plane,
                "texture_plane": starts[-1],
                "level_count": len(shapes),
                "warps": settings.warps,
                "max_iterations": settings.max_iterations,
                "epsilon_squared": settings.epsilon**2,
                "reach": settings.lambda_ * settings.theta,
                "theta": settings.theta,
                "rate": settings.tau / settings.theta,
                "growth": 1 / settings.scale_step,
                "tile_px": tuning.tile_px,
            }

    def arguments(self, launch: int) -> dict[str, Any]:
        copies = {"state": self._states, "place": self._places, "changes": self._changes}
        old = {f"old_{name}": both[launch % 2] for name, both in copies.items()}
        new = {f"new_{name}": both[1 - launch % 2] for name, both in copies.items()}
        return old | new | self._fixed

    def solve(self) -> Tensor:
        """(pairs, 2, H, W)."""
        self._launch()  # compiles; and the GPU has work while the graph is recorded
        again = _recorded(self._launch) if self.iterations.is_cuda else self._launch
        while (self._places[0][:, 0] >= 0).any():
            for _ in range(self._tuning.replays_per_look):
                again()
        # A pair's flow lies in the copy that its last iteration wrote.
        odd = self.iterations.sum(dim=1)[:, None, None] % 2 == 1
        even_flow, odd_flow = (state[:, :2, : self._shape.numel()] for state in self._states)
        return torch.where(odd, odd_flow, even_flow).view(-1, 2, *self._shape)

    def _launch(self) -> None:
        even, odd = self.arguments(0), self.arguments(1)
        for arguments in (even, odd) * (self._tuning.launches_per_graph // 2):
            kernel.advance[self._grid](**arguments, num_warps=self._tuning.warps_of_threads)


@functools.cache
def _recording_stream(device_index: int) -> torch.cuda.Stream:
    """PyTorch deals streams out of a pool for each priority, so no transfer is given this one."""
    return torch.cuda.Stream(device_index, priority=-1)


def _recorded(launch: Callable[[], None]) -> Callable[[], None]:
    """The launches as a CUDA graph. `torch.cuda.graph` would first wait for the whole device."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.stream(_recording_stream(torch.cuda.current_device())):
        graph.capture_begin(capture_error_mode="thread_local")  # other threads go on copying
        try:
            launch()
        finally:
            graph.capture_end()
    return graph.replay


def solve(frames: Tensor, firsts: Tensor, settings: TVL1Settings) -> Tensor:
    """uint8 (N, H, W) -> (len(firsts), 2, H, W), from each of `firsts` to the next frame."""
    with torch.cuda.device_of(frames):
        return Batch(frames, firsts, settings, Tuning()).solve()
