"""Writes annotations of any origin, and templates to fill in, as our own label table."""

import logging
import math
from collections.abc import Iterable
from pathlib import Path

from pipeline.annotations.annotation import UNWATCHED
from pipeline.annotations.classes import VERBATIM, needs_verbatim
from pipeline.annotations.collection import Annotations
from pipeline.annotations.rows import LabelRow, rows_of
from pipeline.annotations.table import as_csv, write_csv
from pipeline.core.errors import InputError, look_up
from pipeline.core.wording import counted, named

logger = logging.getLogger(__name__)

_TIME_COLUMNS_BY_TEMPLATE = {"tags": (), "points": ("time",), "spans": ("start", "end")}
_COLUMN_ORDER = (
    *("video", "label", "start", "end", "time", "click", "verdict"),
    *("annotator", "duration", "split", "group", VERBATIM),
)


def annotations_csv(annotations: Annotations) -> str:
    """Return a table that reads back as the same annotations, with times to a microsecond.

    It has only the columns that are needed. It cannot hold a video's frame rate, tags that are
    listed apart from spans, or an unlabelled video among boundaries.
    """
    _warn_of_listed_tags(annotations)
    holds_boundaries = annotations.has_boundaries
    videos = annotations.labelled() if holds_boundaries else annotations
    rows = [_cells(row, holds_boundaries) for video in videos.values() for row in rows_of(video)]
    used = {"video", "time" if holds_boundaries else "label"}
    used.update(column for row in rows for column, cell in row.items() if cell != "")
    if "start" in used:
        used.add("end")
    columns = [column for column in _COLUMN_ORDER if column in used]
    return as_csv([columns, *([row.get(column, "") for column in columns] for row in rows)])


def template_csv(kind: str, videos: Iterable[str]) -> str:
    """Return a table of tags, points or spans to fill in, with a `?` row for each video."""
    time_columns = look_up(kind, _TIME_COLUMNS_BY_TEMPLATE, "template")
    empty_cells = [""] * len(time_columns)
    rows = [(video, UNWATCHED, *empty_cells) for video in videos]
    return as_csv([("video", "label", *time_columns), *rows])


def write_new_csv(path: Path, text: str) -> Path:
    """Write a table and return its path. Raise an InputError rather than write over labels."""
    if path.exists() or path.suffix.lower() != ".csv":
        raise InputError(f"{path} is not written over; give --out a new .csv file")
    write_csv(path, text)
    logger.info(f"Wrote {path}")
    return path


def _cells(row: LabelRow, holds_boundaries: bool) -> dict[str, str | float]:
    start, end = row.span_seconds or (None, None)
    cells = {
        "video": row.video,
        "start": _seconds_cell(start),
        "end": _seconds_cell(end),
        "click" if row.span_seconds else "time": _seconds_cell(row.time_seconds),
        "split": row.split or "",
        "group": row.group or "",
    }
    if holds_boundaries:
        return cells | {"annotator": row.annotator, "duration": _seconds_cell(row.duration_seconds)}
    return cells | {
        "label": UNWATCHED if row.verdict == "unwatched" else row.label,
        "verdict": row.verdict if row.verdict in ("rejected", "unsought") else "",
        VERBATIM: "yes" if needs_verbatim(row.label) else "",
    }


def _seconds_cell(seconds: float | None) -> str | float:
    return "" if seconds is None or seconds == math.inf else round(seconds, 6)


def _warn_of_listed_tags(annotations: Annotations) -> None:
    differing = [
        video
        for video, annotation in annotations.items()
        if annotation.listed_tags not in (None, {span.label for span in annotation.spans})
    ]
    if differing:
        logger.warning(
            f"{annotations.path} lists tags that differ from the classes of the spans in "
            f"{counted(len(differing), 'video')}, and only the spans are written: "
            f"{named(differing)}"
        )
