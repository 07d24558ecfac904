"""Reads the time stamps of an MPEG transport or program stream straight from its bytes.

Such a file has no index, and its clock may restart anywhere, as it does between joined recordings.
Searching the bytes for the headers of video packets finds the restarts as fast as a disk reads.
"""

import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from extractors.video.interface import VideoError
from extractors.video.playback import ClockSurvey

TICKS_PER_SECOND = 90_000

# The header of a video packet (PES), by MPEG-2 or else by MPEG-1, and then its time stamps.
_HEADER = re.compile(
    rb"\x00\x00\x01[\xe0-\xef]..(?:[\x80-\xbf][\x80-\xff].|\xff{0,16}(?:[\x40-\x7f].)?)"
    rb"([\x20-\x3f].{9})",
    re.DOTALL,
)
_LONGEST_HEADER_BYTES = 34
_TRANSPORT_HEADER_BYTES = 184  # FFmpeg may place a packet up to this much before such a header
_WRAP_TICKS = 2**33
_WRAP_MARGIN_TICKS = 60 * TICKS_PER_SECOND  # FFmpeg takes an earlier stamp to have wrapped round
_STEP_BACK_TICKS = TICKS_PER_SECOND // 2
_SURVEY_BLOCK_BYTES = 2**22
_PROBE_BLOCK_BYTES = 2**16
_MOST_PROBED_BYTES = 2**23


class Stamps:
    """This reads one file's decoding times, in ticks on the clock that FFmpeg gives it.

    Args:
        path: The transport or program stream.
        start_ticks: The time at which FFmpeg says that it starts.
    """

    def __init__(self, path: Path, start_ticks: int) -> None:
        self._path = path
        self._least_ticks = start_ticks - _WRAP_MARGIN_TICKS
        self.size_bytes = path.stat().st_size

    def survey_further(self, survey: ClockSurvey) -> None:
        """Read the next block of the file, and note where its clock steps back."""
        block_bytes = survey.read_to_bytes
        block = self._read(block_bytes, _SURVEY_BLOCK_BYTES)
        earlier = survey.latest_ticks[-1:]
        ticks = np.concatenate([np.array(earlier, np.int64), self._ticks_in(block)])
        steps_back = np.flatnonzero(np.diff(ticks) < -_STEP_BACK_TICKS) + 1 - len(earlier)
        if len(steps_back):
            offsets = np.array([header.start() for header in _HEADER.finditer(block)])[steps_back]
            survey.steps_back_bytes += (block_bytes + offsets - _TRANSPORT_HEADER_BYTES).tolist()
        survey.latest_ticks = [*survey.latest_ticks[:-1], *ticks[-3:].tolist()][-3:]
        survey.read_to_bytes = min(block_bytes + _SURVEY_BLOCK_BYTES, self.size_bytes)

    @cached_property
    def final_ticks(self) -> int | None:
        """The file's last stamp, unless none lies near its end."""
        return self.last_ticks(0, self.size_bytes)

    def last_ticks(self, start_bytes: int, end_bytes: int) -> int | None:
        """Return the last stamp in a part of the file, unless none lies near its end."""
        start_bytes = max(start_bytes, end_bytes - _MOST_PROBED_BYTES)
        for block_bytes in reversed(range(start_bytes, end_bytes, _PROBE_BLOCK_BYTES)):
            block_end_bytes = min(block_bytes + _PROBE_BLOCK_BYTES, end_bytes)
            if ticks := list(self._ticks_between(block_bytes, block_end_bytes)):
                return ticks[-1]
        return None

    def position_before(self, ticks: int, start_bytes: int, end_bytes: int) -> int:
        """Find a position shortly before a time, in a part of the file whose clock runs forward."""
        while end_bytes - start_bytes > _PROBE_BLOCK_BYTES // 4:
            middle_bytes = (start_bytes + end_bytes) // 2
            if next(self._ticks_between(middle_bytes, end_bytes), ticks) < ticks:
                start_bytes = middle_bytes
            else:
                end_bytes = middle_bytes
        return start_bytes

    def _ticks_between(self, start_bytes: int, end_bytes: int) -> Iterator[int]:
        end_bytes = min(end_bytes, start_bytes + _MOST_PROBED_BYTES)
        for block_bytes in range(start_bytes, end_bytes, _PROBE_BLOCK_BYTES):
            size_bytes = min(_PROBE_BLOCK_BYTES, end_bytes - block_bytes)
            yield from self._ticks_in(self._read(block_bytes, size_bytes)).tolist()

    def _read(self, start_bytes: int, size_bytes: int) -> bytes:
        """Return a block, and enough after it to hold a header that begins in it."""
        try:
            with self._path.open("rb") as file:
                file.seek(start_bytes)
                return file.read(size_bytes + _LONGEST_HEADER_BYTES)
        except OSError as error:
            raise VideoError(f"reading failed ({error.strerror}); try again") from error

    def _ticks_in(self, block: bytes) -> NDArray[np.int64]:
        fields = np.frombuffer(b"".join(_HEADER.findall(block)), np.uint8).reshape(-1, 2, 5)
        has_decoding_time = fields[:, 0, :1] >= 0x30  # which otherwise is the presentation time
        stamp = np.where(has_decoding_time, fields[:, 1], fields[:, 0]).astype(np.int64).T  # (5, N)
        ticks = (stamp[0] >> 1 & 7) << 30 | stamp[1] << 22 | stamp[2] >> 1 << 15
        ticks |= stamp[3] << 7 | stamp[4] >> 1
        return np.asarray(self._least_ticks + (ticks - self._least_ticks) % _WRAP_TICKS)
