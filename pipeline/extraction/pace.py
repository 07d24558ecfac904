"""Measures a running job against its estimate, and says how long the rest will take."""

from collections.abc import Callable
from dataclasses import dataclass, field
from time import monotonic

from pipeline.extraction.costs import COSTS, Capacity, Correction, Work
from pipeline.extraction.estimate import Estimate
from pipeline.extraction.scheduling.protocol import ProcessorTime

_MIN_MEASURED_SECONDS = 2.0
# Decoders run ahead of the chunks, so a short stretch says little of their speed. What they have
# shown counts for half once the table has them work this long, and computing's correction for half.
_HALF_TRUSTED_DECODING_SECONDS = 5.0
_LEAST_SECONDS = 1e-6  # stands in for a time too short for the system's clock


@dataclass
class _Measurement:
    """A measurement sums up the chunks that have been computed since the workers started."""

    start_time: float
    earlier_hashing_seconds: float
    seconds: float = 0.0  # until the latest chunk
    work: Work = field(default_factory=Work)
    # These are processor times. The workers' includes the hashing's.
    decoding_seconds: float = 0.0
    worker_seconds: float = 0.0
    hashing_seconds: float = 0.0

    def correction(self, capacity: Capacity) -> Correction:
        """Compare the times with those that the built-in costs give for the same work."""
        if not self.worker_seconds:  # as on a GPU, whose time no processor clock shows
            factor = self.seconds / capacity.seconds(self.work)
            return Correction(decoding=factor, computing=factor)
        computing_seconds = max(self.worker_seconds - self.hashing_seconds, _LEAST_SECONDS)
        computing = computing_seconds / self.work.computing_seconds
        decoding = (self.decoding_seconds + computing * _HALF_TRUSTED_DECODING_SECONDS) / (
            self.work.decoding_seconds + _HALF_TRUSTED_DECODING_SECONDS
        )
        busy_cores = (self.decoding_seconds + self.worker_seconds) / self.seconds
        scale = capacity.units * COSTS.busy_share_of_cores / busy_cores
        return Correction(decoding=scale * decoding, computing=scale * computing)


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
        self._measurement: _Measurement | None = None

    def add_chunk(self, video: str, video_seconds: float, spent: ProcessorTime | None) -> None:
        """Count a chunk that has just been computed."""
        self.count_as_done(video, video_seconds)
        measurement = self._measurement
        # With each worker that joins in the job has another speed, so measuring begins again.
        if measurement is None or (spent and spent.includes_start_up):
            self._measurement = _Measurement(monotonic(), self._hashing_seconds())
            return
        measurement.seconds = monotonic() - measurement.start_time
        measurement.hashing_seconds = self._hashing_seconds() - measurement.earlier_hashing_seconds
        measurement.work += self._estimate.work_by_name[video].part(video_seconds)
        if spent:
            measurement.decoding_seconds += spent.decoding_seconds
            measurement.worker_seconds += spent.computing_seconds

    def count_as_done(self, video: str, video_seconds: float = float("inf")) -> None:
        """Take some seconds of a video off what is left: by default, all that it still has."""
        video_seconds = min(video_seconds, self._seconds_left_by_name[video])
        self._seconds_left_by_name[video] -= video_seconds
        self._left += self._estimate.work_by_name[video].part(-video_seconds)

    @property
    def measured_seconds(self) -> float:
        """How long the job has been measured at its present speed."""
        return self._measurement.seconds if self._measurement else 0.0

    @property
    def correction(self) -> Correction | None:
        """The correction that has been measured, or None if the job has not run long enough."""
        if self._measurement is None or self.measured_seconds < _MIN_MEASURED_SECONDS:
            return None
        return self._measurement.correction(self._estimate.capacity)

    def seconds_left(self) -> float:
        """Return how long the rest will take, by the best correction that there is."""
        correction = self.correction or self._estimate.correction
        return max(self._estimate.capacity.seconds(self._left, correction), 0)
