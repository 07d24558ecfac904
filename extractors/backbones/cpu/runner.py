"""Runs a network on a CPU: in bfloat16 where a trial finds that faithful and faster."""

import copy
import hashlib
import os
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

import torch
from torch import Tensor, nn

from extractors.backbones.cpu.layers import lower_linear_layers, use_fast_layers
from extractors.backbones.streams import Stream
from extractors.backbones.trial import agree, forward, trial_clips
from extractors.backbones.weights import cache_folder
from extractors.device.threads import BatchThreads

_BFLOAT16_INSTRUCTIONS = ("avx512_bf16", "amx_bf16", "bf16")  # the last are ARM's
_LEAST_GAIN = 1.1  # that is worth bfloat16's rounding
_TRIAL_VERSION = 1

Rows = Callable[[Tensor], Tensor]  # from uint8 clips (B, T, C, H, W) to float32 rows (B, width)


def offers_bfloat16() -> bool:
    """Tell whether the processor has instructions for bfloat16, and the user allows them."""
    has_them = any(map(torch.cpu.get_capabilities().get, _BFLOAT16_INSTRUCTIONS))
    return has_them and os.environ.get("UNTRIMMED_BFLOAT16") != "0"


class CpuRunner:
    """Computes a few rows on each core at once.

    The outcome of the trial of bfloat16 is kept with the downloaded weights. So it costs time only
    once, and a resumed extraction rounds as it did before.

    Args:
        module: The network, in float32. Its layers may be replaced.
        spec: Its stream.
        weights: The file that it was read from.
        half: Whether to try bfloat16, on a processor that offers it.

    Attributes:
        dtype: The lowest precision that it computes in.
    """

    def __init__(self, module: nn.Module, spec: Stream, weights: Path, half: bool) -> None:
        self._threads = BatchThreads(spec.cpu_batch_rows)
        self.dtype = torch.float32
        if half and offers_bfloat16():
            trial = partial(self._bfloat16_wins, module, spec)
            wins = _lasting_outcome(trial, _trial_record(spec, weights))
            self.dtype = torch.bfloat16 if wins else torch.float32
        self._rows = _converted(module, spec, self.dtype)

    def __call__(self, inputs: Tensor, seen: Tensor) -> Tensor:
        """Compute rows, as `Network` describes."""
        inputs = inputs.cpu()
        return self._threads.map(lambda part: self._rows(inputs[seen[part]]), len(seen))

    def _bfloat16_wins(self, module: nn.Module, spec: Stream) -> bool:
        clips = trial_clips(spec)

        def attempt(dtype: torch.dtype) -> tuple[Tensor, float]:
            compute = _converted(copy.deepcopy(module), spec, dtype)
            rows = compute(clips)  # which also prepares the layers
            started = time.thread_time()  # This clock stands still while others have the core.
            compute(clips)
            return rows, time.thread_time() - started

        expected, float32_seconds = self._threads.call(partial(attempt, torch.float32))
        try:
            rows, seconds = self._threads.call(partial(attempt, torch.bfloat16))
        except RuntimeError:  # an operation that PyTorch lacks in bfloat16
            return False
        return agree(rows, expected) and seconds * _LEAST_GAIN < float32_seconds


def _converted(module: nn.Module, spec: Stream, dtype: torch.dtype) -> Rows:
    """Convert a float32 network in place, to compute in a precision."""
    if spec.takes_fast_layers:
        return partial(forward, use_fast_layers(module, dtype), torch.float32)
    if spec.model is not None:
        return partial(forward, lower_linear_layers(module, dtype), torch.float32)
    return partial(forward, module.to(dtype), dtype)


def _lasting_outcome(bfloat16_wins: Callable[[], bool], record: Path) -> bool:
    """Return the recorded outcome of a trial, which is first held if there is none."""
    if (recorded := _recorded_outcome(record)) is not None:
        return recorded
    wins = bfloat16_wins()
    # Workers that start together all hold the trial, and follow the first to finish it.
    if (recorded := _recorded_outcome(record)) is not None:
        return recorded
    with suppress(OSError):  # the folder may be read-only
        record.parent.mkdir(parents=True, exist_ok=True)
        record.write_bytes(b"bfloat16" if wins else b"float32")
    return wins


def _recorded_outcome(record: Path) -> bool | None:
    """Tell whether bfloat16 won, or return None if the record is missing or unfinished."""
    try:
        return {b"bfloat16": True, b"float32": False}.get(record.read_bytes())
    except OSError:
        return None


def _trial_record(spec: Stream, weights: Path) -> Path:
    """Name the file for the outcome of a trial of this network, processor and PyTorch."""
    stat, processor = weights.stat(), sorted(torch.cpu.get_capabilities().items())
    network = (spec.module, spec.variant, spec.modality, stat.st_size, stat.st_mtime_ns)
    digest = hashlib.sha256(repr((network, processor, torch.__version__)).encode()).hexdigest()
    return cache_folder() / "trials" / f"v{_TRIAL_VERSION}-{digest[:32]}"
