"""A stream's network, loaded from a weights file and ready on a device."""

import importlib
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors.torch import load_file
from torch import Tensor, nn

from extractors.backbones.streams import STREAMS
from extractors.backbones.weights import WeightsError

Clip = Sequence[NDArray[np.uint8]]  # what one row sees: frames or fields, each (C, H, W)


def _read_tensors(path: Path) -> Mapping[str, Tensor]:
    try:
        if path.suffix == ".safetensors":
            return load_file(path)
        with warnings.catch_warnings(action="ignore"):  # remarks on old pickle protocols
            return dict(torch.load(path, map_location="cpu", weights_only=True))
    except Exception as error:  # each format's reader fails in ways of its own
        raise WeightsError(
            f"{path} is not a file of plain tensors; give a PyTorch state dict or .safetensors"
        ) from error


class Network:
    def __init__(self, stream: str, weights: Path, device: str) -> None:
        spec = STREAMS[stream]
        self._device = device
        self._batch_rows = spec.cpu_batch_rows * (1 if device == "cpu" else 8)
        tensors = _read_tensors(weights)
        backbone = importlib.import_module(spec.module)
        try:
            module: nn.Module = backbone.load(tensors, spec.modality)
        except (RuntimeError, KeyError, AttributeError, TypeError) as error:
            raise WeightsError(
                f"{weights} does not hold {stream}'s tensors; check which file is for which stream"
            ) from error
        if not all(tensor.isfinite().all() for tensor in module.state_dict().values()):
            raise WeightsError(f"{weights} holds NaN or infinite values; give another file")
        self._module = module.eval().to(device)

    @torch.inference_mode()
    def __call__(self, clips: Sequence[Clip]) -> NDArray[np.float32]:
        """One feature row for each clip: (len(clips), width)."""
        rows = []
        for start in range(0, len(clips), self._batch_rows):
            batch = np.array(clips[start : start + self._batch_rows])  # (B, T, C, H, W)
            rows.append(self._module(torch.from_numpy(batch).to(self._device)))
        return torch.cat(rows).cpu().numpy()
