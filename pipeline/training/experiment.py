"""Defines an experiment: which videos train a model, which are predicted, and how those score."""

import logging
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import ClassVar

from pipeline.annotations.annotation import BOUNDARY, VideoAnnotation
from pipeline.annotations.collection import Annotations
from pipeline.core.errors import InputError
from pipeline.core.wording import counted, named
from pipeline.evaluation.class_scores import ClassScores, relabelled
from pipeline.evaluation.protocols import Rules
from pipeline.evaluation.provenance import PredictedVideo, Provenance
from pipeline.evaluation.results import VideoResult
from pipeline.evaluation.scores import ClickScores, Scores
from pipeline.evaluation.segment_list import SegmentList
from pipeline.extraction.collection import FeatureCollection
from pipeline.storage.runs import RunFolder
from pipeline.training.checkpoints import discard_if_unsaved, take_name, working_folder
from pipeline.training.copies import describe_copies
from pipeline.training.data import Example, TrainingData
from pipeline.training.detector import Detector
from pipeline.training.extents import Extents
from pipeline.training.fitting import fit
from pipeline.training.groups import GroupedVideos, with_linked_groups
from pipeline.training.label_usage import (
    describe_missing_negatives,
    describe_unused,
    describe_usage,
)
from pipeline.training.outcome import CheckpointChoice, FoldScores, Run
from pipeline.training.settings import ModelChoice
from pipeline.training.supervision import (
    classes_of,
    describe_left_out,
    nothing_to_learn_error,
    selector_for,
    training_part,
)
from pipeline.training.validation import describe_choice

logger = logging.getLogger(__name__)

# Writes a run's report, given its results by video and the extents of its clicks, if it has any.
ReportWriter = Callable[["Experiment", Run, Mapping[str, VideoResult], Extents | None], None]


@dataclass(frozen=True)
class Assessment:
    """What a run finds in the videos that it did not learn from, and how that scores.

    Attributes:
        results: The results, by video.
        scores: Whichever scores the labels allow.
        provenance: The record of the videos.
        scored_validation: Whether some of the scored videos also chose the checkpoint.
        folds: Each fold's videos and scores, if the run is cross-validated.
    """

    results: dict[str, VideoResult]
    scores: Scores
    provenance: Provenance
    scored_validation: bool = False
    folds: FoldScores | None = None


@dataclass(frozen=True)
class Experiment:
    """An experiment is all of a run but its name and its seed.

    Attributes:
        model: The method and its settings.
        features: The videos, with their features.
        labels: What to learn from. Each video's split says whether it trains (as does one with
            no split), chooses the checkpoint, or is only scored.
        truth: The times to score against, if there are any. They never reach training.
        rules: How the results are scored.
        class_scores: Video-level scores from elsewhere, with which to label the proposals.
        device: A PyTorch device, such as "cpu" or "cuda".
        reviewed: The videos with decisions. They are predicted even if they are trained on, as the
            final table has to cover them.
        elsewhere: The reviewed videos of other folders, which lend their labels and get no results.
    """

    model: ModelChoice
    features: FeatureCollection
    labels: Annotations
    truth: Annotations | None
    rules: Rules = field(default_factory=Rules)
    class_scores: ClassScores | None = None
    device: str = "cpu"
    reviewed: frozenset[str] = frozenset()
    elsewhere: frozenset[str] = frozenset()
    is_cross_validated: ClassVar[bool] = False

    def run(self, name: str, seed: int, write_report: ReportWriter) -> Run:
        """Train, predict, score and report. Only then does the run replace an earlier one.

        Raises:
            InputError: The labels or features do not suit the method, or training overflowed.
        """
        workspace = self.features.workspace
        named_folder = RunFolder(workspace.runs_folder / name)
        with workspace.claims.awaiting(f"run {name}", f"the run {name}"):
            try:
                detector, data = fit(
                    self.model, self.training_data, seed, named_folder, self.device
                )
                folder = working_folder(named_folder, detector.card)
                run = self._evaluate(detector, data, folder, write_report)
            except BaseException:
                discard_if_unsaved(named_folder.successor)
                raise
            if folder != named_folder:
                take_name(folder, named_folder)
        return replace(run, path=named_folder.path)

    @cached_property
    def training_data(self) -> TrainingData:
        """What the method can use of the labelled videos."""
        annotations = list(self._with_features(training_part(self.labels)))
        selector = selector_for(self.model.settings.learns_from, annotations, self.features)
        training = self._examples(annotations, selector.examples)
        if not self.model.reads_labels:
            training = sorted(set(training))  # A copy would teach nothing new.
        classes = self._classes(annotations, training)
        rejections = self._examples(annotations, selector.rejections)

        validating: list[VideoAnnotation] = []
        if self.model.reads_labels and not self.model.published_weights:
            trained = self.features.with_copies(self._training_videos)
            candidates = self._with_features(self.labels.labelled().in_split("val"))
            validating = [
                annotation for annotation in candidates if annotation.video not in trained
            ]
        return TrainingData(
            self.features,
            classes,
            training,
            validation=self._examples(validating, selector.validation_examples),
            training_rejections=rejections,
            validation_rejections=self._examples(validating, selector.rejections),
            group_by_video={each.video: each.group for each in annotations if each.group},
        )

    def usage(self) -> list[str]:
        """Say what a method that learns from any mix of labels is given. Others say nothing.

        Raises:
            InputError: The method has nothing to learn from.
        """
        is_mixed = self.model.settings.learns_from == "any"
        return describe_usage(self.training_data.training) if is_mixed else []

    def remarks(self) -> list[str]:
        """Say which labels the method cannot use, and what becomes of copies.

        Raises:
            InputError: The method has nothing to learn from.
        """
        data = self.training_data
        if not self.model.reads_labels:
            return []
        annotations = list(self._with_features(training_part(self.labels)))
        if self.model.settings.learns_from == "any":
            lines = describe_unused(annotations, data.training)
            lines += describe_missing_negatives(data.training)
        else:
            lines = describe_left_out(
                self.model, annotations, data.training, data.training_rejections
            )
        return [*self._describe_copies(), *lines]

    def _describe_copies(self) -> list[str]:
        return describe_copies(self.labels, self.truth, self.features.identities)

    @cached_property
    def _identities(self) -> Mapping[str, str]:
        """For each video with features, a key that it shares with its copies."""
        return self.features.identities or self.features.sha256_by_name

    @cached_property
    def _group_names(self) -> dict[str, str]:
        """The group that the labels or else the truth name, for the videos that have one."""
        annotations = [*(self.truth or {}).values(), *self.labels.values()]
        return {each.video: each.group for each in annotations if each.group}

    @cached_property
    def _grouped_videos(self) -> GroupedVideos:
        return GroupedVideos.of(self.labels, self.truth, self._identities, {})

    def _with_groups(self, annotations: Annotations) -> Annotations:
        """Give some of the labels or the truth the groups that either has, with copies in one."""
        links = self._grouped_videos.group_by_video
        return with_linked_groups(annotations, links, self._group_names)

    @cached_property
    def _training_videos(self) -> set[str]:
        """The videos whose labels are for training, and which therefore are never scored."""
        return set(training_part(self.labels)) if self.model.reads_labels else set()

    def _with_features(self, annotations: Annotations) -> Iterable[VideoAnnotation]:
        return annotations.of_videos(self.features.sha256_by_name).values()

    def _examples(
        self,
        annotations: Iterable[VideoAnnotation],
        select: Callable[[VideoAnnotation, FeatureCollection], list[Example]],
    ) -> list[Example]:
        return sorted(
            example for annotation in annotations for example in select(annotation, self.features)
        )

    def _classes(
        self, annotations: Iterable[VideoAnnotation], training: Collection[Example]
    ) -> tuple[str, ...]:
        """Return the model's classes, or raise an InputError if it has nothing to learn."""
        if not self.model.task.has_classes and training:
            return (BOUNDARY,)
        if classes := classes_of(training):
            return tuple(dict.fromkeys([*self.labels.class_order, *classes]))
        if any(annotation.tags or annotation.boundaries for annotation in annotations):
            raise nothing_to_learn_error(self.model.settings.learns_from)
        raise InputError("every labelled training video failed; see `pipeline status`")

    def _evaluate(
        self, detector: Detector, data: TrainingData, folder: RunFolder, write_report: ReportWriter
    ) -> Run:
        """Predict and score, and only when both have succeeded replace the folder's results."""
        chosen_by = describe_choice(detector, data)
        if chosen_by is None:
            chosen_by = "being given" if self.model.published_weights else "being the last"
        iteration = int(detector.iteration)
        if iteration:
            logger.info(f"Kept the checkpoint of iteration {iteration}, for {chosen_by}")

        extents = Extents.of(detector, data)
        assessment = self._assess(detector, data, folder, extents)
        record = assessment.provenance
        for video in self.elsewhere:
            for by_video in (assessment.results, record.videos, record.trained_on):
                by_video.pop(video, None)
        choice = CheckpointChoice(iteration, chosen_by, assessment.scored_validation)
        run = Run(
            folder.path,
            detector.card.seed,
            assessment.scores,
            choice,
            detector.threshold_by_class,
            self.features.problems,
            folds=assessment.folds,
            segments=SegmentList.of(assessment.results, detector.card.classes),
        )

        run.save(assessment.results, assessment.provenance)
        if extents:
            extents.save(folder)
        write_report(self, run, assessment.results, extents)
        return run

    def _assess(
        self, detector: Detector, data: TrainingData, folder: RunFolder, extents: Extents | None
    ) -> Assessment:
        """Predict the videos that were reviewed or not trained on, and score the unseen ones."""
        trained = {example.video for example in data.training} & self._training_videos
        unpredicted = trained - (self.reviewed - self.elsewhere)
        results = self._predict(detector, data, self.features.sha256_by_name.keys() - unpredicted)
        if not results:
            logger.info(
                "Every video was trained on. To search others, or any unwatched time: "
                f"pipeline predict {folder.name}; to score these: --folds 5"
            )
        seen = self._training_videos | self.features.with_copies(self._training_videos)
        unseen = (results.keys() | self.features.problems.keys()) - seen
        validating = self._validation_videos(data) & unseen
        untouched = unseen - validating

        labels = _scored_part(self.labels, untouched, validating)
        truth = None if self.truth is None else _scored_part(self.truth, untouched, validating)
        scores = self._score(labels, truth, results, unseen)
        if extents:
            right = count_classified(detector, data.features, truth or {})
            scores = self._with_click_scores(scores, right, truth or {}, extents)
        provenance = self._provenance(results, data.classes, self._training_videos)
        scored_validation = not validating.isdisjoint([*labels, *(truth or ())])
        return Assessment(results, scores, provenance, scored_validation)

    def _predict(
        self, detector: Detector, data: TrainingData, videos: Collection[str]
    ) -> dict[str, VideoResult]:
        """Detect segments in those of a set of videos that have features."""
        in_order = [video for video in self.features.sha256_by_name if video in videos]
        results = detector.detect_all(data.features, in_order)
        if self.class_scores is None:
            return results
        return relabelled(results, self.class_scores, self.model.settings.classes_per_proposal)

    def _provenance(
        self, results: Mapping[str, VideoResult], classes: Iterable[str], trained: Collection[str]
    ) -> Provenance:
        """Record the predicted and failed videos, and those that are only among the `trained`."""
        features = self.features
        problems = {
            video: problem
            for video, problem in features.problems.items()
            if video in results or video not in trained
        }
        record = Provenance.of(
            results,
            classes,
            features.sha256_by_name,
            problems,
            features.sources,
            features.workspace.timings,
        )
        for video in sorted(set(trained) - record.videos.keys()):
            record.trained_on[video] = PredictedVideo(sha256=features.sha256_by_name.get(video))
        for video in sorted(self.reviewed.intersection(trained, results)):
            record.videos[video].was_trained_on = True
        copy_counts = Counter(self._identities.values())
        for video, entry in (record.videos | record.trained_on).items():
            entry.group = self._group_names.get(video)
            if copy_counts[self._identities.get(video, "")] > 1:
                entry.identity = self._identities[video]
        return record

    def _score(
        self,
        labels: Annotations,
        truth: Annotations | None,
        results: Mapping[str, VideoResult],
        videos: Collection[str],
    ) -> Scores:
        """Score the results on some videos. A failed one is one in which nothing was found."""
        scores = self.model.task.score_run(
            self._with_groups(labels),
            None if truth is None else self._with_groups(truth),
            {video: results.get(video) or VideoResult() for video in sorted(videos)},
            self.rules,
            is_cross_validated=self.is_cross_validated,
        )
        scored = (truth or labels).items()
        failed = [video for video, each in scored if each.timed_actions and video not in results]
        if not (failed and scores.events):
            return scores
        note = (
            f"The events of {counted(len(failed), 'failed video')} ({named(sorted(failed))}) count "
            "as missed, which lowers recall and the biases: repair the files, or remove their rows"
        )
        return replace(scores, notes=(note, *scores.notes))

    def _with_click_scores(
        self,
        scores: Scores,
        right_by_video: Mapping[str, int] | None,
        truth: Mapping[str, VideoAnnotation],
        extents: Extents,
    ) -> Scores:
        """Add how many true spans were given their class, and how well the clicks' extents fit."""
        right = total = 0
        if right_by_video is not None:
            right = sum(right_by_video.get(video, 0) for video in truth)
            total = sum(len(annotation.spans) for annotation in truth.values())
        ious = extents.mean_ious(self.truth) if self.truth else None
        return replace(scores, clicks=ClickScores(right, total, ious))

    def _validation_videos(self, data: TrainingData) -> set[str]:
        """Return the val videos and their copies, or none if the method could use none of them."""
        if not data.validation and not data.validation_rejections:
            return set()
        videos = self.labels.labelled().in_split("val")
        return self.features.with_copies(videos) | videos.keys()


def _scored_part(
    annotations: Annotations, untouched: Collection[str], validating: Collection[str]
) -> Annotations:
    """Select the test split, or else all that played no part, or else the validation videos."""
    labelled = annotations.labelled()
    part = labelled.of_videos(untouched)
    if "test" in part.splits:
        return part.in_split("test")
    if classes_of(part.values()) or part.has_boundaries:
        return part
    return labelled.of_videos(validating)


def count_classified(
    detector: Detector, features: FeatureCollection, truth: Mapping[str, VideoAnnotation]
) -> dict[str, int] | None:
    """Count each video's true spans that get their class, or return None without such a test."""
    right_by_video = {}
    for video, annotation in truth.items():
        if annotation.spans and video in features.sha256_by_name:
            labels = detector.classify(features.open(video), annotation.spans)
            if labels is None:
                return None
            pairs = zip(annotation.spans, labels, strict=True)
            right_by_video[video] = sum(span.label == label for span, label in pairs)
    return right_by_video
