"""Top-k pooling and the co-activity loss, which both methods use."""

import torch
from torch import Tensor
from torch.nn import functional

from models.weak.batch import Batch

_MARGIN = 0.5


def top_k_mean(scores: Tensor, k: int) -> Tensor:
    """Each class's mean over its own k best rows: (..., T, K) -> (..., K)."""
    return scores.topk(max(k, 1), dim=-2).values.mean(dim=-2)


def co_activity(embedding: Tensor, logits: Tensor, batch: Batch, pairs: int) -> Tensor:
    """Where two videos share a class, its rows in one should be more like its rows in the other
    than like the other's remaining rows. Takes (B, T, D) and (B, T, K).
    """
    slots = slice(2 * pairs)
    embedding, tags, real = embedding[slots], batch.tags[slots], batch.mask[slots, :, None]
    attention = logits[slots].masked_fill(~real, -torch.inf).softmax(dim=1)
    other_rows = (batch.lengths[slots, None, None] - 1).clamp(min=1)
    # One product gives both. Apart, a single class would make their gradients outer products,
    # for which PyTorch compiles a kernel on CUDA.
    row_weights = torch.cat([attention, real.to(attention.dtype) - attention], dim=2)
    action, rest = (row_weights.mT @ embedding).chunk(2, dim=1)  # each (2 * pairs, K, D)
    rest = rest / other_rows

    def distance(a: Tensor, b: Tensor) -> Tensor:
        return 1 - functional.cosine_similarity(a, b, dim=-1)  # (pairs, K)

    between_actions = distance(action[0::2], action[1::2])
    hinges = (between_actions - distance(action[0::2], rest[1::2]) + _MARGIN).relu()
    hinges = hinges + (between_actions - distance(action[1::2], rest[0::2]) + _MARGIN).relu()
    shared = tags[0::2] * tags[1::2]
    return (shared * hinges / 2).sum() / shared.sum().clamp(min=1)


def mean_over_tagged(losses: Tensor, tags: Tensor) -> Tensor:
    """The mean of (B,) losses that are undefined, and given as 0, for a video without tags."""
    return losses.sum() / tags.any(dim=1).sum().clamp(min=1)
