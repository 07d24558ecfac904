"""The cache of one video's flow: whichever frame pairs have been computed, within a budget."""

import re
import threading
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import h5py
import numpy as np
from numpy.typing import NDArray

from pipeline.core.grid import Grid
from pipeline.storage.files import abandoned
from pipeline.storage.hdf5 import (
    CHECKSUMMED,
    READ_ERRORS,
    is_damaged,
    pack,
    read_packed,
    reading_h5,
    writing_h5,
)
from pipeline.storage.recipes import FlowRecipe
from pipeline.storage.sections import section_folder

Field = NDArray[np.uint8]  # (2, H, W)
Pairs = NDArray[np.int64]  # rising; pair k runs from frame k to frame k + 1

_PART_NAME = re.compile(r"[0-9a-f]{32}\.h5")
_HEADER_BYTES = 16_384  # generous room for HDF5's own structures in a part
_BYTES_PER_PAIR = 128  # and for a pair's index and times


def _path(folder: Path, video_sha256: str, recipe: FlowRecipe) -> Path:
    return folder / f"{video_sha256[:32]}-{recipe.fingerprint}.h5"


def flow_parts_folder(folder: Path, video_sha256: str, recipe: FlowRecipe) -> Path:
    """Return where a video's flow is kept while it is under way."""
    return _path(folder, video_sha256, recipe).with_suffix(".parts")


def cached_pairs(folder: Path, video_sha256: str, recipe: FlowRecipe) -> Pairs:
    """Return the pairs in a finished video's file. Unlike `FlowEntry`, this removes nothing."""
    with suppress(*READ_ERRORS), reading_h5(_path(folder, video_sha256, recipe)) as h5:
        return np.asarray(h5["pairs"])
    return np.zeros(0, np.int64)


def _is_whole(h5: h5py.File) -> bool:
    values = h5["values"]
    for place in range(len(values)):
        read_packed(values, place)  # zlib's checksum notices damage
    return len(h5["pairs"][:]) == len(values)


class FlowBudget:
    """The bytes that the flow cache may still grow by."""

    def __init__(self, free_bytes: int) -> None:
        self.free_bytes = free_bytes
        self.exceeded = False
        self._lock = threading.Lock()

    def has_room(self) -> bool:
        """Say whether new flow is worth compressing. If not, the budget counts as exceeded."""
        self.exceeded = self.exceeded or self.free_bytes <= 0
        return not self.exceeded

    def take(self, size_bytes: int) -> bool:
        """Reserve room, and say whether there was any. After one refusal there is none."""
        with self._lock:
            self.exceeded = self.exceeded or size_bytes > self.free_bytes
            if not self.exceeded:
                self.free_bytes -= size_bytes
            return not self.exceeded


class FlowEntry:
    """A video's cached flow: one HDF5 file and, while it is under way, parts of the same layout.

    Each field is one gzip chunk, so parts are merged without being decompressed. A file that
    cannot be read is passed over, and removed only if it is proven damaged. One thread may read
    while another adds: `read` looks only in the files that were there at the start.

    Given a section's name, it keeps its parts in that section's folder, and sees no other parts.
    """

    def __init__(
        self,
        folder: Path,
        video_sha256: str,
        recipe: FlowRecipe,
        budget: FlowBudget,
        section_name: str = "",
    ) -> None:
        self.path = _path(folder, video_sha256, recipe)
        self._parts = section_folder(flow_parts_folder(folder, video_sha256, recipe), section_name)
        self._video_sha256 = video_sha256
        self._recipe = recipe
        self._budget = budget
        self._files: dict[Path, Pairs] = {}
        self._added: dict[Path, Pairs] = {}
        parts = [path for path in self._parts.glob("*.h5") if _PART_NAME.fullmatch(path.name)]
        for path in (self.path, *parts):
            with self._passing_over_if_unreadable(path), reading_h5(path) as h5:
                self._files[path] = h5["pairs"][:]

    @property
    def pairs(self) -> Pairs:
        """The pairs that `read` can give."""
        return np.unique(np.concatenate([np.zeros(0, np.int64), *self._files.values()]))

    def read(self, pairs: Sequence[int]) -> dict[int, Field]:
        """Return the fields of those pairs that are cached. `pairs` must be in rising order."""
        fields: dict[int, Field] = {}
        for path, stored_pairs in list(self._files.items()):
            if not pairs or stored_pairs[0] > pairs[-1] or stored_pairs[-1] < pairs[0]:
                continue
            places = np.searchsorted(stored_pairs, pairs).clip(max=len(stored_pairs) - 1)
            with self._passing_over_if_unreadable(path), reading_h5(path) as h5:
                values = h5["values"]
                for pair, place in zip(pairs, places, strict=True):
                    if stored_pairs[place] == pair:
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
        """Merge the parts into the one file. If that fails they stay, and serve as they are."""
        self._files |= self._added
        self._added = {}
        while parts := [path for path in self._files if path != self.path]:
            if self.path not in self._files and self.path.exists():
                return  # merging would replace pairs that could not be read just now
            try:
                self._merge(parts)
            except READ_ERRORS:  # the disk is full or failing, or else a file is damaged
                if not sum(self._remove_if_damaged(path) for path in list(self._files)):
                    return

    def _merge(self, parts: Sequence[Path]) -> None:
        with reading_h5(parts[0]) as h5:
            shape = h5["values"].shape[1:]
        pairs = np.unique(np.concatenate(list(self._files.values())))
        with self._writing(self.path, pairs, shape) as values:
            for path, stored_pairs in self._files.items():
                with reading_h5(path) as h5:
                    source = h5["values"]
                    for old, new in enumerate(np.searchsorted(pairs, stored_pairs)):
                        _, chunk = source.id.read_direct_chunk((old, 0, 0, 0))
                        values.id.write_direct_chunk((new, 0, 0, 0), chunk)
        self._files = {self.path: pairs}
        with suppress(OSError):
            for path in (*parts, *abandoned(self._parts.glob(".*.tmp"))):
                path.unlink(missing_ok=True)
            self._parts.rmdir()

    @contextmanager
    def _writing(self, path: Path, pairs: Pairs, shape: tuple[int, ...]) -> Iterator[h5py.Dataset]:
        recipe = self._recipe
        with writing_h5(
            path, CHECKSUMMED, recipe=recipe.model_dump_json(), video_sha256=self._video_sha256
        ) as h5:
            h5.create_dataset("pairs", data=pairs, fletcher32=True)
            h5["times"] = Grid(recipe.fps, 1, 1).seconds(np.stack([pairs, pairs + 1], axis=1))
            yield h5.create_dataset(
                "values", (len(pairs), *shape), "u1", chunks=(1, *shape), compression="gzip"
            )

    @contextmanager
    def _passing_over_if_unreadable(self, path: Path) -> Iterator[None]:
        try:
            yield
        except READ_ERRORS:
            self._remove_if_damaged(path)
            self._files.pop(path, None)

    def _remove_if_damaged(self, path: Path) -> bool:
        """Return whether the file is gone. It is then forgotten."""
        try:
            if not is_damaged(path, _is_whole):
                return False
            path.unlink()
        except FileNotFoundError:
            pass
        except OSError:  # the disk's fault, which may pass
            return False
        self._files.pop(path, None)
        return True
