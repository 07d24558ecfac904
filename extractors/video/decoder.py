"""Opens a video for decoding, from its start or from a frame at which earlier work stopped."""

import copy
import itertools
import zlib
from collections.abc import Iterator
from fractions import Fraction

import av

from extractors.video import timeline
from extractors.video.interface import (
    FrameSize,
    NeededFrames,
    ResumePoint,
    VideoError,
)
from extractors.video.rendering import FrameRenderer
from extractors.video.sequential import SequentialVideo, TimedFrame

# So much is decoded before a resume point, for the decoder and the clock to settle. The second is
# tried next, as a broadcast's seek goes on to the next key frame, which may be far.
_RUN_UPS_SECONDS = (2, 16)
_MOST_RUN_UP_FRAMES = 2000  # with fewer key frames than one in so many, a guess does not pay


class Video(SequentialVideo):
    """This video can also start midway, and then gives the frames that a whole pass gives there.

    The arguments, attributes and errors are those of `SequentialVideo`.
    """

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

    def _rewind(self) -> None:
        self._container.close()
        self._open()

    def _seek(self, pts: int) -> None:
        self._container.seek(pts, stream=self._stream)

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
