"""Top-k pooling, which turns a video's class activation sequence into its class logits."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from models.weak.sampling import TaggedBatch


def top_k_mean(cas: Tensor, k: int) -> Tensor:
    """Pool (..., T, K) to (..., K): each class's mean over its k highest snippets, at least one."""
    k = max(k, 1)
    if not cas.requires_grad:  # a whole video, which may be too long to be worth sorting
        return cas.topk(k, dim=-2).values.mean(dim=-2)
    pooled: Tensor = _TopKMean.apply(cas, cas.new_full([1] * cas.ndim, k, dtype=torch.int64))
    return pooled


def padded_top_k_mean(cas: Tensor, batch: TaggedBatch, divisor: int) -> Tensor:
    """Pool a batch's (B, T, K) to (B, K), where each video's k is its length over `divisor`.

    That k is rounded up, and padding is never pooled.
    """
    k = -(-batch.lengths[:, None, None] // divisor)  # (B, 1, 1)
    padding = torch.where(batch.mask[..., None], 0, -torch.inf)
    pooled: Tensor = _TopKMean.apply(cas + padding, k)
    return pooled


class _TopKMean(torch.autograd.Function):
    """Pools (..., T, K) with a k of (..., 1, 1), by sorting values and not their indices.

    NumPy does that with vector instructions, in a fraction of the time of PyTorch's `topk` on a
    CPU. A snippet above the k-th has 1 / k of the gradient, and those that equal the k-th share
    the rest, where `topk` would pick among them.
    """

    @staticmethod
    def forward(context: Any, cas: Tensor, k: Tensor) -> Tensor:
        curves = cas.mT.contiguous()  # (..., K, T)
        if curves.is_cpu:
            rising = torch.from_numpy(np.sort(curves.detach().numpy()))
        else:
            rising = curves.sort().values
        highest = rising[..., -int(k.max()) :].flip(-1)
        kth_highest = highest.take_along_dim(k - 1, dim=-1)  # (..., K, 1)
        context.save_for_backward(curves, kth_highest, k)
        is_pooled = torch.arange(highest.shape[-1], device=k.device) < k
        return (torch.where(is_pooled, highest, 0) / k).sum(dim=-1)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        curves, kth_highest, k = context.saved_tensors
        # Comparing straight into floats saves converting two masks.
        is_above = torch.gt(curves, kth_highest, out=torch.empty_like(curves))
        is_tied = torch.eq(curves, kth_highest, out=torch.empty_like(curves))
        tied_share = (k - is_above.sum(dim=-1, keepdim=True)) / is_tied.sum(dim=-1, keepdim=True)
        weights = is_above.addcmul_(is_tied, tied_share)  # They add up to k.
        return weights.mul_(gradient[..., None] / k).mT, None
