"""Checks, merges and counts label files, as `pipeline labels` does."""

import logging
import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from pathlib import Path

from pipeline.annotations.annotation import BOUNDARY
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
from pipeline.core.segments import complement
from pipeline.core.wording import clock, counted, printable
from pipeline.storage.journal import Journal
from pipeline.storage.workspace import Workspace
from pipeline.videos.folder import choose_source

logger = logging.getLogger(__name__)

_MOST_SUGGESTIONS = 20
_COLUMN_WIDTH = 11


@dataclass(frozen=True)
class LabelCheck:
    """Labels, and what is wrong with them. As text, it is a table of their counts.

    Attributes:
        labels: The annotations, merged if there were several files.
        faults: A line for each name that matches no video.
        remarks: Lines on times beyond a video's end, and on videos without labels.
        duration_by_video: The seconds of the partly watched videos that could be measured.
    """

    labels: Annotations
    faults: list[str]
    remarks: list[str]
    duration_by_video: Mapping[str, float]

    def counts(self) -> dict[str, Counter[str]]:
        """Count each class's videos, in all and by split, and its labels of each kind.

        The kinds are "tags", "points", "spans", "boundaries" and "rejections". The class "" counts
        the videos that were watched throughout and in which nothing happens.
        """
        counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
        for annotation in self.labels.labelled().values():
            boundary_count = sum(map(len, annotation.boundaries))
            classes = {BOUNDARY} if boundary_count else set(annotation.tags)
            if not classes and annotation.is_watched_throughout:
                classes = {""}
            for label in classes:
                counts[label].update(filter(None, ("videos", annotation.split)))
            if boundary_count:
                counts[BOUNDARY]["boundaries"] += boundary_count
            for label in annotation.untimed_tags:
                counts[label]["tags"] += 1
            for point in annotation.points:
                counts[point.label]["points"] += 1
            for span in annotation.spans:
                counts[span.label]["spans"] += 1
            for rejection in annotation.rejections:
                counts[rejection.label]["rejections"] += 1
        return dict(sorted(counts.items()))

    def __str__(self) -> str:
        labels, counts = self.labels, self.counts()
        totals = sum(counts.values(), Counter[str]())
        kinds = [k for k in ("tags", "points", "spans", "boundaries", "rejections") if totals[k]]
        # Where all labels are tags, their column would repeat that of the videos.
        columns = ["videos", *sorted(labels.splits), *([] if kinds == ["tags"] else kinds)]
        lines = [
            f"{labels.path}: {labels.contents} of {counted(len(labels.labelled()), 'video')}",
            _table_line(columns, "class"),
        ]
        for label, count in counts.items():
            cells = [count[column] for column in columns]
            lines.append(_table_line(cells, label or "(nothing happens)"))
        lines += [*_coverage_lines(labels, self.duration_by_video), *self.faults, *self.remarks]
        return "\n".join(map(printable, lines))


def check_labels(
    paths: Sequence[Path],
    videos: Path | str | None,
    workspace: Workspace,
    options: ReadOptions,
    simulation: Simulation | None = None,
    seed: int = 0,
    *,
    no_decisions: bool = False,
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
    """
    journal = None if no_decisions else Journal(workspace)
    is_reviewed = journal is not None and journal.revision > 0
    source = None
    if videos or workspace.choices.feature_set or not (paths or is_reviewed):
        source = choose_source(workspace, videos)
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
    labels, faults = _merged_files(files, source.names if source else None, decisions)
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


def _table_line(cells: Sequence[str | int], label: str) -> str:
    return "".join(f"{cell:>{_COLUMN_WIDTH}}" for cell in cells) + f"  {label}"


def _coverage_lines(labels: Annotations, duration_by_video: Mapping[str, float]) -> list[str]:
    """Describe the groups, the empty stretches and the unwatched time, where there are any."""
    lines = []
    groups = Counter(annotation.group for annotation in labels.values())
    ungrouped_count = groups.pop(None, 0)
    if groups:
        line = f"{counted(len(groups), 'group')} of {counted(groups.total(), 'video')}"
        lines.append(f"{line}, and {ungrouped_count:,} in none" if ungrouped_count else line)
    if empty_count := sum(len(annotation.empty) for annotation in labels.values()):
        lines.append(counted(empty_count, "empty stretch"))

    partial_count = open_count = 0
    unwatched_seconds = 0.0
    for video, annotation in labels.labelled().items():
        duration_seconds = duration_by_video.get(video, math.inf)
        lengths = [
            min(end, duration_seconds) - start
            for start, end in complement(annotation.watched)
            if start < duration_seconds
        ]
        partial_count += bool(lengths)
        open_count += math.inf in lengths
        unwatched_seconds += sum(length for length in lengths if length < math.inf)
    if partial_count:
        amounts = [clock(unwatched_seconds)] if unwatched_seconds else []
        if open_count:
            amounts.append(f"the rest of {counted(open_count, 'video')} of unknown length")
        lines.append(
            f"Unwatched in {counted(partial_count, 'labelled video')}: {' and '.join(amounts)}"
        )
    if unlabelled_count := len(labels) - len(labels.labelled()):
        lines.append(f"Not watched at all: {counted(unlabelled_count, 'video')}")
    return lines
