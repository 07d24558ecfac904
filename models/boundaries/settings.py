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

    iterations: PositiveInt | Literal["auto"] = "auto"
    """The number of training steps. `auto` draws each window five times, in 200 to 2,000 steps for
    UBoCo and 600 to 3,000 for SBoCo, or as many as `epochs` takes."""
    weight_decay: NonNegativeFloat = 0.01
    """AdamW's weight decay."""
    epochs: PositiveInt | Literal["none"] = "none"
    """The number of passes over the windows. `none` draws windows at random."""
    max_gradient_norm: NonNegativeFloat = 0.0
    """Gradients are clipped to this norm. At 0 they are not clipped."""
    batch_windows: PositiveInt = 8
    """The number of windows in a batch."""

    granularity: float = Field(1.0, ge=0.1, le=1000)
    """Scales the step of 0.25 s. At 4, it finds events that are four times as long."""
    window_steps: int = Field(40, ge=8, le=256)
    """The size of a temporal self-similarity matrix (TSM)."""
    width: PositiveInt = 128
    """The width of the encoder."""
    identity_start: bool = True
    """Whether the untrained encoder keeps the features' own similarities."""
    input_dropout: Dropout = 0.3
    """The share of the features that are dropped in training."""
    appearance_shift: NonNegativeFloat = 1.0
    """Training adds this much of a random step to a whole window."""
    similarity: Literal["cosine", "distance"] = "cosine"
    """How two steps are compared in the TSM."""
    gap_steps: PositiveInt = 8
    """The contrastive loss takes pairs up to this far apart."""
    least_similarity: float | Literal["none"] = 0.0
    """The loss pushes no pair below this. Neighbouring events that are driven to be opposites end
    up alternating along a single axis."""

    min_gap_steps: NonNegativeFloat = 2.4
    """Of two boundaries this near, the stronger stays."""
    min_change: NonNegativeFloat = 0.2
    """The features must change by this share of their spread, and by more than their jitter, so
    that a still video has no boundaries. At 0, noise gets through."""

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
    """The settings of UBoCo."""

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
    min_gap_steps: NonNegativeFloat = 3.0
    """Of two boundaries this near, the stronger stays. Within its reach, the kernel sees one change
    twice."""
    min_confidence: Share = 0.0
    """The score that puts a boundary on the short list."""
    encoder: bool = True
    """Whether there is an encoder. Without one, the features are parsed as they are, and nothing is
    trained."""
    feature_offset: NonNegativeFloat = 1.0
    """So many times a window's typical change in one step is added to all its features. Centring
    puts a mostly still scene at the origin, where cosines would measure only its noise."""
    parser: Literal["recursive", "threshold", "maxima"] = "recursive"
    """How a TSM becomes boundaries. `threshold` and `maxima` are the paper's ablations."""
    contrast: Literal["relative", "absolute"] = "relative"
    """The kernel. `absolute` is the paper's, whose scores depend on the scale of the TSM, are
    clipped at 1, and need thresholds of their own."""
    kernel_reach_steps: int = Field(3, ge=1, le=8)
    """The steps that the kernel sees on either side: the paper's h."""
    min_block_steps: PositiveInt = 5
    """A shorter block is not split: the paper's T1."""
    training_contrast: NonNegativeFloat = 0.5
    """The least contrast of a pseudo-label: the paper's T2, in training."""
    min_contrast: NonNegativeFloat = 0.4
    """The least contrast of a boundary: the paper's T2. Lower gives more boundaries."""
    min_share_of_best: Share = 0.6
    """A boundary needs this share of its window's best score. Lower keeps more faint changes beside
    a clear one, which are often mere movement."""
    top_share: Share = 0.0
    """Pseudo-labels are drawn from this best share of a block's steps: the paper's k."""
    anchor_share: Share = 1.0
    """The features' own share in the TSM that gives the pseudo-labels; the rest is the encoder's.
    An encoder that learns only from itself sharpens any drift into a boundary."""
    anchor_weight: NonNegativeFloat = 5.0
    """The weight of a loss that holds the encoder's TSM near the features'. Without it, the encoder
    keeps only the differences that it was trained on, and misses those of new footage."""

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
    """The score that a peak needs to count as a boundary."""
    decoder_width: PositiveInt = 8
    """The width of the ResNet on the matrices, whose stages are 1, 2, 4 and 2 times this."""
    contrastive_weight: NonNegativeFloat = 0.5
    """The weight of the boundary contrastive loss."""
    splice_share: Share = 0.3
    """The share of the training windows that are joined from two."""
    target_spread: Share = 0.5
    """The target of the steps beside a boundary."""
    peak_steps: PositiveInt = 5
    """A boundary has the highest score in a window this wide."""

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
