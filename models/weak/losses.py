"""The losses that both W-TALC and DELU use."""

import torch
from torch import Tensor
from torch.nn import functional

from models.weak.pooling import padded_top_k_mean
from models.weak.sampling import TaggedBatch

_MARGIN = 0.5


def presence_loss(cas: Tensor, batch: TaggedBatch, divisor: int) -> Tensor:
    """Ask of each class alone whether a video holds it. This loss is in neither paper.

    The papers' softmax only compares a video's classes with each other, so a logit has no meaning
    from one video to the next. With v_c the top-k mean of a class's logit less the background's:

        loss = mean over the classes of -y_c · log sigmoid(v_c) - (1 - y_c) · log sigmoid(-v_c)

    Args:
        cas: (B, T, K + 1), with the background last.
        batch: The videos' lengths and tags y.
        divisor: A video's k is its length over this.
    """
    video_logits = padded_top_k_mean(cas[..., :-1] - cas[..., -1:], batch, divisor)
    return functional.binary_cross_entropy_with_logits(video_logits, batch.tags)


def co_activity_similarity_loss(
    embedding: Tensor, cas: Tensor, batch: TaggedBatch, num_pairs: int
) -> Tensor:
    """Compute CASL (Paul et al., 2018; `CASL` in their code).

    Where videos m and n share a class, its snippets in one should be more like its snippets in
    the other than like the rest of the other. With d the cosine distance:

        A    = softmax over time of the class's CAS
        high = Σ_t A_t · X_t
        low  = Σ_t (1 - A_t) · X_t / (length - 1)
        loss = ½ max(0, d(high_m, high_n) - d(high_m, low_n) + 0.5)
             + ½ max(0, d(high_m, high_n) - d(high_n, low_m) + 0.5)

    Args:
        embedding: X, (B, T, C).
        cas: (B, T, K).
        batch: The videos' lengths and tags.
        num_pairs: So many pairs of neighbours lead the batch.

    Returns:
        The mean over those pairs and the classes that each shares, or 0 if there are none.
    """
    paired = slice(2 * num_pairs)
    embedding, tags, mask = embedding[paired], batch.tags[paired], batch.mask[paired, :, None]
    m, n = slice(0, None, 2), slice(1, None, 2)
    shared = tags[m] * tags[n]  # (pairs, K)
    # From here on, K counts only the classes that some pair shares. The others add nothing.
    classes = shared.any(dim=0).nonzero()[:, 0]
    cas, shared = cas[paired].index_select(2, classes), shared[:, classes]
    attention = cas.masked_fill(~mask, -torch.inf).softmax(dim=1)  # (2 * pairs, T, K)
    # One product gives both features. Apart, a single class would make their gradients outer
    # products, for which PyTorch needs a compiler on CUDA.
    snippet_weights = torch.cat([attention, mask.to(attention.dtype) - attention], dim=2)
    high, low = (snippet_weights.mT @ embedding).tensor_split(2, dim=1)  # each (2 * pairs, K, C)
    low = low / (batch.lengths[paired, None, None] - 1).clamp(min=1)

    between_actions = _cosine_distance(high[m], high[n])  # (pairs, K)
    hinge_m = (between_actions - _cosine_distance(high[m], low[n]) + _MARGIN).relu()
    hinge_n = (between_actions - _cosine_distance(high[n], low[m]) + _MARGIN).relu()
    return (shared * (hinge_m + hinge_n) / 2).sum() / shared.sum().clamp(min=1)


def _cosine_distance(first: Tensor, second: Tensor) -> Tensor:
    return 1 - functional.cosine_similarity(first, second, dim=-1)


def mean_over_tagged(losses: Tensor, tags: Tensor) -> Tensor:
    """Average (B,) losses over the videos that have (B, K) tags. The others' must be 0."""
    return losses.sum() / tags.any(dim=1).sum().clamp(min=1)
