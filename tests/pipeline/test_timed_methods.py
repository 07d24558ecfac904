"""BSN++, the boundary methods and single timestamps, through the commands."""

import json
import pickle
import re
import shutil
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import pipeline
from pipeline.evaluation.boundaries import tally
from pipeline.storage.runs import RunFolder
from pipeline.training import fitting
from tests.runs import checkpoint_bytes, quick_run, read_rows, skip_plots
from tests.videos import flat, panning, write_video
from tools.seeded import bare_network, seeded_tensors

SMALL_BSN = {"iterations": 40, "map_width": 8, "batch_windows": 4}


@pytest.fixture
def imported():
    """Twelve videos of 15 s at 4 rows a second. Each has `$a$` from 3 to 6 s, then `b` for 2 s."""
    Path("made").mkdir()
    lines = ["video,label,start,end,split"]
    for index in range(12):
        rng, split = np.random.default_rng(index), "train" if index < 9 else "test"
        rows, start = 0.3 * rng.normal(size=(60, 24)), 8 + index % 4
        rows[12:24, :8] += 3
        rows[4 * start : 4 * start + 8, 8:16] += 3
        np.save(f"made/v{index}.npy", rows)
        lines += [f"v{index},$a$,3,6,{split}", f"v{index},b,{start},{start + 2},{split}"]
    Path("made/labels.csv").write_text("\n".join(lines))
    pipeline.import_("made", "mine", 4)


@pytest.mark.usefixtures("imported")
@pytest.mark.slow
def test_proposals_and_their_classes(command):
    run = pipeline.run("bsnpp", settings=SMALL_BSN)
    assert run.scores.proposals.recall_by_budget[100] > 80
    assert run.scores.map_by_iou[0.5] == 100
    for name in ("results.json", "proposals.json"):
        line = f"evaluate --truth made/labels.csv --results {run.path / name} --json"
        _, output, _ = command(f"{line} --metric proposals")
        assert json.loads(output)["AUC"] == run.scores.proposals.auc

    tagger = pipeline.run("wtalc", settings={"iterations": 5})
    names = [f"v{index}" for index in range(12)]
    Path("a.json").write_text(
        json.dumps({"class": ["x", "y"], "results": dict.fromkeys(names, (0.2, 0.5))})
    )
    Path("a.csv").write_text(
        "video,label,score\n" + "\n".join(f"{name}.mp4,y,0.5" for name in names)
    )
    for source in ("a.json", "a.csv"):
        result = pipeline.predict("bsnpp", classes_from=source).found["v9"]
        halved = [each._replace(label="y", score=each.score / 2) for each in result.proposals]
        assert result.ranked == halved
    theirs = json.loads((tagger.path / "results.json").read_text())["videos"]["v9"]["class_scores"]
    again = pipeline.run("bsnpp", settings=SMALL_BSN, classes_from="wtalc")
    ours = json.loads((again.path / "results.json").read_text())["results"]["v9"]
    assert {entry["label"] for entry in ours} == {max(theirs, key=theirs.get)}


@pytest.mark.usefixtures("imported")
@pytest.mark.parametrize(
    ("method", "measure", "figure"),
    [("wtalc", "average mAP", "average_mAP"), ("bsnpp", "AUC", "AUC"), ("sboco", "F1", "F1@0.5")],
)
def test_validation_chooses_by_the_methods_measure(method, measure, figure, monkeypatch):
    """With no test videos, a run scores its val videos, and so repeats the kept one's score."""
    Path("val.csv").write_text(Path("made/labels.csv").read_text().replace("test", "val"))
    scores, real_scorer = [], fitting.checkpoint_scorer

    def spoiling_the_last(detector, data):
        def score(checkpoint):
            scores.append(real_scorer(detector, data)(checkpoint))
            return scores[-1] if len(scores) < 4 else -1

        return score

    monkeypatch.setattr(fitting, "checkpoint_scorer", spoiling_the_last)
    run = quick_run(method, {"iterations": 4, "learning_rate": 0.01}, labels="val.csv")
    assert run.checkpoint.chosen_by == f"{measure} on 3 val videos"
    assert run.checkpoint.iteration < 4
    assert 0 < max(scores[:3]) < 100
    assert run.scores.figures()[figure] == pytest.approx(max(scores[:3]))


@pytest.mark.usefixtures("imported")
def test_uboco_needs_no_labels_and_the_truth_changes_nothing(capsys):
    Path("made/labels.csv").rename("spans.csv")
    plain = pipeline.run("uboco", settings={"iterations": 20})
    scored = pipeline.run("uboco", truth="spans.csv", name="b", settings={"iterations": 20})
    assert (scored.path / "results.json").read_text() == (plain.path / "results.json").read_text()
    assert scored.scores.boundaries.f1 > 95
    assert scored.scores.boundaries.videos == 3
    same = pipeline.evaluate("spans.csv", plain.path / "results.json")
    assert same.boundaries == scored.scores.boundaries
    pipeline.run("uboco", settings={"iterations": 20, "parser": "maxima"})
    assert "its weights serve again" in capsys.readouterr().err


@pytest.mark.parametrize("noise", [0, 1e-4, 0.05])
def test_a_still_video_has_no_boundaries(noise):
    rng = np.random.default_rng(0)
    Path("made").mkdir()
    np.save("made/still.npy", rng.random(300) + noise * rng.normal(size=(200, 300)))
    pipeline.import_("made", "mine", 4)
    pipeline.run("uboco", settings={"iterations": 20})
    assert pipeline.predict("uboco").ranked == {"still": []}


@pytest.mark.usefixtures("tiny")
def test_a_method_gets_rows_that_suit_it_and_displaces_none(command):
    write_video(Path("clips/a.mp4"), flat((200, 0, 0), 60) + flat((0, 0, 200), 60))
    Path("clips/labels.csv").write_text("video,start,end\na,1,2")
    pipeline.extract("clips", features="tiny-rgb")
    assert "stride 16" in command("run bsnpp --set iterations=1")[2]
    assert "stride 6" in command("run uboco --features tiny-rgb --set iterations=2")[2]
    (boundary,) = pipeline.predict("uboco").shortlist["a.mp4"]
    assert boundary.start_seconds == pytest.approx(2.4, abs=0.15)
    assert boundary.end_seconds == boundary.start_seconds
    assert len(pipeline.Workspace().features("a.mp4").values) == 8
    fresh = "run bsnpp --videos clips --features tiny-rgb --workspace w --set iterations=1"
    assert "stride 4" in command(fresh)[2]


def test_the_official_evaluators_cases():
    assert tally([[2, 2.75]], [1.625, 2.25], 0.5) == (1, 2, 2)
    truth = {"a": [[2, 2.75]], "b": [[1], [5, 8]], "c": [[3, 6, 9], [3]], "d": [[4]], "e": [[]]}
    videos = {
        name: {
            "video_duration": np.float64(10),
            "f1_consis_avg": 0.29 if name == "d" else 0.3,
            "substages_timestamps": annotators,
            "fps": 30,
        }
        for name, annotators in truth.items()
    }
    Path("truth.pkl").write_bytes(pickle.dumps(videos))
    Path("found.pkl").write_bytes(pickle.dumps({"a": [1.625, 2.25], "b": [5.5, 8, 11], "z": [1]}))
    scores = pipeline.evaluate("truth.pkl", "found.pkl").boundaries
    assert scores.protocol == "gebd"
    assert len(scores.tally_by_tolerance) == 10
    assert scores.tally_by_tolerance[0.05] == (3, 7, 4)
    assert scores.f1 == pytest.approx(600 / 11)


def test_thumos14s_recall_is_its_literal_form():
    """Spans are in frames, at 10 a second. The video `c` has no proposals, and does not count."""
    rng = np.random.default_rng(0)
    truth = {video: np.sort(rng.integers(0, 90, (6, 2))).tolist() for video in "ab"}
    proposals = {video: np.sort(rng.integers(0, 90, (150, 2))).tolist() for video in "ab"}
    proposals["b"] = proposals["b"][:70]
    rows = ["video,label,start,end"]
    for video, spans in (truth | {"c": [[1, 2]]}).items():
        rows += [f"{video},x,{start / 10},{end / 10}" for start, end in spans]
    Path("truth.csv").write_text("\n".join(rows))
    results = {}
    for video, spans in proposals.items():
        results[video] = [
            {"segment": [start / 10, end / 10], "score": -rank}
            for rank, (start, end) in enumerate(spans)
        ]
    Path("found.json").write_text(json.dumps({"results": results}))

    def iou(first, second):
        shared = max(min(first[1], second[1]) - max(first[0], second[0]) + 1, 0)
        return shared / (max(first + second) - min(first + second) + 1)

    def recall(share):
        best_ious = []
        for video, spans in truth.items():
            kept = proposals[video][: int(len(proposals[video]) * share)]
            best_ious += [max((iou(span, other) for other in kept), default=0) for span in spans]
        return 100 * np.mean(np.array(best_ious)[:, None] >= np.linspace(0.5, 1, 11))

    shares = np.arange(1, 201) / 200
    expected = np.interp([50, 100], shares * 110, [recall(share) for share in shares])
    options = {"metric": "proposals", "protocol": "thumos14"}
    scores = pipeline.evaluate("truth.csv", "found.json", fps=10, **options).proposals
    assert [scores.recall_by_budget[budget] for budget in (50, 100)] == pytest.approx(expected)
    with pytest.raises(pipeline.InputError, match="give --fps"):
        pipeline.evaluate("truth.csv", "found.json", **options)


@pytest.mark.usefixtures("imported")
@pytest.mark.slow
def test_clicks_become_extents_and_spans_never_reach_training(monkeypatch):
    pipeline.labels(out="points.csv", clicks="ts")
    options = {"settings": {"iterations": 200, "updates": 20}}
    run = pipeline.run("timestamp", labels="points.csv", truth="made/labels.csv", **options)
    before, after = run.scores.clicks.plateau_ious
    assert after > before + 0.1
    assert run.scores.clicks.right == 6
    assert run.scores.map_by_iou[0.5] == 100
    skip_plots(monkeypatch)
    from_spans = pipeline.run("timestamp", name="b", **options)
    assert checkpoint_bytes(from_spans) == checkpoint_bytes(run)

    extents = read_rows(run.path / "extents.csv")
    assert [row["video"] for row in extents] == [f"v{index // 2}" for index in range(18)]
    from_extents = quick_run("bsnpp", labels=run.path / "extents.csv", truth="made/labels.csv")
    assert list(from_extents.thresholds) == ["$a$", "b"]
    assert from_extents.detection.videos == 3
    assert "$a$" in [*ElementTree.parse(run.path / "plateaus.svg").getroot().itertext()]


@pytest.mark.usefixtures("imported")
def test_clicks_of_a_single_class_do_not_give_the_whole_video(monkeypatch):
    skip_plots(monkeypatch)
    Path("one.csv").write_text(re.sub(r",(\$a\$|b),", ",c,", Path("made/labels.csv").read_text()))
    scores = pipeline.run("timestamp", labels="one.csv", settings={"iterations": 100}).scores
    before, after = scores.clicks.plateau_ious
    assert after > before
    assert scores.shortlist.recall > 80


@pytest.mark.parametrize("stream", ["bninception-flow", "bninception-rgb"])
@pytest.mark.slow
def test_a_fine_tuned_backbone_travels_with_its_run(stream, monkeypatch):
    skip_plots(monkeypatch)
    start = seeded_tensors(bare_network(stream))
    torch.save(start, "w.pt")
    for seed in range(2):
        write_video(Path(f"clips/{seed}.mp4"), panning(10, 32, 32, seed))
    Path("clips/labels.csv").write_text(
        "video,label,time,split\n0,a,0.1,train\n0,b,0.3,train\n1,a,0.1,test"
    )
    settings = {
        "fine_tune": True,
        "epochs": 2,
        "updates": 1,
        "actions_at_once": 1,
        "curriculum_share": 1,
    }
    run = pipeline.run(
        "timestamp", videos="clips", features=stream, weights={stream: "w.pt"}, settings=settings
    )
    tuned = load_file(run.path / "backbone.safetensors")
    moved = {name for name in start if not torch.equal(start[name], tuned[name])}
    assert {name.split(".")[0] for name in moved if "_bn." in name} == {"conv1_7x7_s2_bn"}
    assert "inception_5b_1x1.weight" in moved
    Path("w.pt").unlink()
    smoother = pipeline.run(
        "timestamp", name="b", features=stream, settings=settings | {"smoothing_seconds": 2}
    )
    reused = (smoother.path / "backbone.safetensors").read_bytes()  # Training would need w.pt.
    assert reused == (run.path / "backbone.safetensors").read_bytes()
    there = pipeline.predict(shutil.move(run.path, "copied"), "clips", workspace="elsewhere")
    here = json.loads(Path("copied/results.json").read_text())["videos"]["1.mp4"]["class_scores"]
    assert there.found["1.mp4"].class_scores == here
    assert pipeline.load("copied").detect("clips/1.mp4").class_scores == here


@pytest.mark.usefixtures("imported")
@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run bsnpp --labels tags.csv", "holds tags, and this method learns from spans"),
        ("run timestamp --labels tags.csv", "columns video,label,time"),
        ("run timestamp --labels late.csv", "if they are not seconds, give their unit"),
        ("run sboco --labels later.csv", "if they are not seconds, give their unit"),
        ("run timestamp --preset beoid", "--set fine_tune=false"),
        ("run bsnpp --set window_steps=30", "multiple of 4"),
        ("run uboco --set min_confidence=auto", "for uboco it must be a valid number"),
        ("run bsnpp --set iterations=many", "must be a valid integer or 'auto'"),
        ("run delu --set pool_rows=2", "for delu it must be odd"),
        ("run delu --classes-from tags.csv", "drop it"),
        ("run uboco --protocol delu", "does not score boundaries"),
        (
            "run delu --config a.toml",
            "a.toml: there is no delu setting 'dropot' (did you mean 'dropout'",
        ),
        ("run wtalc --config tags.csv", "is not TOML"),
    ],
)
def test_bad_input(command, line, message):
    Path("tags.csv").write_text("video,label\nv0,a")
    Path("late.csv").write_text("video,label,time\nv0,a,3000")
    Path("later.csv").write_text("video,time\nv0,3000")
    Path("a.toml").write_text("iterations = 2\n[delu]\ndropot = 0.1")
    status, _, messages = command(line)
    assert status == 2
    assert message in messages.splitlines()[-1]


@pytest.mark.usefixtures("imported")
def test_a_runs_summary_has_the_classes_that_it_never_found(monkeypatch):
    skip_plots(monkeypatch)
    pipeline.run("timestamp", settings={"iterations": 2, "min_confidence": 1})
    rows = pipeline.export("summary").path.read_text().splitlines()
    assert rows[1:3] == [f"v10,{label},0,0.0,,,15.0,0.0,,complete," for label in ("$a$", "b")]


@pytest.mark.usefixtures("imported")
def test_the_command_line_overrides_a_settings_file():
    Path("a.toml").write_text(
        'iterations = 9\n[wtalc]\npreset = "thumos14"\ndropout = 0.1\n[delu]\npairs = 0'
    )
    run = pipeline.run("wtalc", config="a.toml", settings={"iterations": 2})
    settings = RunFolder(run.path).card().settings
    assert settings["iterations"] == 2
    assert settings["dropout"] == 0.1
    assert settings["decoding"] == "paper"
    assert settings["pairs"] == 3
