"""What `--quiet` holds back, and what `--verbose` adds."""

import logging
import os
import platform
import sys
import tempfile
import time
import traceback
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout, suppress
from logging.handlers import BufferingHandler
from typing import TYPE_CHECKING

import typer

from pipeline.cli.terminal import logging_to, show, showing_log_and_progress
from pipeline.core.errors import InputError
from pipeline.core.progress import on_progress

if TYPE_CHECKING:
    from pipeline.storage.records import Problem

logger = logging.getLogger(__name__)

_STANDARD_OUTPUT, _STANDARD_ERROR = 1, 2
_STATES = ("failed", "partial")
_LIBRARIES = ("untrimmed", "torch", "av", "numpy")


class FailedVideos(typer.Exit):
    """Ends a command, with status 1, that has done all but these failed or partial videos."""

    def __init__(self, problems: Mapping[str, "Problem"]) -> None:
        super().__init__(1)
        self.problems = problems


@contextmanager
def quietly() -> Iterator[None]:
    """Hold back all of standard error, and show the warnings in it only if the block fails.

    That includes what libraries in C and the processes that are started meanwhile write there.
    """
    warnings = BufferingHandler(sys.maxsize)  # in memory, since the failure may be a full disk
    with tempfile.TemporaryFile("a+", encoding="utf-8", errors="backslashreplace") as others:
        try:
            with (
                logging_to(warnings, logging.WARNING),
                on_progress(None),
                _diverting(_STANDARD_ERROR, others.fileno()),
            ):
                yield
        except BaseException as failure:
            others.seek(0)
            for line in others:
                show(line.rstrip("\n"))
            messages = [record.getMessage() for record in warnings.buffer]
            if isinstance(failure, FailedVideos):
                messages += _untold(failure.problems, messages)
            for message in messages:
                show(message)
            raise


def _untold(problems: Mapping[str, "Problem"], messages: Iterable[str]) -> list[str]:
    """Describe the problems that no message has, such as those that an earlier import met."""
    told = {message.partition(f": {state}: ")[2] for message in messages for state in _STATES}
    return [
        f"{video}: {problem.state}: {problem.reason}"
        for video, problem in problems.items()
        if problem.reason not in told
    ]


@contextmanager
def without_stray_output() -> Iterator[None]:
    """Send what is written to standard output to standard error, which `quietly` holds back."""
    with _diverting(_STANDARD_OUTPUT, _STANDARD_ERROR):
        yield


@contextmanager
def _diverting(descriptor: int, destination: int) -> Iterator[None]:
    """Send a standard stream elsewhere, for Python, for libraries in C and for child processes."""
    is_output = descriptor == _STANDARD_OUTPUT
    stream = sys.stdout if is_output else sys.stderr
    stream.flush()
    with ExitStack() as stack:
        original = os.dup(descriptor)
        stack.callback(os.close, original)
        stack.callback(os.dup2, original, descriptor)
        os.dup2(destination, descriptor)
        # A library may keep the stream that it finds, so this one is never closed.
        standing_in = open(descriptor, "w", 1, "utf-8", "backslashreplace", closefd=False)  # noqa: SIM115
        stack.enter_context((redirect_stdout if is_output else redirect_stderr)(standing_in))
        try:
            yield
        finally:
            with suppress(OSError):
                standing_in.flush()
                stream.flush()


@contextmanager
def verbosely() -> Iterator[None]:
    """Show details, among them what a report of a fault needs: the versions and a traceback."""
    from importlib import metadata

    with showing_log_and_progress(verbose=True):
        versions = [f"Python {platform.python_version()}"]
        for library in _LIBRARIES:
            with suppress(metadata.PackageNotFoundError):
                versions.append(f"{library} {metadata.version(library)}")
        logger.debug(f"{', '.join(versions)}, on {platform.platform()} with {os.cpu_count()} cores")
        start = time.monotonic()
        try:
            yield
        except (InputError, OSError):
            for line in traceback.format_exc().splitlines()[:-1]:
                logger.debug(line)
            raise
        finally:
            logger.debug(f"The command took {time.monotonic() - start:.1f} s")
