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
_LOOK_ALIKE_WEIGHT, _LOOK_ALIKE_SHARPNESS = 1.0, 3.0
_LEAST_SPREAD = 1e-6  # A flatter curve is only rounding.

Pieces = list[Scores]  # one curve, with a piece for each part of the collection


class Part(NamedTuple):
    """A part is some consecutive videos of the collection, with one query's curves along them."""

    lengths: Sequence[int]  # of the videos, in rows
    text: Curves | None
    examples: Curves | None
    look_alikes: Sequence[Curves]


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
    look_alikes = [
        _standardised([curves.evidence for curves in pieces])
        for pieces in zip(*(part.look_alikes for part in parts), strict=True)
    ]
    peaks = np.sort(np.concatenate([peak_heights(piece) for piece in curve]))
    least_peak = float(peaks[-MOST_EVENTS]) if len(peaks) > MOST_EVENTS else 0.0

    rankings, first_video = [], 0
    for part, piece, *rivals in zip(parts, curve, *look_alikes, strict=True):
        videos, spans, bounds, ranks = find_events(
            JoinedVideos(part.lengths), piece, least_peak, shape
        )
        matches = np.mean(
            [span_maxima(each.match, spans) for each in (part.text, part.examples) if each], axis=0
        )
        lead = np.full(len(spans), -np.inf)  # of the look-alike that fits best
        for rival in rivals:
            lead = np.maximum(lead, span_means(rival - piece, spans))
        soft_lead = np.logaddexp(0, _LOOK_ALIKE_SHARPNESS * lead) / _LOOK_ALIKE_SHARPNESS
        ranks = ranks * np.exp(-_LOOK_ALIKE_WEIGHT * soft_lead)
        rankings.append(Ranking(videos + first_video, bounds, ranks, matches, lead >= 0))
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
