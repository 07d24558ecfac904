"""What a method gives the trainer, and what it gets.

Shapes everywhere: B videos, T rows, D feature width, K classes, N segments.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, Literal, Self, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn


@dataclass(frozen=True)
class TrainingSet:
    videos: Sequence[Tensor]  # each (T, D)
    tags: Tensor  # (videos, K), 0 or 1; a row of zeros is a video in which nothing happens


@dataclass(frozen=True)
class Batch:
    features: Tensor  # (B, T, D), zero past a video's length
    lengths: Tensor  # (B,)
    tags: Tensor  # (B, K)

    @property
    def mask(self) -> Tensor:
        """(B, T), true for real rows."""
        rows = torch.arange(self.features.shape[1], device=self.lengths.device)
        return rows < self.lengths[:, None]

    def to(self, device: str) -> "Batch":
        return Batch(self.features.to(device), self.lengths.to(device), self.tags.to(device))


@dataclass(frozen=True)
class Detection:
    """A half-open run of rows."""

    label: int
    start_row: int
    end_row: int
    score: float  # ranks a class's detections across videos, on the method's own scale


@dataclass(frozen=True)
class Prediction:
    detections: list[Detection]  # every candidate, overlapping ones included
    class_scores: NDArray[np.float32]  # (K,): how likely the video is to hold each class
    shortlist: list[Detection]  # what the method stands by: no class overlaps itself; scores 0 to 1


class Settings(BaseModel):
    """What the trainer needs. `auto` values are settled from the training set by `scaled`."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    iterations: PositiveInt | Literal["auto"] = "auto"
    learning_rate: PositiveFloat
    weight_decay: NonNegativeFloat
    # Each stream is centred, narrowed to at most this width and scaled; `none` leaves it as it is.
    projection_width: PositiveInt | Literal["none"]
    projection_rms: PositiveFloat = 1.0

    def scaled(self, video_rows: Sequence[int]) -> Self:
        values = self._automatic(video_rows).items()
        return self.model_copy(update={k: v for k, v in values if getattr(self, k) == "auto"})

    @abstractmethod
    def _automatic(self, video_rows: Sequence[int]) -> dict[str, int]:
        """A value for each setting that can be `auto`, given the training videos' lengths."""


S = TypeVar("S", bound=Settings)


class Method(nn.Module, ABC, Generic[S]):
    """A network with its sampling, losses and decoding."""

    settings_type: ClassVar[type[Settings]]
    presets: ClassVar[Mapping[str, Mapping[str, Any]]]

    def __init__(self, settings: S, stream_widths: Sequence[int], classes: int) -> None:
        super().__init__()
        self.settings = settings

    @abstractmethod
    def draw_batch(self, data: TrainingSet, rng: np.random.Generator) -> Batch: ...

    @abstractmethod
    def losses(self, batch: Batch, progress: float) -> dict[str, Tensor]:
        """Each term before its weight, `progress` of the way (0 to 1) through training."""

    @property
    @abstractmethod
    def loss_weights(self) -> Mapping[str, float]: ...

    @abstractmethod
    def predict(self, video: Tensor) -> Prediction:
        """Decode one whole video, (T, D)."""

    def total_loss(self, terms: Mapping[str, Tensor]) -> Tensor:
        return torch.stack([self.loss_weights[name] * term for name, term in terms.items()]).sum()
