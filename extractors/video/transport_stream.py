"""Reads the continuity counters of an MPEG transport stream, which show where packets were lost.

A counter runs to 16, so it misses one loss in 16. FFmpeg reports only those of the picture and the
sound; the stream's tables have counters too, and a loss seldom leaves them all in step.
"""

from pathlib import Path

from extractors.video.errors import VideoError

_PACKET_BYTES = 188
_STORED_BYTES = (188, 192, 204)  # plain, with a camcorder's timestamp, or with error correction
_SYNC_BYTE = 0x47
_PADDING_PID = 0x1FFF
_HAS_PAYLOAD = 0x10


def has_break(path: Path, start_bytes: int, stop_bytes: int) -> bool:
    """Tell whether packets are missing or overwritten in a range that starts at a packet."""
    try:
        with path.open("rb") as file:
            file.seek(start_bytes)
            content = file.read(stop_bytes - start_bytes)
    except OSError as error:
        raise VideoError(f"reading failed ({error.strerror}); try again") from error
    for stored_bytes in _STORED_BYTES:
        starts = range(stored_bytes - _PACKET_BYTES, len(content) - 3, stored_bytes)
        if all(content[start] == _SYNC_BYTE for start in starts):
            return _counter_skips([content[start : start + 4] for start in starts])
    return True


def _counter_skips(headers: list[bytes]) -> bool:
    counter_by_pid: dict[int, int] = {}
    for header in headers:
        pid, counter = (header[1] & 0x1F) << 8 | header[2], header[3] & 0x0F
        if pid != _PADDING_PID and header[3] & _HAS_PAYLOAD:
            if (counter - counter_by_pid.get(pid, counter)) % 16 > 1:  # a packet may be repeated
                return True
            counter_by_pid[pid] = counter
    return False
