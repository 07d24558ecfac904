"""What a method gives the trainer, and what it gets.

Shapes everywhere: B videos, T rows, D feature width, K classes, N segments.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Generic, Literal, Protocol, Self, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn


class Rows(Protocol):
    """A video's (T, D) rows: a tensor, or something that reads only those asked for."""

    def __len__(self) -> int: ...

    def __getitem__(self, rows: slice | NDArray[np.int64], /) -> Tensor: ...


@dataclass(frozen=True)
class TrainingSet:
    videos: Sequence[Rows]
    tags: Tensor  # (videos, K), 0 or 1; a row of zeros is a video in which nothing happens
    blank: frozenset[int] = frozenset()  # the videos whose features are all zero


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
    """A half-open run of rows, which may start or end within one."""

    label: int
    start_row: float
    end_row: float
    score: float  # ranks a class's detections across videos, on the method's own scale
    uncertainty: float | None = None  # 0 to 1, where the method has a measure of its own


@dataclass(frozen=True)
class Prediction:
    detections: list[Detection]  # every candidate, overlapping ones included
    class_scores: NDArray[np.float32]  # (K,): how likely the video is to hold each class
    merged: list[Detection]  # no class overlaps itself, and scores are confidences from 0 to 1
    uncertainty: float | None = None  # of the video as a whole


class Settings(BaseModel):
    """What the trainer needs. `auto` values are settled from the training set by `scaled`."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    iterations: PositiveInt | Literal["auto"] = "auto"
    learning_rate: PositiveFloat
    weight_decay: NonNegativeFloat
    # Each stream is centred, narrowed to at most this width and scaled; `none` leaves it as it is.
    projection_width: PositiveInt | Literal["none"]
    projection_rms: PositiveFloat = 1.0
    averaged_share: float = Field(0.0, ge=0, le=1)  # of the last iterations, in the weights kept
    # Of the short list. `auto` sets one for each class, from validation or training videos.
    min_confidence: Annotated[float, Field(ge=0, le=1)] | Literal["auto"] = "auto"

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
    published_streams: ClassVar[int] = 1  # with fewer, a preset builds another network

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
    def predict(self, video: Rows) -> Prediction:
        """Decode one whole video, in memory that does not grow with its rows times their width."""

    @abstractmethod
    def load_published(self, tensors: Mapping[str, Tensor]) -> None:
        """Take the weights of a checkpoint in the authors' layout."""

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def total_loss(self, terms: Mapping[str, Tensor]) -> Tensor:
        return torch.stack([self.loss_weights[name] * term for name, term in terms.items()]).sum()
