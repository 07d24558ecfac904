"""Defines what a run learns from: examples, each a video or the known part of one, with labels."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from models.data import TimedLabels
from pipeline.annotations.annotation import CLICK_SLACK_SECONDS, Point, Span, VideoAnnotation
from pipeline.core.grid import Seconds, span_rows
from pipeline.core.segments import WHOLE_VIDEO
from pipeline.extraction.collection import FeatureCollection
from pipeline.storage.features import StoredFeatures
from pipeline.training.given_features import GivenFeatures

RowRanges = tuple[tuple[int, int], ...]  # Each is a first row, and the row after the last.


class Excerpt:
    """Some of a video's rows, read as if they were a video. They keep their times in the whole one.

    Args:
        video: The features of the whole video.
        row_ranges: The rows to take, in order. With none, all are taken.
    """

    def __init__(self, video: StoredFeatures, row_ranges: RowRanges = ()) -> None:
        self._video = video
        self._rows: NDArray[np.int64] | None = None
        self.stream_widths = video.stream_widths
        self.times: Seconds = video.times  # (T, 2)
        # Where the excerpt starts or ends and the video does not: at its row 0, at its row T.
        self.cut_rows: tuple[float, ...] = ()
        if row_ranges:
            self._rows = np.concatenate([np.arange(first, stop) for first, stop in row_ranges])
            self.times = video.times[self._rows]
            if self._rows[0] > 0:
                self.cut_rows += (0,)
            if self._rows[-1] < len(video) - 1:
                self.cut_rows += (len(self._rows),)

    def __len__(self) -> int:
        return len(self.times)

    def __getitem__(self, rows: slice | NDArray[np.int64]) -> NDArray[np.float32]:
        return self._video[rows if self._rows is None else self._rows[rows]]


class HeldFeatures:
    """A video's rows, read once and then served from memory."""

    def __init__(self, video: "VideoFeatures") -> None:
        self._values: NDArray[np.float32] = video[:]
        self.stream_widths: tuple[int, ...] = video.stream_widths
        self.times: Seconds = video.times

    def __len__(self) -> int:
        return len(self.times)

    def __getitem__(self, rows: slice | NDArray[np.int64]) -> NDArray[np.float32]:
        return self._values[rows]


# (T, D) rows, with their (T, 2) `times`
VideoFeatures = StoredFeatures | Excerpt | HeldFeatures | GivenFeatures


@dataclass(frozen=True, order=True)
class Example:
    """A video or a part of it, with no richer labels than the method takes, and none missing.

    Examples compare by content, so that neither names nor the order of labels affect a run.

    Attributes:
        sort_key: The digest of the video or, for a part, of its first row. A part's place in the
            order thus owes nothing to the rest of its video.
        tags: The classes that it holds, in sorted order.
        spans: Each action's start, end and class, in sorted order. A click has no length.
        boundaries: Each annotator's boundaries. All times are seconds in the whole video.
        row_ranges: Its rows, or nothing if it is the whole video.
        rejected_class: If there is one, all that is known is that this class does not happen.
        video_sha256: The digest of the video.
        video: The name of the video.
    """

    sort_key: str
    tags: tuple[str, ...] = ()
    spans: tuple[tuple[float, float, str], ...] = ()
    boundaries: tuple[tuple[float, ...], ...] = ()
    row_ranges: RowRanges = ()
    rejected_class: str = ""
    video_sha256: str = ""
    video: str = field(default="", compare=False)

    @classmethod
    def of_video(cls, video: str, features: FeatureCollection) -> Self:
        """Return the example that is a whole video, as yet without labels."""
        sha256 = features.sha256_by_name[video]
        return cls(sha256, video_sha256=sha256, video=video)

    def cut_to(self, ranges: Iterable[range], features: StoredFeatures) -> Self:
        """Return the example that is only some rows of this video, which has these features."""
        row_ranges = tuple((rows.start, rows.stop) for rows in ranges)
        if row_ranges == ((0, len(features)),):
            return self
        first_row = Excerpt(features, row_ranges)[:1]
        sort_key = hashlib.sha256(first_row.tobytes()).hexdigest()
        return replace(self, sort_key=sort_key, row_ranges=row_ranges)

    def timed_labels(self, classes: Sequence[str], excerpt: Excerpt) -> TimedLabels:
        """Convert the timed labels to rows of the example's features.

        What lies beyond the video is left out, but for a click that is only slightly late.
        """
        start_seconds, end_seconds = excerpt.times[0, 0], excerpt.times[-1, 1]
        bounds, labels = [], []
        for start, end, label in self.spans:
            slack_seconds = CLICK_SLACK_SECONDS if start == end else 0
            if start < end_seconds + slack_seconds and end >= start_seconds - slack_seconds:
                bounds.append((start, end))
                labels.append(classes.index(label))
        boundaries = [
            span_rows(
                np.array([t for t in times if start_seconds <= t < end_seconds]), excerpt.times
            )
            for times in self.boundaries
        ]
        spans = span_rows(np.array(bounds).reshape(-1, 2), excerpt.times)
        return TimedLabels(spans, np.array(labels, np.int64), boundaries, excerpt.cut_rows)

    def as_truth(self, name: str) -> VideoAnnotation:
        """Return the labels against which predictions on the example's rows are judged."""
        if self.rejected_class:
            rejection = Span(self.rejected_class, *WHOLE_VIDEO[0])
            return VideoAnnotation(name, rejections=(rejection,), watched=())
        return VideoAnnotation(
            name,
            untimed_tags=frozenset(self.tags) - {label for _, _, label in self.spans},
            points=tuple(Point(label, start) for start, end, label in self.spans if start == end),
            spans=tuple(Span(label, start, end) for start, end, label in self.spans if start < end),
            boundaries=self.boundaries,
        )

    def has_every_event(self, label: str) -> bool:
        """Tell whether it has watched time in which no event of a class lacks its label."""
        return True

    @property
    def strata(self) -> set[str]:
        """What the threshold folds share out: here, its classes."""
        return set(self.tags)

    def digested(self) -> list[object]:
        """Return all of the example that shapes a model."""
        fields: list[object] = [self.video_sha256, self.tags, self.spans, self.boundaries]
        if self.row_ranges or self.rejected_class:
            fields += [self.row_ranges, self.rejected_class]
        return fields


@dataclass(frozen=True)
class TrainingData:
    """All the labelled data that shapes a model. Every list of examples is sorted.

    Attributes:
        features: The collection that holds the examples' videos.
        classes: The model's classes, in the order of its outputs.
        training: What the projection and the method are fitted on.
        validation: What chooses the checkpoint and, if there is enough of it, the thresholds.
        training_rejections: Rejections that the training examples leave out. They only help to
            set the threshold of their class.
        validation_rejections: The same, in the validation videos.
        group_by_video: The group of each training video that the labels give one.
    """

    features: FeatureCollection
    classes: tuple[str, ...]
    training: Sequence[Example]
    validation: Sequence[Example] = ()
    training_rejections: Sequence[Example] = ()
    validation_rejections: Sequence[Example] = ()
    group_by_video: Mapping[str, str] = field(default_factory=dict)

    def open(self, example: Example) -> Excerpt:
        """Open an example's features. This is how training reads them, so it sees no other rows."""
        return Excerpt(self._open_video(example.video), example.row_ranges)

    @cached_property
    def _open_video(self) -> Callable[[str], StoredFeatures]:
        """Opens each video once, so that its parts share one array of its rows' times."""
        return cache(self.features.open)

    def sha256(self, published_weights: Path | None = None) -> str:
        """Digest the examples, their videos' clocks, and any weights that replace training.

        Stored runs are recognised by this digest. So what format version 1 lacked, such as parts
        of videos, enters it only where there is any.
        """
        splits = [self.training, self.validation]
        if self.training_rejections or self.validation_rejections:
            splits += [self.training_rejections, self.validation_rejections]
        digest = hashlib.sha256(published_weights.read_bytes() if published_weights else b"")
        contents = [[example.digested() for example in split] for split in splits]
        digest.update(json.dumps(contents).encode())
        videos = (example.video_sha256 for split in splits for example in split)
        if clocks := self.features.workspace.timings.departures(videos):
            digest.update(json.dumps(clocks).encode())
        if groups := self._shared_groups():  # They decide the folds, and so the thresholds.
            digest.update(json.dumps(groups).encode())
        return digest.hexdigest()

    def _shared_groups(self) -> list[list[str]]:
        """Return the digests of the training videos in each group that holds several together.

        A group of one video counts if that has several parts, which the folds might else divide.
        """
        members, parts = defaultdict(set), defaultdict(set)
        for example in (*self.training, *self.training_rejections):
            if group := self.group_by_video.get(example.video):
                members[group].add(example.video_sha256)
                parts[group].add((example.video_sha256, example.row_ranges))
        return sorted(sorted(videos) for group, videos in members.items() if len(parts[group]) > 1)
