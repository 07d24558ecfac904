"""Decides where an export goes: the names of its files, and which earlier ones they may replace."""

import hashlib
import itertools
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from pipeline.core.errors import InputError
from pipeline.evaluation.provenance import Provenance
from pipeline.evaluation.provenance_files import save_with_record
from pipeline.storage.files import abandoned
from pipeline.storage.outputs import RECORD_NAME, Outputs
from pipeline.videos.names import without_extension

_MOST_NAME_BYTES = 150


def safe_name(text: str) -> str:
    """Turn any text into one part of a path that is valid on every system."""
    name = re.sub(r'[\x00-\x1f\x7f-\x9f<>:"/\\|?*]', "_", text).strip(". ") or "_"
    return name.encode()[:_MOST_NAME_BYTES].decode(errors="ignore")


def distinct_names(name_by_key: Mapping[str, str]) -> dict[str, str]:
    """Number the names that would collide, even if only where letter case is ignored."""
    taken, distinct = set(), {}
    for key, name in name_by_key.items():
        distinct[key], numbers = name, itertools.count(2)
        while distinct[key].casefold() in taken:
            distinct[key] = f"{name}-{next(numbers)}"
        taken.add(distinct[key].casefold())
    return distinct


def file_stems(videos: Collection[str], separator: str = "/") -> dict[str, str]:
    """Name a file for each video, inside the export, and with its extension only if that is needed.

    Args:
        videos: The videos' names.
        separator: What stands between the folders of a name.
    """
    counts, stems = Counter(map(without_extension, videos)), {}
    for video in videos:
        stem = video if counts[without_extension(video)] > 1 else without_extension(video)
        stems[video] = separator.join(map(safe_name, stem.lstrip("/").split("/")))
    return distinct_names(stems)


def check_table(path: Path, header_start: str, overwrite: bool) -> None:
    """Refuse a CSV's path unless it is free, or holds an earlier export that may be replaced."""
    if path.suffix.lower() != ".csv" or path.is_dir():
        raise InputError("this format is CSV; end --out in .csv")
    if not path.exists():
        return
    if not overwrite:
        raise _taken(path)
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        start = file.read(len(header_start))
    if start not in ("", header_start) and Outputs(path.parent).state(path) == "unknown":
        raise InputError(f"{path} holds something other than this export; choose another --out")


def write_table(path: Path, text: str, provenance: Provenance | None = None) -> None:
    """Write CSV for a spreadsheet. Without a byte-order mark, Excel takes UTF-8 for Latin."""
    save_with_record(path, text if text.isascii() else f"\ufeff{text}", provenance)


@contextmanager
def exporting_to(
    folder: Path, description: object, overwrite: bool, failed_videos: Collection[str] = ()
) -> Iterator[Outputs]:
    """Open a folder that is empty, may be overwritten, or holds this very export unfinished.

    `description` is anything whose `repr` tells this export from any other. If there are
    `failed_videos` when the block ends, the export stays unfinished, and so may be repeated.
    """
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file; give --out a folder")
    # Other tools read such a folder whole, so a kept file must not look like a second export.
    outputs = Outputs(folder, kept_files_open=False)
    job = hashlib.sha256(repr(description).encode()).hexdigest()
    if outputs.unfinished_job == job:
        for path in abandoned(folder.glob("**/.*.tmp")):
            path.unlink(missing_ok=True)
    elif not overwrite and _holds_files(folder):
        raise _taken(folder)
    with outputs.job(job):
        yield outputs
    if failed_videos:
        outputs.leave_unfinished(job)


def _holds_files(folder: Path) -> bool:
    """Tell whether a folder holds more than its record and empty folders, as failures leave."""
    paths = (path for path in folder.rglob("*") if path != folder / RECORD_NAME)
    return any(path.is_symlink() or not path.is_dir() for path in paths)


def check_unedited(outputs: Outputs, paths: Iterable[Path]) -> None:
    """Refuse to replace an edited file, before anything is written and an export is half done."""
    if edited := next((path for path in paths if outputs.state(path) == "edited"), None):
        raise InputError(
            f"{edited} has been edited since it was exported; move it, or give another --out"
        )


def write_texts(outputs: Outputs, text_by_name: Mapping[str, str]) -> None:
    """Write files into an export by their paths inside it, unless one there has been edited."""
    check_unedited(outputs, (outputs.folder / name for name in text_by_name))
    for name, text in text_by_name.items():
        outputs.write_text(outputs.folder / name, text)


def _taken(path: Path) -> InputError:
    return InputError(f"{path} is there already; give another --out, or --overwrite")
