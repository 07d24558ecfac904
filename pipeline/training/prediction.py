"""Applies a trained run to a collection of videos.

PyTorch is imported only once there is a video to predict.
"""

import hashlib
import logging
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pipeline.core.devices import resolve_device
from pipeline.core.errors import InputError
from pipeline.core.wording import counted, named
from pipeline.evaluation.class_scores import ClassScores, read_class_scores, relabelled
from pipeline.evaluation.predictions import Predictions
from pipeline.evaluation.provenance import Provenance
from pipeline.evaluation.results import VideoResult
from pipeline.extraction.batch import ExecutionOptions
from pipeline.extraction.features import (
    ChosenVideos,
    FeatureOptions,
    features_for_run,
    only_videos,
    run_recipes,
)
from pipeline.storage.features import again_if_damaged
from pipeline.storage.recipes import StreamRecipe
from pipeline.storage.runs import RunCard, RunFolder, find_run
from pipeline.storage.workspace import Workspace
from pipeline.videos import Videos
from pipeline.videos.folder import Selection

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Predictor:
    """A predictor is a trained run, with all that a command says of how to apply it.

    Attributes:
        workspace: Holds the runs and the cached features.
        run: The run's folder.
        card: What the run records of itself.
        model_sha256: A digest of all but the videos that the results depend on.
        options: How to come by the features, and the device.
        classes_from: A file or another run, whose class scores are to label the proposals.
        execution: What extracts the features.
        selection: The share of the videos to take.
    """

    workspace: Workspace
    run: RunFolder
    card: RunCard
    model_sha256: str
    options: FeatureOptions
    classes_from: Path | str | None
    execution: ExecutionOptions
    selection: Selection

    @classmethod
    def find(
        cls,
        workspace: Workspace,
        run: Path | str | None,
        options: FeatureOptions,
        classes_from: Path | str | None = None,
        execution: ExecutionOptions | None = None,
        selection: Selection | None = None,
    ) -> Self:
        """Find a run by its name or folder, or else the latest, without loading its model.

        Raises:
            InputError: There is no such run, or it cannot take `classes_from`.
        """
        folder = find_run(run, workspace.runs_folder)
        if run is None:
            logger.info(f"Using the latest run, {folder.name}")
        card = folder.card()
        assert card is not None
        if classes_from is not None:
            _check_takes_class_scores(card.method)
        model_sha256 = _model_sha256(workspace, folder, classes_from)
        execution, selection = (
            execution or ExecutionOptions(options.device),
            selection or Selection(),
        )
        return cls(
            workspace, folder, card, model_sha256, options, classes_from, execution, selection
        )

    @property
    def recipes(self) -> tuple[StreamRecipe, ...]:
        """The recipes of the features that the run takes; none if those are imported."""
        backbone = self.run.backbone
        return run_recipes(self.workspace, self.card, backbone if backbone.is_file() else None)

    @again_if_damaged
    def predict(
        self, videos: Videos | ChosenVideos | None, only: Collection[str] | None = None
    ) -> Predictions:
        """Detect segments, extracting whatever features are missing. No file is written.

        Args:
            videos: As `--videos` gives them. By default, the workspace's videos are taken.
            only: The names of the videos to predict, if not all of them.

        Raises:
            InputError: The features that the run takes cannot be had.
        """
        from pipeline.training.detector import Detector

        workspace, options = self.workspace, self.options
        # With Ray, the device may be the cluster's, and one that this machine lacks.
        device = "auto" if self.execution.ray and options.device != "cpu" else options.device
        detector = Detector.load(self.run, resolve_device(device))
        card, settings = detector.card, detector.method.settings
        class_scores = None
        if self.classes_from is not None:
            class_scores = _class_scores(
                self.classes_from, workspace, videos, options, self.execution, self.selection
            )
        if _model_sha256(workspace, self.run, self.classes_from) != self.model_sha256:
            raise InputError(f"the run {self.run.name} has changed meanwhile; predict again")
        weights = None
        if settings.tunes_backbone:
            from pipeline.training.fine_tuning import tuned_weights  # It is slow to import.

            weights = tuned_weights(self.run)
        features = features_for_run(
            workspace,
            videos,
            card,
            type(detector.method),
            options,
            tuned_weights=weights,
            execution=self.execution,
            selection=self.selection,
        )
        if only is not None:
            features = only_videos(features, only)
        results = detector.detect_all(features, sorted(features.sha256_by_name))
        if class_scores is not None:
            results = relabelled(results, class_scores, settings.classes_per_proposal)
        _log_summary(results, detector.task.noun)
        provenance = Provenance.of(
            results,
            card.classes,
            features.sha256_by_name,
            features.problems,
            features.sources,
            workspace.timings,
        )
        provenance.model_sha256 = self.model_sha256
        return Predictions(results, features.problems, provenance, features.sources)


def predict_videos(
    workspace: Workspace,
    run: Path | str | None,
    videos: Videos | None,
    options: FeatureOptions,
    only: Collection[str] | None = None,
) -> Predictions:
    """Find a run, and predict videos with it on this machine. See `Predictor`."""
    return Predictor.find(workspace, run, options).predict(videos, only)


def class_scores_for(
    method: str,
    source: Path | str,
    workspace: Workspace,
    videos: Videos | None,
    options: FeatureOptions,
) -> ClassScores:
    """Return the video-level class scores that are to label a method's proposals.

    They are those in the file `source`, or else those that the run `source` gives the videos.

    Raises:
        InputError: The method makes no proposals, or `source` gives no scores.
    """
    _check_takes_class_scores(method)
    return _class_scores(source, workspace, videos, options)


def _check_takes_class_scores(method: str) -> None:
    from models.methods import METHODS as BUILT_IN_METHODS
    from pipeline.evaluation.tasks import TASKS
    from pipeline.training.methods import METHODS

    if not TASKS[METHODS[method].task].ranks_proposals:
        suitable = [name for name in BUILT_IN_METHODS if TASKS[METHODS[name].task].ranks_proposals]
        raise InputError(f"--classes-from labels the proposals of {' or '.join(suitable)}; drop it")


def _class_scores(
    source: Path | str,
    workspace: Workspace,
    videos: Videos | ChosenVideos | None,
    options: FeatureOptions,
    execution: ExecutionOptions | None = None,
    selection: Selection | None = None,
) -> ClassScores:
    if Path(source).is_file():
        return read_class_scores(Path(source))
    # The other run opens the workspace afresh, so that its choices do not become this command's.
    other = Predictor.find(Workspace(workspace.path), source, options, None, execution, selection)
    return {video: result.class_scores for video, result in other.predict(videos).found.items()}


def _model_sha256(workspace: Workspace, run: RunFolder, classes_from: Path | str | None) -> str:
    """Digest a run's weights and thresholds, and whatever gives its proposals their classes."""
    files = [run.checkpoint, run.backbone]
    if classes_from is not None and Path(classes_from).is_file():
        files.append(Path(classes_from))
    elif classes_from is not None:
        other = find_run(classes_from, workspace.runs_folder)
        files += [other.checkpoint, other.backbone]
    digests = (workspace.digests.sha256(path) for path in files if path.is_file())
    return hashlib.sha256(" ".join(digests).encode()).hexdigest()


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
