"""Turns whatever a user gives as `videos` into a folder, a text file or a list of paths."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pydantic import ConfigDict

from pipeline.core.errors import InputError
from pipeline.storage.locations import Locator, RecordWithPaths, real_path, relative_text

LISTS_FOLDER = "video-lists"  # within a workspace


class _StoredList(RecordWithPaths):
    """A workspace keeps this record of a list that it follows."""

    model_config = ConfigDict(ser_json_bytes="hex", val_json_bytes="hex")

    folder: Path
    paths: list[str]  # below the folder
    undecodable_paths: list[bytes]  # A file's name need not be text.


@dataclass(frozen=True)
class ListedVideos:
    """These videos were given as a list of paths, or as the path of one video.

    Attributes:
        folder: The folder below which their names start, and which has their default labels.
        paths: The absolute paths of videos, and of folders of videos, in that folder.
        are_followed: Whether they are all among the videos that the workspace follows.
    """

    folder: Path
    paths: tuple[Path, ...]
    are_followed: bool = False

    def __iter__(self) -> Iterator[Path]:
        return iter(self.paths)

    def __str__(self) -> str:
        if len(self.paths) == 1:
            return str(self.paths[0])
        return f"{len(self.paths):,} paths in {self.folder}"

    def place_in(self, workspace: Path) -> Path:
        """Return the file in which a workspace keeps this list, if it ever follows it."""
        lines = [relative_text(real_path(self.folder), real_path(workspace))]
        lines += [path.relative_to(self.folder).as_posix() for path in self.paths]
        key = hashlib.sha256(os.fsencode("\0".join(lines))).hexdigest()[:16]
        return workspace / LISTS_FOLDER / f"{key}.json"

    def save(self, workspace: Path) -> None:
        """Keep the list in a workspace, so that later commands find its videos."""
        locator = Locator(workspace)
        folder = locator.remember(self.folder)
        paths = [path.relative_to(self.folder).as_posix() for path in self.paths]
        _StoredList(
            folder=folder,
            origins=locator.origins([folder]),
            paths=[path for path in paths if path.isprintable()],
            undecodable_paths=[os.fsencode(path) for path in paths if not path.isprintable()],
        ).save(self.place_in(workspace))

    @classmethod
    def load(cls, place: Path) -> Self | None:
        """Read a list that a workspace has kept, or return None if `place` is something else."""
        if place.parent.name != LISTS_FOLDER or place.suffix != ".json" or not place.is_file():
            return None
        stored = _StoredList.parse(place.read_bytes(), place)
        paths = sorted([*stored.paths, *map(os.fsdecode, stored.undecodable_paths)])

        def holds_them(folder: Path, least_share: float) -> bool:
            count = sum(os.access(folder / path, os.F_OK) for path in paths)
            return count >= max(1, least_share * len(paths))

        origin = stored.origins.get(stored.folder)
        folder = Locator(place.parents[1]).find(stored.folder, origin, holds_them)
        return cls(folder, tuple(folder / path for path in paths))


# A folder of videos, a text file that lists them, or their paths.
VideoSource = Path | ListedVideos


def as_paths(videos: object) -> list[Path]:
    """Read an iterable of paths once, and return them absolute, sorted and without repeats.

    Raises:
        InputError: If it is empty, or holds anything but paths.
    """
    if isinstance(videos, bytes) or not isinstance(videos, Iterable):
        raise InputError(f"videos takes a path or a list of paths, not {type(videos).__name__}")
    paths = set()
    for path in videos:
        if not isinstance(path, str | os.PathLike) or not os.fspath(path):
            raise InputError(f"videos takes a list of paths, and {path!r:.60} is no path")
        paths.add(absolute_path(Path(os.fsdecode(path)), Path.cwd()))
    if not paths:
        raise InputError(
            "videos is an empty list; check the pattern that made it, and that a generator "
            "has not been used up"
        )
    return sorted(paths)


def absolute_path(path: Path, folder: Path) -> Path:
    """Return where a path in a list leads from a folder. A link keeps its own name."""
    # Path.expanduser would raise for a file whose name merely starts with a tilde.
    return Path(os.path.normpath(folder / os.path.expanduser(path)))  # noqa: PTH111


def folder_of(source: VideoSource) -> Path:
    """Return the folder that goes with some videos, which is where their default labels are."""
    listed = source if isinstance(source, ListedVideos) else ListedVideos.load(source)
    if listed is not None:
        # One folder of frames may have its labels within it, as any other folder does.
        has_own_labels = len(listed.paths) == 1 and any(listed.paths[0].glob("labels.*"))
        return listed.paths[0] if has_own_labels else listed.folder
    assert isinstance(source, Path)
    return source.parent if source.is_file() else source


def described(source: VideoSource) -> str:
    """Return the words by which a message refers to some videos."""
    return str((ListedVideos.load(source) if isinstance(source, Path) else None) or source)
