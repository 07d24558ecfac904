"""Opens video files safely, and reads what can be known of them without decoding a frame."""

import hashlib
import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import av
from av.codec.hwaccel import HWAccel
from av.container import InputContainer
from av.stream import Disposition

from extractors.video.interface import StopCheck, VideoError, never_stop

MAX_FRAME_PX = 2**27  # a frame of 16K video has a little less

# Containers are known by the first of FFmpeg's names for them, so MP4 is "mov".
BROADCAST_FORMATS = ("mpeg", "mpegts")
# These store no presentation times, and FFmpeg's guesses come out of order around B-frames.
DECODING_ORDER_FORMATS = ("avi", "asf")
# These state their length. For the others, FFmpeg estimates it from what is there.
_FORMATS_WITH_LENGTH = ("mov", "matroska", "avi", "asf", "flv", "mxf")

# FFmpeg picks a demuxer by content. Playlists, which name other files and addresses, are left out.
_DEMUXERS = (
    "mov,matroska,avi,asf,flv,mpeg,mpegts,mpegvideo,ogg,mxf,dv,rm,h264,hevc,m4v,yuv4mpegpipe,"
    "dhav,ivf,nut,wtv"
)
_AVI_UNKNOWN_FRAMES = 2**30  # what a writer that cannot seek back leaves in the header

_START_CODE = b"\0\0\1"
# The first bytes of the units that hold pictures: slices, or MPEG-4's video object planes.
# The other units hold parameters and delimiters, which containers add and remove.
_PICTURE_HEADERS = {
    "h264": {byte for byte in range(128) if 1 <= byte & 0x1F <= 5},
    "hevc": {byte for byte in range(128) if byte >> 1 < 32},
    "mpeg4": {0xB6},
}
_LENGTH_PREFIXED_CODECS = ("h264", "hevc")  # some containers store lengths for start codes


def open_container(path: Path, hardware: HWAccel | None = None) -> InputContainer:
    """Open a file so that its content cannot make FFmpeg read any other file or address.

    Args:
        path: The video file.
        hardware: The device that is to decode its pictures; None for software.

    Raises:
        VideoError: If it is not a regular file, or not in a format that is supported.
    """
    if not path.is_file():  # a pipe would be waited on for ever
        raise VideoError("not a regular file; move it out of the folder")
    try:
        return av.open(
            str(path.absolute()),  # so that no name is read as a protocol, like "http:"
            container_options={
                "format_whitelist": _DEMUXERS,
                "protocol_whitelist": "file",
                "enable_drefs": "0",
            },
            options={"max_pixels": str(MAX_FRAME_PX)},
            metadata_errors="replace",
            hwaccel=hardware,
        )
    except av.FFmpegError as error:
        raise VideoError(
            f"not a readable video ({error.strerror}); copy or export it again"
        ) from error


def format_name(container: InputContainer) -> str:
    """Return the first of FFmpeg's names for a container's format, such as "mov" for an MP4."""
    return container.format.name.split(",")[0]


def main_video_stream(container: InputContainer) -> av.VideoStream:
    """Return the video stream that a player takes, which is never the cover art, ready to decode.

    Raises:
        VideoError: If there is none, its codec is not supported, or its frames are too large.
    """
    candidates = [
        stream
        for stream in container.streams.video
        if not stream.disposition & Disposition.attached_pic
    ]
    if not candidates:
        raise VideoError("it holds no video stream; move it out of the folder")
    best = container.streams.best("video")
    stream = next((s for s in candidates if best and s.index == best.index), candidates[0])
    if stream.codec_context is None:
        raise VideoError("its codec is not supported; export it as H.264")
    if stream.width * stream.height > MAX_FRAME_PX:
        raise VideoError(f"its picture is over {MAX_FRAME_PX // 10**6} megapixels; scale it down")
    stream.codec_context.options = {"max_pixels": str(MAX_FRAME_PX)}  # should it grow midway
    # Frame threads would be faster, but they hide errors and lose the frames next to one.
    stream.codec_context.thread_type = "SLICE"
    if stream.codec_context.name == "h264":
        # Even slice threads keep this decoder from noticing and filling a picture's missing parts.
        stream.codec_context.thread_count = 1
    return stream


def stated_seconds(container: InputContainer, stream: av.VideoStream) -> float | None:
    """Return the length that the header gives or FFmpeg estimates. It may be missing or wrong."""
    time_base = stream.time_base or 0
    if format_name(container) == "avi":
        # FFmpeg shortens the duration of an AVI that is cut short, but not its frame count.
        return float(stream.frames % _AVI_UNKNOWN_FRAMES * time_base) or None
    if format_name(container) == "asf":
        # For the file's duration, FFmpeg adds a stream's late start to what is already its end.
        return float((stream.duration or 0) * time_base) or None
    return container.duration / av.time_base if container.duration else None


def promised_seconds(container: InputContainer, stream: av.VideoStream) -> float:
    """Return the length that a whole file is sure to have, or 0 if its format promises none."""
    if format_name(container) not in _FORMATS_WITH_LENGTH:
        return 0.0
    file_seconds = stated_seconds(container, stream) or 0.0
    # Matroska's length is its longest track's, which may be the subtitles'.
    track_length = re.fullmatch(r"(\d+):(\d\d):(\d\d\.\d+)", stream.metadata.get("DURATION", ""))
    if track_length and format_name(container) == "matroska":
        hours, minutes, seconds = map(float, track_length.groups())
        return min(file_seconds, 3600 * hours + 60 * minutes + seconds)
    return file_seconds


def packets_sha256(path: Path, limit: int | None = None, check: StopCheck = never_stop) -> str:
    """Hash a video's compressed pictures, which do not depend on its container, sound or times.

    Args:
        path: The video file.
        limit: How many pictures to hash, from the start; None for all.
        check: Called for each picture.

    Raises:
        VideoError: If the file cannot be read, or has no pictures.
    """
    digest = hashlib.sha256()
    size_bytes = 0
    try:
        with open_container(path) as container:
            for picture in itertools.islice(_compressed_pictures(container), limit):
                check()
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
    packets: Iterator[av.Packet[Any]]
    packets = (packet for packet in container.demux(stream) if packet.size)
    if codec not in _PICTURE_HEADERS:
        yield from map(bytes, packets)
        return
    if codec in _LENGTH_PREFIXED_CODECS:
        to_start_codes = av.BitStreamFilterContext(f"{codec}_mp4toannexb", stream)
        packets = itertools.chain.from_iterable(map(to_start_codes.filter, packets))
    for packet in packets:
        for padded_unit in bytes(packet).split(_START_CODE):
            unit = padded_unit.rstrip(b"\0")
            if unit and unit[0] in _PICTURE_HEADERS[codec]:
                yield unit
