"""The cache of features: an HDF5 file for each video and stream, and its unfinished parts."""

import copy
import functools
import io
import logging
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ParamSpec, Self, TypeVar
from zipfile import BadZipFile, ZipFile

import h5py
import numpy as np
from numpy.typing import NDArray

from pipeline.core.errors import InputError
from pipeline.core.grid import Seconds
from pipeline.storage.chunked_rows import ChunkedRows
from pipeline.storage.files import FORMAT_VERSION, check_version, remove_entry, replacing
from pipeline.storage.hdf5 import CHECKSUMMED, READ_ERRORS, is_damaged, reading_h5, writing_h5
from pipeline.storage.recipes import ImportedRecipe, Recipe, StreamRecipe
from pipeline.storage.sections import section_folder
from pipeline.storage.trailer import make_trailer, read_trailer

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from pandas import DataFrame

logger = logging.getLogger(__name__)

TIME_TITLES = ["start", "end"]  # of the first columns in a table of features

_ROWS_PER_H5_CHUNK = 16
_VERIFIED_ROWS = 4096
_PART_NAME = re.compile(r"(\d+)-(\d+)\.npz")
_PART_MEMBERS = {"format_version.npy", "values.npy", "bookmark.npy"}

P = ParamSpec("P")
T = TypeVar("T")
Index = slice | NDArray[np.int64]


@dataclass(frozen=True)
class Features:
    """All of a video's features, in memory.

    Attributes:
        values: The rows, with the shape (T, D).
        times: Each row's start and end in seconds, with the shape (T, 2).
        stream_widths: How many of the D columns each stream has, in order.
        recipes: How each stream was made, if that is known.
        damage: Why the rows cover only a part of the video, as `extract_video` reports it.
    """

    values: NDArray[np.float32]
    times: Seconds
    stream_widths: tuple[int, ...]
    recipes: tuple[Recipe, ...] = field(default=(), repr=False)
    damage: str | None = None

    def __post_init__(self) -> None:
        if self.values.shape != (len(self.times), sum(self.stream_widths)):
            raise ValueError(f"{self.values.shape} values do not fit {len(self.times)} times")

    def to_pandas(self) -> "DataFrame":
        """Return a table with each row's `start` and `end` in seconds, and then its values.

        Those keep an imported table's titles, or are named by stream, as in `resnet50-rgb_0`.
        """
        import pandas

        titles = column_titles(self.recipes, self.stream_widths)
        times = pandas.DataFrame(self.times, columns=TIME_TITLES)
        return pandas.concat([times, pandas.DataFrame(self.values, columns=titles)], axis=1)

    def plot(self, *, ax: "Axes | None" = None) -> "Figure":
        """Draw a heat map along time, on new axes or on those given, and return the figure.

        It shows how far a column is from its mean. Of many columns, it shows the liveliest.
        """
        from pipeline.core.timeline import draw_features

        return draw_features(self.values, self.times, ax)

    def _repr_html_(self) -> str:
        from pipeline.core.figures import as_html

        return as_html(self.plot(), f"A heat map of features of the shape {self.values.shape}")


def column_titles(recipes: Sequence[Recipe], stream_widths: Sequence[int]) -> list[str]:
    """Title each column of some features: as their table did, or else by stream and number."""
    titles: list[str] = []
    for number, width in enumerate(stream_widths):
        recipe = recipes[number] if recipes else None
        if isinstance(recipe, ImportedRecipe) and recipe.columns:
            titles += recipe.columns
        else:
            stream = recipe.stream if recipe else f"stream{number}"
            titles += [f"{stream}_{column}" for column in range(width)]
    return titles


class DamagedCacheError(InputError):
    """A cache file was damaged or missing. It is gone now, so a second try computes it again."""


def again_if_damaged(command: Callable[P, T]) -> Callable[P, T]:
    """Make a command start again whenever it meets another damaged cache file.

    Some damage shows only when a file is read, as it does where a disk has decayed.
    """

    @functools.wraps(command)
    def retrying(*arguments: P.args, **options: P.kwargs) -> T:
        seen = set()
        while True:
            try:
                return command(*arguments, **options)
            except DamagedCacheError as error:
                if str(error) in seen:
                    raise
                seen.add(str(error))
                logger.warning(str(error))

    return retrying


class FeatureFile:
    """The HDF5 file of one video's features from one stream. It exists only once it is whole."""

    def __init__(self, folder: Path, video_sha256: str, recipe: Recipe) -> None:
        self.path = folder / recipe.stream / f"{video_sha256[:32]}-{recipe.fingerprint}.h5"
        self._video_sha256, self.recipe = video_sha256, recipe

    @property
    def done(self) -> bool:
        """Whether the file has been written."""
        return self.path.exists()

    def is_sound(self) -> bool:
        """Read the whole file against its checksums. A disk that fails raises OSError."""
        try:
            return not is_damaged(self.path, self._is_whole)
        except FileNotFoundError:
            return False

    def _is_whole(self, h5: h5py.File) -> bool:
        values = h5["values"]
        chunks = ChunkedRows.locate(self.path, values)
        for start in range(0, len(values), _VERIFIED_ROWS):
            stop = min(start + _VERIFIED_ROWS, len(values))
            if chunks is None or chunks.read(range(start, stop)) is None:
                values[start:stop]
        return len(h5["times"][:]) == len(values) and self._is_this_entry(h5)

    def _is_this_entry(self, h5: h5py.File) -> bool:
        """Say whether the file's content belongs under its name.

        The name is stored as bytes, which have a checksum. Text has none, and HDF5 can hang on it.
        """
        if "entry" in h5.attrs:
            return bytes(h5.attrs["entry"]) == self.path.stem.encode()
        recipe = type(self.recipe).model_validate_json(h5.attrs["recipe"])  # format version 1
        return (recipe, h5.attrs["video_sha256"]) == (self.recipe, self._video_sha256)

    def discard(self) -> None:
        """Take a damaged file out of the cache. Imported rows may exist nowhere else, and stay."""
        with suppress(FileNotFoundError):
            if isinstance(self.recipe, StreamRecipe):
                self.path.unlink()
            else:
                self.path.replace(self.path.with_suffix(".damaged"))

    def write(self, pieces: Iterable[NDArray[np.float32]], times: Seconds, width: int) -> None:
        """Write the file, whole or not at all.

        Args:
            pieces: The rows in order, in arrays of the shape (n, width) that add up to T rows.
            times: Each row's start and end in seconds, with the shape (T, 2).
            width: The number of columns.
        """

        def trailer(h5: h5py.File) -> bytes:
            h5.flush()  # A chunk gets its address only as it is written.
            chunks = ChunkedRows.locate(self.path, h5["values"])
            return make_trailer(times, chunks) if chunks else b""

        recipe, sha256 = self.recipe.model_dump_json(), self._video_sha256
        with writing_h5(self.path, CHECKSUMMED, trailer, recipe=recipe, video_sha256=sha256) as h5:
            h5.attrs["entry"] = np.bytes_(self.path.stem)
            h5.create_dataset("times", data=times, fletcher32=True)
            shape, h5_chunk = (len(times), width), (min(len(times), _ROWS_PER_H5_CHUNK), width)
            values = h5.create_dataset("values", shape, "f4", chunks=h5_chunk, fletcher32=True)
            start = 0
            for piece in pieces:
                values[start : start + len(piece)] = piece
                start += len(piece)

    @contextmanager
    def reading(self) -> Iterator[h5py.File]:
        """Open the file. After an error it is checked, and discarded only if it is damaged.

        Raises:
            DamagedCacheError: The file is missing or damaged, or is another entry's.
        """
        verb = "extract" if isinstance(self.recipe, StreamRecipe) else "import"
        try:
            with reading_h5(self.path) as h5:
                if "entry" in h5.attrs and not self._is_this_entry(h5):
                    raise ValueError(f"{self.path} holds another entry")
                yield h5
        except READ_ERRORS as error:
            try:
                if not is_damaged(self.path, self._is_whole):
                    raise
            except FileNotFoundError:
                raise DamagedCacheError(f"{self.path} is missing; {verb} again") from error
            with suppress(OSError):  # the workspace may be read-only
                self.discard()
            raise DamagedCacheError(f"{self.path} was damaged; {verb} again") from error


class FeatureEntry(FeatureFile):
    """A feature file that is being extracted, and is kept meanwhile as a folder of parts."""

    recipe: StreamRecipe

    def __init__(self, folder: Path, video_sha256: str, recipe: StreamRecipe) -> None:
        super().__init__(folder, video_sha256, recipe)
        self.parts_folder = self.path.with_suffix(".parts")

    def in_section(self, section_name: str) -> Self:
        """Return the entry that keeps the parts of a section, which `sections` describes."""
        entry = copy.copy(self)
        entry.parts_folder = section_folder(self.parts_folder, section_name)
        return entry

    def has_rows(self, rows: range) -> bool:
        """Say whether this chunk of rows has been saved as a part."""
        return self._part(rows).exists()

    def stored_chunks(self) -> set[range]:
        """Return the rows of each chunk that has been saved as a part."""
        try:
            matches = [_PART_NAME.fullmatch(path.name) for path in self.parts_folder.iterdir()]
        except FileNotFoundError:
            return set()
        return {range(int(match[1]), int(match[2])) for match in matches if match}

    def add_rows(self, rows: range, values: NDArray[np.float32], resume_point: bytes = b"") -> None:
        """Save a chunk of rows as a part.

        Args:
            rows: The rows that the chunk stands for.
            values: Their values, (n, D). The video's last chunk may have fewer than `rows`.
            resume_point: Where in the video the decoder is to go on from.
        """
        with replacing(self._part(rows)) as file:
            as_array = np.frombuffer(resume_point, np.uint8)
            np.savez(file, format_version=FORMAT_VERSION, values=values, bookmark=as_array)

    def resume_point(self, rows: range) -> bytes:
        """Return the decoder's resume point, which a chunk stores as its `bookmark`."""
        return self._read(rows, "bookmark").tobytes()

    def finish(self, chunks: Sequence[range], times: Seconds, width: int) -> None:
        """Join the saved chunks into the file, as `write` does, and remove the parts."""
        self.write((self._read(rows, "values") for rows in chunks), times, width)
        remove_entry(self.parts_folder)

    def drop_damaged_parts(self) -> None:
        """Remove the parts whose checksums fail, so that they are computed again."""
        for rows in self.stored_chunks():
            with suppress(DamagedCacheError):
                for name in ("values", "bookmark"):
                    self._read(rows, name)

    def _read(self, rows: range, name: str) -> NDArray[Any]:
        """Return an array of a part. A part is removed only if its checksums prove damage."""
        path = self._part(rows)
        try:
            content = path.read_bytes()
        except FileNotFoundError as error:
            raise DamagedCacheError(f"{path} is missing; extract again") from error
        try:
            with np.load(io.BytesIO(content)) as part:
                check_version(int(part["format_version"]), path)
                return np.asarray(part[name])
        except (*READ_ERRORS, BadZipFile) as error:
            if _is_sound_part(content):
                raise
            path.unlink(missing_ok=True)
            raise DamagedCacheError(f"{path} was damaged; extract again") from error

    def _part(self, rows: range) -> Path:
        return self.parts_folder / f"{rows.start}-{rows.stop}.npz"


def _is_sound_part(content: bytes) -> bool:
    try:
        with ZipFile(io.BytesIO(content)) as archive:
            return {*archive.namelist()} >= _PART_MEMBERS and archive.testzip() is None
    except (*READ_ERRORS, BadZipFile):
        return False


class _StoredStream:
    """One feature file whose chunks have been located, so that its rows are quick to read."""

    def __init__(self, file: FeatureFile) -> None:
        self._file = file
        self._chunks: ChunkedRows | None
        if trailer := read_trailer(file.path):
            self.times, self._chunks = trailer
            self.width = self._chunks.width
            return
        with file.reading() as h5:
            values = h5["values"]
            self.times, self.width = h5["times"][:], values.shape[1]
            self._chunks = ChunkedRows.locate(file.path, values)

    def read(self, rows: range | NDArray[np.int64]) -> NDArray[np.float32]:
        """Read rows directly. If that fails, HDF5 reads them, and judges any damage."""
        with suppress(OSError):
            if self._chunks and (values := self._chunks.read(rows)) is not None:
                return values
        with self._file.reading() as h5:
            if isinstance(rows, range):
                return np.asarray(h5["values"][rows.start : rows.stop], np.float32)
            distinct, places = np.unique(rows, return_inverse=True)  # HDF5 needs them rising.
            return np.asarray(h5["values"][distinct][places], np.float32)


class StoredFeatures:
    """A video's streams side by side, whose rows are read from disk when they are indexed.

    It holds no file open, and several threads may index it at once.

    Attributes:
        times: Each row's start and end in seconds, with the shape (T, 2).
        stream_widths: How many columns each stream has, in order.
    """

    def __init__(self, files: Sequence[FeatureFile]) -> None:
        self._streams = [_StoredStream(file) for file in files]
        self._recipes = tuple(file.recipe for file in files)
        self.times = self._streams[0].times
        self.stream_widths = tuple(stream.width for stream in self._streams)

    def __len__(self) -> int:
        return len(self.times)

    def __getitem__(self, rows: Index) -> NDArray[np.float32]:
        """Read a slice of rows, or rows by number in any order, as a new array (n, D)."""
        numbers: range | NDArray[np.int64]
        if isinstance(rows, slice) and rows.step in (None, 1):
            numbers = range(len(self))[rows]
        else:
            numbers = np.arange(len(self))[rows]
        streams = [stream.read(numbers) for stream in self._streams]
        return streams[0] if len(streams) == 1 else np.concatenate(streams, axis=1)

    def read(self) -> Features:
        """Read all the rows into memory."""
        return Features(self[:], self.times, self.stream_widths, self._recipes)
