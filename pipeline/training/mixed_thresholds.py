"""Calibrates a model that has learnt from any mix of labels, and chooses each class's threshold.

Such labels judge an unfair sample of the segments, in two ways:

- A tagged video shows the wrong segments of the classes that it lacks, but never a right one. So
  those count only by the share of their class's events that have a span or a click.
- An event that was accepted in unwatched time comes without the wrong segments around it. Hours
  of new video hold harder ones than a few rejections do. So the threshold is then kept just below
  the scores of the right segments, unless the class stands very far above all else that was seen.
  In watched time that is done only where it costs hardly any of them.
"""

import heapq
from collections import Counter
from collections.abc import Sequence

import numpy as np

from models.segments import Scores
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

# The threshold from tags stays between these shares of a class's usual best score. A threshold
# model may fail to learn a class from half of its tags, so the upper limit has a least value.
_SHARES_OF_BEST = (0.65, 0.85)
_USUAL_BEST_QUANTILE = 0.75  # So the one of two threshold models that learnt the class decides.
_LEAST_CEILING = 0.25

# A class's threshold lies between that of its tags and that of the calibration, nearer to the one
# with more evidence. These say what counts as much as one of the class's own spans or clicks.
_EVENTS_PER_TAGGED_VIDEO = 2.0
_EVENTS_PER_OTHER_CLASS_EVENT = 0.1

# "Just below" the right segments is a margin below their mean score, in log odds. Within its range,
# it is as wide as keeps the threshold so far above the class's background, which new scenes raise.
_MARGIN_RANGE = (0.5, 2.0)
_CLEARANCE = 3.0
_BACKGROUND_RANK = 4  # among the segments that are not known to be right, as the best few may be
_WATCHED_MARGIN = 0.75
_SPARED_QUANTILE = 0.05  # In watched time, the margin may cost this share of the right segments.
_POOLED_MEAN_EVENTS = 10  # In a class's mean, that of all classes counts as so many segments.


def mixed_thresholds(
    classes: Sequence[str], examples: Sequence[JudgedExample]
) -> tuple[Calibration | None, list[float]]:
    """Return the calibration, which tags alone do not give, and each class's threshold after it."""
    judged = [[each for each in examples if label in each.classes] for label in classes]
    by_tags = _tag_thresholds(classes, judged)
    verdicts = list(map(_weighted_verdicts, classes, judged, by_tags))
    if not any(each.true_events for each in verdicts):
        return None, by_tags.tolist()

    calibration, labels = Calibration.fit(verdicts), np.arange(len(classes))
    by_times = log_odds(np.array(best_threshold(calibration, verdicts)))
    right_scores = list(map(_unseen_right_scores, classes, judged))
    if_unwatched, if_watched = by_tags, np.zeros(len(classes))
    if any(map(len, right_scores)):
        usual_right = log_odds(_mean_scores(right_scores))
        background = log_odds(np.array(list(map(_background_score, classes, judged))))
        margins = np.clip(usual_right - background - _CLEARANCE, *_MARGIN_RANGE)
        if_unwatched = sigmoid(usual_right - margins)
        faint = np.quantile(np.concatenate(right_scores), _SPARED_QUANTILE)
        if_watched = np.minimum(sigmoid(usual_right - _WATCHED_MARGIN), faint)
    # Each line is lowered until the faintest scores to be listed only just reach that threshold.
    unwatched_drops, watched_drops = (
        (calibration.calibrated_log_odds(labels, faintest) - by_times).clip(min=0)
        for faintest in (if_unwatched, if_watched)
    )
    shares = np.array(list(map(_unwatched_share, classes, judged)))
    calibration = calibration.lowered(shares * unwatched_drops + (1 - shares) * watched_drops)

    tag_shares = _tag_shares(classes, judged, verdicts)
    calibrated_by_tags = calibration.calibrated_log_odds(labels, by_tags)
    thresholds = sigmoid(tag_shares * calibrated_by_tags + (1 - tag_shares) * by_times)
    return calibration, thresholds.tolist()


def _tag_thresholds(classes: Sequence[str], judged: Sequence[Sequence[JudgedExample]]) -> Scores:
    """Return the (K,) thresholds that tags give, kept near each class's usual best score.

    That score is the upper quartile of the best segment's in each unseen video with the class. It
    says where this model's right segments lie, on whatever scale.
    """
    thresholds, usual_best = [], []
    for label, examples in zip(classes, judged, strict=True):
        thresholds += tag_thresholds([label], examples)
        best_scores = [
            max((segment.score for segment in example.candidates_of(label)), default=0)
            for example in examples
            if label in example.truth.tags and not example.was_learnt
        ]
        usual_best.append(np.quantile(best_scores, _USUAL_BEST_QUANTILE) if best_scores else np.nan)
    if np.isnan(usual_best).all():
        return np.array(thresholds)
    pooled = np.nanmedian(usual_best)
    best = (np.nan_to_num(usual_best, nan=pooled) + pooled) / 2
    least, most = np.outer(_SHARES_OF_BEST, best)
    return np.asarray(np.clip(thresholds, least, most.clip(min=_LEAST_CEILING)))


def _weighted_verdicts(
    label: str, examples: Sequence[JudgedExample], tag_threshold: float
) -> ClassVerdicts:
    """Judge a class's segments, with less weight for those of the videos that lack the class."""
    timed_events = sum(example.timed_events(label) for example in examples)
    untimed_events = sum(_untimed_events(label, example, tag_threshold) for example in examples)
    timed_share = timed_events / (timed_events + untimed_events) if untimed_events else 1.0

    rows: list[tuple[float, bool, float]] = []  # a score, whether it is right, and its weight
    for example in examples:
        truth = example.truth
        if weight := timed_share if truth.watched_for(label) and label not in truth.tags else 1.0:
            verdicts = verdicts_by_time(truth, label, example.candidates_of(label), EVENT_IOU)
            rows += [(score, is_right, weight) for score, is_right in verdicts]
    scores, is_right, weights = np.array(rows).reshape(-1, 3).T
    return ClassVerdicts(scores, is_right > 0, timed_events, weights)


def _untimed_events(label: str, example: JudgedExample, tag_threshold: float) -> int:
    """Estimate how many of a class's events in an example have neither a span nor a click."""
    if label not in example.truth.untimed_tags:
        return 0
    listed = sum(segment.score >= tag_threshold for segment in example.candidates_of(label))
    return max(max(listed, 1) - example.timed_events(label), 0)


def _unseen_right_scores(label: str, examples: Sequence[JudgedExample]) -> Scores:
    """Return the scores of a class's right segments, from models that had not learnt them."""
    scores = []
    for example in examples:
        if example.timed_events(label) and not example.was_learnt:
            candidates = example.candidates_of(label)
            verdicts = verdicts_by_time(example.truth, label, candidates, EVENT_IOU)
            scores += [score for score, is_right in verdicts if is_right]
    return np.array(scores)


def _background_score(label: str, examples: Sequence[JudgedExample]) -> float:
    """Return how high a class's segments score that are wrong or, in unwatched time, may be so.

    With too few of them to tell, that is 1.
    """
    scores: Counter[float] = Counter()
    for example in examples:
        candidates = example.candidates_of(label)
        verdicts = verdicts_by_time(example.truth, label, candidates, EVENT_IOU)
        scores.update(segment.score for segment in candidates)
        scores.subtract(score for score, is_right in verdicts if is_right)
    highest = heapq.nlargest(_BACKGROUND_RANK, scores.elements())
    return highest[-1] if len(highest) == _BACKGROUND_RANK else 1.0


def _mean_scores(right_scores: Sequence[Scores]) -> Scores:
    """Return the mean score of each of K classes' right segments, drawn towards that of all."""
    # The mean is of the scores, since in log odds a few faint chance matches would drag it down.
    pooled_mean = np.concatenate(right_scores).mean()
    sums = np.array([each.sum() for each in right_scores]) + _POOLED_MEAN_EVENTS * pooled_mean
    counts = np.array([len(each) for each in right_scores])
    return np.asarray(sums / (counts + _POOLED_MEAN_EVENTS))


def _unwatched_share(label: str, examples: Sequence[JudgedExample]) -> float:
    """Return the share of a class's timed events around which wrong segments get no verdict."""
    is_unwatched = []
    for truth in (example.truth for example in examples if example.timed_events(label)):
        watched = Intervals(truth.fully_timed(label))
        times = [time for action, time, *_ in truth.timed_actions if action == label]
        is_unwatched += [not watched.near(time) for time in times]
    return float(np.mean(is_unwatched)) if is_unwatched else 0.0


def _tag_shares(
    classes: Sequence[str],
    judged: Sequence[Sequence[JudgedExample]],
    verdicts: Sequence[ClassVerdicts],
) -> Scores:
    """Return, for each of K classes, the share of the evidence on its threshold that is tags."""
    tagged_videos = [
        sum(label in example.truth.untimed_tags for example in examples)
        for label, examples in zip(classes, judged, strict=True)
    ]
    of_tags = _EVENTS_PER_TAGGED_VIDEO * np.array(tagged_videos)
    events = np.array([each.true_events for each in verdicts])
    of_times = events + _EVENTS_PER_OTHER_CLASS_EVENT * (events.sum() - events)
    return np.asarray(of_tags / (of_tags + of_times))
