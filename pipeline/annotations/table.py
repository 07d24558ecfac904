"""Tables as spreadsheets save them, and CSV as they open it."""

import csv
import io
import math
import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from pipeline.annotations.options import COLUMNS
from pipeline.annotations.workbook import HOURS_AND_MINUTES, Sheet, read_sheets
from pipeline.errors import InputError, nearest
from pipeline.storage.files import write_text

_MAX_FILE_BYTES = 2**30
_SEPARATORS = ",;\t|"
_MAX_TITLE_LINES = 50
_FORMULA = r"'*[=+\-@\t\r]"  # how a cell starts that a spreadsheet would run, or one escaped here


def check_file(path: Path) -> None:
    if not path.exists() or path.is_dir():
        raise InputError(f"there is no file {path}")
    if path.stat().st_size > _MAX_FILE_BYTES:
        raise InputError(f"{path} is over 1 GiB, too large for labels or results")


def read_text(path: Path) -> str:
    check_file(path)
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
        return self._parse(column, self.text(column))

    def seconds(self, column: str, fps: float | None = None) -> float:
        """Plain seconds, a clock time such as 1:02.5 or 0:01:02.5, or a timecode with frames."""
        cell = re.sub(r"(?<=\d) ?(s|sec)$", "", self.text(column))
        if self.separator != ";" and re.fullmatch(r"[1-9]\d{0,2},\d{3}", cell):
            raise self.fault(f"is {column} {cell} thousands or a decimal? Write it with no comma")
        if cell.startswith(HOURS_AND_MINUTES):
            raise self.fault(f"Excel took {column} for hours and minutes; write it like 0:01:30")
        if match := re.fullmatch(r"(\d+)(:\d\d:.+?) ?AM", cell, re.IGNORECASE):  # as Excel shows it
            cell = f"{int(match[1]) % 12}{match[2]}"
        frames = 0.0
        if match := re.fullmatch(r"(\d+:\d\d:\d\d):(\d\d)", cell):
            if fps is None:
                raise self.fault(f"{column} {cell} counts frames; give --fps")
            if int(match[2]) >= math.ceil(fps):
                raise self.fault(f"{column} {cell} has more frames than a second; check --fps")
            cell, frames = match[1], int(match[2]) / fps
        if re.fullmatch(r"(\d+:){1,2}[0-5]\d([.,]\d+)?", cell):
            parts = reversed(cell.split(":"))
            return frames + sum(self._parse(column, own) * 60.0**n for n, own in enumerate(parts))
        seconds = self._parse(column, cell)
        if seconds < 0:
            raise self.fault(f"{column} {cell} is before the video begins")
        return seconds

    def span(self, first: str, last: str, fps: float | None = None) -> tuple[float, float]:
        start, end = self.seconds(first, fps), self.seconds(last, fps)
        if end < start:
            raise self.fault("the span ends before it starts")
        return start, end

    def _parse(self, column: str, text: str) -> float:
        try:
            value = float(text.replace(",", "."))
        except ValueError:
            value = math.nan
        if not math.isfinite(value):
            raise self.fault(f"{column} is {self.text(column)!r}; write a number, such as 12.5")
        return value


def _tidy(cell: str) -> str:
    return unicodedata.normalize("NFC", cell).strip()


def tidy_label(label: str) -> str:
    """One spelling for labels that look alike, whichever file they come from."""
    return " ".join(_tidy(label).replace("\0", " ").split())


class _Header:
    """A row with all the names of some signature. Titles may stand above it."""

    def __init__(self, signatures: Iterable[Collection[str]], ours: Mapping[str, str]) -> None:
        self._signatures = [{"video"}, *map(set, signatures)]
        self._ours = {_name(theirs): name for name, theirs in ours.items()}

    def names(self, cells: Iterable[str]) -> list[str]:
        """Ours where given; a column that has one of those by chance is then passed over."""
        names, given = list(map(_name, cells)), self._ours
        displaced = {given[name] for name in names if name in given}
        return [given.get(name, "" if name in displaced else name) for name in names]

    def find(self, rows: Iterable[Iterable[str]]) -> int | None:
        """The first that fits; if it can, one with two names of ours, unlike a title "video"."""
        fitting = {}
        for place, cells in enumerate(rows):
            names = {*self.names(cells)} - {""}
            if len(names) > 1 and any(signature <= names for signature in self._signatures):
                fitting[place] = len(names & {*COLUMNS}) > 1
        return max(fitting, key=fitting.__getitem__, default=None)

    def check(self, cells: Sequence[str], path: Path) -> None:
        names = list(map(_name, cells))
        for theirs, name in self._ours.items():
            # A run's other file may have our names, but a slip must not fall back on them.
            guess = nearest(theirs, {*names} - {name})
            if theirs not in names and (guess or name not in names):
                raise InputError(f"{path} has no column {theirs!r}{guess}")


def _name(cell: str) -> str:
    return tidy_label(cell).strip('"').strip().lower()


def _no_header(path: Path) -> InputError:
    return InputError(
        f"{path} has no header row; start it with the line video,label, "
        "or give --column video=NAME (of ELAN, give the .eaf)"
    )


def _text_records(path: Path, header: _Header) -> tuple[Sheet, str]:
    lines = read_text(path).split("\n")
    found = header.find(line.split(s) for line in lines[:_MAX_TITLE_LINES] for s in _SEPARATORS)
    if found is None:
        raise _no_header(path)
    skipped, separator = found // len(_SEPARATORS), _SEPARATORS[found % len(_SEPARATORS)]
    body = (line + "\n" for line in lines[skipped:])
    reader = csv.reader(body, delimiter=separator, skipinitialspace=True, strict=True)
    try:
        return [(skipped + reader.line_num, cells) for cells in reader], separator
    except csv.Error as error:
        raise InputError(f"{path}, line {skipped + reader.line_num}: check the quotes") from error


def _workbook_records(path: Path, header: _Header) -> Sheet:
    check_file(path)
    found = {}
    for title, sheet in read_sheets(path).items():
        if (at := header.find(cells for _, cells in sheet[:_MAX_TITLE_LINES])) is not None:
            found[title] = sheet[at:]
    if len(found) > 1:
        raise InputError(f"{path} has labels on the sheets {' and '.join(found)}; keep one")
    if not found:
        raise _no_header(path)
    return found.popitem()[1]


def read_table(
    path: Path, signatures: Iterable[Collection[str]] = (), names: Mapping[str, str] | None = None
) -> tuple[list[str], list[Row]]:
    """The column names, and the rows that are not empty.

    The header has `video`, or all of one of the `signatures`. `names` are the file's for ours.
    """
    header, suffix = _Header(signatures, names or {}), path.suffix.lower()
    if suffix in (".xls", ".ods", ".numbers"):
        raise InputError(f"{path} is in a format that is not read; save it as .xlsx or CSV")
    if suffix in (".xlsx", ".xlsm"):
        records, separator, unit = _workbook_records(path, header), "", "row"
    else:
        (records, separator), unit = _text_records(path, header), "line"
    header.check(titles := records[0][1], path)
    columns = header.names(titles)[: max(n for n, title in enumerate(titles) if title.strip()) + 1]
    if repeated := [name for name in columns if name and columns.count(name) > 1]:
        raise InputError(f"{path} has two columns named {repeated[0]}; keep one")
    # A cell with no header beside the label would be a second one. Elsewhere it may be a remark.
    after = columns.index("label") + 1 if "label" in columns else 0
    beside = slice(after, after + 1)
    untitled = after and not any(map(str.strip, titles[beside]))
    rows = []
    for number, written in records[1:]:
        cells = [_tidy(cell) for cell in written] + [""] * (len(columns) - len(written))
        row = Row(f"{path}, {unit} {number}", dict(zip(columns, cells, strict=False)), separator)
        if (untitled and any(cells[beside])) or (separator and any(cells[len(columns) :])):
            raise row.fault("more cells than the header has; set several labels apart with |")
        own = cells[: len(columns)]
        if any(own) and (_name(own[0]) != _name(titles[0]) or header.names(own) != columns):
            rows.append(row)
    return columns, rows


def as_csv(rows: Iterable[Sequence[str | float]]) -> str:
    """Text that a spreadsheet would take for a formula gets an apostrophe, which `Row` removes."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    for row in rows:
        writer.writerow(f"'{c}" if isinstance(c, str) and re.match(_FORMULA, c) else c for c in row)
    return text.getvalue()


def write_csv(path: Path, text: str) -> None:
    """For a spreadsheet: without a byte-order mark, Excel takes UTF-8 for Latin."""
    write_text(path, "\ufeff" * (not text.isascii()) + text)
