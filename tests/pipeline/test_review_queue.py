"""Tests the order in which a review asks about candidates."""

import subprocess
import sys
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from pipeline.annotations.annotation import Point, Span, VideoAnnotation
from pipeline.core.segments import Segment
from pipeline.reviewing.queue import teaching_order

EVEN = {"hug": 0.5, "kick": 0.5}


def apart(video, label, scores, first_seconds=0):
    """Make segments that do not overlap, one for each score."""
    starts = range(first_seconds, first_seconds + 10 * len(scores), 10)
    return [Segment(video, label, t, t + 4, score) for t, score in zip(starts, scores, strict=True)]


def unwatched(video, **labels):
    return {video: VideoAnnotation(video, watched=(), **labels)}


def test_likely_events_come_before_doubtful_and_faint_ones():
    faint, sure, doubtful = candidates = apart("a", "hug", [0.1, 0.9, 0.5])
    assert teaching_order(candidates, EVEN, {}) == [sure, doubtful, faint]


def test_a_score_counts_by_the_threshold_of_its_class():
    hug, kick = Segment("a", "hug", 0, 4, 0.6), Segment("b", "kick", 0, 4, 0.3)
    assert teaching_order([hug, kick], {"hug": 0.8, "kick": 0.2}, {}) == [kick, hug]


def test_classes_take_turns_though_one_scores_higher():
    candidates = apart("a", "hug", [0.95] * 50) + apart("b", "kick", [0.7] * 50)
    counts = Counter(each.label for each in teaching_order(candidates, EVEN, {})[:20])
    assert 8 <= counts["kick"] <= 10


@pytest.mark.parametrize(
    "labels",
    [
        {"spans": tuple(Span("hug", t, t + 1) for t in range(8))},
        {"points": tuple(Point("hug", t) for t in range(8))},
        {"rejections": tuple(Span("hug", t, t + 1) for t in range(8))},
    ],
)
def test_a_class_with_few_timed_labels_goes_ahead(labels):
    candidates = [Segment(video, "hug", 0, 4, 0.9) for video in "def"]
    candidates += [Segment(video, "kick", 0, 4, 0.6) for video in "ghi"]
    order = teaching_order(candidates, EVEN, unwatched("c", **labels))
    assert [each.label for each in order] == ["kick"] * 3 + ["hug"] * 3


def test_a_new_video_goes_ahead_unless_its_candidates_are_faint():
    known, new = Segment("a", "hug", 50, 54, 0.9), Segment("b", "hug", 0, 4, 0.8)
    faint = Segment("c", "hug", 0, 4, 0.3)
    labels = unwatched("a", spans=(Span("hug", 0, 4), Span("hug", 10, 14)))
    assert teaching_order([known, faint, new], EVEN, labels) == [new, known, faint]


def test_thousands_of_weak_candidates_do_not_bury_a_short_list():
    listed = apart("a", "hug", [1, 1, 1, 0.8, 0.7, 0.6]) + apart("b", "kick", [1, 0.9, 0.6])
    weak = [each for video in range(40) for each in apart(f"{video}", "kick", [0.2] * 100)]
    assert set(teaching_order(weak + listed, EVEN, {})[: len(listed)]) == set(listed)


def test_a_moment_is_asked_about_once():
    hug, twin = Segment("a", "hug", 10, 14, 0.9), Segment("a", "kick", 10.5, 14, 0.8)
    elsewhere = Segment("b", "kick", 10, 14, 0.4)
    assert teaching_order([twin, hug, elsewhere], EVEN, {}) == [hug, elsewhere, twin]

    accepted = unwatched("a", spans=(Span("hug", 10, 14),))
    assert teaching_order([twin, elsewhere], EVEN, accepted) == [elsewhere, twin]


def test_a_twin_has_its_turn_after_a_rejection_or_with_a_tag():
    twin, elsewhere = Segment("a", "kick", 10, 14, 0.8), Segment("b", "kick", 10, 14, 0.4)
    rejected = unwatched("a", rejections=(Span("hug", 10, 14),))
    tagged = unwatched("a", spans=(Span("hug", 10, 14),), untimed_tags=frozenset({"kick"}))
    for labels in (rejected, tagged):
        assert teaching_order([elsewhere, twin], EVEN, labels) == [twin, elsewhere]


def test_boundaries_alternate_between_videos():
    points = [
        Segment(video, "boundary", time, time, score - time / 1000)
        for video, score in (("a", 0.9), ("b", 0.89))
        for time in range(3)
    ]
    order = teaching_order(points, {"boundary": 0.5}, {})
    assert [each.video for each in order] == ["a", "b"] * 3


@pytest.mark.parametrize("thresholds", [{}, {"hug": 0.0}, {"hug": 1.0}, {"hug": -9.0}])
@pytest.mark.parametrize("scores", [[0.9, 0.2, 0.0], [900.0, 20.0, 3.0], [2.0, -1.0, -9.0]])
def test_any_scale_of_scores_keeps_its_order(thresholds, scores):
    candidates = apart("a", "hug", scores)
    assert teaching_order(candidates[::-1], thresholds, {}) == candidates


def test_no_candidates_give_an_empty_queue():
    assert teaching_order([], EVEN, unwatched("a", spans=(Span("hug", 0, 1),))) == []


@pytest.mark.parametrize("seed", range(5))
def test_the_order_holds_each_candidate_once_and_survives_a_decision(seed):
    rng = np.random.default_rng(seed)
    candidates = [
        each
        for video in "abc"
        for label, first_seconds in (("hug", 0), ("kick", 5))
        for each in apart(video, label, rng.random(rng.integers(1, 20)).tolist(), first_seconds)
    ]
    labels = {video: VideoAnnotation(video, watched=()) for video in "abc"}
    order = teaching_order(candidates, EVEN, labels)
    assert sorted(order) == sorted(candidates)

    for count, decided in enumerate(order[:10], start=1):
        kind = str(rng.choice(["spans", "rejections"]))
        more = (*getattr(labels[decided.video], kind), Span(*decided[1:4]))
        labels[decided.video] = replace(labels[decided.video], **{kind: more})
        assert teaching_order(sorted(order[count:]), EVEN, labels) == order[count:]


def test_the_queue_does_not_load_pytorch():
    code = "import sys, pipeline.reviewing.queue; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
