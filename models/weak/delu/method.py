"""DELU as a method: its network, sampling and losses, and the decoding of its attention."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
from torch import Tensor

from models.contract import Batch, Detection, Method, Prediction, TrainingSet
from models.weak import sampling
from models.weak.decoding import peaks, shortlist
from models.weak.delu.losses import loss_terms
from models.weak.delu.network import CO2Net, Output
from models.weak.delu.settings import PRESETS, DeluSettings
from models.weak.losses import top_k_mean
from models.weak.segments import Scores, Spans, contrast, runs, soft_nms

_INFERENCE_DIVISOR = 10
_CLASS_SCORE_WEIGHT = 0.2
_NMS_SIGMA = 0.3


class Delu(Method[DeluSettings]):
    settings_type = DeluSettings
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = PRESETS

    def __init__(self, settings: DeluSettings, stream_widths: Sequence[int], classes: int) -> None:
        super().__init__(settings, stream_widths, classes)
        self.network = CO2Net(
            stream_widths, classes, settings.attention_dropout, settings.dropout, settings.pool_rows
        )

    def draw_batch(self, data: TrainingSet, rng: np.random.Generator) -> Batch:
        return sampling.draw_batch(data, self.settings, sampling.spread_rows, rng, self_pairs=False)

    @property
    def loss_weights(self) -> Mapping[str, float]:
        weighted = ("casl", "mutual", "norm", "guide", "edl", "progressive")
        weights = {name: getattr(self.settings, f"{name}_weight") for name in weighted}
        return weights | {"mil_original": 1, "mil_suppressed": 1}

    def losses(self, batch: Batch, progress: float) -> dict[str, Tensor]:
        return loss_terms(self.network(batch.features), batch, self.settings, progress)

    def predict(self, video: Tensor) -> Prediction:
        settings = self.settings
        output: Output = self.network(video[None])
        attention, logits = output.attention[0].cpu(), output.logits[0].cpu()
        weighted = attention[:, None] * logits  # (T, K + 1)
        pooled = top_k_mean(weighted, len(video) // _INFERENCE_DIVISOR)
        class_scores = pooled.softmax(dim=0)[:-1].numpy()
        if settings.decoding == "paper":
            detections = self._by_attention(attention.numpy(), weighted.numpy(), class_scores)
        else:
            detections = peaks(weighted, settings.smoothing_rows)
        confident = shortlist(detections, logits.softmax(dim=1), settings.min_confidence)
        return Prediction(detections, class_scores, confident)

    def _by_attention(
        self, attention: Scores, weighted: Scores, class_scores: Scores
    ) -> list[Detection]:
        """The authors' inference: the same runs of attention for each class that seems present."""
        settings = self.settings
        spans = _propose(attention, settings.thresholds)
        detections = []
        kept = np.flatnonzero(class_scores >= min(settings.class_threshold, class_scores.max()))
        for label in kept.tolist():
            scores = contrast(weighted[:, label], spans)
            scores = soft_nms(spans, scores + _CLASS_SCORE_WEIGHT * class_scores[label], _NMS_SIGMA)
            detections += [
                Detection(label, start, end, score)
                for (start, end), score in zip(spans.tolist(), scores.tolist(), strict=True)
                if end - start >= settings.min_rows
            ]
        return detections


def _propose(attention: Scores, thresholds: int) -> Spans:
    """The runs of attention above each threshold, duplicates included."""
    proposals = [np.empty((0, 2), np.int64)]
    for threshold in np.linspace(0.1, 0.9, thresholds):
        active = attention > threshold
        if active[1:].any():  # the authors' code passes over a threshold that only row 0 exceeds
            proposals.append(runs(active))
    return np.concatenate(proposals)
