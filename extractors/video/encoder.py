"""Writes H.264 in MP4, as any player or browser takes it."""

from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import BinaryIO

import av
import numpy as np
from av.video.reformatter import ColorRange, Colorspace

from extractors.video.pixels import Pixels

_CLOCK_SECONDS = Fraction(1, 90_000)
_SOUND_HZ = 48_000


class Encoder:
    def __init__(
        self, container: av.container.OutputContainer, shape: tuple[int, ...], crf: int
    ) -> None:
        self._container, self._shape = container, shape
        options = {"crf": str(crf), "preset": "veryfast", "g": "50"}
        self._stream = stream = container.add_stream("libx264", options=options)
        stream.height, stream.width = (side + side % 2 for side in shape[:2])  # as 4:2:0 requires
        codec = stream.codec_context
        codec.pix_fmt, codec.time_base, codec.max_b_frames = "yuv420p", _CLOCK_SECONDS, 0
        codec.colorspace, codec.color_range = Colorspace.ITU709, ColorRange.MPEG
        self._ticks_by_start: dict[int | None, int] = {}  # the encoder does not pass lengths on

    def show(self, rgb: Pixels, start_seconds: float, end_seconds: float) -> None:
        start, end = (round(seconds / _CLOCK_SECONDS) for seconds in (start_seconds, end_seconds))
        if end > start:  # else it is never on screen
            even = np.pad(rgb, [(0, self._shape[0] % 2), (0, self._shape[1] % 2), (0, 0)], "edge")
            frame = av.VideoFrame.from_ndarray(even, format="rgb24")
            frame = frame.reformat(format="yuv420p", dst_colorspace=Colorspace.ITU709)
            frame.pts, frame.time_base = start, _CLOCK_SECONDS
            self._ticks_by_start[start] = end - start
            self.encode(frame)

    def encode(self, frame: av.VideoFrame | None) -> None:
        for packet in self._stream.encode(frame):
            packet.duration = self._ticks_by_start.pop(packet.pts)
            self._container.mux(packet)

    def take_sound(self, source: Path, options: dict[str, str], start: float, end: float) -> None:
        """A stretch of a file's first sound track, by that file's own clock. Call it first."""
        with av.open(str(source.absolute()), container_options=options) as old:
            if not old.streams.audio or old.streams.audio[0].codec_context is None:
                return
            stream, done = self._container.add_stream("aac", _SOUND_HZ, layout="stereo"), 0
            resampler = av.AudioResampler("fltp", "stereo", _SOUND_HZ)
            old.seek(max(round((start - 1) * av.time_base), 0))
            for frame in (own for raw in old.decode(audio=0) for own in resampler.resample(raw)):
                first = round((frame.time - start) * _SOUND_HZ) if frame.time is not None else done
                if first >= (end - start) * _SOUND_HZ:
                    break
                samples = frame.to_ndarray()[
                    :, max(done - first, 0) : round((end - start) * _SOUND_HZ) - first
                ]
                if samples.size:
                    piece = av.AudioFrame.from_ndarray(
                        np.ascontiguousarray(samples, np.float32), "fltp", "stereo"
                    )
                    piece.sample_rate, piece.pts = _SOUND_HZ, max(first, done)
                    done = piece.pts + piece.samples
                    self._container.mux(stream.encode(piece))
            self._container.mux(stream.encode(None))


@contextmanager
def encoding(file: BinaryIO, shape: tuple[int, ...], crf: int = 18) -> Iterator[Encoder]:
    with av.open(file, "w", format="mp4") as container:
        encoder = Encoder(container, shape, crf)
        yield encoder
        encoder.encode(None)
