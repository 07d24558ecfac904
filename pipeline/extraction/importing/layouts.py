"""Finds which videos a source of features holds, and where each one's rows are.

They lie in a folder of arrays or of tables, in one HDF5 file, or in one JOINTFeatures array.
"""

import logging
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

from pipeline.annotations.readers.thumos import annotated_videos
from pipeline.core.errors import InputError
from pipeline.core.wording import counted, named
from pipeline.extraction.importing.array_files import read_array_file
from pipeline.extraction.importing.hdf5_files import HDF5_SUFFIXES, read_hdf5, videos_in
from pipeline.extraction.importing.rows import FeatureError, Rows, VideoRows, as_matrix
from pipeline.extraction.importing.text_tables import TEXT_SUFFIXES, holds_labels, read_text_table
from pipeline.extraction.importing.trackers import tracked_video, without_by_products
from pipeline.storage.locations import CHOICES_FILE, real_path
from pipeline.storage.npy import read_npy
from pipeline.videos.finding import FolderScan, default_labels, scan_folder, why_unreachable
from pipeline.videos.names import FEATURE_FILE_SUFFIXES

logger = logging.getLogger(__name__)

_JOINT = re.compile(r"(.+)-[^-]+-JOINTFeatures\.npy", re.IGNORECASE)
_OUR_FILE = re.compile(r"runs/.*/losses\.csv|.*/[0-9a-f]{32}-[0-9a-f]{16}\.h5")
_STREAMS = ("rgb", "flow")


@dataclass(frozen=True)
class Layout:
    """A layout is what a folder of features holds."""

    rows_by_video: dict[str, VideoRows]
    labels: Path  # the default labels of these videos, which need not exist
    stream_count: int | None = None  # None unless the layout itself tells
    unreachable: dict[str, str] = field(default_factory=dict)  # the reason, by subfolder


def find_layout(source: Path, timing_table: Path | None) -> Layout:
    """Find the videos of a folder of features, or of one file. No video's rows are read yet.

    Raises:
        InputError: If there are no features, or it is unclear which video a file belongs to.
    """
    if not source.exists():
        raise InputError(f"there is no folder {source}")
    if source.is_dir():
        listing = _scan(source, timing_table)
    else:
        listing = FolderScan(files={source.name: source})
    paths = listing.usable.values()
    unreachable = {name: why_unreachable(path) for name, path in listing.unreachable.items()}
    joint = [path for path in paths if _JOINT.fullmatch(path.name)]
    if len(joint) > 1:
        raise InputError(
            f"{source} holds {joint[0].name} and {joint[1].name}; give --from one file"
        )
    if joint:
        return _joint_layout(joint[0])
    suffixes = (*FEATURE_FILE_SUFFIXES, *TEXT_SUFFIXES, *HDF5_SUFFIXES)
    if not any(path.suffix.lower() in suffixes for path in paths):
        causes = [f"{name} is {reason}" for name, reason in unreachable.items()]
        cause = f": {causes[0] if causes else listing.contents}" if source.is_dir() else ""
        raise InputError(
            f"there are no features (.npy, .npz, .pt, .csv or .h5) in or below {source}{cause}"
        )
    if any(path.name == "videoname.npy" for path in paths):
        raise InputError(
            f"{source} holds annotations but no *-JOINTFeatures.npy; put it beside them"
        )
    if listing.remark:
        logger.info(listing.remark)
    labels = default_labels(source if source.is_dir() else source.parent)
    parts = [part for name, path in listing.usable.items() for part in _parts_of(name, path)]
    return Layout(_group_by_video(parts), labels, unreachable=unreachable)


def _scan(folder: Path, timing_table: Path | None) -> FolderScan:
    """Find a folder's arrays or, if it has none, its tables and HDF5 files of features."""
    arrays = scan_folder(folder, FEATURE_FILE_SUFFIXES)
    tables = scan_folder(folder, (*TEXT_SUFFIXES, *HDF5_SUFFIXES))
    timing_path = timing_table and real_path(timing_table)
    found = {name: path for name, path in tables.files.items() if real_path(path) != timing_path}
    if (folder / CHOICES_FILE).exists():  # The folder is itself a workspace.
        found = {name: path for name, path in found.items() if not _OUR_FILE.fullmatch(name)}
    texts = [name for name, path in found.items() if path.suffix.lower() in TEXT_SUFFIXES]
    labels = {name for name in texts if holds_labels(found[name])}
    if arrays.files or (arrays.outputs and found.keys() <= labels):
        if others := [name for name in found if name not in labels]:
            logger.warning(
                f"Passed over {named(others)}: beside arrays, no table or HDF5 file is imported. "
                "If those are features, move them to a folder of their own, and import that"
            )
        return arrays
    if others := sorted(name for name in labels if PurePosixPath(name).stem != "labels"):
        count = counted(len(others), "table")
        logger.info(f"Passed over {count} of labels or of videos: {named(others)}")
    names = without_by_products([name for name in found if name not in labels])
    if not names:
        return arrays
    tables.files = {name: found[name] for name in names}
    return tables


def _parts_of(file: str, path: Path) -> list[tuple[str, VideoRows]]:
    """Return what a file holds, each under the name of its video and of any stream."""
    name, suffix = str(PurePosixPath(file).with_suffix("")), path.suffix.lower()
    if suffix in FEATURE_FILE_SUFFIXES:
        return [(name, VideoRows(file, partial(read_array_file, path)))]
    if suffix in TEXT_SUFFIXES:
        return [(tracked_video(name), VideoRows(file, partial(read_text_table, path)))]
    if not (place_by_video := videos_in(path)):
        return [(tracked_video(name), VideoRows(file, partial(read_hdf5, path)))]
    folder = PurePosixPath(file).parent
    return [
        (str(folder / video), VideoRows(f"{file}, {place}", partial(read_hdf5, path, place)))
        for video, place in place_by_video.items()
    ]


def _joint_layout(path: Path) -> Layout:
    """Read a JOINTFeatures array. It holds no names: its order is that of the annotations."""
    annotations = path.with_name(_JOINT.sub(r"\1-Annotations", path.name))
    if not annotations.is_dir():
        raise InputError(f"{path.name} holds no video names; put {annotations.name}/ beside it")
    videos, arrays = annotated_videos(annotations), read_npy(path)
    if arrays.shape[:1] != (len(videos),) or len(set(videos)) < len(videos):
        raise InputError(
            f"{path} does not hold one array for each of the {len(videos)} videos in {annotations}"
        )

    def read(array: Any) -> Rows:
        return Rows([as_matrix(array)])

    rows_by_video = {
        video: VideoRows(f"{path.name}, {video}", partial(read, array))
        for video, array in zip(videos, arrays, strict=True)
    }
    return Layout(rows_by_video, annotations, stream_count=2)


def _video_and_stream(name: str) -> tuple[str, str]:
    """Split a name: `test/rgb/a` and `test/a_rgb` both give `test/a` and `rgb`."""
    *folders, stem = PurePosixPath(name).parts
    for folder in reversed(folders):
        if folder.lower() in _STREAMS:
            folders.remove(folder)
            return "/".join([*folders, stem]), folder.lower()
    if match := re.fullmatch(r"(?P<stem>.+)[-_.](?P<stream>rgb|flow)", stem, re.IGNORECASE):
        return "/".join([*folders, match["stem"]]), match["stream"].lower()
    return "/".join([*folders, stem]), ""


def _group_by_video(parts: Sequence[tuple[str, VideoRows]]) -> dict[str, VideoRows]:
    """Give each video its file, or its pair of an RGB file and a flow file."""
    names = [_video_and_stream(name) for name, _ in parts]
    with_flow = {video for video, stream in names if stream == "flow"}
    is_paired = any(video in with_flow for video, stream in names if stream == "rgb")
    is_one_stream = len(parts) > 1 and len({stream for _, stream in names}) == 1
    if not (is_paired or is_one_stream):  # then "flow" is part of a name, as in traffic_flow.npy
        names = [(name, "") for name, _ in parts]
    parts_by_video: defaultdict[str, dict[str, VideoRows]] = defaultdict(dict)
    for (video, stream), (_, part) in zip(names, parts, strict=True):
        first = parts_by_video[video].setdefault(stream, part)
        if first is not part:
            raise InputError(
                f"{first.location} and {part.location} are both the features of {video}; keep one"
            )

    def read(part_by_stream: Mapping[str, VideoRows]) -> Rows:
        if not is_paired:
            return next(iter(part_by_stream.values())).read()
        if part_by_stream.keys() != set(_STREAMS):
            raise FeatureError("other videos have one rgb and one flow file; give it those two")
        pair = [part_by_stream[stream].read() for stream in _STREAMS]
        if any(rows.columns for rows in pair):
            raise FeatureError("two tables are not joined; save them as one, and give --streams 2")
        return Rows([matrix for rows in pair for matrix in rows.streams])

    return {
        video: VideoRows(
            " and ".join(part.location for part in part_by_stream.values()),
            partial(read, part_by_stream),
        )
        for video, part_by_stream in parts_by_video.items()
    }
