"""The losses of CO2-Net (Hong et al., 2021), and the two that DELU (Chen et al., 2022) adds.

The formulas are those of DELU's released code, which gave the published figures. Each function
names its counterpart in that code's `model.py`, and says where the paper differs.
"""

import torch
from torch import Tensor
from torch.nn import functional

from models.weak.delu.network import CO2NetOutput
from models.weak.delu.settings import DeluSettings
from models.weak.losses import co_activity_similarity_loss, mean_over_tagged, presence_loss
from models.weak.pooling import top_k_mean
from models.weak.sampling import TaggedBatch

_MAX_LOG_EVIDENCE = 10


def loss_terms(
    output: CO2NetOutput, batch: TaggedBatch, settings: DeluSettings, progress: float
) -> dict[str, Tensor]:
    """Compute every term of the loss, before its weight (`criterion` in DELU's code).

    Two of CO2-Net's terms are means over the snippets and over the three attentions a (RGB, flow
    and their mean). `norm` keeps the attention sparse, and `guide` makes it the opposite of the
    CAS's probability of background, p:

        norm = a        guide = |1 - a - p|
    """
    cas, attention, tags = output.cas, output.attention, batch.tags
    suppressed = suppress_background(cas, attention)
    attentions = torch.stack([attention, output.rgb_attention, output.flow_attention])  # (3, B, T)
    background = cas.softmax(dim=2)[..., -1]
    guide = (1 - attentions - background).abs().mean(dim=0)  # (B, T)
    k = cas.shape[1] // int(settings.top_k_divisor)
    terms = {
        "mil_original": multiple_instance_loss(cas, tags, k, background_tag=1),
        "mil_suppressed": multiple_instance_loss(suppressed, tags, k, background_tag=0),
        "casl": co_activity_similarity_loss(
            output.embedding, suppressed[..., :-1], batch, settings.pairs
        ),
        "mutual": mutual_learning_loss(output.rgb_attention, output.flow_attention),
        "norm": attentions.mean(),
        "guide": guide.mean(),
        "edl": evidential_loss(suppressed, attention, tags, settings),
        "progressive": progressive_loss(suppressed, guide, settings, progress),
    }
    if settings.presence_weight:
        terms["presence"] = presence_loss(cas, batch, int(settings.top_k_divisor))
    return terms


def suppress_background(cas: Tensor, attention: Tensor) -> Tensor:
    """Sink a (..., T, K + 1) CAS to each snippet's lowest logit where (..., T) attention is 0."""
    lowest = cas.min(dim=-1, keepdim=True).values
    return attention[..., None] * (cas - lowest) + lowest


def multiple_instance_loss(cas: Tensor, tags: Tensor, k: int, background_tag: int) -> Tensor:
    """Compute the top-k multiple-instance loss (Hong et al., 2021; `topkloss` in DELU's code).

        loss = -Σ_c y_c / (Σ_j y_j + 0.0001) · log softmax(top-k mean of the CAS)_c

    Args:
        cas: (B, T, K + 1).
        tags: (B, K). With `background_tag` appended, they are y.
        k: The number of snippets to pool.
        background_tag: 1 for the original CAS, as every video has background. 0 for the
            suppressed CAS, which should have none.

    Returns:
        The mean over the videos.
    """
    targets = functional.pad(tags, (0, 1), value=background_tag)
    targets = targets / (targets.sum(dim=1, keepdim=True) + 1e-4)
    return -(targets * top_k_mean(cas, k).log_softmax(dim=1)).sum(dim=1).mean()


def mutual_learning_loss(rgb_attention: Tensor, flow_attention: Tensor) -> Tensor:
    """Compute the mutual learning loss (Hong et al., 2021; `mutual_loss` in DELU's code).

    Each stream's (B, T) attention is the other's pseudo-label. With sg stopping the gradient:

        loss = mean of ½ (a_rgb - sg(a_flow))² + ½ (a_flow - sg(a_rgb))²
    """
    rgb_errors = (rgb_attention - flow_attention.detach()) ** 2
    flow_errors = (flow_attention - rgb_attention.detach()) ** 2
    return (rgb_errors + flow_errors).mean() / 2


def pool_by_attention(suppressed: Tensor, attention: Tensor, divisor: int) -> Tensor:
    """Average a suppressed CAS over its T / `divisor` most attended snippets, at least one.

    Args:
        suppressed: (..., T, K + 1).
        attention: (..., T).
        divisor: The paper's r_a.

    Returns:
        (..., K) video-level logits, without the background.
    """
    k = max(attention.shape[-1] // divisor, 1)
    most_attended = attention.topk(k, dim=-1).indices[..., None]  # (..., k, 1)
    return suppressed.take_along_dim(most_attended, dim=-2).mean(dim=-2)[..., :-1]


def _exponential_alpha(logits: Tensor) -> Tensor:
    """Give a Dirichlet's parameters: the evidence, a clipped exponential of the logits, plus 1."""
    return logits.clamp(-_MAX_LOG_EVIDENCE, _MAX_LOG_EVIDENCE).exp() + 1


def _video_alpha(video_logits: Tensor, settings: DeluSettings) -> Tensor:
    if settings.evidence_loss == "squared":
        return video_logits.relu() + 1
    return _exponential_alpha(video_logits)


def evidential_uncertainty(video_logits: Tensor, settings: DeluSettings) -> Tensor:
    """Compute K / Σ alpha from (..., K) logits: 1 with no evidence for any class, 0 with much."""
    return 1 / _video_alpha(video_logits, settings).mean(dim=-1)


def evidential_loss(
    suppressed: Tensor, attention: Tensor, tags: Tensor, settings: DeluSettings
) -> Tensor:
    """Compute the video-level evidential loss (Chen et al., 2022; `edl_loss` in their code).

    The most attended snippets should hold evidence for the video's classes. With the Dirichlet
    strength S = Σ_c alpha_c and the uncertainty u = K / S:

        balanced:  h_c  = (1 - sg(u)) · Σ_j y_j · (y_c / alpha_c) / Σ_j (y_j / alpha_j)
                   loss = Σ_c h_c · (log S - log alpha_c)
        squared:   loss = Σ_c (y_c - alpha_c / S)²

    `balanced` is the paper's loss, though the paper pools evidence rather than logits, and divides
    by the evidence rather than by alpha. `squared` is only in the code, for ActivityNet.

    Args:
        suppressed: The (B, T, K + 1) suppressed CAS.
        attention: (B, T).
        tags: y, (B, K).
        settings: Which loss, and how many snippets to pool.

    Returns:
        The mean over the videos; for `balanced`, over those that have tags.
    """
    video_logits = pool_by_attention(suppressed, attention, int(settings.evidence_divisor))
    alpha = _video_alpha(video_logits, settings)  # (B, K)
    strength = alpha.sum(dim=1, keepdim=True)
    if settings.evidence_loss == "squared":
        return ((tags - alpha / strength) ** 2).sum(dim=1).mean()
    certainty = 1 - evidential_uncertainty(video_logits.detach(), settings)[:, None]
    # Of a video's classes, those with the least evidence so far count the most.
    inverse_alpha = tags / alpha
    shares = inverse_alpha / inverse_alpha.sum(dim=1, keepdim=True).clamp(min=1e-12)
    weights = certainty * tags.sum(dim=1, keepdim=True) * shares
    return mean_over_tagged((weights * (strength.log() - alpha.log())).sum(dim=1), tags)


def progressive_loss(
    suppressed: Tensor, guide: Tensor, settings: DeluSettings, progress: float
) -> Tensor:
    """Compute the snippet-level progressive loss (Chen et al., 2022; their `uct_guide_loss`).

    It is the guide loss again, under weights that depend on each snippet's uncertainty, and that
    tilt from one end of that order to the other as training goes on:

        weight_t = 1 + Δ · tanh((2 (j_t + 0.5) / T - 1) · (1 - 2 · progress))

    In the paper, j_t is the rank of snippet t's uncertainty (`progressive_order=rank`). In the
    code, it is the position of the t-th least uncertain snippet (`argsort`).

    Args:
        suppressed: The (B, T, K + 1) suppressed CAS.
        guide: (B, T): each snippet's guide loss.
        settings: Δ, and the order.
        progress: The share of the iterations that is done.

    Returns:
        The mean of weight_t · guide_t.
    """
    num_snippets, num_classes = suppressed.shape[1], suppressed.shape[2] - 1
    uncertainty = num_classes / _exponential_alpha(suppressed).sum(dim=2)  # (B, T)
    order = uncertainty.argsort(dim=1)
    if settings.progressive_order == "rank":
        order = order.argsort(dim=1)
    tilt = (2 * (order + 0.5) / num_snippets - 1) * (1 - 2 * progress)
    return ((1 + settings.progressive_amplitude * tilt.tanh()) * guide).mean()
