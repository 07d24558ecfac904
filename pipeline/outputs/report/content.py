"""Defines what a report shows. A run stores it, so that its page can be made without the model."""

import base64
import hashlib
import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
from pydantic import BaseModel, PlainSerializer, field_validator, model_validator

from pipeline.annotations.annotation import VideoAnnotation
from pipeline.core.segments import Segment, difference, union
from pipeline.evaluation.events.figures import EventScores
from pipeline.evaluation.results import Curves, VideoResult
from pipeline.evaluation.tasks import TASKS, Task
from pipeline.storage.files import Record, write_text
from pipeline.storage.locations import relative_text
from pipeline.storage.runs import RunFolder
from pipeline.videos.files import VideoFile, size_of
from pipeline.videos.locating import KnownVideo, absolute_text

# A video's page holds this many segments below the threshold, and one more for each listed one.
_UNLISTED_SEGMENTS = 100
_UNLISTED_ON_PAGE = 50_000  # but all videos together no more than this
_PROPOSALS = 100  # and two more for each listed segment
_CURVE_BYTES, _SIMILARITY_BYTES = 6 * 2**20, 12 * 2**20  # of a whole page
_LEAST_CURVE_POINTS, _LOSS_POINTS = 100, 200

Interval = tuple[float, float]  # a start and an end
ScoredSegment = tuple[str, float, float, float, float | None]  # ends with score and uncertainty


def _as_text(path: Path) -> str:
    """Write a path as text. A file whose name is not text is found again by its digest."""
    return os.fsencode(path).decode(errors="replace")


class EncodedCurves(BaseModel):
    """These are curves as the page reads them: a (points, columns) matrix of bytes, in base 64."""

    names: list[str] = []
    columns: int
    data: str

    @classmethod
    def of(cls, curves: Curves) -> Self:
        """Encode a video's class scores or similarities."""
        data = base64.b64encode(curves.levels.tobytes()).decode()
        return cls(names=list(curves.names), columns=curves.levels.shape[1], data=data)


class Timeline(BaseModel):
    """A timeline holds all that the page shows of one video. Times are in seconds.

    Attributes:
        segments: The short list and the best other candidates, each with its label and times.
        thresholds: Those of its fold's model, which overrule the run's.
        truth: The true segments, each with its label and times.
        unknown: The stretches of which the truth does not say whether anything happens.
        tags: The true classes, or None if they are not known.
        proposals: The best proposals' times and scores.
        plateaus: Each click's label and time, and its extent after every update.
        curves: The scores of the likeliest classes.
        similarity: The similarity of each step to the next few.
    """

    name: str
    duration: float
    path: Annotated[Path, PlainSerializer(_as_text)] | None = None
    sha256: str | None = None
    size_bytes: int | None = None
    uncertainty: float | None = None
    segments: list[ScoredSegment] = []
    thresholds: dict[str, float] = {}
    truth: list[tuple[str, float, float]] = []
    unknown: list[Interval] = []
    tags: list[str] | None = None
    proposals: list[tuple[float, float, float]] = []
    plateaus: list[tuple[str, float, list[Interval]]] = []
    curves: EncodedCurves | None = None
    similarity: EncodedCurves | None = None


class ReportContent(Record):
    """This is all that a report shows but its pictures.

    Attributes:
        task: The name of the method's task, one of `TASKS`.
        thresholds: The least score of each class's short list.
        problems: Why each failed or partial video is so.
        summary: The run's scores as the command prints them, but for the events and the notes.
        events: The scores of the short list's events, if the labels allow them.
        notes: Which figures the labels cannot support, and what to label.
        ap_by_class: Each class's average precision, by IoU threshold.
        losses: The curves that `loss_curves` gives.
        are_candidates: Whether a search found the segments, so that they are no counts.
        saved_in: The run's first folder, in case the run moves and the videos do not.
    """

    run: str
    method: str
    task: str
    thresholds: dict[str, float]
    videos: list[Timeline]
    problems: dict[str, str] = {}  # noqa: RUF012
    summary: str = ""
    events: EventScores | None = None
    notes: list[str] = []  # noqa: RUF012
    ap_by_class: dict[str, dict[str, float]] = {}  # noqa: RUF012
    losses: dict[str, list[float]] = {}  # noqa: RUF012
    are_candidates: bool = False
    saved_in: str = ""

    @model_validator(mode="before")
    @classmethod
    def _name_task_of_version_1(cls, fields: Any) -> Any:
        """Version 1 only stored whether the results are boundaries, which is all that it drew."""
        if isinstance(fields, dict) and "boundaries" in fields:
            fields = dict(fields)
            fields["task"] = "boundaries" if fields.pop("boundaries") else "detection"
        return fields

    @field_validator("task")
    @classmethod
    def _check_task(cls, task: str) -> str:
        if task not in TASKS:
            raise ValueError(f"there is no task {task!r}")
        return task

    @classmethod
    def of_run(cls, run: RunFolder) -> Self:
        """Read the content that a run has stored."""
        return cls.parse(run.report_content.read_bytes(), run.report_content)

    def save_for_run(self, run: RunFolder) -> None:
        """Store it with paths that start from the run's folder, so that a project can move."""
        videos = [
            video.model_copy(update={"path": Path(relative_text(video.path, run.path))})
            if video.path
            else video
            for video in self.videos
        ]
        stored = self.model_copy(update={"videos": videos, "saved_in": absolute_text(run.path)})
        write_text(run.report_content, stored.model_dump_json())

    def known_videos(self, run: RunFolder) -> dict[str, KnownVideo]:
        """Return what is needed to find the videos' files, for content read from a run's folder."""
        return {
            video.name: KnownVideo.from_record(
                video.sha256, video.size_bytes, video.path, run.path, self.saved_in
            )
            for video in self.videos
            if video.sha256 and video.path
        }

    @property
    def identity(self) -> str:
        """The key under which a browser keeps the review of these segments."""
        segments = repr([(video.name, video.segments) for video in self.videos])
        return hashlib.sha256(segments.encode()).hexdigest()[:16]


def make_timelines(
    results: Mapping[str, VideoResult],
    task: Task,
    files: Sequence[VideoFile],
    truth: Mapping[str, VideoAnnotation] | None = None,
    labels: Mapping[str, VideoAnnotation] | None = None,
) -> list[Timeline]:
    """Make each video's timeline, with curves that are coarse enough for one page.

    Args:
        results: What was detected in each video.
        task: The method's task, which says how the truth is drawn.
        files: The videos' files, as far as they have any.
        truth: The annotations whose times are drawn.
        labels: The annotations whose tags are named.
    """
    file_by_name = {file.name: file for file in files}
    has_true_times = bool(truth and task.can_score(truth))
    timelines, similarity_bytes_left = [], _SIMILARITY_BYTES
    unlisted_by_video = _unlisted_to_show(results)
    for name, result in results.items():
        timeline = _timeline_of(name, result, unlisted_by_video[name])
        if file := file_by_name.get(name):
            timeline.path, timeline.sha256 = file.path, file.sha256
            timeline.size_bytes = size_of(file.path)
        if truth and has_true_times:
            _add_truth(timeline, truth.get(name) or VideoAnnotation(name, watched=()), task)
        annotation = labels.get(name) if labels and task.has_classes else None
        if annotation and (annotation.tags or annotation.is_watched_throughout):
            timeline.tags = sorted(annotation.tags)
        if result.curves:
            points = _CURVE_BYTES // (len(results) * result.curves.levels.shape[1])
            coarse = result.curves.coarser(max(points, _LEAST_CURVE_POINTS))
            timeline.curves = EncodedCurves.of(coarse)
        if result.similarity and result.similarity.levels.size <= similarity_bytes_left:
            timeline.similarity = EncodedCurves.of(result.similarity)
            similarity_bytes_left -= result.similarity.levels.size
        timelines.append(timeline)
    return timelines


def _best(segments: Sequence[Segment], count: int) -> list[Segment]:
    return sorted(segments, key=lambda segment: -segment.score)[:count]


def _rounded(segment: Segment) -> ScoredSegment:
    start, end = round(segment.start_seconds, 3), round(segment.end_seconds, 3)
    uncertainty = None if segment.uncertainty is None else round(segment.uncertainty, 3)
    return segment.label, start, end, segment.score, uncertainty


def _unlisted_to_show(results: Mapping[str, VideoResult]) -> dict[str, list[Segment]]:
    """Choose each video's best segments below the threshold.

    If they are too many for one page, the classes take turns to keep their best. So a rare class
    keeps all of its own, however low they score.
    """
    by_video = {}
    for name, result in results.items():
        listed = set(result.shortlist)
        unlisted = [segment for segment in result.candidates if segment not in listed]
        by_video[name] = _best(unlisted, _UNLISTED_SEGMENTS + len(listed))
    if sum(map(len, by_video.values())) <= _UNLISTED_ON_PAGE:
        return by_video

    by_class = defaultdict[str, list[tuple[str, Segment]]](list)
    for name, segments in by_video.items():
        for segment in segments:
            by_class[segment.label].append((name, segment))
    rankings = [sorted(pairs, key=lambda pair: -pair[1].score) for pairs in by_class.values()]
    in_turns = filter(None, chain.from_iterable(zip_longest(*rankings)))
    kept: dict[str, list[Segment]] = {name: [] for name in results}
    for name, segment in islice(in_turns, _UNLISTED_ON_PAGE):
        kept[name].append(segment)
    return kept


def _timeline_of(name: str, result: VideoResult, unlisted: Sequence[Segment]) -> Timeline:
    listed = set(result.shortlist)
    segments = [*listed, *unlisted]
    segments.sort(key=lambda segment: (segment.start_seconds, segment.label))
    proposals = [
        (round(proposal.start_seconds, 2), round(proposal.end_seconds, 2), round(proposal.score, 3))
        for proposal in _best(result.proposals or (), _PROPOSALS + 2 * len(listed))
    ]
    return Timeline(
        name=name,
        duration=result.duration_seconds or 0,
        uncertainty=result.uncertainty,
        segments=[_rounded(segment) for segment in segments],
        proposals=proposals,
    )


def _add_truth(timeline: Timeline, annotation: VideoAnnotation, task: Task) -> None:
    timeline.truth = [
        (segment.label, segment.start_seconds, segment.end_seconds)
        for segment in task.true_segments(annotation, timeline.duration or None)
    ]
    whole_video = union([(0.0, timeline.duration)])
    timeline.unknown = [
        (start, end) for start, end in difference(whole_video, annotation.known_time())
    ]


def loss_curves(path: Path) -> dict[str, list[float]]:
    """Read a run's table of losses, if it has one, averaged down to at most 200 points a column."""
    if not path.exists():
        return {}
    with path.open(encoding="utf-8") as file:
        names = file.readline().strip().split(",")
        losses = np.loadtxt(file, delimiter=",", ndmin=2)
    parts = np.array_split(losses, min(_LOSS_POINTS, len(losses)))
    means = np.array([part.mean(axis=0) for part in parts]).round(4)
    return dict(zip(names, means.T.tolist(), strict=True))
