"""Scores the detector's candidates by the teacher too, since the two err in different ways."""

import numpy as np

from models.actionformer.decoding import Candidates, Scan
from models.actionformer.settings import ActionFormerSettings
from models.segments import Scores

_FLOOR_QUANTILE = 0.25  # of a curve. Outside the video it counts as that low.
# Each pair of powers holds where the discriminant has no say, and where it has all. They keep a
# usual right segment's score near a half.
_DETECTOR_POWERS = (0.4, 0.125)
_TEACHER_POWERS = (0.12, 0.75)
_PRESENCE_POWERS = (0.28, 0.0)
_CONTRAST_POWER = 0.6
_PRESENCE_ROWS = 8
# These scores are about a root of the detector's, so the decoding's settings are scaled to suit.
_DECODING_FACTORS = {"contrast_power": 4 / 15, "nms_sigma": 4 / 3}


def rescored(found: Scan, logits: Scores, say: Scores) -> Candidates:
    """Give each of the detector's candidates a product of powers of four figures from 0 to 1.

    They are its own score; the teacher's probability within it; its contrast, which is the
    teacher's mean logit within it less that on its flanks, as a share of the class's range in the
    video; and the class's presence, which is the mean of the dense head's best rows in the video.

    Args:
        found: What the detector sees in a video.
        logits: (T, K), the teacher's.
        say: (K,), the discriminant's share in those logits.
    """
    candidates, labels = found.candidates, found.candidates.labels
    floors = np.quantile(logits, _FLOOR_QUANTILE, axis=0)
    inside, flanks = candidates.curve_means(logits - floors)
    probabilities = np.exp(-np.logaddexp(0, -inside - floors[labels]))
    contrasts = (inside - flanks) / np.ptp(logits, axis=0)[labels].clip(min=1e-6)

    scores = candidates.scores ** np.interp(say[labels], (0, 1), _DETECTOR_POWERS)
    scores *= probabilities ** np.interp(say[labels], (0, 1), _TEACHER_POWERS)
    scores *= ((1 + contrasts) / 2).clip(0, 1) ** _CONTRAST_POWER
    if found.dense is not None:
        presence = np.sort(found.dense, axis=0)[-_PRESENCE_ROWS:].mean(axis=0)
        scores *= presence[labels] ** np.interp(say[labels], (0, 1), _PRESENCE_POWERS)
    return candidates.rescored(scores)


def gentler_decoding(settings: ActionFormerSettings, weight: float) -> ActionFormerSettings:
    """Adapt the decoding to scores in which those of `rescored` have a weight from 0 to 1."""
    scaled = {
        name: getattr(settings, name) * factor**weight for name, factor in _DECODING_FACTORS.items()
    }
    return settings.model_copy(update=scaled)
