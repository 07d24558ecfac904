"""Thresholds and probabilities from any mix of labels, on simulated scores."""

from dataclasses import replace

import numpy as np
import pytest

from pipeline.annotations.annotation import Point, Span, VideoAnnotation
from pipeline.core.segments import Segment
from pipeline.training.calibration import sigmoid
from pipeline.training.judging import JudgedExample
from pipeline.training.mixed_thresholds import mixed_thresholds

CLASSES = ("a", "b")
EVENTS, WRONG_SEGMENTS = 4, 20  # of a video; the latter for each class
SCORES = np.linspace(0.001, 0.999, 999)


def videos(count, seed=0):
    """Simulate videos with full spans. They hold a, b and nothing in turn."""
    rng, examples = np.random.default_rng(seed), []
    for index in range(count):
        spans = [
            Span(k, 10 * n, 10 * n + 5) for k in CLASSES[index % 3 :][:1] for n in range(EVENTS)
        ]
        segments = [Segment("v", *span[:3], float(sigmoid(rng.normal(0.2, 0.6)))) for span in spans]
        for label in CLASSES:
            for n, score in enumerate(sigmoid(rng.normal(-2.6, 0.8, WRONG_SEGMENTS)).tolist(), 10):
                segments.append(Segment("v", label, 10 * n, 10 * n + 5, score))
        examples.append(
            JudgedExample(VideoAnnotation("v", spans=tuple(spans)), 600, segments, CLASSES)
        )
    return examples


def relabelled(example, **labels):
    return replace(example, truth=replace(example.truth, **labels))


def tagged(example, **labels):
    return relabelled(example, **{"untimed_tags": example.truth.tags, "spans": ()} | labels)


def reviewed(example):
    """Accept a video's events and reject its faintest segment of each class, but watch nothing."""
    faintest = [min(example.candidates_of(k), key=lambda each: each.score) for k in CLASSES]
    return relabelled(example, watched=(), rejections=tuple(Span(*each[1:4]) for each in faintest))


def least_listed_scores(examples):
    """Return each class's threshold as one of the model's own scores."""
    calibration, thresholds = mixed_thresholds(CLASSES, examples)
    if calibration is None:
        return np.array(thresholds)
    by_class = [calibration.probabilities(k, SCORES) >= thresholds[k] for k in range(len(CLASSES))]
    return SCORES[np.argmax(by_class, axis=1)]


def f1_on_new_videos(examples):
    least = dict(zip(CLASSES, least_listed_scores(examples), strict=True))
    new = videos(90, seed=99)
    listed = [each for video in new for each in video.candidates if each.score >= least[each.label]]
    right = sum(segment.start_seconds < 100 for segment in listed)
    return 200 * right / (len(listed) + sum(len(video.truth.spans) for video in new))


def test_tags_alone_give_a_good_short_list_and_no_probabilities():
    examples = list(map(tagged, videos(30)))
    assert mixed_thresholds(CLASSES, examples)[0] is None
    assert f1_on_new_videos(examples) > 75


@pytest.mark.parametrize("labelled", [tagged, relabelled])
def test_in_a_wide_empty_gap_the_threshold_lies_nearer_to_the_right_segments(labelled):
    examples = []
    for example in videos(9):
        parted = [
            each._replace(score=0.7 if each.start_seconds < 100 else 0.01)
            for each in example.candidates
        ]
        examples.append(labelled(replace(example, candidates=parted)))
    assert least_listed_scores(examples).min() > 0.4


def test_tagged_videos_do_not_lower_the_probabilities_that_spans_give():
    everything = videos(120)
    mix = [*everything[:12], *map(tagged, everything[12:])]
    probabilities = [
        mixed_thresholds(CLASSES, examples)[0].probabilities(0, np.array([0.4, 0.5, 0.6]))
        for examples in (mix, everything)
    ]
    assert probabilities[0] == pytest.approx(probabilities[1], abs=0.1)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "times",
    [
        {"spans": (Span("a", 0, 5),)},
        {"spans": (Span("a", 400, 405),)},  # which the model has missed
        {"points": (Point("a", 2), Point("a", 12), Point("a", 102))},
    ],
)
def test_a_few_times_among_tags_leave_the_short_list_as_good(times, seed):
    first, *others = videos(30, seed)
    tags = list(map(tagged, others))
    before = f1_on_new_videos([tagged(first), *tags])
    assert f1_on_new_videos([tagged(first, **times), *tags]) > before - 1


def test_a_class_without_times_has_about_the_threshold_of_its_tags():
    examples = [each if "a" in each.truth.tags else tagged(each) for each in videos(30)]
    by_tags = least_listed_scores(list(map(tagged, examples)))[1]
    assert least_listed_scores(examples)[1] == pytest.approx(by_tags, abs=0.03)


@pytest.mark.parametrize("seed", range(3))
def test_easy_rejections_do_not_let_the_harder_segments_of_new_videos_in(seed):
    assert f1_on_new_videos(list(map(reviewed, videos(9, seed)))) > 85


def test_fainter_events_are_listed_only_of_a_class_that_stands_far_above_all_that_was_seen():
    examples = []
    for example in map(reviewed, videos(9)):
        quieter = [
            each._replace(score=each.score / 30)
            if each.label == "a" and each.start_seconds >= 100
            else each
            for each in example.candidates
        ]
        examples.append(replace(example, candidates=quieter))
    clear, cluttered = least_listed_scores(examples)
    assert 0.1 < clear < 0.25 < 0.4 < cluttered


def test_a_loud_segment_in_unwatched_time_is_not_taken_to_be_wrong():
    examples = list(map(reviewed, videos(9)))
    loud = [Segment("v", label, 500, 505, 0.99) for label in CLASSES]
    with_loud = [replace(each, candidates=[*each.candidates, *loud]) for each in examples]
    assert least_listed_scores(with_loud).tolist() == least_listed_scores(examples).tolist()


def test_hard_rejections_raise_the_threshold():
    examples = list(map(reviewed, videos(9)))
    hard = Segment("v", "a", 500, 505, 0.6)
    truth = VideoAnnotation("v", rejections=(Span("a", 500, 505),), watched=())
    rejected = [JudgedExample(truth, 600, [hard], CLASSES)] * 40
    assert least_listed_scores([*examples, *rejected])[0] > 0.6


def test_accepted_segments_that_the_model_has_all_missed_still_give_thresholds():
    examples = [replace(reviewed(example), candidates=[]) for example in videos(3)]
    assert mixed_thresholds(CLASSES, examples)[1] == pytest.approx([0.5, 0.5])


def test_the_high_scores_of_learnt_segments_do_not_keep_new_events_off_the_list():
    truth = VideoAnnotation("v", spans=(Span("a", 0, 5),), watched=())
    learnt = JudgedExample(truth, 600, [Segment("v", "a", 0, 5, 0.95)], CLASSES, was_learnt=True)
    assert least_listed_scores([learnt] * 10)[0] < 0.5


def test_a_threshold_model_that_has_failed_does_not_silence_a_class():
    noise = [Segment("v", "a", 9 * n, 9 * n + 4, 0.3 + n / 1000) for n in range(40)]
    examples = [
        JudgedExample(VideoAnnotation("v", frozenset(tags)), 600, noise, CLASSES)
        for tags in ("a", "b") * 4
    ]
    assert least_listed_scores(examples)[0] < 0.35
