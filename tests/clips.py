"""A folder of small videos, and its extraction with the `tiny` networks."""

from pathlib import Path

import pipeline
from tests.videos import panning, write_video


def clip(name, frames=40, seed=0, **options):
    return write_video(Path("clips", name), panning(frames, 64, 64, seed), **options)


def extract(**options):
    return pipeline.extract(**{"videos": "clips", "features": "tiny"} | options)


def rows(video="a.mp4", features=None, workspace="workspace"):
    return pipeline.Workspace(workspace).features(video, features)
