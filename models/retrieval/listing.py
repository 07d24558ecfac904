"""Decides how far down a query's ranking its short list goes, and scores the segments."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from models.data import Detection
from models.decoding import disjoint
from models.retrieval.examples import ExampleSpan
from models.retrieval.ranking import Ranking
from models.segments import span_lengths

_OF_EXAMPLE_SHARE = 0.25  # A segment with more of its length in an example is that example.
_SPARE_SHARE = 0.25  # of its length, which a listed segment may give up to a better one

_LEAST_RANK = 1.0  # Below this, it is the scene that matches, and no event in it.
_END_RATIO = 2.0  # to the ranks that are supposed above the first event and below the last

LISTED_SCORE = 0.5


@dataclass
class VideoDetections:
    """A search gives each video these detections, with scores from 0 to 1.

    Attributes:
        ranked: All the segments, of which some overlap.
        listed: Those that reach `LISTED_SCORE`, with no overlaps within a query.
    """

    ranked: list[Detection] = field(default_factory=list)
    listed: list[Detection] = field(default_factory=list)


def list_segments(
    ranking: Ranking, count_beyond_chance: int, label: int, examples: Sequence[ExampleSpan]
) -> dict[int, VideoDetections]:
    """Score a query's segments, and give them by the index of their video.

    Args:
        ranking: The segments, best first.
        count_beyond_chance: The most events to list, beside the examples.
        label: The query's index, which the detections carry.
        examples: The query's. Those in the collection are listed as they were given.
    """
    ranking = ranking.take(~_is_example(ranking, examples))
    events = ranking.take(_without_overlaps(ranking))
    odds = (ranking.ranks / _listed_rank(events, count_beyond_chance)) ** 2
    odds = np.where(ranking.is_look_alike, odds / (1 + odds), odds)  # which stays below even odds
    scores = odds / (1 + odds)

    found: defaultdict[int, VideoDetections] = defaultdict(VideoDetections)
    for each in examples:
        if each.video is not None:
            found[each.video].ranked.append(Detection(label, each.start_row, each.end_row, 1.0))
    for video, (start, end), score in zip(
        ranking.videos.tolist(), ranking.bounds.tolist(), scores.tolist(), strict=True
    ):
        found[video].ranked.append(Detection(label, start, end, score))
    for of_video in found.values():
        passing = [each for each in of_video.ranked if each.score >= LISTED_SCORE]
        of_video.listed = disjoint(passing, _SPARE_SHARE)
    return found


def _is_example(ranking: Ranking, examples: Sequence[ExampleSpan]) -> NDArray[np.bool_]:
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
        Detection(video, start, end, -index)
        for index, (video, (start, end)) in enumerate(
            zip(ranking.videos.tolist(), ranking.bounds.tolist(), strict=True)
        )
        if not ranking.is_look_alike[index]
    ]
    return np.array([-each.score for each in disjoint(detections, _SPARE_SHARE)], np.int64)


def _listed_rank(events: Ranking, count_beyond_chance: int) -> float:
    """Give the rank that lists as many of the best events as there are events that match.

    Ranks put the events in a better order than matches do, but cannot tell how many there are.
    """
    if not len(events.ranks):
        return math.inf
    matching = (events.matches >= 1) & (events.ranks >= _LEAST_RANK)
    count = min(int(matching.sum()), count_beyond_chance)
    # The threshold lies midway between the last listed event and the next, on a log scale.
    ranks = [events.ranks[0] * _END_RATIO, *events.ranks, events.ranks[-1] / _END_RATIO]
    return math.sqrt(ranks[count] * ranks[count + 1])
