"""Generates whole projects on which to time the commands: videos, labels and finished features.

The videos are tiny pictures of noise. Their features are not extracted but drawn: noise, a scene
for each video, and a direction for each class, which the methods can learn.
"""

import hashlib
import shutil
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import av
import numpy as np
from numpy.typing import NDArray

import pipeline
from pipeline.annotations.table import as_csv
from pipeline.core.grid import Seconds
from pipeline.storage.records import Timing

STREAM_WIDTH = 1024  # of each of I3D's two streams

_PICTURE_PX = 32
_EVENT_SECONDS = (3, 9)
_MOST_CLASSES_A_VIDEO = 3
_NOISE_ROWS = 8192
_FEW_SPANS = 20

Span = tuple[int, float, float]  # a class, a start and an end


@dataclass(frozen=True)
class Shape:
    """How large a project is. Its videos' lengths are spread evenly between the two bounds."""

    videos: int
    classes: int
    seconds: tuple[int, int]
    seconds_per_event: int


def write_project(folder: Path, shape: Shape, weights: Path) -> None:
    """Write a project, unless the folder holds it already.

    It has `videos/` with their spans in `labels.csv`, the first of those in `few.csv`, their I3D
    features in `workspace/`, and the same as `arrays/*.npy`.

    Args:
        folder: Where it goes.
        shape: Its size.
        weights: A folder that `save_seeded_weights` has filled.
    """
    marker = folder / "shape.txt"
    if marker.exists() and marker.read_text() == str(shape):
        return
    shutil.rmtree(folder, ignore_errors=True)
    for name in ("videos", "arrays"):
        (folder / name).mkdir(parents=True)
    rng = np.random.default_rng(0)
    workspace = _start_workspace(folder, weights, rng)
    recipes, grid = workspace.recipes(), workspace.recipes()[0].grid
    noise = rng.standard_normal((_NOISE_ROWS, 2 * STREAM_WIDTH), np.float32)
    directions = rng.standard_normal((shape.classes, 2 * STREAM_WIDTH), np.float32)

    table: list[tuple[str | float, ...]] = [("video", "label", "start", "end")]
    with mock.patch("os.fsync"):  # which would take minutes
        for index in range(shape.videos):
            video = folder / "videos" / f"{index:05}.mp4"
            seconds = int(rng.integers(*shape.seconds, endpoint=True))
            write_video(video, seconds, rng)
            spans = draw_spans(index, seconds, shape, rng)
            table += [(video.name, f"class{label}", start, end) for label, start, end in spans]

            times = grid.row_times(grid.row_count(round(seconds * grid.fps)), seconds)
            values = draw_rows(times, spans, noise, directions, rng)
            np.save(folder / "arrays" / video.stem, values)
            sha256 = hashlib.sha256(video.read_bytes()).hexdigest()
            workspace.timings.save(sha256, Timing())
            for recipe, stream in zip(recipes, np.hsplit(values, 2), strict=True):
                workspace.file(sha256, recipe).write([stream], times, STREAM_WIDTH)
    (folder / "videos" / "labels.csv").write_text(as_csv(table))
    (folder / "few.csv").write_text(as_csv(table[: 1 + _FEW_SPANS]))
    pipeline.extract(workspace=workspace.path)  # finds nothing to do, and notes the videos
    marker.write_text(str(shape))


def _start_workspace(folder: Path, weights: Path, rng: np.random.Generator) -> pipeline.Workspace:
    """Extract one second of video, so that the workspace has the real recipes."""
    first = folder / "videos" / "first.mp4"
    write_video(first, 1, rng)
    pipeline.extract(
        first.parent,
        features="i3d",
        weights={stream: weights / f"{stream}.pt" for stream in ("i3d-rgb", "i3d-flow")},
        device="cpu",
        workspace=folder / "workspace",
    )
    first.unlink()
    return pipeline.Workspace(folder / "workspace")


def write_video(path: Path, seconds: int, rng: np.random.Generator) -> None:
    """Write one picture a second, of noise that drifts sideways."""
    picture = rng.integers(256, size=(_PICTURE_PX * 3 // 2, _PICTURE_PX), dtype=np.uint8)
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", 1, options={"preset": "ultrafast"})
        stream.height = stream.width = _PICTURE_PX
        stream.thread_count = 1
        for second in range(seconds):
            frame = av.VideoFrame.from_ndarray(np.roll(picture, second, axis=1), format="yuv420p")
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


def draw_spans(index: int, seconds: int, shape: Shape, rng: np.random.Generator) -> list[Span]:
    """Draw a video's events, which never overlap. The videos take turns at the first class."""
    count = max(seconds // shape.seconds_per_event, 1)
    other_classes = min(count // 3, _MOST_CLASSES_A_VIDEO - 1)
    labels = [index % shape.classes, *rng.permutation(shape.classes)[:other_classes].tolist()]
    if shape.videos == 1:
        labels = list(range(shape.classes))
    spans = []
    for event in range(count):
        length = rng.uniform(*_EVENT_SECONDS)
        start = event * seconds / count + rng.uniform(0, seconds / count - length)
        spans.append((labels[event % len(labels)], round(start, 2), round(start + length, 2)))
    return spans


def draw_rows(
    times: Seconds,
    spans: list[Span],
    noise: NDArray[np.float32],
    directions: NDArray[np.float32],
    rng: np.random.Generator,
) -> NDArray[np.float32]:
    """Draw (T, D) rows from a pool of noise, and add each class's direction within its spans."""
    values = noise[rng.integers(len(noise), size=len(times))]
    values += 1 + 0.3 * rng.standard_normal(values.shape[1], np.float32)
    for label, start, end in spans:
        first, stop = times.mean(axis=1).searchsorted([start, end])
        values[first:stop] += directions[label]
    return values
