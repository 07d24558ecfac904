"""Runs a network on a GPU: in half precision where that is faithful, and as a CUDA graph."""

import copy
import functools
import math

import torch
from torch import Tensor, nn

from extractors.backbones.streams import Stream
from extractors.backbones.trial import agree, forward, trial_rows
from extractors.device.batching import Batcher
from extractors.device.graphs import GraphedFunction

_BATCH_ROWS = 16  # On an H100, four times as many are under a tenth faster.
_BYTES_PER_PX = 256  # of activations, for each pixel that a row sees


class GpuRunner:
    """Computes rows in float16 if that gives the expected rows for the trial clips.

    Args:
        module: The network, in float32.
        spec: Its stream.
        device: Where it is to run.
        half: Whether to try float16.
        expected: The rows of the trial clips; by default, float32's on this device.

    Attributes:
        dtype: The precision that it runs in.
    """

    def __init__(
        self, module: nn.Module, spec: Stream, device: str, half: bool, expected: Tensor | None
    ) -> None:
        self._device = device
        self._full = module.to(device)
        self._half = self._in_half_if_faithful(spec, expected) if half else None
        self.dtype = torch.float32 if self._half is None else torch.float16
        self._forward = functools.partial(forward, self._half or self._full, self.dtype)
        self._graphed, release = None, None
        if device.startswith("cuda") and spec.recordable:
            self._graphed = GraphedFunction(self._forward)
            release = self._graphed.release
        self._batcher = Batcher(device, _BATCH_ROWS, release)

    def __call__(self, inputs: Tensor, seen: Tensor) -> Tensor:
        """Compute rows, as `Network` describes."""
        count = len(seen)
        if self._graphed:
            # With whole batches, one graph serves every call, and a row's rounding never varies.
            whole_batches = math.ceil(count / _BATCH_ROWS)
            seen = seen[[row % count for row in range(whole_batches * _BATCH_ROWS)]]
        inputs, seen = inputs.to(self._device), seen.to(self._device)
        row_bytes = _BYTES_PER_PX * seen.shape[1] * inputs.shape[2:].numel()
        rows = self._batcher.map(lambda part: self._rows(inputs[seen[part]]), len(seen), row_bytes)
        return rows[:count]

    def _rows(self, clips: Tensor) -> Tensor:
        """Compute a batch, and compute again in float32 any row that overflowed in float16."""
        rows = (self._graphed or self._forward)(clips)
        if self._half is not None and not rows.isfinite().all():
            overflowed = ~rows.isfinite().all(dim=1)
            rows[overflowed] = forward(self._full, torch.float32, clips[overflowed])
        return rows

    def _in_half_if_faithful(self, spec: Stream, expected: Tensor | None) -> nn.Module | None:
        """Return a float16 copy if it gives the expected trial rows."""
        if expected is None:
            expected = trial_rows(self._full, spec, self._device, torch.float32)
        half = copy.deepcopy(self._full).half()
        rows = trial_rows(half, spec, self._device, torch.float16)
        return half if agree(rows, expected) else None
