"""Turns a method's scores into probabilities that its segments are right (Platt, 1999)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from models.data import Detection
from models.segments import Scores

_SMALLEST_SCORE = 1e-6  # keeps the log-odds of a score of 0 or 1 finite
_LOG_SLOPE_RANGE = (-3, 2)  # Beyond it, rounding would make different scores equal.
# The widths of the priors on a line's log-slope and on its midpoint, the log-odds that it takes to
# a probability of a half. The shared line centres on the method's own scores, and a class's on it.
_SHARED_WIDTHS = (1.0, 0.5)
_CLASS_WIDTHS = (0.2, 0.3)
_NEW_VIDEO_SHIFT = 0.5  # by which a like segment's log-odds may be higher or lower in a new video


@dataclass(frozen=True)
class ClassVerdicts:
    """What the labels say of one class's N segments.

    Attributes:
        scores: (N,), the method's scores, from 0 to 1.
        is_right: (N,), which segments match a true event.
        true_events: How many events there are, including those that no segment matches.
        weights: How much each segment counts: (N,), or one figure for all.
    """

    scores: Scores
    is_right: NDArray[np.bool_]
    true_events: int
    weights: Scores | float = 1.0


@dataclass(frozen=True, eq=False)
class Calibration:
    """A calibration is a rising line for each class, from a score's log-odds to the true ones.

    Attributes:
        terms: (K, 2), each class's slope and intercept.
    """

    terms: NDArray[np.float64]

    @classmethod
    def fit(cls, verdicts: Sequence[ClassVerdicts]) -> Self:
        """Fit one logistic regression to all K classes, so that rare ones follow the others.

        New videos hold other backgrounds, and another model scores them. So each verdict counts
        half at a somewhat lower score and half at a higher one. That keeps the line clear of the
        thousands of wrong segments in idle hours, even if a few right ones score just above them.
        """
        labels = np.repeat(np.arange(len(verdicts)), [len(each.scores) for each in verdicts])
        logits = torch.from_numpy(log_odds(np.concatenate([each.scores for each in verdicts])))
        targets = torch.from_numpy(np.concatenate([each.is_right for each in verdicts])).double()
        weights = torch.from_numpy(_weights(verdicts))
        shifted = torch.stack([logits - _NEW_VIDEO_SHIFT, logits + _NEW_VIDEO_SHIFT])  # (2, N)
        # Row 0 is shared and the others are the classes', all in widths of their priors.
        departures = torch.zeros(1 + len(verdicts), 2, dtype=torch.double, requires_grad=True)
        widths = torch.tensor([_SHARED_WIDTHS] + [_CLASS_WIDTHS] * len(verdicts))
        optimizer = torch.optim.LBFGS([departures], max_iter=100, line_search_fn="strong_wolfe")

        def terms() -> Tensor:
            scaled = departures * widths
            log_slopes, midpoints = (scaled[0] + scaled[1:]).T
            slopes = log_slopes.clamp(*_LOG_SLOPE_RANGE).exp()
            return torch.stack([slopes, -slopes * midpoints], dim=1)

        def loss() -> Tensor:
            optimizer.zero_grad()
            slopes, intercepts = terms()[labels].T
            errors = functional.binary_cross_entropy_with_logits(
                slopes * shifted + intercepts, targets.expand_as(shifted), reduction="none"
            )
            # A Cauchy prior holds a midpoint in place where the right and the wrong segments
            # leave a gap, and yet lets it go far where they demand that.
            total = (weights * errors.mean(dim=0)).sum() + departures[:, 0].square().sum() / 2
            total += departures[:, 1].square().log1p().sum()
            total.backward()
            return total

        optimizer.step(loss)
        return cls(terms().detach().numpy())

    def probabilities(self, labels: int | NDArray[np.int64], scores: Scores) -> Scores:
        """Return the (N,) probabilities of (N,) scores, given their class or their (N,) classes."""
        return sigmoid(self.calibrated_log_odds(labels, scores))

    def calibrated_log_odds(self, labels: int | NDArray[np.int64], scores: Scores) -> Scores:
        """Return the log odds of what `probabilities` gives."""
        slopes, intercepts = self.terms[labels].T
        return np.asarray(slopes * log_odds(scores) + intercepts)

    def lowered(self, drops: Scores) -> Self:
        """Return the calibration whose K lines lie lower by these (K,) log odds."""
        return type(self)(self.terms - drops[:, None] * (0, 1))

    def apply(self, detections: Sequence[Detection]) -> list[Detection]:
        """Return the detections with probabilities in place of their scores."""
        labels = np.array([detection.label for detection in detections], np.int64)
        scores = self.probabilities(labels, np.array([each.score for each in detections]))
        pairs = zip(detections, scores.tolist(), strict=True)
        return [detection._replace(score=score) for detection, score in pairs]


def best_threshold(calibration: Calibration, verdicts: Sequence[ClassVerdicts]) -> float:
    """Return the probability from which listing a segment raises the short list's expected F1.

    That is half of the best F1 that can be had (Lipton et al., 2014).
    """
    by_class = [calibration.probabilities(k, each.scores) for k, each in enumerate(verdicts)]
    probabilities = np.concatenate(by_class)
    best_first = np.argsort(-probabilities, kind="stable")
    weights = _weights(verdicts)[best_first]
    expected_right, listed = (weights * probabilities[best_first]).cumsum(), weights.cumsum()
    true_events = sum(each.true_events for each in verdicts)
    return float(np.max(expected_right / (listed + true_events), initial=0)) or 0.5


def _weights(verdicts: Sequence[ClassVerdicts]) -> Scores:
    """Return the weight of every segment, class by class."""
    return np.concatenate([np.full(len(each.scores), each.weights) for each in verdicts])


def log_odds(scores: Scores) -> Scores:
    """Return the log odds of scores from 0 to 1, kept finite."""
    bounded = scores.astype(np.float64).clip(_SMALLEST_SCORE, 1 - _SMALLEST_SCORE)
    return np.asarray(np.log(bounded / (1 - bounded)))


def sigmoid(logits: Scores) -> Scores:
    """Return the scores from 0 to 1 that have these log odds."""
    return np.asarray(np.exp(-np.logaddexp(0, -logits)))
