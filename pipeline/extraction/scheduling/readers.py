"""Decides what each of a worker's reading threads does next, and holds the claims for it.

A reader takes the next video that nobody has claimed. When none is left, and the thread that
computes has time to spare, it joins in on a video that is under way, with a section of its own.
"""

import math
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, InvalidStateError
from contextlib import ExitStack, contextmanager, suppress
from functools import partial

from extractors.video.interface import VideoError
from pipeline.extraction.engine import Engine
from pipeline.extraction.overlap import Prefetcher, run_overlapped
from pipeline.extraction.scheduling.protocol import (
    Advanced,
    Event,
    Job,
    Send,
    Settled,
    TakenBack,
    Waiting,
)
from pipeline.extraction.sections import Ending, Section, SplitVideo
from pipeline.storage.claims import BusyError
from pipeline.storage.features import DamagedCacheError
from pipeline.storage.records import Problem
from pipeline.videos.files import VideoFile
from pipeline.videos.reader import DecoderDiedError

_TRIES = 2  # at a video whose decoder dies, or one of whose stored chunks turns out damaged
_PAUSE_SECONDS = 1.0  # of a reader that has found nothing to do
_LEAST_IDLE_SHARE = 0.1  # of that pause, in which computing stood idle, for a reader to join in
# Chunks vanish if another process took this one for dead, and finished the video.
_FAULTS = (VideoError, DamagedCacheError, FileNotFoundError)


class _Cooldowns:
    """These keep a worker's idle readers from all looking at the same video in the same pause."""

    def __init__(self) -> None:
        self._end_time_by_video: dict[str, float] = {}

    def start(self, video: str) -> None:
        self._end_time_by_video[video] = time.monotonic() + _PAUSE_SECONDS

    def end(self, video: str) -> None:
        self._end_time_by_video.pop(video, None)

    def is_over(self, video: str) -> bool:
        return time.monotonic() >= self._end_time_by_video.get(video, 0)


class Readers:
    """These are a worker's reading threads, which work through a job together.

    Args:
        engine: What extracts the sections.
        job: The videos.
        send: Hears of the progress, always in the thread that calls `run`.
    """

    def __init__(self, engine: Engine, job: Job, send: Send) -> None:
        self._engine = engine
        self._workspace = engine.workspace
        self._job = job
        self._send = send
        self._untried = deque(job.sources)
        self._unsettled = {source.name for source in job.sources}
        self._all_settled: Future[None] = Future()
        self._under_way: dict[str, VideoFile] = {}  # the unsettled videos that have their digests
        self._claims_held: list[str] = []
        self._has_been_refused = False  # a claim that another process holds
        self._lead_cooldowns, self._join_cooldowns = _Cooldowns(), _Cooldowns()
        self._choosing_section = threading.Lock()
        self._steady_time = math.inf  # a pause after the first chunk was computed
        self._failed_tries = Counter[tuple[str, bool]]()  # by video, and whether after a guess

    def run(self, concurrency: int, prepare: Callable[[], object] = lambda: None) -> None:
        """Compute in this thread until every video is done or has failed, here or elsewhere.

        Args:
            concurrency: The number of readers.
            prepare: Is called before the first chunk is computed, while the readers begin.
        """
        run_overlapped(
            range(concurrency),
            lambda _, prefetcher: self._work(prefetcher),
            lambda _, outcome: outcome.result(),
            concurrency,
            max_unwritten=1,  # which is all that a kill may cost a section
            prepare=prepare,
        )

    def _work(self, prefetcher: Prefetcher) -> None:
        while source := self._take_untried():
            if identified := self._job.identified(source, prefetcher.raise_if_stopped):
                self._lead_cooldowns.start(source.name)
                self._under_way[source.name] = identified
                self._lead(identified, prefetcher)
            else:
                self._settle(source, prefetcher)
        while self._unsettled:
            sources = list(self._under_way.values())
            due = (source for source in sources if self._lead_cooldowns.is_over(source.name))
            if not sum(self._lead(source, prefetcher) for source in due):
                self._pause_and_join_in(prefetcher)

    def _pause_and_join_in(self, prefetcher: Prefetcher) -> None:
        """Pause and then, if computing has stood idle meanwhile, read a section of some video."""
        idle_share = prefetcher.pause(_PAUSE_SECONDS, until=self._all_settled)
        # The wait for the very first chunk says nothing of how well decoding keeps up.
        is_starting = self._claims_held and time.monotonic() < self._steady_time
        if is_starting or idle_share < _LEAST_IDLE_SHARE:
            return
        sources = list(self._under_way.values())
        has_joined = any(self._join_in(source, idle_share, prefetcher) for source in sources)
        if self._has_been_refused and self._under_way and not (has_joined or self._claims_held):
            self._tell(Waiting(), prefetcher)

    def _take_untried(self) -> VideoFile | None:
        try:
            return self._untried.popleft()
        except IndexError:
            return None

    def _lead(self, source: VideoFile, prefetcher: Prefetcher) -> bool:
        """Take a video as far as it can go now, and return False if that means waiting for others.

        The holder of the video's claim reads its first section, confirms the others and joins them.
        """
        prefetcher.raise_if_stopped()
        if source.name not in self._unsettled:
            return False
        self._lead_cooldowns.start(source.name)
        assert source.sha256 is not None
        try:
            with self._holding(source.sha256[:32]):
                try:
                    self._complete(source, prefetcher)
                except _FAULTS as error:
                    if self._deserves_another_try(source, error, after_guess=False):
                        self._lead_cooldowns.end(source.name)
                        return True
                    problem = Problem(state="failed", reason=str(error), job=self._job.id)
                    self._workspace.set_problem(source.sha256, problem)
                self._settle(source, prefetcher)
        except BusyError:
            return False
        return True

    def _complete(self, source: VideoFile, prefetcher: Prefetcher) -> None:
        """Extend the first section to the video's end, and write the video's files.

        Raises:
            BusyError: If it has reached a section that someone is still reading.
        """
        video, ending = self._unfinished(source), None
        if video is None:
            return
        handled_rows = set()
        while ending is None:
            section = video.section_to_confirm()
            if section is None:
                ending = self._read(source, video, video.first_section, prefetcher)
                continue
            if section.first_row in handled_rows:  # and still there, so someone is writing to it
                raise BusyError
            handled_rows.add(section.first_row)
            if video.is_wrong(section):
                for rows in video.stored_chunks(video.guessed_sections()):
                    self._tell(TakenBack(source.name, rows.start), prefetcher)
                video.drop_guessed_sections()
                continue
            with self._holding(video.claim_name(section)):
                if not video.is_wrong(section):  # it may have made its guess only just now
                    ending = video.adopt(section)
        self._engine.join(video, ending)

    def _join_in(self, source: VideoFile, idle_share: float, prefetcher: Prefetcher) -> bool:
        """Read a section that was abandoned, or else a new one, and tell whether there was any."""
        with ExitStack() as claim:
            with self._choosing_section:
                if not self._join_cooldowns.is_over(source.name):
                    return False
                video = self._unfinished(source)
                section = self._claim_a_section(source, video, idle_share, claim) if video else None
                if video is None or section is None:
                    self._join_cooldowns.start(source.name)
                    return False
            self._read_guessed(source, video, section, prefetcher)
        self._lead_cooldowns.end(source.name)  # The section can now be confirmed.
        return True

    def _claim_a_section(
        self, source: VideoFile, video: SplitVideo, idle_share: float, claim: ExitStack
    ) -> Section | None:
        """Return an unfinished section, if there is one, and leave its claim held by `claim`."""
        while not video.folders.is_closed:
            for section in video.unfinished_sections():
                with suppress(BusyError):
                    claim.enter_context(self._holding(video.claim_name(section)))
                    if section.name in (other.name for other in video.unfinished_sections()):
                        return section
                    claim.close()  # Its last holder has just finished it.
            if not video.begin_section(self._job.seconds_by_name.get(source.name, 0), idle_share):
                break
        return None

    def _read_guessed(
        self, source: VideoFile, video: SplitVideo, section: Section, prefetcher: Prefetcher
    ) -> None:
        """Read a guessed section. A fault fails no video, since the guess may be its cause."""
        try:
            if self._unfinished(source):
                self._read(source, video, section, prefetcher)
        except _FAULTS as error:
            if not self._deserves_another_try(source, error, after_guess=True):
                video.folders.close()
        finally:
            if video.guess(section) is None:
                video.folders.drop(section.first_row)

    def _read(
        self, source: VideoFile, video: SplitVideo, section: Section, prefetcher: Prefetcher
    ) -> Ending | None:
        def on_advance(first_row: int, seconds: float) -> None:
            self._steady_time = min(self._steady_time, time.monotonic() + _PAUSE_SECONDS)
            self._send(Advanced(source.name, seconds, first_row))

        def ends_before(row: int) -> bool:
            is_in_vain = bool(section.name) and source.name not in self._unsettled
            return is_in_vain or video.ends_before(section, row)

        return self._engine.extract(source, video, section, prefetcher, on_advance, ends_before)

    def _unfinished(self, source: VideoFile) -> SplitVideo | None:
        """Return a video's unfinished streams, or None if it is done or this job has given up."""
        workspace, sha256 = self._workspace, source.sha256
        assert sha256 is not None
        lacking = [recipe for recipe in self._job.recipes if not workspace.has(sha256, [recipe])]
        if not lacking or self._job.has_failed_at(workspace, sha256):
            return None
        return SplitVideo(workspace, sha256, lacking)

    @contextmanager
    def _holding(self, claim_name: str) -> Iterator[None]:
        """Hold a claim during a block, or raise `BusyError` if someone else does."""
        if claim_name in self._claims_held:  # which spares the disk a question
            raise BusyError
        with ExitStack() as stack:
            try:
                stack.enter_context(self._workspace.claims.holding(claim_name))
            except BusyError:
                self._has_been_refused = True
                raise
            self._claims_held.append(claim_name)
            stack.callback(self._claims_held.remove, claim_name)
            yield

    def _deserves_another_try(self, source: VideoFile, error: Exception, after_guess: bool) -> bool:
        may_pass = isinstance(error, DecoderDiedError) or not isinstance(error, VideoError)
        self._failed_tries[source.name, after_guess] += 1
        return may_pass and self._failed_tries[source.name, after_guess] < _TRIES

    def _settle(self, source: VideoFile, prefetcher: Prefetcher) -> None:
        self._under_way.pop(source.name, None)
        self._tell(Settled(source.name), prefetcher)
        self._unsettled.discard(source.name)
        if not self._unsettled:
            with suppress(InvalidStateError):  # another reader has said so already
                self._all_settled.set_result(None)

    def _tell(self, event: Event, prefetcher: Prefetcher) -> None:
        prefetcher.call_soon(partial(self._send, event))
