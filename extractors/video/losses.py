"""Notices packets that a file has lost, which FFmpeg passes over in silence."""

import bisect
from fractions import Fraction
from typing import Any

import av

BROADCAST = ("mpeg", "mpegts")

_GAP_SECONDS = Fraction(1, 2)
_REORDERED_FRAMES = 4
_FLAGGED_PACKETS = 3  # FFmpeg's flag for a break lands on a packet about so near to it
_HEADER_BYTES = 256  # no container puts more between two packets


def end_seconds(packet: "av.Packet[Any]") -> Fraction | None:
    stamp = packet.dts if packet.pts is None else packet.pts
    if stamp is None or not packet.time_base:
        return None
    return (stamp + (packet.duration or 0)) * packet.time_base


class Losses:
    """Follows every packet of one pass through a file."""

    def __init__(self, container_format: str, video: av.VideoStream) -> None:
        self._format, self._video = container_format, video
        self._read_to_bytes: int | None = None
        self._skipped_bytes = 0  # since the video's last packet
        self._due_seconds: Fraction | None = None
        self._lost_frames = 0
        self._packets_since_break = _FLAGGED_PACKETS  # in a transport stream's continuity counters

    def precede(self, packet: "av.Packet[Any]") -> bool:
        """Whether frames were lost just before it. An AVI's packet is given its right time."""
        if packet.pos is not None:
            self._skipped_bytes += max(packet.pos - (self._read_to_bytes or packet.pos), 0)
            self._read_to_bytes = packet.pos + packet.size
        if packet.is_corrupt:
            self._packets_since_break = 0
        if packet.stream.index != self._video.index or not packet.size:
            return False
        broken = self._packets_since_break < _FLAGGED_PACKETS
        self._packets_since_break += 1
        skipped, self._skipped_bytes = self._skipped_bytes > _HEADER_BYTES, 0
        if self._format == "avi":
            return self._recount(packet, skipped)
        due, end = self._due_seconds, end_seconds(packet)
        if end is None or packet.time_base is None:
            return False
        self._due_seconds = max(due or end, end)
        slack = _GAP_SECONDS + _REORDERED_FRAMES * (packet.duration or 0) * packet.time_base
        # A still picture or a lower rate leaves a gap in time too, but none in the bytes.
        suspect = broken if self._format in BROADCAST else self._format == "matroska" and skipped
        return suspect and due is not None and end > due + slack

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
