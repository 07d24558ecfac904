"""Real videos and real weights."""

import csv
import os
import shutil
from fractions import Fraction
from functools import partial
from pathlib import Path
from unittest.mock import Mock

import av
import numpy as np
import pytest
import torch
from torch.nn import functional

import pipeline
from extractors.backbones.cpu.layers import use_fast_layers
from extractors.backbones.gpu import GpuRunner
from extractors.backbones.i3d import InceptionI3D
from extractors.backbones.trial import forward
from extractors.flow import solvers
from extractors.flow.settings import TVL1Settings
from extractors.video.decoder import Video
from tests.releases.projects import unpack_release
from tests.videos import watch
from tools.bench_flow import endpoint_error_px, grey_frames
from tools.reference import opencv_flow

pytestmark = pytest.mark.real_data

# Frames shown, seconds, and the picture's height and width at short side 256.
ODD_VIDEOS = {
    "RATRACE_wave_f_nm_np1_fr_goo_37.avi": (72, 73 / 30, (256, 597)),
    "abseiling_k400.mp4": (250, 10, (256, 454)),
    "av1_video.mkv": (125, 5, (256, 455)),
    "big_buck_bunny.wmv": (125, 125 / 24, (256, 448)),
    "delayed_start.mp4": (24, 0.96, (256, 384)),
    "h265_10bits.mp4": (30, 1, (256, 256)),
    "nasa_13013.mp4": (390, 13.013, (256, 455)),
    "unordered.mov": (4, 0.125, (256, 256)),
    "v_Basketball_g01_c01.avi": (141, 4.7047, (256, 341)),
    "video_0.mov": (3, 0.1, (256, 454)),
    "video_90.mov": (3, 0.1, (454, 256)),
}


@pytest.fixture
def i3d_rgb_weights():
    if "UNTRIMMED_I3D_RGB" not in os.environ:
        pytest.skip("UNTRIMMED_I3D_RGB does not name the weights of the known answers")
    return os.environ["UNTRIMMED_I3D_RGB"]


@pytest.mark.parametrize("name", ODD_VIDEOS)
def test_odd_videos_show_what_a_player_shows(data, name):
    count, seconds, shape = ODD_VIDEOS[name]
    with Video(data / "odd-videos" / name) as video:
        frames = list(video.timed_frames(256))
    assert len(frames) == count
    assert frames[0].frame.rgb.shape[:2] == shape
    assert video.damage is None
    assert video.duration_seconds == pytest.approx(seconds, abs=1e-3)
    assert all(frame.length_seconds > Fraction(1, 40) for frame in frames)


def test_phone_footage_is_turned_clockwise(data):
    path = data / "odd-videos/video_90.mov"
    with av.open(str(path)) as container:
        stored = next(container.decode(video=0)).to_ndarray(format="rgb24")
    np.testing.assert_array_equal(watch(path, short_side_px=320)[0][0], np.rot90(stored, -1))


def test_every_odd_video_is_extracted_to_its_end(data):
    assert pipeline.extract(data / "odd-videos", features="resnet50").problems == {}
    workspace = pipeline.Workspace()
    assert workspace.videos() == list(ODD_VIDEOS)
    for name, (_, seconds, _) in ODD_VIDEOS.items():
        features = workspace.features(name)
        assert features.values.shape == (np.ceil(seconds / 0.64), 4096)
        assert features.times[-1, 1] == pytest.approx(seconds, abs=1e-3)


@pytest.mark.parametrize("stream", ["resnet50-rgb", "i3d-rgb"])
def test_features_from_the_file_are_the_known_ones(data, stream, request):
    weights = {stream: request.getfixturevalue("i3d_rgb_weights")} if stream == "i3d-rgb" else {}
    Path("clips").mkdir()
    shutil.copy(data / "odd-videos/abseiling_k400.mp4", "clips/a.mp4")
    pipeline.extract("clips", features=stream, weights=weights, crop="centre")
    ours = pipeline.Workspace().features("a.mp4").values[:4]
    known = np.load(data / "known-answers/abseiling-features.npz")[stream]
    assert torch.cosine_similarity(torch.from_numpy(ours), torch.from_numpy(known)).min() > 0.999


@pytest.mark.parametrize("stream", ["resnet50-rgb", "resnet50-flow", "i3d-rgb"])
def test_half_precision_keeps_the_features_of_real_footage(data, stream, request, monkeypatch):
    weights = {stream: request.getfixturevalue("i3d_rgb_weights")} if stream == "i3d-rgb" else {}
    Path("clips").mkdir()
    shutil.copy(data / "odd-videos/v_Basketball_g01_c01.avi", "clips/a.avi")
    options = {"features": stream, "weights": weights, "device": "cpu"}
    pipeline.extract("clips", **options, workspace="full")

    # As on tensor cores: half operands and results, and float32 sums. A CPU is slow in half.
    def widened(convolve, x, weight, bias, *rest):
        return convolve(x.float(), weight.float(), bias.float(), *rest).to(x.dtype)

    for name in ("conv2d", "conv3d"):
        monkeypatch.setattr(functional, name, partial(widened, getattr(functional, name)))

    def in_float16(module, spec, *_):
        return GpuRunner(module, spec, "cpu", half=True, expected=None)

    def in_bfloat16(module, spec, *_):
        rows = partial(forward, use_fast_layers(module, torch.bfloat16), torch.float32)
        return Mock(side_effect=lambda inputs, seen: rows(inputs[seen]), dtype=torch.bfloat16)

    full = torch.tensor(pipeline.Workspace("full").features("a.avi").values).double()
    for runner in (in_float16, in_bfloat16):
        monkeypatch.setattr("extractors.backbones.network.CpuRunner", runner)
        pipeline.extract("clips", **options, workspace=runner.__name__)
        half = torch.tensor(pipeline.Workspace(runner.__name__).features("a.avi").values).double()
        cosine = torch.cosine_similarity(full, half).min()
        print(f"{stream} {runner.__name__}: least cosine {cosine:.7f}")
        assert cosine > 0.999
        assert not np.allclose(full, half, rtol=1e-4, atol=1e-5)  # 16 bits were really used


@pytest.mark.parametrize("name", ["abseiling_k400.mp4", "v_Basketball_g01_c01.avi"])
def test_pytorchs_flow_on_footage_is_the_kernels(data, name):
    frames = torch.from_numpy(grey_frames(data / "odd-videos" / name, pairs=4))
    paths = solvers.with_pytorch(TVL1Settings(), "cpu"), solvers.OnCpu(TVL1Settings())
    assert solvers.distance_px(*(path(frames, range(4)) for path in paths)) < 0.02


@pytest.mark.parametrize("name", ["Grove2", "RubberWhale", "Urban2", "Venus"])
def test_flow_is_as_accurate_as_opencvs(data, name):
    pair = np.load(data / f"middlebury/{name}.npz")
    ours, theirs = pipeline.tvl1(pair["frames"])[0], opencv_flow(pair["frames"])[0]
    expected = endpoint_error_px(theirs, pair["flow"])
    assert endpoint_error_px(ours, pair["flow"]) == pytest.approx(expected, rel=0.02)


@pytest.mark.parametrize("name", ["abseiling_k400.mp4", "v_Basketball_g01_c01.avi"])
def test_flow_on_footage_is_opencvs(data, name):
    frames = grey_frames(data / "odd-videos" / name, pairs=4)
    assert endpoint_error_px(pipeline.tvl1(frames), opencv_flow(frames)) < 0.02


def test_the_three_commands_on_real_footage(data, command):
    source = data / "interactions"
    shutil.copytree(source / "videos", "clips", copy_function=shutil.copyfile)
    Path("clips").chmod(0o755)
    shutil.copyfile(source / "tags.csv", "clips/labels.csv")
    Path("new").mkdir()
    for path in Path("clips").glob("test_*"):
        shutil.copyfile(path, f"new/{path.name}")

    assert command("extract --videos clips --features resnet50-rgb --stride 32")[0] == 0
    # Floors far above chance and below the spread of seeds: they catch a fault, and choose nothing.
    for method in ("delu", "wtalc"):
        assert command(f"run {method}")[0] == 0
        results = f"workspace/runs/{method}/results.json"
        assert pipeline.evaluate(source / "spans.csv", results).average_map > 20
    status, output, _ = command("predict delu --videos new")
    assert status == 0
    assert output == Path("workspace/runs/delu/predictions.csv").read_text()
    assert len(list(csv.DictReader(output.splitlines()))) > 0


def labels_and_times(segments):
    return [(segment.label, segment.start_seconds, segment.end_seconds) for segment in segments]


def test_a_stored_run_extracts_new_videos_as_its_release_did():
    unpack_release()
    for number in range(2, 6):  # they are like the first two
        Path(f"clips/v{number}.mp4").unlink()
    stored = pipeline.predict("videos", "clips", source_fps=25).shortlist
    afresh = pipeline.predict("workspace/runs/videos", "clips", workspace="empty", source_fps=25)
    assert stored["v1.mp4"]
    for video, segments in stored.items():
        assert labels_and_times(afresh.shortlist[video]) == labels_and_times(segments)
    # Its flash is a second later than the release had it, at 0.7 to 1.7 s.
    (flash,) = stored["odd/sound-first.mkv"]
    assert (flash.start_seconds + flash.end_seconds) / 2 == pytest.approx(2.2, abs=0.5)


def test_i3d_has_the_tensors_of_the_public_checkpoint(i3d_rgb_weights):
    public = {name for name in torch.load(i3d_rgb_weights) if not name.startswith("logits")}
    assert public == {name for name in InceptionI3D(3).state_dict() if "num_batches" not in name}
