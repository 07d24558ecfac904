"""Segments as files: every candidate in ActivityNet's JSON layout, or the short list as CSV."""

import functools
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import BaseModel, FiniteFloat, ValidationError

from pipeline.errors import InputError, first_fault
from pipeline.labels.table import as_csv, read_table, read_text, tidy_label
from pipeline.scoring.detection import Segment
from pipeline.storage.files import FORMAT_VERSION

_COLUMNS = ("video", "label", "start", "end", "score")


@dataclass(frozen=True)
class Found:
    """What a model finds in one video. Empty lists mean that it looked, and found nothing."""

    ranked: list[Segment] = field(default_factory=list)
    shortlist: list[Segment] = field(default_factory=list)
    class_scores: dict[str, float] = field(default_factory=dict)
    uncertainty: float | None = None


class _Result(BaseModel):
    label: str
    segment: tuple[FiniteFloat, FiniteFloat]
    score: FiniteFloat


class _Video(BaseModel):
    class_scores: dict[str, FiniteFloat] = {}


class _Results(BaseModel):
    results: dict[str, list[_Result]]
    videos: dict[str, _Video] = {}  # ours; other readers of the layout pass over it


def results_json(found: Mapping[str, Found]) -> str:
    results = {
        video: [
            {"label": s.label, "segment": [s.start_seconds, s.end_seconds], "score": s.score}
            for s in sorted(own.ranked, key=lambda s: -s.score)
        ]
        for video, own in found.items()
    }
    videos = {
        video: {"class_scores": own.class_scores, "uncertainty": own.uncertainty}
        for video, own in found.items()
    }
    head = {"version": str(FORMAT_VERSION), "external_data": {}}
    return json.dumps(head | {"results": results, "videos": videos}) + "\n"


def _uncertainty_column(found: Mapping[str, Found]) -> list[str]:
    return ["uncertainty"] * any(own.uncertainty is not None for own in found.values())


def _rounded(uncertainty: float | None) -> list[float]:
    return [] if uncertainty is None else [round(uncertainty, 4)]


def predictions_csv(found: Mapping[str, Found]) -> str:
    rows: list[Sequence[str | float]] = [
        (*s[:2], round(s[2], 3), round(s[3], 3), round(s.score, 4), *_rounded(s.uncertainty))
        for own in found.values()
        for s in sorted(own.shortlist, key=lambda s: s.start_seconds)
    ]
    return as_csv([(*_COLUMNS, *_uncertainty_column(found)), *rows])


def videos_csv(found: Mapping[str, Found]) -> str:
    """A row for each video, also for one in which nothing was found."""
    rows: list[Sequence[str | float]] = [
        (video, len(own.shortlist), *_rounded(own.uncertainty)) for video, own in found.items()
    ]
    return as_csv([("video", "segments", *_uncertainty_column(found)), *rows])


def is_shortlist(path: Path) -> bool:
    return path.suffix.lower() != ".json"


def read_results(path: Path) -> dict[str, Found]:
    """Where the file has no class scores, a class's is that of its best segment."""
    segments, scores = (_read_csv(path), {}) if is_shortlist(path) else _read_json(path)
    found = {}
    for video, own in segments.items():
        if not all(segment.label for segment in own):
            raise InputError(f"{path}: a segment of {video} has no label")
        if any(segment.end_seconds < segment.start_seconds for segment in own):
            raise InputError(f"{path}: a segment of {video} ends before it starts")
        best = {s.label: s.score for s in sorted(own, key=lambda s: s.score)}
        found[video] = Found(own, own if is_shortlist(path) else [], scores.get(video) or best)
    return found


def _read_json(path: Path) -> tuple[dict[str, list[Segment]], dict[str, dict[str, float]]]:
    try:
        document = _Results.model_validate_json(read_text(path))
    except ValidationError as error:
        raise InputError(f"{path} is not a results.json ({first_fault(error)})") from error
    tidy = functools.cache(tidy_label)
    segments = {
        video: [Segment(video, tidy(r.label), *r.segment, r.score) for r in results]
        for video, results in document.results.items()
    }
    return segments, {video: own.class_scores for video, own in document.videos.items()}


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
