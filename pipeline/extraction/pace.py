"""Measures a running job against its estimate, and says how long the rest will take."""

from collections.abc import Callable
from time import monotonic

from pipeline.extraction.costs import COSTS, Correction, Work
from pipeline.extraction.estimate import Estimate
from pipeline.extraction.scheduling.protocol import ProcessorTime

_MIN_MEASURED_SECONDS = 2.0
# Decoders run ahead of the chunks, so a short stretch says little of their speed. What they have
# shown counts for half once the table has them work this long, and computing's correction for half.
_HALF_TRUSTED_DECODING_SECONDS = 5.0
_LEAST_SECONDS = 1e-6  # stands in for a time too short for the system's clock


class Pace:
    """A pace follows the chunks of a job, and corrects the estimate by the time that they take.

    It leaves out start-up and cached work. On a CPU it corrects decoding and computing each by its
    own processor time, so that what it learns from large pictures also holds for small ones.

    Args:
        estimate: The job's estimate.
        hashing_seconds: Gives the processor time that hashing has taken so far, where the workers'
            times include it. Hashing ends long before the job does.
    """

    def __init__(
        self, estimate: Estimate, hashing_seconds: Callable[[], float] = lambda: 0.0
    ) -> None:
        self._estimate = estimate
        self._hashing_seconds = hashing_seconds
        self._left = estimate.work
        self._seconds_left_by_name = {
            name: work.video_seconds for name, work in estimate.work_by_name.items()
        }
        self.measured_seconds = 0.0  # from the end of the first chunk to the end of the latest
        self._first_chunk_time: float | None = None
        # These are all of the chunks that did not include a worker's start-up.
        self._work = Work()
        self._decoding_seconds = 0.0  # the decoders' processor time
        self._worker_seconds = 0.0  # the workers' own
        self._hashing_seconds_before = self._hashing_seconds_since = 0.0

    def add_chunk(self, video: str, video_seconds: float, spent: ProcessorTime | None) -> None:
        """Count a chunk that has just been computed."""
        self.count_as_done(video, video_seconds)
        if self._first_chunk_time is None:
            self._first_chunk_time = monotonic()
            self._hashing_seconds_before = self._hashing_seconds()
        elif spent is None or not spent.includes_start_up:
            self.measured_seconds = monotonic() - self._first_chunk_time
            self._work += self._estimate.work_by_name[video].part(video_seconds)
            self._hashing_seconds_since = self._hashing_seconds() - self._hashing_seconds_before
            if spent:
                self._decoding_seconds += spent.decoding_seconds
                self._worker_seconds += spent.computing_seconds

    def count_as_done(self, video: str, video_seconds: float = float("inf")) -> None:
        """Take some seconds of a video off what is left: by default, all that it still has."""
        video_seconds = min(video_seconds, self._seconds_left_by_name[video])
        self._seconds_left_by_name[video] -= video_seconds
        self._left += self._estimate.work_by_name[video].part(-video_seconds)

    @property
    def correction(self) -> Correction | None:
        """The correction that has been measured, or None if the job has not run long enough."""
        if self.measured_seconds < _MIN_MEASURED_SECONDS:
            return None
        capacity = self._estimate.capacity
        if not self._worker_seconds:  # as on a GPU, whose time no processor clock shows
            factor = self.measured_seconds / capacity.seconds(self._work)
            return Correction(decoding=factor, computing=factor)
        computing_seconds = max(self._worker_seconds - self._hashing_seconds_since, _LEAST_SECONDS)
        computing = computing_seconds / self._work.computing_seconds
        decoding = (self._decoding_seconds + computing * _HALF_TRUSTED_DECODING_SECONDS) / (
            self._work.decoding_seconds + _HALF_TRUSTED_DECODING_SECONDS
        )
        busy_cores = (self._decoding_seconds + self._worker_seconds) / self.measured_seconds
        scale = capacity.units * COSTS.busy_share_of_cores / busy_cores
        return Correction(decoding=scale * decoding, computing=scale * computing)

    def seconds_left(self) -> float:
        """Return how long the rest will take, by the best correction that there is."""
        correction = self.correction or self._estimate.correction
        return max(self._estimate.capacity.seconds(self._left, correction), 0)
