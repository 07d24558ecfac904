"""CSV as spreadsheets save it and as they open it."""

import csv
import io
import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from pipeline.errors import InputError

MAX_FILE_BYTES = 2**30
_SEPARATORS = ",;\t|"
_MAX_TITLE_LINES = 50
_FORMULA = r"'*[=+\-@\t\r]"  # how a cell starts that a spreadsheet would run, or one escaped here


def read_text(path: Path) -> str:
    if not path.exists() or path.is_dir():
        raise InputError(f"there is no file {path}")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"{path} is over 1 GiB, too large for labels or results")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f'{path} is not UTF-8 text; save it as "CSV UTF-8"') from error


@dataclass(frozen=True)
class Row:
    place: str  # file and line, for messages
    cells: dict[str, str]  # by lower-case column name
    separator: str

    def fault(self, message: str) -> InputError:
        return InputError(f"{self.place}: {message}")

    def text(self, column: str) -> str:
        return re.sub(f"^'(?={_FORMULA})", "", self.cells.get(column, ""))

    def number(self, column: str) -> float:
        return self._parse(column, self.cells[column])

    def seconds(self, column: str) -> float:
        """Plain seconds, or a clock time such as 1:02.5 or 0:01:02.5."""
        cell = self.cells[column]
        if self.separator != ";" and re.fullmatch(r"[1-9]\d{0,2},\d{3}", cell):
            raise self.fault(f"is {column} {cell} thousands or a decimal? Write it with no comma")
        if re.fullmatch(r"(\d+:){1,2}[0-5]\d([.,]\d+)?", cell):
            parts = reversed(cell.split(":"))
            return sum(self._parse(column, part) * 60.0**n for n, part in enumerate(parts))
        seconds = self._parse(column, cell)
        if seconds < 0:
            raise self.fault(f"{column} {cell} is before the video begins")
        return seconds

    def _parse(self, column: str, text: str) -> float:
        try:
            value = float(text.replace(",", "."))
        except ValueError:
            value = math.nan
        if not math.isfinite(value):
            raise self.fault(f"{column} is {self.cells[column]!r}; write a number, such as 12.5")
        return value


def _tidy(cell: str) -> str:
    return unicodedata.normalize("NFC", cell).strip()


def tidy_label(label: str) -> str:
    """One spelling for labels that look alike, whichever file they come from."""
    return " ".join(_tidy(label).replace("\0", " ").split())


def _find_header(lines: Sequence[str], path: Path) -> tuple[int, str]:
    """The line with a `video` column, and its separator. Titles may stand above it."""
    for index, line in enumerate(lines[:_MAX_TITLE_LINES]):
        for separator in _SEPARATORS:
            names = [_tidy(cell).strip('"').strip().lower() for cell in line.split(separator)]
            if "video" in names and sum(map(bool, names)) > 1:
                return index, separator
    raise InputError(f"{path} has no header row; start it with the line video,label")


def read_table(path: Path) -> tuple[list[str], list[Row]]:
    """The column names, and the rows that are not empty."""
    lines = read_text(path).split("\n")
    skipped, separator = _find_header(lines, path)
    body = (line + "\n" for line in lines[skipped:])
    reader = csv.reader(body, delimiter=separator, skipinitialspace=True, strict=True)
    try:
        records = [(skipped + reader.line_num, [_tidy(c) for c in cells]) for cells in reader]
    except csv.Error as error:
        raise InputError(f"{path}, line {skipped + reader.line_num}: check the quotes") from error
    columns = [name.lower() for name in records[0][1]]
    while not columns[-1]:
        columns.pop()
    if repeated := [name for name in columns if name and columns.count(name) > 1]:
        raise InputError(f"{path} has two columns named {repeated[0]}; keep one")
    rows = []
    for line, cells in records[1:]:
        cells += [""] * (len(columns) - len(cells))
        row = Row(f"{path}, line {line}", dict(zip(columns, cells, strict=False)), separator)
        if any(cells[len(columns) :]):
            raise row.fault("more cells than the header has; give each label a row of its own")
        if any(cells) and [cell.lower() for cell in cells[: len(columns)]] != columns:
            rows.append(row)
    return columns, rows


def as_csv(rows: Iterable[Sequence[str | float]]) -> str:
    """Text that a spreadsheet would take for a formula gets an apostrophe, which `Row` removes."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    for row in rows:
        writer.writerow(f"'{c}" if isinstance(c, str) and re.match(_FORMULA, c) else c for c in row)
    return text.getvalue()
