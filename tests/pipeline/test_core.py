"""Sets of stretches, and how the library reports its work."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import pipeline
from pipeline.core.progress import VideoProgress
from pipeline.core.segments import complement, difference, intersection, union


def seconds_in(stretches):
    return {second for second in range(60) for start, end in stretches if start <= second < end}


@pytest.mark.parametrize("seed", range(20))
def test_stretches_combine_like_the_sets_of_their_seconds(seed):
    rng = np.random.default_rng(seed)
    pairs = [[(start, start + rng.integers(6)) for start in rng.integers(50, size=8)] for _ in "ab"]
    first, second = map(union, pairs)
    first_seconds, second_seconds = map(seconds_in, pairs)
    assert seconds_in(first) == first_seconds
    assert (np.diff(np.ravel(first)) > 0).all()
    assert seconds_in(complement(first)) == set(range(60)) - first_seconds
    assert seconds_in(difference(first, second)) == first_seconds - second_seconds
    assert seconds_in(intersection(first, second)) == first_seconds & second_seconds


def test_progress_corrects_its_total_to_the_real_lengths():
    updates = []
    with (
        pipeline.on_progress(updates.append),
        VideoProgress("Extracting", {"a": 10, "b": None}) as progress,
    ):
        progress.advance_video("b", 4)
        progress.finish("b")
    assert [update.total for update in updates] == [20, 20, 14, 14]
    assert [update.ended for update in updates] == [False, False, False, True]
    assert updates[-1].done == 4
    assert updates[-1].description.startswith("1/2 videos")


@pytest.mark.slow
def test_the_library_prints_nothing_but_logs_and_reports_progress():
    Path("rows").mkdir()
    lines = ["video,label,start,end,split"]
    for index in range(6):
        np.save(f"rows/v{index}.npy", np.random.default_rng(index).normal(size=(20, 8)))
        lines.append(f"v{index},{'ab'[index % 2]},2,6,{'train' if index < 4 else 'test'}")
    Path("rows/labels.csv").write_text("\n".join(lines))
    script = """
import logging, pathlib, pipeline
logging.basicConfig(filename="log.txt", level=logging.INFO)
stages = set()
with pipeline.on_progress(lambda update: stages.add(update.stage)):
    pipeline.import_("rows", "rows", 1)
    pipeline.run("wtalc", settings={"iterations": 2})
    pipeline.predict("wtalc")
    pipeline.export("summary")
    pipeline.status()
pathlib.Path("stages.txt").write_text(" ".join(stages))
"""
    ran = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert ran.stdout + ran.stderr == ""
    assert "Training wtalc" in Path("log.txt").read_text()
    assert "Training" in Path("stages.txt").read_text()
