"""Segments as tables: one by one, or counted."""

from collections import defaultdict
from collections.abc import Sequence

from pipeline.annotations.table import as_csv
from pipeline.exporting.results import Results
from pipeline.scoring.detection import Segment


def segments_csv(results: Results) -> str:
    columns = ("video", "label", "start", "end", "duration", "score")[: 5 + results.scored]
    rows: list[Sequence[str | float]] = []
    for video, own in results.segments.items():
        rows += [
            (video, s.label, s[2], s[3], round(s[3] - s[2], 3), s.score)[: len(columns)]
            for s in own
        ] or [(video, *[""] * (len(columns) - 1))]
    return as_csv([columns, *rows])


def _covered_seconds(segments: Sequence[Segment]) -> float:
    """Overlaps count once."""
    total = reached = 0.0
    for segment in segments:
        total += max(segment.end_seconds - max(segment.start_seconds, reached), 0)
        reached = max(reached, segment.end_seconds)
    return total


def summary_csv(results: Results) -> str:
    """A row for every video and class, zeros included, as a statistics program wants them."""
    rows: list[Sequence[str | float]] = [
        ("video", "label", "count", "total_seconds", "mean_seconds", "first_start", "video_seconds")
    ]
    classes = results.classes or [""]
    for video, segments in results.segments.items():
        by_label = defaultdict(list)
        for segment in segments:
            by_label[segment.label].append(segment)
        for label, own in ((label, by_label[label]) for label in classes):
            mean = round(sum(s[3] - s[2] for s in own) / len(own), 3) if own else ""
            seconds = round(_covered_seconds(own), 3), mean, own[0].start_seconds if own else ""
            rows.append((video, label, len(own), *seconds, results.durations.get(video, "")))
    return as_csv(rows)
