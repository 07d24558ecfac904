"""DELU's settings, with those of its authors' launch scripts as presets."""

import statistics
from typing import Literal

from pydantic import Field, NonNegativeFloat, PositiveInt, field_validator

from models.contract import Dropout, clamp
from models.data import DatasetStats
from models.weak.settings import AS_PUBLISHED, MOST_SEQUENCE_ROWS, WeakSettings, pooling_divisor

_SEQUENCE_ROWS_RANGE = (8, MOST_SEQUENCE_ROWS)


class DeluSettings(WeakSettings):
    """The settings of DELU. With `edl_weight` and `progressive_weight` at 0, it is CO2-Net."""

    after_training = WeakSettings.after_training | {"class_threshold", "thresholds", "min_rows"}

    weight_decay: NonNegativeFloat = 1e-3
    """Adam's weight decay, a coupled L2 penalty."""

    # The network
    attention_dropout: Dropout = 0.5
    """The dropout in the attention branches."""
    dropout: Dropout = 0.5
    """The dropout in the fusion layer and the classifier."""
    pool_rows: PositiveInt = 1
    """The width of a moving mean over the class activation sequence and the attention. It is
    odd."""

    # The losses
    evidence_divisor: PositiveInt | Literal["auto"] = "auto"
    """A video's evidence pools its most attended rows, one in this many. It is the paper's r_a, as
    `top_k_divisor` is r. `auto` is 9, or down to 3 for short videos."""
    evidence_loss: Literal["balanced", "squared"] = "balanced"
    """The form of the evidential loss: `balanced` as for THUMOS14, or `squared` as for
    ActivityNet."""
    progressive_amplitude: float = Field(0.7, ge=0, le=1)
    """How far the progressive loss weights rows up and down: the paper's Δ."""
    progressive_order: Literal["argsort", "rank"] = "rank"
    """How the progressive weights go to the rows: `rank` as the paper describes, or `argsort` as
    its code does."""
    casl_weight: NonNegativeFloat = 1.0
    """The weight of the co-activity similarity loss."""
    mutual_weight: NonNegativeFloat = 1.0
    """The weight of the loss that makes the two streams' attention agree."""
    norm_weight: NonNegativeFloat = 0.8
    """The weight of the loss that keeps the attention sparse."""
    guide_weight: NonNegativeFloat = 0.4
    """The weight of the loss that makes the attention the opposite of the background's
    probability."""
    edl_weight: NonNegativeFloat = 1.3
    """The weight of the video-level evidential loss."""
    progressive_weight: NonNegativeFloat = 0.4
    """The weight of the snippet-level progressive loss."""

    class_threshold: float = Field(0.2, ge=0, le=1)
    """With `decoding=paper`, the video-level score that keeps a class."""
    thresholds: PositiveInt = 10
    """With `decoding=paper`, how many thresholds from 0.1 to 0.9 are applied to the attention."""
    min_rows: PositiveInt = 1
    """With `decoding=paper`, the length of the shortest detection."""

    @field_validator("pool_rows")
    @classmethod
    def _check_odd(cls, rows: int) -> int:
        if rows % 2 == 0:
            raise ValueError("must be odd")
        return rows

    def auto_values(self, stats: DatasetStats) -> dict[str, int]:
        """Resample to the median video's length, and pool a larger share of short videos."""
        video_rows = stats.video_rows
        return super().auto_values(stats) | {
            "sequence_rows": clamp(statistics.median_high(video_rows), *_SEQUENCE_ROWS_RANGE),
            "top_k_divisor": pooling_divisor(video_rows, published=7),
            "evidence_divisor": pooling_divisor(video_rows, published=9),
        }


_THUMOS14 = AS_PUBLISHED | {
    "iterations": 5000,
    "learning_rate": 5e-5,
    "weight_decay": 1e-3,
    "sequence_rows": 320,
    "attention_dropout": 0.5,
    "dropout": 0.7,
    "pool_rows": 1,
    "top_k_divisor": 7,
    "evidence_divisor": 9,
    "evidence_loss": "balanced",
    "progressive_amplitude": 0.7,
    "progressive_order": "argsort",
    "casl_weight": 1.0,
    "mutual_weight": 1.0,
    "norm_weight": 0.8,
    "guide_weight": 0.4,
    "edl_weight": 1.3,
    "progressive_weight": 0.4,
    "class_threshold": 0.2,
    "thresholds": 10,
    "min_rows": 1,
}
_ACTIVITYNET12 = _THUMOS14 | {
    "iterations": 22_000,
    "learning_rate": 3e-5,
    "weight_decay": 5e-4,
    "sequence_rows": 60,
    "min_video_rows": 11,
    "pool_rows": 13,
    "top_k_divisor": 5,
    "evidence_divisor": 5,
    "evidence_loss": "squared",
    "progressive_amplitude": 0.2,
    "guide_weight": 0.8,
    "edl_weight": 1.2,
    "progressive_weight": 0.2,
}
_CO2NET = {"guide_weight": 0.8, "edl_weight": 0.0, "progressive_weight": 0.0}
PRESETS = {
    "thumos14": _THUMOS14,
    "thumos14-2024": _THUMOS14 | {"thresholds": 20, "min_rows": 2},  # the same training
    "activitynet12": _ACTIVITYNET12,
    "co2net-thumos14": _THUMOS14 | _CO2NET | {"sequence_rows": 500},
    "co2net-activitynet12": _ACTIVITYNET12 | _CO2NET,
}
