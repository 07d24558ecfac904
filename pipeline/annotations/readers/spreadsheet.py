"""Reads our own label table as people fill it in. Each row has its own kind."""

import logging
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from pipeline.annotations.annotation import BOUNDARY, UNNAMED, UNWATCHED
from pipeline.annotations.classes import (
    VERBATIM,
    is_missing,
    is_verbatim,
    split_at_commas,
    written_classes,
)
from pipeline.annotations.extra_columns import VERDICT_BY_WORD, check_extra_columns
from pipeline.annotations.options import ReadOptions
from pipeline.annotations.rows import LabelFile, LabelRow, Verdict
from pipeline.annotations.split_columns import read_splits, with_splits
from pipeline.annotations.table import Row, Table, spelling_key, tidy_label
from pipeline.annotations.time_columns import TimeColumns
from pipeline.annotations.times import parse_number
from pipeline.core.errors import InputError

logger = logging.getLogger(__name__)

_LABEL_COLUMN = r"label([ _.]?\d+)?"
_DURATION_SLACK_SECONDS = 1.0


def read_spreadsheet(table: Table, options: ReadOptions) -> LabelFile:
    """Read a table with a `video` column. A column that may matter is read, or else refused."""
    label_columns = [name for name in table.columns if re.fullmatch(_LABEL_COLUMN, name)]
    times = TimeColumns.of(table, options.fps, bool(label_columns))
    holds_boundaries = "time" in times and "start" not in times and not label_columns
    if holds_boundaries:
        rows = [_boundary(row, times) for row in table.rows]
    else:
        rows = _actions(table, label_columns, times)
    rows = _with_groups(rows, table, options)
    if options.is_for_groups and not label_columns:
        return LabelFile(table.path, rows, holds_boundaries=holds_boundaries)

    statements = [row for row in rows if not row.says_nothing]
    unwatched_places = {row.place for row in rows} - {row.place for row in rows if row.needs_split}
    read_columns = {"video", "verdict", VERBATIM, *label_columns, *times.column_by_role.values()}
    split_by_place, split_columns = read_splits(table, read_columns, unwatched_places)
    check_extra_columns(table, statements, read_columns | split_columns, times, bool(label_columns))
    if not (label_columns or times.column_by_role):
        raise InputError(f"{table.path} has no label column; give --column label=NAME")
    if holds_boundaries:
        _check_video_durations(table, rows)
    elif "duration" in times and "duration" not in options.columns:
        _check_span_durations(table, rows, times.column_by_role["duration"])
    file = LabelFile(table.path, rows, holds_boundaries=holds_boundaries)
    return with_splits(file, split_by_place)


def _video(row: Row) -> str:
    if not (video := row.text("video")):
        raise row.fault("the video is empty; name it on every row")
    return video


def _verdict(row: Row) -> Verdict:
    cell = row.text("verdict")
    if not cell or is_missing(cell):
        return "accepted"
    if verdict := VERDICT_BY_WORD.get(tidy_label(cell).lower()):
        return verdict
    raise row.fault(
        f"the verdict is {cell!r}; write accepted or rejected, or give --column ignore=verdict"
    )


def _boundary(row: Row, times: TimeColumns) -> LabelRow:
    """Read a row of a table of boundaries. One without a time lists its video and annotator."""
    if _verdict(row) != "accepted":
        raise row.fault("the verdict rejects a boundary; remove the row, or empty its time")
    has_time = bool(times.text(row, "time"))
    return LabelRow(
        row.place,
        _video(row),
        BOUNDARY if has_time else "",
        time_seconds=times.seconds(row, "time") if has_time else None,
        annotator=row.text("annotator"),
        duration_seconds=times.seconds(row, "duration") if times.text(row, "duration") else None,
    )


def _actions(table: Table, label_columns: Sequence[str], times: TimeColumns) -> list[LabelRow]:
    """Read the rows of a table of tags, points, spans, rejections and stretches, in any mix."""
    is_predictions = _is_predictions(table)
    rows: list[LabelRow] = []
    nothing_places = []
    for row in table.rows:
        words = written_classes(row, label_columns, one_each=is_predictions)
        if not label_columns and times.has_any(row):
            words = [UNNAMED]
        classes = [word for word in words if word and (word != UNWATCHED or is_verbatim(row))]
        if "" in words:
            nothing_places.append(row.place)
        if classes:
            video, verdict = _video(row), _verdict(row)
            if verdict == "unsought" and times.has_any(row):
                raise row.fault("unsought holds for the whole video; empty the times")
            span, time = times.of_action(row, may_be_open=verdict == "rejected")
            rows += [
                LabelRow(row.place, video, name, None, span, time, verdict) for name in classes
            ]
        else:
            rows += _without_class(row, words, times)

    if nothing_places:
        logger.info(
            f"{nothing_places[0]}: a label such as none or background is no class. It says that "
            "the video was watched, and that nothing happens but what other rows say"
        )
    if is_predictions and (joined := next((r for r in rows if re.search("[;|]", r.label)), None)):
        logger.info(
            f"{joined.place}: taking {joined.label!r} for one class, as a prediction has only one"
        )
    whole_places = {row.place for row in table.rows if is_predictions or is_verbatim(row)}
    return split_at_commas(rows, whole_places)


def _without_class(row: Row, words: Sequence[str], times: TimeColumns) -> Iterator[LabelRow]:
    """Read a row whose label is empty, a `?`, or a word such as none (which is "" in `words`)."""
    if _verdict(row) == "rejected":
        raise row.fault(
            "it is rejected but has no label; write the class that does not happen, "
            "or empty the verdict to say that nothing does"
        )
    if _verdict(row) == "unsought":
        raise row.fault("it is unsought but has no label; write the class that nobody looked for")
    if UNWATCHED in words:
        stretch = None if "" in words else times.of_stretch(row)
        if stretch or row.text("video"):
            yield LabelRow(row.place, _video(row), span_seconds=stretch, verdict="unwatched")
        return
    nothing = partial(LabelRow, row.place, _video(row))
    if not words:
        yield nothing(span_seconds=times.of_stretch(row))
        return
    # Files that give every moment a label write "background" between the actions. Such a word
    # lists the whole video as watched, whatever stands in the columns of times.
    yield nothing()
    with suppress(InputError):
        if stretch := times.of_stretch(row):
            yield nothing(span_seconds=stretch)


def _is_predictions(table: Table) -> bool:
    """Tell predictions from labels that a person scored, say for their severity."""
    columns = {*table.columns} - {"duration", "uncertainty", "verdict", VERBATIM}
    return columns == {"video", "label", "start", "end", "score"} and all(
        0 <= parse_number(row.text("score") or "0") <= 1 for row in table.rows
    )


def _with_groups(rows: list[LabelRow], table: Table, options: ReadOptions) -> list[LabelRow]:
    """Give each row the group in its column `group`, or else in `subject`."""
    columns = [name for name in ("group", "subject") if name in table.columns]
    if not columns:
        return rows
    column = next((name for name in columns if name in options.columns), columns[0])
    group_by_place, spellings = {}, dict[str, str]()
    for row in table.rows:
        group = tidy_label(row.text(column))
        if group and not is_missing(group):
            first = spellings.setdefault(spelling_key(group), group)
            if first != group:
                raise row.fault(f"the {column} {group!r} is {first!r} elsewhere; use one spelling")
            group_by_place[row.place] = group
    return [replace(row, group=group_by_place.get(row.place)) for row in rows]


def _check_video_durations(table: Table, rows: Sequence[LabelRow]) -> None:
    """Refuse a `duration` of boundaries that must be the length of each event, not of the video."""
    durations = {row.video: row.duration_seconds for row in rows if row.duration_seconds}
    for row in rows:
        if not row.duration_seconds:
            continue
        duration = durations[row.video]
        differs = abs(row.duration_seconds - duration) > _DURATION_SLACK_SECONDS
        if differs or (row.time_seconds or 0) > 2 * duration:
            doubt = f"is not the video's length ({row.place}; for spans, give --column start=time)"
            raise table.unclear_column("duration", doubt)


def _check_span_durations(table: Table, rows: Sequence[LabelRow], column: str) -> None:
    """Refuse a duration of spans that is the same throughout each video, and beyond every start."""
    starts, durations = defaultdict(set), defaultdict(set)
    for row in rows:
        if row.label and row.span_seconds and row.span_seconds[1] < math.inf:
            start, end = row.span_seconds
            starts[row.video].add(start)
            durations[row.video].add(round(end - start, 3))
    if any(len(seconds) > 1 for seconds in starts.values()) and all(
        len(seconds) == 1 and max(starts[video]) < max(seconds)
        for video, seconds in durations.items()
    ):
        doubt = "may be each video's length (then the starts are points: give --column time=NAME)"
        raise table.unclear_column(column, doubt, "duration")
