"""Flow as 8 bits, in the convention of denseflow, TSN and I3D."""

import numpy as np
from numpy.typing import NDArray

STILL = 128  # what zero motion is stored as


def quantise(flow_px: NDArray[np.float32], bound_px: float) -> NDArray[np.uint8]:
    """Map -bound..bound to 0..255, rounding halves to even, and clip what lies beyond."""
    levels = np.rint((flow_px + bound_px) * 255 / (2 * bound_px))
    return np.asarray(levels.clip(0, 255), np.uint8)
