"""The cells of an Excel workbook, as text."""

import datetime
import warnings
import zipfile
from pathlib import Path
from typing import Any

from pipeline.errors import InputError

HOURS_AND_MINUTES = "h:mm "  # marks a cell that Excel may have misread
_MAX_UNPACKED_BYTES = 2**30
_MAX_COLUMNS = 256
_MAX_ROWS = 2**20  # Excel's own

Sheet = list[tuple[int, list[str]]]  # each row's number and cells


def _text(cell: Any, written: Any) -> str:
    value = cell.value
    if value is None and written.data_type == "f" and cell.data_type == "n":
        return "#UNCOMPUTED!"
    if isinstance(value, datetime.time):
        value = datetime.datetime.combine(datetime.date.min, value) - datetime.datetime.min
    if isinstance(value, datetime.timedelta):
        # Typed as minutes and seconds, 1:30 becomes h:mm, and 25:30 a day and more.
        seconds = value.total_seconds()
        misread = "s" not in cell.number_format.lower() or (value.days and not seconds % 60)
        if misread:
            return f"{HOURS_AND_MINUTES}{value}"
        is_morning = "am/pm" in cell.number_format.lower() and seconds < 12 * 3600
        return f"{value} AM" if is_morning else repr(seconds)
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return "" if value is None else str(value)


def _cells(values: Any, formulas: Any) -> Sheet:
    for sheet in (values, formulas):
        sheet.reset_dimensions()  # other programs state them wrongly
    rows = zip(range(1, _MAX_ROWS + 1), values.iter_rows(), formulas.iter_rows(), strict=False)
    return [
        (number, [*map(_text, row[:_MAX_COLUMNS], other)]) for number, row, other in rows if row
    ]


def read_sheets(path: Path) -> dict[str, Sheet]:
    """The visible ones. A formula gives the value that was saved with it."""
    from openpyxl import load_workbook

    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > _MAX_UNPACKED_BYTES:
                raise ValueError("it unpacks to over 1 GiB")
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            books = (load_workbook(file, read_only=True, data_only=own) for own in (True, False))
            pairs = zip(*(book.worksheets for book in books), strict=True)
            return {
                own.title: _cells(own, other)
                for own, other in pairs
                if own.sheet_state == "visible"
            }
    except Exception as error:  # a damaged workbook can fail in any way
        raise InputError(f"{path} cannot be read ({error}); save it again as .xlsx") from error
