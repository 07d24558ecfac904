"""The paper's classifier and schedule, and beside them a detector with a background class."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from typing import Any, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from models.contract import Method
from models.data import Batch, ClickExtents, Prediction, Rows, TrainingSet
from models.decoding import decode_probabilities
from models.segments import Scores, Spans, smooth
from models.timestamp.clicks import LEFT_OUT, Clicks
from models.timestamp.context import ContextHead, PseudoLabels
from models.timestamp.plateau import draw_frames
from models.timestamp.settings import FPS, FRAMES_PER_CLICK, PRESETS, TimestampSettings
from models.timestamp.updating import (
    Response,
    apply_curriculum,
    best_proposals,
    fill_dips,
    move_plateaus,
)
from models.windows import CHUNK_ROWS, apply_in_chunks

_EPOCHS_PER_RANKING = 5  # the curriculum's frames serve for so many epochs
_TEST_SAMPLES = 10
_RANDOM_FRAMES = 2  # for each click of a batch, from which the background is learnt
# What `smoothing_seconds=auto` means: a share of a typical action, or else so many seconds
_SMOOTHED_SHARE, _SMOOTHED_SECONDS = 0.3, 1.0


class CachedFeatures(nn.Module):
    """Stands in for a backbone when a video's rows are features already.

    A backbone that is being fine-tuned has this interface too, and its *inputs* are pictures.
    """

    frames_per_row = 1  # how many inputs a training video has for each row of features

    def view(self, inputs: Tensor, rng: np.random.Generator | None) -> Tensor:
        """Augment (n, ...) inputs, all alike, or with no generator prepare them for testing."""
        return inputs

    def forward(self, views: Tensor) -> Tensor:
        """Map (n, ...) views to (n, D) features."""
        return views


@dataclass(frozen=True)
class ClickBatch(Batch):
    """Frames of B clicks, and frames from anywhere. A frame is features or pictures."""

    click_frames: Tensor  # (B, FRAMES_PER_CLICK, ...)
    labels: Tensor  # (B,)
    random_frames: Tensor  # (B, 2, ...)
    is_background: Tensor  # (B, 2): which of the random frames lie outside every plateau


class Timestamp(Method[TimestampSettings, ClickBatch]):
    """A classifier that is trained on frames from plateaus, which it then moves onto the actions.

    The paper only classifies trimmed segments. A second head, the `detector`, learns the classes
    and a background from the same features, and passes no gradient to the paper's network. It
    keeps plateaus off idle time. New videos are searched by it, or by a `ContextHead`.
    """

    settings_type = TimestampSettings
    presets = PRESETS
    keeps_best = False  # an early checkpoint's plateaus would not have moved
    stride_frames = 5

    def __init__(
        self,
        settings: TimestampSettings,
        stream_widths: Sequence[int],
        num_classes: int,
        rows_per_second: float = 1.0,
    ) -> None:
        super().__init__(settings, stream_widths, num_classes, rows_per_second)
        self.backbone = CachedFeatures()
        self.clicks = Clicks()
        self.classifier = nn.Linear(sum(stream_widths), num_classes)
        self.detector = nn.Linear(sum(stream_widths), num_classes + 1)  # the background is last
        for head in (self.classifier, self.detector):
            nn.init.normal_(head.weight, std=0.001)
            nn.init.zeros_(head.bias)
        self.context_head: ContextHead | None = None
        if settings.detection == "context":
            self.context_head = ContextHead(sum(stream_widths), num_classes)

    @contextmanager
    def using_backbone(self, backbone: nn.Module) -> Iterator[None]:
        """Put a network with the interface of `CachedFeatures` before the heads, for a while."""
        cached, self.backbone = self.backbone, cast(CachedFeatures, backbone)
        try:
            yield
        finally:
            self.backbone = cached

    def prepare(self, data: TrainingSet) -> None:
        """Give each click its first plateau."""
        self.clicks.initialize(data, self.settings, self.rows_per_second)
        self._inputs_per_frame = self.backbone.frames_per_row * self.rows_per_second / FPS
        video_inputs = np.array([len(video) for video in data.videos])
        self._video_frames = np.ceil(video_inputs / self._inputs_per_frame - 1e-9).astype(np.int64)

    def draw_batch(self, data: TrainingSet, rng: np.random.Generator, iteration: int) -> ClickBatch:
        """Take the epoch's next clicks. An epoch may begin with an update and with new frames."""
        num_batches = self.settings.batches_per_epoch(len(self.clicks.labels))
        epoch, batch = divmod(iteration, num_batches)
        if batch == 0:
            self._begin_epoch(data, epoch, rng)
        frames, videos = self.clicks.array("frames"), self.clicks.array("videos")
        order = np.random.default_rng([data.seed, epoch]).permutation(len(frames))
        order = order[frames[order, 0] != LEFT_OUT]
        # An epoch keeps its number of batches when the curriculum drops clicks. None may be empty.
        order = np.resize(order, max(len(order), num_batches))
        chosen = np.array_split(order, num_batches)[batch]

        length_shares = self._video_frames / self._video_frames.sum()
        random_videos = rng.choice(len(data.videos), len(chosen), p=length_shares)
        random_frames = rng.integers(
            self._video_frames[random_videos, None], size=(len(chosen), _RANDOM_FRAMES)
        )
        return ClickBatch(
            self._read_views(data, videos[chosen], frames[chosen], rng),
            torch.from_numpy(self.clicks.array("labels")[chosen]),
            self._read_views(data, random_videos, random_frames, rng),
            torch.from_numpy(self.clicks.outside_plateaus(random_videos, random_frames)),
        )

    def micro_batches(self, batch: ClickBatch) -> Iterator[tuple[float, ClickBatch]]:
        """Pass only `actions_at_once` clicks at a time through a backbone."""
        size = self.settings.actions_at_once if self.settings.fine_tune else len(batch.labels)
        return batch.split(size)

    def losses(self, batch: ClickBatch, progress: float) -> dict[str, Tensor]:
        """Compute the paper's loss, `consensus`, and the detector's, which is in no paper.

        The first is the cross-entropy of TSN's average consensus (Moltisanti et al., 2019;
        `train_batch` in their code). With f the classifier and x_n a click's five frames:

            consensus = mean over clicks of -log softmax(1/5 · Σ_n f(x_n))[label]

        `detection` is the cross-entropy of single frames: those of the clicks, and the random
        ones that are background.
        """
        features = self.backbone(batch.click_frames.flatten(0, 1))  # (B * FRAMES_PER_CLICK, D)
        logits = self.classifier(self._dropout(features))
        consensus = logits.unflatten(0, (-1, FRAMES_PER_CLICK)).mean(dim=1)  # (B, K)

        random_features = self._frozen_features(batch.random_frames.flatten(0, 1))
        background = random_features[batch.is_background.flatten()]
        frame_logits = self.detector(self._dropout(torch.cat([features.detach(), background])))
        frame_labels = functional.pad(
            batch.labels.repeat_interleave(FRAMES_PER_CLICK),
            (0, len(background)),
            value=self.detector.out_features - 1,
        )
        return {
            "consensus": functional.cross_entropy(consensus, batch.labels),
            "detection": functional.cross_entropy(frame_logits, frame_labels),
        }

    def optimizer(self) -> torch.optim.Optimizer:
        """Make Adam, with the backbone at `backbone_rate_share` of the heads' learning rate."""
        groups: list[dict[str, Any]] = [
            {
                "params": [*self.backbone.parameters()],
                "rate_share": self.settings.backbone_rate_share,
            },
            {"params": [*self.classifier.parameters(), *self.detector.parameters()]},
        ]
        return torch.optim.Adam(groups, weight_decay=self.settings.weight_decay, fused=True)

    def predict(self, video: Rows) -> Prediction:
        """Detect actions in the smoothed probabilities of the context head, or the detector."""
        if self.context_head is None:
            logits, typical_rows = apply_in_chunks(self.detector, video, self.device), None
            window_rows = np.full(self.classifier.out_features, _SMOOTHED_SECONDS)
            window_rows *= self.rows_per_second
        else:
            logits = self.context_head(video)
            typical_rows = self.context_head.typical_rows.cpu().numpy()
            window_rows = _SMOOTHED_SHARE * typical_rows
        if self.settings.smoothing_seconds != "auto":
            window_rows[:] = self.settings.smoothing_seconds * self.rows_per_second
        curves = logits.softmax(dim=1)[:, :-1].contiguous().numpy()
        widths = window_rows.round().astype(np.int64) | 1
        for width in np.unique(widths).tolist():
            curves[:, widths == width] = smooth(curves.T[widths == width], width).T.clip(0, 1)
        return decode_probabilities(curves, typical_rows)

    def classify_spans(self, video: Rows, spans: Spans) -> list[int]:
        """Run the paper's test: classify each span by the mean logits of ten evenly spaced rows."""
        # These are the centres of ten equal parts.
        positions = np.linspace(spans[:, 0], spans[:, 1], 2 * _TEST_SAMPLES + 1, axis=1)[:, 1::2]
        labels = []
        for rows in positions.astype(np.int64).clip(0, len(video) - 1):
            logits = self.classifier(video[rows].to(self.device))
            labels.append(int(logits.mean(dim=0).argmax()))
        return labels

    def click_extents(self) -> ClickExtents:
        """Give the span of each click's plateau, at first and after each update."""
        return self.clicks.extents(self.rows_per_second)

    # The schedule

    @torch.no_grad()
    def _begin_epoch(self, data: TrainingSet, epoch: int, rng: np.random.Generator) -> None:
        """Update the plateaus if that is due, and draw new frames unless the curriculum's last.

        Once the plateaus have settled, the context head is fitted to them.
        """
        settings = self.settings
        updates_now, share = False, 1.0
        if settings.supervision == "plateaus":
            updates_now = epoch in settings.update_epochs
            if updates_now:
                self._update_plateaus(data)
            updates_that_moved = int((self.clicks.gains > 0).sum())
            share = settings.curriculum_share + settings.curriculum_step * updates_that_moved
        if self.context_head is not None and epoch == settings.settled_epoch:
            self.context_head.fit(self._pseudo_labels(data), settings.ridge, rng)
        if share >= 1 or updates_now or epoch % _EPOCHS_PER_RANKING == 0:
            self.clicks.frames.copy_(torch.from_numpy(self._draw_frames(data, share, rng)))

    def _pseudo_labels(self, data: TrainingSet) -> list[PseudoLabels]:
        """Take each plateau for its action. The baseline `click` takes only the clicked row."""
        extents = self.click_extents()
        spans = extents.history[:, -1]
        if self.settings.supervision == "click":
            spans = extents.click_rows[:, None] + (-0.5, 0.5)
        video_ends = extents.videos.searchsorted(np.arange(1, len(data.videos)))
        by_video = np.split(spans, video_ends), np.split(extents.labels, video_ends)
        return list(map(PseudoLabels, data.videos, *by_video))

    def _draw_frames(
        self, data: TrainingSet, curriculum_share: float, rng: np.random.Generator
    ) -> NDArray[np.int64]:
        """Draw the (N, FRAMES_PER_CLICK) frames to train on."""
        if self.settings.supervision != "plateaus":
            return self._draw_baseline_frames(rng)
        videos, labels = self.clicks.array("videos"), self.clicks.array("labels")
        frames = draw_frames(
            self.clicks.plateaus, self._video_frames[videos], FRAMES_PER_CLICK, rng
        )
        if curriculum_share >= 1:
            return frames
        scores = np.zeros(frames.shape)
        for index, in_video in _positions_by_video(videos):
            video = data.videos[index]
            all_classes = self._class_scores(
                video, self._inputs_at(video, frames[in_video].ravel())
            )
            frame_labels = labels[in_video].repeat(FRAMES_PER_CLICK)
            clicked_class = all_classes[np.arange(len(frame_labels)), frame_labels]
            scores[in_video] = clicked_class.reshape(-1, FRAMES_PER_CLICK)
        return apply_curriculum(frames, scores, labels, curriculum_share, rng)

    def _draw_baseline_frames(self, rng: np.random.Generator) -> NDArray[np.int64]:
        """Take the clicked frame five times, or one frame from each fifth of the true span."""
        centres, half_widths, _ = self.clicks.plateaus.T[:, :, None]  # each (N, 1)
        if self.settings.supervision == "click":
            half_widths = np.zeros_like(half_widths)
        fifths = np.arange(FRAMES_PER_CLICK) + rng.random((len(centres), FRAMES_PER_CLICK))
        offsets = half_widths * (fifths / FRAMES_PER_CLICK * 2 - 1)
        return np.asarray(centres + offsets, np.int64).clip(0)

    def _update_plateaus(self, data: TrainingSet) -> None:
        """Choose a proposal for each plateau, and move those that gain the most."""
        plateaus, click_frames = self.clicks.plateaus, self.clicks.array("history")[0, :, 0]
        proposals, gains = best_proposals(
            plateaus,
            click_frames,
            self.clicks.array("videos"),
            self._responses(data),
            self.settings,
        )
        self.clicks.record_update(*move_plateaus(plateaus, proposals, gains, self.settings))

    def _responses(self, data: TrainingSet) -> Iterator[Response]:
        """Score each video's frames for its clicked classes. A row's middle stands for the row."""
        labels, inputs_per_row = self.clicks.array("labels"), self.backbone.frames_per_row
        plateau_rows = 2 * self.clicks.plateaus[:, 1] * self.rows_per_second / FPS
        filled_rows = {
            label: int(self.settings.filled_share * np.median(plateau_rows[labels == label]))
            for label in np.unique(labels)
        }
        for index, clicks in _positions_by_video(self.clicks.array("videos")):
            video = data.videos[index]
            middles = np.arange(0, len(video), inputs_per_row) + inputs_per_row // 2
            row_scores = self._class_scores(
                video, middles.clip(max=len(video) - 1), self.settings.background_weight
            )
            frame_inputs = self._inputs_at(video, np.arange(self._video_frames[index]))
            frame_rows = frame_inputs // inputs_per_row
            for label in np.unique(labels[clicks]):
                scores = fill_dips(row_scores[:, label], filled_rows[label])
                yield Response(scores[frame_rows], clicks[labels[clicks] == label])

    # From frames to features and scores

    def _inputs_at(self, video: Rows, frames: NDArray[np.int64]) -> NDArray[np.int64]:
        """Give the index of the input, a row or a picture, that holds each frame's centre."""
        inputs = ((frames + 0.5) * self._inputs_per_frame).astype(np.int64)
        return inputs.clip(max=len(video) - 1)

    def _read_views(
        self,
        data: TrainingSet,
        videos: NDArray[np.int64],
        frames: NDArray[np.int64],
        rng: np.random.Generator,
    ) -> Tensor:
        """Read (B, n) frames of (B,) videos as (B, n, ...). Each n share one augmentation."""
        inputs, positions = [], []
        for index, in_video in _positions_by_video(videos):  # A video is read only once.
            video = data.videos[index]
            inputs.append(video[self._inputs_at(video, frames[in_video].ravel())])
            positions.append(in_video)
        if self.settings.fine_tune:
            groups = chain.from_iterable(each.split(frames.shape[1]) for each in inputs)
            inputs = [self.backbone.view(group, rng) for group in groups]
        views: Tensor = torch.cat(inputs).unflatten(0, frames.shape)
        return views[np.concatenate(positions).argsort()]

    def _class_scores(
        self, video: Rows, inputs: NDArray[np.int64], background_weight: float = 0.0
    ) -> Scores:
        """Give the classifier's (n, K) softmax for (n,) inputs, without augmentation or dropout.

        It falls by `background_weight` times the detector's probability of background.
        """
        settings = self.settings
        at_once = FRAMES_PER_CLICK * settings.actions_at_once if settings.fine_tune else CHUNK_ROWS
        scores = []
        for first in range(0, len(inputs), at_once):
            views = self.backbone.view(video[inputs[first : first + at_once]], None)
            features = self._frozen_features(views.to(self.device))
            background = self.detector(features).softmax(dim=1)[:, -1:]
            softmax = self.classifier(features).softmax(dim=1)
            scores.append(softmax * (1 - background_weight * background))
        return torch.cat(scores).cpu().numpy()

    @torch.no_grad()
    def _frozen_features(self, views: Tensor) -> Tensor:
        """Map (n, ...) views to (n, D) features, leaving the backbone's statistics as they are."""
        features: Tensor = self.backbone.eval()(views)
        self.backbone.train(self.training)
        return features

    def _dropout(self, features: Tensor) -> Tensor:
        return functional.dropout(features, self.settings.dropout, self.training)


def _positions_by_video(videos: NDArray[np.int64]) -> Iterator[tuple[int, NDArray[np.int64]]]:
    """Yield each distinct one of (n,) indices of videos, with the positions at which it stands."""
    order = np.argsort(videos, kind="stable")
    distinct, firsts = np.unique(videos[order], return_index=True)
    return zip(distinct.tolist(), np.split(order, firsts[1:]), strict=False)
