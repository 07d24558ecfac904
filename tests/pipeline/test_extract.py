"""Tests what each row sees, and which files give rows."""

import errno
import os
import shutil
import tracemalloc
from pathlib import Path

import h5py
import numpy as np
import pytest

import pipeline
from extractors.flow import solvers
from extractors.flow.quantise import quantise
from extractors.video.pixels import centre_crop, to_grey
from pipeline.extraction.scheduling import worker
from pipeline.videos.reader import VideoReader
from tests.clips import clip, extract, rows
from tests.videos import cut_in_half, flat, watch, write_video

pytestmark = pytest.mark.usefixtures("tiny")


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
def test_each_row_sees_its_own_frames(features, stride, count, rgb_offsets, flow_offsets, request):
    is_usual = (features, stride) == ("tiny", 16)  # One case shows that the flow is the default.
    settings = None if is_usual else request.getfixturevalue("rough_flow")
    pictures = watch(clip("a.mp4", 37), short_side_px=256)[0]
    extract(features=features, stride=stride, crop="centre")

    def frame(k):
        return pictures[min(max(k, 0), 36)]

    def field(k):
        pair = np.stack([to_grey(frame(k)), to_grey(frame(k + 1))])
        return quantise(pipeline.tvl1(pair, settings=settings)[0], 20)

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
@pytest.mark.usefixtures("rough_flow")
def test_a_short_clip_has_one_row(features, frames):
    clip("a.mp4", frames)
    extract(features=features)
    assert rows().times.tolist() == [[0, frames / 25]]


def test_one_frame_a_row_at_two_a_second():
    clip("a.mp4", 200)
    extract(features="tiny-rgb", fps=2, stride=1)
    assert rows().times[:, 0].tolist() == [k / 2 for k in range(16)]


def test_a_long_video_has_every_pair_once(solved):
    write_video(Path("clips/a.mp4"), flat(90, 600, 32, 32))
    extract(features="tiny3d", stride=12)
    with h5py.File(next(Path("workspace/flow").glob("*.h5"))) as h5:
        assert h5["pairs"][:].tolist() == list(range(599))
    assert len(solved) == 599
    assert len(rows(features="tiny3d-rgb").values) == 50
    assert len(rows(features="tiny3d-flow").values) == 50


@pytest.mark.slow
def test_memory_does_not_grow_with_length():
    def peak_bytes(frames):
        write_video(Path(f"{frames}/a.mp4"), flat(90, frames, 32, 32))
        tracemalloc.start()
        extract(videos=str(frames), features="tiny3d-rgb")
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    assert peak_bytes(3600) < 1.5 * peak_bytes(1200)


def test_visible_videos_are_found_at_any_depth_and_by_any_name():
    names = ["a/clip.mov", "a/clip.mp4", "b/c/clip.mp4", "día 1.take.2.MP4", "http:x.mp4"]
    for shade, name in enumerate([*names, ".hidden.mp4", ".trash/old.mp4"]):
        write_video(Path("clips", name).absolute(), flat(30 * shade))
    Path("clips/notes.txt").write_text("notes")
    Path("clips/b/circle").symlink_to("..")
    assert extract().problems == {}
    assert pipeline.Workspace().videos() == names
    assert [round(rows(name).values[0, 0] / 30) for name in names] == [0, 1, 2, 3, 4]


@pytest.mark.usefixtures("rough_flow")
def test_a_name_that_is_not_text():
    clip("a.mp4").rename(os.fsdecode(b"clips/caf\xe9.mp4"))
    extract()
    assert pipeline.Workspace().videos() == [r"caf\xe9.mp4"]


@pytest.mark.usefixtures("rough_flow")
def test_bad_files_get_a_line_each_and_the_rest_finish(command):
    clip("good.mp4")
    cut_in_half(clip("half.mp4", 100, container_options={"movflags": "faststart"}))
    cut_in_half(clip("noindex.mp4"))
    Path("clips/[red]\nempty.mp4").touch()
    Path("clips/link.mp4").symlink_to("nowhere")
    os.mkfifo("clips/pipe.mp4")
    for _ in range(2):
        status, output, messages = command("extract --videos clips --features tiny")
        assert status == 1
        assert output == ""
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


def test_an_odd_colour_format_and_a_closed_folder_stop_nothing(monkeypatch):
    clip("good.mp4")
    clip("ycgco.mp4", configure=lambda stream: setattr(stream.codec_context, "colorspace", 8))
    clip("closed/a.mp4", seed=1)
    real = os.scandir

    def scandir(path):
        if str(path).endswith("closed"):
            raise PermissionError(errno.EACCES, "Permission denied")
        return real(path)

    monkeypatch.setattr(os, "scandir", scandir)
    assert list(extract(features="tiny-rgb").problems) == ["closed", "ycgco.mp4"]
    assert pipeline.Workspace().videos() == ["good.mp4"]


@pytest.mark.usefixtures("short_chunks", "rough_flow")
def test_videos_read_at_once_give_what_they_do_in_turn(monkeypatch, solved):
    for seed in range(5):
        clip(f"{seed}.mp4", 17 + 4 * seed, seed)
    shutil.copy("clips/4.mp4", "clips/copy.mp4")
    monkeypatch.setattr(worker, "concurrent_videos", lambda *_: 1)
    extract(features="tiny3d", stride=6, workspace="in turn")
    solved.clear()
    monkeypatch.setattr(worker, "concurrent_videos", lambda *_: 6)
    assert extract(features="tiny3d", stride=6).computed == 6
    assert len(solved) == sum(16 + 4 * seed for seed in range(5))
    for name in pipeline.Workspace().videos():
        np.testing.assert_array_equal(rows(name).values, rows(name, workspace="in turn").values)


@pytest.mark.usefixtures("rough_flow")
def test_one_decoding_serves_both_streams_and_draws_only_their_frames(monkeypatch):
    clip("a.mp4", 64)
    greys, crops, real = [], [], VideoReader.batches

    def batches(*arguments):
        for batch in real(*arguments):
            greys.extend(batch.greys.frames)
            crops.extend(batch.rgb_crops.frames)
            yield batch

    monkeypatch.setattr(VideoReader, "batches", batches)
    extract()
    assert len(greys) == 4 * 6
    assert crops == [8, 24, 40, 56]


@pytest.mark.usefixtures("short_chunks")
def test_a_device_solver_feeds_the_networks_and_is_named(monkeypatch, command, rough_flow):
    clip("a.mp4", 20)
    extract(workspace="cpu", device="cpu")
    monkeypatch.setattr(
        worker, "choose_solver", lambda device, **_: solvers.with_pytorch(rough_flow, device)
    )
    assert "Flow: PyTorch operations on" in command("extract --videos clips --features tiny")[2]
    np.testing.assert_allclose(rows().values, rows(workspace="cpu").values, rtol=2e-3)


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
