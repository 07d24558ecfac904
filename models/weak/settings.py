"""The settings that W-TALC and DELU share, and how they follow the training set."""

import statistics
from collections.abc import Sequence
from types import MappingProxyType
from typing import Literal, Self

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from models.contract import Dropout, Settings, Share, Supervision, clamp
from models.data import DatasetStats

_ITERATION_RANGE = (500, 5000)
_DRAWS_PER_VIDEO = 35
_MIN_POOLED_ROWS = 6  # the papers' share of a short video would be only a row or two
_MIN_DIVISOR = 3
MOST_SEQUENCE_ROWS = 128

# The values that both papers share, with every addition of ours switched off.
AS_PUBLISHED = {
    "projection_width": "none",
    "projection_rms": 1.0,
    "batch_videos": 10,
    "pairs": 3,
    "input_dropout": 0.0,
    "appearance_shift": 0.0,
    "mining_rounds": 0,
    "presence_weight": 0.0,
    "decoding": "paper",
    "smoothing_rows": 0,
    "sub_row_bounds": False,
    "background_videos": True,
    "min_video_rows": 1,
    "averaged_share": 0.0,
    "min_confidence": "auto",
}


class WeakSettings(Settings):
    """The settings of batches, augmentation and decoding for a method that learns from tags."""

    after_training = Settings.after_training | {"decoding", "smoothing_rows", "sub_row_bounds"}
    former_values = MappingProxyType({"mining_rounds": 0, "presence_weight": 0.0})

    iterations: PositiveInt | Literal["auto"] = "auto"
    """The number of training steps. `auto` draws each video 35 times, in 500 to 5,000 steps."""
    learning_rate: PositiveFloat = 3e-3
    """Adam's learning rate, which stays constant."""
    projection_width: PositiveInt | Literal["none"] = 64
    projection_rms: PositiveFloat = 0.3
    averaged_share: Share = 0.5

    sequence_rows: PositiveInt | Literal["auto"] = "auto"
    """The length of a training sample, the papers' T. `auto` is the longest video for W-TALC and
    the median one for DELU, up to 128."""
    batch_videos: PositiveInt = 10
    """The number of videos in a batch."""
    pairs: NonNegativeInt = 3
    """The number of pairs of videos in a batch that share a class."""
    top_k_divisor: PositiveInt | Literal["auto"] = "auto"
    """A sample's score pools its best rows, one in this many. `auto` is the paper's value, or down
    to 3 for short videos."""
    background_videos: bool = True
    """Whether videos without tags are drawn."""
    min_video_rows: PositiveInt = 1
    """A shorter video is drawn only for pairs, and has no segments."""
    mining_rounds: NonNegativeInt = 4
    """How many times the videos that are longer than a sample are searched for rare events."""
    presence_weight: NonNegativeFloat = 3.0
    """The weight of a binary loss on each class against the background, which makes logits compare
    between videos. It is in neither paper."""

    # Augmentation
    input_dropout: Dropout = 0.15
    """The share of the features that are dropped in training."""
    appearance_shift: NonNegativeFloat = 0.5
    """Training adds this much of a random row to all of a video's rows, to hide who is in view."""

    decoding: Literal["contrast", "peaks", "paper"] = "contrast"
    """How curves become segments. `paper` is the method's own inference, `contrast` ranks runs by
    how they stand out, and `peaks` ranks them mostly by height."""
    smoothing_rows: NonNegativeInt = 3
    """The width of a moving mean over the curves, which is triangular for `contrast`. DELU's
    `paper` decoding has none."""
    sub_row_bounds: bool = False
    """Whether a segment ends where its score crosses the level, within a row. `decoding=paper`
    ignores it."""

    @model_validator(mode="after")
    def _check_pairs_fit(self) -> Self:
        if 2 * self.pairs > self.batch_videos:
            raise ValueError("batch_videos must be at least twice pairs")
        return self

    @property
    def learns_from(self) -> Supervision:
        """Ask for video-level tags."""
        return "tags"

    def auto_values(self, stats: DatasetStats) -> dict[str, int]:
        """Choose enough iterations to draw each video about 35 times."""
        draws = _DRAWS_PER_VIDEO * len(stats.video_rows)
        return {"iterations": clamp(draws // self.batch_videos, *_ITERATION_RANGE)}


def pooling_divisor(video_rows: Sequence[int], published: int) -> int:
    """Give a paper's top-k divisor, or a smaller one if the median video is short."""
    return clamp(statistics.median_high(video_rows) // _MIN_POOLED_ROWS, _MIN_DIVISOR, published)
