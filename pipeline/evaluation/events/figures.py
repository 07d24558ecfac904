"""The figures of the short list's events, for each class and for all of them together."""

from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass
from typing import NamedTuple, get_args

import numpy as np

from pipeline.evaluation.events.counting import EventCounter
from pipeline.evaluation.events.errors import EVENT_IOU, ErrorKind
from pipeline.evaluation.events.resampling import Estimate, Totals, estimate_figures
from pipeline.evaluation.matching import Mask, Truth, labelled_videos
from pipeline.evaluation.results import VideoResult


@dataclass(frozen=True)
class EventFigures:
    """The figures of one class, or of all. One that the labels cannot support is None.

    Attributes:
        groups: How many groups were scored.
        true: The number of true events.
        listed: The number of segments on the short list that the truth can judge.
        right: How many of those have found an event. Each event is found at most once.
        errors: The other listed segments by their kind of error, and the events `missed`.
        true_seconds: The time that the true events cover.
        listed_seconds: The known time that the listed segments cover.
        precision: The percentage of the listed segments that are right.
        recall: The percentage of the true events that are found.
        f1: The harmonic mean of the two.
        count_bias: By how many percent more events are listed than are true.
        count_error: The mean absolute error of a class's count in a group, in events. A group in
            which the class is neither true nor listed is left out, as it would hide the errors.
        time_bias: By how many percent more time is listed than is true.
        time_error_seconds: The same of a class's total time in a group.
    """

    groups: int
    true: int
    listed: int
    right: int
    errors: dict[str, int]
    true_seconds: float | None
    listed_seconds: float | None
    precision: Estimate | None
    recall: Estimate | None
    f1: Estimate | None
    count_bias: Estimate | None
    count_error: Estimate | None
    time_bias: Estimate | None
    time_error_seconds: Estimate | None


class GroupCount(NamedTuple):
    """One group's numbers of true and listed events of a class."""

    group: str
    true: int
    listed: int


@dataclass(frozen=True)
class EventScores:
    """The short list, scored as the events that go into a researcher's table.

    Attributes:
        iou: The IoU at which a segment has found a span; None if the truth has only clicks.
        has_clicks: Whether some true events are clicks, which a segment finds within a second.
        overall: The figures of all the classes' events together.
        by_class: Each class's figures.
        counts_by_class: Each class's counts in the groups that have a true or a listed event.
    """

    iou: float | None
    has_clicks: bool
    overall: EventFigures
    by_class: dict[str, EventFigures]
    counts_by_class: dict[str, list[GroupCount]]

    def figures(self) -> dict[str, float]:
        """Return the overall precision, recall and F1, under names such as `event_F1@0.3`."""
        rule, overall = "clicks" if self.iou is None else f"{self.iou:g}", self.overall
        estimates = {"precision": overall.precision, "recall": overall.recall, "F1": overall.f1}
        return {f"event_{name}@{rule}": each.value for name, each in estimates.items() if each}

    def as_json(self) -> dict[str, object]:
        """Return the scores as `--json` and `metrics.json` give them."""
        return {
            "iou": self.iou,
            "has_clicks": self.has_clicks,
            "overall": asdict(self.overall),
            "per_class": {label: asdict(figures) for label, figures in self.by_class.items()},
        }


def score_events(truth: Truth, results: Mapping[str, VideoResult]) -> EventScores | None:
    """Score the short list against the true spans and clicks.

    A labelled video without results is one in which nothing was found. Returns None if the truth
    gives no times to the events that it names, or if there is nothing to count.
    """
    videos = labelled_videos(truth)
    has_spans = any(annotation.spans for annotation in videos.values())
    clicked = {point.label for annotation in videos.values() for point in annotation.points}
    if not (has_spans or clicked) and any(annotation.tags for annotation in videos.values()):
        return None
    listed = (each for video in videos if video in results for each in results[video].shortlist)
    counter = EventCounter(videos, listed)
    if not counter.classes:
        return None
    is_by_clicks = bool(clicked) and not has_spans
    scored_groups = {label: counter.scored_groups(label) for label in counter.classes}

    def summarize(classes: Collection[str], totals: Totals) -> EventFigures:
        is_scored = np.any([scored_groups[label] for label in classes], axis=0)
        errors: dict[str, int] = {
            kind: sum(counter.errors[label, kind] for label in classes)
            for kind in get_args(ErrorKind)
        }
        return _figures_of(
            totals, is_scored, errors, has_time=clicked.isdisjoint(classes) and not is_by_clicks
        )

    by_class, counts_by_class = {}, {}
    sums = np.zeros((len(Totals._fields), len(counter.groups)))
    for label in counter.classes:
        totals = counter.totals(label)
        sums += totals
        by_class[label] = summarize([label], totals)
        counts_by_class[label] = [
            GroupCount(counter.groups[index], int(totals.true[index]), int(totals.listed[index]))
            for index in np.flatnonzero(totals.true + totals.listed)
        ]
    overall = summarize(counter.classes, Totals(*sums.round(6)))
    iou = None if is_by_clicks else EVENT_IOU
    return EventScores(iou, bool(clicked), overall, by_class, counts_by_class)


def _figures_of(
    totals: Totals, is_scored: Mask, errors: Mapping[str, int], *, has_time: bool
) -> EventFigures:
    estimates = estimate_figures(Totals(*(values[is_scored] for values in totals)))
    if not has_time:
        estimates |= {"time_bias": None, "time_error_seconds": None}
    true, right = int(totals.true.sum()), int(totals.right.sum())
    return EventFigures(
        groups=int(is_scored.sum()),
        true=true,
        listed=int(totals.listed.sum()),
        right=right,
        errors={**errors, "missed": true - right},
        true_seconds=round(float(totals.true_seconds.sum()), 3) if has_time else None,
        listed_seconds=round(float(totals.listed_seconds.sum()), 3) if has_time else None,
        **estimates,
    )
