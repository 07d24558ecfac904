import errno
import itertools
import json
import os
import shutil
import signal
import tracemalloc
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch

import pipeline
from extractors.backbones.network import Network
from extractors.flow import solvers
from extractors.flow.cpu.solver import _Pyramid
from extractors.flow.quantise import quantise
from extractors.flow.settings import TVL1Settings
from extractors.video.pixels import centre_crop, to_grey
from pipeline.decoding import client
from pipeline.extraction import engine, limits
from pipeline.scheduling import worker
from pipeline.storage.features import FeatureEntry
from pipeline.storage.files import size_bytes
from tests.videos import cut_in_half, flat, panning, watch, write_video

pytestmark = pytest.mark.usefixtures("tiny")


def clip(name, frames=40, seed=0, **options):
    return write_video(Path("clips", name), panning(frames, 64, 64, seed), **options)


def extract(**options):
    return pipeline.extract(**{"videos": "clips", "features": "tiny"} | options)


def rows(video="a.mp4", features=None, workspace="workspace"):
    return pipeline.Workspace(workspace).features(video, features)


@pytest.fixture
def solved(monkeypatch):
    """Grows by one with each frame pair that TV-L1 solves."""
    pairs, real = [], _Pyramid.flow
    monkeypatch.setattr(_Pyramid, "flow", lambda *arguments: pairs.append(0) or real(*arguments))
    return pairs


@pytest.fixture
def short_chunks(monkeypatch):
    monkeypatch.setattr(limits, "CHUNK_FRAMES", 16)


@pytest.mark.usefixtures("short_chunks")
@pytest.mark.parametrize(
    ("features", "stride", "count", "rgb_offsets", "flow_offsets"),
    [
        ("tiny", 16, 3, (8, 8), (6, 10)),
        ("tiny", 1, 37, (0, 0), (-2, 2)),
        ("tiny", 5, 8, (2, 2), (0, 4)),
        ("tiny3d", 16, 3, (0, 15), (0, 15)),
        ("tiny3d", 4, 7, (0, 15), (0, 15)),
        ("tiny3d", 30, 2, (0, 15), (0, 15)),
    ],
)
def test_each_row_sees_its_own_frames(features, stride, count, rgb_offsets, flow_offsets):
    pictures = watch(clip("a.mp4", 37), short_side_px=256)[0]
    extract(features=features, stride=stride)

    def frame(k):
        return pictures[min(max(k, 0), 36)]

    def field(k):
        return quantise(pipeline.tvl1(np.stack([to_grey(frame(k)), to_grey(frame(k + 1))]))[0], 20)

    def means(pixels):
        return centre_crop(pixels, 224, 224).mean(axis=(0, 1))[[0, 1, -1]]

    expected = [
        [means(frame(row * stride + k)) for k in rgb_offsets]
        + [means(field(row * stride + k)) for k in flow_offsets]
        for row in range(count)
    ]
    np.testing.assert_allclose(rows().values, np.reshape(expected, (count, 12)), rtol=1e-6)


@pytest.mark.parametrize("frames", [1, 10])
@pytest.mark.parametrize("features", ["tiny", "tiny3d"])
def test_a_short_clip_has_one_row(features, frames):
    clip("a.mp4", frames)
    extract(features=features)
    assert rows().times.tolist() == [[0, frames / 25]]


def test_one_frame_a_row_at_two_a_second():
    clip("a.mp4", 200)
    extract(features="tiny-rgb", fps=2, stride=1)
    assert rows().times[:, 0].tolist() == [k / 2 for k in range(16)]


def test_a_long_video_has_every_pair_once(solved):
    write_video(Path("clips/a.mp4"), flat(90, 1100, 32, 32))
    extract(features="tiny3d", stride=12)
    with h5py.File(next(Path("workspace/flow").glob("*.h5"))) as h5:
        assert h5["pairs"][:].tolist() == list(range(1099))
    assert len(solved) == 1099
    assert len(rows(features="tiny3d-rgb").values) == len(rows(features="tiny3d-flow").values) == 92


@pytest.mark.slow
def test_memory_does_not_grow_with_length():
    def peak_bytes(frames):
        write_video(Path(f"{frames}/a.mp4"), flat(90, frames, 32, 32))
        tracemalloc.start()
        extract(videos=str(frames), features="tiny3d-rgb")
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    assert peak_bytes(6000) < 1.5 * peak_bytes(1200)


def test_caches_describe_themselves_to_plain_h5py():
    clip("a.mp4")
    extract()
    with h5py.File(next(Path("workspace/features/tiny-flow").glob("*.h5"))) as h5:
        recipe = json.loads(h5.attrs["recipe"])
        assert h5.attrs["format_version"] == 1
        assert (recipe["fps"], recipe["stride_frames"], recipe["flow"]["bound_px"]) == (
            "25",
            16,
            20,
        )
        np.testing.assert_array_equal(h5["values"], rows(features="tiny-flow").values)
        np.testing.assert_allclose(h5["times"], [[0, 0.64], [0.64, 1.28], [1.28, 1.6]])
    with h5py.File(next(Path("workspace/flow").glob("*.h5"))) as h5:
        assert h5["pairs"][:].tolist() == [6, 7, 8, 9, 10, 22, 23, 24, 25, 26, 38]
        # One pixel in 64 to the left is 4 in 256.
        assert np.median(h5["values"][0], axis=(1, 2)) == pytest.approx([102, 127.5], abs=1.5)


def test_a_second_backbone_pays_only_for_new_pairs(solved):
    clip("a.mp4")
    extract()
    assert len(solved) == 11
    extract(features="tiny3d")
    assert len(solved) == 39
    extract(features="tiny3d", stride=8)
    assert len(solved) == 39
    extract(features="tiny3d", stride=8, workspace="clean")
    np.testing.assert_array_equal(rows().values, rows(workspace="clean").values)


@pytest.mark.usefixtures("short_chunks")
def test_past_its_budget_flow_is_streamed():
    clip("a.mp4", 64)
    extract(workspace="all")
    budget_bytes = size_bytes(Path("all/flow")) * 3 // 4
    for workspace, limit in (("some", budget_bytes), ("none", "0")):
        extract(workspace=workspace, flow_cache=limit)
        np.testing.assert_array_equal(
            rows(workspace=workspace).values, rows(workspace="all").values
        )
    assert 0 == size_bytes(Path("none/flow")) < size_bytes(Path("some/flow")) <= budget_bytes


def test_damaged_flow_is_computed_again():
    clip("a.mp4")
    extract()
    before = rows().values
    cut_in_half(next(Path("workspace/flow").glob("*.h5")))
    shutil.rmtree("workspace/features")
    extract()
    np.testing.assert_array_equal(rows().values, before)


def test_moving_renaming_and_copying_cost_nothing():
    clip("a.mp4")
    assert [extract().computed, extract().computed] == [1, 0]
    Path("clips").rename("moved")
    shutil.copy(Path("moved/a.mp4").rename("moved/b.mp4"), "moved/c.mp4")
    assert extract(videos="moved").computed == 0
    assert pipeline.Workspace().videos() == ["b.mp4", "c.mp4"]


def test_a_change_that_keeps_size_and_date_is_noticed():
    path = write_video(Path("clips/a.y4m"), flat(10), codec="rawvideo")
    extract()
    stat = path.stat()
    write_video(path, flat(200), codec="rawvideo")
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert path.stat().st_size == stat.st_size
    extract()
    assert rows("a.y4m").values[0, 0] == pytest.approx(200, abs=3)


def test_a_video_that_changes_while_it_is_read_is_not_cached(monkeypatch):
    path, real = clip("a.mp4"), client.Decoders.open
    monkeypatch.setattr(client.Decoders, "open", lambda own, *_: real(own, clip("a.mp4", seed=1)))
    assert "changed" in extract().problems[path.name].reason
    assert not list(Path("workspace").rglob("*.h5"))


def test_settings_and_weights_are_never_reused_stale_and_are_remembered():
    clip("a.mp4")
    extract(features="tiny-rgb")
    published = rows().values
    assert extract(features="tiny-rgb", fps=10).computed == 1
    assert pipeline.extract().computed == 0
    assert len(rows().values) == 1

    torch.save({"gain": torch.tensor([2.0])}, "mine.pt")
    pipeline.extract(fps=25, weights={"tiny-rgb": "mine.pt"})
    np.testing.assert_array_equal(rows().values, 2 * published)
    torch.save({"gain": torch.tensor([3.0])}, "mine.pt")
    pipeline.extract()
    np.testing.assert_array_equal(rows().values, 3 * published)

    Path("mine.pt").unlink()
    assert pipeline.extract().computed == 0
    clip("b.mp4", seed=1)
    with pytest.raises(pipeline.InputError, match=r"no longer at .*mine\.pt"):
        pipeline.extract()
    assert pipeline.extract(weights={"tiny-rgb": "published"}).computed == 1
    np.testing.assert_array_equal(rows().values, published)


def test_streams_on_different_grids_are_not_joined():
    clip("a.mp4")
    extract()
    extract(features="tiny-rgb", fps=10)
    with pytest.raises(pipeline.InputError, match="differ in fps or stride"):
        rows(features="tiny")


def test_a_failed_download_changes_nothing():
    clip("a.mp4")
    extract(features="tiny-rgb")
    Path(".published.pt").unlink()
    shutil.rmtree(".weights")
    with pytest.raises(pipeline.InputError, match="save it as"):
        extract(features="tiny3d")
    assert pipeline.Workspace().choices.feature_set == "tiny-rgb"


def test_the_walk():
    names = ["a/clip.mov", "a/clip.mp4", "b/c/clip.mp4", "día 1.take.2.MP4", "http:x.mp4"]
    for shade, name in enumerate([*names, ".hidden.mp4", ".trash/old.mp4"]):
        write_video(Path("clips", name).absolute(), flat(30 * shade))
    Path("clips/notes.txt").write_text("notes")
    Path("clips/b/circle").symlink_to("..")
    assert extract().problems == {}
    assert pipeline.Workspace().videos() == names
    assert [round(rows(name).values[0, 0] / 30) for name in names] == [0, 1, 2, 3, 4]


def test_a_name_that_is_not_text():
    clip("a.mp4").rename(os.fsdecode(b"clips/caf\xe9.mp4"))
    extract()
    assert pipeline.Workspace().videos() == [r"caf\xe9.mp4"]


def test_bad_files_get_a_line_each_and_the_rest_finish(command):
    clip("good.mp4")
    cut_in_half(clip("half.mp4", 100, container_options={"movflags": "faststart"}))
    cut_in_half(clip("noindex.mp4"))
    Path("clips/[red]\nempty.mp4").touch()
    Path("clips/link.mp4").symlink_to("nowhere")
    os.mkfifo("clips/pipe.mp4")
    for _ in range(2):
        status, output, messages = command("extract --videos clips --features tiny")
        assert (status, output) == (1, "")
        states = [line.split(": ")[:2] for line in messages.splitlines() if ".mp4" in line]
        assert dict(states) == {
            r"[red]\nempty.mp4": "failed",
            "half.mp4": "partial",
            "link.mp4": "failed",
            "noindex.mp4": "failed",
            "pipe.mp4": "failed",
        }
        assert len(states) == 5
    assert pipeline.Workspace().videos() == ["good.mp4", "half.mp4"]

    clip("new.mp4", seed=5)
    Path("clips/good.mp4").rename("clips/renamed.mp4")
    output = command("status")[1]
    assert "7 videos: 1 done, 1 partial, 4 failed, 1 pending" in output
    assert "new.mp4: pending" in output
    assert pipeline.status().disk_bytes["features"] > 0


@pytest.mark.usefixtures("short_chunks")
@pytest.mark.parametrize(("name", "codec"), [("a.mp4", "libx265"), ("a.webm", "libvpx")])
@pytest.mark.parametrize("stop_at", [1, 2, 3, 4])
def test_an_interrupted_run_goes_on_where_it_stopped(name, codec, stop_at, monkeypatch, solved):
    clip(name, 60, codec=codec)
    extract(workspace="straight")
    pairs, written, real = len(solved), [], FeatureEntry.add_rows

    turns, real_compute = itertools.count(1), engine._Work.compute

    def compute(*arguments):
        if next(turns) == stop_at:
            signal.raise_signal(signal.SIGINT)
        return real_compute(*arguments)

    monkeypatch.setattr(engine._Work, "compute", compute)
    monkeypatch.setattr(FeatureEntry, "add_rows", lambda *a: written.append(real(*a)))
    with pytest.raises(KeyboardInterrupt):
        extract()
    assert pipeline.status().pending == [name]
    extract()
    assert (len(written), len(solved)) == (8, 2 * pairs)  # four chunks of two streams, each once
    np.testing.assert_array_equal(rows(name).values, rows(name, workspace="straight").values)
    np.testing.assert_array_equal(rows(name).times, rows(name, workspace="straight").times)
    assert not list(Path("workspace").rglob("*.parts"))


@pytest.mark.parametrize("full_at", range(1, 10))
def test_a_full_disk_leaves_nothing_half_done(full_at, monkeypatch, command):
    clip("a.mp4", 20)
    extract(workspace="straight")
    syncs = iter(range(1, 99))

    def fsync(descriptor):
        if next(syncs) == full_at:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fsync)
    status, _, messages = command("extract --videos clips --features tiny")
    # It can do without merged flow.
    assert (status, "free some space" in messages) in [(2, True), (0, False)]
    assert status == 2 or not list(Path("workspace/flow").iterdir())
    assert not list(Path("workspace").rglob("*.tmp"))
    extract()
    np.testing.assert_array_equal(rows().values, rows(workspace="straight").values)


def test_a_damaged_entry_and_a_newer_format_are_named():
    clip("a.mp4")
    extract(features="tiny-rgb")
    path = next(Path("workspace/features").rglob("*.h5"))
    with h5py.File(path, "r+") as h5:
        h5.attrs["format_version"] = 2
    with pytest.raises(pipeline.InputError, match="upgrade untrimmed"):
        rows()
    cut_in_half(path)
    with pytest.raises(pipeline.InputError, match="was damaged; extract again"):
        rows()


def test_a_moved_folder_leaves_its_videos_pending():
    clip("a.mp4")
    extract(features="tiny-rgb")
    Path("clips").rename("moved")
    assert "give --videos" in pipeline.extract(fps=10).problems["a.mp4"].reason
    assert pipeline.status().pending == ["a.mp4"]


def test_an_odd_colour_format_and_a_closed_folder_stop_nothing(monkeypatch):
    clip("good.mp4")
    clip("ycgco.mp4", configure=lambda stream: setattr(stream.codec_context, "colorspace", 8))
    clip("closed/a.mp4", seed=1)
    real = Path.iterdir

    def iterdir(path):
        if path.name == "closed":
            raise PermissionError(errno.EACCES, "Permission denied")
        return real(path)

    monkeypatch.setattr(Path, "iterdir", iterdir)
    assert list(extract(features="tiny-rgb").problems) == ["closed", "ycgco.mp4"]
    assert pipeline.Workspace().videos() == ["good.mp4"]


@pytest.mark.usefixtures("short_chunks")
def test_videos_read_at_once_give_what_they_do_in_turn(monkeypatch, solved):
    for seed in range(5):
        clip(f"{seed}.mp4", 17 + 9 * seed, seed)
    shutil.copy("clips/4.mp4", "clips/copy.mp4")
    monkeypatch.setattr(worker, "lane_count", lambda *_: 1)
    extract(features="tiny3d", stride=6, workspace="in turn")
    pairs = len(solved)
    monkeypatch.setattr(worker, "lane_count", lambda *_: 6)
    assert extract(features="tiny3d", stride=6).computed == 6
    assert len(solved) == 2 * pairs == 2 * sum(16 + 9 * seed for seed in range(5))
    for name in pipeline.Workspace().videos():
        np.testing.assert_array_equal(rows(name).values, rows(name, workspace="in turn").values)


def test_one_decoding_serves_both_streams_and_draws_only_their_frames(monkeypatch):
    clip("a.mp4", 64)
    drawn, real = [], client._Picture
    monkeypatch.setattr(client, "_Picture", lambda rgb: drawn.append(rgb is not None) or real(rgb))
    extract()
    assert sum(drawn) == 4 * 6 + 1  # and the last, which would pad a row


@pytest.mark.usefixtures("short_chunks")
def test_a_device_solver_feeds_the_networks_and_is_named(monkeypatch, command):
    clip("a.mp4", 20)
    extract(workspace="cpu", device="cpu")
    monkeypatch.setattr(
        worker, "choose_solver", lambda own, **_: solvers.with_pytorch(TVL1Settings(), own)
    )
    assert "Flow: PyTorch operations on" in command("extract --videos clips --features tiny")[2]
    np.testing.assert_allclose(rows().values, rows(workspace="cpu").values, rtol=2e-3)


def test_a_full_gpu_gets_one_line(monkeypatch, command):
    clip("a.mp4")

    def run_out(*arguments):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(Network, "_rows", run_out)
    status, _, messages = command("extract --videos clips --features tiny")
    assert (status, "out of memory" in messages.splitlines()[-1]) == (2, True)


@pytest.mark.gpu
@pytest.mark.usefixtures("short_chunks")
def test_a_gpu_gives_the_features_of_the_cpu_and_shares_its_flow():
    for seed in range(4):
        clip(f"{seed}.mp4", 50, seed)
    extract(features="tiny3d", stride=6, device="cpu", workspace="cpu")
    extract(device="cuda")
    extract(features="tiny3d", stride=6, device="cuda")
    for name in pipeline.Workspace().videos():
        np.testing.assert_allclose(rows(name).values, rows(name, workspace="cpu").values, rtol=2e-3)
