"""Defines what passes between a command and its workers, and the executor that carries it.

A new worker process imports this before it knows where our `extractors` package is, so nothing
here may import that package.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Self

if TYPE_CHECKING:
    from pipeline.extraction.scheduling.identities import IdentityFile
    from pipeline.storage.recipes import StreamRecipe
    from pipeline.storage.workspace import Workspace
    from pipeline.videos.files import VideoFile
    from pipeline.videos.reader import DecoderName

CORES_PER_WORKER = 8  # without a GPU: a network's small batches gain little from more threads
POLL_SECONDS = 1.0  # the longest that an executor waits for events before it returns


@dataclass(frozen=True)
class Job:
    """A job is the list of videos that every worker of one command gets."""

    id: str  # marks this job's failures, so that its other workers do not try those videos again
    workspace: Path
    sources: Sequence["VideoFile"]  # the longest first, and no copies
    recipes: Sequence["StreamRecipe"]
    weights_by_stream: Mapping[str, Path]
    decoder: "DecoderName"
    flow_budget_bytes: int  # that the holder of this job may add to the flow cache
    seconds_by_name: Mapping[str, float] = field(default_factory=dict)  # the videos' stated lengths
    keeps_flow: bool = True  # False if the budget is zero by choice, and not because it is used up
    identities: "IdentityFile | None" = None  # gives the digests that `sources` lack

    def identified(
        self, source: "VideoFile", raise_if_stopped: Callable[[], None]
    ) -> "VideoFile | None":
        """Return a video with its digest, after waiting for the command to hash it if need be.

        Returns None if the video has turned out to need no work, or cannot be read.
        """
        if source.sha256 is not None:
            return source
        assert self.identities is not None
        sha256 = self.identities.wait_for(source.name, raise_if_stopped)
        return replace(source, sha256=sha256) if sha256 else None

    def has_failed_at(self, workspace: "Workspace", video_sha256: str) -> bool:
        """Tell whether a worker of this job, and not of an earlier one, gave up on a video."""
        problem = workspace.problem(video_sha256, "failed")
        return problem is not None and problem.job == self.id


@dataclass(frozen=True)
class Slot:
    """A slot is the share of a machine that one worker runs on: a GPU, or a few cores."""

    device: str
    cores: int
    index: int = 0  # among the slots of its machine
    node: str = ""  # Ray's id of the machine
    name: str = "a worker"  # as in "Going on without ..."


@dataclass(frozen=True)
class ProcessorTime:
    """This is the processor time that a worker has spent since its last computed chunk."""

    decoding_seconds: float  # in its decoding processes
    computing_seconds: float  # in its own
    includes_start_up: bool = False


@dataclass(frozen=True)
class Advanced:
    """A worker has computed a chunk of a video."""

    video: str
    computed_seconds: float
    first_row: int = 0  # which names the chunk
    spent: ProcessorTime | None = None  # measured only where the CPU computes


@dataclass(frozen=True)
class TakenBack:
    """A chunk came from a wrong guess, and will have to be computed again."""

    video: str
    first_row: int


@dataclass(frozen=True)
class Settled:
    """A video is done or has failed, whichever worker dealt with it."""

    video: str


@dataclass(frozen=True)
class Waiting:
    """A worker has only videos left that others have claimed."""


@dataclass(frozen=True)
class Logged:
    """A worker in another process has logged a message."""

    logger_name: str
    level: int
    message: str


@dataclass(frozen=True)
class Finished:
    """A worker has seen every video settled, so the job is done."""

    remarks: Sequence[str] = ()


@dataclass(frozen=True)
class Stopped:
    """A worker has stopped early, because of this error. It died if there is none."""

    error: Exception | None = None


VideoEvent = Advanced | TakenBack | Settled
Event = VideoEvent | Waiting | Logged | Finished | Stopped
Send = Callable[[Event], object]  # passes an event from a worker to the command


class Executor(ABC):
    """An executor starts workers, and brings their events back to the command.

    It is used inside a `with` block. No worker outlives that block.
    """

    # How often a worker is started on a slot. A local death usually means that memory is short.
    starts_per_slot = 1

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        return None

    @abstractmethod
    def slots(self) -> list[Slot]:
        """List the slots that exist now, whether they have a worker or not."""

    @abstractmethod
    def start(self, slot: Slot, job: Job) -> None:
        """Start a worker on a slot that has none."""

    @abstractmethod
    def deliver(self, on_event: Callable[[Slot, Event], None]) -> None:
        """Wait for events, and pass them to `on_event` in the caller's thread.

        A worker's last event is `Finished` or `Stopped`.
        """
