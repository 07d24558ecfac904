"""Selection, seeds, thresholds and long videos, on imported features."""

import json
import shutil
import weakref
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode

import pipeline
from models import windows
from models.methods import METHODS
from pipeline.annotations.reading import read_for_run
from pipeline.training import detector, fitting, tag_thresholds
from pipeline.training.detector import ProjectedRows
from pipeline.training.settings import choose_settings
from tests.runs import checkpoint_bytes, quick_run, read_rows, skip_plots
from tools.seeded import seeded_tensors

QUICK = {"iterations": 10}
LABELS = ("a", "b", "")


@pytest.fixture
def imported():
    """Import thirty videos of 30 rows at 2 a second. An action takes rows 10 to 18."""
    Path("made").mkdir()
    for index in range(30):
        rows = np.random.default_rng(index).normal(size=(30, 8))
        if LABELS[index % 3]:
            rows[10:18, index % 3 :: 4] += 5
        np.save(f"made/v{index}.npy", rows)
    pipeline.import_("made", "mine", 2, streams=2)
    write_labels("made/labels.csv", ["train"] * 24 + ["test"] * 6)
    write_labels("spans.csv", ["train"] * 24 + ["test"] * 6, (5, 9))


def write_labels(path, splits, span=None):
    """Label the thirty videos with tags or, given a (start, end), with that span."""
    header = ["video", "label"]
    rows = [[f"v{index}", LABELS[index % 3]] for index in range(30)]
    if span:
        header += ["start", "end"]
        for row in rows:
            row += map(str, span) if row[1] else ["", ""]
    if splits:
        header.append("split")
        for row, split in zip(rows, splits, strict=True):
            row.append(split)
    Path(path).write_text("\n".join(",".join(row) for row in (header, *rows)))


def table(name, run="delu"):
    return read_rows(Path("workspace/runs", run, name))


def predicted_videos(run):
    return [row["video"] for row in read_rows(run.path / "videos.csv")]


@pytest.mark.usefixtures("imported")
@pytest.mark.slow
def test_the_short_list_its_uncertainty_and_the_curves(command):
    status, output, messages = command("run delu --truth spans.csv --set iterations=200")
    assert status == 0
    assert "on 6 videos, at IoU 0.5: precision 100.0% (4 of 4), recall 100.0% (4 of 4)" in output
    assert "for being the last" in messages
    for row in table("predictions.csv"):
        assert 0 < float(row["score"]) < 1
        assert 0 < float(row["uncertainty"]) < 1
    videos = sorted(table("videos.csv"), key=lambda row: float(row["uncertainty"]))
    assert [row["segments"] for row in videos] == list("111100")
    losses = table("losses.csv")
    assert len(losses) == 200
    assert "edl" in losses[0]
    assert float(losses[-1]["total"]) < float(losses[0]["total"])
    assert "Nothing found in: " in command("predict delu")[2]

    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    log = events.EventAccumulator("workspace/runs/delu/tensorboard").Reload()
    logged = log.Scalars("loss/total")
    assert logged[-1].value == pytest.approx(float(losses[-1]["total"]), abs=1e-4)


@pytest.mark.usefixtures("imported")
def test_with_tags_alone_it_reports_what_it_can(command):
    _, output, messages = command("run wtalc --set iterations=80")
    assert "Localization cannot be scored" in messages
    assert "by tags: precision 100.0% (4 of 4)" in output
    assert "classification mAP (%) on 6 videos: 100.00" in output


@pytest.mark.parametrize(("span", "measure"), [(None, "tag mAP"), ((5, 9), "average mAP")])
@pytest.mark.usefixtures("imported")
def test_val_rows_choose_and_neither_the_test_rows_nor_the_truth_do(span, measure):
    write_labels("val.csv", ["train"] * 18 + ["val"] * 6 + ["test"] * 6, span)
    before = pipeline.run("wtalc", labels="val.csv", settings=QUICK)
    assert before.checkpoint.chosen_by == f"{measure} on 6 val videos"
    assert before.scores.tags.videos == 6
    assert not before.checkpoint.on_scored_videos
    write_labels("other.csv", ["train"] * 18 + ["val"] * 6 + ["test"] * 6, (0, 1))
    np.save("made/v28.npy", np.ones((9, 8)))
    pipeline.import_("made", "mine", 2, streams=2)
    after = pipeline.run("wtalc", labels="val.csv", truth="other.csv", name="b", settings=QUICK)
    assert checkpoint_bytes(after) == checkpoint_bytes(before)


@pytest.mark.usefixtures("imported")
def test_scores_on_the_videos_that_chose_the_checkpoint_say_so():
    write_labels("val.csv", ["train"] * 24 + ["val"] * 6)
    run = pipeline.run("wtalc", labels="val.csv", settings=QUICK)
    assert "also chose the checkpoint" in str(run)


@pytest.mark.usefixtures("imported")
def test_seeds_give_the_mean_and_spread_of_the_single_runs():
    run = pipeline.run("wtalc", truth="spans.csv", seeds=3, settings=QUICK)
    alone = pipeline.run("wtalc", truth="spans.csv", seed=2, name="alone", settings=QUICK)
    summary = json.loads((run.path / "seeds.json").read_text())
    values = summary["average_mAP"]["values"]
    assert summary["runs"] == {"wtalc": 0, "wtalc-seed1": 1, "wtalc-seed2": 2}
    assert values[2] == alone.scores.average_map
    assert f"{np.mean(values):6.2f} ± {np.std(values, ddof=1):.2f}" in str(run)


@pytest.mark.parametrize("method", ["delu", "wtalc"])
@pytest.mark.usefixtures("imported")
@pytest.mark.slow
def test_rows_read_as_needed_train_alike(method, monkeypatch, capsys):
    options = {"settings": QUICK | {"projection_width": "none", "sequence_rows": 2}}
    whole = pipeline.run(method, **options)
    monkeypatch.setattr(fitting, "MEMORY_BYTES", 5 * 30 * 8 * 4)
    assert checkpoint_bytes(pipeline.run(method, name="lazy", **options)) == checkpoint_bytes(whole)
    assert "Reading 19 videos from the cache" in capsys.readouterr().err


class TensorShapes(TorchFunctionMode):
    """Notes the shape of every tensor that PyTorch makes inside its `with` block."""

    def __init__(self):
        super().__init__()
        self.shapes = set()

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if isinstance(result, torch.Tensor):
            self.shapes.add(result.shape)
        return result


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.usefixtures("imported")
def test_a_long_video_is_never_whole_in_memory(method, monkeypatch):
    """Scores for every row may be held, but not the 8 features of every row, nor anything wider."""
    skip_plots(monkeypatch)
    quick_run(method, {"iterations": 10, "min_confidence": 0})
    Path("long").mkdir()
    np.save("long/day.npy", np.tile(np.load("made/v0.npy"), (40, 1)))  # 1,200 rows, or 600 s
    pipeline.import_("long", "long", 2, streams=2)
    chunks, held_rows, real_read = [], [], ProjectedRows.__getitem__

    def read(video, rows):
        chunk = real_read(video, rows)
        chunks.append(weakref.ref(chunk))
        held_rows.append(sum(len(held()) for held in chunks if held() is not None))
        return chunk

    monkeypatch.setattr(windows, "CHUNK_ROWS", 128)
    monkeypatch.setattr(detector, "HELD_BYTES", 128 * 8 * 4)
    monkeypatch.setattr(ProjectedRows, "__getitem__", read)
    with TensorShapes() as tensors:
        segments = pipeline.predict(method, features="long").ranked["day"]
    assert max(held_rows) < 600
    assert [shape for shape in tensors.shapes if 1200 in shape and shape.numel() >= 1200 * 8] == []
    assert max(segment.end_seconds for segment in segments) > 550


@pytest.mark.usefixtures("imported")
def test_predict_takes_only_features_like_the_runs(command):
    pipeline.run("wtalc", settings=QUICK)
    pipeline.import_("made", "faster", 4, streams=2)
    assert "at 2 rows a second, unlike faster" in command("predict wtalc --features faster")[2]
    assert "`pipeline import`" in command("predict wtalc --videos made")[2]


@pytest.mark.parametrize(("method", "unused"), [("delu", "feat_encoder.0"), ("wtalc", "fc1")])
@pytest.mark.usefixtures("imported")
def test_the_authors_checkpoints_take_the_place_of_training(command, method, unused):
    model = METHODS[method](choose_settings(method, "thumos14", {}), (4, 4), 2)
    tensors = seeded_tensors(getattr(model, "network", model))
    spare = {f"{unused}.weight": torch.zeros(8, 8), f"{unused}.bias": torch.zeros(8)}
    torch.save(tensors | spare, "best.pkl", _use_new_zipfile_serialization=False)
    assert "needs the --preset" in command(f"run {method} --checkpoint best.pkl")[2]
    line = f"run {method} --checkpoint best.pkl --preset thumos14"
    Path("one.csv").write_text("video,label\nv0,a")
    assert "is not the authors'" in command(f"{line} --labels one.csv")[2]
    assert command(line)[0] == 0
    model.load_published(tensors)
    with torch.no_grad():
        rows = torch.from_numpy(pipeline.Workspace().features("v24").values)
        expected = model.eval().predict(rows).class_scores
    result = pipeline.predict(method).found["v24"]
    assert list(result.class_scores.values()) == pytest.approx(expected.tolist())
    assert "untrained here" in command(f"{line} --set decoding=peaks")[2]
    assert pipeline.predict(method).found["v24"].class_scores == result.class_scores


@pytest.mark.parametrize(
    ("subsets", "splits"),
    [
        (["validation", "test"], ["train", "test"]),  # THUMOS14
        (["training", "validation", "testing"], ["train", "test"]),  # ActivityNet
        (["train", "val", "test"], ["train", "val", "test"]),
    ],
)
def test_a_benchmarks_reported_subset_never_chooses(subsets, splits):
    spans = [{"label": "a", "segment": [0, 1]}]
    database = {
        subset: {"subset": subset, "annotations": [] if subset == "testing" else spans}
        for subset in subsets
    }
    Path("truth.json").write_text(json.dumps({"database": database}))
    labels = read_for_run(Path("truth.json"))
    assert [annotation.split for annotation in labels.values() if annotation.tags] == splits


def spoil(video):
    np.save(f"made/{video}.npy", np.full((30, 8), np.nan))
    shutil.rmtree("workspace")  # or the video would keep its earlier features
    pipeline.import_("made", "mine", 2, streams=2)


@pytest.mark.usefixtures("imported")
def test_a_failed_val_video_is_scored_with_the_others():
    write_labels("val.csv", ["train"] * 24 + ["val"] * 6, (5, 9))
    spoil("v27")
    run = pipeline.run("wtalc", labels="val.csv", settings=QUICK)
    assert run.detection.videos == 6
    assert run.checkpoint.on_scored_videos


@pytest.mark.usefixtures("imported")
def test_another_folder_leaves_earlier_failures_standing():
    spoil("v27")
    Path("more").mkdir()
    np.save("more/w.npy", np.ones((30, 8)))
    assert list(pipeline.import_("more", "mine", 2, streams=2).problems) == ["v27"]


@pytest.mark.usefixtures("imported")
def test_every_feature_set_holds_out_the_same_videos():
    write_labels("made/labels.csv", None)
    Path("other").mkdir()
    for path in Path("made").glob("*.npy"):
        np.save(Path("other", path.name), -np.load(path))
    pipeline.import_("other", "other", 2)
    first = quick_run(labels="made/labels.csv", features="mine", name="first")
    second = quick_run(labels="made/labels.csv", features="other", name="second")
    assert len(predicted_videos(first)) == 6
    assert predicted_videos(second) == predicted_videos(first)


@pytest.mark.parametrize("truth", ["spans.csv", "few.csv"])
@pytest.mark.usefixtures("imported")
def test_without_a_split_the_truths_videos_are_held_out(truth):
    write_labels("made/labels.csv", None)
    Path("few.csv").write_text(
        "video,label,start,end\n"
        "v24.mp4,a,5,9\nv25.mp4,b,5,9\nv26.mp4,\nv27.mp4,a,5,9\nv28.mp4,b,5,9\nv29.mp4,"
    )
    run = pipeline.run("wtalc", truth=truth, settings=QUICK)
    assert run.detection.videos == 6
    assert predicted_videos(run) == [f"v{index}" for index in range(24, 30)]


@pytest.mark.usefixtures("imported")
def test_the_best_checkpoint_is_kept_and_val_videos_set_the_thresholds(monkeypatch):
    write_labels("val.csv", ["train"] * 12 + ["val"] * 15 + ["test"] * 3, (5, 9))
    verdict_counts = []

    def counting(label, examples):
        verdict_counts.append(len(examples))
        return 0.2

    monkeypatch.setattr(tag_thresholds, "_class_threshold", counting)
    run = pipeline.run("wtalc", labels="val.csv", settings={"iterations": 50})
    assert verdict_counts == [15, 15]
    assert run.checkpoint.iteration > 5  # the first is the worst
    assert run.scores.average_map > 80


@pytest.mark.parametrize(
    ("method", "preset", "figures"),
    [
        ("delu", "thumos14", (5000, 5e-5, 1e-3, 320)),
        ("delu", "activitynet12", (22_000, 3e-5, 5e-4, 60)),
        ("delu", "co2net-thumos14", (5000, 5e-5, 1e-3, 500)),
        ("wtalc", "thumos14", (100_000, 1e-4, 5e-4, 750)),
        ("wtalc", "thumos14-untrimmednet", (100_000, 1e-5, 5e-4, 1200)),
    ],
)
def test_presets_hold_the_published_schedules(method, preset, figures):
    settings = choose_settings(method, preset, {})
    names = ("iterations", "learning_rate", "weight_decay", "sequence_rows")
    assert tuple(getattr(settings, name) for name in names) == figures


@pytest.mark.parametrize(
    ("video", "message"),
    [
        ({"subset": "test.", "annotations": []}, "did you mean 'test'"),
        ({"subset": "training", "annotation": []}, 'no "annotations"'),
        ({"annotations": [{"label": k, "segment": [0, 1]} for k in "aA"]}, "one spelling"),
    ],
)
def test_slips_in_json_labels_are_named(video, message):
    Path("truth.json").write_text(json.dumps({"database": {"v0": video}}))
    with pytest.raises(pipeline.InputError, match=message):
        read_for_run(Path("truth.json"))


@pytest.mark.usefixtures("imported")
def test_a_benchmark_may_lack_videos_and_prefix_their_names(capsys):
    spans = [{"label": "a", "segment": [0, 1]}]
    database = {n: {"subset": "training", "annotations": spans} for n in ("v_v0", "v1", "gone")}
    Path("truth.json").write_text(json.dumps({"database": database}))
    pipeline.run("wtalc", labels="truth.json", settings=QUICK)
    assert "Training wtalc on 2 videos" in capsys.readouterr().err
