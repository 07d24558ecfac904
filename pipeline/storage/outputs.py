"""Keeps a record of the files that we write among a user's, so that none of theirs is lost.

We replace or remove a file only if the record shows that we wrote it and that it is unchanged.
The record is a hidden file in the output's folder, so it moves with the folder. It has one JSON
document on each line, and grows by a line for each file, so an interrupted command loses nothing.
A record that is lost or damaged errs on the safe side: its files count as the user's.
"""

import hashlib
import itertools
import logging
import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, Literal
from urllib.parse import quote, unquote_to_bytes

from pydantic import ConfigDict, ValidationError

from pipeline.storage.files import Record, check_version, replacing, scratch_path, write_text

logger = logging.getLogger(__name__)

RECORD_NAME = ".untrimmed-outputs"

# A file is "edited" if it has changed since we wrote it, and "unknown" if it is not on record.
FileState = Literal["absent", "unchanged", "edited", "unknown"]


class _Entry(Record):
    """One file as we wrote it. The entry of the folder itself, ".", names an unfinished job."""

    model_config = ConfigDict(extra="ignore")  # so that a later version's is known by its number

    path: str  # below the record's folder; percent-encoded, since a path need not be text
    size_bytes: int = 0
    sha256: str = ""  # of the content or, for a symbolic link, of its target's path
    made_from: str = ""


def content_sha256(path: Path) -> str:
    """Return the digest of a file's content. A symbolic link's content is where it points."""
    if path.is_symlink():
        return hashlib.sha256(b"link to " + os.fsencode(path.readlink())).hexdigest()
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def kept_path(path: Path, with_extension: bool = True) -> Path:
    """Return a free name beside `found.csv`: `found.kept-1.csv`, or else `found.csv.kept-1`."""
    stem, suffix = (path.stem, path.suffix) if with_extension else (path.name, "")
    names = (path.with_name(f"{stem}.kept-{number}{suffix}") for number in itertools.count(1))
    return next(name for name in names if not os.path.lexists(name))


def written_files(folder: Path) -> set[Path]:
    """Return the files in or below a folder that its record lists, and that still have their size.

    This reads no file but the record, and costs one system call for a folder that has none.
    """
    return Outputs(folder).of_recorded_size()


def flow_outputs(folder: Path) -> "Outputs":
    """Return the record of a folder of flow's JPEGs. It lies outside, as other tools list them."""
    return Outputs(folder.parent, record_name=f".{folder.name}{RECORD_NAME}")


def is_flow_output(image: Path) -> bool:
    """Say whether `pipeline flow` wrote this image."""
    return image.name.startswith("img_") and flow_outputs(image.parent).state(image) != "unknown"


class Outputs:
    """The files that we have written in or below one folder. Opening it writes nothing.

    Args:
        folder: Where the record lies.
        record_name: The name of the record's file.
        kept_files_open: Whether a file that is set aside keeps its extension, and so still opens.
    """

    def __init__(
        self, folder: Path, *, record_name: str = RECORD_NAME, kept_files_open: bool = True
    ) -> None:
        self.folder = folder
        self._record_path = folder / record_name
        self._kept_files_open = kept_files_open
        self._job_to_record = ""
        # A file is recorded before it is renamed into place, so it may match an earlier entry.
        self._entries: defaultdict[Path, list[_Entry]] = defaultdict(list)
        try:
            lines = self._record_path.read_bytes().splitlines()
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            lines = []
        for line in lines:
            with suppress(ValidationError):  # a line that a crash cut short
                entry = _Entry.model_validate_json(line)
                check_version(entry.format_version, self._record_path)
                relative = Path(os.fsdecode(unquote_to_bytes(entry.path)))
                if not relative.is_absolute() and ".." not in relative.parts:
                    self._entries[folder / relative].append(entry)

    def state(self, path: Path) -> FileState:
        """Say whether a file is ours to replace. This reads the file if it is on record."""
        if not os.path.lexists(path):
            return "absent"
        if path not in self._entries:
            return "unknown"
        return "unchanged" if self._matching_entry(path) else "edited"

    def made_from(self, path: Path) -> str | None:
        """Return what a file was made from, as its writer put it, if the file is unchanged."""
        entry = self._matching_entry(path)
        return entry.made_from if entry else None

    def recorded(self, made_from_prefix: str = "") -> list[Path]:
        """Return the files on record, whether or not they are still there."""
        return [
            path
            for path, entries in self._entries.items()
            if path != self.folder and entries[-1].made_from.startswith(made_from_prefix)
        ]

    def of_recorded_size(self) -> set[Path]:
        """Return the files on record that are there with the size that we gave them."""
        paths = set()
        for path in self.recorded():
            with suppress(OSError):
                size_bytes = _size_bytes(path)
                if any(entry.size_bytes == size_bytes for entry in self._entries[path]):
                    paths.add(path)
        return paths

    @contextmanager
    def placing(self, path: Path, made_from: str = "") -> Iterator[Path]:
        """Give a hidden path to write to, and move what is written there to `path`."""
        if self._job_to_record:
            self.leave_unfinished(self._job_to_record)
        scratch = scratch_path(path)
        try:
            yield scratch
            self.move_in(scratch, path, made_from)
        finally:
            scratch.unlink(missing_ok=True)

    @contextmanager
    def writing(self, path: Path, made_from: str = "") -> Iterator[BinaryIO]:
        """Open a file that appears whole or not at all. See `move_in` for one that is there."""
        with self.placing(path, made_from) as scratch, replacing(scratch) as file:
            yield file

    def write_text(self, path: Path, text: str) -> None:
        """Write a file in UTF-8, and record it."""
        with self.writing(path) as file:
            file.write(text.encode())

    def write_link(self, path: Path, target: Path, made_from: str = "") -> None:
        """Make `path` a symbolic link to `target`, and record it."""
        with self.placing(path, made_from) as scratch:
            scratch.symlink_to(target)

    def move_in(self, finished: Path, path: Path, made_from: str = "") -> None:
        """Rename a finished file to `path`, and record it.

        A different file there that is not ours, or was edited, is kept under another name.
        """
        sha256 = content_sha256(finished)
        if self.would_lose(path, sha256):
            self.set_aside(path)
        self._append(path, _size_bytes(finished), sha256, made_from)
        finished.replace(path)

    def announce(self, finished: Path, path: Path) -> None:
        """Record a finished file that the caller is about to move to `path`, where none is."""
        self._append(path, _size_bytes(finished), content_sha256(finished), "")

    def would_lose(self, path: Path, new_sha256: str) -> bool:
        """Say whether replacing a file by one with this digest would lose something of a user's."""
        if self.state(path) in ("absent", "unchanged"):
            return False
        return not _is_file_or_link(path) or content_sha256(path) != new_sha256

    def set_aside(self, path: Path) -> Path:
        """Give a file of the user's a free name beside it, say so, and return that name."""
        reason = "has been edited" if path in self._entries else "is not on record as ours"
        kept = path.rename(kept_path(path, self._kept_files_open))
        logger.warning(f"{path} {reason}, so it is kept as {kept.name}")
        return kept

    def remove(self, path: Path) -> bool:
        """Remove a file if it is ours and unchanged. Return whether it is gone."""
        if self.state(path) in ("edited", "unknown"):
            return False
        path.unlink(missing_ok=True)
        self._entries.pop(path, None)
        return True

    @property
    def unfinished_job(self) -> str:
        """The name of the job that was left unfinished in this folder; empty if there is none."""
        entries = self._entries.get(self.folder)
        return entries[-1].made_from if entries else ""

    def leave_unfinished(self, job_name: str) -> None:
        """Record that a job has more to do in this folder."""
        self._append(self.folder, 0, "", job_name)

    @contextmanager
    def job(self, name: str) -> Iterator[None]:
        """Mark the folder as unfinished from the first file written until the block ends."""
        self._job_to_record = name
        yield
        self._job_to_record = ""
        # Shorten the record. Read it again first, as another command may have added to it.
        latest = Outputs(self.folder, record_name=self._record_path.name)
        entries = [latest._entries[path][-1] for path in latest.recorded() if os.path.lexists(path)]
        write_text(self._record_path, "".join(map(_as_line, entries)))
        self._entries.pop(self.folder, None)

    def _matching_entry(self, path: Path) -> _Entry | None:
        if path not in self._entries or not _is_file_or_link(path):
            return None
        sha256 = content_sha256(path)
        latest_first = reversed(self._entries[path])
        return next((entry for entry in latest_first if entry.sha256 == sha256), None)

    def _append(self, path: Path, size_bytes: int, sha256: str, made_from: str) -> None:
        relative = quote(os.fsencode(path.relative_to(self.folder).as_posix()), safe="/ ")
        entry = _Entry(path=relative, size_bytes=size_bytes, sha256=sha256, made_from=made_from)
        if self._entries[path][-1:] != [entry]:
            self.folder.mkdir(parents=True, exist_ok=True)
            with self._record_path.open("a", encoding="utf-8") as file:
                file.write(_as_line(entry))
            self._entries[path].append(entry)


def _size_bytes(path: Path) -> int:
    return 0 if path.is_symlink() else path.stat().st_size


def _is_file_or_link(path: Path) -> bool:
    return path.is_symlink() or path.is_file()


def _as_line(entry: _Entry) -> str:
    """Write an entry after a line break, which also ends any line that a crash cut short."""
    return "\n" + entry.model_dump_json()
