"""Reads one video from start to end with PyAV, a few frames in memory at a time."""

from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import Self

import av
from av.codec.hwaccel import HWAccel
from av.stream import Disposition

from extractors.video import timeline
from extractors.video.errors import VideoError
from extractors.video.footage import Size
from extractors.video.picture import Picture, Screen
from extractors.video.timeline import Timed

# FFmpeg picks a reader by content. Playlists, which name other files and addresses, are left out.
_READERS = "mov,matroska,avi,asf,flv,mpeg,mpegts,mpegvideo,ogg,mxf,dv,rm,h264,hevc,m4v,yuv4mpegpipe"
# These store no presentation times, and FFmpeg's guesses come out of order around B-frames.
_DECODING_ORDER_ONLY = {"avi", "asf"}
_MAX_REORDER_FRAMES = 16
# These state their length. For the others FFmpeg estimates it from what is there.
_STATE_THEIR_LENGTH = {"mov", "matroska", "avi", "asf", "flv", "mxf"}
_LENGTH_SLACK_SECONDS = Fraction(1, 2)
_AVI_UNKNOWN_FRAMES = 2**30  # what a writer that cannot seek back leaves in the header
_ASSUMED_FPS = Fraction(25)


class Video:
    """An open video. `duration_seconds` and `damage` are final once `pictures` has run out."""

    def __init__(self, path: Path, engine: HWAccel | None = None) -> None:
        if not path.is_file():  # a pipe would be waited on for ever
            raise VideoError("not a regular file; move it out of the folder")
        try:
            self._container = av.open(
                str(path.absolute()),  # so that no name is read as a protocol, like "http:"
                container_options={"format_whitelist": _READERS, "protocol_whitelist": "file"},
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
        except VideoError:
            self._container.close()
            raise
        self.duration_seconds = 0.0
        self.damage: str | None = None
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
        return self._container.duration / av.time_base if self._container.duration else None

    def pictures(self, fps: Fraction, size: Size) -> Iterator[Picture]:
        """What is on screen at 0, 1 / fps, 2 / fps and so on, from the first frame shown."""
        return timeline.resample(self.shown(size), fps)

    def shown(self, size: Size) -> Iterator[Timed[Picture]]:
        """Every frame once, with its time on screen."""
        frames = self._timed(Screen(size))
        if self._format in _DECODING_ORDER_ONLY:
            frames = timeline.sort_times(frames, _MAX_REORDER_FRAMES)
        last = None
        for last in timeline.as_shown(frames):
            self.duration_seconds = float(last.end_seconds)
            yield last
        if last is None:
            raise VideoError("none of its frames can be decoded; copy or export it again")
        stated = self.stated_seconds if self._format in _STATE_THEIR_LENGTH else None
        slack = _LENGTH_SLACK_SECONDS + last.length_seconds
        if stated and self._read_to_seconds + slack < stated:
            self.damage = f"cut short at {self.duration_seconds:.1f} s of {stated:.1f} s"
        if self.damage and self._format == "avi":  # whose only clock is the count of its frames
            self.damage += "; if frames were lost midway, later times are early"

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
        # Frame threads would be faster, but they hide errors and lose the frames next to one.
        stream.codec_context.thread_type = "SLICE"
        return stream

    def _timed(self, screen: Screen) -> Iterator[Timed[Picture]]:
        stream, codec = self._stream, self._stream.codec_context
        time_base = stream.time_base or 1 / _ASSUMED_FPS
        period_seconds = 1 / (stream.guessed_rate or _ASSUMED_FPS)
        # A pixel aspect set by the container overrides the codec's, which can change midway.
        fixed_aspect = stream.sample_aspect_ratio
        if fixed_aspect == codec.sample_aspect_ratio:
            fixed_aspect = None
        due_seconds = Fraction(0)
        for frame in self._decoded():
            aspect = fixed_aspect or codec.sample_aspect_ratio or Fraction(1)
            start_seconds = due_seconds if frame.pts is None else frame.pts * time_base
            length_seconds = frame.duration * time_base if frame.duration > 0 else period_seconds
            due_seconds = start_seconds + length_seconds
            yield Timed(screen.picture(frame, aspect), start_seconds, length_seconds)

    def _decoded(self) -> Iterator[av.VideoFrame]:
        """Every frame that can be had. Damage is noted and passed over."""
        # A broadcast capture starts anywhere, so its first packets need not decode.
        settled = self._format not in ("mpeg", "mpegts")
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
        try:
            for packet in self._container.demux():
                stamp = packet.dts if packet.pts is None else packet.pts
                # A timecode track or a subtitle can span the whole file in one packet.
                if (
                    stamp is not None
                    and packet.time_base
                    and packet.stream.type in ("audio", "video")
                ):
                    end_seconds = (stamp + (packet.duration or 0)) * packet.time_base
                    self._read_to_seconds = max(self._read_to_seconds, end_seconds)
                if packet.size and packet.stream.index == self._stream.index:
                    yield packet  # type: ignore[misc]
        except av.FFmpegError as error:
            if isinstance(error, OSError):  # the disk failed, not the video: keep no verdict
                raise VideoError(f"reading failed ({error.strerror}); try again") from error
            self._note_damage()
        yield None

    def _note_damage(self) -> None:
        self.damage = self.damage or f"damaged from about {self.duration_seconds:.1f} s"
