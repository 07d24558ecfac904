"""Runs long work in another process, so that the server stays quick and the work can be stopped.

The work is pickled to that process's standard input. It answers with lines of JSON: its progress,
its log, and at last its result or its error.
"""

import json
import logging
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from typing import Any, TextIO

from pipeline.core.errors import InputError, with_remedy
from pipeline.core.garbage import skip_needless_collections
from pipeline.core.namespaces import python_command
from pipeline.core.progress import ProgressUpdate, on_progress

logger = logging.getLogger(__name__)

_NICENESS = 5
_SECONDS_BETWEEN_UPDATES = 0.2
_STOPPING_SECONDS = 10


class Job:
    """A job is work that goes on in the background, from the moment at which it is made.

    Args:
        title: What it does, such as "Retraining".
        work: A function that can be pickled, and that returns text.
        on_result: Is given that text, in another thread, if the work succeeds.

    Attributes:
        progress: The latest update of its innermost stage.
        error: Why it has failed, in one line.
    """

    def __init__(
        self, title: str, work: Callable[[], str], on_result: Callable[[str], None]
    ) -> None:
        self.title = title
        self.progress = ProgressUpdate("Starting", 0, 0, "", None)
        self.error: str | None = None
        self._is_cancelled = False
        self._process = subprocess.Popen(
            python_command(__name__, "work_for_parent"),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,  # Ctrl-C reaches the server alone, which stops its job.
        )
        self._thread = threading.Thread(
            target=self._follow, args=(work, on_result), name="job", daemon=True
        )
        self._thread.start()

    @property
    def is_running(self) -> bool:
        """Whether the work, or the use of its result, is still under way."""
        return self._thread.is_alive()

    def cancel(self) -> None:
        """Stop the work, and wait until it has. As after Ctrl-C, what it has computed is kept."""
        self._is_cancelled = True
        self._process.terminate()
        self._thread.join(_STOPPING_SECONDS)
        self._process.kill()
        self._thread.join()

    def _follow(self, work: Callable[[], str], on_result: Callable[[str], None]) -> None:
        last = self._exchange(work)
        if "result" in last:
            try:
                on_result(last["result"])
            except InputError as error:
                self.error = str(error)
            except OSError as error:
                self.error = with_remedy(error)
        elif not self._is_cancelled:
            status = self._process.returncode
            self.error = last.get("error", f"it ended with the status {status}; see the terminal")
        if self.error:
            logger.warning(f"{self.title} failed: {self.error}")

    def _exchange(self, work: Callable[[], str]) -> dict[str, Any]:
        """Send the work, and follow it to its end. Return its last message, if it has sent one."""
        assert self._process.stdin
        assert self._process.stdout
        last: dict[str, Any] = {}
        with suppress(BrokenPipeError), self._process:
            pickle.dump(work, self._process.stdin)
            self._process.stdin.flush()
            for line in self._process.stdout:
                message = json.loads(line) if line.endswith(b"\n") else {}
                if "progress" in message:
                    self.progress = ProgressUpdate(**message["progress"])
                elif "log" in message:
                    logger.log(message["level"], message["log"])
                else:
                    last = message
        return last


class _Parent(logging.Handler):
    """Sends a job's messages, its log among them, to the process that started it."""

    def __init__(self, pipe: TextIO) -> None:
        super().__init__()
        self._pipe = pipe
        self._sending = threading.Lock()
        self._last_update_seconds = 0.0

    def send(self, **message: object) -> None:
        with self._sending, suppress(BrokenPipeError):
            self._pipe.write(json.dumps(message) + "\n")
            self._pipe.flush()

    def emit(self, record: logging.LogRecord) -> None:
        self.send(log=record.getMessage(), level=record.levelno)

    def send_progress(self, update: ProgressUpdate) -> None:
        now = time.monotonic()
        if update.ended or now - self._last_update_seconds > _SECONDS_BETWEEN_UPDATES:
            self._last_update_seconds = now
            self.send(progress=asdict(update))


def work_for_parent() -> None:
    """Be a job's process. It ends with its parent, even if that is killed."""
    skip_needless_collections()
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    if hasattr(os, "nice"):
        os.nice(_NICENESS)
    parent = _Parent(os.fdopen(os.dup(sys.stdout.fileno()), "w"))
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # so that a library's print is no message
    library_logger = logging.getLogger("pipeline")
    library_logger.addHandler(parent)
    library_logger.setLevel(logging.INFO)
    work = pickle.load(sys.stdin.buffer)

    def stop_with_parent() -> None:
        os.read(sys.stdin.fileno(), 1)
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=stop_with_parent, daemon=True).start()
    try:
        with on_progress(parent.send_progress):
            parent.send(result=work())
    except InputError as error:
        parent.send(error=str(error))
    except OSError as error:
        parent.send(error=with_remedy(error))
