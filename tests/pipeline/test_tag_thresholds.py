"""The thresholds that tags can set."""

from pipeline.annotations.annotation import Span, VideoAnnotation
from pipeline.core.segments import Segment
from pipeline.training.judging import JudgedExample
from pipeline.training.tag_thresholds import tag_thresholds

HOUR_SECONDS = 3600


def video(scores, tagged=False, seconds=HOUR_SECONDS, **labels):
    truth = VideoAnnotation("v", untimed_tags=frozenset("a" * tagged), **labels)
    segments = [Segment("v", "a", 9 * n, 9 * n + 4, score) for n, score in enumerate(scores)]
    return JudgedExample(truth, seconds, segments, ["a"])


def threshold(*examples):
    return tag_thresholds(["a"], examples)[0]


def test_it_rises_above_the_false_segments_of_untagged_videos():
    assert 0.55 < threshold(video([0.95] * 6 + [0.5] * 40, True), video([0.5] * 40)) < 0.9


def test_it_parts_scores_that_are_all_near_one():
    assert 0.98 < threshold(video([0.9999] * 10 + [0.98] * 40, True), video([0.98] * 40)) < 0.9999


def test_it_keeps_a_tagged_videos_fainter_events_where_untagged_ones_have_none():
    assert threshold(video([0.95] + [0.4] * 9, True), video([0.01] * 40)) < 0.3


def test_false_segments_count_by_the_hour():
    tagged = video([0.5] * 20, True)
    assert threshold(tagged, video([0.5] * 5, seconds=10 * HOUR_SECONDS)) < 0.5
    assert threshold(tagged, video([0.5] * 5, seconds=HOUR_SECONDS / 10)) > 0.5


def test_segments_in_unwatched_time_are_not_false():
    tagged = video([0.5] * 5, True)
    assert threshold(tagged, video([0.5] * 40, watched=((1000, 2000),))) < 0.5


def test_time_in_which_only_another_class_was_rejected_does_not_dilute_the_false_segments():
    examples = video([0.5] * 20, True), video([0.5] * 20)
    rejection = video([], seconds=99 * HOUR_SECONDS, watched=(), rejections=(Span("b", 0, 9),))
    assert threshold(*examples, rejection) == threshold(*examples)


def test_one_false_segment_does_not_silence_a_class():
    assert threshold(video([0.7], True), video([0.8])) < 0.7


def test_a_class_without_any_judged_video_gets_the_usual_threshold():
    assert round(threshold(), 2) == 0.2
