"""A run's folder, and the card that says what its checkpoint is."""

import itertools
import os
import re
import shutil
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pydantic import Field, JsonValue
from safetensors import SafetensorError, safe_open

from pipeline.core.errors import InputError, nearest
from pipeline.storage.files import Record
from pipeline.storage.locations import real_path, relative_text
from pipeline.storage.outputs import Outputs
from pipeline.storage.recipes import ImportedRecipe, Recipe, StreamRecipe

_SUCCESSOR_SUFFIX = "~next"  # no run's name may hold a tilde


class RunCard(Record):
    """All that a model's weights and predictions depend on."""

    method: str
    settings: dict[str, JsonValue]
    seed: int
    classes: tuple[str, ...]
    feature_set: str
    recipes: tuple[Recipe, ...]
    stream_widths: tuple[int, ...]
    training_sha256: str  # of the videos that it learnt from and their labels, or of given weights
    # The settings that follow training, as they are while validation videos judge the checkpoints.
    # None in format version 1, which judged with the values in `settings`.
    validation_settings: dict[str, JsonValue] | None = None
    method_package: str | None = None  # that added the method; only ever named in messages

    @property
    def extracted_recipes(self) -> tuple[StreamRecipe, ...]:
        """The recipes by which its features are made from videos; none if they are imported."""
        return tuple(recipe for recipe in self.recipes if isinstance(recipe, StreamRecipe))

    @property
    def given_widths(self) -> tuple[int, ...]:
        """The streams' widths as they are stored. Of poses, the model takes wider measures."""
        pairs = zip(self.recipes, self.stream_widths, strict=True)
        return tuple(r.width if isinstance(r, ImportedRecipe) else width for r, width in pairs)

    def matches(self, other: "RunCard", ignoring: Collection[str] = ()) -> bool:
        """Tell whether two cards ask for the same run, but for the settings in `ignoring`."""
        return self._request(ignoring) == other._request(ignoring)

    def _request(self, ignoring: Collection[str]) -> dict[str, object]:
        notes = dict.fromkeys(("validation_settings", "method_package"), True)
        return self.model_dump(exclude={**notes, "settings": {*ignoring}})


class RunInputs(Record):
    """The label files that a run or a review was given, and how they were read.

    A file's path starts from the folder of this record, so that a project can move.
    """

    labels: str | None = None
    truth: str | None = None
    fps: float | None = None
    columns: dict[str, str] = Field(default_factory=dict)
    encoding: str | None = None

    @classmethod
    def of(
        cls,
        folder: Path,
        *,
        labels: Path | str | None,
        truth: Path | str | None,
        fps: float | None,
        columns: Mapping[str, str],
        encoding: str | None,
    ) -> Self:
        """Describe the options, for a record in `folder`. Each is None if it was not given."""
        labels, truth = (
            None if path is None else relative_text(real_path(Path(path)), real_path(folder))
            for path in (labels, truth)
        )
        return cls(labels=labels, truth=truth, fps=fps, columns=dict(columns), encoding=encoding)

    def files(self, folder: Path) -> tuple[Path | None, Path | None]:
        """Return the paths of the labels and of the truth, for the record in this folder."""
        labels, truth = (
            None if path is None else Path(os.path.normpath(real_path(folder) / path))
            for path in (self.labels, self.truth)
        )
        return labels, truth


class _LatestRun(Record):
    """Names the run that was scored last. Files' times would not survive a copy of the project."""

    name: str | None = None


@dataclass
class RunFolder:
    """The folder of one run, and the path of each file in it, whether or not that exists."""

    path: Path

    def __post_init__(self) -> None:
        path = self.path
        self.checkpoint = path / "checkpoint.safetensors"  # the weights, thresholds and card
        self.backbone = path / "backbone.safetensors"  # only if the run has fine-tuned it
        self.losses = path / "losses.csv"  # at each iteration
        self.tensorboard = path / "tensorboard"
        self.threshold_models = path / "threshold-models"  # each trained without one fold
        self.folds = path / "folds"  # the models of a cross-validation, each in its own folder
        # These two exist only while training is unfinished.
        self.training_state = path / "training.safetensors"  # from which it resumes
        self.frames = path / "frames"  # decoded for fine-tuning on RGB

        self.results = path / "results.json"  # every ranked segment, in ActivityNet's layout
        self.proposals = path / "proposals.json"  # only if the method gives any
        self.predictions = path / "predictions.csv"  # the short list of segments
        self.videos = path / "videos.csv"  # a row for each predicted video
        self.metrics = path / "metrics.json"  # the scores, and how the checkpoint was chosen
        self.inputs = path / "inputs.json"  # the label files that it was given
        self.seeds = path / "seeds.json"  # the scores over several seeds
        self.extents = path / "extents.csv"  # the extent that training has given each click
        self.plateaus = path / "plateaus.svg"  # how the clicks' plateaus developed
        self.report = path / "report.html"
        self.report_content = path / "report.json"  # makes that page again, without the model

    @property
    def name(self) -> str:
        """The run's name, or the name that a successor will take."""
        return self.path.name.removesuffix(_SUCCESSOR_SUFFIX)

    @property
    def name_before_set_aside(self) -> str | None:
        """The name that `set_aside` would have freed, such as `delu` for `delu.1`, if any."""
        match = re.fullmatch(r"(.+)\.\d+", self.name)
        return match[1] if match else None

    @property
    def successor(self) -> "RunFolder":
        """Where another run of this name is made, while this one stays in use."""
        return RunFolder(self.path.parent / (self.name + _SUCCESSOR_SUFFIX))

    @property
    def is_trained(self) -> bool:
        """Whether training has finished and saved its checkpoint."""
        return self.checkpoint.exists()

    @property
    def state(self) -> str:
        """Either "trained" or "unfinished", as `status` shows it."""
        awaits_folds = self.folds.exists() and not self.metrics.exists()
        is_finished = self.is_trained and self != self.successor and not awaits_folds
        return "trained" if is_finished else "unfinished"

    def fold(self, number: int, count: int) -> "RunFolder":
        """Return the folder of the model that is trained without a fold, numbered from 1."""
        return RunFolder(self.folds / f"{number}-of-{count}")

    def card(self) -> RunCard | None:
        """Read the card of the finished run or, failing that, of the unfinished one, if any.

        Raises:
            InputError: The file that holds the card is damaged.
        """
        for path in (self.checkpoint, self.training_state):
            if path.exists():
                try:
                    with safe_open(path, framework="numpy") as file:
                        return RunCard.parse((file.metadata() or {}).get("card", ""), path)
                except SafetensorError as error:
                    raise InputError(f"{path} is damaged; copy it again, or delete it") from error
        return None

    def set_aside(self) -> Path:
        """Rename the folder to free its name, as from `delu` to `delu.1`, and return its path."""
        names = (self.path.with_name(f"{self.name}.{n}") for n in itertools.count(1))
        return self.path.rename(next(name for name in names if not name.exists()))

    def remove_results(self) -> None:
        """Remove the predictions, scores and report. A file that was edited gets another name."""
        outputs = Outputs(self.path)
        scores = (self.seeds, self.metrics, self.report, self.report_content, self.plateaus)
        tables = (self.predictions, self.videos, self.extents)
        for path in (*scores, self.proposals, self.results, *tables):
            state = outputs.state(path)
            # Format version 1 kept no record. Its tables may have been edited, so they stay, and
            # are set aside when a table that differs is written.
            # Edited predictions are set aside by their writer, which moves their record with them.
            if state == "edited" and path not in (self.results, self.predictions):
                outputs.set_aside(path)
            elif state == "unchanged" or (state == "unknown" and path not in tables):
                path.unlink()

    def remove_training_files(self) -> None:
        """Remove what a training leaves before it has saved a checkpoint or its state."""
        for path in (self.losses, self.backbone, *self.tensorboard.glob("events.out.tfevents.*")):
            path.unlink(missing_ok=True)
        for folder in (self.frames, self.threshold_models):
            shutil.rmtree(folder, ignore_errors=True)
        for folder in (self.tensorboard, self.path):
            with suppress(OSError):  # it is not there, or holds something else
                folder.rmdir()

    def mark_as_latest(self) -> None:
        """Make this the run that commands take when they are given none."""
        _LatestRun(name=self.name).save(_latest_run_path(self.path.parent))


def _latest_run_path(runs_folder: Path) -> Path:
    return runs_folder.with_name("latest-run.json")


def has_trained_run(runs_folder: Path) -> bool:
    """Tell whether any run is finished. One that was cancelled or killed leaves only a folder."""
    return any(RunFolder(path).state == "trained" for path in runs_folder.glob("*/"))


def find_run(run: Path | str | None, runs_folder: Path) -> RunFolder:
    """Find a trained run by its name or its path or, given neither, the one scored last.

    Raises:
        InputError: There is no such run, or it is not fully trained.
    """
    if run is None:
        return _latest_run(runs_folder)
    folders = [RunFolder(runs_folder / run), RunFolder(Path(run))]
    # A command may have been killed between setting a run aside and renaming its successor.
    successors = [folder.successor for folder in folders if folder.successor.metrics.exists()]
    for folder in (*folders, *successors):
        if folder.is_trained:
            return folder
    if any(folder.training_state.exists() for folder in folders):
        raise InputError(f"{run} is not fully trained; repeat its `pipeline run` to finish it")
    known = [RunFolder(path).name for path in runs_folder.glob("*/")]
    raise InputError(
        f"there is no run {str(run)!r} in {runs_folder}{nearest(str(run), known)}; "
        "train one with `pipeline run`, or give a run's folder"
    )


def replaced_run(name: str, runs_folder: Path) -> RunFolder | None:
    """Return the trained run that a new run of this name would replace, if there is one."""
    with suppress(InputError):
        return find_run(runs_folder / name, runs_folder)
    return None


def _latest_run(runs_folder: Path) -> RunFolder:
    if name := _LatestRun.load(_latest_run_path(runs_folder)).name:
        with suppress(InputError):  # it has been removed or renamed since
            return find_run(name, runs_folder)
    scored = [RunFolder(path.parent) for path in runs_folder.glob("*/metrics.json")]
    trained = [folder for folder in scored if folder.state == "trained"]
    if not trained:
        raise InputError(f"there is no run in {runs_folder}; train one with `pipeline run`")
    names = {folder.name for folder in trained}

    def recency(folder: RunFolder) -> tuple[bool, int]:
        return folder.name_before_set_aside not in names, folder.metrics.stat().st_mtime_ns

    return max(trained, key=recency)
