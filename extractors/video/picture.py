"""From a decoded frame to the picture that a player shows, at the size the networks want."""

from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np
from av import FFmpegError, VideoFrame
from av.video.reformatter import (
    ColorPrimaries,
    Colorspace,
    ColorTrc,
    Interpolation,
    VideoReformatter,
)

from extractors.video.errors import VideoError
from extractors.video.footage import Fit, Size
from extractors.video.pixels import Pixels, centre_crop
from extractors.video.region import Cutter, Window

MAX_ASPECT = 16  # past this, a fixed short side makes pictures of unbounded size
_SQUARE_TOLERANCE = Fraction(1, 100)
# Without full chroma, the scaler makes every picture two or three levels too dark.
_SCALING = Interpolation.BILINEAR | Interpolation.FULL_CHR_H_INT
_BICUBIC = Interpolation.BICUBIC | Interpolation.FULL_CHR_H_INT
_UNSPECIFIED_MATRIX = 2  # FFmpeg's AVCOL_SPC_UNSPECIFIED
_HDR_TRANSFERS = (ColorTrc.SMPTE2084, ColorTrc.ARIB_STD_B67)  # PQ and HLG


@dataclass(frozen=True)
class _Geometry:
    """Scale the stored frame to a size, then transpose it or not, then flip it or not."""

    height_px: int
    width_px: int
    transposed: bool
    step_y: int
    step_x: int
    full_shape: tuple[int, int]  # the height and width that a player shows

    @classmethod
    def of(cls, frame: VideoFrame, pixel_aspect: Fraction, size: Size) -> "_Geometry":
        if abs(pixel_aspect - 1) <= _SQUARE_TOLERANCE:
            pixel_aspect = Fraction(1)
        sides = (Fraction(frame.height), frame.width * pixel_aspect)
        if max(sides) > MAX_ASPECT * min(sides):
            raise VideoError(f"its picture is longer than {MAX_ASPECT} to 1; crop it")
        # The display matrix shows the stored point (x, y) at (a x + c y, b x + d y).
        matrix = frame.side_data.get("DISPLAYMATRIX")
        a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5] if matrix else (1, 0, 0, 0, 1)
        transposed = bool(abs(b) > abs(a))
        down, right = (b, c) if transposed else (d, a)
        if isinstance(size, int):
            height_px, width_px = (round(side * size / min(sides)) for side in sides)
        else:
            height_px, width_px = size(sides[1], sides[0])[::-1] if transposed else size(*sides)
        step_y, step_x = -1 if down < 0 else 1, -1 if right < 0 else 1
        full_height_px, full_width_px = map(round, sides[::-1] if transposed else sides)
        return cls(height_px, width_px, transposed, step_y, step_x, (full_height_px, full_width_px))

    @property
    def shown_shape(self) -> tuple[int, int]:
        sides = (self.height_px, self.width_px)
        return sides[::-1] if self.transposed else sides

    def orient(self, pixels: Pixels) -> Pixels:
        return (pixels.swapaxes(0, 1) if self.transposed else pixels)[
            :: self.step_y, :: self.step_x
        ]


def colour_options(frame: VideoFrame) -> dict[str, Any]:
    """What the scaler must be told. It reads a stated range and matrix from the frame itself."""
    if frame.color_trc in _HDR_TRANSFERS:  # tone-map, as on an ordinary screen
        return {"dst_color_trc": ColorTrc.BT709, "dst_color_primaries": ColorPrimaries.BT709}
    high_definition = frame.width >= 1280 or frame.height > 576
    if frame.colorspace == _UNSPECIFIED_MATRIX and high_definition and not frame.format.is_rgb:
        return {"src_colorspace": Colorspace.ITU709}  # players' guess; FFmpeg's is always 601
    return {}


class Screen:
    """Draws one video's frames, all at the shape of the first.

    Unless all are squashed to a square, a later frame of another shape is scaled to the same short
    side and centred, so the networks' central crop is what it would be in a video of its own.
    """

    def __init__(self, size: Size) -> None:
        self._size = size
        self._scaler = VideoReformatter()
        self._shape: tuple[int, int] | None = None
        self._geometries: dict[tuple[object, ...], _Geometry] = {}
        self._region = size.region if isinstance(size, Fit) else None
        self._window: Window | None = None
        self._cutters: dict[_Geometry, Cutter] = {}

    def picture(self, frame: VideoFrame, pixel_aspect: Fraction) -> "Picture":
        key = (frame.width, frame.height, frame.rotation, pixel_aspect)
        if key not in self._geometries:
            geometry = _Geometry.of(frame, pixel_aspect, self._size)
            if self._shape and self._shape != geometry.shown_shape:
                geometry = _Geometry.of(frame, pixel_aspect, min(self._shape))
            self._geometries[key] = geometry
            if self._region:
                self._window = self._window or Window.of(self._region, *geometry.full_shape)
                orientation = geometry.transposed, geometry.step_y, geometry.step_x
                self._cutters[geometry] = Cutter(self._window.as_stored(*orientation))
        self._shape = self._shape or self._geometries[key].shown_shape
        return Picture(self, frame, self._geometries[key])

    def draw(self, frame: VideoFrame, geometry: _Geometry) -> Pixels:
        assert self._shape is not None
        told = colour_options(frame)  # by the whole frame, whose size hints at its matrix
        if self._region:
            frame = self._cutters[geometry](frame)
        unscaled = (frame.height, frame.width) == (geometry.height_px, geometry.width_px)
        bicubic = isinstance(self._size, Fit) and self._size.bicubic
        if frame.height >= 2 * geometry.height_px and not bicubic:
            from extractors.video.shrink import to_height  # loads Numba

            frame = to_height(frame, geometry.height_px)
        try:
            # Unscaled planar frames take FFmpeg's short cut, as in other tools. NVDEC's should too.
            if unscaled and frame.format.name == "nv12":
                frame = frame.reformat(format="yuv420p")
            scaled = self._scaler.reformat(
                frame,
                geometry.width_px,
                geometry.height_px,
                "rgb24",
                interpolation=_BICUBIC if bicubic else _SCALING,
                threads=1,
                **told,
            )
        except FFmpegError as error:
            raise VideoError("its colour format is not supported; export it as BT.709") from error
        pixels = geometry.orient(scaled.to_ndarray().view(np.uint8))
        if geometry.shown_shape == self._shape:
            return np.ascontiguousarray(pixels)
        canvas = np.zeros((*self._shape, 3), np.uint8)
        overlap = np.minimum(self._shape, geometry.shown_shape)
        centre_crop(canvas, *overlap)[:] = centre_crop(pixels, *overlap)
        return canvas


class Picture:
    """A frame that is scaled and converted only if someone looks at it."""

    def __init__(self, screen: Screen, frame: VideoFrame, geometry: _Geometry) -> None:
        self._screen = screen
        self.source = frame
        self.faulty = False  # damaged, or the first after damage
        self.position: int | None = None  # of its packet in the file
        self._geometry = geometry

    @cached_property
    def rgb(self) -> Pixels:
        """(H, W, 3)."""
        return self._screen.draw(self.source, self._geometry)
