"""Joins a convolution with what follows it: its batch norm, a shortcut and ReLU."""

from abc import ABC, abstractmethod
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval


class FusedConvolution(nn.Module, ABC):
    """This stands in for a folded convolution, and can apply what follows it in the same pass."""

    @abstractmethod
    def forward(self, x: Tensor, shortcut: Tensor | None = None, rectify: bool = False) -> Tensor:
        """Convolve. With `rectify`, add any shortcut, which may be overwritten, and apply ReLU."""


def rectified(
    convolution: nn.Module, norm: nn.Module, x: Tensor, shortcut: Tensor | None = None
) -> Tensor:
    """Apply a convolution and its batch norm, add any shortcut, and apply ReLU."""
    if isinstance(convolution, FusedConvolution):
        return convolution.forward(x, shortcut, rectify=True)
    x = norm(convolution(x))
    return torch.relu_(x if shortcut is None else x.add_(shortcut))


def fold_batch_norms(network: nn.Module) -> nn.Module:
    """Fold a network's batch norms in place, and return it in evaluation mode.

    At inference a batch norm is a scale and a shift, which its convolution can apply.
    The network has to declare each batch norm right after the convolution that feeds it.
    """
    for parent in list(network.eval().modules()):
        for (conv_name, conv), (norm_name, norm) in pairwise(list(parent.named_children())):
            if not isinstance(conv, nn.Conv2d | nn.Conv3d):
                continue
            if isinstance(norm, nn.BatchNorm2d | nn.BatchNorm3d):
                setattr(parent, conv_name, fuse_conv_bn_eval(conv, norm))
                setattr(parent, norm_name, nn.Identity())
    return network
