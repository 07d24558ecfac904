"""HDF5 files that need no locks, and survive a full disk and Ctrl-C."""

import copy
import errno
import io
import signal
import threading
import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import h5py
import numpy as np
from isal import isal_zlib
from numpy.typing import NDArray

from pipeline.storage.files import FORMAT_VERSION, check_version, replacing

# What h5py and zlib raise for a damaged file. Sound files and faulty callers can raise them too.
READ_ERRORS = (
    OSError,
    EOFError,
    KeyError,
    ValueError,
    RuntimeError,
    OverflowError,
    TypeError,
    zlib.error,
)
CHECKSUMMED = ("v110", "v110")  # the oldest layout with checksums on all headers and chunk indexes
_GZIP_LEVEL = 1
_GZIP_THREADS = 2  # keep up with some thousands of fields a second


class _WatchedFile:
    """A file that notes the first failure of its disk, which HDF5 may report as something else."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.error: OSError | None = None

    def __getattr__(self, name: str) -> Callable[..., object]:
        method = getattr(self._file, name)

        def call(*arguments: object) -> object:
            try:
                return method(*arguments)
            except OSError as error:
                return self._failed(name, error)

        return call

    def _failed(self, method: str, error: OSError) -> int:
        if (method, error.errno) != ("seek", errno.EINVAL):  # that is an address that is nonsense
            # The copy has no traceback, through which HDF5 would hold this file until it is too
            # late to release it, after Python has ended.
            self.error = self.error or copy.copy(error)
        raise error


class _DeferringFile(_WatchedFile):
    """A file that keeps its first error for later: HDF5 crashes if a write fails under it."""

    def _failed(self, method: str, error: OSError) -> int:
        self.error = self.error or error
        return 0


@contextmanager
def _holding_ctrl_c() -> Iterator[None]:
    """Put off Ctrl-C and SIGTERM until the block ends.

    An exception that is raised inside HDF5's calls to a file would count as a failed write.
    """
    handlers = {}
    if threading.current_thread() is threading.main_thread():
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            if callable(handler := signal.getsignal(signal_number)):
                handlers[signal_number] = handler
    held: list[int] = []
    for number in handlers:
        signal.signal(number, lambda number, _: held.append(number))
    try:
        yield
    finally:
        for number in handlers:
            signal.signal(number, handlers[number])
        if held:
            signal.raise_signal(held[0])


# HDF5 gets Python file objects, and so never asks for the locks that network file systems refuse.
@contextmanager
def writing_h5(
    path: Path,
    layout: tuple[str, str] | None = None,
    trailer: Callable[[h5py.File], bytes] = lambda _: b"",
    /,
    **attributes: object,
) -> Iterator[h5py.File]:
    """Write a file whole or not at all; by default, in the layout that the most programs read.

    `trailer` is given the finished file, and returns any bytes that are to follow HDF5's own.
    """
    with _holding_ctrl_c(), replacing(path) as file:
        deferring = _DeferringFile(file)
        try:
            with h5py.File(deferring, "w", libver=layout) as h5:
                h5.attrs.update(format_version=FORMAT_VERSION, **attributes)
                yield h5
                ending = trailer(h5)
        finally:
            if deferring.error:
                raise deferring.error
        file.seek(0, io.SEEK_END)
        file.write(ending)


@contextmanager
def reading_h5(path: Path) -> Iterator[h5py.File]:
    """Open one of our files for reading. A later format version raises InputError."""
    with _holding_ctrl_c(), path.open("rb") as file, h5py.File(file, "r") as h5:
        check_version(int(h5.attrs["format_version"]), path)
        yield h5


def is_damaged(path: Path, is_whole: Callable[[h5py.File], bool]) -> bool:
    """Say whether a file is proven damaged: its disk delivers it, and it fails a check twice.

    `is_whole` reads the file through. A disk that fails raises OSError, as a missing file does.
    """
    for _ in range(2):
        with _holding_ctrl_c(), path.open("rb") as file:
            watched = _WatchedFile(file)
            try:
                with h5py.File(watched, "r") as h5:
                    check_version(int(h5.attrs["format_version"]), path)
                    if is_whole(h5):
                        return False
            except READ_ERRORS as error:
                if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
                    raise
            if watched.error:
                raise watched.error
    _read_a_sound_file()
    return True


def _read_a_sound_file() -> None:
    """Raise if no file at all can be read, as with a NumPy that does not suit h5py."""
    memory = io.BytesIO()
    with h5py.File(memory, "w") as h5:
        h5.attrs["format_version"] = FORMAT_VERSION
        h5.create_dataset("values", data=np.zeros((2, 2), "f4"), fletcher32=True)
    with h5py.File(memory, "r") as h5:
        int(h5.attrs["format_version"])
        h5["values"][:]


# HDF5 would compress on one core, under a lock that all threads share. These go round it, for
# gzip datasets that have a chunk for each index of their first axis.
def pack(arrays: NDArray[Any]) -> list[bytes]:
    """Compress each index of the first axis to a chunk, as `write_direct_chunk` takes it.

    ISA-L writes zlib's format, and does so four times as fast.
    """
    with ThreadPoolExecutor(_GZIP_THREADS, thread_name_prefix="gzip") as pool:
        return list(
            pool.map(lambda array: isal_zlib.compress(array.tobytes(), _GZIP_LEVEL), arrays)
        )


def read_packed(dataset: h5py.Dataset, index: int) -> NDArray[Any]:
    """Read one index of a dataset's first axis, decompressing it outside HDF5's lock."""
    _, chunk = dataset.id.read_direct_chunk((index,) + (0,) * (dataset.ndim - 1))
    return np.frombuffer(zlib.decompress(chunk), dataset.dtype).reshape(dataset.shape[1:])
