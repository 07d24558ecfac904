"""The confidence from which a class's segments are listed, set from tagged videos."""

import numpy as np
from numpy.typing import NDArray

# A model is surer of the videos that it learnt from than of new ones. So of the gap between the
# videos that a threshold keeps and those that it drops, it lies only this share of the way up.
_GAP_SHARE = 0.25


def class_threshold(best: NDArray[np.floating], tagged: NDArray[np.bool_]) -> float:
    """`best` is each video's most confident segment of the class, from 0 to 1, and `tagged`
    whether it holds the class. The threshold tells those apart with the highest F1.
    """
    levels = np.unique(np.append(best, 0))[::-1]
    if len(levels) == 1:
        return 1.0
    kept = best >= levels[:-1, None]  # (cuts, videos)
    cut = np.argmax((kept & tagged).sum(axis=1) / (kept.sum(axis=1) + tagged.sum()))
    return float(levels[cut + 1] + _GAP_SHARE * (levels[cut] - levels[cut + 1]))
