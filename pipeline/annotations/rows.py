"""The rows that every reader of labels gives, and what one video's rows say together."""

import logging
import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

from pipeline.annotations.annotation import (
    AMBIGUOUS,
    BOUNDARY,
    Intervals,
    Point,
    Span,
    VideoAnnotation,
)
from pipeline.core.errors import InputError
from pipeline.core.segments import WHOLE_VIDEO, complement, difference, union

logger = logging.getLogger(__name__)

Verdict = Literal["accepted", "rejected", "unwatched", "unsought"]

SPLIT_SPELLINGS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}


@dataclass(frozen=True, slots=True)
class LabelRow:
    """One statement about a video, as a row of the label table makes it.

    | label  | times | verdict   | Says                                                    |
    |--------|-------|-----------|---------------------------------------------------------|
    | "jump" |       | accepted  | It happens somewhere.                                   |
    | "jump" | time  | accepted  | It happens about then.                                  |
    | "jump" | span  | accepted  | It happens from then to then; a time is its click.      |
    | "jump" | any   | rejected  | It does not happen there, or anywhere.                  |
    | "jump" |       | unsought  | Nobody looked for it in the watched time.               |
    | ""     |       | accepted  | Watched; nothing happens but what other rows say.       |
    | ""     | span  | accepted  | That stretch is empty, but for other rows' times in it. |
    | ""     |       | unwatched | Not watched, unless other rows say more.                |
    | ""     | span  | unwatched | Of that stretch, only what other rows say is known.     |

    A span labelled `AMBIGUOUS` is an interval that nobody could decide. A stretch or a rejection
    that runs to the video's end ends at infinity. The split, the group, the video's duration and
    its frame rate hold for the whole video, whichever of its rows states them.

    Attributes:
        place: Where the row is written, such as its file and line, for messages.
    """

    place: str
    video: str
    label: str = ""
    split: str | None = None
    span_seconds: tuple[float, float] | None = None
    time_seconds: float | None = None
    verdict: Verdict = "accepted"
    group: str | None = None
    annotator: str = ""
    duration_seconds: float | None = None
    fps: float | None = None

    @property
    def says_nothing(self) -> bool:
        """Whether this is a `?` without times, as a template has for every video."""
        return self.verdict == "unwatched" and self.span_seconds is None

    @property
    def needs_split(self) -> bool:
        """Whether the row can make its video a labelled one, as all do but a `?` over all of it."""
        return self.verdict != "unwatched" or self.span_seconds not in (None, (0, math.inf))


@dataclass(frozen=True)
class LabelFile:
    """What a reader makes of a file or a folder of labels.

    Attributes:
        class_order: The classes, if the file orders them, as published checkpoints follow it.
        is_benchmark: Whether it is a public data set's. Then videos may be missing, and an
            ambiguous interval does not say that its video was watched.
        holds_boundaries: Whether each row's time is an event boundary, of the row's annotator.
        lists_tags_apart: Whether the rows without times are each video's tags, whatever classes
            its spans have.
    """

    path: Path
    rows: Sequence[LabelRow]
    class_order: Sequence[str] = ()
    is_benchmark: bool = False
    holds_boundaries: bool = False
    lists_tags_apart: bool = False


def is_ambiguous(label: str) -> bool:
    """Tell whether a label marks an ambiguous interval, in whichever letter case."""
    return label.casefold() == AMBIGUOUS.casefold()


def annotation_of(
    rows: Sequence[LabelRow], *, holds_boundaries: bool = False, lists_tags_apart: bool = False
) -> VideoAnnotation:
    """Gather what one file's rows say of one video. The options are those of `LabelFile`.

    Raises:
        InputError: If the rows put the video in two splits or two groups.
    """
    statements = [row for row in rows if not row.says_nothing]
    annotation = partial(
        VideoAnnotation,
        rows[0].video,
        split=_only_value(statements, "split") or _only_value(rows, "split"),
        group=_only_value(rows, "group"),
        duration_seconds=next((r.duration_seconds for r in rows[::-1] if r.duration_seconds), None),
        fps=next((row.fps for row in rows[::-1] if row.fps), None),
    )
    if holds_boundaries and statements:
        times_by_annotator: defaultdict[str, list[float]] = defaultdict(list)
        for row in statements:
            times = times_by_annotator[row.annotator]
            if row.time_seconds is not None:
                times.append(row.time_seconds)
        boundaries = tuple(map(tuple, times_by_annotator.values()))
        return annotation(boundaries=boundaries, annotators=tuple(times_by_annotator))

    tags, points, spans = set[str](), list[Point](), list[Span]()
    rejected, empty, unwatched, ambiguous = [], [], [], []
    unsought = set[str]()
    is_listed = False  # whether a row says that the video was watched, but for its `?` stretches
    for row in statements:
        if row.verdict == "rejected":
            rejected.append(row)
        elif row.verdict == "unsought":
            unsought.add(row.label)
        elif row.span_seconds and row.verdict == "unwatched":
            unwatched.append(row.span_seconds)
            is_listed = True
        elif row.span_seconds and not row.label:
            empty.append(row.span_seconds)
        elif row.span_seconds and is_ambiguous(row.label):
            ambiguous.append(row.span_seconds)
        else:
            is_listed = True
            if row.span_seconds:
                spans.append(Span(row.label, *row.span_seconds, row.time_seconds))
            elif row.label and row.time_seconds is not None:
                points.append(Point(row.label, row.time_seconds))
            elif row.label:
                tags.add(row.label)
    watched = union([*(complement(unwatched) if is_listed else ()), *empty])
    return annotation(
        untimed_tags=frozenset(() if lists_tags_apart else tags),
        listed_tags=frozenset(tags) if lists_tags_apart else None,
        points=tuple(points),
        spans=tuple(spans),
        rejections=tuple(_uncontradicted(rejected, tags, [*points, *spans])),
        watched=watched,
        unsought=frozenset(unsought if watched else ()),
        empty=union(empty),
        ambiguous=tuple(ambiguous),
    )


def _only_value(rows: Iterable[LabelRow], field: Literal["split", "group"]) -> str | None:
    """Return the split or the group that some of a video's rows state, and refuse a second."""
    first: str | None = None
    for row in rows:
        value = getattr(row, field)
        if value and first and value != first:
            fault = f"is in both {first} and {value}; keep one"
            if field == "group":
                fault = (
                    f"is in two groups, {first!r} and {value!r}; keep one, or give --column "
                    "ignore=NAME if that column does not say which videos belong together"
                )
            raise InputError(f"{row.place}: {row.video} {fault}")
        first = first or value
    return first


def _uncontradicted(
    rejected: Sequence[LabelRow], tags: set[str], actions: Sequence[Point | Span]
) -> Iterator[Span]:
    """Yield the parts of the rejections in which no other row says that their class happens."""
    rejections = []
    for row in rejected:
        if row.span_seconds:
            rejections.append(Span(row.label, *row.span_seconds))
        elif row.time_seconds is not None:
            rejections.append(Span(row.label, row.time_seconds, row.time_seconds))
        else:
            rejections.append(Span(row.label, 0.0, math.inf))
    for row, parts in zip(rejected, without_actions(rejections, actions, tags), strict=True):
        if not parts:
            logger.warning(
                f"{row.place}: passing over this rejection, as another row says that "
                f"{row.label!r} happens there"
            )
        yield from parts


def without_actions(
    rejections: Iterable[Span], actions: Sequence[Point | Span], untimed_tags: Collection[str]
) -> Iterator[list[Span]]:
    """Yield what is left of each rejection, given the actions that do happen.

    It is cut around the spans of its class. Nothing is left if it holds a point of that class,
    since nobody knows how far that action reaches, or if it denies an untimed tag throughout.
    """
    times = Intervals.of(actions)
    for rejection in rejections:
        label, start, end, _ = rejection
        touching = [actions[index] for index in times.touching(start, end)]
        of_class = [action for action in touching if action.label == label]
        spans = [action for action in of_class if isinstance(action, Span)]
        overlapping = [
            (span.start_seconds, span.end_seconds)
            for span in spans
            if span.start_seconds < end and start < span.end_seconds
        ]
        stretches = union([(start, end)])
        if len(spans) < len(of_class) or (label in untimed_tags and stretches == WHOLE_VIDEO):
            yield []
        elif overlapping:
            yield [Span(label, *part) for part in difference(stretches, overlapping)]
        else:
            yield [rejection]


def rows_of(annotation: VideoAnnotation, place: str = "") -> list[LabelRow]:
    """List the rows from which `annotation_of` gives this annotation again."""
    row = partial(
        LabelRow,
        place,
        annotation.video,
        split=annotation.split,
        group=annotation.group,
        duration_seconds=annotation.duration_seconds,
        fps=annotation.fps,
    )
    rows = []
    for annotator, times in zip(annotation.annotators, annotation.boundaries, strict=True):
        rows += [row(BOUNDARY, time_seconds=time, annotator=annotator) for time in times]
        if not times:
            rows.append(row(annotator=annotator))
    rows += [row(label) for label in sorted(annotation.untimed_tags)]
    rows += [row(label, time_seconds=time) for label, time in annotation.points]
    for label, start, end, click in annotation.spans:
        rows.append(row(label, span_seconds=(start, end), time_seconds=click))

    # An ambiguous interval alone would list its video as watched, so it needs the `?` stretches.
    is_listed = bool(rows or annotation.ambiguous or annotation.watched != annotation.empty)
    if is_listed and annotation.watched and not rows:
        rows.append(row())
    for label, start, end, _ in annotation.rejections:
        is_whole = (start, end) == (0, math.inf)
        rows.append(row(label, span_seconds=None if is_whole else (start, end), verdict="rejected"))
    rows += [row(label, verdict="unsought") for label in sorted(annotation.unsought)]
    rows += [row(AMBIGUOUS, span_seconds=interval) for interval in annotation.ambiguous]
    rows += [row(span_seconds=stretch) for stretch in annotation.empty]
    if is_listed:
        unwatched = complement(annotation.watched)
        rows += [row(span_seconds=stretch, verdict="unwatched") for stretch in unwatched]
    return rows or [row(verdict="unwatched")]
