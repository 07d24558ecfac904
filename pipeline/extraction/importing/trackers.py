"""Knows how DeepLabCut and SLEAP name their files, and which of those hold a video's poses."""

import logging
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import PurePosixPath

from pipeline.core.wording import counted, named
from pipeline.extraction.importing.hdf5_files import HDF5_SUFFIXES
from pipeline.extraction.importing.text_tables import TEXT_SUFFIXES

logger = logging.getLogger(__name__)

_NETWORK = r"(?i:(res|mob|eff|efficient|dlcr|hr)net|dekr|rtmpose|cspnext|top_?down|ctd)"
# The first that fits gives the video. Its name, or the project's, may itself hold "DLC_".
_TRACKED_NAMES = (
    re.compile(rf"(?P<video>.+?)(DLC|DeepCut)_{_NETWORK}[^/]*shuffle\d[^/]*"),
    re.compile(r"(?P<video>.+)(DLC|DeepCut)_[^/]*shuffle\d[^/]*"),
    re.compile(r"(?P<video>.+?)_(DLC_3D|superanimal_)[^/]*"),
    re.compile(r"(?P<folder>.*/)?([^/]*\.\d{3}_)?(?P<video>[^/]+)\.analysis"),  # SLEAP's
)
# DeepLabCut's labelled training frames, and the lengths and angles of its skeleton.
_BY_PRODUCT = re.compile(r"(.*/)?(CollectedData_|machinelabels-iter).*|.*shuffle\d.*_skeleton")
_FILTERED = "_filtered"


def tracked_video(name: str) -> str:
    """Take a tracker's additions off a file's name, which has no extension."""
    for pattern in _TRACKED_NAMES:
        if match := pattern.fullmatch(name):
            return (match.groupdict().get("folder") or "") + match["video"]
    return name


def video_of_table(file: str) -> str:
    """Return the video whose rows a table of this name would hold, with or without extension."""
    stem, _, extension = file.rpartition(".")
    is_table = f".{extension.lower()}" in (*TEXT_SUFFIXES, *HDF5_SUFFIXES)
    return tracked_video(stem if is_table else file)


def without_by_products(files: Sequence[str]) -> list[str]:
    """Keep one of the files in which a tracker has saved the same poses.

    HDF5 goes before text. Filtered poses go before raw ones only if every video has them, since
    a model could otherwise tell videos apart by their jitter.
    """
    files_by_result: defaultdict[str, list[str]] = defaultdict(list)
    for file in files:
        name = str(PurePosixPath(file).with_suffix(""))
        if not _BY_PRODUCT.fullmatch(name):
            is_tracked = tracked_video(name) != name
            files_by_result[name.removesuffix(_FILTERED) if is_tracked else file].append(file)

    def is_filtered(file: str) -> bool:
        return PurePosixPath(file).stem.endswith(_FILTERED)

    prefers_filtered = all(any(map(is_filtered, same)) for same in files_by_result.values())

    def rank(file: str) -> tuple[bool, bool]:
        return is_filtered(file) == prefers_filtered, file.lower().endswith(HDF5_SUFFIXES)

    kept = [max(same, key=rank) for same in files_by_result.values()]
    if others := sorted({*files} - {*kept}):
        count = counted(len(others), "other file")
        logger.info(f"Took one file of poses for each video, and not {count}: {named(others)}")
    return kept
