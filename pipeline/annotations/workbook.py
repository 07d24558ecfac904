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


def _text(cell: Any) -> str:
    value = cell.value
    if isinstance(value, datetime.time):
        value = datetime.datetime.combine(datetime.date.min, value) - datetime.datetime.min
    if isinstance(value, datetime.timedelta):
        marked = HOURS_AND_MINUTES * ("s" not in cell.number_format.lower())
        return f"{marked}{value}" if marked else repr(value.total_seconds())
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return "" if value is None else str(value)


def read_sheets(path: Path) -> dict[str, Sheet]:
    """The visible ones. A formula gives the value that was saved with it."""
    from openpyxl import load_workbook

    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > _MAX_UNPACKED_BYTES:
                raise ValueError("it unpacks to over 1 GiB")
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            sheets = {}
            for sheet in load_workbook(file, read_only=True, data_only=True).worksheets:
                if sheet.sheet_state == "visible":
                    sheet.reset_dimensions()  # other programs state them wrongly
                    rows = zip(range(1, _MAX_ROWS + 1), sheet.iter_rows(), strict=False)
                    sheets[sheet.title] = [
                        (number, [_text(cell) for cell in row[:_MAX_COLUMNS]])
                        for number, row in rows
                        if row
                    ]
            return sheets
    except Exception as error:  # a damaged workbook can fail in any way
        raise InputError(f"{path} cannot be read ({error}); save it again as .xlsx") from error
