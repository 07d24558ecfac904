"""Gives a trained detector its thresholds, its limits of dead time, and any calibration."""

from collections.abc import Sequence

import numpy as np
import torch

from pipeline.evaluation.events.errors import EVENT_IOU
from pipeline.evaluation.matching import verdicts_by_time
from pipeline.training.calibration import Calibration, ClassVerdicts, best_threshold
from pipeline.training.data import TrainingData
from pipeline.training.dead_time import DeadTimeLimits
from pipeline.training.detector import Detector
from pipeline.training.judging import JudgedExample, judge_examples, training_sample
from pipeline.training.mixed_thresholds import mixed_thresholds
from pipeline.training.tag_thresholds import tag_thresholds
from pipeline.training.threshold_folds import Fold


def set_thresholds(
    detector: Detector, data: TrainingData, fold_models: Sequence[tuple[Fold, Detector]]
) -> None:
    """Set the score from which each class's segments are on the short list, and what it means.

    Args:
        detector: The trained model, as yet without a calibration.
        data: What it learnt from.
        fold_models: The folds, each with the model that was trained without it.
    """
    settings = detector.method.settings
    if detector.task.has_classes:
        limits = _dead_time_limits(data)
        for model in (detector, *(model for _, model in fold_models)):
            model.dead_time_limits = limits
    if settings.learns_from == "any":
        examples = judge_examples(detector, data, fold_models)
        detector.calibration, thresholds = mixed_thresholds(data.classes, examples)
        detector.thresholds.copy_(torch.tensor(thresholds))
    elif settings.learns_from in ("points", "spans"):
        examples = judge_examples(detector, data, fold_models)
        verdicts = [_class_verdicts(label, examples) for label in data.classes]
        detector.calibration = Calibration.fit(verdicts)
        detector.thresholds.fill_(best_threshold(detector.calibration, verdicts))
    elif settings.min_confidence == "auto":
        examples = judge_examples(detector, data, fold_models)
        detector.thresholds.copy_(torch.tensor(tag_thresholds(data.classes, examples)))
    if settings.min_confidence != "auto":
        detector.thresholds.fill_(settings.min_confidence)


def _dead_time_limits(data: TrainingData) -> DeadTimeLimits:
    examples = [example for example in training_sample(data, data.classes) if example.tags]
    videos = [data.open(example) for example in examples]
    pairs = zip(examples, videos, strict=True)
    return DeadTimeLimits.fit(
        videos,
        [example.tags for example in examples],
        [example.timed_labels(data.classes, video).spans for example, video in pairs],
        float(data.features.grid.rows_per_second),
    )


def _class_verdicts(label: str, examples: Sequence[JudgedExample]) -> ClassVerdicts:
    """Judge a class's segments against the spans and clicks of the examples that speak for it."""
    verdicts, true_events = [], 0
    for example in examples:
        if label in example.classes:
            truth = example.truth
            verdicts += verdicts_by_time(truth, label, example.candidates_of(label), EVENT_IOU)
            true_events += example.timed_events(label)
    scores, is_right = np.array(verdicts).reshape(-1, 2).T
    return ClassVerdicts(scores, is_right > 0, true_events)
