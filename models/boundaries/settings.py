"""UBoCo's and SBoCo's settings. docs/boundaries.md says where the presets' sizes come from."""

import math
from collections.abc import Mapping
from typing import Any, ClassVar, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveInt, model_validator

from models.contract import Dropout, Presets, Settings, Share, Supervision, clamp
from models.data import DatasetStats

_STEP_SECONDS = 0.25
_DRAWS_PER_WINDOW = 5


class BoundarySettings(Settings):
    """The settings of the windows, the encoder and the BoCo loss, which both methods share."""

    after_training = Settings.after_training | {"min_gap_steps", "min_change"}
    least_spread = 0.6  # a codec's key frames move a still picture's features by up to a tenth
    iteration_range: ClassVar[tuple[int, int]] = (200, 2000)

    weight_decay: NonNegativeFloat = 0.01  # decoupled, as in AdamW
    epochs: PositiveInt | Literal["none"] = "none"  # `none` draws windows at random
    max_gradient_norm: NonNegativeFloat = 0.0
    batch_windows: PositiveInt = 8

    granularity: float = Field(1.0, ge=0.1, le=1000)  # 4 finds events four times as long
    window_steps: int = Field(40, ge=8, le=256)
    width: PositiveInt = 128
    identity_start: bool = True  # the untrained encoder keeps the features' own similarities
    input_dropout: Dropout = 0.3
    appearance_shift: NonNegativeFloat = 1.0  # adds so much of a random step to a whole window
    similarity: Literal["cosine", "distance"] = "cosine"
    gap_steps: PositiveInt = 8  # the BoCo loss takes pairs up to this far apart
    # The loss pushes no pair below this. Neighbouring events that are driven to be opposites
    # end up alternating along a single axis.
    least_similarity: float | Literal["none"] = 0.0

    min_gap_steps: NonNegativeFloat = 2.4  # of two boundaries this near, the stronger stays
    min_change: NonNegativeFloat = 0.2  # as a share of the features' spread; 0 lets noise through

    @property
    def hop_steps(self) -> int:
        """Count the steps from one window to the next in prediction, where they overlap by half."""
        return self.window_steps // 2

    def step_rows(self, rows_per_second: float) -> int:
        """Count the rows that are pooled into one step."""
        return max(round(self.granularity * _STEP_SECONDS * rows_per_second), 1)

    def auto_values(self, stats: DatasetStats) -> dict[str, int]:
        """Choose the iterations from the number of windows that tile the training videos."""
        window_rows = self.window_steps * self.step_rows(stats.rows_per_second)
        windows = sum(math.ceil(rows / window_rows) for rows in stats.video_rows)
        if self.epochs == "none":
            draws = _DRAWS_PER_WINDOW * windows
            return {"iterations": clamp(draws // self.batch_windows, *self.iteration_range)}
        return {"iterations": self.epochs * math.ceil(windows / self.batch_windows)}


class UBoCoSettings(BoundarySettings):
    """The settings of UBoCo. The symbols in the comments are those of RTP."""

    after_training = BoundarySettings.after_training | {
        "parser",
        "min_contrast",
        "min_share_of_best",
    }
    former_values: ClassVar[Mapping[str, Any]] = {
        "feature_offset": 0.0,
        "contrast": "absolute",
        "min_share_of_best": 0.0,
        "anchor_weight": 0.0,
    }

    batch_windows: PositiveInt = 4
    window_steps: int = Field(80, ge=8, le=256)
    input_dropout: Dropout = 0.0
    appearance_shift: NonNegativeFloat = 0.0
    min_gap_steps: NonNegativeFloat = 3.0  # within its reach, the kernel sees one change twice
    min_confidence: Share = 0.0
    encoder: bool = True  # false parses the features as they are, and trains nothing
    # So many times a window's typical change in one step is added to all its features. Centring
    # puts a mostly still scene at the origin, where cosines would measure only its noise.
    feature_offset: NonNegativeFloat = 1.0
    parser: Literal["recursive", "threshold", "maxima"] = "recursive"
    # `absolute` is the paper's kernel, whose scores depend on the scale of the TSM.
    contrast: Literal["relative", "absolute"] = "relative"
    kernel_reach_steps: int = Field(3, ge=1, le=8)  # h
    min_block_steps: PositiveInt = 5  # T1
    training_contrast: NonNegativeFloat = 0.5  # T2, for the pseudo-labels
    min_contrast: NonNegativeFloat = 0.4  # T2, for the result
    # Where a window's boundaries stand out clearly, its much weaker contrasts are mere movement.
    min_share_of_best: Share = 0.6
    top_share: Share = 0.0  # k: pseudo-labels are drawn from this share of a block's steps
    # The input features' share in the TSM that gives the pseudo-labels; the rest is the encoder's.
    # An encoder that learns only from itself sharpens any drift into a boundary.
    anchor_share: Share = 1.0
    # The weight of a loss that holds the encoder's TSM near the input features'. Without it, the
    # encoder keeps only the differences that it was trained on, and misses those of new footage.
    anchor_weight: NonNegativeFloat = 5.0

    @model_validator(mode="after")
    def _check_reach(self) -> Self:
        # One step on either side has no variation of its own to compare a change with.
        if self.contrast == "relative" and self.kernel_reach_steps == 1:
            raise ValueError("kernel_reach_steps=1 needs contrast=absolute")
        return self

    @property
    def learns_from(self) -> Supervision:
        """Ask for no labels."""
        return "nothing"


class SBoCoSettings(BoundarySettings):
    """The settings of SBoCo."""

    after_training = BoundarySettings.after_training | {"peak_steps"}
    iteration_range = (600, 3000)

    averaged_share: Share = 0.5
    min_confidence: Share = 0.35
    decoder_width: PositiveInt = 8  # its stages are 1, 2, 4 and 2 times this
    contrastive_weight: NonNegativeFloat = 0.5
    splice_share: Share = 0.3  # so many of the windows are joined from two
    target_spread: Share = 0.5  # the target of the steps beside a boundary
    peak_steps: PositiveInt = 5  # a boundary has the highest score in a window this wide

    @property
    def learns_from(self) -> Supervision:
        """Ask for the times of boundaries."""
        return "boundaries"


_PUBLISHED = {
    "iterations": "auto",
    "weight_decay": 0.01,
    "projection_width": "none",
    "projection_rms": 1.0,
    "averaged_share": 0.0,
    "epochs": 10,
    "granularity": 1.0,
    "window_steps": 40,
    "width": 512,
    "identity_start": False,
    "input_dropout": 0.0,
    "appearance_shift": 0.0,
    "least_similarity": "none",
    "gap_steps": 8,
    "min_gap_steps": 2.4,
    "min_change": 0.0,
}
UBOCO_PRESETS: Presets = {
    "kinetics-gebd": _PUBLISHED
    | {
        "learning_rate": 1e-3,
        "max_gradient_norm": 0.0,
        "batch_windows": 32,
        "similarity": "cosine",
        "min_confidence": 0.0,
        "encoder": True,
        "parser": "recursive",
        "feature_offset": 0.0,
        "contrast": "absolute",
        "kernel_reach_steps": 2,
        "min_block_steps": 5,
        "training_contrast": 0.1,
        "min_contrast": 0.1,
        "min_share_of_best": 0.0,
        "top_share": 0.1,
        "anchor_share": 0.0,
        "anchor_weight": 0.0,
    }
}
SBOCO_PRESETS: Presets = {
    "kinetics-gebd": _PUBLISHED
    | {
        "learning_rate": 1e-4,
        "max_gradient_norm": 2.0,
        "batch_windows": 256,
        "similarity": "distance",
        "min_confidence": 0.1,
        "decoder_width": 64,
        "contrastive_weight": 0.5,
        "splice_share": 0.3,
        "target_spread": 0.0,
        "peak_steps": 5,
    }
}
