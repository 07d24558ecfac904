"""Reads all of a collection's rows once, and gives their curve along each direction."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from models.retrieval.examples import BLUR_SHARE, ExampleDirection
from models.retrieval.joined import JoinedVideos, VideoRows
from models.retrieval.sample import Sample, check_finite
from models.retrieval.words import TEXT_BLUR_SECONDS, TextDirections
from models.segments import Scores

_BLOCK_VALUES = 2**19  # are read and multiplied at once, which keeps them in a core's cache
_LEAST_BLOCK_ROWS = 256
# A row matches words if its cosine to them, and so many times its evidence, add up to so much.
_ACTION_WEIGHT, _LEAST_TEXT_MATCH = 2.0, 0.23
# A row that is far from the usual in every way, such as a flash, is far along any direction. So the
# examples' curves are divided by this power of the row's distance.
_DISTANCE_POWER = 0.5
_LEAST_DISTANCE_SHARE = 0.01  # of the mean squared distance, which is added to each
_LEAST_LEVEL_SHARE = 0.7  # of the expected level, at which a row matches the examples
_TINY = 1e-20


class Curves(NamedTuple):
    """A description, or a class's examples, has two (N,) curves along the videos.

    Attributes:
        evidence: How much better each row fits than is usual around it, on no fixed scale.
        match: How well it fits outright, where 1 is well enough to be listed. Some row has the
            most evidence whatever is asked for, and this tells whether the thing is there at all.
    """

    evidence: Scores
    match: Scores


class Scan(NamedTuple):
    """A scan holds the curves along some videos, end to end, in the order of the directions."""

    texts: list[Curves]
    examples: list[Curves]
    look_alike_match: Scores | None  # the best of any look-alike


@dataclass(frozen=True)
class Scanner:
    """A scanner holds the directions along which a collection is to be seen."""

    texts: Sequence[TextDirections]
    examples: Sequence[ExampleDirection]
    look_alikes: Sequence[TextDirections]
    sample: Sample  # that of the examples

    def scan(self, videos: Sequence[VideoRows]) -> Scan:
        """Read some videos, and give their curves."""
        joined = JoinedVideos([len(video) for video in videos])
        texts = [*self.texts, *self.look_alikes]
        cosines, products, distances = self._project(videos, joined, texts)
        of_texts = [
            self._text_curves(joined, directions, *cosines[2 * index : 2 * index + 2])
            for index, directions in enumerate(texts)
        ]
        of_examples = [
            self._example_curves(joined, direction, product, distances)
            for direction, product in zip(self.examples, products, strict=True)
        ]
        matches = [curves.match for curves in of_texts[len(self.texts) :]]
        best_match = np.max(matches, axis=0) if matches else None
        return Scan(of_texts[: len(self.texts)], of_examples, best_match)

    @np.errstate(over="ignore", invalid="ignore")  # The distances are checked instead.
    def _project(
        self, videos: Sequence[VideoRows], joined: JoinedVideos, texts: Sequence[TextDirections]
    ) -> tuple[Scores, Scores, Scores]:
        """Multiply the rows with the directions, a block at a time.

        Returns:
            The (2 * texts, N) cosines; the (classes, N) products of rows that are centred and
            scaled by the sample; and those rows' (N,) squared distances from their block's usual.
        """
        sample, row_count = self.sample, len(joined.video_of_row)
        width, scales = len(sample.mean), sample.column_scales
        of_texts = np.array([vector for text in texts for vector in (text.whole, text.action)])
        of_examples = np.array([each.direction * scales for each in self.examples])
        cosines = np.empty((len(of_texts), row_count), np.float32)
        products = np.empty((len(of_examples), row_count), np.float32)
        distances = np.empty(row_count, np.float32)
        block_rows = _LEAST_BLOCK_ROWS * max(_BLOCK_VALUES // width // _LEAST_BLOCK_ROWS, 1)
        buffer = np.empty((min(block_rows, row_count), width), np.float32)
        for video, first in zip(videos, joined.edges.tolist(), strict=False):
            for start in range(0, len(video), block_rows):
                rows = video[start : start + block_rows]
                here = slice(first + start, first + start + len(rows))
                if texts:
                    norms = np.sqrt(np.vecdot(rows, rows)).clip(min=_TINY)
                    cosines[:, here] = (rows @ of_texts.T).T / norms
                if self.examples:
                    usual = sample.usual_row(rows)
                    unusual = np.subtract(rows, usual, out=buffer[: len(rows)])
                    of_usual = of_examples @ (usual - sample.mean)
                    products[:, here] = (unusual @ of_examples.T + of_usual).T
                    distances[here] = np.square(unusual, out=unusual) @ scales**2
        if self.examples:
            check_finite(distances)
        return cosines, products, distances

    def _text_curves(
        self, joined: JoinedVideos, directions: TextDirections, whole: Scores, action: Scores
    ) -> Curves:
        sigma_rows = TEXT_BLUR_SECONDS * self.sample.rows_per_second
        action = action - directions.mean_action
        action = joined.blurred(joined.less_usual(action, self.sample.rows_per_second), sigma_rows)
        match = joined.blurred(whole, sigma_rows) + _ACTION_WEIGHT * action
        return Curves(action, match / _LEAST_TEXT_MATCH)

    def _example_curves(
        self, joined: JoinedVideos, examples: ExampleDirection, products: Scores, distances: Scores
    ) -> Curves:
        sigma_rows = BLUR_SHARE * examples.typical_rows
        unusual = joined.less_usual(products, self.sample.rows_per_second)
        levels = joined.blurred(unusual, sigma_rows)
        distances = joined.blurred(distances, sigma_rows).clip(min=0)
        distances += _LEAST_DISTANCE_SHARE * len(self.sample.mean)
        evidence = levels / distances ** (_DISTANCE_POWER / 2)
        return Curves(evidence, levels / (_LEAST_LEVEL_SHARE * examples.expected_level))
