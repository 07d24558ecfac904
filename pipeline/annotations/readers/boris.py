"""BORIS's aggregated events. An observation may chain videos, and its times run on across them."""

import bisect
import itertools
import math
import re
from collections.abc import Sequence
from pathlib import Path

from pipeline.annotations.labels import Label, Labels
from pipeline.annotations.options import Reading
from pipeline.annotations.table import Row, tidy_label


def _first_player(row: Row, *columns: str) -> list[str]:
    cell = next((row.text(name) for name in columns if row.text(name) not in ("", "NA")), "")
    cell = re.sub(r"^player #\d+:", "", cell.split("|")[0], flags=re.IGNORECASE)
    return [part.strip() for part in cell.split(";") if part.strip()]


def _media(row: Row) -> tuple[list[str], list[float]]:
    """The observation's files, and the time at which each starts."""
    files = _first_player(row, "source", "media file", "media file name")
    lengths = _first_player(row, "media duration (s)", "total length")
    if not files:
        raise row.fault("it names no media file; export an observation of videos")
    if len(lengths) > 1 and len(files) != len(lengths) or len(files) > max(len(lengths), 1):  # noqa: RUF021
        raise row.fault("its videos are chained; export it with Source and Media duration (s)")
    seconds = (Row(row.place, {"length": own}, ";").seconds("length") for own in lengths[:-1])
    return files, [0, *itertools.accumulate(seconds)]


def read_boris(path: Path, rows: Sequence[Row], reading: Reading) -> Labels:
    labels = []
    for row in rows:
        files, starts = _media(row)
        labels += [Label(row.place, file, "") for file in files]
        if not (label := tidy_label(row.text("label") or row.text("behavior"))):
            continue
        if row.text("time offset (s)") not in ("", "NA") and row.number("time offset (s)"):
            raise row.fault("the observation has a time offset; set it to 0, and export again")
        if row.text("behavior type").upper() == "POINT":
            at = bisect.bisect(starts, time := row.seconds("start (s)")) - 1
            labels.append(Label(row.place, files[at], label, time_seconds=time - starts[at]))
            continue
        start, end = row.span("start (s)", "stop (s)")
        for file, first, last in zip(files, starts, [*starts[1:], math.inf], strict=True):
            if start < last and (first < end or first == start):
                span = max(start, first) - first, min(end, last) - first
                labels.append(Label(row.place, file, label, None, span))
    return Labels(path, "spans" if any(own.span_seconds for own in labels) else "points", labels)
