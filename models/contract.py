"""The contract between a method and the pipeline: its `Settings`, and the `Method` itself.

A new method subclasses both, writes `draw_batch`, `losses` and `predict`, and takes one line in
`models.methods`. Everything else here has a default. `models.data` has the legend of shapes.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from itertools import chain
from typing import Annotated, Any, ClassVar, Generic, Literal, Self, TypeVar

import numpy as np
import torch
from pydantic import BaseModel, ConfigDict, Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn

from models.data import Batch, ClickExtents, DatasetStats, Prediction, Rows, TrainingSet
from models.segments import Spans

Supervision = Literal["tags", "points", "spans", "any", "boundaries", "nothing"]
"""The kind of labels that a method learns from. "any" is every mix of tags, points, spans and
rejections, in videos that may be partly unwatched."""
TaskName = Literal["detection", "proposals", "boundaries"]
ClickSimulation = Literal["ts", "ts-in-gt"]
Presets = Mapping[str, Mapping[str, Any]]  # each preset's value for every setting, by its name
Share = Annotated[float, Field(ge=0, le=1)]
Dropout = Annotated[float, Field(ge=0, lt=1)]


class Settings(BaseModel):
    """A method's hyperparameters. Each field can be changed with `--set`, and a run stores all.

    A subclass adds its own fields, and may give these other defaults. `resolve_auto` replaces
    the value `auto` with one that suits the training set.
    The string below a field is its description in the manual.
    """

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True
    )

    # The settings that training never reads, so that one trained model serves all their values.
    after_training: ClassVar[frozenset[str]] = frozenset({"min_confidence"})
    # For each setting that earlier releases lacked, the value with which their runs behave as then.
    former_values: ClassVar[Mapping[str, Any]] = {}
    # The projection does not amplify features that vary by less than this share of their size.
    least_spread: ClassVar[float] = 0.0

    iterations: PositiveInt | Literal["auto"] = "auto"
    """The number of training steps."""
    learning_rate: PositiveFloat = 1e-3
    """The learning rate of the optimizer: AdamW for the boundary methods, and otherwise Adam."""
    weight_decay: NonNegativeFloat = 1e-4
    """The optimizer's weight decay."""
    projection_width: PositiveInt | Literal["none"] = 128
    """Each stream is centred, and narrowed by PCA to at most this width. The PCA is fitted on the
    training videos. `none` leaves the features as they are."""
    projection_rms: PositiveFloat = 1.0
    """Each projected stream is scaled, as a whole, to this root mean square."""
    averaged_share: Share = 0.0
    """The weights that are kept are the mean over this last share of the iterations."""
    min_confidence: Share | Literal["auto"] = "auto"
    """The score that puts a segment on the short list. `auto` sets one for each class."""

    @property
    @abstractmethod
    def learns_from(self) -> Supervision:
        """Name the kind of labels that training is given. It is given no richer ones."""

    @property
    def click_simulation(self) -> ClickSimulation:
        """Name the way in which spans become clicks, for a method that learns from points."""
        return "ts"

    @property
    def classes_per_proposal(self) -> int:
        """Give the number of classes that a class-agnostic proposal is listed under."""
        return 1

    @property
    def tunes_backbone(self) -> bool:
        """Tell whether the backbone is trained too, through `Method.using_backbone`."""
        return False

    @property
    def default_features(self) -> str | None:
        """Name the feature set to extract unless the user names one, if these settings need one."""
        return None

    def resolve_auto(self, stats: DatasetStats) -> Self:
        """Return a copy in which `auto_values` have replaced the settings that are `auto`."""
        return self._with_auto_replaced(self.auto_values(stats))

    def auto_values(self, stats: DatasetStats) -> Mapping[str, float]:
        """Choose a value for each setting that can be `auto`, except `min_confidence`."""
        return {"iterations": 1000}

    def _with_auto_replaced(self, values: Mapping[str, float]) -> Self:
        unset = {name: value for name, value in values.items() if getattr(self, name) == "auto"}
        return self.model_copy(update=unset)


def clamp(value: int, low: int, high: int) -> int:
    """Limit a whole number to the range from `low` to `high`, both included."""
    return min(max(value, low), high)


SettingsT = TypeVar("SettingsT", bound=Settings)
BatchT = TypeVar("BatchT", bound=Batch)


class Method(nn.Module, ABC, Generic[SettingsT, BatchT]):
    """A network, with its sampling of batches, its losses and its decoding.

    All that it learns must be in its state dict, and all its randomness must come from the
    generator given to `draw_batch` or from PyTorch's. A stopped training then resumes exactly.

    Args:
        settings: Its settings, after `resolve_auto`.
        stream_widths: The width of each stream of features, such as RGB and flow. Their sum is D.
        num_classes: K.
        rows_per_second: The rate of the feature rows, for settings that are in seconds.
    """

    settings_type: ClassVar[type[Settings]]
    presets: ClassVar[Presets] = {}
    task: ClassVar[TaskName] = "detection"  # decides how its results are scored, listed and drawn
    published_streams: ClassVar[int] = 1  # with fewer streams, a preset is not the paper's network
    keeps_best: ClassVar[bool] = True  # whether validation videos choose among its checkpoints

    # A workspace's features serve if their rows are at most `longest_row_seconds` apart.
    # Otherwise this feature set (None is the usual one) is extracted, at this stride.
    longest_row_seconds: ClassVar[float] = np.inf
    features: ClassVar[str | None] = None
    stride_frames: ClassVar[int] = 16

    def __init__(
        self,
        settings: SettingsT,
        stream_widths: Sequence[int],
        num_classes: int,
        rows_per_second: float = 1.0,
    ) -> None:
        super().__init__()
        self.settings = settings
        self.rows_per_second = rows_per_second

    @property
    def device(self) -> torch.device:
        """Give the device that holds the weights. A method without any works on the CPU."""
        tensor = next(chain(self.parameters(), self.buffers()), None)
        return torch.device("cpu") if tensor is None else tensor.device

    # What every method writes

    @abstractmethod
    def draw_batch(self, data: TrainingSet, rng: np.random.Generator, iteration: int) -> BatchT:
        """Draw an iteration's batch, on the CPU. A video may be as short as one row."""

    @abstractmethod
    def losses(self, batch: BatchT, progress: float) -> dict[str, Tensor]:
        """Compute the terms of the loss.

        Args:
            batch: A batch from `draw_batch`, now on the method's device.
            progress: The share of the iterations that is done, from 0 to 1.

        Returns:
            Each term by name, as a scalar that is not yet multiplied by its weight.
        """

    @abstractmethod
    def predict(self, video: Rows) -> Prediction:
        """Decode one whole video. It is called in evaluation mode, without gradients.

        The video's rows are on the CPU, and may be hours long: `models.windows.apply_in_chunks`
        runs a network over them in bounded memory.
        """

    # Training

    def prepare(self, data: TrainingSet) -> None:
        """Look at the training set once, before the first iteration and again on resuming."""

    def micro_batches(self, batch: BatchT) -> Iterator[tuple[float, BatchT]]:
        """Split a batch into pieces that fit in memory, each with its share of the loss."""
        yield 1.0, batch

    @property
    def loss_weights(self) -> Mapping[str, float]:
        """Give the weights of the terms of `losses`. A term that is not named has the weight 1."""
        return {}

    def total_loss(self, terms: Mapping[str, Tensor]) -> Tensor:
        """Add up the terms from `losses`, each multiplied by its weight."""
        weights = self.loss_weights
        return torch.stack([weights.get(name, 1) * term for name, term in terms.items()]).sum()

    def optimizer(self) -> torch.optim.Optimizer:
        """Make the optimizer.

        Before each step, the trainer sets each parameter group's rate to `learning_rate`, times
        the group's `rate_share` if it has one.
        """
        return torch.optim.Adam(
            self.parameters(), weight_decay=self.settings.weight_decay, fused=True
        )

    def learning_rate(self, progress: float) -> float:
        """Give the learning rate when a share `progress` of the iterations is done."""
        return self.settings.learning_rate

    @property
    def max_gradient_norm(self) -> float:
        """Give the norm to which gradients are clipped, or 0 for no clipping."""
        return 0.0

    @property
    def weight_momentum(self) -> float:
        """Give the share of itself that a running mean of the weights keeps at each step.

        Above 0, that mean starts at the initial weights, and is kept in place of the last ones.
        `Settings.averaged_share` is then ignored.
        """
        return 0.0

    # What only some methods can do

    def load_published(self, tensors: Mapping[str, Tensor]) -> None:
        """Load a checkpoint in the layout that the paper's authors released.

        Raises:
            NotImplementedError: The authors released no weights.
            RuntimeError: The tensors do not fit this network.
        """
        raise NotImplementedError

    def using_backbone(self, backbone: nn.Module) -> AbstractContextManager[None]:
        """Train a backbone too while the context lasts. Training videos are then pictures.

        It is called only if `Settings.tunes_backbone`. `models.timestamp.method.CachedFeatures`
        shows what the backbone offers.
        """
        raise NotImplementedError

    def click_extents(self) -> ClickExtents | None:
        """Give the extents that training found for the clicks, or None if it finds none."""
        return None

    def classify_spans(self, video: Rows, spans: Spans) -> list[int] | None:
        """Give the class of each of (N, 2) spans in rows, or None if the paper has no such test."""
        return None
