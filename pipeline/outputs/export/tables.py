"""Writes segments as a table, one by one."""

import math
from collections.abc import Sequence

from pipeline.annotations.annotation import UNWATCHED
from pipeline.annotations.classes import VERBATIM, needs_verbatim
from pipeline.annotations.table import as_csv
from pipeline.core.segments import complement
from pipeline.outputs.export.destination import check_table, write_table
from pipeline.outputs.export.job import ExportJob
from pipeline.outputs.export.segments import ExportedSegments

# The table has started so in every release. That tells an earlier export from a user's table.
_SEGMENTS_HEADER = "video,label,start,end,duration"
_OPTIONAL_COLUMNS = ("time", "verdict", VERBATIM)

Cells = dict[str, str | float]  # by column; a missing one is empty


def write_segments(job: ExportJob) -> None:
    """Write a row for each segment, in a table that reads back as labels.

    A video with nothing has a bare row. So that nothing else reads back as background, a tag has a
    row without times, a point also has its `time`, and unwatched time has `?` rows.
    """
    check_table(job.out, _SEGMENTS_HEADER, job.overwrite)
    exported = job.read_segments()
    rows = []
    for video in exported.segments:
        rows += [{"video": video} | cells for cells in _video_rows(exported, video)]
    columns = _SEGMENTS_HEADER.split(",")
    if exported.has_scores:
        columns.append("score")
    columns += [column for column in _OPTIONAL_COLUMNS if any(column in row for row in rows)]
    write_table(job.out, _as_table(columns, rows), exported.provenance)


def _video_rows(exported: ExportedSegments, video: str) -> list[Cells]:
    def class_cells(label: str) -> Cells:
        return {"label": label, VERBATIM: "yes"} if needs_verbatim(label) else {"label": label}

    annotation, points, rows = exported.annotation(video), exported.points(video), []
    for segment in exported.segments[video]:
        start, end = segment.start_seconds, segment.end_seconds
        times: Cells = {"start": start, "end": end, "duration": round(end - start, 3)}
        if segment in points:
            times |= {"time": start, "duration": ""}
        rows.append(class_cells(segment.label) | times | {"score": segment.score})
    rows += [class_cells(label) for label in sorted(annotation.untimed_tags)]
    for start, end in complement(annotation.watched):
        rows.append({"label": UNWATCHED, "start": start, "end": "" if end == math.inf else end})
    unsought = [class_cells(each) | {"verdict": "unsought"} for each in sorted(annotation.unsought)]
    return [*(rows or [{}]), *unsought]


def _as_table(columns: Sequence[str], rows: Sequence[Cells]) -> str:
    return as_csv([columns, *([row.get(column, "") for column in columns] for row in rows)])
