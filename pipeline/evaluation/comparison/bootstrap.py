"""The paired bootstrap: every run is scored on the same resamples of the groups.

An interval is the difference, give or take its standard deviation over the resamples times a
quantile of Student's t. The resamples' own percentiles would be too narrow where groups are few.
"""

import math
from collections.abc import Iterable, Mapping

import numpy as np
from numpy.typing import NDArray

from pipeline.evaluation.events.resampling import Estimate, Values

LEAST_GROUPS = 5  # with true events, for any interval
RESAMPLES = 1000

_CONFIDENCE = 0.95
_MOST_BLOCKS = 250  # more groups are pooled at random into this many, which bounds the work
_SEED = 0
_ROUNDING_ERROR = 1e-9  # in percentage points


class Bootstrap:
    """Draws groups with replacement, and says how many times each resample holds each video.

    Args:
        group_by_video: The group of every video to score.
        events_by_video: How many true events each holds.

    Attributes:
        weights: How often each block of videos counts, as (1 + resamples, blocks). The first row
            is the videos as they are. A block is one group, unless there are very many.
        groups_with_events: How many groups hold a true event.
    """

    def __init__(
        self, group_by_video: Mapping[str, str], events_by_video: Mapping[str, int]
    ) -> None:
        rng = np.random.default_rng(_SEED)
        groups = sorted(set(group_by_video.values()))
        count = min(len(groups), _MOST_BLOCKS)
        block_by_group = dict(zip(groups, rng.permutation(len(groups)) % count, strict=True))
        self._block_by_video = {video: block_by_group[g] for video, g in group_by_video.items()}
        draws = rng.multinomial(count, np.full(count, 1 / count), RESAMPLES)
        self.weights: Values = np.vstack([np.ones(count), draws])

        with_events = [video for video, events in events_by_video.items() if events]
        self.groups_with_events = len({group_by_video[video] for video in with_events})
        events = np.bincount(self.blocks(events_by_video), list(events_by_video.values()))
        # Kish's effective number: a few groups that hold most of the events count as few.
        effective_groups = max(events.sum() ** 2 / max((events**2).sum(), 1), 2)
        # The root makes up for the bootstrap's dividing its variance by n, and not by n - 1.
        self._deviations = _t_quantile(effective_groups - 1) * math.sqrt(
            effective_groups / (effective_groups - 1)
        )

    def blocks(self, videos: Iterable[str]) -> NDArray[np.int64]:
        """Return each video's column in `weights`."""
        return np.array([self._block_by_video[video] for video in videos], np.int64)

    def sums(self, videos: Iterable[str], values: Iterable[float] | None = None) -> Values:
        """Count some videos, or add up a value of each, in every row of `weights`."""
        amounts = None if values is None else list(values)
        return self.weights @ np.bincount(self.blocks(videos), amounts, self.weights.shape[1])

    def difference(self, first: Values, other: Values) -> Estimate:
        """Estimate by how much one score exceeds the first, given both in each row of `weights`.

        There is no interval if too few groups have events. Nor is there if the difference is the
        same in every resample, as when both runs find all of six events: that is no certainty.
        """
        value, resampled = float(other[0] - first[0]), other[1:] - first[1:]
        resampled = resampled[np.isfinite(resampled)]
        if self.groups_with_events < LEAST_GROUPS or np.ptp(resampled) < _ROUNDING_ERROR:
            return Estimate(value)
        margin = self._deviations * float(resampled.std(ddof=1))
        return Estimate(value, max(value - margin, -100), min(value + margin, 100))


def _t_quantile(degrees_of_freedom: float) -> float:
    """Return the bound that holds 95% of Student's t. Drawing it spares a dependency on SciPy."""
    draws = np.random.default_rng(_SEED).standard_t(degrees_of_freedom, 100_000)
    return float(np.quantile(np.abs(draws), _CONFIDENCE))
