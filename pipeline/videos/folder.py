"""Chooses the folder of videos that a command works on, and the videos in it."""

import functools
import logging
import os
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from fractions import Fraction
from pathlib import Path
from typing import Self

from pipeline.core.errors import InputError
from pipeline.storage.locations import real_path
from pipeline.storage.records import ImportedSet
from pipeline.storage.workspace import Workspace
from pipeline.videos import Videos
from pipeline.videos.files import VideoFile, identify_videos, sample_videos, size_of, stat_video
from pipeline.videos.finding import (
    FolderScan,
    default_labels,
    is_empty_folder,
    is_one_video,
    missing_rate_error,
    no_videos_error,
    scan_videos,
    why_unreachable,
)
from pipeline.videos.frame_rates import check_given_rate, having_a_rate
from pipeline.videos.given import (
    ListedVideos,
    VideoSource,
    absolute_path,
    as_paths,
    described,
    folder_of,
)

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Selection:
    """A selection is the part of a folder's videos that one command takes on.

    Attributes:
        shard: Which of the shards to take, counted from 0.
        shards: How many shards the videos are divided into.
        limit: How many videos to divide, from the first by name; None for all.
    """

    shard: int = 0
    shards: int = 1
    limit: int | None = None

    @classmethod
    def parse(cls, shard: str | tuple[int, int] | None, limit: int | None) -> Self:
        """Read the options `--shard I/N` and `--limit`. Raises InputError if one is not valid."""
        text = "/".join(map(str, shard)) if isinstance(shard, tuple) else shard or "0/1"
        match = re.fullmatch(r"(\d{1,6})/(\d{1,6})", text.strip())
        if not match or int(match[1]) >= int(match[2]):
            raise InputError(f"write --shard I/N with I from 0 to N - 1, such as 0/4; not {text}")
        if limit is not None and limit < 1:
            raise InputError("--limit takes a number of videos, from 1")
        return cls(int(match[1]), int(match[2]), limit)

    @property
    def name(self) -> str | None:
        """A name such as "0-of-4" for the records of this part, or None if it is the whole."""
        is_whole = self.shards == 1 and self.limit is None
        return None if is_whole else f"{self.shard}-of-{self.shards}"

    def select(self, path_by_name: Mapping[str, Path]) -> dict[str, Path]:
        """Return the selected videos' paths, by name.

        Shards go by names and sizes alone, so none has to read another's videos. The videos are
        handed out largest first, to shards 0 to N - 1 and back, which evens out the load.
        """
        names = list(path_by_name)[: self.limit]
        if self.shards > 1:
            names.sort(key=lambda name: size_of(path_by_name[name]) or 0, reverse=True)
            round_trip = 2 * self.shards
            names = (
                names[self.shard :: round_trip] + names[round_trip - 1 - self.shard :: round_trip]
            )
        return {name: path_by_name[name] for name in sorted(names)}


_ALL = Selection()


@dataclass(frozen=True)
class VideoFolder:
    """This is a folder or list of videos, seen together with what a workspace remembers of it.

    A workspace follows one such folder. Videos that it knows there, and that are now out of reach
    without being plainly deleted, keep their names and digests, so their cached features serve.

    Attributes:
        workspace: The workspace.
        path: The folder, or the file that lists the videos. A list of paths is written to that
            file only once the workspace follows it.
        path_by_name: The videos, sorted by name; None if the whole folder is out of reach.
        is_given: Whether this command named the folder, and did not take it from the workspace.
        is_followed: Whether the workspace follows it, so that what it knows of each name holds.
        out_of_reach: The names of the known videos in subfolders that are out of reach.
        unreachable_folders: Those subfolders, by name. Each is reported like a video that failed.
        remarks: What the user should be told about the folder.
        listed: The paths that were given, if the videos were given as such.
        other_names: The folder's other videos, if this command was given only some of them.
        source_fps: The frame rate that this command was given for videos that state none.
    """

    workspace: Workspace
    path: Path
    path_by_name: dict[str, Path] | None
    _: KW_ONLY
    is_given: bool = False
    is_followed: bool = False
    out_of_reach: frozenset[str] = frozenset()
    unreachable_folders: dict[str, VideoFile] = field(default_factory=dict)
    remarks: Sequence[str] = ()
    listed: ListedVideos | None = None
    other_names: Sequence[str] = ()
    source_fps: Fraction | None = None

    @classmethod
    def choose(
        cls,
        workspace: Workspace,
        videos: Videos | None,
        source_fps: Fraction | None = None,
        *,
        may_be_empty: bool = False,
    ) -> Self:
        """Return the videos that `--videos` gives, or else the workspace's, and log the remarks.

        Raises:
            InputError: If there is no such folder, or it has no videos and may not be empty.
        """
        source = given_videos(videos, workspace)
        if source is None:
            folder = cls.followed(workspace, source_fps)
            if not (folder.names or folder.unreachable_folders or may_be_empty):
                raise no_videos_error(folder.path, scan_videos(folder.path))
        elif isinstance(source, ListedVideos) and source.are_followed:
            folder = cls.followed(workspace)._only(source)
        else:
            listed = source if isinstance(source, ListedVideos) else None
            path = source if isinstance(source, Path) else source.place_in(workspace.path)
            followed = workspace.choices.videos_folder
            is_followed = followed is not None and real_path(path) == real_path(followed)
            takes = having_a_rate(workspace, source_fps, is_followed=is_followed)
            scan = scan_videos(source, takes)
            if scan.frame_folders and not (scan.files or is_followed):
                scan = scan_videos(source)  # They have names, even if they have no rate yet.
            folder = cls._from_scan(workspace, path, scan, is_followed)
            folder = replace(folder, is_given=True, listed=listed)
            if not (folder.names or folder.unreachable_folders or may_be_empty):
                raise no_videos_error(source, scan)
        for remark in folder.remarks:
            logger.info(remark)
        return replace(folder, source_fps=source_fps)

    @classmethod
    def followed(cls, workspace: Workspace, source_fps: Fraction | None = None) -> Self:
        """Return the workspace's folder as it is now, which may be out of reach.

        Raises:
            InputError: If the workspace follows no folder yet.
        """
        path = workspace.choices.videos_folder
        if path is None:
            raise InputError(f"{workspace.path} has no videos yet; give --videos DIR")
        takes = having_a_rate(workspace, source_fps, is_followed=True)
        scan = scan_videos(path, takes) if os.access(path, os.F_OK) else FolderScan()
        folder = cls._from_scan(workspace, path, scan, is_followed=True)
        remarks = [*folder.remarks, *_remarks_on_moves(workspace, path, scan)]
        if folder.path_by_name or not workspace.sha256_by_name:
            return replace(folder, remarks=remarks)

        state = "shows none of its videos" if path.exists() else "is gone"
        remarks.append(
            f"{path} {state}, so only cached features serve; if it has moved, give --videos"
        )
        unreachable = folder.unreachable_folders
        if not unreachable and (path.exists() or path.is_symlink()):
            name = f"{path.name}/"
            reason = f"{scan.contents}; mount its disk" if path.exists() else why_unreachable(path)
            unreachable = {name: VideoFile(name, path, unreadable=reason)}
        return cls(workspace, path, None, unreachable_folders=unreachable, remarks=remarks)

    @property
    def names(self) -> list[str]:
        """The videos' names, including those that are out of reach."""
        if self.path_by_name is None:
            return list(self.workspace.sha256_by_name)
        return list(self.path_by_name)

    @property
    def labels(self) -> Path:
        """The default label file, in the folder or beside the list. It need not exist."""
        return default_labels(
            folder_of(self.listed if self.is_given and self.listed else self.path)
        )

    @property
    def all_names(self) -> list[str]:
        """The names of all the folder's videos, also where this command was given only some."""
        return sorted([*self.names, *self.other_names])

    def follow(self) -> bool:
        """Make these the workspace's videos, and say whether they now are. Choices are not saved.

        One video from elsewhere never takes the place of a collection.
        """
        workspace, followed = self.workspace, self.workspace.choices.videos_folder
        if followed and real_path(followed) != real_path(self.path):
            is_one = self.listed is not None and len(self.names) == 1
            if is_one and (len(workspace.sha256_by_name) > 1 or followed.is_dir()):
                logger.info(f"The workspace still follows {described(followed)}")
                return False
            source = self.listed or self.path
            logger.info(f"The workspace now follows {source}; its other cached features are kept")
            workspace.sha256_by_name = {}
        if self.is_given:
            if self.listed:
                self.listed.save(workspace.path)
            workspace.choices.videos_folder = workspace.locator.remember(self.path)
        return True

    def files(self, selection: Selection = _ALL) -> list[VideoFile]:
        """Return the selected videos and the unreachable folders, sorted by name.

        A video that is plainly new is not read yet, and so has no digest.
        """
        videos = self._listed(selection)
        return identify_videos(videos, self.workspace.digests, only_known_sizes=True)

    def sampled_files(self, selection: Selection = _ALL) -> list[VideoFile]:
        """Return what `files` does, but without waiting for the digests of moved or touched videos.

        Each of those has a `likely_sha256`, which its hash has yet to confirm.

        Raises:
            InputError: If all the videos are folders of frames, and none has a rate, or if
                it is unclear which of them the given rate is for.
        """
        digests = self.workspace.digests
        videos = sample_videos(self._listed(selection), digests)
        # Where the digests have been lost, a video is likely to be what its name last stood for.
        forgotten = set(self.workspace.sha256_by_name.values()) - digests.known_sha256s
        for index, video in enumerate(videos):
            last_sha256 = self.workspace.sha256_by_name.get(video.name)
            if self.is_followed and not video.expected_sha256 and last_sha256 in forgotten:
                videos[index] = replace(video, likely_sha256=last_sha256)
        if videos and not self.source_fps and all(map(self._lacks_rate, videos)):
            raise missing_rate_error(self.listed or self.path)
        if self.source_fps:
            check_given_rate(videos, self.source_fps, self.workspace.timings)
        return videos

    def _lacks_rate(self, video: VideoFile) -> bool:
        is_frame_folder = bool(video.signature) and video.path.is_dir()
        return is_frame_folder and not self.workspace.timings.source_fps(video.expected_sha256)

    def _only(self, listed: ListedVideos) -> Self:
        """Narrow the workspace's videos to some of them."""
        path_by_name = scan_videos(listed).files
        other_names = [name for name in self.names if name not in path_by_name]
        return type(self)(
            self.workspace,
            self.path,
            path_by_name,
            is_followed=True,
            listed=listed,
            other_names=other_names,
        )

    def _listed(self, selection: Selection) -> list[VideoFile]:
        if self.path_by_name is None:
            videos = [self._remembered(name) for name in self.names]
        else:
            selected = selection.select(self.path_by_name)
            videos = [self._stat(name, path) for name, path in selected.items()]
        return sorted([*videos, *self.unreachable_folders.values()], key=lambda video: video.name)

    @classmethod
    def _from_scan(
        cls, workspace: Workspace, path: Path, scan: FolderScan, is_followed: bool
    ) -> Self:
        known = workspace.sha256_by_name if is_followed else {}
        # Our clips stand in for recordings only where the user chose them.
        may_use_outputs = not known or not known.keys().isdisjoint(scan.outputs)
        path_by_name = scan.usable if may_use_outputs else scan.files

        subfolders = dict(scan.unreachable)
        out_of_reach: dict[str, Path] = {}
        if known and path.is_dir():
            for subfolder, names in _videos_out_of_reach(workspace, path, path_by_name).items():
                subfolders[subfolder] = path / subfolder
                out_of_reach |= {name: path / name for name in names}
        return cls(
            workspace,
            path,
            dict(sorted((path_by_name | out_of_reach).items())),
            is_followed=is_followed,
            out_of_reach=frozenset(out_of_reach),
            unreachable_folders={
                name: VideoFile(name, subfolder.absolute(), unreadable=why_unreachable(subfolder))
                for name, subfolder in subfolders.items()
            },
            remarks=scan.remarks,
        )

    def _stat(self, name: str, path: Path) -> VideoFile:
        if name in self.out_of_reach:
            return self._remembered(name)
        video = stat_video(name, path, self.workspace.digests)
        # A known video whose link or listed path leads nowhere keeps its identity.
        if video.unreadable and self.is_followed and not os.access(path, os.F_OK):
            return replace(video, sha256=self.workspace.sha256_by_name.get(name))
        return video

    def _remembered(self, name: str) -> VideoFile:
        sha256 = self.workspace.sha256_by_name[name]
        path = self.path.absolute() / name
        return VideoFile(name, path, sha256, unreadable="" if sha256 else "was never read")


def given_videos(videos: Videos | None, workspace: Workspace) -> VideoSource | None:
    """Read a `videos` argument, which may be a generator, into a form that can be used again.

    One video counts as a list of one. A list's names start below the folder that holds all its
    paths, but videos that the workspace follows keep the names that they have there.

    Raises:
        InputError: If `videos` is an empty list, or neither a path nor paths.
    """
    if videos is None or isinstance(videos, ListedVideos):
        return videos
    if isinstance(videos, str | os.PathLike):
        path = Path(os.fsdecode(videos))
        if not is_one_video(path):
            return path
        paths = [absolute_path(path.absolute(), Path())]
    else:
        paths = as_paths(videos)
    folders = {path for path in paths if path.is_dir() and not is_one_video(path)}
    if len(paths) == len(folders) == 1:
        return paths[0]
    if not folders and (followed := _among_followed(paths, workspace)):
        return followed
    folder = os.path.commonpath([path if path in folders else path.parent for path in paths])
    return ListedVideos(Path(folder), tuple(paths))


def _among_followed(paths: Sequence[Path], workspace: Workspace) -> ListedVideos | None:
    """Return these videos under the workspace's names, if it follows every one of them."""
    followed = workspace.choices.videos_folder
    if followed is None or not os.access(followed, os.F_OK):
        return None
    real_folder = functools.cache(real_path)  # A link to a video is a video of its own.
    known = {
        real_folder(path.parent) / path.name: (name, path)
        for name, path in scan_videos(followed, lambda *_: True).files.items()
    }
    places = {real_folder(path.parent) / path.name for path in paths}
    if not places <= known.keys():
        return None
    name, path = known[min(places)]
    own_paths = tuple(sorted(known[place][1] for place in places))
    return ListedVideos(path.parents[name.count("/")], own_paths, are_followed=True)


def choose_source(
    workspace: Workspace,
    videos: Videos | None,
    features: str | None = None,
    source_fps: Fraction | None = None,
) -> VideoFolder | ImportedSet:
    """Choose where a command's videos come from: a folder, or a set of imported features.

    A folder given as `videos` comes first. Next is the imported set that `features` names or the
    workspace uses, and last the workspace's folder. Raises InputError if that has no videos.
    """
    imported = workspace.imported(features) if videos is None else None
    if imported is None:
        return VideoFolder.choose(workspace, videos, source_fps)
    if remark := workspace.locator.remarks.get(imported.labels.parent):
        logger.info(f"{remark} for its default labels")
    return imported


def names_beside(source: VideoFolder | ImportedSet) -> list[str]:
    """Name the videos that lie beside those of a list of paths, and share its default labels."""
    if isinstance(source, ImportedSet):
        return []
    listed = source.listed or ListedVideos.load(source.path)
    # Without labels there, it may be a whole disk that merely happens to hold them all.
    if listed is None or listed.are_followed or not default_labels(listed.folder).exists():
        return list(source.other_names)
    return sorted(scan_videos(listed.folder, lambda *_: True).files.keys() - source.names)


def _remarks_on_moves(workspace: Workspace, path: Path, scan: FolderScan) -> list[str]:
    """Say where a workspace that was moved or copied may not be using the videos meant."""
    remarks = []
    if remark := workspace.locator.remarks.get(path):
        remarks.append(f"{remark}; give --videos to choose")
    if (
        path.is_file()
        and not ListedVideos.load(path)
        and (original := workspace.locator.original_project(scan.files.values()))
    ):
        remarks.append(
            f"{path.name} names the videos of {original}; "
            "for this copy's own, write their paths relative to the list"
        )
    return remarks


def _videos_out_of_reach(
    workspace: Workspace, folder: Path, present: Mapping[str, Path]
) -> dict[str, list[str]]:
    """Tell the known videos on a disk that is not mounted from those that were deleted or moved.

    Returns:
        The names of known videos that are not `present` but need not be gone, by the subfolder
        that hides them: a broken link, an unreadable folder, or an empty one that may be a mount
        point. A video whose content has turned up under a new name was moved, and is left out.
    """
    known = workspace.sha256_by_name

    @functools.cache
    def hiding_subfolder(subfolder: str) -> str | None:
        path = folder / subfolder
        if not os.path.lexists(path):
            return hiding_subfolder(_parent(subfolder)) if subfolder else None
        try:
            return subfolder if not path.exists() or is_empty_folder(path) else None
        except OSError:
            return subfolder

    subfolder_by_name = {}
    for name, sha256 in known.items():
        if sha256 and name not in present and (subfolder := hiding_subfolder(_parent(name))):
            subfolder_by_name[name] = subfolder
    if not subfolder_by_name:
        return {}

    digests = workspace.digests
    new = [stat_video(name, path, digests) for name, path in present.items() if name not in known]
    moved = {video.sha256 for video in identify_videos(new, digests, only_known_sizes=True)}
    names_by_subfolder = defaultdict(list)
    for name, subfolder in subfolder_by_name.items():
        if known[name] not in moved:
            names_by_subfolder[subfolder].append(name)
    return names_by_subfolder


def _parent(name: str) -> str:
    """Return the name of the subfolder that holds a file or folder; empty at the top."""
    return name.rpartition("/")[0]
