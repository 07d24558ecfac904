"""Finds the videos below a folder, and identifies each by its content."""

import os
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from pipeline.console import Progress
from pipeline.errors import InputError
from pipeline.storage.digests import Digests, signature
from pipeline.storage.workspace import Workspace

_EXTENSIONS = """
    .264 .265 .3g2 .3gp .asf .avi .divx .dv .f4v .flv .h264 .h265 .hevc .m2t .m2ts .m2v .m4v .mkv
    .mov .mp4 .mpeg .mpg .mts .mxf .ogv .qt .rm .rmvb .ts .vob .webm .wmv .y4m
"""
VIDEO_EXTENSIONS = frozenset(_EXTENSIONS.split())
_SYSTEM_FOLDERS = ("$RECYCLE.BIN", "System Volume Information", "lost+found", "@eaDir")


@dataclass(frozen=True)
class Source:
    """A video file. It has a digest, or else the reason why it could not be read."""

    name: str
    path: Path
    sha256: str | None = None
    signature: str = ""
    unreadable: str = ""

    @property
    def changed(self) -> bool:
        """Since it was identified."""
        return not self.path.exists() or signature(self.path) != self.signature


def _walk(folder: Path, suffixes: Collection[str], ancestors: frozenset[Path]) -> Iterator[Path]:
    """Follows links, since collections are often made of them, but not round in a circle."""
    if folder.resolve() in ancestors:
        return
    try:
        entries = [(path, path.is_dir()) for path in folder.iterdir()]
    except PermissionError:
        if not ancestors:
            raise
        yield folder  # to be reported like a bad video, since it may hold some
        return
    for path, is_folder in entries:
        if path.name.startswith(".") or path.name in _SYSTEM_FOLDERS:
            continue
        if is_folder:
            yield from _walk(path, suffixes, ancestors | {folder.resolve()})
        elif path.suffix.lower() in suffixes:
            yield path


def find_videos(folder: Path) -> dict[str, Path]:
    return find_files(folder, VIDEO_EXTENSIONS)


def find_files(folder: Path, suffixes: Collection[str]) -> dict[str, Path]:
    """Paths by name, in order of name."""
    paths = {
        # A name must be text, though a path need not be.
        os.fsencode(path.relative_to(folder).as_posix()).decode(errors="backslashreplace"): path
        for path in _walk(folder, suffixes, frozenset())
    }
    return dict(sorted(paths.items()))


def require_videos(folder: Path) -> dict[str, Path]:
    if not (paths := find_videos(folder)):
        raise InputError(f"there are no videos (.mp4, .mov, .mkv, .avi, ...) in or below {folder}")
    return paths


def identify(name: str, path: Path, digests: Digests) -> Source:
    try:
        before = signature(path)
        if path.is_dir():
            return Source(
                name, path, unreadable="this folder cannot be read; check its permissions"
            )
        if not path.is_file():
            return Source(name, path, unreadable="not a regular file; move it out of the folder")
        return Source(name, path, digests.sha256(path), before)
    except OSError as error:
        return Source(name, path, unreadable=f"cannot be read ({error.strerror})")


def identify_all(paths: Mapping[str, Path], digests: Digests) -> list[Source]:
    sources: list[Source] = []
    with Progress(
        "Identifying", len(paths), lambda _: f"{len(sources)}/{len(paths)} videos"
    ) as bar:
        for name, path in paths.items():
            sources.append(identify(name, path, digests))
            bar.advance(1)
    digests.save()
    return sources


def remembered_sources(workspace: Workspace) -> list[Source]:
    """The workspace's videos as they were last seen."""
    folder = workspace.choices.videos_folder or Path()
    return [
        Source(name, folder / name, sha256, unreadable="could not be read")
        for name, sha256 in workspace.sha256_by_name.items()
    ]
