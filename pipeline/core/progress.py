"""Reports how far long work has come, to a callback. Without one, nothing is shown."""

import statistics
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Self, TypeVar

from pipeline.core.arguments import checks_types
from pipeline.core.wording import clock

_GUESSED_VIDEO_SECONDS = 60.0  # when no video's header states a length

Item = TypeVar("Item")


@dataclass(frozen=True)
class ProgressUpdate:
    """The state of one stage of the work, such as extracting or training."""

    stage: str
    done: float  # in the stage's unit: seconds of video, videos or iterations
    total: float  # may change, as a video's real length replaces the stated one
    description: str  # such as "3/20 videos, 4.1x real time"
    seconds_left: float | None  # None until there is a speed to go by
    ended: bool = False  # true in a stage's last update, also if the stage failed


ProgressCallback = Callable[[ProgressUpdate], None]

_callback: ContextVar[ProgressCallback | None] = ContextVar("progress callback", default=None)


@checks_types
@contextmanager
def on_progress(callback: ProgressCallback | None) -> Iterator[None]:
    """Send the progress of the work that is started inside this `with` block to `callback`.

    The callback is called often, and perhaps from other threads, so it should return quickly.
    """
    token = _callback.set(callback)
    try:
        yield
    finally:
        _callback.reset(token)


class Progress:
    """Counts the work of one stage, inside a `with` block, and reports every step.

    Args:
        stage: What is being done, such as "Training".
        total: How much there is to do, in any unit.
        describe: Puts the state into words, given the units of work done each second.
    """

    def __init__(self, stage: str, total: float, describe: Callable[[float], str]) -> None:
        self.total = total
        self.worked = 0.0  # by this command
        self.skipped = 0.0  # found done already, and so no measure of speed
        self._stage = stage
        self._describe = describe
        self._callback = _callback.get()
        self._started = time.monotonic()

    def __enter__(self) -> Self:
        if self._callback is not None:
            self._callback(ProgressUpdate(self._stage, 0, self.total, "starting", None))
        return self

    def __exit__(self, *exception: object) -> None:
        self._report(ended=True)

    @property
    def elapsed_seconds(self) -> float:
        """The time since the stage began, which is never zero."""
        return max(time.monotonic() - self._started, 1e-6)

    def advance(self, worked: float = 0, skipped: float = 0) -> None:
        """Add work that was just done, and work that turned out to be done already."""
        self.worked += worked
        self.skipped += skipped
        self._report()

    def _seconds_left(self, speed: float) -> float | None:
        return max(self.total - self.worked - self.skipped, 0) / speed if speed else None

    def _report(self, ended: bool = False) -> None:
        if self._callback is None:
            return
        done = self.worked + self.skipped
        speed = self.worked / self.elapsed_seconds
        description, seconds_left = self._describe(speed), self._seconds_left(speed)
        self._callback(
            ProgressUpdate(self._stage, done, self.total, description, seconds_left, ended)
        )


def each_video(stage: str, videos: Iterable[Item], count: int) -> Iterator[Item]:
    """Yield `count` items, one for each video, and report each as done when the next is taken."""
    done = 0
    with Progress(stage, count, lambda _: f"{done}/{count} videos") as progress:
        for video in videos:
            yield video
            done += 1
            progress.advance(1)


class VideoProgress(Progress):
    """Counts seconds of video. A video counts at its stated length until its real one is known.

    Args:
        stage: What is being done, such as "Extracting".
        stated_seconds: Each video's length by name, or None where its header states none.
    """

    def __init__(self, stage: str, stated_seconds: Mapping[str, float | None]) -> None:
        known_seconds = [seconds for seconds in stated_seconds.values() if seconds]
        typical_seconds = statistics.median(known_seconds or [_GUESSED_VIDEO_SECONDS])
        self._seconds_to_do = {
            video: seconds or typical_seconds for video, seconds in stated_seconds.items()
        }
        self._video_count = len(stated_seconds)
        super().__init__(stage, sum(self._seconds_to_do.values()), self._describe_videos)

    @property
    def summary(self) -> str:
        """How much video was worked through, in what time and at what speed."""
        elapsed = self.elapsed_seconds
        speed = self.worked / elapsed
        return f"{clock(self.worked)} of video in {clock(elapsed)}, {speed:.1f}x real time"

    def advance_video(self, video: str, seconds: float) -> None:
        """Add seconds of one video that were just computed."""
        self._seconds_to_do[video] -= seconds
        self.advance(seconds)

    def finish(self, video: str) -> None:
        """Count a video as done or failed, and correct the total to its real length."""
        self.total -= self._seconds_to_do.pop(video)
        self.advance()

    def _describe_videos(self, speed: float) -> str:
        finished = self._video_count - len(self._seconds_to_do)
        return f"{finished}/{self._video_count} videos, {speed:.1f}x real time"
