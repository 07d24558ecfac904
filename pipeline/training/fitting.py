"""From labelled videos in a workspace to a trained model in a run's folder."""

import hashlib
import json
import math
import textwrap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from extractors.backbones.tensors import read_tensors
from extractors.backbones.weights import WeightsError
from models.contract import Method, Rows, Settings, TrainingSet
from models.thresholds import class_threshold
from models.windows import windows
from pipeline.console import Progress, counted, say
from pipeline.errors import InputError
from pipeline.scoring.detection import Segment, average_precisions
from pipeline.scoring.tags import tag_map
from pipeline.storage.features import StoredFeatures
from pipeline.storage.recipes import Recipe
from pipeline.storage.runs import RunCard, RunFolder
from pipeline.storage.workspace import Workspace
from pipeline.training.checkpoints import load_tensors
from pipeline.training.detector import Detector, ProjectedRows
from pipeline.training.trainer import Trainer

MEMORY_BYTES = 2 * 2**30  # of projected rows; the videos past that are read as they are drawn
_PROJECTION_ROWS = 20_000  # about as many are drawn to fit it, however large the collection
_THRESHOLD_VIDEOS = 300  # at most as many training videos, and a few more for rare classes
_ENOUGH_VIDEOS = 5  # of a class, to set its threshold


@dataclass(frozen=True, order=True)
class Example:
    video_sha256: str
    tags: tuple[str, ...]
    spans: tuple[tuple[str, float, float], ...] = ()  # only of validation videos


@dataclass(frozen=True)
class Lesson:
    """What a run learns from. Names and the order of labels play no part."""

    workspace: Workspace
    feature_set: str
    recipes: tuple[Recipe, ...]
    classes: tuple[str, ...]
    training: Sequence[Example]  # sorted
    validation: Sequence[Example]  # sorted

    def open(self, example: Example) -> StoredFeatures:
        return self.workspace.open(example.video_sha256, self.recipes)

    @property
    def criterion(self) -> str | None:
        """What chooses the checkpoint, if anything does."""
        if any(example.spans for example in self.validation):
            return "average mAP"
        return "tag mAP" if any(example.tags for example in self.validation) else None


def fit(
    lesson: Lesson,
    method: str,
    settings: Settings,
    seed: int,
    folder: RunFolder,
    device: str,
    published: Path | None = None,
) -> Detector:
    """Trains, resumes, or finds the work done. `published` weights take the place of training."""
    stored = [lesson.open(example) for example in lesson.training]
    identity = hashlib.sha256(published.read_bytes() if published else b"")
    identity.update(
        json.dumps([[*map(astuple, e)] for e in (lesson.training, lesson.validation)]).encode()
    )
    card = RunCard(
        method=method,
        settings=settings.scaled([len(video) for video in stored]).model_dump(),
        seed=seed,
        classes=lesson.classes,
        feature_set=lesson.feature_set,
        recipes=lesson.recipes,
        stream_widths=stored[0].stream_widths,
        training_sha256=identity.hexdigest(),
    )
    detector = Detector(card)
    if published:
        _load_published(detector, published)
    _make_room(folder, card)
    if folder.checkpoint.exists():
        say(f"{folder.path} is already trained on these videos, labels and settings")
        return Detector.load(folder.checkpoint)

    if not published:
        say(
            f"Training {method} on {counted(len(stored), 'video')} and "
            f"{counted(len(card.classes), 'class')}, on {device}: "
            f"{textwrap.shorten(', '.join(card.classes), 200)}"
        )
        if settings.projection_width != "none":
            detector.projection.fit(_sample(stored, np.random.default_rng(seed)))
        trainer = Trainer(detector.method, card, folder, device)
        judge = _judge(detector, lesson) if lesson.criterion else None
        detector.iteration.fill_(trainer.train(_training_set(detector, lesson, stored), judge))
    set_thresholds(detector, lesson, device)
    detector.save(folder.checkpoint)
    folder.training_state.unlink(missing_ok=True)
    return detector


def _sample(videos: Sequence[StoredFeatures], rng: np.random.Generator) -> Tensor:
    each = math.ceil(_PROJECTION_ROWS / len(videos))
    return torch.cat([torch.from_numpy(v[rng.permutation(len(v))[:each]]) for v in videos])


def _training_set(
    detector: Detector, lesson: Lesson, stored: Sequence[StoredFeatures]
) -> TrainingSet:
    videos: list[Rows] = [ProjectedRows(video, detector.projection) for video in stored]
    row_bytes, room_bytes, lazy = 4 * sum(detector.projection.widths), MEMORY_BYTES, 0
    for index, video in enumerate(videos):
        if len(video) * row_bytes <= room_bytes:
            videos[index] = torch.cat(list(windows(video)))
            room_bytes -= len(video) * row_bytes
        else:
            lazy += 1
    if lazy:
        say(f"Reading {counted(lazy, 'video')} from the cache as needed, to bound memory")
    tags = torch.tensor([[float(c in e.tags) for c in lesson.classes] for e in lesson.training])
    blank = (n for n, video in enumerate(videos) if not any(part.any() for part in windows(video)))
    return TrainingSet(videos, tags, frozenset(blank))


def _judge(detector: Detector, lesson: Lesson) -> Callable[[Method[Any]], float]:
    stored = {example.video_sha256: lesson.open(example) for example in lesson.validation}
    truth = [Segment(e.video_sha256, *span) for e in lesson.validation for span in e.spans]
    tags = {example.video_sha256: set(example.tags) for example in lesson.validation}

    @torch.no_grad()
    def judge(method: Method[Any]) -> float:
        found = {
            video: detector.in_seconds(
                video, method.predict(ProjectedRows(rows, detector.projection)), rows.times
            )
            for video, rows in stored.items()
        }
        if not truth:
            return tag_map(tags, {video: f.class_scores for video, f in found.items()}) or 0
        by_class = average_precisions(truth, [s for f in found.values() for s in f.ranked])
        return 100 * float(np.mean(list(by_class.values())))

    return judge


def set_thresholds(detector: Detector, lesson: Lesson, device: str) -> None:
    """From the validation videos where they hold a class often enough, else the training ones."""
    given = detector.method.settings.min_confidence
    detector.thresholds.fill_(0 if given == "auto" else given)
    if given != "auto":
        return

    def holders(examples: Sequence[Example], label: str) -> list[Example]:
        return [example for example in examples if label in example.tags]

    # In order of their hashes, the first videos are a fair sample.
    rare = (e for label in lesson.classes for e in holders(lesson.training, label)[:_ENOUGH_VIDEOS])
    training = sorted({*lesson.training[:_THRESHOLD_VIDEOS], *rare})
    best: dict[Example, Mapping[str, float]] = {}
    examples = [*training, *lesson.validation]
    with Progress("Setting thresholds", len(examples), lambda _: f"{len(best)} videos") as bar:
        for example in examples:  # the thresholds are still zero, so every segment is listed
            listed = detector.find("", lesson.open(example), device).shortlist
            best[example] = {s.label: s.score for s in sorted(listed, key=lambda s: s.score)}
            bar.advance(1)
    thresholds = []
    for label in lesson.classes:
        own = (
            lesson.validation
            if len(holders(lesson.validation, label)) >= _ENOUGH_VIDEOS
            else training
        )
        scores = np.array([best[example].get(label, 0.0) for example in own])
        thresholds.append(class_threshold(scores, np.array([label in e.tags for e in own])))
    detector.thresholds.copy_(torch.tensor(thresholds))


def _load_published(detector: Detector, path: Path) -> None:
    card = detector.card
    if card.settings["projection_width"] != "none":
        raise InputError("--checkpoint needs the --preset that its weights were trained with")
    try:
        detector.method.load_published(read_tensors(path))
    except WeightsError as error:
        raise InputError(str(error)) from error
    except (RuntimeError, AttributeError) as error:
        raise InputError(
            f"{path} is not the authors' {card.method} for {counted(len(card.classes), 'class')} "
            f"and streams {' + '.join(map(str, card.stream_widths))} wide; "
            "check the method, the labels and the import's --streams"
        ) from error
    say(f"Using the weights of {path}, untrained here; its classes are taken to be the labels'")


def _make_room(folder: RunFolder, card: RunCard) -> None:
    """Another run of the same name is kept, however far it got."""
    earlier = next((p for p in (folder.checkpoint, folder.training_state) if p.exists()), None)
    if earlier is not None and load_tensors(earlier)[0] != card:
        say(f"The earlier run had other labels, features or settings; kept as {folder.set_aside()}")
