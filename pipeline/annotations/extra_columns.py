"""Judges the columns of a table that are not read: none may hold a time or a label.

A column is judged by its title and by its cells. One that only repeats what is read is harmless.
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from pipeline.annotations.classes import as_flag, is_missing
from pipeline.annotations.rows import LabelRow, Verdict
from pipeline.annotations.table import Table, tidy_label
from pipeline.annotations.time_columns import TimeColumns
from pipeline.annotations.times import (
    TimeError,
    looks_like_date,
    looks_like_time,
    parse_number,
    parse_seconds,
)
from pipeline.annotations.titles import Title
from pipeline.core.errors import InputError, nearest

CLEAR_REJECTIONS = ("rejected", "reject", "false positive")  # under whichever title
_REJECTIONS = (*CLEAR_REJECTIONS, "no", "n", "false", "wrong", "incorrect", "✗", "✘")
_ACCEPTANCES = (
    "accepted",
    "accept",
    "true positive",
    "yes",
    "y",
    "true",
    "ok",
    "correct",
    "✓",
    "✔",
)
VERDICT_BY_WORD: dict[str, Verdict] = {
    **dict.fromkeys(_ACCEPTANCES, "accepted"),
    **dict.fromkeys(_REJECTIONS, "rejected"),
    "unsought": "unsought",
}

_ROUNDING_SECONDS = 1.001  # Times are often rounded to whole seconds.
_MAX_FPS = 300
_HARMLESS = ("group", "subject", "annotator")
_IDENTIFIERS = {"id", "uid", "index", "idx", "no", "nr", "number"}
_LIST_OF_TIMES = re.compile(r"\d[\d:.-]*((, |; ?|\|)\d[\d:.-]*)+")
_PICTURE_WORDS = {"rate", "width", "height", "size", "per"}


@dataclass(frozen=True)
class _Column:
    """A column's cells that are filled in, each with what was first read from its row."""

    name: str
    title: Title
    cells: Sequence[tuple[str, LabelRow]]
    row_count: int  # of the whole table, with the rows in which this column is empty
    decimal_comma: bool

    @cached_property
    def counts(self) -> Counter[str]:
        """How often each text occurs."""
        return Counter(cell for cell, _ in self.cells)

    def share(self, test: Callable[[str], object]) -> float:
        """Return the share of the cells that pass a test."""
        return sum(count for cell, count in self.counts.items() if test(cell)) / len(self.cells)

    @property
    def is_numeric(self) -> bool:
        """Whether at least half of its cells are numbers."""
        return self.share(lambda cell: not math.isnan(parse_number(cell))) >= 0.5

    @property
    def is_identifier(self) -> bool:
        """Whether it numbers things, by its title or as the untitled index that pandas writes."""
        if self.name == "column 1":
            return self.share(str.isdecimal) == 1
        return bool(_IDENTIFIERS.intersection(self.title.words[-1:])) and not self.title.role


def check_extra_columns(
    table: Table,
    rows: Sequence[LabelRow],
    read_columns: Collection[str],
    times: TimeColumns,
    has_label_column: bool,
) -> None:
    """Refuse the first column that was not read, and may hold a time, a label or a verdict.

    `rows` are what was read from the table's `read_columns`.
    """
    extra_columns = [name for name in table.columns if name not in (*read_columns, *_HARMLESS)]
    if not extra_columns:
        return
    first_by_place = {row.place: row for row in reversed(rows)}
    pairs = [(row, first_by_place[row.place]) for row in table.rows if row.place in first_by_place]
    classes = {row.label.casefold() for row in rows if row.label and has_label_column}
    for name in extra_columns:
        cells = [(table_row.text(name), row) for table_row, row in pairs]
        blanks = {"", *filter(is_missing, {cell for cell, _ in cells})}
        cells = [(cell, row) for cell, row in cells if cell not in blanks]
        if not cells:
            continue
        title = Title.of(table.title_by_column[name])
        column = _Column(name, title, cells, len(pairs), table.rows[0].separator == ";")
        _check_verdicts(table, column)
        if _may_hold_labels(column, classes, has_label_column, times):
            doubt = "may hold the labels, as there is no label column"
            if has_label_column:
                doubt = f"may hold labels too, such as {cells[0][0]!r} (as 'label 2' it is read)"
            raise table.unclear_column(name, doubt, "label")
        if _may_hold_times(column, times) and not _repeats_times(column, times):
            raise _unclear_times(table, column, times)


def _check_verdicts(table: Table, column: _Column) -> None:
    """Refuse a column that rejects rows under another title than `verdict`."""
    if column.title.is_note:
        return
    for cell, row in column.cells:
        is_clear = cell.lower() in (*CLEAR_REJECTIONS, "unsought")
        if is_clear and row.verdict != VERDICT_BY_WORD[cell.lower()]:
            doubt = f"says {cell!r} ({row.place}), yet that row counts as true"
            raise table.unclear_column(column.name, doubt, "verdict")


def _is_function(pairs: Iterable[tuple[Hashable, Hashable]]) -> bool:
    """Tell whether the first of each pair determines the second."""
    distinct = {*pairs}
    return len(distinct) == len({first for first, _ in distinct})


def _may_hold_labels(
    column: _Column, classes: set[str], has_labels: bool, times: TimeColumns
) -> bool:
    """Tell whether a column may hold classes, given the case-folded `classes` that were read."""
    title, cells = column.title, column.cells
    if has_labels and all(tidy_label(cell) == row.label for cell, row in cells):
        return False
    if title.is_note:
        return False
    is_about_labels = has_labels and title.ends_in_fact and not column.is_identifier
    if (title.mentions_label or nearest(column.name, ["label"])) and not is_about_labels:
        if title.mentions_time or "count" in title.words:
            return False
        # Numbers may be those of the classes, or of the rows.
        numbers_classes = _is_function((row.label, cell) for cell, row in cells)
        numbers_rows = len({cell for cell, _ in cells}) == len(cells)
        return not (has_labels and column.is_identifier and (numbers_classes or numbers_rows))
    names_classes = column.share(lambda cell: cell.casefold() in classes) >= 0.5
    if title.mentions_label or (title.mentions_rater and not column.is_numeric):
        return names_classes  # Under "rater 2" stands either who that is, or what they saw.
    if title.role or column.is_identifier:
        return False
    # Without a label column, a fact in words, such as the species, may be the class.
    if title.is_fact and (has_labels or title.is_calendar or column.is_numeric):
        return False
    if column.share(lambda cell: as_flag(cell) is not None) == 1:
        # It may say whether the row's label, or the class in its title, is there at all.
        return column.share(as_flag) < 1 or len(cells) < column.row_count
    if has_labels:
        return names_classes
    if "start" in times and column.share(str.isdecimal) == 1 and not title.mentions_time:
        return True
    with_letters = [cell for cell in column.counts if re.search(r"[^\W\d]", cell)]
    return not all(map(looks_like_time, with_letters))


def _may_hold_times(column: _Column, times: TimeColumns) -> bool:
    """Tell whether a column may hold times of actions, by its title and its cells."""
    title = column.title
    if _PICTURE_WORDS.intersection(title.words) or title.is_distance:
        return False
    if "start" in times and column.share(looks_like_date) == 1:
        return False  # The spans are timed already, so this says when a row was made.
    if column.is_identifier:
        return bool({"time", "frame", "start", "end"}.intersection(title.words))
    if title.is_calendar:  # A date, or a time of day, says when the video was made.
        is_span = {"start", "end"} & {*title.words} and column.share(lambda cell: ":" in cell)
        return title.mentions_time and bool(column.is_numeric or is_span)
    if title.mentions_time and not title.is_note:
        return column.share(lambda cell: re.search(r"\d", cell)) > 0
    if title.is_fact:  # An age may be 3m, and a cage 2-1.
        return column.share(lambda cell: ":" in cell and looks_like_time(cell)) >= 0.5
    if column.share(looks_like_time) >= 0.5:
        return True
    if not title.is_note and column.share(_LIST_OF_TIMES.fullmatch) >= 0.5:
        return True
    # Bare numbers under an unknown title may be the times that the table lacks.
    if title.is_note or "start" in times:
        return False
    return column.is_numeric and column.share(as_flag) < 1


def _repeats_times(column: _Column, times: TimeColumns) -> bool:
    """Tell whether a column is each video's length, or a time that is read from another one."""
    title = column.title
    try:
        values = [
            (parse_seconds(cell, title.unit or "s", times.fps or 1.0, column.decimal_comma), row)
            for cell, row in column.cells
        ]
    except TimeError:
        return False
    if title.is_video_length and _is_function((row.video, value) for value, row in values):
        # Beside points, a plain "duration" may as well be each event's, unless it recurs.
        recurs = len({row.video for _, row in values}) < len(values)
        is_unclear = "time" in times and "start" not in times and title.role and not recurs
        is_long_enough = all(value >= _time_by_role(row).get("time", 0) for value, row in values)
        if is_long_enough and not is_unclear:
            return True
    at_any_rate = title.unit == "frames" and times.fps is None
    for role in [title.role] if title.role else ["start", "end", "duration", "time"]:
        pairs_by_video = defaultdict(list)  # The frames of spans may be at each video's own rate.
        for value, row in values:
            if row.label:
                video = row.video if title.role in ("start", "end", "duration") else None
                pairs_by_video[video].append((value, _time_by_role(row).get(role, math.nan)))
        if all(_agree(pairs, at_any_rate) for pairs in pairs_by_video.values()):
            return True
    return False


def _time_by_role(row: LabelRow) -> dict[str, float]:
    """Return a row's times in seconds. A span without a click has its start for a "time"."""
    times = {} if row.time_seconds is None else {"time": row.time_seconds}
    if row.span_seconds:
        start, end = row.span_seconds
        times = {"time": start, **times, "start": start, "end": end, "duration": end - start}
    return times


def _agree(pairs: Sequence[tuple[float, float]], at_any_rate: bool) -> bool:
    """Tell whether values equal their times, or are those times in frames at one rate."""
    value, time = max(pairs, key=lambda pair: pair[1])
    rate = value / time if at_any_rate and time else 1.0
    return 1 <= rate <= _MAX_FPS and all(
        abs(value / rate - time) <= _ROUNDING_SECONDS for value, time in pairs
    )


def _unclear_times(table: Table, column: _Column, times: TimeColumns) -> InputError:
    """Return the error that refuses a column of times, with the roles that it could be given."""
    doubt = f"may hold times, such as {column.cells[0][0]!r}"
    if "start" in times:
        doubt += ", that are not those of the spans"
        return table.unclear_column(column.name, doubt, "start", "end", "time")
    if "time" not in times:
        return table.unclear_column(column.name, doubt, "time", "start", "end")
    time_title = table.title_by_column.get("time", "NAME")
    doubt += f" (for spans, add --column 'start={time_title}')"
    return table.unclear_column(column.name, doubt, "duration", "end")
