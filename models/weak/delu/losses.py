"""CO2-Net's losses and DELU's two evidential ones, as the authors' code has them."""

import torch
from torch import Tensor
from torch.nn import functional

from models.weak.batch import Batch
from models.weak.delu.network import Output
from models.weak.delu.settings import DeluSettings
from models.weak.losses import co_activity, mean_over_tagged, top_k_mean


def suppress(logits: Tensor, attention: Tensor) -> Tensor:
    """Where attention is low, every class sinks to the row's lowest logit."""
    lowest = logits.min(dim=-1, keepdim=True).values
    return attention[..., None] * (logits - lowest) + lowest


def loss_terms(
    output: Output, batch: Batch, settings: DeluSettings, progress: float
) -> dict[str, Tensor]:
    logits, attention = output.logits, output.attention
    rgb, flow = output.rgb_attention, output.flow_attention
    suppressed = suppress(logits, attention)
    attentions = torch.stack([attention, rgb, flow])  # (3, B, T)
    background = logits.softmax(dim=2)[..., -1]
    disagreement = (1 - attentions - background).abs().mean(dim=0)  # (B, T)
    k = logits.shape[1] // int(settings.top_k_divisor)
    return {
        "mil_original": _multiple_instance(logits, batch.tags, k, background_tag=1),
        "mil_suppressed": _multiple_instance(suppressed, batch.tags, k, background_tag=0),
        "casl": co_activity(output.embedding, suppressed[..., :-1], batch, settings.pairs),
        "mutual": ((rgb - flow.detach()) ** 2 + (flow - rgb.detach()) ** 2).mean() / 2,
        "norm": attentions.mean(),
        "guide": disagreement.mean(),
        "edl": _video_evidence(suppressed, attention, batch.tags, settings),
        "progressive": _progressive(suppressed, disagreement, settings, progress),
    }


def _multiple_instance(logits: Tensor, tags: Tensor, k: int, background_tag: int) -> Tensor:
    targets = functional.pad(tags, (0, 1), value=background_tag)
    targets = targets / (targets.sum(dim=1, keepdim=True) + 1e-4)
    return -(targets * top_k_mean(logits, k).log_softmax(dim=1)).sum(dim=1).mean()


def _dirichlet(logits: Tensor) -> Tensor:
    """The parameters alpha: evidence plus one."""
    return logits.clamp(-10, 10).exp() + 1


def most_attended(suppressed: Tensor, attention: Tensor, divisor: int) -> Tensor:
    """The classes' mean logits over one row in `divisor`: (..., T, K + 1) -> (..., K)."""
    chosen = attention.topk(max(attention.shape[-1] // divisor, 1), dim=-1).indices[..., None]
    return suppressed.take_along_dim(chosen, dim=-2).mean(dim=-2)[..., :-1]


def uncertainty_of(pooled: Tensor, settings: DeluSettings) -> Tensor:
    """K / sum(alpha), from (..., K) logits: 1 with no evidence for any class, 0 with much."""
    alpha = pooled.relu() + 1 if settings.evidence_loss == "squared" else _dirichlet(pooled)
    return 1 / alpha.mean(dim=-1)


def _video_evidence(
    suppressed: Tensor, attention: Tensor, tags: Tensor, settings: DeluSettings
) -> Tensor:
    """The rows with most attention should hold evidence for the video's classes."""
    pooled = most_attended(suppressed, attention, int(settings.evidence_divisor))  # (B, K)
    if settings.evidence_loss == "squared":
        alpha = pooled.relu() + 1
        return ((tags - alpha / alpha.sum(dim=1, keepdim=True)) ** 2).sum(dim=1).mean()
    alpha = _dirichlet(pooled)
    strength = alpha.sum(dim=1, keepdim=True)
    certainty = 1 - uncertainty_of(pooled.detach(), settings)[:, None]
    # Of a video's classes, those with least evidence so far count most.
    need = tags / alpha
    share = need / need.sum(dim=1, keepdim=True).clamp(min=1e-12)
    weights = certainty * tags.sum(dim=1, keepdim=True) * share
    return mean_over_tagged((weights * (strength.log() - alpha.log())).sum(dim=1), tags)


def _progressive(
    suppressed: Tensor, disagreement: Tensor, settings: DeluSettings, progress: float
) -> Tensor:
    """The guide loss again, under weights that tilt over as training goes on."""
    rows, classes = suppressed.shape[1], suppressed.shape[2] - 1
    uncertainty = classes / _dirichlet(suppressed).sum(dim=2)  # (B, T)
    # The authors index by the sorting order, where their paper describes each row's rank.
    places = uncertainty.argsort(dim=1)
    if settings.progressive_order == "rank":
        places = places.argsort(dim=1)
    tilt = (2 * (places + 0.5) / rows - 1) * (1 - 2 * progress)
    return ((1 + settings.progressive_amplitude * tilt.tanh()) * disagreement).mean()
