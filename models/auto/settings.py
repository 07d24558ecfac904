"""The settings of `auto`: ActionFormer's, those of the teacher, and how they follow the labels."""

from typing import Annotated, Literal

import numpy as np
from pydantic import Field, NonNegativeFloat

from models.actionformer.settings import ActionFormerSettings
from models.contract import Supervision, clamp
from models.data import DatasetStats
from models.segments import span_lengths

_LEVELS_WITHOUT_SPANS = 5
_ACTIONS_PER_TAG = 5


class AutoSettings(ActionFormerSettings):
    """The settings of `auto`.

    `pooled_rows`, `crop_rows` and `batch_crops` follow the lengths of the actions, which only the
    teacher can tell. So `auto` stands in them until the teacher is trained.
    """

    epochs: Literal["none"] = "none"
    teacher_share: Annotated[float, Field(gt=0, lt=1)] = 0.4  # of the iterations, which come first
    teacher_learning_rate: float = 5e-3
    teacher_ridge: NonNegativeFloat = 7e-3  # the penalty on its squared weights

    @property
    def learns_from(self) -> Supervision:
        """Ask for all the labels that there are."""
        return "any"

    @property
    def teacher_iterations(self) -> int:
        """How many of the iterations train the teacher."""
        return max(round(self.teacher_share * int(self.iterations)), 1)

    def auto_values(self, stats: DatasetStats) -> dict[str, int]:
        """Choose the iterations by the amount of labels, and the levels by the spans' lengths."""
        lengths = np.concatenate([span_lengths(timed.spans) for timed in stats.timed_labels])
        tags = sum(len(t.coverage.untimed_tags) for t in stats.timed_labels if t.coverage)
        levels = _LEVELS_WITHOUT_SPANS
        if not tags and lengths.all():
            levels = self.sizes_for(lengths, max(stats.video_rows))["levels"]
        return {
            "iterations": clamp(3 * (len(lengths) + _ACTIONS_PER_TAG * tags), 200, 2000),
            "levels": levels,
        }
