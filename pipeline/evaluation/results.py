"""A model's results, and their files: every candidate as JSON, or the short list as CSV."""

import functools
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, FiniteFloat, ValidationError

from pipeline.annotations.annotation import BOUNDARY, UNNAMED
from pipeline.annotations.readers.gebd import PICKLE_SUFFIXES, read_predictions
from pipeline.annotations.table import as_csv, read_table, tidy_label
from pipeline.core.errors import InputError, first_fault
from pipeline.core.segments import Segment
from pipeline.storage.files import FORMAT_VERSION
from pipeline.storage.text import read_text

CSV_COLUMNS = ("video", "label", "start", "end", "score")
_JSON_HEADER: dict[str, object] = {"version": str(FORMAT_VERSION), "external_data": {}}


@dataclass(frozen=True, eq=False)
class Curves:
    """Values along a video, reduced to bytes for drawing.

    Attributes:
        levels: From 0 to 255, with the shape (equal stretches of the video, curves).
        names: The name of each curve, if they have names.
    """

    levels: NDArray[np.uint8]
    names: Sequence[str] = ()

    @classmethod
    def of(cls, shares: NDArray[np.floating], names: Sequence[str] = ()) -> "Curves":
        """Make curves from values between 0 and 1, with the shape (stretches, curves)."""
        return cls((255 * shares.clip(0, 1)).round().astype(np.uint8), names)

    def coarser(self, points: int) -> "Curves":
        """Reduce the curves to at most this many points. Each is a maximum, so peaks survive."""
        if points >= len(self.levels):
            return self
        firsts = np.unique(np.arange(points) * len(self.levels) // points)
        return Curves(np.maximum.reduceat(self.levels, firsts), self.names)


@dataclass(frozen=True)
class VideoResult:
    """What a model finds in one video. Empty lists mean that it looked, and found nothing.

    Attributes:
        ranked: Every candidate segment, as mAP scores them.
        shortlist: The segments that reach their class's threshold, as users are given them.
        class_scores: How likely each class is to happen anywhere in the video.
        uncertainty: The model's doubt about the whole video, if it gives one.
        proposals: Segments ranked whatever their class, if the method gives those.
        duration_seconds: The video's length, if it is known.
        candidates: The short list as it would be with thresholds of 0, for the report.
        curves: The likeliest classes' scores along the video, for the report.
        similarity: The similarity of each step to the next few, for the report.
        has_shortlist: False where a file gave only ranked segments.
        has_class_scores: False where a file gave none, and each is its best segment's score.
        start_seconds: When its first row starts. Imported rows may begin after the video does.
    """

    ranked: list[Segment] = field(default_factory=list)
    shortlist: list[Segment] = field(default_factory=list)
    class_scores: dict[str, float] = field(default_factory=dict)
    uncertainty: float | None = None
    proposals: list[Segment] | None = None
    duration_seconds: float | None = None
    candidates: list[Segment] = field(default_factory=list)
    curves: Curves | None = None
    similarity: Curves | None = None
    has_shortlist: bool = True
    has_class_scores: bool = True
    start_seconds: float = 0.0


@dataclass(slots=True, kw_only=True)  # A file may hold millions, and a model each is slow.
class _SegmentEntry:
    label: str = UNNAMED  # proposals have none
    segment: tuple[FiniteFloat, FiniteFloat]
    score: FiniteFloat


class VideoEntry(BaseModel):
    """What our results.json says of a whole video."""

    class_scores: dict[str, FiniteFloat] = {}
    uncertainty: FiniteFloat | None = None
    duration: FiniteFloat | None = None


class _ResultsDocument(BaseModel):
    results: dict[str, list[_SegmentEntry]]
    # The other keys are ours, and other readers of the layout pass over them.
    videos: dict[str, VideoEntry] = {}
    proposals: dict[str, list[_SegmentEntry]] = {}
    shortlist: dict[str, list[_SegmentEntry]] = {}


def best_scores(segments: Iterable[Segment]) -> dict[str, float]:
    """Return the score of each class's best segment."""
    ascending = sorted(segments, key=lambda segment: segment.score)
    return {segment.label: segment.score for segment in ascending}


def is_shortlist(path: Path) -> bool:
    """Say whether a file of results is, by its name, a table with the short list alone."""
    return path.suffix.lower() not in (".json", *PICKLE_SUFFIXES)


def results_json(results: Mapping[str, VideoResult]) -> str:
    """Return the text of a results.json, in ActivityNet's layout with a few more keys."""
    document = _JSON_HEADER | {
        "results": {video: _entries(result.ranked) for video, result in results.items()},
        "videos": {
            video: {
                "class_scores": result.class_scores,
                "uncertainty": result.uncertainty,
                "duration": result.duration_seconds,
            }
            for video, result in results.items()
        },
        "shortlist": {video: _entries(_as_listed(result)) for video, result in results.items()},
    }
    if proposals := _proposal_entries(results):
        document["proposals"] = proposals
    return json.dumps(document) + "\n"


def proposals_json(results: Mapping[str, VideoResult]) -> str:
    """Return the text of the proposals, as ActivityNet's proposal task takes them."""
    return json.dumps(_JSON_HEADER | {"results": _proposal_entries(results)}) + "\n"


def predictions_csv(results: Mapping[str, VideoResult]) -> str:
    """Return the short list as a table, with a row for each segment."""
    rows: list[Sequence[str | float]] = [(*CSV_COLUMNS, *_uncertainty_column(results))]
    for result in results.values():
        for video, label, start, end, score, uncertainty in _as_listed(result):
            rows.append((video, label, start, end, score, *_uncertainty_cell(uncertainty)))
    return as_csv(rows)


def videos_csv(results: Mapping[str, VideoResult]) -> str:
    """Return a table with a row for each video, even for one in which nothing was found."""
    rows: list[Sequence[str | float]] = [("video", "segments", *_uncertainty_column(results))]
    for video, result in results.items():
        rows.append((video, len(result.shortlist), *_uncertainty_cell(result.uncertainty)))
    return as_csv(rows)


def read_results(path: Path, encoding: str | None = None) -> dict[str, VideoResult]:
    """Read a results.json, a table of segments, or Kinetics-GEBD's pickle of times.

    Where the file has no class scores, a class's score is that of its best segment.

    Raises:
        InputError: The file has none of these layouts, or one of its segments is malformed.
    """
    if is_shortlist(path):
        results = _read_csv(path, encoding)
    elif path.suffix.lower() in PICKLE_SUFFIXES:
        results = _read_pickle(path)
    else:
        results = _read_json(path)
    for video, result in results.items():
        if not all(segment.label for segment in result.ranked):
            raise InputError(f"{path}: a segment of {video} has no label")
        if any(segment.end_seconds < segment.start_seconds for segment in result.ranked):
            raise InputError(f"{path}: a segment of {video} ends before it starts")
        if not result.class_scores:
            class_scores = best_scores(result.ranked)
            results[video] = replace(result, class_scores=class_scores, has_class_scores=False)
    return results


def _entries(segments: Sequence[Segment]) -> list[dict[str, object]]:
    """Return segments in ActivityNet's layout, the highest score first."""
    entries: list[dict[str, object]] = []
    for segment in sorted(segments, key=lambda segment: -segment.score):
        label = {"label": segment.label} if segment.label else {}
        span = (segment.start_seconds, segment.end_seconds)
        entries.append({**label, "segment": span, "score": segment.score})
    return entries


def _proposal_entries(results: Mapping[str, VideoResult]) -> dict[str, object]:
    return {
        video: _entries(result.proposals)
        for video, result in results.items()
        if result.proposals is not None
    }


def _as_listed(result: VideoResult) -> list[Segment]:
    """Return a video's short list as every file gives it: rounded, and in order of time."""
    return [
        segment._replace(
            start_seconds=round(segment.start_seconds, 3),
            end_seconds=round(segment.end_seconds, 3),
            score=round(segment.score, 4),
        )
        for segment in sorted(result.shortlist, key=lambda segment: segment.start_seconds)
    ]


def _uncertainty_column(results: Mapping[str, VideoResult]) -> list[str]:
    has_uncertainty = any(result.uncertainty is not None for result in results.values())
    return ["uncertainty"] if has_uncertainty else []


def _uncertainty_cell(uncertainty: float | None) -> list[float]:
    return [] if uncertainty is None else [round(uncertainty, 4)]


def _read_json(path: Path) -> dict[str, VideoResult]:
    try:
        document = _ResultsDocument.model_validate_json(read_text(path))
    except ValidationError as error:
        raise InputError(f"{path} is not a results.json ({first_fault(error)})") from error
    tidy = functools.cache(tidy_label)

    def segments(video: str, entries: Iterable[_SegmentEntry]) -> list[Segment]:
        return [Segment(video, tidy(entry.label), *entry.segment, entry.score) for entry in entries]

    results = {}
    for video, entries in document.results.items():
        whole_video, proposals = document.videos.get(video, VideoEntry()), None
        if video in document.proposals:
            unlabelled = document.proposals[video]
            proposals = [Segment(video, "", *entry.segment, entry.score) for entry in unlabelled]
        results[video] = VideoResult(
            ranked=segments(video, entries),
            shortlist=segments(video, document.shortlist.get(video, ())),
            class_scores=whole_video.class_scores,
            uncertainty=whole_video.uncertainty,
            proposals=proposals,
            duration_seconds=whole_video.duration,
            has_shortlist=video in document.shortlist,
        )
    return results


def _read_pickle(path: Path) -> dict[str, VideoResult]:
    results = {}
    for video, times in read_predictions(path).items():
        boundaries = [Segment(video, BOUNDARY, time, time) for time in times]
        results[video] = VideoResult(boundaries, has_shortlist=False)
    return results


def _read_csv(path: Path, encoding: str | None) -> dict[str, VideoResult]:
    columns, rows = read_table(path, encoding=encoding)
    if not set(CSV_COLUMNS) <= set(columns):
        raise InputError(f"{path} needs the columns {','.join(CSV_COLUMNS)}")
    segments_by_video: dict[str, list[Segment]] = {}
    for row in rows:
        video = row.text("video")
        segments = segments_by_video.setdefault(video, [])
        if any(map(row.text, CSV_COLUMNS[1:])):  # a name alone says that nothing was found
            start, end = row.seconds("start"), row.seconds("end")
            label = tidy_label(row.text("label"))
            segments.append(Segment(video, label, start, end, row.number("score")))
    return {video: VideoResult(segments, segments) for video, segments in segments_by_video.items()}
