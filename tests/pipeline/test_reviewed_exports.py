"""Exports count what a review has decided."""

import json
from pathlib import Path

import pytest

import pipeline
from pipeline.core.segments import Segment
from pipeline.evaluation.provenance import Provenance
from pipeline.evaluation.provenance_files import save_predictions
from pipeline.evaluation.results import VideoResult
from pipeline.outputs.export import FORMATS
from pipeline.storage.workspace import Workspace
from tests.clips import clip
from tests.decisions import accepted, decide, open_review, rejected, watched
from tests.runs import import_collection, quick_run, read_rows


def predict(*, are_candidates=False, **events_by_video):
    """Write found.csv, as if a model of the classes a and b had found these events."""
    import_collection(["train"] * 3)
    results = {}
    for video in ("v0", "v1", "v2"):
        segments = [Segment(video, *event, 0.6) for event in events_by_video.get(video, ())]
        results[video] = VideoResult(segments, segments, duration_seconds=10)
    record = Provenance.of(results, "ab", Workspace().imported().sha256_by_name, {}, ())
    record.are_candidates = are_candidates
    save_predictions(Path("found.csv"), results, record)


def events(source=None, **options):
    rows = read_rows(pipeline.export("csv", source, overwrite=True, **options).path)
    timed = [row for row in rows if row["start"] and row["label"] != "?"]
    return [(row["video"], row["label"], float(row["start"]), float(row["end"])) for row in timed]


def summary(source, *columns, **options):
    rows = read_rows(pipeline.export("summary", source, overwrite=True, **options).path)
    key = options.get("by", "video")
    return {(row[key], row["label"]): tuple(row[column] for column in columns) for row in rows}


def test_decisions_correct_the_counts_once_however_often_they_are_exported(capsys):
    predict(v0=[("a", 0, 1), ("a", 2, 4), ("a", 5, 6), ("b", 8, 9)], v1=[("a", 1, 2), ("a", 4, 5)])
    decisions = open_review(classes="ab")
    of_earlier_run = accepted("a", 2.5, 4.5, candidate=("a", 2.5, 5))
    relabelled = accepted("b", 5, 7, candidate=("a", 5, 6))
    decide(decisions, "v0", rejected("a", 0, 1), of_earlier_run, relabelled)
    decide(decisions, "v1", watched("ab", undecided=[("a", 4, 5)]))
    decide(decisions, "v2", accepted("new", 3, 3))
    decide(decisions, None, rename_class=("b", "c"))
    expected = [
        *(("v0", "a", 2.5, 4.5), ("v0", "c", 5, 7), ("v0", "c", 8, 9)),
        *(("v1", "a", 4, 5), ("v2", "new", 3, 3)),
    ]
    assert events("found.csv") == expected
    assert (
        "remove 3 segments, and put 3 confirmed events in the place of 1" in capsys.readouterr().err
    )
    assert events("segments.csv", out="again.csv") == expected
    assert events("found.csv", min_score=0.9, out="sure.csv") == [*expected[:2], expected[-1]]
    assert len(events("found.csv", no_decisions=True, out="plain.csv")) == 6

    for source in ("found.csv", "again.csv"):
        rows = summary(source, "count", "confirmed", "total_seconds", "status")
        assert rows["v0", "c"] == ("2", "1", "3.0", "complete")
        assert rows["v2", "new"] == ("1", "1", "", "partial")
        assert rows["v1", "new"] == ("", "", "", "unwatched")  # Nobody has looked for it there.


def test_watching_does_not_lose_the_events_of_the_label_file():
    predict(v0=[("a", 3, 5.5), ("a", 8, 9)])
    decide(open_review(labels=Path("spans.csv")), "v0", watched("ab"))
    assert events("found.csv") == [("v0", "a", 3, 6)]


def test_a_search_is_unreviewed_until_its_candidates_are_decided(capsys):
    predict(are_candidates=True, v0=[("a", 0, 1), ("a", 4, 5)], v1=[("a", 1, 2)])
    decisions = open_review(classes="ab")

    def statuses():
        rows = summary("found.csv", "status")
        return [rows[video, "a"][0] for video in ("v0", "v1", "v2")]

    decide(decisions, "v0", rejected("a", 0, 1))
    decide(decisions, "v1", rejected("a", 1, 2))
    assert statuses() == ["unreviewed", "reviewed", "unreviewed"]
    assert "unreviewed candidates" in capsys.readouterr().err
    decide(decisions, "v0", accepted("a", 4, 5), watched("ab"))
    assert statuses() == ["complete", "reviewed", "reviewed"]
    assert "unreviewed candidates" not in capsys.readouterr().err
    by_group = summary("found.csv", "status", by="group", out="groups.csv")
    assert by_group["v2", "a"] == ("reviewed",)


def test_the_label_file_is_exported_with_its_corrections_and_stays_as_it_is():
    import_collection(["train"] * 2)
    text, decisions = Path("spans.csv").read_text(), open_review(labels=Path("spans.csv"))
    decide(decisions, "v0", accepted("a", 7, 8, candidate=("a", 3, 6), is_in_labels=True))
    assert events("spans.csv") == [("v0", "a", 7, 8), ("v1", "b", 3, 6)]
    assert summary("spans.csv", "count", "confirmed")["v1", "b"] == ("1", "0")
    assert events() == [("v0", "a", 7, 8)]
    assert Path("spans.csv").read_text() == text


def test_the_label_file_gives_no_zero_for_a_class_that_it_never_looked_for():
    import_collection(["train"] * 2)
    decide(open_review(labels=Path("spans.csv")), "v0", accepted("new", 7, 8))
    pipeline.export("csv", "spans.csv", out="again.csv")
    for source, no_decisions in (("spans.csv", False), ("again.csv", True)):
        rows = summary(source, "count", "status", no_decisions=no_decisions)
        assert [rows["v0", "new"], rows["v1", "new"]] == [("1", "partial"), ("", "unwatched")]
        assert [rows["v0", "a"], rows["v1", "a"]] == [("1", "complete"), ("0", "complete")]


def test_a_bare_export_is_of_the_last_search_until_a_run_is_finished():
    import_collection(["train"] * 2)
    decide(open_review(), "v0", accepted("a", 7, 8))
    Path("workspace/runs/auto").mkdir(parents=True)  # as a cancelled retraining leaves it
    assert summary(None, "status") == {("v0", "a"): ("partial",)}
    pipeline.find(like="a=v0@3-6")
    assert summary(None, "status") == {(video, "a"): ("unreviewed",) for video in ("v0", "v1")}


def test_an_export_warns_of_a_class_whose_renaming_was_undone_after_training(capsys):
    predict(v0=[("a", 2, 4)])
    decisions = open_review(classes="b")
    decide(decisions, "v0", accepted("old", 2, 4))
    decide(decisions, None, rename_class=("old", "a"))
    decisions.journal.undo("undo")
    events("found.csv")
    assert "renaming of old to a was undone" in capsys.readouterr().err
    decisions.journal.redo("redo")
    assert events("found.csv") == [("v0", "a", 2, 4)]
    assert "undone" not in capsys.readouterr().err


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_writes_the_decisions_when_there_is_no_run(name, tiny):
    clip("a.mp4")
    pipeline.extract("clips", features="tiny-rgb")
    decide(open_review(), "a.mp4", accepted("waving", 0.2, 1), watched(["waving"]))
    out = pipeline.export(name, fps=25).path
    files = [path for path in (out, *out.rglob("*")) if path.is_file()]
    assert any(b"waving" in bytes(path) + path.read_bytes() for path in files)


def test_an_export_of_new_videos_names_only_the_decided_videos_with_their_names(tiny, command):
    clip("a.mp4", seed=1)
    Path("clips").rename("next-week")
    for seed, video in enumerate(["a.mp4", "b.mp4"], 2):
        clip(video, seed=seed)
    pipeline.extract("clips", features="tiny-rgb")
    decisions = open_review()
    for video in ("a.mp4", "b.mp4"):
        decide(decisions, video, accepted("hug", 0, 0.8))
    pipeline.find(like="a.mp4@0-0.8", videos="next-week", out="found.csv")
    assert "Leaving out 1 decision on 1 video" in command("export csv found.csv")[2]


def test_another_folders_decisions_train_and_stay_apart_from_their_namesakes(tiny, command):
    clip("a.mp4", seed=1)
    Path("clips").rename("next-week")
    clip("a.mp4")
    pipeline.extract("clips", features="tiny-rgb")
    decide(open_review(), "a.mp4", accepted("hug", 0, 0.8), watched(["hug"]))
    options = {"labels": None, "hold_out": 0}
    decide(open_review("next-week"), "a.mp4", accepted("push", 0.5, 1.2))
    Path("next-week").rename("away")
    assert (
        "Leaving out 1 decision on 1 video not at hand: ../next-week/a.mp4#"
        in (command("run --hold-out 0 --set iterations=2 --set width=8")[2])
    )
    Path("away").rename("next-week")
    pipeline.predict(videos="next-week", out="found.csv")
    assert ("a.mp4", "push", 0.5, 1.2) in events("found.csv")
    run = quick_run("auto", **options)
    assert set(run.thresholds) == {"hug", "push"}
    assert [*json.loads((run.path / "results.json").read_text())["results"]] == ["a.mp4"]
    assert ("a.mp4", "hug", 0, 0.8) in events()
    assert ("a.mp4", "push", 0.5, 1.2) not in events()
