"""What is reused, and what never is."""

import json
import os
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch

import pipeline
from pipeline.extraction.planning import make_recipe
from pipeline.extraction.sampling import Sampling
from pipeline.storage.files import size_bytes
from pipeline.videos.reader import Decoders
from tests.clips import clip, extract, rows
from tests.videos import cut_in_half, flat, write_video

pytestmark = pytest.mark.usefixtures("tiny")


def test_caches_describe_themselves_to_plain_h5py():
    clip("a.mp4")
    extract()
    with h5py.File(next(Path("workspace/features/tiny-flow").glob("*.h5"))) as h5:
        recipe = json.loads(h5.attrs["recipe"])
        assert h5.attrs["format_version"] == 2
        assert recipe["fps"] == "25"
        assert recipe["stride_frames"] == 16
        assert recipe["flow"]["bound_px"] == 20
        np.testing.assert_array_equal(h5["values"], rows(features="tiny-flow").values)
        np.testing.assert_allclose(h5["times"], [[0, 0.64], [0.64, 1.28], [1.28, 1.6]])
    with h5py.File(next(Path("workspace/flow").glob("*.h5"))) as h5:
        assert h5["pairs"][:].tolist() == [6, 7, 8, 9, 10, 22, 23, 24, 25, 26, 38]
        assert h5["values"].shape[2:] == (224, 224)
        # One pixel in 64 to the left is 3.5 in the 224 that the whole picture is scaled to.
        assert np.median(h5["values"][0], axis=(1, 2)) == pytest.approx([105.2, 127.5], abs=1.5)


@pytest.mark.usefixtures("rough_flow")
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


@pytest.mark.usefixtures("short_chunks", "rough_flow")
def test_past_its_budget_flow_is_streamed():
    clip("a.mp4", 64)
    extract(workspace="all")
    budget_bytes = size_bytes(Path("all/flow")) * 3 // 4
    for workspace, limit in (("some", budget_bytes), ("none", "0")):
        extract(workspace=workspace, flow_cache=limit)
        np.testing.assert_array_equal(
            rows(workspace=workspace).values, rows(workspace="all").values
        )
    assert size_bytes(Path("none/flow")) == 0
    assert 0 < size_bytes(Path("some/flow")) <= budget_bytes


@pytest.mark.usefixtures("rough_flow")
def test_damaged_flow_is_computed_again():
    clip("a.mp4")
    extract()
    before = rows().values
    cut_in_half(next(Path("workspace/flow").glob("*.h5")))
    shutil.rmtree("workspace/features")
    extract()
    np.testing.assert_array_equal(rows().values, before)


@pytest.mark.usefixtures("rough_flow")
def test_moving_renaming_and_copying_cost_nothing():
    clip("a.mp4")
    assert extract().computed == 1
    assert extract().computed == 0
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
    path, real = clip("a.mp4"), Decoders.open
    monkeypatch.setattr(Decoders, "open", lambda self, *_: real(self, clip("a.mp4", seed=1)))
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


@pytest.mark.usefixtures("rough_flow")
def test_streams_on_different_grids_are_not_joined():
    clip("a.mp4")
    extract()
    extract(features="tiny-rgb", fps=10)
    with pytest.raises(pipeline.InputError, match="differ in fps, stride or crop"):
        rows(features="tiny")


def test_a_failed_download_changes_nothing():
    clip("a.mp4")
    extract(features="tiny-rgb")
    Path(".published.pt").unlink()
    shutil.rmtree(".weights")
    with pytest.raises(pipeline.InputError, match="save it as"):
        extract(features="tiny3d")
    assert pipeline.Workspace().choices.feature_set == "tiny-rgb"


def test_a_damaged_entry_and_a_newer_format_are_named():
    clip("a.mp4")
    extract(features="tiny-rgb")
    path = next(Path("workspace/features").rglob("*.h5"))
    with h5py.File(path, "r+") as h5:
        h5.attrs["format_version"] = 3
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


@pytest.mark.usefixtures("rough_flow")
def test_the_estimate_leaves_out_cached_flow():
    clip("a.mp4", 160)
    fresh = extract(features="tiny3d", dry_run=True).estimate
    extract()  # five pairs in sixteen
    partly = extract(features="tiny3d", dry_run=True).estimate
    assert partly.flow_bytes / fresh.flow_bytes == pytest.approx(11 / 16, abs=0.01)
    assert partly.work_seconds < fresh.work_seconds


def test_status_counts_the_videos_whose_times_are_yet_to_be_checked():
    clip("a.mp4", 8)
    extract(features="tiny-rgb")
    assert pipeline.status().remarks == []
    shutil.rmtree("workspace/timing")
    assert "checks the times of 1 video " in str(pipeline.status())


def test_the_names_of_cache_entries_do_not_drift():
    """A recipe's fingerprint names its files. If it changes, users' caches need a migration."""
    recipe = make_recipe("i3d-flow", Sampling(crop="centre"), "0" * 64)
    assert recipe.fingerprint == "1aee199a75c5c0ee"
    assert recipe.flow.fingerprint == "59692a276c887a1e"


def test_two_commands_keep_each_others_choices():
    first = pipeline.Workspace()
    first.choices.streams_by_set = {"kept": ("a",), "removed": ("b",)}
    first.save_choices()
    second = pipeline.Workspace()
    del first.choices.streams_by_set["removed"]
    first.choices.feature_set = "kept"
    second.choices.streams_by_set["added"] = ("c",)
    second.save_choices()
    first.save_choices()
    choices = pipeline.Workspace().choices
    assert choices.streams_by_set == {"kept": ("a",), "added": ("c",)}
    assert choices.feature_set == "kept"
