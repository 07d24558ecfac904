"""`pipeline.tvl1`. Arrays on the CPU never load PyTorch."""

import sys
from typing import TYPE_CHECKING, Any, overload

import numpy as np
from numpy.typing import NDArray

from extractors.flow.cpu.solver import CpuSolver
from extractors.flow.settings import TVL1Settings

if TYPE_CHECKING:
    from torch import Tensor

_SLAB_PX = 2**25  # solved at once, so that little but the result grows with the frames


@overload
def tvl1(
    frames: NDArray[np.uint8],
    device: Any = None,
    *,
    settings: TVL1Settings | None = None,
    threads: int | None = None,
) -> NDArray[np.float32]: ...
@overload
def tvl1(
    frames: "Tensor",
    device: Any = None,
    *,
    settings: TVL1Settings | None = None,
    threads: int | None = None,
) -> "Tensor": ...
def tvl1(
    frames: Any,
    device: Any = None,
    *,
    settings: TVL1Settings | None = None,
    threads: int | None = None,
) -> Any:
    """Flow between successive frames: grey uint8 (N, H, W) -> float32 (N - 1, H, W, 2) pixels.

    An array gives an array, and a tensor a tensor on its own device. `device` is where the work is
    done: "auto", or any of PyTorch's; by default, where the frames are.
    """
    is_tensor = "torch" in sys.modules and sys.modules["torch"].is_tensor(frames)
    frames = frames if is_tensor else np.asarray(frames)
    if not str(frames.dtype).endswith("uint8") or frames.ndim != 3 or 0 in frames.shape:
        shape = tuple(frames.shape)
        raise ValueError(f"frames must be grey uint8 (N, H, W), not {frames.dtype} {shape}")
    device = f"cuda:{device}" if isinstance(device, int) else str(device or frames.device)
    settings = settings or TVL1Settings()
    if is_tensor:
        return _through_pytorch(frames, device, settings, threads)
    if device != "cpu":
        import torch

        return _through_pytorch(torch.from_numpy(frames.copy()), device, settings, threads).numpy()
    flow = np.empty((len(frames) - 1, *frames.shape[1:], 2), np.float32)
    CpuSolver(settings, threads).fill(flow.transpose(0, 3, 1, 2), frames, range(len(flow)))
    return flow


def _through_pytorch(
    frames: "Tensor", device: str, settings: TVL1Settings, threads: int | None
) -> "Tensor":
    import torch

    from extractors.flow.solvers import choose_solver

    if device == "auto":
        device = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        torch.zeros(1, device=device).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        raise ValueError(f"PyTorch has no device {device!r} here; pass device='cpu'") from error
    solver = choose_solver(device, settings, threads)
    flow = frames.new_empty((len(frames) - 1, *frames.shape[1:], 2), dtype=torch.float32)
    pairs = max(_SLAB_PX // frames[0].numel(), 16)
    for start in range(0, len(flow), pairs):
        slab = frames[start : start + pairs + 1]
        flow[start : start + pairs] = solver(slab, range(len(slab) - 1)).permute(0, 2, 3, 1)
    return flow
