"""Messages and progress, on standard error. Results go to standard output, from the CLI."""

import re
import statistics
import time
from collections.abc import Callable, Collection, Mapping
from datetime import timedelta
from itertools import islice
from typing import Self

from rich import filesize, progress
from rich.console import Console

_CONSOLE = Console(stderr=True, markup=False, emoji=False, highlight=False)
_LOG_INTERVAL_SECONDS = 20
_NAMED = 5
_GUESSED_SECONDS = 60.0  # of a video, when no header states a length


def printable(text: str) -> str:
    """Spell out control characters, so that a file name cannot break a line or drive a terminal."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)


def say(message: str) -> None:
    _CONSOLE.print(printable(message), soft_wrap=True)


def clock(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))


def in_bytes(size: int) -> str:
    return filesize.decimal(size)


def counted(count: int, noun: str) -> str:
    plural = noun[:-1] + "ies" if noun.endswith("ry") else noun + ("es" if noun[-1] == "s" else "s")
    return f"{count:,} {noun if count == 1 else plural}"


def named(items: Collection[str]) -> str:
    """The first few."""
    return ", ".join([*islice(items, _NAMED), *(["..."] if len(items) > _NAMED else [])])


class Progress:
    """A bar on a terminal, and a line now and then in a log. Both end in the time left.

    `describe` words the state, given the work done per second.
    """

    def __init__(self, title: str, total: float, describe: Callable[[float], str]) -> None:
        self.total = total
        self.worked = 0.0  # by this run
        self.skipped = 0.0  # found done, so no measure of speed
        self._title = title
        self._describe = describe
        self._started = self._logged = time.monotonic()
        self._bar = progress.Progress(
            progress.TextColumn(title),
            progress.BarColumn(),
            progress.TextColumn("{task.description}", markup=False),
            console=_CONSOLE,
            transient=True,
            disable=not _CONSOLE.is_terminal,
        )
        self._task = self._bar.add_task("", total=total)

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *exception: object) -> None:
        if _CONSOLE.is_terminal:
            self._bar.stop()

    @property
    def elapsed_seconds(self) -> float:
        return max(time.monotonic() - self._started, 1e-6)

    def advance(self, worked: float = 0, skipped: float = 0) -> None:
        self.worked += worked
        self.skipped += skipped
        done, rate = self.worked + self.skipped, self.worked / self.elapsed_seconds
        state = self._describe(rate)
        if rate:
            state += f", {clock(max(self.total - done, 0) / rate)} left"
        self._bar.update(self._task, completed=done, total=self.total, description=state)
        if not _CONSOLE.is_terminal and time.monotonic() - self._logged > _LOG_INTERVAL_SECONDS:
            self._logged = time.monotonic()
            say(f"{self._title}: {state}")


class VideoProgress(Progress):
    """In seconds of video. Each counts at its stated length until its real one is known."""

    def __init__(self, title: str, stated_seconds: Mapping[str, float | None]) -> None:
        typical = statistics.median([*filter(None, stated_seconds.values())] or [_GUESSED_SECONDS])
        self._left_seconds = {name: seconds or typical for name, seconds in stated_seconds.items()}
        self._count = len(stated_seconds)
        super().__init__(title, sum(self._left_seconds.values()), self._state)

    @property
    def summary(self) -> str:
        took = self.elapsed_seconds
        return (
            f"{clock(self.worked)} of video in {clock(took)}, {self.worked / took:.1f}x real time"
        )

    def advance_video(self, name: str, worked: float, skipped: float = 0) -> None:
        self._left_seconds[name] -= worked + skipped
        self.advance(worked, skipped)

    def complete(self, name: str) -> None:
        self.advance_video(name, max(self._left_seconds[name], 0))

    def finish(self, name: str) -> None:
        self.total -= self._left_seconds.pop(name)
        self.advance()

    def _state(self, speed: float) -> str:
        return (
            f"{self._count - len(self._left_seconds)}/{self._count} videos, {speed:.1f}x real time"
        )
