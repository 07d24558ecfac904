"""Notices packets that a file has lost, which FFmpeg passes over in silence."""

import bisect
from collections import deque
from collections.abc import Iterable, Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any

import av

from extractors.video.container import BROADCAST_FORMATS
from extractors.video.interface import VideoError

_FORMATS_THAT_SHOW_LOSSES = ("avi", "matroska", *BROADCAST_FORMATS)
_GAP_SECONDS = Fraction(1, 2)  # a shorter time without packets is jitter
_REORDERED_FRAMES = 4
_NEARBY_PACKETS = 8
_READ_AHEAD_PACKETS = 128  # a broadcast stores its sound up to a second behind its picture
_HEADER_BYTES = 256  # no container puts more between two packets

# The packets of an MPEG transport stream (ISO/IEC 13818-1)
_TS_PACKET_BYTES = 188
_TS_STORED_BYTES = (188, 192, 204)  # plain, with a camcorder's time stamp, or with error correction
_TS_SYNC_BYTE = 0x47
_TS_PADDING_PID = 0x1FFF
_TS_HAS_PAYLOAD = 0x10


def packet_end_ticks(packet: "av.Packet[Any]") -> int | None:
    """Return when a packet's content ends, in its stream's time base, or None if it has no time."""
    stamp = packet.dts if packet.pts is None else packet.pts
    return None if stamp is None else stamp + (packet.duration or 0)


def frames_early(video: av.VideoStream, packet: "av.Packet[Any]") -> int:
    """Return by how many frames an AVI's packet comes before the time in its index, if any."""
    if packet.pos is None or packet.dts is None:
        return 0
    index = video.index_entries
    entry = bisect.bisect(range(len(index)), packet.pos, key=lambda n: index[n].pos) - 1
    is_listed = entry >= 0 and index[entry].size == packet.size
    return index[entry].timestamp - packet.dts if is_listed else 0


class LossDetector:
    """A loss detector follows every packet of one pass through a file.

    A still picture or a lower rate leaves a gap in time too, so a gap counts as a loss only with
    some other sign of one: bytes that the demuxer skipped, a gap in the sound, or a break in a
    transport stream's counters.
    """

    def __init__(self, path: Path, container_format: str, video: av.VideoStream) -> None:
        self._path = path
        self._format = container_format
        self._video = video
        self._block_position: int | None = None  # of the latest packet, which others may share
        self._read_to_bytes = 0
        self._has_skipped_bytes = False  # since the video's last packet
        self._time_base = video.time_base or Fraction(0)
        self._due_ticks: int | None = None
        self._lost_frames = 0
        self._video_positions: deque[int] = deque(maxlen=_NEARBY_PACKETS)
        self._sound_gaps = _SoundGaps()

    def read_ahead(self, packets: Iterable["av.Packet[Any]"]) -> Iterator["av.Packet[Any]"]:
        """Pass the packets on, a broadcast's only once the sound that goes with them is known."""
        if self._format not in BROADCAST_FORMATS:
            yield from packets
            return
        waiting: deque[av.Packet[Any]] = deque()
        try:
            for packet in packets:
                self._sound_gaps.add_packet(packet)
                waiting.append(packet)
                if len(waiting) > _READ_AHEAD_PACKETS:
                    yield waiting.popleft()
        except av.FFmpegError:
            yield from waiting
            raise
        yield from waiting

    def lost_before(self, packet: "av.Packet[Any]") -> bool:
        """Take in the next packet of any stream, and tell whether frames were lost just before it.

        In an AVI that has lost frames, this also corrects the packet's times.
        """
        if self._format not in _FORMATS_THAT_SHOW_LOSSES:
            return False
        self._count_bytes(packet)
        if packet.stream_index != self._video.index or not packet.size:
            return False
        has_skipped_bytes = self._has_skipped_bytes
        self._has_skipped_bytes = False
        if self._format == "avi":
            return self._retime_by_index(packet, has_skipped_bytes)
        if packet.pos is not None:
            self._video_positions.append(packet.pos)
        gap = self._gap_before(packet)
        if gap is None:
            return False
        if self._format in BROADCAST_FORMATS:
            return self._sound_gaps.overlap(*gap) or self._counters_break_nearby()
        return self._format == "matroska" and has_skipped_bytes

    def _gap_before(self, packet: "av.Packet[Any]") -> tuple[Fraction, Fraction] | None:
        """Find the seconds without video that end at a packet, if they are too many for jitter."""
        # A broadcast is stored by its decoding times, beside the sound of those times.
        is_in_order = self._format in BROADCAST_FORMATS
        stamp = packet.dts if is_in_order or packet.pts is None else packet.pts
        if stamp is None:
            return None
        length = packet.duration or 0
        end, due = stamp + length, self._due_ticks
        self._due_ticks = end if is_in_order else max(due or end, end)
        if due is None:
            return None
        excess_ticks = end - due - _REORDERED_FRAMES * length
        if excess_ticks <= 0 or excess_ticks * self._time_base <= _GAP_SECONDS:
            return None
        return due * self._time_base, end * self._time_base

    def _count_bytes(self, packet: "av.Packet[Any]") -> None:
        if packet.pos is not None and packet.pos != self._block_position:
            if self._block_position is not None:
                self._has_skipped_bytes |= packet.pos - self._read_to_bytes > _HEADER_BYTES
            self._block_position = self._read_to_bytes = packet.pos
        self._read_to_bytes += packet.size

    def _counters_break_nearby(self) -> bool:
        """Look at a transport stream from a few frames before the latest, to about as far after."""
        positions = self._video_positions
        if self._format != "mpegts" or len(positions) < 2:
            return False
        reach_bytes = max(positions[-2] - positions[0], _HEADER_BYTES)
        return _transport_stream_breaks(self._path, positions[0], positions[-1] + reach_bytes)

    def _retime_by_index(self, packet: "av.Packet[Any]", has_skipped_bytes: bool) -> bool:
        """Give an AVI's packet the time in the index, and tell whether more frames are now lost.

        FFmpeg times an AVI by counting the frames that it finds, so after a loss it runs early.
        """
        lost_earlier = self._lost_frames
        if has_skipped_bytes:
            self._lost_frames = max(frames_early(self._video, packet), lost_earlier)
        if self._lost_frames:
            if packet.pts is not None:
                packet.pts += self._lost_frames
            if packet.dts is not None:
                packet.dts += self._lost_frames
        return self._lost_frames > lost_earlier


class _SoundGaps:
    """This notes the gaps in a broadcast's first sound track, which goes on in a mere pause."""

    def __init__(self) -> None:
        self._stream_index: int | None = None
        self._due_seconds: Fraction | None = None
        self._gaps_seconds: deque[tuple[Fraction, Fraction]] = deque(maxlen=_READ_AHEAD_PACKETS)

    def add_packet(self, packet: "av.Packet[Any]") -> None:
        if packet.stream.type != "audio" or self._stream_index not in (None, packet.stream.index):
            return
        end_ticks = packet_end_ticks(packet)
        if end_ticks is None or not packet.time_base:
            return
        end_seconds = end_ticks * packet.time_base
        if self._due_seconds is not None and end_seconds > self._due_seconds + _GAP_SECONDS:
            self._gaps_seconds.append((self._due_seconds, end_seconds))
        self._stream_index = packet.stream.index
        self._due_seconds = end_seconds

    def overlap(self, from_seconds: Fraction, to_seconds: Fraction) -> bool:
        return any(start < to_seconds and from_seconds < end for start, end in self._gaps_seconds)


def _transport_stream_breaks(path: Path, start_bytes: int, stop_bytes: int) -> bool:
    """Tell whether packets are missing or overwritten in a range that starts at a packet."""
    try:
        with path.open("rb") as file:
            file.seek(start_bytes)
            content = file.read(stop_bytes - start_bytes)
    except OSError as error:
        raise VideoError(f"reading failed ({error.strerror}); try again") from error
    for stored_bytes in _TS_STORED_BYTES:
        starts = range(stored_bytes - _TS_PACKET_BYTES, len(content) - 3, stored_bytes)
        if all(content[start] == _TS_SYNC_BYTE for start in starts):
            return _continuity_counter_skips([content[start : start + 4] for start in starts])
    return True


def _continuity_counter_skips(headers: list[bytes]) -> bool:
    """Tell whether any stream's counter skips a value in these transport packets' headers.

    A counter runs to 16, so it misses one loss in 16. FFmpeg reports only those of the picture and
    the sound; the stream's tables have counters too, and a loss seldom leaves them all in step.
    """
    counter_by_pid: dict[int, int] = {}
    for header in headers:
        pid = (header[1] & 0x1F) << 8 | header[2]
        counter = header[3] & 0x0F
        if pid != _TS_PADDING_PID and header[3] & _TS_HAS_PAYLOAD:
            if (counter - counter_by_pid.get(pid, counter)) % 16 > 1:  # a packet may be repeated
                return True
            counter_by_pid[pid] = counter
    return False
