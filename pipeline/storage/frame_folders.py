"""Tells from a folder's file names whether it holds a video as numbered frames, and which."""

import hashlib
import itertools
import math
import os
import re
import time
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from pipeline.core.wording import named

_FORMAT_BY_EXTENSION = {
    ".bmp": "bmp",
    ".jpeg": "jpg",
    ".jpg": "jpg",
    ".png": "png",
    ".tif": "tif",
    ".tiff": "tif",
}
_NUMBER = re.compile(r"([0-9]+)")
# As denseflow, TSN, MMAction2 and EPIC-KITCHENS name the two directions of stored flow.
_FLOW_PATTERN = re.compile(r"(.*flow[-_]?)?[xyuv][-_]?#\.\w+|flow[-_]?#\.\w+", re.IGNORECASE)
_STRAY_SHARE = 0.1  # other numbered images are strays if they are fewer than this, for each frame
_MOST_STEP = 1000  # numbers that lie further apart are times, and not counts of frames
_LEAST_PRESENT_SHARE = 0.1  # and so are numbers of which fewer are there

# A command looks at a folder many times. Where that is slow, a look serves for a while, unless a
# file is added, removed or renamed.
_LEAST_REMEMBERED_FILES = 5000
_REMEMBERED_SECONDS_PER_FILE = 1e-4
_MOST_REMEMBERED_FOLDERS = 8


@dataclass(frozen=True)
class FrameSequence:
    """These are the numbered frames in one folder.

    Attributes:
        folder: Where they lie.
        names: Their file names, in the order of their numbers.
        numbers: The number in each name.
        fault: Why they cannot be taken for one video, and what to do; empty if they can.
    """

    folder: Path
    names: list[str]
    numbers: list[int]
    fault: str = ""

    @cached_property
    def step(self) -> int:
        """By how much the numbers rise, such as 5 where every fifth frame was kept."""
        return math.gcd(*(number - self.numbers[0] for number in self.numbers))

    @cached_property
    def signature(self) -> str:
        """A key in the form of a file's signature, which changes with a write to any frame."""
        size_bytes, changed_ns, digest = 0, 0, hashlib.sha256()
        prefix = f"{self.folder}{os.sep}"
        for name in self.names:
            try:
                stat = os.stat(prefix + name)  # noqa: PTH116  # A Path would take twice as long.
            except FileNotFoundError:  # a link that leads nowhere
                continue
            size_bytes += stat.st_size
            changed_ns = max(changed_ns, stat.st_ctime_ns)
            digest.update(os.fsencode(f"{name}/{stat.st_mtime_ns}/{stat.st_ctime_ns}/"))
        return f"{size_bytes}:{digest.hexdigest()[:32]}:{changed_ns}:{self.folder.stat().st_ino}"

    def read(self, index: int) -> bytes:
        """Return the content of one frame's file, which is nothing if the file is gone."""
        try:
            with open(f"{self.folder}{os.sep}{self.names[index]}", "rb", 0) as file:  # noqa: PTH123
                return file.read()
        except FileNotFoundError:
            return b""


@dataclass(frozen=True)
class Listing:
    """A listing holds what lies directly in a folder.

    Attributes:
        other_names: The names of all but its visible images.
        image_counts: How many images it has, by extension.
        frames: The numbered frames among those, if there are any.
    """

    other_names: list[str]
    image_counts: Counter[str] = field(default_factory=Counter)
    frames: FrameSequence | None = None


# Each large folder's listing, with the folder's times then and the moment until which it serves.
_remembered: dict[Path, tuple[tuple[int, int], float, Listing]] = {}


def frames_in(path: Path) -> FrameSequence | None:
    """Return a folder's numbered frames, or None for any other folder and for a file."""
    return list_folder(path).frames if path.is_dir() else None


def list_folder(folder: Path) -> Listing:
    """List a folder, without looking at any image itself. Raises OSError if it cannot be read."""
    folder, stat = folder.absolute(), folder.stat()
    version = stat.st_mtime_ns, stat.st_ctime_ns
    earlier = _remembered.get(folder)
    if earlier and earlier[0] == version and time.monotonic() < earlier[1]:
        return earlier[2]

    other_names, names_by_extension = [], defaultdict(list)
    with os.scandir(folder) as entries:
        for entry in entries:
            name = entry.name
            extension = name[name.rfind(".") :].lower()
            is_image = extension in _FORMAT_BY_EXTENSION and name[0] != "."
            if is_image and (entry.is_symlink() or entry.is_file()):
                names_by_extension[extension].append(name)
            else:
                other_names.append(name)
    counts = Counter({extension: len(names) for extension, names in names_by_extension.items()})
    frames = _choose_frames(folder, itertools.chain(*names_by_extension.values()))
    listing = Listing(other_names, counts, frames)

    if counts.total() >= _LEAST_REMEMBERED_FILES:
        serves_until = time.monotonic() + counts.total() * _REMEMBERED_SECONDS_PER_FILE
        _remembered[folder] = version, serves_until, listing
        for oldest in list(_remembered)[:-_MOST_REMEMBERED_FOLDERS]:
            _remembered.pop(oldest, None)
    return listing


def _choose_frames(folder: Path, image_names: Iterable[str]) -> FrameSequence | None:
    """Pick the images whose names differ in their numbers alone, and are not flow or strays."""
    names_by_pattern = defaultdict(list)
    for name in image_names:
        stem, dot, extension = name.lower().rpartition(".")
        pattern = f"{_NUMBER.sub('#', stem)}.{_FORMAT_BY_EXTENSION[dot + extension]}"
        names_by_pattern[pattern].append(name)
    sequences = {
        pattern: names
        for pattern, names in names_by_pattern.items()
        if len(names) > 1 and "#" in pattern and not _FLOW_PATTERN.fullmatch(pattern)
    }
    if not sequences:
        return None
    names = max(sequences.values(), key=len)
    rivals = [each for each in sequences.values() if len(each) >= _STRAY_SHARE * len(names)]
    if len(rivals) > 1:
        firsts = named(sorted(map(min, rivals)))
        fault = f"it holds several sequences ({firsts}); give each a folder of its own"
        return FrameSequence(folder, sorted(itertools.chain(*rivals)), [], fault)
    return _in_order(folder, names)


def _in_order(folder: Path, names: list[str]) -> FrameSequence | None:
    """Order the images of one pattern by the one number in which their names differ."""
    columns = zip(*(map(int, _NUMBER.findall(name)) for name in names), strict=False)
    varying = [numbers for numbers in columns if min(numbers) != max(numbers)]
    if not varying:
        return None
    if len(varying) > 1:
        fault = (
            f"its images' names differ in more than one number ({min(names)}, {max(names)}); "
            "give each sequence a folder of its own, and number its frames 1, 2, 3"
        )
        return FrameSequence(folder, sorted(names), [], fault)
    order = sorted(range(len(names)), key=varying[0].__getitem__)
    names, numbers = [names[index] for index in order], [varying[0][index] for index in order]
    frames = FrameSequence(folder, names, numbers)
    return FrameSequence(folder, names, numbers, fault) if (fault := _fault(frames)) else frames


def _fault(frames: FrameSequence) -> str:
    """Say why these numbers cannot be those of a video's frames, if they cannot."""
    names, numbers = frames.names, frames.numbers
    for index, (number, following) in enumerate(itertools.pairwise(numbers)):
        if number == following:
            first, second = sorted(names[index : index + 2])
            return f"{first} and {second} have the same number; remove one"
    present_share = len(numbers) * frames.step / (numbers[-1] - numbers[0] + frames.step)
    if frames.step > _MOST_STEP or present_share < _LEAST_PRESENT_SHARE:
        return (
            f"its {len(names):,} images are numbered from {numbers[0]} to {numbers[-1]}, which "
            "is no count of frames; number them 1, 2, 3"
        )
    return ""
