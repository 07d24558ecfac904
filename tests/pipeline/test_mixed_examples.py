"""Any mix of labels becomes examples and rows: no label is lost, and nothing unwatched is known."""

import math
import random
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest

from pipeline.annotations.annotation import Point, Span, VideoAnnotation
from pipeline.annotations.rows import LabelRow, annotation_of
from pipeline.core.grid import Grid
from pipeline.core.segments import union
from pipeline.storage.workspace import Workspace
from pipeline.training.data import Excerpt, TrainingData
from pipeline.training.label_usage import describe_missing_negatives, describe_usage
from pipeline.training.mixed_examples import MixedSelector
from pipeline.training.threshold_folds import threshold_folds, validated_classes

CLASSES = ("a", "b")
ROWS = 2000


class Video:
    """Rows that start a second apart, and hold their own numbers."""

    stream_widths = (1,)

    def __init__(self, window_seconds):
        self.times = Grid(Fraction(1), 1, window_seconds).row_times(ROWS, ROWS + window_seconds - 1)

    def __len__(self):
        return ROWS

    def __getitem__(self, rows):
        return np.arange(ROWS, dtype=np.float32)[rows, None]


class Collection:
    """Every video has those rows."""

    identities = None

    def __init__(self, window_seconds=1):
        self.video = Video(window_seconds)
        self.sha256_by_name = {f"v{index}": f"{index:02}" for index in range(40)}

    def open(self, name):
        return self.video


def examples_of(*annotations, features=None):
    selector = MixedSelector(CLASSES)
    features = features or Collection()
    return sorted(each for labels in annotations for each in selector.examples(labels, features))


def in_rows(example, features=None):
    excerpt = Excerpt((features or Collection()).video, example.row_ranges)
    return example.timed_labels(CLASSES, excerpt)


def rows_of(example, runs):
    """Return the numbers, in the whole video, of some runs of an example's rows."""
    first = example.row_ranges[0][0] if example.row_ranges else 0
    return {first + row for start, stop in runs.tolist() for row in range(start, stop)}


def unwatched(video="v0", **labels):
    return VideoAnnotation(video, **{"watched": ()} | labels)


def random_rows(rng):
    """Return the rows of a label table for a video that is mostly unwatched."""
    until = rng.choice([0, 0, 90.5, 400])
    rows = [LabelRow("", "v0", span_seconds=(until, math.inf), verdict="unwatched")]
    for slot in rng.sample(range(0, ROWS, 20), 12):
        start = slot + rng.uniform(0, 5)
        span, label = (start, start + rng.choice([0.3, 1.4, 9])), rng.choice(CLASSES)
        cells = [
            {"label": label, "span_seconds": span},
            {"label": label, "span_seconds": span, "verdict": "rejected"},
            {"label": label, "time_seconds": start},
            {"label": "Ambiguous", "span_seconds": span},
            {"span_seconds": span},
        ]
        rows.append(LabelRow("", "v0", **rng.choice(cells)))
    return rows + [LabelRow("", "v0", "a")] * (rng.random() < 0.2)


@pytest.mark.parametrize("window_seconds", [1, 3])
@pytest.mark.parametrize("seed", range(15))
def test_no_unwatched_or_ambiguous_row_is_watched_or_known(seed, window_seconds):
    annotation, features = (
        annotation_of(random_rows(random.Random(seed))),
        Collection(window_seconds),
    )
    starts, ends = features.video.times.T

    def reaching(intervals):
        return {r for s, e in intervals for r in np.flatnonzero((starts <= e) & (s <= ends))}

    within = {r for s, e in annotation.watched for r in np.flatnonzero((s <= starts) & (ends <= e))}
    watched, all_watched = within - reaching(annotation.ambiguous), set()
    for example in examples_of(annotation, features=features):
        coverage = in_rows(example, features).coverage
        all_watched |= rows_of(example, coverage.watched)
        for index, label in enumerate(CLASSES):
            decided = [
                s[1:3] for s in (*annotation.spans, *annotation.rejections) if s.label == label
            ]
            assert rows_of(example, coverage.known(index)) <= watched | reaching(decided)
    assert all_watched == watched


@pytest.mark.parametrize("seed", range(15))
def test_every_label_reaches_one_example(seed):
    annotation = annotation_of(random_rows(random.Random(seed)))
    timed, known = [], {label: set() for label in CLASSES}
    for example in examples_of(annotation):
        labels, first = in_rows(example), example.row_ranges[0][0] if example.row_ranges else 0
        timed += np.column_stack([labels.spans + first, labels.labels]).tolist()
        for index, label in enumerate(CLASSES):
            known[label] |= rows_of(example, labels.coverage.known(index))
    expected = [(start, end, CLASSES.index(label)) for label, start, end, _ in annotation.spans]
    expected += [(time, time, CLASSES.index(label)) for label, time in annotation.points]
    assert np.array(sorted(timed)) == pytest.approx(np.array(sorted(expected)))
    for label, start, end, _ in (*annotation.spans, *annotation.rejections):
        assert int((start + end) / 2) in known[label]


@pytest.mark.parametrize("seed", range(5))
def test_the_order_of_the_rows_changes_no_example(seed):
    rng = random.Random(seed)
    rows = random_rows(rng)
    shuffled = annotation_of(rng.sample(rows * 2, 2 * len(rows)))
    assert examples_of(shuffled) == examples_of(annotation_of(rows))


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ({"spans": (Span("a", 500, 504.5),)}, [((372, 633),)]),
        ({"points": (Point("a", 5), Point("b", 1000.5))}, [((0, 134),), ((872, 1129),)]),
        ({"rejections": (Span("a", 500, 504), Span("b", 700, 704))}, [((372, 832),)]),
        ({"watched": union([(1900, math.inf)])}, [((1772, 2000),)]),
        ({"untimed_tags": frozenset("a"), "spans": (Span("b", 500, 504),)}, [()]),
        ({"watched": union([(1999.5, math.inf)])}, []),  # less than a row
        ({"rejections": (Span("never accepted", 500, 504),)}, []),
        ({"spans": (Span("a", 2500, 2504),)}, []),
    ],
)
def test_an_example_is_labelled_time_with_its_context(labels, expected):
    assert sorted(example.row_ranges for example in examples_of(unwatched(**labels))) == expected


def coverage_of(**labels):
    """Return the watched rows, the known ones of each class that differs, and the untimed tags."""
    (example,) = examples_of(VideoAnnotation("v0", **labels))
    coverage = in_rows(example).coverage
    known = {CLASSES[index]: runs.tolist() for index, runs in coverage.known_by_class.items()}
    return coverage.watched.tolist(), known, [CLASSES[index] for index in coverage.untimed_tags]


ALL = [[0, ROWS]]


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ({"spans": (Span("a", 3, 6),)}, (ALL, {}, [])),
        ({"untimed_tags": frozenset("b")}, (ALL, {"b": []}, ["b"])),
        ({"points": (Point("a", 4),), "empty": union([(7, 9)])}, (ALL, {"a": [[7, 9]]}, [])),
        ({"points": (Point("a", 4),), "spans": (Span("a", 3, 6),)}, (ALL, {}, [])),
        (
            {"untimed_tags": frozenset("a"), "spans": (Span("a", 3, 6),)},
            (ALL, {"a": [[3, 6]]}, ["a"]),
        ),
        ({"ambiguous": ((3.5, 6),)}, ([[0, 3], [6, ROWS]], {}, [])),
        ({"watched": (), "rejections": (Span("b", 0, math.inf),)}, ([], {"b": ALL}, [])),
        ({"watched": (), "rejections": (Span("b", 3.9, 4.3),)}, ([], {"b": [[4, 5]]}, [])),
        ({"watched": (), "rejections": (Span("b", 3.5, 3.5),)}, ([], {"b": [[3, 4]]}, [])),
        ({"watched": (), "spans": (Span("b", 3.5, 4.1),)}, ([], {"b": [[3, 4]]}, [])),
        (
            {"watched": (), "points": (Point("b", 4.8),), "rejections": (Span("b", 4, 4.3),)},
            ([], {}, []),
        ),
    ],
)
def test_what_is_known_of_each_row(labels, expected):
    assert coverage_of(**labels) == expected


def test_a_span_with_a_click_is_given_only_as_a_span():
    annotation = VideoAnnotation("v0", points=(Point("a", 4),), spans=(Span("a", 3, 6, 5),))
    assert in_rows(*examples_of(annotation)).spans.tolist() == [[3, 6]]


def test_every_kind_of_label_changes_what_is_digested():
    base = VideoAnnotation("v0", frozenset("a"), spans=(Span("b", 3, 6),))
    changes = [
        {},
        {"untimed_tags": frozenset("ab")},
        {"points": (Point("a", 9),)},
        {"rejections": (Span("a", 10, 20),)},
        {"rejections": (Span("a", 10, 21),)},
        {"watched": union([(0, 900)])},
        {"empty": union([(10, 20)])},
        {"ambiguous": ((10, 20),)},
    ]
    digested = {repr(examples_of(replace(base, **change))[0].digested()) for change in changes}
    assert len(digested) == len(changes)


def tagged(indices):
    return [VideoAnnotation(f"v{index}", frozenset("a")) for index in indices]


def with_spans(indices):
    return [VideoAnnotation(f"v{index}", spans=(Span("a", 3, 6),)) for index in indices]


@pytest.mark.parametrize("seed", range(8))
def test_the_threshold_folds_share_out_the_videos_with_spans(seed):
    data = TrainingData(
        Collection(), ("a",), examples_of(*with_spans(range(4)), *tagged(range(4, 40)))
    )
    folds = threshold_folds(data, seed)
    assert [sum(bool(example.spans) for example in fold.held_out) for fold in folds] == [2, 2]


@pytest.mark.parametrize(
    ("training", "validation", "expected"),
    [(with_spans, tagged, set()), (with_spans, with_spans, {"a"}), (tagged, tagged, {"a"})],
)
def test_val_videos_set_a_threshold_alone_unless_their_labels_are_poorer(
    training, validation, expected
):
    parts = examples_of(*training(range(5))), examples_of(*validation(range(5, 10)))
    assert validated_classes(TrainingData(Collection(), ("a",), *parts)) == expected


def test_two_lines_count_the_labels_and_their_time():
    examples = examples_of(
        *tagged(range(4)),
        VideoAnnotation("v4"),
        unwatched("v5", points=(Point("a", 5), Point("b", 1500)), watched=union([(0, 800)])),
        unwatched("v6", spans=(Span("a", 3, 33),), rejections=(Span("b", 3, 43),)),
    )
    assert describe_usage(examples) == [
        "Learning from 4 tags in 4 videos, 2 clicks in 1 video, 1 span in 1 video, "
        "1 rejection in 1 video and watched time without any action in 1 video",
        "They cover 3.0 hours of watched time and 40 seconds of accepted or rejected segments, "
        "leaving out 53 minutes of unwatched time; spans are estimated for the tags and clicks",
    ]


def test_unwatched_time_in_which_a_tag_is_sought_is_not_said_to_be_left_out():
    examples = examples_of(unwatched(untimed_tags=frozenset("a"), watched=union([(0, 800)])))
    assert describe_usage(examples)[1] == (
        "They cover 13 minutes of watched time and 20 minutes of unwatched time that may hold a "
        "tag; spans are estimated for the tags"
    )


@pytest.mark.parametrize(
    ("other", "lines"),
    [
        (VideoAnnotation("v9", frozenset("ab")), 1),
        (VideoAnnotation("v9"), 0),
        (VideoAnnotation("v9", frozenset("a"), empty=union([(0, 9)])), 0),
        (VideoAnnotation("v9", points=(Point("a", 5),)), 0),
        (unwatched("v9", rejections=(Span("a", 9, 12),)), 0),
    ],
)
def test_a_tag_that_every_video_has_gets_a_line_of_advice(other, lines):
    assert len(describe_missing_negatives(examples_of(*tagged(range(3)), other))) == lines


@pytest.mark.parametrize(
    ("labels", "lines"),
    [({}, 1), ({"rejections": (Span("a", 9, 12),)}, 0), ({"watched": union([(0, 9)])}, 0)],
)
def test_accepted_spans_alone_get_a_line_of_advice(labels, lines):
    examples = examples_of(unwatched(spans=(Span("a", 3, 6),), **labels))
    assert len(describe_missing_negatives(examples)) == lines


@pytest.mark.parametrize(("groups", "expected"), [({}, [2, 2]), ({"v0": "mouse"}, [])])
def test_the_stretches_of_a_lone_video_go_to_both_folds_unless_it_has_a_group(groups, expected):
    spans = tuple(Span("a", start, start + 5) for start in (100, 600, 1100, 1600))
    examples = examples_of(unwatched(spans=spans))
    data = TrainingData(Collection(), ("a",), examples, group_by_video=groups)
    assert [len(fold.held_out) for fold in threshold_folds(data, 0)] == expected


def test_a_group_that_keeps_one_video_s_stretches_together_changes_the_digest():
    features = Collection()
    features.workspace = Workspace()
    examples = examples_of(unwatched(spans=(Span("a", 100, 105), Span("a", 900, 905))))
    data = TrainingData(features, ("a",), examples)
    assert replace(data, group_by_video={"v0": "mouse"}).sha256() != data.sha256()
