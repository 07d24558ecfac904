"""Our own layout, as people fill it in. Its columns tell its kind."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pipeline.annotations.labels import (
    BOUNDARY,
    SPLIT_SPELLINGS,
    UNNAMED,
    UNWATCHED,
    Kind,
    Label,
    Labels,
    with_one_split_each,
)
from pipeline.annotations.options import COLUMNS, Reading
from pipeline.annotations.table import Row, tidy_label
from pipeline.console import say
from pipeline.errors import InputError, nearest

_LIKE = {  # columns that must not be passed over as extra ones
    "label": ("class", "action", "tag", "tags", "event", "behavior", "behaviour", "category"),
    "split": ("set", "subset", "splits", "partition", "phase", "fold"),
}
_MORE_LABELS = r"label[ _.]?\d+"
_ENDS = {
    "start": r"(start|begin|onset|from)(\b|_|time).*",
    "end": r"(end|stop|offset|to)(\b|_|time).*",
}
_NO_LABELS = r"|notes?|comments?|remarks?|description"  # of the columns with words in them


def read_spreadsheet(
    path: Path, columns: Sequence[str], rows: Sequence[Row], reading: Reading
) -> Labels:
    labelled = [name for name in columns if name == "label" or re.fullmatch(_MORE_LABELS, name)]
    _check_columns(path, columns, rows, bool(labelled))
    _check_times_of_day(rows)
    kind: Kind = "spans" if "start" in columns else "points" if "time" in columns else "tags"
    if kind == "points" and not labelled:
        kind = "boundaries"
    labels = []
    for row in rows:
        written = [part for name in labelled for part in re.split(r"[;|\n]", row.text(name))]
        tags = [*dict.fromkeys(filter(None, map(tidy_label, written)))]
        if not labelled and any(map(row.text, ("time", "start", "end"))):
            tags = [BOUNDARY if kind == "boundaries" else UNNAMED]
        named = [tag for tag in tags if tag != UNWATCHED]
        times = [row.text(name) for name in ("start", "end", "time") if kind != "tags"]
        if not named and any(re.search("[1-9]", time) and time != "-1" for time in times):
            raise row.fault("it has a time but no label; write one, or empty the time")
        if named or not tags:
            labels += [_label(row, tag, kind, reading.fps) for tag in named or [""]]
    if not labels:
        raise InputError(f"{path} has no labels yet; write one in each row, for any ?")
    labels = with_one_split_each(_split_at_commas(labels))
    if "split" in columns and (unsplit := [label for label in labels if label.split is None]):
        raise InputError(f"{unsplit[0].place}: the split is empty; write train, val or test")
    return Labels(path, kind, labels)


def _check_columns(path: Path, columns: Sequence[str], rows: Sequence[Row], labelled: bool) -> None:
    """Extra columns are welcome, but an overlooked `split` would put test videos into training."""
    for column in (name for name in columns if name not in COLUMNS):
        splits = {SPLIT_SPELLINGS.get(row.cells[column].lower()) for row in rows} - {None}
        if "split" not in columns and len(splits) > (column not in _LIKE["split"]):
            raise InputError(f"{path}: column {column!r} looks like a split; name it split")
        if not labelled and _may_hold_labels(column, rows):
            raise InputError(f'{path} has no label column; give --column "label={column}"')
    ends = {ours: c for ours, like in _ENDS.items() for c in columns if re.fullmatch(like, c)}
    if len(ends) == 2 and not {"start", "end"} & {*columns}:
        options = " ".join(f'--column "{ours}={theirs}"' for ours, theirs in ends.items())
        raise InputError(f"{path} seems to hold spans; give {options}, or rename those columns")
    if not (labelled or {"start", "time"} & {*columns}):
        raise InputError(f"{path} has no label column; its header should start video,label")
    if ("start" in columns) != ("end" in columns):
        raise InputError(f"{path} needs both a start and an end column, or neither; see --column")


def _check_times_of_day(rows: Sequence[Row]) -> None:
    """LibreOffice shows a typed 1:30 just as it does 1:30:00. Only their neighbours can tell."""
    cells = ((row, row.text(name)) for row in rows for name in ("start", "end", "time", "click"))
    shown = [(row, cell) for row, cell in cells if cell.upper().endswith("AM")]
    if shown and all(re.search(r":00(\.0+)? ?AM$", cell, re.IGNORECASE) for _, cell in shown):
        raise shown[0][0].fault(
            "every time is a whole minute, so minutes may have been taken for hours; "
            "write them like 0:01:30, or in seconds"
        )


def _may_hold_labels(column: str, rows: Sequence[Row]) -> bool:
    if column in _LIKE["label"] or nearest(column, ["label"]):
        return True
    has_words = any(re.search(r"[^\W\d]", row.cells[column]) for row in rows)
    return has_words and not re.fullmatch(_NO_LABELS, column)


def _label(row: Row, label: str, kind: Kind, fps: float | None) -> Label:
    video, split = row.text("video"), row.text("split").lower()
    if not video:
        raise row.fault("the video is empty; name it on every row")
    if split and split not in SPLIT_SPELLINGS:
        raise row.fault(f"split is {split!r}; write train, val or test")
    own = Label(row.place, video, label, SPLIT_SPELLINGS.get(split))
    if kind == "boundaries":
        duration_seconds = row.seconds("duration", fps) if row.text("duration") else None
        own = replace(own, annotator=row.text("annotator"), duration_seconds=duration_seconds)
    if kind == "tags" or not label:
        return own
    if kind != "spans" or (row.text("time") and not (row.text("start") or row.text("end"))):
        return replace(own, time_seconds=row.seconds("time", fps))
    click = row.seconds("click", fps) if row.text("click") else None
    return replace(own, span_seconds=row.span("start", "end", fps), time_seconds=click)


def _split_at_commas(labels: Sequence[Label]) -> list[Label]:
    """A comma sets labels apart where one of them also stands alone. Else it is part of a name."""
    parts = {own.label: [*filter(None, map(str.strip, own.label.split(",")))] for own in labels}
    alone = {own[0].casefold() for own in parts.values() if len(own) == 1}
    uses = Counter(part.casefold() for own in parts.values() for part in own)
    result = []
    for own in labels:
        folded = [part.casefold() for part in parts[own.label]]
        if not alone.isdisjoint(folded):
            result += [replace(own, label=part) for part in parts[own.label]]
            continue
        if any(uses[part] > 1 for part in folded):
            raise InputError(
                f"{own.place}: is {own.label!r} one label or several? "
                "Set several apart with ; and name a class without a comma"
            )
        result.append(own)
    if first := next((own for own in result if "," in own.label), None):
        say(f"{first.place}: taking {first.label!r} for one class; set several labels apart with ;")
    return result
