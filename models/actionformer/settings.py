"""ActionFormer's settings, how they follow the training spans, and the published ones."""

import math
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from models.actionformer.steps import Pyramid
from models.contract import Dropout, Presets, Settings, Share, Supervision, clamp
from models.data import DatasetStats
from models.segments import Labels, Scores, span_lengths

_SHORT_SPAN_STEPS = 4  # Rows are pooled as long as a short span keeps so many steps.
_LEVEL_RANGE = (4, 7)
_CROP_STEP_RANGE = (64, 256)  # of the finest level
# Within that range a crop is as long as so many long spans: without confusion, and with it.
_CROP_LONG_SPANS, _CONFUSED_CROP_LONG_SPANS = 2, 4
# Confusion rises from 0 to 1 as spans cover these shares of the time. Where actions are sparse,
# their neighbours say little of them, and it would mostly mix them with the background.
_CONFUSED_COVERAGE = (0.6, 0.8)
_BATCH_STEPS = 512
_BATCH_CROP_RANGE = (2, 16)
_ITERATIONS_FOR_THOUSAND_SPANS = 1000
_ITERATION_GROWTH = 0.6  # the power of the number of spans with which the iterations grow
_ITERATION_RANGE = (400, 6000)
# With few spans, disturbed crops blur the classes more than they harden the network.
_DISTURBED_SHARE_PER_SPAN = 0.002
_MOST_DISTURBED_SHARE = 0.6


class ActionFormerSettings(Settings):
    """The settings of ActionFormer. The preset switches off all that the paper does not have."""

    after_training = Settings.after_training | {
        "min_score",
        "max_candidates",
        "max_segments",
        "cap_rows",
        "contrast_power",
        "nms_sigma",
        "voting_iou",
    }

    iterations: PositiveInt | Literal["auto"] = "auto"
    """The number of training steps. `auto` is 1,000 * (spans / 1,000)^0.6, from 400 to 6,000, or as
    many as `epochs` takes."""

    # The optimizer
    learning_rate: PositiveFloat = 3e-3
    """AdamW's highest learning rate."""
    weight_decay: NonNegativeFloat = 0.05
    averaged_share: Share = 0.3
    warmup_share: Dropout = 0.1
    """The share of the iterations over which the learning rate rises."""
    max_gradient_norm: NonNegativeFloat = 1.0
    """Gradients are clipped to this norm. At 0 they are not clipped."""
    weight_momentum: Dropout = 0.0
    """Above 0, the weights that are kept are a running mean with this momentum."""

    # Crops
    epochs: PositiveInt | Literal["none"] = "none"
    """With a number, an epoch takes one crop of each video, as in the paper, and none is stretched.
    `none` draws crops at random."""
    crop_rows: PositiveInt | Literal["auto"] = "auto"
    """The length of a training crop. `auto` is 2 long spans (the 98th percentile), or 4 with
    confusion, within 64 to 256 steps. It is at least 1.5 long spans, unless no video is that
    long."""
    batch_crops: PositiveInt | Literal["auto"] = "auto"
    """The number of crops in a batch. `auto` is as many as make 512 steps, from 2 to 16."""
    crop_slack_rows: NonNegativeFloat = 0.0
    """How far a span may reach beyond a crop's end without being cut there."""
    span_share: Share = 0.5
    """The share of the random crops that are drawn around a span, favouring rare classes. The
    others come from anywhere, idle time included."""

    # Augmentation
    stretch: Share = 0.15
    """A random crop is played up to this share faster or slower."""
    input_dropout: Dropout = 0.2
    """The share of the features that are dropped in training."""
    disturbed_share: Share | Literal["auto"] = "auto"
    """The share of stretches that are confused, and of crops that are blended and shifted. `auto`
    is spans / 500 and at most 0.6, because with few spans it does harm."""
    confusion: Share | Literal["auto"] = "auto"
    """How strongly stretches are mixed with others of their crop, so that the network heeds the
    actions around them. It does harm where actions are sparse, so `auto` rises from 0 to 1 as spans
    cover 60% to 80% of the time."""
    blend: Share = 1.0
    """How far a crop fades in and out of random rows."""
    shift: NonNegativeFloat = 0.2
    """How much of the difference of two random rows is added to a crop."""

    # The network
    pooled_rows: PositiveInt | Literal["auto"] = "auto"
    """The rows that are averaged into a step of the finest level. `auto` leaves a short span 4
    steps. That is the 10th percentile, or the median of the shortest class if that is less."""
    offset_rows: NonNegativeFloat = 0.0
    """By how many rows a row's frames are later than its time says. It becomes 0 on a set that
    was imported with a window or offsets."""
    levels: Annotated[int, Field(ge=1, le=10)] | Literal["auto"] = "auto"
    """The number of levels of the pyramid. `auto` is from 4 to 7, so that a long span is at most 8
    steps of the coarsest."""
    width: PositiveInt = 64
    """The width of the network."""
    stem_blocks: NonNegativeInt = 1
    """The number of transformer blocks before the first halving."""
    attention: bool = True
    """Whether attention makes the coarser levels. Without it, max pooling alone does."""
    heads: PositiveInt = 4
    """The number of attention heads, which must divide `width`."""
    window_steps: Annotated[int, Field(ge=3)] = 37
    """The number of steps that local attention sees. It is odd."""
    mlp_ratio: PositiveInt = 2
    """How many times wider than `width` a block's hidden layer is."""
    branch_scale: PositiveFloat = 0.3
    """The initial scale of each residual branch."""
    drop_path: Dropout = 0.1
    """How often training skips a residual branch."""
    head_layers: NonNegativeInt = 1
    """The number of layers before each head's last convolution."""
    initial_distance: NonNegativeFloat = 2.0
    """The distance to start and end that the untrained network gives, in strides."""

    # The losses
    centre_radius: PositiveFloat = 1.5
    """A span is taught to the steps within this many strides of its centre."""
    regression_weight: NonNegativeFloat = 1.0
    """The weight of the distance-IoU loss."""
    dense_weight: NonNegativeFloat = 0.2
    """The weight of a head that classifies every step of the finest level, and gives the report's
    curves. At 0 there is no such head, and no contrast."""

    # Decoding
    min_score: Share = 0.005
    """Candidates and segments that score less are dropped."""
    max_candidates: PositiveInt = 500
    """The most candidates of each level, before soft-NMS."""
    max_segments: PositiveInt = 300
    """The most segments of a video, after soft-NMS."""
    cap_rows: PositiveInt = 1024
    """In a longer video, `max_candidates` and `max_segments` grow in proportion."""
    contrast_power: NonNegativeFloat = 1.5
    """How strongly a candidate loses score if it does not stand out from its flanks in the dense
    head's curves."""
    nms_sigma: PositiveFloat = 0.3
    """The width of soft-NMS's Gaussian. Lower suppresses overlapping segments more."""
    voting_iou: float = Field(0.6, ge=0.1, le=1)
    """A segment moves to the weighted mean of the candidates that overlap it this much. At 1 there
    is no voting."""

    @model_validator(mode="after")
    def _check_attention(self) -> Self:
        if self.width % self.heads:
            raise ValueError("width must be a multiple of heads")
        if self.window_steps % 2 == 0:
            raise ValueError("window_steps must be odd")
        return self

    @property
    def learns_from(self) -> Supervision:
        """Ask for spans."""
        return "spans"

    @property
    def pyramid(self) -> Pyramid:
        """The shape of the network's pyramid."""
        return Pyramid(int(self.levels), int(self.pooled_rows), self.offset_rows)

    def padded_rows(self, rows: int) -> int:
        """Give the length to which an input is padded.

        The authors pad to a whole crop or, beyond that, to a whole number of the coarsest level's
        attention windows. Here padding stops after one coarsest step, as more changes no output.
        """
        pyramid = self.pyramid
        published = pyramid.round_up(int(self.crop_rows))
        if rows > published:
            window_rows = (self.window_steps - 1) * pyramid.coarsest_stride
            published = math.ceil(rows / window_rows) * window_rows
        return min(published, pyramid.round_up(rows) + pyramid.coarsest_stride)

    def cap(self, count: int, video_rows: int) -> int:
        """Scale a cap on candidates or segments to a video's length."""
        return max(count, math.ceil(count * video_rows / self.cap_rows))

    def resolve_auto(self, stats: DatasetStats) -> Self:
        """Choose the `confusion`, on which the crops' length depends, and then the rest."""
        if self.confusion != "auto":
            return super().resolve_auto(stats)
        covered_rows = sum(span_lengths(timed.spans).sum() for timed in stats.timed_labels)
        confusion = np.interp(covered_rows / sum(stats.video_rows), _CONFUSED_COVERAGE, (0, 1))
        chosen = self._with_auto_replaced({"confusion": round(float(confusion), 2)})
        return chosen.resolve_auto(stats)

    def auto_values(self, stats: DatasetStats) -> dict[str, float]:
        """Size the pyramid and the crops to fit the training spans, and choose the iterations."""
        span_rows = np.concatenate([span_lengths(timed.spans) for timed in stats.timed_labels])
        labels = np.concatenate([timed.labels for timed in stats.timed_labels])
        sizes = self.sizes_for(span_rows, max(stats.video_rows), labels)
        values = schedule_for(len(span_rows)) | sizes
        if self.epochs != "none":
            batches = max(len(stats.video_rows) // sizes["batch_crops"], 1)
            values["iterations"] = self.epochs * batches
        return values

    def sizes_for(
        self, span_rows: Scores, longest_video_rows: int, labels: Labels | None = None
    ) -> dict[str, int]:
        """Choose the pyramid, the crops and the batch, given the (N,) lengths of the actions.

        With their (N,) `labels`, a rare class of short actions is not pooled away.
        """
        short, long = np.quantile(span_rows, [0.1, 0.98]).clip(1)
        if labels is not None:
            short = min(short, *(np.median(span_rows[labels == label]) for label in set(labels)))
        pooled_rows = _unless_set(self.pooled_rows, max(int(short / _SHORT_SPAN_STEPS), 1))
        # A level takes spans of up to 8 of its strides.
        levels = 1 + math.ceil(math.log2(long / (8 * pooled_rows)))
        pyramid = Pyramid(_unless_set(self.levels, clamp(levels, *_LEVEL_RANGE)), pooled_rows)
        long_spans = _CONFUSED_CROP_LONG_SPANS if self.confusion else _CROP_LONG_SPANS
        crop_steps = clamp(int(long_spans * long / pooled_rows), *_CROP_STEP_RANGE)
        crop_rows = max(crop_steps * pooled_rows, math.ceil(1.5 * long))
        crop_rows = _unless_set(
            self.crop_rows, pyramid.round_up(min(crop_rows, longest_video_rows))
        )
        batch_crops = clamp(round(_BATCH_STEPS * pooled_rows / crop_rows), *_BATCH_CROP_RANGE)
        return {
            "pooled_rows": pooled_rows,
            "levels": pyramid.levels,
            "crop_rows": crop_rows,
            "batch_crops": _unless_set(self.batch_crops, batch_crops),
        }


def schedule_for(actions: int) -> dict[str, float]:
    """Choose the `iterations` and the `disturbed_share` for so many training actions."""
    iterations = round(_ITERATIONS_FOR_THOUSAND_SPANS * (actions / 1000) ** _ITERATION_GROWTH)
    disturbed_share = min(_DISTURBED_SHARE_PER_SPAN * actions, _MOST_DISTURBED_SHARE)
    return {
        "iterations": clamp(iterations, *_ITERATION_RANGE),
        "disturbed_share": round(disturbed_share, 3),
    }


def _unless_set(setting: int | Literal["auto"], chosen: int) -> int:
    return chosen if setting == "auto" else setting


PRESETS: Presets = {
    "thumos14": {
        "iterations": "auto",
        "learning_rate": 1e-4,
        "weight_decay": 0.05,
        "projection_width": "none",
        "projection_rms": 1.0,
        "averaged_share": 0.0,
        "min_confidence": "auto",
        "warmup_share": 5 / 35,
        "max_gradient_norm": 1.0,
        "weight_momentum": 0.999,
        "epochs": 35,
        "crop_rows": 2304,
        "batch_crops": 2,
        "crop_slack_rows": 4.0,  # a window of 16 frames, at a stride of 4
        "span_share": 0.0,
        "stretch": 0.0,
        "input_dropout": 0.0,
        "disturbed_share": 0.0,
        "confusion": 0.0,
        "blend": 0.0,
        "shift": 0.0,
        "pooled_rows": 1,
        "offset_rows": 1.5,  # An imported row is taken to be 4 frames, and theirs are 16.
        "levels": 6,
        "width": 512,
        "stem_blocks": 2,
        "attention": True,
        "heads": 4,
        "window_steps": 19,
        "mlp_ratio": 4,
        "branch_scale": 1e-4,
        "drop_path": 0.1,
        "head_layers": 2,
        "initial_distance": 0.0,
        "centre_radius": 1.5,
        "regression_weight": 1.0,
        "dense_weight": 0.0,
        "min_score": 0.001,
        "max_candidates": 2000,
        "max_segments": 200,
        "cap_rows": 13824,  # the longest video that the authors' code takes
        "contrast_power": 0.0,
        "nms_sigma": 0.5,
        "voting_iou": 1.0,
    }
}
