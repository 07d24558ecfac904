"""Passes videos' digests from the command, which hashes them, to workers that have already begun.

They go through a file in the workspace, which the workers of every executor can see.
"""

import re
import time
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pipeline.core.errors import InputError
from pipeline.storage.files import is_gone, this_owner

_SHA256_DIGITS = 64
_SHA256 = re.compile(rb"[0-9a-f]{64}")
_SKIP = b"-" * _SHA256_DIGITS
_FILE_NAME = re.compile(r"(?P<owner>\w+-\d+)\.[0-9a-f]{32}")
_RETRY_SECONDS = 0.05


@dataclass(frozen=True)
class IdentityFile:
    """An identity file has a place of fixed width for each video's SHA-256, and is filled in later.

    A place that is empty or half written reads as not yet known, so nobody needs a lock.
    """

    path: Path
    place_by_name: Mapping[str, int]

    @classmethod
    @contextmanager
    def created(cls, folder: Path, names: Sequence[str]) -> Iterator[Self]:
        """Keep a file for these videos during a block, and remove those of killed commands."""
        for path in folder.glob("*"):
            if (match := _FILE_NAME.fullmatch(path.name)) and is_gone(match["owner"]):
                path.unlink(missing_ok=True)
        path = folder.absolute() / f"{this_owner()}.{uuid.uuid4().hex}"
        file = cls(path, {name: place for place, name in enumerate(names)})
        try:
            if names:
                folder.mkdir(parents=True, exist_ok=True)
                path.write_bytes(b" " * _SHA256_DIGITS * len(names))
            yield file
        finally:
            file.withdraw()

    def write(self, name: str, sha256: str | None) -> None:
        """Give the workers a video's digest, or None if they are to skip the video."""
        with self.path.open("r+b") as file:
            file.seek(_SHA256_DIGITS * self.place_by_name[name])
            file.write(sha256.encode() if sha256 else _SKIP)

    def withdraw(self) -> None:
        """Remove the file, which stops any worker that is waiting for a digest."""
        with suppress(OSError):
            self.path.unlink()

    def wait_for(self, name: str, raise_if_stopped: Callable[[], None]) -> str | None:
        """Wait until a video's place is written, and return its digest, or None to skip it.

        Raises:
            InputError: If the file is gone.
        """
        while True:
            try:
                # A network file system shows another machine's writes once a file is opened anew.
                with self.path.open("rb") as file:
                    file.seek(_SHA256_DIGITS * self.place_by_name[name])
                    content = file.read(_SHA256_DIGITS)
            except FileNotFoundError as error:
                raise InputError(
                    f"a worker cannot find {self.path}; mount the workspace on every machine"
                ) from error
            if content == _SKIP:
                return None
            if _SHA256.fullmatch(content):
                return content.decode()
            raise_if_stopped()
            time.sleep(_RETRY_SECONDS)
