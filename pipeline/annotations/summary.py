"""Counts labels by class and kind, as `pipeline labels` shows them."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pipeline.annotations.annotation import BOUNDARY
from pipeline.annotations.collection import Annotations
from pipeline.core.segments import complement
from pipeline.core.wording import clock, counted, printable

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
    unsought_counts = Counter(label for each in labels.values() for label in each.unsought)
    for label, count in sorted(unsought_counts.items()):
        lines.append(f"Not looked for in {counted(count, 'watched video')}: {label}")
    if unlabelled_count := len(labels) - len(labels.labelled()):
        lines.append(f"Not watched at all: {counted(unlabelled_count, 'video')}")
    return lines
