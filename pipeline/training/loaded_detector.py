"""Defines what `pipeline.load` returns: a run that stays loaded, and takes videos or arrays."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, Union

import numpy as np
from torch import Tensor

from pipeline.core.arguments import checks_types
from pipeline.core.devices import resolve_device
from pipeline.core.errors import InputError
from pipeline.evaluation.predictions import Predictions
from pipeline.evaluation.provenance import Provenance
from pipeline.evaluation.results import VideoResult
from pipeline.evaluation.segment_list import SegmentList
from pipeline.extraction.extractor import Extractor, extract_here, extract_one, video_name
from pipeline.extraction.features import FeatureOptions, with_weights
from pipeline.extraction.other_models import take_in_run_model
from pipeline.extraction.planning import Plan, check_plan
from pipeline.extraction.poses import for_models
from pipeline.extraction.weights import note_run_weights
from pipeline.storage.features import Features
from pipeline.storage.recipes import StreamRecipe
from pipeline.storage.runs import RunFolder
from pipeline.storage.workspace import Workspace
from pipeline.training.detector import Detector
from pipeline.training.given_features import GivenFeatures
from pipeline.videos import Videos
from pipeline.videos.folder import VideoFolder

if TYPE_CHECKING:
    from pandas import DataFrame

VideoOrFeatures: TypeAlias = Union[
    Path, str, Features, np.ndarray[Any, Any], Tensor, "DataFrame", Sequence[Any]
]

_ARRAY_NAME = "features"  # what the segments of an array have as their video, by default


class LoadedDetector:
    """A trained run, ready to detect segments. It needs no workspace, and leaves no file behind.

    Its backbones are loaded for the first video, and then stay loaded.

    Attributes:
        path: The run's folder.
        method: The method that was trained, such as "auto".
        task: "detection", "proposals" or "boundaries".
        classes: The labels that its segments can have.
        thresholds: The score from which each class's segments are on the short list.
        feature_set: The name of the features that it takes.
        width: How many columns an array of those has.
        rows_per_second: How many rows of those a second of video has.
    """

    def __init__(self, run: RunFolder, options: FeatureOptions, workspace: Path) -> None:
        self._detector = Detector.load(run, resolve_device(options.device))
        self._options = options
        self._extractor = Extractor()
        card = self._detector.card
        self.path = run.path.absolute()
        self.method = card.method
        self.task = self._detector.task.name
        self.classes = list(card.classes)
        self.feature_set = card.feature_set
        self.width = sum(card.given_widths)
        self.rows_per_second = float(card.recipes[0].grid.rows_per_second)
        recipes = card.extracted_recipes
        if recipes:
            with self._extractor.workspace() as temporary:
                recipes = self._with_weights_found(recipes, temporary, workspace)
            self._card = card.model_copy(update={"recipes": recipes})
        else:
            self._card = card
        self._plan = Plan(card.feature_set, recipes)

    def __repr__(self) -> str:
        return (
            f"<detector {self.path.name!r}: {self.method}, classes {self.classes}, "
            f"{self.feature_set} features (T, {self.width}) at {self.rows_per_second:g} a second>"
        )

    @property
    def thresholds(self) -> dict[str, float]:
        """The score from which each class's segments are on the short list."""
        return self._detector.threshold_by_class

    @checks_types
    def predict(
        self,
        video: VideoOrFeatures,
        *,
        ranked: bool = False,
        name: str | None = None,
        source_fps: float | str | Fraction | None = None,
    ) -> SegmentList:
        """Detect segments in one video, and return its short list, as `pipeline predict` does.

        Args:
            video: A video's path, its `Features`, or an array or tensor of the shape (T, `width`)
                whose rows come at `rows_per_second` from time 0.
            ranked: Whether to return every candidate instead, overlapping ones included.
            name: What the segments have as their `video`; by default the file's name.
            source_fps: The frame rate of a folder of frames or a raw stream; by default `load`'s.

        Returns:
            A list of segments, each with a `label`, `start_seconds`, `end_seconds` and `score`.
            If only a part of the video decodes, a warning is logged and the list has a `damage`.

        Raises:
            InputError: The video cannot be read, or the features are not like the run's.
        """
        name, result, damage = self._detect(video, name, self._options_at(source_fps))
        return SegmentList(
            result.ranked if ranked else result.shortlist,
            duration_by_video={name: result.duration_seconds},
            classes=self.classes,
            has_uncertainty=result.uncertainty is not None,
            damage=damage,
        )

    @checks_types
    def detect(
        self,
        video: VideoOrFeatures,
        *,
        name: str | None = None,
        source_fps: float | str | Fraction | None = None,
    ) -> VideoResult:
        """Do as `predict`, but return the `shortlist`, `ranked` and `class_scores` together."""
        return self._detect(video, name, self._options_at(source_fps))[1]

    @checks_types
    def predict_videos(
        self, videos: Videos, *, source_fps: float | str | Fraction | None = None
    ) -> Predictions:
        """Detect segments in a folder or a list of videos, named as `pipeline predict` names them.

        Returns:
            Each video's results. A bad video is among the `problems`, and the others finish.

        Raises:
            InputError: There are no such videos, or the run takes imported features.
        """
        self._check_takes_videos()
        options = self._options_at(source_fps)
        with self._extractor.workspace() as workspace:
            sources = VideoFolder.choose(workspace, videos, options.source_rate()).sampled_files()
            features = extract_here(workspace, sources, self._plan, options)
            results = self._detector.detect_all(features)
            problems, sources = features.problems, list(features.sources)
            provenance = Provenance.of(
                results, self.classes, features.sha256_by_name, problems, sources, workspace.timings
            )
        return Predictions(results, problems, provenance, sources)

    def _options_at(self, source_fps: float | str | Fraction | None) -> FeatureOptions:
        """Return the options for one call, whose own rate overrules that given to `load`."""
        if source_fps is None:
            return self._options
        return replace(self._options, source_fps=source_fps)

    def _detect(
        self, video: VideoOrFeatures, name: str | None, options: FeatureOptions
    ) -> tuple[str, VideoResult, str | None]:
        """Return the video's name, its result and, if only a part of it decodes, the reason."""
        if isinstance(video, str | os.PathLike):
            self._check_takes_videos()
            path = Path(video)
            name = name or video_name(path)
            with self._extractor.workspace() as workspace:
                rows, damage = extract_one(workspace, path, self._plan, options)
                return name, self._detector.detect(name, rows), damage
        if isinstance(video, list | tuple) and video and isinstance(video[0], str | os.PathLike):
            raise InputError("`predict` takes one video; give a list of them to `predict_videos`")
        name, damage = name or _ARRAY_NAME, video.damage if isinstance(video, Features) else None
        given = for_models(GivenFeatures(video, self._card), self._card.recipes[0])
        return name, self._detector.detect(name, given), damage

    def _check_takes_videos(self) -> None:
        if not self._plan.recipes:
            raise InputError(
                f"the run learnt from imported {self.feature_set} features, which cannot be made "
                f"from a video here; give `predict` an array of the shape (T, {self.width})"
            )
        check_plan(self._plan, {})

    def _with_weights_found(
        self, recipes: tuple[StreamRecipe, ...], temporary: Workspace, workspace: Path
    ) -> tuple[StreamRecipe, ...]:
        """Note where the backbones' weights are, and return the recipes that the run predicts by.

        Weights that were given for training are remembered by the workspace, if there is one.
        """
        features = self._options.features
        if features and not take_in_run_model(temporary, features, self.feature_set):
            raise InputError(f"the run takes {self.feature_set} features; drop `features`")
        for folder in (workspace, self.path.parent.parent):
            with suppress(InputError, OSError):
                for sha256, path in Workspace(folder).choices.weights_by_sha256.items():
                    if path.is_file() or sha256 not in temporary.choices.weights_by_sha256:
                        temporary.choices.weights_by_sha256[sha256] = path.absolute()
        if self._detector.method.settings.tunes_backbone:
            from pipeline.training.fine_tuning import tuned_weights  # It is slow to import.

            recipes = (with_weights(temporary, recipes[0], tuned_weights(RunFolder(self.path))),)
        note_run_weights(temporary, recipes, self._options.weights or {})
        return recipes
