"""Finds a video's dead time: where the picture is blank or frozen, so that no event can be seen.

A model has seldom met such rows, and may take them for anything. They are told from the features,
against the training videos. A blank picture (black, grey, or dark with sensor noise) excites a
backbone less than any scene, in another pattern, and changes little. A frozen one repeats itself,
which a live picture does not, unless a codec has removed its sensor's noise.
"""

import math
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import astuple, dataclass, replace
from typing import Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from models.data import Detection, Prediction
from models.decoding import rows_of
from models.segments import Scores, Spans, runs
from models.windows import CHUNK_ROWS
from pipeline.core.progress import each_video
from pipeline.training.data import VideoFeatures

Mask = NDArray[np.bool_]

_SMOOTHING_ROWS = 5  # of a running median, which passes over a codec's key frames
_BLANK_COSINE_MARGIN = 0.3  # below the least cosine that goes with a class
_MOST_BLANK_STEP = 0.3  # Sensor noise moves a dark picture's row by up to a quarter of its norm.
_FROZEN_STEP_SHARE = 0.1  # of the usual step
_ROUNDING_STEP = 1e-4  # Equal pictures give rows that differ by less.
_MOST_KEY_FRAME_STEP = 0.2
_LEAST_FROZEN_SECONDS = 3.0
_ROWS_FOR_THE_MEAN = 16  # of each video
_TINY = 1e-12


@dataclass(frozen=True)
class _RowMeasures:
    """Measures of a video's T rows, taken on its first stream, which is the RGB one if any is.

    Attributes:
        norms: (T,), the rows' Euclidean norms, smoothed.
        cosines: (T,), their cosines to the training videos' mean row, smoothed.
        steps: (T,), the distance from the row before, as a share of the norm. The first row takes
            the second's, and the only row of a video has the step 1.
    """

    norms: Scores
    cosines: Scores
    steps: Scores

    @classmethod
    def of(cls, features: VideoFeatures, direction: Scores) -> Self:
        """Measure a video a chunk at a time, given the unit vector of the mean row."""
        norms, cosines, steps = [], [], []
        for first in range(0, len(features), CHUNK_ROWS):
            rows = features[first : first + CHUNK_ROWS + 1][:, : len(direction)]
            row_norms = np.linalg.norm(rows, axis=1).clip(min=_TINY)
            norms.append(row_norms[:CHUNK_ROWS])
            cosines.append((rows @ direction / row_norms)[:CHUNK_ROWS])
            distances = np.linalg.norm(np.diff(rows, axis=0), axis=1)
            steps.append(distances / np.maximum(row_norms[:-1], row_norms[1:]))
        first_step = steps[0][:1] if len(features) > 1 else np.ones(1)
        return cls(
            _smoothed(np.concatenate(norms)),
            _smoothed(np.concatenate(cosines)),
            np.concatenate([first_step, *steps]),
        )

    def frozen_lengths(self, frozen_step: float) -> Scores:
        """Return, for each of the T rows, the length of the frozen stretch that it is in, or 0.

        The rows of such a stretch repeat each other, but for a key frame now and then.
        """
        repeats = (_smoothed(self.steps) < frozen_step) & (self.steps < _MOST_KEY_FRAME_STEP)
        lengths = np.zeros(len(repeats))
        for first, stop in runs(repeats):
            # A video of few frames a second repeats most of its rows too, but it keeps moving on.
            if np.sort(self.steps[first:stop])[:-1].sum() < frozen_step * (stop - first):
                lengths[first:stop] = stop - first
        return lengths


@dataclass(frozen=True)
class DeadTime:
    """The (T,) masks of a video's blank rows, and of those in a long frozen stretch."""

    is_blank: Mask
    is_frozen: Mask

    @property
    def is_dead(self) -> Mask:
        """The rows that are blank or frozen."""
        return self.is_blank | self.is_frozen

    def screened(
        self, prediction: Prediction, predict_rows: Callable[[NDArray[np.int64]], Prediction]
    ) -> Prediction:
        """Take the dead time out of a prediction's short list, curves and class scores.

        The ranked segments stay the method's own, as the papers score them, unless all is dead.

        Args:
            prediction: What the method says of the whole video.
            predict_rows: Predicts some of its rows as a video. Blank rows are left out in this
                way, as a method may judge each row against the video's highest.
        """
        curves = np.zeros_like(prediction.curves)
        if self.is_dead.all():
            proposals: list[Detection] | None = None if prediction.proposals is None else []
            scores = np.zeros_like(prediction.class_scores)
            return replace(
                prediction,
                detections=[],
                class_scores=scores,
                merged=[],
                curves=curves,
                proposals=proposals,
            )
        visible_rows = np.flatnonzero(~self.is_blank)
        visible = predict_rows(visible_rows) if self.is_blank.any() else prediction
        curves[visible_rows] = visible.curves
        curves[self.is_frozen] = 0
        is_live = ~self.is_frozen[visible_rows]
        merged = [
            _longest_live_part(detection, visible_rows, is_live)
            for detection in visible.merged
            if is_live[rows_of(detection)].mean() > 0.5
        ]
        return replace(
            visible,
            detections=prediction.detections,
            proposals=prediction.proposals,
            merged=merged,
            curves=curves,
        )


@dataclass(frozen=True, eq=False)
class DeadTimeLimits:
    """The limits beyond which rows are unlike any that the training videos' events may have.

    Attributes:
        direction: The unit vector of the training videos' mean row, in their first stream.
        blank_norm: A row that changes little is blank if it is below this norm...
        blank_cosine: ...and below this cosine to `direction`.
        frozen_step: A row is frozen if it changes by less than this share of its norm.
        frozen_rows: A frozen stretch is dead from this length, or if it is the whole video.
    """

    direction: Scores
    blank_norm: float
    blank_cosine: float
    frozen_step: float
    frozen_rows: float

    @classmethod
    def fit(
        cls,
        videos: Sequence[VideoFeatures],
        tags: Sequence[Collection[str]],
        spans: Sequence[Spans],
        rows_per_second: float,
    ) -> Self:
        """Set the limits from training videos that hold events, so that no such event is dead.

        What is faint or frozen in a labelled event, in most of a video, or somewhere in most of a
        class's videos, is left to the model. Lights that go out in a few videos are not.

        Args:
            videos: The videos' features.
            tags: Each video's classes.
            spans: Each video's (N, 2) labelled spans and clicks, in rows. Tags give none.
            rows_per_second: The rate of the rows.
        """

        def by_class(values: Iterable[float]) -> list[float]:
            pairs = list(zip(values, tags, strict=True))
            return [
                float(np.median([value for value, held in pairs if label in held]))
                for label in {label for held in tags for label in held}
            ]

        def event_medians(curves: Sequence[Scores]) -> Iterable[float]:
            """Yield the median of each video's curve, and its median within each of its events."""
            for curve, video_spans in zip(curves, spans, strict=True):
                yield float(np.median(curve))
                for start_row, end_row in video_spans:
                    first = min(int(start_row), len(curve) - 1)
                    yield float(np.median(curve[first : max(math.ceil(end_row), first + 1)]))

        def least(curves: Sequence[Scores]) -> float:
            """Return the lowest value that is usual for any class, video or labelled event."""
            return min(*by_class(curve.min() for curve in curves), *event_medians(curves))

        direction = _mean_direction(videos)
        measured = [
            _RowMeasures.of(video, direction)
            for video in each_video("Measuring the training videos", videos, len(videos))
        ]
        usual_step = min(by_class(float(np.median(each.steps)) for each in measured))
        frozen_step = max(_FROZEN_STEP_SHARE * usual_step, _ROUNDING_STEP)
        frozen_rows = max(_LEAST_FROZEN_SECONDS * rows_per_second, _SMOOTHING_ROWS)
        frozen_lengths = [each.frozen_lengths(frozen_step) for each in measured]
        usual_longest = max(by_class(lengths.max() for lengths in frozen_lengths))
        if 2 * usual_longest > frozen_rows or any(event_medians(frozen_lengths)):
            # An animal that lies still for a minute here may do so for an hour in a new video. So
            # only a video of one unchanging picture is frozen, unless even such a one has an event.
            has_still_video = any(each.frozen_lengths(_ROUNDING_STEP).all() for each in measured)
            frozen_step, frozen_rows = 0 if has_still_video else _ROUNDING_STEP, math.inf
        return cls(
            direction,
            blank_norm=least([each.norms for each in measured]),
            blank_cosine=least([each.cosines for each in measured]) - _BLANK_COSINE_MARGIN,
            frozen_step=frozen_step,
            frozen_rows=frozen_rows,
        )

    @classmethod
    def of_array(cls, values: Scores) -> Self:
        """Read what `as_array` gave."""
        return cls(values[:-4].astype(np.float32), *values[-4:].tolist())

    def as_array(self) -> Scores:
        """Return the direction and then the four limits, as a checkpoint stores them."""
        return np.hstack(astuple(self), dtype=np.float64)

    def find(self, features: VideoFeatures) -> DeadTime:
        """Find the dead time of a video."""
        measures = _RowMeasures.of(features, self.direction)
        looks_blank = (
            (measures.norms < self.blank_norm)
            & (measures.cosines < self.blank_cosine)
            & ((_smoothed(measures.steps) < _MOST_BLANK_STEP) | (len(features) == 1))
        )
        is_blank = np.zeros_like(looks_blank)
        for first, stop in runs(looks_blank):
            # The row on either side may show the moment at which the picture goes or returns.
            is_blank[max(first - 1, 0) : stop + 1] = True
        least_rows = min(self.frozen_rows, len(features))
        is_frozen = measures.frozen_lengths(self.frozen_step) >= least_rows
        return DeadTime(is_blank, is_frozen)


def _mean_direction(videos: Sequence[VideoFeatures]) -> Scores:
    """Return the unit vector of the mean row of some videos' first stream, from a few rows each."""
    total = np.zeros(videos[0].stream_widths[0], np.float32)
    for video in videos:
        rows = np.linspace(0, len(video) - 1, _ROWS_FOR_THE_MEAN).astype(np.int64)
        total += video[rows][:, : len(total)].sum(axis=0)
    return total / max(float(np.linalg.norm(total)), _TINY)


def _smoothed(values: Scores) -> Scores:
    """Return the running median of (N,) values. Near either end, its window stays within them."""
    width = min(_SMOOTHING_ROWS, len(values))
    medians = np.median(sliding_window_view(values, width), axis=1)
    return np.pad(medians, (width // 2, (width - 1) // 2), mode="edge")


def _longest_live_part(
    detection: Detection, visible_rows: NDArray[np.int64], is_live: Mask
) -> Detection:
    """Move a detection from the visible rows to the video's, and cut it off at any dead time."""
    first = math.floor(detection.start_row)
    live = first + np.flatnonzero(is_live[first : math.ceil(detection.end_row)])
    part = max(np.split(live, np.flatnonzero(np.diff(visible_rows[live]) > 1) + 1), key=len)
    start_row, end_row = max(detection.start_row, part[0]), min(detection.end_row, part[-1] + 1)
    shift = visible_rows[part[0]] - part[0]
    return detection._replace(start_row=float(start_row + shift), end_row=float(end_row + shift))
