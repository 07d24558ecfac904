"""The settings of training from single timestamps, with the authors' as presets."""

import math
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from models.contract import ClickSimulation, Dropout, Presets, Settings, Share, Supervision, clamp
from models.data import DatasetStats

FPS = 30  # of the frames in which plateaus are measured
FRAMES_PER_CLICK = 5  # in a batch

_MIN_EPOCHS = 50
# The typical epochs, the range of the iterations, and the learning rate
_SCHEDULE_OF_HEADS = 100, (200, 3000), 1e-2
_SCHEDULE_OF_FINE_TUNING = 300, (600, 10_000), 1e-3

# With these values, the settings beyond the paper that format 1 lacked have no effect.
_PLAIN_VALUES = {
    "fitted_frames": "all",
    "filled_share": 0.0,
    "exclusive_plateaus": False,
    "detection": "rows",
    "ridge": 0.5,
}


class TimestampSettings(Settings):
    """The settings of the timestamp method. Lengths are in seconds, to hold at any row rate."""

    after_training = Settings.after_training | {"smoothing_seconds"}
    former_values = _PLAIN_VALUES

    iterations: PositiveInt | Literal["auto"] = "auto"
    """The number of training steps. `auto` is as many as `epochs` takes."""
    learning_rate: PositiveFloat | Literal["auto"] = "auto"  # type: ignore[assignment]
    """Adam's learning rate. `auto` is 0.01, or 0.001 with `fine_tune`."""
    epochs: PositiveInt | Literal["auto"] = "auto"
    """The number of passes over the selected clicks. `auto` is about 100, or 300 with `fine_tune`,
    and at least 50. A given `iterations` overrules it."""
    batch_actions: PositiveInt = 256
    """The number of clicks in a batch."""
    dropout: Dropout = 0.5
    """The dropout before the classifier."""
    fine_tune: bool = False
    """Whether the backbone is trained too, on frames or flow."""
    backbone_rate_share: Share = 0.01
    """The backbone's share of the learning rate. At the paper's 1, small batches learn nothing."""
    actions_at_once: PositiveInt = 4
    """How many of a batch's clicks pass through a backbone together."""

    supervision: Literal["plateaus", "click", "spans"] = "plateaus"
    """Where frames are drawn from. `click` (the clicked row only) and `spans` are baselines, and
    only `spans` sees true spans."""
    simulated_clicks: ClickSimulation = "ts"
    """How a span becomes a click. `ts` draws it evenly, from a second before the span to a second
    after. `ts-in-gt` draws it normally around the middle, with a deviation of 1 s, until it lies
    inside."""
    half_width_seconds: float = Field(1.5, ge=0.01, le=600)
    """Half of a plateau's first width: the paper's w."""
    steepness: float = Field(22.5, ge=0.1, le=FPS)
    """The first steepness of a plateau's edges, per second: the paper's s."""
    curriculum_share: float = Field(0.5, gt=0, le=1)
    """The share of each class's frames that are kept at first, the surest ones: the paper's h. At 1
    there is no curriculum."""
    curriculum_step: Share = 0.05
    """That share grows by this with each update that moves a plateau."""

    # Updating the plateaus
    updates: NonNegativeInt = 25
    """How many times the plateaus are updated. At 0 they stay fixed."""
    base_share: Share = 0.5
    """The share of the epochs before the first update."""
    updated_share: Share = 0.5
    """The share of the plateaus that an update moves, those with the largest gain: the paper's
    z."""
    centre_step: float = Field(0.5, ge=0, le=0.5)
    """How far an update moves a plateau's centre towards its proposal's. Over 0.5, neighbours could
    pass each other."""
    width_step: Share = 0.25
    """How far an update moves a plateau's width towards its proposal's."""
    steepness_step: Share = 0.25
    """How far an update moves a plateau's steepness towards its proposal's."""
    min_run_seconds: NonNegativeFloat = 0.5
    """The shortest run of the response that makes a proposal."""
    max_shift_seconds: NonNegativeFloat | Literal["none"] = 1.0
    """A proposal must reach to within this of its click. Raise it for rougher clicks, such as
    narrations."""
    fitted_frames: Annotated[int, Field(ge=3)] | Literal["all"] = 32
    """A plateau is fitted to at most this many evenly spaced frames of a run, so a long run costs
    no more than a short one."""
    flank_weight: Share = 0.75
    """This share of the response beside a plateau is taken off its confidence. At 0, the narrowest
    proposal wins."""
    background_weight: Share = 1.0
    """The response falls by this times the second head's probability of background, which keeps a
    plateau from spreading over idle time."""
    filled_share: Share = 0.5
    """Dips in a response are filled if they last up to this share of its class's median plateau. So
    a plateau can grow from 3 s to a minute, across pauses."""
    exclusive_plateaus: bool = True
    """Whether a proposal is refused if it covers the centre of another plateau of its class."""

    # Detection
    detection: Literal["context", "rows"] = "context"
    """`context` detects with a head that is fitted to the last plateaus, and `rows` with the one
    that learns beside the classifier."""
    ridge: PositiveFloat = 0.5
    """The penalty on the context head's squared weights."""
    smoothing_seconds: NonNegativeFloat | Literal["auto"] = "auto"
    """The width over which each class's probability is smoothed. `auto` is 0.3 of its median
    plateau, or 1 s with `detection=rows`."""

    @property
    def learns_from(self) -> Supervision:
        """Ask for points, or for spans in the fully supervised baseline."""
        return "spans" if self.supervision == "spans" else "points"

    @property
    def click_simulation(self) -> ClickSimulation:
        """Name the paper's set of timestamps: TS, or TS in GT."""
        return self.simulated_clicks

    @property
    def tunes_backbone(self) -> bool:
        """Tell whether the backbone is trained too, as it is in the paper."""
        return self.fine_tune

    @property
    def default_features(self) -> str | None:
        """Name the paper's backbone and modality, if a backbone is to be trained."""
        return "bninception-flow" if self.fine_tune else None

    @property
    def max_shift_frames(self) -> float:
        """Give `max_shift_seconds` in frames. It is infinite where there is no limit."""
        return math.inf if self.max_shift_seconds == "none" else self.max_shift_seconds * FPS

    @property
    def update_epochs(self) -> list[int]:
        """List the epochs that begin with an update. They are evenly spread after base training."""
        shares = np.linspace(self.base_share, 1, self.updates, endpoint=False)
        return [int(epoch + 1e-9) for epoch in shares * int(self.epochs)]

    @property
    def settled_epoch(self) -> int:
        """Give the epoch from which the plateaus no longer move."""
        if self.supervision != "plateaus":
            return 0
        return min(max(self.update_epochs, default=0), int(self.epochs) - 1)

    def batches_per_epoch(self, num_clicks: int) -> int:
        """Count the batches that it takes to visit every click once."""
        return math.ceil(num_clicks / self.batch_actions)

    def resolve_auto(self, stats: DatasetStats) -> Self:
        """Resolve `auto`, and also overrule the settings that others contradict."""
        overruled = {}
        if self.iterations != "auto":  # The updates are spread over the epochs, which must agree.
            overruled["epochs"] = "auto"
        if self.fine_tune:  # Whatever is fitted to features that keep changing would go stale.
            overruled |= {"projection_width": "none", "detection": "rows"}
        return super(TimestampSettings, self.model_copy(update=overruled)).resolve_auto(stats)

    def auto_values(self, stats: DatasetStats) -> dict[str, float]:
        """Choose the epochs and the iterations from each other, or from the number of clicks."""
        batches = self.batches_per_epoch(sum(len(timed.labels) for timed in stats.timed_labels))
        typical_epochs, iteration_range, learning_rate = (
            _SCHEDULE_OF_FINE_TUNING if self.fine_tune else _SCHEDULE_OF_HEADS
        )
        epochs = self.epochs
        if self.iterations != "auto":
            epochs = math.ceil(self.iterations / batches)
        elif epochs == "auto":
            iterations = clamp(typical_epochs * batches, *iteration_range)
            epochs = max(iterations // batches, _MIN_EPOCHS)
        return {"epochs": epochs, "iterations": epochs * batches, "learning_rate": learning_rate}


_BEOID = {
    "iterations": "auto",
    "epochs": 1000,
    "learning_rate": 1e-4,
    "weight_decay": 0.0,
    "projection_width": "none",
    "projection_rms": 1.0,
    "averaged_share": 0.0,
    "min_confidence": "auto",
    "batch_actions": 256,
    "dropout": 0.7,
    "fine_tune": True,
    "backbone_rate_share": 1.0,
    "actions_at_once": 64,
    "supervision": "plateaus",
    "simulated_clicks": "ts",
    "half_width_seconds": 1.5,
    "steepness": 22.5,
    "curriculum_share": 0.5,
    "curriculum_step": 0.05,
    "updates": 25,
    "base_share": 0.5,
    "updated_share": 0.25,
    "centre_step": 0.5,
    "width_step": 0.25,
    "steepness_step": 0.25,
    "min_run_seconds": 0.5,
    "max_shift_seconds": "none",
    "flank_weight": 0.0,
    "background_weight": 0.0,
    "smoothing_seconds": 1.0,
    **_PLAIN_VALUES,
}
PRESETS: Presets = {
    "beoid": _BEOID,
    "epic-kitchens": _BEOID,
    "thumos14": _BEOID | {"curriculum_share": 1.0},
}
