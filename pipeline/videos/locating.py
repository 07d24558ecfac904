"""Finds the very files that results are about, by their content, wherever they have moved."""

import logging
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from operator import attrgetter
from pathlib import Path
from typing import Self

from pipeline.core.wording import counted, named
from pipeline.storage.workspace import Workspace
from pipeline.videos.files import identify_videos, size_of, stat_video
from pipeline.videos.finding import require_videos, scan_videos
from pipeline.videos.frame_rates import having_a_rate
from pipeline.videos.given import VideoSource
from pipeline.videos.names import VideoNames

logger = logging.getLogger(__name__)


def absolute_text(path: Path) -> str:
    """Return the absolute path as text to store. Bytes that are not text are replaced."""
    return os.fsencode(os.path.normpath(path.absolute())).decode(errors="replace")


@dataclass(frozen=True)
class KnownVideo:
    """This is what a stored record says of a video: its content, and where it is likely to be.

    Attributes:
        sha256: The digest of the file's content.
        size_bytes: The file's size, if it was recorded.
        moved_path: Where the file is if it has moved together with the record; None if the record
            gives an absolute path.
        original_path: Where the file was when the record was saved.
    """

    sha256: str
    size_bytes: int | None
    moved_path: Path | None
    original_path: Path

    @classmethod
    def from_record(
        cls, sha256: str, size_bytes: int | None, path: Path | str, folder: Path, saved_in: str
    ) -> Self:
        """Make one from a record that now lies in `folder`, and was first saved in `saved_in`."""
        moved_path = None
        if not Path(path).is_absolute():
            moved_path = Path(os.path.normpath(folder.absolute() / path))
        original_path = Path(os.path.normpath(Path(saved_in, path)))
        return cls(sha256, size_bytes, moved_path, original_path)


@dataclass(frozen=True)
class Locations:
    """This says where videos were found, by name. A video in neither mapping is out of reach.

    Attributes:
        paths: A file with the video's content.
        changed: A file with other content, where the video should have been.
    """

    paths: dict[str, Path]
    changed: dict[str, Path]


def videos_at_hand(
    videos: VideoSource | None, workspace: Workspace, source_fps: Fraction | None = None
) -> dict[str, Path]:
    """Return the paths of the videos that were given, or else of the workspace's, by name.

    Raises:
        InputError: If videos were given, and there are none.
    """
    if videos is None:
        return workspace_videos(workspace, source_fps)
    takes = having_a_rate(workspace, source_fps)
    scan = scan_videos(videos, takes)
    return require_videos(videos, takes if scan.files else None)


def files_of_imported(
    names: Iterable[str],
    videos: VideoSource | None,
    workspace: Workspace,
    source_fps: Fraction | None,
) -> dict[str, Path]:
    """Find the files that imported features were made of, among the given or the workspace's.

    Raises:
        InputError: If videos were given and there are none, or a name fits several files.
    """
    paths = videos_at_hand(videos, workspace, source_fps)
    fits = VideoNames(paths).find_all(dict.fromkeys(names, str(videos or workspace.path)))
    return {name: paths[fit] for name, fit in fits.items() if fit}


def workspace_videos(workspace: Workspace, source_fps: Fraction | None = None) -> dict[str, Path]:
    """Return the files in the workspace's videos folder by name, or none if it is gone."""
    folder = workspace.choices.videos_folder
    takes = having_a_rate(workspace, source_fps, is_followed=True)
    return scan_videos(folder, takes).paths if folder and folder.exists() else {}


def locate(
    videos: Mapping[str, KnownVideo], workspace: Workspace, given: Mapping[str, Path] | None = None
) -> Locations:
    """Find a file with each video's content. Only files of the right size are read.

    Args:
        videos: The videos to find, by name.
        workspace: Its videos folder is searched too, and it remembers the digests that are read.
        given: The files that the user pointed to, by name, which are tried first.
    """
    if not videos:
        return Locations({}, {})
    given = given or {}
    followed = workspace_videos(workspace)
    followed_by_sha256 = {
        sha256: followed[name]
        for name, sha256 in workspace.sha256_by_name.items()
        if name in followed
    }
    likely_paths = {}
    for name, video in videos.items():
        same_content = followed_by_sha256.get(video.sha256)
        likely_paths[name] = [given.get(name), video.moved_path, same_content, followed.get(name)]
    paths = _first_matches(videos, likely_paths, workspace)

    # The rest may have been renamed, so any file of the right size nearby is tried. The original
    # place comes last, so that a copy of a project uses the files that were copied with it.
    for place_of in (attrgetter("moved_path"), attrgetter("original_path")):
        places = {name: place_of(video) for name, video in videos.items() if name not in paths}
        if not places:
            break
        neighbours = _files_in({place.parent for place in places.values() if place})
        paths_by_size = _by_size([*given.values(), *followed.values(), *neighbours])
        candidates = {
            name: [place, *paths_by_size.get(videos[name].size_bytes, ())]
            for name, place in places.items()
        }
        paths |= _first_matches(videos, candidates, workspace)
    if workspace.path.exists():
        workspace.digests.save()

    changed: dict[str, Path] = {}
    for name, video in videos.items():
        if name in paths:
            continue
        for expected in (given.get(name), video.moved_path, video.original_path):
            if expected and size_of(expected):
                changed.setdefault(name, expected)
    return Locations(paths, changed)


def locate_for_display(
    videos: Mapping[str, KnownVideo], workspace: Workspace, given: Mapping[str, Path] | None = None
) -> dict[str, Path]:
    """Return the files that `locate` finds, and warn of the videos that are shown without one."""
    located = locate(videos, workspace, given)
    gone = [name for name in videos if name not in located.paths and name not in located.changed]
    for names, reason in ((located.changed, "having changed since"), (gone, "being gone")):
        if names:
            count = counted(len(names), "video")
            logger.warning(f"Showing {count} without pictures, {reason}: {named(names)}")
    return located.paths


def _by_size(paths: Iterable[Path]) -> dict[int | None, list[Path]]:
    paths_by_size: dict[int | None, list[Path]] = defaultdict(list)
    for path in dict.fromkeys(paths):
        if size_bytes := size_of(path):
            paths_by_size[size_bytes].append(path)
    return paths_by_size


def _files_in(folders: Iterable[Path]) -> Iterator[Path]:
    for folder in sorted(folders):
        with suppress(OSError):
            yield from sorted(folder.iterdir())


def _first_matches(
    videos: Mapping[str, KnownVideo],
    candidates: Mapping[str, Iterable[Path | None]],
    workspace: Workspace,
) -> dict[str, Path]:
    """Return each video's first candidate that has its content, by name.

    Every round tries one more candidate of each video, so that several files are read at once.
    """

    def candidates_of_the_right_size(name: str) -> Iterator[Path]:
        for path in filter(None, candidates[name]):
            size_bytes = size_of(path)
            if size_bytes and videos[name].size_bytes in (None, size_bytes):
                yield path

    untried = {name: candidates_of_the_right_size(name) for name in candidates}
    matches = {}
    while untried:
        trials = []
        for name, paths in untried.items():
            if path := next(paths, None):
                trials.append(stat_video(name, path, workspace.digests))
        for trial in identify_videos(trials, workspace.digests):
            if trial.sha256 == videos[trial.name].sha256:
                matches[trial.name] = trial.path
        untried = {trial.name: untried[trial.name] for trial in trials if trial.name not in matches}
    return matches
