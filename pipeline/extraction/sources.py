"""Finds the videos below a folder, and identifies each by its content."""

import os
import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from pipeline.annotations.table import read_text
from pipeline.console import Progress, say
from pipeline.errors import InputError
from pipeline.storage.digests import Digests, signature
from pipeline.storage.workspace import Workspace

T = TypeVar("T")

_MOST_THREADS = 8
_EXTENSIONS = """
    .264 .265 .3g2 .3gp .asf .avi .divx .dv .f4v .flv .h264 .h265 .hevc .m2t .m2ts .m2v .m4v .mkv
    .mov .mp4 .mpeg .mpg .mts .mxf .ogv .qt .rm .rmvb .ts .vob .webm .wmv .y4m
"""
VIDEO_EXTENSIONS = frozenset(_EXTENSIONS.split())
_SYSTEM_FOLDERS = ("$RECYCLE.BIN", "System Volume Information", "lost+found", "@eaDir")


@dataclass(frozen=True)
class Source:
    """A video file. Once read, it has a digest or else the reason why it has none."""

    name: str
    path: Path
    sha256: str | None = None
    signature: str = ""
    unreadable: str = ""

    @property
    def changed(self) -> bool:
        """Since it was identified, perhaps on a machine that numbers inodes otherwise."""
        now = signature(self.path) if self.path.exists() else ""
        return now.rpartition(":")[0] != self.signature.rpartition(":")[0]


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


def listed_videos(listing: Path) -> dict[str, Path]:
    """A text file of paths, one a line. Names start below the folder that holds them all."""
    lines = (line.strip().strip('"') for line in read_text(listing).splitlines())
    home = listing.absolute().parent
    paths = [Path(os.path.normpath(home / os.path.expanduser(line))) for line in lines if line]  # noqa: PTH111
    if any("\0" in str(path) for path in paths):
        raise InputError(f"{listing} is not UTF-8 text; save it as that, with a path on each line")
    if not all(path.is_relative_to(home) for path in paths):
        home = Path(os.path.commonpath([path.parent for path in paths]))
    return dict(sorted((path.relative_to(home).as_posix(), path) for path in paths))


def videos_in(source: Path) -> dict[str, Path]:
    """Of a folder, or of a list."""
    if source.is_dir():
        return find_videos(source)
    if not source.is_file() or source.suffix.lower() in VIDEO_EXTENSIONS:
        raise InputError(f"{source} is not a folder; give --videos one, or a text file of paths")
    return listed_videos(source)


def default_labels(folder: Path) -> Path:
    there = [
        path for kind in ("csv", "tsv", "xlsx") if (path := folder / f"labels.{kind}").exists()
    ]
    if len(there) > 1:
        say(f"Of {' and '.join(path.name for path in there)}, the first is the default --labels")
    return there[0] if there else folder / "labels.csv"


def require_videos(source: Path) -> dict[str, Path]:
    if not (paths := videos_in(source)):
        raise InputError(f"there are no videos (.mp4, .mov, .mkv, .avi, ...) in or below {source}")
    return paths


def look_at(name: str, path: Path, digests: Digests) -> Source:
    """With its digest only if that is remembered."""
    path = path.absolute()
    try:
        before = signature(path)
        if not path.is_file():
            closed = "a folder, unreadable or in a list; check its permissions, or list its files"
            odd = "not a regular file; move it out of the folder"
            return Source(name, path, unreadable=closed if path.is_dir() else odd)
        return Source(name, path, digests.recall(path), before)
    except OSError as error:
        return Source(name, path, unreadable=f"cannot be read ({error.strerror})")


def identify_all(
    sources: Sequence[Source], digests: Digests, *, only_familiar: bool = False
) -> list[Source]:
    """Reads those without a digest; or just those that, by their size, may have been moved."""

    def identify(source: Source, check: Callable[[], None]) -> Source:
        try:
            if only_familiar and not digests.may_know(source.path):
                return source
            return replace(source, sha256=digests.sha256(source.path, check))
        except OSError as error:
            return replace(source, unreadable=f"cannot be read ({error.strerror})")

    unknown = [source for source in sources if not (source.sha256 or source.unreadable)]
    read = {source.name: source for source in in_threads("Identifying", unknown, identify)}
    return [read.get(source.name, source) for source in sources]


def in_threads(
    title: str, sources: Sequence[Source], work: Callable[[Source, Callable[[], None]], T]
) -> list[T]:
    """`work` is given a function that raises once the command has stopped."""
    if not sources:
        return []
    from joblib import Parallel, cpu_count, delayed

    stopped, results = threading.Event(), list[T]()

    def check() -> None:
        if stopped.is_set():
            raise CancelledError

    threads = min(cpu_count(), len(sources), _MOST_THREADS)
    pool = Parallel(threads, backend="threading", return_as="generator")
    with Progress(title, len(sources), lambda _: f"{len(results)}/{len(sources)} videos") as bar:
        try:
            for result in pool(delayed(work)(source, check) for source in sources):
                results.append(result)
                bar.advance(1)
        finally:
            stopped.set()
    return results


def remembered_sources(workspace: Workspace) -> list[Source]:
    """The workspace's videos as they were last seen."""
    folder = workspace.choices.videos_folder or Path()
    return [
        Source(name, folder / name, sha256, unreadable="" if sha256 else "was never read")
        for name, sha256 in workspace.sha256_by_name.items()
    ]
