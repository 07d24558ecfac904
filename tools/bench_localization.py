"""Each method's default settings on a collection, over several seeds.

python -m tools.bench_localization --videos DIR --labels TAGS --truth SPANS [--features SET]
"""

import statistics
import tempfile
import time
from pathlib import Path
from typing import Annotated

import typer

import pipeline
from models.methods import METHODS
from pipeline.storage.runs import RunFolder


def main(
    videos: Annotated[Path, typer.Option()],
    labels: Annotated[Path, typer.Option(help="Tags, with a split column.")],
    truth: Annotated[Path, typer.Option(help="Spans, with a split column.")],
    features: str = "resnet50",
    weights: Annotated[Path | None, typer.Option(help="A weights file for the features.")] = None,
    seeds: int = 5,
) -> None:
    with tempfile.TemporaryDirectory() as workspace:  # so that nothing is found already done
        given = {features: weights} if weights else {}
        pipeline.extract(videos, features=features, weights=given, workspace=workspace)
        print("| Features | Method | Average mAP | Each seed | Short list alone | Seconds a run |")
        print("|---|---|--:|---|--:|--:|")
        for method in METHODS:
            ranked, shortlist, started = [], [], time.perf_counter()
            for seed in range(seeds):
                run = pipeline.run(method, labels=labels, seed=seed, workspace=workspace)
                files = RunFolder(run.path)
                ranked.append(pipeline.evaluate(truth, files.results).average_map)
                shortlist.append(pipeline.evaluate(truth, files.predictions).average_map)
            print(
                f"| {features} | {method} | {statistics.mean(ranked):.1f} "
                f"| {', '.join(f'{score:.1f}' for score in ranked)} "
                f"| {statistics.mean(shortlist):.1f} "
                f"| {(time.perf_counter() - started) / seeds:.0f} |",
                flush=True,
            )


if __name__ == "__main__":
    typer.run(main)
