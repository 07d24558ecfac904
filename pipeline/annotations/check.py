"""Holds labels against the videos and their lengths, before any long work."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from pipeline.annotations.collection import Annotations
from pipeline.annotations.options import ReadOptions
from pipeline.annotations.rows import LabelRow
from pipeline.core.errors import InputError
from pipeline.core.wording import counted, named
from pipeline.storage.recipes import Recipe
from pipeline.storage.records import ImportedSet
from pipeline.storage.workspace import Workspace
from pipeline.videos.files import stated_lengths_seconds
from pipeline.videos.folder import VideoFolder
from pipeline.videos.names import VideoNames

_SLACK_SECONDS = 1.0
_MOST_REMARKS = 5


def with_video_files(
    options: ReadOptions, path_by_name: Mapping[str, Path], folder: Path | None = None
) -> ReadOptions:
    """Let the readers of labels measure these videos, which lie in `folder` if that is given."""
    if not path_by_name:
        return options
    folder = folder if folder and folder.is_dir() else None
    return replace(options, videos_folder=folder, measure_videos=partial(_measure, path_by_name))


def with_videos(options: ReadOptions, source: VideoFolder | ImportedSet) -> ReadOptions:
    """Let the readers of labels measure a folder's videos. Imported features have none."""
    if isinstance(source, ImportedSet):
        return options
    return with_video_files(options, source.path_by_name or {}, source.path)


def _measure(
    path_by_name: Mapping[str, Path], place_by_name: Mapping[str, str]
) -> dict[str, float]:
    """Measure videos by their files' headers, since features end at their last whole row."""
    fits = VideoNames(path_by_name).find_all(place_by_name)
    seconds = stated_lengths_seconds(
        {video: path_by_name[video] for video in fits.values() if video}
    )
    return {name: seconds[video] for name, video in fits.items() if video and video in seconds}


def durations_of(
    names: Collection[str], source: VideoFolder | ImportedSet, workspace: Workspace
) -> dict[str, float]:
    """Return the videos' lengths in seconds, by their cached features or else by their headers.

    A video that has neither is left out.
    """
    paths: dict[str, Path] = {}
    source_fps = None
    if isinstance(source, ImportedSet):
        recipes: Sequence[Recipe] = source.recipes[:1]
        sha256_by_name = {name: source.sha256_by_name.get(name) for name in names}
    else:
        recipes = [*workspace.choices.recipe_by_stream.values()][:1]
        all_paths, source_fps = source.path_by_name or {}, source.source_fps
        paths = {name: all_paths[name] for name in names if name in all_paths}
        paths = {name: path for name, path in paths.items() if path.exists()}
        sha256_by_name = {name: workspace.digests.recall(path) for name, path in paths.items()}
    seconds = {
        name: float(workspace.open(sha256, recipes).times[-1, 1])
        for name, sha256 in sha256_by_name.items()
        if sha256 and recipes and workspace.has_sound(sha256, recipes)
    }
    unmeasured = {name: path for name, path in paths.items() if name not in seconds}
    return seconds | stated_lengths_seconds(unmeasured, source_fps)


def remark_on_videos(
    files: Iterable[Annotations | None], source: VideoFolder | ImportedSet, workspace: Workspace
) -> list[str]:
    """Remark on times that lie beyond their video's end, and on videos that no file labels.

    Args:
        files: Annotations under the videos' full names, such as a run's labels and its truth.
        source: The videos.
        workspace: Where their features may be cached.

    Raises:
        InputError: If most times lie far beyond their video's end, and so are not seconds.
    """
    timed_rows: dict[LabelRow, str] = {}  # The truth may be the labels themselves.
    labelled = set[str]()
    for annotations in filter(None, files):
        labelled.update(annotations.labelled())
        for video in annotations:
            rows = annotations.rows_by_video.get(video, ())
            timed_rows.update({row: video for row in rows if _stated_times(row)[1] > 0})
    durations = durations_of(sorted({*timed_rows.values()}), source, workspace)
    remarks = _late_times(
        [(row, durations[video]) for row, video in timed_rows.items() if video in durations]
    )
    if unlabelled := [name for name in source.names if name not in labelled]:
        count = counted(len(unlabelled), "video")
        remarks.append(f"No row for {count}, so only predicted: {named(unlabelled)}")
    return remarks


def _stated_times(row: LabelRow) -> tuple[float, float]:
    """Return the first and the last time that a row writes, or zeros if it has none."""
    start, end = row.span_seconds or (row.time_seconds or 0, row.time_seconds or 0)
    return start, start if end == math.inf else end


def _late_times(rows_and_durations: Sequence[tuple[LabelRow, float]]) -> list[str]:
    remarks, far_remarks = [], []
    for row, duration_seconds in rows_and_durations:
        start, end = _stated_times(row)
        if start < duration_seconds and end <= duration_seconds + _SLACK_SECONDS:
            continue
        subject = "the time is"
        if row.span_seconds:
            noun = "span" if row.label else "stretch"
            subject = f"the {noun} starts" if start >= duration_seconds else f"the {noun} ends"
        remarks.append(f"{row.place}: {subject} after the video's end at {duration_seconds:.1f} s")
        if start > 2 * duration_seconds + _SLACK_SECONDS:
            far_remarks.append(remarks[-1])
    if len(far_remarks) > len(rows_and_durations) / 2:
        raise InputError(
            f"{far_remarks[0]}, as most times are; they must count from the video's start, and if "
            "they are not seconds, give their unit, as in --column start=start:ms "
            "--column end=end:ms, or :frames"
        )
    if len(remarks) > _MOST_REMARKS:
        more_count = len(remarks) - _MOST_REMARKS
        remarks[_MOST_REMARKS:] = [f"So do {more_count} more; times are in seconds"]
    return remarks
