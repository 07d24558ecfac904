"""Remembers the videos that were predicted outside the workspace's folder.

Labels name their videos and no more. This record shows when a name could mean another video.
"""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from pydantic import Field

from pipeline.storage.files import Record

_FILE_NAME = "other-videos.json"


class _OtherVideos(Record):
    sha256s_by_name: dict[str, list[str]] = Field(default_factory=dict)


def other_videos(workspace_folder: Path) -> dict[str, list[str]]:
    """Return the digests of all the videos that have been predicted under each name."""
    return _OtherVideos.load(workspace_folder / _FILE_NAME).sha256s_by_name


def remember_other_videos(workspace_folder: Path, sha256_by_name: Mapping[str, str]) -> None:
    """Add these videos to the record, unless the workspace is read-only."""
    known = other_videos(workspace_folder)
    for name, sha256 in sha256_by_name.items():
        known[name] = sorted({*known.get(name, ()), sha256})
    with suppress(OSError):
        _OtherVideos(sha256s_by_name=known).save(workspace_folder / _FILE_NAME)
