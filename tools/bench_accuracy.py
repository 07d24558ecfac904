"""A method's scores on a collection's test videos, over several seeds.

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
from tools.timing import row, table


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
    names = show.split(",")
    table(method, "Features", *names, f"{names[0]} by seed", "Seconds a run")
    for own in features:
        for variant in ["", *(variants or ())]:
            changes = dict(pair.split("=") for pair in f"{start},{variant}".split(",") if pair)
            started = time.perf_counter()
            first = pipeline.run(
                method,
                labels=labels,
                truth=truth,
                features=own,
                name=f"bench-{uuid.uuid4().hex[:8]}",  # never reused
                seeds=seeds,
                preset=changes.pop("preset", None),
                settings=changes,
                workspace=workspace,
            )
            figures = [run.scores.figures() for run in (first, *first.repeats)]
            row(
                f"`{variant}`" if variant else f"`{start}`" if start else "Defaults",
                own,
                *(f"{np.mean([each.get(name, np.nan) for each in figures]):.1f}" for name in names),
                ", ".join(f"{each[names[0]]:.1f}" for each in figures),
                f"{(time.perf_counter() - started) / seeds:.0f}",
            )


if __name__ == "__main__":
    typer.run(main)
