"""Merges label files and decisions and checks them against the videos, for `pipeline labels`."""

import logging
from collections.abc import Sequence
from fractions import Fraction
from functools import reduce
from pathlib import Path

from pipeline.annotations.check import durations_of, remark_on_videos, with_videos
from pipeline.annotations.clicks import Simulation, as_points
from pipeline.annotations.collection import Annotations
from pipeline.annotations.decisions import Decisions
from pipeline.annotations.merging import merged
from pipeline.annotations.options import ReadOptions
from pipeline.annotations.reading import read_annotations
from pipeline.annotations.reviewed_labels import (
    is_about_boundaries,
    report_decisions,
    with_absent_named,
    with_decisions,
    with_new_videos_placed,
)
from pipeline.annotations.reviewed_videos import as_decided, reviewed_videos
from pipeline.annotations.summary import LabelCheck
from pipeline.storage.journal import Journal
from pipeline.storage.workspace import Workspace
from pipeline.videos import Videos
from pipeline.videos.folder import choose_source, names_beside

logger = logging.getLogger(__name__)

_MOST_SUGGESTIONS = 20


def check_labels(
    paths: Sequence[Path],
    videos: Videos | None,
    workspace: Workspace,
    options: ReadOptions,
    simulation: Simulation | None = None,
    seed: int = 0,
    *,
    no_decisions: bool = False,
    source_fps: Fraction | None = None,
) -> LabelCheck:
    """Merge label files and the decisions, and hold them against the videos if any are known.

    Args:
        paths: The files, later ones last. With none, the one beside the videos is read.
        videos: The videos' folder, or None for the workspace's.
        workspace: Where the videos' features may be cached, and the hold-out is remembered.
        options: How to read the files.
        simulation: How to turn spans into simulated points, if at all.
        seed: The seed of that simulation.
        no_decisions: Whether to leave out the decisions of reviews.
        source_fps: The rate of folders of frames, without which they are no videos.
    """
    journal = None if no_decisions else Journal(workspace)
    is_reviewed = journal is not None and journal.revision > 0
    source = None
    if videos or workspace.choices.feature_set or not (paths or is_reviewed):
        source = choose_source(workspace, videos, source_fps=source_fps)
        options = with_videos(options, source)
    decisions = None
    if journal and is_reviewed:
        decisions = Decisions(journal, reviewed_videos(source) if source else as_decided(journal))
    has_decisions = bool(decisions and decisions.decided_videos)
    if source and not paths and (source.labels.exists() or not has_decisions):
        paths = [source.labels]
    # Beside other labels, a file with only `?` rows may give the groups or the splits.
    may_be_unlabelled = len(paths) > 1 or has_decisions
    files = [read_annotations(path, options, may_be_unlabelled=may_be_unlabelled) for path in paths]
    if journal and not files:
        files = [Annotations.of(journal.path, ())]
    beside = names_beside(source) if source else []
    labels, faults = _merged_files(files, [*source.names, *beside] if source else None, decisions)
    if beside:
        labels = labels.of_videos(labels.keys() - beside)
    if decisions:
        boundaries = is_about_boundaries(labels, decisions)
        labels = with_decisions(labels, decisions)
        report_decisions(decisions, labels, boundaries=boundaries, verb="Counting")
    elif len(files) > 1:
        labels = with_new_videos_placed(labels, workspace)
    if simulation:
        labels = as_points(labels, simulation, seed)
    if source is None:
        return LabelCheck(labels, faults, [], {})
    partly_watched = [
        video for video in labels.labelled() if not labels[video].is_watched_throughout
    ]
    remarks = remark_on_videos([labels], source, workspace)
    return LabelCheck(labels, faults, remarks, durations_of(partly_watched, source, workspace))


def _merged_files(
    files: Sequence[Annotations], videos: Sequence[str] | None, decisions: Decisions | None
) -> tuple[Annotations, list[str]]:
    """Merge files under the videos' full names, and return a line for each name that fits none."""
    absent = []
    if decisions:
        resolved = [with_absent_named(file, decisions) for file in files]
        files = [file for file, _ in resolved]
        absent = [name for _, names in resolved for name in names]
    if videos is None:
        logger.info("No names are checked without --videos")
        labels = reduce(lambda earlier, later: merged(earlier.named_like(later), later), files)
        return labels.named_like(decisions.videos) if decisions else labels, []
    names = [*videos, *absent]
    labels = reduce(merged, (file.matched(names, needed=(), quietly=True) for file in files))
    return labels, _unmatched_names(files, names)


def _unmatched_names(files: Sequence[Annotations], videos: Sequence[str]) -> list[str]:
    absent = [(file, name) for file in files for name in file.unmatched(videos)]
    faults = [file.no_such_video(name, videos) for file, name in absent[:_MOST_SUGGESTIONS]]
    if len(absent) > len(faults):
        faults.append(f"{len(absent) - len(faults)} more names match no video")
    return faults
