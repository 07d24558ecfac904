"""Measures a running job against its estimate, and says how long the rest will take."""

from collections.abc import Callable
from time import monotonic

from pipeline.extraction.costs import COSTS, Correction, Work
from pipeline.extraction.estimate import Estimate
from pipeline.extraction.scheduling.protocol import ProcessorTime

_MIN_MEASURED_SECONDS = 2.0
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
        self._work = Work()  # of every chunk
        self._steady_work = Work()  # of those that did not include a worker's start-up
        self._decoding_seconds = 0.0  # the decoders' processor time
        self._steady_decoding_seconds = 0.0
        self._steady_computing_seconds = 0.0  # the workers' own
        self._hashing_seconds_at_first_chunk = self._steady_hashing_seconds = 0.0

    def add_chunk(self, video: str, video_seconds: float, spent: ProcessorTime | None) -> None:
        """Count a chunk that has just been computed."""
        work = self._estimate.work_by_name[video].part(video_seconds)
        self.count_as_done(video, video_seconds)
        self._work += work
        self._decoding_seconds += spent.decoding_seconds if spent else 0
        if self._first_chunk_time is None:
            self._first_chunk_time = monotonic()
            self._hashing_seconds_at_first_chunk = self._hashing_seconds()
        elif spent is None or not spent.includes_start_up:
            self.measured_seconds = monotonic() - self._first_chunk_time
            self._steady_work += work
            if spent:
                self._steady_decoding_seconds += spent.decoding_seconds
                self._steady_computing_seconds += spent.computing_seconds
                hashing_seconds = self._hashing_seconds() - self._hashing_seconds_at_first_chunk
                self._steady_hashing_seconds = hashing_seconds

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
        if not self._steady_computing_seconds:  # as on a GPU, whose time no processor clock shows
            factor = self.measured_seconds / capacity.seconds(self._steady_work)
            return Correction(decoding=factor, computing=factor)
        steady_seconds = self._steady_decoding_seconds + self._steady_computing_seconds
        busy_cores = steady_seconds / self.measured_seconds
        scale = capacity.units * COSTS.busy_share_of_cores / busy_cores
        # Decoders run ahead during start-up, so their time is taken from the very beginning.
        decoding = max(self._decoding_seconds, _LEAST_SECONDS)
        computing = max(
            self._steady_computing_seconds - self._steady_hashing_seconds, _LEAST_SECONDS
        )
        return Correction(
            decoding=scale * decoding / self._work.decoding_seconds,
            computing=scale * computing / self._steady_work.computing_seconds,
        )

    def seconds_left(self) -> float:
        """Return how long the rest will take, by the best correction that there is."""
        correction = self.correction or self._estimate.correction
        return max(self._estimate.capacity.seconds(self._left, correction), 0)
