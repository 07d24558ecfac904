"""Settings that follow training never cause it, and have no say in the weights."""

import pytest
from safetensors.numpy import load_file

import pipeline
from models.contract import Settings
from models.methods import METHODS
from pipeline.training import fitting
from pipeline.training.trainer import Trainer
from tests.releases.projects import STORED_WTALC_SETTINGS, unpack_release
from tests.runs import import_collection, quick_run, skip_plots, trained_weights

WITH_VALIDATION = ("train",) * 4 + ("val",) * 2 + ("test",)
OTHER_VALUES = {
    "min_confidence": 0.9,
    "decoding": "paper",
    "smoothing_rows": 9,
    "sub_row_bounds": True,
    "class_threshold": 0.6,
    "thresholds": 3,
    "threshold_drop": 0.1,
    "min_rows": 30,
    "smoothing_seconds": 3.0,
    "fusion_root": False,
    "soft_nms": "none",
    "nms_sigma": 0.1,
    "min_proposals": 2,
    "labels_per_proposal": 2,
    "min_gap_steps": 9.0,
    "min_change": 5.0,
    "parser": "maxima",
    "min_contrast": 0.9,
    "min_share_of_best": 0.9,
    "peak_steps": 9,
    "min_score": 0.002,
    "max_candidates": 9,
    "max_segments": 9,
    "cap_rows": 30,
    "contrast_power": 3.0,
    "voting_iou": 0.3,
}


@pytest.fixture(autouse=True)
def no_plot(monkeypatch):
    skip_plots(monkeypatch)


def other_values(method):
    return {key: OTHER_VALUES[key] for key in METHODS[method].settings_type.after_training}


def forbid_training(monkeypatch):
    monkeypatch.setattr(Trainer, "train", lambda *_: pytest.fail("it trained again"))


@pytest.mark.parametrize("method", METHODS)
def test_reused_weights_are_those_that_training_would_give(method, monkeypatch):
    import_collection(WITH_VALIDATION)
    weights = trained_weights(quick_run(method))
    with monkeypatch.context() as patch:
        patch.setattr(fitting, "reusable_run", lambda *_: None)
        afresh = quick_run(method, other_values(method), name="afresh")
    assert trained_weights(afresh) == weights
    forbid_training(monkeypatch)
    reused = quick_run(method, other_values(method))
    for name in ("checkpoint.safetensors", "metrics.json", "losses.csv"):
        assert (reused.path / name).read_bytes() == (afresh.path / name).read_bytes()


@pytest.mark.parametrize("method", METHODS)
def test_the_declared_settings_are_those_that_only_prediction_reads(method, monkeypatch):
    import_collection()
    settings_type = METHODS[method].settings_type
    read, read_by_training = set(), set()
    fields = set(settings_type.model_fields)

    def noting(settings, name):
        read.add(name)
        return object.__getattribute__(settings, name)

    def end_of_training(*_):
        if not read_by_training:
            read_by_training.update(read & fields)

    monkeypatch.setattr(Settings, "__getattribute__", noting)
    monkeypatch.setattr(fitting, "set_thresholds", end_of_training)
    quick_run(method)
    quick_run(method, other_values(method))  # these lead prediction down its other branches
    assert settings_type.after_training.isdisjoint(read_by_training)
    assert (read & fields) - read_by_training <= settings_type.after_training


def test_the_choice_of_checkpoint_says_how_it_was_decoded():
    import_collection(WITH_VALIDATION)
    choice = quick_run(changes={"decoding": "paper", "min_confidence": 0.5}).checkpoint
    assert choice.chosen_by == "average mAP on 2 val videos, decoded with decoding=contrast"


def test_every_seed_and_another_name_reuse_the_weights(monkeypatch):
    import_collection()
    quick_run(seeds=2)
    forbid_training(monkeypatch)
    assert len(quick_run(changes={"decoding": "paper"}, seeds=2, name="paper").repeats) == 1


def test_uboco_without_an_encoder_keeps_its_projection(capsys):
    import_collection()
    quick_run("uboco", {"encoder": False})
    quick_run("uboco", {"encoder": False} | other_values("uboco"))
    assert "serve again" in capsys.readouterr().err


def test_a_stored_runs_weights_serve_another_decoding(monkeypatch):
    unpack_release()
    forbid_training(monkeypatch)
    settings = STORED_WTALC_SETTINGS | {"decoding": "paper", "threshold_drop": 0.3}
    stored = load_file("workspace/runs/wtalc/checkpoint.safetensors")
    run = pipeline.run("wtalc", labels="rows/labels.csv", settings=settings)
    del stored["thresholds"]
    assert trained_weights(run) == {name: values.tobytes() for name, values in stored.items()}
