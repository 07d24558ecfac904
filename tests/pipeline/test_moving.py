"""A project, or its workspace alone, can be moved or copied."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import pipeline
from tests.releases.projects import unpack_release
from tests.videos import panning, write_video

pytestmark = pytest.mark.usefixtures("tiny")


def video(path, seed=0):
    return write_video(Path(path), panning(8, 32, 32, seed))


def extract(videos=None, workspace="first/workspace", **options):
    return pipeline.extract(videos, features="tiny-rgb", workspace=workspace, **options)


def project(videos="first/clips", **options):
    video(f"{videos}/a.mp4")
    extract(videos, **options)


def videos_folder(workspace="second/workspace"):
    return pipeline.Workspace(workspace).choices.videos_folder


def here(path):
    return Path.cwd() / path


def move_workspace_alone(transfer=shutil.move):
    Path("second").mkdir(exist_ok=True)
    transfer("first/workspace", "second/workspace")


@pytest.mark.parametrize("transfer", [shutil.copytree, shutil.move])
@pytest.mark.parametrize(
    ("videos", "workspace"), [("clips", "workspace"), (".", "workspace"), ("clips", "out/cache")]
)
def test_videos_go_with_their_project(transfer, videos, workspace):
    project(f"first/{videos}", workspace=f"first/{workspace}")
    transfer("first", "second")
    assert videos_folder(f"second/{workspace}") == here(f"second/{videos}")


def test_a_copy_extracts_its_own_videos_even_if_all_are_new():
    project()
    shutil.copytree("first", "second")
    Path("second/clips/a.mp4").unlink()
    video("second/clips/b.mp4", seed=1)
    assert list(extract(workspace="second/workspace").sha256_by_name) == ["b.mp4"]


@pytest.mark.parametrize("is_mounted", [True, False])
def test_videos_elsewhere_stay_though_the_new_place_has_a_folder_of_that_name(is_mounted):
    project("disk")
    video("archive/disk/a.mp4", seed=1)
    shutil.move("first", "archive/first")
    if not is_mounted:
        shutil.rmtree("disk")
    assert videos_folder("archive/first/workspace") == here("disk")


@pytest.mark.parametrize("videos", ["clips", "."])
def test_a_workspace_moved_alone_is_not_misled_by_other_videos(videos):
    project(f"first/{videos}")
    video(f"second/{videos}/a.mp4", seed=1)
    move_workspace_alone()
    assert videos_folder() == here(f"first/{videos}")


def test_a_workspace_follows_one_move_after_another():
    project()
    shutil.move("first", "between")
    extract(workspace="between/workspace")
    shutil.move("between/workspace", "alone")
    assert videos_folder("alone") == here("between/clips")


def test_a_copy_says_that_it_uses_the_originals_videos_until_it_has_its_own(capsys):
    project()
    move_workspace_alone(shutil.copytree)
    extract(workspace="second/workspace", stride=4)
    assert "still uses the original's" in capsys.readouterr().err
    shutil.copytree("first/clips", "second/clips")
    assert videos_folder() == here("second/clips")


def test_a_link_in_the_project_can_be_pointed_elsewhere():
    video("disk/a.mp4")
    Path("first").mkdir()
    Path("first/clips").symlink_to(here("disk"))
    extract("first/clips")
    Path("first/clips").unlink()
    Path("first/clips").symlink_to(Path("disk").rename(here("remounted")))
    assert videos_folder("first/workspace").resolve() == here("remounted")


def test_a_relative_link_that_the_move_breaks_is_followed_to_where_it_led():
    video("disk/a.mp4")
    Path("first").mkdir()
    Path("first/clips").symlink_to("../disk")
    extract("first/clips")
    shutil.move("first", "archive/first")
    assert videos_folder("archive/first/workspace") == here("disk")


def test_a_workspace_that_is_a_link_belongs_to_the_project_that_holds_the_link():
    Path("scratch").mkdir()
    Path("first").mkdir()
    Path("first/workspace").symlink_to(here("scratch"))
    project()
    shutil.move("first", "second")
    assert videos_folder() == here("second/clips")


def test_a_list_its_shards_and_the_weights_move_too():
    for seed, name in enumerate("ab"):
        video(f"first/clips/{name}.mp4", seed)
    Path("first/all.txt").write_text("clips/a.mp4\nclips/b.mp4\n")
    torch.save({"gain": torch.tensor([2.0])}, "first/mine.pt")
    extract("first/all.txt", shard="0/2", weights={"tiny-rgb": "first/mine.pt"})
    before = Path("first/workspace/videos.json").read_bytes()
    extract(shard="1/2")
    Path("first/workspace/videos.json").write_bytes(before)  # as when both shards run at once
    shutil.move("first", "second")
    assert len(pipeline.Workspace("second/workspace").videos()) == 2
    assert extract(workspace="second/workspace", stride=4).computed == 2


def test_a_copy_says_that_its_list_names_the_originals_videos():
    listed = video("first/clips/a.mp4").absolute()
    Path("first/all.txt").write_text(str(listed))
    extract("first/all.txt")
    shutil.copytree("first", "second")
    assert pipeline.status(workspace="first/workspace").remarks == []
    assert f"names the videos of {here('first')}" in str(
        pipeline.status(workspace="second/workspace")
    )


def test_a_copy_uses_its_own_weights():
    Path("first").mkdir()
    torch.save({"gain": torch.tensor([2.0])}, "first/mine.pt")
    project(weights={"tiny-rgb": "first/mine.pt"})
    shutil.copytree("first", "second")
    torch.save({"gain": torch.tensor([3.0])}, "first/mine.pt")
    assert extract(workspace="second/workspace").computed == 0


def test_a_copy_has_its_own_imported_labels_and_source():
    Path("first/rows").mkdir(parents=True)
    np.save("first/rows/a.npy", np.ones((5, 3)))
    pipeline.import_("first/rows", "mine", 1, workspace="first/workspace")
    shutil.copytree("first", "second")
    assert pipeline.Workspace("second/workspace").imported().labels == here(
        "second/rows/labels.csv"
    )
    np.save("second/rows/a.npy", np.zeros((5, 3)))
    again = pipeline.import_("second/rows", "mine", 1, workspace="second/workspace")
    assert list(again.names_by_source) == [here("second/rows")]


def release_made_in(folder):
    """Unpack the project of format version 1 as if it had been made in this folder."""
    unpack_release(folder=folder)
    for name in ("workspace.json", "imports/rows.json"):
        path = Path(folder, "workspace", name)
        path.write_text(path.read_text().replace("/home/researcher/study", str(here(folder))))


@pytest.mark.parametrize("transfer", [shutil.copytree, shutil.move])
def test_a_project_of_version_1_that_was_moved_or_copied_finds_its_own(transfer):
    release_made_in("first")
    transfer("first", "second")
    workspace = pipeline.Workspace("second/workspace")
    assert workspace.choices.videos_folder == here("second/clips")
    assert workspace.imported().labels == here("second/rows/labels.csv")
    workspace.save_choices()
    saved = json.loads(Path("second/workspace/workspace.json").read_text())
    assert saved["videos_folder"] == str(here("second/clips"))


def test_version_1_does_not_take_other_videos_of_the_same_names():
    unpack_release(folder="second")
    for path in Path("second/clips").rglob("*.*"):
        path.write_bytes(path.read_bytes() + b"other")
    assert videos_folder() == Path("/home/researcher/study/clips")


def test_version_1_keeps_its_disk_though_the_project_holds_the_same_videos():
    release_made_in("first")
    move_workspace_alone()
    shutil.copytree("first/clips", "second/clips")
    assert videos_folder() == here("first/clips")
