"""Tells the user how far a job has come, and how long the rest will take."""

import logging
from collections import defaultdict
from collections.abc import Callable

from pipeline.core.progress import VideoProgress
from pipeline.core.wording import clock
from pipeline.extraction.estimate import Estimate
from pipeline.extraction.pace import Pace
from pipeline.extraction.scheduling.protocol import Advanced, TakenBack

logger = logging.getLogger(__name__)


class JobProgress(VideoProgress):
    """This counts the seconds of video that a job computes. What was cached is no part of it.

    The arguments are those of `Pace`.
    """

    def __init__(
        self, estimate: Estimate, hashing_seconds: Callable[[], float] = lambda: 0.0
    ) -> None:
        self.pace = Pace(estimate, hashing_seconds)
        # For each unfinished video, the seconds of each counted chunk by its first row.
        self._counted: dict[str, dict[int, float]] = defaultdict(dict)
        self._has_announced = False
        work_by_name = estimate.work_by_name
        super().__init__(
            "Extracting", {name: work.video_seconds for name, work in work_by_name.items()}
        )

    def add(self, event: Advanced) -> None:
        """Count a chunk that was computed, unless it is counted already."""
        video, counted = event.video, self._counted[event.video]
        if event.first_row not in counted:
            counted[event.first_row] = event.computed_seconds
            self.pace.add_chunk(video, event.computed_seconds, event.spent)
            self.advance_video(video, event.computed_seconds)

    def take_back(self, event: TakenBack) -> None:
        """Count a chunk as still to do, if it was counted as done."""
        seconds = self._counted[event.video].pop(event.first_row, 0)
        self.pace.count_as_done(event.video, -seconds)
        self.advance_video(event.video, -seconds)

    def finish(self, video: str) -> None:
        """Count a video as done, failed or cached, and log the first time that was measured."""
        self._counted.pop(video, None)
        self.pace.count_as_done(video)
        super().finish(video)
        if self._seconds_to_do and self.pace.correction and not self._has_announced:
            self._has_announced = True
            left = self.pace.seconds_left()
            in_all = self.elapsed_seconds + left
            logger.info(f"Expected time: {clock(in_all)} in all, {clock(left)} left (as measured)")

    def _seconds_left(self, speed: float) -> float:
        return self.pace.seconds_left()
