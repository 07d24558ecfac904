"""The cache of one video's rows from one stream."""

import shutil
from collections.abc import Iterator, Sequence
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
from pipeline.storage.recipes import StreamRecipe

_ROWS_PER_H5_CHUNK = 16


@dataclass(frozen=True)
class Features:
    """A video's rows."""

    values: NDArray[np.float32]  # (T, D)
    times: Seconds  # (T, 2): start and end
    stream_widths: tuple[int, ...]  # add up to D

    def __post_init__(self) -> None:
        if self.values.shape != (len(self.times), sum(self.stream_widths)):
            raise ValueError(f"{self.values.shape} values do not fit {len(self.times)} times")

    @classmethod
    def joined(cls, streams: Sequence["Features"]) -> "Features":
        values = np.concatenate([stream.values for stream in streams], axis=1)
        widths = tuple(width for stream in streams for width in stream.stream_widths)
        return cls(values, streams[0].times, widths)


class FeatureEntry:
    """Grows a chunk of rows at a time in a folder of parts, then becomes one HDF5 file."""

    def __init__(self, folder: Path, video_sha256: str, recipe: StreamRecipe) -> None:
        self.recipe = recipe
        self.path = folder / recipe.stream / f"{video_sha256[:32]}-{recipe.fingerprint}.h5"
        self._video_sha256 = video_sha256
        self._parts = self.path.with_suffix(".parts")

    @property
    def done(self) -> bool:
        return self.path.exists()

    def has_rows(self, rows: range) -> bool:
        return self._part(rows).exists()

    def add_rows(self, rows: range, values: NDArray[np.float32]) -> None:
        """Keep a chunk. The video's last has fewer values than `rows`."""
        with replacing(self._part(rows)) as file:
            np.save(file, values)

    def finish(self, chunks: Sequence[range], times: Seconds, width: int) -> None:
        shape = (len(times), width)
        with writing_h5(
            self.path, recipe=self.recipe.model_dump_json(), video_sha256=self._video_sha256
        ) as h5:
            h5.create_dataset("times", data=times, fletcher32=True)
            h5_chunk = (min(len(times), _ROWS_PER_H5_CHUNK), width)
            values = h5.create_dataset("values", shape, "f4", chunks=h5_chunk, fletcher32=True)
            for rows in chunks:
                values[rows.start : rows.stop] = np.load(self._part(rows))
        shutil.rmtree(self._parts, ignore_errors=True)

    def read(self) -> Features:
        with self._reading() as h5:
            return Features(h5["values"][:], h5["times"][:], (h5["values"].shape[1],))

    def end_seconds(self) -> float:
        with self._reading() as h5:
            return float(h5["times"][-1, 1])

    @contextmanager
    def _reading(self) -> Iterator[h5py.File]:
        try:
            with reading_h5(self.path) as h5:
                yield h5
        except (OSError, KeyError, ValueError) as error:
            raise InputError(f"{self.path} is damaged; delete it and run again") from error

    def _part(self, rows: range) -> Path:
        return self._parts / f"{rows.start}-{rows.stop}.npy"
