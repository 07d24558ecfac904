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

    learning_rate: PositiveFloat = 3e-3
    projection_width: PositiveInt | Literal["none"] = 64
    projection_rms: PositiveFloat = 0.3
    averaged_share: Share = 0.5

    sequence_rows: PositiveInt | Literal["auto"] = "auto"  # the papers' T
    batch_videos: PositiveInt = 10
    pairs: NonNegativeInt = 3  # of videos in a batch that share a class
    top_k_divisor: PositiveInt | Literal["auto"] = "auto"  # top-k pooling has k = T / this
    background_videos: bool = True  # whether videos without tags are drawn
    min_video_rows: PositiveInt = 1  # a shorter video is drawn only for pairs, and has no segments
    # So many times, the videos longer than T are searched for rare events (`models.weak.mining`).
    mining_rounds: NonNegativeInt = 4
    presence_weight: NonNegativeFloat = 3.0  # of a loss that is in neither paper

    # Augmentation. The shift adds this much of a random training row to every row of a video.
    input_dropout: Dropout = 0.15
    appearance_shift: NonNegativeFloat = 0.5

    decoding: Literal["contrast", "peaks", "paper"] = "contrast"
    smoothing_rows: NonNegativeInt = 3
    sub_row_bounds: bool = False  # unless decoding=paper, bounds may lie within a row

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
