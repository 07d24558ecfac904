"""Finds the videos, or other files, below a folder, and notes what was out of reach or left out.

A file's name is its path below the folder, with forward slashes. Every listing is sorted by name.
"""

import logging
import math
import os
import re
import stat
from collections import Counter
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import starmap
from pathlib import Path
from typing import Literal

from pipeline.core.errors import InputError
from pipeline.core.wording import counted, named
from pipeline.storage.frame_folders import FrameSequence, Listing, frames_in, list_folder
from pipeline.storage.locations import CHOICES_FILE, real_path
from pipeline.storage.outputs import RECORD_NAME, is_flow_output, written_files
from pipeline.storage.text import read_text
from pipeline.videos.given import ListedVideos, VideoSource, absolute_path, described

logger = logging.getLogger(__name__)

# Cameras' low-resolution copies (.lrv, .lrf) are left out: each would count its recording twice.
_VIDEO_EXTENSIONS_TEXT = """
    .264 .265 .3g2 .3gp .3gp2 .3gpp .asf .avc .avi .dav .dif .divx .dv .dvr-ms .f4v .flv .h264 .h265
    .hevc .insv .ismv .ivf .m1v .m2p .m2t .m2ts .m2v .m4v .mj2 .mk3d .mkv .mod .mov .mp4 .mpe .mpeg
    .mpg .mpv .mqv .mts .mxf .nut .ogm .ogv .qt .rm .rmvb .tod .tp .trp .ts .vob .vro .webm .wmv
    .wtv .xvid .y4m
"""
VIDEO_EXTENSIONS = frozenset(_VIDEO_EXTENSIONS_TEXT.split())
_LABEL_EXTENSIONS = frozenset({".boris", ".csv", ".eaf", ".json", ".tsv", ".txt", ".xlsx"})

_SYSTEM_NAMES = frozenset(
    {
        "$RECYCLE.BIN",
        "System Volume Information",
        "lost+found",
        "@eaDir",
        "Thumbs.db",
        "desktop.ini",
    }
)
_WORKSPACE_FOLDERS = frozenset(
    {"claims", "digests", "features", "flow", "previews", "runs", "weights"}
)
_FILE_EXTENSION = re.compile(r"\.[a-z][a-z0-9]{0,4}")  # unlike the end of a folder named 2024.05.01
_MOST_EXTENSIONS_NAMED = 12

# Says by its name and path whether a folder of numbered images, found among videos, is one too.
FrameFolderChoice = Callable[[str, Path], bool]


@dataclass
class FolderScan:
    """A scan holds what was found in and below one folder. Paths are by name.

    Attributes:
        files: The files that have one of the extensions asked for.
        outputs: Such files that we wrote ourselves, such as exported clips.
        unreachable: Folders that cannot be read, and broken links that may have led to a folder.
        passed_over: How many other files there are, by extension.
        frame_folders: The folders of numbered images, whether or not they count among `files`.
    """

    files: dict[str, Path] = field(default_factory=dict)
    outputs: dict[str, Path] = field(default_factory=dict)
    unreachable: dict[str, Path] = field(default_factory=dict)
    passed_over: Counter[str] = field(default_factory=Counter)
    frame_folders: dict[str, FrameSequence] = field(default_factory=dict)

    @property
    def usable(self) -> dict[str, Path]:
        """The files to work on. Our outputs count only in a folder that holds nothing else."""
        return self.files if self.files or self.unreachable else self.outputs

    @property
    def paths(self) -> dict[str, Path]:
        """The usable files, and the unreachable places, each of which should be reported."""
        return _by_name(self.usable | self.unreachable)

    @property
    def remark(self) -> str:
        """One line that counts the files passed over, other than labels; empty if none were."""
        counts = self.passed_over.copy()
        for extension in _LABEL_EXTENSIONS:
            del counts[extension]
        if not counts:
            return ""
        files = counted(counts.total(), "file")
        return f"Passed over {files} because of the extension: {_by_extension(counts)}"

    @property
    def remarks(self) -> list[str]:
        """The lines that say what was passed over, and how any unusual numbers are timed."""
        remarks, left_out = [self.remark] if self.remark else [], []
        for name, frames in sorted(self.frame_folders.items()):
            if name in self.usable:
                if not frames.fault and frames.step > 1:
                    remarks.append(
                        f"{name}: its numbers rise by {frames.step}, so each image lasts "
                        f"{frames.step} frames of --source-fps"
                    )
            elif frames.fault:
                remarks.append(f"Passed over the images in {name}, as {frames.fault}")
            elif name not in self.outputs:
                left_out.append(name)
        if left_out:
            remarks.append(
                f"Passed over {counted(len(left_out), 'folder')} of numbered images, which "
                f"--source-fps would take as videos: {named(left_out)}"
            )
        return remarks

    @property
    def contents(self) -> str:
        """A clause that says what a folder with no usable file holds instead."""
        if not self.passed_over:
            return "it holds no files"
        return f"it holds only {_by_extension(self.passed_over)}"


def scan_folder(
    folder: Path, extensions: Collection[str], *, notes_frames: bool = False
) -> FolderScan:
    """Find the files with these lower-case extensions in and below a folder.

    Links are followed, since collections are often made of them, but not round in a circle. Hidden
    files, operating systems' files and a workspace's caches are left out. With `notes_frames`, the
    folders of numbered images are noted too, and the folder itself under the name "".

    Raises:
        OSError: If the folder itself cannot be read.
    """
    scan = FolderScan()

    def visit(
        subfolder: Path, prefix: str, ancestors: frozenset[Path], outputs: frozenset[Path]
    ) -> float:
        """Scan a folder, and return how many frames its longest video has; a file's, infinity."""
        real_subfolder = real_path(subfolder)
        if real_subfolder in ancestors:
            return 0
        try:
            listing = list_folder(subfolder) if notes_frames else Listing(os.listdir(subfolder))  # noqa: PTH208
        except OSError:
            if not ancestors:
                raise
            scan.unreachable[prefix.removesuffix("/")] = subfolder
            return 0
        kind_by_path = {path: _kind(path) for path in map(subfolder.joinpath, listing.other_names)}
        if subfolder / RECORD_NAME in kind_by_path:
            outputs = outputs | written_files(subfolder)
        cache_folders: Collection[str] = ()
        if subfolder / CHOICES_FILE in kind_by_path and _is_workspace(subfolder):
            # Where the workspace is the very folder, its `runs` or `flow` may also hold recordings.
            cache_folders = _WORKSPACE_FOLDERS if ancestors else ("previews",)

        most_frames, earlier_count = 0.0, len(scan.frame_folders)
        for path, kind in kind_by_path.items():
            if not _is_visible(path.name) or path.name in cache_folders:
                continue
            name = prefix + _as_text(path.name)
            extension = path.suffix.lower()
            if kind == "folder":
                frame_count = visit(path, f"{name}/", ancestors | {real_subfolder}, outputs)
                most_frames = max(most_frames, frame_count)
            elif path in outputs:
                if extension in extensions:
                    scan.outputs[name] = path
            elif extension in extensions:
                scan.files[name], most_frames = path, math.inf
            elif kind == "unreachable" and not _FILE_EXTENSION.fullmatch(extension):
                scan.unreachable[name] = path
            else:
                scan.passed_over[extension] += 1

        # Images beside or above other videos are their thumbnails, and so are fewer ones below.
        if listing.frames is None or len(listing.frames.names) < most_frames:
            scan.passed_over += listing.image_counts
            return most_frames
        while len(scan.frame_folders) > earlier_count:
            scan.passed_over += list_folder(scan.frame_folders.popitem()[1].folder).image_counts
        scan.frame_folders[prefix.removesuffix("/")] = listing.frames
        return len(listing.frames.names)

    visit(folder, "", frozenset(), frozenset())
    scan.files = _by_name(scan.files)
    scan.outputs = _by_name(scan.outputs)
    return scan


def find_files(folder: Path, extensions: Collection[str]) -> dict[str, Path]:
    """Return the files with these extensions in a folder whose layout is still to be recognised.

    A subfolder that cannot be read is listed like a file, so that reading it reports the fault. A
    broken link with no extension is not, since it would pass for a file of every layout.
    """
    scan = scan_folder(folder, extensions)
    broken_links = {name for name, path in scan.unreachable.items() if path.is_symlink()}
    return {name: path for name, path in scan.paths.items() if name not in broken_links}


def is_one_video(path: Path) -> bool:
    """Tell whether a path stands for one video, and not for a folder or text file of them."""
    if not path.is_dir():
        return path.suffix.lower() in VIDEO_EXTENSIONS and path.is_file()
    with suppress(OSError):  # which a scan will report
        if frames_in(path):
            return "" in scan_folder(path, VIDEO_EXTENSIONS, notes_frames=True).frame_folders
    return False


def scan_videos(source: VideoSource, takes: FrameFolderChoice | None = None) -> FolderScan:
    """Find the videos below a folder, in a list of paths, or in a text file with one on each line.

    A folder of numbered images that is merely found, and not named, may hold thumbnails. It counts
    if `takes` says so or, without that, if there is no other video.

    Raises:
        InputError: If `source` is none of those, nor a video.
    """
    if isinstance(source, ListedVideos):
        return _scan_listed(source, takes)
    if listed := ListedVideos.load(source):
        return _scan_listed(listed, takes)
    if is_one_video(source):
        path = absolute_path(source.absolute(), Path())
        return _scan_listed(ListedVideos(path.parent, (path,)), takes)
    if source.is_dir():
        scan = scan_folder(source, VIDEO_EXTENSIONS, notes_frames=True)
        _take_frame_folders(scan, source, takes)
        return scan
    if source.is_symlink() and not source.exists():
        raise InputError(f"{source} is {why_unreachable(source)}")
    if not source.is_file():
        raise InputError(f"{source} is not a folder, a video or a list of them; check --videos")
    return FolderScan(files=_listed_videos(source))


def require_videos(source: VideoSource, takes: FrameFolderChoice | None = None) -> dict[str, Path]:
    """Return `scan_videos(source, takes).paths`, and log how many files were passed over.

    Raises:
        InputError: If there are no videos.
    """
    scan = scan_videos(source, takes)
    if not scan.paths:
        raise no_videos_error(source, scan)
    for remark in scan.remarks:
        logger.info(remark)
    return scan.paths


def no_videos_error(source: VideoSource, scan: FolderScan) -> InputError:
    """Return the error that says what a folder or list without videos holds, and what to do."""
    if isinstance(source, Path) and source.is_file() and not ListedVideos.load(source):
        return InputError(f"there are no videos in {source}; write a path on each of its lines")
    if scan.frame_folders:
        return missing_rate_error(source)
    remedy = "check --videos, or convert them" if scan.remark else "check --videos"
    if not scan.passed_over:
        remedy = f"mount its disk, or {remedy}"
    return InputError(
        f"there are no videos (.mp4, .mov, .mkv, .avi, ...) in or below {described(source)}: "
        f"{scan.contents}; {remedy}"
    )


def missing_rate_error(source: VideoSource) -> InputError:
    """Return the error for videos that are all folders of frames, and have been given no rate."""
    return InputError(
        f"{described(source)} has numbered frames, which state no rate; give --source-fps, the "
        "rate that they were recorded at"
    )


def default_labels(folder: Path) -> Path:
    """Return the label file that a folder of videos has by default. It need not exist."""
    candidates = [folder / f"labels.{extension}" for extension in ("csv", "tsv", "xlsx")]
    existing = [path for path in candidates if path.exists()]
    if len(existing) > 1:
        names = " and ".join(path.name for path in existing)
        logger.info(f"Of {names}, the first is the default --labels")
    return (existing or candidates)[0]


def is_empty_folder(path: Path) -> bool:
    """Tell whether a folder shows nothing at all, as a mount point does without its disk."""
    return path.is_dir() and not any(_is_visible(entry.name) for entry in path.iterdir())


def why_unreachable(path: Path) -> str:
    """Say why a path that was listed leads to no file, and what to do about it."""
    with suppress(OSError):
        if path.is_symlink() and not os.access(path, os.F_OK):
            return (
                f"a link to {path.readlink()}, which is not there; "
                "connect its disk, or else remove the link"
            )
        if not path.is_dir():
            return "not a regular file; move it out of the folder"
        if is_empty_folder(path):
            return "an empty folder that held videos; mount its disk, or else remove the folder"
    return "a folder, unreadable or in a list; check its permissions, or list its files"


def _listed_videos(listing: Path) -> dict[str, Path]:
    """Read a list of paths. Names start below the list's folder, or one that holds them all."""
    root = listing.absolute().parent
    paths = []
    for line in read_text(listing).splitlines():
        written = line.strip().strip('"')
        if "\0" in written:
            raise InputError(
                f"{listing} is not UTF-8 text; save it as that, with a path on each line"
            )
        if written:
            paths.append(absolute_path(Path(written), root))
    if not all(path.is_relative_to(root) for path in paths):
        root = Path(os.path.commonpath([path.parent for path in paths]))
    return _by_name({path.relative_to(root).as_posix(): path for path in paths})


def _take_frame_folders(scan: FolderScan, folder: Path, takes: FrameFolderChoice | None) -> None:
    """Add to a scan's files, or to its outputs, the folders of frames that count as videos.

    Beside one that counts, the others are no thumbnails either, even if they have no rate yet.
    """
    stems = {name.rpartition(".")[0] for name in scan.files}
    has_files, candidates = bool(scan.files), {}
    for name, frames in list(scan.frame_folders.items()):
        path = folder / frames.folder.relative_to(folder.absolute())
        if name in stems:  # the frames of the video beside it, which would count twice
            del scan.frame_folders[name]
            scan.passed_over += list_folder(path).image_counts
        elif is_flow_output(path / frames.names[0]):
            scan.outputs[name] = path
        elif not (frames.fault and has_files):
            candidates[name] = path
    if any(starmap(takes, candidates.items())) if takes else not has_files:
        scan.files |= candidates
    scan.files, scan.outputs = _by_name(scan.files), _by_name(scan.outputs)


def _scan_listed(listed: ListedVideos, takes: FrameFolderChoice | None) -> FolderScan:
    """Take each listed path as a video, and each listed folder for the videos that it holds."""
    scan = FolderScan()
    for path in listed.paths:
        name = _as_text(path.relative_to(listed.folder).as_posix())
        if is_one_video(path) or not path.is_dir():
            scan.files[name] = path
            if frames := frames_in(path):
                scan.frame_folders[name] = frames
            continue
        prefix = "" if path == listed.folder else f"{name}/"
        below = scan_videos(path, takes and partial(_takes_below, takes, prefix))
        scan.frame_folders |= {
            prefix + name: frames
            for name, frames in below.frame_folders.items()
            if name not in below.outputs
        }
        scan.files |= {prefix + name: path for name, path in below.usable.items()}
        scan.unreachable |= {prefix + name: path for name, path in below.unreachable.items()}
        scan.passed_over += below.passed_over
    scan.files = _by_name(scan.files)
    return scan


def _takes_below(takes: FrameFolderChoice, prefix: str, name: str, path: Path) -> bool:
    return takes(prefix + name, path)


def _as_text(name: str) -> str:
    """Return a name as text, which a path need not be."""
    return os.fsencode(name).decode(errors="backslashreplace")


def _by_name(path_by_name: dict[str, Path]) -> dict[str, Path]:
    return dict(sorted(path_by_name.items()))


def _kind(path: Path) -> Literal["file", "folder", "unreachable"]:
    try:
        return "folder" if stat.S_ISDIR(path.stat().st_mode) else "file"
    except OSError:  # a link that leads nowhere, or a disk that no longer answers
        return "unreachable"


def _is_visible(name: str) -> bool:
    return not name.startswith(".") and name not in _SYSTEM_NAMES


def _is_workspace(folder: Path) -> bool:
    """Look inside a folder's workspace.json, since other programs have files of that name too."""
    try:
        return b'"recipe_by_stream"' in (folder / CHOICES_FILE).read_bytes()
    except OSError:
        return False


def _by_extension(counts: Counter[str]) -> str:
    """List counts of files, the most common extension first, such as "12 .jpg, 1 with none"."""
    ranked = sorted(counts, key=lambda extension: (-counts[extension], extension))
    parts = [f"{counts[extension]:,} {extension or 'with none'}" for extension in ranked]
    if len(parts) > _MOST_EXTENSIONS_NAMED:
        parts[_MOST_EXTENSIONS_NAMED:] = ["..."]
    return ", ".join(parts)
