"""Brings a large frame to its final height, before FFmpeg scales it across and converts it.

FFmpeg scales across first, which is the costly direction, and so does it for every row of the
source. The other order gives the same picture from a quarter of the rows of 1080p.
"""

import numpy as np
from av import VideoFrame
from av.video.plane import VideoPlane
from numba import njit
from numpy.typing import NDArray

# Chroma comes to the same height as luma. Video engines deliver nv12.
_FLATTENED = {"yuv420p": "yuv422p", "yuvj420p": "yuvj422p", "nv12": "yuv422p"}


@njit(cache=True, nogil=True)
def _shrink_rows(source: NDArray[np.uint8], width: int, target: NDArray[np.uint8]) -> None:
    """Bilinear, with the triangle as wide as the ratio, so that no row is skipped."""
    ratio, blend = len(source) / len(target), np.empty(width, np.float32)
    for y in range(len(target)):
        centre, total = (y + 0.5) * ratio - 0.5, np.float32(0)
        blend[:] = 0
        for tap in range(int(np.floor(centre - ratio)) + 1, int(np.ceil(centre + ratio))):
            weight = np.float32(1 - abs(tap - centre) / ratio)
            row = source[min(max(tap, 0), len(source) - 1)]
            total += weight
            for x in range(width):
                blend[x] += weight * np.float32(row[x])
        out, gain = target[y], np.float32(1) / total
        for x in range(width):
            out[x] = np.int32(blend[x] * gain + np.float32(0.5))


def _rows(plane: VideoPlane) -> NDArray[np.uint8]:
    """With their padding."""
    return np.frombuffer(plane, np.uint8).reshape(plane.height, -1)  # type: ignore[call-overload]


def to_height(frame: VideoFrame, height_px: int) -> VideoFrame:
    """`height_px` is at most half the frame's. An unusual frame comes back as it is."""
    if frame.format.name not in _FLATTENED or frame.height % 2 or frame.interlaced_frame:
        return frame
    flat = VideoFrame(frame.width, height_px, _FLATTENED[frame.format.name])
    for tag in ("colorspace", "color_range", "color_trc", "color_primaries"):
        setattr(flat, tag, getattr(frame, tag))
    luma, *chroma = map(_rows, flat.planes)
    _shrink_rows(_rows(frame.planes[0]), frame.width, luma)
    width = flat.planes[1].width
    if len(frame.planes) == 3:
        for plane, target in zip(frame.planes[1:], chroma, strict=True):
            _shrink_rows(_rows(plane), width, target)
    else:
        both = np.empty((height_px, 2 * width), np.uint8)
        _shrink_rows(_rows(frame.planes[1]), 2 * width, both)
        chroma[0][:, :width], chroma[1][:, :width] = both[:, 0::2], both[:, 1::2]
    return flat
