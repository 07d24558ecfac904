"""Defines what a player asks of a video decoder. Importing this module does not load FFmpeg."""

from dataclasses import dataclass, field
from fractions import Fraction
from typing import Literal

PIECE_SECONDS = 1  # A video is converted for a browser in pieces of this length.


@dataclass(frozen=True)
class ClockRun:
    """A run is a part of a file in which its clock does not restart.

    Attributes:
        start_bytes: Where it starts in the file.
        start_seconds: When it starts, on a player's clock.
        origin_seconds: What its clock would read at a player's time 0.
    """

    start_bytes: int
    start_seconds: Fraction
    origin_seconds: Fraction


@dataclass
class ClockSurvey:
    """This holds what seeks have learnt of a file's clock, so that later seeks need not read again.

    Attributes:
        longest_seconds: A length that the video is known not to exceed, as its features tell.
        read_to_bytes: How far its time stamps have been read.
        latest_ticks: The last few of those stamps.
        steps_back_bytes: Where the stamps step back, in order.
        runs: The runs that are known so far, in order.
    """

    longest_seconds: float | None = None
    read_to_bytes: int = 0
    latest_ticks: list[int] = field(default_factory=list)
    steps_back_bytes: list[int] = field(default_factory=list)
    runs: list[ClockRun] = field(default_factory=list)


PieceCodec = Literal["h264", "vp9"]


@dataclass(frozen=True)
class Playback:
    """This is what a player needs to know of a video before it starts.

    Attributes:
        is_direct: Whether browsers play the file itself, with every frame at extraction's time.
        duration_seconds: Its length, which may be an estimate; 0 if it is unknown.
        has_sound: Whether it has a sound track that can be decoded.
    """

    is_direct: bool
    duration_seconds: float
    has_sound: bool


@dataclass(frozen=True)
class FrameTimes:
    """This says when each frame that one piece of a video shows appears, in seconds.

    Attributes:
        starts: Those times, of which the first may lie before the piece.
        next_start: When the frame after them appears; None if there is none.
    """

    starts: list[float]
    next_start: float | None


@dataclass(frozen=True)
class Piece:
    """A piece is a short stretch of a video, converted for a browser.

    Attributes:
        mp4: Its content, which is empty if the video ends before it.
        times: The times of its frames.
        video_end_seconds: When the video ends, if that is not after this piece.
    """

    mp4: bytes
    times: FrameTimes
    video_end_seconds: float | None
