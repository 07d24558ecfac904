"""Pictures as arrays. Nothing here needs a decoder."""

import cv2
import numpy as np
from numpy.typing import NDArray

Pixels = NDArray[np.uint8]


def to_grey(rgb: Pixels) -> Pixels:
    """(H, W, 3) -> (H, W), by the BT.601 weights."""
    return np.asarray(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY), np.uint8)


def centre(size_px: int, kept_px: int) -> slice:
    """The middle of an axis."""
    start = (size_px - kept_px) // 2
    return slice(start, start + kept_px)


def centre_crop(pixels: Pixels, height_px: int, width_px: int) -> Pixels:
    """(H, W, ...) -> (height, width, ...), as a view."""
    return pixels[centre(pixels.shape[0], height_px), centre(pixels.shape[1], width_px)]
