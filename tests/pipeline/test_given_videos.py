"""`videos` may be one video, or in Python any iterable of paths."""

import os
import shutil
from pathlib import Path

import pytest

import pipeline
from pipeline.core.errors import InputError
from tests.clips import clip, extract
from tests.runs import quick_run

pytestmark = pytest.mark.usefixtures("tiny")

RGB = {"features": "tiny-rgb"}


@pytest.fixture
def mice():
    """Two videos with one file name, and a third."""
    names = ("mouse1/a.mp4", "mouse2/a.mp4", "mouse2/b.mp4")
    for seed, name in enumerate(names):
        Path("clips", name).parent.mkdir(parents=True, exist_ok=True)
        clip(name, seed=seed)
    return names


def test_a_generator_gives_names_below_the_folder_that_holds_them_all(mice):
    extraction = extract(videos=Path("clips").glob("*/a.mp4"), **RGB)
    assert list(extraction.sha256_by_name) == ["mouse1/a.mp4", "mouse2/a.mp4"]
    assert pipeline.status().done == ["mouse1/a.mp4", "mouse2/a.mp4"]
    assert pipeline.extract().computed == 0


def test_a_list_may_mix_folders_and_videos_and_repeat_them(mice):
    videos = ("clips/mouse2", Path("clips/mouse1/a.mp4").absolute(), "clips/mouse2/b.mp4")
    assert tuple(extract(videos=videos, **RGB).sha256_by_name) == mice


def test_a_followed_list_moves_with_its_project(mice, monkeypatch):
    Path("project").mkdir()
    shutil.move("clips", "project")
    videos = Path("project/clips").glob("*/a.mp4")
    extract(videos=videos, workspace="project/workspace", **RGB)
    Path("project").rename("moved")
    monkeypatch.chdir("moved")
    status = pipeline.status()
    assert (len(status.done), status.problems, status.remarks) == (2, {}, [])


def test_a_listed_name_need_not_be_text(mice):
    odd = Path("clips", os.fsdecode(b"\xe9.mp4"))
    try:
        Path("clips/mouse2/b.mp4").rename(odd)
    except OSError:
        pytest.skip("this file system takes only text")
    extract(videos=[odd, "clips/mouse1/a.mp4"], **RGB)
    assert pipeline.status().done == ["\\xe9.mp4", "mouse1/a.mp4"]


@pytest.mark.parametrize(
    ("videos", "message"),
    [
        ([], "empty list"),
        (iter(()), "empty list"),
        ([3], "videos"),
        ([""], "videos"),
        (3, "videos"),
    ],
)
def test_a_bad_list_gets_one_line(videos, message):
    with pytest.raises(InputError, match=message):
        extract(videos=videos)
    assert not Path("workspace").exists()


def test_a_dry_run_keeps_no_list(mice):
    extract(videos=Path("clips").glob("*/a.mp4"), dry_run=True, **RGB)
    assert not Path("workspace/video-lists").exists()


def test_one_video_goes_by_its_file_name(mice, command):
    assert command("extract --videos clips/mouse2/b.mp4 --features tiny-rgb")[0] == 0
    assert pipeline.status().done == ["b.mp4"]


def test_one_video_from_elsewhere_leaves_the_workspace_its_folder(mice):
    extract(**RGB)
    clip("new.mp4", seed=7).rename("new.mp4")
    assert list(extract(videos="new.mp4", **RGB).sha256_by_name) == ["new.mp4"]
    pipeline.clean(yes=True)
    assert tuple(pipeline.status().done) == mice
    assert extract(videos="new.mp4", **RGB).computed == 0


def test_a_video_of_the_followed_folder_keeps_its_name_there(mice):
    extract(**RGB)
    clip("mouse1/c.mp4", seed=7)
    assert list(extract(videos="clips/mouse1/c.mp4", **RGB).sha256_by_name) == ["mouse1/c.mp4"]
    assert pipeline.Workspace().videos() == sorted([*mice, "mouse1/c.mp4"])
    assert not pipeline.clean(["other"]).paths["other"]


def test_labels_beside_one_video_may_name_its_neighbours(mice, command):
    Path("clips/mouse2/labels.csv").write_text("video,label\na.mp4,rear\nb.mp4,groom\n")
    check = pipeline.labels(videos="clips/mouse2/b.mp4")
    assert (list(check.labels), check.faults) == (["b.mp4"], [])
    Path("clips/mouse2/labels.csv").write_text("video,label\nc.mp4,rear\nb.mp4,groom\n")
    assert "there is no video 'c.mp4'" in pipeline.labels(videos="clips/mouse2/b.mp4").faults[0]


@pytest.mark.slow
def test_later_commands_find_listed_videos(mice):
    rows = ["mouse1/a.mp4,rear,0,1", "mouse2/a.mp4,groom,0,1", "mouse2/b.mp4,rear,0,1"]
    Path("clips/labels.csv").write_text("\n".join(["video,label,start,end", *rows]))
    quick_run(labels=None, videos=Path("clips").glob("*/a.mp4"), **RGB)
    predictions = pipeline.predict(videos=Path("clips").glob("mouse2/*"), out="found.csv")
    assert list(predictions.found) == ["a.mp4", "b.mp4"]
    assert "b.mp4" in Path(pipeline.report("found.csv")).read_text()
    assert Path(pipeline.report(videos=iter(["clips/mouse2/b.mp4"]))).name == "report-b.html"
    Path("spans.csv").write_text("video,label,start,end\nmouse2/a.mp4,groom,0,1\n")
    pipeline.export("clips", "spans.csv", out="by-workspace")
    pipeline.export("clips", "spans.csv", videos=Path("clips").glob("*/a.mp4"), out="by-list")
    for folder in ("by-workspace", "by-list"):
        assert len(list(Path(folder).rglob("*.mp4"))) == 1
    with pipeline.review(videos="clips/mouse2/b.mp4", browser=False, port=0) as review:
        assert review.address
