"""W-TALC (Paul, Roy and Roy-Chowdhury, ECCV 2018). The presets follow its authors' code."""

import math
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Literal

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from models.contract import Dropout, Presets
from models.data import DatasetStats, Detection, Prediction, Rows, TrainingSet
from models.dropout import dropout
from models.segments import runs, smooth
from models.weak.contrast import decode_contrast
from models.weak.losses import co_activity_similarity_loss, mean_over_tagged, presence_loss
from models.weak.method import WeakMethod
from models.weak.peaks import decode_peaks
from models.weak.pooling import padded_top_k_mean, top_k_mean
from models.weak.sampling import TaggedBatch, random_crop, thin_out
from models.weak.settings import AS_PUBLISHED, MOST_SEQUENCE_ROWS, WeakSettings, pooling_divisor
from models.windows import apply_in_chunks

_VIDEO_SCORE_WEIGHT = 0.7
_MIN_WIDTH = 256  # the embedding is as wide as the features, but a narrow one drowns in dropout


class WTalcSettings(WeakSettings):
    """The settings of W-TALC."""

    after_training = WeakSettings.after_training | {"threshold_drop", "min_rows"}
    former_values = MappingProxyType({**WeakSettings.former_values, "long_videos": "crop"})

    long_videos: Literal["thin", "crop"] = "thin"
    """How a video is brought down to `sequence_rows`. `thin` samples it evenly, as DELU always
    does. `crop` takes one stretch, which can miss the action."""
    weight_decay: NonNegativeFloat = 5e-3
    """Adam's weight decay, a coupled L2 penalty."""
    projection_rms: PositiveFloat = 0.5
    appearance_shift: NonNegativeFloat = 0.7
    presence_weight: NonNegativeFloat = 1.5
    dropout: Dropout = 0.7
    """The dropout before the classifier."""
    classification: Literal["background", "softmax", "sigmoid"] = "background"
    """`softmax` is the paper's, and learns nothing from a single class or a video without tags.
    `background` adds a class for such videos, whose logit is always 0. `sigmoid` judges each class
    alone."""
    mill_weight: NonNegativeFloat = 0.5
    """The weight of the multiple instance learning loss."""
    casl_weight: NonNegativeFloat = 0.5
    """The weight of the co-activity similarity loss."""

    threshold_drop: float = Field(0.5, gt=0, le=1)
    """With `decoding=paper`, how far the threshold lies below a class's peak, as a share of its
    range."""
    min_rows: PositiveInt = 2
    """With `decoding=paper`, the length of the shortest detection."""

    def auto_values(self, stats: DatasetStats) -> dict[str, int]:
        """Train on short videos whole, and pool a larger share of very short ones."""
        return super().auto_values(stats) | {
            "sequence_rows": min(max(stats.video_rows), MOST_SEQUENCE_ROWS),
            "top_k_divisor": pooling_divisor(stats.video_rows, published=8),
        }


_THUMOS14 = AS_PUBLISHED | {
    "iterations": 100_000,
    "learning_rate": 1e-4,
    "weight_decay": 5e-4,
    "sequence_rows": 750,
    "long_videos": "crop",
    "dropout": 0.7,
    "top_k_divisor": 8,
    "classification": "softmax",
    "mill_weight": 0.5,
    "casl_weight": 0.5,
    "threshold_drop": 0.5,
    "min_rows": 2,
}
PRESETS: Presets = {
    "thumos14": _THUMOS14,
    "thumos14-untrimmednet": _THUMOS14 | {"sequence_rows": 1200, "learning_rate": 1e-5},
    # The authors never released these. The smoothing is a disabled variant in their code, and a
    # user of that code found the threshold.
    "activitynet12": _THUMOS14 | {"threshold_drop": 0.7, "smoothing_rows": 351},
}


def multiple_instance_loss(video_logits: Tensor, tags: Tensor) -> Tensor:
    """Compute MILL (Paul et al., 2018; `MILL` in their code).

        loss = -Σ_c (y_c / Σ_j y_j) · log softmax(v)_c

    Args:
        video_logits: v, (B, K): the top-k mean of each video's CAS.
        tags: y, (B, K).

    Returns:
        The mean over the videos that have tags. The formula is 0/0 for the others.
    """
    targets = tags / tags.sum(dim=1, keepdim=True).clamp(min=1)
    return mean_over_tagged(-(targets * video_logits.log_softmax(dim=1)).sum(dim=1), tags)


def _with_background(logits: Tensor) -> Tensor:
    """Turn (..., K) logits into (..., K + 1). A class is present above 0, the background's."""
    return functional.pad(logits, (0, 1))


class WTalc(WeakMethod[WTalcSettings]):
    """A two-layer classifier of snippets, trained through each class's highest snippets."""

    settings_type = WTalcSettings
    presets = PRESETS

    def __init__(
        self,
        settings: WTalcSettings,
        stream_widths: Sequence[int],
        num_classes: int,
        rows_per_second: float = 1.0,
    ) -> None:
        super().__init__(settings, stream_widths, num_classes, rows_per_second)
        width = max(sum(stream_widths), _MIN_WIDTH)
        self.fc = nn.Linear(sum(stream_widths), width)
        self.classifier = nn.Linear(width, num_classes)
        for layer in (self.fc, self.classifier):
            nn.init.xavier_uniform_(layer.weight)
            nn.init.zeros_(layer.bias)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Map (..., T, D) features to the (..., T, C) embedding and the (..., T, K) CAS."""
        embedding = self.fc(features).relu()
        embedding = dropout(embedding, self.settings.dropout, self.training)
        return embedding, self.classifier(embedding)

    def draw_batch(
        self, data: TrainingSet, rng: np.random.Generator, iteration: int
    ) -> TaggedBatch:
        """Draw videos, and thin out or crop those that are longer than `sequence_rows`."""
        sample_snippets = thin_out if self.settings.long_videos == "thin" else random_crop
        return self._draw(data, sample_snippets, rng, iteration, self_pairs=True)

    def class_logits(self, video: Rows) -> Tensor:
        """Give a whole video's (T, K + 1) CAS."""
        cas = apply_in_chunks(lambda rows: self.forward(rows)[1], video, self.device)
        return _with_background(cas)

    def losses(self, batch: TaggedBatch, progress: float) -> dict[str, Tensor]:
        """Compute MILL, in the form that `classification` names, CASL, and our own term."""
        settings, tags = self.settings, batch.tags
        embedding, cas = self.forward(batch.features)
        divisor = int(settings.top_k_divisor)
        video_logits = padded_top_k_mean(cas, batch, divisor)  # (B, K)
        if settings.classification == "softmax":
            mill = multiple_instance_loss(video_logits, tags)
        elif settings.classification == "background":
            has_no_tag = 1 - tags.amax(dim=1, keepdim=True)
            targets = torch.cat([tags, has_no_tag], dim=1)
            mill = multiple_instance_loss(_with_background(video_logits), targets)
        else:
            mill = functional.binary_cross_entropy_with_logits(video_logits, tags) * tags.shape[1]
        casl = co_activity_similarity_loss(embedding, cas, batch, settings.pairs)
        terms = {"mill": mill, "casl": casl}
        if settings.presence_weight:
            terms["presence"] = presence_loss(_with_background(cas), batch, divisor)
        return terms

    @property
    def loss_weights(self) -> Mapping[str, float]:
        """Give the paper's λ and 1 - λ, and the weight of our own term."""
        settings = self.settings
        return {
            "mill": settings.mill_weight,
            "casl": settings.casl_weight,
            "presence": settings.presence_weight,
        }

    def load_published(self, tensors: Mapping[str, Tensor]) -> None:
        """Load the authors' state dict, without the layer `fc1`, which they never use."""
        used = {key: tensor for key, tensor in tensors.items() if not key.startswith("fc1.")}
        nn.ModuleDict({"fc": self.fc, "classifier": self.classifier}).load_state_dict(used)

    def predict(self, video: Rows) -> Prediction:
        """Compute a video's CAS, and decode it as `settings.decoding` says."""
        settings = self.settings
        logits = self.class_logits(video)
        cas = logits[:, :-1]
        if len(video) < settings.min_video_rows:
            detections = []
        elif settings.decoding == "paper":
            detections = self._decode_as_published(cas)
        elif settings.decoding == "peaks":
            detections = decode_peaks(logits, settings)
        else:
            detections = decode_contrast(cas, logits, settings)
        k = math.ceil(self._pooled_rows(video) / int(settings.top_k_divisor))
        video_logits = top_k_mean(cas, k)
        if settings.classification == "softmax":
            class_scores = video_logits.softmax(dim=0)
        elif settings.classification == "background":
            class_scores = _with_background(video_logits).softmax(dim=0)[:-1]
        else:
            class_scores = video_logits.sigmoid()
        curves = cas.sigmoid().numpy()
        return Prediction(detections, class_scores.numpy(), self._merge(detections, curves), curves)

    def _decode_as_published(self, cas: Tensor) -> list[Detection]:
        """Threshold a (T, K) CAS within each class's range, for the classes that seem present."""
        settings = self.settings
        # The authors round k down here, and up for classification.
        video_logits = top_k_mean(cas, len(cas) // int(settings.top_k_divisor)).tolist()
        detections = []
        for label, video_logit in enumerate(video_logits):
            if video_logit <= 0:
                continue
            scores = smooth(cas[:, label].numpy(), settings.smoothing_rows)
            threshold = scores.max() - settings.threshold_drop * np.ptp(scores)
            for start, end in runs(scores > threshold).tolist():
                if end - start >= settings.min_rows:
                    score = float(scores[start:end].max()) + _VIDEO_SCORE_WEIGHT * video_logit
                    detections.append(Detection(label, start, end, score))
        return detections
