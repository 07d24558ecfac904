"""Makes training crops less clean than they are, since new videos will be."""

import torch
from torch import Tensor
from torch.nn import functional

from models.actionformer.settings import ActionFormerSettings

_KNOT_STEPS = 6  # A disturbance keeps its course for about so many steps of the finest level.


def augmented(features: Tensor, lengths: Tensor, settings: ActionFormerSettings) -> Tensor:
    """Disturb some crops of (B, T, D) features, of (B,) lengths, with other rows of the batch.

    A disturbed crop fades in and out of random rows, by up to `blend`, as where a backbone is
    unsure. The difference of two more rows, times `shift`, is added throughout, as in a new scene.
    """
    if not settings.disturbed_share:
        return features
    batch, rows, _ = features.shape
    knots = rows // (_KNOT_STEPS * int(settings.pooled_rows)) + 2

    def uniform(count: int) -> Tensor:
        return torch.rand(batch, count, 1, device=features.device, dtype=features.dtype)

    def random_rows(count: int) -> Tensor:
        crops = torch.randint(batch, (batch, count), device=features.device)
        return features[crops, (uniform(count)[..., 0] * lengths[crops]).long()]  # (B, count, D)

    def smooth(values: Tensor) -> Tensor:
        """Draw lines through (B, knots, C) values, giving (B, T, C)."""
        return functional.interpolate(values.mT, rows, mode="linear").mT

    shares = settings.blend * smooth(uniform(knots).square())
    disturbed = features.lerp(smooth(random_rows(knots)), shares)
    disturbed += settings.shift * (random_rows(1) - random_rows(1))
    return torch.where(uniform(1) < float(settings.disturbed_share), disturbed, features)
