"""Decides who extracts which video: this process, several local ones, or a Ray cluster.

Every `worker` gets the whole list of videos, longest first, and claims the next one that nobody
has claimed. So workers never talk to each other, and may come and go at any time. `run_job` starts
and follows them through the interface in `protocol`, which `executors` and `cluster` implement.
Digests that the command finds after the start reach the workers through `identities`.
"""

import logging
from collections import Counter
from collections.abc import Callable
from dataclasses import replace

from pipeline.core.devices import GpuError
from pipeline.core.errors import InputError
from pipeline.extraction.scheduling.protocol import (
    Advanced,
    Event,
    Executor,
    Finished,
    Job,
    Logged,
    Settled,
    Slot,
    Stopped,
    TakenBack,
    VideoEvent,
    Waiting,
)

logger = logging.getLogger(__name__)


def run_job(executor: Executor, job: Job, on_progress: Callable[[VideoEvent], None]) -> list[str]:
    """Keep a worker on every slot of an executor until one has seen every video settled.

    A worker that dies, or whose GPU fails, leaves its videos to the others. The workers of the
    first slots share the job's flow budget equally, and later ones keep no flow. `on_progress` may
    hear from several workers that a video is settled.

    Returns:
        The remarks of the worker that finished.

    Raises:
        InputError: If no worker is left. Any error of a worker that is not its GPU's is raised
            as it is, since the other workers would meet it too.
    """
    with executor:
        return _Supervisor(executor, on_progress).run(job)


class _Supervisor:
    """A supervisor holds the state of `run_job`'s loop."""

    def __init__(self, executor: Executor, on_progress: Callable[[VideoEvent], None]) -> None:
        self._executor = executor
        self._on_progress = on_progress
        self._running: set[Slot] = set()
        self._starts = Counter[Slot]()
        self._gpu_errors: dict[Slot, GpuError] = {}
        self._logged: set[str] = set()
        self._finished: Finished | None = None

    def run(self, job: Job) -> list[str]:
        slots = self._executor.slots()
        flow_shares_bytes = [job.flow_budget_bytes // len(slots) for _ in slots]
        while self._finished is None:
            for slot in filter(self._needs_worker, slots):
                share_bytes = flow_shares_bytes.pop() if flow_shares_bytes else 0
                self._executor.start(slot, replace(job, flow_budget_bytes=share_bytes))
                self._running.add(slot)
                self._starts[slot] += 1
            if slots and not self._running:
                raise self._why_no_worker_is_left()
            if not slots:
                self._log_once("The cluster has lost its last node; waiting for another")
            self._executor.deliver(self._handle)
            slots = self._executor.slots()
        return list(self._finished.remarks)

    def _needs_worker(self, slot: Slot) -> bool:
        is_free = slot not in self._running and slot not in self._gpu_errors
        return is_free and self._starts[slot] < self._executor.starts_per_slot

    def _why_no_worker_is_left(self) -> InputError:
        if self._gpu_errors:
            return list(self._gpu_errors.values())[-1]
        return InputError(
            "every worker died, perhaps short of memory; run again with --workers 1 or, on Ray, "
            "see its logs"
        )

    def _handle(self, slot: Slot, event: Event) -> None:
        match event:
            case Advanced() | TakenBack() | Settled():
                self._on_progress(event)
            case Waiting() if len(self._starts) == 1:  # otherwise its fellow workers may have them
                self._log_once("Waiting for videos that another command has claimed")
            case Logged():
                self._log_once(event.message, event.level, logging.getLogger(event.logger_name))
            case Finished():
                self._finished = event
            case Stopped(error=None):
                self._running.remove(slot)
                logger.warning("A worker died; any others take over its videos")
            case Stopped(error=GpuError() as error):
                self._running.remove(slot)
                self._gpu_errors[slot] = error
                if self._running:
                    logger.warning(f"Going on without {slot.name}: {error.fault}")
            case Stopped(error=Exception() as error):
                raise error

    def _log_once(
        self, message: str, level: int = logging.INFO, log: logging.Logger = logger
    ) -> None:
        """Log a message the first time it comes, since all the workers say much the same."""
        if message not in self._logged:
            self._logged.add(message)
            log.log(level, message)
