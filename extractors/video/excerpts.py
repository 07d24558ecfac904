"""Parts of a video for people to look at: stills, clips, and a copy that a browser can play."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from fractions import Fraction
from typing import BinaryIO

import av

from extractors.video.clock import NEGLIGIBLE_SECONDS
from extractors.video.decoder import CONTAINER_OPTIONS, Video
from extractors.video.encoder import encoding
from extractors.video.errors import VideoError
from extractors.video.footage import Size
from extractors.video.picture import Picture, Screen
from extractors.video.pixels import Pixels
from extractors.video.timeline import Timed

_INDEXED = ("mov", "matroska", "flv", "mxf")  # their times are unique, and a seek finds them
_BROWSER_CODECS = {
    ".mp4": ("h264", "vp9", "av1"),
    ".m4v": ("h264",),
    ".webm": ("vp8", "vp9", "av1"),
}
_PREVIEW_FPS, _PREVIEW_PX, _PREVIEW_CRF = Fraction(12), 240, 30


def _as_shown(height: Fraction, width: Fraction) -> tuple[int, int]:
    return round(height), round(width)


class Excerpts(Video):
    _origin_seconds: Fraction | None = None  # of time 0, on the file's own clock

    @property
    def plays_in_browsers(self) -> bool:
        """Whether a browser can play the file itself, and on our clock."""
        codec = self._stream.codec_context
        return (
            self._format in ("mov", "matroska")
            and codec.codec.canonical_name in _BROWSER_CODECS.get(self._path.suffix.lower(), ())
            and codec.pix_fmt in ("yuv420p", "yuvj420p")
            and len(self._container.streams.video) == 1
            and abs(self._origin()) < NEGLIGIBLE_SECONDS
        )

    def _origin(self) -> Fraction:
        if self._origin_seconds is None:
            if (first := next(self._sorted(Screen(16)), None)) is None:
                raise VideoError("none of its frames can be decoded; copy or export it again")
            self._origin_seconds = self.clock.zero_seconds(first.start_seconds)
        return self._origin_seconds

    def _from(self, seconds: float, size: Size) -> Iterator[Timed[Picture]]:
        """The frames from the key frame before a time, or else from the start."""
        origin, time_base = self._origin(), self._stream.time_base
        if self._format in _INDEXED and time_base:
            try:
                self._seek(int((origin + Fraction(seconds)) / time_base))
                frames = self._after_seek(Screen(size))
                first = next(frames)
                shift = (first.frame.source.pts or 0) * time_base - origin
                if shift <= seconds:
                    every = itertools.chain([first], frames)
                    return (replace(own, start_seconds=own.start_seconds + shift) for own in every)
            except (av.FFmpegError, StopIteration):
                pass
        self._rewind()
        return self.shown(size)

    def stills(self, times: Sequence[float], size: Size, slack_seconds: float) -> list[Pixels]:
        """One for each time in the video, or for up to `slack_seconds` before it."""
        found = (
            next(
                (own for own in self._from(time, size) if own.end_seconds > time - slack_seconds),
                None,
            )
            for time in times
        )
        return [own.frame.rgb for own in found if own]

    def cut(self, start: float, end: float, file: BinaryIO) -> None:
        """Exact to the frame, at full size and with sound."""
        later = (own for own in self._from(start, _as_shown) if own.end_seconds > start + 1e-6)
        if (first := next(later, None)) is None:
            raise VideoError(f"it ends before {start:g} s")
        with encoding(file, first.frame.rgb.shape) as encoder:
            origin = float(self._origin())
            try:
                encoder.take_sound(self._path, CONTAINER_OPTIONS, origin + start, origin + end)
            except av.FFmpegError as error:
                if isinstance(error, OSError):
                    raise
                raise VideoError(f"its sound cannot be read ({error.strerror})") from error
            for own in itertools.chain([first], later):
                if own.start_seconds >= end - 1e-6:
                    break
                shown = max(float(own.start_seconds), start), min(float(own.end_seconds), end)
                encoder.show(own.frame.rgb, shown[0] - start, shown[1] - start)

    def preview(self, file: BinaryIO) -> None:
        """Small and silent."""
        self._rewind()
        pictures = self.pictures(_PREVIEW_FPS, _PREVIEW_PX)
        first = next(pictures)
        with encoding(file, first.rgb.shape, _PREVIEW_CRF) as encoder:
            for tick, picture in enumerate(itertools.chain([first], pictures)):
                encoder.show(
                    picture.rgb, float(tick / _PREVIEW_FPS), float((tick + 1) / _PREVIEW_FPS)
                )
