"""Finds the group of each video in a summary: by its labels, or else by its top folder."""

import logging
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from pipeline.core.errors import InputError
from pipeline.core.wording import counted, named
from pipeline.outputs.export.job import ExportJob
from pipeline.outputs.export.segments import ExportedSegments, likely_path
from pipeline.videos.finding import default_labels
from pipeline.videos.given import folder_of
from pipeline.videos.names import top_folder

logger = logging.getLogger(__name__)


def find_groups(
    job: ExportJob, exported: ExportedSegments, videos: Collection[str]
) -> dict[str, str]:
    """Name each video's group. One with neither a group nor a folder is a group of its own.

    Raises:
        InputError: The labels beside the videos contradict the run's, or those given name none.
    """
    groups = _stated_groups(job, exported, videos)
    by_folder = {video: top_folder(video) or video for video in videos if video not in groups}
    alone = [video for video, group in by_folder.items() if group == video]
    if in_folders := len(by_folder) - len(alone):
        logger.info(f"The top folder is the group of {counted(in_folders, 'video')} without one")
    if alone:
        logger.warning(
            f"A video with no group and no folder is a group of its own ({len(alone):,} here: "
            f"{named(alone)}); --labels FILE with the columns video,group gives it one"
        )
    return groups | by_folder


def _stated_groups(
    job: ExportJob, exported: ExportedSegments, videos: Collection[str]
) -> dict[str, str]:
    """Return the groups that --labels, the source itself or the videos' default labels name."""
    groups = exported.groups
    if job.groups_file:
        given = _read_groups(job, job.groups_file, videos)
        if not given:
            raise InputError(
                f"{job.groups_file} gives none of these videos a group; "
                "write a row such as `a.mp4,mouse1` under `video,group`"
            )
        return groups | given
    if not exported.has_scores:
        return groups
    for path, its_videos in _default_label_files(job, exported, videos).items():
        for video, group in _read_groups(job, path, videos).items():
            if video in its_videos and groups.setdefault(video, group) != group:
                raise InputError(
                    f"{path} puts {video} in the group {group!r}, and the run's labels put it in "
                    f"{groups[video]!r}; give --labels the file that is right"
                )
    return groups


def _read_groups(job: ExportJob, path: Path, videos: Collection[str]) -> dict[str, str]:
    """Read the groups of these videos, and warn if the file puts other videos in them too."""
    labels = job.read_labels(path, is_for_groups=True)
    matched = labels.matched(videos, needed=(), quietly=True)
    groups = {video: annotation.group for video, annotation in matched.items() if annotation.group}
    group_names, full_names = set(groups.values()), labels.full_names(videos)
    absent = [name for name in labels if not full_names[name] and labels[name].group in group_names]
    if absent:
        logger.warning(
            f"{path} gives these groups {counted(len(absent), 'video')} that the source lacks, "
            f"so those are short: {named(absent)}"
        )
    return groups


def _default_label_files(
    job: ExportJob, exported: ExportedSegments, videos: Collection[str]
) -> dict[Path, set[str]]:
    """Return the label files that lie with these very videos, and the videos that each is for.

    The workspace's own labels do not serve for another folder's videos of the same names.
    """
    videos_by_folder = defaultdict(set)
    for video, folder in _videos_folders(exported):
        videos_by_folder[folder].add(video)
    files: defaultdict[Path, set[str]] = defaultdict(set)
    for folder, its_videos in videos_by_folder.items():
        files[default_labels(folder)] |= its_videos | exported.trained_on.keys()
    if given := job.videos_folder:
        files[default_labels(folder_of(given))] |= set(videos)
    for imported in filter(None, map(job.workspace.imported, job.workspace.choices.imported_sets)):
        for video, entry in {**exported.predicted, **exported.trained_on}.items():
            is_same = entry.sha256 in (None, imported.sha256_by_name.get(video))
            if is_same and (video in imported.sha256_by_name or video in imported.problems):
                files[imported.labels].add(video)
    return {path: its_videos for path, its_videos in files.items() if path.is_file()}


def _videos_folders(exported: ExportedSegments) -> Iterator[tuple[str, Path]]:
    """Yield each video that has a file, with the folder from which its name starts."""
    paths: Mapping[str, Path] = {
        **exported.paths,
        **{video: likely_path(known) for video, known in exported.known.items()},
    }
    for video, path in paths.items():
        if (depth := video.count("/")) < len(path.parents):
            yield video, path.parents[depth]
