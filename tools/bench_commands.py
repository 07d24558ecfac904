"""Times every command and its Python function, on a small project and on two large ones.

python -m tools.bench_commands [CASE...] [--project small|many|long] [--keep DIR] [--jobs 2]

A CASE is the start of a row's name, such as `run` or `"export csv"`. `demo` takes minutes, and is
timed only if it is named, as is the project `huge`.
"""

import os
import queue
import shutil
import sys
import tempfile
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer

from models.methods import METHODS
from pipeline.outputs.export import FORMATS
from tools.projects import Shape, write_project
from tools.seeded import save_seeded_weights
from tools.timed_command import Cost, measure
from tools.timing import row, table

SHAPES = {
    "small": Shape(videos=10, classes=3, seconds=(20, 100), seconds_per_event=20),
    "many": Shape(videos=2000, classes=200, seconds=(20, 100), seconds_per_event=20),
    "long": Shape(videos=1, classes=3, seconds=(36_000, 36_000), seconds_per_event=120),
    "huge": Shape(videos=10_000, classes=3, seconds=(10, 12), seconds_per_event=10),
}

_WEIGHTS = "../weights/resnet50-rgb.pt"  # from a project's folder


@dataclass(frozen=True)
class Case:
    """A command to time, in a project's folder.

    Attributes:
        line: Its arguments.
        makes: What it writes. That is removed first, so that no work is found done.
        needs: The name of the case whose output it reads.
    """

    line: str
    makes: str | None = None
    needs: str | None = None


def cases_for(project: str, iterations: str) -> dict[str, Case]:
    """List a project's cases by name. Each comes after the one that it needs."""
    # The networks and flow would take hours on the large projects, so those get a light load.
    light_extraction, light_flow = {
        "small": ("--stride 250", ""),
        "long": ("--stride 9000", "--fps 1/10"),
    }.get(project, ("--stride 250 --limit 20", "--fps 1/10"))
    extract = "extract --videos videos --features resnet50-rgb --weights resnet50-rgb=" + _WEIGHTS
    cases = {
        "--help": Case("--help"),
        "extract": Case(f"{extract} {light_extraction} --workspace fresh", "fresh"),
        "extract --dry-run": Case(f"{extract} --dry-run --workspace dry", "dry"),
        "extract, all cached": Case("extract"),
        "import": Case(
            "import --from arrays --features arrays --rows-per-second 25/16 --streams 2 "
            "--workspace imported",
            "imported",
        ),
        "flow": Case(f"flow videos --format hdf5 {light_flow} --out flow", "flow"),
        "find": Case("find --like 00000.mp4@3-6 --out candidates/found.json", "candidates"),
        "labels": Case("labels"),
        "status": Case("status"),
        "clean": Case("clean"),
    }
    predictions = {}
    for name, method in METHODS.items():
        # A method that would extract finer rows of its own is given the imported ones.
        is_imported = method.longest_row_seconds < 16 / 25
        workspace = "imported" if is_imported else "workspace"
        cases[f"run {name}"] = Case(
            f"run {name} --labels videos/labels.csv --set iterations={iterations} "
            f"--workspace {workspace}",
            f"{workspace}/runs/{name}",
            "import" if is_imported else None,
        )
        predictions[f"predict {name}"] = Case(
            f"predict {name} --out {name}/found.json --workspace {workspace}", name, f"run {name}"
        )
    cases |= predictions
    nightly = "predict wtalc --videos videos --new-only --out nightly/found.csv"
    cases["predict --new-only, all new"] = Case(nightly, "nightly", "run wtalc")
    cases["predict --new-only, none new"] = Case(nightly, None, "predict --new-only, all new")
    if project != "long":  # Both runs have learnt from its one video.
        cases["run another seed"] = Case(
            f"{cases['run wtalc'].line} --seed 1 --name other", "workspace/runs/other", "run wtalc"
        )
        cases["compare"] = Case("compare wtalc other", None, "run another seed")
    cases["evaluate"] = Case(
        "evaluate --truth videos/labels.csv --results wtalc/found.json", None, "predict wtalc"
    )
    # A run on a single video has learnt from it, and so has no results of its own to show.
    shown = "--videos videos" if project == "long" else ""
    cases["report"] = Case(f"report wtalc {shown}", "workspace/previews", "run wtalc")
    cases["review"] = Case("review wtalc/found.json --port 0 --no-browser", None, "predict wtalc")
    for name in FORMATS:
        source = "few.csv" if name == "clips" else "videos/labels.csv"
        line = f"export {name} {source} --fps 25 --out exports/{name}/{FORMATS[name].default_out}"
        cases[f"export {name}"] = Case(line, f"exports/{name}")
    if project == "small":
        cases["demo"] = Case(f"demo --weights resnet50={_WEIGHTS}", "untrimmed-demo")
    return cases


def _with_needs(chosen: Sequence[str], cases: Mapping[str, Case], folder: Path) -> list[str]:
    """Add to the chosen cases those whose output they need and the folder lacks."""
    names = set(chosen)
    for name, case in reversed([*cases.items()]):
        if name in names and case.needs and not (folder / str(cases[case.needs].makes)).exists():
            names.add(case.needs)
    return [name for name in cases if name in names]


def _time_project(
    folder: Path, cases: Mapping[str, Case], chosen: Sequence[str], jobs: int
) -> dict[str, Cost | None]:
    """Time some cases, `jobs` at once, each on one core. One that fails has no cost."""
    free_cores: queue.SimpleQueue[int] = queue.SimpleQueue()
    for core in sorted(os.sched_getaffinity(0))[:jobs]:
        free_cores.put(core)
    costs: dict[str, Future[Cost | None]] = {}

    def time_case(name: str) -> Cost | None:
        case = cases[name]
        if case.needs in costs:
            costs[case.needs].result()
        if case.makes:
            shutil.rmtree(folder / case.makes, ignore_errors=True)
        core = free_cores.get()
        try:
            cost = measure(case.line.split(), folder, core)
        except RuntimeError as error:
            print(error, file=sys.stderr)
            return None
        finally:
            free_cores.put(core)
        print(f"{folder.name}, {name}: {', '.join(cost.cells())}", file=sys.stderr)
        return cost

    # Every case has a thread, so that one which waits for another holds no core meanwhile.
    with ThreadPoolExecutor(len(cases)) as pool:
        for name in _with_needs(chosen, cases, folder):
            costs[name] = pool.submit(time_case, name)
    return {name: costs[name].result() for name in chosen}


def _print_table(costs: Mapping[str, Mapping[str, Cost | None]]) -> None:
    figures = ("function, s", "CPU, s", "GB")
    table("Command", *(title for name in costs for title in (f"{name}: s", *figures)))
    for case in dict.fromkeys(case for by_case in costs.values() for case in by_case):
        cells = []
        for by_case in costs.values():
            cost = by_case.get(case)
            cells += cost.cells() if cost else ["failed" if case in by_case else "", "", "", ""]
        row(f"`{case}`", *cells)


def main(
    starts: Annotated[list[str] | None, typer.Argument(metavar="[CASE]...")] = None,
    project: Annotated[list[str] | None, typer.Option(help="small, many, long or huge.")] = None,
    keep: Annotated[Path | None, typer.Option(help="Keep the projects here, for reuse.")] = None,
    jobs: Annotated[int, typer.Option(help="So many cases run at once, each on one core.")] = 1,
    iterations: Annotated[
        str, typer.Option(help="Of each training; auto is the default's.")
    ] = "100",
) -> None:
    """Print a table of the commands' seconds, their functions' seconds, CPU seconds and memory."""
    projects = project or ["small", "many", "long"]
    costs: dict[str, dict[str, Cost | None]] = {}
    with tempfile.TemporaryDirectory() as scratch:
        root = (keep or Path(scratch)).resolve()
        if not (weights := root / "weights").exists():
            weights.mkdir(parents=True)
            save_seeded_weights(weights)
        for name in projects:
            write_project(root / name, SHAPES[name], weights)
            cases = cases_for(name, iterations)
            chosen = [
                case
                for case in cases
                if (case.startswith(tuple(starts)) if starts else case != "demo")
            ]
            costs[name] = _time_project(root / name, cases, chosen, jobs)

    _print_table(costs)
    if not all(cost for by_case in costs.values() for cost in by_case.values()):
        raise typer.Exit(1)


if __name__ == "__main__":
    typer.run(main)
