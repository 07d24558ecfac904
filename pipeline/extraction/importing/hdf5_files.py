"""Reads rows from HDF5: plain matrices, pandas' tables such as DeepLabCut's, and SLEAP's analyses.

pandas would unpickle a file's attributes, which can run code. So h5py reads everything, and only
`storage.npy` opens a pickle. A file that refers to other files is refused.
"""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import product
from pathlib import Path, PurePosixPath
from typing import Any

import h5py
import numpy as np

from pipeline.annotations.table import tidy_label
from pipeline.extraction.importing.rows import (
    FEATURE_KEYS,
    INDEX,
    MAX_UNPACKED_BYTES,
    FeatureError,
    Matrix,
    Rows,
    as_matrix,
    reading,
)
from pipeline.storage.npy import unpickle

HDF5_SUFFIXES = (".h5", ".hdf5", ".hdf")

_MATRIX_KEYS = (*FEATURE_KEYS, "values")
_TIME_KEYS = ("times", "timestamps")
_SLEAP_AXES = ("track", "xy", "node", "frame")  # unless the file states others
_OUTSIDE = "it refers to data in other files, which is not followed; save it with its own data"


def videos_in(path: Path) -> dict[str, str]:
    """Return the place of each video within a file, or nothing if the file is one video's."""
    try:
        with _opened(path) as h5:
            places = _places(h5)
    except FeatureError:
        return {}  # Reading it as one video's reports the fault.
    if len(places) < 2:
        return {}
    # A group for each video may hold one dataset, as ActivityNet's C3D features do.
    parents = [str(PurePosixPath(place).parent) for place in places]
    has_one_name = len({PurePosixPath(place).name for place in places}) == 1
    is_by_group = has_one_name and {*parents} != {"rgb", "flow"}
    return dict(zip(parents if is_by_group else places, places, strict=True))


def read_hdf5(path: Path, place: str | None = None) -> Rows:
    """Read the rows at a place that `videos_in` has given, or else the file's only rows.

    Raises:
        FeatureError: If it cannot be read, holds no rows, or refers to other files.
    """
    with _opened(path) as h5:
        places = [place] if place else _places(h5)
        if not places:
            raise FeatureError(f"it holds {list(h5)[:6]}; save one (rows, width) dataset")
        node = h5[places[0]]
        if isinstance(node, h5py.Dataset):
            return Rows([as_matrix(_values(node))])
        if "pandas_type" in node.attrs:
            return _read_frame(node)
        if _is_sleap(node):
            return _read_sleap(node)
        return Rows([as_matrix(_values(node[key])) for key in _stream_keys(node)])


@contextmanager
def _opened(path: Path) -> Iterator[h5py.File]:
    with reading(path), path.open("rb") as file, h5py.File(file, "r") as h5:
        yield h5


def _places(h5: h5py.File) -> list[str]:
    """List the groups and datasets that each hold one video's rows."""
    links: dict[str, object] = {}
    h5.visititems_links(links.__setitem__)  # which follows neither soft nor external ones
    if any(isinstance(link, h5py.ExternalLink) for link in links.values()):
        raise FeatureError(_OUTSIDE)
    if _holds_one_video(h5):
        return ["/"]
    places: dict[str, None] = {}
    for name, link in links.items():
        is_within = any(str(parent) in places for parent in PurePosixPath(name).parents)
        if is_within or not isinstance(link, h5py.HardLink):
            continue
        node = h5[name]
        if isinstance(node, h5py.Group):
            is_video = _holds_one_video(node)
        else:
            is_video = _is_matrix(node) and PurePosixPath(name).name not in _TIME_KEYS
        if is_video:
            places[name] = None
    return [*places]


def _holds_one_video(group: h5py.Group) -> bool:
    return "pandas_type" in group.attrs or _is_sleap(group) or bool(_stream_keys(group))


def _is_matrix(node: object) -> bool:
    return isinstance(node, h5py.Dataset) and node.ndim > 1 and node.dtype.kind in "fiu"


def _stream_keys(group: h5py.Group) -> Sequence[str]:
    """Return the keys of a group's rgb and flow, or else of its features, if it has them."""
    choices = [("rgb", "flow"), *((key,) for key in _MATRIX_KEYS)]
    return next((keys for keys in choices if all(_is_matrix(group.get(k)) for k in keys)), ())


def _values(dataset: h5py.Dataset) -> Matrix:
    if dataset.external or dataset.is_virtual:
        raise FeatureError(_OUTSIDE)
    if dataset.nbytes > MAX_UNPACKED_BYTES:
        raise ValueError("it unpacks to over 32 GiB")
    return np.asarray(dataset[()])


def _text(value: object) -> str:
    return tidy_label(value.decode() if isinstance(value, bytes) else str(value))


def _read_frame(group: h5py.Group) -> Rows:
    """Read a DataFrame. pandas keeps its columns in blocks, one for each type."""
    kind = _text(group.attrs["pandas_type"])
    if kind not in ("frame", "frame_table"):
        raise FeatureError(f"it holds a pandas {kind}; save a DataFrame")
    read_blocks = _table_blocks if kind == "frame_table" else _fixed_blocks
    levels, order, blocks, index = read_blocks(group)
    column_by_key: dict[object, Matrix] = {}
    for keys, block in blocks:
        if block.dtype.kind not in "fiub":
            raise FeatureError(f"its column {keys[0]!r} holds no numbers; remove it")
        column_by_key.update(zip(keys, block.reshape(len(block), len(keys)).T, strict=True))

    def title(key: object) -> str:
        """Join a column's levels, but for the scorer, which may differ from video to video."""
        parts = zip(levels, key if isinstance(key, tuple) else (key,), strict=True)
        return " ".join(_text(part) for level, part in parts if level != "scorer")

    titles, columns = [*map(title, order)], [column_by_key[key] for key in order]
    if index is not None and _text(index[0]) in ("integer", "float"):
        titles, columns = [INDEX, *titles], [index[1], *columns]
    return Rows.of_table(titles, np.stack(columns, axis=1, dtype=np.float64))


# The names of the columns' levels, the columns' keys in order, each block with its columns' keys,
# and the kind and values of the index, if that has one level.
_Blocks = tuple[list[Any], list[Any], list[tuple[list[Any], Matrix]], tuple[bytes, Matrix] | None]


def _table_blocks(group: h5py.Group) -> _Blocks:
    """Read the format `table`, in which each block is a field of one dataset."""
    table = group["table"]
    records = _values(table)
    ((_, order),) = unpickle(group.attrs["non_index_axes"])
    levels = unpickle(group.attrs["info"]).get(1, {}).get("names", [None])
    blocks = [
        (unpickle(table.attrs[f"{field}_kind"]), records[field])
        for field in unpickle(group.attrs["values_cols"])
    ]
    return levels, order, blocks, (table.attrs["index_kind"], records["index"])


def _fixed_blocks(group: h5py.Group) -> _Blocks:
    """Read the format `fixed`, in which each block and each level of an axis is a dataset."""

    def level_numbers(axis: str) -> range:
        return range(group.attrs.get(f"{axis}_nlevels", 0))

    def keys(axis: str) -> list[Any]:
        by_level = [
            _values(group[f"{axis}_level{number}"])[_values(group[f"{axis}_label{number}"])]
            for number in level_numbers(axis)
        ]
        return [*zip(*by_level, strict=True)] if by_level else [*map(_text, _values(group[axis]))]

    levels = [_text(group[f"axis0_level{n}"].attrs["name"]) for n in level_numbers("axis0")]
    blocks = [
        (keys(f"block{number}_items"), _values(group[f"block{number}_values"]))
        for number in range(group.attrs["nblocks"])
    ]
    index = (group["axis1"].attrs["kind"], _values(group["axis1"])) if "axis1" in group else None
    return levels or [""], keys("axis0"), blocks, index


def _is_sleap(group: h5py.Group) -> bool:
    return "tracks" in group and "node_names" in group


def _read_sleap(group: h5py.Group) -> Rows:
    """Read SLEAP's tracks, with the columns that DeepLabCut would give them."""
    axes = json.loads(group["tracks"].attrs.get("dims", json.dumps(_SLEAP_AXES)))
    points = _values(group["tracks"]).transpose(
        [*map(axes.index, ("frame", "track", "node", "xy"))]
    )
    nodes = [*map(_text, _values(group["node_names"]))]
    if points.shape[2:] != (len(nodes), 2):
        raise FeatureError("its tracks have an unknown order of axes; export it from SLEAP again")
    coordinates = ["x", "y"]
    if "point_scores" in group:
        score_axes = [axis for axis in axes if axis != "xy"]
        order = [*map(score_axes.index, ("frame", "track", "node"))]
        scores = _values(group["point_scores"]).transpose(order)
        points = np.concatenate([points, scores[..., None]], axis=3)
        coordinates.append("likelihood")
    # A lone animal's track may have any name, or none.
    tracks = [*map(_text, _values(group["track_names"]))] if points.shape[1] > 1 else [""]
    titles = [" ".join(parts).strip() for parts in product(tracks, nodes, coordinates)]
    return Rows.of_table(titles, points.reshape(len(points), len(titles)))
