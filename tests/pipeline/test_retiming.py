"""Tests that features that were made by another clock are computed again, and no others."""

import shutil
from pathlib import Path

import h5py
import pytest

import pipeline
from pipeline.storage.records import Problem
from tests.clips import clip, extract, rows
from tests.releases.projects import unpack_release
from tests.runs import read_rows
from tests.videos import panning, write_raw_stream_without_rate, write_with_pause_before_the_end

pytestmark = pytest.mark.usefixtures("tiny", "rough_flow")


def extract_rgb(**options):
    return extract(features="tiny-rgb", **options)


def videos_that_lost_entries(**options):
    """Extract in the project of format 1, and name the videos whose stored files went."""
    unpack_release()
    stored = [*Path("workspace").glob("features/resnet50-*/*"), *Path("workspace").glob("flow/*")]
    extraction = extract_rgb(**options)
    removed = {path.name[:32] for path in stored if not path.exists()}
    names = [source.name for source in extraction.sources if source.sha256[:32] in removed]
    return names, extraction


@pytest.mark.parametrize(
    ("source_fps", "retimed"),
    [
        (None, ["odd/sound-first.mkv"]),
        (25, ["odd/sound-first.mkv"]),  # which is what had been guessed
        (10, ["odd/no-rate.h265", "odd/sound-first.mkv"]),
    ],
)
def test_only_wrongly_timed_entries_of_format_1_are_discarded(source_fps, retimed):
    assert videos_that_lost_entries(source_fps=source_fps)[0] == retimed
    assert rows("odd/sound-first.mkv").times[-1, 1] == pytest.approx(3.02, abs=0.01)


def test_a_pause_that_format_1_took_for_damage_is_cleared():
    _, extraction = videos_that_lost_entries(source_fps=25)
    assert list(extraction.problems) == ["odd/broken.mp4"]


def test_features_from_a_guessed_rate_serve_nobody_until_it_is_confirmed():
    unpack_release()
    Path("clips/odd/sound-first.mkv").unlink()
    unconfirmed = pipeline.extract("clips", features="resnet50")
    assert "odd/no-rate.h265" not in unconfirmed.sha256_by_name
    assert "--source-fps" in unconfirmed.problems["odd/no-rate.h265"].reason
    confirmed = pipeline.extract(source_fps=25)
    assert "odd/no-rate.h265" in confirmed.sha256_by_name
    assert confirmed.computed == 0


def test_an_unchecked_video_whose_last_frame_misstates_its_length_is_computed_again():
    clip("a.mp4")
    write_with_pause_before_the_end(Path("clips/pause.mp4"))
    extract_rgb()
    for record in Path("workspace/timing").iterdir():
        record.unlink()
    assert extract_rgb(dry_run=True).estimate.videos == 1
    assert [extract_rgb().computed for _ in range(2)] == [1, 0]


def test_a_raw_stream_keeps_its_rate_until_another_is_given():
    clip("a.mp4")
    write_raw_stream_without_rate(Path("clips/raw.hevc"), panning(20, 64, 64))
    assert "states no frame rate" in extract_rgb().problems["raw.hevc"].reason

    assert extract_rgb(source_fps=10).computed == 1
    assert extract_rgb().computed == 0
    extract(features="tiny-flow")
    assert rows("raw.hevc", "tiny").times[-1, 1] == 2

    assert extract(source_fps="20/1").computed == 1
    assert rows("raw.hevc", "tiny").times[-1, 1] == 1


def test_a_rate_given_for_one_stream_is_not_assumed_for_the_next():
    write_raw_stream_without_rate(Path("clips/a.hevc"), panning(20, 64, 64))
    extract_rgb(source_fps=10)
    write_raw_stream_without_rate(Path("clips/b.hevc"), panning(20, 64, 64, seed=1))
    assert list(extract_rgb().problems) == ["b.hevc"]


def test_a_run_trains_again_once_a_training_video_has_another_clock(capsys):
    clip("a.mp4")
    write_raw_stream_without_rate(Path("clips/raw.hevc"), panning(20, 64, 64, seed=1))
    Path("clips/labels.csv").write_text("video,label,split\na.mp4,,train\nraw.hevc,pan,train\n")
    options = {"videos": "clips", "features": "tiny-rgb", "settings": {"iterations": 3}}
    trained = []
    for source_fps in (25, None, 10):
        pipeline.run("wtalc", source_fps=source_fps, **options)
        trained.append("Training wtalc" in capsys.readouterr().err)
    assert trained == [True, False, True]


def test_other_commands_take_or_remember_the_rate(command):
    clip("a.mp4")
    clip("b.mp4", seed=2)
    Path("clips/labels.csv").write_text("video,label,split\na.mp4,,train\nb.mp4,pan,train\n")
    settings = {"iterations": 3, "min_confidence": 0}
    pipeline.run("wtalc", videos="clips", features="tiny-rgb", settings=settings)
    write_raw_stream_without_rate(Path("new/raw.hevc"), panning(20, 64, 64, seed=1))
    assert command("predict wtalc --videos new")[0] == 1
    assert command("predict wtalc --videos new --source-fps 10 --out found.csv")[0] == 0
    assert command("export summary found.csv")[0] == 0
    assert "2.0" in {row["video_seconds"] for row in read_rows("summary.csv")}
    assert command("export clips found.csv")[0] == 0
    assert "without pictures" not in command("report wtalc --videos new")[2]
    assert command("flow new/raw.hevc --source-fps 10 --out flow.h5")[0] == 0
    with h5py.File("flow.h5") as h5:
        assert h5["times"][-1].tolist() == [1.8, 1.9]


def test_any_unchecked_video_that_was_taken_for_partial_is_looked_at_again():
    clip("a.mkv")
    sha256 = extract_rgb().sha256_by_name["a.mkv"]
    pipeline.Workspace().set_problem(sha256, Problem(state="partial", reason="a pause"))
    for record in Path("workspace/timing").iterdir():
        record.unlink()
    assert extract_rgb().problems == {}


def test_times_that_cannot_be_checked_are_not_served_in_silence(capsys):
    clip("a.mp4")
    extract_rgb()
    shutil.rmtree("clips")
    pipeline.extract()
    assert "not checked" not in capsys.readouterr().err
    shutil.rmtree("workspace/timing")
    pipeline.extract()
    assert "are not checked while these videos are away: a.mp4" in capsys.readouterr().err
