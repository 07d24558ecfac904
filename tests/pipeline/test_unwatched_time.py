"""Time of which the labels say nothing is not scored, under any mix of labels."""

import json
import random
from pathlib import Path

import pytest

import pipeline
from pipeline.annotations.annotation import BOUNDARY, Point, Span, VideoAnnotation
from pipeline.core.segments import Segment, union
from pipeline.evaluation.matching import lie_mostly_in, verdicts_by_time
from pipeline.evaluation.protocols import Rules
from pipeline.evaluation.results import VideoResult, predictions_csv, results_json
from pipeline.evaluation.tasks import TASKS

CLASSES = ("a", "b")
WAYS_TO_SCORE = [(name, protocol) for name in TASKS for protocol in TASKS[name].protocols]
FIRST_MINUTE = union([(0, 60)])


def evaluate(rows, segments, results="results.csv", header="", **options):
    """Score segments against rows of video,label,start,end,time,verdict."""
    lines = [f"video,label,start,end,time,verdict{header}", *rows]
    Path("truth.csv").write_text("\n".join(lines))
    by_video = {row.split(",")[0]: [] for row in rows}
    for segment in segments:
        by_video.setdefault(segment.video, []).append(segment)
    by_video = {
        video: VideoResult(ranked, ranked, duration_seconds=200)
        for video, ranked in by_video.items()
    }
    Path(results).write_text(
        (predictions_csv if results.endswith("csv") else results_json)(by_video)
    )
    return pipeline.evaluate("truth.csv", results, **options)


def random_mix(rng):
    """Return the rows of a table, every action that happens, and the videos with unwatched time.

    Those videos are not watched from 100 s on, though an action may happen there.
    """
    rows = ["first,a,4,12,,", "first,b,24,32,,"]
    actions = [Segment("first", "a", 4, 12), Segment("first", "b", 24, 32)]
    partly_watched = []
    for kind in ["none", "rejection", "empty", "nothing", *["actions"] * 6]:
        video = f"{kind}{len(rows)}"
        if kind == "actions":
            for start in (4, 24, 44):
                label = rng.choice(CLASSES)
                cells = rng.choice([f"{start},{start + 8},"] * 2 + [f",,{start + 3}", ",,"])
                if cells != ",," or start == 4:
                    rows.append(f"{video},{label},{cells},")
                    actions.append(Segment(video, label, start, start + 8))
                if cells == ",,":  # a tag beside spans of its class would only repeat them
                    break
        else:
            cells = {"none": "?,,,,", "rejection": "a,4,12,,rejected", "empty": ",0,50,,"}
            rows.append(f"{video},{cells.get(kind, ',,,,')}")
        if kind in ("actions", "nothing"):
            if rng.random() < 0.4:
                continue
            rows.append(f"{video},?,100,,,")
        partly_watched.append(video)
        actions.append(Segment(video, rng.choice(CLASSES), 120, 128))
    return rows, [action._replace(score=rng.random()) for action in actions], partly_watched


def evaluate_task(rows, segments, task, protocol):
    """Score segments or, for boundaries, their ends. Only a table has its short list scored."""
    if task == "boundaries":
        segments = [
            Segment(video, BOUNDARY, time, time, score)
            for video, _, start, end, score, _ in segments
            for time in (start, end)
        ]
    results = "results.csv" if task == "detection" else "results.json"
    tolerance = [0.005] if protocol == "gebd" else None
    options = {"metric": task, "protocol": protocol, "tolerance": tolerance, "fps": 25}
    return evaluate(rows, segments, results, **options)


@pytest.mark.parametrize(("task", "protocol"), WAYS_TO_SCORE)
def test_predictions_added_in_unwatched_time_change_no_score(task, protocol):
    for seed in range(5):
        rng = random.Random(seed)
        rows, actions, partly_watched = random_mix(rng)

        def guesses(videos, earliest, count, rng=rng):
            starts = [rng.uniform(earliest, earliest + 60) for _ in range(count)]
            return [
                Segment(rng.choice(videos), rng.choice(CLASSES), start, start + 8, rng.random())
                for start in starts
            ]

        videos = sorted({row.split(",")[0] for row in rows})
        imperfect = actions[::2] + guesses(videos, 0, 40)
        before = evaluate_task(rows, imperfect, task, protocol)
        after = evaluate_task(rows, imperfect + guesses(partly_watched, 110, 60), task, protocol)
        assert after.as_json() == before.as_json()


# THUMOS14's recall is extrapolated from so few proposals, and then means nothing.
@pytest.mark.parametrize(
    ("task", "protocol"), [way for way in WAYS_TO_SCORE if way != ("proposals", "thumos14")]
)
def test_perfect_results_score_100_under_any_mix(task, protocol):
    for seed in range(5):
        rows, actions, _ = random_mix(random.Random(seed))
        figures = evaluate_task(rows, actions, task, protocol).figures()
        # One proposal a video cannot recall all of its actions, and the AUC includes that point.
        for name in figures.keys() - {"AR@1", "AUC"}:
            assert figures[name] == pytest.approx(100), (seed, name)


def test_spans_beside_clicks_do_not_make_the_clicked_videos_background():
    segments = [Segment("u", "a", 0, 9, 0.9), Segment("v", "a", 0, 9, 0.8)]
    rows = ["u,a,,,5,", "v,a,,,5,", "w,a,0,9,,"]
    scores = evaluate(rows, [*segments, Segment("w", "a", 0, 9, 0.7)])
    assert scores.average_map == 100
    assert scores.shortlist.listed == 1
    assert scores.detection.videos == 1


@pytest.mark.parametrize(
    ("rows", "is_false"),
    [
        (["u,,,,,"], True),
        (["u,b,,,5,"], True),  # watched, and only another class was seen
        (["u,a,,,,"], False),
        (["u,a,20,30,,rejected"], True),
        (["u,b,20,30,,rejected"], False),
        (["u,,0,26,,"], True),
        (["u,,0,24,,"], False),
        (["u,,,,,", "u,?,24,,,"], False),
        (["u,?,,,,"], False),
    ],
)
def test_an_unmatched_prediction_is_false_only_mostly_in_known_time(rows, is_false):
    segments = [Segment("u", "a", 20, 30, 0.9), Segment("v", "a", 0, 9, 0.5)]
    scores = evaluate([*rows, "v,a,0,9,,"], segments)
    assert scores.average_map == (50 if is_false else 100)
    assert scores.shortlist.precision == (50 if is_false else 100)


def test_a_match_is_right_though_it_lies_mostly_in_unwatched_time():
    scores = evaluate(["v,a,0,10,,", "v,?,10,,,"], [Segment("v", "a", 0, 40)], iou=[0.2, 0.3])
    assert scores.map_by_iou == {0.2: 100, 0.3: 0}


@pytest.mark.parametrize("rows", [["u,?,,,,,"], ["u,,,,,,train", "u,?,5,,,,train"]])
def test_unwatched_time_outside_the_split_is_not_false_where_unlisted_videos_count(rows):
    segments = [Segment("u", "a", 20, 30, 0.9), Segment("v", "a", 0, 9, 0.5)]
    scores = evaluate([*rows, "v,a,0,9,,,test"], segments, header=",split", protocol="activitynet")
    assert scores.average_map == 100


def test_only_a_video_watched_throughout_is_a_negative_for_a_tag():
    segments = [Segment("u", "a", 20, 30, 0.9), Segment("v", "a", 0, 9, 0.5)]
    assert evaluate(["u,,,,,", "v,a,,,,"], segments).tags.as_json() == {"mAP": 50, "videos": 2}
    assert evaluate(["u,,0,60,,", "v,a,,,,"], segments).tags.as_json() == {"mAP": 100, "videos": 1}


def test_the_short_list_by_tags_is_faulted_only_in_watched_time():
    rows = ["u,,0,60,,", "v,a,,,,"]
    assert evaluate(rows, [Segment("u", "a", 20, 30)]).shortlist.listed == 1
    assert evaluate(rows, [Segment("u", "a", 70, 80)]).shortlist.listed == 0


def test_one_line_says_what_was_left_out(command):
    evaluate(["t,?,,,,", "u,a,,,5,", "v,a,0,9,,", "v,?,50,,,"], [Segment("t", "a", 0, 9)], "r.json")
    _, output, messages = command("evaluate --truth truth.csv --results r.json --json")
    assert json.loads(output)["videos"] == 1
    assert messages.splitlines() == [
        "Not scored: the whole of 1 video (t), marked as not watched; the unwatched time of "
        "1 video (v); the times of classes with only clicks or tags in 1 video (u)"
    ]


def test_evenly_spaced_boundaries_are_spread_over_the_watched_time():
    truth = {"v": VideoAnnotation("v", watched=FIRST_MINUTE, boundaries=((20.0, 40.0),))}
    boundaries = [Segment("v", BOUNDARY, time, time) for time in (1, 2, 100)]
    results = {"v": VideoResult(boundaries, duration_seconds=200)}
    assert TASKS["boundaries"].score(truth, results, Rules()).boundaries.evenly_spaced_f1 == 100


def test_validation_is_silent_and_spares_a_class_that_is_only_a_tag(capsys):
    truth = {
        "u": VideoAnnotation("u", untimed_tags=frozenset("a")),
        "v": VideoAnnotation("v", spans=(Span("a", 0, 9),)),
    }
    results = {
        "u": VideoResult([Segment("u", "a", 0, 9, 0.9)]),
        "v": VideoResult([Segment("v", "a", 0, 9, 0.5)]),
    }
    assert TASKS["detection"].validation_score(truth, results) == 100
    assert capsys.readouterr().err == ""


def test_lying_mostly_in_stretches_agrees_with_counting_seconds():
    rng = random.Random(0)
    for _ in range(50):
        stretches = union(sorted(rng.sample(range(30), 2)) for _ in range(rng.randrange(4)))
        covered = {second for start, end in stretches for second in range(start, end)}
        spans = [range(*sorted(rng.sample(range(35), 2))) for _ in range(20)]
        segments = [Segment("v", "a", span.start, span.stop) for span in spans]
        expected = [2 * len(covered.intersection(span)) >= len(span) for span in spans]
        assert lie_mostly_in(segments, stretches).tolist() == expected


SHORTLIST = [
    Segment("v", "a", 70, 80, 0.9),
    Segment("v", "a", 30, 40, 0.4),
    Segment("v", "a", 0, 10, 0.6),
    Segment("v", "b", 0, 10, 0.5),
]


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ({"spans": (Span("a", 0, 9),)}, [(0.6, True), (0.4, False)]),
        ({"points": (Point("a", 10.5),)}, [(0.6, True), (0.4, False)]),
        ({"spans": (Span("a", 0, 9),), "points": (Point("a", 35),)}, [(0.6, True), (0.4, True)]),
        ({"untimed_tags": frozenset("a")}, []),
        ({"rejections": (Span("a", 70, 80),)}, [(0.9, False), (0.6, False), (0.4, False)]),
    ],
)
def test_thresholds_get_verdicts_only_where_the_labels_can_judge(labels, expected):
    annotation = VideoAnnotation("v", watched=FIRST_MINUTE, **labels)
    assert verdicts_by_time(annotation, "a", SHORTLIST, 0.3) == expected
