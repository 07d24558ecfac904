"""Remembers files' digests and soundness, for as long as the files are untouched.

A folder of numbered frames counts as one file throughout, whose content is that of its frames.
"""

import hashlib
import re
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from pydantic import Field

from pipeline.core.errors import InputError
from pipeline.storage.files import Record
from pipeline.storage.frame_folders import FrameSequence, frames_in

_SAVE_INTERVAL_SECONDS = 30
_MOST_FILES = 16
_SAMPLE_BLOCK_BYTES = 2**16
_MEMO_NAME = re.compile(r"[0-9a-f]{32}\.json")


def signature(path: Path) -> str:
    """Return a key that changes with any write, even one that restores the modification time."""
    if frames := frames_in(path):
        return frames.signature
    stat = path.stat()
    return f"{stat.st_size}:{stat.st_mtime_ns}:{stat.st_ctime_ns}:{stat.st_ino}"


def content_bytes(path: Path) -> int:
    """Return the size of a file, or of all the frames in a folder."""
    return _size_bytes(signature(path))


def sample_of(path: Path) -> str:
    """Return a key made of a file's size and of its start, middle and end, which is quick to read.

    Files with different samples differ. Those with the same are copies, unless one has been edited
    in place, so a sample tells what to expect of a file and never stands in for its SHA-256.
    """
    size_bytes, digest = content_bytes(path), hashlib.sha256()
    if frames := frames_in(path):
        count = len(frames.names)
        for index in (0, count // 2, count - 1):
            digest.update(_frame_block(frames, index))
    else:
        with path.open("rb") as file:
            for offset_bytes in (0, size_bytes // 2, max(size_bytes - _SAMPLE_BLOCK_BYTES, 0)):
                file.seek(offset_bytes)
                digest.update(file.read(_SAMPLE_BLOCK_BYTES))
    return f"{size_bytes}:{digest.hexdigest()[:32]}"


def _blocks(path: Path) -> Iterator[bytes]:
    """Yield all that a file's or a frame folder's SHA-256 is made of."""
    if frames := frames_in(path):
        yield from (_frame_block(frames, index) for index in range(len(frames.names)))
        return
    with path.open("rb") as file:
        while block := file.read(2**22):
            yield block


def _frame_block(frames: FrameSequence, index: int) -> bytes:
    """Return a frame with its place in time, and so without anything else that its name says."""
    content = frames.read(index)
    place = frames.numbers[index] - frames.numbers[0] if frames.numbers else index
    return f"frame {place} of {len(content)} bytes:".encode() + content


def _size_bytes(signature_or_sample: str) -> int:
    return int(signature_or_sample.partition(":")[0])


class _Memo(Record):
    sha256_by_signature: dict[str, str] = Field(default_factory=dict)
    sha256_by_sample: dict[str, str] = Field(default_factory=dict)  # absent in format version 1
    sound: set[str] = Field(default_factory=set)  # cache files that were read without a fault


class Digests:
    """A cache of files' SHA-256 and of which cache files are sound, by the files' signatures.

    Each process saves what it learns in a separate file. Losing one only costs time.
    """

    def __init__(self, folder: Path) -> None:
        self._path = folder / f"{uuid.uuid4().hex}.json"
        self._known, self._new, self._lock = _Memo(), _Memo(), threading.Lock()
        self._memo_paths = [
            path for path in folder.glob("*.json") if _MEMO_NAME.fullmatch(path.name)
        ]
        for path in self._memo_paths:
            with suppress(InputError, FileNotFoundError):
                memo = _Memo.load(path)
                self._known.sha256_by_signature |= memo.sha256_by_signature
                self._known.sha256_by_sample |= memo.sha256_by_sample
                self._known.sound |= memo.sound
        self._saved_at, self._has_unsaved = time.monotonic(), False
        self._sizes_bytes = set(map(_size_bytes, self._known.sha256_by_signature))
        sampled = set(self._known.sha256_by_sample.values())
        self._unsampled_sizes_bytes = {
            _size_bytes(key)
            for key, sha256 in self._known.sha256_by_signature.items()
            if sha256 not in sampled
        }

    @property
    def known_sha256s(self) -> set[str]:
        """The digests of all the files that have been read."""
        with self._lock:
            return set(self._known.sha256_by_signature.values())

    def may_know(self, path: Path) -> bool:
        """Say whether a file of this size has been seen before, under any name."""
        return content_bytes(path) in self._sizes_bytes

    def lacks_sample_for(self, path: Path) -> bool:
        """Say whether a file of this size was seen before samples were kept."""
        return content_bytes(path) in self._unsampled_sizes_bytes

    def recall_sample(self, sample: str) -> str | None:
        """Return the SHA-256 of a file that had this sample, if one has been read."""
        return self._known.sha256_by_sample.get(sample)

    def recall(self, path: Path) -> str | None:
        """Return a file's SHA-256 if it is known, without reading the file."""
        return self._known.sha256_by_signature.get(signature(path))

    def sha256(self, path: Path, check: Callable[[], None] = lambda: None) -> str:
        """Return a file's SHA-256. `check` is called between blocks, and may raise to stop."""
        key = signature(path)
        if key not in self._known.sha256_by_signature:
            sample, digest = sample_of(path), hashlib.sha256()
            for block in _blocks(path):
                check()
                digest.update(block)
            with self._lock:
                for memo in (self._known, self._new):
                    memo.sha256_by_signature[key] = digest.hexdigest()
                    memo.sha256_by_sample[sample] = digest.hexdigest()
            self._save_now_and_then()
        return self._known.sha256_by_signature[key]

    def is_sound(self, path: Path, verify: Callable[[], bool]) -> bool:
        """Say whether a file exists and passes `verify`, which is not called again once it has."""
        try:
            key = signature(path)
        except FileNotFoundError:
            return False
        if key not in self._known.sound and verify():
            with self._lock:
                for memo in (self._known, self._new):
                    memo.sound.add(key)
            self._save_now_and_then()
        return key in self._known.sound

    def _save_now_and_then(self) -> None:
        self._has_unsaved = True
        if time.monotonic() - self._saved_at > _SAVE_INTERVAL_SECONDS:
            self.save()

    def save(self) -> None:
        """Save what this process has learnt and, if there are many files, merge them into one.

        Where that fails, as in a read-only workspace, the next command only has to learn it again.
        """
        with self._lock, suppress(OSError):
            self._saved_at = time.monotonic()  # A failure is not tried again at once either.
            if self._has_unsaved and len(self._memo_paths) > _MOST_FILES:
                self._new = self._known
                self._new.save(self._path)
                while self._memo_paths:
                    self._memo_paths.pop().unlink(missing_ok=True)
            elif self._has_unsaved:
                self._new.save(self._path)
            self._has_unsaved = False
