"""Judges the short list against spans and clicks, and adds it up for each class and group."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import compress

import numpy as np

from pipeline.annotations.annotation import CLICK_SLACK_SECONDS, VideoAnnotation, true_instances
from pipeline.core.segments import Segment, difference, intersection, union
from pipeline.evaluation.events.errors import EVENT_IOU, TrueEvents, count_errors
from pipeline.evaluation.events.resampling import Totals, Values
from pipeline.evaluation.matching import Mask, Truth, by_label, in_known_time, match


class EventCounter:
    """The short list and the true events of the labelled videos, judged against each other.

    Args:
        truth: The labelled videos.
        listed: Their short lists.

    Attributes:
        groups: The groups' names. A video without a group is one, under its own name.
        classes: Those that have a true event, or a false segment and no untimed tag.
        errors: The number of false segments, by their class and their kind of error.
    """

    def __init__(self, truth: Truth, listed: Iterable[Segment]) -> None:
        self._truth = {video: _as_counted(annotation) for video, annotation in truth.items()}
        keys = {
            video: (annotation.group or video, bool(annotation.group))
            for video, annotation in truth.items()
        }
        index_by_key = {key: index for index, key in enumerate(sorted(set(keys.values())))}
        self.groups = [name for name, _ in index_by_key]
        self._group_by_video = {video: index_by_key[key] for video, key in keys.items()}
        self._fully_known = [video for video in truth if _is_fully_known(self._truth[video])]
        self._partly_known = truth.keys() - self._fully_known

        # In this order, ties fall the same way however the files were sorted.
        events = TrueEvents(sorted(true_instances(truth), key=_place), _clicks(truth))
        self._spans, self._clicks = by_label(events.spans), by_label(events.clicks)
        self._listed = by_label(sorted(listed, key=lambda each: (-each.score, _place(each))))
        timed_classes = {*self._spans, *self._clicks}
        tagged_classes = {
            label for annotation in truth.values() for label in annotation.untimed_tags
        }
        right, false = self._judge(self._listed.keys() - (tagged_classes - timed_classes))
        self._right, self._false = by_label(right), by_label(false)
        self.classes = sorted({*timed_classes, *self._false})
        self.errors = count_errors(events, right, false)

    def totals(self, label: str) -> Totals:
        """Add up a class's events and times in each group."""
        right, true = self._count(self._right[label]), self._count(self._events(label))
        listed = right + self._count(self._false[label])
        listed_seconds = self._known_seconds(self._listed[label])
        true_seconds = self._known_seconds(self._spans[label])
        count_error, seconds_error = abs(listed - true), abs(listed_seconds - true_seconds)
        classes = (true + listed > 0).astype(float)
        return Totals(
            right, listed, true, listed_seconds, true_seconds, count_error, seconds_error, classes
        )

    def scored_groups(self, label: str) -> Mask:
        """Say for each group whether the truth knows anything of a class in it."""
        known = [video for video in self._partly_known if self._truth[video].known_time(label)]
        known_counts = self._count_videos([*self._fully_known, *known])
        return known_counts + self._count(self._events(label)) > 0

    def _events(self, label: str) -> list[Segment]:
        return [*self._spans[label], *self._clicks[label]]

    def _judge(self, classes: Iterable[str]) -> tuple[list[Segment], list[Segment]]:
        """Return the right segments and the false ones. The truth cannot judge the others."""
        right: list[Segment] = []
        unmatched: list[Segment] = []
        for label in classes:
            ranked = self._listed[label]
            is_right = match(self._spans[label], ranked, [EVENT_IOU])[0]
            remaining = list(compress(ranked, ~is_right))
            is_right[~is_right] = match(self._clicks[label], remaining, [0])[0]
            right += compress(ranked, is_right)
            unmatched += compress(ranked, ~is_right)
        return right, list(compress(unmatched, in_known_time(self._truth, unmatched)))

    def _count(self, segments: Sequence[Segment]) -> Values:
        return self._count_videos([segment.video for segment in segments])

    def _count_videos(self, videos: Iterable[str]) -> Values:
        return self._by_group(Counter(videos))

    def _known_seconds(self, segments: Sequence[Segment]) -> Values:
        """Return the known time that segments of one class cover. Overlaps count once."""
        bounds_by_video = defaultdict(list)
        for segment in segments:
            bounds_by_video[segment.video].append((segment.start_seconds, segment.end_seconds))
        seconds_by_video = {}
        for video, bounds in bounds_by_video.items():
            covered = union(bounds)
            if video in self._partly_known:
                covered = intersection(covered, self._truth[video].known_time(segments[0].label))
            seconds_by_video[video] = sum(end - start for start, end in covered)
        return self._by_group(seconds_by_video).round(6)  # whatever the order of the additions

    def _by_group(self, value_by_video: Mapping[str, float]) -> Values:
        groups = np.array([self._group_by_video[video] for video in value_by_video], int)
        return np.bincount(groups, list(value_by_video.values()), len(self.groups)).astype(float)


def _as_counted(annotation: VideoAnnotation) -> VideoAnnotation:
    """Return labels whose known time is that in which a segment that matches nothing is false.

    Every event in watched time has its click, so clicks hide none. An ambiguous interval may.
    """
    if not (annotation.points or annotation.ambiguous):
        return annotation
    return replace(
        annotation,
        points=tuple(each for each in annotation.points if each.label in annotation.untimed_tags),
        watched=difference(annotation.watched, annotation.ambiguous),
        empty=difference(annotation.empty, annotation.ambiguous),
    )


def _is_fully_known(annotation: VideoAnnotation) -> bool:
    return annotation.is_watched_throughout and not annotation.classes_without_spans


def _clicks(truth: Truth) -> list[Segment]:
    slack = CLICK_SLACK_SECONDS
    return sorted(
        Segment(video, label, time - slack, time + slack)
        for video, annotation in truth.items()
        for label, time in annotation.points
    )


def _place(segment: Segment) -> tuple[float, float]:
    return segment.start_seconds, segment.end_seconds
