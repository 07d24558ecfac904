"""Each method takes from each video what it can use, and learns nothing from unwatched time."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

import pipeline
from models.methods import METHODS
from pipeline.annotations.annotation import Point, Span, VideoAnnotation
from pipeline.annotations.reading import read_annotations
from pipeline.core.segments import WHOLE_VIDEO, union
from pipeline.extraction.collection import FeatureCollection
from pipeline.storage.runs import RunFolder
from pipeline.training import fine_tuning, tag_thresholds, thresholds
from pipeline.training.data import TrainingData
from pipeline.training.extents import Extent, Extents
from pipeline.training.settings import choose_settings
from pipeline.training.supervision import LabelSelector
from tests.runs import import_collection, quick_run, read_rows, skip_plots, trained_weights
from tests.videos import flat, panning, write_video

# A method that learns from any mix of labels is given some unwatched time, as context.
SUPERVISED = [
    name
    for name in METHODS
    if choose_settings(name, None, {}).learns_from not in ("any", "nothing")
]
HEADER = "video,label,start,end,time,verdict,split"


@pytest.fixture(autouse=True)
def no_plot(monkeypatch):
    skip_plots(monkeypatch)


def write_labels(*rows, path="mixed.csv"):
    Path(path).write_text("\n".join([HEADER, *rows]))


def spans_of(videos, split):
    """Return the rows for the true spans of some of `import_collection`'s videos."""
    return [f"v{index},{'ab'[index % 2]},3,6,,,{split}" for index in videos]


def overwrite(seconds_by_video):
    """Import the collection anew, with other features in each video's (start, end) stretches."""
    for video, stretches in seconds_by_video.items():
        rows = np.load(f"rows/{video}.npy")
        for start, end in stretches:
            rows[int(4 * start) : int(np.ceil(4 * end))] *= -7
        np.save(f"rows/{video}.npy", rows)
    shutil.rmtree("workspace")
    pipeline.import_("rows", "mine", 4)


def learnt(run):
    """Return a run's weights, its thresholds, and the iteration of its checkpoint."""
    tensors = load_file(run.path / "checkpoint.safetensors")
    return {name: values.tobytes() for name, values in tensors.items()}


@pytest.mark.parametrize("method", SUPERVISED)
def test_the_features_of_unwatched_time_change_nothing(method):
    import_collection(["train"] * 4 + ["val"] * 2 + ["test"])
    write_labels(
        *spans_of(range(4), "train"),
        *spans_of([4, 5], "val"),
        *spans_of([6], "test"),
        *["v0,?,7.1,", "v1,?,0,1.4", "v1,?,7,8", "v2,?,0,", "v2,b,7,9,,rejected", "v4,?,6.9,"],
    )
    before = learnt(quick_run(method, labels="mixed.csv"))
    unwatched = {"v0": [(7.1, 10)], "v1": [(0, 1.4), (7, 8)], "v2": [(0, 3), (6, 7), (9, 10)]}
    overwrite(unwatched | {"v4": [(6.9, 10)]})
    assert learnt(quick_run(method, labels="mixed.csv")) == before
    overwrite({"v0": [(6.75, 7)]})  # the last row that was watched
    assert learnt(quick_run(method, labels="mixed.csv")) != before


def test_clicked_and_tagged_videos_are_no_background_for_a_method_of_spans(capsys):
    import_collection()
    spans = [*spans_of([0, 1], "train"), *spans_of([4, 5], "test")]
    write_labels(*spans, path="spans.csv")
    write_labels(*spans, "v2,a,,,4,,train", "v3,b,,,,,train")
    alone = quick_run("bsnpp", name="alone")
    mixed = quick_run("bsnpp", labels="mixed.csv")
    assert learnt(mixed) == learnt(alone)
    assert "has a span, so it leaves out 2 training videos: v2, v3" in capsys.readouterr().err
    assert [row["video"] for row in read_rows(mixed.path / "videos.csv")] == [
        "v2",
        "v3",
        "v4",
        "v5",
    ]
    assert mixed.detection.videos == 2


def test_a_method_of_clicks_learns_from_points_and_from_spans(capsys):
    import_collection()
    write_labels("v0,a,3,6,,,train", "v1,b,,,4,,train", "v2,a,,,,,train", *spans_of([4], "test"))
    run = quick_run("timestamp", labels="mixed.csv")
    assert [row["video"] for row in read_rows(run.path / "extents.csv")] == ["v0", "v1"]
    assert "leaves out 1 training video: v2" in capsys.readouterr().err


def test_a_video_with_only_a_question_mark_is_like_an_unlisted_one():
    import_collection()
    labelled = [*spans_of(range(3), "train"), *spans_of([4], "test")]
    write_labels(*labelled, path="unlisted.csv")
    write_labels(*labelled, "v3,?,,,,,train", "v5,?,,,,,test")
    unlisted = quick_run(labels="unlisted.csv", name="unlisted")
    marked = quick_run(labels="mixed.csv")
    for name in ("checkpoint.safetensors", "metrics.json", "results.json"):
        assert (marked.path / name).read_bytes() == (unlisted.path / name).read_bytes()


def test_extents_have_times_in_the_whole_video_and_keep_the_rest_unwatched():
    import_collection()
    write_labels("v0,a,,,7,,train", "v0,?,0,4", "v0,?,9,", "v1,b,,,4,,train", "v2,,2,8,,,train")
    path = quick_run("timestamp", labels="mixed.csv").path / "extents.csv"
    extents = read_annotations(path)
    (span,) = extents["v0"].spans
    assert span.click_seconds == 7
    assert 4 <= span.start_seconds < 7 < span.end_seconds <= 9
    assert extents["v0"].watched == ((4, 9),)
    assert extents["v1"].watched == WHOLE_VIDEO
    assert extents["v2"].watched == ((2, 8),)


@pytest.mark.parametrize("method", ["wtalc", "bsnpp"])
def test_a_rejection_among_several_classes_sets_only_its_threshold(method, capsys):
    import_collection()
    write_labels(*spans_of([0, 1], "train"), path="spans.csv")
    write_labels(*spans_of([0, 1], "train"), "v2,a,1,8,,rejected,train")
    judged, real_judge = [], thresholds.judge_examples
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            thresholds,
            "judge_examples",
            lambda *given: judged.append(real_judge(*given)) or judged[-1],
        )
        without = quick_run(method, {"iterations": 10}, name="without")
        rejecting = quick_run(method, {"iterations": 10}, labels="mixed.csv")
    assert trained_weights(rejecting) == trained_weights(without)
    (added,) = [example for example in judged[1] if example not in judged[0]]
    assert [rejection.label for rejection in added.truth.rejections] == ["a"]
    assert added.truth.known_time("b") == ()
    assert "a" in added.classes
    assert "leaves 1 rejection out of training" in capsys.readouterr().err


def test_a_change_of_the_watched_time_trains_again():
    import_collection()
    digests = set()
    for rows in ([], ["v0,?,8,"], ["v0,?,9,"], ["v2,a,1,8,,rejected,train"]):
        write_labels(*spans_of([0, 1], "train"), *rows)
        digests.add(RunFolder(quick_run(labels="mixed.csv").path).card().training_sha256)
    assert len(digests) == 4


@pytest.mark.parametrize(
    ("method", "rows"),
    [
        ("wtalc", ["v0,a,,,,,train", "v0,?,0,"]),
        ("timestamp", ["v0,a,,,4,,train", "v0,?,2,"]),
        ("sboco", ["v0,a,3,6,,,train", "v0,?,0,"]),
        ("bsnpp", ["v0,a,3,6,,,train", "v0,?,0,", "v1,,,,,,train"]),
        ("wtalc", ["v0,a,3,6,,,train", "v0,?,0,", "v1,,,,,,train"]),
        ("timestamp", ["v0,a,3,3.5,,,train", "v0,?,0,"]),  # too short, as only its rows show
    ],
)
def test_with_nothing_usable_one_line_says_what_to_label(command, method, rows):
    import_collection()
    write_labels(*rows)
    status, _, messages = command(f"run {method} --labels mixed.csv")
    assert status == 2
    assert "label every action" in messages.splitlines()[-1]


PARTLY = VideoAnnotation("v0", spans=(Span("a", 3, 6, 2.5),), watched=union([(0, 1), (3, 8)]))
REJECTING = VideoAnnotation("v0", rejections=(Span("a", 2, 6), Span("b", 4, 8)), watched=())
TAGGED = VideoAnnotation("v0", frozenset("b"), spans=(Span("a", 3, 6),), empty=union([(6, 8)]))
CLICKED = VideoAnnotation("v0", points=(Point("a", 2), Point("b", 9)), watched=union([(0, 5)]))


def examples_of(annotation, supervision, classes="ab"):
    import_collection(["train"])
    workspace = pipeline.Workspace()
    features = FeatureCollection.of_imported(workspace, workspace.imported())
    examples = LabelSelector(supervision, classes).examples(annotation, features)
    return examples, TrainingData(features, tuple(classes), examples)


@pytest.mark.parametrize(
    ("annotation", "supervision", "classes", "expected"),
    [
        (PARTLY, "spans", "ab", [(((0, 4),), ""), (((12, 32),), "a")]),
        (PARTLY, "tags", "ab", [(((0, 4), (12, 32)), "a")]),
        (REJECTING, "spans", "a", [(((8, 24),), "")]),
        (REJECTING, "spans", "ab", [(((16, 24),), "")]),
        (REJECTING, "tags", "abc", []),
        (TAGGED, "spans", "ab", [(((12, 32),), "a")]),
        (TAGGED, "tags", "ab", [((), "ab")]),
        (CLICKED, "spans", "ab", []),
        (CLICKED, "points", "ab", [(((0, 20),), "a")]),
        (CLICKED, "tags", "ab", [(((0, 20),), "a")]),
        (replace(PARTLY, spans=(), watched=union([(1, 1.6)])), "spans", "ab", []),  # a scrap
    ],
)
def test_the_rows_and_tags_that_a_video_gives(annotation, supervision, classes, expected):
    examples, _ = examples_of(annotation, supervision, classes)
    assert [(example.row_ranges, "".join(example.tags)) for example in examples] == expected


def test_a_click_that_misses_its_span_stays_in_the_spans_stretch():
    examples, _ = examples_of(PARTLY, "points")
    assert [example.spans for example in examples] == [(), ((3, 3, "a"),)]


def test_the_cut_edge_of_a_stretch_is_no_boundary():
    examples, data = examples_of(PARTLY, "boundaries")
    labels = [example.timed_labels(data.classes, data.open(example)) for example in examples]
    assert [each.boundaries[0].tolist() for each in labels] == [[], [12]]
    assert [each.cut_rows for each in labels] == [(4,), (0, 20)]


def test_the_data_set_marks_the_watched_rows():
    import_collection()
    write_labels(*spans_of([0, 1], "train"), "v0,?,7.1,", "v2,?,,,,,train")
    data = pipeline.FeatureDataset(labels="mixed.csv")
    batch = data.collate(list(data))
    assert batch["videos"] == ["v0", "v1"]
    assert batch["watched"][0].tolist() == [True] * 28 + [False] * 12
    assert batch["watched"][1].all()


@pytest.mark.usefixtures("tiny")
@pytest.mark.parametrize("stream", ["tiny-rgb", "tiny-flow"])
def test_fine_tuning_sees_no_picture_of_unwatched_time(stream):
    """The first and the last 8 of 32 frames move and are bright. Those between are black."""
    frames = [*panning(8, 16, 16), *flat((0, 0, 0), 16, 16, 16), *panning(8, 16, 16)]
    write_video(Path("clips/v0.mp4"), frames)
    pipeline.extract("clips", features=stream, stride=4)
    workspace = pipeline.Workspace()
    recipes, sha256_by_name = workspace.recipes_and_videos(stream)
    features = FeatureCollection(workspace, stream, tuple(recipes), dict(sha256_by_name), {})
    annotation = VideoAnnotation("v0.mp4", watched=union([(8 / 25, 24 / 25)]))
    (example,) = LabelSelector("points", "a").examples(annotation, features)
    data = TrainingData(features, ("a",), [example])
    path, folder = Path("clips/v0.mp4"), RunFolder(Path("run"))
    pictures = fine_tuning._pictures(data, example, path, recipes[0], folder, "cpu")[:].float()
    assert len(pictures) == 16
    assert pictures.max() - pictures.min() < 8


@pytest.mark.parametrize("method", ["bsnpp", "timestamp", "sboco"])
def test_a_val_video_that_the_method_cannot_use_does_not_displace_the_others(method):
    import_collection()
    write_labels(*spans_of(range(3), "train"), *spans_of([3, 4], "val"), "v5,b,,,,,val")
    scores = quick_run(method, labels="mixed.csv").scores
    assert scores.as_json()["videos"] >= 2


def test_tags_alone_give_no_score_of_boundaries():
    import_collection()
    write_labels(*spans_of(range(4), "train"), "v4,a,,,,,test")
    assert quick_run("sboco", labels="mixed.csv").scores.boundaries is None


def test_a_click_in_time_that_the_truth_has_not_watched_is_not_scored():
    write_labels("v0,a,3,6,,,train", "v0,?,7,")
    truth = read_annotations(Path("mixed.csv"))
    extents = [Extent("a", time, np.array([[time - 1, time + 2]])) for time in (4, 50)]
    assert Extents({"v0": extents}, {}, ()).mean_ious(truth) == (1, 1)


def test_the_parts_of_a_video_do_not_each_hold_all_its_times(monkeypatch):
    import_collection()
    write_labels(*spans_of(range(4), "train"), "v0,?,1,2", "v0,?,7,8")
    opened, open_part = [], TrainingData.open
    monkeypatch.setattr(
        TrainingData, "open", lambda *arguments: opened.append(open_part(*arguments)) or opened[-1]
    )
    quick_run("bsnpp", labels="mixed.csv")
    assert len({id(excerpt._video) for excerpt in opened}) == 4


def test_a_rejection_in_a_val_video_helps_to_set_its_threshold(monkeypatch):
    import_collection(["train"] * 4 + ["val"] * 11)
    rejection = "v14,a,7,9,,rejected,val"
    write_labels(*spans_of(range(4), "train"), *spans_of(range(4, 14), "val"), rejection)
    judged = set()
    monkeypatch.setattr(
        tag_thresholds,
        "_seconds",
        lambda label, examples: judged.update((each.truth.video, label) for each in examples) or 1,
    )
    quick_run(labels="mixed.csv")
    assert ("v14", "a") in judged
