"""Tells whether a file or folder holds the videos, weights or features that a workspace knows."""

import os
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path, PurePosixPath

from pipeline.storage.digests import Digests

_MOST_VIDEOS_READ = 3
_MOST_TEXT_BYTES = 2**24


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
        present = [path for path in known if path.is_file()]
        if len(present) >= least_share * len(known):
            present.sort(key=lambda path: (not digests.may_know(path), path.stat().st_size))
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
