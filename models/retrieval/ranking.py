"""Ranks one query's segments over a whole collection."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from models.retrieval.curves import Curves
from models.retrieval.events import Shape, find_events, peak_heights
from models.retrieval.joined import JoinedVideos
from models.segments import Scores, span_maxima, span_means

MOST_EVENTS = 5000  # of one query, which are its highest peaks
_MOST_RANKED = 2 * MOST_EVENTS  # with the other bounds that an event may have

_TEXT_WEIGHT = 0.7  # as so many examples, in a query that has both
_LOOK_ALIKE_STEEPNESS = 5.0  # with which a rank falls as a look-alike comes to match better
_LEAST_SPREAD = 1e-6  # A flatter curve is only rounding.

Pieces = list[Scores]  # one curve, with a piece for each part of the collection


class Part(NamedTuple):
    """A part is some consecutive videos of the collection, with one query's curves along them."""

    lengths: Sequence[int]  # of the videos, in rows
    text: Curves | None
    examples: Curves | None
    look_alike_match: Scores | None  # the best of any text to leave out


class Ranking(NamedTuple):
    """These are N segments of a collection."""

    videos: NDArray[np.int64]  # (N,)
    bounds: Scores  # (N, 2), in rows
    ranks: Scores  # (N,), above 0, in about the standard deviations of the query's curve
    matches: Scores  # (N,): the highest `Curves.match` in each
    is_look_alike: NDArray[np.bool_]  # (N,): whether a text to leave out fits it better

    def take(self, chosen: NDArray[Any]) -> "Ranking":
        """Keep the segments that indices or a mask name."""
        return Ranking._make(values[chosen] for values in self)


def rank_segments(parts: Sequence[Part], shape: Shape, example_count: int) -> Ranking:
    """Find a query's best segments in the parts of a collection, and give the best first."""
    curve = _joint_curve(parts, example_count)
    peaks = np.sort(np.concatenate([peak_heights(piece) for piece in curve]))
    least_peak = float(peaks[-MOST_EVENTS]) if len(peaks) > MOST_EVENTS else 0.0

    rankings, first_video = [], 0
    for part, piece in zip(parts, curve, strict=True):
        events = find_events(JoinedVideos(part.lengths), piece, least_peak, shape)
        curves = [each for each in (part.text, part.examples) if each is not None]
        match = np.mean([each.match for each in curves], axis=0)
        leads = np.full(len(events.spans), -np.inf)
        if part.look_alike_match is not None:
            leads = span_means(part.look_alike_match - match, events.spans)
        ranks = events.ranks * np.exp(-np.logaddexp(0, _LOOK_ALIKE_STEEPNESS * leads))
        matches = span_maxima(match, events.spans)
        videos = events.videos + first_video
        rankings.append(Ranking(videos, events.bounds, ranks, matches, leads >= 0))
        first_video += len(part.lengths)
    ranking = Ranking._make(map(np.concatenate, zip(*rankings, strict=True)))
    return ranking.take(np.argsort(-ranking.ranks, kind="stable")[:_MOST_RANKED])


def _joint_curve(parts: Sequence[Part], example_count: int) -> Pieces:
    """Add up what a query's words and examples say."""
    of_texts = _standardised([part.text.evidence for part in parts if part.text])
    of_examples = _standardised([part.examples.evidence for part in parts if part.examples])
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
