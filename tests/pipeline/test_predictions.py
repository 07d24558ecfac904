"""Predictions know their videos and classes, and what is made of them is about those alone."""

import csv
import json
import os
import random
import shutil
from pathlib import Path

import av
import pytest

import pipeline
from pipeline.outputs.export.shortlists import read_shortlist
from pipeline.storage.workspace import Workspace
from tests.releases.projects import unpack_release
from tests.stored_projects import enter_copy
from tests.videos import cut_in_half, flat, write_video

NEW_WIDTH_PX = 80


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """Holds the project, once a test has made it."""
    return tmp_path_factory.mktemp("stored") / "project"


@pytest.fixture
def project(stored, tiny, monkeypatch):
    """A copy of a project with a run on `clips/`, and its predictions for `new/`.

    Both folders have an `a.mp4`, and only the new one is 80 pixels wide.
    """
    enter_copy(stored, make_project, monkeypatch)


def make_project():
    def red_between_grey(width_px=64):
        return [f for c in (90, (200, 0, 0), 90) for f in flat(c, 30, 48, width_px)]

    for index, name in enumerate("abc"):
        write_video(Path(f"clips/{name}.mp4"), red_between_grey() + flat(90, index, 48, 64))
    write_video(Path("clips/d.mp4"), flat(90, 60))
    rows = ["a,red,test", "b,red,train", "c,red,train", "d,,train"]
    Path("clips/labels.csv").write_text("\n".join(["video,label,split", *rows]))
    Path("truth.csv").write_text("video,label,start,end\na,red,1.2,2.4\n")
    write_video(Path("new/a.mp4"), red_between_grey(NEW_WIDTH_PX))
    write_video(Path("new/empty.mp4"), flat(90, 50))
    cut_in_half(write_video(Path("new/half.mkv"), flat(90, 150)))
    Path("new/broken.mp4").write_text("not a video")
    pipeline.extract("clips", features="tiny-rgb", stride=5)
    pipeline.run("wtalc", truth="truth.csv", settings={"iterations": 150})
    for out in ("found.csv", "found.json"):
        pipeline.predict("wtalc", "new", out=out)


def summary(source, **options):
    path = pipeline.export("summary", source, overwrite=True, **options).path
    with path.open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def states(source):
    return {row["video"]: (row["count"], row["status"]) for row in summary(source)}


def clip_widths(source, **options):
    widths = set()
    for path in pipeline.export("clips", source, **options).path.rglob("*.mp4"):
        with av.open(str(path)) as clip:
            widths.add(clip.streams.video[0].width)
    return widths


def page_data(path):
    line = next(line for line in path.read_text().splitlines() if '"ap_by_class":' in line)
    return json.JSONDecoder().raw_decode(line[line.index("{") :])[0]


STATES = {
    "a.mp4": ("1", "complete"),
    "broken.mp4": ("", "failed"),
    "empty.mp4": ("0", "complete"),
    "half.mkv": ("", "partial"),
}


@pytest.mark.usefixtures("project")
class TestWithAProject:
    @pytest.mark.parametrize("source", ["found.csv", "found.json"])
    def test_a_summary_counts_the_short_list_of_every_video(self, source):
        assert states(source) == STATES

    def test_a_runs_ranked_results_give_its_short_list(self):
        assert summary("workspace/runs/wtalc/results.json") == summary("wtalc")

    def test_printed_predictions_are_known_by_their_text(self, command):
        Path("found.csv.about").unlink()
        shutil.rmtree("workspace/predictions")
        Path("printed.csv").write_text(command("predict wtalc --videos new")[1])
        assert states("printed.csv") == STATES

    def test_an_edited_file_keeps_its_videos_and_says_which_are_unknown(self):
        with Path("found.csv").open("a") as file:
            file.write("empty,red,0,1,1\nother.mp4,red,0,1,1\n")
        added = {"empty.mp4": ("1", "complete"), "other.mp4": ("1", "unknown")}
        assert states("found.csv") == STATES | added

    def test_an_older_file_without_rows_is_not_taken_for_a_later_prediction(self):
        Path("old.csv").write_text("video,label,start,end,score\n")
        os.utime("old.csv", (0, 0))
        Path("new/a.mp4").unlink()
        pipeline.predict("wtalc", "new")
        assert states("old.csv") == {}

    def test_a_file_printed_over_is_not_described_by_the_record_of_the_earlier_one(self, command):
        Path("new/a.mp4").unlink()
        Path("found.csv").write_text(command("predict wtalc --videos new")[1])
        assert "a.mp4" not in states("found.csv")

    def test_a_failed_video_is_not_exported_as_one_with_nothing(self):
        assert "broken" not in pipeline.export("csv", "found.csv").path.read_text()

    @pytest.mark.parametrize("videos", [None, "clips"])
    def test_clips_come_from_the_video_that_was_predicted(self, videos):
        assert clip_widths("found.csv", videos=videos) == {NEW_WIDTH_PX}

    def test_a_renamed_video_is_found_by_its_content(self):
        Path("new/a.mp4").rename("new/z.mp4")
        link = pipeline.export("fiftyone", "found.csv").path / "data/a.mp4"
        assert link.readlink() == Path("new/z.mp4").absolute()

    def test_a_copied_project_exports_its_own_videos(self):
        text = (pipeline.export("elan", "found.csv").path / "a.eaf").read_text()
        assert Path("new/a.mp4").absolute().as_uri() in text

    def test_a_copied_projects_report_shows_its_own_videos(self):
        assert page_data(pipeline.report())["videos"][0]["source"] == "../../../clips/a.mp4"

    @pytest.mark.parametrize("layout", ["clips", "elan", "fiftyone", "label-studio"])
    def test_a_changed_video_is_refused(self, layout):
        pipeline.predict("wtalc", "new", out="found.csv")  # so that no other project is on record
        shutil.copy("clips/a.mp4", "new/a.mp4")
        with pytest.raises(pipeline.InputError, match=r"not the a\.mp4 that was predicted"):
            pipeline.export(layout, "found.csv", fps=25)

    def test_without_a_record_no_video_is_guessed_among_several(self):
        Path("alone.csv").write_text("video,label,start,end,score\na.mp4,red,1,2,0.5\n")
        with pytest.raises(pipeline.InputError, match="--videos"):
            pipeline.export("clips", "alone.csv")

    def test_a_review_of_other_videos_is_not_cut_from_the_workspaces(self):
        Path("later").mkdir()
        shutil.copy("new/a.mp4", "later/b.mp4")
        pipeline.report(videos="later")
        Path("reviewed.csv").write_text("video,label,start,end\nb.mp4,red,1,2\n")
        with pytest.raises(pipeline.InputError, match="--videos"):
            pipeline.export("clips", "reviewed.csv")
        assert clip_widths("reviewed.csv", videos="later") == {NEW_WIDTH_PX}

    @pytest.mark.parametrize(
        ("labels", "videos"), [("clips/labels.csv", "a"), ("spans.csv", "ab"), ("spans.csv", "c")]
    )
    def test_labels_of_the_workspaces_videos_need_no_folder(self, labels, videos):
        Path("later").mkdir()
        shutil.copy("clips/c.mp4", "later/c.mp4")
        pipeline.predict("wtalc", "later")
        rows = "".join(f"{video}.mp4,red,1,2\n" for video in videos)
        Path(labels).write_text(f"video,label,start,end\n{rows}")
        assert clip_widths(labels) == {64}

    def test_an_exported_csv_knows_its_videos_too(self):
        path = pipeline.export("csv", "found.json", out="tables/segments.csv").path
        assert states(path) == STATES
        assert clip_widths(path) == {NEW_WIDTH_PX}

    def test_an_export_over_predictions_does_not_inherit_their_record(self):
        pipeline.export("csv", "truth.csv", out="found.csv", overwrite=True)
        assert not Path("found.csv.about").exists()

    def test_a_name_that_starts_with_a_space_keeps_its_count(self):
        Path("new/a.mp4").rename("new/ a.mp4")
        pipeline.predict("wtalc", "new", out="found.csv")
        assert states("found.csv")[" a.mp4"] == ("1", "complete")

    def test_names_that_look_alike_are_never_counted_as_one(self):
        twins = ("e\u0301.mp4", "\u00e9.mp4")
        for size, name in enumerate(twins, 1):  # The padding keeps them from being copies.
            Path("new", name).write_bytes(Path("new/a.mp4").read_bytes() + bytes(size))
        if len(list(Path("new").glob("*.mp4"))) < 5:
            pytest.skip("this file system takes the two names for one")
        for out in ("found.csv", "found.json"):
            pipeline.predict("wtalc", "new", out=out)
        assert states("found.json") == STATES | dict.fromkeys(twins, ("1", "complete"))
        with pytest.raises(pipeline.InputError, match="cannot tell"):
            states("found.csv")

    def test_a_runs_edited_page_is_kept(self):
        page = pipeline.report()
        page.write_text(edited := page.read_text() + "<p>My notes</p>")
        pipeline.report()
        assert page.with_name("report.kept-1.html").read_text() == edited

    def test_a_folder_is_no_place_for_a_page(self):
        with pytest.raises(pipeline.InputError, match="other than a report"):
            pipeline.report(out="new")

    def test_evaluate_knows_the_videos_with_nothing_found(self):
        Path("missed.csv").write_text("video,label,start,end\nempty,red,0,1\n")
        assert pipeline.evaluate("missed.csv", "found.csv").shortlist.recall == 0

    def test_predict_keeps_an_edited_file_with_its_record(self):
        with Path("found.csv").open("a") as file:
            file.write("empty.mp4,red,0,1,1\n")
        pipeline.predict("wtalc", out="found.csv")
        assert states("found.kept-1.csv") == STATES | {"empty.mp4": ("1", "complete")}

    def test_predict_replaces_its_own_file_with_no_copy(self):
        pipeline.predict("wtalc", out="found.csv")
        assert not list(Path().glob("*kept*"))

    def test_a_report_with_another_truth_keeps_the_runs_scores_and_says_whose_they_are(self):
        scores = page_data(Path("workspace/runs/wtalc/report.html"))["summary"]
        Path("other.csv").write_text("video,label,start,end\na,red,0,1\n")
        data = page_data(pipeline.report(truth="other.csv"))
        assert data["summary"].endswith(f"truth that it was given:\n\n{scores}")
        assert data["videos"][0]["truth"] == [["red", 0, 1]]

    def test_each_folder_has_one_report_of_its_own(self):
        folders = ["2024.01", "2024.02", "x/2024.01", "2024.01"]
        for folder in folders[:3]:
            Path(folder).mkdir(parents=True)
            shutil.copy("new/a.mp4", folder)
        names = [pipeline.report(videos=folder).stem for folder in folders]
        assert names == [f"report-2024.{end}" for end in ("01", "02", "01-2", "01")]


def test_a_version_1_runs_summary_knows_its_partial_and_failed_videos():
    unpack_release()
    statuses = {row["status"] for row in summary("videos")}
    assert statuses == {"complete", "partial", "failed"}


def test_a_version_1_runs_groups_say_that_they_lack_its_training_videos():
    unpack_release()
    assert "lacks 1 trained" in {row["reason"] for row in summary("delu", by="group")}


def test_a_version_1_runs_ranked_results_give_its_short_list():
    unpack_release()
    assert summary("workspace/runs/delu/results.json") == summary("delu")


def test_version_1_ranked_predictions_are_not_counted_whole():
    unpack_release()
    with pytest.raises(pipeline.InputError, match="no short list"):
        summary("predictions/delu.json")


def test_predicting_over_version_1_predictions_keeps_them():
    unpack_release()
    earlier = Path("predictions/delu.csv").read_bytes()
    pipeline.predict("wtalc", out="predictions/delu.csv")
    assert Path("predictions/delu.kept-1.csv").read_bytes() == earlier


@pytest.mark.parametrize("seed", range(3))
def test_a_short_list_chosen_from_candidates_has_the_best_of_those_that_overlap(seed):
    rng = random.Random(seed)
    spans = [(start := rng.uniform(0, 60), start + rng.uniform(0.1, 5)) for _ in range(80)]
    ranked = [{"label": "a", "segment": span, "score": rng.random()} for span in spans]
    Path("theirs.json").write_text(json.dumps({"results": {"v": ranked}}))
    expected = []
    for entry in sorted(ranked, key=lambda entry: -entry["score"]):
        start, end = entry["segment"]
        if entry["score"] >= 0.3 and all(end <= s or e <= start for s, e in expected):
            expected.append((start, end))
    listed = read_shortlist(Path("theirs.json"), Workspace(), 0.3).segments["v"]
    assert [(segment.start_seconds, segment.end_seconds) for segment in listed] == expected


def test_a_runs_own_results_are_on_record(project):
    record = json.loads(Path("workspace/runs/wtalc/predictions.csv.about").read_text())
    assert record["videos"]["a.mp4"]["path"] == "../../../clips/a.mp4"


@pytest.mark.parametrize(("run", "instants"), [("delu", False), ("sboco", True)])
def test_a_version_1_runs_report_is_drawn_by_its_task(run, instants):
    unpack_release()
    assert page_data(pipeline.report(run))["task"]["instants"] is instants
