"""Segments as files: every candidate in ActivityNet's JSON layout, or the short list as CSV."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

from pydantic import BaseModel, FiniteFloat, ValidationError

from pipeline.errors import InputError, first_fault
from pipeline.labels.table import as_csv, read_table, read_text, tidy_label
from pipeline.scoring.detection import Segment
from pipeline.storage.files import FORMAT_VERSION

# A video with an empty list was looked at, and nothing was found.
SegmentsByVideo = Mapping[str, Sequence[Segment]]

_COLUMNS = ("video", "label", "start", "end", "score")


class _Result(BaseModel):
    label: str
    segment: tuple[FiniteFloat, FiniteFloat]
    score: FiniteFloat


class _Results(BaseModel):
    results: dict[str, list[_Result]]


def results_json(segments: SegmentsByVideo) -> str:
    results = {
        video: [
            {"label": s.label, "segment": [s.start_seconds, s.end_seconds], "score": s.score}
            for s in sorted(found, key=lambda s: -s.score)
        ]
        for video, found in segments.items()
    }
    document = {"version": str(FORMAT_VERSION), "external_data": {}, "results": results}
    return json.dumps(document) + "\n"


def predictions_csv(segments: SegmentsByVideo) -> str:
    rows = [
        (s.video, s.label, round(s.start_seconds, 3), round(s.end_seconds, 3), round(s.score, 4))
        for found in segments.values()
        for s in sorted(found, key=lambda s: s.start_seconds)
    ]
    return as_csv([_COLUMNS, *rows])


def read_results(path: Path) -> dict[str, list[Segment]]:
    segments = _read_json(path) if path.suffix.lower() == ".json" else _read_csv(path)
    for segment in (segment for found in segments.values() for segment in found):
        if not segment.label:
            raise InputError(f"{path}: a segment of {segment.video} has no label")
        if segment.end_seconds < segment.start_seconds:
            raise InputError(f"{path}: a segment of {segment.video} ends before it starts")
    return segments


def _read_json(path: Path) -> dict[str, list[Segment]]:
    try:
        results = _Results.model_validate_json(read_text(path)).results
    except ValidationError as error:
        raise InputError(f"{path} is not a results.json ({first_fault(error)})") from error
    return {
        video: [
            Segment(video, tidy_label(result.label), *result.segment, result.score)
            for result in found
        ]
        for video, found in results.items()
    }


def _read_csv(path: Path) -> dict[str, list[Segment]]:
    columns, rows = read_table(path)
    if not set(_COLUMNS) <= set(columns):
        raise InputError(f"{path} needs the columns {','.join(_COLUMNS)}")
    segments: dict[str, list[Segment]] = {}
    for row in rows:
        video, span = row.text("video"), (row.seconds("start"), row.seconds("end"))
        segment = Segment(video, tidy_label(row.text("label")), *span, row.number("score"))
        segments.setdefault(video, []).append(segment)
    return segments
