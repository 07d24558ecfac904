"""Times `pipeline find` on 500 hours of generated rows, start-up included.

python -m tools.bench_find [SHAPE...] [--features siglip|xclip] [--imported] [--keep DIR]

A SHAPE is a number of videos, among which the hours are divided. Each is written in turn, as the
caches that an extraction or an import leaves, and takes 5.8 GB of disk for xclip and 8.7 GB for
siglip. The words are encoded by the real model, which is downloaded. The first search in the table
is the first on those caches, which the system still has in memory if it has the room.
"""

import hashlib
import os
import shutil
import tempfile
from pathlib import Path
from typing import Annotated
from unittest import mock

import numpy as np
import typer

import pipeline
from extractors.backbones.streams import STREAMS
from pipeline.extraction.planning import FeatureOptions, choose_plan
from pipeline.search.sources import DEFAULT_FEATURE_SET
from pipeline.storage.recipes import ImportedRecipe, Recipe
from pipeline.storage.records import ImportedSet, Timing
from tools.projects import Shape, draw_rows, draw_spans
from tools.timed_command import measure
from tools.timing import row, table

_CLASSES = 3
_SECONDS_PER_EVENT = 1200
_NOISE_ROWS = 8192
_EXAMPLES = 3
_TEXTS = ("fall=a person falls over", "lying=a person lies on the floor", "hug=two people hug")


def write_caches(folder: Path, shape: Shape, features: str, *, imported: bool) -> list[str]:
    """Write a workspace with all its features, and return some events as `--like` takes them.

    The videos are never opened, so a few bytes stand in for each.
    """
    (folder / "videos").mkdir(parents=True)
    workspace, width = pipeline.Workspace(folder / "workspace"), STREAMS[features].width
    recipe: Recipe = choose_plan(workspace, FeatureOptions(features=features)).recipes[0]
    if imported:
        rate = recipe.grid.rows_per_second
        recipe = ImportedRecipe(stream=features, rows_per_second=rate, width=width)
        workspace = pipeline.Workspace(workspace.path)  # without that plan's choices
    grid, seconds, rng = recipe.grid, shape.seconds[0], np.random.default_rng(0)
    times = grid.row_times(grid.row_count(round(seconds * grid.fps)), seconds)
    noise = rng.standard_normal((_NOISE_ROWS, width), np.float32)
    directions = rng.standard_normal((shape.classes, width), np.float32)

    sha256_by_name, examples = {}, []
    with mock.patch("os.fsync"):  # which would take minutes
        for index in range(shape.videos):
            name = f"{index:05}.mp4"
            (folder / "videos" / name).write_text(name)
            sha256 = sha256_by_name[name] = hashlib.sha256(name.encode()).hexdigest()
            spans = draw_spans(index, seconds, shape, rng)
            examples += [f"{name}@{start}-{end}" for label, start, end in spans if label == 0]
            values = draw_rows(times, spans, noise, directions, rng)
            workspace.file(sha256, recipe).write([values], times, width)
            workspace.timings.save(sha256, Timing())
    if isinstance(recipe, ImportedRecipe):
        workspace.save_imported(
            ImportedSet(
                name=features,
                recipes=(recipe,),
                names_by_source={folder / "videos": list(sha256_by_name)},
                labels=folder / "videos" / "labels.csv",
                sha256_by_name=sha256_by_name,
                problems={},
            )
        )
    else:  # This finds nothing to do, and notes the videos as any extraction does.
        pipeline.extract(folder / "videos", features=features, workspace=workspace.path)
    return examples[:_EXAMPLES]


def main(
    video_counts: Annotated[list[int] | None, typer.Argument(metavar="[SHAPE]...")] = None,
    features: Annotated[str, typer.Option(help="siglip or xclip.")] = DEFAULT_FEATURE_SET,
    hours: Annotated[float, typer.Option(help="Of all the videos together.")] = 500,
    imported: Annotated[bool, typer.Option(help="Store the rows as an import does.")] = False,
    keep: Annotated[Path | None, typer.Option(help="Keep the caches here, for reuse.")] = None,
) -> None:
    """Print a table of the searches' seconds, CPU seconds and peak memory."""
    table("Videos", "Search", "s", "function, s", "CPU, s", "GB")
    for count in video_counts or (500, 50, 10_000):
        seconds = round(hours * 3600 / count)
        shape = Shape(count, _CLASSES, (seconds, seconds), _SECONDS_PER_EVENT)
        with tempfile.TemporaryDirectory() as scratch:
            name = f"{features}-{count}x{seconds}s{'-imported' if imported else ''}"
            folder = (keep or Path(scratch)).resolve() / name
            if not (listed := folder / "examples.txt").exists():
                shutil.rmtree(folder, ignore_errors=True)
                listed.write_text(
                    "\n".join(write_caches(folder, shape, features, imported=imported))
                )
            os.sync()  # as an extraction has done, so that no writing goes on beside the searches
            searches = {
                "one text": list(_TEXTS[:1]),
                "three texts, as JSON": [*_TEXTS, "--out", "found.json"],
                "three examples": [f"--like={example}" for example in listed.read_text().split()],
            }
            for title, arguments in searches.items():
                cost = measure(["find", *arguments], folder)
                row(f"{count:,} of {seconds / 60:g} min", title, *cost.cells())


if __name__ == "__main__":
    typer.run(main)
