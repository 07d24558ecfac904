"""The short list's counts, times, errors and intervals have the values that their rules give."""

import json
import random
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import beta

import pipeline
from pipeline.annotations.annotation import Span, VideoAnnotation
from pipeline.core.segments import Segment
from pipeline.evaluation.events.figures import score_events
from pipeline.evaluation.events.resampling import Totals, estimate_figures
from pipeline.evaluation.protocols import Rules
from pipeline.evaluation.results import VideoResult, results_json
from pipeline.evaluation.tasks import TASKS
from pipeline.outputs.report.content import ReportContent
from tests.label_tables import HEADER, random_annotations, read

FALSE_KINDS = ("wrong_class", "wrong_bounds", "double", "background")


def as_results(segments):
    by_video = {}
    for segment in segments:
        by_video.setdefault(segment.video, []).append(segment)
    return {video: VideoResult(listed, listed) for video, listed in by_video.items()}


def scored(rows, listed, **options):
    """Score a run. Both are given as rows with spaces between; earlier segments score higher."""
    truth = read("\n".join([HEADER.replace("split", "notes"), *rows.split()]))
    cells = [row.split(",") for row in listed.split()]
    segments = [
        Segment(video, label, float(start), float(end), 1 - rank / 1000)
        for rank, (video, label, start, end) in enumerate(cells)
    ]
    return TASKS["detection"].score_run(truth, truth, as_results(segments), Rules(), **options)


def overall(rows, listed):
    return scored(rows, listed).events.overall


# Mouse m has 3 events (30 s) and is listed 1 (10 s); video w has 1 (10 s) and is listed 4 (20 s).
MICE = "u,a,0,10,,,,m u,a,20,30,,,,m v,a,0,10,,,,m w,a,0,10"
MICE_LISTED = "u,a,0,10 w,a,0,4 w,a,20,24 w,a,30,34 w,a,40,48"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("precision", 40),
        ("recall", 50),
        ("f1", 400 / 9),
        ("count_bias", 25),
        ("count_error", 2.5),
        ("time_bias", -25),
        ("time_error_seconds", 15),
    ],
)
def test_each_figure_of_a_small_example(name, value):
    assert getattr(overall(MICE, MICE_LISTED), name).value == pytest.approx(value)


def test_the_counts_to_plot_are_by_group():
    assert scored(MICE, MICE_LISTED).events.counts_by_class == {"a": [("m", 3, 1), ("w", 1, 4)]}


def test_a_video_is_not_in_the_group_that_has_its_name():
    assert overall("u,a,0,10,,,,v v,a,0,10", "").groups == 2


def test_the_main_figures_name_their_iou_beside_those_at_a_half():
    figures = scored(MICE, MICE_LISTED).figures()
    assert (figures["recall"], figures["event_recall@0.3"]) == (25, 50)


def test_errors_of_different_classes_do_not_cancel():
    figures = overall("v,a,0,10 v,b,20,30", "v,a,0,10 v,a,20,30")
    assert (figures.count_bias.value, figures.count_error.value) == (0, 1)


@pytest.mark.parametrize(
    ("listed", "errors"),
    [
        ("v,a,0,30", {}),
        ("v,a,0,29", {"wrong_bounds": 1, "missed": 1}),
        ("v,a,50,51", {"wrong_bounds": 1, "missed": 1}),  # a fragment is no background
        ("v,a,0,20 v,a,30,50", {"wrong_bounds": 1, "double": 1, "missed": 1}),
        ("v,a,0,50 v,a,50,100", {"double": 1}),
        ("v,a,0,10 v,a,20,100", {"double": 1}),  # though it has the higher score
        ("v,b,0,100", {"wrong_class": 1, "missed": 1}),
        ("v,b,0,100 v,a,0,20", {"wrong_class": 1, "wrong_bounds": 1, "missed": 1}),
        ("v,a,95,120", {"background": 1, "missed": 1}),
        ("v,a,80,200", {"wrong_bounds": 1, "missed": 1}),  # an IoU of just 0.1
    ],
)
def test_each_false_segment_has_its_kind(listed, errors):
    counts = overall("v,a,0,100", listed).errors
    assert {kind: count for kind, count in counts.items() if count} == errors


def test_between_equal_events_a_false_segment_belongs_to_its_own_class():
    assert overall("v,a,0,100 v,b,0,100", "v,a,0,20 v,b,0,20").errors["wrong_bounds"] == 2


@pytest.mark.parametrize(
    ("rows", "count", "seconds"),
    [
        ("u,,,", 1, 10),
        ("u,?,,", 0, 0),
        ("u,,, u,?,24,", 0, 4),
        ("u,,, u,?,26,", 1, 6),
        ("u,a,20,30,,rejected", 1, 10),
        ("u,b,20,30,,rejected", 0, 0),
        ("u,Ambiguous,15,35 u,,,", 0, 0),
        ("u,Ambiguous,29,35 u,,,", 1, 9),
        ("u,a,,", 0, 0),
        ("u,b,,", 1, 10),
    ],
)
def test_only_known_time_is_counted(rows, count, seconds):
    figures = overall(f"v,a,0,10 {rows}", "u,a,20,30")
    assert (figures.listed, figures.listed_seconds) == (count, seconds)


def test_a_group_that_says_nothing_of_a_class_is_not_scored():
    assert overall("v,a,0,10 t,,, u,a,, w,b,0,5,,rejected", "").groups == 2


def test_groups_in_which_nothing_happens_do_not_dilute_the_mean_error():
    assert overall("v,a,0,10 u,,, w,,,", "").count_error.value == 1


def test_a_video_without_results_has_its_events_missed():
    assert overall("u,a,0,10 v,a,0,10", "v,a,0,10").errors["missed"] == 1


def test_time_that_two_segments_cover_counts_once():
    assert overall("v,a,0,10", "v,a,0,8 v,a,4,10").listed_seconds == 10


def test_a_class_that_is_listed_but_never_true_is_false_and_has_no_recall():
    scores = scored("v,a,0,10", "v,a,0,10 v,b,20,30")
    figures = scores.events.by_class["b"]
    assert (figures.precision.value, figures.recall, figures.count_bias) == (0, None, None)
    assert scores.events.overall.precision.value == 50


def test_clicks_give_counts_but_no_time():
    scores = scored("v,a,,,5 v,a,,,50 v,b,,,70", "v,a,0,4.5 v,a,5.5,9 v,a,20,30 v,a,60,80")
    figures = scores.events.overall
    assert (figures.true, figures.listed, figures.right) == (3, 4, 1)
    assert [figures.errors[kind] for kind in FALSE_KINDS] == [1, 0, 1, 1]
    assert (figures.true_seconds, figures.time_bias, figures.time_error_seconds) == (None,) * 3
    assert scores.figures()["event_precision@clicks"] == 25


def test_a_class_with_spans_keeps_its_time_beside_one_with_clicks():
    by_class = scored("v,a,0,10 v,b,,,50", "v,a,0,5").events.by_class
    assert (by_class["a"].time_bias.value, by_class["b"].time_bias) == (-50, None)


def test_a_class_with_only_tags_is_not_judged_by_its_false_segments_alone():
    assert list(scored("v,a,0,10 u,b,,", "u,b,0,5 v,b,20,30").events.by_class) == ["a"]


def test_tags_give_no_events():
    assert scored("v,a,, u,,,", "v,a,0,10 u,b,0,10").events is None


ENOUGH = "u,a,0,10 v,a,0,10 w,a,0,10"


@pytest.mark.parametrize(
    ("rows", "listed", "note"),
    [
        ("v,,,", "", "The scored videos have no events"),
        ("v,a,,", "", "Tags cannot score counts or times"),
        (f"{ENOUGH} u,a,,,50", "", "Clicks give no total time for a"),
        (f"{ENOUGH} u,b,,", "", "Events of b are not counted"),
        (f"{ENOUGH} u,?,0,", "", "Recall and the errors of count and time may mislead"),
        (f"{ENOUGH} u,a,50,60 u,?,40,", "", "mAP and recall are likely too high, as 1 of the 4"),
        (ENOUGH, "u,b,20,30", "No recall or bias for b"),
        ("u,a,0,10 v,a,0,10", "", "No intervals, as those take 3 scored groups"),
        (f"{ENOUGH} u,b,20,30", "", "No intervals of bias or error for b"),
    ],
)
def test_one_line_says_what_the_labels_lack(rows, listed, note):
    assert [line[: len(note)] for line in scored(rows, listed).notes] == [note]


def test_one_group_with_events_gives_no_interval_of_the_error():
    assert overall("v,a,0,10 v,a,20,30 v,a,40,50 u,,, w,,,", "").count_error.high is None


def test_a_run_that_scores_nothing_says_so():
    assert str(TASKS["detection"].score_run({}, None, {}, Rules())).startswith("Nothing is scored")


def test_labels_that_support_every_figure_get_no_note():
    assert scored(ENOUGH, "u,a,0,10").notes == ()


@pytest.mark.parametrize("is_cross_validated", [False, True])
def test_folds_are_suggested_unless_they_are_in_use(is_cross_validated):
    text = str(scored("v,a,0,10", "", is_cross_validated=is_cross_validated))
    assert ("--folds" in text) != is_cross_validated


def test_the_printed_tables():
    assert str(scored(MICE, MICE_LISTED)).split("\n\n")[1:3] == [
        "Listed events in 2 groups, right at IoU 0.3\n"
        "Class  True  Listed  Right  Precision, %  Recall, %  F1, %\n"
        "a         4       5      2            40         50     44\n"
        "False 3 (wrong class 0, wrong bounds 0, doubles 0, background 3); missed 2",
        "Bias of the totals (+ is too much), and mean error in a group that has events\n"
        "Class  Count bias, %  Count error  Time bias, %  Time error, s\n"
        "a                +25          2.5           -25             15",
    ]


@pytest.mark.parametrize(("per_class", "rows"), [(False, 20), (True, 100)])
def test_many_classes_are_printed_only_on_request(per_class, rows):
    scores = scored(" ".join(f"v,kind{number},0,10" for number in range(100)), "")
    assert scores.table(per_class).count("\nkind") == 2 * rows


@pytest.mark.parametrize("has_shortlist", [True, False])
def test_evaluate_scores_events_if_the_file_has_a_short_list(has_shortlist):
    Path("truth.csv").write_text("video,label,start,end\nv,a,0,10\n")
    document = json.loads(results_json(as_results([Segment("v", "a", 0, 10)])))
    if not has_shortlist:
        del document["shortlist"]
    Path("results.json").write_text(json.dumps(document))
    assert bool(pipeline.evaluate("truth.csv", "results.json").events) == has_shortlist


def test_a_report_stores_the_events_whole():
    events = scored(f"{ENOUGH} u,b,,,50", "u,a,0,10 v,a,50,60").events
    content = ReportContent(
        run="r", method="m", task="detection", thresholds={}, videos=[], events=events
    )
    assert ReportContent.parse(content.model_dump_json(), Path("report.json")).events == events


def random_case(seed):
    rng = random.Random(seed)
    truth = dict(random_annotations(rng))
    segments = [
        Segment(video, rng.choice(["hug", "push"]), start, start + length, rng.choice([0.5, 1]))
        for video in truth
        for start in rng.choices(range(0, 100, 5), k=8)
        for length in [rng.choice([5, 10, 40])]
    ]
    return rng, truth, segments


def test_every_false_segment_has_exactly_one_kind():
    false_count = 0
    for seed in range(25):
        _, truth, segments = random_case(seed)
        events = score_events(truth, as_results(segments))
        for figures in [events.overall, *events.by_class.values()] if events else []:
            false = sum(figures.errors[kind] for kind in FALSE_KINDS)
            assert false == figures.listed - figures.right, seed
            false_count += false
    assert false_count > 300


def test_order_and_names_change_no_figure():
    for seed in range(25):
        rng, truth, segments = random_case(seed)
        new_names = dict(zip(truth, rng.sample(range(100), len(truth)), strict=True))

        def shuffled(items, rng=rng):
            return tuple(rng.sample(list(items), len(items)))

        renamed_truth = {
            str(new_names[video]): replace(
                annotation,
                spans=shuffled(annotation.spans),
                points=shuffled(annotation.points),
                group=annotation.group and annotation.group[::-1],
            )
            for video, annotation in shuffled(truth.items())
        }
        renamed = [each._replace(video=str(new_names[each.video])) for each in shuffled(segments)]
        before = score_events(truth, as_results(segments))
        after = score_events(renamed_truth, as_results(renamed))
        assert (after and after.as_json()) == (before and before.as_json()), seed


@pytest.mark.parametrize(("found", "count"), [(3, 3), (0, 3), (7, 10), (540, 600)])
def test_with_one_event_a_group_recall_has_clopper_and_pearsons_interval(found, count):
    truth = {str(n): VideoAnnotation(str(n), spans=(Span("a", 0, 1),)) for n in range(count)}
    results = as_results(Segment(str(n), "a", 0, 1) for n in range(found))
    recall = score_events(truth, results).overall.recall
    low = 100 * beta.ppf(0.025, found, count - found + 1) if found else 0
    high = 100 * beta.ppf(0.975, found + 1, count - found) if found < count else 100
    assert (recall.low, recall.high) == pytest.approx((low, high), abs=10 / count**0.5 / 2)


def simulated_groups(rng, count, rate):
    """Draw groups that differ widely in their numbers of events, of misses and of false ones."""
    true = rng.poisson(rate * rng.exponential(size=count))
    right = rng.binomial(true, rng.beta(1.7, 0.3, count))
    false = rng.poisson(0.15 * rate * rng.exponential(size=count))
    found_seconds = rng.gamma(2 * right, 2.5)
    true_seconds = found_seconds + rng.gamma(2 * (true - right), 2.5)
    listed_seconds = found_seconds * rng.lognormal(0, 0.3, count) + rng.gamma(2 * false, 2)
    errors = abs(right + false - true), abs(listed_seconds - true_seconds)
    columns = right, right + false, true, listed_seconds, true_seconds, *errors, true + false > 0
    return Totals(*np.array(columns, float))


@pytest.mark.parametrize(("groups", "rate"), [(5, 1), (5, 20), (30, 0.3)])
def test_intervals_cover_the_truth_with_few_groups_or_rare_events(groups, rate):
    rng = np.random.default_rng(0)
    population = estimate_figures(simulated_groups(rng, 50_000, rate))
    samples = [estimate_figures(simulated_groups(rng, groups, rate)) for _ in range(60)]
    for name, truth in population.items():
        intervals = [each[name] for each in samples if each[name] and each[name].low is not None]
        assert np.mean([each.low <= truth.value <= each.high for each in intervals]) > 0.87, name
