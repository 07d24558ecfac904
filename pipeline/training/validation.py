"""Chooses a training's checkpoint by its score on the validation videos."""

import copy
from typing import Any

import torch
from pydantic import JsonValue

from models.contract import Method
from pipeline.annotations.annotation import VideoAnnotation
from pipeline.core.wording import counted
from pipeline.storage.runs import RunCard
from pipeline.training.data import TrainingData
from pipeline.training.detector import Detector
from pipeline.training.methods import METHODS
from pipeline.training.threshold_folds import ENOUGH_VIDEOS, video_count
from pipeline.training.trainer import ScoreCheckpoint


def checkpoint_scorer(detector: Detector, data: TrainingData) -> ScoreCheckpoint | None:
    """Return what scores a checkpoint on the validation examples, or None if nothing does."""
    if _measure(detector, data) is None:
        return None
    truth = _validation_truth(data)
    excerpts = dict(zip(truth, map(data.open, data.validation), strict=True))
    settings = detector.method.settings.model_copy(update=validation_settings(detector.card))

    @torch.no_grad()
    def score(method: Method[Any, Any]) -> float:
        candidate = copy.copy(method)  # It shares the weights.
        candidate.settings = settings
        results = {}
        for name, excerpt in excerpts.items():
            prediction = candidate.predict(detector.method_input(excerpt))
            results[name] = detector.in_seconds(name, prediction, excerpt.times)
        return detector.task.validation_score(truth, results)

    return score


def validation_settings(card: RunCard) -> dict[str, JsonValue]:
    """Return the settings that follow training, as they are while checkpoints are scored.

    They are the method's defaults, so that the run's values for them have no say in its weights.
    Only runs of format version 1 were scored with the values that they were given.
    """
    if card.validation_settings is not None:
        return card.validation_settings
    keys = METHODS[card.method].settings_type.after_training
    return {key: card.settings[key] for key in sorted(keys)}


def describe_choice(detector: Detector, data: TrainingData) -> str | None:
    """Say how the validation videos chose the checkpoint, or return None if they did not."""
    measure = _measure(detector, data)
    if measure is None:
        return None
    choice = f"{measure} on {counted(video_count(data.validation), 'val video')}"
    differing = [
        f"{key}={value}"
        for key, value in validation_settings(detector.card).items()
        # Only F1 is of the short list. The other measures take every ranked segment.
        if value != detector.card.settings[key] and (key != "min_confidence" or measure == "F1")
    ]
    if differing and measure != "tag mAP":  # That measure needs no segments.
        choice += f", decoded with {', '.join(differing)}"
    return choice


def _measure(detector: Detector, data: TrainingData) -> str | None:
    if not detector.method.keeps_best:
        return None
    if detector.method.settings.learns_from == "any" and not _has_enough_spans(data):
        return None
    return detector.task.validation_measure(_validation_truth(data))


def _has_enough_spans(data: TrainingData) -> bool:
    """Tell whether a mix of validation labels can show which checkpoint localizes best.

    Tags and clicks do not judge a segment's bounds, and accepted segments show no false one. So a
    few of the videos with events, or else all, must have watched time with a span for each event.
    """
    with_events = [example for example in data.validation if example.tags]
    with_spans = [
        example
        for example in with_events
        if all(map(example.has_every_event, example.tags))
        and all(start < end for start, end, _ in example.spans)
    ]
    return video_count(with_spans) >= min(ENOUGH_VIDEOS, video_count(with_events))


def _validation_truth(data: TrainingData) -> dict[str, VideoAnnotation]:
    """Return the validation examples' labels. They go by number, as one video may give several."""
    numbered = enumerate(data.validation)
    return {str(number): example.as_truth(str(number)) for number, example in numbered}
