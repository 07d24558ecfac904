"""Searches a collection for several queries, of which none has any effect on another."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from models.retrieval.curves import Scanner
from models.retrieval.events import EventLengths
from models.retrieval.examples import (
    NETWORK_RIDGE,
    ExampleSpan,
    example_directions,
    typical_rows_of,
)
from models.retrieval.joined import VideoRows
from models.retrieval.listing import VideoDetections, list_segments
from models.retrieval.ranking import CurveBatch, rank_segments
from models.retrieval.sample import Ridge, Sample, draw_stretches, unit_length
from models.retrieval.words import Encoder, TextDirections, text_directions
from models.segments import Scores

_BATCH_ROWS = 2**16  # or a little more, since a batch holds whole videos
_MOST_CURVE_BYTES = 2**28  # Queries whose curves take more are left for another pass.
# Words match the height of an action, and miss its beginning and its end.
_TEXT_TYPICAL_SECONDS, _TEXT_MARGIN_SECONDS = 3.0, 0.6

# Applies a function to each batch of the collection, which is a list of videos, as `map` does.
BatchMap = Callable[
    [Callable[[Sequence[VideoRows]], Any], Sequence[Sequence[VideoRows]]], Iterable[Any]
]


class RowQuery(NamedTuple):
    """A query describes one class of events, by texts that mean the same, examples, or both."""

    texts: Sequence[str] = ()
    examples: Sequence[ExampleSpan] = ()


@dataclass(frozen=True)
class Collection:
    """A collection is the videos to search, none of which is empty.

    Attributes:
        videos: Their rows, which are read once for every few queries.
        rows_per_second: The rate of the rows.
        map_batches: Runs the reading, perhaps in threads.
        ridge: How little a search by examples trusts the rows' covariance.
    """

    videos: Sequence[VideoRows]
    rows_per_second: float
    map_batches: BatchMap = map
    ridge: Ridge = NETWORK_RIDGE

    def search(
        self,
        queries: Sequence[RowQuery],
        look_alikes: Sequence[str] = (),
        encode: Encoder | None = None,
    ) -> list[VideoDetections]:
        """Give what the queries find in each video. A detection's label is its query's index.

        Args:
            queries: What to look for.
            look_alikes: Texts that describe what to leave out, for every query.
            encode: Takes texts to the space of the rows. Examples alone need none.
        """
        descriptions = [tuple(query.texts) for query in queries if query.texts]
        descriptions += [(text,) for text in look_alikes]
        directions = {}
        if descriptions:
            assert encode is not None
            unit_rows = [unit_length(rows) for rows in self._stretches]
            sample = Sample(unit_rows, self.rows_per_second, scales_columns=False)
            directions = dict(
                zip(descriptions, text_directions(descriptions, encode, sample), strict=True)
            )
        left_out = [directions[text,] for text in look_alikes]

        found = [VideoDetections() for _ in self.videos]
        queries_at_once = max(_MOST_CURVE_BYTES // (16 * self._row_count), 1)
        for first in range(0, len(queries), queries_at_once):
            some = queries[first : first + queries_at_once]
            of_texts = [directions[tuple(query.texts)] for query in some if query.texts]
            for label, batches in enumerate(self._scan(some, of_texts, left_out), first):
                examples = queries[label].examples
                ranking, count = rank_segments(
                    batches, self._event_lengths(examples), len(examples)
                )
                for video, detections in list_segments(ranking, count, label, examples).items():
                    found[video].ranked += detections.ranked
                    found[video].listed += detections.listed
        return found

    @cached_property
    def _row_count(self) -> int:
        return sum(map(len, self.videos))

    @cached_property
    def _sample(self) -> Sample:
        return Sample(self._stretches, self.rows_per_second, scales_columns=True)

    @cached_property
    def _stretches(self) -> list[Scores]:
        return draw_stretches(self.videos)

    @cached_property
    def _batches(self) -> list[list[VideoRows]]:
        batches: list[list[VideoRows]] = []
        row_count = _BATCH_ROWS
        for video in self.videos:
            if row_count >= _BATCH_ROWS:
                batches.append([])
                row_count = 0
            batches[-1].append(video)
            row_count += len(video)
        return batches

    def _scan(
        self,
        queries: Sequence[RowQuery],
        of_texts: Sequence[TextDirections],
        left_out: Sequence[TextDirections],
    ) -> Iterator[list[CurveBatch]]:
        """Read the collection, and yield each query's curves."""
        classes = [query.examples for query in queries if query.examples]
        of_examples = example_directions(classes, self._sample, self.ridge)
        scanner = Scanner(of_texts, of_examples, left_out, self._sample)
        scans = list(self.map_batches(scanner.scan, self._batches))
        for query in queries:  # Each takes its curves from the front, which frees them when done.
            yield [
                CurveBatch(
                    [len(video) for video in videos],
                    scan.texts.pop(0) if query.texts else None,
                    scan.examples.pop(0) if query.examples else None,
                    scan.look_alike_match,
                )
                for videos, scan in zip(self._batches, scans, strict=True)
            ]

    def _event_lengths(self, examples: Sequence[ExampleSpan]) -> EventLengths:
        if examples:
            return EventLengths(typical_rows_of(examples), is_measured=True)
        return EventLengths(
            _TEXT_TYPICAL_SECONDS * self.rows_per_second,
            is_measured=False,
            margin_rows=_TEXT_MARGIN_SECONDS * self.rows_per_second,
        )
