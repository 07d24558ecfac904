"""BSN++'s targets, its two stages of re-sampling, and its losses."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from models.proposals.network import Output
from models.proposals.settings import BsnSettings
from models.windows import real_steps

_BOUNDARY_REACH_STEPS = 1.5
_EPSILON = 1e-6
_MATCH_IOU = 0.9
_HIGH_IOU, _LOW_IOU = 0.7, 0.3
_SCALE_EDGES = (0.3, 0.7)  # of a proposal's length over D
_RAISED_BELOW = 0.15  # lambda


def boundary_targets(spans: NDArray[np.float64], steps: int) -> NDArray[np.bool_]:
    """(N, 2) -> (2, T): the steps near a true start, and those near a true end."""
    distances = np.abs(np.arange(steps) - spans[:, :, None])
    return np.asarray((distances < _BOUNDARY_REACH_STEPS).any(axis=0))


def iou_map(spans: NDArray[np.float64], durations: int, steps: int) -> NDArray[np.float32]:
    """G, (D, T): each proposal's best IoU."""
    starts, lengths = np.arange(steps), np.arange(1, durations + 1)[:, None]
    true_starts, true_ends = spans.T[:, :, None, None]
    shared = (np.minimum(starts + lengths, true_ends) - np.maximum(starts, true_starts)).clip(0)
    ious = shared / (lengths + true_ends - true_starts - shared)
    return np.asarray(ious.max(axis=0, initial=0), np.float32)


def _mean_where(values: Tensor, weights: Tensor) -> Tensor:
    """0 where nothing is selected."""
    return (values * weights).sum() / weights.sum().clamp(min=1)


def balanced_cross_entropy(probabilities: Tensor, positive: Tensor, valid: Tensor) -> Tensor:
    hits = _mean_where((probabilities + _EPSILON).log(), positive & valid)
    return -(hits + _mean_where((1 - probabilities + _EPSILON).log(), ~positive & valid)) / 2


def raised_shares(shares: Tensor) -> Tensor:
    """Scale balance: rare lengths are drawn more often than they occur."""
    rare = (shares > 0) & (shares <= _RAISED_BELOW)
    raised = torch.where(rare, _RAISED_BELOW * (shares / _RAISED_BELOW - 1).exp(), shares)
    return raised / raised.sum()


def _draw_by_scale(group: Tensor, count: int) -> Tensor:
    """(B, D, T) -> how often each cell is drawn: first its bin of lengths, then evenly within."""
    durations = group.shape[1]
    lengths = torch.arange(1, durations + 1, device=group.device) / durations
    bins = torch.bucketize(lengths, lengths.new_tensor(_SCALE_EDGES))
    sizes = lengths.new_zeros(3).index_add(0, bins, group.sum(dim=(0, 2)).to(lengths.dtype))
    chances = group * (raised_shares(sizes / sizes.sum()) / sizes.clamp(min=1))[bins, None]
    drawn = torch.multinomial(chances.flatten(), count, replacement=True)
    return drawn.bincount(minlength=group.numel()).view(group.shape)


def sample_cells(ious: Tensor, valid: Tensor, settings: BsnSettings) -> Tensor:
    """(B, D, T): how often each cell counts in the regression."""
    high = ious > _HIGH_IOU
    groups = {
        "none": [valid],
        "halves": [high, ious < _LOW_IOU],
        "thirds": [high, ~high & (ious > _LOW_IOU), (ious > 0) & (ious <= _LOW_IOU)],
    }[settings.iou_balance]
    groups = [group & valid for group in groups]
    wanted, counts = int(groups[0].sum()), torch.zeros_like(ious)
    for group in groups:
        if wanted and (size := int(group.sum())):
            if settings.scale_balance:
                counts += _draw_by_scale(group, wanted)
            else:
                counts += group & (torch.rand_like(ious) < wanted / size)
    return counts


def loss_terms(
    output: Output, edges: Tensor, ious: Tensor, settings: BsnSettings
) -> dict[str, Tensor]:
    """`edges` are (B, 2, T) boundary targets, and `ious` (B, D, T). Heads' losses add up."""
    real = real_steps(output.lengths, edges.shape[2])
    boundary = [
        balanced_cross_entropy(head[:, side], edges[:, side], real)
        for direction in output.directions
        for head in direction.probabilities
        for side in (0, 1)
    ]
    counts = sample_cells(ious, output.valid, settings)
    regression = [
        _mean_where(functional.smooth_l1_loss(head[:, 0], ious, reduction="none"), counts)
        for head in output.maps
    ]
    classification = [
        balanced_cross_entropy(head[:, 1], ious > _MATCH_IOU, output.valid) for head in output.maps
    ]
    parts = {"boundary": boundary, "regression": regression, "classification": classification}
    terms = {name: torch.stack(own).sum() for name, own in parts.items()}
    if len(output.directions) > 1:
        forwards, backwards = (direction.features for direction in output.directions)
        terms["consistency"] = _mean_where((forwards - backwards).square().mean(dim=1), real)
    return terms
