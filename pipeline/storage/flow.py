"""The cache of one video's flow: whichever frame pairs have been computed, within a budget."""

import shutil
import threading
import uuid
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import h5py
import numpy as np
from numpy.typing import NDArray

from pipeline.grid import Grid
from pipeline.storage.hdf5 import pack, read_packed, reading_h5, writing_h5
from pipeline.storage.recipes import FlowRecipe

Field = NDArray[np.uint8]  # (2, H, W)
Pairs = NDArray[np.int64]  # rising; pair k runs from frame k to frame k + 1

_FAULTS = (OSError, KeyError, RuntimeError, ValueError, zlib.error)
_HEADER_BYTES = 16_384  # generous room for HDF5's own structures in a part
_BYTES_PER_PAIR = 128  # and for a pair's index and times


def _path(folder: Path, video_sha256: str, recipe: FlowRecipe) -> Path:
    return folder / f"{video_sha256[:32]}-{recipe.fingerprint}.h5"


def cached_pairs(folder: Path, video_sha256: str, recipe: FlowRecipe) -> Pairs:
    """Those of a finished video. Unlike opening its entry, this removes nothing."""
    with suppress(*_FAULTS), reading_h5(_path(folder, video_sha256, recipe)) as h5:
        return np.asarray(h5["pairs"])
    return np.zeros(0, np.int64)


class FlowBudget:
    """The bytes that the flow cache may still grow by."""

    def __init__(self, free_bytes: int) -> None:
        self.free_bytes = free_bytes
        self.exceeded = False
        self._lock = threading.Lock()

    def take(self, wanted_bytes: int) -> bool:
        with self._lock:
            self.exceeded = self.exceeded or wanted_bytes > self.free_bytes
            if not self.exceeded:
                self.free_bytes -= wanted_bytes
            return not self.exceeded


class FlowEntry:
    """One HDF5 file and, while a video is under way, parts of the same layout beside it.

    Each field is one gzip chunk, so parts are merged without being decompressed. Flow can always
    be computed again, so a file that cannot be read is dropped. One thread may read while another
    adds: `read` looks only in the files that were there at the start.
    """

    def __init__(
        self, folder: Path, video_sha256: str, recipe: FlowRecipe, budget: FlowBudget
    ) -> None:
        self.path = _path(folder, video_sha256, recipe)
        self._parts = self.path.with_suffix(".parts")
        self._video_sha256 = video_sha256
        self._recipe = recipe
        self._budget = budget
        self._files: dict[Path, Pairs] = {}
        self._added: dict[Path, Pairs] = {}
        for path in (self.path, *self._parts.glob("*.h5")):
            with self._dropping_if_damaged(path), reading_h5(path) as h5:
                self._files[path] = h5["pairs"][:]

    @property
    def pairs(self) -> Pairs:
        return np.unique(np.concatenate([np.zeros(0, np.int64), *self._files.values()]))

    def read(self, pairs: Sequence[int]) -> dict[int, Field]:
        """Those of the pairs, given in rising order, that are cached."""
        fields: dict[int, Field] = {}
        for path, held in list(self._files.items()):
            if not pairs or held[0] > pairs[-1] or held[-1] < pairs[0]:
                continue
            places = np.searchsorted(held, pairs).clip(max=len(held) - 1)
            with self._dropping_if_damaged(path), reading_h5(path) as h5:
                values = h5["values"]
                for pair, place in zip(pairs, places, strict=True):
                    if held[place] == pair:
                        fields[pair] = read_packed(values, place)
        return fields

    def add(self, pairs: Pairs, fields: Field) -> None:
        """Keep the pairs' fields, (N, 2, H, W), if the budget has room."""
        packed = pack(fields)
        if self._budget.take(_HEADER_BYTES + sum(len(c) + _BYTES_PER_PAIR for c in packed)):
            path = self._parts / f"{uuid.uuid4().hex}.h5"
            with self._writing(path, pairs, fields.shape[1:]) as values:
                for place, chunk in enumerate(packed):
                    values.id.write_direct_chunk((place, 0, 0, 0), chunk)
            self._added[path] = pairs

    def finish(self) -> None:
        """Merge the parts into the one file."""
        self._files |= self._added
        parts = [path for path in self._files if path != self.path]
        if not parts:
            return
        try:
            self._merge(parts)
        except _FAULTS:  # no room, or a part is bad
            self._files = {path: own for path, own in self._files.items() if path == self.path}
            shutil.rmtree(self._parts, ignore_errors=True)

    def _merge(self, parts: Sequence[Path]) -> None:
        with reading_h5(parts[0]) as h5:
            shape = h5["values"].shape[1:]
        pairs = np.unique(np.concatenate(list(self._files.values())))
        with self._writing(self.path, pairs, shape) as values:
            for path, held in self._files.items():
                with reading_h5(path) as h5:
                    source = h5["values"]
                    for old, new in enumerate(np.searchsorted(pairs, held)):
                        _, chunk = source.id.read_direct_chunk((old, 0, 0, 0))
                        values.id.write_direct_chunk((new, 0, 0, 0), chunk)
        self._files = {self.path: pairs}
        shutil.rmtree(self._parts, ignore_errors=True)

    @contextmanager
    def _writing(self, path: Path, pairs: Pairs, shape: tuple[int, ...]) -> Iterator[h5py.Dataset]:
        recipe = self._recipe
        with writing_h5(
            path, recipe=recipe.model_dump_json(), video_sha256=self._video_sha256
        ) as h5:
            h5.create_dataset("pairs", data=pairs, fletcher32=True)
            h5["times"] = Grid(recipe.fps, 1, 1).seconds(np.stack([pairs, pairs + 1], axis=1))
            yield h5.create_dataset(
                "values", (len(pairs), *shape), "u1", chunks=(1, *shape), compression="gzip"
            )

    @contextmanager
    def _dropping_if_damaged(self, path: Path) -> Iterator[None]:
        try:
            yield
        except _FAULTS:
            self._files.pop(path, None)
            path.unlink(missing_ok=True)
