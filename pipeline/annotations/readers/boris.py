"""BORIS's aggregated events. An observation may chain videos, and its times run on across them."""

import itertools
import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from pipeline.annotations.labels import Label, Labels
from pipeline.annotations.options import Reading
from pipeline.annotations.table import Row, tidy_label
from pipeline.console import named, say

_SLACK_SECONDS = 60.0  # past the end; less is remarked on, as for any labels


def _first_player(row: Row, *columns: str) -> list[str]:
    cell = next((row.text(name) for name in columns if row.text(name) not in ("", "NA")), "")
    cell = re.sub(r"^player #\d+:", "", cell.split("|")[0], flags=re.IGNORECASE)
    return [part.strip() for part in cell.split(";") if part.strip()]


def _signed(row: Row, column: str) -> float:
    """An offset may be negative, and the times with it."""
    return row.number(column) if row.text(column).startswith("-") else row.seconds(column)


def _or_zero(row: Row, column: str) -> float:
    return 0.0 if row.text(column) in ("", "NA") else _signed(row, column)


def _is_point(row: Row) -> bool:
    return row.text("behavior type").upper() == "POINT"


def _media(row: Row) -> tuple[list[str], list[float]]:
    """The observation's files; and the time at which each starts, then the last one's end."""
    files = _first_player(row, "source", "media file", "media file name")
    lengths = _first_player(row, "media duration (s)", "total length")
    if not files:
        raise row.fault("it names no media file; export an observation of videos")
    if len(files) != max(len(lengths), 1):
        raise row.fault("its videos are chained; export it with Source and Media duration (s)")
    seconds = [Row(row.place, {"length": own}, ";").seconds("length") for own in lengths]
    return files, [0, *itertools.accumulate(seconds or [math.inf])]


def _span(row: Row, media_seconds: float) -> tuple[float, float]:
    """In the media's time. BORIS adds the observation's offset to each event as it is recorded."""
    columns = "start (s)", "start (s)" if _is_point(row) else "stop (s)"
    start, end = (round(_signed(row, own) - _or_zero(row, "time offset (s)"), 6) for own in columns)
    if end < start:
        raise row.fault("the state ends before it starts; pair its events again in BORIS")
    if not 0 <= start <= media_seconds + _SLACK_SECONDS:
        raise row.fault(
            "the event lies outside its videos; events timed by the media's creation date, "
            "or before the offset was changed, must be shifted in BORIS"
        )
    return start, end


def _check_uncut(rows: Sequence[Row]) -> None:
    """An export of the media's whole duration cuts events to it, and forgets the offset."""
    media_seconds = _media(rows[0])[1][-1]
    times = [_or_zero(row, column) for row in rows for column in ("start (s)", "stop (s)")]
    if (
        _or_zero(rows[0], "time offset (s)")
        and math.isclose(_or_zero(rows[0], "coding duration"), media_seconds)
        and all(0 <= time <= media_seconds for time in times)
    ):
        raise rows[0].fault("with a time offset, export the observed events, not the whole media")


def _events(row: Row, label: str) -> Iterator[Label]:
    files, edges = _media(row)
    yield from (Label(row.place, file, "") for file in files)
    if not label:
        return
    start, end = _span(row, edges[-1])
    for file, first, last in zip(files, edges, [*edges[1:-1], math.inf], strict=False):
        if first <= start < last and _is_point(row):
            yield Label(row.place, file, label, time_seconds=start - first)
        elif start < last and (first < end or first == start):
            span = max(start, first) - first, min(end, last) - first
            yield Label(row.place, file, label, None, span)


def read_boris(path: Path, rows: Sequence[Row], reading: Reading) -> Labels:
    column = "label" if "label" in reading.columns else "behavior"  # a variable may be named Label
    observations = defaultdict(list)
    for row in rows:
        observations[row.text("observation id")].append(row)
    for own in observations.values():
        _check_uncut(own)
    uses = Counter(file for own in observations.values() for file in {*_media(own[0])[0]})
    if shared := [file for file, count in uses.items() if count > 1]:
        say(f"{path}: taking the events of every observation, and several share {named(shared)}")
    labels = [own for row in rows for own in _events(row, tidy_label(row.text(column)))]
    return Labels(path, "spans" if any(own.span_seconds for own in labels) else "points", labels)
