"""Turns examples of an event into a direction in the space of any features."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from models.retrieval.joined import USUAL_REACH_SECONDS, VideoRows
from models.retrieval.sample import Ridge, Sample, unit_length
from models.segments import Scores

BLUR_SHARE = 0.2  # Rows are blurred with a deviation of this share of the examples' length.
NETWORK_RIDGE = Ridge(1.0, 15.0)
# Measures of poses mostly rise and fall together, as all points move when the animal does. An event
# shows in the little by which they differ, which a large ridge would hide.
POSE_RIDGE = Ridge(0.03, 15.0)
_LONGEST_SAMPLED_ROWS = 32  # A sample's stretches are too short to show longer events.
# Two events of a class are taken to have this cosine, until there are examples to measure it on.
_PRIOR_COSINE, _PRIOR_PAIRS = 0.3, 1.0
_LEAST_COSINE = 0.05
_TINY = 1e-6


@dataclass(frozen=True)
class ExampleSpan:
    """An example is a span of a video's rows that shows an event.

    Attributes:
        rows: All of that video's rows.
        start_row: Where the event starts, perhaps within a row.
        end_row: Where it ends.
        video: The video's index among those that are searched, or None if it is another.
    """

    rows: VideoRows
    start_row: float
    end_row: float
    video: int | None = None


class ExampleDirection(NamedTuple):
    """Holds what a class's examples say of its events.

    Attributes:
        direction: (D,), for rows of scaled columns. It tells the examples from usual rows.
        expected_level: How far along it another event of the class is likely to lie.
        typical_rows: The examples' usual length.
    """

    direction: Scores
    expected_level: float
    typical_rows: float


def typical_rows_of(examples: Sequence[ExampleSpan]) -> float:
    """Give the geometric mean of examples' lengths, of which none counts as less than a row."""
    lengths = [max(example.end_row - example.start_row, 1) for example in examples]
    return float(np.exp(np.log(lengths).mean()))


def example_directions(
    classes: Sequence[Sequence[ExampleSpan]], sample: Sample, ridge: Ridge = NETWORK_RIDGE
) -> list[ExampleDirection]:
    """Give the direction of each class, from its examples."""
    typical_rows = [typical_rows_of(examples) for examples in classes]
    # Classes whose lengths lie within an octave share the work on the sample.
    labels_by_length = defaultdict(list)
    for label, typical in enumerate(typical_rows):
        labels_by_length[min(2 ** round(math.log2(typical)), _LONGEST_SAMPLED_ROWS)].append(label)
    directions = {}
    for length, labels in labels_by_length.items():
        means = np.stack([_describe(each, sample) for label in labels for each in classes[label]])
        discriminants = sample.discriminants(means, BLUR_SHARE * length, ridge)
        edges = np.cumsum([0, *(len(classes[label]) for label in labels)])
        for label, members in zip(labels, map(slice, edges, edges[1:]), strict=False):
            direction, level = _pooled(means[members], discriminants[members])
            directions[label] = ExampleDirection(direction, level, typical_rows[label])
    return [directions[label] for label in range(len(classes))]


def _pooled(means: Scores, discriminants: Scores) -> tuple[Scores, float]:
    """Give one direction from N examples' (N, D) means and discriminants, and its expected level.

    The examples lie further along it than other events will, as it also holds what is peculiar to
    each. Their cosines to each other tell by how much.
    """
    products = means @ discriminants.T  # (N, N)
    norms = np.sqrt(products.diagonal().clip(min=_TINY))
    direction = unit_length((discriminants / norms[:, None]).mean(axis=0))
    count, cosines = len(means), (products / np.outer(norms, norms))[np.triu_indices(len(means), 1)]
    cosine = (cosines.sum() + _PRIOR_PAIRS * _PRIOR_COSINE) / (len(cosines) + _PRIOR_PAIRS)
    cosine = max(cosine, _LEAST_COSINE)
    share = count * cosine / (1 + (count - 1) * cosine)
    return direction, max(float(share * (means @ direction).mean()), _TINY)


def _describe(example: ExampleSpan, sample: Sample) -> Scores:
    """Give the (D,) mean of what is unusual in an example.

    Its rows are weighted by a Hann window, as the ends show who is there more than what they do.
    """
    reach_rows = USUAL_REACH_SECONDS * sample.rows_per_second
    first = max(int(example.start_row - reach_rows), 0)
    rows = sample.unusual_part(example.rows[first : math.ceil(example.end_row + reach_rows)])
    length = max(example.end_row - example.start_row, _TINY)
    edges = ((first + np.arange(len(rows) + 1) - example.start_row) / length).clip(0, 1)
    weights = np.diff(edges - np.sin(2 * np.pi * edges) / (2 * np.pi))  # of the window's integral
    return np.asarray(weights.astype(np.float32) @ rows)
