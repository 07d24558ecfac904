"""`run --folds` predicts every labelled video with a model that never saw its group."""

import json
import random
import shutil
from pathlib import Path

import numpy as np
import pytest

import pipeline
from pipeline.evaluation.tasks import Detection
from pipeline.storage.runs import RunFolder
from pipeline.training import cross_validation, experiment
from pipeline.training.detector import Detector
from pipeline.training.stratify import deal_folds
from pipeline.training.trainer import Trainer
from tests.runs import import_collection, quick_run, read_rows, skip_plots

VIDEOS = [f"v{index}" for index in range(8)]


@pytest.fixture(autouse=True)
def collection(request, monkeypatch):
    """Only the tests that count trainings spend time on the models that set thresholds."""
    if "trainings" not in request.fixturenames:
        monkeypatch.setattr("pipeline.training.fitting.threshold_folds", lambda *_: [])
    import_collection(splits=("",) * 8)


def write_labels(name="spans.csv", videos=VIDEOS, grouped=True, splits=None, extra=()):
    """Label the videos, of which each two in a row are a group."""
    rows = ["video,label,start,end,group" + (",split" if splits else "")]
    for video in videos:
        index, split = VIDEOS.index(video), f",{splits.get(video, 'train')}" if splits else ""
        group = f"g{index // 2}" if grouped else ""
        rows.append(f"{video},{'ab'[index % 2]},3,6,{group}{split}")
    Path(name).write_text("\n".join([*rows, *extra]))


def metrics(run):
    return json.loads((run.path / "metrics.json").read_text())


@pytest.fixture
def learnt_from(monkeypatch):
    """Gives each video that a run predicts the videos that its model was fitted with."""
    videos_by_model, videos_by_video = {}, {}
    real_fit, real_predict = experiment.fit, experiment.Experiment._predict

    def fit(model, data, *arguments):
        detector, data = real_fit(model, data, *arguments)
        videos_by_model[detector] = {each.video for each in (*data.training, *data.validation)}
        return detector, data

    def predict(self, detector, *arguments):
        results = real_predict(self, detector, *arguments)
        videos_by_video.update(dict.fromkeys(results, videos_by_model[detector]))
        return results

    monkeypatch.setattr(experiment, "fit", fit)
    monkeypatch.setattr(cross_validation, "fit", fit)
    monkeypatch.setattr(experiment.Experiment, "_predict", predict)
    return videos_by_video


@pytest.fixture
def trainings(monkeypatch):
    """Grows by one with each training."""
    calls, real = [], Trainer.train
    monkeypatch.setattr(Trainer, "train", lambda *given: calls.append(0) or real(*given))
    return calls


def test_no_video_is_predicted_by_a_model_that_saw_its_group_or_a_copy(learnt_from):
    shutil.copy("rows/v0.npy", "rows/copy.npy")
    pipeline.import_("rows", "mine", 4)
    splits = {"v4": "val", "v5": "val"}
    write_labels(videos=VIDEOS[:6], splits=splits, extra=["v6,?,,,g1,train"])
    run = quick_run(folds=3)
    labelled = set(VIDEOS[:6])
    assert {video: sorted(labelled - seen) for video, seen in learnt_from.items()} == {
        **{video: ["v0", "v1"] for video in ("v0", "v1", "copy")},
        **{video: ["v2", "v3"] for video in ("v2", "v3", "v6")},
        **{video: ["v4", "v5"] for video in ("v4", "v5")},
        "v7": [],
    }
    assert sorted(fold["videos"] for fold in metrics(run)["folds"]) == [
        ["copy", "v0", "v1"],
        ["v2", "v3", "v6"],
        ["v4", "v5"],
    ]
    assert metrics(run)["videos"] == 6
    assert len(metrics(run)["fold_spread"]["average_mAP"]["values"]) == 3
    assert not Path("workspace/hold-out.json").exists()


@pytest.mark.parametrize("split_in", ["spans.csv", "truth.csv"])
def test_a_test_split_is_scored_apart_and_never_learnt_from(learnt_from, split_in):
    write_labels()
    write_labels("truth.csv")
    write_labels(split_in, splits={"v6": "test", "v7": "test"})
    run = quick_run(folds=2, truth="truth.csv")
    assert set().union(*learnt_from.values()) == set(VIDEOS[:6])
    assert (metrics(run)["videos"], metrics(run)["test"]["videos"]) == (6, 2)


def test_spans_of_only_the_test_split_give_its_events(capsys):
    rows = [f"{video},{'ab'[index % 2]}" for index, video in enumerate(VIDEOS)]
    Path("tags.csv").write_text("\n".join(["video,label", *rows]))
    write_labels("truth.csv", VIDEOS[6:], splits={"v6": "test", "v7": "test"})
    run = quick_run(folds=2, labels="tags.csv", truth="truth.csv")
    assert "Listed events in 1 group" in str(run).partition("On the test split")[2]
    assert json.loads((run.path / "report.json").read_text())["events"]["overall"]["true"] == 2
    assert "cannot be scored" not in capsys.readouterr().err


def test_a_note_says_that_the_events_of_a_failed_video_count_as_missed():
    Path("rows/v7.npy").write_text("torn")
    pipeline.import_("rows", "torn", 4)
    write_labels()
    scores = quick_run(folds=2, features="torn").scores
    assert scores.events.overall.true == 8
    assert "The events of 1 failed video (v7) count as missed" in scores.notes[0]


def test_a_folder_that_the_folds_part_is_named(capsys):
    Path("rows/mouse").mkdir()
    for video in VIDEOS:
        Path(f"rows/{video}.npy").rename(f"rows/mouse/{video}.npy")
    pipeline.import_("rows", "mine", 4)
    write_labels(grouped=False)
    quick_run(folds=2)
    assert "The folds part the videos of the folder mouse" in capsys.readouterr().err


def test_the_saved_results_score_as_the_run_says_and_fill_a_summary():
    write_labels()
    run = quick_run(folds=2)
    evaluated = pipeline.evaluate("spans.csv", run.path / "results.json")
    assert evaluated.average_map == pytest.approx(run.scores.average_map)
    rows = read_rows(pipeline.export("summary", by="group").path)
    assert {(row["group"], row["video_seconds"], row["status"]) for row in rows} == {
        (f"g{index}", "20.0", "complete") for index in range(4)
    }
    timelines = json.loads((run.path / "report.json").read_text())["videos"]
    assert {timeline["name"]: timeline["thresholds"] for timeline in timelines} == {
        video: fold.thresholds for fold in run.folds.folds for video in fold.videos
    }


def test_scoring_gets_the_groups_that_only_the_labels_have(monkeypatch):
    write_labels(splits={"v6": "test", "v7": "test"})
    write_labels("truth.csv", grouped=False)
    truths, real = [], Detection.score_run

    def score_run(self, labels, truth, *others, **options):
        truths.append(truth)
        return real(self, labels, truth, *others, **options)

    monkeypatch.setattr(Detection, "score_run", score_run)
    quick_run(truth="truth.csv")
    assert {video: each.group for video, each in truths[-1].items()} == {"v6": "g3", "v7": "g3"}


def test_an_interrupted_run_goes_on_and_no_model_is_trained_twice(trainings, monkeypatch):
    write_labels()
    with monkeypatch.context() as patch:
        patch.setattr(cross_validation.CrossValidation, "_score", lambda *_, **__: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            quick_run(folds=2)
    assert pipeline.status().state_by_run == {"wtalc": "unfinished"}
    with pytest.raises(pipeline.InputError, match="repeat its `pipeline run`"):
        pipeline.export("summary", "wtalc")
    first_fold = Path("workspace/runs/wtalc/folds/1-of-2/checkpoint.safetensors")
    saved = first_fold.stat().st_mtime_ns
    results = (quick_run(folds=2).path / "results.json").read_text()
    assert first_fold.stat().st_mtime_ns == saved
    assert pipeline.status().state_by_run == {"wtalc": "trained"}

    trainings.clear()
    assert (quick_run(folds=2).path / "results.json").read_text() == results
    strict = quick_run(changes={"min_confidence": 1}, folds=2)
    assert not trainings
    assert Detector.load(RunFolder(strict.path).fold(2, 2)).thresholds.min() == 1


def test_a_class_of_one_group_is_never_a_zero_there(capsys):
    write_labels(extra=["v0,rare,7,9,g0"], videos=VIDEOS[:4])
    quick_run(folds=2)
    log = capsys.readouterr().err
    assert "Label them in another group" in log
    assert "Not scored" not in log  # One fold's truth lacks the class, but the pooled truth has it.
    rows = read_rows(pipeline.export("summary").path)
    assert [(row["video"], row["label"], row["status"]) for row in rows if not row["count"]] == [
        ("v0", "rare", "unlearnt"),
        ("v1", "rare", "unlearnt"),
    ]


def test_every_true_span_is_classified_by_its_folds_model(monkeypatch):
    skip_plots(monkeypatch)
    write_labels()
    run = quick_run("timestamp", folds=2)
    assert run.scores.clicks.spans == 8
    assert run.scores.clicks.right == sum(fold.scores.clicks.right for fold in run.folds.folds)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"folds": 1}, "from 2"),
        ({"folds": 5}, "give --folds 4"),
        ({"folds": 2, "method": "uboco"}, "drop --folds"),
        ({"folds": 2, "checkpoint": "spans.csv"}, "trains nothing"),
        ({"folds": 2, "method": "bsnpp", "classes_from": "delu"}, "its results.json"),
        ({"folds": 2, "labels": "one.csv"}, "label actions in training videos of other groups"),
    ],
)
def test_impossible_folds_are_refused_before_any_training(trainings, options, message):
    write_labels()
    write_labels("one.csv", VIDEOS[:2], extra=["v2,,,,g1"])
    with pytest.raises(pipeline.InputError, match=message):
        quick_run(**options)
    assert not trainings


@pytest.mark.parametrize("seed", range(10))
def test_no_fold_is_empty_or_has_all_of_a_class_that_could_be_shared(seed):
    rng = random.Random(seed)
    tags = {f"g{index}": [set()] for index in range(9)}
    for label in "abcdef":
        for group in rng.sample(sorted(tags), 2):
            tags[group][0].add(label)
    folds = deal_folds(tags, 3, seed=0)
    assert all(folds)
    assert sorted(group for fold in folds for group in fold) == sorted(tags)
    has_class = [[any(k in tags[group][0] for group in fold) for fold in folds] for k in "abcdef"]
    assert np.sum(has_class, axis=1).min() == 2
