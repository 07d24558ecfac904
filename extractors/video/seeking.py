"""Starts decoding at any time of a video, with the times that a pass from its start would give."""

import bisect
import itertools
import math
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from fractions import Fraction
from functools import cached_property
from pathlib import Path
from typing import TypeAlias

import av
from av.container import InputContainer

from extractors.video import timeline
from extractors.video.container import BROADCAST_FORMATS, DECODING_ORDER_FORMATS
from extractors.video.decoder import Video
from extractors.video.interface import FrameSize, StopCheck, VideoError, never_stop
from extractors.video.losses import frames_early
from extractors.video.playback import ClockRun, ClockSurvey
from extractors.video.rendering import FrameRenderer
from extractors.video.sequential import NO_FRAMES_MESSAGE, TimedFrame
from extractors.video.stamps import TICKS_PER_SECOND, Stamps

Packet: TypeAlias = "av.Packet[av.VideoStream] | None"  # None drains the decoder

# These have one clock from start to end, and FFmpeg's seeks find its times.
_STEADY_FORMATS = ("mov", "matroska", "flv", "mxf", "avi", "asf", "nut", "ivf", "yuv4mpegpipe")
# A key frame is looked for from so long before a time until so long before it, ever further back.
_RUN_UPS_SECONDS = ((0, 0), (3, 0), (16, 2), (128, 12), (1024, 100))
_BROADCAST_SETTLING_SECONDS = 1  # the first packets after a seek may get their neighbours' times
_REORDERED_FRAMES = 4  # with no stored presentation times, so many after a seek may be early
_MOST_HELD_PACKETS = 1000
_CHEAPER_THAN_A_SEEK_SECONDS = 1
_SURVEY_MARGIN_SECONDS = 2
_ANY_SIDE_PX = 16  # the size of frames that nobody looks at


class SeekingVideo(Video):
    """This video gives its frames from any time, on the clock that extraction uses.

    The clock of an MPEG transport or program stream may restart, so such a file is surveyed up to
    the time that is asked for. A raw stream has no clock, and is decoded from its start.

    Args:
        path: The video file.
        check: Called often. It may raise, to stop the work.
        source_fps: The frame rate of a raw stream that states none.
        survey: What is known of this file's clock already. It is added to.
    """

    def __init__(
        self,
        path: Path,
        check: StopCheck = never_stop,
        source_fps: Fraction | None = None,
        survey: ClockSurvey | None = None,
    ) -> None:
        super().__init__(path, check=check, source_fps=source_fps)
        self.survey = survey or ClockSurvey()
        self._sought_packets: Iterator[Packet] | None = None
        # The frame that `frames_from` gave last, those after it, and their size.
        self._latest: tuple[TimedFrame, Iterator[TimedFrame], FrameSize] | None = None
        with ExitStack() as closing:
            closing.enter_context(self)
            first = next(self._in_time_order(FrameRenderer(_ANY_SIDE_PX)), None)
            if first is None:
                raise VideoError(NO_FRAMES_MESSAGE)
            closing.pop_all()
        # These are on the file's clock: the first frame's time, and a player's time 0.
        self._first_seconds = first.start_seconds
        self._origin_seconds = self.clock.zero_seconds(first.start_seconds)

    def frames_from(self, seconds: float, size: FrameSize) -> Iterator[TimedFrame]:
        """Yield the frames from one that starts no later than a time, at least the video's last.

        If the time lies just ahead of the frame that was given last, decoding simply goes on.
        """
        latest, self._latest = self._latest, None
        reach_seconds = _CHEAPER_THAN_A_SEEK_SECONDS if self._can_seek else math.inf
        if (
            latest
            and latest[2] == size
            and (latest[0].start_seconds <= seconds < latest[0].end_seconds + reach_seconds)
        ):
            timed, frames = latest[:2]
        else:
            frames = self._frames_in(self._runs_to(Fraction(seconds)), Fraction(seconds), size)
            timed = next(frames)
        while True:
            self._latest = timed, frames, size
            yield timed
            self._latest = None  # should the next one fail, or the work be stopped
            if (following := next(frames, None)) is None:
                self._latest = timed, frames, size
                return
            timed = following

    @property
    def _can_seek(self) -> bool:
        return self._format in _STEADY_FORMATS + BROADCAST_FORMATS and bool(self._stream.time_base)

    @cached_property
    def _stamps(self) -> Stamps:
        start_ticks = (self._container.start_time or 0) * TICKS_PER_SECOND // av.time_base
        return Stamps(self._path, start_ticks)

    def _decoded(self) -> Iterator[av.VideoFrame]:
        packets, self._sought_packets = self._sought_packets, None
        return self._decode(packets or self._packets())

    def _frames_in(
        self, runs: list[ClockRun], seconds: Fraction, size: FrameSize
    ) -> Iterator[TimedFrame]:
        """Return the frames from the last key frame before a time that lies in one of the runs."""
        for run in reversed(runs if self._can_seek else []):
            if self._format in BROADCAST_FORMATS:
                seconds = min(seconds, self._last_stamp_seconds(run))
            for run_up_seconds in _RUN_UPS_SECONDS:
                with suppress(av.FFmpegError):
                    if frames := self._try_seek(run, seconds, run_up_seconds, size):
                        return frames
                if seconds - run_up_seconds[1] <= run.start_seconds:
                    break
        self._rewind()
        return self.timed_frames(size)

    def _try_seek(
        self, run: ClockRun, seconds: Fraction, run_up_seconds: tuple[int, int], size: FrameSize
    ) -> Iterator[TimedFrame] | None:
        """Seek some way before a time, and return the frames if a key frame lies in between."""
        time_base, codec = self._stream.time_base, self._stream.codec_context
        assert time_base is not None
        guesses_times = self._format in DECODING_ORDER_FORMATS
        unsure_count = _REORDERED_FRAMES if guesses_times and codec.has_b_frames else 0
        file_seconds = run.origin_seconds + seconds - 2 * unsure_count * self.clock.period_seconds
        self._move(self._container, run, file_seconds - run_up_seconds[0])
        latest_pts = math.floor((file_seconds - run_up_seconds[1]) / time_base)
        packets = self._from_key_frame(latest_pts, self._end_bytes(run))
        if (key := next(packets, None)) is None:
            return None
        if self._format == "avi" and frames_early(self._stream, key):  # the seek landed in damage
            return None
        self._sought_packets = itertools.chain([key], packets)
        frames = self._in_time_order(FrameRenderer(size))
        if not guesses_times and key.pts is not None:  # those before it lack their references
            key_seconds = key.pts * time_base
            frames = itertools.dropwhile(lambda timed: timed.start_seconds < key_seconds, frames)
        first = next(frames, None)
        # A file may call a mere placeholder a key frame. Only H.264's decoder would not be fooled.
        if not first or not (first.frame.source.key_frame or codec.name == "h264"):
            return None
        settled = itertools.islice(itertools.chain([first], frames), unsure_count, None)
        first = next((timed for timed in settled if timed.frame.source.pts is not None), None)
        if first is None:
            return None
        start_seconds = first.start_seconds - run.origin_seconds
        if start_seconds > seconds:
            return None
        # The video's very first frame is shown from 0, though its time may be later.
        is_first = not run.start_bytes and first.start_seconds <= self._first_seconds
        lead_seconds = start_seconds if is_first else 0
        on_clock = timeline.on_player_clock(
            itertools.chain([first], frames),
            lambda first_seconds: first_seconds - lead_seconds,
            self.clock.last_frame_seconds,
        )
        return timeline.shifted(on_clock, start_seconds - lead_seconds)

    def _move(self, container: InputContainer, run: ClockRun, file_seconds: Fraction) -> None:
        """Move a container that has this file open to about a time on the clock of one run."""
        if self._format in BROADCAST_FORMATS:
            ticks = round((file_seconds - _BROADCAST_SETTLING_SECONDS) * TICKS_PER_SECOND)
            position = self._stamps.position_before(ticks, run.start_bytes, self._end_bytes(run))
            container.seek(position, unsupported_byte_offset=True)
        elif time_base := self._stream.time_base:
            pts = max(math.floor(file_seconds / time_base), self._stream.start_time or 0)
            container.seek(pts, stream=container.streams[self._stream.index])

    def _from_key_frame(self, latest_pts: int, end_bytes: int) -> Iterator[Packet]:
        """Pass over the packets up to the last key frame before a time and a position, undecoded.

        Nothing is yielded if there is no such key frame.
        """
        is_broadcast = self._format in BROADCAST_FORMATS
        packets, held = self._packets(), list[Packet]()
        placed_count, dts = 0, None
        for packet in packets:
            if packet is None:
                held += [None] if held else []
                break
            # In a program stream, small frames share one position and one time stamp.
            placed_count += packet.pos is not None
            if packet.dts is not None or dts is not None:
                dts = packet.dts if packet.dts is not None else (dts or 0) + (packet.duration or 0)
            pts = dts if packet.pts is None else packet.pts
            is_settled = placed_count > 2 or not is_broadcast
            is_past = is_broadcast and (packet.pos or 0) >= end_bytes
            is_in_time = pts is not None and pts <= latest_pts and not is_past
            if packet.is_keyframe and is_settled and is_in_time:
                held = [packet]
            elif held:
                held.append(packet)
            if is_past or (dts or 0) > latest_pts or len(held) > _MOST_HELD_PACKETS:
                break
        return itertools.chain(held, packets) if held else iter(())

    # A run is a part of the file in which its clock does not restart.

    def _runs_to(self, seconds: Fraction) -> list[ClockRun]:
        """Return the runs that start no later than a time. The last of them holds that time."""
        survey = self.survey
        first_run = ClockRun(0, Fraction(0), self._origin_seconds)
        survey.runs = survey.runs or [first_run]
        if self._format in BROADCAST_FORMATS and not self._is_known_to_be_steady:
            while survey.runs[-1].start_seconds <= seconds and self._survey_further(seconds):
                self._check()
        return [run for run in survey.runs if run.start_seconds <= seconds or not run.start_bytes]

    @property
    def _is_known_to_be_steady(self) -> bool:
        """Whether the length rules out a restart, which would add a second to the stamps' span."""
        longest_seconds = self.survey.longest_seconds
        if longest_seconds is None or (last_ticks := self._stamps.final_ticks) is None:
            return False
        span_seconds = Fraction(last_ticks, TICKS_PER_SECOND) - self._origin_seconds
        return 0 < longest_seconds - span_seconds < timeline.RESET_SECONDS

    def _last_stamp_seconds(self, run: ClockRun) -> Fraction:
        """Return about when a broadcast's run ends, on a player's clock."""
        ticks = self._stamps.last_ticks(run.start_bytes, self._end_bytes(run))
        if ticks is None:
            return run.start_seconds
        return max(Fraction(ticks, TICKS_PER_SECOND) - run.origin_seconds, run.start_seconds)

    def _end_bytes(self, run: ClockRun) -> int:
        """Return how far a broadcast's run is known to reach."""
        if self._format not in BROADCAST_FORMATS:
            return 0
        if self._is_known_to_be_steady:
            return self._stamps.size_bytes
        steps = self.survey.steps_back_bytes
        following = bisect.bisect(steps, run.start_bytes)
        return steps[following] if following < len(steps) else self.survey.read_to_bytes

    def _survey_further(self, seconds: Fraction) -> bool:
        """Learn more of the last run or of the next, unless enough is known to reach a time."""
        survey, run = self.survey, self.survey.runs[-1]
        if self._end_bytes(run) < survey.read_to_bytes:
            if following := self._run_after(run):
                survey.runs.append(following)
                # A run's end is looked up in what has been read, so that must hold its start.
                while survey.read_to_bytes <= following.start_bytes:
                    self._stamps.survey_further(survey)
            return following is not None
        needed_ticks = (run.origin_seconds + seconds + _SURVEY_MARGIN_SECONDS) * TICKS_PER_SECOND
        has_reached = min(survey.latest_ticks, default=-math.inf) > needed_ticks
        if has_reached or survey.read_to_bytes >= self._stamps.size_bytes:
            return False
        self._stamps.survey_further(survey)
        return True

    def _run_after(self, run: ClockRun) -> ClockRun | None:
        """Decode across the step back that ends a run, and see how the clock goes on."""
        end_bytes, time_base = self._end_bytes(run), self._stream.time_base or 0
        self._latest = None

        def origin_seconds(timed: TimedFrame) -> Fraction:
            return (timed.frame.source.pts or 0) * time_base - timed.start_seconds

        frames = self._frames_in(self.survey.runs, self._last_stamp_seconds(run), _ANY_SIDE_PX)
        stamped = (timed for timed in frames if timed.frame.source.pts is not None)
        for timed, following in itertools.pairwise(stamped):
            position, origin = timed.frame.position_bytes or 0, origin_seconds(timed)
            if position >= end_bytes and origin == origin_seconds(following):
                return ClockRun(position, timed.start_seconds, origin)
        return None
