"""Finds the run whose labels and features Retrain keeps."""

from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Self

from pipeline.annotations.annotation import BOUNDARY
from pipeline.core.errors import InputError
from pipeline.evaluation.provenance import Provenance
from pipeline.evaluation.provenance_files import find_provenance
from pipeline.evaluation.results import read_results
from pipeline.evaluation.tasks import TASKS, Task
from pipeline.extraction.features import FeatureOptions
from pipeline.outputs.report.of_file import task_of_segments
from pipeline.storage.records import ImportedSet
from pipeline.storage.runs import RunFolder, replaced_run
from pipeline.storage.workspace import Workspace
from pipeline.training.prediction import Predictor

RunNaming = Callable[[str], str]  # gives the name of the run that Retrain makes with a method


def retraining_method(task: Task | None) -> str:
    """Return the method that learns from decisions on a task's segments; by default, on actions."""
    return "auto" if task is None or task.has_classes else "sboco"


@dataclass(frozen=True)
class EarlierRun:
    """This is the run that Retrain goes on from.

    Attributes:
        folder: The run, whose record names its label files.
        features: The feature set to retrain on. None leaves that to the workspace.
    """

    folder: RunFolder
    features: str | None

    @classmethod
    def find(
        cls, source: RunFolder | Path | None, workspace: Workspace, run_name: RunNaming
    ) -> Self | None:
        """Take the run that is shown or has made the file, or else the one that Retrain replaces.

        A file's maker does not count if the run that Retrain replaces has superseded it, since
        going back to its inputs would lose the labels that have been added since.

        Raises:
            InputError: The file holds no predictions, or the run is damaged.
        """
        if isinstance(source, RunFolder):
            return cls._with_own_features(source)
        record, task = None, None
        if source is not None:
            holder = RunFolder(source.parent)
            if holder.is_trained and source in (holder.results, holder.predictions):
                return cls._with_own_features(holder)
            record, task = _record_and_task(source, workspace)
        replaced = replaced_run(run_name(retraining_method(task)), workspace.runs_folder)
        maker = _run_that_made(record, workspace, replaced) if record else None
        if maker and not (replaced and maker.name_before_set_aside == replaced.name):
            return cls._with_own_features(maker)
        if replaced is None:
            return None
        earlier = cls._with_own_features(replaced)
        if record is None:
            return earlier
        return cls(replaced, _features_that_reach(record, earlier.features, workspace))

    @classmethod
    def _with_own_features(cls, folder: RunFolder) -> Self:
        card = folder.card()
        return cls(folder, card.feature_set if card else None)


def imported_set_with(sha256s: Collection[str | None], workspace: Workspace) -> ImportedSet | None:
    """Return the first of the workspace's imported sets whose features have all these digests."""
    all_sets = filter(None, map(workspace.imported, workspace.choices.imported_sets))
    return next((each for each in all_sets if _has_all(each, sha256s)), None)


def _has_all(imported: ImportedSet, sha256s: Collection[str | None]) -> bool:
    return {*sha256s} <= {*imported.sha256_by_name.values()}


def _record_and_task(path: Path, workspace: Workspace) -> tuple[Provenance | None, Task]:
    """Return a file's record and task. Its rows, which may be millions, are read only in doubt."""
    stored = find_provenance(path, {}, workspace) if path.is_file() else None
    record = stored.record if stored else None
    if record and {*record.classes} - {BOUNDARY}:
        return record, TASKS["detection"]
    results = read_results(path)
    segments = [*chain.from_iterable(each.shortlist or each.ranked for each in results.values())]
    classes = {segment.label for segment in segments}.union(record.classes if record else ())
    return record, task_of_segments(classes, segments)


def _run_that_made(
    record: Provenance, workspace: Workspace, likeliest: RunFolder | None
) -> RunFolder | None:
    """Return the workspace's run with the model that a record names, under whichever name."""
    if not record.model_sha256:
        return None
    paths = sorted(workspace.runs_folder.glob("*/"))
    for path in [likeliest.path, *paths] if likeliest else paths:
        with suppress(InputError):  # An unfinished or damaged run has made no file.
            predictor = Predictor.find(workspace, path.absolute(), FeatureOptions())
            if predictor.model_sha256 == record.model_sha256:
                return predictor.run
    return None


def _features_that_reach(
    record: Provenance, run_features: str | None, workspace: Workspace
) -> str | None:
    """Keep a run's features, unless a model of those could not predict a file's videos.

    Any features can be extracted from videos, but imported ones are all that there is of theirs.
    """
    learnt_from = workspace.imported(run_features) if run_features else None
    if any(video.path for video in record.videos.values()):
        if learnt_from is None:
            return run_features
        extracted = (workspace.choices.search_set, workspace.choices.feature_set)
        return next((name for name in extracted if name and not workspace.imported(name)), None)
    sha256s = {video.sha256 for video in record.videos.values() if video.sha256}
    searched = imported_set_with(sha256s, workspace) if sha256s else None
    if searched is None:
        return run_features
    if learnt_from:
        are_other_videos = learnt_from.sha256_by_name.keys().isdisjoint(record.videos)
        if are_other_videos or _has_all(learnt_from, sha256s):
            return run_features
    return searched.name
