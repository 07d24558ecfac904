"""Works out what any mix of labels says of each row and each class."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from models.data import Coverage, TimedLabels
from models.segments import Labels, Runs, Spans, span_lengths

RowIndices = NDArray[np.int64]  # (n,)
Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class Evidence:
    """What the labels say of n rows. Where none of the first three holds, they say nothing.

    Attributes:
        present: (n, K), where a span or a click shows the class.
        absent: (n, K), where the class does not happen.
        possible: (n, K), the other rows in which the actions of a tag or a click may lie.
        watched: (n,), the rows that somebody looked at.
    """

    present: Mask
    absent: Mask
    possible: Mask
    watched: Mask


class VideoLabels:
    """The labels of one training video, sorted by kind.

    Args:
        timed: Its labels. Without a coverage, all of the video was watched.
        video_rows: Its length.
        rivals: (K, K), from `rival_classes`.
    """

    def __init__(self, timed: TimedLabels, video_rows: int, rivals: Mask) -> None:
        self.video_rows = video_rows
        self.rivals = rivals
        self.coverage = timed.coverage or Coverage(np.array([[0, video_rows]]))
        is_click = span_lengths(timed.spans) == 0
        self.spans: Spans = timed.spans[~is_click]
        self.span_labels: Labels = timed.labels[~is_click]
        self.click_rows: RowIndices = self._rows_at(timed.spans[is_click, 0])
        self.click_labels: Labels = timed.labels[is_click]
        # The classes that have an action whose bounds are to be found.
        self.weak_labels: Labels = np.union1d(self.click_labels, self.coverage.untimed_tags)

        # A span shows in the rows whose centres it covers, and always in that of its own centre.
        middles = self._rows_at(timed.spans.mean(axis=1))
        rounded = np.floor(timed.spans + 0.5).astype(np.int64)
        self._shown_rows: Runs = np.stack(
            [np.minimum(rounded[:, 0], middles), np.maximum(rounded[:, 1], middles + 1)], axis=1
        )
        self._shown_labels = timed.labels

    def evidence(self, rows: RowIndices) -> Evidence:
        """Look up some rows, which may come in any order."""
        num_classes = len(self.rivals)
        watched = _are_within(rows, self.coverage.watched)
        known = watched[:, None].repeat(num_classes, axis=1)
        for label, known_runs in self.coverage.known_by_class.items():
            known[:, label] = _are_within(rows, known_runs)
        present = np.zeros_like(known)
        for label, shown_runs in self._shown_by_class.items():
            present[:, label] = _are_covered(rows, shown_runs)
        possible = np.zeros_like(known)
        possible[:, self.weak_labels] = ~(known | present)[:, self.weak_labels]
        absent = (known | self.ruled_out_by(present)) & ~(present | possible)
        return Evidence(present, absent, possible, watched)

    def ruled_out_by(self, present: Mask) -> Mask:
        """Tell which of (n, K) classes are rivals of one that is present in the same row."""
        shown = np.flatnonzero(present.any(axis=0))
        return np.asarray(present[:, shown].astype(np.float32) @ self.rivals[shown] > 0)

    @cached_property
    def action_rows(self) -> RowIndices:
        """The rows that a span or a click shows."""
        return np.flatnonzero(_are_covered(np.arange(self.video_rows), np.sort(self._shown_rows.T)))

    @cached_property
    def rejected_rows(self) -> RowIndices:
        """The rows that rule out a class which the video's other labels would leave open."""
        rows = np.arange(self.video_rows)
        is_unwatched = ~_are_within(rows, self.coverage.watched)
        is_rejected = np.zeros(self.video_rows, bool)
        for label, known_runs in self.coverage.known_by_class.items():
            is_open = is_unwatched | (label in self.weak_labels)
            if label in self._shown_by_class:
                is_open = is_open & ~_are_covered(rows, self._shown_by_class[label])
            is_rejected |= is_open & _are_within(rows, known_runs)
        return np.flatnonzero(is_rejected)

    @cached_property
    def labelled_rows(self) -> RowIndices:
        """The rows of which the labels say anything. A tag without times may lie in any."""
        has_tags = len(self.coverage.untimed_tags) > 0
        return np.flatnonzero(self._is_seen() | has_tags)

    @property
    def seen_rows(self) -> int:
        """How many rows somebody watched, accepted or rejected."""
        return int(self._is_seen().sum())

    def _is_seen(self) -> Mask:
        is_seen = _are_within(np.arange(self.video_rows), self.coverage.watched)
        is_seen[self.action_rows] = is_seen[self.rejected_rows] = True
        return is_seen

    @cached_property
    def _shown_by_class(self) -> dict[int, NDArray[np.int64]]:
        return {
            label: np.sort(self._shown_rows[self._shown_labels == label].T)
            for label in np.unique(self._shown_labels).tolist()
        }

    def _rows_at(self, times: NDArray[np.float64]) -> RowIndices:
        return times.astype(np.int64).clip(0, self.video_rows - 1)


def rival_classes(timed_labels: Sequence[TimedLabels], num_classes: int) -> Mask:
    """Tell, for each two of K classes, whether the one rules the other out where nothing else does.

    An accepted segment in unwatched time says nothing of the other classes. Yet a model that is
    never shown one class as a negative for another would list every action under all of them.
    So two classes are taken to be rivals unless the labels show one amid the other somewhere.
    """
    rivals = ~np.eye(num_classes, dtype=bool)
    for timed in timed_labels:
        middles = timed.spans.mean(axis=1)
        for label in np.unique(timed.labels):
            sorted_bounds = np.sort(timed.spans[timed.labels == label].T)
            amid = timed.labels[_are_covered(middles, sorted_bounds)]
            rivals[label, amid] = rivals[amid, label] = False
    return rivals


def _are_within(rows: RowIndices, runs: Runs) -> Mask:
    """Tell which rows lie in any of (M, 2) runs that are in order and apart."""
    return _are_covered(rows, runs.T)


def _are_covered(times: NDArray[np.number], sorted_bounds: NDArray[np.number]) -> Mask:
    """Tell which times lie in any of N spans, given their (2, N) starts and ends, each sorted."""
    starts, ends = sorted_bounds
    return np.asarray(starts.searchsorted(times, "right") > ends.searchsorted(times, "right"))
