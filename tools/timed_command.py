"""Measures a `pipeline` command, and within that run its Python function apart from imports.

`measure` starts this module as the command's process: python -m tools.timed_command FILE COMMAND...
FILE then gets the function's seconds.
"""

import builtins
import functools
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.request import urlopen

import psutil

import pipeline
from pipeline.cli.main import main as command_line
from pipeline.commands.reviewing import review as start_review

_POLL_SECONDS = 0.1
_REPOSITORY = Path(__file__).resolve().parents[1]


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
        family = {process}
        while process.is_running():
            with suppress(psutil.Error):
                earlier, family = family, {process, *process.children(recursive=True)}
                # A child that has only just been forked would count its parent's memory again.
                held_bytes = sum(member.memory_info().rss for member in family & earlier)
                self.peak_bytes = max(self.peak_bytes, held_bytes)
                self.cpu_seconds = sum(sum(member.cpu_times()[:4]) for member in family)
            time.sleep(_POLL_SECONDS)


class ImportTimer:
    """Stands in for `__import__`, and adds up the time that the main thread spends in it."""

    def __init__(self) -> None:
        self.seconds = 0.0
        self._import = builtins.__import__
        self._is_timing = False

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        """Import a module. The imports that this sets off are part of its time."""
        if self._is_timing or threading.current_thread() is not threading.main_thread():
            return self._import(*arguments, **options)
        self._is_timing, started = True, time.perf_counter()
        try:
            return self._import(*arguments, **options)
        finally:
            self.seconds += time.perf_counter() - started
            self._is_timing = False


def _timed(function: Callable[..., object], out: Path) -> Callable[..., object]:
    @functools.wraps(function)
    def timed(**options: object) -> object:
        builtins.__import__ = imports = ImportTimer()
        started = time.perf_counter()
        result = function(**options)
        out.write_text(json.dumps(time.perf_counter() - started - imports.seconds))
        return result

    return timed


def _until_opened(**options: Any) -> object:
    """Start a review, fetch what its page opens with, and stop it again."""
    with start_review(**options) as review:
        for route in ("report", "changes", "queue"):
            with urlopen(review.address.replace("/?", f"/api/{route}?")) as response:
                response.read()
    return review


def main() -> None:
    """Run the command that follows FILE."""
    out = Path(sys.argv.pop(1))
    name = "import_" if sys.argv[1] == "import" else sys.argv[1]
    if name == "review":
        pipeline.review = functools.wraps(start_review)(_until_opened)  # type: ignore[assignment]
    if name in dir(pipeline):
        setattr(pipeline, name, _timed(getattr(pipeline, name), out))
    command_line()


if __name__ == "__main__":
    main()
