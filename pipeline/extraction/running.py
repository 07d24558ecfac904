"""Runs a job's workers and the hashing of its videos side by side, and follows both."""

import logging
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from pipeline.extraction.estimate import Estimate
from pipeline.extraction.identifying import Admit, Identification, Identified
from pipeline.extraction.job_progress import JobProgress
from pipeline.extraction.leftovers import remove_abandoned_files, remove_leftover_parts
from pipeline.extraction.scheduling import run_job
from pipeline.extraction.scheduling.executors import ThreadExecutor
from pipeline.extraction.scheduling.identities import IdentityFile
from pipeline.extraction.scheduling.protocol import Advanced, Executor, Job, TakenBack, VideoEvent
from pipeline.storage.workspace import Workspace
from pipeline.videos.files import VideoFile

logger = logging.getLogger(__name__)

SaveNames = Callable[[Sequence[VideoFile]], None]

_SECONDS_BETWEEN_SAVES = 10.0
_MIN_RECORDED_SECONDS = 5.0  # A shorter job says too little of the speed to be remembered.


class JobRun:
    """A run of a job ends with every video identified, and those of the job done or failed.

    Args:
        workspace: Where the digests and the features go.
        sources: All the batch's videos, of which some may have no digest yet.
        admit: Makes a hashed video ready, and says whether it needs work.
        report: Hears of a video as soon as no work is left to do on it.
        save_names: Is given all the videos whenever more have been identified, also at an error.

    Attributes:
        videos: What is known of each video, by name.
    """

    def __init__(
        self,
        workspace: Workspace,
        sources: Sequence[VideoFile],
        admit: Admit,
        report: Callable[[VideoFile], None],
        save_names: SaveNames,
    ) -> None:
        self.videos = {source.name: Identified(source, needs_work=True) for source in sources}
        self._workspace = workspace
        self._admit = admit
        self._report = report
        self._save_names = save_names
        self._saved_count, self._save_time = 0, -math.inf

    def run(self, job: Job, executor: Executor | None, estimate: Estimate) -> None:
        """Do the job, which is empty if there is no executor, and identify all the videos."""
        for source, _ in list(self.videos.values()):
            if not source.is_unread:
                self._take_note(Identified(source, self._admit(source, lambda: None)))
        awaited = [source.name for source in job.sources if source.is_unread]
        names = dict.fromkeys([*awaited, *self.videos])  # those that workers wait for come first
        unread = [self.videos[name].source for name in names if self.videos[name].source.is_unread]
        with IdentityFile.created(self._workspace.path / "jobs", awaited) as identities:
            self._identification = Identification(
                unread, self._workspace.digests, identities, self._admit
            )
            try:
                with self._identification:
                    sources = [s for s in job.sources if self.videos[s.name].needs_work]
                    if executor and sources:
                        job = replace(job, sources=sources, identities=identities)
                        self._extract(job, executor, estimate)
                    for identified in self._identification.take_rest():
                        self._take_note(identified)
                        self._save_now_and_then()
            finally:
                self._save()
        remove_leftover_parts(self._workspace)

    def _extract(self, job: Job, executor: Executor, estimate: Estimate) -> None:
        workspace = self._workspace
        if isinstance(executor, ThreadExecutor):  # whose worker shares a process with the hashing
            progress = JobProgress(estimate, self._identification.processor_seconds)
        else:
            progress = JobProgress(estimate)
        unsettled = set(estimate.work_by_name)

        def settle(name: str) -> None:
            unsettled.remove(name)
            source, needs_work = self.videos[name]
            if needs_work:
                self._report(source)
                workspace.has_sound(source.sha256, job.recipes)  # while the system has it cached
            progress.finish(name)

        def on_progress(event: VideoEvent) -> None:
            for identified in self._identification.take_new():
                self._take_note(identified)
                if identified.source.name in unsettled and not identified.needs_work:
                    settle(identified.source.name)
            self._save_now_and_then()
            if event.video not in unsettled:
                return
            if isinstance(event, Advanced):
                progress.add(event)
            elif isinstance(event, TakenBack):
                progress.take_back(event)
            # A network file system may show this machine the outcome later than the worker's.
            elif (sha256 := self.videos[event.video].source.sha256) and (
                workspace.has(sha256, job.recipes) or job.has_failed_at(workspace, sha256)
            ):
                settle(event.video)

        remove_abandoned_files(workspace, job.recipes)
        try:
            with progress:
                for name in unsettled - {source.name for source in job.sources}:
                    settle(name)
                remarks = run_job(executor, job, on_progress)
                for name in sorted(unsettled):
                    settle(name)
        finally:
            pace = progress.pace
            if pace.correction and pace.measured_seconds >= _MIN_RECORDED_SECONDS:
                estimate.record(workspace, pace.correction)
        for line in (f"Extracted {progress.summary}", *remarks):
            logger.info(line)

    def _take_note(self, identified: Identified) -> None:
        self.videos[identified.source.name] = identified
        if not identified.needs_work:
            self._report(identified.source)

    def _save_now_and_then(self) -> None:
        """Save new digests and names: the first and the last at once, and others at intervals."""
        is_due = time.monotonic() - self._save_time > _SECONDS_BETWEEN_SAVES
        if self._has_unsaved() and (is_due or self._identification.is_complete):
            self._save()

    def _has_unsaved(self) -> bool:
        return len(self._identification.found) > self._saved_count

    def _save(self) -> None:
        has_unsaved, found = self._has_unsaved(), self._identification.found.copy()
        self._workspace.digests.save()
        if has_unsaved:
            self._save_names([video.source for video in (self.videos | found).values()])
        self._saved_count, self._save_time = len(found), time.monotonic()
