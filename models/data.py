"""The records that methods learn from, and those that they return.

A *row* is one feature vector of a video: what the papers call a snippet. Times are counted in
rows, and may be fractions. Spans are half-open, so row 3 alone is the span from 3 to 4.

Every shape in `models` uses this legend:

    B  videos or windows in a batch       K  classes
    T  snippets, or a window's steps      N  segments, spans or clicks
    D  the width of the input features    L  proposal durations (the BMN paper's D)
    C  the channels of a hidden layer     S  the streams of an encoder

A *mask* is true for real steps and false for padding.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from models.segments import Scores, Spans

if TYPE_CHECKING:  # A search takes its records from here, and has no time to load PyTorch.
    from torch import Tensor


class Rows(Protocol):
    """A video's (T, D) features: a tensor, or a reader that loads only the rows asked for."""

    def __len__(self) -> int: ...

    def __getitem__(self, rows: slice | NDArray[np.int64], /) -> "Tensor": ...


# (M, 2): runs of whole rows, each a first row and the row after its last. They are in order, and
# neither touch nor overlap.
Runs = NDArray[np.int64]


@dataclass(frozen=True)
class Coverage:
    """Says of which rows of a video the labels tell, for a method that learns from any mix.

    A row that is neither watched nor known for a class may hold that class or not. It is there
    as context, and must have no loss.

    Attributes:
        watched: The rows in which nothing happens but what the tags, clicks and spans say.
        known_by_class: What `known` gives, for the classes for which that is not `watched`.
        untimed_tags: (n,): the classes that happen somewhere in the rows that are not known for
            them, at times that no label gives. If such a class has spans or clicks here too,
            those may or may not be all of its events.
    """

    watched: Runs
    known_by_class: Mapping[int, Runs] = field(default_factory=dict)
    untimed_tags: NDArray[np.int64] = field(default_factory=lambda: np.zeros(0, np.int64))

    def known(self, label: int) -> Runs:
        """Give the rows of which it is known whether a class happens: in its spans, and only there.

        A rejection adds to them. A click or an untimed tag takes from them all the watched rows
        that its action may reach.
        """
        return self.known_by_class.get(label, self.watched)


@dataclass(frozen=True)
class TimedLabels:
    """The timed labels of one video that its method may see, in rows and in order of time.

    A click is a span of no length. A method that learns from any mix gets both spans and clicks,
    and an action that has both is given only as a span.
    """

    spans: NDArray[np.float64] = field(default_factory=lambda: np.zeros((0, 2)))  # (N, 2)
    labels: NDArray[np.int64] = field(default_factory=lambda: np.zeros(0, np.int64))  # (N,)
    boundaries: Sequence[NDArray[np.float64]] = ()  # an array of rows for each annotator
    # Where this video was cut out of a longer one: 0, its length, or both. An action may go on
    # beyond a cut, so a span's bound there is not known to be the action's.
    cut_rows: tuple[float, ...] = ()
    coverage: Coverage | None = None  # only for a method that learns from any mix


@dataclass(frozen=True)
class DatasetStats:
    """The facts about a training set from which `auto` settings are chosen."""

    video_rows: Sequence[int]  # the length of each video
    rows_per_second: float = 1.0
    timed_labels: Sequence[TimedLabels] = ()  # one for each video


@dataclass(frozen=True)
class TrainingSet:
    """The videos that a method is trained on, each of which may be a short part of a recording.

    All of each was watched, unless the method learns from any mix. Then a video's
    `TimedLabels.coverage` says which rows were, and a 0 in `tags` only means that no label names
    the class there.
    """

    videos: Sequence[Rows]
    tags: "Tensor"  # (videos, K), 0 or 1; all zeros for a video in which nothing happens
    timed_labels: Sequence[TimedLabels] = ()  # one for each video; a point is a span of no length
    blank: frozenset[int] = frozenset()  # the indices of the videos whose features are all zero
    seed: int = 0

    @cached_property
    def video_rows(self) -> NDArray[np.int64]:
        """The length of each video."""
        return np.array([len(video) for video in self.videos])

    @cached_property
    def videos_by_class(self) -> list[NDArray[np.int64]]:
        """The indices of the videos with a tag, for each tag that some video has."""
        return [np.flatnonzero(tagged) for tagged in self.tags.numpy().T if tagged.any()]

    @cached_property
    def pairable_videos_by_class(self) -> list[NDArray[np.int64]]:
        """The same without the blank videos, for each tag that two of the others have."""
        not_blank = [np.setdiff1d(videos, list(self.blank)) for videos in self.videos_by_class]
        return [videos for videos in not_blank if len(videos) > 1]

    def epoch_batch(self, num_items: int, batch_size: int, iteration: int) -> NDArray[np.int64]:
        """Give an iteration's item indices. Each epoch visits every item once, in a new order."""
        batches_per_epoch = math.ceil(num_items / batch_size)
        epoch, batch = divmod(iteration, batches_per_epoch)
        order = np.random.default_rng([self.seed, epoch, num_items]).permutation(num_items)
        return order[batch * batch_size : (batch + 1) * batch_size]


@dataclass(frozen=True)
class Batch:
    """The base of every method's batch: a frozen dataclass whose fields are all tensors."""

    def to(self, device: str) -> Self:
        """Return a copy with every tensor on a device."""
        moved = {entry.name: getattr(self, entry.name).to(device) for entry in fields(self)}
        return replace(self, **moved)

    def split(self, size: int) -> Iterator[tuple[float, Self]]:
        """Cut the first axis into pieces of at most `size`. Yield each with its share of it."""
        tensors = [getattr(self, entry.name) for entry in fields(self)]
        for pieces in zip(*(tensor.split(size) for tensor in tensors), strict=True):
            yield len(pieces[0]) / len(tensors[0]), type(self)(*pieces)


class Detection(NamedTuple):
    """A segment that a method found, in rows. A boundary is a segment of no length."""

    label: int  # the index of its class
    start_row: float
    end_row: float
    score: float  # ranks a class's detections across videos, on the method's own scale
    uncertainty: float | None = None  # from 0 to 1, if the method has a measure of its own


@dataclass(frozen=True)
class Prediction:
    """All that a method says of one video."""

    detections: list[Detection]  # every candidate, overlapping ones included; mAP ranks these
    class_scores: NDArray[np.float32]  # (K,): how likely the video is to hold each class
    # The short list is taken from these. No two of a class overlap, and their scores are
    # confidences from 0 to 1.
    merged: list[Detection]
    curves: NDArray[np.float32]  # (T, K), from 0 to 1: each class along the video
    uncertainty: float | None = None  # of the video as a whole, from 0 to 1
    proposals: list[Detection] | None = None  # class-agnostic, best first
    similarity: Scores | None = None  # (steps, few), from 0 to 1: of each step to the next few


@dataclass(frozen=True)
class ClickExtents:
    """The span that training gave each of the N training clicks, and how it came about."""

    videos: NDArray[np.int64]  # (N,): indices into `TrainingSet.videos`, ascending
    labels: NDArray[np.int64]  # (N,)
    click_rows: Scores  # (N,)
    history: Spans  # (N, updates + 1, 2): start and end rows, at first and after each update
    gains: list[float]  # for each update, the mean gain in confidence of the extents that moved
