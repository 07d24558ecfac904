"""Reads tables as spreadsheets save them, and writes CSV that they open safely."""

import csv
import io
import math
import re
import shlex
import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING

from pipeline.annotations.options import COLUMNS, IGNORE, is_ignored
from pipeline.annotations.times import UNIT_BY_WORD, TimeError, Unit, parse_number, parse_seconds
from pipeline.annotations.titles import Title
from pipeline.annotations.workbook import HOURS_AND_MINUTES, Sheet, read_sheets
from pipeline.core.errors import InputError, nearest
from pipeline.storage.files import write_text
from pipeline.storage.text import check_file, read_text

_SEPARATORS = ",;\t|"
_MAX_TITLE_LINES = 50
_CLOCKS = ("h", "hh", "m", "mm", "min", "s", "ss", "sec")
_FORMULA = r"'*[=+\-@\t\r]"  # how a cell starts that a spreadsheet would run, or one escaped here


if TYPE_CHECKING:
    _SystemPath = Path
else:
    _SystemPath = type(Path())  # Before Python 3.12, `Path` itself can have no subclass.


class GivenTable(_SystemPath):
    """The file that holds a program's records. Messages call it by the argument that gave them."""

    argument = ""

    def __format__(self, specification: str) -> str:
        return format(self.argument or str(self), specification)


class NoHeaderError(InputError):
    """No row of a file names the columns that are looked for. `opening` is its first rows."""

    def __init__(self, path: Path, opening: Iterable[str]) -> None:
        self.opening = [line.strip() for line in opening if line.strip(_SEPARATORS + " ")]
        contents = f"it starts with {self.opening[0][:100]!r}" if self.opening else "it is empty"
        super().__init__(f"{path} has no header row with a video column; {contents}")


@dataclass(frozen=True)
class Row:
    """A row of a table.

    Attributes:
        place: Its file and line, for messages.
        cells: Its cells, by the lower-case names of their columns.
        separator: The mark between the file's cells, or "" in a workbook.
    """

    place: str
    cells: dict[str, str]
    separator: str

    def fault(self, message: str) -> InputError:
        """Return an error that names this row."""
        return InputError(f"{self.place}: {message}")

    def text(self, column: str) -> str:
        """Return a cell, or "" if there is none, without the apostrophe that escapes a formula."""
        cell = self.cells.get(column, "")
        return cell[1:] if cell.startswith("'") and re.match(_FORMULA, cell[1:]) else cell

    def number(self, column: str) -> float:
        """Read a finite number, or raise an InputError that names the row."""
        if math.isnan(value := parse_number(self.text(column))):
            raise self.fault(f"{column} is {self.text(column)!r}; write a number, such as 12.5")
        return value

    def seconds(self, column: str, fps: float | None = None, unit: Unit = "s") -> float:
        """Read a time in any of the forms of `parse_seconds`. A bare number counts in `unit`."""
        try:
            return parse_seconds(self.text(column), unit, fps, self.separator == ";")
        except TimeError as error:
            cell = self.text(column).removeprefix(HOURS_AND_MINUTES)
            raise self.fault(f"{column} is {cell!r}, {error}") from error

    def span(
        self, first: str, last: str, fps: float | None = None, unit: Unit = "s"
    ) -> tuple[float, float]:
        """Read a start and an end in seconds, from the columns `first` and `last`."""
        start, end = self.seconds(first, fps, unit), self.seconds(last, fps, unit)
        if end < start:
            raise self.fault("the span ends before it starts")
        return start, end


@dataclass(frozen=True)
class Table:
    """The rows of a file that are not empty, with what its header and the user say of them.

    Attributes:
        title_by_column: Each title as written, by its lower-case name or the name given for it.
        unit_by_column: The units that --column gives.
        preamble: The rows above the header.
    """

    path: Path
    title_by_column: dict[str, str]
    rows: list[Row]
    unit_by_column: dict[str, Unit]
    preamble: list[list[str]]

    @property
    def columns(self) -> list[str]:
        """The names of the columns that are not passed over."""
        return [*self.title_by_column]

    def unclear_column(self, column: str, doubt: str, *roles: str) -> InputError:
        """Return the error that refuses a column, with the --column options that would settle it.

        Args:
            column: The column's name.
            doubt: What is unclear, in words that follow its title, such as "may hold times".
            roles: Our columns that it might be.
        """
        title = self.title_by_column[column]
        choices = [f"--column {shlex.quote(f'{role}={title}')}" for role in (*roles, IGNORE)]
        return InputError(
            f"{self.path}: column {title!r} {doubt}; "
            f"give {' or '.join(choices)}, or change the file"
        )


def _tidy(cell: str) -> str:
    return unicodedata.normalize("NFC", cell).strip()


def tidy_label(label: str) -> str:
    """Give labels that look alike one spelling, whichever file they come from."""
    return " ".join(_tidy(label).replace("\0", " ").split())


def spelling_key(name: str) -> str:
    """Return what names share that differ only in letter case or spaces."""
    return name.casefold().replace(" ", "")


def _title(cell: str) -> str:
    return tidy_label(cell).strip('"').strip()


def _name(cell: str) -> str:
    return _title(cell).lower()


class _Header:
    """Finds a table's header, below any title rows, and names its columns.

    Args:
        signatures: Sets of column names. A header has all the names of one, or else `video`.
        given: The file's title for each of our columns, as --column gives it.
    """

    def __init__(self, signatures: Iterable[Collection[str]], given: Mapping[str, str]) -> None:
        self._signatures = [{"video"}, *map(set, signatures)]
        self._given = given
        self._column_by_title: dict[str, str] = {}
        self.unit_by_column: dict[str, Unit] = {}
        for column, given_title in given.items():
            title, _, unit = _name(given_title).rpartition(":")
            # In a title such as "time h:m:s" the last part is no unit of the user's.
            if title and unit in UNIT_BY_WORD and title.split()[-1].split(":")[-1] not in _CLOCKS:
                self.unit_by_column[column], given_title = UNIT_BY_WORD[unit], title
            if column != IGNORE:
                self._column_by_title[_name(given_title)] = column

    def names(self, cells: Iterable[str]) -> list[str]:
        """Name the columns, with our names where they are given and "" for those passed over.

        A column that has a given name by chance is passed over too.
        """
        names = [_name(cell) or f"column {n}" for n, cell in enumerate(cells, start=1)]
        passed_over = {
            self._column_by_title[name] for name in names if name in self._column_by_title
        }
        passed_over |= {name for name in names if is_ignored(name, self._given)}
        return [
            self._column_by_title.get(name, "" if name in passed_over else name) for name in names
        ]

    def find(self, rows: Iterable[Sequence[str]]) -> int | None:
        """Find the row that fits with the most names of ours, as a title "video" has only one."""
        fitting = {}
        for index, cells in enumerate(rows):
            names = {*self.names(cells)}
            has_several = len({*map(_name, cells)} - {""}) > 1
            if has_several and any(signature <= names for signature in self._signatures):
                fitting[index] = max(len(names & {*COLUMNS}), 1)
        return max(fitting, key=fitting.__getitem__, default=None)

    def check(self, titles: Sequence[str], path: Path) -> None:
        """Raise an InputError if --column gives a title that the header lacks."""
        names = list(map(_name, titles))
        for given_title, name in self._column_by_title.items():
            # A run's other file may have our names, but a slip must not fall back on them.
            guess = nearest(given_title, {*names} - {name})
            if given_title not in names and (guess or name not in names):
                raise InputError(f"{path} has no column {given_title!r}{guess}")


def _text_records(path: Path, header: _Header, encoding: str | None) -> tuple[Sheet, int, str]:
    """Return the rows, the header's position among them, and the separator."""
    lines = read_text(path, encoding).split("\n")
    opening = lines[:_MAX_TITLE_LINES]
    candidate = header.find(line.split(mark) for line in opening for mark in _SEPARATORS)
    if candidate is None:
        raise NoHeaderError(path, opening)
    skipped, separator_index = divmod(candidate, len(_SEPARATORS))
    separator = _SEPARATORS[separator_index]
    records = [(n, line.split(separator)) for n, line in enumerate(lines[:skipped], start=1)]
    body = ("\n" if line == "```" else line + "\n" for line in lines[skipped:])  # Markdown's fence
    reader = csv.reader(body, delimiter=separator, skipinitialspace=True, strict=True)
    try:
        records += [(skipped + reader.line_num, cells) for cells in reader]
    except csv.Error as error:
        raise InputError(f"{path}, line {skipped + reader.line_num}: check the quotes") from error
    return records, skipped, separator


def _workbook_records(path: Path, header: _Header) -> tuple[Sheet, int, str]:
    """Return the rows of the one sheet that has a header, its position, and "" for a separator."""
    check_file(path)
    sheets, tables = read_sheets(path), {}
    for title, sheet in sheets.items():
        header_index = header.find(cells for _, cells in sheet[:_MAX_TITLE_LINES])
        if header_index is not None:
            tables[title] = sheet, header_index, ""
    if len(tables) > 1:
        raise InputError(f"{path} has labels on the sheets {' and '.join(tables)}; keep one")
    if not tables:
        opening = (cells for sheet in sheets.values() for _, cells in sheet[:_MAX_TITLE_LINES])
        raise NoHeaderError(path, map(",".join, opening))
    return tables.popitem()[1]


def _width(cells: Sequence[str]) -> int:
    """Count the cells up to the last one that is filled in."""
    return max((n for n, cell in enumerate(cells, start=1) if cell.strip()), default=0)


def load_table(
    path: Path,
    signatures: Iterable[Collection[str]] = (),
    names: Mapping[str, str] | None = None,
    encoding: str | None = None,
) -> Table:
    """Read a text table or a workbook whose header has `video`, or all of one of `signatures`.

    A column without a title is named by its position, as in "column 3".
    `names` gives the file's title for each of our columns, as --column does.

    Raises:
        InputError: If the file cannot be read as a table; a NoHeaderError if it has no such header.
    """
    header, suffix = _Header(signatures, names or {}), path.suffix.lower()
    if suffix in (".xls", ".xlsb", ".ods", ".numbers"):
        raise InputError(f"{path} is in a format that is not read; save it as .xlsx or CSV")
    if suffix in (".xlsx", ".xlsm"):
        records, header_index, separator = _workbook_records(path, header)
    else:
        records, header_index, separator = _text_records(path, header, encoding)
    header_cells = _header_cells(records[header_index:], is_workbook=not separator)
    titles = [_title(cell) or f"column {n}" for n, cell in enumerate(header_cells, start=1)]
    header.check(titles, path)
    columns = header.names(header_cells)
    if repeated := [name for name in columns if name and columns.count(name) > 1]:
        raise InputError(f"{path} has two columns named {repeated[0]}; keep one")

    # A cell with no header beside the label would be a second label.
    width = len(columns)
    beside_label = columns.index("label") + 1 if "label" in columns else width
    is_untitled = beside_label < width and columns[beside_label] == f"column {beside_label + 1}"
    rows, first_name = [], _name(header_cells[0])
    place_prefix = f"{path}, {'line' if separator else 'row'}"
    is_given = isinstance(path, GivenTable) and path.argument
    for position, (number, record) in enumerate(records[header_index + 1 :]):
        place = f"{path}[{position}]" if is_given else f"{place_prefix} {number}"
        cells = [_tidy(cell) for cell in record] + [""] * (width - len(record))
        row = Row(place, dict(zip(columns, cells, strict=False)), separator)
        if (is_untitled and cells[beside_label]) or any(cells[width:]):
            raise row.fault("more cells than the header has; set several labels apart with |")
        repeats_header = _name(cells[0]) == first_name and header.names(cells[:width]) == columns
        if any(cells) and not repeats_header:
            rows.append(row)
    title_by_column = {name: title for name, title in zip(columns, titles, strict=True) if name}
    preamble = [[*map(_title, cells)] for _, cells in records[:header_index]]
    return Table(path, title_by_column, rows, header.unit_by_column, preamble)


def _header_cells(records: Sheet, is_workbook: bool) -> list[str]:
    """Return a cell for each column, from the first of the records."""
    _, cells = records[0]
    if not is_workbook:
        return cells[: _width(cells)]  # A cell beyond the header comes of a stray separator.
    width = max(_width(row) for _, row in records)
    cells = [*cells, *[""] * width][:width]
    # Notes are often given room by merging their title across columns.
    return [
        "" if cell == left and Title.of(cell).is_note else cell
        for left, cell in pairwise(["", *cells])
    ]


def read_table(path: Path, encoding: str | None = None) -> tuple[list[str], list[Row]]:
    """Return the column names and the rows of a table that has a `video` column."""
    table = load_table(path, encoding=encoding)
    return table.columns, table.rows


def as_csv(rows: Iterable[Sequence[str | float]]) -> str:
    """Return rows as the text of a CSV file.

    Text that a spreadsheet would run as a formula gets an apostrophe, which `Row.text` removes.
    """
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    for row in rows:
        writer.writerow(map(_escaped, row))
    return text.getvalue()


def _escaped(cell: str | float) -> str | float:
    return f"'{cell}" if cell and isinstance(cell, str) and re.match(_FORMULA, cell) else cell


def write_csv(path: Path, text: str) -> None:
    """Write a CSV file that Excel reads too."""
    write_text(path, for_excel(text))


def for_excel(text: str) -> str:
    """Give a table a byte-order mark, where Excel would otherwise misread its UTF-8."""
    return text if text.isascii() else f"\ufeff{text}"
