"""Each method's default settings on a workspace's features, over several seeds.

python -m tools.bench_localization --workspace DIR --labels TAGS --truth SPANS --features SET...
"""

import time
import uuid
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

import pipeline
from models.methods import METHODS
from tools.timing import row, table


def main(
    workspace: Annotated[Path, typer.Option(help="It holds the features, and gets the runs.")],
    labels: Annotated[Path, typer.Option(help="Tags, with a split column.")],
    truth: Annotated[Path, typer.Option(help="Spans, with a split column.")],
    features: Annotated[list[str], typer.Option(help="Repeatable.")],
    seeds: int = 3,
) -> None:
    table("Features", "Method", "Average mAP", "Each seed", "Precision", "Recall", "Seconds a run")
    for own in features:
        for method in METHODS:
            started, name = time.perf_counter(), f"bench-{uuid.uuid4().hex[:8]}"  # never reused
            first = pipeline.run(
                method,
                labels=labels,
                truth=truth,
                features=own,
                name=name,
                seeds=seeds,
                workspace=workspace,
            )
            scores = [run.scores for run in (first, *first.repeats)]
            lists = [
                (s.shortlist.precision or 0, s.shortlist.recall) for s in scores if s.shortlist
            ]
            row(
                own,
                method,
                f"{np.mean([s.average_map for s in scores]):.1f}",
                ", ".join(f"{s.average_map:.1f}" for s in scores),
                *(f"{mean:.0f}" for mean in np.mean(lists, axis=0)),
                f"{(time.perf_counter() - started) / seeds:.0f}",
            )


if __name__ == "__main__":
    typer.run(main)
