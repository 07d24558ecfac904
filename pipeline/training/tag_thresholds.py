"""Chooses each class's threshold where the labels are tags, which cannot judge single segments."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from pipeline.evaluation.matching import verdicts_by_tag
from pipeline.training.judging import JudgedExample

# A threshold lies this share of the way up the gap between the videos that it drops and those that
# it keeps. It is low, as a video's other events score less than its best one.
_GAP_SHARE = 0.25


def tag_thresholds(classes: Sequence[str], examples: Sequence[JudgedExample]) -> list[float]:
    """Return, for each class, the confidence that best tells the videos with its tag from the rest.

    A video counts with the score of its best segment of the class.
    """
    thresholds = []
    for label in classes:
        verdicts = [
            verdict
            for example in examples
            if label in example.classes
            for verdict in verdicts_by_tag(example.truth, label, example.candidates)
        ]
        scores, is_right = np.array(verdicts).reshape(-1, 2).T
        thresholds.append(class_threshold(scores, is_right > 0))
    return thresholds


def class_threshold(scores: NDArray[np.floating], is_right: NDArray[np.bool_]) -> float:
    """Return the threshold that tells a class's right segments from its wrong ones best, by F1.

    Args:
        scores: (N,), the segments' confidences, from 0 to 1.
        is_right: (N,), which of them are right.

    Returns:
        A threshold in the best gap between two scores, or 1 if no score is above 0.
    """
    negated_levels, level_of_score = np.unique(np.append(-scores, 0), return_inverse=True)
    levels = -negated_levels  # from the highest score down to 0
    if len(levels) == 1:
        return 1.0
    kept = np.bincount(level_of_score[:-1], None, len(levels)).cumsum()[:-1]
    kept_right = np.bincount(level_of_score[:-1], is_right, len(levels)).cumsum()[:-1]
    best = np.argmax(kept_right / (kept + is_right.sum()))  # half the F1 of keeping each level
    return float(levels[best + 1] + _GAP_SHARE * (levels[best] - levels[best + 1]))
