"""Chooses each class's threshold where the labels are tags, which cannot judge single segments.

In a video without a tag, every segment of that class is false. Those give the false segments an
hour at each score. In the videos with the tag, whatever exceeds that rate is taken to be right.
"""

from collections.abc import Sequence

import numpy as np

from models.segments import Scores
from pipeline.core.segments import total_seconds
from pipeline.evaluation.matching import searched_time, without_unwatched
from pipeline.training.calibration import log_odds
from pipeline.training.judging import JudgedExample

# Tags cannot show that a faint segment in a tagged video is false, as most are. So they can only
# raise a threshold from the first of these. The papers' decodings give scores very near 1.
_THRESHOLDS = np.append(np.linspace(0.15, 0.95, 81), 1 - np.geomspace(0.04, 1e-5, 30))
_USUAL_THRESHOLD = 0.2  # stands where the videos say little
# Another must gain an event for each squared log odds that it lies from there, up to so many.
_MOST_PRIOR_EVENTS = 4
_FALSE_COST = 0.5  # of a false segment, where a right one gains 1
_BLUR = 0.4  # in log odds: another model, or another video, moves a score by about this much


def tag_thresholds(classes: Sequence[str], examples: Sequence[JudgedExample]) -> list[float]:
    """Return, for each class, the confidence that keeps the most right and the fewest false."""
    return [_class_threshold(label, examples) for label in classes]


def _class_threshold(label: str, examples: Sequence[JudgedExample]) -> float:
    judged = [example for example in examples if label in example.classes]
    tagged = [example for example in judged if label in example.truth.tags]
    untagged = [example for example in judged if label not in example.truth.tags]
    listed_if_tagged, listed_if_untagged = (_listed(label, part) for part in (tagged, untagged))
    tagged_seconds, untagged_seconds = (_seconds(label, part) for part in (tagged, untagged))

    false_if_tagged = listed_if_untagged * tagged_seconds / (untagged_seconds or np.inf)
    right = (listed_if_tagged - false_if_tagged).clip(min=0)
    gains = right - _FALSE_COST * (listed_if_untagged + false_if_tagged)
    departures = log_odds(_THRESHOLDS) - log_odds(np.array(_USUAL_THRESHOLD))
    return float(_THRESHOLDS[np.argmax(gains - np.minimum(departures**2, _MOST_PRIOR_EVENTS))])


def _listed(label: str, examples: Sequence[JudgedExample]) -> Scores:
    """Count the class's segments that each of `_THRESHOLDS` is expected to list in the examples."""
    scores = []
    for example in examples:
        watched = without_unwatched(example.truth, example.candidates_of(label))
        scores += [segment.score for segment in watched]
    margins = log_odds(np.array(scores))[:, None] - log_odds(_THRESHOLDS)
    return np.asarray((1 / (1 + np.exp(-margins / _BLUR))).sum(axis=0))


def _seconds(label: str, examples: Sequence[JudgedExample]) -> float:
    """Add up the time of the examples in which the class was looked for.

    That leaves out unwatched context, and a stretch in which only another class was rejected.
    """
    return sum(
        min(example.watched_seconds, total_seconds(searched_time(example.truth, label)))
        for example in examples
    )
