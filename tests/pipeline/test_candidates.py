"""What `find` writes goes through every later command, and is never passed off as counts."""

import json
import re
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

import pipeline
from pipeline import InputError
from pipeline.core.segments import Segment
from pipeline.evaluation.provenance import Provenance, sha256_of_text
from pipeline.evaluation.provenance_files import find_provenance
from pipeline.evaluation.results import VideoResult
from pipeline.outputs.export import FORMATS
from pipeline.search import finding
from tests.clips import clip
from tests.runs import import_collection, quick_run, read_rows

LABEL = "+1, or; NA"  # A spreadsheet would run it, and a table of labels would split it.
FILES = pytest.mark.parametrize("file", ["found.csv", "found.json"])


@pytest.fixture(autouse=True)
def one_candidate(monkeypatch):
    """Every search lists one segment, in its first video, and ranks two more."""

    def search(collection, *_):
        first, *others = collection.sha256_by_name
        spans = [(0.0, 0.5, 0.81236), (0.2, 0.6, 0.7), (1.0, 1.5, 0.3)]
        ranked = [Segment(first, LABEL, *span) for span in spans]
        results = {first: VideoResult(ranked, ranked[:1], duration_seconds=1.6)}
        return results | {video: VideoResult(duration_seconds=1.6) for video in others}

    monkeypatch.setattr(finding, "search", search)


def find_in_imported(file):
    import_collection()
    pipeline.find(like={LABEL: "v0@0-1", "absent": "v1@0-1"}, out=file)


def page_data(page):
    return json.loads(re.search(r'type="application/json">(.*?)</script>', page.read_text())[1])


@FILES
def test_every_format_takes_it_and_says_that_it_is_unreviewed(file, tiny, capsys):
    clip("a.mp4")
    pipeline.find(like={LABEL: "a@0-1"}, videos="clips", features="tiny-rgb", out=file)
    for name in FORMATS:
        capsys.readouterr()
        assert pipeline.export(name, file, fps=25).path.exists()
        assert "unreviewed candidates" in capsys.readouterr().err, name
    assert page_data(pipeline.report(file))["videos"][0]["source"] == "clips/a.mp4"


@FILES
@pytest.mark.parametrize("by", ["video", "group"])
def test_a_summary_marks_every_row_even_of_an_exported_copy(file, by):
    find_in_imported(file)
    pipeline.export("csv", file, out="copy.csv")
    rows = read_rows(pipeline.export("summary", "copy.csv", by=by).path)
    assert [row["status"] for row in rows] == ["unreviewed"] * 12
    assert [row["count"] for row in rows] == ["1"] + ["0"] * 11


@pytest.mark.parametrize(
    ("file", "scores"), [("found.csv", [0.8124]), ("found.json", [0.8124, 0.3])]
)
def test_a_report_lists_the_short_list_and_holds_the_ranked_segments_below_it(file, scores):
    find_in_imported(file)
    page = pipeline.report(file)
    data = page_data(page)
    assert page == Path("found.html")
    assert data["are_candidates"]
    assert data["thresholds"] == {LABEL: 0.8124, "absent": 1}
    assert [segment[3] for segment in data["videos"][0]["segments"]] == scores
    assert [video["duration"] for video in data["videos"]] == [1.6] * 6


def test_a_report_of_a_runs_predictions_has_just_their_short_list():
    import_collection()
    quick_run()
    listed = pipeline.predict(out="found.json").shortlist
    data = page_data(pipeline.report("found.json"))
    assert not data["are_candidates"]
    assert [len(video["segments"]) for video in data["videos"]] == [*map(len, listed.values())]
    assert any(listed.values())


def test_a_report_of_another_tools_table_finds_its_videos_by_name():
    clip("day1/a.mp4")
    Path("theirs.csv").write_text("video,label,start,end,score\na,fall,0,1,0.5\n")
    (video,) = page_data(pipeline.report("theirs.csv", videos="clips"))["videos"]
    assert (video["source"], video["duration"]) == ("clips/day1/a.mp4", 1.6)


def test_a_report_never_replaces_a_page_of_the_users():
    find_in_imported("found.csv")
    Path("found.html").write_text("mine")
    with pytest.raises(InputError, match="choose another --out"):
        pipeline.report("found.csv")


@FILES
def test_it_is_scored_and_read_as_labels(file, capsys):
    find_in_imported(file)
    pipeline.labels(file, out="truth.csv")
    assert "unreviewed candidates" in capsys.readouterr().err
    scores = pipeline.evaluate("truth.csv", file)
    np.testing.assert_allclose(scores.detection.average_map, 100)


@pytest.mark.parametrize(
    "use",
    [
        pipeline.labels,
        lambda: pipeline.labels("rows/labels.csv"),
        lambda: pipeline.run("wtalc"),
        lambda: pipeline.run("wtalc", labels="spans.csv", truth="rows/labels.csv"),
        lambda: pipeline.export("actionformer"),
    ],
)
def test_printed_candidates_are_noticed_as_labels(use, capsys, monkeypatch):
    import_collection()
    Path("rows/labels.csv").write_text(f"{pipeline.find(like={LABEL: 'v0@0-1'})}\n")
    monkeypatch.setattr(
        "pipeline.training.request.features_for_method", lambda *_, **__: sys.exit()
    )
    with suppress(SystemExit):
        use()
    assert capsys.readouterr().err.count("labels.csv holds unreviewed candidates") == 1


def test_candidates_are_noticed_as_the_truth(capsys):
    find_in_imported("found.csv")
    pipeline.evaluate("found.csv", "found.csv")
    assert "taken for true and complete" in capsys.readouterr().err


@pytest.mark.parametrize("marks", [(False, True), (True, False)])
def test_rows_that_a_search_and_a_run_both_printed_count_as_candidates(marks):
    text, workspace = "video,label,start,end,score\n", pipeline.Workspace()
    Path("found.csv").write_text(text)
    for index, mark in enumerate(marks):
        record = Provenance(classes=[], videos={}, are_candidates=mark)
        record.save(
            Path(f"workspace/predictions/{sha256_of_text(text.encode())[:32]}-{index}.json")
        )
    assert find_provenance(Path("found.csv"), {}, workspace).record.are_candidates


@pytest.mark.parametrize("words", ["report", "export summary"])
def test_without_a_run_the_last_search_is_taken(words, command):
    find_in_imported(None)
    status, _, message = command(words)
    assert status == 0
    assert "unreviewed candidates" in message
