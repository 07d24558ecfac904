"""Identifies a video by its compressed pictures, whatever its container, sound and times."""

import hashlib
import itertools
from collections.abc import Iterator
from pathlib import Path

import av
from av.container import InputContainer

from extractors.video.decoder import CONTAINER_OPTIONS, MAX_PX
from extractors.video.errors import VideoError

_START_CODE = b"\0\0\1"
# The first bytes of the units that hold pictures: slices, or MPEG-4's video object planes.
# The other units hold parameters and delimiters, which containers add and remove.
_PICTURE_HEADERS = {
    "h264": {byte for byte in range(128) if 1 <= byte & 0x1F <= 5},
    "hevc": {byte for byte in range(128) if byte >> 1 < 32},
    "mpeg4": {0xB6},
}
_LENGTH_PREFIXED = ("h264", "hevc")  # some containers store lengths in place of start codes


def packets_sha256(path: Path, limit: int | None = None) -> str:
    """Hash a video's compressed pictures, or only the first `limit` of them. Nothing is decoded.

    Raises VideoError if the file cannot be read, or has no pictures.
    """
    digest, size_bytes = hashlib.sha256(), 0
    try:
        with av.open(
            str(path.absolute()),
            container_options=CONTAINER_OPTIONS,
            options={"max_pixels": str(MAX_PX)},
            metadata_errors="replace",
        ) as container:
            for picture in itertools.islice(_compressed_pictures(container), limit):
                digest.update(picture)
                size_bytes += len(picture)
    except av.FFmpegError as error:
        raise VideoError(f"its packets cannot be read ({error.strerror})") from error
    if not size_bytes:
        raise VideoError("it holds no pictures")
    return digest.hexdigest()


def _compressed_pictures(container: InputContainer) -> Iterator[bytes]:
    stream = container.streams.best("video")
    if stream is None or stream.codec_context is None:
        return
    codec = stream.codec_context.codec.canonical_name
    demuxed = (packet for packet in container.demux(stream) if packet.size)
    if codec not in _PICTURE_HEADERS:
        yield from map(bytes, demuxed)
        return
    packets = demuxed
    if codec in _LENGTH_PREFIXED:
        to_start_codes = av.BitStreamFilterContext(f"{codec}_mp4toannexb", stream)
        packets = (rewritten for packet in demuxed for rewritten in to_start_codes.filter(packet))
    for packet in packets:
        for unit in bytes(packet).split(_START_CODE):
            if (unit := unit.rstrip(b"\0")) and unit[0] in _PICTURE_HEADERS[codec]:
                yield unit
