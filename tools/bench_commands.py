"""Times every command and its Python function, on a small project and on two large ones.

python -m tools.bench_commands [CASE...] [--project small|many|long] [--keep DIR] [--jobs 2]

A CASE is the start of a row's name, such as `run` or `"export csv"`. `demo` takes minutes, and is
timed only if it is named.
"""

import json
import os
import queue
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import psutil
import typer

from models.methods import METHODS
from pipeline.outputs.export import FORMATS
from tools.projects import Shape, write_project
from tools.seeded import save_seeded_weights
from tools.timing import row, table

SHAPES = {
    "small": Shape(videos=10, classes=3, seconds=(20, 100), seconds_per_event=20),
    "many": Shape(videos=2000, classes=200, seconds=(20, 100), seconds_per_event=20),
    "long": Shape(videos=1, classes=3, seconds=(36_000, 36_000), seconds_per_event=120),
}

_WEIGHTS = "../weights/resnet50-rgb.pt"  # from a project's folder
_POLL_SECONDS = 0.1
_REPOSITORY = Path(__file__).resolve().parents[1]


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


@dataclass(frozen=True)
class Cost:
    """What a command took. Processor time and memory are those of all its processes."""

    seconds: float
    function_seconds: float | None
    cpu_seconds: float
    peak_gb: float

    def cells(self) -> list[str]:
        """Give the figures as the table has them."""
        function = "" if self.function_seconds is None else f"{self.function_seconds:.2f}"
        return [f"{self.seconds:.1f}", function, f"{self.cpu_seconds:.1f}", f"{self.peak_gb:.2f}"]


def cases_for(project: str, iterations: str) -> dict[str, Case]:
    """List a project's cases by name. Each comes after the one that it needs."""
    # The networks and flow would take hours on the large projects, so those get a light load.
    light_extraction = {"small": "250", "many": "250 --limit 20", "long": "9000"}[project]
    light_flow = {"small": "", "many": "--fps 1/20", "long": "--fps 1/10"}[project]
    extract = "extract --videos videos --features resnet50-rgb --weights resnet50-rgb=" + _WEIGHTS
    cases = {
        "--help": Case("--help"),
        "extract": Case(f"{extract} --stride {light_extraction} --workspace fresh", "fresh"),
        "extract --dry-run": Case(f"{extract} --dry-run --workspace dry", "dry"),
        "extract, all cached": Case("extract"),
        "import": Case(
            "import --from arrays --features arrays --rows-per-second 25/16 --streams 2 "
            "--workspace imported",
            "imported",
        ),
        "flow": Case(f"flow videos --format hdf5 {light_flow} --out flow", "flow"),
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
    cases["evaluate"] = Case(
        "evaluate --truth videos/labels.csv --results wtalc/found.json", None, "predict wtalc"
    )
    # A run on a single video has learnt from it, and so has no results of its own to show.
    shown = "--videos videos" if project == "long" else ""
    cases["report"] = Case(f"report wtalc {shown}", "workspace/previews", "run wtalc")
    for name in FORMATS:
        source = "few.csv" if name == "clips" else "videos/labels.csv"
        line = f"export {name} {source} --fps 25 --out exports/{name}/{FORMATS[name].default_out}"
        cases[f"export {name}"] = Case(line, f"exports/{name}")
    if project == "small":
        cases["demo"] = Case(f"demo --weights resnet50={_WEIGHTS}", "untrimmed-demo")
    return cases


def measure(arguments: Sequence[object], folder: Path, core: int | None = None) -> Cost:
    """Run a command in a folder, on all cores or on one.

    Raises:
        RuntimeError: The command failed.
    """
    environment = os.environ | {"PYTHONPATH": str(_REPOSITORY)}
    if core is not None:
        environment["OMP_NUM_THREADS"] = "1"
        os.sched_setaffinity(0, {core})  # of this thread, whose child inherits it
    with tempfile.TemporaryDirectory() as scratch, Path(scratch, "log").open("w+") as log:
        noted = Path(scratch, "seconds.json")
        line = [sys.executable, "-m", "tools.timed_command", *map(str, [noted, *arguments])]
        started = time.perf_counter()
        process = subprocess.Popen(line, cwd=folder, env=environment, stdout=log, stderr=log)
        watcher = _Watcher(psutil.Process(process.pid))
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            log.seek(0)
            raise RuntimeError(f"{' '.join(line[4:])} failed in {folder}:\n{log.read()[-2000:]}")
        return Cost(
            seconds,
            json.loads(noted.read_text()) if noted.exists() else None,
            max(usage.ru_utime + usage.ru_stime, watcher.cpu_seconds),
            watcher.peak_bytes / 1e9,
        )


class _Watcher:
    """Follows a process with its descendants, since `wait4` misses those that outlive it."""

    def __init__(self, process: psutil.Process) -> None:
        self.peak_bytes, self.cpu_seconds = 0, 0.0
        threading.Thread(target=self._watch, args=[process], daemon=True).start()

    def _watch(self, process: psutil.Process) -> None:
        while process.is_running():
            with suppress(psutil.Error):
                family = (process, *process.children(recursive=True))
                held_bytes = sum(member.memory_info().rss for member in family)
                self.peak_bytes = max(self.peak_bytes, held_bytes)
                self.cpu_seconds = sum(sum(member.cpu_times()[:4]) for member in family)
            time.sleep(_POLL_SECONDS)


def _with_needs(chosen: Sequence[str], cases: Mapping[str, Case], folder: Path) -> list[str]:
    """Add to the chosen cases those whose output they need and the folder lacks."""
    names = set(chosen)
    for name, case in reversed(cases.items()):
        if name in names and case.needs and not (folder / str(cases[case.needs].makes)).exists():
            names.add(case.needs)
    return [name for name in cases if name in names]


def _time_project(
    folder: Path, cases: Mapping[str, Case], chosen: Sequence[str], jobs: int
) -> dict[str, Cost]:
    """Time some cases, `jobs` at once, each on one core."""
    free_cores: queue.SimpleQueue[int] = queue.SimpleQueue()
    for core in sorted(os.sched_getaffinity(0))[:jobs]:
        free_cores.put(core)
    costs: dict[str, Future[Cost]] = {}

    def time_case(name: str) -> Cost:
        case = cases[name]
        if case.needs in costs:
            costs[case.needs].result()
        if case.makes:
            shutil.rmtree(folder / case.makes, ignore_errors=True)
        core = free_cores.get()
        try:
            cost = measure(case.line.split(), folder, core)
        finally:
            free_cores.put(core)
        print(f"{folder.name}, {name}: {', '.join(cost.cells())}", file=sys.stderr)
        return cost

    # Every case has a thread, so that one which waits for another holds no core meanwhile.
    with ThreadPoolExecutor(len(cases)) as pool:
        for name in _with_needs(chosen, cases, folder):
            costs[name] = pool.submit(time_case, name)
    return {name: costs[name].result() for name in chosen}


def main(
    starts: Annotated[list[str] | None, typer.Argument(metavar="[CASE]...")] = None,
    project: Annotated[list[str] | None, typer.Option(help="small, many or long.")] = None,
    keep: Annotated[Path | None, typer.Option(help="Keep the projects here, for reuse.")] = None,
    jobs: Annotated[int, typer.Option(help="So many cases run at once, each on one core.")] = 1,
    iterations: Annotated[
        str, typer.Option(help="Of each training; auto is the default's.")
    ] = "100",
) -> None:
    """Print a table of the commands' seconds, their functions' seconds, CPU seconds and memory."""
    projects = project or list(SHAPES)
    costs: dict[str, dict[str, Cost]] = {}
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

    figures = ("function, s", "CPU, s", "GB")
    table("Command", *(title for name in projects for title in (f"{name}: s", *figures)))
    for case in dict.fromkeys(case for by_case in costs.values() for case in by_case):
        cells = [
            by_case[case].cells() if case in by_case else [""] * 4 for by_case in costs.values()
        ]
        row(f"`{case}`", *(cell for project_cells in cells for cell in project_cells))


if __name__ == "__main__":
    typer.run(main)
