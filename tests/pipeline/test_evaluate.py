import json
from pathlib import Path

import numpy as np
import pytest

import pipeline
from pipeline.scoring.detection import DEFAULT_IOUS, Segment, average_precisions
from pipeline.scoring.results import predictions_csv, results_json
from pipeline.scoring.scores import tag_map


def ranked(*spans, video="v"):
    return [Segment(video, "a", *span, 1 - rank / 10) for rank, span in enumerate(spans)]


def ap(truth, predictions, iou):
    return average_precisions(truth, predictions, [iou])["a"][0]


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


def literal_ap(truth, predictions, threshold):
    free, precisions, hits = list(truth), [], []
    for rank, p in enumerate(sorted(predictions, key=lambda p: -p.score), start=1):
        ious = [
            (min(p[3], t[3]) - max(p[2], t[2]))
            / (max(p[3], t[3]) - min(p[2], t[2]))
            * (t[0] == p[0])
            for t in free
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
    assert average_precisions(truth, predictions)["a"] == pytest.approx(expected)


def test_equal_tag_scores_earn_nothing():
    tags = {"v": {"a"}, "w": set()}
    assert tag_map(tags, {"v": {"a": 0.9}, "w": {"a": 0.1}}) == 100
    assert tag_map(tags, {"v": {"a": 0.5}, "w": {"a": 0.5}}) == 50


@pytest.fixture
def files():
    Path("truth.csv").write_text("video,label,start,end,split\nv,a,0,10,test\nt,a,0,10,train\n")
    found = {"v.mp4": [Segment("v.mp4", "a", 0, 4.5, 0.5)], "u.mp4": ranked((0, 10), video="u.mp4")}
    Path("results.json").write_text(results_json(found))
    Path("results.csv").write_text(predictions_csv(found))


@pytest.mark.usefixtures("files")
@pytest.mark.parametrize("results", ["results.json", "results.csv"])
def test_the_command(command, results):
    status, output, _ = command(f"evaluate --truth truth.csv --results {results} --json")
    assert (status, json.loads(output)) == (
        0,
        {
            "mAP": {"0.1": 100, "0.2": 100, "0.3": 100, "0.4": 100, "0.5": 0, "0.6": 0, "0.7": 0},
            "average_mAP": pytest.approx(400 / 7),
            "protocol": "listed",
            "videos": 1,
        },
    )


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
    Path("truth.csv").write_text("video,label,start,end\nv,caf\u00e9,0,10\n", encoding="utf-8")
    Path("results.json").write_text(results_json({"v": [Segment("v", "cafe\u0301 ", 0, 10)]}))
    assert pipeline.evaluate("truth.csv", "results.json").average_map == 100
