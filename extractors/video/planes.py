"""Gives NumPy the planes of a decoded frame, without copying them."""

import numpy as np
from av.video.plane import VideoPlane

from extractors.video.pixels import Pixels


def padded_rows(plane: VideoPlane) -> Pixels:
    """Return a view (H, bytes in a row) of a plane, with the padding at the end of each row."""
    content: Pixels = np.frombuffer(plane, np.uint8)  # type: ignore[call-overload]
    return content.reshape(plane.height, -1)
