"""Overlaps reading, computing and writing, for several videos at once, in bounded memory.

video 1: read --.                 .--> write      Each reader has two threads.
video 2: read --+--> compute -----+--> write      All computing is in the caller's thread,
video 3: read --'                 '--> write      which alone drives the device and gets Ctrl-C.
"""

import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, ThreadPoolExecutor, wait
from functools import partial
from queue import SimpleQueue
from typing import Any, Self, TypeVar

T = TypeVar("T")


class _Calls:
    """These are the calls that the computing thread makes in order, and its time without any."""

    def __init__(self) -> None:
        self._queue: SimpleQueue[Callable[[], object]] = SimpleQueue()
        # The seconds of all the waits that are over, and the start of one that is not.
        self._waits: tuple[float, float | None] = 0.0, None

    @property
    def idle_seconds(self) -> float:
        earlier_seconds, since = self._waits
        return earlier_seconds + (0 if since is None else time.monotonic() - since)

    def put(self, call: Callable[[], object]) -> None:
        self._queue.put(call)

    def make_next(self) -> None:
        self._waits = self.idle_seconds, time.monotonic()
        call = self._queue.get()
        self._waits = self.idle_seconds, None
        call()


class Prefetcher:
    """A prefetcher lets one reader run ahead of its computing and writing.

    The reader submits a video's chunks inside a `with` block. Leaving it waits for their writes.
    """

    def __init__(self, calls: _Calls, stop: Future[Any], max_unwritten: int) -> None:
        self._calls = calls
        self._stop = stop
        self._max_unwritten = max_unwritten

    def __enter__(self) -> Self:
        self._writer = ThreadPoolExecutor(1, thread_name_prefix="write")
        self._writes: deque[Future[None]] = deque()
        return self

    def __exit__(self, error_type: type[BaseException] | None, *details: object) -> None:
        self._writer.shutdown()
        while error_type is None and self._writes:
            self._writes.popleft().result()

    def submit(self, compute: Callable[[], T], write: Callable[[T], None]) -> None:
        """Queue one chunk, after waiting until few enough of this video's are unwritten.

        Args:
            compute: Is called in the computing thread.
            write: Is called with the result in this video's writing thread, in the chunks' order.
        """
        result: Future[T] = Future()

        def write_when_computed() -> None:
            wait([result, self._stop], return_when=FIRST_COMPLETED)
            if not result.done():
                raise CancelledError
            write(result.result())  # also after a stop, so that what was computed is kept

        if len(self._writes) >= self._max_unwritten:
            self._writes.popleft().result()
        self._calls.put(lambda: result.set_result(compute()))
        self._writes.append(self._writer.submit(write_when_computed))

    def call_soon(self, call: Callable[[], object]) -> None:
        """Have the computing thread make a call, after what has been submitted so far."""
        self._calls.put(call)

    def pause(self, seconds: float, until: Future[Any]) -> float:
        """Wait, unless `until` is done sooner, and return the share that computing stood idle."""
        idle_before_seconds = self._calls.idle_seconds
        wait([until, self._stop], seconds, return_when=FIRST_COMPLETED)
        self.raise_if_stopped()
        return (self._calls.idle_seconds - idle_before_seconds) / seconds

    def raise_if_stopped(self) -> None:
        """Raise `CancelledError` once an error elsewhere, or Ctrl-C, has stopped the work."""
        if self._stop.done():
            raise CancelledError


def run_overlapped(
    videos: Sequence[T],
    read: Callable[[T, Prefetcher], object],
    on_finished: Callable[[T, Future[Any]], None],
    concurrency: int,
    max_unwritten: int = 2,
    prepare: Callable[[], object] = lambda: None,
) -> None:
    """Read videos in other threads, and compute the chunks that they submit in this one.

    An error in this thread, from a computation, from `on_finished` or from Ctrl-C, stops every
    reader and is raised.

    Args:
        videos: What to read, in this order.
        read: Reads one video, and submits its chunks to the prefetcher.
        on_finished: Is called in this thread, with a future of what `read` returned or raised.
        concurrency: How many videos are read at once.
        max_unwritten: How many chunks of a video may be submitted, but not yet written.
        prepare: Is called in this thread before anything else, while the readers begin.
    """
    calls = _Calls()
    stop: Future[None] = Future()
    unfinished = len(videos)

    def read_with_prefetcher(video: T) -> object:
        return read(video, Prefetcher(calls, stop, max_unwritten))

    def finish(video: T, outcome: Future[Any]) -> None:
        nonlocal unfinished
        unfinished -= 1
        on_finished(video, outcome)

    def queue_finish(video: T, outcome: Future[Any]) -> None:
        calls.put(partial(finish, video, outcome))

    readers = ThreadPoolExecutor(concurrency, thread_name_prefix="read")
    try:
        for video in videos:
            outcome = readers.submit(read_with_prefetcher, video)
            outcome.add_done_callback(partial(queue_finish, video))
        prepare()
        while unfinished:
            calls.make_next()
    finally:
        stop.set_result(None)
        readers.shutdown(cancel_futures=True)
