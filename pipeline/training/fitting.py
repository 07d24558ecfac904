"""Takes a model from its training data to a trained detector in a run's folder."""

import logging
import math
import shutil
import textwrap
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor

from extractors.backbones.tensors import read_tensors
from extractors.backbones.weights import WeightsError
from models.contract import Settings
from models.data import DatasetStats, Rows, TimedLabels, TrainingSet
from models.windows import row_chunks
from pipeline.core.errors import InputError
from pipeline.core.wording import counted
from pipeline.storage.runs import RunCard, RunFolder
from pipeline.training.checkpoints import (
    copy_training_files,
    make_room,
    reusable_run,
    trains_alike,
    with_every_setting,
    working_folder,
)
from pipeline.training.data import Example, Excerpt, TrainingData
from pipeline.training.detector import Detector, ProjectedRows
from pipeline.training.methods import METHOD_PLUGINS
from pipeline.training.settings import ModelChoice
from pipeline.training.supervision import NO_LABEL_WITHIN_VIDEO
from pipeline.training.threshold_folds import Fold, fold_iterations, threshold_folds, video_count
from pipeline.training.thresholds import set_thresholds
from pipeline.training.trainer import Trainer
from pipeline.training.validation import checkpoint_scorer, validation_settings

logger = logging.getLogger(__name__)

MEMORY_BYTES = 2 * 2**30  # of projected rows; further videos are read whenever they are drawn
_PROJECTION_ROWS = 20_000  # About as many are drawn to fit it, however large the collection is.


def fit(
    model: ModelChoice, data: TrainingData, seed: int, named: RunFolder, device: str
) -> tuple[Detector, TrainingData]:
    """Train a detector, resume its training, or find that the work is done already.

    Args:
        model: The method and its settings, or published weights to take in place of training.
        data: What to learn from.
        seed: Seeds the initial weights, the projection and the batches.
        named: The folder of the run's name. The files go to its `working_folder`, so another
            trained run that is there stays as it is.
        device: A PyTorch device, such as "cpu" or "cuda".

    Returns:
        The detector, and the data on the features that it takes, which fine-tuning makes anew.

    Raises:
        InputError: The labels, features or published weights do not suit the method.
    """
    settings = model.settings
    if settings.tunes_backbone:
        # It loads the backbones and Numba, which no other training need wait for.
        from pipeline.training import fine_tuning

        fine_tuning.tunable_recipe(data.features, settings)
    opened = _OpenedExamples.of(data, data.training)
    if not opened.can_teach(settings):
        raise InputError(NO_LABEL_WITHIN_VIDEO)
    card = _make_card(model, data, seed, opened)
    detector = Detector(card, device)
    if model.published_weights:
        _load_published(detector, model.published_weights)

    folder = working_folder(named, card)
    make_room(folder, card)
    was_trained, earlier = folder.is_trained, None
    if was_trained:
        logger.info(f"{folder.path} is already trained on these videos, labels and settings")
        detector = Detector.load(folder, device)
    elif not model.published_weights:
        if earlier := reusable_run(named, card, settings.tunes_backbone):
            _reuse(detector, earlier, folder)
        else:
            _train(detector, data, opened, folder)
    if settings.tunes_backbone:
        data = fine_tuning.with_tuned_features(data, settings, folder, device)
    if not was_trained:
        fold_models = []
        if detector.task.has_classes and not (model.published_weights or settings.tunes_backbone):
            fold_models = _threshold_models(detector, data, folder, may_train=earlier is None)
        set_thresholds(detector, data, fold_models)
        detector.save(folder)
    folder.training_state.unlink(missing_ok=True)
    return detector, data


@dataclass(frozen=True)
class _OpenedExamples:
    """The features of each training example, and its timed labels in rows."""

    excerpts: Sequence[Excerpt]
    timed_labels: Sequence[TimedLabels]

    @classmethod
    def of(cls, data: TrainingData, examples: Sequence[Example]) -> Self:
        excerpts = [data.open(example) for example in examples]
        pairs = zip(examples, excerpts, strict=True)
        return cls(excerpts, [example.timed_labels(data.classes, rows) for example, rows in pairs])

    def can_teach(self, settings: Settings) -> bool:
        """Tell whether a method that needs times has any that lie within their videos."""
        needs_times = settings.learns_from not in ("tags", "any", "nothing")
        return not needs_times or any(map(_has_times, self.timed_labels))


def _has_times(labels: TimedLabels) -> bool:
    return len(labels.spans) > 0 or any(len(times) > 0 for times in labels.boundaries)


def _make_card(
    model: ModelChoice, data: TrainingData, seed: int, opened: _OpenedExamples
) -> RunCard:
    """Describe the run, with values that suit the training set in place of `auto`."""
    features, settings = data.features, model.settings
    video_rows = [len(excerpt) for excerpt in opened.excerpts]
    stats = DatasetStats(video_rows, float(features.grid.rows_per_second), opened.timed_labels)
    fields = type(settings).model_fields
    values = settings.resolve_auto(stats).model_dump()
    if "offset_rows" in values and features.imported and features.imported.has_placed_rows:
        values["offset_rows"] = 0.0  # It makes up for windows that the import was not told of.
    return RunCard(
        method=model.method,
        method_package=METHOD_PLUGINS.package(model.method),
        settings=values,
        seed=seed,
        classes=data.classes,
        feature_set=features.feature_set,
        recipes=features.recipes,
        stream_widths=opened.excerpts[0].stream_widths,
        training_sha256=data.sha256(model.published_weights),
        validation_settings={key: fields[key].default for key in sorted(settings.after_training)},
    )


def _reuse(detector: Detector, earlier: RunFolder, folder: RunFolder) -> None:
    """Take the weights and training files of a run that was trained in the same way."""
    logger.info(
        f"Only settings that follow training differ from those of {earlier.path}, "
        "so its weights serve again"
    )
    trained = Detector.load(earlier)
    detector.load_state_dict(trained.state_dict())
    detector.card.validation_settings = validation_settings(trained.card)
    folder.remove_training_files()
    copy_training_files(earlier, folder)


def _train(
    detector: Detector,
    data: TrainingData,
    opened: _OpenedExamples,
    folder: RunFolder,
    side_stage: str | None = None,
) -> None:
    """Fit the projection, and then train the method if it has any weights.

    `side_stage` names the progress of a threshold model, as `Trainer` describes.
    """
    card, method, settings = detector.card, detector.method, detector.method.settings
    if settings.projection_width != "none":
        rows = _sample_rows(opened.excerpts, card.seed)
        detector.projection.fit(rows, settings.least_spread, data.features.is_of_tables)
    if not list(method.parameters()):
        return

    if not side_stage:
        logger.info(f"Training {card.method} on {_subject(detector, data)}, on {detector.device}")
    if interrupted := folder.card():
        card.validation_settings = validation_settings(with_every_setting(interrupted))
    with ExitStack() as stack:
        if settings.tunes_backbone:
            from pipeline.training.fine_tuning import tuning

            videos = stack.enter_context(tuning(method, data, folder, detector.device))
        else:
            videos = _projected(detector, opened.excerpts)
        blank = _blank_videos(videos) if settings.learns_from == "tags" else frozenset()
        training_set = TrainingSet(videos, _tag_matrix(data), opened.timed_labels, blank, card.seed)
        trainer = Trainer(method, card, folder, detector.device, side_stage)
        scorer = checkpoint_scorer(detector, data) if data.validation else None
        detector.iteration.fill_(trainer.train(training_set, scorer))


def _subject(detector: Detector, data: TrainingData) -> str:
    """Say what a model learns from, as in "21 videos and 2 classes (hug, kick)"."""
    subject = counted(video_count(data.training), "video")
    if detector.task.has_classes:
        classes = textwrap.shorten(", ".join(data.classes), 200)
        subject += f" and {counted(len(data.classes), 'class')} ({classes})"
    return subject


def _threshold_models(
    detector: Detector, data: TrainingData, folder: RunFolder, may_train: bool
) -> list[tuple[Fold, Detector]]:
    """Pair each fold with a model that is like the run's, but has not learnt from that fold.

    The models stay in the run's folder. So an interrupted run goes on where it was, and a run
    that takes over these weights, and may not train, takes over the threshold models too.
    """
    card, settings = detector.card, detector.method.settings
    shortened = settings.model_copy(update={"iterations": fold_iterations(settings.iterations)})
    folds = threshold_folds(data, card.seed)
    if folds and may_train:
        logger.info(
            f"Training {counted(len(folds), 'shorter model')} on parts of those videos, "
            "to set the thresholds on videos that a model has not learnt from"
        )
    models = []
    for number, fold in enumerate(folds, start=1):
        opened = _OpenedExamples.of(data, fold.rest.training)
        if not opened.can_teach(settings):
            continue
        fold_card = _make_card(ModelChoice(card.method, shortened), fold.rest, card.seed, opened)
        model = Detector(fold_card, detector.device)
        place = RunFolder(folder.threshold_models / str(number))
        if not trains_alike(fold_card, place.card()):
            shutil.rmtree(place.path, ignore_errors=True)
        if place.is_trained:
            model.load_state_dict(Detector.load(place).state_dict())
        elif may_train:
            _train(model, fold.rest, opened, place, f"Threshold model {number} of {len(folds)}")
            model.save(place)
            place.training_state.unlink(missing_ok=True)
        else:
            continue
        models.append((fold, model))
    return models


def _sample_rows(excerpts: Sequence[Excerpt], seed: int) -> Tensor:
    """Draw (N, D) rows at random, as many from each video as from any other that has them."""
    rng = np.random.default_rng(seed)
    count = math.ceil(_PROJECTION_ROWS / len(excerpts))
    samples = [excerpt[rng.permutation(len(excerpt))[:count]] for excerpt in excerpts]
    return torch.from_numpy(np.concatenate(samples))


def _projected(detector: Detector, excerpts: Sequence[Excerpt]) -> list[Rows]:
    """Project the training videos: into memory while there is room, and else as they are read."""
    free_bytes = MEMORY_BYTES
    videos: list[Rows] = []
    for excerpt in excerpts:
        rows = ProjectedRows(excerpt, detector.projection)
        videos.append(rows.held_within(free_bytes))
        if rows.size_bytes <= free_bytes:
            free_bytes -= rows.size_bytes
    if on_disk := sum(isinstance(video, ProjectedRows) for video in videos):
        logger.info(
            f"Reading {counted(on_disk, 'video')} from the cache as needed, to bound memory"
        )
    return videos


def _tag_matrix(data: TrainingData) -> Tensor:
    """Return (examples, K), with 1 where a training example holds a class and 0 elsewhere."""
    rows = [[label in example.tags for label in data.classes] for example in data.training]
    return torch.tensor(rows, dtype=torch.float)


def _blank_videos(videos: Sequence[Rows]) -> frozenset[int]:
    """Return the indices of the videos whose features are all zero."""
    return frozenset(
        index
        for index, video in enumerate(videos)
        if not any(chunk.any() for chunk in row_chunks(video))
    )


def _load_published(detector: Detector, path: Path) -> None:
    card = detector.card
    if card.settings["projection_width"] != "none":
        raise InputError("--checkpoint needs the --preset that its weights were trained with")
    try:
        # Authors who keep a running mean of the weights evaluate that.
        detector.method.load_published(read_tensors(path, preferred_entry="state_dict_ema"))
    except WeightsError as error:
        raise InputError(str(error)) from error
    except NotImplementedError as error:
        raise InputError(
            f"the authors of {card.method} released no weights; drop --checkpoint"
        ) from error
    except (RuntimeError, AttributeError) as error:
        raise InputError(
            f"{path} is not the authors' {card.method} for {counted(len(card.classes), 'class')} "
            f"and streams {' + '.join(map(str, card.stream_widths))} wide; "
            "check the method, the labels and the import's --streams"
        ) from error
    logger.info(
        f"Using the weights of {path}, untrained here; its classes are taken to be the labels'"
    )
