"""Estimates the precision of a short list from a random sample of it."""

import hashlib
import math
from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, Self

from pipeline.core.segments import Segment

Answer = Literal["right", "wrong", "skipped", "open"]

_TAIL = 0.025  # on either side of a 95% interval


def in_random_order(segments: Iterable[Segment], seed: str) -> list[Segment]:
    """Shuffle segments so that any two keep their order, whichever others come or go."""

    def lot(segment: Segment) -> bytes:
        video, label, start, end, *_ = segment
        return hashlib.sha256(
            ascii((seed, video, label, float(start), float(end))).encode()
        ).digest()

    return sorted(segments, key=lot)


@dataclass(frozen=True)
class SampledPrecision:
    """The share of a sample that is right, with a 95% interval for the whole list, in percent."""

    right: int
    checked: int
    precision: float
    low: float
    high: float

    @classmethod
    def of_counts(cls, right: int, checked: int, listed: int) -> Self:
        """Give the exact interval for sampling without replacement.

        It closes as the sample comes to hold the whole list. Wilson's held the true precision in
        only 91% of some small samples.
        """
        low = _fewest_in_list(right, checked, listed)
        high = listed - _fewest_in_list(checked - right, checked, listed)
        return cls(right, checked, 100 * right / checked, 100 * low / listed, 100 * high / listed)


def _fewest_in_list(seen: int, checked: int, listed: int) -> int:
    """Return how few of some kind a list may plausibly have, if a sample of it has `seen`."""

    def chance_of_as_many(in_list: int) -> float:
        counts = range(max(seen, checked - (listed - in_list)), min(in_list, checked) + 1)
        return sum(
            math.exp(
                _log_choices(in_list, count)
                + _log_choices(listed - in_list, checked - count)
                - _log_choices(listed, checked)
            )
            for count in counts
        )

    return bisect_right(range(listed + 1), _TAIL, key=chance_of_as_many)


def _log_choices(items: int, chosen: int) -> float:
    return math.lgamma(items + 1) - math.lgamma(chosen + 1) - math.lgamma(items - chosen + 1)


def sampled_precision(
    shuffled: Sequence[Segment], answer_on: Callable[[Segment], Answer]
) -> SampledPrecision | None:
    """Estimate a short list's precision from its segments up to the first that is still open.

    Answers further on do not count. They were given because the queue or the person chose those
    segments, and so they are no random sample. Returns None if the sample is empty.
    """
    right = checked = 0
    for segment in shuffled:
        answer = answer_on(segment)
        if answer == "open":
            break
        right += answer == "right"
        checked += answer != "skipped"
    return SampledPrecision.of_counts(right, checked, len(shuffled)) if checked else None
