"""Makes parts of a video for people to look at: stills, clips, and a copy for browsers."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import suppress
from fractions import Fraction
from functools import cached_property
from typing import BinaryIO

import av
import numpy as np
from av.container import InputContainer

from extractors.video import timeline
from extractors.video.clock import NEGLIGIBLE_SECONDS
from extractors.video.container import open_container
from extractors.video.decoder import Video
from extractors.video.encoder import SOUND_HZ, Encoder, encoding
from extractors.video.interface import FrameSize, VideoError
from extractors.video.pixels import Pixels
from extractors.video.rendering import FrameRenderer
from extractors.video.sequential import NO_FRAMES_MESSAGE, TimedFrame

_INDEXED_FORMATS = ("mov", "matroska", "flv", "mxf")  # their times are unique, and seeks find them
_BROWSER_CODECS_BY_SUFFIX = {
    ".mp4": ("h264", "vp9", "av1"),
    ".m4v": ("h264",),
    ".webm": ("vp8", "vp9", "av1"),
}
_PREVIEW_FPS = Fraction(12)
_PREVIEW_SHORT_SIDE_PX = 240
_PREVIEW_CRF = 30
_ROUNDING_SECONDS = 1e-6  # a frame that overlaps a clip by less is not part of it
_SOUND_RUN_UP_SECONDS = 1


class SeekableVideo(Video):
    """This is a video that gives excerpts from any time, on the clock that extraction uses."""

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
            for timed in self._frames_from(seconds, size):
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
            self._frames_from(start_seconds, _full_size),
        )
        first = next(frames, None)
        if first is None:
            raise VideoError(f"it ends before {start_seconds:g} s")
        with encoding(file, first.frame.rgb.shape) as encoder:
            self._copy_sound(encoder, start_seconds, end_seconds)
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

    @cached_property
    def _origin_seconds(self) -> Fraction:
        """A player's time 0 on the file's clock. It is read before any seek."""
        first = next(self._in_time_order(FrameRenderer(_full_size)), None)
        if first is None:
            raise VideoError(NO_FRAMES_MESSAGE)
        return self.clock.zero_seconds(first.start_seconds)

    def _frames_from(self, seconds: float, size: FrameSize) -> Iterator[TimedFrame]:
        """Return the frames from the key frame before a time or, failing that, from the start."""
        origin_seconds = self._origin_seconds
        time_base = self._stream.time_base
        if self._format in _INDEXED_FORMATS and time_base:
            with suppress(av.FFmpegError, StopIteration):
                self._seek(int((origin_seconds + Fraction(seconds)) / time_base))
                frames = self._frames_after_seek(FrameRenderer(size))
                first = next(frames)
                first_seconds = (first.frame.source.pts or 0) * time_base - origin_seconds
                if first_seconds <= seconds:
                    return timeline.shifted(itertools.chain([first], frames), first_seconds)
        self._rewind()
        return self.timed_frames(size)

    def _frames_after_seek(self, renderer: FrameRenderer) -> Iterator[TimedFrame]:
        """Yield the frames from the reading position on, with the first of them at time 0."""
        return timeline.on_player_clock(
            self._in_time_order(renderer), last_length_seconds=self.clock.last_frame_seconds
        )

    def _copy_sound(self, encoder: Encoder, start_seconds: float, end_seconds: float) -> None:
        origin_seconds = float(self._origin_seconds)
        stretch = origin_seconds + start_seconds, origin_seconds + end_seconds
        try:
            with open_container(self._path) as container:
                tracks = container.streams.audio
                if tracks and tracks[0].codec_context is not None:
                    encoder.add_sound(_sound_between(container, *stretch))
        except av.FFmpegError as error:
            raise VideoError(f"its sound cannot be read ({error.strerror})") from error


def _full_size(height_px: Fraction, width_px: Fraction) -> tuple[int, int]:
    return round(height_px), round(width_px)


def _sound_between(
    container: InputContainer, start_seconds: float, end_seconds: float
) -> Iterator[av.AudioFrame]:
    """Yield a stretch of the first sound track, by the file's clock, as stereo that starts at 0."""
    resampler = av.AudioResampler("fltp", "stereo", SOUND_HZ)
    container.seek(max(round((start_seconds - _SOUND_RUN_UP_SECONDS) * av.time_base), 0))
    length_samples = (end_seconds - start_seconds) * SOUND_HZ
    written_to = 0  # like `position`, in samples from the start of the stretch
    for frame in itertools.chain.from_iterable(map(resampler.resample, container.decode(audio=0))):
        position = written_to
        if frame.time is not None:
            position = round((frame.time - start_seconds) * SOUND_HZ)
        if position >= length_samples:
            return
        kept = slice(max(written_to - position, 0), round(length_samples) - position)
        samples = np.ascontiguousarray(frame.to_ndarray()[:, kept], np.float32)  # (2, N)
        if samples.size:
            piece = av.AudioFrame.from_ndarray(samples, "fltp", "stereo")
            piece.sample_rate = SOUND_HZ
            piece.pts = max(position, written_to)
            written_to = piece.pts + piece.samples
            yield piece
