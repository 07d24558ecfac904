"""Orders the open candidates so that those which teach the model most come first.

Active learning usually asks about what a model doubts most. That suits a classifier, for which
yes and no are worth the same. A detector gains far more from a yes: an accepted segment gives it
an event's class and both of its ends, while a rejection adds a few rows to hours of background.
So a candidate's *worth* is its chance of being an event, lowered by how much of its kind is known:

- **Its class.** The n-th label of a class adds about 1/n to what is known of it. So classes take
  turns, and one with few timed labels goes ahead until it has caught up.
- **Its class in its video.** Events of one video look alike, so a new video teaches more, by
  the same rule.
- **Its moment.** A moment is often proposed under several classes. One look settles that, and a
  span counts against the other classes there, so its *twins* wait.

Rejections count as labels do, so a class or a video that yields nothing gives way. They need not
be sought: the likeliest candidates that are wrong are the very mistakes that would be listed.
Each candidate also counts those ahead of it as decided. The order is thus a plan for many
decisions, and need not be made anew after each.
"""

from collections.abc import Iterator, Mapping, Sequence
from operator import itemgetter

import numpy as np
from numpy.typing import NDArray

from models.segments import temporal_iou
from pipeline.annotations.annotation import Point, Span, VideoAnnotation
from pipeline.core.segments import Segment

Values = NDArray[np.float64]  # (N,), one for each segment
Groups = NDArray[np.int64]  # (N,), the number of each segment's class, video, or both

# Methods score on different scales, but each threshold lies near even odds. The odds of being an
# event are taken to be this power of the score over the threshold.
_ODDS_POWER = 3
_USUAL_THRESHOLD = 0.5  # for a class that has none above 0
_FAINT_RATIO = 1e-4  # of a score to its threshold

_TWIN_IOU = 0.5
_TWIN_WORTH = 0.02  # as a share of what it would be worth alone
_NEIGHBOURS = 4  # on either side in time, among which a segment's twins are sought


def teaching_order(
    candidates: Sequence[Segment],
    thresholds: Mapping[str, float],
    labels: Mapping[str, VideoAnnotation],
) -> list[Segment]:
    """Return all the candidates, with those first whose decisions are likely to teach most.

    Args:
        candidates: The open ones, listed or not. They may be points.
        thresholds: The score from which each class's segments are listed.
        labels: What is known of each video, decisions included.
    """
    if not candidates:
        return []
    # The timed labels join the candidates, and are ahead of them all in every comparison.
    count, segments = len(candidates), [*candidates, *_timed_labels(labels)]
    videos, names, starts, ends, scores = ([*map(itemgetter(k), segments)] for k in range(5))
    video_numbers, classes = _numbered(videos), _numbered(names)
    worth = _chances(np.array(scores), np.array([thresholds.get(name, 0.0) for name in names]))
    worth[count:] = np.inf

    is_twin = _are_twins(video_numbers, np.array([starts, ends], float).T, worth)
    for index in np.flatnonzero(is_twin[:count]).tolist():
        # A tag vouches for its class, which may well happen together with another.
        annotation = labels.get(videos[index])
        if annotation is None or names[index] not in annotation.untimed_tags:
            worth[index] *= _TWIN_WORTH

    worth /= _turns(video_numbers * (classes.max() + 1) + classes, worth)
    worth /= _turns(classes, worth)
    return [candidates[index] for index in np.argsort(-worth[:count], kind="stable").tolist()]


def _timed_labels(
    labels: Mapping[str, VideoAnnotation],
) -> Iterator[tuple[str, str, float, float, float]]:
    """Yield every span, point and rejection as a segment's first five fields.

    Only the spans have a length, since only they say what else a candidate there would be.
    """
    for video, annotation in labels.items():
        for label, start, end, _ in annotation.spans:
            yield video, label, start, end, 1.0
        others: list[Point | Span] = [*annotation.points, *annotation.rejections]
        for other in others:
            yield video, other.label, -1.0, -1.0, 1.0


def _numbered(keys: Sequence[str]) -> Groups:
    """Number the keys from 0, so that equal ones have the same number."""
    numbers = {key: number for number, key in enumerate(dict.fromkeys(keys))}
    return np.fromiter(map(numbers.__getitem__, keys), np.int64)


def _chances(scores: Values, thresholds: Values) -> Values:
    """Estimate each segment's chance of being an event, from its score and its threshold."""
    ratios = scores / np.where(thresholds > 0, thresholds, _USUAL_THRESHOLD)
    # A file's scores may be 0 or less. This makes them slightly positive, and keeps their order.
    ratios = np.maximum(ratios, _FAINT_RATIO / (1 - ratios.clip(max=0)))
    odds = ratios.clip(max=1 / _FAINT_RATIO) ** _ODDS_POWER
    return np.asarray(odds / (1 + odds))


def _are_twins(videos: Groups, bounds: NDArray[np.float64], worth: Values) -> NDArray[np.bool_]:
    """Tell which of (N, 2) segments much overlap a worthier one. Of equals, the earlier stands."""
    in_time_order = np.lexsort((bounds.sum(axis=1), videos))
    videos, bounds, worth = videos[in_time_order], bounds[in_time_order], worth[in_time_order]
    is_twin = np.zeros(len(worth), bool)
    for distance in range(1, _NEIGHBOURS + 1):
        earlier, later = np.s_[:-distance], np.s_[distance:]
        are_alike = temporal_iou(bounds[earlier], bounds[later]) >= _TWIN_IOU
        are_alike &= videos[earlier] == videos[later]
        is_later_worthier = worth[later] > worth[earlier]
        is_twin[in_time_order[earlier]] |= are_alike & is_later_worthier
        is_twin[in_time_order[later]] |= are_alike & ~is_later_worthier
    return is_twin


def _turns(groups: Groups, worth: Values) -> Values:
    """Give each segment its place in its group, from 1 for the worthiest."""
    order = np.lexsort((-worth, groups))
    turns = np.empty(len(order))
    turns[order] = 1 + np.arange(len(order)) - groups[order].searchsorted(groups[order])
    return turns
