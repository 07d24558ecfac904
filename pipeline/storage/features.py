"""The cache of one video's rows from one stream."""

import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np
from numpy.typing import NDArray

from pipeline.errors import InputError
from pipeline.grid import Seconds
from pipeline.storage.files import replacing
from pipeline.storage.hdf5 import reading_h5, writing_h5
from pipeline.storage.recipes import Recipe, StreamRecipe

_ROWS_PER_H5_CHUNK = 16

Index = slice | NDArray[np.int64]


@dataclass(frozen=True)
class Features:
    """A video's rows."""

    values: NDArray[np.float32]  # (T, D)
    times: Seconds  # (T, 2): start and end
    stream_widths: tuple[int, ...]  # add up to D

    def __post_init__(self) -> None:
        if self.values.shape != (len(self.times), sum(self.stream_widths)):
            raise ValueError(f"{self.values.shape} values do not fit {len(self.times)} times")


class FeatureFile:
    """One HDF5 file, which is there only if it is whole."""

    def __init__(self, folder: Path, video_sha256: str, recipe: Recipe) -> None:
        self.path = folder / recipe.stream / f"{video_sha256[:32]}-{recipe.fingerprint}.h5"
        self._video_sha256, self._recipe = video_sha256, recipe

    @property
    def done(self) -> bool:
        return self.path.exists()

    def write(self, pieces: Iterable[NDArray[np.float32]], times: Seconds, width: int) -> None:
        recipe = self._recipe.model_dump_json()
        with writing_h5(self.path, recipe=recipe, video_sha256=self._video_sha256) as h5:
            h5.create_dataset("times", data=times, fletcher32=True)
            shape, h5_chunk = (len(times), width), (min(len(times), _ROWS_PER_H5_CHUNK), width)
            values = h5.create_dataset("values", shape, "f4", chunks=h5_chunk, fletcher32=True)
            start = 0
            for piece in pieces:
                values[start : start + len(piece)] = piece
                start += len(piece)

    @contextmanager
    def reading(self) -> Iterator[h5py.File]:
        try:
            with reading_h5(self.path) as h5:
                yield h5
        except (OSError, KeyError, ValueError) as error:
            raise InputError(f"{self.path} is damaged; delete it and run again") from error


class FeatureEntry(FeatureFile):
    """Grows a chunk of rows at a time in a folder of parts, then becomes the file."""

    def __init__(self, folder: Path, video_sha256: str, recipe: StreamRecipe) -> None:
        super().__init__(folder, video_sha256, recipe)
        self.recipe = recipe
        self._parts = self.path.with_suffix(".parts")

    def has_rows(self, rows: range) -> bool:
        return self._part(rows).exists()

    def add_rows(self, rows: range, values: NDArray[np.float32]) -> None:
        """Keep a chunk. The video's last has fewer values than `rows`."""
        with replacing(self._part(rows)) as file:
            np.save(file, values)

    def finish(self, chunks: Sequence[range], times: Seconds, width: int) -> None:
        self.write((np.load(self._part(rows)) for rows in chunks), times, width)
        shutil.rmtree(self._parts, ignore_errors=True)

    def _part(self, rows: range) -> Path:
        return self._parts / f"{rows.start}-{rows.stop}.npy"


def _in_rising_order(rows: Index) -> tuple[Index, Index]:
    """What to ask HDF5 for, which takes each row once; and the rows' places in that."""
    if isinstance(rows, slice):
        return rows, slice(None)
    distinct, places = np.unique(rows, return_inverse=True)
    if distinct[-1] - distinct[0] < _ROWS_PER_H5_CHUNK * len(distinct):  # it reads them all anyway
        return slice(distinct[0], distinct[-1] + 1), rows - distinct[0]
    return distinct, places


class StoredFeatures:
    """A video's streams side by side, read only as far as they are asked for."""

    def __init__(self, files: Sequence[FeatureFile]) -> None:
        self._files, widths = files, []
        for file in files:
            with file.reading() as h5:
                self.times: Seconds = h5["times"][:]
                widths.append(h5["values"].shape[1])
        self.stream_widths = tuple(widths)

    def __len__(self) -> int:
        return len(self.times)

    def __getitem__(self, rows: Index) -> NDArray[np.float32]:
        wanted, order = _in_rising_order(rows)
        streams = []
        for file in self._files:
            with file.reading() as h5:
                streams.append(h5["values"][wanted][order])
        return np.concatenate(streams, axis=1)

    def read(self) -> Features:
        return Features(self[:], self.times, self.stream_widths)
