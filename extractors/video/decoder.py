"""Decodes one video from start to end with PyAV, with a few frames in memory at a time."""

import copy
import functools
import itertools
import zlib
from collections.abc import Iterable, Iterator
from fractions import Fraction
from pathlib import Path
from typing import Self

import av
from av.codec.hwaccel import HWAccel

from extractors.video import timeline
from extractors.video.clock import Clock
from extractors.video.container import (
    BROADCAST_FORMATS,
    DECODING_ORDER_FORMATS,
    format_name,
    main_video_stream,
    open_container,
    promised_seconds,
    stated_seconds,
)
from extractors.video.interface import (
    Damage,
    FrameSize,
    MissingRateError,
    NeededFrames,
    ResumePoint,
    StopCheck,
    VideoError,
    never_stop,
)
from extractors.video.losses import LossDetector, packet_end_ticks
from extractors.video.rendering import DecodedFrame, FrameRenderer
from extractors.video.timeline import Timed

TimedFrame = Timed[DecodedFrame]

NO_FRAMES_MESSAGE = "none of its frames can be decoded; copy or export it again"
MAX_REORDER_FRAMES = 16
MAX_PACKETS_AHEAD = 512  # that a subclass may read before it decodes them

_LENGTH_SLACK_SECONDS = Fraction(1, 2)  # a file may end this much before its header says
# So much is decoded before a resume point, for the decoder and the clock to settle. The second is
# tried next, as a broadcast's seek goes on to the next key frame, which may be far.
_RUN_UPS_SECONDS = (2, 16)
_MOST_RUN_UP_FRAMES = 2000  # with fewer key frames than one in so many, a guess does not pay
_REMEMBERED_PACKETS = MAX_PACKETS_AHEAD + 64


class Video:
    """An open video gives its frames as a player shows them, and notes any damage on the way.

    Use it in a `with` block, and go through its frames once. A frame passes these steps:
    `_packets`, `_decoded`, `_on_file_clock`, `_in_time_order`, `timeline.on_player_clock` and
    `_tracking_damage`.

    Args:
        path: The video file.
        hardware: The device that is to decode the pictures; None for software.
        check: Called for every packet. It may raise, to stop the decoding.
        source_fps: The frame rate of a raw stream that states none. Other files ignore it.

    Attributes:
        duration_seconds: The end of the latest frame, and so in the end the video's length.
        damage: Where the video is damaged, in words, or None. It is final after the last frame.
        lead_seconds: The time from 0 to the first frame, known once that frame has been given.

    Raises:
        MissingRateError: If it is a raw stream with no rate, and `source_fps` is None.
        VideoError: If the file cannot be opened. Its frames may raise this too.
    """

    def __init__(
        self,
        path: Path,
        hardware: HWAccel | None = None,
        check: StopCheck = never_stop,
        source_fps: Fraction | None = None,
    ) -> None:
        self._path = path
        self._check = check
        self._source_fps = source_fps
        self._open(hardware)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._container.close()

    @property
    def stated_seconds(self) -> float | None:
        """The length in the header, which may be missing or wrong."""
        return stated_seconds(self._container, self._stream)

    @property
    def stated_fps(self) -> float | None:
        """The average number of stored frames a second, by the header, if that is known."""
        fps = self._source_fps or self._stream.average_rate
        return float(fps) if fps else None

    def timed_frames(self, size: FrameSize) -> Iterator[TimedFrame]:
        """Yield every stored frame once, with its time on screen by a player's clock."""
        frames = self._in_time_order(FrameRenderer(size))
        return self._tracking_damage(
            timeline.on_player_clock(frames, self._zero_seconds, self.clock.last_frame_seconds)
        )

    def frames(self, fps: Fraction, size: FrameSize) -> Iterator[DecodedFrame]:
        """Yield the frame on screen at 0, 1 / fps, 2 / fps and so on, by a player's clock."""
        return timeline.resample(self.timed_frames(size), fps)

    def needed_frames(
        self, fps: Fraction, size: FrameSize, needed: NeededFrames
    ) -> Iterator[tuple[range, TimedFrame]]:
        """Yield what `frames_on_grid` does, from where `needed` says that decoding starts.

        A subclass may leave out the pictures that no needed frame shows, but never the last.
        """
        if needed.guesses_start:
            return self.frames_from_guess(fps, size, needed.first_frame)
        return self.frames_on_grid(fps, size, needed.resume_point)

    def frames_on_grid(
        self, fps: Fraction, size: FrameSize, resume_point: ResumePoint | None = None
    ) -> Iterator[tuple[range, TimedFrame]]:
        """Yield each frame that is on screen at some time k / fps once, after those numbers k.

        The frames start at `resume_point` if a seek finds its frame again, and otherwise at 0.
        """
        if resume_point is not None:
            remaining = self._seek_to(resume_point, size)
            if remaining is not None:
                return timeline.on_grid(self._tracking_damage(remaining), fps, resume_point.frame)
            self._rewind()
        return timeline.on_grid(self.timed_frames(size), fps)

    def frames_from_guess(
        self, fps: Fraction, size: FrameSize, grid_frame: int
    ) -> Iterator[tuple[range, TimedFrame]]:
        """Yield what `frames_on_grid` does from one frame on, without decoding the earlier ones.

        That is a guess, which takes the file's clock to have run steadily, and the frame to be
        undamaged. It is right if a pass from the start makes the same resume point at that frame.

        Raises:
            VideoError: If a seek does not reach that frame.
        """
        renderer = FrameRenderer(size)
        first = next(self._in_time_order(renderer), None)  # which sets the shape of all the others
        time_base = self._stream.time_base
        if first is not None and first.frame.source.pts is not None and time_base is not None:
            zero_seconds = self._zero_seconds(first.start_seconds)
            for frames in self._run_ups_to(grid_frame / fps, zero_seconds, renderer):
                for timed in itertools.islice(frames, _MOST_RUN_UP_FRAMES):
                    shown_from = timeline.grid_frame_from(timed.start_seconds, fps)
                    if shown_from > grid_frame:
                        break
                    if timeline.grid_frame_from(timed.end_seconds, fps) > grid_frame:
                        timed.frame.is_damaged = False
                        remaining = self._tracking_damage(itertools.chain([timed], frames))
                        return timeline.on_grid(remaining, fps, shown_from)
        raise VideoError(f"a seek does not reach {float(grid_frame / fps):.1f} s")

    def resume_point(self, grid_frame: int, timed: TimedFrame) -> ResumePoint:
        """Make a resume point at the frame that `frames_on_grid` has just given."""
        return ResumePoint(
            frame=grid_frame,
            start_seconds=timed.start_seconds,
            pts=timed.frame.source.pts,
            identity=_identity(timed),
            damage=copy.deepcopy(self._damage_so_far),
        )

    def _open(self, hardware: HWAccel | None = None) -> None:
        self._container = open_container(self._path, hardware)
        self._format = format_name(self._container)
        try:
            self._check_format()
            self._stream = main_video_stream(self._container)
            self.clock = Clock(self._container, self._stream)
            if not self.clock.lacks_rate:
                self._source_fps = None
            elif self._source_fps is None:
                raise MissingRateError(
                    "it states no frame rate; give --source-fps, the rate that it was recorded at"
                )
        except VideoError:
            self._container.close()
            raise
        self.lead_seconds = Fraction(0)
        self.duration_seconds = 0.0
        self.damage: str | None = None
        self._damage_so_far = Damage()
        self._damaged_since_last_frame = False
        self._position_bytes_by_pts: dict[int | None, int | None] = {}  # of the latest packets
        self._read_to_ticks_by_stream: dict[int, int] = {}

    def _check_format(self) -> None:
        """Let a subclass refuse `self._format` with a VideoError, before anything else is asked."""

    def _rewind(self) -> None:
        self._container.close()
        self._open()

    def _seek(self, pts: int) -> None:
        self._container.seek(pts, stream=self._stream)

    def _packets(self) -> Iterator["av.Packet[av.VideoStream] | None"]:
        """Yield the video stream's packets, and then None, which drains the decoder."""
        losses = LossDetector(self._path, self._format, self._stream)
        try:
            for packet in losses.read_ahead(self._container.demux()):
                self._check()
                is_corrupt = packet.is_corrupt and self._format not in BROADCAST_FORMATS
                if losses.lost_before(packet) or is_corrupt:
                    self._note_damage()
                stream_index, end_ticks = packet.stream_index, packet_end_ticks(packet) or 0
                if end_ticks > self._read_to_ticks_by_stream.get(stream_index, 0):
                    self._read_to_ticks_by_stream[stream_index] = end_ticks
                if packet.size and stream_index == self._stream.index:
                    self._remember_position(packet)
                    yield packet
        except av.FFmpegError as error:
            if isinstance(error, OSError):  # the disk failed, which says nothing of the video
                raise VideoError(f"reading failed ({error.strerror}); try again") from error
            self._note_damage()
        yield None

    def _remember_position(self, packet: "av.Packet[av.VideoStream]") -> None:
        positions = self._position_bytes_by_pts
        positions.pop(packet.pts, None)  # After a seek, it is among the latest again.
        positions[packet.pts] = packet.pos
        if len(positions) > _REMEMBERED_PACKETS:
            oldest_pts = next(iter(positions))
            del positions[oldest_pts]

    def _decoded(self) -> Iterator[av.VideoFrame]:
        """Yield every frame that can be decoded. Damage is noted and passed over."""
        return self._decode(self._packets())

    def _decode(
        self, packets: Iterable["av.Packet[av.VideoStream] | None"]
    ) -> Iterator[av.VideoFrame]:
        # A broadcast capture starts anywhere, so its first packets need not decode.
        errors_count = self._format not in BROADCAST_FORMATS
        for packet in packets:
            try:
                frames = self._stream.codec_context.decode(packet)
            except av.FFmpegError:
                if errors_count:
                    self._note_damage()
                continue
            for frame in frames:
                if not frame.is_corrupt:
                    errors_count = True
                elif errors_count:
                    self._note_damage()
                yield frame

    def _note_damage(self) -> None:
        self._damaged_since_last_frame = True
        self.damage = self.damage or "damaged"  # the next frame's time will tell where

    def _on_file_clock(self, renderer: FrameRenderer) -> Iterator[TimedFrame]:
        """Yield the decoded frames with the times and lengths that the file states for them."""
        codec = self._stream.codec_context
        period_seconds = self.clock.period_seconds
        time_base = self._stream.time_base or period_seconds
        # A pixel aspect set by the container overrides the codec's, which can change midway.
        container_aspect = self._stream.sample_aspect_ratio
        if container_aspect == codec.sample_aspect_ratio:
            container_aspect = None
        length_of = functools.lru_cache(lambda ticks: ticks * time_base)  # Most frames share one.
        timed = None
        for frame in self._decoded():
            if self._source_fps or frame.pts is None:
                start_seconds = timed.end_seconds if timed else Fraction(0)
            else:
                start_seconds = time_base * frame.pts
            if self._source_fps:
                length_seconds = 1 / self._source_fps
            else:
                length_seconds = length_of(frame.duration) if frame.duration > 0 else period_seconds

            pixel_aspect = container_aspect or codec.sample_aspect_ratio or Fraction(1)
            decoded = renderer.prepare(frame, pixel_aspect)
            decoded.position_bytes = self._position_bytes_by_pts.get(frame.pts)
            decoded.is_damaged = self._damaged_since_last_frame
            self._damaged_since_last_frame = False
            timed = Timed(decoded, start_seconds, length_seconds)
            yield timed

    def _in_time_order(self, renderer: FrameRenderer) -> Iterator[TimedFrame]:
        frames = self._on_file_clock(renderer)
        if self._format in DECODING_ORDER_FORMATS:
            return timeline.sort_times(frames, MAX_REORDER_FRAMES)
        return frames

    def _zero_seconds(self, first_frame_seconds: Fraction) -> Fraction:
        zero_seconds = self.clock.zero_seconds(first_frame_seconds)
        self.lead_seconds = first_frame_seconds - zero_seconds
        return zero_seconds

    def _tracking_damage(self, frames: Iterator[TimedFrame]) -> Iterator[TimedFrame]:
        """Pass the frames on, and keep `duration_seconds` and `damage` up to date."""
        previous = None
        for timed in frames:
            self.duration_seconds = float(timed.end_seconds)
            if timed.frame.is_damaged or self._damage_so_far.spreading:
                # The frame before a fault is the one that is held while others are missing.
                first_affected = previous if previous and timed.frame.is_damaged else timed
                self._damage_so_far.add_frame(
                    float(first_affected.start_seconds),
                    self.duration_seconds,
                    is_damaged=timed.frame.is_damaged,
                    is_key_frame=bool(timed.frame.source.key_frame),
                )
                self.damage = str(self._damage_so_far) or self.damage
            previous = timed
            yield timed
        if previous is None:
            raise VideoError(NO_FRAMES_MESSAGE)
        self.damage = self._final_damage(last=previous)

    def _final_damage(self, last: TimedFrame) -> str | None:
        self._damage_so_far.add_frame(
            float(last.start_seconds),
            self.duration_seconds,
            is_damaged=self._damaged_since_last_frame,
            is_key_frame=True,
        )
        faults = []
        if self._damage_so_far.gaps:
            faults.append(str(self._damage_so_far))
        if self._is_cut_short(last.length_seconds):
            faults.append(
                f"cut short at {self.duration_seconds:.1f} s of {self.stated_seconds:.1f} s"
            )
        if faults and self._format == "avi":  # whose only other clock is the count of frames
            faults.append("if its index was lost too, times after a gap are early")
        return "; ".join(faults) or None

    def _is_cut_short(self, last_frame_seconds: Fraction = Fraction(0)) -> bool:
        """Tell, once all packets have been read, whether the header promises more."""
        # Only picture and sound count: a timecode track or a subtitle can span the file at once.
        read_to_seconds = max(
            self._read_to_ticks_by_stream.get(stream.index, 0) * (stream.time_base or 0)
            for stream in (*self._container.streams.video, *self._container.streams.audio)
        )
        reached_seconds = read_to_seconds + _LENGTH_SLACK_SECONDS + last_frame_seconds
        return reached_seconds < promised_seconds(self._container, self._stream)

    def _run_ups_to(
        self, seconds: Fraction, zero_seconds: Fraction, renderer: FrameRenderer
    ) -> Iterator[Iterator[TimedFrame]]:
        """Seek ever further before a time, and after each seek yield the frames from there on.

        That time and the frames' are counted from `zero_seconds` on the file's clock.
        """
        time_base = self._stream.time_base
        assert time_base is not None
        for run_up_seconds in _RUN_UPS_SECONDS:
            pts = round((zero_seconds + seconds - run_up_seconds) / time_base)
            try:
                self._seek(max(pts, self._stream.start_time or 0))
            except av.FFmpegError:
                continue
            frames = self._in_time_order(renderer)
            if first := next(frames, None):
                from_first = timeline.on_player_clock(
                    itertools.chain([first], frames),
                    last_length_seconds=self.clock.last_frame_seconds,
                )
                yield timeline.shifted(from_first, first.start_seconds - zero_seconds)

    def _seek_to(self, point: ResumePoint, size: FrameSize) -> Iterator[TimedFrame] | None:
        """Return the frames from a resume point on, or None if its frame is not found again.

        With some codecs a seek lands on a wrong frame, so the frame itself is compared.
        """
        time_base = self._stream.time_base
        if point.pts is None or time_base is None:
            return None
        renderer = FrameRenderer(size)
        next(self._on_file_clock(renderer))  # the first frame sets the shape of all the others
        last_pts = point.pts + _RUN_UPS_SECONDS[0] / time_base
        for frames in self._run_ups_to(point.pts * time_base, Fraction(0), renderer):
            for timed in frames:
                pts = timed.frame.source.pts
                if pts == point.pts and _identity(timed) == point.identity:
                    self._damage_so_far = copy.deepcopy(point.damage)
                    timed.frame.is_damaged = point.damage.spreading
                    shift_seconds = point.start_seconds - timed.start_seconds
                    return timeline.shifted(itertools.chain([timed], frames), shift_seconds)
                if pts is None or pts > last_pts:
                    break
        return None


def _identity(timed: TimedFrame) -> tuple[int | None, str, int]:
    return timed.frame.position_bytes, str(timed.length_seconds), zlib.crc32(timed.frame.rgb.data)
