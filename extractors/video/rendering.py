"""Turns decoded frames into the RGB pictures that a player shows, at the size that is asked for."""

from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Any, Self

import cv2
import numpy as np
from av import FFmpegError, VideoFrame
from av.video.reformatter import (
    ColorPrimaries,
    ColorRange,
    Colorspace,
    ColorTrc,
    Interpolation,
    VideoReformatter,
)

from extractors.video.interface import FrameSize, Resize, VideoError
from extractors.video.pixels import Pixels, centre_crop
from extractors.video.planes import padded_rows
from extractors.video.region import RegionCropper, RelativeRegion

MAX_ASPECT = 16  # past this, a fixed short side makes pictures of unbounded size
_SQUARE_TOLERANCE = Fraction(1, 100)
# Without full chroma, the scaler makes every picture two or three levels too dark.
_BILINEAR = Interpolation.BILINEAR | Interpolation.FULL_CHR_H_INT
_BICUBIC = Interpolation.BICUBIC | Interpolation.FULL_CHR_H_INT
_UNSPECIFIED_MATRIX = 2  # FFmpeg's AVCOL_SPC_UNSPECIFIED
_HDR_TRANSFERS = (ColorTrc.SMPTE2084, ColorTrc.ARIB_STD_B67)  # PQ and HLG


@dataclass(frozen=True)
class _Geometry:
    """This says how a stored frame is scaled, then perhaps transposed, and then perhaps flipped."""

    height_px: int  # after scaling, and before transposing
    width_px: int
    transposed: bool
    step_y: int  # -1 to flip, else 1
    step_x: int
    player_shape: tuple[int, int]  # the height and width at which a player shows the frame

    @classmethod
    def of(cls, frame: VideoFrame, pixel_aspect: Fraction, size: FrameSize) -> Self:
        if abs(pixel_aspect - 1) <= _SQUARE_TOLERANCE:
            pixel_aspect = Fraction(1)
        height, width = Fraction(frame.height), frame.width * pixel_aspect
        if max(height, width) > MAX_ASPECT * min(height, width):
            raise VideoError(f"its picture is longer than {MAX_ASPECT} to 1; crop it")
        transposed, step_y, step_x = _orientation(frame)
        if transposed:
            height, width = width, height
        resize = Resize(size) if isinstance(size, int) else size
        height_px, width_px = resize(height, width)
        if transposed:
            height_px, width_px = width_px, height_px
        return cls(height_px, width_px, transposed, step_y, step_x, (round(height), round(width)))

    @property
    def output_shape(self) -> tuple[int, int]:
        if self.transposed:
            return self.width_px, self.height_px
        return self.height_px, self.width_px

    def orient(self, pixels: Pixels) -> Pixels:
        if self.transposed:
            pixels = pixels.swapaxes(0, 1)
        return pixels[:: self.step_y, :: self.step_x]


def _orientation(frame: VideoFrame) -> tuple[bool, int, int]:
    """Return whether a player transposes a frame, and its steps (1 or -1) down and across."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if not matrix:
        return False, 1, 1
    # The display matrix shows the stored point (x, y) at (a x + c y, b x + d y).
    a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5]
    transposed = bool(abs(b) > abs(a))
    down, right = (b, c) if transposed else (d, a)
    return transposed, -1 if down < 0 else 1, -1 if right < 0 else 1


def colour_options(frame: VideoFrame) -> dict[str, Any]:
    """Return the arguments that make FFmpeg's scaler convert a frame's colours as a player does.

    The scaler reads a stated range and matrix from the frame itself.
    """
    if frame.color_trc in _HDR_TRANSFERS:  # tone-map, as on an ordinary screen
        return {"dst_color_trc": ColorTrc.BT709, "dst_color_primaries": ColorPrimaries.BT709}
    high_definition = frame.width >= 1280 or frame.height > 576
    if frame.colorspace == _UNSPECIFIED_MATRIX and high_definition and not frame.format.is_rgb:
        return {"src_colorspace": Colorspace.ITU709}  # players' guess; FFmpeg's is always 601
    return {}


def encodable(rgb: Pixels) -> VideoFrame:
    """Convert RGB, uint8 (H, W, 3), to what encoders take: 4:2:0 in BT.709."""
    frame = VideoFrame.from_ndarray(rgb, format="rgb24")
    return frame.reformat(format="yuv420p", dst_colorspace=Colorspace.ITU709)


class FrameRenderer:
    """A renderer crops, scales, converts and turns one video's frames, all to the first's shape.

    Unless all are squashed to a square, a later frame of another shape is scaled to the same short
    side and centred, so the networks' central crop is what it would be in a separate video.
    """

    def __init__(self, size: FrameSize) -> None:
        self._size = size
        self._region = size.region if isinstance(size, Resize) else None
        self._bicubic = isinstance(size, Resize) and size.bicubic
        self._scaler = VideoReformatter()
        self._output_shape: tuple[int, int] | None = None  # set by the first frame
        self._relative_region: RelativeRegion | None = None  # likewise
        self._geometry_by_layout: dict[tuple[object, ...], _Geometry] = {}
        self._cropper_by_geometry: dict[_Geometry, RegionCropper] = {}

    def prepare(self, frame: VideoFrame, pixel_aspect: Fraction) -> "DecodedFrame":
        """Wrap the video's next frame, so that it is rendered when its pixels are asked for.

        Raises:
            VideoError: If its shape is too long, or the region to cut out reaches outside it.
        """
        if not frame.width:
            return DecodedFrame(self, frame, None)
        layout = (frame.width, frame.height, frame.rotation, pixel_aspect.as_integer_ratio())
        if layout not in self._geometry_by_layout:
            self._geometry_by_layout[layout] = self._new_geometry(frame, pixel_aspect)
        return DecodedFrame(self, frame, self._geometry_by_layout[layout])

    def render(self, frame: VideoFrame, geometry: _Geometry, may_shrink: bool = True) -> Pixels:
        """Return a prepared frame as RGB, uint8 (H, W, 3).

        Without `may_shrink`, Numba is not loaded, and the picture may be rounded differently.

        Raises:
            VideoError: If FFmpeg cannot convert its colours.
        """
        assert self._output_shape is not None
        colours = colour_options(frame)  # of the whole frame, whose size hints at its matrix
        if self._region:
            frame = self._cropper_by_geometry[geometry].crop(frame)
        if may_shrink and frame.height >= 2 * geometry.height_px and not self._bicubic:
            from extractors.video.shrink import shrink_to_height  # loads Numba

            frame = shrink_to_height(frame, geometry.height_px)
        pixels = geometry.orient(self._scale_and_convert(frame, geometry, colours))
        if geometry.output_shape == self._output_shape:
            return np.ascontiguousarray(pixels)
        canvas = np.zeros((*self._output_shape, 3), np.uint8)
        overlap_px = np.minimum(self._output_shape, geometry.output_shape)
        centre_crop(canvas, *overlap_px)[:] = centre_crop(pixels, *overlap_px)
        return canvas

    def render_for_encoding(self, frame: VideoFrame, geometry: _Geometry) -> VideoFrame:
        """Return `encodable(render(...))`, but without the way through RGB if none is needed."""
        is_upright = not geometry.transposed and geometry.step_y == geometry.step_x == 1
        if is_upright and geometry.output_shape == self._output_shape and not self._region:
            target = {"dst_colorspace": Colorspace.ITU709, "dst_color_range": ColorRange.MPEG}
            with suppress(FFmpegError):  # which `render` will explain
                scaled = self._scaler.reformat(
                    frame,
                    geometry.width_px,
                    geometry.height_px,
                    "yuv420p",
                    **(target | colour_options(frame)),
                )
                # If nothing had to change this is the decoder's frame, whose time is still needed.
                return VideoFrame.from_ndarray(scaled.to_ndarray(), format="yuv420p")
        return encodable(self.render(frame, geometry, may_shrink=False))

    def _new_geometry(self, frame: VideoFrame, pixel_aspect: Fraction) -> _Geometry:
        geometry = _Geometry.of(frame, pixel_aspect, self._size)
        if self._output_shape is None:
            self._output_shape = geometry.output_shape
        elif self._output_shape != geometry.output_shape:
            geometry = _Geometry.of(frame, pixel_aspect, min(self._output_shape))
        if self._region:
            if self._relative_region is None:
                self._relative_region = RelativeRegion.of(self._region, *geometry.player_shape)
            stored_region = self._relative_region.as_stored(
                geometry.transposed, geometry.step_y, geometry.step_x
            )
            self._cropper_by_geometry[geometry] = RegionCropper(stored_region)
        return geometry

    def _scale_and_convert(
        self, frame: VideoFrame, geometry: _Geometry, colours: dict[str, Any]
    ) -> Pixels:
        keeps_its_size = (frame.height, frame.width) == (geometry.height_px, geometry.width_px)
        # FFmpeg writes separate planes much faster than interleaved colours. The values are the
        # same, except where it enlarges a frame's height or takes its short cut.
        as_planes = frame.height >= geometry.height_px and not keeps_its_size
        try:
            # Unscaled planar frames take FFmpeg's short cut, as in other tools. NVDEC's should too.
            if keeps_its_size and frame.format.name == "nv12":
                frame = frame.reformat(format="yuv420p")
            scaled = self._scaler.reformat(
                frame,
                geometry.width_px,
                geometry.height_px,
                "gbrp" if as_planes else "rgb24",
                interpolation=_BICUBIC if self._bicubic else _BILINEAR,
                threads=1,
                **colours,
            )
        except FFmpegError as error:
            raise VideoError("its colour format is not supported; export it as BT.709") from error
        if not as_planes:
            return scaled.to_ndarray().view(np.uint8)
        green, blue, red = (padded_rows(plane)[:, : scaled.width] for plane in scaled.planes)
        return np.asarray(cv2.merge([red, green, blue]), np.uint8)


class DecodedFrame:
    """A decoded frame is scaled and converted only if its pixels are asked for.

    Attributes:
        source: The frame as the decoder gave it.
        is_skipped: Whether it is a blank frame of no size, which has only a time and no pixels.
        is_damaged: Whether it is damaged, or is the first frame after damage.
        position_bytes: Where its packet lies in the file, if that is known.
    """

    def __init__(
        self, renderer: FrameRenderer, source: VideoFrame, geometry: _Geometry | None
    ) -> None:
        self.source = source
        self.is_skipped = geometry is None
        self.is_damaged = False
        self.position_bytes: int | None = None
        self._renderer = renderer
        self._geometry = geometry

    def try_rendering(self) -> tuple[int, int]:
        """Return the height and width of `rgb`, or raise its error, without waiting for Numba."""
        assert self._geometry is not None
        height_px, width_px, _ = self._renderer.render(
            self.source, self._geometry, may_shrink=False
        ).shape
        return height_px, width_px

    def for_encoding(self) -> VideoFrame:
        """Return a new frame with these pixels, as 4:2:0 in BT.709. The sides must be even."""
        assert self._geometry is not None
        return self._renderer.render_for_encoding(self.source, self._geometry)

    @cached_property
    def rgb(self) -> Pixels:
        """The pixels, as uint8 (H, W, 3)."""
        assert self._geometry is not None, "this picture was skipped"
        return self._renderer.render(self.source, self._geometry)
