"""DELU as a method: CO2-Net, its batches and losses, and the decoding of its attention."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from models.data import Detection, Prediction, Rows, TrainingSet
from models.decoding import as_detections, inclusive_soft_nms, rows_of
from models.segments import Runs, Scores, contrast, runs, span_lengths
from models.weak.contrast import decode_contrast
from models.weak.delu.losses import (
    evidential_uncertainty,
    loss_terms,
    pool_by_attention,
    suppress_background,
)
from models.weak.delu.network import CO2Net, CO2NetOutput
from models.weak.delu.settings import PRESETS, DeluSettings
from models.weak.method import WeakMethod
from models.weak.peaks import decode_peaks
from models.weak.pooling import top_k_mean
from models.weak.sampling import TaggedBatch, stratified_sample
from models.windows import apply_in_chunks, mean_row

_INFERENCE_TOP_K_DIVISOR = 10
_SEGMENT_EVIDENCE_DIVISOR = 2  # a segment's uncertainty is that of its more attended half
_CLASS_SCORE_WEIGHT = 0.2
_NMS_SIGMA = 0.3
# The attention is sparse, and covers only the middle of a rare event. So with decoding=contrast, a
# class's curve also has this much of its logit above the background's.
_UNATTENDED_WEIGHT = 0.2


class Delu(WeakMethod[DeluSettings]):
    """CO2-Net, trained with a video-level and a snippet-level evidential loss besides its own."""

    settings_type = DeluSettings
    presets = PRESETS
    published_streams = 2

    def __init__(
        self,
        settings: DeluSettings,
        stream_widths: Sequence[int],
        num_classes: int,
        rows_per_second: float = 1.0,
    ) -> None:
        super().__init__(settings, stream_widths, num_classes, rows_per_second)
        self.network = CO2Net(
            stream_widths,
            num_classes,
            settings.attention_dropout,
            settings.dropout,
            settings.pool_rows,
        )

    def draw_batch(
        self, data: TrainingSet, rng: np.random.Generator, iteration: int
    ) -> TaggedBatch:
        """Draw videos, and resample each to exactly `sequence_rows` snippets."""
        return self._draw(data, stratified_sample, rng, iteration, self_pairs=False)

    def class_logits(self, video: Rows) -> Tensor:
        """Give a whole video's (T, K + 1) CAS."""
        return self._attention_and_cas(video)[1]

    def losses(self, batch: TaggedBatch, progress: float) -> dict[str, Tensor]:
        """Compute the terms that `models.weak.delu.losses` defines."""
        return loss_terms(self.network(batch.features), batch, self.settings, progress)

    @property
    def loss_weights(self) -> Mapping[str, float]:
        """Give the weight of each term."""
        settings = self.settings
        return {
            "mil_original": 1,
            "mil_suppressed": 1,
            "casl": settings.casl_weight,
            "mutual": settings.mutual_weight,
            "norm": settings.norm_weight,
            "guide": settings.guide_weight,
            "edl": settings.edl_weight,
            "progressive": settings.progressive_weight,
            "presence": settings.presence_weight,
        }

    def load_published(self, tensors: Mapping[str, Tensor]) -> None:
        """Load the authors' state dict, without `feat_encoder`, which they never use."""
        used = {key: tensors[key] for key in tensors if not key.startswith("feat_encoder.")}
        self.network.load_state_dict(used)

    def predict(self, video: Rows) -> Prediction:
        """Decode a video's attention and CAS, and give the uncertainty of it and its segments."""
        settings = self.settings
        attention, cas = self._attention_and_cas(video)
        suppressed = suppress_background(cas, attention)
        pooled_rows = self._pooled_rows(video)
        attended_cas = attention[:, None] * cas  # a plain product, unlike the suppressed CAS
        video_logits = top_k_mean(attended_cas, pooled_rows // _INFERENCE_TOP_K_DIVISOR)
        class_scores = video_logits.softmax(dim=0)[:-1].numpy()
        if len(video) < settings.min_video_rows:
            detections = []
        elif settings.decoding == "paper":
            detections = self._decode_as_published(
                attention.numpy(), attended_cas.numpy(), class_scores
            )
        elif settings.decoding == "peaks":
            detections = decode_peaks(attended_cas, settings)
        else:
            attended = attention[:, None] * (cas - cas.amin(dim=1, keepdim=True))
            heights = attended + _UNATTENDED_WEIGHT * (cas - cas[:, -1:])
            detections = decode_contrast(heights[:, :-1], cas, settings)

        curves = cas.softmax(dim=1)[:, :-1].numpy()
        merged = self._with_uncertainty(self._merge(detections, curves), suppressed, attention)
        divisor = int(settings.evidence_divisor) * len(video) // pooled_rows
        uncertainty = evidential_uncertainty(
            pool_by_attention(suppressed, attention, divisor), settings
        )
        return Prediction(detections, class_scores, merged, curves, uncertainty.item())

    def _with_uncertainty(
        self, segments: list[Detection], suppressed: Tensor, attention: Tensor
    ) -> list[Detection]:
        """Give each segment the uncertainty of its rows. Those of one length make one batch."""
        all_rows = [rows_of(segment) for segment in segments]
        starts_by_length = defaultdict(set)
        for rows in all_rows:
            starts_by_length[rows.stop - rows.start].add(rows.start)
        uncertainties = {}
        for length, starts in starts_by_length.items():
            batch = torch.tensor([*starts])[:, None] + torch.arange(length)  # (N, length)
            pooled = pool_by_attention(
                suppressed[batch], attention[batch], _SEGMENT_EVIDENCE_DIVISOR
            )
            values = evidential_uncertainty(pooled, self.settings).tolist()
            for start, uncertainty in zip(starts, values, strict=True):
                uncertainties[start, start + length] = uncertainty
        return [
            segment._replace(uncertainty=uncertainties[rows.start, rows.stop])
            for segment, rows in zip(segments, all_rows, strict=True)
        ]

    def _attention_and_cas(self, video: Rows) -> tuple[Tensor, Tensor]:
        """Compute a whole video's (T,) attention and (T, K + 1) CAS, on the CPU."""
        video_mean = mean_row(video).to(self.device)[None, None]  # (1, 1, D)

        def attention_beside_cas(chunk: Tensor) -> Tensor:
            output: CO2NetOutput = self.network(chunk[None], video_mean)
            return torch.cat([output.attention[0, :, None], output.cas[0]], dim=1)

        both = apply_in_chunks(attention_beside_cas, video, self.device, self.network.context_rows)
        return both[:, 0], both[:, 1:]

    def _decode_as_published(
        self, attention: Scores, attended_cas: Scores, class_scores: Scores
    ) -> list[Detection]:
        """Propose the same runs of attention for every class that seems present.

        Args:
            attention: (T,).
            attended_cas: (T, K + 1), whose outer-inner contrast scores each run.
            class_scores: (K,). If none reaches `class_threshold`, the best class is kept.
        """
        settings = self.settings
        spans = _attention_runs(attention, settings.thresholds)
        # Runs that are too short go only after soft-NMS, as in the authors' revision of 2024.
        long_enough = span_lengths(spans) >= settings.min_rows
        present = class_scores >= min(settings.class_threshold, class_scores.max())
        detections = []
        for label in np.flatnonzero(present).tolist():
            scores = contrast(attended_cas[:, label], spans)
            scores = scores + _CLASS_SCORE_WEIGHT * class_scores[label]
            scores = inclusive_soft_nms(spans, scores, _NMS_SIGMA)
            detections += as_detections(label, spans[long_enough], scores[long_enough])
        return detections


def _attention_runs(attention: Scores, num_thresholds: int) -> Runs:
    """Find the (N, 2) runs of (T,) attention above each threshold, duplicates included."""
    proposals = [np.empty((0, 2), np.int64)]
    for threshold in np.linspace(0.1, 0.9, num_thresholds):
        active = attention > threshold
        if active[1:].any():  # the authors' code skips a threshold that only snippet 0 exceeds
            proposals.append(runs(active))
    return np.concatenate(proposals)
