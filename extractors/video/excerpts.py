"""Makes parts of a video for people to look at: stills, clips, and a copy for browsers."""

import itertools
from collections.abc import Iterator, Sequence
from fractions import Fraction
from functools import cached_property
from typing import BinaryIO

import av
from av.container import InputContainer

from extractors.video.clock import NEGLIGIBLE_SECONDS
from extractors.video.container import open_container
from extractors.video.encoder import encoding
from extractors.video.interface import FrameSize, VideoError
from extractors.video.pixels import Pixels
from extractors.video.seeking import SeekingVideo
from extractors.video.sound import RUN_UP_SECONDS, has_sound, sound_between

_BROWSER_CODECS_BY_SUFFIX = {
    ".mp4": ("h264", "vp9", "av1"),
    ".m4v": ("h264",),
    ".webm": ("vp8", "vp9", "av1"),
}
_PREVIEW_FPS = Fraction(12)
_PREVIEW_SHORT_SIDE_PX = 240
_PREVIEW_CRF = 30
_ROUNDING_SECONDS = 1e-6  # a frame that overlaps a clip by less is not part of it


class SeekableVideo(SeekingVideo):
    """This is a video that gives excerpts from any time, on the clock that extraction uses."""

    def __exit__(self, *exception: object) -> None:
        super().__exit__(*exception)
        if "_sound_container" in vars(self):
            self._sound_container.close()

    def plays_in_browsers(self) -> bool:
        """Tell whether a browser can play the file itself, and would show the same times."""
        codec = self._stream.codec_context
        browser_codecs = _BROWSER_CODECS_BY_SUFFIX.get(self._path.suffix.lower(), ())
        return (
            self._format in ("mov", "matroska")
            and codec.codec.canonical_name in browser_codecs
            and codec.pix_fmt in ("yuv420p", "yuvj420p")
            and len(self._container.streams.video) == 1
            and abs(self._origin_seconds) < NEGLIGIBLE_SECONDS
        )

    def stills(
        self, times_seconds: Sequence[float], size: FrameSize, slack_seconds: float
    ) -> list[Pixels]:
        """Return a frame, uint8 (H, W, 3), for each of the times that lie within the video.

        A frame may come from up to `slack_seconds` before its time, which saves decoding.
        """
        stills = []
        for seconds in times_seconds:
            for timed in self.frames_from(seconds, size):
                if timed.end_seconds > seconds - slack_seconds:
                    stills.append(timed.frame.rgb)
                    break
        return stills

    def write_clip(self, file: BinaryIO, start_seconds: float, end_seconds: float) -> None:
        """Write a stretch as an MP4 that is exact to the frame, at full size and with sound.

        Raises:
            VideoError: If the video ends before `start_seconds`, or cannot be read.
        """
        frames = itertools.dropwhile(
            lambda timed: timed.end_seconds <= start_seconds + _ROUNDING_SECONDS,
            self.frames_from(start_seconds, _full_size),
        )
        first = next(frames, None)
        if first is None:
            raise VideoError(f"it ends before {start_seconds:g} s")
        with encoding(file, first.frame.rgb.shape) as encoder:
            if self._has_sound:
                try:
                    encoder.add_sound(self._sound(start_seconds, end_seconds))
                except av.FFmpegError as error:
                    raise VideoError(f"its sound cannot be read ({error.strerror})") from error
            for timed in itertools.chain([first], frames):
                if timed.start_seconds >= end_seconds - _ROUNDING_SECONDS:
                    break
                appears = max(float(timed.start_seconds), start_seconds)
                leaves = min(float(timed.end_seconds), end_seconds)
                encoder.show(timed.frame.rgb, appears - start_seconds, leaves - start_seconds)

    def write_preview(self, file: BinaryIO) -> None:
        """Write a small, silent copy of the whole video, as an MP4 that any browser plays."""
        self._rewind()
        frames = self.frames(_PREVIEW_FPS, _PREVIEW_SHORT_SIDE_PX)
        first = next(frames)
        with encoding(file, first.rgb.shape, _PREVIEW_CRF) as encoder:
            for index, frame in enumerate(itertools.chain([first], frames)):
                appears, leaves = index / _PREVIEW_FPS, (index + 1) / _PREVIEW_FPS
                encoder.show(frame.rgb, float(appears), float(leaves))

    @property
    def _has_sound(self) -> bool:
        return has_sound(self._container)

    @cached_property
    def _sound_container(self) -> InputContainer:
        """The file once more, since its sound is read at another pace than its picture."""
        return open_container(self._path)

    def _sound(self, start_seconds: float, end_seconds: float) -> Iterator[av.AudioFrame]:
        """Return a stretch's sound as `sound_between` does, once `frames_from` has got there."""
        runs = (run for run in reversed(self.survey.runs) if run.start_seconds <= start_seconds)
        run = next(runs, self.survey.runs[0])
        file_seconds = run.origin_seconds + Fraction(start_seconds)
        self._move(self._sound_container, run, file_seconds - RUN_UP_SECONDS)
        from_seconds = float(file_seconds)
        to_seconds = from_seconds + end_seconds - start_seconds
        return sound_between(self._sound_container, from_seconds, to_seconds)


def _full_size(height_px: Fraction, width_px: Fraction) -> tuple[int, int]:
    return round(height_px), round(width_px)
