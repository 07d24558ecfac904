"""Loads a stream's network from a weights file, and runs it on a device."""

import copy
import importlib
from pathlib import Path

import torch
from torch import Tensor, nn

from extractors.backbones.cpu.runner import CpuRunner
from extractors.backbones.folding import fold_batch_norms
from extractors.backbones.gpu import GpuRunner
from extractors.backbones.streams import StoredModel, Stream, find_stream
from extractors.backbones.tensors import read_tensors
from extractors.backbones.trial import agree, trial_rows
from extractors.backbones.weights import WeightsError


def _fault_on(device: str, module: nn.Module, spec: Stream, cpu_rows: Tensor) -> str | None:
    """Say why a network cannot be used on a device, or return None if it gives the CPU's rows."""
    try:
        rows = trial_rows(copy.deepcopy(module).to(device), spec, device, torch.float32)
    except (RuntimeError, TypeError) as error:  # an operation or a type that the device lacks
        return f"{device} cannot run it ({str(error).partition('. ')[0].strip()})"
    return None if agree(rows, cpu_rows) else f"its features on {device} differ from the CPU's"


def read_network(stream: str, weights: Path, model: StoredModel | None = None) -> nn.Sequential:
    """Load a stream's network on the CPU, as two modules: its preprocessing, then its trunk.

    The arguments are those of `Network`.

    Raises:
        WeightsError: If the file cannot be read, holds another network, or holds NaN or infinity.
    """
    spec, tensors = find_stream(stream, model), read_tensors(weights)
    backbone = importlib.import_module(spec.module)
    try:
        module: nn.Sequential = backbone.load(tensors, spec.model or spec.variant or spec.modality)
    except (RuntimeError, KeyError, AttributeError, TypeError, ValueError) as error:
        raise WeightsError(
            f"{weights} does not hold {stream}'s tensors; check which file is for which stream"
        ) from error
    if not all(tensor.sum().isfinite() for tensor in module.state_dict().values()):
        raise WeightsError(f"{weights} holds NaN or infinite values; give another file")
    return module


class Network:
    """Runs a stream's network in the fastest way that gives the right rows for two trial clips.

    It runs in 16 bits if that gives the rows of float32. On an Apple GPU both must give the CPU's
    rows; if neither does, it runs on the CPU.

    Args:
        stream: The name of a stream.
        weights: The file of its weights.
        device: "cpu", "cuda" or "mps".
        half: Whether to try 16 bits: float16 on a GPU, and bfloat16 on a CPU that has it.
        model: The description of a vision-language model that is not built in.

    Attributes:
        device: Where it runs.
        fault: Why that is not the device that was asked for, or None.

    Raises:
        WeightsError: If the file does not hold usable weights for this stream.
    """

    def __init__(
        self,
        stream: str,
        weights: Path,
        device: str,
        half: bool = True,
        model: StoredModel | None = None,
    ) -> None:
        spec, module = find_stream(stream, model), read_network(stream, weights, model)
        if spec.foldable:
            fold_batch_norms(module)
        module.eval()
        cpu_rows, self.fault = None, None
        if device == "mps":
            cpu_rows = trial_rows(module, spec, "cpu", torch.float32)
            self.fault = _fault_on(device, module, spec, cpu_rows)
        self.device = "cpu" if self.fault else device
        self._runner: CpuRunner | GpuRunner
        if self.device == "cpu":
            self._runner = CpuRunner(module, spec, weights, half)
        else:
            self._runner = GpuRunner(module, spec, device, half, cpu_rows)

    @property
    def precision(self) -> str:
        """The precision that it runs in: "float32", "float16" or "bfloat16"."""
        return str(self._runner.dtype).removeprefix("torch.")

    @torch.inference_mode()
    def __call__(self, inputs: Tensor, seen: Tensor) -> Tensor:
        """Compute rows of features.

        Args:
            inputs: Frames or quantised flow fields, uint8 (N, C, H, W), on any device.
            seen: For each row, the indices of the inputs that it sees: (R, T).

        Returns:
            The rows, float32 (R, width), on the network's device.
        """
        return self._runner(inputs, seen)
