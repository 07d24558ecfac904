"""SHA-256 of files, remembered for as long as the file system says that they are untouched."""

import hashlib
import time
from pathlib import Path

from pydantic import Field

from pipeline.storage.files import Record

_SAVE_INTERVAL_SECONDS = 30


def signature(path: Path) -> str:
    """Changes with any write, even one that restores the modification time."""
    stat = path.stat()
    return f"{stat.st_size}:{stat.st_mtime_ns}:{stat.st_ctime_ns}:{stat.st_ino}"


class _Memo(Record):
    sha256_by_signature: dict[str, str] = Field(default_factory=dict)


class Digests:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._memo = _Memo.load(path)
        self._saved = time.monotonic()
        self._sizes_bytes = {int(key.split(":")[0]) for key in self._memo.sha256_by_signature}

    def may_know(self, path: Path) -> bool:
        """False for a file that, going by its size, has never been seen under any name."""
        return path.stat().st_size in self._sizes_bytes

    def sha256(self, path: Path) -> str:
        known, key = self._memo.sha256_by_signature, signature(path)
        if key not in known:
            with path.open("rb") as file:
                known[key] = hashlib.file_digest(file, "sha256").hexdigest()
            if time.monotonic() - self._saved > _SAVE_INTERVAL_SECONDS:
                self.save()
        return known[key]

    def save(self) -> None:
        self._memo.save(self._path)
        self._saved = time.monotonic()
