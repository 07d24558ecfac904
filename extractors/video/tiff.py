"""Decodes a TIFF image with OpenCV. FFmpeg gives a wrong picture for one compressed as JPEG."""

from collections.abc import Iterator
from contextlib import contextmanager

import av
import cv2
import numpy as np

from extractors.video.container import MAX_FRAME_PX
from extractors.video.interface import VideoError

TIFF_STARTS = (b"II", b"MM")

# FFmpeg's name for a picture, by the type of its values and its number of axes.
_FORMAT_BY_LAYOUT = {
    ("uint8", 2): "gray",
    ("uint8", 3): "bgr24",
    ("uint16", 2): "gray16le",
    ("uint16", 3): "bgr48le",
}


def decode_tiff(content: bytes, name: str) -> av.VideoFrame | None:
    """Return a TIFF file's picture, or None if it is damaged or too large.

    Raises:
        VideoError: If it is a stack of pictures, or its values have no fixed range.
    """
    flags = cv2.IMREAD_ANYCOLOR | cv2.IMREAD_ANYDEPTH
    try:
        with _without_opencv_log():
            _, pages = cv2.imdecodemulti(np.frombuffer(content, np.uint8), flags, range=(0, 2))
    except cv2.error:
        return None
    if not pages or pages[0].shape[0] * pages[0].shape[1] > MAX_FRAME_PX:
        return None
    picture, *others = pages
    if others and others[0].shape == picture.shape:  # A smaller page is a thumbnail.
        raise VideoError(f"{name} is a stack of pictures; save each frame as a file of its own")
    pixel_format = _FORMAT_BY_LAYOUT.get((picture.dtype.name, picture.ndim))
    if pixel_format is None:
        raise VideoError(f"{name} holds {picture.dtype.name} values; save 8 or 16 bits, unsigned")
    return av.VideoFrame.from_ndarray(picture, format=pixel_format)  # type: ignore[arg-type]


@contextmanager
def _without_opencv_log() -> Iterator[None]:
    """Keep OpenCV from printing a line for each tag that it does not know, in every frame."""
    log = cv2.utils.logging
    level = log.getLogLevel()
    log.setLogLevel(log.LOG_LEVEL_SILENT)
    try:
        yield
    finally:
        log.setLogLevel(level)
