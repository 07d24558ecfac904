"""UBoCo: an encoder that learns from the boundaries which RTP finds in its own TSMs."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from models.boundaries.encoder import (
    Encoder,
    anchor_loss,
    boundary_contrastive_loss,
    self_similarity,
)
from models.boundaries.method import BoundaryBatch, BoundaryMethod, EncodedWindow
from models.boundaries.parsing import Boundary, contrast_scorer, parse, recursive_tsm_parsing
from models.boundaries.settings import UBOCO_PRESETS, UBoCoSettings
from models.data import TrainingSet
from models.segments import Scores
from models.windows import length_mask


class UBoCo(BoundaryMethod[UBoCoSettings]):
    """Unsupervised boundary contrastive learning. It reads no labels."""

    settings_type = UBoCoSettings
    presets = UBOCO_PRESETS

    def __init__(
        self,
        settings: UBoCoSettings,
        stream_widths: Sequence[int],
        num_classes: int,
        rows_per_second: float = 1.0,
    ) -> None:
        super().__init__(settings, stream_widths, num_classes, rows_per_second)
        self.encoder = Encoder(sum(stream_widths), settings) if settings.encoder else None

    def encode(self, features: Tensor, lengths: Tensor) -> Tensor:
        """Map (B, T, D) to (B, S, T, T) TSMs. Without an encoder, the features are one stream."""
        mask = length_mask(lengths, features.shape[1])
        features = self._away_from_origin(features, mask)
        streams = self.encoder(features, mask) if self.encoder else features[:, None]
        return self_similarity(streams, mask, self.settings.similarity)

    @property
    def position_in_step(self) -> float:
        """Give 0 for the relative kernel, which lies between two steps, and otherwise a half."""
        return 0.0 if self.settings.contrast == "relative" else 0.5

    def _away_from_origin(self, features: Tensor, mask: Tensor) -> Tensor:
        """Offset each window of (B, T, D) by `feature_offset` times its RMS change in one step."""
        squared_changes = features.diff(dim=1).square().mean(dim=2) * mask[:, 1:]  # (B, T - 1)
        rms_change = (squared_changes.sum(dim=1) / mask[:, 1:].sum(dim=1).clamp(min=1)).sqrt()
        return features + self.settings.feature_offset * rms_change[:, None, None]

    def _feature_tsms(self, features: Tensor, mask: Tensor) -> Tensor:
        """Map (B, T, D) features, with their (B, T) mask, to their own (B, T, T) TSMs."""
        features = self._away_from_origin(features, mask)
        return self_similarity(features[:, None], mask, self.settings.similarity)[:, 0]

    @torch.no_grad()
    def draw_batch(
        self, data: TrainingSet, rng: np.random.Generator, iteration: int
    ) -> BoundaryBatch:
        """Draw windows, and parse pseudo-labels for them afresh."""
        settings = self.settings
        features, lengths = self.read_windows(data, self.draw_windows(data, rng, iteration))
        mask = length_mask(lengths, settings.window_steps)
        tsms = settings.anchor_share * self._feature_tsms(features, mask)  # (B, T, T)
        if settings.anchor_share < 1:
            encoder_tsms = self.encode(features.to(self.device), lengths.to(self.device))
            tsms += (1 - settings.anchor_share) * encoder_tsms.mean(dim=1).cpu()
        pseudo_labels = torch.zeros(features.shape[:2], dtype=torch.bool)
        for window, length in enumerate(lengths.tolist()):
            tsm = tsms[window, :length, :length].numpy()
            boundaries = recursive_tsm_parsing(tsm, settings, settings.training_contrast, rng)
            pseudo_labels[window, [boundary.step for boundary in boundaries]] = True
        return BoundaryBatch(self.augment(features, lengths, rng), lengths, pseudo_labels)

    def losses(self, batch: BoundaryBatch, progress: float) -> dict[str, Tensor]:
        """Compute the loss, and count the pseudo-labels in a window.

            loss = BoCo + anchor_weight · mean squared change of the features' TSM by the encoder

        The paper has only the first term. The count is only shown: a collapse would appear as
        none, or as one in every few steps.
        """
        settings, mask = self.settings, batch.mask
        tsms = self.encode(batch.features, batch.lengths)
        terms = {"contrastive": boundary_contrastive_loss(tsms, batch.boundaries, mask, settings)}
        if settings.anchor_weight:
            feature_tsms = self._feature_tsms(batch.features, mask)
            terms["anchor"] = anchor_loss(tsms, feature_tsms, mask, settings.gap_steps)
        return terms | {"boundaries": batch.boundaries.sum() / len(batch.lengths)}

    @property
    def loss_weights(self) -> Mapping[str, float]:
        """Weight the anchor, and keep the count of pseudo-labels out of the loss."""
        return {"anchor": self.settings.anchor_weight, "boundaries": 0}

    def find_candidates(
        self, windows: Iterator[EncodedWindow], video_steps: int
    ) -> tuple[list[Boundary], Scores]:
        """Parse each window's TSM, and keep the boundaries in its central steps."""
        candidates, step_scores = [], np.zeros(video_steps)
        for window in windows:
            tsm = window.tsm.astype(np.float64)
            start, end = window.central_steps
            for step, score in parse(tsm, self.settings):
                # Two windows may put one boundary a step apart, each on the other's side.
                if start - 1 <= step < end + 1:
                    confidence = float(np.clip(score, 0, 1))
                    candidates.append(Boundary(window.first_step + step, confidence))
            steps = np.arange(max(start, 1), min(end, window.length - 1)).astype(int)
            scores = contrast_scorer(tsm, self.settings)(tsm)
            step_scores[window.first_step + steps] = scores[steps]
        return candidates, step_scores.clip(0, 1)
