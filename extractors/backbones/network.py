"""A stream's network, loaded from a weights file and ready on a device."""

import copy
import importlib
from pathlib import Path

import torch
from torch import Tensor, nn

from extractors.backbones.folding import fold_batch_norms
from extractors.backbones.streams import Stream, find_stream
from extractors.backbones.tensors import read_tensors
from extractors.backbones.weights import WeightsError
from extractors.device.batching import Batcher
from extractors.scene import moving_scene

_MOST_GPU_ROWS = 64
_BYTES_PER_PX = 256  # of activations, for each pixel that a row sees
_TRIAL_COSINE = 0.9999  # a tenth of the 0.001 that real rows may be off by


def _trial_clips(spec: Stream) -> Tensor:
    """Two rows' input: one of full contrast, and one as faint as the flow of a quiet scene."""
    scene = torch.from_numpy(moving_scene(spec.inputs, spec.crop_px, spec.crop_px)).permute(
        0, 3, 1, 2
    )
    scene = scene[:, : 3 if spec.modality == "rgb" else 2]
    return torch.stack([scene, 124 + scene // 32])


@torch.no_grad()
def _trial_rows(module: nn.Module, spec: Stream, device: str, dtype: torch.dtype) -> Tensor:
    """Run a network on the trial clips. The (2, width) rows come back as float32 on the CPU."""
    rows: Tensor = module(_trial_clips(spec).to(device).to(dtype))
    return rows.float().cpu()


def _agree(rows: Tensor, expected: Tensor) -> bool:
    return bool((torch.cosine_similarity(rows, expected) >= _TRIAL_COSINE).all())


def _fault_on(device: str, module: nn.Module, spec: Stream, cpu_rows: Tensor) -> str | None:
    """Say why a network cannot be used on a device, or return None if it gives the CPU's rows."""
    try:
        rows = _trial_rows(copy.deepcopy(module).to(device), spec, device, torch.float32)
    except (RuntimeError, TypeError) as error:  # an operation or a type that the device lacks
        return f"{device} cannot run it ({str(error).partition('. ')[0].strip()})"
    return None if _agree(rows, cpu_rows) else f"its features on {device} differ from the CPU's"


def read_network(stream: str, weights: Path) -> nn.Sequential:
    """Its preprocessing, then its trunk."""
    spec, tensors = find_stream(stream), read_tensors(weights)
    backbone = importlib.import_module(spec.module)
    try:
        module: nn.Sequential = backbone.load(tensors, spec.variant or spec.modality)
    except (RuntimeError, KeyError, AttributeError, TypeError) as error:
        raise WeightsError(
            f"{weights} does not hold {stream}'s tensors; check which file is for which stream"
        ) from error
    if not all(tensor.isfinite().all() for tensor in module.state_dict().values()):
        raise WeightsError(f"{weights} holds NaN or infinite values; give another file")
    return module


class Network:
    """A stream's network, run in the fastest way that gives the right rows for trial clips.

    On a GPU it runs in half precision if that gives the rows of float32. On an Apple GPU both must
    give the CPU's rows; if neither does, it runs on the CPU, and `fault` says why.
    """

    def __init__(self, stream: str, weights: Path, device: str, half: bool | None = None) -> None:
        spec, module = find_stream(stream), read_network(stream, weights)
        if spec.foldable:
            fold_batch_norms(module)
        module.eval()
        cpu_rows, self.fault = None, None
        if device == "mps":
            cpu_rows = _trial_rows(module, spec, "cpu", torch.float32)
            self.fault = _fault_on(device, module, spec, cpu_rows)
        self.device = device = "cpu" if self.fault else device
        self._batcher = Batcher(device, spec.cpu_batch_rows if device == "cpu" else _MOST_GPU_ROWS)
        self._full = module.to(device)
        self._half: nn.Module | None = None
        if device != "cpu" if half is None else half:
            self._half = self._in_half_if_faithful(spec, cpu_rows)

    @property
    def precision(self) -> str:
        return "float32" if self._half is None else "float16"

    @torch.inference_mode()
    def __call__(self, inputs: Tensor, seen: Tensor) -> Tensor:
        """uint8 frames or fields (N, C, H, W), and which each row sees (R, T) -> (R, width)."""
        inputs, seen = inputs.to(self.device), seen.to(self.device)
        row_bytes = _BYTES_PER_PX * seen.shape[1] * inputs.shape[2:].numel()
        return self._batcher.map(lambda rows: self._rows(inputs[seen[rows]]), len(seen), row_bytes)

    def _rows(self, clips: Tensor) -> Tensor:
        if self._half is None:
            rows: Tensor = self._full(clips.float())
        else:
            rows = self._half(clips.half()).float()
            if (overflowed := ~rows.isfinite().all(dim=1)).any():
                rows[overflowed] = self._full(clips[overflowed].float())
        return rows

    def _in_half_if_faithful(self, spec: Stream, expected: Tensor | None) -> nn.Module | None:
        """Return a float16 copy if it gives the expected trial rows: by default, float32's."""
        if expected is None:
            expected = _trial_rows(self._full, spec, self.device, torch.float32)
        half = copy.deepcopy(self._full).half()
        rows = _trial_rows(half, spec, self.device, torch.float16)
        return half if _agree(rows, expected) else None
