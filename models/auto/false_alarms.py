"""Counts how high each class's curve goes where the class is known not to happen."""

import numpy as np

from models.auto.evidence import Mask
from models.segments import Scores

_BIN_EDGES = np.linspace(-16, 16, 1601)  # in logits


class FalseAlarms:
    """A histogram of each class's logits in the rows that lack the class."""

    def __init__(self, num_classes: int) -> None:
        self._counts = np.zeros((num_classes, len(_BIN_EDGES) + 1), np.int64)

    def add(self, curves: Scores, absent: Mask) -> None:
        """Count one video's (T, K) curves, in the (T, K) rows from which each class is absent."""
        for counts, curve, is_absent in zip(self._counts, curves.T, absent.T, strict=True):
            counts += np.bincount(_BIN_EDGES.searchsorted(curve[is_absent]), minlength=len(counts))

    def discovery_rates(self, label: int, curve: Scores, heights: Scores) -> Scores:
        """Give the false discovery rate of cutting a (T,) curve at each of (N,) heights.

        That is the rows that would reach the height if the video lacked the class, as a share of
        those that do. It is 0 for a class that no row is known to lack.
        """
        reaching = self._counts[label, ::-1].cumsum()[::-1]
        expected = len(curve) * reaching[_BIN_EDGES.searchsorted(heights)] / max(reaching[0], 1)
        observed = len(curve) - np.sort(curve).searchsorted(heights)
        return np.asarray(expected / observed.clip(min=1)).clip(max=1)
