"""ActionFormer as a method."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from models.actionformer.augmentation import augmented
from models.actionformer.batches import CropBatch, WeightedTargets, make_batch, span_targets
from models.actionformer.crops import Crop, EpochCrops, RandomCrops
from models.actionformer.decoding import prediction, scan
from models.actionformer.losses import positive_steps, summed_losses
from models.actionformer.network import Network
from models.actionformer.published import converted
from models.actionformer.settings import PRESETS, ActionFormerSettings
from models.actionformer.steps import Steps
from models.contract import Method
from models.data import Prediction, Rows, TrainingSet

_INITIAL_POSITIVES = 100.0
_POSITIVES_MOMENTUM = 0.9
_FINAL_LEARNING_RATE = 1e-8


class ActionFormer(Method[ActionFormerSettings, CropBatch]):
    """Classifies every moment at several scales, and regresses the bounds of its action."""

    settings_type = ActionFormerSettings
    presets = PRESETS
    stride_frames = 4

    mean_positives: Tensor  # of a batch, as a running mean; it divides the losses

    def __init__(
        self,
        settings: ActionFormerSettings,
        stream_widths: Sequence[int],
        num_classes: int,
        rows_per_second: float = 1.0,
    ) -> None:
        super().__init__(settings, stream_widths, num_classes, rows_per_second)
        self.num_classes = num_classes
        self.network = Network(settings, sum(stream_widths), num_classes)
        self.register_buffer("mean_positives", torch.tensor(_INITIAL_POSITIVES))

    def resize(self, settings: ActionFormerSettings) -> None:
        """Take settings with other sizes of pooling, crops or batches. The weights still fit."""
        self.settings = settings
        self.network.pyramid = settings.pyramid

    def prepare(self, data: TrainingSet) -> None:
        """List the spans that crops are drawn around."""
        make_sampler = RandomCrops.around_spans if self.settings.epochs == "none" else EpochCrops
        self._sampler = make_sampler(data, self.settings)

    def draw_batch(self, data: TrainingSet, rng: np.random.Generator, iteration: int) -> CropBatch:
        """Draw crops, and give their steps their targets."""

        def targets_of(crop: Crop, steps: Steps) -> WeightedTargets:
            timed = data.timed_labels[crop.video]
            return span_targets(crop, timed, steps, self.num_classes, self.settings)

        crops = self._sampler.draw(rng, iteration)
        return make_batch(data.videos, crops, targets_of, self.settings)

    def losses(self, batch: CropBatch, progress: float) -> dict[str, Tensor]:
        """Compute the paper's two terms and, if there is a dense head, `dense`.

        Each is divided by the mean number of positive steps, which this batch updates first.
        """
        features = augmented(batch.features, batch.lengths, self.settings)
        output = self.network(features, batch.lengths)
        positives = positive_steps(batch).clamp(min=1).to(self.mean_positives.dtype)
        self.mean_positives = positives.lerp(self.mean_positives, _POSITIVES_MOMENTUM)
        sums = summed_losses(output, batch)
        return {name: total / self.mean_positives for name, total in sums.items()}

    @property
    def loss_weights(self) -> Mapping[str, float]:
        """Give the weights that are settings."""
        weights = {"regression": self.settings.regression_weight}
        if self.settings.dense_weight:
            weights["dense"] = self.settings.dense_weight
        return weights

    def optimizer(self) -> torch.optim.Optimizer:
        """Make AdamW, with no weight decay on biases, norms and scales."""
        matrices = [weight for weight in self.parameters() if weight.ndim > 1]
        vectors = [weight for weight in self.parameters() if weight.ndim <= 1]
        groups: list[dict[str, Any]] = [
            {"params": matrices},
            {"params": vectors, "weight_decay": 0.0},
        ]
        return torch.optim.AdamW(groups, weight_decay=self.settings.weight_decay, fused=True)

    def learning_rate(self, progress: float) -> float:
        """Rise in a line from 0 during the warm-up, and then fall along a cosine."""
        peak, iterations = self.settings.learning_rate, int(self.settings.iterations)
        iteration = round(progress * iterations)
        warmup = math.floor(self.settings.warmup_share * iterations + 1e-6)
        if iteration < warmup:
            return peak * iteration / max(warmup - 1, 1)
        height = (1 + math.cos(math.pi * (iteration - warmup) / max(iterations - warmup, 1))) / 2
        return _FINAL_LEARNING_RATE + (peak - _FINAL_LEARNING_RATE) * height

    @property
    def max_gradient_norm(self) -> float:
        """Give the norm to which gradients are clipped, or 0 for no clipping."""
        return self.settings.max_gradient_norm

    @property
    def weight_momentum(self) -> float:
        """Give the share of itself that the running mean of the weights keeps at each step."""
        return self.settings.weight_momentum

    def predict(self, video: Rows) -> Prediction:
        """Scan the video for candidates, and apply soft-NMS."""
        found = scan(self.network, video, self.settings)
        return prediction(found, self.num_classes, self.settings)

    def load_published(self, tensors: Mapping[str, Tensor]) -> None:
        """Load the weights of the authors' `LocPointTransformer`."""
        self.network.load_state_dict(converted(tensors))
