"""The GPU benchmark's own code, at a toy size, on whichever device there is."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from extractors.flow.settings import TVL1Settings
from extractors.video.decoder import Video
from pipeline.extraction.framing import picture_size
from pipeline.extraction.planning import Sampling, make_recipe
from tests.videos import panning, write_video
from tools import bench_gpu

pytestmark = [pytest.mark.gpu] * torch.cuda.is_available()


@pytest.mark.usefixtures("tiny")
@pytest.mark.slow
def test_every_section_runs_and_every_check_passes(tmp_path, monkeypatch, capsys):
    pytest.importorskip("triton")
    pytest.importorskip("av")
    streams = ("tiny3d-rgb", "tiny3d-flow")
    files = dict.fromkeys(streams, tmp_path / ".published.pt")
    monkeypatch.setattr(bench_gpu, "_I3D", streams)
    monkeypatch.setattr(bench_gpu, "save_seeded_weights", lambda folder: files)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    brief = TVL1Settings(warps=1, max_iterations=2)
    shapes = {"whole": (16, 16), "centre": (16, 29)}
    bench = bench_gpu.Bench(tmp_path, device, shapes, 2, 2, 0.4, 1, brief)
    for section in (bench.check, bench.time_flow, bench.time_networks, bench.time_extraction):
        section()
    output = capsys.readouterr().out
    assert (bench.failed, output.count("| passed |")) == ([], 7)
    assert re.findall(r"TV-L1, --crop (\w+)", output) == ["whole", "centre"]
    assert re.search(r"\| 1080p H.264, NVDEC allowed \| [\d.]+ \| [\d.]+ \|", output)


@pytest.mark.parametrize("crop", ["whole", "centre"])
def test_it_times_the_frames_that_extraction_draws_from_a_wide_video(crop):
    recipe = make_recipe("i3d-flow", Sampling(crop=crop), "0" * 64)
    with Video(write_video(Path("wide.mp4"), panning(1, 360, 640))) as video:
        drawn = next(video.shown(picture_size(recipe))).frame.rgb
    assert drawn.shape[:2] == bench_gpu._SHAPE_BY_CROP[crop]


@pytest.mark.slow
def test_it_loads_without_pyav():
    script = "import sys; sys.modules['av'] = None; import tools.bench_gpu"
    subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parents[2], check=True)
