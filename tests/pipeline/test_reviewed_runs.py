"""Runs learn from a review's decisions, and keep its hold-out."""

import json
import subprocess
import sys
from pathlib import Path

import pipeline
from models.segments import span_lengths
from pipeline.storage.runs import RunFolder
from pipeline.storage.workspace import Workspace
from pipeline.training.coverage import row_coverage
from pipeline.training.reserving import reserve_hold_out
from tests.clips import clip
from tests.decisions import accepted, decide, open_review, rejected, watched
from tests.runs import import_collection, quick_run, read_rows, trained_weights

QUICK = "--set iterations=2 --set width=8 --set levels=2"


def import_without_splits():
    import_collection(["train"] * 10)
    spans = Path("spans.csv")
    spans.write_text(spans.read_text().replace(",split", "").replace(",train", ""))


def reserve(decisions, **options):
    return reserve_hold_out(Workspace(), decisions.videos, decisions.labels, **options)


def review_all(decisions, videos):
    for video in videos:
        decide(decisions, video, accepted("ab"[int(video[1:]) % 2], 3, 6), watched("ab"))


def trained_videos(run="auto"):
    record = json.loads(Path(f"workspace/runs/{run}/predictions.csv.about").read_text())
    reviewed = {name for name, video in record["videos"].items() if video["was_trained_on"]}
    return reviewed | record["trained_on"].keys()


def test_a_run_needs_no_label_file_and_keeps_exactly_the_reserved_videos_out(command):
    import_collection(["train"] * 10)
    decisions = open_review()
    held = reserve(decisions, spared={"v0", "v1"})
    assert len(held) == 2
    assert held.isdisjoint({"v0", "v1"})
    assert not Path("workspace/hold-out.json").exists()
    assert reserve(decisions, spared={"v0", "v1"}, record=True) == held == reserve(decisions)
    review_all(decisions, decisions.videos)

    status, output, messages = command(f"run {QUICK}")
    assert status == 0, messages
    assert "Using 20 decisions from `pipeline review`, in 10 videos" in messages
    assert "on 2 videos" in output
    assert trained_videos() == decisions.videos.keys() - held
    results = Path("workspace/runs/auto/results.json")
    assert json.loads(results.read_text())["results"].keys() == decisions.videos.keys()
    status, output, messages = command(f"evaluate --truth spans.csv --results {results}")
    assert "Not scoring 8 videos that the run learnt from" in messages
    assert "on 2 videos" in output
    assert "no labels: write" in command(f"run {QUICK} --no-decisions")[2]


def test_decisions_do_not_replace_a_run_without_its_label_file(command):
    import_collection()
    Path("own.csv").write_text(Path("spans.csv").read_text().replace("label", "deed"))
    quick_run("auto", labels="own.csv", columns={"label": "deed"})
    assert "no labels: write" in command(f"run {QUICK}")[2]
    decide(open_review(), "v0", accepted("a", 3, 6), watched("a"))
    for _ in range(2):  # The second has it from the first.
        status, _, messages = command(f"run {QUICK}")
        assert status == 0, messages
        assert "Keeping the labels of the run auto" in messages
        assert trained_videos() == {"v0", "v1", "v2", "v3"}

    Path("own.csv").unlink()
    status, _, messages = command(f"run {QUICK}")
    assert status == 2
    assert "own.csv, which is gone; give --labels anew; to learn from the decisions" in messages
    assert command(f"run {QUICK} --name decided")[0] == 0
    assert trained_videos("decided") == {"v0"}


def test_the_label_files_time_is_no_background_for_a_class_that_a_review_has_added(
    command, monkeypatch
):
    import_collection()
    decide(open_review(), "v0", accepted("new", 7, 9))
    known_rows = set()

    def noting(annotation, classes, row_times):
        coverage = row_coverage(annotation, classes, row_times)
        for index, label in enumerate(classes):
            known_rows.add(
                (annotation.video, label, int(span_lengths(coverage.known(index)).sum()))
            )
        return coverage

    monkeypatch.setattr("pipeline.training.mixed_examples.row_coverage", noting)
    run = quick_run("auto", truth="spans.csv", changes={"min_confidence": 0})
    assert {("v0", "new", 8), ("v1", "new", 0), ("v1", "a", 40), ("v1", "b", 40)} <= known_rows
    assert "new" in {row["label"] for row in read_rows(run.path / "predictions.csv")}
    assert "new" not in run.scores.events.by_class
    status, _, messages = command("run wtalc --labels spans.csv")
    assert status == 2
    assert "looked for new in the watched time of 4 training videos, which wtalc" in messages


def test_a_video_that_was_reserved_before_it_was_hashed_stays_held_out_under_another_name(tiny):
    for index in range(5):
        clip(f"{index}.mp4", seed=index)
    decisions = open_review("clips")
    (held,) = reserve(decisions, spared={"0.mp4"}, record=True)
    decide(decisions, "0.mp4", accepted("hug", 0, 0.8), watched(["hug"]))
    quick_run(labels=None, videos="clips", features="tiny-rgb")
    Path("clips", held).rename("clips/renamed.mp4")
    decide(open_review(), "renamed.mp4", accepted("hug", 0, 0.8), watched(["hug"]))
    quick_run(labels=None)
    assert trained_videos("wtalc") == {"0.mp4"}


def test_a_run_on_another_folder_does_not_take_its_namesakes_labels(tiny, command):
    clip("a.mp4", frames=20)
    clip("../other/a.mp4", frames=20, seed=1)
    Path("spans.csv").write_text("video,label,start,end\na.mp4,kick,0,0.4\n")
    line = f"run --features tiny-rgb --hold-out 0 {QUICK}"
    assert command(f"{line} --videos clips --labels spans.csv")[0] == 0
    decide(open_review("other"), "a.mp4", accepted("hug", 0, 0.4))
    assert command(f"{line} --videos other")[0] == 0
    assert list(RunFolder(Path("workspace/runs/auto")).card().classes) == ["hug"]


def test_decided_videos_of_another_folder_are_extracted_if_they_are_still_there(tiny, command):
    for seed, name in enumerate(["own", "../night/kept", "../night/gone", "../night/overwritten"]):
        clip(f"{name}.mp4", frames=20, seed=seed)
    decide(open_review("clips"), "own.mp4", accepted("hug", 0, 0.4), watched(["hug"]))
    decisions = open_review("night")
    for video in decisions.videos:
        decide(decisions, video, accepted(Path(video).stem, 0, 0.4))
    Path("night/gone.mp4").unlink()
    clip("../night/overwritten.mp4", frames=20, seed=9)

    status, _, messages = command(f"run --videos clips --features tiny-rgb --hold-out 0 {QUICK}")
    assert status == 0, messages
    assert "Leaving out 2 decisions on 2 videos not at hand" in messages
    assert set(RunFolder(Path("workspace/runs/auto")).card().classes) == {"hug", "kept"}
    assert Workspace().sha256_by_name.keys() == {"own.mp4"}


def test_folds_keep_the_reserved_videos_out_too():
    import_without_splits()
    decisions = open_review()
    held = reserve(decisions, record=True)
    review_all(decisions, decisions.videos)
    folds = quick_run(labels=None, folds=2).folds.folds
    assert {video for fold in folds for video in fold.videos} == decisions.videos.keys() - held


def test_a_truth_without_splits_does_not_claim_the_videos_that_are_still_undecided():
    import_without_splits()
    decisions = open_review()
    held = reserve(decisions, record=True)
    others = sorted(decisions.videos.keys() - held)
    for videos in (others[:4], others):
        review_all(decisions, videos)
        quick_run(labels=None, truth="spans.csv")
        assert trained_videos("wtalc") == set(videos)


def test_decisions_on_test_videos_never_reach_training_even_through_labels_out():
    import_collection()
    Path("few.csv").write_text("video,label,start,end,split\nv0,a,3,6,train\nv1,b,3,6,train\n")
    decisions = open_review(labels=Path("few.csv"))
    decide(decisions, "v2", accepted("a", 3, 6), rejected("a", 7, 9), watched("ab", 0, 7))
    decide(decisions, None, rename_class=("b", "c"))
    first = quick_run("auto", labels="few.csv", truth="spans.csv")
    assert set(first.thresholds) == set(first.detection.ap_by_class) == {"a", "c"}
    weights = trained_weights(first)

    review_all(decisions, ["v4"])
    pipeline.labels("few.csv", out="all.csv")
    for labels in ("few.csv", "all.csv"):
        run = quick_run("auto", labels=labels, truth="spans.csv")
        assert trained_weights(run) == weights
        assert trained_videos() == {"v0", "v1", "v2"}


def test_the_reserved_videos_are_those_that_a_run_on_the_labels_would_hold_out():
    import_without_splits()
    held = reserve(open_review(labels=Path("spans.csv")))
    quick_run()
    assert held == {f"v{index}" for index in range(10)} - trained_videos("wtalc")


def test_whole_groups_are_reserved_and_none_of_fewer_than_five():
    import_without_splits()
    for group_count, sizes in ((4, []), (5, [2])):
        rows = "".join(f"v{index},?,g{index % group_count}\n" for index in range(10))
        Path("groups.csv").write_text(f"video,label,group\n{rows}")
        decisions = open_review(labels=Path("groups.csv"))
        groups = [decisions.labels[video].group for video in reserve(decisions)]
        assert [groups.count(group) for group in set(groups)] == sizes


def test_boundary_marks_serve_only_methods_of_boundaries(command):
    import_collection()
    weights = trained_weights(quick_run())
    decisions = open_review(classes=["boundary"])
    for video in ("v0", "v1"):
        decide(decisions, video, accepted("boundary", 3, 3), watched(["boundary"]))
    decide(decisions, "v2", accepted("boundary", 3, 3))
    assert trained_weights(quick_run()) == weights
    quick_run("sboco", labels=None, hold_out=0)
    assert trained_videos("sboco") == {"v0", "v1"}
    messages = command("labels --out all.csv")[2]
    assert "Leaving out 1 decision on boundaries" in messages
    assert Path("all.csv").read_text() == "video,time\nv0,3.0\nv1,3.0\n"


def test_the_hold_out_is_reserved_without_pytorch():
    code = "import sys, pipeline.training.reserving; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
