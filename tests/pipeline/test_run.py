"""`pipeline run` and `pipeline predict`, from video files to segments."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import pipeline
from tests.runs import read_rows
from tests.videos import flat, write_video

COLOURS = {"=red": (200, 40, 40), "blue": (40, 40, 200), "": (120, 120, 120)}
QUICK = "--set iterations=5"


def write_event(path, label, seed):
    """Write eight seconds of grey, of which two take the label's colour, and return their start."""
    rng = np.random.default_rng(seed)
    start = int(rng.integers(1, 5))
    shades = [COLOURS[label if start <= k / 5 < start + 2 else ""] for k in range(40)]
    write_video(
        path, [flat(shade + rng.integers(-9, 9, 3), 1, 32, 32)[0] for shade in shades], fps=5
    )
    return start


@pytest.fixture(scope="module")
def collection(tmp_path_factory):
    folder = tmp_path_factory.mktemp("collection")
    tags, spans = ["video,label,split"], ["video,label,start,end,split"]
    for index in range(12):
        label, split = list(COLOURS)[index % 3], "train" if index < 9 else "test"
        start = write_event(folder / f"clips/v{index}.mp4", label, index)
        tags.append(f"v{index},{label},{split}")
        spans.append(f"v{index},{label},{f'{start},{start + 2}' if label else ','},{split}")
    write_event(folder / "clips/unlisted.mp4", "blue", 12)
    (folder / "clips/labels.csv").write_text("\n".join(tags))
    (folder / "spans.csv").write_text("\n".join(spans))
    return folder


@pytest.fixture(autouse=True)
def extracted(collection, tiny, monkeypatch):
    """Each test gets a copy of the collection, and of a workspace that is extracted only once."""
    if not (collection / "workspace").exists():
        with monkeypatch.context() as patch:
            patch.chdir(collection)
            pipeline.extract("clips", features="tiny-rgb", fps=5, stride=2)
    shutil.copytree(collection, ".", dirs_exist_ok=True)
    pipeline.extract("clips")  # so that the workspace follows these copies of the videos


def run_file(name, run="delu"):
    return Path("workspace/runs", run, name)


@pytest.mark.parametrize(("method", "extra_columns"), [("delu", ["uncertainty"]), ("wtalc", [])])
def test_from_tags_to_timed_segments(command, method, extra_columns):
    status, output, _ = command(f"run {method} --truth spans.csv --set iterations=120")
    metrics = json.loads(run_file("metrics.json", method).read_text())
    assert status == 0
    assert metrics["videos"] == 3
    assert metrics["tags"] == {"mAP": 100, "videos": 3}
    assert metrics["mAP"]["0.5"] == 100
    assert "on 3 videos, protocol listed" in output
    results = run_file("results.json", method)
    assert set(json.loads(results.read_text())["results"]) == {
        "v9.mp4",
        "v10.mp4",
        "v11.mp4",
        "unlisted.mp4",
    }
    assert pipeline.evaluate("spans.csv", results).average_map == metrics["average_mAP"]
    rows = read_rows(run_file("predictions.csv", method))
    assert list(rows[0]) == ["video", "label", "start", "end", "score", *extra_columns]
    assert [[row["video"], row["label"]] for row in rows] == [
        ["unlisted.mp4", "blue"],
        ["v10.mp4", "blue"],
        ["v9.mp4", "'=red"],
    ]

    start = write_event(Path("new/v0.mp4"), "blue", 99)
    status, output, _ = command(f"predict {method} --videos new")
    (segment,) = csv.DictReader(output.splitlines())
    assert status == 0
    assert segment["video"] == "v0.mp4"
    assert segment["label"] == "blue"
    assert float(segment["start"]) == pytest.approx(start, abs=0.7)
    assert float(segment["end"]) == pytest.approx(start + 2, abs=0.7)
    assert len(pipeline.Workspace().videos()) == 13


def test_training_sees_neither_the_truth_nor_held_out_videos(command):
    command(f"run delu {QUICK} --name before")
    write_event(Path("clips/v10.mp4"), "=red", 50)
    command(f"run delu {QUICK} --labels spans.csv --truth spans.csv --name after")
    before, after = (
        run_file("checkpoint.safetensors", n).read_bytes() for n in ("before", "after")
    )
    assert before == after


def test_a_repeated_run_is_reused_and_a_different_one_destroys_nothing(command):
    command(f"run delu {QUICK}")
    first = run_file("checkpoint.safetensors").read_bytes()
    assert "already trained" in command(f"run delu {QUICK} --truth spans.csv")[2]
    command(f"run delu {QUICK} --seed 1")
    assert run_file("checkpoint.safetensors", "delu.1").read_bytes() == first
    assert run_file("checkpoint.safetensors").read_bytes() != first
    assert pipeline.status().state_by_run == {"delu": "trained", "delu.1": "trained"}


def test_a_copy_of_a_training_video_is_not_scored():
    shutil.copy("clips/v0.mp4", "clips/v9.mp4")
    run = pipeline.run("wtalc", truth="spans.csv", settings={"iterations": 5})
    assert run.detection.videos == 2


def test_run_extracts_what_is_missing_and_gets_past_a_bad_video(command):
    Path("clips/v0.mp4").write_text("broken")
    status, _, messages = command(
        f"run wtalc {QUICK} --videos clips --features tiny-rgb --workspace w"
    )
    assert status == 1
    assert "on 8 videos and 2 classes" in messages
    assert Path("w/runs/wtalc/results.json").exists()


def test_cached_features_serve_when_the_videos_are_gone(command):
    shutil.rmtree("clips")
    assert command(f"run delu {QUICK} --labels spans.csv")[0] == 0
    assert len(pipeline.predict("delu").ranked) == 13


def test_predict_keeps_to_the_runs_recipe(command):
    command(f"run delu {QUICK}")
    expected = pipeline.predict("delu").ranked
    pipeline.extract(fps=10)
    status, _, messages = command("predict delu")
    assert status == 2
    assert "tiny-rgb features have fps 10, not 5" in messages
    assert pipeline.predict("delu", "clips").ranked == expected


def test_a_run_travels_and_asks_for_the_weights_that_it_was_trained_on(command):
    for gain in (2.0, 3.0):
        torch.save({"gain": torch.tensor([gain])}, f"{gain}.pt")
    command(f"run delu {QUICK} --weights tiny-rgb=2.0.pt")
    shutil.copytree(run_file(""), "copied")
    elsewhere = "predict copied --videos clips --workspace elsewhere --out found.json"
    assert "tiny-rgb needs the weights" in command(elsewhere)[2]
    assert "not the tiny-rgb weights" in command(f"{elsewhere} --weights tiny-rgb=3.0.pt")[2]
    status, output, _ = command(f"{elsewhere} --weights tiny-rgb=2.0.pt")
    assert status == 0
    assert output == ""
    here = json.loads(run_file("results.json").read_text())["results"]["v9.mp4"]
    there = json.loads(Path("found.json").read_text())["results"]["v9.mp4"]
    assert here != []
    assert there == here


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (None, "labels.csv (or give --labels FILE) with the header video,label"),
        (
            "video,label\nunlistd.mp4,a",
            "line 2: there is no video 'unlistd.mp4' (did you mean 'unlisted.mp4'?)",
        ),
        ("video,label\nv0,\nv1,", "labels no training video"),
    ],
)
def test_labels_are_checked_before_any_long_work(command, labels, message):
    Path("clips/labels.csv").unlink()
    if labels:
        Path("clips/labels.csv").write_text(labels)
    status, _, messages = command("run delu --videos clips --workspace fresh")
    assert status == 2
    assert messages.count("\n") == 1
    assert message in messages
    assert not Path("fresh").exists()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run dleu", "did you mean 'delu'"),
        ("run delu --set iteration=5", "did you mean 'iterations'"),
        ("run delu --set dropout=2", "--set dropout=2: for delu it must be less than 1"),
        ("run delu --set dropout", "write --set KEY=VALUE"),
        ("run delu --preset thumos", "did you mean 'thumos14'"),
        ("run delu --name ../x", "no plain folder name"),
        ("run delu --truth clips/labels.csv", "holds tags"),
        ("run wtalc --set learning_rate=1e30", "lower learning_rate"),
        ("predict delu", "there is no run 'delu'"),
        ("predict delu --out clips/labels.csv", "other than predictions"),
        ("extract --videos nowhere", "not a folder"),
        ("extract --videos workspace", "no videos"),
        ("extract --fps 0", "--fps"),
        ("extract --fps fast", "--fps"),
        ("extract --stride 0", "--stride"),
        ("extract --features i3", "did you mean 'i3d'"),
        ("extract --flow-cache lots", "is no size"),
        ("extract --weights tiny-rgb=spans.csv", "not a file of plain tensors"),
        ("extract --weights i3d=spans.csv", "a file for each"),
        ("status --workspace nowhere", "holds no features"),
        ("demo --folder clips", "already holds other files"),
    ],
)
def test_bad_input_is_named_and_changes_no_choice(command, line, message):
    choices = Path("workspace/workspace.json").read_text()
    status, output, messages = command(line)
    assert status == 2
    assert output == ""
    assert message in messages.splitlines()[-1]
    assert Path("workspace/workspace.json").read_text() == choices


def test_a_failed_test_video_counts_as_missed():
    Path("clips/v9.mp4").write_text("broken")
    run = pipeline.run("wtalc", truth="spans.csv", settings={"iterations": 20})
    assert run.detection == pipeline.evaluate("spans.csv", run.path / "results.json").detection
    assert run.detection.videos == 3


def test_a_span_beyond_its_video_is_named(command):
    Path("late.csv").write_text("video,label,start,end\nv9,blue,2,4\nv9,blue,20,25\n")
    _, _, messages = command(f"run wtalc {QUICK} --truth late.csv")
    assert "late.csv, line 3: the span starts after" in messages
