"""Writes MP4 as any player or browser takes it: H.264 and AAC, unless other is asked for."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from typing import BinaryIO, cast

import av
import numpy as np
from av.container import OutputContainer
from av.video.reformatter import ColorRange, Colorspace

from extractors.video.pixels import Pixels
from extractors.video.rendering import encodable
from extractors.video.sound import SOUND_HZ

_TICK_SECONDS = Fraction(1, 90_000)


class Encoder:
    """An encoder writes frames, each with its time on screen. `encoding` makes one."""

    def __init__(
        self,
        container: OutputContainer,
        shape: tuple[int, ...],
        codec_name: str,
        options: dict[str, str],
    ) -> None:
        self._container = container
        height_px, width_px = shape[:2]
        self._padding = [(0, height_px % 2), (0, width_px % 2), (0, 0)]  # 4:2:0 needs even sides
        self._stream = cast("av.VideoStream", container.add_stream(codec_name, options=options))
        self._stream.height = height_px + height_px % 2
        self._stream.width = width_px + width_px % 2
        codec = self._stream.codec_context
        codec.pix_fmt = "yuv420p"
        codec.time_base = _TICK_SECONDS
        codec.max_b_frames = 0
        codec.colorspace = Colorspace.ITU709
        codec.color_range = ColorRange.MPEG
        self._length_ticks_by_pts: dict[int | None, int] = {}  # x264 does not pass lengths on

    def show(self, rgb: Pixels, start_seconds: float, end_seconds: float) -> None:
        """Add the next frame, uint8 (H, W, 3), unless its time on screen is too short to store."""
        self.show_frame(encodable(np.pad(rgb, self._padding, "edge")), start_seconds, end_seconds)

    def show_frame(self, frame: av.VideoFrame, start_seconds: float, end_seconds: float) -> None:
        """Do what `show` does, with a frame that is 4:2:0 in BT.709 already."""
        start_ticks = round(start_seconds / _TICK_SECONDS)
        end_ticks = round(end_seconds / _TICK_SECONDS)
        if end_ticks <= start_ticks:
            return
        frame.pts = start_ticks
        frame.time_base = _TICK_SECONDS
        self._length_ticks_by_pts[start_ticks] = end_ticks - start_ticks
        self._encode(frame)

    def add_sound(self, frames: Iterable[av.AudioFrame]) -> None:
        """Write the whole sound track, from stereo frames at `SOUND_HZ`. Call it before `show`."""
        stream = self._container.add_stream("aac", SOUND_HZ, layout="stereo")
        for frame in frames:
            self._container.mux(stream.encode(frame))
        self._container.mux(stream.encode(None))

    def flush(self) -> None:
        """Write the frames that the codec still holds. No frame can be added afterwards."""
        self._encode(None)

    def _encode(self, frame: av.VideoFrame | None) -> None:
        for packet in self._stream.encode(frame):
            packet.duration = self._length_ticks_by_pts.pop(packet.pts)
            self._container.mux(packet)


@contextmanager
def encoding(file: BinaryIO, shape: tuple[int, ...], crf: int = 18) -> Iterator[Encoder]:
    """Give an encoder that writes an MP4, which is complete when the `with` block ends.

    Args:
        file: An empty, seekable file.
        shape: The shape (H, W, ...) of every frame. An odd side is padded by one pixel.
        crf: x264's constant rate factor. A lower one gives a better picture and a larger file.
    """
    options = {"crf": str(crf), "preset": "veryfast", "g": "50"}
    # Otherwise x264's output can depend on stale memory, as was seen on a CPU with AVX-512.
    options["x264-params"] = "cpu-independent=1"
    with av.open(file, "w", format="mp4") as container:
        encoder = Encoder(container, shape, "libx264", options)
        yield encoder
        encoder.flush()
