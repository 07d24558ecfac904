"""A method that learns from tags: a video holds a class if its best few rows score highly."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from pipeline.plugins.methods import (
    Batch,
    Method,
    Prediction,
    Rows,
    Settings,
    Supervision,
    TrainingSet,
    apply_in_chunks,
    decode_probabilities,
)

BATCH_VIDEOS = 8
SAMPLED_ROWS = 64  # from each video, however long it is


class TopRowsSettings(Settings):
    """Each field can be changed with `--set`, as can the inherited ones, such as `iterations`."""

    top_share: float = Field(0.125, gt=0, le=1)  # of a video's rows, which decide its tags

    @property
    def learns_from(self) -> Supervision:
        """Ask for tags. Richer labels are reduced to those."""
        return "tags"


@dataclass(frozen=True)
class TaggedVideos(Batch):
    """B videos, each with T rows of D features, and a 0 or 1 for each of K classes."""

    rows: Tensor  # (B, T, D)
    tags: Tensor  # (B, K)


class TopRows(Method[TopRowsSettings, TaggedVideos]):
    """One linear layer scores each row for each class."""

    settings_type = TopRowsSettings

    def __init__(
        self,
        settings: TopRowsSettings,
        stream_widths: Sequence[int],
        num_classes: int,
        rows_per_second: float = 1.0,
    ) -> None:
        super().__init__(settings, stream_widths, num_classes, rows_per_second)
        self.classifier = nn.Linear(sum(stream_widths), num_classes)

    def draw_batch(
        self, data: TrainingSet, rng: np.random.Generator, iteration: int
    ) -> TaggedVideos:
        """Draw videos and rows with `rng` alone, so that a stopped training resumes exactly."""
        chosen = rng.integers(len(data.videos), size=BATCH_VIDEOS)
        videos = [data.videos[index] for index in chosen]
        rows = [video[np.sort(rng.integers(len(video), size=SAMPLED_ROWS))] for video in videos]
        return TaggedVideos(torch.stack(rows), data.tags[chosen].float())

    def losses(self, batch: TaggedVideos, progress: float) -> dict[str, Tensor]:
        """Hold the mean of each class's best rows to the video's tag."""
        count = math.ceil(self.settings.top_share * SAMPLED_ROWS)
        logits = self.classifier(batch.rows).topk(count, dim=1).values.mean(dim=1)  # (B, K)
        return {"tags": nn.functional.binary_cross_entropy_with_logits(logits, batch.tags)}

    def predict(self, video: Rows) -> Prediction:
        """Score every row of a video, and turn the runs of high scores into segments."""
        logits = apply_in_chunks(self.classifier, video, self.device)  # (T, K)
        return decode_probabilities(logits.sigmoid().numpy())
