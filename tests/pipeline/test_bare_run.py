"""A `pipeline run` without a method learns from any mix of labels."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

import pipeline
from tests.runs import checkpoint_bytes, import_collection, quick_run, read_rows

QUICK = "--labels mixed.csv --set iterations=2"
MIX = (
    *("v0,a,3,6,,,train", "v0,?,8,", "v1,b,,,4,,train", "v2,a,,,,,train"),
    *("v3,a,1,8,,rejected,train", "v3,c,1,8,,rejected,train", "v4,a,3,6,,,test", "v5,b,3,6,,,test"),
)


def write_labels(*rows):
    header = "video,label,start,end,time,verdict" + ",split" * rows[0].endswith("train")
    Path("mixed.csv").write_text("\n".join([header, *rows]))


def reviewed(index, start=3):
    """Return the rows of a video in which one segment is accepted, and one rejected."""
    video, label = f"v{index}", "ab"[index % 2]
    return [
        f"{video},{label},{start},{start + 3}",
        f"{video},{label},{start + 4},{start + 6},,rejected",
        f"{video},?,0,",
    ]


def test_it_says_in_two_lines_what_it_used_even_when_it_is_already_trained(command):
    import_collection()
    write_labels(*MIX)
    lines = [
        "Learning from 1 tag in 1 video, 1 click in 1 video, 1 span in 1 video and "
        "1 rejection in 1 video",
        "They cover 28 seconds of watched time and 7 seconds of accepted or rejected segments, "
        "leaving out 5 seconds of unwatched time; spans are estimated for the tags and clicks",
    ]
    status, output, messages = command(f"run {QUICK}")
    assert status == 0
    assert "Detection mAP (%) on 2 videos" in output
    assert messages.splitlines()[1:3] == lines
    assert "Leaving out 1 rejection of c, as no training label says that it happens" in messages
    assert "on 4 videos and 2 classes (a, b)" in messages

    again = command(f"run {QUICK}")[2]
    assert again.splitlines()[1:3] == lines
    assert "runs/auto is already trained" in again
    assert "Run auto: trained" in command("status")[1]
    for line in ("predict auto", "report", "export summary auto"):
        assert command(line)[0] == 0, line
    status, _, messages = command("predict")
    assert status == 0
    assert "Using the latest run, auto" in messages


def test_far_unwatched_features_the_order_of_rows_and_names_change_nothing():
    def learnt(changed_rows, names="v0 v1", order=1):
        for folder in ("rows", "workspace"):
            shutil.rmtree(folder, ignore_errors=True)
        Path("rows").mkdir()
        table = []
        for index, name in enumerate(names.split()):
            rows = np.random.default_rng(index).normal(size=(400, 8))
            rows[changed_rows] *= -7
            np.save(f"rows/{name}.npy", rows)
            table += [row.replace(f"v{index}", name) for row in reviewed(index, start=200)]
        pipeline.import_("rows", "mine", 1)
        write_labels(*table[::order])
        tensors = load_file(quick_run("auto", labels="mixed.csv").path / "checkpoint.safetensors")
        return {name: values.tobytes() for name, values in tensors.items()}

    before = learnt([])
    assert learnt([*range(72), *range(334, 400)], names="z y", order=-1) == before
    assert learnt([72]) != before


@pytest.mark.slow
def test_a_new_rejection_replaces_the_run():
    import_collection()
    write_labels(*MIX)
    before = checkpoint_bytes(quick_run("auto", labels="mixed.csv"))
    write_labels(*MIX, "v3,b,1,2,,rejected,train")
    assert checkpoint_bytes(quick_run("auto", labels="mixed.csv")) != before
    assert Path("workspace/runs/auto.1").is_dir()


@pytest.mark.slow
def test_reviewed_segments_are_all_trained_on_and_folds_score_them(command):
    import_collection()
    write_labels(*(row for index in range(6) for row in reviewed(index)))
    messages = command(f"run {QUICK}")[2]
    assert "Learning from 6 spans in 6 videos and 6 rejections in 6 videos" in messages
    assert "no watched time, so none is held out" in messages
    assert "Detection mAP (%) on 6 videos" in command(f"run {QUICK} --folds 2")[1]


def test_a_rejected_class_whose_only_span_lies_beyond_its_video_is_no_class(command):
    import_collection()
    write_labels("v0,a,3,6,,,train", "v1,b,12,15,,,train", "v2,b,3,6,,rejected,train")
    status, _, messages = command(f"run {QUICK}")
    assert status == 0
    assert "on 2 videos and 1 class (a)" in messages
    assert "Leaving out 1 training video with no label that can be learnt from: v2" in messages


def test_accepted_spans_alone_train_with_a_line_of_advice(command):
    import_collection()
    write_labels("v0,a,3,6", "v0,?,0,")
    status, _, messages = command(f"run {QUICK}")
    assert status == 0
    assert "reject some, or mark some time as watched" in messages
    assert len(read_rows("workspace/runs/auto/videos.csv")) == 5


@pytest.mark.parametrize(
    "validation",
    [
        ["v4,a,3,6,,,val", "v5,b,,,,,val"],
        ["v4,a,,,4,,val", "v5,b,,,4,,val"],
        ["v4,a,3,6,,,val", "v4,?,0,"],
    ],
)
def test_val_labels_that_cannot_judge_localization_choose_no_checkpoint(validation):
    import_collection()
    write_labels(*MIX[:4], *validation)
    metrics = json.loads((quick_run("auto", labels="mixed.csv").path / "metrics.json").read_text())
    assert metrics["checkpoint"]["chosen_by"] == "being the last"


@pytest.mark.slow
def test_val_videos_with_full_spans_choose_the_checkpoint():
    import_collection()
    write_labels(*MIX[:4], "v4,a,3,6,,,val", "v5,b,3,6,,,val")
    assert quick_run("auto", labels="mixed.csv").checkpoint.chosen_by.startswith("average mAP")


@pytest.mark.slow
def test_seeds_a_truth_a_config_table_and_a_copy_work_with_it(command):
    import_collection()
    shutil.copy("rows/v0.npy", "rows/twin.npy")
    pipeline.import_("rows", "mine", 4)
    write_labels(*MIX[:6])
    Path("truth.csv").write_text("video,label,start,end\ntwin,a,3,6\nv4,a,3,6\nv5,b,3,6")
    Path("settings.toml").write_text("[auto]\niterations = 2")
    line = "run --labels mixed.csv --truth truth.csv --config settings.toml --seeds 2"
    _, output, messages = command(line)
    assert "Detection mAP (%) on 2 videos" in output
    assert "Over 2 seeds" in output
    assert "twin is a copy of the training video v0" in messages
    assert messages.count("Learning from") == 1


@pytest.mark.parametrize(
    ("table", "line", "advice"),
    [
        (None, "run", "`pipeline labels --template tags` starts one, and `pipeline run uboco`"),
        ("video,time\nv0,3", "run --labels l.csv", "learn from them with `pipeline run sboco`"),
        ("video,label,verdict\nv0,a,rejected", "run --labels l.csv", "no training video with an"),
        ("video,label,start,end\nv0,a,12,15", "run --labels l.csv", "write times in seconds"),
        ("video,label\nv0,a", "run --labels l.csv --preset thumos14", "name a paper's method"),
        ("video,label\nv0,a", "run --labels l.csv --checkpoint l.csv", "name a paper's method"),
        ("video,label\nv0,a", "run atuo --labels l.csv", "did you mean 'auto'?"),
    ],
)
def test_with_nothing_to_learn_one_line_says_what_to_do(command, table, line, advice):
    import_collection()
    Path("l.csv").write_text(table or "")
    status, _, messages = command(line)
    assert status == 2
    assert advice in messages.splitlines()[-1]
