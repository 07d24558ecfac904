"""The folders that keep a section's parts apart from the others, until its start is confirmed.

    VIDEO-RECIPE.parts/            a stream's or the flow's parts, all of which are right
        sections/ROW-KEY/          the parts of the section that starts at this row
            record.json.gz         where that section guessed its start, in the first stream only
        sections/KEY.closed        no more sections are to be begun

The key stands for the streams that are extracted together.
"""

import gzip
import shutil
import zlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from pipeline.storage.files import SECTIONS_FOLDER, replacing

_RECORD_NAME = "record.json.gz"  # compressed for the sake of gzip's checksum


def section_folder(parts_folder: Path, section_name: str) -> Path:
    """Return where a section keeps its parts. With no name, it is the parts folder itself."""
    return parts_folder / SECTIONS_FOLDER / section_name if section_name else parts_folder


def remove_sections(parts_folder: Path, key: str = "*") -> None:
    """Remove the sections with a key, by default all, and the folders that this leaves empty."""
    for folder in list((parts_folder / SECTIONS_FOLDER).glob(f"*-{key}")):
        shutil.rmtree(folder, ignore_errors=True)
    with suppress(OSError):
        (parts_folder / SECTIONS_FOLDER).rmdir()
    with suppress(OSError):
        parts_folder.rmdir()


class SectionFolders:
    """These are the section folders of one video. A section is known by its first row.

    Args:
        parts_folders: Those of the video's unfinished streams, and of their flow.
    """

    def __init__(self, parts_folders: Sequence[Path]) -> None:
        self._parts_folders = parts_folders
        names = " ".join(folder.name for folder in parts_folders)
        self._key = f"{zlib.crc32(names.encode()):08x}"
        self._folder = parts_folders[0] / SECTIONS_FOLDER
        self._closed_mark = self._folder / f"{self._key}.closed"

    def name(self, first_row: int) -> str:
        """Return the name of a section's folders."""
        return f"{first_row}-{self._key}"

    def first_rows(self) -> list[int]:
        """List the sections that have been begun, and neither adopted nor dropped, in order."""
        try:
            names = [path.name.partition("-") for path in self._folder.iterdir()]
        except FileNotFoundError:
            return []
        return sorted(int(row) for row, _, key in names if key == self._key and row.isdecimal())

    def begin(self, first_row: int) -> None:
        """Mark a row as the start of a section, unless it is one already."""
        (self._folder / self.name(first_row)).mkdir(parents=True, exist_ok=True)

    @property
    def is_closed(self) -> bool:
        """Whether the video has shown that it should not be split any further."""
        return self._closed_mark.exists()

    def close(self) -> None:
        """Note that the video should not be split any further."""
        self._folder.mkdir(parents=True, exist_ok=True)
        self._closed_mark.touch()

    def record(self, first_row: int) -> bytes | None:
        """Return a section's record, or None if it is missing or damaged."""
        try:
            return gzip.decompress(self._record_path(first_row).read_bytes()) or None
        except (FileNotFoundError, gzip.BadGzipFile, EOFError, zlib.error):
            return None

    def save_record(self, first_row: int, record: bytes) -> None:
        """Write a section's record, whole or not at all."""
        with replacing(self._record_path(first_row)) as file:
            file.write(gzip.compress(record))

    def adopt(self, first_row: int) -> None:
        """Move a confirmed section's parts to the others. After a kill, this can be repeated."""
        for parts_folder in self._parts_folders:
            for part in list(section_folder(parts_folder, self.name(first_row)).glob("[!.]*")):
                if part.name != _RECORD_NAME:
                    with suppress(FileNotFoundError):
                        part.replace(parts_folder / part.name)
        self.drop(first_row)

    def drop(self, first_row: int) -> None:
        """Remove a section, and last of all the folder that marks it."""
        for parts_folder in reversed(self._parts_folders):
            shutil.rmtree(section_folder(parts_folder, self.name(first_row)), ignore_errors=True)

    def remove(self) -> None:
        """Remove a finished video's sections. Another stride's, which share its flow, stay."""
        for parts_folder in self._parts_folders:
            remove_sections(parts_folder, self._key)

    def _record_path(self, first_row: int) -> Path:
        return self._folder / self.name(first_row) / _RECORD_NAME
