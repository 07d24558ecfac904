"""Crops, the stretches of videos that training sees, and the ways of choosing them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from models.actionformer.settings import ActionFormerSettings
from models.data import Rows, TrainingSet
from models.segments import Labels, Scores, Spans, span_lengths

_ATTEMPTS = 200  # to find a crop of the paper's that holds a span
_LEAST_SHARE_OF_VIDEO = 0.9  # that a crop of the paper's takes from a short video
_LEAST_SHARE_OF_SPAN = 0.5  # that must lie in a crop for the span to count there

Times = NDArray[np.floating]  # of any shape, in rows


@dataclass(frozen=True)
class Crop:
    """A stretch of a training video, played at some speed. It lies wholly within the video.

    Attributes:
        video: An index into `TrainingSet.videos`.
        start_row: Where it starts in the video.
        rows: Its own length.
        speed: How many of the video's rows pass in one of its own.
    """

    video: int
    start_row: int
    rows: int
    speed: float = 1.0

    def to_crop(self, video_times: Times) -> Times:
        """Convert times in the video to times in the crop."""
        return (video_times - self.start_row) / self.speed

    def to_video(self, crop_times: Times) -> Times:
        """Convert times in the crop to times in the video."""
        return crop_times * self.speed + self.start_row

    @property
    def video_rows(self) -> NDArray[np.int64]:
        """The (rows,) indices of the video's rows that it shows."""
        return self.to_video(np.arange(self.rows) + 0.5).astype(np.int64)

    def read(self, video: Rows) -> Tensor:
        """Give its (rows, D) features. Rows are repeated or skipped, but never blended."""
        shown = self.video_rows
        return video[self.start_row : shown[-1] + 1][shown - self.start_row]

    def cut(self, spans: Spans, slack_rows: float = 0.0) -> tuple[Spans, NDArray[np.bool_]]:
        """Convert (N, 2) spans in the video to the crop's time, and cut them off at its ends.

        Args:
            spans: (N, 2).
            slack_rows: How far a span may go on after the last row.

        Returns:
            The (N, 2) cut spans, and for each whether at least half of it is left.
        """
        whole = self.to_crop(spans)
        cut = whole.clip(0, self.rows + slack_rows)
        left = span_lengths(cut)
        return cut, (left > 0) & (left >= _LEAST_SHARE_OF_SPAN * span_lengths(whole))


def random_crop(
    video: int,
    video_rows: int,
    around_row: float,
    settings: ActionFormerSettings,
    rng: np.random.Generator,
) -> Crop:
    """Draw a crop of a video, at a random speed, that holds the time `around_row` somewhere."""
    speed = (1 + settings.stretch) ** rng.uniform(-1, 1) if video_rows > 1 else 1.0
    rows = max(min(int(settings.crop_rows), int(video_rows / speed)), 1)
    start_row = round(around_row - rng.uniform(0.1, 0.9) * rows * speed)
    last_start_row = math.floor(video_rows - rows * speed)
    return Crop(video, max(min(start_row, last_start_row), 0), rows, speed)


@dataclass(frozen=True)
class Anchors:
    """The N stretches of all the training videos around which crops are drawn.

    Attributes:
        videos: (N,), indices into `TrainingSet.videos`.
        spans: (N, 2), in rows.
        labels: (N,).
        weights: (N,), the part of an action that each stands for.
    """

    videos: NDArray[np.int64]
    spans: Spans
    labels: Labels
    weights: Scores


class RandomCrops:
    """Draws some crops around anchors, however rare they are, and the rest around any usable row.

    Args:
        anchors: Of all the videos.
        video_rows: Each video's length.
        usable_rows: For each video, the indices of the rows that training can learn from.
        settings: The crops' sizes, and the share of them that have an anchor.
    """

    def __init__(
        self,
        anchors: Anchors,
        video_rows: Sequence[int],
        usable_rows: Sequence[range | NDArray[np.int64]],
        settings: ActionFormerSettings,
    ) -> None:
        self._anchors = anchors
        self._video_rows = video_rows
        self._usable_rows = usable_rows
        self._usable_ends = np.cumsum([len(rows) for rows in usable_rows])
        self._settings = settings
        # A class is drawn in proportion to the square root of its number of actions.
        _, kinds = np.unique(anchors.labels, return_inverse=True)
        kind_weights = np.bincount(kinds, anchors.weights)
        self._cumulative_odds = (anchors.weights / np.sqrt(kind_weights[kinds])).cumsum()

    @classmethod
    def around_spans(cls, data: TrainingSet, settings: ActionFormerSettings) -> Self:
        """Take the labelled spans as the anchors, and all rows as usable."""
        counts = [len(timed.labels) for timed in data.timed_labels]
        anchors = Anchors(
            videos=np.arange(len(counts)).repeat(counts),
            spans=np.concatenate([timed.spans for timed in data.timed_labels]),
            labels=np.concatenate([timed.labels for timed in data.timed_labels]),
            weights=np.ones(sum(counts)),
        )
        video_rows = data.video_rows.tolist()
        return cls(anchors, video_rows, [range(rows) for rows in video_rows], settings)

    def draw(self, rng: np.random.Generator, iteration: int) -> list[Crop]:
        """Draw one batch's crops."""
        crops = []
        for _ in range(int(self._settings.batch_crops)):
            is_anchored = len(self._cumulative_odds) and rng.random() < self._settings.span_share
            video, row = self._anchor(rng) if is_anchored else self._usable_time(rng)
            crops.append(random_crop(video, self._video_rows[video], row, self._settings, rng))
        return crops

    def _anchor(self, rng: np.random.Generator) -> tuple[int, float]:
        """Draw an anchor, and give its video and its middle."""
        anchor = self._cumulative_odds.searchsorted(rng.uniform(0, self._cumulative_odds[-1]))
        return int(self._anchors.videos[anchor]), float(self._anchors.spans[anchor].mean())

    def _usable_time(self, rng: np.random.Generator) -> tuple[int, float]:
        """Draw a moment in any usable row, and give its video and its time in rows."""
        share_of_row, whole_rows = math.modf(rng.uniform(0, self._usable_ends[-1]))
        index = int(whole_rows)
        video = int(self._usable_ends.searchsorted(index, "right"))
        rows = self._usable_rows[video]
        in_earlier_videos = int(self._usable_ends[video]) - len(rows)
        return video, rows[index - in_earlier_videos] + share_of_row


class EpochCrops:
    """Draws the paper's crops: one of each video in an epoch, with a span in it if possible."""

    def __init__(self, data: TrainingSet, settings: ActionFormerSettings) -> None:
        self._data = data
        self._settings = settings

    def draw(self, rng: np.random.Generator, iteration: int) -> list[Crop]:
        """Draw one batch's crops. Videos that would not fill an epoch's last batch are left out."""
        videos, batch_size = len(self._data.videos), int(self._settings.batch_crops)
        epoch, batch = divmod(iteration, max(videos // batch_size, 1))
        with_last_batches = epoch * math.ceil(videos / batch_size) + batch
        chosen = self._data.epoch_batch(videos, batch_size, with_last_batches)
        return [self._crop(video, rng) for video in chosen.tolist()]

    def _crop(self, video: int, rng: np.random.Generator) -> Crop:
        video_rows, rows = int(self._data.video_rows[video]), int(self._settings.crop_rows)
        if video_rows <= rows:
            rows = int(rng.integers(round(_LEAST_SHARE_OF_VIDEO * video_rows), video_rows + 1))
        spans = self._data.timed_labels[video].spans
        for _ in range(_ATTEMPTS):
            crop = Crop(video, int(rng.integers(video_rows - rows + 1)), rows)
            if not len(spans) or crop.cut(spans, self._settings.crop_slack_rows)[1].any():
                break
        return crop
