"""Applies a trained run to a collection of videos."""

import logging
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path

from models.methods import METHODS
from pipeline.core.devices import resolve_device
from pipeline.core.errors import InputError
from pipeline.core.wording import counted, named
from pipeline.evaluation.class_scores import ClassScores, read_class_scores, relabelled
from pipeline.evaluation.predictions import Predictions
from pipeline.evaluation.provenance import Provenance
from pipeline.evaluation.results import VideoResult
from pipeline.evaluation.tasks import TASKS
from pipeline.extraction.features import FeatureOptions, features_for_run
from pipeline.storage.features import again_if_damaged
from pipeline.storage.runs import find_run
from pipeline.storage.workspace import Workspace
from pipeline.training.detector import Detector

logger = logging.getLogger(__name__)


@again_if_damaged
def predict_videos(
    workspace: Workspace,
    run: Path | str | None,
    videos: Path | str | None,
    options: FeatureOptions,
    classes_from: Path | str | None = None,
    only: Collection[str] | None = None,
) -> Predictions:
    """Detect segments with a run, extracting whatever features are missing. No file is written.

    Args:
        workspace: Holds the runs and the cached features.
        run: A run's name or folder, or None for the latest run.
        videos: A folder or list of videos. By default, the workspace's videos are taken.
        options: How to come by the features, and the device.
        classes_from: A file or another run, whose class scores are to label the proposals.
        only: The names of the videos to predict, if not all of them.

    Raises:
        InputError: There is no such run, or the features that it takes cannot be had.
    """
    folder = find_run(run, workspace.runs_folder)
    if run is None:
        logger.info(f"Using the latest run, {folder.name}")
    detector = Detector.load(folder, resolve_device(options.device))
    card, settings = detector.card, detector.method.settings
    class_scores = None
    if classes_from is not None:
        class_scores = class_scores_for(card.method, classes_from, workspace, videos, options)
    weights = None
    if settings.tunes_backbone:
        from pipeline.training.fine_tuning import tuned_weights  # It is slow to import.

        weights = tuned_weights(folder)
    features = features_for_run(
        workspace, videos, card, type(detector.method), options, tuned_weights=weights
    )
    if only is not None:
        names = set(only)
        features = replace(
            features,
            sha256_by_name={k: v for k, v in features.sha256_by_name.items() if k in names},
            problems={name: why for name, why in features.problems.items() if name in names},
        )
    results = detector.detect_all(features)
    if class_scores is not None:
        results = relabelled(results, class_scores, settings.classes_per_proposal)
    _log_summary(results, detector.task.noun)
    provenance = Provenance.of(
        results, card.classes, features.sha256_by_name, features.problems, features.sources
    )
    return Predictions(results, features.problems, provenance, features.sources)


def class_scores_for(
    method: str,
    source: Path | str,
    workspace: Workspace,
    videos: Path | str | None,
    options: FeatureOptions,
) -> ClassScores:
    """Return the video-level class scores that are to label a method's proposals.

    They are those in the file `source`, or else those that the run `source` gives the videos.

    Raises:
        InputError: The method makes no proposals, or `source` gives no scores.
    """
    if not TASKS[METHODS[method].task].ranks_proposals:
        suitable = [name for name in METHODS if TASKS[METHODS[name].task].ranks_proposals]
        raise InputError(f"--classes-from labels the proposals of {' or '.join(suitable)}; drop it")
    if Path(source).is_file():
        return read_class_scores(Path(source))
    # The other run opens the workspace afresh, so that its choices do not become this command's.
    predictions = predict_videos(Workspace(workspace.path), source, videos, options)
    return {video: result.class_scores for video, result in predictions.found.items()}


def _log_summary(results: Mapping[str, VideoResult], noun: str) -> None:
    total = sum(len(result.shortlist) for result in results.values())
    empty = [video for video, result in results.items() if not result.shortlist]
    logger.info(
        f"Found {counted(total, noun)} in "
        f"{len(results) - len(empty)} of {counted(len(results), 'video')}"
    )
    if empty:
        logger.info(f"Nothing found in: {named(empty)}")
    doubts = {video: result.uncertainty for video, result in results.items() if result.uncertainty}
    if doubts:
        videos = sorted(doubts, key=lambda video: (-doubts[video], video))
        described = [f"{video} ({doubts[video]:.2f})" for video in videos]
        logger.info(f"Most uncertain: {named(described)}")
