"""Ranks one query's segments over a whole collection."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from models.retrieval.curves import Curves
from models.retrieval.events import EventLengths, find_events, peak_heights
from models.retrieval.joined import JoinedVideos
from models.segments import Scores, span_maxima, span_means

MOST_EVENTS = 5000  # of one query, which are its highest peaks
_MOST_RANKED = 2 * MOST_EVENTS  # with the other bounds that an event may have

_TEXT_WEIGHT = 0.7  # as so many examples, in a query that has both
_LOOK_ALIKE_STEEPNESS = 5.0  # with which a rank falls as a look-alike comes to match better
_MOST_CHANCE_SHARE = 0.5  # of the listed events
_LEAST_SPREAD = 1e-6  # A flatter curve is only rounding.

Pieces = list[Scores]  # one curve, with a piece for each batch of videos


class CurveBatch(NamedTuple):
    """A batch is some consecutive videos of the collection, with one query's curves along them."""

    video_rows: Sequence[int]  # the videos' lengths
    text: Curves | None
    examples: Curves | None
    look_alike_match: Scores | None  # the best of any text to leave out


class Ranking(NamedTuple):
    """A ranking holds N segments of a collection."""

    videos: NDArray[np.int64]  # (N,)
    bounds: Scores  # (N, 2), in rows
    ranks: Scores  # (N,), above 0, in about the standard deviations of the query's curve
    matches: Scores  # (N,): the highest `Curves.match` in each
    is_look_alike: NDArray[np.bool_]  # (N,): whether a text to leave out fits it better

    def take(self, chosen: NDArray[Any]) -> "Ranking":
        """Keep the segments that indices or a mask name."""
        return Ranking._make(values[chosen] for values in self)


def rank_segments(
    batches: Sequence[CurveBatch], lengths: EventLengths, example_count: int
) -> tuple[Ranking, int]:
    """Find a query's best segments in a collection.

    Returns:
        The segments, best first, and the number of events that stand out from chance.
    """
    curve = _joint_curve(batches, example_count)
    peaks = _highest_peaks(curve)
    least_peak = float(peaks[-1]) if len(peaks) == MOST_EVENTS else 0.0

    rankings, first_video = [], 0
    for batch, piece in zip(batches, curve, strict=True):
        events = find_events(JoinedVideos(batch.video_rows), piece, least_peak, lengths)
        given = [curves for curves in (batch.text, batch.examples) if curves is not None]
        match = np.mean([curves.match for curves in given], axis=0)
        leads = np.full(len(events.spans), -np.inf)
        if batch.look_alike_match is not None:
            leads = span_means(batch.look_alike_match - match, events.spans)
        ranks = events.ranks * np.exp(-np.logaddexp(0, _LOOK_ALIKE_STEEPNESS * leads))
        matches = span_maxima(match, events.spans)
        videos = events.videos + first_video
        rankings.append(Ranking(videos, events.bounds, ranks, matches, leads >= 0))
        first_video += len(batch.video_rows)
    ranking = Ranking._make(map(np.concatenate, zip(*rankings, strict=True)))
    best_first = np.argsort(-ranking.ranks, kind="stable")[:_MOST_RANKED]
    return ranking.take(best_first), _count_beyond_chance(curve, peaks)


def _highest_peaks(curve: Pieces) -> Scores:
    """Give the heights of a curve's highest local maxima, in falling order."""
    return np.sort(np.concatenate([peak_heights(piece) for piece in curve]))[::-1][:MOST_EVENTS]


def _count_beyond_chance(curve: Pieces, peaks: Scores) -> int:
    """Count the highest peaks, as far down as few of the curve's troughs are equally deep.

    Chance makes as many troughs as peaks, and events make only peaks. So the troughs estimate
    how many of the peaks are false.
    """
    median = np.median(np.concatenate(curve))
    depths = _highest_peaks([-piece for piece in curve]) + median
    deeper_counts = np.searchsorted(-depths, median - peaks, "right")
    counts = np.arange(1, len(peaks) + 1)
    return int(counts[deeper_counts <= _MOST_CHANCE_SHARE * counts].max(initial=0))


def _joint_curve(batches: Sequence[CurveBatch], example_count: int) -> Pieces:
    """Add up what a query's words and examples say."""
    of_texts = _standardised([batch.text.evidence for batch in batches if batch.text])
    of_examples = _standardised([batch.examples.evidence for batch in batches if batch.examples])
    if not (of_texts and of_examples):
        return of_texts or of_examples
    pairs = zip(of_texts, of_examples, strict=True)
    return _standardised(
        [_TEXT_WEIGHT * text + example_count * examples for text, examples in pairs]
    )


def _standardised(pieces: Pieces) -> Pieces:
    """Give a curve the mean 0 and the standard deviation 1, or make a flat one 0."""
    count = sum(map(len, pieces)) or 1
    mean = float(sum(piece.sum(dtype=np.float64) for piece in pieces)) / count
    centred = [piece - mean for piece in pieces]
    spread = (sum(float(piece @ piece) for piece in centred) / count) ** 0.5
    return [piece * (1 / spread if spread > _LEAST_SPREAD else 0) for piece in centred]
