"""Cross-validates changes of settings within a collection's training videos.

python -m tools.ablate METHOD --workspace DIR --labels FILE --features SET... KEY=VALUE[,...]...

The first row has the defaults, and `preset=NAME` starts from a preset. No test video is opened, and
no fold divides a group. Trained models are kept in the workspace, under `ablations/`, so a repeated
or longer command trains only what is new.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

import numpy as np
import torch
import typer
from joblib import Parallel, delayed

from pipeline.annotations.clicks import with_clicks
from pipeline.annotations.reading import read_for_run
from pipeline.evaluation.results import VideoResult
from pipeline.extraction.collection import FeatureCollection
from pipeline.storage.runs import RunFolder
from pipeline.storage.workspace import Workspace
from pipeline.training import holdout
from pipeline.training.experiment import Experiment
from pipeline.training.extents import Extents
from pipeline.training.fitting import fit
from pipeline.training.settings import ModelChoice, choose_settings
from tools.bench_accuracy import model_changes
from tools.shortlist import shortlist_figures
from tools.timing import row, table


@dataclass(frozen=True)
class _Fold:
    """What a model finds in the videos that it was not trained on."""

    results: dict[str, VideoResult]
    plateau_iou: float  # in percent, of the training clicks' extents; NaN if there are none


def _run_fold(experiment: Experiment, held_out: set[str], seed: int) -> _Fold:
    torch.set_num_threads(1)
    model, labels = experiment.model, experiment.labels
    data = replace(experiment, labels=labels.of_videos(labels.keys() - held_out)).training_data
    key = (model.method, data.features.recipes, model.settings.model_dump(), data.sha256(), seed)
    name = hashlib.sha256(repr(key).encode()).hexdigest()[:16]
    # As among a workspace's runs, one training serves every value of the settings that follow it.
    folder = RunFolder(data.features.workspace.path / "ablations" / name)
    detector, data = fit(model, data, seed, folder, "cpu")
    extents = Extents.of(detector, data)
    ious = extents.mean_ious(experiment.truth) if extents and experiment.truth else None
    results = detector.detect_all(data.features, sorted(held_out))
    return _Fold(results, 100 * ious[1] if ious else np.nan)


def _figures(experiment: Experiment, folds: Sequence[_Fold]) -> dict[str, float]:
    """Score one seed's folds together, as each alone has few instances."""
    results = {video: result for fold in folds for video, result in fold.results.items()}
    task = experiment.model.task
    scores = task.score_run(experiment.labels, experiment.truth, results, experiment.rules)
    figures = scores.figures()
    figures["plateau_IoU"] = float(np.mean([fold.plateau_iou for fold in folds]))
    if scores.shortlist and experiment.truth:
        figures |= shortlist_figures(results, experiment.truth)
    return figures


def _cached_features(workspace: Workspace, feature_set: str) -> FeatureCollection:
    recipes, known = workspace.recipes_and_videos(feature_set)
    sha256_by_name = {video: sha256 for video, sha256 in known.items() if sha256}
    return FeatureCollection(workspace, feature_set, tuple(recipes), sha256_by_name, {})


def main(
    method: str,
    workspace: Annotated[Path, typer.Option()],
    labels: Annotated[Path, typer.Option()],
    features: Annotated[list[str], typer.Option(help="Repeatable.")],
    variants: Annotated[list[str] | None, typer.Argument()] = None,
    truth: Annotated[Path | None, typer.Option(help="By default, the labels.")] = None,
    show: Annotated[str, typer.Option(help="Names of scores.")] = "average_mAP,list_F1",
    start: Annotated[str, typer.Option(help="Changes that every row shares.")] = "",
    folds: int = 3,
    seeds: int = 2,
) -> None:
    """Print a table of cross-validated scores, with a row for each variant of the settings."""
    opened = Workspace(workspace)
    videos = opened.videos(features[0])
    training, training_truth = (
        read_for_run(path).in_split("train").matched(videos, needed=["train"])
        for path in (labels, truth or labels)
    )
    jobs = [
        (held_out, seed)
        for seed in range(seeds)
        for held_out in holdout.folds(training, folds, seed)
    ]
    table(f"{method}: {show.replace(',', ' / ')}", *features)
    for variant in ["", *(variants or ())]:
        preset, changes = model_changes(start, variant)
        model = ModelChoice(method, choose_settings(method, preset, changes))
        annotations = training
        if model.settings.learns_from == "points":
            annotations = with_clicks(training, model.settings.click_simulation)
        cells = []
        for feature_set in features:
            collection = _cached_features(opened, feature_set)
            experiment = Experiment(model, collection, annotations, training_truth)
            done = Parallel(n_jobs=-1)(delayed(_run_fold)(experiment, *job) for job in jobs)
            by_seed = [
                _figures(experiment, done[first : first + folds])
                for first in range(0, len(done), folds)
            ]
            means = [np.mean([figures[name] for figures in by_seed]) for name in show.split(",")]
            cells.append(" / ".join(f"{mean:.1f}" for mean in means))
        baseline = "Start" if start else "Defaults"
        row(f"`{variant}`" if variant else baseline, *cells)


if __name__ == "__main__":
    typer.run(main)
