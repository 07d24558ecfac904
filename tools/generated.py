"""Extraction's input without a camera: generated frames as footage, or as H.264 files."""

import itertools
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Self

from extractors.scene import moving_scene
from extractors.video.footage import Size, Wanted
from extractors.video.pixels import Pixels

FPS = 25
LOOP_FRAMES = 32


@dataclass(frozen=True)
class _Drawn:
    rgb: Pixels


@dataclass(frozen=True)
class Looping:
    """Footage that costs nothing to decode."""

    loop: Pixels  # (N, H, W, 3)
    duration_seconds: float
    damage: None = None
    bookmarks: tuple[()] = ()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        pass

    def pictures(self, fps: Fraction, size: Size, wanted: Wanted) -> Iterator[_Drawn]:
        return itertools.islice(
            itertools.cycle(map(_Drawn, self.loop)), round(self.duration_seconds * fps)
        )


def write_h264(
    paths: list[Path], seconds: float, height: int = 1080, bit_rate: int = 8 * 10**6
) -> None:
    """Equal files at 16:9. One loop is encoded, and its packets are repeated."""
    import av
    import cv2

    width, once = height * 16 // 9, paths[0].with_suffix(".once.mp4")
    with av.open(str(once), "w") as container:
        stream = container.add_stream("libx264", FPS, options={"preset": "veryfast"})
        stream.height, stream.width, stream.bit_rate = height, width, bit_rate
        for rgb in moving_scene(LOOP_FRAMES, height // 2, width // 2):
            large = cv2.resize(rgb, (width, height)).astype("u1")
            container.mux(stream.encode(av.VideoFrame.from_ndarray(large, format="rgb24")))
        container.mux(stream.encode())
    repeat(once, max(round(seconds * FPS / LOOP_FRAMES), 1), paths[0])
    once.unlink()
    for path in paths[1:]:
        shutil.copyfile(paths[0], path)


def repeat(video: Path, times: int, path: Path) -> Path:
    """An MP4's picture, several times over."""
    import av

    with av.open(str(path), "w") as new:
        with av.open(str(video)) as old:
            stream = new.add_stream_from_template(old.streams.video[0])
            ticks = old.streams.video[0].duration or 0
        for turn in range(times):
            with av.open(str(video)) as old:
                for packet in old.demux(video=0):
                    if packet.pts is not None and packet.dts is not None:
                        packet.pts = packet.pts + turn * ticks
                        packet.dts = packet.dts + turn * ticks
                        packet.stream = stream
                        new.mux(packet)
    return path
