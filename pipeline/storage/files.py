"""Files that appear whole or not at all, and JSON records that carry a format version.

A file is written under a hidden scratch name and then renamed. That name holds its owner, the
process that writes it, so that what a killed process has left behind can be told apart.
"""

import functools
import hashlib
import os
import re
import shutil
import socket
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, Self

import psutil
from pydantic import BaseModel, ConfigDict, ValidationError

from pipeline.core.errors import InputError, first_fault

FORMAT_VERSION = 2
SECTIONS_FOLDER = "sections"  # within a folder of parts
_ABANDONED_SECONDS = 3600
_PART_NAME = re.compile(r"\d+-\d+\.npz|[0-9a-f]{32}\.h5")  # of features, or of flow
_SCRATCH_NAME = re.compile(r"\.\w+-\d+\.[0-9a-f]{32}\.tmp")


@functools.cache
def _machine() -> str:
    """Identify this machine. Containers may share a host name, but not their process numbers."""
    namespace, boot = Path("/proc/self/ns/pid"), Path("/proc/sys/kernel/random/boot_id")
    parts = [socket.gethostname()]
    if namespace.exists() and boot.exists():
        parts += [str(namespace.stat().st_ino), boot.read_text()]
    return hashlib.sha256(" ".join(parts).encode()).hexdigest()[:12]


def this_owner() -> str:
    """Name this process in a way that lets another tell whether it still runs."""
    return f"{_machine()}-{os.getpid()}"


def is_gone(owner: str) -> bool:
    """Say whether a process has certainly ended. That is never certain on another machine."""
    machine, _, pid = owner.partition("-")
    if machine != _machine() or not pid.isdecimal():
        return False
    try:
        return psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
    except psutil.Error as error:
        return isinstance(error, psutil.NoSuchProcess)


def scratch_path(path: Path) -> Path:
    """Return an unused hidden name beside a path, and make its folder."""
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(f".{this_owner()}.{uuid.uuid4().hex}.tmp")


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Open a scratch file for writing, and rename it to `path` once it is safely on disk."""
    scratch = scratch_path(path)
    try:
        with scratch.open("w+b") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    """Write a file in UTF-8, whole or not at all."""
    with replacing(path) as file:
        file.write(text.encode())


def abandoned(scratch_files: Iterable[Path]) -> Iterator[Path]:
    """Yield our scratch files whose writer is gone or has long written nothing."""
    for path in scratch_files:
        if not _SCRATCH_NAME.fullmatch(path.name):
            continue
        with suppress(FileNotFoundError):
            idle_seconds = time.time() - path.stat().st_mtime
            if is_gone(path.name.split(".")[1]) or idle_seconds > _ABANDONED_SECONDS:
                yield path


def remove_entry(path: Path) -> None:
    """Remove a cache file, or an unfinished entry's folder of parts.

    Anything in such a folder that we did not write stays, and so the folder does.
    """
    if not path.is_dir():
        path.unlink(missing_ok=True)
        return
    shutil.rmtree(path / SECTIONS_FOLDER, ignore_errors=True)
    for part in list(path.glob("*")):
        if _PART_NAME.fullmatch(part.name) or _SCRATCH_NAME.fullmatch(part.name):
            with suppress(OSError):
                part.unlink()
    with suppress(OSError):
        path.rmdir()


def size_bytes(path: Path) -> int:
    """Return the size of a file, or of all the files in and below a folder."""
    total_bytes = path.stat().st_size if path.is_file() else 0
    for parent, _, names in os.walk(path):
        for name in names:
            try:
                total_bytes += Path(parent, name).stat().st_size
            except FileNotFoundError:  # a running command has renamed it
                continue
    return total_bytes


def check_version(version: object, path: Path) -> None:
    """Raise InputError if a file's format version is newer than this program's."""
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise InputError(f"{path} has format version {version}; upgrade untrimmed to read it")


class _Versioned(BaseModel):
    format_version: int = FORMAT_VERSION


class Record(_Versioned):
    """A JSON document that carries its format version."""

    model_config = ConfigDict(extra="forbid")

    @classmethod
    def parse(cls, text: str | bytes, path: Path) -> Self:
        """Read a document of this or an earlier version, as a record of this version.

        Raises:
            InputError: The document is damaged or of a later version. The message names `path`.
        """
        try:
            check_version(_Versioned.model_validate_json(text).format_version, path)
            record = cls.model_validate_json(text)
        except ValidationError as error:
            raise InputError(
                f"{path} is damaged ({first_fault(error)}); delete it and run again"
            ) from error
        record.format_version = FORMAT_VERSION
        return record

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read the record at `path`, or return the default one if there is no such file."""
        return cls.parse(path.read_bytes(), path) if path.exists() else cls()

    def save(self, path: Path) -> None:
        """Write the record, unless the file already holds the same text."""
        text = self.model_dump_json(indent=1) + "\n"
        if not path.exists() or path.read_bytes() != text.encode():
            write_text(path, text)
