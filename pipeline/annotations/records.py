"""Turns a program's records or DataFrame into a CSV file, so that one reader takes every table."""

import datetime
import enum
import hashlib
import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self, overload

import numpy as np

from pipeline.annotations import Records
from pipeline.annotations.table import GivenTable, as_csv, write_csv
from pipeline.core.errors import InputError
from pipeline.core.segments import Segment

_KEPT_FOLDER = "given-labels"  # in the workspace
_DIGEST_DIGITS = 16
_COLUMN_BY_FIELD = {"start_seconds": "start", "end_seconds": "end"}  # of a `Segment`

Columns = list[tuple[str, Iterable[object]]]  # each with its title


class TableFiles:
    """Gives the path of each table that a function was given, inside a `with` block.

    Args:
        workspace: Where to keep the files, for a function whose labels are read again later. They
            are named by their content. Without a workspace, they are removed after the block.
    """

    def __init__(self, workspace: Path | str | None = None) -> None:
        self._folder = None if workspace is None else Path(workspace, _KEPT_FOLDER)
        self._cleanup = ExitStack()
        self._new_files: list[Path] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, InputError):  # Nothing refers to labels that were refused.
            for path in self._new_files:
                with suppress(OSError):
                    path.unlink()
                    path.parent.rmdir()
        self._cleanup.close()

    @property
    def folder(self) -> Path:
        """The folder of the files. A temporary one is made on first use."""
        if self._folder is None:
            temporary = TemporaryDirectory(prefix="untrimmed-")
            self._folder = Path(self._cleanup.enter_context(temporary))
        return self._folder

    @overload
    def path(self, argument: str, table: Path | str | Records) -> Path: ...
    @overload
    def path(self, argument: str, table: Path | str | Records | None) -> Path | None: ...
    def path(self, argument: str, table: Path | str | Records | None) -> Path | None:
        """Return a given path as it is, or else the path of a file that holds the records.

        Raises:
            InputError: The records have no columns, or hold text that cannot be written.
        """
        if table is None or isinstance(table, Path):
            return table
        if isinstance(table, str):
            return Path(table)
        text = records_csv(argument, table)
        try:
            digest = hashlib.sha256(text.encode()).hexdigest()[:_DIGEST_DIGITS]
        except UnicodeEncodeError as error:
            raise InputError(f"{argument} holds text that is not Unicode; correct it") from error
        path = GivenTable(self.folder / f"{digest}.csv")
        if not path.exists():
            self._new_files.append(path)
        write_csv(path, text)
        path.argument = argument
        return path

    def paths(
        self, argument: str, tables: Path | str | Records | Sequence[Path | str | Records] | None
    ) -> list[Path]:
        """Do as `path` for an argument that may also be a list of tables."""
        given: Any = tables  # Only its items say which of the types it has.
        if isinstance(tables, list | tuple) and not any(map(_is_record, tables)):
            return [self.path(f"{argument}[{n}]", table) for n, table in enumerate(given)]
        return [] if tables is None else [self.path(argument, given)]


def records_csv(argument: str, records: Records) -> str:
    """Write records as the CSV text that a person would have written for them.

    Raises:
        InputError: They have no columns. The message calls them `argument`.
    """
    if isinstance(records, Sequence):
        columns = _columns_of_records(records)
    elif hasattr(records, "to_dicts"):  # as the DataFrame of polars has
        columns = _columns_of_records(records.to_dicts())
    else:
        columns = _columns_of_frame(records)
    if not columns:
        raise InputError(f"{argument} is empty; give rows such as {{'video': ..., 'label': ...}}")
    given_titles = {title for title, _ in columns}
    renamed = {field: ours for field, ours in _COLUMN_BY_FIELD.items() if ours not in given_titles}
    titles = [renamed.get(title, title) for title, _ in columns]
    return as_csv([titles, *zip(*(map(_cell, values) for _, values in columns), strict=True)])


def _is_record(item: object) -> bool:
    return isinstance(item, Mapping | Segment)


def _columns_of_records(records: Sequence[Any]) -> Columns:
    rows = [each._asdict() if isinstance(each, Segment) else each for each in records]
    if any(isinstance(each, Segment) for each in records):  # which may be among dictionaries
        rows = [{_COLUMN_BY_FIELD.get(key, key): row[key] for key in row} for row in rows]
    keys = dict.fromkeys(key for row in rows for key in row)
    return [(str(key), [row.get(key) for row in rows]) for key in keys]


def _columns_of_frame(frame: Any) -> Columns:
    """List a DataFrame's columns, after its index if that has a name or else holds the videos."""
    columns: Columns = [(str(title), series.array) for title, series in frame.items()]
    titles, index = {title.strip().lower() for title, _ in columns}, frame.index
    levels: Columns = [
        (str(name), index.get_level_values(level).array)
        for level, name in enumerate(index.names)
        if name is not None and str(name).strip().lower() not in titles
    ]
    is_text = len(index) and all(isinstance(key, str | os.PathLike) for key in index)
    if is_text and not levels and "video" not in titles:
        levels = [("video", index.array)]
    return levels + columns


def _cell(value: object) -> str | float:
    """Return a value as a cell. A missing one is empty, and a whole number has no decimals."""
    if isinstance(value, enum.Enum):
        return _cell(value.value)
    if isinstance(value, str):
        return value
    if value is None or _is_missing_in_pandas(value):
        return ""
    if isinstance(value, float | np.floating):
        number = float(str(value))  # By its digits, a float32's 0.3 stays 0.3.
        return "" if number != number else int(number) if number.is_integer() else number
    if isinstance(value, np.timedelta64):
        return "" if np.isnat(value) else f"{value / np.timedelta64(1, 's'):.6f}s"
    if isinstance(value, datetime.timedelta):
        return f"{value.total_seconds():.6f}s"
    if isinstance(value, os.PathLike | bytes):
        return os.fsdecode(value)
    if getattr(value, "ndim", None) == 0 and hasattr(value, "item"):  # NumPy's or PyTorch's
        return _cell(value.item())
    if isinstance(value, list | tuple | np.ndarray):  # several labels
        return "|".join(str(_cell(item)) for item in value)
    if isinstance(value, set | frozenset):
        return _cell(sorted(value, key=str))
    return value if type(value) is int else str(value)


def _is_missing_in_pandas(value: object) -> bool:
    pandas = sys.modules.get("pandas")  # A program that has such values has imported it.
    return pandas is not None and (value is pandas.NA or value is pandas.NaT)
