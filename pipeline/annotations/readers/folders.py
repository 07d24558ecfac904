"""Labels that lie in a folder's shape: a file of frames for each video, or class subfolders."""

import itertools
import re
from collections.abc import Iterable, Mapping
from pathlib import Path, PurePosixPath

from pipeline.annotations.classes import is_missing, means_nothing
from pipeline.annotations.labels import SPLIT_SPELLINGS, Label, Labels
from pipeline.annotations.names import without_extension
from pipeline.annotations.options import Reading
from pipeline.annotations.table import read_text, tidy_label
from pipeline.errors import InputError

_SILENCE = "sil"  # Breakfast's name for the background


def _class(name: str) -> str:
    label = tidy_label(name)
    return "" if label.lower() == _SILENCE or means_nothing(label) else label


def is_framewise(text: str) -> bool:
    """Tell a class on each line from lines that also hold times or the name of a video."""
    for line in {*text.splitlines()}:
        words = re.split(r"[\s,;|]+", line.strip())
        times = sum(bool(re.fullmatch(r"[\d.:-]*\d", word)) for word in words)
        has_time = times > 1 or re.search(r"\d[.:]\d", line) or "\t" in line.strip()
        if len(words) > 1 and (has_time or without_extension(words[0]) != words[0]):
            return False
    return True


def read_framewise(source: Path, path_by_name: Mapping[str, Path], reading: Reading) -> Labels:
    """A class name on each line, for each frame, as MS-TCN has them."""
    fps, rows = reading.rate(source, "at which it has one line for each frame"), []
    for name, path in path_by_name.items():
        video, start = name[: -len(".txt")], 0
        rows.append(Label(str(path), video, ""))
        lines = read_text(path, reading.encoding).rstrip().splitlines()
        class_by_line = {line: _class(line) for line in {*lines}}
        for label, group in itertools.groupby(lines, key=class_by_line.__getitem__):
            end = start + len(list(group))
            if is_missing(label):
                raise InputError(
                    f"{path}, line {start + 1}: the label {label!r} is unclear; "
                    "write background if nothing happens"
                )
            if label:
                rows.append(
                    Label(f"{path}, line {start + 1}", video, label, None, (start / fps, end / fps))
                )
            start = end
    return Labels(source, "spans", rows)


def read_subfolders(source: Path, names: Iterable[str]) -> Labels:
    """CLASS/a.mp4, or SPLIT/CLASS/a.mp4. A video outside those is not labelled."""
    rows = []
    for name in names:
        folders = PurePosixPath(name).parts[:-1]
        split = SPLIT_SPELLINGS.get(folders[0].lower()) if folders else None
        if len(folders) > bool(split):
            rows.append(Label(str(source / name), name, _class(folders[bool(split)]), split))
    if not rows:
        raise InputError(f"{source} has no labels: no annotation files, and no class subfolders")
    if len({row.split is None for row in rows}) > 1:
        stray = next(row for row in rows if row.split is None)
        raise InputError(f"{stray.place} is in no train, val or test folder; move it into one")
    return Labels(source, "tags", rows)
