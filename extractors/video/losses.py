"""Notices packets that a file has lost, which FFmpeg passes over in silence."""

import bisect
from collections import deque
from collections.abc import Iterable, Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any

import av

from extractors.video.transport_stream import has_break

BROADCAST = ("mpeg", "mpegts")

_GAP_SECONDS = Fraction(1, 2)
_REORDERED_FRAMES = 4
_NEARBY_PACKETS = 8
_READ_AHEAD_PACKETS = 128  # a broadcast stores its sound up to a second behind its picture
_HEADER_BYTES = 256  # no container puts more between two packets


def end_seconds(packet: "av.Packet[Any]") -> Fraction | None:
    stamp = packet.dts if packet.pts is None else packet.pts
    if stamp is None or not packet.time_base:
        return None
    return (stamp + (packet.duration or 0)) * packet.time_base


class _Sound:
    """Notes the gaps in a broadcast's first sound track, which goes on while the picture pauses."""

    def __init__(self) -> None:
        self._stream_index: int | None = None
        self._due_seconds: Fraction | None = None
        self._gaps_seconds: deque[tuple[Fraction, Fraction]] = deque(maxlen=_READ_AHEAD_PACKETS)

    def follow(self, packet: "av.Packet[Any]") -> None:
        if packet.stream.type != "audio" or self._stream_index not in (None, packet.stream.index):
            return
        if (end := end_seconds(packet)) is None:
            return
        if self._due_seconds is not None and end > self._due_seconds + _GAP_SECONDS:
            self._gaps_seconds.append((self._due_seconds, end))
        self._stream_index, self._due_seconds = packet.stream.index, end

    def has_gap(self, from_seconds: Fraction, to_seconds: Fraction) -> bool:
        return any(start < to_seconds and from_seconds < end for start, end in self._gaps_seconds)


class Losses:
    """Follows every packet of one pass through a file.

    A still picture or a lower rate leaves a gap in time too, so a gap counts as a loss only with
    some other sign of one.
    """

    def __init__(self, path: Path, container_format: str, video: av.VideoStream) -> None:
        self._path, self._format, self._video = path, container_format, video
        self._block_position: int | None = None  # of the latest packet, which others may share
        self._read_to_bytes = 0
        self._has_skipped_bytes = False  # since the video's last packet
        self._due_seconds: Fraction | None = None
        self._lost_frames = 0
        self._video_positions: deque[int] = deque(maxlen=_NEARBY_PACKETS)
        self._sound = _Sound()

    def read_ahead(self, packets: Iterable["av.Packet[Any]"]) -> Iterator["av.Packet[Any]"]:
        """Pass the packets on, a broadcast's only once the sound that goes with them is known."""
        if self._format not in BROADCAST:
            yield from packets
            return
        waiting: deque[av.Packet[Any]] = deque()
        try:
            for packet in packets:
                self._sound.follow(packet)
                waiting.append(packet)
                if len(waiting) > _READ_AHEAD_PACKETS:
                    yield waiting.popleft()
        except av.FFmpegError:
            yield from waiting
            raise
        yield from waiting

    def precede(self, packet: "av.Packet[Any]") -> bool:
        """Whether frames were lost just before it. An AVI's packet is given its right time."""
        self._follow_bytes(packet)
        if packet.stream.index != self._video.index or not packet.size:
            return False
        skipped, self._has_skipped_bytes = self._has_skipped_bytes, False
        if self._format == "avi":
            return self._recount(packet, skipped)
        if packet.pos is not None:
            self._video_positions.append(packet.pos)
        if (gap := self._gap_before(packet)) is None:
            return False
        if self._format in BROADCAST:
            return self._sound.has_gap(*gap) or self._counters_break()
        return self._format == "matroska" and skipped

    def _gap_before(self, packet: "av.Packet[Any]") -> tuple[Fraction, Fraction] | None:
        """Find the seconds without video that end at a packet, if they are too many for jitter."""
        # A broadcast is stored by its decoding times, beside the sound of those times.
        is_in_order = self._format in BROADCAST
        stamp = packet.dts if is_in_order or packet.pts is None else packet.pts
        if stamp is None or not packet.time_base:
            return None
        length = (packet.duration or 0) * packet.time_base
        due, end = self._due_seconds, stamp * packet.time_base + length
        self._due_seconds = end if is_in_order else max(due or end, end)
        if due is None or end <= due + _GAP_SECONDS + _REORDERED_FRAMES * length:
            return None
        return due, end

    def _follow_bytes(self, packet: "av.Packet[Any]") -> None:
        if packet.pos is not None and packet.pos != self._block_position:
            if self._block_position is not None:
                self._has_skipped_bytes |= packet.pos - self._read_to_bytes > _HEADER_BYTES
            self._block_position = self._read_to_bytes = packet.pos
        self._read_to_bytes += packet.size

    def _counters_break(self) -> bool:
        """Look at a transport stream from a few frames before the latest, to about as far after."""
        positions = self._video_positions
        if self._format != "mpegts" or len(positions) < 2:
            return False
        reach_bytes = max(positions[-2] - positions[0], _HEADER_BYTES)
        return has_break(self._path, positions[0], positions[-1] + reach_bytes)

    def _recount(self, packet: "av.Packet[Any]", skipped: bool) -> bool:
        """FFmpeg times an AVI by counting the frames that it finds. The index knows better."""
        before, index = self._lost_frames, self._video.index_entries
        if skipped and packet.pos is not None and packet.dts is not None:
            at = bisect.bisect(range(len(index)), packet.pos, key=lambda n: index[n].pos) - 1
            if at >= 0 and index[at].size == packet.size:
                self._lost_frames = max(index[at].timestamp - packet.dts, before)
        if self._lost_frames:
            packet.pts, packet.dts = (
                None if own is None else own + self._lost_frames for own in (packet.pts, packet.dts)
            )
        return self._lost_frames > before
