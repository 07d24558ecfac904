"""BSN++'s settings, how they follow the training spans, and the published ones as presets."""

import math
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from models.contract import Dropout, Presets, Settings, Share, Supervision, clamp
from models.data import DatasetStats, TimedLabels
from models.segments import Scores, Spans, span_lengths
from models.windows import VideoWindow, Window, sliding_windows

_MEDIAN_SPAN_STEPS = 12  # rows are pooled to keep the median span under twice this
_MIN_DURATION_STEPS, _MAX_DURATION_STEPS = 8, 24
_MAX_SCALES = 6
_ITERATION_RANGE = (400, 3000)


class BsnSettings(Settings):
    """The settings of BSN++. Each of its parts can be switched off, which in the end leaves BMN."""

    after_training = Settings.after_training | {
        "fusion_root",
        "soft_nms",
        "nms_sigma",
        "min_proposals",
        "labels_per_proposal",
    }

    iterations: PositiveInt | Literal["auto"] = "auto"
    """The number of training steps. `auto` is one for each span, from 400 to 3,000, or as many as
    `epochs` takes."""
    learning_rate: PositiveFloat = 2e-3
    epochs: PositiveInt | Literal["none"] = "none"
    """The number of passes over the windows that hold a span. `none` draws windows at random."""
    slow_after: Share = 0.7
    """After this share of the training, the learning rate is a tenth."""
    max_gradient_norm: NonNegativeFloat = 0.0
    """Gradients are clipped to this norm. At 0 they are not clipped."""
    batch_windows: PositiveInt = 8
    """The number of windows in a batch."""

    # Windows
    whole_video: bool = False
    """Whether each video is rescaled to a single window."""
    step_rows: PositiveInt | Literal["auto"] = "auto"
    """The rows that are pooled into a step. `auto` keeps the median span under 24 steps."""
    duration_steps: int | Literal["auto"] = "auto"
    """The longest proposal: the papers' D, and L in the code's shapes. `auto` is 1.2 times the 90th
    percentile of the spans, from 8 to 24."""
    window_steps: int | Literal["auto"] = "auto"
    """The length of a window, the papers' T. `auto` is twice `duration_steps`."""
    scales: Annotated[int, Field(ge=1, le=12)] | Literal["auto"] = "auto"
    """The number of scales, each with twice the step of the last. One network serves all. `auto`
    doubles up to five times, until the 99th percentile of the spans fits."""
    min_coverage: Share = 0.0
    """A span counts in a window that covers this share of it."""
    stretch: float = Field(0.25, ge=0, le=1)
    """The steps of random windows vary in length by this share."""
    input_dropout: Dropout = 0.3
    """The share of the features that are dropped in training."""

    # The network
    base_width: PositiveInt = 64
    """The width of the base convolutions."""
    boundary_width: PositiveInt = 64
    """The width of the boundary generator."""
    matching_width: PositiveInt = 64
    """The width of the boundary matching layer."""
    map_width: PositiveInt = 32
    """The width of the map of proposals."""
    bins: PositiveInt = 16
    """The number of bins into which boundary matching samples each proposal."""
    key_pool: PositiveInt = 2
    """Position attention looks at the maxima of squares this wide."""
    nested_unet: bool = True
    """Whether the boundary generator is a nested U-Net."""
    deep_supervision: bool = True
    """Whether a second head, on the U-Net's middle unit, is trained too."""
    reversed_pass: bool = True
    """Whether the reversed window is scored too. The two passes are fused by their geometric
    mean."""
    position_attention: bool = True
    """Whether the relation block attends across proposals."""
    channel_attention: bool = True
    """Whether the relation block attends across channels."""
    soft_attention: bool = True
    """Whether both softmaxes are scaled, and both residual branches start at zero."""

    # The losses
    consistency_weight: NonNegativeFloat = 1.0
    """The weight of the loss that draws the two passes' features together."""
    regression_weight: NonNegativeFloat = 10.0
    """The weight of the loss on the regressed IoU."""
    classification_weight: NonNegativeFloat = 10.0
    """The weight of the loss on the classified IoU."""
    iou_balance: Literal["none", "halves", "thirds"] = "thirds"
    """The bands of IoU from which the regression draws equally. `halves` is the paper's."""
    scale_balance: bool = True
    """Whether rare lengths are drawn more often within a band."""

    # Decoding
    fusion_root: bool = True
    """Whether a proposal's score takes the square root of the regressed times the classified
    IoU."""
    soft_nms: Literal["none", "gaussian", "activitynet"] = "gaussian"
    """The kind of soft-NMS, which runs once over the whole video. `activitynet` is thresholded."""
    nms_sigma: PositiveFloat = 0.9
    """The width of soft-NMS's Gaussian. Lower suppresses overlapping proposals more."""
    min_proposals: PositiveInt = 100
    """A video keeps this many proposals, or one for every two steps if that is more."""
    labels_per_proposal: PositiveInt = 1
    """The number of classes under which each proposal is listed."""

    @model_validator(mode="after")
    def _check_windows_fit(self) -> Self:
        steps, duration = self.window_steps, self.duration_steps
        if steps != "auto" and (steps % 4 or not 8 <= steps <= 256):
            raise ValueError("window_steps must be a multiple of 4, from 8 to 256")
        if duration != "auto" and not 2 <= duration <= 128:
            raise ValueError("duration_steps must be from 2 to 128")
        if steps != "auto" and duration != "auto":
            longest_allowed = steps if self.whole_video else steps - 1
            if duration > longest_allowed:
                raise ValueError("duration_steps must be less than window_steps")
        return self

    @property
    def learns_from(self) -> Supervision:
        """Ask for spans."""
        return "spans"

    @property
    def classes_per_proposal(self) -> int:
        """Give the number of classes that each proposal is listed under."""
        return self.labels_per_proposal

    @property
    def hop_steps(self) -> int:
        """Count the steps between windows: half of one, or fewer so that every proposal fits."""
        steps = int(self.window_steps)
        return max(min(steps // 2, steps - int(self.duration_steps)), 1)

    def windows(self, video_rows: int, scale: int) -> list[Window]:
        """Place the windows of one scale over a video. Scale 0 is the finest."""
        steps = int(self.window_steps)
        if self.whole_video:
            return [Window(0, video_rows / steps, steps)]
        return sliding_windows(video_rows, int(self.step_rows) * 2**scale, steps, self.hop_steps)

    def spans_in(self, window: Window, timed_labels: TimedLabels) -> Spans:
        """Give the (N, 2) spans that count in a window, in its steps. They may reach out of it."""
        spans = (timed_labels.spans - window.start_row) / window.step_rows
        covered = span_lengths(spans.clip(0, window.steps))
        counts = (covered > 0) & (covered >= self.min_coverage * span_lengths(spans))
        return np.asarray(spans[counts])

    def epoch_windows(self, stats: DatasetStats) -> list[VideoWindow]:
        """List the windows of an epoch: those that hold a span or, if none does, all."""
        all_windows = [
            (video, window)
            for video, rows in enumerate(stats.video_rows)
            for scale in range(int(self.scales))
            for window in self.windows(rows, scale)
        ]
        with_spans = [
            (video, window)
            for video, window in all_windows
            if len(self.spans_in(window, stats.timed_labels[video]))
        ]
        return with_spans or all_windows

    def auto_values(self, stats: DatasetStats) -> dict[str, int]:
        """Size the windows to fit the training spans, and choose the iterations."""
        span_rows = np.concatenate([span_lengths(timed.spans) for timed in stats.timed_labels])
        sizes = self._window_sizes(span_rows)
        if self.epochs == "none":
            return sizes | {"iterations": clamp(len(span_rows), *_ITERATION_RANGE)}
        windows = self._with_auto_replaced(sizes).epoch_windows(stats)
        return sizes | {"iterations": self.epochs * math.ceil(len(windows) / self.batch_windows)}

    def _window_sizes(self, span_rows: Scores) -> dict[str, int]:
        """Choose the step, L, T and the scales from the (N,) lengths of the training spans."""
        median, percentile_90, percentile_99 = np.quantile(span_rows, [0.5, 0.9, 0.99]).clip(1)
        step_rows = self.step_rows
        if step_rows == "auto":
            step_rows = max(int(median / _MEDIAN_SPAN_STEPS), 1)
        duration = self.duration_steps
        if duration == "auto":
            duration = self._duration_for(percentile_90, step_rows)
        if self.whole_video:
            window_steps, scales = duration, 1
        else:
            window_steps = 2 * duration
            scales = 1 + math.ceil(math.log2(percentile_99 / (duration * step_rows)))
        return {
            "step_rows": step_rows,
            "duration_steps": duration,
            "window_steps": max(4 * math.ceil(window_steps / 4), 8),  # the U-Net halves it twice
            "scales": clamp(scales, 1, _MAX_SCALES),
        }

    def _duration_for(self, long_span_rows: float, step_rows: int) -> int:
        """Choose L: an even number of steps, 1.2 times a long span, that fits the window."""
        if self.whole_video:
            is_auto = self.window_steps == "auto"
            return 2 * _MAX_DURATION_STEPS if is_auto else min(int(self.window_steps), 128)
        duration = 2 * math.ceil(0.6 * long_span_rows / step_rows)
        duration = clamp(duration, _MIN_DURATION_STEPS, _MAX_DURATION_STEPS)
        return duration if self.window_steps == "auto" else min(duration, self.window_steps // 2)


_PUBLISHED = {
    "iterations": "auto",
    "weight_decay": 1e-4,
    "projection_width": "none",
    "projection_rms": 1.0,
    "averaged_share": 0.0,
    "min_confidence": "auto",
    "batch_windows": 16,
    "step_rows": 1,
    "scales": 1,
    "stretch": 0.0,
    "input_dropout": 0.0,
    "base_width": 256,
    "boundary_width": 512,
    "matching_width": 512,
    "map_width": 128,
    "bins": 32,
    "key_pool": 2,
    "nested_unet": True,
    "deep_supervision": True,
    "reversed_pass": True,
    "position_attention": True,
    "channel_attention": True,
    "soft_attention": False,
    "consistency_weight": 1.0,
    "regression_weight": 10.0,
    "classification_weight": 10.0,
    "iou_balance": "halves",
    "scale_balance": True,
    "fusion_root": True,
    "labels_per_proposal": 2,
}
_ACTIVITYNET13 = _PUBLISHED | {
    "learning_rate": 1e-3,
    "epochs": 10,
    "slow_after": 0.7,
    "max_gradient_norm": 0.0,
    "whole_video": True,
    "window_steps": 100,
    "duration_steps": 100,
    "min_coverage": 0.0,
    "soft_nms": "activitynet",
    "nms_sigma": 0.4,
    "min_proposals": 100,
}
_THUMOS14 = _PUBLISHED | {
    "learning_rate": 1e-4,
    "epochs": 8,
    "slow_after": 5 / 8,
    "max_gradient_norm": 1.0,
    "whole_video": False,
    "window_steps": 128,
    "duration_steps": 64,
    "min_coverage": 0.9,
    "soft_nms": "gaussian",
    "nms_sigma": 0.3,
    "min_proposals": 1000,
}
_DEFAULTS = {name: field.default for name, field in BsnSettings.model_fields.items()}
_BMN = {
    "nested_unet": False,
    "deep_supervision": False,
    "reversed_pass": False,
    "position_attention": False,
    "channel_attention": False,
    "classification_weight": 1.0,
    "iou_balance": "thirds",
    "scale_balance": False,
    "fusion_root": False,
}
PRESETS: Presets = {
    "activitynet13": _ACTIVITYNET13,
    "thumos14": _THUMOS14,
    "bmn": _DEFAULTS | _BMN,
    "bmn-activitynet13": _ACTIVITYNET13 | _BMN | {"epochs": 9, "slow_after": 7 / 9},
    "bmn-thumos14": _THUMOS14 | _BMN,
}
