"""Reads one video from start to end with PyAV, a few frames in memory at a time."""

import copy
import itertools
import re
import zlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from fractions import Fraction
from pathlib import Path
from typing import Self

import av
from av.codec.hwaccel import HWAccel
from av.stream import Disposition

from extractors.video import timeline
from extractors.video.clock import DECODING_ORDER_ONLY, Clock
from extractors.video.damage import Damage
from extractors.video.errors import MissingRateError, VideoError
from extractors.video.footage import Bookmark, Size
from extractors.video.losses import BROADCAST, Losses, end_seconds
from extractors.video.picture import Picture, Screen
from extractors.video.timeline import Timed

# FFmpeg picks a reader by content. Playlists, which name other files and addresses, are left out.
_READERS = (
    "mov,matroska,avi,asf,flv,mpeg,mpegts,mpegvideo,ogg,mxf,dv,rm,h264,hevc,m4v,yuv4mpegpipe,"
    "dhav,ivf,nut,wtv"
)
_MAX_REORDER_FRAMES = 16
# These state their length. For the others FFmpeg estimates it from what is there.
_STATE_THEIR_LENGTH = {"mov", "matroska", "avi", "asf", "flv", "mxf"}
_LENGTH_SLACK_SECONDS = Fraction(1, 2)
_AVI_UNKNOWN_FRAMES = 2**30  # what a writer that cannot seek back leaves in the header
CONTAINER_OPTIONS = {
    "format_whitelist": _READERS,
    "protocol_whitelist": "file",
    "enable_drefs": "0",
}
_RUN_UP_SECONDS = 2  # before a bookmark, for the decoder and the clock to settle
_REMEMBERED_PACKETS = 64
MAX_PX = 2**27  # of a frame: 16K video has a little less


def _identity(shown: Timed[Picture]) -> tuple[int | None, str, int]:
    return shown.frame.position, str(shown.length_seconds), zlib.crc32(shown.frame.rgb.data)


class Video:
    """An open video. `duration_seconds` and `damage` are final once `pictures` has run out."""

    def __init__(
        self,
        path: Path,
        engine: HWAccel | None = None,
        check: Callable[[], None] = lambda: None,
        source_fps: Fraction | None = None,
    ) -> None:
        """`check` is called for every packet, and may raise.

        `source_fps` serves a raw stream that states no frame rate. Any other keeps its own times.
        """
        self._path, self._check = path, check
        if not path.is_file():  # a pipe would be waited on for ever
            raise VideoError("not a regular file; move it out of the folder")
        try:
            self._container = av.open(
                str(path.absolute()),  # so that no name is read as a protocol, like "http:"
                container_options=CONTAINER_OPTIONS,
                options={"max_pixels": str(MAX_PX)},
                metadata_errors="replace",
                hwaccel=engine,
            )
        except av.FFmpegError as error:
            raise VideoError(
                f"not a readable video ({error.strerror}); copy or export it again"
            ) from error
        self._format = self._container.format.name.split(",")[0]
        try:
            self._stream = self._main_stream()
            self.clock = Clock(self._container, self._stream)
            if self.clock.lacks_rate and source_fps is None:
                raise MissingRateError(
                    "it states no frame rate; give --source-fps, the rate that it was recorded at"
                )
        except VideoError:
            self._container.close()
            raise
        self._source_fps = source_fps if self.clock.lacks_rate else None
        self.lead_seconds = Fraction(0)  # from time 0 to the first frame, once that is shown
        self.duration_seconds = 0.0
        self.damage: str | None = None
        self._gaps, self._faulty = Damage(), False  # so far; since the last frame
        self._positions: dict[int | None, int | None] = {}  # of the latest packets, by pts
        self._read_to_seconds = Fraction(0)  # of picture or sound, on the file's own clock

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._container.close()

    @property
    def stated_seconds(self) -> float | None:
        """The length in the header, which may be missing or wrong."""
        if self._format == "avi":  # FFmpeg shortens a cut AVI's duration, but not its frame count
            frames = self._stream.frames % _AVI_UNKNOWN_FRAMES
            return float(frames * (self._stream.time_base or 0)) or None
        if self._format == "asf":  # FFmpeg adds a stream's late start to what is already its end
            return float((self._stream.duration or 0) * (self._stream.time_base or 0)) or None
        return self._container.duration / av.time_base if self._container.duration else None

    def pictures(self, fps: Fraction, size: Size) -> Iterator[Picture]:
        """What is on screen at 0, 1 / fps, 2 / fps and so on, by a player's clock."""
        return timeline.resample(self.shown(size), fps)

    def runs(
        self, fps: Fraction, size: Size, bookmark: Bookmark | None = None
    ) -> Iterator[tuple[range, Timed[Picture]]]:
        """`pictures`, each once with its frames: from a bookmark, if a seek finds that again."""
        if bookmark is None:
            return timeline.on_grid(self.shown(size), fps)
        if (rest := self._from_bookmark(bookmark, size)) is not None:
            return timeline.on_grid(self._accounted(rest), fps, bookmark.frame)
        self._rewind()
        return self.runs(fps, size)

    def bookmark(self, frame: int, shown: Timed[Picture]) -> Bookmark:
        """For the picture that `runs` has just given."""
        pts, gaps = shown.frame.source.pts, copy.deepcopy(self._gaps)
        return Bookmark(frame, shown.start_seconds, pts, _identity(shown), gaps)

    def shown(self, size: Size) -> Iterator[Timed[Picture]]:
        """Every frame once, with its time on screen."""
        frames = self._sorted(Screen(size))
        last_length = self.clock.last_frame_seconds
        return self._accounted(timeline.as_shown(frames, self._zero_seconds, last_length))

    def _zero_seconds(self, first_frame_seconds: Fraction) -> Fraction:
        zero_seconds = self.clock.zero_seconds(first_frame_seconds)
        self.lead_seconds = first_frame_seconds - zero_seconds
        return zero_seconds

    def _after_seek(self, screen: Screen) -> Iterator[Timed[Picture]]:
        """Give the frames from the reading position on, with the first of them at time 0."""
        last_length = self.clock.last_frame_seconds
        return timeline.as_shown(self._sorted(screen), last_length_seconds=last_length)

    def _sorted(self, screen: Screen) -> Iterator[Timed[Picture]]:
        frames = self._timed(screen)
        if self._format in DECODING_ORDER_ONLY:
            return timeline.sort_times(frames, _MAX_REORDER_FRAMES)
        return frames

    def _accounted(self, frames: Iterator[Timed[Picture]]) -> Iterator[Timed[Picture]]:
        """Keeps the duration and the damage up to date."""
        last = None
        for timed in frames:
            self.duration_seconds = float(timed.end_seconds)
            # The picture before a fault is the one held while frames are missing.
            start = (last if last and timed.frame.faulty else timed).start_seconds
            key = bool(timed.frame.source.key_frame)
            self._gaps.follow(float(start), self.duration_seconds, timed.frame.faulty, key)
            self.damage, last = str(self._gaps) or self.damage, timed
            yield timed
        if last is None:
            raise VideoError("none of its frames can be decoded; copy or export it again")
        self._gaps.follow(float(last.start_seconds), self.duration_seconds, self._faulty, True)
        faults = [str(self._gaps)]
        if self._cut_short(last.length_seconds):
            faults.append(
                f"cut short at {self.duration_seconds:.1f} s of {self.stated_seconds:.1f} s"
            )
        if any(faults) and self._format == "avi":  # whose only other clock is the count of frames
            faults.append("if its index was lost too, times after a gap are early")
        self.damage = "; ".join(filter(None, faults)) or None

    def _cut_short(self, last_frame_seconds: Fraction = Fraction(0)) -> bool:
        stated = self.stated_seconds if self._format in _STATE_THEIR_LENGTH else None
        # Matroska's length is its longest track's, which may be the subtitles'.
        own = re.fullmatch(r"(\d+):(\d\d):(\d\d\.\d+)", self._stream.metadata.get("DURATION", ""))
        if stated and own and self._format == "matroska":
            stated = min(stated, 3600 * int(own[1]) + 60 * int(own[2]) + float(own[3]))
        return self._read_to_seconds + _LENGTH_SLACK_SECONDS + last_frame_seconds < (stated or 0)

    def _from_bookmark(self, mark: Bookmark, size: Size) -> Iterator[Timed[Picture]] | None:
        """Seeking lands on wrong frames with some codecs, so nothing is taken on trust."""
        screen, time_base = Screen(size), self._stream.time_base
        if mark.pts is None or time_base is None:
            return None
        next(self._timed(screen))  # which gives the video its shape
        run_up = round(_RUN_UP_SECONDS / time_base)
        try:
            self._seek(max(mark.pts - run_up, self._stream.start_time or 0))
        except av.FFmpegError:
            return None
        frames = self._after_seek(screen)
        for timed in frames:
            pts = timed.frame.source.pts
            if pts == mark.pts and _identity(timed) == mark.identity:
                self._gaps = copy.deepcopy(mark.damage)
                shift = mark.start_seconds - timed.start_seconds
                timed.frame.faulty = self._gaps.spreading
                rest = itertools.chain([timed], frames)
                return (replace(own, start_seconds=own.start_seconds + shift) for own in rest)
            if pts is None or pts > mark.pts + run_up:
                break
        return None

    def _rewind(self) -> None:
        self._container.close()
        Video.__init__(self, self._path, check=self._check, source_fps=self._source_fps)

    def _seek(self, pts: int) -> None:
        self._container.seek(pts, stream=self._stream)

    def _main_stream(self) -> av.VideoStream:
        """The stream that a player takes, which is never the cover art."""
        streams = self._container.streams
        moving = [s for s in streams.video if not s.disposition & Disposition.attached_pic]
        if not moving:
            raise VideoError("it holds no video stream; move it out of the folder")
        best = streams.best("video")
        stream = next((s for s in moving if best and s.index == best.index), moving[0])
        if stream.codec_context is None:
            raise VideoError("its codec is not supported; export it as H.264")
        if stream.width * stream.height > MAX_PX:
            raise VideoError(f"its picture is over {MAX_PX // 10**6} megapixels; scale it down")
        stream.codec_context.options = {"max_pixels": str(MAX_PX)}  # should it grow midway
        # Frame threads would be faster, but they hide errors and lose the frames next to one.
        stream.codec_context.thread_type = "SLICE"
        return stream

    def _timed(self, screen: Screen) -> Iterator[Timed[Picture]]:
        stream, codec = self._stream, self._stream.codec_context
        period_seconds = self.clock.period_seconds
        time_base = stream.time_base or period_seconds
        # A pixel aspect set by the container overrides the codec's, which can change midway.
        fixed_aspect = stream.sample_aspect_ratio
        if fixed_aspect == codec.sample_aspect_ratio:
            fixed_aspect = None
        due_seconds = Fraction(0)
        for frame in self._decoded():
            aspect = fixed_aspect or codec.sample_aspect_ratio or Fraction(1)
            start_seconds = due_seconds if frame.pts is None else frame.pts * time_base
            length_seconds = frame.duration * time_base if frame.duration > 0 else period_seconds
            if self._source_fps:
                start_seconds, length_seconds = due_seconds, 1 / self._source_fps
            due_seconds = start_seconds + length_seconds
            picture = screen.picture(frame, aspect)
            picture.faulty, picture.position = self._faulty, self._positions.get(frame.pts)
            self._faulty = False
            yield Timed(picture, start_seconds, length_seconds)

    def _decoded(self) -> Iterator[av.VideoFrame]:
        """Every frame that can be had. Damage is noted and passed over."""
        # A broadcast capture starts anywhere, so its first packets need not decode.
        settled = self._format not in BROADCAST
        for packet in self._packets():
            try:
                frames = self._stream.codec_context.decode(packet)
            except av.FFmpegError:
                if settled:
                    self._note_damage()
                continue
            for frame in frames:
                if frame.is_corrupt and settled:
                    self._note_damage()
                settled = settled or not frame.is_corrupt
                yield frame

    def _packets(self) -> Iterator["av.Packet[av.VideoStream] | None"]:
        """The video's packets, then None to drain the decoder."""
        losses = Losses(self._path, self._format, self._stream)
        try:
            for packet in losses.read_ahead(self._container.demux()):
                self._check()
                if losses.precede(packet) or (packet.is_corrupt and self._format not in BROADCAST):
                    self._note_damage()
                # A timecode track or a subtitle can span the whole file in one packet.
                if packet.stream.type in ("audio", "video"):
                    self._read_to_seconds = max(
                        self._read_to_seconds, end_seconds(packet) or Fraction(0)
                    )
                if packet.size and packet.stream.index == self._stream.index:
                    self._positions[packet.pts] = packet.pos
                    if len(self._positions) > _REMEMBERED_PACKETS:
                        del self._positions[next(iter(self._positions))]
                    yield packet
        except av.FFmpegError as error:
            if isinstance(error, OSError):  # the disk failed, not the video: keep no verdict
                raise VideoError(f"reading failed ({error.strerror}); try again") from error
            self._note_damage()
        yield None

    def _note_damage(self) -> None:
        self._faulty, self.damage = True, self.damage or "damaged"  # where, the frames will tell
