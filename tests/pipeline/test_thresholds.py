"""Thresholds come from videos that a model has not learnt from, and timed scores are calibrated."""

from pathlib import Path

import numpy as np
import pytest

import pipeline
from pipeline.training import fitting, thresholds
from pipeline.training.calibration import Calibration, ClassVerdicts, best_threshold
from pipeline.training.detector import Detector
from pipeline.training.threshold_folds import fold_iterations
from pipeline.training.trainer import Trainer
from tests.runs import checkpoint_bytes, import_collection, quick_run, trained_weights


@pytest.fixture
def trainings(monkeypatch):
    """Grows by each trained model's digest of its data, and the videos that it learnt from."""
    videos_by_digest, real = {}, fitting._train

    def noting(detector, data, *arguments):
        videos_by_digest[detector.card.training_sha256] = {each.video for each in data.training}
        real(detector, data, *arguments)

    monkeypatch.setattr(fitting, "_train", noting)
    return videos_by_digest


def write_tags(*rows):
    Path("tags.csv").write_text("\n".join(["video,label,group,split", *rows]))


def test_no_model_judges_a_group_or_a_copy_that_it_learnt_from(trainings, monkeypatch):
    import_collection(["train"] * 8)
    np.save("rows/copy.npy", np.load("rows/v0.npy"))
    pipeline.import_("rows", "mine", 4)
    groups = {f"v{index}": f"g{index // 2}" for index in range(8)}
    write_tags(*(f"v{n},{'ab'[n % 2]},g{n // 2},train" for n in range(8)), "copy,a,,train")
    groups["copy"] = "g0"
    was_learnt, real = {}, Detector.detect

    def noting(model, video, features):
        learnt = {groups[each] for each in trainings[model.card.training_sha256]}
        was_learnt[video] = groups[video] in learnt
        return real(model, video, features)

    monkeypatch.setattr(Detector, "detect", noting)
    quick_run(labels="tags.csv")
    assert len(was_learnt) >= 8
    assert not any(was_learnt.values())


def test_the_threshold_models_leave_the_weights_alone(monkeypatch):
    import_collection()
    with_folds = quick_run()
    monkeypatch.setattr(fitting, "threshold_folds", lambda *_: [])
    assert trained_weights(quick_run(name="without")) == trained_weights(with_folds)


def test_enough_validation_videos_need_no_threshold_model(trainings):
    import_collection(["train"] * 4 + ["val"] * 10)
    quick_run()
    assert len(trainings) == 1


@pytest.mark.parametrize(
    ("rows", "named"),
    [
        (["v0,a,,train", "v2,a,,train", "v1,b,,train"], "b"),
        (["v0,a,g,train", "v2,a,g,train", "v1,b,g,train", "v3,b,g,train"], "a, b"),
    ],
    ids=["one video", "one group"],
)
def test_a_class_without_an_honest_threshold_is_named(rows, named, capsys):
    import_collection()
    write_tags(*rows)
    quick_run(labels="tags.csv")
    assert f"The thresholds of {named} come from videos that" in capsys.readouterr().err


def test_an_interrupted_threshold_model_resumes(monkeypatch):
    import_collection()
    straight = quick_run(changes={"iterations": 4}, name="straight")
    steps, real = [], Trainer._step

    def stopping(*arguments):
        steps.append(0)
        if len(steps) == 8:  # the last step of the second threshold model
            raise KeyboardInterrupt
        real(*arguments)

    monkeypatch.setattr("pipeline.training.trainer.SAVE_INTERVAL_SECONDS", 0)
    monkeypatch.setattr("pipeline.training.trainer._TRAINING_PER_SAVING", 0)
    monkeypatch.setattr(Trainer, "_step", stopping)
    with pytest.raises(KeyboardInterrupt):
        quick_run(changes={"iterations": 4})
    assert checkpoint_bytes(quick_run(changes={"iterations": 4})) == checkpoint_bytes(straight)
    assert len(steps) == 9


def test_a_papers_long_schedule_is_not_doubled():
    assert fold_iterations(100_000) <= 10_000


def test_a_loaded_run_lists_the_calibrated_scores(monkeypatch):
    import_collection()
    certain = Calibration(np.array([[0.05, 30], [0.05, 30]]))
    monkeypatch.setattr(thresholds.Calibration, "fit", lambda _: certain)
    quick_run("bsnpp")
    result = pipeline.predict("bsnpp").found["v4"]
    assert min(segment.score for segment in result.shortlist) > 0.99
    assert max(segment.score for segment in result.ranked) < 0.99


def drawn_verdicts(rng, count, power):
    """Draw scores whose chance of being right is the score to this power."""
    scores = rng.random(count)
    is_right = rng.random(count) < scores**power
    return ClassVerdicts(scores, is_right, int(is_right.sum()))


@pytest.mark.parametrize("power", [0.4, 3])
def test_of_the_segments_scored_about_08_about_80_percent_are_right(power):
    rng = np.random.default_rng(0)
    calibration = Calibration.fit([drawn_verdicts(rng, 2000, power)])
    new = drawn_verdicts(rng, 20_000, power)
    is_near = abs(calibration.probabilities(0, new.scores) - 0.8) < 0.05
    assert new.is_right[is_near].mean() == pytest.approx(0.8, abs=0.05)


def test_a_class_without_verdicts_follows_the_others():
    verdicts = [drawn_verdicts(np.random.default_rng(0), count, 4) for count in (500, 0)]
    common, rare = Calibration.fit(verdicts).probabilities(np.arange(2), np.full(2, 0.6))
    assert rare == pytest.approx(common, abs=0.05)


def test_a_calibration_keeps_the_ranking_whatever_the_verdicts():
    scores = np.linspace(0.01, 0.99, 50)
    calibration = Calibration.fit([ClassVerdicts(scores, scores < 0.5, 25)])
    assert (np.diff(calibration.probabilities(0, scores)) > 0).all()


def test_where_the_verdicts_leave_a_gap_the_methods_own_half_stands():
    scores = np.array([0.9] * 50 + [0.001] * 5000)
    calibration = Calibration.fit([ClassVerdicts(scores, scores > 0.5, 50)])
    below, above = calibration.probabilities(0, np.array([0.4, 0.6]))
    assert below < 0.5 < above


def test_two_nearly_missed_events_do_not_let_in_a_new_kind_of_idle_time():
    idle = np.random.default_rng(0).uniform(0.01, 0.12, 1000)
    scores = np.concatenate([[0.75] * 34, [0.15, 0.2], idle])
    verdicts = [ClassVerdicts(scores, np.arange(len(scores)) < 36, 36)]
    calibration = Calibration.fit(verdicts)
    new_idle, new_event = calibration.probabilities(0, np.array([0.25, 0.5]))
    assert new_idle < best_threshold(calibration, verdicts) < new_event


def test_events_that_no_segment_matches_lower_the_threshold():
    identity, scores = Calibration(np.array([[1.0, 0]])), np.full(10, 0.9)
    found_all, found_few = ([ClassVerdicts(scores, scores > 0, count)] for count in (10, 80))
    assert best_threshold(identity, found_all) == pytest.approx(0.45)
    assert best_threshold(identity, found_few) == pytest.approx(0.1)
