"""Turns crops and their spans into a batch."""

from collections.abc import Callable, Sequence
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
from models.segments import Labels, Spans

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


def assign_in_crop(
    crop: Crop,
    spans: Spans,
    labels: Labels,
    steps: Steps,
    num_classes: int,
    settings: ActionFormerSettings,
) -> tuple[Targets, NDArray[np.bool_]]:
    """Give a crop's steps their targets, and tell which of its video's (N, 2) spans count in it."""
    cut, is_kept = crop.cut(spans, settings.crop_slack_rows)
    targets = assign(cut[is_kept], labels[is_kept], steps, num_classes, settings.centre_radius)
    return targets, is_kept


def span_targets(
    crop: Crop, timed: TimedLabels, steps: Steps, num_classes: int, settings: ActionFormerSettings
) -> WeightedTargets:
    """Give the targets of a crop in which all that happens has a span.

    A span that ends where its video was cut out of a longer one teaches its class, but no bounds.
    """
    targets, is_kept = assign_in_crop(crop, timed.spans, timed.labels, steps, num_classes, settings)
    to_cuts = timed.spans[is_kept, :, None] - np.array(timed.cut_rows)  # (N, 2, cuts)
    has_known_bounds = (np.abs(to_cuts) > _AT_CUT_ROWS).all(axis=(1, 2))
    return WeightedTargets(
        targets, np.ones_like(targets.classes), targets.of_spans(has_known_bounds)
    )


def make_batch(
    videos: Sequence[Rows],
    crops: Sequence[Crop],
    targets_of: Callable[[Crop, Steps], WeightedTargets],
    settings: ActionFormerSettings,
) -> CropBatch:
    """Read the crops, pad them, and stack the targets of their steps."""
    padded_rows = settings.padded_rows(max(crop.rows for crop in crops))
    steps = settings.pyramid.steps(padded_rows)
    weighted = [targets_of(crop, steps) for crop in crops]
    rows = [crop.read(videos[crop.video]) for crop in crops]
    features = rows[0].new_zeros(len(crops), padded_rows, rows[0].shape[1])
    for padded, real in zip(features, rows, strict=True):
        padded[: len(real)] = real
    lengths = np.array([crop.rows for crop in crops])
    is_real = steps.first_rows < lengths[:, None]  # (B, S)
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
