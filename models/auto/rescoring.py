"""Scores the detector's candidates by the teacher too, since the two err in different ways."""

import numpy as np

from models.actionformer.decoding import Candidates
from models.segments import Scores

_FLOOR_QUANTILE = 0.25  # of a curve. Outside the video it counts as that low.
# The powers of the detector's score and of the teacher's probability: where the discriminant has
# no say, and where it has all. They keep a usual right segment's score near a half.
_DETECTOR_POWERS = (0.5, 0.125)
_TEACHER_POWERS = (0.15, 0.75)
_CONTRAST_POWER = 0.75


def rescored(candidates: Candidates, logits: Scores, say: Scores) -> Candidates:
    """Multiply powers of the detector's score, the teacher's probability, and its contrast.

    The contrast is the teacher's mean logit within a segment less that on its flanks, as a share
    of the class's range in the video, and brought into the range from 0 to 1.

    Args:
        candidates: The detector's.
        logits: (T, K), the teacher's.
        say: (K,), the discriminant's share in those logits.
    """
    labels, floors = candidates.labels, np.quantile(logits, _FLOOR_QUANTILE, axis=0)
    inside, flanks = candidates.curve_means(logits - floors)
    probabilities = np.exp(-np.logaddexp(0, -inside - floors[labels]))
    contrasts = (inside - flanks) / np.ptp(logits, axis=0)[labels].clip(min=1e-6)
    return candidates.rescored(
        candidates.scores ** np.interp(say[labels], (0, 1), _DETECTOR_POWERS)
        * probabilities ** np.interp(say[labels], (0, 1), _TEACHER_POWERS)
        * ((1 + contrasts) / 2).clip(0, 1) ** _CONTRAST_POWER
    )
