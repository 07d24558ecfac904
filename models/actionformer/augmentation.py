"""Makes training crops less clean than they are, since new videos will be."""

import torch
from torch import Tensor
from torch.nn import functional

from models.actionformer.settings import ActionFormerSettings

# Both are in steps of the finest level.
_STRETCH_STEPS = 10  # the mean length of a stretch that is confused with another
_KNOT_STEPS = 6  # how long a blend keeps its course


def augmented(features: Tensor, lengths: Tensor, settings: ActionFormerSettings) -> Tensor:
    """Mix (B, T, D) features, of (B,) lengths, with other real rows. Their targets stay.

    `disturbed_share` of all stretches are confused with another of their crop, and that share of
    the crops is blended with, and shifted by, rows from the whole batch.
    """
    if not settings.disturbed_share:
        return features
    if settings.confusion:
        features = _confused(features, lengths, settings)
    is_disturbed = _uniform(features, 1) < float(settings.disturbed_share)
    disturbed = _blended(features, lengths, settings)
    difference = _random_rows(features, lengths, 1) - _random_rows(features, lengths, 1)
    disturbed += settings.shift * difference  # as in a new scene
    return torch.where(is_disturbed.unsqueeze(2), disturbed, features)


def _confused(features: Tensor, lengths: Tensor, settings: ActionFormerSettings) -> Tensor:
    """Mix stretches with others of the same crop, as where a backbone mistakes a whole action.

    Only the actions around such a stretch tell what it is, so the network learns to heed them.
    """
    batch, rows, _ = features.shape
    starts_stretch = _uniform(features, rows) < 1 / (_STRETCH_STEPS * int(settings.pooled_rows))
    stretch_of_row = starts_stretch.cumsum(dim=1)  # (B, T)

    def by_stretch() -> Tensor:
        return _uniform(features, rows + 1).gather(1, stretch_of_row)

    jumps = (by_stretch() * lengths[:, None]).long()
    other_rows = (torch.arange(rows, device=features.device) + jumps) % lengths[:, None]
    others = features[torch.arange(batch, device=features.device)[:, None], other_rows]
    shares = (
        float(settings.confusion) * by_stretch() * (by_stretch() < float(settings.disturbed_share))
    )
    return features.lerp(others, shares.unsqueeze(2))


def _blended(features: Tensor, lengths: Tensor, settings: ActionFormerSettings) -> Tensor:
    """Fade in and out of random rows, as where a backbone is unsure."""
    rows = features.shape[1]
    knots = rows // (_KNOT_STEPS * int(settings.pooled_rows)) + 2

    def smooth(values: Tensor) -> Tensor:
        """Draw lines through (B, knots, C) values, giving (B, T, C)."""
        return functional.interpolate(values.mT, rows, mode="linear").mT

    shares = settings.blend * smooth(_uniform(features, knots).square().unsqueeze(2))
    return features.lerp(smooth(_random_rows(features, lengths, knots)), shares)


def _uniform(features: Tensor, count: int) -> Tensor:
    """Draw (B, count) numbers from 0 to 1."""
    return torch.rand(len(features), count, device=features.device, dtype=features.dtype)


def _random_rows(features: Tensor, lengths: Tensor, count: int) -> Tensor:
    """Draw (B, count, D) real rows, from any of the crops."""
    crops = torch.randint(len(features), (len(features), count), device=features.device)
    return features[crops, (_uniform(features, count) * lengths[crops]).long()]
