"""The proposal relation block: each proposal's confidence, in view of all the others."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn
from torch.nn import functional


def unit(channels_in: int, width: int, kernel: int, norm: bool) -> nn.Module:
    conv = nn.Conv2d(channels_in, width, kernel, padding=kernel // 2)
    return nn.Sequential(conv, *([nn.BatchNorm2d(width)] if norm else []), nn.ReLU())


class _Attention(nn.Module, ABC):
    """(B, C, D, T) to the same. No cell outside `valid`, (B, 1, D, T), is attended to."""

    def __init__(self, width: int, soft: bool = False) -> None:
        """As published its softmaxes saturate. A `soft` one scales them, and starts silent."""
        super().__init__()
        self.soft, self.project = soft, nn.Conv2d(width, 3 * width, 1)
        self.output = nn.Sequential(nn.Conv2d(width, width, 1), norm := nn.BatchNorm2d(width))
        nn.init.constant_(norm.weight, 0 if soft else 1)

    def forward(self, cells: Tensor, valid: Tensor) -> Tensor:
        queries, keys, values = self.project(cells).chunk(3, dim=1)
        attended = self.attend(queries, keys, values, valid).unflatten(2, cells.shape[2:])
        result: Tensor = cells + self.output(attended.contiguous(memory_format=torch.channels_last))
        return result

    @abstractmethod
    def attend(self, queries: Tensor, keys: Tensor, values: Tensor, valid: Tensor) -> Tensor:
        """(B, C, D * T)."""


class PositionAttention(_Attention):
    def __init__(self, width: int, key_pool: int, soft: bool = False) -> None:
        super().__init__(width, soft)
        self._key_pool = key_pool

    def attend(self, queries: Tensor, keys: Tensor, values: Tensor, valid: Tensor) -> Tensor:
        def pooled(x: Tensor) -> Tensor:
            return functional.max_pool2d(x, self._key_pool, ceil_mode=True)

        seen = pooled(valid.to(keys.dtype)) > 0
        keys, values = (
            pooled(x.masked_fill(~valid, -torch.inf)).masked_fill(~seen, 0) for x in (keys, values)
        )
        # This never holds the cells x cells matrix.
        q, k, v = (x.flatten(2).mT[:, None].contiguous() for x in (queries, keys, values))
        mask = seen.flatten(2)[:, None]
        scale = None if self.soft else 1.0
        attended = functional.scaled_dot_product_attention(q, k, v, attn_mask=mask, scale=scale)
        return attended[:, 0].mT


class ChannelAttention(_Attention):
    def attend(self, queries: Tensor, keys: Tensor, values: Tensor, valid: Tensor) -> Tensor:
        affinity = queries.flatten(2) @ (keys * valid).flatten(2).mT  # (B, C, C)
        if self.soft:
            affinity = affinity / valid.flatten(2).sum(dim=2, keepdim=True)
        return affinity.softmax(dim=2) @ values.flatten(2)


class _Branch(nn.Module):
    def __init__(self, width: int, attention: _Attention) -> None:
        super().__init__()
        self.before, self.attention = unit(width, width, 3, True), attention
        self.after = unit(width, width, 3, True)

    def forward(self, cells: Tensor, valid: Tensor) -> Tensor:
        result: Tensor = self.after(self.attention(self.before(cells), valid))
        return result


class Relation(nn.Module):
    """(B, C, D, T) -> (heads, B, 2, D, T): regressed IoU, then classification, from 0 to 1."""

    def __init__(
        self, width: int, position: bool, channel: bool, key_pool: int, soft: bool
    ) -> None:
        super().__init__()
        attentions: list[_Attention] = (
            [PositionAttention(width, key_pool, soft)] if position else []
        )
        attentions += [ChannelAttention(width, soft)] if channel else []
        self.branches = nn.ModuleList(_Branch(width, attention) for attention in attentions)
        heads = 2 * len(attentions) - 1  # two branches' sum has one too
        self.heads = nn.ModuleList(nn.Conv2d(width, 2, 3, padding=1) for _ in range(heads))

    def forward(self, cells: Tensor, valid: Tensor) -> Tensor:
        views = [branch(cells, valid) for branch in self.branches]
        views += [views[0] + views[1]] if len(views) > 1 else []
        maps = [head(view) for head, view in zip(self.heads, views, strict=True)]
        return torch.stack(maps).sigmoid()


class PlainConfidence(nn.Module):
    """BMN's, with one head."""

    def __init__(self, width: int) -> None:
        hidden = (unit(width, width, 3, False) for _ in range(2))
        super().__init__()
        self.layers = nn.Sequential(*hidden, nn.Conv2d(width, 2, 1), nn.Sigmoid())

    def forward(self, cells: Tensor, valid: Tensor) -> Tensor:
        maps: Tensor = self.layers(cells)
        return maps[None]
