"""Makes training crops less clean than they are, since new videos will be."""

import torch
from torch import Tensor
from torch.nn import functional

from models.actionformer.settings import ActionFormerSettings

_KNOT_STEPS = 6  # A disturbance keeps its course for about so many steps of the finest level.


def augmented(features: Tensor, lengths: Tensor, settings: ActionFormerSettings) -> Tensor:
    """Disturb (B, T, D) features, of (B,) lengths, with rows from elsewhere in the batch."""
    batch, rows, _ = features.shape
    knots = rows // (_KNOT_STEPS * int(settings.pooled_rows)) + 2

    def random_rows(count: int) -> Tensor:
        crops = torch.randint(batch, (batch, count), device=features.device)
        shares = torch.rand(batch, count, device=features.device)
        return features[crops, (shares * lengths[crops]).long()]  # (B, count, D)

    def smooth(values: Tensor) -> Tensor:
        """Draw lines through (B, knots, C) values, giving (B, T, C)."""
        return functional.interpolate(values.mT, rows, mode="linear").mT

    disturbed = features
    if settings.blend:
        shares = smooth(torch.rand_like(features[:, :1, :1].expand(-1, knots, -1)).square())
        disturbed = disturbed.lerp(smooth(random_rows(knots)), settings.blend * shares)
    if settings.shift:
        disturbed = disturbed + settings.shift * (random_rows(1) - random_rows(1))
    if settings.noise:
        noise = torch.randn_like(features[:, :1].expand(-1, knots, -1))
        disturbed = disturbed + settings.noise * smooth(noise)
    is_disturbed = torch.rand_like(features[:, :1, :1]) < settings.disturbed_share
    return torch.where(is_disturbed, disturbed, features)
