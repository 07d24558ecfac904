"""Compares stored runs: scores each afresh on their common ground, and says what differs."""

import math
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from pydantic import JsonValue

from pipeline.annotations.annotation import VideoAnnotation
from pipeline.annotations.collection import Annotations
from pipeline.annotations.table import GivenTable
from pipeline.core.errors import InputError
from pipeline.core.wording import counted, named
from pipeline.evaluation.comparison.bootstrap import LEAST_GROUPS, Bootstrap
from pipeline.evaluation.comparison.common_ground import CommonGround
from pipeline.evaluation.comparison.measures import resampled_figures
from pipeline.evaluation.comparison.outcome import Comparison
from pipeline.evaluation.comparison.stored_run import StoredRun
from pipeline.evaluation.events.resampling import Estimate
from pipeline.evaluation.protocols import Rules
from pipeline.evaluation.tasks import Task
from pipeline.storage.runs import find_run
from pipeline.storage.workspace import Workspace

Differences = dict[str, dict[str, Estimate | None]]  # by score, then by run


def read_runs(runs: Sequence[Path | str], workspace: Workspace) -> list[StoredRun]:
    """Read runs by their names or folders, and give each a name of its own.

    Raises:
        InputError: There are fewer than two, or one is missing or unfinished.
    """
    if len(runs) < 2:
        raise InputError("give two runs or more, as in `pipeline compare auto delu`")
    folders = [find_run(run, workspace.runs_folder) for run in runs]
    names = [folder.name for folder in folders]
    if len(set(names)) < len(names):
        names = list(map(str, runs))
    return [
        StoredRun(f"{name} ({index + 1})" if name in names[:index] else name, folder, workspace)
        for index, (name, folder) in enumerate(zip(names, folders, strict=True))
    ]


def compare_runs(
    runs: Sequence[StoredRun], task: Task, truth: Annotations, rules: Rules, split: str | None
) -> Comparison:
    """Score the runs on the videos that they share, and measure each against the first.

    Raises:
        InputError: They share no video, or the truth has nothing to score them by on those.
    """
    ground = CommonGround(runs, truth, split)
    truth, group_by_video = ground.truth, ground.group_by_video()
    if not (task.can_score(truth) or (task.has_classes and any(truth.tags().values()))):
        raise InputError(
            f"{truth.path} holds {truth.contents} on the videos that the runs share, which cannot "
            f"score {task.name}; give --truth a file of {task.truth_columns}"
        )
    bootstrap = Bootstrap(group_by_video, {video: _event_count(truth[video]) for video in truth})
    results = dict(zip((run.name for run in runs), ground.results(), strict=True))
    figures = {
        run: resampled_figures(task, truth, results[run], rules, bootstrap) for run in results
    }

    first, *others = results
    scores: dict[str, dict[str, float | None]] = {}
    differences: Differences = {}
    for score in figures[first]:
        if any(score not in figures[run] for run in others):
            continue
        values = {run: float(figures[run][score][0]) for run in results}
        scores[score] = {run: None if math.isnan(value) else value for run, value in values.items()}
        differences[score] = dict.fromkeys(others)
        for run in others:
            if math.isnan(values[run] - values[first]):
                continue
            differences[score][run] = (
                Estimate(0.0, 0.0, 0.0)
                if results[run] == results[first]
                else bootstrap.difference(figures[first][score], figures[run][score])
            )
    return Comparison(
        runs=list(results),
        settings=_differing_settings(runs),
        scores=scores,
        differences=differences,
        truth=f"{truth.path}"
        if isinstance(truth.path, GivenTable)
        else os.path.relpath(truth.path),
        protocol=rules.protocol.name,
        videos=sorted(truth),
        groups=len(set(group_by_video.values())),
        left_out=ground.left_out,
        notes=[
            *_notes_on_labels(runs, task, ground),
            *_notes_on_intervals(first, differences, bootstrap),
        ],
    )


def _event_count(annotation: VideoAnnotation) -> int:
    if annotation.boundaries:
        return max(map(len, annotation.boundaries))
    return len(annotation.timed_actions) + len(annotation.untimed_tags)


def _differing_settings(runs: Sequence[StoredRun]) -> dict[str, dict[str, JsonValue]]:
    """Find what differs. A setting that only one of several methods has is part of that method."""
    described = {run.name: run.description() for run in runs}
    made_from = {
        (each["method"], each["features"], each["labels"], each["training_videos"])
        for each in described.values()
    }
    for run in runs:
        if len(made_from) == 1:  # Only the digest can show that the labels were edited in between.
            described[run.name]["training_data_sha256"] = run.card.training_sha256[:8]
        described[run.name] = described[run.name] | {
            f"settings.{name}" if name in described[run.name] else name: value
            for name, value in run.card.settings.items()
        }
    is_one_method = len({run.card.method for run in runs}) == 1
    return {
        name: {run: each.get(name) for run, each in described.items()}
        for name in dict.fromkeys(name for each in described.values() for name in each)
        if _differs(name, list(described.values()), counts_absence=is_one_method)
    }


def _differs(name: str, runs: Sequence[Mapping[str, JsonValue]], *, counts_absence: bool) -> bool:
    values = [run.get(name) for run in runs if counts_absence or name in run]
    return any(value != values[0] for value in values)


def _notes_on_labels(runs: Sequence[StoredRun], task: Task, ground: CommonGround) -> Iterator[str]:
    truth = ground.truth
    if ground.validating:
        count = counted(len(ground.validating), "scored video")
        yield f"{count} also chose a checkpoint or thresholds, so the scores flatter that run"
    if partly := [video for video in truth if not truth[video].is_watched_throughout]:
        yield f"The unwatched time of {counted(len(partly), 'video')} is not scored"
    if not task.has_classes:
        return
    if not task.can_score(truth):
        yield "The truth has no spans, so there is no detection mAP; that takes --truth with spans"
    true_classes = set().union(*truth.tags().values())
    known_to_all = set.intersection(*(run.classes(ground.renames) for run in runs))
    for run in runs:
        classes = run.classes(ground.renames)
        if lacking := sorted(true_classes - classes):
            yield f"{run.name} has not learnt {named(lacking)}, whose events count as missed"
        if extra := sorted(classes - true_classes - known_to_all):
            yield f"{run.name} also lists {named(extra)}; the truth has none, so those are false"


def _notes_on_intervals(
    first: str, differences: Differences, bootstrap: Bootstrap
) -> Iterator[str]:
    estimates = [each for by_run in differences.values() for each in by_run.values() if each]
    if bootstrap.groups_with_events < LEAST_GROUPS:
        yield (
            f"An interval takes true events in {LEAST_GROUPS} groups, and these videos have them "
            f"in {bootstrap.groups_with_events}, so any difference may be chance. Label more "
            "groups, or train each run with --folds 5"
        )
        return
    yield (
        f"In brackets: the paired 95% interval of each difference from {first}. It covers the "
        "choice of groups, and not the training's seed, which `pipeline run --seeds 3` varies"
    )
    if any(estimate.low is None for estimate in estimates):
        yield "A difference that is the same in every resample has no interval; label more events"
