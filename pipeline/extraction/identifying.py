"""Hashes a batch's videos beside its work, so that a video waits for no digest but its own."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from queue import SimpleQueue
from typing import NamedTuple, Self

from joblib import cpu_count

from pipeline.core.progress import each_video
from pipeline.extraction.scheduling.identities import IdentityFile
from pipeline.extraction.scheduling.protocol import CORES_PER_WORKER
from pipeline.storage.digests import Digests
from pipeline.videos.files import MOST_READING_THREADS, VideoFile, identify_video

Admit = Callable[[VideoFile, Callable[[], None]], bool]


class Identified(NamedTuple):
    """An identified video has its digest, or else the reason why it cannot be read."""

    source: VideoFile
    needs_work: bool


class Identification:
    """An identification hashes videos in other threads, during a `with` block.

    Args:
        videos: The videos that have no digest, in the order in which they are needed.
        digests: The workspace's memory of files, which learns the new digests.
        identities: Where the workers wait for some of those digests.
        admit: Makes a hashed video ready, and says whether it needs work. Its second argument
            raises once the block has been left.

    Attributes:
        found: What has been found so far, by name. It may grow at any moment.
    """

    def __init__(
        self, videos: Sequence[VideoFile], digests: Digests, identities: IdentityFile, admit: Admit
    ) -> None:
        self.found: dict[str, Identified] = {}
        self._waiting = deque(videos)
        self._count = self._untaken_count = len(videos)
        self._digests = digests
        self._identities = identities
        self._admit = admit
        self._outcomes: SimpleQueue[Identified | BaseException] = SimpleQueue()
        self._error: BaseException | None = None
        self._is_stopped = False
        self._seconds_by_thread: dict[int, float] = {}
        self._threads = ThreadPoolExecutor(MOST_READING_THREADS, thread_name_prefix="hash")

    def __enter__(self) -> Self:
        # One thread hashes far more than a worker extracts, and more would only delay the first.
        self._add_threads(max(cpu_count() // CORES_PER_WORKER, 1))
        return self

    def __exit__(self, error_type: type[BaseException] | None, *details: object) -> None:
        error, self._is_stopped = self._error, True
        self._threads.shutdown(cancel_futures=True)
        if error and (error_type is None or issubclass(error_type, Exception)):
            raise error  # which is also why a worker may have stopped

    @property
    def is_complete(self) -> bool:
        """Whether every video has been identified."""
        return len(self.found) == self._count

    def processor_seconds(self) -> float:
        """Return the processor time that the hashing has taken so far."""
        return sum(self._seconds_by_thread.copy().values())

    def take_new(self) -> Iterator[Identified]:
        """Yield the videos that have been identified since the last call, without waiting."""
        while not self._outcomes.empty():
            yield self._take()

    def take_rest(self) -> Iterator[Identified]:
        """Hash the remaining videos on all cores, and yield each as it is identified."""
        if count := self._untaken_count:
            self._add_threads(cpu_count() - 1)
            yield from each_video("Identifying", (self._take() for _ in range(count)), count)

    def _take(self) -> Identified:
        outcome = self._outcomes.get()
        if isinstance(outcome, BaseException):
            raise outcome
        self._untaken_count -= 1
        return outcome

    def _add_threads(self, count: int) -> None:
        for _ in range(min(count, len(self._waiting))):
            self._threads.submit(self._identify_until_none_is_left)

    def _identify_until_none_is_left(self) -> None:
        try:
            while video := self._next_video():
                self._identify(video)
        except BaseException as error:
            self._error = self._error or error
            self._outcomes.put(error)
            self._identities.withdraw()  # or else the workers would wait for ever

    def _next_video(self) -> VideoFile | None:
        self._check()
        try:
            return self._waiting.popleft()
        except IndexError:
            return None

    def _identify(self, video: VideoFile) -> None:
        source = identify_video(video, self._digests, self._check)
        identified = Identified(source, self._admit(source, self._check))
        self.found[source.name] = identified
        self._outcomes.put(identified)
        if source.name in self._identities.place_by_name:
            self._identities.write(source.name, source.sha256 if identified.needs_work else None)

    def _check(self) -> None:
        """Note this thread's processor time, and raise if the block has been left."""
        self._seconds_by_thread[threading.get_ident()] = time.thread_time()
        if self._is_stopped:
            raise CancelledError
