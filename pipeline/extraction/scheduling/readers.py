"""Decides what each of a worker's reading threads does next, and holds the claims for it.

A reader takes the next video that nobody has claimed. When none is left, and the thread that
computes has time to spare, it joins in on a video that is under way, with a section of its own.
"""

from collections import Counter, deque
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import AbstractContextManager, suppress
from functools import partial

from extractors.video.interface import VideoError
from pipeline.extraction.engine import Engine
from pipeline.extraction.overlap import Prefetcher, run_overlapped
from pipeline.extraction.scheduling.protocol import Advanced, Event, Job, Send, Settled, Waiting
from pipeline.extraction.sections import Ending, Section, SplitVideo
from pipeline.storage.claims import BusyError
from pipeline.storage.features import DamagedCacheError
from pipeline.storage.files import remove_entry
from pipeline.storage.records import Problem
from pipeline.videos.files import VideoFile
from pipeline.videos.reader import DecoderDiedError

_TRIES = 2  # at a video whose decoder dies, or one of whose stored chunks turns out damaged
_PAUSE_SECONDS = 1.0  # of a reader that has found nothing to do
_LEAST_IDLE_SHARE = (
    0.1  # of that pause, in which computing stood idle, for it to join in on a video
)
# Chunks vanish if another process took this one for dead, and finished the video.
_FAULTS = (VideoError, DamagedCacheError, FileNotFoundError)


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
        self._unsettled = {source.name: source for source in job.sources}
        self._all_settled: Future[None] = Future()
        self._counted: set[str] = set()  # the videos whose stored chunks the command knows of
        self._being_read: list[Section] = []
        self._has_computed = False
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
            self._lead(source, prefetcher)
        while sources := list(self._unsettled.values()):
            if sum(self._lead(source, prefetcher) for source in sources):
                continue
            # The wait for the very first chunk says nothing of how well decoding keeps up.
            is_starting = bool(self._being_read) and not self._has_computed
            idle_share = prefetcher.pause(_PAUSE_SECONDS, until=self._all_settled)
            if is_starting or idle_share < _LEAST_IDLE_SHARE:
                continue
            has_joined = any(self._join_in(source, idle_share, prefetcher) for source in sources)
            if not has_joined and self._unsettled and not self._being_read:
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
        if identified := self._job.identified(source, prefetcher.raise_if_stopped):
            sha256 = identified.sha256
            assert sha256 is not None
            try:
                with self._workspace.claims.holding(sha256[:32]):
                    self._remove_leftover_parts(sha256)
                    try:
                        self._complete(identified, prefetcher)
                    except _FAULTS as error:
                        if self._deserves_another_try(source, error, after_guess=False):
                            return True
                        problem = Problem(state="failed", reason=str(error), job=self._job.id)
                        self._workspace.set_problem(sha256, problem)
            except BusyError:
                return False
        self._settle(source, prefetcher)
        return True

    def _complete(self, source: VideoFile, prefetcher: Prefetcher) -> None:
        """Extend the first section to the video's end, and write the video's files.

        Raises:
            BusyError: If it has reached a section that someone is still reading.
        """
        video, ending = self._unfinished(source), None
        if video is None:
            return
        if source.name not in self._counted:
            self._counted.add(source.name)
            self._count_stored_chunks(source, video, prefetcher)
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
                    self._tell(Advanced(source.name, 0, 0, rows.start), prefetcher)
                video.drop_guessed_sections()
                continue
            with self._claim(video, section):
                if not video.is_wrong(section):  # it may have made its guess only just now
                    ending = video.adopt(section)
        self._engine.join(video, ending)

    def _join_in(self, source: VideoFile, idle_share: float, prefetcher: Prefetcher) -> bool:
        """Read a section that was abandoned, or else a new one, and tell whether there was any."""
        identified = self._job.identified(source, prefetcher.raise_if_stopped)
        video = self._unfinished(identified) if identified else None
        while identified and video and not video.folders.is_closed:
            for section in video.unfinished_sections():
                with suppress(BusyError), self._claim(video, section):
                    if section.name in (other.name for other in video.unfinished_sections()):
                        self._read_guessed(identified, video, section, prefetcher)
                        return True
            if not video.begin_section(self._job.seconds_by_name.get(source.name, 0), idle_share):
                break
        return False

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
            if self._workspace.has(video.sha256, self._job.recipes):
                video.folders.remove()  # which this section may have made again, coming too late

    def _read(
        self, source: VideoFile, video: SplitVideo, section: Section, prefetcher: Prefetcher
    ) -> Ending | None:
        def on_advance(first_row: int, computed_seconds: float, cached_seconds: float) -> None:
            self._has_computed = True
            self._send(Advanced(source.name, computed_seconds, cached_seconds, first_row))

        def ends_before(row: int) -> bool:
            is_in_vain = bool(section.name) and source.name not in self._unsettled
            return is_in_vain or video.ends_before(section, row)

        self._being_read.append(section)
        try:
            return self._engine.extract(source, video, section, prefetcher, on_advance, ends_before)
        finally:
            self._being_read.remove(section)

    def _unfinished(self, source: VideoFile) -> SplitVideo | None:
        """Return a video's unfinished streams, or None if it is done or this job has given up."""
        workspace, sha256 = self._workspace, source.sha256
        assert sha256 is not None
        lacking = [recipe for recipe in self._job.recipes if not workspace.has(sha256, [recipe])]
        if not lacking or self._job.has_failed_at(workspace, sha256):
            return None
        return SplitVideo(workspace, sha256, lacking)

    def _remove_leftover_parts(self, sha256: str) -> None:
        """Remove the parts of finished streams, which a kill just after their joining leaves."""
        for recipe in self._job.recipes:
            if (entry := self._workspace.entry(sha256, recipe)).done:
                remove_entry(entry.parts_folder)

    def _claim(self, video: SplitVideo, section: Section) -> AbstractContextManager[None]:
        return self._workspace.claims.holding(f"{video.sha256[:32]}-{section.name}")

    def _deserves_another_try(self, source: VideoFile, error: Exception, after_guess: bool) -> bool:
        may_pass = isinstance(error, DecoderDiedError) or not isinstance(error, VideoError)
        self._failed_tries[source.name, after_guess] += 1
        return may_pass and self._failed_tries[source.name, after_guess] < _TRIES

    def _count_stored_chunks(
        self, source: VideoFile, video: SplitVideo, prefetcher: Prefetcher
    ) -> None:
        for rows in video.stored_chunks([*video.guessed_sections(), video.first_section]):
            seconds = float(len(rows) / video.grid.rows_per_second)
            self._tell(Advanced(source.name, 0, seconds, rows.start), prefetcher)

    def _settle(self, source: VideoFile, prefetcher: Prefetcher) -> None:
        if self._unsettled.pop(source.name, None):
            self._tell(Settled(source.name), prefetcher)
        if not self._unsettled:
            with suppress(InvalidStateError):  # another reader has said so already
                self._all_settled.set_result(None)

    def _tell(self, event: Event, prefetcher: Prefetcher) -> None:
        prefetcher.call_soon(partial(self._send, event))
