"""A model from features to segments in seconds: the projection, a method, and the run's card."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import nn

from models.contract import Detection, Method
from models.methods import METHODS
from models.projection import Projection
from pipeline.errors import InputError
from pipeline.grid import span_seconds
from pipeline.scoring.detection import Segment
from pipeline.storage.features import Features
from pipeline.storage.runs import RunCard
from pipeline.training.checkpoints import load_tensors, save_tensors
from pipeline.training.settings import choose_settings


@dataclass(frozen=True)
class Found:
    """What a model finds in one video."""

    ranked: list[Segment]
    shortlist: list[Segment]
    class_scores: dict[str, float]


class Detector(nn.Module):
    def __init__(self, card: RunCard) -> None:
        super().__init__()
        self.card = card
        settings = choose_settings(card.method, None, card.settings)
        self.projection = Projection(
            card.stream_widths, settings.projection_width, settings.projection_rms
        )
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(card.seed)
            self.method: Method[Any] = METHODS[card.method](
                settings, self.projection.widths, len(card.classes)
            )

    @classmethod
    def load(cls, path: Path) -> Self:
        card, tensors = load_tensors(path)
        detector = cls(card)
        try:
            detector.load_state_dict(tensors)
        except RuntimeError as error:
            raise InputError(f"{path} does not hold the model it describes; train again") from error
        return detector

    def save(self, path: Path) -> None:
        save_tensors(path, self.card, self.state_dict())

    @torch.inference_mode()
    def find(self, video: str, features: Features, device: str) -> Found:
        rows = self.projection(torch.from_numpy(features.values))
        prediction = self.method.to(device).eval().predict(rows.to(device))

        def segments(detections: Sequence[Detection]) -> list[Segment]:
            spans = np.array([(d.start_row, d.end_row) for d in detections], float).reshape(-1, 2)
            times = span_seconds(spans, features.times).round(6).tolist()
            return [
                Segment(video, self.card.classes[d.label], start, end, d.score)
                for d, (start, end) in zip(detections, times, strict=True)
            ]

        scores = dict(zip(self.card.classes, prediction.class_scores.tolist(), strict=True))
        return Found(segments(prediction.detections), segments(prediction.shortlist), scores)
