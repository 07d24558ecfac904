"""Runs the GPU benchmark's code at a toy size, on whichever device there is."""

import re
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from extractors.flow import solvers
from extractors.flow.settings import TVL1Settings
from extractors.video.decoder import Video
from pipeline.extraction.planning import make_recipe
from pipeline.extraction.sampling import Sampling, picture_size
from pipeline.extraction.scheduling.protocol import Advanced
from tests.videos import panning, write_video
from tools import bench_gpu

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
pytestmark = [pytest.mark.gpu] if DEVICE == "cuda" else []


@pytest.mark.usefixtures("tiny")
@pytest.mark.slow
def test_every_section_runs_and_every_check_passes(tmp_path, monkeypatch, capsys):
    streams = ("tiny3d-rgb", "tiny3d-flow")
    files = dict.fromkeys(streams, tmp_path / ".published.pt")
    monkeypatch.setattr(bench_gpu, "_I3D", streams)
    monkeypatch.setattr(bench_gpu, "save_seeded_weights", lambda folder: files)
    if DEVICE == "cpu":  # Triton's interpreter would take minutes.
        monkeypatch.setattr(solvers, "with_triton", solvers.with_pytorch)
    bench = bench_gpu.Bench(
        tmp_path,
        [write_video(Path("real.mp4"), panning(3))],
        DEVICE,
        flow_shape_by_crop={"whole": (16, 16), "centre": (16, 29)},
        encodings=[(256, 10**5), (720, 10**6)],
        pairs=2,
        rows=2,
        video_seconds=0.2,
        rounds=1,
        settings=TVL1Settings(warps=1, max_iterations=2),
    )
    for section in (bench.check, bench.time_flow, bench.time_networks, bench.time_extraction):
        section()
    output = capsys.readouterr().out
    assert bench.failed == []
    assert output.count("| passed |") == 7
    assert re.search(r"\| real.mp4 (\| \d+ ){4}\| 0.000\d \|", output)
    assert re.search(r"\| 720p H.264 at 1 Mbit/s, NVDEC allowed \| \d+ \|", output)


def test_the_rate_leaves_out_the_first_wave_of_chunks(monkeypatch):
    clock = SimpleNamespace(seconds=0)
    monkeypatch.setattr(bench_gpu, "time", SimpleNamespace(perf_counter=lambda: clock.seconds))
    rate = bench_gpu._SteadyRate(videos=2, least_seconds=3)
    for seconds in (50, 51, 52, 53, 54):
        clock.seconds = seconds
        rate.on_event(Advanced("a.mp4", 10))
    clock.seconds = 55
    with pytest.raises(bench_gpu._TimeIsUpError):
        rate.on_event(Advanced("a.mp4", 10))
    assert rate.times_real_time == 10


@pytest.mark.parametrize("crop", ["whole", "centre"])
def test_it_times_the_frames_that_extraction_draws_from_a_wide_video(crop):
    recipe = make_recipe("i3d-flow", Sampling(crop=crop), "0" * 64)
    with Video(write_video(Path("wide.mp4"), panning(1, 360, 640))) as video:
        drawn = next(video.timed_frames(picture_size(recipe))).frame.rgb
    assert drawn.shape[:2] == bench_gpu._SHAPE_BY_CROP[crop]
