"""Reads a video's rows from CSV or TSV: DeepLabCut's, or any table of numbers."""

import csv
import io
import re
import warnings
from collections.abc import Sequence
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np

from pipeline.annotations.table import tidy_label
from pipeline.extraction.importing.rows import (
    INDEX,
    FeatureError,
    Matrix,
    Rows,
    names_clock,
    reading,
)
from pipeline.storage.text import read_text

TEXT_SUFFIXES = (".csv", ".tsv")

_MAX_FILE_BYTES = 2**30
_OPENING_LINES = 60
_OPENING_BYTES = 2**16
_SEPARATORS = "\t;|,"  # The comma is last, as it may be a decimal mark beside any other.
_DEEPLABCUT_LEVELS = ("scorer", "individuals", "bodyparts", "coords")
_MISSING = ("", "nan", "NaN", "NAN", "-nan", "NA", "N/A", "n/a", "#N/A", "null", "NULL", "None")
_NUMBER = re.compile(r"[-+]?((\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|inf)", re.IGNORECASE)
_LABEL_FILE = re.compile(r"(.*[-_. ])?(labels|annotations|timing)", re.IGNORECASE)
# No table of features has a column with one of these titles. `background` is DeepEthogram's.
_LABEL_TITLE = re.compile(
    r"video([-_ ]?(id|name))?|file ?name|labels?|class|behaviou?r|actions|background|start|"
    r"observation id"
)


def holds_labels(path: Path) -> bool:
    """Tell a table of labels or of videos from one of features, by its name and its titles."""
    if _LABEL_FILE.fullmatch(path.stem):
        return True
    try:
        with reading(path), path.open("rb") as file:
            opening = file.read(_OPENING_BYTES).replace(b"\0", b"").decode("ascii", "ignore")
    except FeatureError:
        return False  # Reading it in earnest reports the fault.
    lines = opening.lower().splitlines()[:_OPENING_LINES]
    rows = [[cell.strip('" ') for cell in re.split(f"[{_SEPARATORS}]", line)] for line in lines]
    if any(cells[0] in _DEEPLABCUT_LEVELS for cells in rows):
        return False
    headers = (cells for cells in rows if sum(map(bool, cells)) > 1)
    return any(_LABEL_TITLE.fullmatch(cell) for cells in headers for cell in cells)


def read_text_table(path: Path) -> Rows:
    """Read a table with a line for each row, below any number of header rows.

    Raises:
        FeatureError: If it cannot be read, or a cell of a feature is no number.
    """
    with reading(path):
        if path.stat().st_size > _MAX_FILE_BYTES:
            raise FeatureError("it is over 1 GiB; save it as HDF5")
        content = read_text(path).encode()
        opening = [line.decode() for line in content.split(b"\n", _OPENING_LINES)[:_OPENING_LINES]]
        separator = _separator(opening)
        records = [_cells(line, separator) for line in opening]
        first = _first_row(records)
        has_commas = separator != "," and any("," in line for line in opening[first:])
        titles = _titles(records[:first], width=len(records[first]))
        width = max(len(titles), *map(len, records[first:]))
        frame = _parse(content, first, width, separator, "," if has_commas else ".")
    untitled = [""] * (width - len(titles))
    # R writes no cell above its row names. Otherwise a longer line ends in a stray separator.
    lacks_corner = len(untitled) == 1 and frame[width - 1].notna().any()
    titles = [*untitled, *titles] if lacks_corner else [*titles, *untitled]
    titles, values = _numbers(frame, titles, first + 1)
    if not titles:
        raise FeatureError("it has no column of numbers; save a line of them for each row")
    if not any(titles):
        counter_count = _leading_counters(values)
        titles[:counter_count] = [INDEX] * counter_count
    elif not titles[0]:
        titles[0] = INDEX
    has_clock = any(map(names_clock, titles))
    # An empty line stands for a missing row only where nothing else says when a row is.
    is_filled = ~np.isnan(values).all(axis=1)
    values = (
        values[is_filled] if has_clock else values[: len(values) - np.argmax(np.flip(is_filled))]
    )
    numbers = iter(range(1, len(titles) + 1))
    return Rows.of_table([title or f"column {next(numbers)}" for title in titles], values)


def _separator(lines: Sequence[str]) -> str:
    """Return the mark that parts most lines, or a space if none does."""
    filled = [line for line in lines if line.strip()]
    for mark in _SEPARATORS:
        if 2 * sum(mark in line for line in filled) > len(filled):
            return mark
    return " "


def _cells(line: str, separator: str) -> list[str]:
    reader = csv.reader([line.strip(" ")], delimiter=separator, skipinitialspace=True)
    return [tidy_label(cell) for cell in next(reader, [])]


def _first_row(records: Sequence[list[str]]) -> int:
    """Find the first line of values, below the titles."""
    for place, cells in enumerate(records):
        filled = [cell for cell in cells if cell not in _MISSING]
        numbers = [cell for cell in filled if _NUMBER.fullmatch(cell)]
        if not numbers or 2 * len(numbers) < len(filled) or cells[0] in _DEEPLABCUT_LEVELS:
            continue
        # pandas titles the columns 0, 1, 2, ... if they have no names.
        is_numbered = place == 0 and numbers == [str(number) for number in range(len(numbers))]
        has_fractions = any(re.search("[.,]", cell) for row in records[1:] for cell in row)
        if not (is_numbered and (has_fractions or cells[0] != "0")):
            return place
    raise FeatureError("it has no line of numbers; save a line for each row, below any titles")


def _titles(records: Sequence[list[str]], width: int) -> list[str]:
    """Name each column by its header rows, as in "mouse1 nose x", or else with ""."""
    levels = [cells for cells in records if cells and cells[0] in _DEEPLABCUT_LEVELS]
    if levels:
        # The scorer names the network, which may differ from video to video.
        headers = [["", *cells[1:]] for cells in levels if cells[0] != "scorer"]
    else:
        filled = [cells for cells in records if any(cells)]
        least_titles = max(sum(map(bool, filled[-1])) - 1, 2) if filled else 0
        headers = [cells for cells in filled[:-1] if sum(map(bool, cells)) >= least_titles]
        headers += [cells for cells in filled[-1:] if 2 * sum(map(bool, cells)) >= width]
    return [" ".join(filter(None, parts)) for parts in zip_longest(*headers)]


def _parse(content: bytes, skipped_lines: int, width: int, separator: str, decimal: str) -> Any:
    """Return a DataFrame with a row for each line after the header."""
    import pandas as pd

    file = io.BytesIO(content)
    for _ in range(skipped_lines):
        file.readline()
    with warnings.catch_warnings(action="ignore"):  # of mixed types, which `_numbers` reports
        return pd.read_csv(
            file,
            sep=r"\s+" if separator == " " else separator,
            decimal=decimal,
            names=range(width),
            index_col=False,
            na_values=_MISSING,
            skipinitialspace=True,
            skip_blank_lines=False,
        )


def _numbers(frame: Any, titles: Sequence[str], first_line: int) -> tuple[list[str], Matrix]:
    """Return the titles and the (T, D) values of the columns that hold numbers.

    A column that is empty and untitled, or that repeats one text, is left out. So is one that
    tells the time as text, unless it gives each row a time of its own.
    """
    import pandas as pd

    kept = []
    for place, title in enumerate(titles):
        column = frame[place]
        if column.dtype.kind in "fiub":
            if title or column.notna().any():
                kept.append(place)
            continue
        texts = column[column.notna() & pd.to_numeric(column, errors="coerce").isna()]
        is_all_text = len(texts) == column.count()
        if is_all_text and names_clock(title) and (seconds := _clock_seconds(column)) is not None:
            frame[place] = seconds
            kept.append(place)
            continue
        if not (is_all_text and (names_clock(title) or texts.nunique() == 1)):
            line, text = (texts.index[0], texts.iloc[0]) if len(texts) else (0, column.iloc[0])
            raise FeatureError(
                f"line {first_line + line} has {text!r} in {title or f'column {place + 1}'}; "
                "write a number or nothing there, or remove the column"
            )
    return [titles[place] for place in kept], frame[kept].to_numpy(np.float64)


def _clock_seconds(column: Any) -> Any:
    """Read rising times such as 0:01:02.5, or ISO dates, as seconds from the first, or give None.

    They may be times of day, and so say nothing of the offset.
    """
    import pandas as pd

    texts = column.dropna()
    times = pd.to_timedelta(
        texts.str.replace(r"^(?=\d+:[\d.]+$)", "0:", regex=True), errors="coerce"
    )
    if times.isna().any():
        times = pd.to_datetime(texts, errors="coerce", format="ISO8601", utc=True)
    if times.isna().any() or not (times.is_monotonic_increasing and times.is_unique):
        return None
    return (times - times.iloc[0]).dt.total_seconds()


def _leading_counters(values: Matrix) -> int:
    """Count the first columns that count frames or seconds, as the features after them do not."""
    return next((n for n, column in enumerate(values.T[:3]) if not _counts_evenly(column)), 0)


def _counts_evenly(column: Matrix) -> bool:
    steps = np.diff(column[~np.isnan(column)])
    if len(steps) < 2 or steps.min() <= 0:
        return False
    return bool(np.mean(np.abs(steps / np.median(steps) - 1) < 0.05) > 0.9)
