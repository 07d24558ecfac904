"""Holds the options of `pipeline review`, and chooses what they leave open."""

import logging
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, Self

from extractors.backbones.streams import FEATURE_SETS, streams_of
from pipeline.annotations.earlier_labels import labels_of_run, truth_of_run
from pipeline.annotations.options import ReadOptions
from pipeline.core.devices import Device
from pipeline.core.errors import InputError, look_up
from pipeline.outputs.sources import find_source
from pipeline.reviewing.earlier_run import EarlierRun, RunNaming
from pipeline.storage.runs import RunFolder, find_run
from pipeline.storage.workspace import Workspace
from pipeline.videos.given import VideoSource

if TYPE_CHECKING:
    from pipeline.training.outcome import Run

logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class ReviewRequest:
    """What `pipeline review` is asked for. A field with an option's name holds that option.

    Attributes:
        source: The run or the file whose segments are shown; None for the videos alone.
        train: `pipeline.run`, which this layer cannot import.
    """

    source: RunFolder | Path | None
    workspace: Path
    videos: VideoSource | None
    features: str | None
    source_fps: Fraction | None
    labels: Path | None
    truth: Path | None
    read_options: ReadOptions
    device: Device
    settings: Mapping[str, object]
    train: Callable[..., "Run"]

    def check_settings(self, method: str) -> None:
        """Raise an InputError now, and not at the first retraining, if a setting is wrong."""
        if self.settings:
            from pipeline.training.settings import choose_settings  # It loads PyTorch.

            choose_settings(method, None, self.settings)

    def with_inputs_of_run(self, run_name: RunNaming) -> Self:
        """Take the features and the label files of the earlier run, unless others are given.

        Otherwise, retraining would silently forget the labels that the run has learnt from.

        Raises:
            InputError: One of those files is gone.
        """
        earlier = EarlierRun.find(self.source, Workspace(self.workspace), run_name)
        if earlier is None:
            return self
        run, labels, read_options = earlier.folder, self.labels, self.read_options
        if labels is None:
            labels, read_options = labels_of_run(run, read_options, quietly=run == self.source)
        return replace(
            self,
            features=self.features or earlier.features,
            labels=labels,
            truth=self.truth or truth_of_run(run),
            read_options=read_options,
        )


def check_features(features: str | None, workspace: Workspace) -> None:
    """Raise an InputError if `--features` names none. They need not have been extracted yet."""
    if features and not workspace.imported(features):
        from pipeline.extraction.other_models import feature_set_name

        name = feature_set_name(workspace, features)
        if not (streams_of(name) or name in workspace.choices.recipe_by_stream):
            known = [*workspace.choices.imported_sets, *FEATURE_SETS]
            look_up(name, dict.fromkeys(known), "feature set")


def choose_shown(source: Path | str | None, workspace: Workspace) -> RunFolder | Path | None:
    """Return the run or file that is named, or else the latest run or search, if there is one.

    Raises:
        InputError: There is no such run.
    """
    if source is not None:
        return find_source(source, workspace, takes_folders=False)
    run = None
    with suppress(InputError):
        run = find_run(None, workspace.runs_folder)
    search = workspace.latest_search
    if search.exists() and (run is None or _written(search) > _written(run.metrics)):
        logger.info("Showing what `pipeline find` found last")
        return search
    if run:
        logger.info(f"Showing the latest run, {run.name}")
    return run


def _written(path: Path) -> int:
    return path.stat().st_mtime_ns if path.exists() else 0
