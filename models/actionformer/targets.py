"""Says what each step of the pyramid should predict, given the spans in its input."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from models.actionformer.steps import Steps
from models.segments import Labels, Spans, span_lengths

_EQUAL_LENGTH_ROWS = 1e-3  # Spans that differ by no more are one action with several classes.


@dataclass(frozen=True)
class Targets:
    """The targets of S steps.

    Attributes:
        classes: (S, K), 1 for the classes of the span that a step took, and otherwise 0.
        distances: (S, 2), to the start and the end of that span, in strides. It is 0 without one.
        span_indices: (S,), which span each step took, or -1. A step that took one is *positive*.
        dense: (steps of the finest level, K), the share of each step that a class's span covers.
    """

    classes: NDArray[np.float32]
    distances: NDArray[np.float32]
    span_indices: NDArray[np.int64]
    dense: NDArray[np.float32]

    def of_spans(self, values: NDArray[np.generic], elsewhere: float = 0) -> NDArray[np.float32]:
        """Give each of the (S,) steps the one of (N,) values that belongs to its span."""
        return np.append(values, elsewhere).astype(np.float32)[self.span_indices]


def assign(
    spans: Spans, labels: Labels, steps: Steps, num_classes: int, centre_radius: float = 1.5
) -> Targets:
    """Give each step the shortest of the spans that suit it.

    A span suits a step that lies inside it and near its centre, if its farther bound is within the
    step's range.

    Args:
        spans: (N, 2), in rows from the start of the network's input.
        labels: (N,).
        steps: The steps of that input.
        num_classes: K.
        centre_radius: How near to the centre is near, in strides.
    """
    to_start = steps.times[:, None] - spans[:, 0]  # (S, N)
    to_end = spans[:, 1] - steps.times[:, None]
    nearer, farther = np.minimum(to_start, to_end), np.maximum(to_start, to_end)
    suits = (nearer > 0) & ((farther - nearer) / 2 < centre_radius * steps.strides[:, None])
    suits &= (steps.ranges[:, :1] <= farther) & (farther <= steps.ranges[:, 1:])
    lengths = np.where(suits, span_lengths(spans), np.inf)
    shortest = lengths.min(axis=1, initial=np.inf, keepdims=True)

    classes = np.zeros((len(steps), num_classes), np.float32)
    taking, taken = np.nonzero(suits & (lengths <= shortest + _EQUAL_LENGTH_ROWS))
    classes[taking, labels[taken]] = 1
    distances = np.zeros((len(steps), 2), np.float32)
    span_indices = np.full(len(steps), -1)
    if len(taking):
        span_indices[taking] = chosen = lengths[taking].argmin(axis=1)
        rows = np.stack([to_start[taking, chosen], to_end[taking, chosen]], axis=1)
        distances[taking] = rows / steps.strides[taking, None]
    return Targets(classes, distances, span_indices, _coverage(spans, labels, steps, num_classes))


def _coverage(spans: Spans, labels: Labels, steps: Steps, num_classes: int) -> NDArray[np.float32]:
    starts, stride = steps.first_rows[steps.levels == 0, None], steps.strides[0]
    covered_rows = np.minimum(starts + stride, spans[:, 1]) - np.maximum(starts, spans[:, 0])
    of_class = labels[:, None] == np.arange(num_classes)  # (N, K)
    return np.asarray((covered_rows.clip(0) / stride @ of_class).clip(max=1), np.float32)
