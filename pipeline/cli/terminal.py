"""Shows the library's log and progress on standard error."""

import logging
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich import progress
from rich.console import Console

from pipeline.core.progress import ProgressCallback, ProgressUpdate, on_progress
from pipeline.core.wording import clock, printable

_SECONDS_BETWEEN_LINES = 20  # of progress, where there is no terminal to draw a bar on

logger = logging.getLogger(__name__)

_console = Console(stderr=True, markup=False, emoji=False, highlight=False)


def show(message: str) -> None:
    """Print one line on standard error, above any progress bar."""
    _console.print(printable(message), soft_wrap=True)


class _LogHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        show(self.format(record))


def _state(update: ProgressUpdate) -> str:
    if update.seconds_left is None:
        return update.description
    return f"{update.description}, {clock(update.seconds_left)} left"


class _ProgressBars:
    """Draws a bar for each stage while it lasts."""

    def __init__(self) -> None:
        self._task_by_stage: dict[str, progress.TaskID] = {}
        self.display = progress.Progress(
            progress.TextColumn("{task.fields[stage]}"),
            progress.BarColumn(),
            progress.TextColumn("{task.description}", markup=False),
            console=_console,
            transient=True,
        )

    def __call__(self, update: ProgressUpdate) -> None:
        if update.stage not in self._task_by_stage:
            self._task_by_stage[update.stage] = self.display.add_task("", stage=update.stage)
            self.display.start()
        task = self._task_by_stage[update.stage]
        self.display.update(
            task, completed=update.done, total=update.total, description=_state(update)
        )
        if update.ended:
            self.display.remove_task(self._task_by_stage.pop(update.stage))
            if not self._task_by_stage:
                self.display.stop()


class _ProgressLines:
    """Logs a line now and then during a long stage, for a log file."""

    def __init__(self) -> None:
        self._last_line_by_stage: dict[str, float] = {}

    def __call__(self, update: ProgressUpdate) -> None:
        now = time.monotonic()
        last_line = self._last_line_by_stage.setdefault(update.stage, now)
        if update.ended:
            del self._last_line_by_stage[update.stage]
        elif now - last_line > _SECONDS_BETWEEN_LINES:
            self._last_line_by_stage[update.stage] = now
            logger.info(f"{update.stage}: {_state(update)}")


class _StageTimes:
    """Passes progress on, and logs how long each stage took."""

    def __init__(self, show_progress: ProgressCallback) -> None:
        self._show_progress = show_progress
        self._start_by_stage: dict[str, float] = {}

    def __call__(self, update: ProgressUpdate) -> None:
        self._show_progress(update)
        start = self._start_by_stage.setdefault(update.stage, time.monotonic())
        if update.ended:
            del self._start_by_stage[update.stage]
            seconds = time.monotonic() - start
            logger.debug(f"{update.stage} took {seconds:.1f} s: {update.description}")


@contextmanager
def logging_to(handler: logging.Handler, level: int) -> Iterator[None]:
    """Send the library's log to this handler alone, inside this `with` block."""
    library = logging.getLogger("pipeline")
    before = library.handlers, library.level, library.propagate
    library.handlers, library.propagate = [handler], False
    library.setLevel(level)
    try:
        yield
    finally:
        library.handlers, level, library.propagate = before
        library.setLevel(level)


@contextmanager
def showing_log_and_progress(*, verbose: bool = False) -> Iterator[None]:
    """Show the messages and the progress of the work that is done inside this `with` block.

    With `verbose`, details are shown too, and each line has the time of day.
    """
    handler, bars = _LogHandler(), _ProgressBars()
    if verbose:
        handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%H:%M:%S"))
    # FORCE_COLOR makes Rich take a log file for a terminal.
    has_bars = sys.stderr.isatty() and _console.is_interactive
    try:
        with (
            logging_to(handler, logging.DEBUG if verbose else logging.INFO),
            on_progress(_StageTimes(bars if has_bars else _ProgressLines())),
        ):
            yield
    finally:
        if bars.display.live.is_started:  # an error has left a stage open
            bars.display.stop()
