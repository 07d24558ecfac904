"""Defines what a review shows of one model: its videos, with their labels and candidates."""

import hashlib
import time
from collections.abc import Mapping
from functools import cached_property
from typing import Any

from pipeline.annotations.annotation import BOUNDARY, VideoAnnotation
from pipeline.annotations.decisions import Decisions
from pipeline.evaluation.results import VideoResult, read_results
from pipeline.evaluation.tasks import TASKS
from pipeline.outputs.report.content import ReportContent, Timeline, make_timelines
from pipeline.outputs.report.page import report_data
from pipeline.reviewing.candidates import Candidates
from pipeline.reviewing.collection import ReviewedCollection
from pipeline.reviewing.earlier_run import retraining_method
from pipeline.reviewing.labels import ReviewLabels
from pipeline.reviewing.predicted import Predicted
from pipeline.reviewing.request import ReviewRequest
from pipeline.reviewing.rounds import Round, RoundVideo, as_stored
from pipeline.storage.journal import Journal

_FIELDS_OF_LABELS = ("name", "truth", "unknown", "tags")


class Showing:
    """A showing lasts until a job brings other candidates. Only its decisions change.

    Attributes:
        generation: Tells it from every other showing, even of an earlier server.
        timelines: What the page has of each video, by name.
        unpredicted: The videos that its run has yet to predict.

    Raises:
        InputError: The labels cannot be read.
    """

    def __init__(
        self,
        request: ReviewRequest,
        collection: ReviewedCollection,
        predicted: Predicted | None,
        journal: Journal,
    ) -> None:
        self.request, self.collection, self.predicted = request, collection, predicted
        self.generation = time.time_ns() // 1000
        digests = collection.sha256_by_name
        found = predicted.timelines(digests) if predicted else {}
        self.unpredicted = predicted.unpredicted(digests) if predicted else []

        with_examples = [name for name in found if predicted and predicted.has_example(found[name])]
        self.labels = ReviewLabels(request, collection, journal, spared=with_examples)
        self.content = self._content(found)
        self.timelines = {timeline.name: timeline for timeline in self.content.videos}
        classes = {*self.content.thresholds}
        classes.update(label for each in found.values() for label, *_ in each.segments)
        self.decisions = Decisions(journal, collection.videos, self.labels.of_file, classes)
        self.candidates = Candidates(self.content, self.decisions, self.model_sha256)

    @property
    def model_sha256(self) -> str:
        """The digest of the run's checkpoint or of the file; empty for the videos alone."""
        return self.predicted.sha256 if self.predicted else ""

    @property
    def has_classes(self) -> bool:
        """Whether the segments are actions. Otherwise they are boundaries."""
        return TASKS[self.content.task].has_classes

    @property
    def retraining_method(self) -> str:
        """The method that learns from decisions on these segments."""
        return retraining_method(TASKS[self.content.task])

    @cached_property
    def collection_key(self) -> str:
        """What a round's `collection` is for these videos."""
        if self.collection.is_training:
            return ""
        return hashlib.sha256(ascii(sorted(self.collection.videos)).encode()).hexdigest()

    def report(self) -> dict[str, Any]:
        """Return what the script knows as `report`, with the fields that only a review has."""
        report = report_data(self.content)
        for entry in report["videos"]:
            video = entry["name"]
            entry["labels"] = self._timed_labels(self.labels.of_file.get(video))
            entry["is_held_out"] = video in self.labels.held_out
            entry["has_file"] = video in self.collection.files
        workspace_path = ascii(self.request.workspace.resolve()).encode()
        return report | {
            "generation": self.generation,
            "workspace_id": hashlib.sha256(workspace_path).hexdigest()[:16],
            "can_retrain": self.collection.training is not None,
            "has_run": bool(self.predicted and self.predicted.run),
        }

    def as_round(self, decisions: int) -> Round:
        """Describe what the model has found, after so many decisions. This reads its results."""
        assert self.predicted
        digests = self.collection.sha256_by_name
        found = self.predicted.timelines(digests)
        learnt = self.predicted.learnt_sha256s(self.decisions.journal.workspace)
        videos = {
            video: RoundVideo(sha256=digests[video], was_trained_on=digests[video] in learnt)
            for video in found
        }
        for segment in self.candidates.shortlist:
            videos[segment.video].listed += as_stored([segment])
        if held_out := videos.keys() & self.labels.held_out:
            results = read_results(self.predicted.results)
            for video in held_out:
                if result := results.get(found[video].name):
                    videos[video].ranked = as_stored(result.ranked)
        return Round(
            model_sha256=self.model_sha256,
            collection=self.collection_key,
            title=self.content.run,
            task=self.content.task,
            decisions=decisions,
            videos=videos,
        )

    def _content(self, found: Mapping[str, Timeline]) -> ReportContent:
        """Give every video a timeline, with today's labels in place of those that a run had."""
        labels = self.labels.of_file
        if self.predicted:
            content = self.predicted.content.model_copy(
                update={"problems": self.predicted.problems}
            )
        else:
            task_name = "boundaries" if labels.has_boundaries else "detection"
            title = self.collection.title
            content = ReportContent(run=title, method="", task=task_name, thresholds={}, videos=[])
        lengths = {
            video: VideoResult(duration_seconds=found[video].duration if video in found else None)
            for video in self.collection.videos
        }
        plateaus = {each.name: each.plateaus for each in content.videos if each.plateaus}
        timelines = []
        for bare in make_timelines(lengths, TASKS[content.task], (), self.labels.truth, labels):
            fields = {field: getattr(bare, field) for field in _FIELDS_OF_LABELS}
            fields["plateaus"] = plateaus.get(bare.name, [])
            timelines.append(found.get(bare.name, bare).model_copy(update=fields))
        return content.model_copy(update={"videos": timelines})

    def _timed_labels(self, labels: VideoAnnotation | None) -> list[tuple[str, float, float]]:
        if labels is None:
            return []
        if not self.has_classes:
            return [(BOUNDARY, time, time) for times in labels.boundaries[:1] for time in times]
        spans = [(label, start, end) for label, start, end, _ in labels.spans]
        return spans + [(label, time, time) for label, time in labels.points]
