"""Generates the small project in which the manual's commands run."""

import os
import shutil
import time
from pathlib import Path

import numpy as np

import pipeline
from pipeline.core.segments import Segment
from tests.manual.blocks import REPOSITORY
from tests.videos import flat, write_video

_FPS, _SECONDS = 5, 8
_COLOURS = {None: (90, 90, 90), "fall": (220, 60, 60), "lying": (60, 60, 220)}
_EVENTS_BY_NAME = {"a": [("fall", 2.6, 3.8), ("lying", 3.8, 6.0)], "b": [], "c": [("lying", 1, 4)]}
_CLIPS = [f"day{day}/{name}.mp4" for day in (1, 2, 3, 4) for name in "abc"]
_UNLABELLED = ["a.mp4", "b.mp4"]

TRUTH = [
    Segment(video, *event)
    for video in _CLIPS + _UNLABELLED
    for event in _EVENTS_BY_NAME[Path(video).stem]
]


def write_videos():
    """Write clips/, new/ and incoming/, in which an event shows as a colour."""
    paths = [Path("clips", video) for video in _CLIPS]
    paths += [Path(folder, video) for folder in ("new", "incoming") for video in _UNLABELLED]
    yesterday = time.time() - 24 * 3600
    for index, path in enumerate(paths):
        frames = []
        for seconds in np.arange(_SECONDS * _FPS) / _FPS:
            events = _EVENTS_BY_NAME[path.stem]
            label = next((label for label, start, end in events if start <= seconds < end), None)
            frames += flat(np.add(_COLOURS[label], 2 * index))  # No two videos are copies.
        os.utime(write_video(path, frames, _FPS), (yesterday, yesterday))


def write_labels():
    """Write the tags of clips/ as clips/labels.csv, and their spans as spans.csv."""
    tags, spans = ["video,label,group"], ["video,label,start,end"]
    for video in _CLIPS:
        events = _EVENTS_BY_NAME[Path(video).stem] or [("", "", "")]
        tags += [f"{video},{label},{Path(video).parent}" for label, _, _ in events]
        spans += [f"{video},{label},{start},{end}" for label, start, end in events]
    Path("clips/labels.csv").write_text("\n".join(tags) + "\n")
    Path("spans.csv").write_text("\n".join(spans) + "\n")


def write_trained_project():
    """Write the videos and their labels, train three runs, and add the repository's examples."""
    write_videos()
    write_labels()
    for method in ("delu", "wtalc", "auto"):
        pipeline.run(method, videos="clips")
    if (REPOSITORY / "examples").is_dir():
        shutil.copytree(REPOSITORY / "examples", "examples")


def write_benchmarks():
    """Write noise and made-up labels in the layout of the files that W-TALC's authors publish."""
    _write_benchmark(Path("thumos/Thumos14reduced"), ("validation", "test"), ("I3D", "UNT"))
    _write_benchmark(Path("anet/ActivityNet1.2"), ("training", "validation"), ("I3D",))


def _write_benchmark(prefix, subsets, feature_kinds):
    rng, classes, count = np.random.default_rng(0), ["Diving", "HighJump", "Shotput"], 18
    labels = [[classes[index % 3]] for index in range(count)]
    arrays = {
        "videoname": [f"{prefix.parent}_{index}" for index in range(count)],
        "subset": [subsets[index >= 12] for index in range(count)],
        "classlist": classes,
        "labels_all": labels,
        "labels": labels,
        "segments": [[(3.0, 8.0)]] * count,
    }
    folder = Path(f"{prefix}-Annotations")
    folder.mkdir(parents=True)
    for name, values in arrays.items():
        np.save(folder / name, values)
    for kind in feature_kinds:
        videos = [rng.random((30 + index, 16), np.float32) for index in range(count)]
        np.save(f"{prefix}-{kind}-JOINTFeatures.npy", np.array(videos, object))
