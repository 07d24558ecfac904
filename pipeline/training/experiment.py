"""Defines an experiment: which videos train a model, which are predicted, and how those score."""

import logging
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from pipeline.annotations.annotation import BOUNDARY, VideoAnnotation
from pipeline.annotations.collection import Annotations
from pipeline.core.errors import InputError
from pipeline.evaluation.class_scores import ClassScores, relabelled
from pipeline.evaluation.protocols import Rules
from pipeline.evaluation.provenance import Provenance
from pipeline.evaluation.results import VideoResult
from pipeline.evaluation.scores import ClickScores, Scores
from pipeline.extraction.collection import FeatureCollection
from pipeline.storage.runs import RunFolder
from pipeline.training.checkpoints import discard_if_unsaved, take_name, working_folder
from pipeline.training.data import Example, TrainingData
from pipeline.training.detector import Detector
from pipeline.training.extents import Extents
from pipeline.training.fitting import fit
from pipeline.training.outcome import CheckpointChoice, Run
from pipeline.training.settings import ModelChoice
from pipeline.training.supervision import (
    LabelSelector,
    classes_of,
    describe_left_out,
    nothing_to_learn_error,
    training_part,
)
from pipeline.training.validation import describe_choice

logger = logging.getLogger(__name__)

# Writes a run's report, given its results by video and the extents of its clicks, if it has any.
ReportWriter = Callable[["Experiment", Run, Mapping[str, VideoResult], Extents | None], None]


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
    """

    model: ModelChoice
    features: FeatureCollection
    labels: Annotations
    truth: Annotations | None
    rules: Rules = field(default_factory=Rules)
    class_scores: ClassScores | None = None
    device: str = "cpu"

    def run(self, name: str, seed: int, write_report: ReportWriter) -> Run:
        """Train, predict, score and report. Only then does the run replace an earlier one.

        Raises:
            InputError: The labels or features do not suit the method, or training overflowed.
        """
        workspace = self.features.workspace
        named = RunFolder(workspace.runs_folder / name)
        with workspace.claims.awaiting(f"run {name}", f"the run {name}"):
            try:
                detector, data = fit(self.model, self.training_data, seed, named, self.device)
                folder = working_folder(named, detector.card)
                run = self._evaluate(detector, data, folder, write_report)
            except BaseException:
                discard_if_unsaved(named.successor)
                raise
            if folder != named:
                take_name(folder, named)
        return replace(run, path=named.path)

    @cached_property
    def training_data(self) -> TrainingData:
        """What the method can use of the labelled videos. What it leaves out is logged."""
        annotations = list(self._with_features(training_part(self.labels)))
        selector = LabelSelector(self.model.settings.learns_from, classes_of(annotations))
        training = self._examples(annotations, selector.examples)
        if not self.model.reads_labels:
            training = sorted(set(training))  # A copy would teach nothing new.
        classes = self._classes(annotations, training)
        rejections = self._examples(annotations, selector.rejections)
        if self.model.reads_labels:
            for line in describe_left_out(self.model, annotations, training, rejections):
                logger.warning(line)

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

        results = self._predict(detector, data)
        if not results:
            logger.info(f"Every video was trained on. For others: pipeline predict {folder.name}")
        extents = Extents.of(detector, data)
        scores, scored_validation = self._score(detector, data, results, extents)
        choice = CheckpointChoice(iteration, chosen_by, scored_validation)
        thresholds, problems = detector.threshold_by_class, self.features.problems
        run = Run(folder.path, detector.card.seed, scores, choice, thresholds, problems)

        run.save(results, self._provenance(results, data))
        if extents:
            extents.save(folder)
        write_report(self, run, results, extents)
        return run

    def _predict(self, detector: Detector, data: TrainingData) -> dict[str, VideoResult]:
        """Detect segments in every video whose labels were not trained on."""
        trained = {example.video for example in data.training} & self._training_videos
        videos = [video for video in self.features.sha256_by_name if video not in trained]
        results = detector.detect_all(data.features, videos)
        if self.class_scores is None:
            return results
        return relabelled(results, self.class_scores, self.model.settings.classes_per_proposal)

    def _provenance(self, results: Mapping[str, VideoResult], data: TrainingData) -> Provenance:
        features = self.features
        problems = {
            video: problem
            for video, problem in features.problems.items()
            if video in results or video not in self._training_videos
        }
        return Provenance.of(
            results, data.classes, features.sha256_by_name, problems, features.sources
        )

    def _score(
        self,
        detector: Detector,
        data: TrainingData,
        results: Mapping[str, VideoResult],
        extents: Extents | None,
    ) -> tuple[Scores, bool]:
        """Score the unseen videos, and tell whether any of those also served for validation."""
        # A failed video is scored as one in which nothing was found.
        results = {**{video: VideoResult() for video in self.features.problems}, **results}
        trained = self._training_videos | self.features.with_copies(self._training_videos)
        unseen = {video: result for video, result in results.items() if video not in trained}
        validating = self._validation_videos(data) & unseen.keys()
        untouched = unseen.keys() - validating

        labels = _scored_part(self.labels, untouched, validating)
        truth = None if self.truth is None else _scored_part(self.truth, untouched, validating)
        scores = self.model.task.score_run(labels, truth, unseen, self.rules)
        if extents:
            right, total = _count_classified(detector, data.features, truth or {})
            ious = extents.mean_ious(self.truth) if self.truth else None
            scores = replace(scores, clicks=ClickScores(right, total, ious))
        return scores, not validating.isdisjoint([*labels, *(truth or ())])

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


def _count_classified(
    detector: Detector, features: FeatureCollection, truth: Mapping[str, VideoAnnotation]
) -> tuple[int, int]:
    """Return how many of the true spans the detector gives their class, and how many there are."""
    right = 0
    for video, annotation in truth.items():
        if annotation.spans and video in features.sha256_by_name:
            labels = detector.classify(features.open(video), annotation.spans)
            if labels is None:
                return 0, 0
            pairs = zip(annotation.spans, labels, strict=True)
            right += sum(span.label == label for span, label in pairs)
    return right, sum(len(annotation.spans) for annotation in truth.values())
