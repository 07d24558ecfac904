"""BSN++ as a method, with a segment classifier beside it that the paper does not have."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from models.contract import Method
from models.data import Detection, Prediction, Rows, TrainingSet
from models.decoding import as_detections, disjoint, rows_of, soft_nms
from models.proposals.losses import loss_terms
from models.proposals.network import INVALID_SCORE, BsnNetwork, BsnOutput
from models.proposals.sampling import WindowBatch, WindowSampler, proposal_spans, rescale
from models.proposals.settings import PRESETS, BsnSettings
from models.segments import Scores, Spans, span_lengths, span_means
from models.windows import Window, apply_in_chunks, apply_to_windows, central_steps

_CLASSIFIER_WIDTH = 256
_CLASSIFIER_DROPOUT = 0.5
# Soft-NMS takes so many candidates of a video at each scale. Past that, each window gives only its
# best, though never fewer than a few for each step.
_MAX_CANDIDATES = 2**20
_MIN_CANDIDATES_PER_STEP = 4


class Bsnpp(Method[BsnSettings, WindowBatch]):
    """Ranks class-agnostic proposals, and then names each with a small classifier of rows."""

    settings_type = BsnSettings
    presets = PRESETS
    task = "proposals"
    stride_frames = 4

    def __init__(
        self,
        settings: BsnSettings,
        stream_widths: Sequence[int],
        num_classes: int,
        rows_per_second: float = 1.0,
    ) -> None:
        super().__init__(settings, stream_widths, num_classes, rows_per_second)
        self.network = BsnNetwork(settings, sum(stream_widths))
        self.classifier = nn.Sequential(  # A segment's logits are the mean of its rows' logits.
            nn.Dropout(_CLASSIFIER_DROPOUT),
            nn.Linear(sum(stream_widths), _CLASSIFIER_WIDTH),
            nn.ReLU(),
            nn.Dropout(_CLASSIFIER_DROPOUT),
            nn.Linear(_CLASSIFIER_WIDTH, num_classes),
        )

    def prepare(self, data: TrainingSet) -> None:
        """List the spans and the windows that batches are drawn from."""
        self._sampler = WindowSampler(data, self.settings)

    def draw_batch(
        self, data: TrainingSet, rng: np.random.Generator, iteration: int
    ) -> WindowBatch:
        """Draw windows with their targets, and true spans with their classes."""
        return self._sampler.draw(rng, iteration)

    def losses(self, batch: WindowBatch, progress: float) -> dict[str, Tensor]:
        """Compute BSN++'s terms, and the classifier's cross-entropy, `label`, which is ours."""
        output = self.network(batch.features, batch.lengths)
        span_logits = self.classifier(batch.span_features).mean(dim=1)  # (N, K)
        label_loss = functional.cross_entropy(span_logits, batch.span_labels)
        terms = loss_terms(output, batch.boundary_targets, batch.iou_maps, self.settings)
        return terms | {"label": label_loss}

    @property
    def loss_weights(self) -> Mapping[str, float]:
        """Give the weights that are settings."""
        return {
            "consistency": self.settings.consistency_weight,
            "regression": self.settings.regression_weight,
            "classification": self.settings.classification_weight,
        }

    def learning_rate(self, progress: float) -> float:
        """Drop the learning rate to a tenth once `slow_after` of the training is done."""
        return self.settings.learning_rate * (1 if progress < self.settings.slow_after else 0.1)

    @property
    def max_gradient_norm(self) -> float:
        """Give the norm to which gradients are clipped, or 0 for no clipping."""
        return self.settings.max_gradient_norm

    def predict(self, video: Rows) -> Prediction:
        """Propose segments, and list each under its likeliest classes, multiplying the scores."""
        proposals = self._propose(video)
        logits = apply_in_chunks(self.classifier, video, self.device)  # (T, K)
        all_rows = [rows_of(proposal) for proposal in proposals]
        actionness = np.zeros(len(video), np.float32)  # the best score of a proposal over each row
        for proposal, rows in zip(proposals, all_rows, strict=True):
            np.maximum(actionness[rows], proposal.score, out=actionness[rows])

        detections = self._with_classes(proposals, all_rows, logits)
        class_scores = np.zeros(logits.shape[1], np.float32)
        for detection in detections:
            class_scores[detection.label] = max(class_scores[detection.label], detection.score)
        curves = actionness[:, None] * logits.softmax(dim=1).numpy()
        return Prediction(
            detections, class_scores, disjoint(detections), curves, proposals=proposals
        )

    def _with_classes(
        self, proposals: list[Detection], all_rows: list[slice], logits: Tensor
    ) -> list[Detection]:
        """List each proposal under the likeliest classes of its rows, given (T, K) logits."""
        spans = np.array([(rows.start, rows.stop) for rows in all_rows], np.int64).reshape(-1, 2)
        every_label = np.arange(logits.shape[1])[:, None]
        mean_logits = torch.from_numpy(span_means(logits.numpy().T, spans, every_label).T)  # (N, K)
        count = min(self.settings.labels_per_proposal, len(every_label))
        probabilities, labels = mean_logits.softmax(dim=1).topk(count)
        return [
            proposal._replace(label=label, score=proposal.score * probability)
            for proposal, *likeliest in zip(
                proposals, labels.tolist(), probabilities.tolist(), strict=True
            )
            for label, probability in zip(*likeliest, strict=True)
        ]

    def _propose(self, video: Rows) -> list[Detection]:
        """Pool the candidates of all windows and scales, and keep the best after soft-NMS."""
        settings = self.settings
        by_window: list[tuple[Spans, Scores]] = []
        for scale in range(int(settings.scales)):
            by_window += self._candidates(video, scale)
        spans = np.concatenate([spans for spans, _ in by_window]).clip(max=len(video))
        scores = np.concatenate([scores for _, scores in by_window])

        max_kept = settings.min_proposals
        if not settings.whole_video:
            max_kept = max(max_kept, len(video) // (2 * int(settings.step_rows)))
        if settings.soft_nms == "none":
            best = np.argsort(-scores, kind="stable")[:max_kept]
            return as_detections(0, spans[best], scores[best])
        tolerated_iou = None
        if settings.soft_nms == "activitynet":  # A longer proposal tolerates more overlap.
            tolerated_iou = 0.5 + 0.4 * span_lengths(spans) / len(video)
        best, decayed = soft_nms(spans, scores, settings.nms_sigma, max_kept, tolerated_iou)
        return as_detections(0, spans[best], decayed)

    def _candidates(self, video: Rows, scale: int) -> Iterator[tuple[Spans, Scores]]:
        """Yield each window's (N, 2) proposals in rows, with their (N,) scores, best first.

        No proposal comes twice: it belongs to the window in which it is the most central, at the
        finest scale that holds it.
        """
        settings = self.settings
        windows = settings.windows(len(video), scale)
        if settings.whole_video:
            steps = windows[0].steps
            rescaled = rescale(video, steps)
            maps = apply_to_windows(self._score, rescaled, [Window(0, 1, steps)], self.device)
        else:
            maps = apply_to_windows(self._score, video, windows, self.device)

        durations = int(settings.duration_steps)
        cell_spans = proposal_spans(durations, int(settings.window_steps)).reshape(-1, 2)
        centres = cell_spans.mean(axis=1)
        of_this_scale = span_lengths(cell_spans) > (durations / 2 if scale else 0)
        max_per_window = max(
            _MAX_CANDIDATES // len(windows), _MIN_CANDIDATES_PER_STEP * settings.hop_steps
        )
        for window, score_map in zip(windows, maps, strict=True):
            scores = score_map.flatten().double().numpy()
            start, end = central_steps(window, windows, settings.hop_steps)
            is_central = (start <= centres) & (centres < end)
            cells = np.flatnonzero((scores > INVALID_SCORE) & is_central & of_this_scale)
            cells = cells[np.argsort(-scores[cells], kind="stable")[:max_per_window]]
            span_rows = window.start_row + window.step_rows * cell_spans[cells].astype(np.float64)
            yield span_rows, scores[cells]

    def _score(self, features: Tensor, lengths: Tensor) -> Tensor:
        """Map (B, T, D) features, of (B,) lengths, to the (B, L, T) scores of all proposals."""
        output: BsnOutput = self.network(features, lengths)
        return output.fused_scores(self.settings.fusion_root)
