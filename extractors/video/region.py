"""Cuts a region out of decoded frames, before they are scaled or converted."""

from dataclasses import dataclass
from fractions import Fraction
from typing import Self

from av import VideoFrame
from av.filter import Graph

from extractors.video.errors import RegionError
from extractors.video.footage import Region

Interval = tuple[Fraction, Fraction]  # from and to, as shares of a side


@dataclass(frozen=True)
class Window:
    """A region as shares of the picture's sides, which still hold if its size changes midway."""

    down: Interval
    across: Interval

    @classmethod
    def of(cls, region: Region, height_px: int, width_px: int) -> Self:
        """Place a region in a picture of the size shown. Raises RegionError if it sticks out."""
        right_px, bottom_px = region.x_px + region.width_px, region.y_px + region.height_px
        if right_px > width_px or bottom_px > height_px:
            raise RegionError(
                f"--crop {region} reaches outside its {width_px}x{height_px} picture; "
                "give the left edge, top edge, width and height of a region inside it"
            )
        return cls(
            down=(Fraction(region.y_px, height_px), Fraction(bottom_px, height_px)),
            across=(Fraction(region.x_px, width_px), Fraction(right_px, width_px)),
        )

    def as_stored(self, transposed: bool, step_y: int, step_x: int) -> "Window":
        """Find the window in a stored frame, which is shown transposed and flipped in this way."""
        down = self.down if step_y > 0 else _mirrored(self.down)
        across = self.across if step_x > 0 else _mirrored(self.across)
        return Window(across, down) if transposed else Window(down, across)


def _mirrored(interval: Interval) -> Interval:
    return 1 - interval[1], 1 - interval[0]


def _offset_and_length_px(interval: Interval, side_px: int, colour_samples: int) -> tuple[int, int]:
    """Start at the edge of a colour sample: FFmpeg would cut a two-byte sample in half."""
    start_px = min(round(interval[0] * side_px), side_px - 1)
    start_px -= start_px % round(side_px / colour_samples)
    return start_px, max(round(interval[1] * side_px) - start_px, 1)


class Cutter:
    """Cuts one window from stored frames with FFmpeg's crop filter, which copies no pixels."""

    def __init__(self, window: Window) -> None:
        self._window = window
        self._graph_by_kind: dict[tuple[object, ...], Graph] = {}

    def __call__(self, frame: VideoFrame) -> VideoFrame:
        kind = frame.width, frame.height, frame.format.name, frame.colorspace, frame.color_range
        if kind not in self._graph_by_kind:
            self._graph_by_kind[kind] = self._graph_for(frame)
        graph = self._graph_by_kind[kind]
        graph.vpush(frame)
        return graph.vpull()

    def _graph_for(self, frame: VideoFrame) -> Graph:
        rows, columns = frame.format.chroma_height(), frame.format.chroma_width()
        top_px, height_px = _offset_and_length_px(self._window.down, frame.height, rows)
        left_px, width_px = _offset_and_length_px(self._window.across, frame.width, columns)
        graph = Graph()
        graph.threads = 1
        source = graph.add(
            "buffer",
            video_size=f"{frame.width}x{frame.height}",
            pix_fmt=frame.format.name,
            time_base="1",
            colorspace=str(frame.colorspace),
            range=str(frame.color_range),
        )
        crop = graph.add("crop", f"{width_px}:{height_px}:{left_px}:{top_px}:exact=1")
        graph.link_nodes(source, crop, graph.add("buffersink")).configure()
        return graph
