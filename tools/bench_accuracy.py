"""Prints a method's scores on a collection's test videos, over several seeds.

python -m tools.bench_accuracy METHOD --workspace DIR --labels FILE --features SET... [KEY=VALUE...]

The first row has the defaults, and each further argument is a row; `preset=NAME` is allowed.
"""

import time
import uuid
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

import pipeline
from pipeline.annotations.reading import read_for_run
from tools.shortlist import shortlist_figures
from tools.timing import row, table

_NEED_CANDIDATES = {"listed", "true", "list_F1", "best_F1", "list_ECE", "candidate_ECE"}


def model_changes(shared: str, variant: str) -> tuple[str | None, dict[str, str]]:
    """Read two lists of KEY=VALUE, of which the second overrules, as a preset and its changes."""
    changes = dict(pair.split("=") for pair in f"{shared},{variant}".split(",") if pair)
    return changes.pop("preset", None), changes


def _shortlist_figures(run: Path, workspace: Path, spans: Path) -> dict[str, float]:
    """Predict again, since a run's files lack the candidates, and score the test videos."""
    results = pipeline.predict(run, workspace=workspace).found
    truth = read_for_run(spans).in_split("test").matched(results, needed=["test"])
    return shortlist_figures(results, truth)


def main(
    method: str,
    workspace: Annotated[Path, typer.Option(help="It holds the features, and gets the runs.")],
    features: Annotated[list[str], typer.Option(help="Repeatable.")],
    variants: Annotated[list[str] | None, typer.Argument()] = None,
    labels: Annotated[Path | None, typer.Option(help="With a split column.")] = None,
    truth: Annotated[Path | None, typer.Option(help="By default, the labels.")] = None,
    show: Annotated[str, typer.Option(help="Names of scores.")] = "average_mAP,precision,recall",
    start: Annotated[str, typer.Option(help="Changes that every row shares.")] = "",
    seeds: int = 3,
) -> None:
    """Print a table with a row for each feature set and each variant of the settings."""
    baseline = f"`{start}`" if start else "Defaults"
    names = show.split(",")
    table(method, "Features", *names, f"{names[0]} by seed", "Seconds a run")
    for feature_set in features:
        for variant in ["", *(variants or ())]:
            preset, changes = model_changes(start, variant)
            started = time.perf_counter()
            first = pipeline.run(
                method,
                labels=labels,
                truth=truth,
                features=feature_set,
                name=f"bench-{uuid.uuid4().hex[:8]}",  # so that no earlier run is reused
                seeds=seeds,
                preset=preset,
                settings=changes,
                workspace=workspace,
            )
            seconds = (time.perf_counter() - started) / seeds
            figures = [run.scores.figures() for run in (first, *first.repeats)]
            if _NEED_CANDIDATES.intersection(names) and (spans := truth or labels):
                for run, of_run in zip((first, *first.repeats), figures, strict=True):
                    of_run |= _shortlist_figures(run.path, workspace, spans)
            row(
                f"`{variant}`" if variant else baseline,
                feature_set,
                *(f"{np.mean([each.get(name, np.nan) for each in figures]):.1f}" for name in names),
                ", ".join(f"{each[names[0]]:.1f}" for each in figures),
                f"{seconds:.0f}",
            )


if __name__ == "__main__":
    typer.run(main)
