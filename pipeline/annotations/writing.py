"""Labels of any origin, in our own layout."""

from pipeline.annotations.classes import with_verbatim
from pipeline.annotations.labels import AMBIGUOUS, Label, Labels
from pipeline.annotations.table import as_csv


def _cells(row: Label, kind: str) -> dict[str, str | float | None]:
    start, end = row.span_seconds or (None, None)
    return {
        "video": row.video,
        "label": None if kind == "boundaries" else row.label or AMBIGUOUS * bool(row.span_seconds),
        "start": start,
        "end": end,
        "click" if row.span_seconds else "time": row.time_seconds,
        "annotator": row.annotator or None,
        "duration": row.duration_seconds,
        "split": row.split,
    }


def labels_csv(labels: Labels) -> str:
    """Write labels as a table that reads back with the same classes, times and splits."""
    tagged = {(row.video, row.annotator) for row in labels.rows if row.label}

    def is_needed(row: Label) -> bool:
        timed = bool(row.span_seconds) or row.time_seconds is not None
        if row.label or row.span_seconds:
            return timed or labels.kind == "tags"
        return row.is_tag and not timed and (row.video, row.annotator) not in tagged

    rows = [_cells(row, labels.kind) for row in labels.rows if is_needed(row)]
    needed = {"spans": ("start", "end"), "tags": ()}.get(labels.kind, ("time",))
    order = ("video", "label", "start", "end", "time", "click", "annotator", "duration", "split")
    columns = [c for c in order if c in needed or any(row.get(c) is not None for row in rows)]
    cells = [
        tuple(round(v, 6) if isinstance(v := row.get(c), float) else v or "" for c in columns)
        for row in rows
    ]
    return as_csv(
        with_verbatim([columns, *(dict.fromkeys(cells) if labels.kind == "tags" else cells)])
    )
