"""The projection that fits any backbone's features to a small model: centring, PCA and scaling."""

from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor, nn

_ROUNDING_SHARE = 1e-6  # A column that varies by less than this share of its size is constant.


class _StreamProjection(nn.Module):
    mean: Tensor  # (D,)
    basis: Tensor  # (D, projected width): the scaled principal axes

    def __init__(self, width: int, projected_width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("basis", torch.zeros(width, projected_width))

    def fit(self, rows: Tensor, rms: float, least_spread: float, scales_columns: bool) -> None:
        if scales_columns:
            spreads = rows.std(dim=0, correction=0)
            varies = spreads > _ROUNDING_SHARE * rows.abs().amax(dim=0)
            scales = torch.where(varies, 1 / spreads, 0)
            self.fit((rows - rows.mean(dim=0)) * scales, rms, least_spread, scales_columns=False)
            self.basis.mul_(scales[:, None])
            self.mean.copy_(rows.mean(dim=0))
            return
        mean = rows.mean(dim=0)
        centred = (rows - mean).double().numpy()
        covariance = centred.T @ centred / len(rows)  # NumPy computes only half of this product.
        variances, axes = torch.linalg.eigh(torch.from_numpy(covariance))  # ascending
        num_axes = self.basis.shape[1]
        variances, axes = variances.flip(0)[:num_axes], axes.flip(1)[:, :num_axes]
        axes = axes * (variances > 1e-9 * variances[0])  # with few rows, the rest are arbitrary
        # All axes share one scale. Whitening would raise the noise to the level of the signal.
        min_variance = least_spread**2 * float(mean.square().sum()) / num_axes
        self.basis.copy_(axes * rms / variances.mean().clamp(min=max(min_variance, 1e-20)).sqrt())
        self.mean.copy_(mean)

    def forward(self, rows: Tensor) -> Tensor:
        return (rows - self.mean) @ self.basis


class Projection(nn.Module):
    """Projects each stream of features on its own. It is fitted once, and never trained.

    Args:
        stream_widths: The width of each stream. Their sum is D.
        width: The most that a stream keeps. `none` makes the projection the identity.
        rms: The root mean square that each stream is scaled to.
    """

    def __init__(
        self, stream_widths: Sequence[int], width: int | Literal["none"], rms: float
    ) -> None:
        super().__init__()
        self._rms = rms
        self._input_widths = list(stream_widths)
        self.widths = list(stream_widths)  # of the projected streams
        self._streams = []
        if width != "none":
            self.widths = [min(input_width, width) for input_width in stream_widths]
            self._streams = list(map(_StreamProjection, self._input_widths, self.widths))
        self.streams = nn.ModuleList(self._streams)

    def fit(self, rows: Tensor, least_spread: float = 0.0, scales_columns: bool = False) -> None:
        """Fit to a (T, D) sample of rows. `Settings.least_spread` limits the amplification.

        `scales_columns` first gives every column the same spread, for columns in different units.
        """
        for stream, columns in zip(self._streams, self._split(rows), strict=False):
            stream.fit(columns, self._rms, least_spread, scales_columns)

    def forward(self, rows: Tensor) -> Tensor:
        """Project (T, D) rows to (T, sum of `widths`)."""
        if not self._streams:
            return rows
        streams = zip(self._streams, self._split(rows), strict=True)
        return torch.cat([stream(columns) for stream, columns in streams], dim=1)

    def _split(self, rows: Tensor) -> Sequence[Tensor]:
        return torch.split(rows, self._input_widths, dim=1)
