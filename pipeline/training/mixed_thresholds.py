"""Calibrates a model that has learnt from any mix of labels, and chooses each class's threshold.

The labels judge an unfair sample of the segments, in two ways:

- A tagged video shows the wrong segments of the classes that it lacks, but never a right one. So
  those count only by the share of their class's events that have a span or a click.
- An event that was accepted in unwatched time comes without the wrong segments around it. So it is
  taken to have one such look-alike, with a lower score.
"""

from collections.abc import Sequence

import numpy as np

from pipeline.annotations.annotation import Intervals
from pipeline.evaluation.events.errors import EVENT_IOU
from pipeline.evaluation.matching import verdicts_by_time
from pipeline.training.calibration import (
    Calibration,
    ClassVerdicts,
    best_threshold,
    log_odds,
    sigmoid,
)
from pipeline.training.judging import JudgedExample
from pipeline.training.tag_thresholds import tag_thresholds

_LOOK_ALIKE_DROP = 2.0  # in log odds, below the accepted event's own
# A class's threshold lies between that of its tags and that of the calibration, nearer to the one
# with more evidence. These say what counts as much as one of the class's own spans or clicks.
_EVENTS_PER_TAGGED_VIDEO = 2.0
_EVENTS_PER_OTHER_CLASS_EVENT = 0.1


def mixed_thresholds(
    classes: Sequence[str], examples: Sequence[JudgedExample]
) -> tuple[Calibration | None, list[float]]:
    """Return the calibration, which tags alone do not give, and each class's threshold after it."""
    by_tags = tag_thresholds(classes, examples)
    judged = [[each for each in examples if label in each.classes] for label in classes]
    verdicts = list(map(_weighted_verdicts, classes, judged, by_tags))
    timed_events = np.array([each.true_events for each in verdicts])
    if not timed_events.any():
        return None, by_tags

    calibration = Calibration.fit(verdicts)
    by_times = best_threshold(calibration, verdicts)
    tagged_videos = np.array(
        [
            sum(label in example.truth.untimed_tags for example in of_class)
            for label, of_class in zip(classes, judged, strict=True)
        ]
    )
    tag_evidence = _EVENTS_PER_TAGGED_VIDEO * tagged_videos
    other_events = timed_events.sum() - timed_events
    time_evidence = timed_events + _EVENTS_PER_OTHER_CLASS_EVENT * other_events
    tag_shares = tag_evidence / (tag_evidence + time_evidence)
    calibrated_by_tags = calibration.calibrated_log_odds(np.arange(len(classes)), np.array(by_tags))
    blended = tag_shares * calibrated_by_tags + (1 - tag_shares) * log_odds(np.array(by_times))
    return calibration, sigmoid(blended).tolist()


def _weighted_verdicts(
    label: str, examples: Sequence[JudgedExample], tag_threshold: float
) -> ClassVerdicts:
    """Judge a class's segments, with weights that make them a fair sample of a new video's."""
    timed_events = sum(example.timed_events(label) for example in examples)
    untimed_events = sum(_untimed_events(label, example, tag_threshold) for example in examples)
    timed_share = timed_events / (timed_events + untimed_events) if untimed_events else 1.0

    rows: list[tuple[float, bool, float]] = []  # a score, whether it is right, and its weight
    for example in examples:
        truth = example.truth
        verdicts = verdicts_by_time(truth, label, example.candidates_of(label), EVENT_IOU)
        weight = timed_share if truth.watched and label not in truth.tags else 1.0
        rows += [(score, is_right, weight) for score, is_right in verdicts]
        if unwatched_share := _unwatched_share(label, example):
            right_scores = np.array([score for score, is_right in verdicts if is_right])
            look_alikes = sigmoid(log_odds(right_scores) - _LOOK_ALIKE_DROP)
            rows += [(score, False, unwatched_share) for score in look_alikes.tolist()]
    scores, is_right, weights = np.array([row for row in rows if row[2]]).reshape(-1, 3).T
    return ClassVerdicts(scores, is_right > 0, timed_events, weights)


def _untimed_events(label: str, example: JudgedExample, tag_threshold: float) -> int:
    """Estimate how many of a class's events in an example have neither a span nor a click."""
    if label not in example.truth.untimed_tags:
        return 0
    listed = sum(segment.score >= tag_threshold for segment in example.candidates_of(label))
    return max(max(listed, 1) - example.timed_events(label), 0)


def _unwatched_share(label: str, example: JudgedExample) -> float:
    """Return the share of a class's timed events around which wrong segments get no verdict."""
    truth = example.truth
    if label in truth.untimed_tags:
        return 1.0
    if truth.is_watched_throughout or label not in truth.tags:
        return 0.0
    watched = Intervals(truth.watched)
    times = [time for action, time, *_ in truth.timed_actions if action == label]
    return sum(not watched.near(time) for time in times) / len(times)
