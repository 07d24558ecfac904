"""Measures accuracy against labelling effort, on a collection that has full spans and a split.

python -m tools.bench_effort labels CASE OUT.csv --spans FILE --workspace DIR [--seed N]
python -m tools.bench_effort run [CASE...] --spans FILE --workspace DIR [--seeds N] [--out FILE]
python -m tools.bench_effort plot effort.csv docs/effort.svg

`tools/poorer_labels.py` describes the cases and the cost of each kind of label. `run` adds a row
to its table for each case and seed that the table lacks. So it can be stopped and started again,
and several processes with the same workspace and table share the work.
"""

import csv
import shutil
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

import pipeline
from pipeline.annotations.collection import Annotations
from pipeline.annotations.reading import read_for_run
from pipeline.annotations.table import as_csv
from pipeline.annotations.writing import annotations_csv
from pipeline.storage.claims import BusyError
from tools.bench_accuracy import model_changes
from tools.effort_plot import draw
from tools.poorer_labels import Case, poorer_labels

PLOTTED_CASES = (
    *(f"{kind}:{share}" for kind in ("tags", "clicks", "spans") for share in (0.1, 0.25, 0.5, 1)),
    *("tags+clicks:0.25", "tags+spans:0.1", "tags+spans:0.25"),
)
_FIGURES = ("average_mAP", "event_precision@0.3", "event_recall@0.3", "event_F1@0.3")
_COLUMNS = ("case", "seed", "hours", *_FIGURES, "cpu_seconds")

SpansOption = Annotated[Path, typer.Option(help="Full spans, with the splits train and test.")]
WorkspaceOption = Annotated[Path, typer.Option(help="It holds the features.")]

app = typer.Typer(help=__doc__, add_completion=False, pretty_exceptions_enable=False)


def _parse(text: str) -> Case:
    try:
        return Case.parse(text)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from error


def _read_collection(spans: Path, workspace: Path) -> tuple[Annotations, dict[str, float]]:
    """Return the spans of the videos that have features, and the seconds of each video."""
    store = pipeline.Workspace(workspace)
    recipes, sha256_by_name = store.recipes_and_videos(None)
    annotations = read_for_run(spans).matched(store.videos(), needed=())
    return annotations, {
        video: float(store.open(sha256_by_name[video] or "", recipes).times[-1, 1])
        for video in annotations
    }


def _read_table(path: Path) -> list[dict[str, str]]:
    return list(csv.DictReader(path.read_text().splitlines())) if path.exists() else []


@app.command()
def labels(
    case: str, out: Path, spans: SpansOption, workspace: WorkspaceOption, seed: int = 0
) -> None:
    """Write one case's labels, with the test videos' spans."""
    annotations, _ = poorer_labels(*_read_collection(spans, workspace), _parse(case), seed)
    out.write_text(annotations_csv(annotations))


@app.command()
def run(
    spans: SpansOption,
    workspace: WorkspaceOption,
    cases: Annotated[list[str] | None, typer.Argument(help="By default, the plot's.")] = None,
    seeds: Annotated[int, typer.Option(help="Each draws the labels and seeds the training.")] = 1,
    out: Annotated[Path, typer.Option(help="The table of results.")] = Path("effort.csv"),
    changes: Annotated[str, typer.Option("--set", help="KEY=VALUE,... for every run.")] = "",
) -> None:
    """Train `auto` on each case and seed, score the test videos, and add the scores to a table."""
    chosen = [_parse(text) for text in cases or PLOTTED_CASES]
    collection = _read_collection(spans, workspace)
    claims = pipeline.Workspace(workspace).claims
    _, settings = model_changes(changes, "")
    for seed in range(seeds):
        for case in chosen:
            name = f"effort-{case.kind}-{case.amount:g}-seed{seed}"
            with suppress(BusyError), claims.holding(name):
                done = {(row["case"], int(row["seed"])) for row in _read_table(out)}
                if (str(case), seed) in done:
                    continue
                annotations, hours = poorer_labels(*collection, case, seed)
                scores = _train_and_score(annotations, name, seed, settings, workspace)
                row = [str(case), seed, "" if hours is None else round(hours, 3), *scores]
                with claims.awaiting("effort table", str(out), quietly=True):
                    _append(out, row)


def _train_and_score(
    annotations: Annotations, name: str, seed: int, settings: Mapping[str, str], workspace: Path
) -> list[float]:
    """Return a run's `_FIGURES` and CPU seconds. It is removed, so that it is never reused."""
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "labels.csv")
        path.write_text(annotations_csv(annotations))
        started = time.process_time()
        trained = pipeline.run(
            labels=path, name=name, seed=seed, settings=settings, workspace=workspace
        )
    cpu_seconds, figures = time.process_time() - started, trained.scores.figures()
    shutil.rmtree(trained.path)
    return [*(round(figures.get(figure, 0), 2) for figure in _FIGURES), round(cpu_seconds)]


def _append(path: Path, row: Sequence[str | float]) -> None:
    with path.open("a") as file:
        file.write(as_csv([row] if file.tell() else [_COLUMNS, row]))
    print(*(f"{column}={cell}" for column, cell in zip(_COLUMNS, row, strict=True)), flush=True)


@app.command()
def plot(table: Path, out: Path) -> None:
    """Draw average mAP against the hours of labelling, from the table that `run` wrote."""
    rows = _read_table(table)
    if not any(row["hours"] for row in rows):
        raise typer.BadParameter(f"{table} has no results of tags, clicks or spans; `run` some")
    draw(rows, out)


if __name__ == "__main__":
    app()
