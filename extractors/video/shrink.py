"""Brings a large frame to its final height, before FFmpeg scales it across and converts it.

FFmpeg scales across first, which is the costly direction, and so does it for every row of the
source. The other order gives the same picture from a quarter of the rows of 1080p.
"""

import numpy as np
from av import VideoFrame
from numpy.typing import NDArray

from extractors.compiling import compiled
from extractors.video.planes import padded_rows

# Chroma comes to the same height as luma, which turns 4:2:0 into 4:2:2. NVDEC delivers nv12.
_SHRUNK_FORMATS = {"yuv420p": "yuv422p", "yuvj420p": "yuvj422p", "nv12": "yuv422p"}


def shrink_to_height(frame: VideoFrame, height_px: int) -> VideoFrame:
    """Scale a frame's height alone to `height_px`, which is at most half of it.

    A frame that is interlaced, of odd height or in an unusual pixel format comes back unchanged.
    """
    if frame.format.name not in _SHRUNK_FORMATS or frame.height % 2 or frame.interlaced_frame:
        return frame
    shrunk = VideoFrame(frame.width, height_px, _SHRUNK_FORMATS[frame.format.name])
    for tag in ("colorspace", "color_range", "color_trc", "color_primaries"):
        setattr(shrunk, tag, getattr(frame, tag))
    luma, chroma_u, chroma_v = map(padded_rows, shrunk.planes)
    chroma_width = shrunk.planes[1].width
    _shrink_rows(padded_rows(frame.planes[0]), frame.width, luma)
    if frame.format.name == "nv12":  # whose U and V alternate in one plane
        interleaved = np.empty((height_px, 2 * chroma_width), np.uint8)
        _shrink_rows(padded_rows(frame.planes[1]), 2 * chroma_width, interleaved)
        chroma_u[:, :chroma_width] = interleaved[:, 0::2]
        chroma_v[:, :chroma_width] = interleaved[:, 1::2]
    else:
        _shrink_rows(padded_rows(frame.planes[1]), chroma_width, chroma_u)
        _shrink_rows(padded_rows(frame.planes[2]), chroma_width, chroma_v)
    return shrunk


@compiled()
def _shrink_rows(source: NDArray[np.uint8], width: int, target: NDArray[np.uint8]) -> None:
    """Fill the first `width` columns of `target` by filtering `source` down its columns.

    The filter is bilinear, with a triangle as wide as the ratio, so that no row is skipped.
    """
    ratio = len(source) / len(target)
    weighted_sum = np.empty(width, np.float32)
    for y in range(len(target)):
        centre = (y + 0.5) * ratio - 0.5
        total_weight = np.float32(0)
        weighted_sum[:] = 0
        for tap in range(int(np.floor(centre - ratio)) + 1, int(np.ceil(centre + ratio))):
            weight = np.float32(1 - abs(tap - centre) / ratio)
            source_row = source[min(max(tap, 0), len(source) - 1)]
            total_weight += weight
            for x in range(width):
                weighted_sum[x] += weight * np.float32(source_row[x])
        target_row = target[y]
        gain = np.float32(1) / total_weight
        for x in range(width):
            target_row[x] = np.int32(weighted_sum[x] * gain + np.float32(0.5))
