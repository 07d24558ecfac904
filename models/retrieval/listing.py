"""Decides how far down a query's ranking its short list goes, and scores the segments."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from models.data import Detection
from models.decoding import disjoint
from models.retrieval.examples import Example, typical_rows_of
from models.retrieval.ranking import Ranking
from models.segments import Scores, span_lengths

_OF_EXAMPLE_SHARE = 0.25  # A segment with more of its length in an example is that example.
_SPARE_SHARE = 0.25  # of its length, which a listed segment may give up to a better one

_LEAST_MATCH = 0.18  # of a segment that words are sure of; see `TextCurves.match`
_SHARE_OF_BEST, _BEST_COUNT = 0.6, 3  # of the mean rank of the best that examples have found
_NOISE_SHARE = 0.5  # of the highest value that is to be expected of Gaussian noise

LISTED_SCORE = 0.5
_SCORE_STEEPNESS = 4.0
_HIGHEST_SCORE = 0.9999  # Only an example scores 1.


@dataclass
class Found:
    """This is what a search finds in one video, with scores from 0 to 1.

    Attributes:
        ranked: All the segments, of which some overlap.
        listed: Those that reach `LISTED_SCORE`, with no overlaps within a query.
    """

    ranked: list[Detection] = field(default_factory=list)
    listed: list[Detection] = field(default_factory=list)


def list_segments(
    ranking: Ranking, label: int, examples: Sequence[Example], row_count: int
) -> dict[int, Found]:
    """Score a query's segments, and give them by the index of their video.

    Args:
        ranking: The segments, best first.
        label: The query's index, which the detections carry.
        examples: The query's. Those in the collection are listed as they were given.
        row_count: The length of the whole collection.
    """
    ranking = ranking.take(~_is_example(ranking, examples))
    events = ranking.take(_without_overlaps(ranking))
    if not len(events.ranks):
        least_rank = math.inf
    elif examples:
        least_rank = _least_rank_for_examples(events.ranks, row_count / typical_rows_of(examples))
    else:
        least_rank = _least_rank_for_words(events)
    odds = (ranking.ranks / least_rank) ** _SCORE_STEEPNESS
    highest = np.where(ranking.is_look_alike, LISTED_SCORE * _HIGHEST_SCORE**2, _HIGHEST_SCORE)
    scores = np.minimum(odds / (1 + odds), highest * (1 - 1e-4 / (1 + odds)))

    found: defaultdict[int, Found] = defaultdict(Found)
    for each in examples:
        if each.video is not None:
            found[each.video].ranked.append(Detection(label, each.start_row, each.end_row, 1.0))
    for video, bounds, score in zip(
        ranking.videos.tolist(), ranking.bounds.tolist(), scores.tolist(), strict=True
    ):
        found[video].ranked.append(Detection(label, *bounds, score))
    for of_video in found.values():
        passing = [each for each in of_video.ranked if each.score >= LISTED_SCORE]
        of_video.listed = disjoint(passing, _SPARE_SHARE)
    return found


def _is_example(ranking: Ranking, examples: Sequence[Example]) -> NDArray[np.bool_]:
    """Mark the segments that have only found an example again."""
    is_example = np.zeros(len(ranking.ranks), bool)
    for each in examples:
        within = span_lengths(ranking.bounds.clip(each.start_row, each.end_row))
        shorter = span_lengths(ranking.bounds).clip(max=each.end_row - each.start_row)
        is_example |= (ranking.videos == each.video) & (within > _OF_EXAMPLE_SHARE * shorter)
    return is_example


def _without_overlaps(ranking: Ranking) -> NDArray[np.int64]:
    """Give the indices of the segments that could be listed together, best first."""
    detections = [  # Each video stands for a class, and each index for a score.
        Detection(video, *bounds, -index)
        for index, (video, bounds) in enumerate(
            zip(ranking.videos.tolist(), ranking.bounds.tolist(), strict=True)
        )
        if not ranking.is_look_alike[index]
    ]
    return np.array([-each.score for each in disjoint(detections, _SPARE_SHARE)], np.int64)


def _least_rank_for_words(events: Ranking) -> float:
    """List as many of the best events as there are events that match the words outright.

    Ranks put events in a better order than matches do, but some event ranks first whatever is
    asked for.
    """
    count = int((events.matches >= _LEAST_MATCH).sum())
    if count:
        return float(events.ranks[count - 1]) * 0.999
    best_match = float(events.matches.max())
    return float(events.ranks[0]) * 1.001 * _LEAST_MATCH / max(best_match, _LEAST_MATCH / 4)


def _least_rank_for_examples(ranks: Scores, stretch_count: float) -> float:
    """List what comes close to the best events, unless chance alone would come as close."""
    by_chance = math.sqrt(2 * math.log(max(stretch_count, 2)))
    return max(_SHARE_OF_BEST * float(ranks[:_BEST_COUNT].mean()), _NOISE_SHARE * by_chance)
