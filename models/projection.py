"""Makes any backbone's rows fit a small model: centred, narrowed by PCA, and scaled."""

from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor, nn


class _StreamProjection(nn.Module):
    mean: Tensor
    basis: Tensor

    def __init__(self, width: int, narrow_width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("basis", torch.zeros(width, narrow_width))

    def fit(self, rows: Tensor, rms: float, least_spread: float) -> None:
        mean = rows.mean(dim=0)
        centred = (rows - mean).double()
        variances, axes = torch.linalg.eigh(centred.mT @ centred / len(rows))
        kept = self.basis.shape[1]
        variances, axes = variances.flip(0)[:kept], axes.flip(1)[:, :kept]
        axes = axes * (variances > 1e-9 * variances[0])  # with few rows, the rest are arbitrary
        # One scale for all. Scaling each channel or axis raises noise to the level of the signal.
        floor = least_spread**2 * float(mean.square().sum()) / kept
        self.basis.copy_(axes * rms / variances.mean().clamp(min=max(floor, 1e-20)).sqrt())
        self.mean.copy_(mean)

    def forward(self, rows: Tensor) -> Tensor:
        return (rows - self.mean) @ self.basis


class Projection(nn.Module):
    """(T, D) -> (T, sum of `widths`), each stream on its own. It is fitted once, never trained."""

    def __init__(
        self, stream_widths: Sequence[int], width: int | Literal["none"], rms: float
    ) -> None:
        super().__init__()
        self._rms = rms
        self._stream_widths = list(stream_widths)
        self.widths = [full if width == "none" else min(full, width) for full in stream_widths]
        sizes = [] if width == "none" else zip(stream_widths, self.widths, strict=True)
        self._streams = [_StreamProjection(full, narrow) for full, narrow in sizes]
        self.streams = nn.ModuleList(self._streams)

    def fit(self, rows: Tensor, least_spread: float = 0.0) -> None:
        for stream, part in zip(
            self._streams, rows.split(self._stream_widths, dim=1), strict=False
        ):
            stream.fit(part, self._rms, least_spread)

    def forward(self, rows: Tensor) -> Tensor:
        if not self._streams:
            return rows
        parts = zip(self._streams, rows.split(self._stream_widths, dim=1), strict=True)
        return torch.cat([stream(part) for stream, part in parts], dim=1)
