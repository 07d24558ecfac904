"""Stores what each model of a review has found, so that all are scored by today's labels.

A round is one model: the search or the run that a review starts from, and then each retraining.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import Self

from pydantic import BaseModel, Field

from pipeline.annotations.annotation import Intervals, VideoAnnotation
from pipeline.core.segments import Segment
from pipeline.evaluation.boundaries import score_boundaries
from pipeline.evaluation.events.figures import score_events
from pipeline.evaluation.matching import Truth
from pipeline.evaluation.protocols import Rules
from pipeline.evaluation.results import VideoResult
from pipeline.evaluation.scores import score_shortlist
from pipeline.evaluation.tasks import TASKS
from pipeline.storage.files import Record, write_text

_Scored = tuple[str, float, float, float]  # a class, a start, an end and a score


class RoundVideo(BaseModel):
    """What a round has found in one video. Only a held-out video has its ranked segments."""

    sha256: str | None = None
    listed: list[_Scored] = Field(default_factory=list)
    ranked: list[_Scored] | None = None
    was_trained_on: bool = False

    def as_result(self, name: str) -> VideoResult:
        """Return its segments, as those of the video of this name."""
        return VideoResult(
            ranked=[Segment(name, *fields) for fields in self.ranked or ()],
            shortlist=[Segment(name, *fields) for fields in self.listed],
        )


class Round(Record):
    """One model's results.

    Attributes:
        model_sha256: The digest of the run's checkpoint, or of the file of predictions.
        collection: Tells apart the videos that are not the workspace's own, for which it is "".
        task: The name of the model's task.
        time: When it was first shown, in ISO 8601.
        decisions: How many decisions had been made before it.
    """

    model_sha256: str
    collection: str
    title: str
    task: str
    time: str = Field(default_factory=lambda: datetime.now().astimezone().isoformat("T", "seconds"))
    decisions: int
    videos: dict[str, RoundVideo]

    def videos_among(self, sha256_by_name: Mapping[str, str | None]) -> dict[str, RoundVideo]:
        """Return those of these videos that it has, under whichever name, but never a namesake."""
        by_sha256 = {video.sha256: video for video in self.videos.values() if video.sha256}
        videos = {}
        for name, sha256 in sha256_by_name.items():
            video = self.videos.get(name)
            if video is None or (sha256 and video.sha256 not in (None, sha256)):
                video = by_sha256.get(sha256 or "")
            if video:
                videos[name] = video
        return videos


def as_stored(segments: Iterable[Segment]) -> list[_Scored]:
    """Return segments as a round stores them."""
    return [(label, start, end, score) for _, label, start, end, score, _ in segments]


class Rounds:
    """The folder of a workspace's rounds, each in a file that is named by its number."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        paths = (path for path in folder.glob("*.json") if path.stem.isdecimal())
        self._by_number = {int(path.stem): Round.parse(path.read_bytes(), path) for path in paths}

    def of_collection(self, collection: str) -> list[Round]:
        """Return the rounds on some videos, the oldest first."""
        in_order = (self._by_number[number] for number in sorted(self._by_number))
        return [each for each in in_order if each.collection == collection]

    def record(self, new: Round) -> None:
        """Store a round. If its model has one already, that keeps its place in the order."""
        number = max(self._by_number, default=0) + 1
        for earlier_number, earlier in self._by_number.items():
            if (earlier.model_sha256, earlier.collection) == (new.model_sha256, new.collection):
                number, new = earlier_number, earlier.model_copy(update={"videos": new.videos})
        if new != self._by_number.get(number):
            write_text(self._folder / f"{number}.json", new.model_dump_json(exclude_none=True))
            self._by_number[number] = new


@dataclass(frozen=True)
class RoundScores:
    """A round's short list against the hold-out, in percent. With tags alone, an event is a tag."""

    precision: float | None
    recall: float
    f1: float
    true_events: int
    f1_interval: tuple[float, float] | None = None
    average_map: float | None = None

    @classmethod
    def of(cls, truth: Truth, results: Mapping[str, VideoResult], task: str) -> Self | None:
        """Score the results on the truth's videos, or return None if those have no event."""
        results = {video: results[video] for video in truth}
        if not TASKS[task].has_classes:
            return cls._of_boundaries(truth, results)
        events = score_events(truth, results)
        if events and (overall := events.overall).recall and (f1 := overall.f1):
            detection = TASKS["detection"]
            is_ranked = detection.can_score(truth) and any(each.ranked for each in results.values())
            return cls(
                overall.precision.value if overall.precision else None,
                overall.recall.value,
                f1.value,
                overall.true,
                None if f1.low is None or f1.high is None else (f1.low, f1.high),
                detection.validation_score(truth, results) if is_ranked else None,
            )
        if tags := score_shortlist(truth, results):
            f1_of_tags = 200 * tags.right / (tags.listed + tags.true)
            return cls(tags.precision, tags.recall, f1_of_tags, tags.true)
        return None

    @classmethod
    def _of_boundaries(cls, truth: Truth, results: Mapping[str, VideoResult]) -> Self | None:
        if not TASKS["boundaries"].validation_measure(truth):
            return None
        (tally,) = score_boundaries(truth, results, Rules()).tally_by_tolerance.values()
        return cls(100 * tally.precision, 100 * tally.recall, 100 * tally.f1, tally.true)


def watched_part(labels: Truth) -> dict[str, VideoAnnotation]:
    """Return what labels say of the time that was watched.

    A segment that was decided elsewhere is left out. A model has proposed it, so it would flatter
    that model's recall.
    """
    return {video: _as_watched(each) for video, each in labels.items() if each.watched}


def _as_watched(labels: VideoAnnotation) -> VideoAnnotation:
    if labels.is_watched_throughout:
        return labels
    watched = Intervals(labels.watched)

    def was_sought(label: str, start: float, end: float) -> bool:
        return label not in labels.unsought and bool(watched.touching(start, end))

    return replace(
        labels,
        points=tuple(point for point in labels.points if was_sought(*point, point.time_seconds)),
        spans=tuple(span for span in labels.spans if was_sought(*span[:3])),
        rejections=tuple(span for span in labels.rejections if was_sought(*span[:3])),
    )
