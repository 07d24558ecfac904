"""Holds the videos of a set to one shape: the same widths, and the same columns in one order."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from pipeline.core.errors import InputError
from pipeline.core.wording import named
from pipeline.extraction.importing.rows import FeatureError, Matrix, Rows

_MAX_WIDTH = 16_384
_BACKBONE_WIDTHS = (1024, 2048, 2304, 4096)
_BSN_SHAPE = (400, 100)  # ActivityNet's proposal features, as their models take them
_MAX_ROW_DIFFERENCE = 1  # N frames give N - 1 flow fields, so flow may be a row short

Widths = tuple[int, ...]  # one for each stream
Columns = tuple[str, ...]  # a table's titles; arrays have none


def check_not_all_transposed(shape_by_file: Mapping[str, tuple[int, ...]]) -> None:
    """Raise `InputError` if a set's arrays look like (width, rows).

    Videos differ in length and agree in width, so the axis on which more files agree is the width.
    If they agree equally on both, only the sizes themselves can tell.
    """
    shapes = shape_by_file.values()
    rows, files_with_rows = Counter(shape[0] for shape in shapes).most_common(1)[0]
    width, files_with_width = Counter(shape[1] for shape in shapes).most_common(1)[0]
    if files_with_rows == files_with_width:
        looks_transposed = rows > width and (
            (_is_usual_width(rows) and not _is_usual_width(width))
            or rows in _BACKBONE_WIDTHS
            or (rows, width) == _BSN_SHAPE
        )
    else:
        margin = 2 if _is_usual_width(width) else 1
        looks_transposed = files_with_rows > margin * files_with_width
    if looks_transposed:
        file = next(file for file, shape in shape_by_file.items() if shape[0] == rows)
        raise InputError(
            f"{file} is {shape_by_file[file]}, and the set looks transposed, as (width, rows); "
            "give --transpose if it is, or --no-transpose"
        )


def common_widths(widths_by_file: Mapping[str, Widths]) -> Widths:
    """Return the streams' widths as most files have them.

    Raises:
        InputError: If no widths are the most common, or a stream is too wide.
    """
    counts = Counter(widths_by_file.values())
    highest_count = max(counts.values())
    common, *tied = [widths for widths, count in counts.items() if count == highest_count]
    if tied:
        first_file = {widths: file for file, widths in reversed(list(widths_by_file.items()))}
        raise InputError(
            f"mixed widths: {first_file[common]} is {sum(common)} wide and {first_file[tied[0]]} "
            f"{sum(tied[0])}; import one kind of features at a time, each as (rows, width)"
        )
    if max(common) > _MAX_WIDTH:
        raise InputError(f"the features are over {_MAX_WIDTH} wide; pool them, or give --transpose")
    return common


def stream_widths(stored_widths: Widths, stream_count: int | None) -> Widths:
    """Join or halve the stored streams, to get as many as were asked for."""
    total = sum(stored_widths)
    if stream_count in (None, len(stored_widths)):
        return stored_widths
    if stream_count == 1:
        return (total,)
    if total % 2:
        raise InputError(f"--streams 2 cannot halve a width of {total}; store rgb and flow apart")
    return total // 2, total // 2


def common_columns(columns_by_file: Mapping[str, Columns], known: Iterable[Columns]) -> Columns:
    """Return the columns that most files have, in the order of any `known` set that has them too.

    Raises:
        InputError: If no columns are the most common.
    """
    counts = Counter(map(frozenset, columns_by_file.values()))
    (common, count), *others = counts.most_common(2)
    if others and others[0][1] == count:
        file_by_columns = {frozenset(columns): file for file, columns in columns_by_file.items()}
        other = others[0][0]
        raise InputError(
            f"mixed columns: beside {file_by_columns[common]}, {file_by_columns[other]} "
            f"{_unlike(other, common)}; import one kind of table at a time"
        )
    return next(columns for columns in (*known, *columns_by_file.values()) if {*columns} == common)


def in_order(rows: Rows, columns: Columns) -> Rows:
    """Put a table's columns into the order of the set's.

    Raises:
        FeatureError: If it has other columns.
    """
    if rows.columns == columns:
        return rows
    if {*rows.columns} != {*columns}:
        raise FeatureError(f"beside the others, it {_unlike(rows.columns, columns)}; save it alike")
    place_by_name = {name: place for place, name in enumerate(rows.columns)}
    values = rows.streams[0][:, [place_by_name[name] for name in columns]]
    return replace(rows, streams=[values], columns=columns)


def _unlike(columns: Iterable[str], usual: Iterable[str]) -> str:
    """Say how some columns differ from the usual ones, as in "lacks a and has b"."""
    own, others = {*columns}, {*usual}
    differences = (("lacks", others - own), ("has", own - others))
    return " and ".join(f"{verb} {named(sorted(names))}" for verb, names in differences if names)


def join_streams(streams: Sequence[Matrix], widths: Widths) -> NDArray[np.float32]:
    """Put a video's streams side by side, as float32 (T, sum(widths)).

    Raises:
        FeatureError: If they have other widths or unequal lengths, or a value is not finite.
    """
    if len(streams) != len(widths):
        raise FeatureError(f"it holds {len(streams)} streams, where the others have {len(widths)}")
    for matrix, width in zip(streams, widths, strict=True):
        if matrix.shape[1] != width and len(matrix) == width:
            raise FeatureError(
                f"it is {matrix.shape}, transposed against the others; save it like them"
            )
        if matrix.shape[1] != width:
            raise FeatureError(
                f"its width is {matrix.shape[1]}, where the others have {width}; remove it"
            )
    row_counts = [len(matrix) for matrix in streams]
    if max(row_counts) - min(row_counts) > _MAX_ROW_DIFFERENCE:
        rgb_rows, flow_rows = row_counts
        raise FeatureError(
            f"its rgb has {rgb_rows} rows and its flow {flow_rows}; extract them alike"
        )
    trimmed = [matrix[: min(row_counts)] for matrix in streams]
    with np.errstate(over="ignore"):  # what overflows becomes infinite, and is refused below
        values = np.concatenate(trimmed, axis=1, dtype=np.float32)
    bad_rows = np.flatnonzero(~np.isfinite(values).all(axis=1))
    if len(bad_rows):
        raise FeatureError(f"row {bad_rows[0]} holds NaN or infinity; extract it again")
    return np.ascontiguousarray(values)


def _is_usual_width(size: int) -> bool:
    return size >= 64 and size % 64 == 0
