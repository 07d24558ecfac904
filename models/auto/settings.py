"""The settings of `auto`: ActionFormer's, those of the teacher, and how they follow the labels."""

from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from models.actionformer.settings import ActionFormerSettings, schedule_for
from models.contract import Share, Supervision, clamp
from models.data import DatasetStats
from models.segments import Scores, span_lengths

_LEVELS_WITHOUT_SPANS = 5
ACTIONS_PER_TAG = 5  # a guess, by which a tag is weighed against spans and clicks
_FEW_LABELS = 100  # Up to so many tags, clicks and spans get the small network.
_ENOUGH_SPANS = 300  # From so many in watched time, the detector scores without the teacher.
_SMALL_ITERATIONS = 200  # of that network
# The teacher's iterations. It needs the fewest where it only has to rescore.
_LEAST_TEACHER_ITERATIONS = {"spans": 100, "clicks": 150, "tags": 250}
_MOST_TEACHER_ITERATIONS = 3000
_TEACHER_ITERATIONS_PER_VIDEO = 3
# The small network has no use for these, so whoever sets one of them gets the full network.
_ATTENTION_SETTINGS = frozenset(
    {"attention", "stem_blocks", "heads", "window_steps", "mlp_ratio", "branch_scale", "drop_path"}
)


class AutoSettings(ActionFormerSettings):
    """The settings of `auto`.

    `pooled_rows`, `crop_rows` and `batch_crops` follow the lengths of the actions, which only the
    teacher can tell. So `auto` stays in them, and the values are stored with the weights.
    """

    iterations: PositiveInt | Literal["auto"] = "auto"
    """The training steps of both stages. With `auto` the detector's are ActionFormer's, with a tag
    counted as five spans, or 200 for the small network."""
    averaged_share: Share = 0.3
    """The weights that are kept are the mean over this last share of all the iterations or, if that
    would reach into the teacher's stage, of the detector's."""
    epochs: Literal["none"] = "none"
    """Always `none`: crops are drawn at random."""
    small_network: bool | Literal["auto"] = "auto"
    """Whether the detector goes without attention and a stem, which takes under half of the time.
    `auto` is true up to 100 labels, unless a setting of either part is given."""
    teacher_share: Annotated[float, Field(ge=0, lt=1)] | Literal["auto"] = "auto"
    """The share of the iterations that train the teacher, which come first. `auto` gives it three
    for each watched video, up to 3,000, and at least 250 with tags, 150 with clicks and 100
    otherwise. It is 0 where the teacher has nothing to do."""
    teacher_learning_rate: PositiveFloat = 4e-3
    """The teacher's learning rate."""
    teacher_ridge: NonNegativeFloat = 0.01
    """The penalty on the teacher's squared weights."""
    teacher_weight: Share | Literal["auto"] = "auto"
    """The teacher's part in the scores. `auto` is 1 up to 100 spans, or where half of the actions
    lack a span or half of the rows are unwatched. From 300 spans in watched time, and no other
    label, it is 0, and the model is ActionFormer's, weight for weight."""

    @property
    def learns_from(self) -> Supervision:
        """Ask for all the labels that there are."""
        return "any"

    @property
    def teacher_iterations(self) -> int:
        """How many of the iterations train the teacher. Of two or more, each stage gets some."""
        if not self.teacher_share:
            return 0
        iterations = int(self.iterations)
        return clamp(round(float(self.teacher_share) * iterations), 1, max(iterations - 1, 1))

    def resolve_auto(self, stats: DatasetStats) -> Self:
        """Choose the settings that are `auto`, and keep the averaging within the second stage.

        During the first stage the detector still has its initial weights. If `averaged_share`
        would take those in, it counts as a share of the detector's iterations instead.
        """
        chosen = super().resolve_auto(stats)
        detector_share = 1 - float(chosen.teacher_share)
        if chosen.averaged_share <= detector_share:
            return chosen
        return chosen.model_copy(update={"averaged_share": chosen.averaged_share * detector_share})

    def auto_values(self, stats: DatasetStats) -> dict[str, float]:
        """Choose the network's size and both stages' lengths by the amount of labels."""
        lengths = np.concatenate([span_lengths(timed.spans) for timed in stats.timed_labels])
        coverages = [timed.coverage for timed in stats.timed_labels if timed.coverage]
        tags = sum(len(coverage.untimed_tags) for coverage in coverages)
        has_clicks = (lengths == 0).any()
        poorest_kind = "tags" if tags else "clicks" if has_clicks else "spans"

        values = schedule_for(len(lengths) + ACTIONS_PER_TAG * tags)
        asks_for_attention = bool(self.model_fields_set & _ATTENTION_SETTINGS)
        values["small_network"] = len(lengths) + tags <= _FEW_LABELS and not asks_for_attention
        if values["small_network"]:
            values["iterations"] = _SMALL_ITERATIONS
        watched_videos = sum(len(coverage.watched) > 0 for coverage in coverages)
        teacher_iterations = clamp(
            _TEACHER_ITERATIONS_PER_VIDEO * watched_videos,
            _LEAST_TEACHER_ITERATIONS[poorest_kind],
            _MOST_TEACHER_ITERATIONS,
        )
        values["teacher_weight"] = _teacher_weight(stats, lengths, tags)
        is_weighted = values["teacher_weight"] or self.teacher_weight not in ("auto", 0)
        if poorest_kind == "spans" and not is_weighted:
            teacher_iterations = 0  # It would have nothing to do.
        values["iterations"] += teacher_iterations
        values["teacher_share"] = round(teacher_iterations / values["iterations"], 4)

        values["levels"] = _LEVELS_WITHOUT_SPANS
        if poorest_kind == "spans" and len(lengths):
            values["levels"] = super().auto_values(stats)["levels"]
        return values


def _teacher_weight(stats: DatasetStats, action_rows: Scores, tags: int) -> float:
    """Rely on the teacher as far as spans are few, actions lack them, or time is unwatched.

    It has its full weight where half of the actions lack a span, or half of the rows are unwatched.
    `action_rows` are the (N,) lengths of the spans, and 0 for each click.
    """
    spans = np.count_nonzero(action_rows)
    share_with_spans = spans / max(len(action_rows) + ACTIONS_PER_TAG * tags, 1)
    watched_rows = sum(
        span_lengths(timed.coverage.watched).sum() if timed.coverage else video_rows
        for timed, video_rows in zip(stats.timed_labels, stats.video_rows, strict=True)
    )
    lacking_share = 1 - min(share_with_spans, watched_rows / sum(stats.video_rows))
    for_few_spans = np.interp(spans, (_FEW_LABELS, _ENOUGH_SPANS), (1, 0))
    return round(float(max(min(2 * lacking_share, 1), for_few_spans)), 2)
