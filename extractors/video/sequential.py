"""Decodes one video from start to end with PyAV, with a few frames in memory at a time."""

import functools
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
_REMEMBERED_PACKETS = MAX_PACKETS_AHEAD + 64


class SequentialVideo:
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

    @property
    def source_fps(self) -> Fraction | None:
        """The frame rate that was given, if the video states none and so needs it."""
        return self._source_fps

    def last_frame_misstates_its_length(self) -> bool:
        """Tell whether the track's end overrules the last frame's length. This ends the frames."""
        return self.clock.last_frame_misstates_its_length()

    def timed_frames(self, size: FrameSize) -> Iterator[TimedFrame]:
        """Yield every stored frame once, with its time on screen by a player's clock."""
        frames = self._in_time_order(FrameRenderer(size))
        return self._tracking_damage(
            timeline.on_player_clock(frames, self._zero_seconds, self.clock.last_frame_seconds)
        )

    def frames(self, fps: Fraction, size: FrameSize) -> Iterator[DecodedFrame]:
        """Yield the frame on screen at 0, 1 / fps, 2 / fps and so on, by a player's clock."""
        return timeline.resample(self.timed_frames(size), fps)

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
