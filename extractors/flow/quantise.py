"""Flow as 8 bits, in the convention of denseflow, TSN and I3D."""

from typing import TYPE_CHECKING, TypeVar

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from torch import Tensor

STILL = 128  # what zero motion is stored as

Field = TypeVar("Field", NDArray[np.float32], "Tensor")


def levels(flow_px: Field, bound_px: "np.float32 | Tensor") -> Field:
    """Map -bound..bound to 0..255, rounding halves to even, and clip what lies beyond."""
    return ((flow_px + bound_px) * 255 / (2 * bound_px)).round().clip(0, 255)  # type: ignore


def quantise(flow_px: NDArray[np.float32], bound_px: float) -> NDArray[np.uint8]:
    return levels(flow_px, np.float32(bound_px)).astype(np.uint8)
