"""The spliced videos change exactly where their file of boundaries says."""

import csv
from pathlib import Path

import av
import numpy as np
import pytest

from tests.videos import flat, write_video
from tools import splice


def test_the_joins_are_the_cuts_and_no_video_mixes_splits():
    splits = ["train"] * 3 + ["test"] * 2
    for number in range(5):
        write_video(Path(f"clips/{number}.mp4"), flat((50 * number,) * 3, 60))
    rows = [f"{number},{split}" for number, split in enumerate(splits)]
    Path("labels.csv").write_text("\n".join(["video,split", *rows]))
    splice.main(Path("clips"), Path("out"), Path("labels.csv"), rounds=1)
    with Path("out/boundaries.csv").open() as file:
        joins = list(csv.DictReader(file))
    for split, expected_clips in [("train", {0, 1, 2}), ("test", {3, 4})]:
        with av.open(f"out/videos/{split}-scene0-00.mp4") as video:
            pictures = [frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)]
        clips = [round(picture.mean() / 50) for picture in pictures]
        times = [float(join["time"]) for join in joins if join["split"] == split]
        assert set(clips) == expected_clips
        assert times == pytest.approx((np.flatnonzero(np.diff(clips)) + 1) / 25)
