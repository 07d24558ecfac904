"""Finds the rows of which a video's labels tell, for a method that learns from any mix of them."""

from collections.abc import Iterable, Sequence

import numpy as np

from models.data import Coverage
from models.segments import Runs, runs
from pipeline.annotations.annotation import Span, VideoAnnotation
from pipeline.core.grid import Seconds, rows_within, span_rows
from pipeline.evaluation.matching import Mask


def row_coverage(
    annotation: VideoAnnotation, classes: Sequence[str], row_times: Seconds
) -> Coverage:
    """Convert the watched and the known time to rows.

    A row counts only if all that it shows lies in that time. The exception is a span or a
    rejection that holds no whole row: it counts for the row that holds most of it.

    Args:
        annotation: The labels that lie in these rows.
        classes: The model's classes, which include all that the labels name.
        row_times: (T, 2), each row's start and end in seconds.
    """
    is_watched = _whole_rows(annotation.watched, row_times)
    known_by_class, untimed_tags = {}, []
    rejected = {each.label for each in annotation.rejections}
    for label in sorted(annotation.tags | annotation.unsought | rejected):
        is_known = _known_rows(annotation, label, row_times)
        if not np.array_equal(is_known, is_watched):
            known_by_class[classes.index(label)] = runs(is_known)
        if label in annotation.untimed_tags and not is_known.all():
            untimed_tags.append(classes.index(label))
    return Coverage(runs(is_watched), known_by_class, np.array(sorted(untimed_tags), np.int64))


def touched_rows(intervals: Sequence[tuple[float, float]], row_times: Seconds) -> Runs:
    """Return the (N, 2) rows that each of N intervals in seconds reaches, and at least one."""
    bounds = span_rows(np.array(intervals).reshape(-1, 2), row_times)
    firsts = np.floor(bounds[:, 0]).clip(max=len(row_times) - 1)
    return np.stack([firsts, np.maximum(np.ceil(bounds[:, 1]), firsts + 1)], axis=1).astype(int)


def _known_rows(annotation: VideoAnnotation, label: str, row_times: Seconds) -> Mask:
    """Mark the rows of which it is known whether a class happens."""
    spans, rejections = _bounds(annotation.spans, label), _bounds(annotation.rejections, label)
    clicks = [(time, time) for clicked, time in annotation.points if clicked == label]
    has_click = _as_mask(touched_rows(clicks, row_times).tolist(), len(row_times))
    has_span = _as_mask(touched_rows(spans, row_times).tolist(), len(row_times))

    is_known = _whole_rows(annotation.known_time(label), row_times)
    is_known |= _rows_of_short_intervals(spans, row_times) & ~has_click
    with_rejections = is_known | (
        _rows_of_short_intervals(rejections, row_times) & ~has_click & ~has_span
    )
    leaves_tag_no_row = label in annotation.untimed_tags and not spans and with_rejections.all()
    return is_known if leaves_tag_no_row else with_rejections


def _bounds(spans: Iterable[Span], label: str) -> list[tuple[float, float]]:
    return [(span.start_seconds, span.end_seconds) for span in spans if span.label == label]


def _whole_rows(stretches: Iterable[tuple[float, float]], row_times: Seconds) -> Mask:
    """Mark the rows that show nothing outside the stretches."""
    ranges = rows_within(stretches, row_times)
    return _as_mask(((rows.start, rows.stop) for rows in ranges), len(row_times))


def _rows_of_short_intervals(intervals: Sequence[tuple[float, float]], row_times: Seconds) -> Mask:
    """Mark the row at the middle of each interval that holds no whole row."""
    pairs = zip(intervals, rows_within(intervals, row_times), strict=True)
    middles = [(start + end) / 2 for (start, end), rows in pairs if not rows]
    rows = touched_rows([(middle, middle) for middle in middles], row_times)
    return _as_mask(rows.tolist(), len(row_times))


def _as_mask(ranges: Iterable[Sequence[int]], row_count: int) -> Mask:
    mask = np.zeros(row_count, bool)
    for first, stop in ranges:
        mask[first:stop] = True
    return mask
