"""ActionFormer's network: an embedding, a pyramid of blocks, and two heads shared by all levels."""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from models.actionformer.layers import Block, ConvLayer, convolved, halved, linear
from models.actionformer.settings import ActionFormerSettings
from models.dropout import dropout
from models.windows import length_mask

_PRIOR_LOGIT = -math.log(99)  # Every class starts with the probability 0.01.


class Output(NamedTuple):
    """What the network says of each step. `Pyramid.steps` tells where the steps stand.

    Attributes:
        logits: (B, S, K), that the step is near the centre of an action of its level's length.
        distances: (B, S, 2), to that action's start and end, in the step's strides.
        dense_logits: (B, steps of the finest level, K), that the step lies anywhere in an action.
            It is None without the dense head.
    """

    logits: Tensor
    distances: Tensor
    dense_logits: Tensor | None


class _Head(nn.Module):
    def __init__(self, width: int, layers: int, outputs: int, bias: float) -> None:
        super().__init__()
        self.layers = nn.ModuleList(ConvLayer(width, width) for _ in range(layers))
        self.output = nn.Linear(3 * width, outputs)
        nn.init.constant_(self.output.bias, bias)

    def forward(self, levels: Tensor, mask: Tensor, is_step: Tensor) -> Tensor:
        """Run over all levels at once. The gaps between them, where `is_step` is 0, stay zero."""
        for layer in self.layers:
            levels = layer(levels, mask) * is_step
        return convolved(levels, self.output)


class Network(nn.Module):
    """Maps features to class logits and distances, at every step of every level.

    As in the authors' code, a level's last real step sees the first step of its padding, which
    holds a norm's bias. So it matters whether a level is padded, but not by how much or with what.

    Args:
        settings: With no value left at `auto`.
        input_width: D.
        num_classes: K.
    """

    def __init__(self, settings: ActionFormerSettings, input_width: int, num_classes: int) -> None:
        super().__init__()
        self.settings = settings
        self.input_width = input_width
        self.pyramid = settings.pyramid
        width, levels = settings.width, self.pyramid.levels
        block = partial(
            Block,
            width,
            heads=settings.heads,
            window_steps=settings.window_steps,
            mlp_ratio=settings.mlp_ratio,
            branch_scale=settings.branch_scale,
            drop_path=settings.drop_path,
        )
        self.embedding = nn.ModuleList([ConvLayer(input_width, width), ConvLayer(width, width)])
        self.stem = nn.ModuleList(block(1) for _ in range(settings.stem_blocks))
        self.branch = nn.ModuleList(block(2) for _ in range(levels - 1) if settings.attention)
        self.level_norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(levels))
        self.class_head = _Head(width, settings.head_layers, num_classes, _PRIOR_LOGIT)
        self.distance_head = _Head(width, settings.head_layers, 2, settings.initial_distance)
        self.distance_scales = nn.Parameter(torch.ones(levels))
        self.dense_head = linear(width, num_classes) if settings.dense_weight else None
        if self.dense_head:
            nn.init.constant_(self.dense_head.bias, _PRIOR_LOGIT)

    @property
    def context_rows(self) -> int:
        """A bound on how many rows to either side of a step its outputs depend on."""
        settings, coarsest = self.settings, 1 << (self.pyramid.levels - 1)
        radius = settings.window_steps // 2
        steps = len(self.embedding) + len(self.stem) * (1 + radius)
        steps += (coarsest - 1) * (1 + 2 * radius if settings.attention else 1)
        steps += coarsest * (settings.head_layers + 1)
        return steps * self.pyramid.pooled_rows

    def forward(self, features: Tensor, lengths: Tensor) -> Output:
        """Take (B, T, D) features, of which the first (B,) `lengths` rows are real."""
        return self.after_pooling(*self.pooled(features, lengths))

    def after_pooling(self, hidden: Tensor, mask: Tensor) -> Output:
        """Take the finest level's (B, steps, D) features and (B, steps, 1) mask, from `pooled`."""
        hidden = dropout(hidden, self.settings.input_dropout, self.training)
        for layer in (*self.embedding, *self.stem):
            hidden = layer(hidden, mask)
        levels, masks = [hidden], [mask]
        for index in range(self.pyramid.levels - 1):
            masks.append(masks[-1][:, ::2])
            if self.settings.attention:
                levels.append(self.branch[index](levels[-1], masks[-1]))
            else:
                levels.append(halved(levels[-1]) * masks[-1])
        levels = [norm(level) for norm, level in zip(self.level_norms, levels, strict=True)]
        dense_logits = self.dense_head(levels[0]) if self.dense_head else None
        return Output(*self._apply_heads(levels, masks), dense_logits)

    def pooled(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Give the finest level's steps, each the mean of its real rows, and their mask."""
        rows = self.pyramid.round_up(features.shape[1])
        mask = length_mask(lengths, rows).unsqueeze(2).to(features.dtype)
        features = functional.pad(features, (0, 0, 0, rows - features.shape[1])) * mask
        if self.pyramid.pooled_rows == 1:
            return features, mask
        by_step = (-1, self.pyramid.pooled_rows)
        counts = mask.unflatten(1, by_step).sum(dim=2)
        return features.unflatten(1, by_step).sum(dim=2) / counts.clamp(min=1), counts.clamp(max=1)

    def _apply_heads(
        self, levels: Sequence[Tensor], masks: Sequence[Tensor]
    ) -> tuple[Tensor, Tensor]:
        """Give the (B, S, K) logits and the (B, S, 2) distances."""
        joined, mask = _joined_with_gaps(levels), _joined_with_gaps(masks)
        is_step = _joined_with_gaps([torch.ones_like(each[:1]) for each in masks])
        level_of_step = torch.cat(
            [mask.new_full((each.shape[1],), n, dtype=torch.long) for n, each in enumerate(masks)]
        )
        # As many gaps come before a step as levels do.
        places = torch.arange(len(level_of_step), device=mask.device) + level_of_step
        logits = self.class_head(joined, mask, is_step).index_select(1, places)
        distances = self.distance_head(joined, mask, is_step).index_select(1, places)
        scales = self.distance_scales.index_select(0, level_of_step).unsqueeze(1)
        return logits, functional.relu(distances * scales)


def _joined_with_gaps(levels: Sequence[Tensor]) -> Tensor:
    """Lay levels end to end, each followed by a step of zeros that a convolution cannot cross."""
    gap = levels[0].new_zeros(len(levels[0]), 1, levels[0].shape[2])
    return torch.cat([part for level in levels for part in (level, gap)], dim=1)
