"""ActionFormer's losses: focal for the classes, and distance-IoU for the bounds."""

import torch
from torch import Tensor
from torch.nn import functional

from models.actionformer.batches import CropBatch
from models.actionformer.network import Output

_ALPHA = 0.25
_TINY = 1e-8


def focal_loss(logits: Tensor, targets: Tensor) -> Tensor:
    """Compute the sigmoid focal loss (Lin et al., 2017) for each of the targets, which are 0 or 1.

    It is the cross-entropy, times the square of the error, times 0.25 for a 1 and 0.75 for a 0.
    """
    cross_entropy = functional.binary_cross_entropy_with_logits(logits, targets, reduction="none")
    balance = _ALPHA * targets + (1 - _ALPHA) * (1 - targets)
    return cross_entropy * (logits.sigmoid() - targets).square() * balance


def distance_iou_loss(distances: Tensor, targets: Tensor) -> Tensor:
    """Compute the distance-IoU loss (Zheng et al., 2020) from (..., 2) distances to the bounds.

    It is 1 - IoU + (the distance between the centres / the length that both cover)².
    """
    intersection = torch.minimum(distances, targets).sum(dim=-1)
    union = torch.maximum(distances, targets).sum(dim=-1).clamp(min=_TINY)
    start_error, end_error = (distances - targets).unbind(dim=-1)
    return 1 - intersection / union + ((end_error - start_error) / (2 * union)).square()


def positive_steps(batch: CropBatch) -> Tensor:
    """Count a batch's positive steps, each by its weight."""
    return (batch.classes * batch.class_weights).amax(dim=2).sum()


def summed_losses(output: Output, batch: CropBatch) -> dict[str, Tensor]:
    """Sum each term over the batch's steps, by their weights."""
    class_losses = focal_loss(output.logits, batch.classes)  # (B, S, K)
    distance_losses = distance_iou_loss(output.distances, batch.distances)  # (B, S)
    terms = {
        "classification": (class_losses * batch.class_weights).sum(),
        "regression": (distance_losses * batch.distance_weights).sum(),
    }
    if output.dense_logits is not None:
        weights = batch.class_weights[:, : batch.dense.shape[1]]
        terms["dense"] = functional.binary_cross_entropy_with_logits(
            output.dense_logits, batch.dense, weights, reduction="sum"
        )
    return terms
