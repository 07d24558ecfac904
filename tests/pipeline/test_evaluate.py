"""Scores have the values that their definitions, and each protocol's rules, give."""

import json
from pathlib import Path

import numpy as np
import pytest

import pipeline
from pipeline.annotations.annotation import Span, VideoAnnotation
from pipeline.core.segments import Segment
from pipeline.evaluation.detection import average_precisions
from pipeline.evaluation.proposals import score_proposals
from pipeline.evaluation.protocols import DEFAULT_IOUS, PROTOCOLS, Rules
from pipeline.evaluation.results import VideoResult, predictions_csv, results_json
from pipeline.evaluation.scores import score_tags


def ranked(*spans, video="v"):
    return [Segment(video, "a", *span, 1 - rank / 10) for rank, span in enumerate(spans)]


def aps(instances, predictions, ious):
    spans = {instance.video: () for instance in instances}
    for video, label, start, end, *_ in instances:
        spans[video] += (Span(label, start, end),)
    truth = {video: VideoAnnotation(video, spans=spans[video]) for video in spans}
    return average_precisions(truth, predictions, Rules(ious=ious))["a"]


def ap(instances, predictions, iou):
    return aps(instances, predictions, [iou])[0]


def test_precision_is_interpolated():
    truth = ranked((0, 10), (20, 30), (40, 50))
    assert ap(truth, ranked((0, 10), (60, 70), (20, 30), (40, 50)), 0.5) == pytest.approx(5 / 6)


def test_an_iou_on_the_threshold_matches():
    assert ap(ranked((0, 10)), ranked((0, 3)), DEFAULT_IOUS[2]) == 1


def test_a_tie_goes_to_the_instance_listed_first():
    predictions = ranked((0, 10), (8, 10))
    assert ap(ranked((0, 2), (8, 10)), predictions, 0.2) == 1
    assert ap(ranked((8, 10), (0, 2)), predictions, 0.2) == 0.5


def test_a_class_without_predictions_scores_nothing():
    assert ap(ranked((0, 1)), [], 0.5) == 0


def literal_iou(first, second):
    starts = first.start_seconds, second.start_seconds
    ends = first.end_seconds, second.end_seconds
    return (min(ends) - max(starts)) / (max(ends) - min(starts))


def literal_ap(truth, predictions, threshold):
    free, precisions, hits = list(truth), [], []
    for rank, predicted in enumerate(sorted(predictions, key=lambda p: -p.score), start=1):
        ious = [
            literal_iou(predicted, true) if true.video == predicted.video else 0 for true in free
        ]
        hits.append(max(ious, default=0) >= threshold)
        if hits[-1]:
            free.pop(np.argmax(ious))
        precisions.append(sum(hits) / rank)
    return sum(max(precisions[k:]) for k, hit in enumerate(hits) if hit) / len(truth)


@pytest.mark.parametrize("seed", range(10))
def test_random_segments_score_as_the_definition_says(seed):
    rng = np.random.default_rng(seed)

    def segments(count):
        starts = rng.integers(0, 30, count)
        return [
            Segment(rng.choice(["v", "w"]), "a", s, s + rng.integers(1, 9), rng.random())
            for s in starts
        ]

    truth, predictions = segments(12), segments(50)
    expected = [literal_ap(truth, predictions, iou) for iou in DEFAULT_IOUS]
    assert aps(truth, predictions, DEFAULT_IOUS) == pytest.approx(expected)


def test_equal_tag_scores_earn_nothing():
    truth = {"v": VideoAnnotation("v", frozenset("a")), "w": VideoAnnotation("w")}

    def tag_map(**scores):
        results = {video: VideoResult(class_scores={"a": scores[video]}) for video in scores}
        return score_tags(truth, results).map

    assert tag_map(v=0.9, w=0.1) == 100
    assert tag_map(v=0.5, w=0.5) == 50


@pytest.fixture
def files():
    Path("truth.csv").write_text("video,label,start,end,split\nv,a,0,10,test\nt,a,0,10,train\n")
    segments = [Segment("v.mp4", "a", 0, 4.5, 0.5), Segment("u.mp4", "a", 0, 10, 1)]
    results = {segment.video: VideoResult([segment], [segment]) for segment in segments}
    Path("results.json").write_text(results_json(results))
    Path("results.csv").write_text(predictions_csv(results))


@pytest.mark.usefixtures("files")
@pytest.mark.parametrize("results", ["results.json", "results.csv"])
def test_the_command(command, results):
    status, output, _ = command(f"evaluate --truth truth.csv --results {results} --json")
    by_iou = {"0.1": 100, "0.2": 100, "0.3": 100, "0.4": 100, "0.5": 0, "0.6": 0, "0.7": 0}
    listed = {
        "precision": 0,
        "recall": 0,
        "videos": 1,
        "iou": 0.5,
        "right": 0,
        "listed": 1,
        "true": 1,
    }
    assert status == 0
    scores = json.loads(output)
    assert scores.pop("events")["overall"]["right"] == 1
    assert scores.pop("notes")[0].startswith("No intervals")
    assert scores == {
        "protocols": dict.fromkeys(("average_mAP", "mAP", "per_class"), "listed"),
        "mAP": by_iou,
        "average_mAP": pytest.approx(400 / 7),
        "protocol": "listed",
        "videos": 1,
        "per_class": {"a": by_iou},
        "tags": {"mAP": 100, "videos": 1},
        "shortlist": listed,
    }
    output = command(f"evaluate --truth truth.csv --results {results} --per-class")[1]
    assert "0.00    57.14  a\n" in output


@pytest.mark.usefixtures("files")
@pytest.mark.parametrize("options", [{"protocol": "activitynet"}, {"split": "all"}])
def test_unlisted_videos_count_as_false_and_absent_ones_as_missed(options):
    assert pipeline.evaluate("truth.csv", "results.json", iou=[0.1], **options).average_map == 50


@pytest.mark.usefixtures("files")
def test_activitynet_truth_with_bounds_as_strings():
    video = {"subset": "Validation", "annotations": [{"label": "a", "segment": ["0", "4.5"]}]}
    Path("truth.json").write_text(json.dumps({"database": {"v": video}}))
    assert pipeline.evaluate("truth.json", "results.json", split="val").average_map == 100


@pytest.mark.usefixtures("files")
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--split val", "has no val split"),
        ("--split train", "none of the videos"),
        ("--iou 50", "thresholds above 0"),
        ("--iou a", "write --iou like"),
        ("--metric proposals --protocol delu", "delu does not score proposals"),
    ],
)
def test_bad_options(command, options, message):
    status, _, messages = command(f"evaluate --truth truth.csv --results results.json {options}")
    assert status == 2
    assert message in messages


@pytest.mark.usefixtures("files")
def test_a_class_spelt_another_way_is_not_scored_as_missed():
    Path("truth.csv").write_text("video,label,start,end\nv,A,0,10\n")
    with pytest.raises(pipeline.InputError, match="no class 'a'"):
        pipeline.evaluate("truth.csv", "results.json")


def test_a_class_is_the_same_in_either_unicode_form():
    Path("truth.csv").write_text("video,label,start,end\nv,caf\u00e9,0,10\n", encoding="utf-8")
    Path("results.json").write_text(
        results_json({"v": VideoResult([Segment("v", "cafe\u0301 ", 0, 10)])})
    )
    assert pipeline.evaluate("truth.csv", "results.json").average_map == 100


def thumos(truth, predicted, ambiguous=()):
    """A text folder with the one class a, and results for it."""
    Path("truth").mkdir(exist_ok=True)
    for name, spans in (("a", truth), ("Ambiguous", ambiguous)):
        lines = "".join(f"v  {start} {end}\r\n" for start, end in spans)
        Path(f"truth/{name}_test.txt").write_text(lines)
    Path("results.json").write_text(results_json({"v": VideoResult(ranked(*predicted))}))


def scored(protocol, iou=0.5, **options):
    return pipeline.evaluate(
        "truth", "results.json", protocol=protocol, iou=[iou], **options
    ).average_map


@pytest.mark.parametrize(
    ("truth", "predicted", "ambiguous", "iou", "expected"),
    [
        # Interpolation
        ([(0, 16), (32, 48), (64, 80)], [(0, 16), (96, 99), (32, 48), (64, 80)], [], 0.5,
         {"delu": 250 / 3, "wtalc": 725 / 9, "thumos14": 725 / 9}),
        # Rounding to rows: 0.9 s is row 1, and 1.5 s is row 2.
        ([(0.9, 1.5)], [(0.64, 1.28)], [], 0.9, {"activitynet": 0, "co2net": 100}),
        # A prediction that is right but touches an ambiguous interval, then a wrong one that does.
        ([(0, 16)], [(0, 16)], [(15, 20)], 0.5, {"listed": 100, "delu": 0, "thumos14": 100}),
        ([(0, 16)], [(30, 40), (0, 16)], [(39, 41)], 0.5,
         {"listed": 50, "delu": 100, "thumos14": 100}),
        # The first instance that suffices, against the best.
        ([(0, 32), (16, 48)], [(16, 48), (0, 16)], [], 0.3, {"delu": 100, "wtalc": 50}),
        # An instance claims the closer prediction, whatever its score; and needs more than the IoU.
        ([(0, 16)], [(0, 15), (0, 16)], [], 0.5, {"activitynet": 100, "thumos14": 50}),
        ([(0, 16)], [(0, 8)], [], 0.5, {"activitynet": 100, "thumos14": 0}),
        # Repeated and empty instances
        ([(0, 16), (0, 16.0005), (20, 20)], [(0, 16)], [], 0.5,
         {"delu": 100 / 3, "actionformer": 100}),
    ],
)  # fmt: skip
def test_where_the_protocols_differ(truth, predicted, ambiguous, iou, expected):
    thumos(truth, predicted, ambiguous)
    assert {name: scored(name, iou) for name in expected} == pytest.approx(expected)


def test_wtalc_gives_nothing_if_a_class_is_not_predicted(capsys):
    thumos([(0, 16)], [(0, 16)])
    Path("truth/b_test.txt").write_text("v 1 2")
    assert scored("delu") == 50
    assert scored("wtalc") == 0
    assert "No b is predicted" in capsys.readouterr().err


def test_times_are_rounded_to_rows_of_the_rate_given():
    thumos([(0.9, 1.5)], [(0.64, 1.28)])
    assert scored("delu", 0.9) == 100
    assert scored("delu", 0.9, rows_per_second="5/2") == 0


def test_ambiguous_intervals_can_come_from_a_separate_file():
    thumos([(0.9, 1.5)], [(0.64, 1.28)])
    Path("unsure.txt").write_text("v 0 5")
    assert scored("delu", ambiguous="unsure.txt") == 0


def test_excluded_videos_are_not_missed():
    thumos([], [(0.64, 1.28)])
    Path("truth/a_test.txt").write_text("v 0.9 1.5\nw 1 2")
    Path("blocked.txt").write_text("w\n\nunknown\n")
    assert scored("delu") == 50
    assert scored("delu", exclude="blocked.txt") == 100


def test_a_malformed_line_is_named():
    thumos([], [(0.64, 1.28)])
    Path("truth/a_test.txt").write_text("v 0.9 1.5\nw 1")
    with pytest.raises(pipeline.InputError, match=r"a_test\.txt, line 2"):
        scored("delu")


@pytest.mark.usefixtures("files")
def test_tags_alone_score_classification(command):
    Path("tags.csv").write_text("video,label\nv,a\nu,")
    status, output, messages = command("evaluate --truth tags.csv --results results.json")
    assert status == 0
    assert "Video classification mAP (%) on 2 videos: 50.00\n" in output
    assert "localization cannot be scored" in messages


@pytest.mark.usefixtures("files")
@pytest.mark.parametrize(
    ("table", "metric"),
    [
        ("video,label\nv,a", "proposals"),
        ("video,label,time\nv,a,3", "boundaries"),
        ("video,time\nv,3", "detection"),
    ],
)
def test_labels_that_cannot_score_a_task_are_refused(table, metric):
    Path("truth.csv").write_text(table)
    with pytest.raises(pipeline.InputError, match=f"which cannot score {metric}"):
        pipeline.evaluate("truth.csv", "results.json", metric=metric)


def test_thumos14s_extrapolated_recall_stops_at_100():
    truth = {"v": VideoAnnotation("v", spans=(Span("a", 0, 10), Span("a", 20, 30)), fps=25)}
    results = {"v": VideoResult(ranked((0, 10), (20, 30)))}
    scores = score_proposals(truth, results, Rules(PROTOCOLS["thumos14"]))
    assert set(scores.recall_by_budget.values()) == {100}
