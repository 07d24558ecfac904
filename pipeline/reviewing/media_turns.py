"""Runs the server's decoding in threads, a few jobs at a time and the most urgent first."""

import asyncio
import itertools
import threading
from collections.abc import AsyncIterator, Callable
from concurrent.futures import CancelledError, Future
from contextlib import asynccontextmanager, suppress
from enum import IntEnum
from typing import TypeVar

from extractors.video.interface import StopCheck

T = TypeVar("T")

_MOST_JOBS = 2  # but one for the screen and one hint may start beside any others


class Urgency(IntEnum):
    """This says what a job is for. A lower one goes first."""

    SCREEN = 0
    HINT = 1
    POSTER = 2
    THUMBNAILS = 3


class Turns:
    """This lets jobs take turns. Use it from one event loop.

    There is always room for what is on screen. Any other job waits for that, and for its own kind.
    """

    def __init__(self) -> None:
        self._running: list[Urgency] = []
        self._waiting: dict[tuple[Urgency, int], asyncio.Event] = {}  # by urgency and arrival
        self._arrivals = itertools.count()

    async def run(self, urgency: Urgency, job: Callable[[StopCheck], T]) -> T:
        """Run a job in a thread in its turn. If this is cancelled, the job's check raises."""
        is_cancelled, outcome = threading.Event(), Future[T]()

        def check() -> None:
            if is_cancelled.is_set():
                raise CancelledError

        def work() -> None:
            try:
                outcome.set_result(job(check))
            except BaseException as error:
                outcome.set_exception(error)

        async with self._turn(urgency):
            outcome.set_running_or_notify_cancel()
            # A job that is stuck on a dead disk must not keep the command from ending.
            threading.Thread(target=work, name="media", daemon=True).start()
            try:
                return await asyncio.wrap_future(outcome)
            except asyncio.CancelledError:
                # The turn lasts until the job has stopped, and so until its decoder is free again.
                is_cancelled.set()
                with suppress(Exception, asyncio.CancelledError):
                    await asyncio.wait_for(asyncio.wrap_future(outcome), timeout=1)
                raise

    @asynccontextmanager
    async def _turn(self, urgency: Urgency) -> AsyncIterator[None]:
        place, has_begun = (urgency, next(self._arrivals)), asyncio.Event()
        self._waiting[place] = has_begun
        try:
            self._begin_turns()
            await has_begun.wait()
            yield
        finally:
            if has_begun.is_set():
                self._running.remove(urgency)
            else:
                del self._waiting[place]
            self._begin_turns()

    def _begin_turns(self) -> None:
        for place in sorted(self._waiting):
            if self._has_room_for(place[0]):
                self._running.append(place[0])
                self._waiting.pop(place).set()

    def _has_room_for(self, urgency: Urgency) -> bool:
        if urgency is Urgency.SCREEN:
            return urgency not in self._running or len(self._running) < _MOST_JOBS
        is_free = Urgency.SCREEN not in self._running and urgency not in self._running
        return is_free and (urgency is Urgency.HINT or len(self._running) < _MOST_JOBS)
