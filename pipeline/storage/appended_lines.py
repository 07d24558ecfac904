"""A file of JSON lines that only grows, and that a kill or a full disk cannot spoil."""

import json
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from pipeline.core.errors import InputError

_TORN = b" [torn]"  # closes a line whose writing was cut short, so that readers pass over it


class AppendedLines:
    """Hands a file's lines to their reader in order, whichever process has written them.

    Args:
        path: The file, which need not exist. Only one process may append to it at a time.
        on_line: Is given each line and its number. A last line that lacks its end may come again.
    """

    def __init__(self, path: Path, on_line: Callable[[bytes, int], None]) -> None:
        self.path, self._on_line = path, on_line
        self._read_bytes = self._read_lines = 0
        self._closing = b""  # what the file's last line needs before another may follow
        self._is_folder_synced = False

    def read(self) -> None:
        """Hand over the lines that have not been read yet."""
        with suppress(FileNotFoundError), self.path.open("rb") as file:
            self._read_on(file)

    def append(self, line: bytes) -> None:
        """Put a line on disk, and then hand it over. After an error, the file is as it was."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self.path.open("a+b", buffering=0) as file:
            size_bytes = file.seek(0, os.SEEK_END)
            if size_bytes < self._read_bytes:
                raise InputError(f"{self.path} was cut short or removed; start the review again")
            self._read_on(file)
            unwritten = self._closing + line + b"\n"
            try:
                while unwritten:
                    unwritten = unwritten[file.write(unwritten) :]
                os.fsync(file.fileno())
                self._sync_folders()
            except OSError:
                with suppress(OSError):  # Whatever is left then is read as any other tail is.
                    file.truncate(size_bytes)
                raise
            self._read_on(file)

    def _sync_folders(self) -> None:
        """Make the names of the file, its folder and the workspace as durable as its lines."""
        if self._is_folder_synced:
            return
        for folder in self.path.absolute().parents[:3]:
            with suppress(OSError):  # Some file systems cannot, and some folders cannot be read.
                descriptor = os.open(folder, os.O_RDONLY)
                try:
                    os.fsync(descriptor)
                finally:
                    os.close(descriptor)
        self._is_folder_synced = True

    def _read_on(self, file: BinaryIO) -> None:
        file.seek(self._read_bytes)
        *lines, tail = file.read().split(b"\n")
        for line in lines:
            if line.strip() and not line.rstrip().endswith(_TORN):
                self._on_line(line, self._read_lines + 1)
            self._read_bytes += len(line) + 1
            self._read_lines += 1
        self._closing = b""
        if tail:
            # A line that lacks only its end counts, as after an editor has saved the file.
            self._closing = _TORN + b"\n"
            # One with a carriage return in it is several, and is not to be taken for torn.
            if _is_json(tail) or b"\r" in tail.strip():
                self._on_line(tail, self._read_lines + 1)
                self._closing = b"\n"


def _is_json(text: bytes) -> bool:
    with suppress(ValueError, RecursionError):
        return isinstance(json.loads(text), dict)
    return False
