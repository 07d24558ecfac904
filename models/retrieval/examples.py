"""Turns examples of an event into directions in the space of any features."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from models.retrieval.joined import USUAL_REACH_SECONDS, JoinedVideos, VideoRows
from models.retrieval.sample import Sample, unit_length
from models.segments import Scores

# The deviations of two blurs, as shares of an event's length
_FINE_SHARE, _COARSE_SHARE = 0.2, 0.5
_LONGEST_SAMPLED_ROWS = 32  # A sample's stretches are too short to show longer events.


@dataclass(frozen=True)
class Example:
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


class ExampleDirections(NamedTuple):
    """These are the two (D,) directions of a class's examples, for rows of equal column scales.

    Attributes:
        look: Tells the examples from the collection's usual rows. It also sees who is in them.
        rise: Tells their middles from the moments just before and after, when the same
            subjects are doing something else.
        typical_rows: The examples' usual length.
    """

    look: Scores
    rise: Scores
    typical_rows: float


def look_of(joined: JoinedVideos, values: Scores, typical_rows: float) -> Scores:
    """Smooth values a little, for events of a typical length."""
    return joined.blurred(values, _FINE_SHARE * typical_rows)


def rise_of(joined: JoinedVideos, values: Scores, typical_rows: float) -> Scores:
    """Keep only what comes and goes within about the length of an event."""
    return look_of(
        joined, values - joined.blurred(values, _COARSE_SHARE * typical_rows), typical_rows
    )


def typical_rows_of(examples: Sequence[Example]) -> float:
    """Give the geometric mean of examples' lengths, of which none counts as less than a row."""
    lengths = [max(example.end_row - example.start_row, 1) for example in examples]
    return float(np.exp(np.log(lengths).mean()))


def example_directions(
    classes: Sequence[Sequence[Example]], sample: Sample, rows_per_second: float
) -> list[ExampleDirections]:
    """Give the directions of each class, from its examples."""
    typical_rows = [typical_rows_of(examples) for examples in classes]
    descriptors = np.stack(  # (K, 2, D)
        [
            np.mean([_describe(each, typical, sample, rows_per_second) for each in examples], 0)
            for examples, typical in zip(classes, typical_rows, strict=True)
        ]
    )
    # Classes whose lengths lie within an octave share the work on the sample.
    classes_by_length = defaultdict(list)
    for label, typical in enumerate(typical_rows):
        classes_by_length[min(2 ** round(math.log2(typical)), _LONGEST_SAMPLED_ROWS)].append(label)
    directions = np.empty_like(descriptors)
    for length, labels in classes_by_length.items():
        for kind, filtered in enumerate((look_of, rise_of)):
            directions[labels, kind] = sample.discriminants(
                descriptors[labels, kind], partial(filtered, typical_rows=length)
            )
    return [
        ExampleDirections(look, rise, typical)
        for (look, rise), typical in zip(unit_length(directions), typical_rows, strict=True)
    ]


def _describe(
    example: Example, typical_rows: float, sample: Sample, rows_per_second: float
) -> Scores:
    """Give an example's (2, D) look and rise. Its middle counts most, as its ends show little."""
    reach_rows = USUAL_REACH_SECONDS * rows_per_second
    first = max(int(example.start_row - reach_rows), 0)
    rows = sample.unusual_part(example.rows[first : math.ceil(example.end_row + reach_rows)])
    shares = (first + np.arange(len(rows) + 1) - example.start_row) / max(
        example.end_row - example.start_row, 1e-6
    )
    # Each row gets its part of a Hann window over the example.
    weights = np.diff(shares.clip(0, 1) - np.sin(2 * np.pi * shares.clip(0, 1)) / (2 * np.pi))
    around = JoinedVideos([len(rows)]).blurred(weights, _COARSE_SHARE * typical_rows)
    around /= max(around.sum(), 1e-6)
    return unit_length(np.stack([weights, weights - around]).astype(np.float32) @ rows)
