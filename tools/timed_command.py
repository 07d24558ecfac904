"""Runs a `pipeline` command, and notes what its Python function takes apart from imports.

python -m tools.timed_command FILE COMMAND...

FILE gets those seconds, as JSON.
"""

import builtins
import functools
import json
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pipeline
from pipeline.cli.main import main as command_line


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


def main() -> None:
    """Run the command that follows FILE."""
    out = Path(sys.argv.pop(1))
    name = "import_" if sys.argv[1] == "import" else sys.argv[1]
    if name in dir(pipeline):
        setattr(pipeline, name, _timed(getattr(pipeline, name), out))
    command_line()


if __name__ == "__main__":
    main()
