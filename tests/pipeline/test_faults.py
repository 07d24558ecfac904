"""Tests dying decoders, damaged caches, claims, shards, estimates and cleaning."""

import os
import shutil
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import pipeline
from extractors.video import container, decoder
from extractors.video.interface import VideoError
from pipeline.extraction import engine, sampling
from pipeline.extraction.scheduling import worker
from pipeline.storage import claims, files
from pipeline.storage.digests import Digests
from pipeline.videos import decoder_process
from pipeline.videos.decoder_process import DecoderProcess
from pipeline.videos.folder import Selection
from tests.videos import cut_in_half, panning, write_video

pytestmark = pytest.mark.usefixtures("tiny", "rough_flow")


def clips(*lengths):
    for seed, frames in enumerate(lengths):
        write_video(Path(f"clips/{seed}.mp4"), panning(frames, 32, 32, seed), options={"g": "12"})


def extract(**options):
    return pipeline.extract(**{"videos": "clips", "features": "tiny-rgb"} | options)


def check_like_a_clean_run(**options):
    extract(workspace="straight", **options)
    ours, straight = pipeline.Workspace(), pipeline.Workspace("straight")
    assert straight.videos()
    assert ours.videos() == straight.videos()
    for name in ours.videos():
        np.testing.assert_array_equal(ours.features(name).values, straight.features(name).values)
        np.testing.assert_array_equal(ours.features(name).times, straight.features(name).times)


def stop_before_chunk(monkeypatch, number, **options):
    real = engine._VideoStages.compute

    def compute(stages, chunk, on_advance):
        if chunk.rows.start == number * len(chunk.rows):
            raise KeyboardInterrupt
        return real(stages, chunk, on_advance)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(engine._VideoStages, "compute", compute)
        extract(**options)


@pytest.fixture
def requests(monkeypatch):
    """Collect the requests for frames that are sent to decoding processes."""
    seen, real = [], DecoderProcess.send

    def send(process, request):
        if request.operation == "batches":
            seen.append(request)
        real(process, request)

    monkeypatch.setattr(DecoderProcess, "send", send)
    return seen


@pytest.mark.parametrize("options", [{}, {"features": "tiny", "stride": 100, "fps": 30}])
def test_a_resumed_video_is_decoded_from_near_where_it_stopped(monkeypatch, requests, options):
    clips(900)
    stop_before_chunk(monkeypatch, 3, **options)
    extract(**options)
    needed = requests[-1].arguments["needed"]
    assert needed.first_frame > 630
    assert 0 <= needed.first_frame - needed.resume_point.frame < 130
    check_like_a_clean_run(**options)


@pytest.mark.parametrize(
    ("sent", "reason"), [(signal.SIGSEGV, "crashed"), (signal.SIGSTOP, "hung")]
)
def test_a_decoder_that_dies_or_hangs_costs_one_video_until_the_next_run(monkeypatch, sent, reason):
    clips(30, 20)
    real, times = DecoderProcess.send, iter(range(3))

    def send(process, request):
        is_target = request.operation == "batches" and request.path.name == "0.mp4"
        if is_target and next(times, None) is not None:
            process._child.send_signal(sent)
            monkeypatch.setattr(decoder_process, "HANG_SECONDS", 0.3 if reason == "hung" else 60)
        else:
            monkeypatch.setattr(decoder_process, "HANG_SECONDS", 60)
        real(process, request)

    monkeypatch.setattr(DecoderProcess, "send", send)
    assert reason in extract().problems["0.mp4"].reason
    assert pipeline.status().done == ["1.mp4"]
    assert list(pipeline.status().problems) == ["0.mp4"]
    assert extract().problems == {}  # it fails once more, and is tried again at once
    check_like_a_clean_run()


def test_a_video_that_is_taken_up_again_counts_once_in_the_progress(monkeypatch):
    clips(600)
    real, crashes = engine._check_unchanged, iter([False, False, True])

    def crash_at_the_third_chunk(source):
        if next(crashes, False):
            raise decoder_process.DecoderDiedError("the decoder crashed")
        real(source)

    monkeypatch.setattr(engine, "_check_unchanged", crash_at_the_third_chunk)
    updates = []
    with pipeline.on_progress(updates.append):
        extract()
    assert updates[-1].done == pytest.approx(600 / 25)


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    value = pipeline.Workspace("straight").features("0.mp4").values[0, 0]
    content[content.index(value.tobytes())] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize("spoil", [flip_a_bit, lambda path: path.write_bytes(b"")])
def test_damaged_parts_and_entries_are_computed_again(monkeypatch, spoil, capsys):
    clips(600)
    extract(workspace="straight")
    stop_before_chunk(monkeypatch, 2)
    spoil(next(Path("workspace").rglob("0-*.npz")))
    extract()
    check_like_a_clean_run()
    spoil(next(Path("workspace/features").rglob("*.h5")))
    assert pipeline.status().pending == ["0.mp4"]
    capsys.readouterr()
    assert extract().computed == 1
    assert "was damaged" in capsys.readouterr().err
    check_like_a_clean_run()


def test_decay_that_leaves_the_date_alone_is_mended_by_a_run(monkeypatch):
    clips(40)
    Path("clips/labels.csv").write_text("video,label\n0,a")
    extract(workspace="straight")
    extract()
    flip_a_bit(next(Path("workspace/features").rglob("*.h5")))
    monkeypatch.setattr(Digests, "is_sound", lambda _, path, verify: path.exists())
    pipeline.run("wtalc", settings={"iterations": 1})
    check_like_a_clean_run()


def test_nothing_is_written_beside_the_videos():
    clips(20)
    before = Path("clips").stat().st_mtime_ns, Path("clips/0.mp4").stat().st_ctime_ns
    extract(features="tiny")
    assert (Path("clips").stat().st_mtime_ns, Path("clips/0.mp4").stat().st_ctime_ns) == before


def test_a_claim_has_one_holder_and_passes_on_when_abandoned():
    registry = claims.Claims(Path("claims"))
    with registry.holding("a"), pytest.raises(claims.BusyError), registry.holding("a"):
        pass
    dead = subprocess.Popen([sys.executable, "-c", ""])
    dead.wait()
    Path("claims/a.0").write_text(f"{files._machine()}-{dead.pid}")
    Path("claims/a.1").write_text("elsewhere-1")
    assert registry.held() == {"a"}
    os.utime("claims/a.1", (0, 0))
    with registry.holding("a"):
        assert Path("claims/a.2").exists()
    assert not list(Path("claims").glob("a.*"))


def test_commands_at_once_share_the_work_and_keep_each_others_choices(requests):
    clips(*range(20, 32))
    with ThreadPoolExecutor(3) as pool:
        for features in ("tiny-rgb", "tiny-rgb", "tiny3d-rgb"):
            pool.submit(extract, features=features)
    assert len(requests) == 24
    assert len(pipeline.Workspace().videos("tiny-rgb")) == 12
    assert len(pipeline.Workspace().videos("tiny3d-rgb")) == 12


def test_the_longest_goes_first(monkeypatch, requests):
    monkeypatch.setattr(worker, "concurrent_videos", lambda *_: 1)
    clips(20, 60, 40)
    extract()
    assert [request.path.name for request in requests] == ["1.mp4", "2.mp4", "0.mp4"]


def test_shards_cover_the_folder_and_their_number_may_change(requests):
    clips(*range(20, 27))
    assert [extract(shard=shard).computed for shard in ("0/3", (2, 3))] == [3, 2]
    assert len(pipeline.Workspace().videos()) == 5
    assert len(pipeline.status().pending) == 2
    assert sum(extract(shard=f"{n}/2").computed for n in range(2)) == 2
    assert len(requests) == 7
    check_like_a_clean_run()


@pytest.mark.parametrize("shards", [2, 5, 40])
def test_shards_are_disjoint_and_even(shards):
    paths = {str(n): Path(str(n)) for n in range(30)}
    for path, size in zip(
        paths.values(), np.random.default_rng(0).integers(1, 999, 30), strict=True
    ):
        path.write_bytes(bytes(size))
    parts = [Selection(n, shards).select(paths) for n in range(shards)]
    assert sorted(name for part in parts for name in part) == sorted(paths)
    assert np.ptp([sum(p.stat().st_size for p in part.values()) for part in parts]) < 999


def test_a_dry_run_changes_nothing_and_a_pilot_is_reused(command):
    clips(50, 100, 150)
    status, output, _ = command("extract --videos clips --features tiny --dry-run")
    assert status == 0
    assert not Path("workspace").exists()
    assert not Path(".weights").exists()
    assert "3 videos, 0.00 hours (0:00:12)" in output
    expected = extract(dry_run=True).estimate.feature_bytes
    assert extract(limit=2).computed == 2
    assert "1 video, 0.00 hours (0:00:06)" in command("extract --dry-run")[1]
    assert extract().computed == 1
    assert 0.5 < pipeline.status().disk_bytes["features"] / expected < 1.1


def test_too_small_a_disk_stops_it_before_any_work(command, monkeypatch):
    clips(50)
    usage = shutil.disk_usage(".")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=1000))
    status, _, messages = command("extract --videos clips --features tiny")
    assert status == 2
    assert not Path("workspace").exists()
    assert "raise --stride" in messages.splitlines()[-1]
    assert "put --workspace on a larger disk" in messages.splitlines()[-1]


def test_a_list_of_paths_serves_as_a_folder():
    clips(20, 21)
    Path("lists").mkdir()
    lines = [
        "\ufeff../clips/0.mp4",
        "",
        f'"{Path("clips/1.mp4").absolute()}" ',
        "../clips/gone.mp4",
    ]
    Path("lists/all.txt").write_text("\r\n".join(lines))
    assert list(extract(videos="lists/all.txt").problems) == ["gone.mp4"]
    assert pipeline.status().done == ["0.mp4", "1.mp4"]
    assert extract().computed == 0


def test_clean_shows_first_and_spares_what_is_in_use(command, monkeypatch):
    clips(20, 21, 22)
    Path("clips/labels.csv").write_text("video,label\n0,a")
    extract(features="tiny", stride=5)
    extract(stride=8)
    pipeline.run("wtalc", settings={"iterations": 1})
    Path("clips/2.mp4").unlink()
    extract(features="tiny", stride=16)
    scratch = [
        Path(f"workspace/.{owner}.{32 * 'a'}.tmp") for owner in (files.this_owner(), "elsewhere-1")
    ]
    theirs = [Path("workspace/features/tiny-rgb/my-i3d.h5"), Path("workspace/flow/x.jpg")]
    for path in scratch + theirs:
        path.write_text("x")
    os.utime(scratch[1], (0, 0))
    before = {*Path("workspace").rglob("*.*")}
    assert "Nothing was removed" in command("clean")[1]
    assert {*Path("workspace").rglob("*.*")} == before
    counts = {kind: len(paths) for kind, paths in pipeline.clean(yes=True).paths.items()}
    assert counts == {"flow": 3, "stale": 4, "previews": 0, "signatures": 0, "temporary": 1}
    assert len(pipeline.clean(["other"], yes=True).paths["other"]) == 3
    assert all(path.exists() for path in theirs)
    monkeypatch.setattr(engine.Engine, "extract", lambda *_: pytest.fail("it was cached"))
    extract(features="tiny")
    pipeline.predict("wtalc", "clips")


def test_limits_refuse_at_once(monkeypatch, requests):
    clips(100)
    monkeypatch.setattr(sampling, "MAX_ROWS", 3)
    assert "over 3 rows" in extract().problems["0.mp4"].reason
    assert requests == []
    monkeypatch.setattr(container, "MAX_FRAME_PX", 1000)
    with pytest.raises(VideoError, match="scale it down"):
        decoder.Video(Path("clips/0.mp4"))


def test_no_file_leads_the_decoder_elsewhere():
    clips(20)
    outside = write_video(Path("outside.ts"), panning(20)).absolute()
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"http://127.0.0.1:{server.getsockname()[1]}/a.ts"
        for number, target in enumerate((address, outside, "../outside.ts")):
            Path(f"clips/hls{number}.ts").write_text(
                f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{target}\n#EXT-X-ENDLIST\n"
            )
            Path(f"clips/concat{number}.mp4").write_text(f"ffconcat version 1.0\nfile '{target}'\n")
        for name in ("pyav", "decord"):
            outcome = extract(decoder=name, workspace=name)
            assert list(outcome.sha256_by_name) == ["0.mp4"]
            assert len(outcome.problems) == 6
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


@pytest.mark.parametrize("option", ["--shard 2/2", "--shard 1", "--limit 0", "--workers 0"])
def test_a_bad_option_is_named_in_one_line(command, option):
    clips(20)
    status, _, messages = command(f"extract --videos clips --features tiny {option}")
    assert status == 2
    assert option.split()[0] in messages
    assert messages.count("\n") == 1


def test_features_are_stale_only_once_they_are_replaced():
    clips(20, 21)
    extract()
    extract(stride=8, limit=1)
    assert len(pipeline.clean().paths["stale"]) == 1
    clips(22)
    extract(stride=16)
    assert len(pipeline.clean().paths["stale"]) == 2
    Path("workspace/videos.json").unlink()
    assert pipeline.clean(["other"]).paths["other"] == []


def test_a_partial_video_stays_partial_whatever_fails_later():
    options = {"container_options": {"movflags": "faststart"}}
    cut_in_half(write_video(Path("clips/a.mp4"), panning(100), **options))
    tries = [{}, {"stride": 8, "decoder": "decord"}, {"stride": 16}]
    states = [extract(**given).problems["a.mp4"].state for given in tries]
    assert states == ["partial", "failed", "partial"]
