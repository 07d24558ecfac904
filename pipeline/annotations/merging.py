"""Merges label files, such as the first labels and a review of some stretches.

A later file replaces what earlier ones say, but only where it knows better. docs/labels.md gives
the rules, with an example.
"""

import logging
import math
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

from pipeline.annotations.annotation import (
    CLICK_SLACK_SECONDS,
    Intervals,
    Point,
    Span,
    VideoAnnotation,
)
from pipeline.annotations.collection import Annotations
from pipeline.annotations.reading import check_spellings
from pipeline.annotations.rows import without_actions
from pipeline.core.errors import InputError
from pipeline.core.segments import WHOLE_VIDEO, Stretches, difference, union
from pipeline.core.wording import counted, named

logger = logging.getLogger(__name__)

_Timed = TypeVar("_Timed", Point, Span)

# Two spans of a class are taken for one action if they share this much of the shorter one.
_SAME_ACTION_SHARE = 0.5


def merged(earlier: Annotations, later: Annotations) -> Annotations:
    """Merge two files that name their videos alike, and report what the later one takes away.

    Raises:
        InputError: If only one holds boundaries, or if they spell a class differently.
    """
    _check_mergeable(earlier, later)
    by_video = {video: earlier[video] for video in earlier if video not in later}
    for video, annotation in later.items():
        by_video[video] = (
            merged_video(earlier[video], annotation) if video in earlier else annotation
        )
    rows_by_video = {
        video: [*earlier.rows_by_video.get(video, ()), *later.rows_by_video.get(video, ())]
        for video in by_video
    }
    result = replace(earlier, by_video=by_video, rows_by_video=rows_by_video)
    _report_changes(earlier, later, result)
    return result


def merged_video(earlier: VideoAnnotation, later: VideoAnnotation) -> VideoAnnotation:
    """Merge two annotations of one video."""
    if later.is_labelled and (later.boundaries or not earlier.is_labelled):
        labels = later
    elif later.is_labelled:
        labels = _merged_actions(earlier, later)
    else:
        labels = earlier

    # Only a file that gives every action its span has decided the intervals that it has watched.
    decided = () if later.classes_without_spans else later.watched
    undecided = [
        part
        for interval in earlier.ambiguous
        for part in _outside(*interval, decided)
        if interval not in later.ambiguous and part not in later.ambiguous
    ]
    return replace(
        labels,
        ambiguous=(*undecided, *later.ambiguous),
        split=later.split or earlier.split,
        group=later.group or earlier.group,
        duration_seconds=later.duration_seconds or earlier.duration_seconds,
        fps=later.fps or earlier.fps,
    )


def _merged_actions(earlier: VideoAnnotation, later: VideoAnnotation) -> VideoAnnotation:
    """Merge the tags, points, spans, rejections and watched time of two labelled videos."""
    by_class = [
        _merged_class(label, _of_class(earlier, label), _of_class(later, label))
        for label in _classes(earlier) | _classes(later)
    ]
    result = VideoAnnotation(
        later.video,
        untimed_tags=frozenset(tag for part in by_class for tag in part.untimed_tags),
        points=_in_order([point for part in by_class for point in part.points], later.points),
        spans=_in_order([span for part in by_class for span in part.spans], later.spans),
        watched=union([*earlier.watched, *later.watched]),
        listed_tags=later.listed_tags,
    )
    # From here on, a later tag counts only if the earlier times have not accounted for it.
    later = replace(later, untimed_tags=later.untimed_tags & result.untimed_tags)
    empty = _merged_empty(earlier, later, result)
    if empty == WHOLE_VIDEO:
        # No time is left for a tag to happen in, so the later file's word counts.
        tags = later.untimed_tags | (result.untimed_tags & later.unsought)
        result = replace(result, untimed_tags=tags)
        empty = later.empty if later.untimed_tags else _merged_empty(earlier, later, result)
    unsought = frozenset(
        label
        for label in earlier.unsought | later.unsought
        if union([*earlier.watched_for(label), *later.watched_for(label)]) != result.watched
        or (label in later.unsought and label in result.classes_without_spans)
    )
    rejections = _merged_rejections(earlier, later, result)
    return replace(result, empty=empty, rejections=rejections, unsought=unsought)


def _merged_class(label: str, earlier: VideoAnnotation, later: VideoAnnotation) -> VideoAnnotation:
    """Merge the tag, the points and the spans of two annotations that hold only this class."""
    replaced = replace(later, spans=()).known_time(label)
    points = _surviving_points(earlier, later)
    spans, later_spans = _surviving_spans(earlier, later, replaced)
    later_points = _attach_clicks(later.points, spans)

    tags = frozenset[str]()
    has_all_times = earlier.is_watched_throughout and not earlier.untimed_tags
    if not (has_all_times and (points or spans)):
        tags |= later.untimed_tags
    if not (later.is_watched_throughout or replaced == WHOLE_VIDEO):
        tags |= earlier.untimed_tags
    return VideoAnnotation(later.video, tags, (*points, *later_points), (*spans, *later_spans))


def _classes(annotation: VideoAnnotation) -> frozenset[str]:
    return annotation.classes_without_spans | {span.label for span in annotation.spans}


def _of_class(annotation: VideoAnnotation, label: str) -> VideoAnnotation:
    """Return what an annotation says of one class."""
    return replace(
        annotation,
        untimed_tags=annotation.untimed_tags & {label},
        points=tuple(point for point in annotation.points if point.label == label),
        spans=tuple(span for span in annotation.spans if span.label == label),
        rejections=tuple(span for span in annotation.rejections if span.label == label),
        watched=annotation.watched_for(label),
        empty=() if label in annotation.unsought else annotation.empty,
        unsought=frozenset(),
    )


def _in_order(timed: Sequence[_Timed], later: tuple[_Timed, ...]) -> tuple[_Timed, ...]:
    """Sort labels by time, unless they are just the `later` file's, whose order then stays."""
    in_order = sorted(timed, key=_time_order)
    return later if in_order == sorted(later, key=_time_order) else tuple(in_order)


def _time_order(timed: Point | Span) -> tuple[float, float, str, float]:
    if isinstance(timed, Point):
        return timed.time_seconds, timed.time_seconds, timed.label, 0
    click_seconds = math.inf if timed.click_seconds is None else timed.click_seconds
    return timed.start_seconds, timed.end_seconds, timed.label, click_seconds


def _extent(span: Span) -> tuple[float, float]:
    return span.start_seconds, span.end_seconds


def _outside(start: float, end: float, removed: Stretches) -> Sequence[tuple[float, float]]:
    """Return the parts of an interval, which may have no length, that lie outside `removed`."""
    if end <= start:
        latest = bisect_right(removed, (start, math.inf)) - 1
        return [] if latest >= 0 and start <= removed[latest].end_seconds else [(start, end)]
    first, stop = bisect_left(removed, (start,)), bisect_left(removed, (end,))
    overlapping = [
        stretch for stretch in removed[max(first - 1, 0) : stop] if start < stretch.end_seconds
    ]
    return difference(union([(start, end)]), overlapping) if overlapping else [(start, end)]


def _surviving_points(earlier: VideoAnnotation, later: VideoAnnotation) -> list[Point]:
    """Return the earlier points of one class that the later file neither denies nor repeats."""
    watched = () if later.untimed_tags else later.watched
    denied = Intervals([*map(_extent, later.rejections), *later.empty, *watched])
    later_points = set(later.points)
    repeated = Intervals.of([*later.spans, *later_points.difference(earlier.points)])
    return [
        point
        for point in earlier.points
        if point not in later_points
        and not denied.near(point.time_seconds)
        and not repeated.near(point.time_seconds, CLICK_SLACK_SECONDS)
    ]


def _surviving_spans(
    earlier: VideoAnnotation, later: VideoAnnotation, replaced: Stretches
) -> tuple[list[Span], list[Span]]:
    """Return what is left of the earlier spans of one class, and the later file's spans.

    Args:
        replaced: Where the later file knows that the class happens only in its own spans.
    """
    repeated = {*map(_extent, earlier.spans)} & {*map(_extent, later.spans)}
    corrections = [
        span
        for span in later.spans
        if _extent(span) not in repeated and _outside(*_extent(span), replaced)
    ]
    corrected_times = Intervals.of(corrections)
    rejected_times = Intervals(
        (start, end) for start, end in map(_extent, later.rejections) if start == end
    )
    later_times = Intervals.of(later.spans)
    survivors, accepted = [], list(later.spans)
    for span in earlier.spans:
        is_rejected = rejected_times.touching(*_extent(span))
        is_corrected = any(
            _is_same_action(span, corrections[index])
            for index in corrected_times.touching(*_extent(span))
        )
        if is_rejected or is_corrected or _extent(span) in repeated:
            continue
        for start, end in _outside(*_extent(span), replaced):
            click = span.click_seconds
            is_cut = (start, end) != _extent(span)
            if is_cut and click is not None and not start <= click <= end:
                click = None
            part = Span(span.label, start, end, click)
            neighbours = sorted(later_times.touching(*_extent(span)))
            if not (is_cut and _extend_across_cut(accepted, neighbours, part, span)):
                survivors.append(part)
    return survivors, accepted


def _is_same_action(first: Span, second: Span) -> bool:
    shared_seconds = min(first.end_seconds, second.end_seconds)
    shared_seconds -= max(first.start_seconds, second.start_seconds)
    shorter_seconds = min(span.end_seconds - span.start_seconds for span in (first, second))
    return shared_seconds >= _SAME_ACTION_SHARE * shorter_seconds


def _extend_across_cut(
    accepted: list[Span], neighbours: Sequence[int], part: Span, whole: Span
) -> bool:
    """Join the part of an earlier span to a later one that ends only because the watching did.

    Returns:
        Whether one of `accepted`, at an index in `neighbours`, was extended in place. Otherwise it
        would count as two actions.
    """
    for index in neighbours:
        span = accepted[index]
        if span.start_seconds == span.end_seconds:
            continue
        if whole.start_seconds < part.start_seconds == span.end_seconds:
            accepted[index] = span._replace(end_seconds=part.end_seconds)
            return True
        if span.start_seconds == part.end_seconds < whole.end_seconds:
            accepted[index] = span._replace(start_seconds=part.start_seconds)
            return True
    return False


def _attach_clicks(points: Sequence[Point], spans: list[Span]) -> list[Point]:
    """Make each point the click of a span that holds it, in place, and return the other points."""
    spans.sort(key=_time_order)
    times, clicked = Intervals.of(spans), set[int]()
    remaining = list(points)
    for slack_seconds in (0.0, CLICK_SLACK_SECONDS):
        unattached = []
        for point in remaining:
            holding = times.near(point.time_seconds, slack_seconds)
            if free := [index for index in holding if index not in clicked]:
                spans[free[0]] = spans[free[0]]._replace(click_seconds=point.time_seconds)
                clicked.add(free[0])
            else:
                unattached.append(point)
        remaining = unattached
    return remaining


def _merged_empty(
    earlier: VideoAnnotation, later: VideoAnnotation, result: VideoAnnotation
) -> Stretches:
    """Return the stretches that hide no action without a span.

    A file that has watched part of a video, and timed all that it saw, has found that part empty.
    This has to be written down once the other file brings labels that could lie anywhere.
    """
    empty = [*later.empty]
    empty += (
        earlier.empty if result.classes_without_spans else difference(earlier.empty, later.watched)
    )
    for annotation in (earlier, later):
        has_poorer_labels = result.untimed_tags or (result.points and not annotation.points)
        if has_poorer_labels and not (annotation.untimed_tags or annotation.watched == WHOLE_VIDEO):
            empty += annotation.watched
    return union(empty)


def _merged_rejections(
    earlier: VideoAnnotation, later: VideoAnnotation, result: VideoAnnotation
) -> tuple[Span, ...]:
    """Return the later rejections, after those earlier ones that still say something."""
    rejections, restated = [], set(later.rejections)
    for label, start, end, _ in earlier.rejections:
        if Span(label, start, end) not in restated:
            replaced = () if label in result.classes_without_spans else later.watched_for(label)
            rejections += [Span(label, *part) for part in _outside(start, end, replaced)]
    if later.untimed_tags:
        # Its watched time is not empty, as its own tags may lie there. The earlier tags do not.
        unstated = difference(later.watched, later.empty)
        for label in sorted(result.untimed_tags - later.classes_without_spans - later.unsought):
            rejections += [Span(label, *stretch) for stretch in unstated]

    actions = [*result.timed_actions, *later.points]
    kept = {
        part
        for parts in without_actions(rejections, actions, result.untimed_tags)
        for part in parts
    }
    return (*sorted(kept - restated, key=_time_order), *later.rejections)


def _check_mergeable(earlier: Annotations, later: Annotations) -> None:
    if earlier.has_boundaries != later.has_boundaries:
        of_actions = later if earlier.has_boundaries else earlier
        if of_actions.labelled() or of_actions.ambiguous():
            raise InputError(
                f"{earlier.path} holds {earlier.contents} and {later.path} {later.contents}; "
                "give files of one kind"
            )
    check_spellings(
        (label, annotations.place(video))
        for annotations in (earlier, later)
        for video, annotation in annotations.items()
        for label in sorted(annotation.tags | {span.label for span in annotation.rejections})
    )


def _report_changes(earlier: Annotations, later: Annotations, result: Annotations) -> None:
    shared = sorted(earlier.labelled().keys() & later.labelled().keys())
    if shared:
        logger.info(
            f"{later.path} replaces the labels of {counted(len(shared), 'video')}, "
            f"where it knows better: {named(shared)}"
        )
    removed = [
        f"{label} in {video}"
        for video in shared
        for label in sorted(earlier[video].tags - result[video].tags)
    ]
    if removed:
        logger.warning(
            f"{later.path} says that some classes do not happen, which removes "
            f"{counted(len(removed), 'earlier label')}: {named(removed)}"
        )
    for field in ("split", "group"):
        moved = [
            video
            for video in later
            if video in earlier
            and getattr(earlier[video], field) not in (None, getattr(result[video], field))
        ]
        if moved:
            count = counted(len(moved), "video")
            logger.warning(f"{later.path} moves {count} to another {field}: {named(moved)}")
