"""What a review shows, its queues and rounds, and the loop from decisions to a new detector."""

import json
import shutil
from contextlib import contextmanager
from functools import wraps
from pathlib import Path

import numpy as np
import pytest

import pipeline
from pipeline import InputError
from pipeline.commands import learning
from pipeline.storage.runs import RunFolder, RunInputs
from tests.reviews import Client, JobInThisProcess
from tests.runs import SMALL_SETTINGS, import_collection, quick_run, read_rows
from tests.videos import panning, write_video

SETTINGS = {"iterations": 3} | SMALL_SETTINGS["auto"]
SPLITS = ("train",) * 4 + ("test",) * 2
FOUND = """video,label,start,end,score
v0,a,3,6,0.9
v0,b,7,9,0.6
v1,b,3,6,0.8
v2,a,3.5,6,0.7
v4,a,3,6,0.95
v5,a,0,2,0.5
"""


@pytest.fixture(autouse=True)
def jobs_in_this_process(request, monkeypatch):
    if not request.node.get_closest_marker("slow"):
        monkeypatch.setattr("pipeline.reviewing.session.Job", JobInThisProcess)


@pytest.fixture
def found():
    import_collection()
    Path("found.csv").write_text(FOUND)
    return "found.csv"


@contextmanager
def reviewing(source=None, settings=SETTINGS, **options):
    with pipeline.review(source, port=0, browser=False, settings=settings, **options) as review:
        yield Client(review.address)


def videos_of(client):
    return {video["name"]: video for video in client.api("report")["videos"]}


def shown_scores(client):
    videos = videos_of(client).items()
    return {name: sorted(segment[3] for segment in video["segments"]) for name, video in videos}


def predicted_scores(**options):
    found = pipeline.predict(**options).found
    assert any(result.candidates for result in found.values())
    return {name: sorted(each.score for each in found[name].candidates) for name in found}


def retrained(client):
    client.api("retrain", {})
    changes = client.finished_job()
    assert changes["job_error"] is None
    return changes


def test_without_predictions_it_shows_the_videos_and_their_labels(found):
    with reviewing(labels="spans.csv") as client:
        videos = videos_of(client)
        assert [video["labels"] for video in videos.values()][:2] == [[["a", 3, 6]], [["b", 3, 6]]]
        assert [name for name in videos if videos[name]["is_held_out"]] == ["v4", "v5"]
        assert client.api("video", video="v0")["duration"] == 10
        assert (client.queue(), client.api("rounds")["rounds"]) == ([], [])


def test_a_bare_review_shows_whichever_of_the_last_search_and_the_last_run_is_later(found):
    def shown():
        with reviewing() as client:
            report = client.api("report")
            return report["run"], report["are_candidates"]

    pipeline.find(like="a=v0@3-6")
    assert shown() == ("find", True)
    quick_run()
    assert shown() == ("wtalc", False)
    pipeline.find(like="a=v0@3-6")
    assert shown() == ("find", True)


def test_the_queue_has_what_is_open_and_can_teach_with_the_skipped_last(found):
    with reviewing(found, labels="tags.csv") as client:
        # The tags of v0 rule out b, and v4 and v5 are held out.
        first, *others = client.queue()
        assert sorted([first, *others]) == [
            ("v0", "a", 3, 6),
            ("v1", "b", 3, 6),
            ("v2", "a", 3.5, 6),
        ]
        assert client.api("changes")["videos"]["v0"]["settled"] == [1]
        client.decide(first, "skipped")
        assert client.queue()[-1] == first
        client.decide(first, "accepted")
        assert sorted(client.queue()) == sorted(others)
        client.step("undo")
        assert client.queue()[-1] == first
        client.edit(rename_class=["b", "c"])
        assert client.queue(label="c") == [("v1", "b", 3, 6)]


def test_a_class_that_the_label_file_never_knew_is_still_asked_about(found):
    Path(found).write_text("video,label,start,end,score\nv0,new,7,9,0.9\n")
    with reviewing(found, labels="spans.csv") as client:
        assert client.queue() == [("v0", "new", 7, 9)]


def test_the_check_samples_the_whole_short_list_and_narrows_to_its_precision(found):
    with reviewing(found) as client:
        sample, widths = client.queue("check"), []
        assert len(sample) == 6
        for segment in sample:
            assert client.queue("check")[0] == segment
            client.decide(segment, "accepted" if segment[3] == 6 else "rejected")
            figures = client.api("rounds")["rounds"][0]["sample"]
            assert figures["low"] <= 400 / 6 <= figures["high"]
            widths.append(figures["high"] - figures["low"])
        assert (figures["right"], figures["checked"], widths[-1]) == (4, 6, 0)


def test_rounds_are_scored_once_held_out_time_is_watched_and_on_that_alone(found):
    Path("splits.csv").write_text("video,label,split\nv0,a,train\nv4,?,test\nv5,?,test\n")
    with reviewing(found, labels="splits.csv") as client:
        client.decide(("v4", "a", 3, 6), "accepted")
        table = client.api("rounds")
        assert (table["rounds"][0]["scores"], table["held_out"]) == (None, ["v4", "v5"])
        assert "mark it as watched" in table["note"]
        client.decide(("v5", "b", 3, 6), "accepted")
        client.mark_watched("v5", "ab")
        scores = client.api("rounds")["rounds"][0]["scores"]
        assert (scores["precision"], scores["recall"], scores["true_events"]) == (0, 0, 1)
        client.mark_watched("v4", "ab")
        scores = client.api("rounds")["rounds"][0]["scores"]
        assert (scores["precision"], scores["recall"], scores["f1"]) == (50, 50, 50)


def test_a_runs_review_takes_its_labels_and_predicts_the_videos_that_it_learnt_from(found):
    run = quick_run(labels="tags.csv", truth="spans.csv")
    with reviewing() as client:
        assert client.finished_job()["job_error"] is None
        assert shown_scores(client) == predicted_scores()
        videos = videos_of(client)
        (first_round,) = client.api("rounds")["rounds"]
    assert (videos["v0"]["tags"], videos["v4"]["truth"]) == (["a"], [["a", 3, 6]])
    assert first_round["scores"]["average_map"] == pytest.approx(run.detection.average_map)
    assert first_round["scores"]["f1"] == run.scores.events.overall.f1.value

    with reviewing() as client:
        assert client.api("changes")["job"] is None
        assert videos_of(client) == videos
    Path("tags.csv").unlink()
    with pytest.raises(InputError, match=r"tags\.csv, which is gone"):
        pipeline.review(browser=False)


def test_retraining_is_a_bare_run_that_keeps_every_decision_and_the_label_file(found):
    labels = Path("tags.csv").read_bytes()
    with reviewing(found, labels="tags.csv", truth="spans.csv") as client:
        for segment in client.queue():
            before = client.decide(segment, "accepted")
        after = retrained(client)
        assert after["generation"] != before["generation"]
        assert after["videos"]["v2"]["marks"] == before["videos"]["v2"]["marks"] != {}
        assert all(video["segments"] for video in videos_of(client).values())
        assert ("v2", "a", 3.5, 6) not in client.queue()
        rounds = client.api("rounds")["rounds"]
        table = client.request("/api/labels.csv").content
    described = [(each["title"], each["decisions"], each["is_current"]) for each in rounds]
    assert described == [("found", 0, False), ("auto", 3, True)]
    assert Path("tags.csv").read_bytes() == labels

    pipeline.labels("tags.csv", out="all.csv")
    assert Path("all.csv").read_bytes() == table
    checkpoint = Path("workspace/runs/auto/checkpoint.safetensors").read_bytes()
    again = quick_run("auto", labels="tags.csv", truth="spans.csv", name="again")
    assert (again.path / "checkpoint.safetensors").read_bytes() == checkpoint
    with reviewing("auto") as client:
        assert client.api("rounds")["rounds"] == rounds


def test_a_review_from_no_labels_holds_videos_out_from_its_first_decision_on():
    import_collection(["train"] * 10)
    pipeline.find(like=["a=v0@3-6", "b=v1@3-6"])
    with reviewing() as client:
        held_out = client.api("rounds")["held_out"]
        assert len(held_out) == 2
        assert {"v0", "v1"}.isdisjoint(held_out)
        assert not Path("workspace/hold-out.json").exists()
        queue = client.queue()
        assert {video for video, *_ in queue}.isdisjoint(held_out)
        for segment in {segment[0]: segment for segment in queue[::-1]}.values():
            client.decide(segment, "accepted")
        retrained(client)
        client.decide((held_out[0], "a", 3, 6), "accepted")
        client.mark_watched(held_out[0], "ab")
        table = client.api("rounds")
    assert table["held_out"] == held_out
    assert [each["scores"]["true_events"] for each in table["rounds"]] == [1, 1]


def test_a_round_is_not_scored_on_videos_that_it_learnt_from():
    import_collection(["train"] * 10)
    spans = Path("spans.csv")
    spans.write_text(spans.read_text().replace(",split", "").replace(",train", ""))
    quick_run(hold_out=0)
    with reviewing() as client:
        client.finished_job()
        retrained(client)
        table = client.api("rounds")
    assert [each["scores"] is None for each in table["rounds"]] == [True, False]
    assert "learnt from one of those videos" in table["note"]


def test_a_search_is_not_scored_on_its_own_examples(found):
    for example, is_scored in (("a=v0@3-6", True), ("a=v4@3-6", False)):
        pipeline.find(like=example)
        with reviewing(labels="spans.csv") as client:
            assert bool(client.api("rounds")["rounds"][-1]["scores"]) is is_scored


def test_a_round_is_not_scored_on_another_recording_of_the_same_name(found):
    pipeline.find(like="a=v0@3-6")
    with reviewing(labels="spans.csv") as client:
        assert client.api("rounds")["rounds"][0]["scores"]
    np.save("rows/v4.npy", np.load("rows/v4.npy")[::-1])
    pipeline.import_("rows", "mine", 4)
    with reviewing(labels="spans.csv") as client:
        assert client.api("rounds")["rounds"][0]["scores"] is None


def test_an_export_has_the_label_files_present_events_in_watched_time(found, capsys):
    def events():
        rows = read_rows(pipeline.export("csv", "all.json", overwrite=True).path)
        return [(row["start"], row["end"]) for row in rows if row["video"] == "v0"]

    pipeline.find(like="b=v1@3-6", out="all.json")
    with reviewing("all.json", labels="spans.csv") as client:
        client.mark_watched("v0", "ab")
    spans = Path("spans.csv")
    spans.write_text(spans.read_text().replace("v0,a,3,6", "v0,a,3,7,train\nv0,a,8,9"))
    assert events() == [("3.0", "7.0"), ("8.0", "9.0")]
    spans.unlink()
    assert events() == [("3.0", "6.0")]
    assert "Taking the label file as it was" in capsys.readouterr().err


def test_a_moved_projects_review_reads_the_runs_labels_as_the_run_did(monkeypatch, capsys):
    home = Path.cwd()
    Path("project").mkdir()
    monkeypatch.chdir("project")
    import_collection()
    text = "video,was,start_frame,end_frame\n" + "".join(f"v{i},größe,6,12\n" for i in range(6))
    Path("frames.csv").write_bytes(text.encode("mac-roman"))
    quick_run(labels="frames.csv", fps=2, columns={"label": "was"}, encoding="mac-roman")
    monkeypatch.chdir((home / "project").rename(home / "moved"))
    with reviewing() as client:
        assert videos_of(client)["v0"]["labels"] == [["größe", 3, 6]]
    Path("workspace/runs/wtalc/inputs.json").unlink()  # as in a run of release 0.1.0
    with reviewing():
        assert "wtalc has no record of its label file" in capsys.readouterr().err


def test_only_the_videos_that_a_run_has_not_predicted_are_predicted_for_its_review(found):
    quick_run()
    with reviewing() as client:
        client.finished_job()
    further = json.loads(Path("workspace/review/predictions.json").read_text())
    assert [video["name"] for video in further["videos"]] == ["v0", "v1", "v2", "v3"]


def test_boundaries_are_scored_and_retrained_as_boundaries(found):
    rows = [f"v{index},{time},{split}" for index, split in enumerate(SPLITS) for time in (3, 6)]
    Path("cuts.csv").write_text("\n".join(["video,time,split", *rows[2:]]))
    Path(found).write_text(
        "video,label,start,end,score\nv0,boundary,3,3,1\nv1,boundary,3,3,1\nv2,boundary,3,3,1\n"
        "v3,boundary,3,3,1\nv4,boundary,3.2,3.2,1\nv5,boundary,9,9,1"
    )
    with reviewing(found, {"iterations": 3} | SMALL_SETTINGS["sboco"], labels="cuts.csv") as client:
        assert videos_of(client)["v1"]["labels"] == [["boundary", 3, 3], ["boundary", 6, 6]]
        assert client.queue() == [("v0", "boundary", 3, 3)]
        scores = client.api("rounds")["rounds"][0]["scores"]
        assert (scores["precision"], scores["recall"], scores["true_events"]) == (50, 25, 4)
        retrained(client)
        assert client.api("report")["method"] == "sboco"


def test_retraining_on_rejections_alone_says_what_to_do(found):
    with reviewing(found) as client:
        client.decide(client.queue()[0], "rejected")
        client.api("retrain", {})
        assert "accept or mark some events" in client.finished_job()["job_error"]


@pytest.mark.parametrize(
    ("options", "fault"),
    [
        ({"settings": {"iteration": 3}}, "did you mean 'iterations'"),
        ({"features": "mien"}, "did you mean 'mine'"),
    ],
)
def test_an_option_that_would_spoil_retraining_is_refused_at_the_start(found, options, fault):
    with pytest.raises(InputError, match=fault), reviewing(found, **options):
        pass


def test_a_rounds_file_of_a_later_version_is_refused(found):
    with reviewing(found) as client:
        client.api("rounds")
    path = Path("workspace/review/rounds/1.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 99}))
    with pytest.raises(InputError, match="upgrade untrimmed"):
        pipeline.review(found, browser=False)


@pytest.mark.slow
def test_a_job_reports_its_error_and_its_progress_and_can_be_cancelled(found):
    with reviewing(found, SETTINGS | {"iterations": 100_000}) as client:
        client.api("retrain", {})
        assert "label" in client.finished_job()["job_error"]
        for segment in client.queue():
            client.decide(segment, "accepted")
        job = client.api("retrain", {})["job"]
        while not (job["done"] and job["total"] > 1000):
            job = client.api("changes")["job"]
        assert client.decide(("v3", "b", 3, 6), "accepted")["job"]["title"] == "Retraining"
        changes = client.api("cancel", {})
        assert (changes["job"], changes["job_error"]) == (None, None)
        assert pipeline.Workspace().claims.held() == {"review"}


@pytest.mark.slow
def test_a_job_in_its_own_process_brings_a_new_run(found):
    with reviewing(found, labels="tags.csv") as client:
        client.decide(client.queue()[0], "accepted")
        retrained(client)
        assert client.api("report")["run"] == "auto"


@pytest.fixture
def weeks(tiny, rough_flow):
    """Two folders whose videos have the same names, of which the first has labels."""
    for folder, seeds in (("next-week", (10, 11)), ("clips", (0, 1))):
        for name, seed in zip(("a.mp4", "b.mp4"), seeds, strict=True):
            write_video(Path(folder, name), panning(75, 32, 32, seed))
    Path("clips/labels.csv").write_text("video,label,start,end\na.mp4,hug,1,2\nb.mp4,,,\n")


def played(client, video):
    return client.request("/media/file", video=video).content


def test_bare_videos_go_from_marks_to_a_detector(weeks):
    Path("clips/labels.csv").unlink()
    with reviewing(videos="clips", features="tiny-rgb") as client:
        assert played(client, "a.mp4") == Path("clips/a.mp4").read_bytes()
        for other in ("../next-week/a.mp4", str(Path("clips/a.mp4").absolute()), "labels.csv"):
            assert client.request("/media/file", video=other).status == 404
        client.edit(add_class="hug")
        client.edit("a.mp4", {"m": {"verdict": "accepted", "label": "hug", "start": 1, "end": 2}})
        client.mark_watched("a.mp4", ["hug"])
        assert len(retrained(client)["videos"]["a.mp4"]["marks"]) == 2
        assert shown_scores(client) == predicted_scores()
        assert played(client, "b.mp4") == Path("clips/b.mp4").read_bytes()
    assert sorted(path.name for path in Path("clips").iterdir()) == ["a.mp4", "b.mp4"]


@pytest.mark.parametrize("options", [{"source": "found.csv"}, {"videos": "next-week"}])
def test_another_folders_videos_are_reviewed_and_learnt_from_apart_from_namesakes(weeks, options):
    quick_run("auto", labels=None, videos="clips", features="tiny-rgb")
    if "source" in options:
        pipeline.predict(videos="next-week", out="found.csv")
    with reviewing(**options) as client:
        assert client.finished_job()["job_error"] is None
        assert played(client, "a.mp4") == Path("next-week/a.mp4").read_bytes()
        assert videos_of(client)["a.mp4"]["labels"] == []
        client.decide(("a.mp4", "kick", 0.5, 1.5), "accepted")
        retrained(client)
        assert set(client.api("report")["thresholds"]) == {"hug", "kick"}
        assert shown_scores(client) == predicted_scores(videos="next-week")
        assert played(client, "a.mp4") == Path("next-week/a.mp4").read_bytes()
        assert len(client.api("rounds")["rounds"]) == 2
    with reviewing() as client:
        assert client.finished_job()["videos"]["a.mp4"]["marks"] == {}
        assert videos_of(client)["a.mp4"]["labels"] == [["hug", 1, 2]]
        assert len(client.api("rounds")["rounds"]) == 1


def test_segments_follow_a_renamed_video_and_leave_one_that_has_changed(weeks, capsys):
    write_video(Path("clips/c.mp4"), panning(75, 32, 32, 2))
    Path("clips/labels.csv").unlink()
    pipeline.find(like="hug=a.mp4@1-2", videos="clips", features="tiny-rgb")
    Path("clips/a.mp4").rename("clips/renamed.mp4")
    shutil.copy("next-week/b.mp4", "clips/b.mp4")
    with reviewing() as client:
        videos = videos_of(client)
    assert ["hug", 1, 2, 1, None] in videos["renamed.mp4"]["segments"]
    assert videos["b.mp4"]["segments"] == []
    assert "1 video now changed: b.mp4" in capsys.readouterr().err


def test_imported_features_play_the_files_that_are_given(found):
    write_video(Path("films/v1.mp4"), panning(10, 32, 32))
    with reviewing(found, videos="films") as client:
        assert [name for name, video in videos_of(client).items() if video["has_file"]] == ["v1"]
        assert played(client, "v1") == Path("films/v1.mp4").read_bytes()


def inputs_of(run="auto"):
    """Return the names of a run's labels, truth and features."""
    folder = RunFolder(Path("workspace/runs", run))
    files = RunInputs.load(folder.inputs).files(folder.path)
    return *(path and path.name for path in files), folder.card().feature_set


def inputs_to_retrain_on(source, **options):
    """Return the same of what Retrain asks `run` for, without training."""
    asked = {}

    def run(**options):
        asked.update(options)
        raise InputError("nothing is trained")

    with pytest.MonkeyPatch.context() as patch, reviewing(source, **options) as client:
        patch.setattr(learning, "run", wraps(learning.run)(run))
        client.api("retrain", {})
        client.finished_job()
    return *(asked[file] and asked[file].name for file in ("labels", "truth")), asked["features"]


def test_retraining_from_a_file_keeps_the_inputs_of_the_run_that_made_it(found):
    quick_run(labels="tags.csv", truth="spans.csv")
    pipeline.predict(out="night.csv")
    quick_run(seed=1)  # which sets the first one aside
    with reviewing("night.csv") as client:
        client.decide(("v0", "a", 3, 6), "accepted")
        retrained(client)
    assert inputs_of("auto") == ("tags.csv", "spans.csv", "mine")
    assert inputs_to_retrain_on("workspace/runs/wtalc/predictions.csv")[:2] == ("spans.csv", None)
    assert inputs_to_retrain_on("night.csv", labels="spans.csv")[0] == "spans.csv"
    Path("tags.csv").unlink()
    with pytest.raises(InputError, match=r"tags\.csv, which is gone"), reviewing("night.csv"):
        pass


def test_retraining_from_a_superseded_runs_file_keeps_the_inputs_of_the_present_run(found):
    quick_run(name="auto", labels="tags.csv", truth="spans.csv")
    pipeline.predict(out="night.csv")
    quick_run(name="auto", seed=1)
    assert inputs_to_retrain_on("night.csv") == ("spans.csv", None, "mine")


def test_retraining_from_any_other_file_keeps_the_inputs_of_the_run_that_it_replaces(found):
    quick_run(name="auto")
    quick_run(name="sboco", labels="tags.csv", truth="spans.csv")
    assert inputs_to_retrain_on(found) == ("spans.csv", None, "mine")
    assert inputs_to_retrain_on(found, run_options={"name": "sboco"})[0] == "tags.csv"
    Path(found).write_text("video,label,start,end,score\nv0,boundary,3,3,1")
    assert inputs_to_retrain_on(found, settings={})[0] == "tags.csv"


@pytest.mark.parametrize(("prefix", "features"), [("v", "other"), ("w", "mine")])
def test_a_search_of_another_imported_set_is_retrained_on_what_fits_both(found, prefix, features):
    quick_run(name="auto")
    Path("other").mkdir()
    for index in range(6):
        np.save(f"other/{prefix}{index}.npy", -np.load(f"rows/v{index}.npy"))
    pipeline.import_("other", "other", 4)
    pipeline.find(like=f"a={prefix}0@3-6", features="other")
    assert inputs_to_retrain_on(None) == ("spans.csv", None, features)


def test_a_search_of_videos_is_retrained_on_extracted_features(weeks):
    pipeline.find(like="hug=a.mp4@1-2", videos="clips", features="tiny-rgb", out="found.csv")
    import_collection()
    quick_run(name="auto")
    assert inputs_to_retrain_on("found.csv")[2] == "tiny-rgb"
