"""Features that anyone can make again from a seed."""

import numpy as np
import torch


def seeded_video(seed, rows, width=2048):
    """Smooth features: straight lines between knots five rows apart."""
    knots = np.random.RandomState(seed).standard_normal((rows // 5 + 2, width))
    knot, rest = np.divmod(np.arange(rows), 5)
    share = rest[:, None] / 5
    values = 4 * ((1 - share) * knots[knot] + share * knots[knot + 1])
    return torch.from_numpy(values.astype(np.float32))
