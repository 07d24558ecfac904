"""ActionFormer's losses: focal for the classes, and distance-IoU for the bounds."""

import torch
from torch import Tensor
from torch.nn import functional

from models.actionformer.batches import CropBatch
from models.actionformer.network import Output
from models.actionformer.settings import ActionFormerSettings

_TINY = 1e-8


def focal_loss(logits: Tensor, targets: Tensor, alpha: float) -> Tensor:
    """Compute the sigmoid focal loss (Lin et al., 2017) with gamma 2, element by element.

    A target between 0 and 1 gives the quality focal loss (Li et al., 2020). Targets above 0 have
    the weight `alpha`, and the others 1 - `alpha`.
    """
    cross_entropy = functional.binary_cross_entropy_with_logits(logits, targets, reduction="none")
    balance = (1 - alpha) + (2 * alpha - 1) * targets.sign()
    return cross_entropy * (logits.sigmoid() - targets).square() * balance


def iou_and_offset(distances: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """Compare segments that are given as (..., 2) distances from the same steps.

    Returns:
        Their (...) IoUs, and the (...) distances between their centres, as shares of the length
        that both cover. The distance-IoU loss (Zheng et al., 2020) is 1 - IoU + offset².
    """
    intersection = torch.minimum(distances, targets).sum(dim=-1)
    union = torch.maximum(distances, targets).sum(dim=-1).clamp(min=_TINY)
    to_start, to_end = (distances - targets).unbind(dim=-1)
    return intersection / union, (to_end - to_start) / (2 * union)


def positive_steps(batch: CropBatch) -> Tensor:
    """Count a batch's positive steps, each by its weight."""
    return (batch.classes * batch.class_weights).amax(dim=2).sum()


def summed_losses(
    output: Output, batch: CropBatch, settings: ActionFormerSettings
) -> dict[str, Tensor]:
    """Sum each term over the batch's steps, by their weights."""
    iou, offset = iou_and_offset(output.distances, batch.distances)  # (B, S)
    classes = batch.classes
    if settings.iou_aware:
        shortfall = (1 - iou.detach()) * batch.distance_weights.sign()
        classes = classes * (1 - settings.iou_aware * shortfall).unsqueeze(2)
    class_losses = focal_loss(output.logits, classes, settings.focal_alpha)
    terms = {
        "classification": (class_losses * batch.class_weights).sum(),
        "regression": ((1 - iou + offset.square()) * batch.distance_weights).sum(),
    }
    if output.dense_logits is not None:
        weights = batch.class_weights[:, : batch.dense.shape[1]]
        terms["dense"] = functional.binary_cross_entropy_with_logits(
            output.dense_logits, batch.dense, weights, reduction="sum"
        )
    return terms
