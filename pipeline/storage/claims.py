"""Says who is working on what, without the locks that network file systems refuse.

A claim is a file that only one process can create, and that its owner keeps touching. Claims only
save work: two writers of one entry would write the same values, and each would rename a whole file.
"""

import itertools
import logging
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from pipeline.storage.files import is_gone, this_owner

logger = logging.getLogger(__name__)

STALE_SECONDS = 60.0
_TOUCH_SECONDS = 5.0
_RETRY_SECONDS = 0.5


class BusyError(Exception):
    """Another process has the claim."""


class Claims:
    """A workspace's folder of claims."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def held(self) -> set[str]:
        """Return the names of the claims whose owners are still at work."""
        return {path.stem for path in self._folder.glob("[!.]*") if self._is_live(path)}

    @contextmanager
    def holding(self, name: str) -> Iterator[None]:
        """Hold a claim for the length of a block.

        Raises:
            BusyError: Another process holds it.
        """
        taken, released = self._take(name), threading.Event()

        def touch() -> None:
            while not released.wait(_TOUCH_SECONDS):
                with suppress(OSError):
                    os.utime(taken[-1])

        try:
            threading.Thread(target=touch, name="claim", daemon=True).start()
            yield
        finally:
            released.set()
            for path in reversed(taken):
                path.unlink(missing_ok=True)

    @contextmanager
    def awaiting(
        self, name: str, what: str, quietly: bool = False, check: Callable[[], None] = lambda: None
    ) -> Iterator[None]:
        """Hold a claim for the length of a block, after waiting until it is free.

        Args:
            name: The claim's name.
            what: What the claim stands for, as the message about waiting puts it.
            quietly: Whether to wait without a message.
            check: Is called between tries, and may raise to give up.
        """
        with ExitStack() as stack:
            for attempt in itertools.count():
                with suppress(BusyError):
                    stack.enter_context(self.holding(name))
                    break
                check()
                if not (attempt or quietly):
                    logger.info(f"Waiting for another command that is working on {what}")
                time.sleep(_RETRY_SECONDS)
            yield

    def _take(self, name: str) -> list[Path]:
        """Create the claim's file, and return its path after those of any abandoned ones.

        An abandoned file stays, and the next number is taken. If it were removed first, two
        processes could each remove it and both believe that they hold the claim.
        """
        self._folder.mkdir(parents=True, exist_ok=True)
        paths: list[Path] = []
        while True:
            path = self._folder / f"{name}.{len(paths)}"
            paths.append(path)
            try:
                with path.open("x") as file:
                    file.write(this_owner())
                return paths
            except FileExistsError:
                if self._is_live(path) or not path.exists():
                    raise BusyError from None
            except OSError:
                path.unlink(missing_ok=True)
                raise

    def _is_live(self, path: Path) -> bool:
        try:
            if is_gone(path.read_text(errors="replace")):
                return False
            clock = self._folder / ".clock"  # the file server's, as machines' clocks differ
            clock.touch()
            return clock.stat().st_mtime - path.stat().st_mtime < STALE_SECONDS
        except FileNotFoundError:
            return False
