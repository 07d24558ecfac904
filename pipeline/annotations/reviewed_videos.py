"""Finds the videos that a journal's decisions are about.

A file is known by its content, so decisions follow it to any name and never reach a namesake.
Imported features have no content in common with a file or with another set, so there the name
without its extension has to serve.
"""

import hashlib
import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path

from pipeline.storage.journal import Journal, ReviewedVideo, VideoKey
from pipeline.storage.locations import relative_text
from pipeline.storage.records import ImportedSet
from pipeline.storage.workspace import Workspace
from pipeline.videos.files import VideoFile, identify_videos, size_of, stat_video
from pipeline.videos.folder import VideoFolder
from pipeline.videos.names import without_extension

_TAG = re.compile(r"#([0-9a-f]{8})$")  # ends the name of a video that is not at hand


def reviewed_videos(source: VideoFolder | ImportedSet) -> dict[str, ReviewedVideo]:
    """Describe the videos of a folder or an imported set by name, without reading any file."""
    if isinstance(source, ImportedSet):
        return {name: ReviewedVideo(name, source.sha256_by_name.get(name)) for name in source.names}
    workspace, paths = source.workspace, source.path_by_name or {}
    is_followed = source.is_followed or source.path_by_name is None
    videos = {}
    for name in source.names:
        file = stat_video(name, paths.get(name, source.path / name), workspace.digests)
        # A known video that is out of reach keeps its identity.
        remembered = workspace.sha256_by_name.get(name) if file.unreadable and is_followed else None
        videos[name] = ReviewedVideo(name, file.sha256 or remembered, file.path, source.source_fps)
    return videos


def reviewed_files(files: Iterable[VideoFile]) -> dict[str, ReviewedVideo]:
    """Describe video files by name, whether or not they have been hashed."""
    return {file.name: ReviewedVideo(file.name, file.sha256, file.path) for file in files}


def as_decided(journal: Journal) -> dict[str, ReviewedVideo]:
    """Describe the journal's own videos, for want of others. The first with a name keeps it."""
    videos: dict[str, ReviewedVideo] = {}
    for key in journal.marks_by_video:
        place = _place(key, journal.workspace)
        videos.setdefault(key.name, ReviewedVideo(key.name, key.sha256, place))
    return videos


def files_in_place(key_by_name: Mapping[str, VideoKey], workspace: Workspace) -> list[VideoFile]:
    """Return, with their digests, the files that are where and what the journal saw them to be."""
    digests, likely = workspace.digests, []
    for name, key in key_by_name.items():
        place = _place(key, workspace)
        sample = ReviewedVideo(name, path=place).sample(digests)
        if place and sample and key.sample in (None, sample):
            likely.append(stat_video(name, place, digests))
    return [
        file
        for file in identify_videos(likely, digests)
        if file.sha256 and file.sha256 == _sha256(key_by_name[file.name], workspace)
    ]


def _place(key: VideoKey, workspace: Workspace) -> Path | None:
    return None if key.path is None else Path(os.path.normpath(workspace.path / key.path))


def _sha256(key: VideoKey, workspace: Workspace) -> str | None:
    return key.sha256 or (key.sample and workspace.digests.recall_sample(key.sample))


class VideoFinder:
    """Tells which of some videos a journal's key means, and names the keys that mean none.

    It reads a sample of only those files that could be a key's and have no digest to go by.

    Attributes:
        absent: For each name that has been given to a video not at hand, its latest key.
    """

    def __init__(self, videos: Mapping[str, ReviewedVideo], workspace: Workspace) -> None:
        self._videos, self._workspace = videos, workspace
        self.absent: dict[str, VideoKey] = {}
        self._absent_by_content: dict[str, str] = {}
        self._name_by_tag: dict[str, str] = {}
        self._sample_by_name: dict[str, str | None] = {}
        self._names_by_sha256 = _grouped((video.sha256, name) for name, video in videos.items())

    def names(self, key: VideoKey) -> list[str]:
        """Return the names of a key's video and of its copies, or else a name made for it.

        Such a name is like `../next-week/a.mp4#1f0c77aa`. Without the tag of its content, a label
        file that has it would be taken to mean the `a.mp4` at hand.
        """
        names = self._by_content(key) or self._by_name(key) or [self._absent_name(key)]
        names = sorted(names, key=lambda name: (name != key.name, name))
        self._name_by_tag[_tag(key)] = names[0]
        return names

    def meant_by(self, written: str) -> str | None:
        """Return the present name of a video that was once named as one not at hand."""
        match = _TAG.search(written)
        return self._name_by_tag.get(match[1]) if match else None

    def sha256(self, key: VideoKey) -> str | None:
        """Return the digest of a key's video, which may have been hashed only since."""
        return _sha256(key, self._workspace)

    def _by_content(self, key: VideoKey) -> list[str]:
        sha256, namesake = self.sha256(key), self._videos.get(key.name)
        names = self._names_by_sha256.get(sha256, [])
        if key.name in names:
            return names if key.path else [key.name]  # Blank videos' features may be equal.
        if namesake and self._has_sample_of(key, key.name):
            # Of two files with one sample, the other is a copy only if their digests say so.
            copies = self._names_by_sha256.get(namesake.sha256 or key.sha256, [])
            return [*{key.name, *copies}]
        if names or not (key.sample or sha256):
            return names
        if key.sample:
            alike = self._names_by_size.get(key.sample.partition(":")[0], [])
        else:
            alike = self._names_by_file_name.get(posixpath.basename(key.name), [])
        return [name for name in alike if self._has_sample_of(key, name)]

    def _has_sample_of(self, key: VideoKey, name: str) -> bool:
        """Tell whether a file's sample is the key's, where one of the two has no digest."""
        video, digests = self._videos[name], self._workspace.digests
        if key.sha256 and video.sha256:
            return False
        if name not in self._sample_by_name:
            self._sample_by_name[name] = video.sample(digests)
        sample = self._sample_by_name[name]
        if sample is None or key.sample:
            return sample is not None and sample == key.sample
        return key.sha256 is not None and digests.recall_sample(sample) == key.sha256

    def _by_name(self, key: VideoKey) -> list[str]:
        """Return the one video with the key's name, if no content can be compared."""
        key_sha256 = self.sha256(key)
        is_key_file = bool(key.sample) or key_sha256 in self._file_sha256s
        names = []
        for name in self._names_by_stem.get(without_extension(key.name), []):
            video = self._videos[name]
            is_file = video.sha256 in self._file_sha256s or bool(video.path and size_of(video.path))
            # A bare name, as in predictions without a record, may be any recording's.
            if is_key_file and (is_file or not (video.path or video.sha256)):
                continue
            if key.path and video.path and key_sha256 and video.sha256:
                continue
            if not (self._is_of_other_folder(key_sha256) or self._is_of_other_folder(video.sha256)):
                names.append(name)
        names = [key.name] if key.name in names else names
        return names if len(names) == 1 else []

    def _is_of_other_folder(self, sha256: str | None) -> bool:
        return sha256 in self._other_sha256s

    def _absent_name(self, key: VideoKey) -> str:
        contents = [*filter(None, (self.sha256(key), None if key.sha256 else key.sample))]
        if not key.path:
            contents = [without_extension(key.name)]
        name = next(filter(None, map(self._absent_by_content.get, contents)), None)
        if name is None:
            place = key.name
            if key.path:
                place = relative_text(self._workspace.path / key.path, self._folder)
            name = f"{place}#{_tag(key)}"
        self._absent_by_content |= dict.fromkeys(contents, name)
        self.absent[name] = key
        return name

    @cached_property
    def _folder(self) -> Path:
        """The folder from which the videos' names start, or else the project."""
        for name, video in self._videos.items():
            if video.path and name.count("/") < len(video.path.parents):
                return video.path.parents[name.count("/")]
        return self._workspace.path / ".."

    @cached_property
    def _file_sha256s(self) -> set[str]:
        return self._workspace.digests.known_sha256s

    @cached_property
    def _other_sha256s(self) -> set[str]:
        """The digests of files that are known not to be what the workspace means by their names."""
        workspace = self._workspace
        others = {sha256 for sha256s in workspace.other_videos().values() for sha256 in sha256s}
        return (others | workspace.replaced) - {*workspace.sha256_by_name.values()}

    @cached_property
    def _names_by_stem(self) -> dict[str | None, list[str]]:
        return _grouped((without_extension(name), name) for name in self._videos)

    @cached_property
    def _names_by_file_name(self) -> dict[str | None, list[str]]:
        return _grouped((posixpath.basename(name), name) for name in self._videos)

    @cached_property
    def _names_by_size(self) -> dict[str | None, list[str]]:
        paths = {name: video.path for name, video in self._videos.items() if video.path}
        return _grouped((str(size_of(path)), name) for name, path in paths.items())


def _tag(key: VideoKey) -> str:
    return hashlib.sha256((key.sample or key.sha256 or key.name).encode()).hexdigest()[:8]


def _grouped(pairs: Iterable[tuple[str | None, str]]) -> dict[str | None, list[str]]:
    """Gather names by a key that they have, and leave out those that have none."""
    names_by_key: defaultdict[str | None, list[str]] = defaultdict(list)
    for key, name in pairs:
        if key:
            names_by_key[key].append(name)
    return dict(names_by_key)
