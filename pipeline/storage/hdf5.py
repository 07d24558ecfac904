"""HDF5 files that need no locks, and survive a full disk and Ctrl-C."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import h5py

from pipeline.storage.files import FORMAT_VERSION, check_version, replacing


class _Unfailing:
    """A file that keeps its first error for later: HDF5 crashes if a write fails under it."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.error: OSError | None = None

    def __getattr__(self, name: str) -> Callable[..., object]:
        method = getattr(self._file, name)

        def call(*arguments: object) -> object:
            try:
                return method(*arguments)
            except OSError as error:
                self.error = self.error or error
                return 0

        return call


@contextmanager
def _holding_ctrl_c() -> Iterator[None]:
    """Deliver it afterwards. Raised inside HDF5's calls to a file, it would be a failed write."""
    handler, held = signal.getsignal(signal.SIGINT), []
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield
        return
    signal.signal(signal.SIGINT, lambda *arguments: held.append(arguments))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if held:
            handler(*held[0])


# HDF5 gets Python file objects, and so never asks for the locks that network file systems refuse.
@contextmanager
def writing_h5(path: Path, **attributes: object) -> Iterator[h5py.File]:
    with _holding_ctrl_c(), replacing(path) as file:
        unfailing = _Unfailing(file)
        try:
            with h5py.File(unfailing, "w") as h5:
                h5.attrs.update(format_version=FORMAT_VERSION, **attributes)
                yield h5
        finally:
            if unfailing.error:
                raise unfailing.error


@contextmanager
def reading_h5(path: Path) -> Iterator[h5py.File]:
    with _holding_ctrl_c(), path.open("rb") as file, h5py.File(file, "r") as h5:
        check_version(int(h5.attrs["format_version"]), path)
        yield h5
