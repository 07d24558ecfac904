"""Dropout that is quick on a CPU, where PyTorch's own takes a third of a small model's training."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

_LEVELS = 2**16  # of a random 16-bit number, to which the probability is rounded


def dropout(values: Tensor, probability: float, training: bool = True) -> Tensor:
    """Zero each value with a probability, and scale the others so that the mean is kept.

    PyTorch draws a random number for each value. Here one 64-bit number serves four.
    """
    if not (training and probability) or values.device.type != "cpu":
        return functional.dropout(values, probability, training)
    words = values.new_empty(math.ceil(values.numel() / 4), dtype=torch.int64)
    words.random_(-(2**63), None)
    draws = words.view(torch.int16)[: values.numel()].view(values.shape)
    dropped_levels = min(round(probability * _LEVELS), _LEVELS - 1)
    is_kept = draws >= dropped_levels - _LEVELS // 2
    return values * is_kept.to(values.dtype).mul_(_LEVELS / (_LEVELS - dropped_levels))


class FastDropout(nn.Dropout):
    """The function `dropout` as a layer."""

    def forward(self, values: Tensor) -> Tensor:
        """Apply dropout while training."""
        return dropout(values, self.p, self.training)
