"""Orders the open candidates so that those which teach the model most come first."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from pipeline.annotations.annotation import VideoAnnotation
from pipeline.core.segments import Segment

Values = NDArray[np.float64]  # (N,), one for each candidate
Groups = NDArray[np.int64]  # (N,), a number for each candidate's group

_SMALLEST_SCORE = 1e-6
_CLASS_POWER = 0.5
_VIDEO_POWER = 0.5


def teaching_order(
    candidates: Sequence[Segment],
    thresholds: Mapping[str, float],
    labels: Mapping[str, VideoAnnotation],
) -> list[Segment]:
    """Return all the candidates, with those first whose decisions are likely to teach most.

    Args:
        candidates: The open ones, listed or not.
        thresholds: The score from which each class's segments are listed.
        labels: What is known of each video, decisions included.
    """
    if not candidates:
        return []
    decided = [
        (video, label)
        for video, annotation in labels.items()
        for label, *_ in (*annotation.timed_actions, *annotation.rejections)
    ]
    scores = np.array([each.score / (thresholds.get(each.label) or 0.5) for each in candidates])
    worth = scores.clip(min=_SMALLEST_SCORE)
    worth /= _turns([each[:2] for each in candidates], decided, worth) ** _VIDEO_POWER
    classes = [each.label for each in candidates]
    worth /= _turns(classes, (label for _, label in decided), worth) ** _CLASS_POWER
    return [candidates[index] for index in np.argsort(-worth, kind="stable").tolist()]


def _turns(keys: Sequence[Hashable], decided: Iterable[Hashable], worth: Values) -> Values:
    """Number each candidate within its group, from 1, after the decided and the worthier ones."""
    numbers: dict[Hashable, int] = {}
    groups: Groups = np.array([numbers.setdefault(key, len(numbers)) for key in keys])
    order = np.lexsort((-worth, groups))
    ranks = np.empty(len(order))
    ranks[order] = np.arange(len(order)) - groups[order].searchsorted(groups[order])
    counts = Counter(decided)
    return np.asarray(1 + ranks + np.array([counts[key] for key in numbers])[groups])
