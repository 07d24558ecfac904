"""A run's folder holds one whole run, whatever becomes of the command that would replace it."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import pipeline
from pipeline.outputs.report import of_run
from pipeline.storage.runs import RunFolder, find_run
from pipeline.training import experiment, trainer
from tests.releases.projects import STORED_WTALC_SETTINGS, unpack_release
from tests.runs import import_collection, quick_run, trained_weights

RUNS = Path("workspace/runs")
OTHER = {"dropout": 0.1}


@pytest.fixture
def good_run():
    import_collection()
    return quick_run()


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def run_names():
    return sorted(path.name for path in RUNS.iterdir())


def interrupt(target, name, changes=None, calls=0, **options):
    """Start a run that saves at every iteration, and press Ctrl-C at a call of `target.name`."""
    real, turns = getattr(target, name), iter(range(1000))

    def stopping(*arguments):
        if next(turns) == calls:
            raise KeyboardInterrupt
        return real(*arguments)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(trainer, "SAVE_INTERVAL_SECONDS", 0)
        patch.setattr(trainer, "_TRAINING_PER_SAVING", 0)
        patch.setattr(target, name, stopping)
        quick_run(changes=changes, **options)


def test_a_failed_training_changes_nothing(good_run):
    before = contents(good_run.path)
    with pytest.raises(pipeline.InputError, match="overflowed"):
        quick_run(changes={"learning_rate": 1e30})
    assert contents(good_run.path) == before
    assert run_names() == ["wtalc"]


@pytest.mark.parametrize(
    ("target", "name", "calls", "message"),
    [
        (trainer.Trainer, "_step", 2, "Resuming at iteration 2"),
        (experiment.Experiment, "_score", 0, "already trained"),
        (of_run, "save_report", 0, "already trained"),
    ],
    ids=["training", "scoring", "reporting"],
)
def test_an_interrupted_run_leaves_the_good_one_and_then_resumes(
    good_run, target, name, calls, message, capsys
):
    before, straight = contents(good_run.path), quick_run(changes=OTHER, name="straight")
    RunFolder(good_run.path).mark_as_latest()
    interrupt(target, name, OTHER, calls)
    assert contents(good_run.path) == before
    assert find_run(None, RUNS).path == good_run.path
    capsys.readouterr()
    resumed = quick_run(changes=OTHER)
    assert message in capsys.readouterr().err
    assert trained_weights(resumed) == trained_weights(straight)
    assert run_names() == ["straight", "wtalc", "wtalc.1"]
    assert contents(RUNS / "wtalc.1") == before
    assert json.loads((resumed.path / "report.json").read_text())["run"] == "wtalc"


def test_an_interrupted_first_run_resumes_with_another_decoding(capsys):
    import_collection()
    interrupt(trainer.Trainer, "_step", calls=2)
    assert RunFolder(RUNS / "wtalc").training_state.exists()  # where format version 1 has it
    quick_run(changes={"decoding": "paper"})
    assert "Resuming at iteration 2" in capsys.readouterr().err
    assert run_names() == ["wtalc"]


def test_a_kill_between_the_two_renames_leaves_a_run_of_that_name(good_run, capsys):
    interrupt(experiment, "take_name", OTHER)
    RunFolder(good_run.path).set_aside()
    assert find_run("wtalc", RUNS).card().settings["dropout"] == 0.1
    quick_run(changes=OTHER)
    assert "already trained" in capsys.readouterr().err
    assert run_names() == ["wtalc", "wtalc.1"]


def test_a_users_files_stay_with_the_run_that_they_are_about(good_run):
    (good_run.path / "notes.txt").write_text("mine")
    quick_run()
    quick_run(changes=OTHER)
    assert (RUNS / "wtalc.1/notes.txt").read_text() == "mine"


@pytest.mark.parametrize("name", ["predictions.csv", "videos.csv"])
def test_an_edited_table_is_kept_when_a_run_is_scored_again(good_run, name):
    written = (good_run.path / name).read_text()
    (good_run.path / name).write_text(written + "edited\n")
    quick_run()
    assert (good_run.path / name.replace(".", ".kept-1.")).read_text().endswith("edited\n")
    assert (good_run.path / name).read_text() == written


def test_of_a_stored_run_only_an_edited_table_is_kept_twice():
    unpack_release()
    with (RUNS / "wtalc/predictions.csv").open("a") as file:
        file.write("edited\n")
    pipeline.run("wtalc", labels="rows/labels.csv", settings=STORED_WTALC_SETTINGS)
    assert [path.name for path in RUNS.glob("wtalc/*.kept-*")] == ["predictions.kept-1.csv"]


def test_a_runs_summary_has_its_failed_videos_but_none_that_it_trained_on():
    import_collection()
    for video in ("v0", "v5"):
        np.save(f"rows/{video}.npy", np.full((40, 8), np.nan))
    shutil.rmtree("workspace")  # or the videos would keep their earlier features
    pipeline.import_("rows", "mine", 4)
    quick_run()
    rows = pipeline.export("summary").path.read_text().splitlines()[1:]
    assert {row.split(",")[0] for row in rows} == {"v4", "v5"}


def test_no_score_outlasts_its_truth(capsys):
    import_collection()
    quick_run(labels="tags.csv", truth="spans.csv", seeds=2)
    run = quick_run(labels="tags.csv")
    assert "repeat it with --truth" in capsys.readouterr().err
    assert "mAP" not in json.loads((run.path / "metrics.json").read_text())
    assert "Detection mAP" not in (run.path / "report.html").read_text()
    assert not (run.path / "seeds.json").exists()


def test_an_interrupted_command_leaves_no_spread_of_an_earlier_protocol():
    import_collection()
    run = quick_run(seeds=2)
    interrupt(experiment.Experiment, "_score", calls=1, seeds=2, protocol="activitynet")
    assert not (run.path / "seeds.json").exists()


def test_nothing_is_left_of_a_run_whose_checkpoint_was_deleted():
    import_collection()
    (quick_run("bsnpp", name="run").path / "checkpoint.safetensors").unlink()
    run = quick_run("uboco", {"encoder": False}, name="run")
    assert not {"proposals.json", "losses.csv"} & contents(run.path).keys()


@pytest.mark.parametrize(("asked", "of_recall"), [("thumos14", "thumos14"), ("delu", "listed")])
def test_each_figure_names_the_protocol_that_produced_it(asked, of_recall):
    import_collection()
    run = quick_run("bsnpp", protocol=asked, fps=25, seeds=2)
    metrics = json.loads((run.path / "metrics.json").read_text())
    seeds = json.loads((run.path / "seeds.json").read_text())
    assert metrics["protocol"] == asked
    for key, metric, protocol in (("mAP", "detection", asked), ("AR", "proposals", of_recall)):
        scores = pipeline.evaluate(
            "spans.csv",
            run.path / "results.json",
            metric=metric,
            protocol=protocol,
            fps=25,
            rows_per_second=4,
        )
        assert metrics[key] == scores.as_json()[key]
        assert metrics["protocols"][key] == protocol
    assert seeds["AR@100"]["protocol"] == of_recall
    assert f"{seeds['average_mAP']['std']:.2f}, protocol {asked}" in str(run)


def test_a_copied_project_has_the_same_latest_run(good_run):
    quick_run(name="later")
    shutil.copytree("workspace", "copied", copy_function=shutil.copy)
    os.utime("copied/runs/later/metrics.json", (0, 0))
    assert find_run(None, Path("copied/runs")).name == "later"
