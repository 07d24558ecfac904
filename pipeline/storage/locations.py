"""Finds the files that a workspace refers to, after it or its project was moved or copied.

A stored path is absolute, and is saved with its origin: where the workspace was at that time. So
each path has two possible places, the one that it had and the same one relative to the workspace.
The project is the folder that holds the workspace. What lay within it is taken to have moved with
it; anything else stays where it was, unless its content is found at the new place.
"""

import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path, PurePosixPath

from pydantic import BaseModel, ConfigDict, Field

from pipeline.storage.digests import Digests, content_bytes
from pipeline.storage.files import Record
from pipeline.storage.frame_folders import frames_in

CHOICES_FILE = "workspace.json"

# Says whether a file or folder holds what the workspace knows, and at least this share of it.
Recogniser = Callable[[Path, float], bool]

_ANY_SHARE = 0.0
_CONVINCING_SHARE = 0.5  # a few samples in the project do not stand for a disk that is unplugged
_MOST_VIDEOS_READ = 3
_MOST_TEXT_BYTES = 2**24


class Origin(BaseModel):
    """Where the workspace was, and where a path led, when that path was saved."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    workspace: Path
    link_target: Path | None = None  # where the path led, if it went through a symbolic link


class RecordWithPaths(Record):
    """A record that refers to other files. Format version 1 saved no origins."""

    origins: dict[Path, Origin] = Field(default_factory=dict)


def real_path(path: Path) -> Path:
    """Resolve a path's symbolic links. Unlike `Path.resolve`, this accepts a loop of them."""
    return Path(os.path.realpath(path))


def relative_text(path: Path, folder: Path) -> str:
    """Return the path from a folder as text to store there, so that both can move together.

    Bytes that are not text are replaced. Such a file is still found by its size and content.
    """
    with suppress(ValueError):  # on another drive, where it stays absolute
        path = Path(os.path.relpath(path, folder))
    return os.fsencode(path.as_posix()).decode(errors="replace")


def _exists(path: Path) -> bool:
    """Say whether a path exists. Another user's home, which cannot be looked into, does not."""
    return os.access(path, os.F_OK)


class Locator:
    """Translates between the paths that one workspace stores and where those files are now."""

    def __init__(self, workspace: Path) -> None:
        absolute = workspace.absolute()
        # A workspace that is a link to a larger disk belongs to the project that holds the link.
        is_link = absolute.is_symlink()
        self._workspace = (
            real_path(absolute.parent) / absolute.name if is_link else real_path(absolute)
        )
        self._place_by_path: dict[tuple[Path, Origin | None], Path] = {}
        # Paths that may yet turn up in this project keep the origin that they were saved with.
        self._unsettled: dict[Path, Origin | None] = {}
        self.remarks: dict[Path, str] = {}  # what to tell a user who relies on each path

    def remember(self, path: Path) -> Path:
        """Return the absolute form in which to store a path that the user has just given.

        Links within the project are kept, since they move with it and may be pointed elsewhere.
        """
        stored = real_path(path)
        for folder in reversed(path.absolute().parents):
            rest = path.absolute().relative_to(folder)
            if real_path(folder).is_relative_to(self._workspace.parent) and ".." not in rest.parts:
                stored = real_path(folder) / rest
                break
        self._unsettled.pop(stored, None)
        self.remarks.pop(stored, None)
        return stored

    def origins(self, paths: Iterable[Path]) -> dict[Path, Origin]:
        """Return the origins to save with these paths."""
        origins = {}
        for path in sorted(paths):
            target = real_path(path)
            here = Origin(workspace=self._workspace, link_target=None if target == path else target)
            if origin := self._unsettled.get(path, here):
                origins[path] = origin
        return origins

    def find(self, path: Path, origin: Origin | None, recognise: Recogniser) -> Path:
        """Return where a stored path is now. One that is nowhere to be found stays as it was.

        Args:
            path: The path as it was stored.
            origin: What was stored with it, or None in format version 1.
            recognise: Tells by a place's content whether it is what the path referred to.
        """
        if (path, origin) not in self._place_by_path:
            if origin is None:
                place = self._search(path, recognise)
            else:
                place = self._follow(path, origin, recognise)
            if not _exists(place):
                self._unsettled[place] = origin
            self._place_by_path[path, origin] = place
        return self._place_by_path[path, origin]

    def original_project(self, paths: Iterable[Path]) -> Path | None:
        """Return the other project that holds one of these files, if this one has it too."""
        for folder, name in {path.parent: path.name for path in paths}.items():
            for project in (folder, *folder.parents):
                counterpart = self._workspace.parent / folder.relative_to(project) / name
                if (
                    _exists(counterpart)
                    and self._is_another_workspace(project / self._workspace.name)
                    and real_path(counterpart) != real_path(folder / name)
                ):
                    return project
        return None

    def _follow(self, path: Path, origin: Origin, recognise: Recogniser) -> Path:
        """Choose between the path's old place and its place relative to the workspace."""
        route = os.path.relpath(path, origin.workspace)
        moved = Path(os.path.normpath(self._workspace / route))
        if path.is_relative_to(origin.workspace) and _exists(moved):
            return moved
        old = path
        if origin.link_target and not _exists(path) and _exists(origin.link_target):
            old = origin.link_target
        if moved == path:
            return old

        was_in_project = path.is_relative_to(origin.workspace.parent)
        is_copy = self._is_another_workspace(origin.workspace)
        if _exists(moved):
            # The folders above a workspace are there wherever it is put, and so prove nothing.
            is_evidence = was_in_project and not self._workspace.is_relative_to(moved)
            if is_evidence and (is_copy or not _exists(path)):
                return moved
            if recognise(moved, _ANY_SHARE if was_in_project else _CONVINCING_SHARE):
                return moved
        elif moved.is_symlink() and not _exists(old):
            return moved  # the link came along, and its disk is not mounted
        if is_copy and old == path and (was_in_project or _exists(moved)):
            self._stay_with_the_original(path, origin)
        return old

    def _search(self, path: Path, recognise: Recogniser) -> Path:
        """Find a path that has no origin by its content, in the folders above the workspace."""
        is_gone, is_copy = not _exists(path), False
        for candidate, old_workspace in self._candidates(path):
            if real_path(candidate) == real_path(path):
                break
            has_original = self._is_another_workspace(old_workspace)
            if not (is_gone or has_original) or not _exists(candidate):
                continue
            if recognise(candidate, _ANY_SHARE if has_original else _CONVINCING_SHARE):
                return candidate
            is_copy |= has_original and not self._workspace.is_relative_to(candidate)
        if is_copy and not is_gone:
            self._stay_with_the_original(path, None)
        return path

    def _candidates(self, path: Path) -> Iterator[tuple[Path, Path]]:
        """Yield each place that a path may have moved to, with where the workspace then was."""
        for project in (self._workspace, *self._workspace.parents):
            for old_project in (*path.parents, path):
                yield (
                    project / path.relative_to(old_project),
                    old_project / self._workspace.relative_to(project),
                )

    def _is_another_workspace(self, folder: Path) -> bool:
        return _exists(folder / CHOICES_FILE) and real_path(folder) != real_path(self._workspace)

    def _stay_with_the_original(self, path: Path, origin: Origin | None) -> None:
        self._unsettled[path] = origin
        self.remarks[path] = f"This workspace is a copy, and still uses the original's {path}"


def holds_videos(
    place: Path, least_share: float, sha256_by_name: Mapping[str, str | None], digests: Digests
) -> bool:
    """Say whether a folder has enough of the videos by name, and one of them by content.

    A list of videos is recognised by the names in it.
    """
    with suppress(OSError):
        if place.is_file():
            return _mentions(place, sha256_by_name, least_share)
        known = {place / name: sha256 for name, sha256 in sha256_by_name.items() if sha256}
        present = [path for path in known if path.is_file() or frames_in(path)]
        if len(present) >= least_share * len(known):
            present.sort(key=lambda path: (not digests.may_know(path), content_bytes(path)))
            return any(digests.sha256(path) == known[path] for path in present[:_MOST_VIDEOS_READ])
    return False


def holds_weights(place: Path, sha256s: Collection[str], digests: Digests) -> bool:
    """Say whether a file is one of these weights files."""
    with suppress(OSError):
        return place.is_file() and digests.sha256(place) in sha256s
    return False


def holds_imported(place: Path, least_share: float, videos: Collection[str], labels: str) -> bool:
    """Say whether a folder has files named after imported videos, or labels that name them.

    `labels` is the name of the set's labels, which in some layouts are a folder.
    """
    with suppress(OSError):
        if place.is_file() or (place / labels).is_dir():
            return True
        if (place / labels).is_file() and _mentions(place / labels, videos, least_share):
            return True
        folders = {PurePosixPath(video).parent for video in videos}
        stems = {
            re.sub(r"[-_.](rgb|flow)$", "", path.stem, flags=re.IGNORECASE)
            for folder in folders
            for pattern in ("*.*", "[rR][gG][bB]/*.*")
            for path in (place / folder).glob(pattern)
        }
        count = sum(PurePosixPath(video).name in stems for video in videos)
        return count >= max(1, least_share * len(videos))
    return False


def _mentions(text_file: Path, videos: Collection[str], least_share: float) -> bool:
    """Say whether a text file names enough of the videos, with or without their extensions."""
    with text_file.open("rb") as file:
        text = os.fsdecode(file.read(_MOST_TEXT_BYTES).replace(b"\0", b""))  # UTF-16 has zeros
    words = {word.strip() for word in re.split(r'[\r\n\t,;"/\\]', text)}
    words |= {word.rpartition(".")[0] for word in words}
    count = sum(PurePosixPath(video).name in words for video in videos)
    return count >= max(1, least_share * len(videos))
