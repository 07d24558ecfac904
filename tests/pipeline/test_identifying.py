"""Tests that videos are hashed beside the work, and are still known by their content."""

import errno
import shutil
import threading
import time
from contextlib import ExitStack, suppress
from fractions import Fraction
from pathlib import Path

import pytest

import pipeline
from pipeline.extraction.retiming import Retiming
from pipeline.extraction.scheduling.identities import IdentityFile
from pipeline.storage import digests
from pipeline.storage.features import FeatureEntry
from pipeline.storage.records import Timing, Timings
from pipeline.videos import files
from pipeline.videos.reader import VideoInfo
from tests.clips import clip, extract, rows
from tests.videos import flat, write_video

pytestmark = pytest.mark.usefixtures("tiny")


def extract_rgb(**options):
    return extract(features="tiny-rgb", **options)


def hold_up_hashing(monkeypatch, name, until):
    """Make the hashing of one file last until a condition holds, or the command stops."""
    real, deadline = digests.Digests.sha256, time.monotonic() + 10

    def sha256(self, path, check=lambda: None):
        while path.name == name and not until():
            assert time.monotonic() < deadline, f"the work waits for the hash of {name}"
            check()
            time.sleep(0.005)
        return real(self, path, check)

    monkeypatch.setattr(digests.Digests, "sha256", sha256)


def feature_files():
    return list(Path("workspace/features").rglob("*.h5"))


@pytest.fixture
def samples_all_alike(monkeypatch):
    """Make every file look like every other, as files do that were edited between the samples."""
    for module in (digests, files):
        monkeypatch.setattr(module, "sample_of", lambda path: f"1:{path.suffix}")


def test_the_first_video_is_done_before_the_last_is_hashed(monkeypatch):
    clip("long.mp4", 8)
    clip("short.mp4", 4)
    hold_up_hashing(monkeypatch, "short.mp4", until=feature_files)
    assert list(extract_rgb().sha256_by_name) == ["long.mp4", "short.mp4"]
    assert pipeline.Workspace().videos() == ["long.mp4", "short.mp4"]
    assert list(Path("workspace/jobs").iterdir()) == []


def test_a_new_video_does_not_wait_for_a_moved_one(monkeypatch):
    clip("a.mp4", 8)
    extract_rgb()
    shutil.copytree("clips", "moved")
    clip("b.mp4", 4).rename("moved/b.mp4")
    hold_up_hashing(monkeypatch, "a.mp4", until=lambda: len(feature_files()) == 2)
    assert extract_rgb(videos="moved").computed == 1
    assert pipeline.Workspace().videos() == ["a.mp4", "b.mp4"]


def test_an_interrupted_command_keeps_the_digests_and_names_that_it_has_found(monkeypatch):
    first = clip("long.mp4", 8)
    clip("short.mp4", 4)
    hold_up_hashing(monkeypatch, "short.mp4", until=lambda: False)

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("pipeline.extraction.running.JobRun._save_now_and_then", interrupt)
    with pytest.raises(KeyboardInterrupt):
        extract_rgb()
    workspace = pipeline.Workspace()
    sha256 = workspace.digests.recall(first)
    assert sha256 is not None
    assert workspace.sha256_by_name == {"long.mp4": sha256, "short.mp4": None}
    assert [thread for thread in threading.enumerate() if thread.name.startswith("hash")] == []


def test_a_videos_name_and_digest_are_on_disk_before_a_kill_could_leave_its_rows(monkeypatch):
    path, seen, real = clip("a.mp4", 4), [], FeatureEntry.add_rows

    def add_rows(*arguments):
        workspace = pipeline.Workspace()
        seen.append((workspace.sha256_by_name["a.mp4"], workspace.digests.recall(path)))
        real(*arguments)

    monkeypatch.setattr(FeatureEntry, "add_rows", add_rows)
    sha256 = extract_rgb().sha256_by_name["a.mp4"]
    assert seen == [(sha256, sha256)]


@pytest.mark.usefixtures("samples_all_alike")
def test_videos_that_only_look_alike_each_get_their_own_features():
    write_video(Path("clips/a.mp4"), flat(30))
    write_video(Path("clips/b.mp4"), flat(120))  # which looks like a copy
    assert extract_rgb().computed == 2
    write_video(Path("clips/a.mp4"), flat(210))  # which looks as if it had only been touched
    assert extract_rgb().computed == 1
    assert [round(rows(name).values[0, 0] / 30) for name in ("a.mp4", "b.mp4")] == [7, 4]


def test_a_fault_beside_the_work_stops_the_command_with_that_fault(monkeypatch):
    clip("a.mp4", 4)

    def save(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Timings, "save", save)
    with pytest.raises(OSError, match="No space left"):
        extract_rgb()


def test_a_file_that_cannot_be_read_to_its_end_fails_alone(monkeypatch):
    clip("bad.mp4", 8)
    clip("good.mp4", 4)

    def fail():
        raise OSError(errno.EIO, "Input/output error")

    hold_up_hashing(monkeypatch, "bad.mp4", until=fail)
    extraction = extract_rgb()
    assert extraction.problems["bad.mp4"].reason == "cannot be read (Input/output error)"
    assert list(extraction.sha256_by_name) == ["good.mp4"]


def test_late_digests_do_not_replace_the_videos_of_a_folder_that_was_named_meanwhile(monkeypatch):
    Path("others").mkdir()
    clip("other.mp4", 4).rename("others/other.mp4")
    clip("a.mp4", 8)
    hold_up_hashing(monkeypatch, "a.mp4", until=lambda: extract_rgb(videos="others"))
    extract_rgb()
    assert pipeline.Workspace().videos() == ["other.mp4"]


def test_a_half_written_digest_is_not_taken():
    with IdentityFile.created(Path("jobs"), ["a", "b"]) as identities:
        identities.write("b", "f" * 20)
        sha256 = identities.wait_for("b", lambda: identities.write("b", "f" * 64))
    assert sha256 == "f" * 64


@pytest.mark.parametrize("is_settled_elsewhere", [True, False])
def test_the_wait_to_retime_a_video_ends_when_it_is_needless_or_stopped(is_settled_elsewhere):
    workspace, source = pipeline.Workspace(), files.VideoFile("a.h264", Path("a.h264"), "a" * 64)
    probe, checks = VideoInfo(1, 1, 1, source_fps=Fraction(30)), []

    def check():
        checks.append(True)
        if not is_settled_elsewhere:
            raise KeyboardInterrupt
        workspace.timings.save(source.sha256, Timing(source_fps=Fraction(30)))

    # The claim ends by itself after a while, so that this test cannot hang.
    with ExitStack() as claim, suppress(KeyboardInterrupt):
        claim.enter_context(workspace.claims.holding(source.sha256[:32]))
        timer = threading.Timer(5, claim.close)
        timer.start()
        claim.callback(timer.cancel)
        Retiming(workspace, None).settle(source, probe, check)
    assert checks == [True]
