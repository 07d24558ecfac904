"""Provides the pipeline's one way to decode a video: `VideoReader`.

The work is done in a decoding process, so a crash or a hang in FFmpeg fails one video and not the
command. Importing this module loads neither FFmpeg nor OpenCV.
"""

import functools
import itertools
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, Self, TypeVar, cast

from extractors.video.interface import (
    Frame,
    FrameBatch,
    FrameSize,
    NeededFrames,
    PixelForms,
    ResumePoint,
    StopCheck,
    never_stop,
)
from extractors.video.playback import ClockSurvey, FrameTimes, Piece, PieceCodec, Playback
from pipeline.storage.digests import signature
from pipeline.videos.decoder_process import (
    DecoderDiedError,
    DecoderName,
    Done,
    FrameReply,
    Request,
    VideoInfo,
    WriteReply,
    replies_to,
    start_spare_process,
)

if TYPE_CHECKING:
    from extractors.video.pixels import Pixels

__all__ = [
    "DecoderDiedError",
    "DecoderName",
    "Decoders",
    "VideoInfo",
    "VideoReader",
    "start_spare_process",
]

T = TypeVar("T", FrameReply, FrameBatch)

_KEPT_RESUME_POINTS = 16  # since they arrive a batch ahead of the frames that are looked at


class _KnownClock:
    """This holds the furthest survey of one file's clock, whichever process made it."""

    def __init__(self) -> None:
        self.survey = ClockSurvey()


@functools.lru_cache(maxsize=1024)
def _known_clock(_path: Path, _signature: str) -> _KnownClock:
    return _KnownClock()


class Decoders:
    """This opens videos with one decoding library, and shares a GPU's NVDEC engine among them.

    Args:
        name: The library that decodes.
        nvdec_sessions: How many of the videos that are open at once may use NVDEC.

    Attributes:
        decoded_by_nvdec: The files whose frames have come from NVDEC so far.
    """

    def __init__(self, name: DecoderName = "pyav", nvdec_sessions: int = 0) -> None:
        self.name = name
        self.free_nvdec_sessions = threading.Semaphore(nvdec_sessions)
        self.decoded_by_nvdec: list[Path] = []

    def open(
        self, path: Path, check: StopCheck = never_stop, source_fps: Fraction | None = None
    ) -> "VideoReader":
        """Return a reader that uses these decoders. The arguments are those of `VideoReader`."""
        return VideoReader(path, check, source_fps, self)


class VideoReader:
    """A reader gives a video's frames, stills and clips, all on the clock that a player keeps.

    Go through `batches`, `frames` or `stored_frames` inside a `with` block, which stops the
    decoding if they are left early. The other methods need none. Every method raises `VideoError`
    if the video cannot be read, and its subclass `DecoderDiedError` if the decoder crashes or hangs
    on it. A `size` is sent to the decoding process, so it must be something that can be pickled.

    Args:
        path: The video file.
        check: Called several times a second. It may raise, to stop the work.
        source_fps: The frame rate of a raw stream that states none. Other files ignore it.
        decoders: What decodes for those three methods. The default is PyAV, in software.
        longest_seconds: A length that extraction has shown the video not to exceed. It can spare
            seeks in an MPEG transport or program stream the reading of all that lies before.

    Attributes:
        duration_seconds: The video's length, known once its frames have run out.
        damage: Where the video is damaged, in words, or None. It is known at the same time.
        resume_points: The latest few from which `batches` could go on, oldest first.
    """

    def __init__(
        self,
        path: Path,
        check: StopCheck = never_stop,
        source_fps: Fraction | None = None,
        decoders: Decoders | None = None,
        *,
        longest_seconds: float | None = None,
    ) -> None:
        self.path = path.absolute()
        self.duration_seconds = 0.0
        self.damage: str | None = None
        self.resume_points: deque[ResumePoint] = deque(maxlen=_KEPT_RESUME_POINTS)
        self._check = check
        self._source_fps = source_fps
        self._decoders = decoders or Decoders()
        self._longest_seconds = longest_seconds
        self._has_nvdec_session = False
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        self._has_nvdec_session = self._decoders.free_nvdec_sessions.acquire(blocking=False)
        self._cleanup.callback(self._free_nvdec_session)
        return self

    def __exit__(self, *exception: object) -> None:
        self._cleanup.close()

    def batches(
        self, fps: Fraction, size: FrameSize, needed: NeededFrames, forms: PixelForms
    ) -> Iterator[FrameBatch]:
        """Yield the needed ones of `frames`, many at a time and in the forms that are asked for.

        A batch's pictures are overwritten once the next batch is asked for.
        """
        if needed.guesses_start or needed.resume_point:
            self._free_nvdec_session()  # which serves only from a video's start
        return self._stream(FrameBatch, "batches", fps=fps, size=size, needed=needed, forms=forms)

    def frames(self, fps: Fraction, size: FrameSize) -> Iterator[Frame]:
        """Yield the frame on screen at 0, 1 / fps, 2 / fps and so on."""
        for reply in self._stream(FrameReply, "frames", fps=fps, size=size):
            yield from itertools.repeat(reply, reply.count)

    def stored_frames(self, size: FrameSize) -> Iterator[tuple[float, "Pixels"]]:
        """Yield every stored frame once: its start in seconds, and its RGB as uint8 (H, W, 3)."""
        for reply in self._stream(FrameReply, "stored_frames", size=size):
            yield reply.start_seconds, reply.rgb

    def stated_seconds(self) -> float | None:
        """Return the length in the header, which may be missing or wrong. Nothing is decoded."""
        return cast("float | None", self._call("stated_seconds").result)

    def stated_fps(self) -> float | None:
        """Return the average frame rate in the header, if it has one. Nothing is decoded."""
        return cast("float | None", self._call("stated_fps").result)

    def probe(self, size: FrameSize) -> VideoInfo:
        """Check that the first frame can be rendered at this size, and describe the video."""
        return cast("VideoInfo", self._call("probe", size=size).result)

    def find_damage(self) -> str | None:
        """Decode the whole video, and return where it is damaged, in words, or None."""
        return self._call("find_damage").damage

    def packets_sha256(self, limit: int | None = None) -> str:
        """Hash the compressed pictures, or the first `limit`, which a remuxed copy shares."""
        return cast("str", self._call("packets_sha256", limit=limit).result)

    def plays_in_browsers(self) -> bool:
        """Tell whether a browser can play the file itself, and would show the same times."""
        return cast("bool", self._call("plays_in_browsers").result)

    def stills(
        self, times_seconds: Sequence[float], size: FrameSize, slack_seconds: float = 0
    ) -> list["Pixels"]:
        """Return a frame, uint8 (H, W, 3), for each of the times that lie within the video.

        A frame may come from up to `slack_seconds` before its time, which saves decoding.
        """
        done = self._call(
            "stills", times_seconds=times_seconds, size=size, slack_seconds=slack_seconds
        )
        return cast("list[Pixels]", done.result)

    def write_preview(self, file: BinaryIO) -> None:
        """Write a small, silent copy of the video to an empty file, as an MP4 for browsers."""
        self._call("write_preview", file)

    def write_clip(self, file: BinaryIO, start_seconds: float, end_seconds: float) -> None:
        """Write a stretch to an empty file as an MP4: exact to the frame, full size, with sound."""
        self._call("write_clip", file, start_seconds=start_seconds, end_seconds=end_seconds)

    def playback(self) -> Playback:
        """Tell a player what it needs to know before it starts."""
        return cast("Playback", self._call("playback").result)

    def piece(self, index: int, codec: PieceCodec, with_sound: bool) -> Piece:
        """Convert the piece that starts at `index * PIECE_SECONDS` for a browser."""
        done = self._call("piece", index=index, codec=codec, with_sound=with_sound)
        return cast("Piece", done.result)

    def stored_times(self, index: int) -> FrameTimes:
        """Return the times of a piece's frames without decoding, if `playback` is direct."""
        return cast("FrameTimes", self._call("stored_times", index=index).result)

    def _free_nvdec_session(self) -> None:
        if self._has_nvdec_session:
            self._has_nvdec_session = False
            self._decoders.free_nvdec_sessions.release()

    def _request(self, operation: str, arguments: dict[str, Any]) -> Request:
        return Request(
            self.path,
            operation,
            arguments,
            self._source_fps,
            self._decoders.name,
            try_nvdec=self._has_nvdec_session,
        )

    def _call(self, operation: str, file: BinaryIO | None = None, **arguments: Any) -> Done:
        """Run an operation to its end, and write whatever it encodes to `file`."""
        known = _KnownClock()
        with suppress(OSError):  # which the decoder will explain
            known = _known_clock(self.path, signature(self.path))
        survey = replace(known.survey, longest_seconds=self._longest_seconds)
        request = replace(self._request(operation, arguments), survey=survey)
        with closing(replies_to(request, self._check)) as replies:
            while not isinstance(reply := next(replies), Done):
                if isinstance(reply, ClockSurvey):
                    known.survey = max(reply, known.survey, key=lambda it: it.read_to_bytes)
                elif isinstance(reply, WriteReply):
                    assert file is not None
                    file.seek(reply.offset_bytes)
                    file.write(reply.content)
            return reply

    def _stream(self, kind: type[T], operation: str, **arguments: Any) -> Iterator[T]:
        """Yield an operation's replies of one kind, and take note of the others."""
        replies = replies_to(self._request(operation, arguments), self._check)
        self._cleanup.callback(replies.close)
        for reply in replies:
            if isinstance(reply, kind):
                yield reply
            elif isinstance(reply, ResumePoint):
                self.resume_points.append(reply)
            elif isinstance(reply, Done):
                self.duration_seconds = reply.duration_seconds
                self.damage = reply.damage
                if reply.used_nvdec:
                    self._decoders.decoded_by_nvdec.append(self.path)
