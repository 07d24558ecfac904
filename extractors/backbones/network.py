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
    """On a GPU it runs in half precision, if these weights give the same rows that way."""

    def __init__(self, stream: str, weights: Path, device: str, half: bool | None = None) -> None:
        spec, module = find_stream(stream), read_network(stream, weights)
        if spec.foldable:
            fold_batch_norms(module)
        self._device = device
        self._batcher = Batcher(device, spec.cpu_batch_rows if device == "cpu" else _MOST_GPU_ROWS)
        self._full = module.eval().to(device)
        self._half: nn.Module | None = None
        if device != "cpu" if half is None else half:
            self._half = self._in_half_if_faithful(_trial_clips(spec).to(device))

    @property
    def precision(self) -> str:
        return "float32" if self._half is None else "float16"

    @torch.inference_mode()
    def __call__(self, inputs: Tensor, seen: Tensor) -> Tensor:
        """uint8 frames or fields (N, C, H, W), and which each row sees (R, T) -> (R, width)."""
        inputs, seen = inputs.to(self._device), seen.to(self._device)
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

    @torch.no_grad()
    def _in_half_if_faithful(self, clips: Tensor) -> nn.Module | None:
        half = copy.deepcopy(self._full).half()
        cosines = torch.cosine_similarity(half(clips.half()).float(), self._full(clips.float()))
        return half if (cosines >= _TRIAL_COSINE).all() else None
