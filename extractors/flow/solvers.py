"""One interface to TV-L1 on any device, and the choice of the fastest path that works there."""

import functools
import math
import time
from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from extractors.device.batching import Batcher
from extractors.flow.cpu.solver import CpuSolver
from extractors.flow.gpu import eager
from extractors.flow.quantise import levels
from extractors.flow.settings import TVL1Settings
from extractors.scene import moving_scene

Solve = Callable[[Tensor, Tensor, TVL1Settings], Tensor]

AGREEMENT_PX = 0.02  # the most that a path's field may lie from the CPU kernel's, on average
_MOST_PAIRS = 256
_BYTES_PER_PX = 256  # of a pair in either solver: state, textures and temporaries
_CHECKED_PAIRS, _RACE_PAIRS = 4, 32


class Solver(Protocol):
    device: str  # where it works, and leaves its fields
    path: str  # in words

    def __call__(
        self, frames: Tensor, firsts: Sequence[int], bound_px: float | None = None
    ) -> Tensor:
        """uint8 (N, H, W) -> (len(firsts), 2, H, W), from each of `firsts` to the next frame.

        `firsts` rise, and there is at least one. Fields are in pixels or, given a bound, quantised.
        """


class OnCpu:
    device = "cpu"

    def __init__(self, settings: TVL1Settings, threads: int | None = None) -> None:
        self._solver = CpuSolver(settings, threads)
        count = self._solver.threads
        self.path = f"the CPU kernel on {count} thread" + "s" * (count > 1)

    def __call__(
        self, frames: Tensor, firsts: Sequence[int], bound_px: float | None = None
    ) -> Tensor:
        fields = np.empty((len(firsts), 2, *frames.shape[1:]), "u1" if bound_px else "f4")
        self._solver.fill(fields, frames.cpu().numpy(), firsts, bound_px)
        return torch.from_numpy(fields)


class OnDevice:
    def __init__(self, name: str, solve: Solve, settings: TVL1Settings, device: str) -> None:
        self.device, self.path = device, f"{name} on {device}"
        self._solve, self._settings = solve, settings
        self._batcher = Batcher(device, _MOST_PAIRS)

    def __call__(
        self, frames: Tensor, firsts: Sequence[int], bound_px: float | None = None
    ) -> Tensor:
        def work(part: slice) -> Tensor:
            own = firsts[part]
            used = frames[own[0] : own[-1] + 2].to(self.device)
            flow = self._solve(used, torch.tensor(own, device=self.device) - own[0], self._settings)
            if bound_px is None:
                return flow
            # By a plain number CUDA would multiply with the reciprocal, which can move a tie.
            return levels(flow, flow.new_full((), bound_px)).to(torch.uint8)

        pair_bytes = _BYTES_PER_PX * math.prod(frames.shape[1:])
        return self._batcher.map(work, len(firsts), pair_bytes)


def with_triton(settings: TVL1Settings, device: str) -> Solver:
    from extractors.flow.gpu import fused  # PyTorch brings Triton along on Linux only

    return OnDevice("the Triton kernel", fused.solve, settings, device)


def with_pytorch(settings: TVL1Settings, device: str) -> Solver:
    return OnDevice("PyTorch operations", eager.solve, settings, device)


def distance_px(fields: Tensor, others: Tensor) -> float:
    """The mean distance between two stacks of (2, H, W) fields."""
    return float((fields.cpu() - others.cpu()).norm(dim=1).mean())


def _trial_frames(pairs: int) -> Tensor:
    return torch.from_numpy(moving_scene(pairs + 1)[..., 1].copy())


def _fault(make: Callable[[TVL1Settings, str], Solver], device: str) -> str | None:
    """Why a path cannot be used here. It must run, and give the CPU kernel's field."""
    frames, settings = _trial_frames(_CHECKED_PAIRS), TVL1Settings()
    firsts = range(_CHECKED_PAIRS)
    try:
        fields = make(settings, device)(frames, firsts).cpu()
    except Exception as error:  # no Triton, no C compiler, an old GPU or driver: each has its own
        return (str(error).strip() or type(error).__name__).splitlines()[0]
    apart_px = distance_px(fields, OnCpu(settings)(frames, firsts))
    return None if apart_px <= AGREEMENT_PX else f"its field is {apart_px:.2f} px from the CPU's"


def _seconds(solver: Solver, frames: Tensor) -> float:
    started = time.perf_counter()
    solver(frames, range(len(frames) - 1))[-1].cpu()
    return time.perf_counter() - started


@functools.cache
def _choice(device: str) -> tuple[Callable[[TVL1Settings, str], Solver] | None, str | None]:
    """The path, with None for the CPU kernel; and why it is not Triton."""
    nvidia = torch.device(device).type == "cuda"
    no_triton = _fault(with_triton, device) if nvidia else "it needs an NVIDIA GPU"
    if no_triton is None:
        return with_triton, None
    if _fault(with_pytorch, device) is None:
        frames, settings = _trial_frames(_RACE_PAIRS), TVL1Settings()
        if _seconds(with_pytorch(settings, device), frames) < _seconds(OnCpu(settings), frames):
            return with_pytorch, no_triton
    return None, no_triton


def choose_solver(
    device: str, settings: TVL1Settings | None = None, threads: int | None = None
) -> Solver:
    """`threads` are the CPU kernel's, should it be the one."""
    settings = settings or TVL1Settings()
    make, no_triton = (None, None) if device == "cpu" else _choice(device)
    solver = make(settings, device) if make else OnCpu(settings, threads)
    if no_triton:
        solver.path += f", the fastest path without Triton ({no_triton})"
    return solver
