"""Tests what a job is said to take: before it starts, and once its first video is done."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import pipeline
from pipeline.core import progress as progress_module
from pipeline.extraction import estimate as estimate_module
from pipeline.extraction import pace
from pipeline.extraction.costs import COSTS, Capacity, Correction
from pipeline.extraction.estimate import PendingVideo, estimate_work
from pipeline.extraction.job_progress import JobProgress
from pipeline.extraction.planning import make_recipe
from pipeline.extraction.sampling import Sampling
from pipeline.extraction.scheduling.protocol import Advanced, ProcessorTime, TakenBack
from pipeline.storage.features import FeatureEntry
from pipeline.videos.files import VideoFile
from pipeline.videos.reader import VideoInfo
from tests.clips import clip, extract

pytestmark = pytest.mark.usefixtures("tiny")

LARGE_PX, SMALL_PX = 1920 * 1080, 456 * 256


def extract_rgb(**options):
    return extract(features="tiny-rgb", **options)


def estimate_of(videos, capacity):
    """Estimate the default features of videos, each given by its seconds and its pixels."""
    pending = [
        PendingVideo(VideoFile(f"{index}.mp4", Path("none")), VideoInfo(seconds, px, 224**2))
        for index, (seconds, px) in enumerate(videos)
    ]
    recipes = [make_recipe(f"resnet50-{kind}", Sampling(), "0" * 64) for kind in ("rgb", "flow")]
    return estimate_work(pipeline.Workspace(), pending, recipes, capacity)


# What is announced


def test_copies_and_moved_videos_are_not_announced():
    clip("a.mp4", 4)
    extract_rgb()
    shutil.copytree("clips", "moved")
    shutil.copy(clip("b.mp4", 25), "moved/b.mp4")
    shutil.copy("clips/b.mp4", "moved/copy.mp4")
    estimate = extract_rgb(videos="moved", dry_run=True).estimate
    assert (estimate.videos, estimate.video_seconds, estimate.possibly_cached) == (1, 1, 0)


def test_a_stream_that_is_cached_takes_no_disk():
    clip("a.mp4", 4)
    both = extract(dry_run=True).estimate
    extract_rgb()
    assert extract(dry_run=True).estimate.feature_bytes == pytest.approx(
        both.feature_bytes / 2, 1e-3
    )


def test_without_its_digests_a_workspace_says_what_it_does_not_know(monkeypatch, capsys):
    clip("a.mp4", 4)
    extract_rgb()
    shutil.rmtree("workspace/digests")
    assert extract_rgb(dry_run=True).estimate.videos == 0
    Path("clips/a.mp4").rename("clips/b.mp4")
    assert "Up to 1 video may be cached already" in str(extract_rgb(dry_run=True).estimate)
    usage = shutil.disk_usage(".")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=1000))
    assert list(extract_rgb().sha256_by_name) == ["b.mp4"]


@pytest.mark.usefixtures("short_chunks")
def test_a_resumed_video_counts_with_what_is_left_of_it(monkeypatch):
    clip("a.mp4", 50)
    real = FeatureEntry.add_rows

    def add_rows(entry, rows, *arguments):
        if rows.start == 2:
            raise KeyboardInterrupt
        real(entry, rows, *arguments)

    with monkeypatch.context() as patches, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patches.setattr(FeatureEntry, "add_rows", add_rows)
        extract_rgb()
    Path("clips/a.mp4").touch()
    updates = []
    with pipeline.on_progress(updates.append):
        estimate = extract_rgb().estimate
    assert estimate.video_seconds == pytest.approx(18 / 25)
    totals = [update.total for update in updates if update.stage == "Extracting"]
    assert totals == pytest.approx([18 / 25] * len(totals))


# The speeds that a workspace remembers


def test_a_recorded_speed_corrects_the_next_estimate_but_not_one_from_other_costs(monkeypatch):
    videos, capacity = [(3600, LARGE_PX)], Capacity("cpu", 2)
    guess = estimate_of(videos, capacity)
    guess.record(pipeline.Workspace(), Correction(decoding=3, computing=3))
    assert estimate_of(videos, capacity).work_seconds == pytest.approx(3 * guess.work_seconds, 0.02)
    monkeypatch.setattr(estimate_module, "COSTS", replace(COSTS, image_row=1))
    assert estimate_of(videos, capacity).correction is None


def test_the_speeds_of_format_version_1_are_left_aside():
    videos, capacity = [(3600, LARGE_PX)], Capacity("cpu", 2)
    guess = estimate_of(videos, capacity)
    Path("workspace").mkdir()
    speeds = {"format_version": 1, "by_setting": {guess.setting: 0.1}}
    Path("workspace/speeds.json").write_text(json.dumps(speeds))
    assert estimate_of(videos, capacity).work_seconds == guess.work_seconds


# The time that is left, on a clock that the test moves


class Clock:
    seconds = 0.0

    def monotonic(self):
        return self.seconds


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    monkeypatch.setattr(pace, "monotonic", clock.monotonic)
    monkeypatch.setattr(progress_module, "time", clock)
    return clock


def chunks_of(estimate, workers, truth, rng):
    """Yield each chunk's video, first second and true processor times, as workers take turns."""
    waiting, open_videos = list(estimate.work_by_name.items()), []
    while waiting or open_videos:
        while waiting and len(open_videos) < workers:
            open_videos.append((*waiting.pop(0), 0))
        name, work, start = open_videos.pop(0)
        part, noise = work.part(10), rng.uniform(0.9, 1.1)
        decoding = part.decoding_seconds * truth.decoding * noise
        yield name, start, decoding, part.computing_seconds * truth.computing * noise
        if start + 10 < work.video_seconds:
            open_videos.append((name, work, start + 10))


@pytest.mark.parametrize("seed", range(12))
def test_once_the_first_video_is_done_the_time_left_is_within_a_quarter(seed, clock):
    """The machine is unlike the table, starts slowly, and hashes for as long as the first video."""
    rng = np.random.default_rng(seed)
    workers, busy_cores = 1 + seed % 3, rng.uniform(1, 2)
    first_px, later_px = rng.permutation([LARGE_PX, SMALL_PX])
    videos = [(3600, first_px)] * workers + [(10 * rng.integers(2, 99), later_px) for _ in range(9)]
    estimate = estimate_of(videos, Capacity("cpu", 2))
    truth = Correction(decoding=rng.uniform(0.5, 4), computing=rng.uniform(0.5, 4))
    hashing, updates, said = [0.0], [], None
    with pipeline.on_progress(updates.append):
        progress = JobProgress(estimate, lambda: hashing[0])
    clock.seconds += 40
    for turn, (name, start, decoding, computing) in enumerate(
        chunks_of(estimate, workers, truth, rng)
    ):
        if said is None:
            hashing[0] += decoding + computing
            computing += decoding + computing
        clock.seconds += (decoding + computing) / busy_cores
        is_first = turn < workers
        spent = ProcessorTime(decoding, computing + 40 * is_first, is_first)
        progress.add(Advanced(name, 10, start, spent))
        if start + 10 >= estimate.work_by_name[name].video_seconds:
            progress.finish(name)
            said = said or (clock.seconds, updates[-1].seconds_left)
    assert said[1] == pytest.approx(clock.seconds - said[0], rel=0.25)


def test_on_a_gpu_the_log_gives_the_measured_time_once(clock, capsys):
    progress = JobProgress(estimate_of([(100, LARGE_PX)] * 3, Capacity("cuda", 1, 3)))
    clock.seconds += 30
    for name in ("0.mp4", "1.mp4", "2.mp4"):
        for start in range(0, 100, 10):
            clock.seconds += 1
            progress.add(Advanced(name, 10, start))
        progress.finish(name)
    assert capsys.readouterr().err == "Expected time: 0:01:00 in all, 0:00:20 left (as measured)\n"


def test_the_time_before_a_late_worker_has_started_is_left_out(clock):
    progress = JobProgress(estimate_of([(100, SMALL_PX)] * 2, Capacity("cpu", 2)))
    turns = [("0.mp4", start, 1) for start in range(0, 50, 10)]  # a chunk a second, alone
    turns += [("1.mp4", 0, 0), ("0.mp4", 50, 1), ("1.mp4", 10, 0), ("0.mp4", 60, 1)]
    turns += [("1.mp4", 20, 0)]
    for name, start, seconds in turns:
        clock.seconds += seconds
        progress.add(Advanced(name, 10, start, ProcessorTime(0, 1, start == 0)))
    assert progress.pace.seconds_left() == pytest.approx(5, rel=0.05)


def test_a_chunk_counts_once_and_can_be_taken_back():
    progress = JobProgress(estimate_of([(100, SMALL_PX)], Capacity("cpu", 2)))
    for first_row in (16, 16, 32):
        progress.add(Advanced("0.mp4", 10, first_row))
    for first_row in (32, 48):
        progress.take_back(TakenBack("0.mp4", first_row))
    assert progress.worked == 10
