"""The confidence from which a class's segments are listed."""

import numpy as np
from numpy.typing import NDArray

# A model is surer of the videos that it learnt from than of new ones. So of the gap between the
# videos that a threshold keeps and those that it drops, it lies only this share of the way up.
_GAP_SHARE = 0.25


def class_threshold(scores: NDArray[np.floating], right: NDArray[np.bool_]) -> float:
    """The threshold that tells a class's right findings from its wrong ones with the highest F1."""
    levels, places = np.unique(np.append(-scores, 0), return_inverse=True)
    if len(levels) == 1:
        return 1.0
    kept, hits = (np.bincount(places[:-1], w, len(levels)).cumsum()[:-1] for w in (None, right))
    cut = np.argmax(hits / (kept + right.sum()))
    return float(-levels[cut + 1] + _GAP_SHARE * (levels[cut + 1] - levels[cut]))
