"""Turns crops and their spans into a batch."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from models.actionformer.crops import Crop
from models.actionformer.settings import ActionFormerSettings
from models.actionformer.steps import Steps
from models.actionformer.targets import Targets, assign
from models.data import Batch, Rows, TimedLabels

_AT_CUT_ROWS = 1e-3  # A bound this near to a cut lies at it.


@dataclass(frozen=True)
class CropBatch(Batch):
    """B crops, with the targets of their steps. Padding has the weight 0."""

    features: Tensor  # (B, T, D)
    lengths: Tensor  # (B,), in rows
    classes: Tensor  # (B, S, K)
    distances: Tensor  # (B, S, 2)
    dense: Tensor  # (B, steps of the finest level, K)
    class_weights: Tensor  # (B, S, K); those of the finest level also weigh `dense`
    distance_weights: Tensor  # (B, S); 0 except at positive steps


@dataclass(frozen=True)
class WeightedTargets:
    """One crop's targets, and how much each counts.

    Attributes:
        targets: From `assign`.
        class_weights: (S, K), for the classification loss.
        distance_weights: (S,), for the regression loss.
    """

    targets: Targets
    class_weights: NDArray[np.float32]
    distance_weights: NDArray[np.float32]


def batch_steps(crops: Sequence[Crop], settings: ActionFormerSettings) -> Steps:
    """List the steps that each crop has in a batch of these crops."""
    return settings.pyramid.steps(_batch_rows(crops, settings))


def _batch_rows(crops: Sequence[Crop], settings: ActionFormerSettings) -> int:
    return settings.padded_rows(max(crop.rows for crop in crops))


def span_targets(
    crop: Crop, timed: TimedLabels, steps: Steps, num_classes: int, settings: ActionFormerSettings
) -> WeightedTargets:
    """Give the targets of a crop in which all that happens has a span.

    A span that ends where its video was cut out of a longer one teaches its class, but no bounds.
    """
    spans, is_kept = crop.cut(timed.spans, settings.crop_slack_rows)
    targets = assign(
        spans[is_kept], timed.labels[is_kept], steps, num_classes, settings.centre_radius
    )
    to_cuts = timed.spans[is_kept, :, None] - np.array(timed.cut_rows)  # (N, 2, cuts)
    has_known_bounds = (np.abs(to_cuts) > _AT_CUT_ROWS).all(axis=(1, 2))
    return WeightedTargets(
        targets, np.ones_like(targets.classes), targets.of_spans(has_known_bounds)
    )


def make_batch(
    videos: Sequence[Rows],
    crops: Sequence[Crop],
    weighted: Sequence[WeightedTargets],
    settings: ActionFormerSettings,
) -> CropBatch:
    """Read the crops, pad them, and stack their targets, which are for the `batch_steps`."""
    rows = [crop.read(videos[crop.video]) for crop in crops]
    features = rows[0].new_zeros(len(crops), _batch_rows(crops, settings), rows[0].shape[1])
    for padded, real in zip(features, rows, strict=True):
        padded[: len(real)] = real
    lengths = np.array([crop.rows for crop in crops])
    is_real = batch_steps(crops, settings).first_rows < lengths[:, None]  # (B, S)
    class_weights = np.stack([each.class_weights for each in weighted]) * is_real[:, :, None]
    distance_weights = np.stack([each.distance_weights for each in weighted]) * is_real
    return CropBatch(
        features=features,
        lengths=torch.from_numpy(lengths),
        classes=torch.from_numpy(np.stack([each.targets.classes for each in weighted])),
        distances=torch.from_numpy(np.stack([each.targets.distances for each in weighted])),
        dense=torch.from_numpy(np.stack([each.targets.dense for each in weighted])),
        class_weights=torch.from_numpy(class_weights),
        distance_weights=torch.from_numpy(distance_weights),
    )
