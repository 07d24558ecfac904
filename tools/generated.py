"""Makes extraction's input without a camera: frames that need no decoding, or H.264 files."""

import itertools
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Self

import av
import cv2
import numpy as np

from extractors.scene import moving_scene
from extractors.video.batches import in_batches
from extractors.video.decoder import Video
from extractors.video.interface import FrameBatch, FrameSize, NeededFrames, PixelForms
from extractors.video.pixels import Pixels

FPS = 25
LOOP_FRAMES = 32  # after which the generated scene repeats

_NOISE_LEVELS, _NOISE_FRAMES = 5, 7


@dataclass(frozen=True)
class _ReadyFrame:
    rgb: Pixels


@dataclass(frozen=True)
class Looping:
    """This `FrameSource` repeats some frames, uint8 (N, H, W, 3), and costs nothing to decode."""

    loop: Pixels
    duration_seconds: float
    damage: None = None
    resume_points: tuple[()] = ()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        pass

    def batches(
        self, fps: Fraction, size: FrameSize, needed: NeededFrames, forms: PixelForms
    ) -> Iterator[FrameBatch]:
        """Yield the frames at their own size, whatever size is asked for."""
        pictures = (
            (range(frame, frame + 1), _ReadyFrame(self.loop[frame % len(self.loop)]))
            for frame in range(round(self.duration_seconds * fps))
        )
        return in_batches(pictures, needed, forms)


def read_frames(path: Path, count: int) -> Pixels:
    """Decode up to so many frames from the start of a video, at a short side of 256."""
    with Video(path) as video:
        timed_frames = itertools.islice(video.timed_frames(256), count)
        return np.stack([timed.frame.rgb for timed in timed_frames])


def write_h264(
    paths: list[Path],
    seconds: float,
    height: int = 1080,
    bit_rate: int = 8 * 10**6,
    frames: Pixels | None = None,
) -> None:
    """Write equal 16:9 H.264 files. One loop is encoded, and its packets are repeated.

    Args:
        paths: The files to write.
        seconds: Their length, which is rounded to whole loops.
        height: Their height in pixels.
        bit_rate: Their bits a second.
        frames: The loop, uint8 (N, H, W, 3); by default, the generated scene. Frames that are given
            get a little noise once they are enlarged, as a camera of that size would make.
    """
    width, once = round(height * 8 / 9) * 2, paths[0].with_suffix(".once.mp4")
    noise_shape = _NOISE_FRAMES, height, width, 3
    if frames is None:
        frames = moving_scene(LOOP_FRAMES, height // 2, width // 2)
        noises = np.zeros(noise_shape, np.uint8)
    else:
        noises = np.random.default_rng(0).integers(0, _NOISE_LEVELS, noise_shape, np.uint8)
    with av.open(str(once), "w") as container:
        stream = container.add_stream("libx264", FPS, options={"preset": "veryfast"})
        stream.height, stream.width, stream.bit_rate = height, width, bit_rate
        stream.thread_type = "FRAME"  # or each picture has as many slices as there are cores
        for rgb, noise in zip(frames, itertools.cycle(noises)):
            large = cv2.add(cv2.resize(rgb, (width, height)), noise).astype(np.uint8)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(large, format="rgb24")))
        container.mux(stream.encode())
    repeat(once, max(round(seconds * FPS / len(frames)), 1), paths[0])
    once.unlink()
    for path in paths[1:]:
        shutil.copyfile(paths[0], path)


def repeat(video: Path, times: int, path: Path) -> Path:
    """Write an MP4 file's picture several times over to `path`, and return that path."""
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
