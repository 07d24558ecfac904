"""Gathers the segments that set thresholds, each from a model to which its video is new."""

import logging
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from pipeline.annotations.annotation import VideoAnnotation
from pipeline.core.progress import each_video
from pipeline.core.segments import Segment
from pipeline.core.wording import named
from pipeline.evaluation.matching import by_label
from pipeline.training.data import Example, TrainingData
from pipeline.training.detector import Detector
from pipeline.training.supervision import classes_of
from pipeline.training.threshold_folds import (
    ENOUGH_VIDEOS,
    Fold,
    holding,
    threshold_folds,
    validated_classes,
)

logger = logging.getLogger(__name__)

# So much of the training set is predicted, at most. Rare classes add a few examples.
_MOST_EXAMPLES = 300
_MOST_ROWS = 250_000


@dataclass(frozen=True)
class JudgedExample:
    """A labelled video, or a part of one, with the segments that a model finds in it.

    Attributes:
        truth: Its labels. They may be richer than the method's in a validation video.
        watched_seconds: The length of the rows that were predicted.
        candidates: The short list as it would be with thresholds of 0, with the method's scores.
        classes: The classes whose thresholds it may help to set.
        was_learnt: Whether the model had learnt from it, which is the last resort for a class.
    """

    truth: VideoAnnotation
    watched_seconds: float
    candidates: Sequence[Segment]
    classes: Collection[str]
    was_learnt: bool = False

    def candidates_of(self, label: str) -> Sequence[Segment]:
        """Return the candidates of one class."""
        return self._candidates_by_class.get(label, ())

    def timed_events(self, label: str) -> int:
        """Count the spans and clicks of one class."""
        return sum(action.label == label for action in self.truth.timed_actions)

    @cached_property
    def _candidates_by_class(self) -> Mapping[str, Sequence[Segment]]:
        return by_label(self.candidates)


@dataclass(frozen=True)
class _Trial:
    """An example, the model that is to predict it, and the classes that it can speak for."""

    example: Example
    model: Detector
    classes: Collection[str]
    was_learnt: bool = False


def judge_examples(
    detector: Detector, data: TrainingData, fold_models: Sequence[tuple[Fold, Detector]]
) -> list[JudgedExample]:
    """Predict the labelled examples that set the thresholds.

    The validation examples speak for every class. For a class that too few of them hold, so do
    the training examples, each through a model that has learnt the class from other groups. Where
    no example of a class can be judged so, the run's own model judges those that it learnt from.

    Args:
        detector: The run's trained model, as yet without a calibration.
        data: What it learnt from.
        fold_models: The folds, each with the model that was trained without it.
    """
    validation = (*data.validation, *data.validation_rejections)
    trials = [_Trial(example, detector, data.classes) for example in validation]
    lacking = {*data.classes} - validated_classes(data)
    sample = training_sample(data, lacking)
    trials += _unseen_trials(detector, data, fold_models, sample, lacking)

    shown = {tag for trial in trials for tag in trial.example.tags if tag in trial.classes}
    if unshown := {*classes_of(data.training)} - shown:
        _warn_of_learnt_videos(detector, data, unshown, bool(fold_models))
    # A class that no video holds is judged too, so that its false segments keep it off the list.
    spoken_for = {trial.example: trial.classes for trial in trials}
    for example in sample:
        if classes := lacking.difference(shown, spoken_for.get(example, ())):
            trials.append(_Trial(example, detector, classes, was_learnt=True))
    return [_judge(trial, data) for trial in each_video("Setting thresholds", trials, len(trials))]


def training_sample(data: TrainingData, classes: Collection[str]) -> list[Example]:
    """Choose a bounded sample of the training examples and rejections that shows these classes."""
    if not classes:
        return []
    # The examples are in order of their digests, so the first ones are a fair sample.
    sample = [*_first_rows(data, data.training), *_first_rows(data, data.training_rejections)]
    if any(example.tags and not example.spans for example in data.training):
        # Among many tagged videos, the few with spans or clicks would else be passed over.
        sample += _first_rows(data, [example for example in data.training if example.spans])
    for label in sorted(classes):
        sample += holding(data.training, label)[:ENOUGH_VIDEOS]
    return sorted(set(sample))


def _first_rows(data: TrainingData, examples: Sequence[Example]) -> Iterable[Example]:
    """Yield the first examples, until there are enough of them or of their rows."""
    rows = 0
    for example in examples[:_MOST_EXAMPLES]:
        yield example
        rows += len(data.open(example))
        if rows >= _MOST_ROWS:
            return


def _unseen_trials(
    detector: Detector,
    data: TrainingData,
    fold_models: Sequence[tuple[Fold, Detector]],
    sample: Sequence[Example],
    classes: set[str],
) -> list[_Trial]:
    """Pair each example with a model that has not learnt from its group, if there is one."""
    by_example: dict[Example, tuple[Detector, set[str]]] = {}
    for fold, model in fold_models:
        learnt = classes.intersection(classes_of(fold.rest.training))
        by_example |= dict.fromkeys(fold.held_out, (model, learnt))
    trained = data.features.with_copies(example.video for example in data.training)
    trials = []
    for example in sample:
        if example in by_example:
            trials.append(_Trial(example, *by_example[example]))
        elif example.video not in trained or not detector.iteration:
            # The video has only rejections, or the weights were trained elsewhere.
            trials.append(_Trial(example, detector, classes))
    return [trial for trial in trials if trial.classes]


def _judge(trial: _Trial, data: TrainingData) -> JudgedExample:
    example, excerpt = trial.example, data.open(trial.example)
    return JudgedExample(
        truth=example.as_truth(example.video),
        watched_seconds=len(excerpt) / data.features.rows_per_second(example.video),
        candidates=trial.model.detect(example.video, excerpt).candidates,
        classes=trial.classes,
        was_learnt=trial.was_learnt,
    )


def _warn_of_learnt_videos(
    detector: Detector, data: TrainingData, classes: Collection[str], has_fold_models: bool
) -> None:
    remedy = "label each of these classes in a second video, of another group"
    if detector.method.settings.tunes_backbone:
        remedy = f"a backbone is tuned only once, so mark {ENOUGH_VIDEOS} videos of each as val"
    elif not has_fold_models and threshold_folds(data, detector.card.seed):
        remedy = "its weights are from a run without threshold models, so remove that and run again"
    logger.warning(
        f"The thresholds of {named(sorted(classes))} come from videos that the model learnt from, "
        f"so it may miss events in new ones; {remedy}"
    )
