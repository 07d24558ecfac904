"""Scores the detector's candidates by both networks, which err in different ways."""

import numpy as np

from models.actionformer.decoding import Candidates
from models.segments import Scores

_FLOOR_QUANTILE = 0.25  # of a curve. Outside the video it counts as that low.
_TEACHER_POWER = 0.3
_CONTRAST_POWER = 1.0
_KEPT_POWER = 0.25  # of the detector's score, where the discriminant has all the say
_ROOT = 1.5


def rescored(candidates: Candidates, logits: Scores, say: Scores) -> Candidates:
    """Give each candidate a weighted geometric mean of three probabilities."""
    floors = np.quantile(logits, _FLOOR_QUANTILE, axis=0)
    inside, flanks = candidates.curve_means(logits - floors)
    share = say[candidates.labels]
    log_scores = (
        (1 - (1 - _KEPT_POWER) * share) * np.log(candidates.scores)
        + (_TEACHER_POWER + (1 - _TEACHER_POWER) * share)
        * _log_sigmoid(inside + floors[candidates.labels])
        + _CONTRAST_POWER * _log_sigmoid(inside - flanks)
    )
    return candidates.rescored(np.exp(log_scores / _ROOT))


def _log_sigmoid(logits: Scores) -> Scores:
    return np.asarray(-np.logaddexp(0, -logits))
