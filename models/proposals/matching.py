"""The boundary-matching layer with the convolution over its bins, as one step.

BMN samples every proposal into M[c, n, d, i] = sum_t F[c, t] W[t, n, d, i], and then contracts
c and n with a kernel. Both are linear, so the kernel can go first: that leaves a vector for each
(t, n), and a cell is the weighted sum of a few dozen of those. M, 328 MB for each ActivityNet
video, never exists, and W is kept as its non-zero entries.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

_POINTS_PER_BIN = 3


def valid_cells(lengths: Tensor, durations: int, steps: int) -> Tensor:
    """(B,) -> (B, D, T), true where a proposal ends within its window's real steps."""
    every = torch.arange(max(durations, steps), device=lengths.device)
    return every[:durations, None] + 1 + every[:steps] <= lengths[:, None, None]


def sampling_weights(steps: int, durations: int, bins: int) -> Tensor:
    """W as a sparse (D * T, T * bins) matrix."""
    cell = valid_cells(torch.tensor([steps]), durations, steps).flatten().nonzero()  # (cells, 1)
    start, length = (cell % steps).double(), (cell // steps + 1).double()
    margin = (length + 1) / 2
    along = torch.linspace(0, 1, bins * _POINTS_PER_BIN, dtype=torch.double)
    points = start - margin + (length + 2 * margin) * along  # (cells, points)
    step = torch.stack([points.floor(), points.floor() + 1])
    weight = (1 - (points - step).abs()) / _POINTS_PER_BIN
    column = step.long() * bins + torch.arange(len(along)) // _POINTS_PER_BIN
    inside = (step >= 0) & (step < steps) & (weight > 0)
    indices = torch.stack([cell.expand_as(column)[inside], column[inside]])
    shape = (durations * steps, steps * bins)
    return torch.sparse_coo_tensor(indices, weight[inside], shape, check_invariants=True).coalesce()


class _SparseMatrix(nn.Module):
    """A product with it is a weighted sum of rows, which PyTorch does best for embeddings."""

    columns: Tensor
    offsets: Tensor
    weights: Tensor

    def __init__(self, matrix: Tensor) -> None:
        super().__init__()
        rows, columns = matrix.indices()
        offsets = torch.searchsorted(rows.contiguous(), torch.arange(len(matrix)))
        self.register_buffer("columns", columns.clone(), persistent=False)
        self.register_buffer("offsets", offsets, persistent=False)
        self.register_buffer("weights", matrix.values().float(), persistent=False)

    def forward(self, table: Tensor) -> Tensor:
        return functional.embedding_bag(
            self.columns,
            table.contiguous(),
            self.offsets,
            mode="sum",
            per_sample_weights=self.weights,
        )


class _Product(torch.autograd.Function):
    """The gradient is a product with the transpose, which is ready, where PyTorch would sort."""

    @staticmethod
    def forward(ctx: Any, table: Tensor, matrix: _SparseMatrix, transpose: _SparseMatrix) -> Any:
        ctx.transpose = transpose
        return matrix(table)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return ctx.transpose(gradient), None, None


class BoundaryMatching(nn.Module):
    """(B, C, T) -> (B, width, D, T)."""

    def __init__(self, channels: int, width: int, steps: int, durations: int, bins: int) -> None:
        super().__init__()
        self.kernel = nn.Conv1d(channels, width, bins)  # only its weights: (width, C, bins)
        matrix = sampling_weights(steps, durations, bins)
        self.matrix, self.transpose = _SparseMatrix(matrix), _SparseMatrix(matrix.t().coalesce())

    def forward(self, features: Tensor) -> Tensor:
        batch, _, steps = features.shape
        table = torch.einsum("bct,ocn->tnbo", features, self.kernel.weight)
        cells: Tensor = _Product.apply(table.flatten(2).flatten(0, 1), self.matrix, self.transpose)
        assert self.kernel.bias is not None
        cells = cells.view(-1, steps, batch, self.kernel.out_channels) + self.kernel.bias
        return cells.permute(2, 3, 0, 1).contiguous(memory_format=torch.channels_last)
