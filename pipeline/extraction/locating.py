"""Finds the very files that results are about, by their content, wherever they have moved."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pipeline.extraction.sources import identify_all, look_at, videos_in
from pipeline.storage.workspace import Workspace


def relative_text(path: Path, folder: Path) -> str:
    """Return the path from a folder, to be stored there, so that both can move together.

    A path need not be text. One that is not is still found by its file's size and content.
    """
    with suppress(ValueError):  # on another drive, where it stays absolute
        path = Path(os.path.relpath(path, folder))
    return os.fsencode(path.as_posix()).decode(errors="replace")


def absolute_text(path: Path) -> str:
    return os.fsencode(os.path.normpath(path.absolute())).decode(errors="replace")


def size_of(path: Path) -> int | None:
    """Return a file's size in bytes, or None if it is out of reach."""
    try:
        return path.stat().st_size
    except OSError:
        return None


@dataclass(frozen=True)
class KnownVideo:
    """A video's content, and the places where its file is likely to be."""

    sha256: str
    size_bytes: int | None
    moved_path: Path | None  # where it is if it has moved together with the record
    original_path: Path

    @classmethod
    def from_record(
        cls, sha256: str, size_bytes: int | None, path: Path | str, folder: Path, saved_in: str
    ) -> Self:
        """Make one from a record that now lies in `folder`, and was first saved in `saved_in`."""
        moved_path = Path(os.path.normpath(folder.absolute() / path))
        original_path = Path(os.path.normpath(Path(saved_in, path)))
        return cls(
            sha256, size_bytes, None if Path(path).is_absolute() else moved_path, original_path
        )


@dataclass(frozen=True)
class Locations:
    """Both are by video name. A video that is in neither is out of reach."""

    paths: dict[str, Path]
    changed: dict[str, Path]  # files with other content, where the video should have been


def workspace_videos(workspace: Workspace) -> dict[str, Path]:
    """Return the files in the workspace's videos folder by name, or none if it is gone."""
    folder = workspace.choices.videos_folder
    return videos_in(folder) if folder and folder.exists() else {}


def locate(
    videos: Mapping[str, KnownVideo], workspace: Workspace, given: Mapping[str, Path] | None = None
) -> Locations:
    """Find a file with each video's content. `given` are the files that the user pointed to.

    Only files of the right size are read, and the workspace remembers their digests.
    """
    if not videos:
        return Locations({}, {})
    given, followed = given or {}, workspace_videos(workspace)
    by_sha256 = {
        sha256: followed[name]
        for name, sha256 in workspace.sha256_by_name.items()
        if name in followed
    }
    likely = {
        name: [given.get(name), video.moved_path, by_sha256.get(video.sha256), video.original_path]
        for name, video in videos.items()
    }
    paths = _first_matches(videos, likely, workspace)
    if lost := {name: video for name, video in videos.items() if name not in paths}:
        folders = {path.parent for name in lost for path in likely[name] if path}
        by_size = defaultdict(list)
        for path in dict.fromkeys([*given.values(), *followed.values(), *_files_in(folders)]):
            by_size[size_of(path)].append(path)
        others = {
            name: [followed.get(name), *(by_size[video.size_bytes] if video.size_bytes else ())]
            for name, video in lost.items()
        }
        paths |= _first_matches(lost, others, workspace)
    if workspace.path.exists():
        with suppress(OSError):  # the workspace may be read-only
            workspace.digests.save()
    changed = {}
    for name, video in videos.items():
        expected = (given.get(name), video.moved_path, video.original_path)
        if name not in paths and (there := [path for path in expected if path and size_of(path)]):
            changed[name] = there[0]
    return Locations(paths, changed)


def _files_in(folders: Iterable[Path]) -> Iterator[Path]:
    for folder in sorted(folders):
        with suppress(OSError):
            yield from sorted(folder.iterdir())


def _first_matches(
    videos: Mapping[str, KnownVideo],
    candidates: Mapping[str, Iterable[Path | None]],
    workspace: Workspace,
) -> dict[str, Path]:
    """Try each video's candidates in turn, reading those of several videos at once."""

    def of_the_right_size(name: str) -> Iterator[Path]:
        for path in filter(None, candidates[name]):
            if (size_bytes := size_of(path)) and videos[name].size_bytes in (None, size_bytes):
                yield path

    untried, paths = {name: of_the_right_size(name) for name in videos}, {}
    while trials := {name: path for name in untried if (path := next(untried[name], None))}:
        sources = [look_at(name, path, workspace.digests) for name, path in trials.items()]
        for source in identify_all(sources, workspace.digests):
            if source.sha256 == videos[source.name].sha256:
                paths[source.name] = source.path
        untried = {name: untried[name] for name in trials if name not in paths}
    return paths
