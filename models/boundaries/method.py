"""What UBoCo and SBoCo share: their windows, their optimizer, and the thinning of boundaries."""

import bisect
import math
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from models.boundaries.parsing import Boundary
from models.boundaries.settings import BoundarySettings
from models.contract import Method
from models.data import Batch, Detection, Prediction, Rows, TrainingSet
from models.segments import Scores
from models.windows import (
    VideoWindow,
    Window,
    apply_to_windows,
    central_steps,
    length_mask,
    sliding_windows,
)

SettingsT = TypeVar("SettingsT", bound=BoundarySettings)

_REVIEW_SHARE = 0.25  # boundaries down to this share of `min_confidence` are kept for review
_SIDE_STEPS = 4  # so many on either side of a boundary show whether the features change
_NOISE_MARGIN = 1.5


@dataclass(frozen=True)
class BoundaryBatch(Batch):
    """Windows with their true boundaries or their pseudo-labels."""

    features: Tensor  # (B, T, D), zero past a window's length
    lengths: Tensor  # (B,)
    boundaries: Tensor  # (B, T), true at the boundaries

    @property
    def mask(self) -> Tensor:
        """Give the (B, T) mask of the real steps."""
        return length_mask(self.lengths, self.features.shape[1])


@dataclass(frozen=True)
class EncodedWindow:
    """One of a video's sliding windows, with its TSMs."""

    first_step: int  # counted in the video
    length: int  # its steps that are not padding
    central_steps: tuple[float, float]  # counted in the window; there it has the most context
    tsms: Tensor  # (S, T, T), on the CPU

    @property
    def tsm(self) -> Scores:
        """Give the (length, length) mean of the streams' TSMs."""
        return self.tsms.mean(dim=0)[: self.length, : self.length].numpy()


class BoundaryMethod(Method[SettingsT, BoundaryBatch]):
    """A method that finds boundaries in the TSMs of windows which overlap by half."""

    task = "boundaries"
    features = "resnet50-rgb"
    stride_frames = 6
    longest_row_seconds = 0.35

    @abstractmethod
    def encode(self, features: Tensor, lengths: Tensor) -> Tensor:
        """Map (B, T, D) features, of (B,) lengths, to (B, S, T, T) TSMs."""

    @abstractmethod
    def find_candidates(
        self, windows: Iterator[EncodedWindow], video_steps: int
    ) -> tuple[list[Boundary], Scores]:
        """Go through all of a video's windows, and find its candidate boundaries.

        Returns:
            The candidates, in steps of the video, and (video_steps,) scores from 0 to 1.
        """

    @property
    def step_rows(self) -> int:
        """Count the rows that are pooled into one step."""
        return self.settings.step_rows(self.rows_per_second)

    @property
    def position_in_step(self) -> float:
        """Say where a boundary lies in its step, from 0 at the start to 1 at the end."""
        return 0.5

    # Training

    def prepare(self, data: TrainingSet) -> None:
        """Tile the training videos with windows."""
        steps = self.settings.window_steps
        self._tiles = [
            (index, window)
            for index, video in enumerate(data.videos)
            for window in sliding_windows(len(video), self.step_rows, steps, hop_steps=steps)
        ]

    def optimizer(self) -> torch.optim.Optimizer:
        """Make AdamW."""
        decay = self.settings.weight_decay
        return torch.optim.AdamW(self.parameters(), weight_decay=decay, fused=True)

    @property
    def max_gradient_norm(self) -> float:
        """Give the norm to which gradients are clipped, or 0 for no clipping."""
        return self.settings.max_gradient_norm

    def draw_windows(
        self, data: TrainingSet, rng: np.random.Generator, iteration: int
    ) -> list[VideoWindow]:
        """Take the epoch's next tiles or, with `epochs=none`, any tiles, shifted at random."""
        count, steps = self.settings.batch_windows, self.settings.window_steps
        if self.settings.epochs != "none":
            return [
                self._tiles[tile] for tile in data.epoch_batch(len(self._tiles), count, iteration)
            ]
        half_window_rows = steps * self.step_rows // 2
        windows = []
        for tile in rng.integers(len(self._tiles), size=count):
            video, window = self._tiles[tile]
            start_row = window.start_row + rng.integers(-half_window_rows, half_window_rows)
            last_start_row = max(len(data.videos[video]) - half_window_rows, 0)
            start_row = int(np.clip(start_row, 0, last_start_row))
            windows.append((video, Window(start_row, self.step_rows, steps)))
        return windows

    def read_windows(
        self, data: TrainingSet, windows: Sequence[VideoWindow]
    ) -> tuple[Tensor, Tensor]:
        """Give the windows' (B, T, D) features and (B,) lengths."""
        features = [window.read(data.videos[video]) for video, window in windows]
        lengths = [window.real_steps(len(data.videos[video])) for video, window in windows]
        return torch.stack(features), torch.tensor(lengths)

    def augment(self, features: Tensor, lengths: Tensor, rng: np.random.Generator) -> Tensor:
        """Add a random step of the batch to all of each window of (B, T, D), and apply dropout.

        A shift of a whole window hides which scene it shows, and keeps its boundaries.
        """
        donors = torch.from_numpy(rng.permutation(len(lengths)))
        donor_steps = torch.from_numpy(rng.integers(lengths[donors].numpy()))
        shifted = features + self.settings.appearance_shift * features[donors, donor_steps, None]
        mask = length_mask(lengths, features.shape[1])[..., None]
        return functional.dropout(shifted * mask, self.settings.input_dropout)

    # Prediction

    def predict(self, video: Rows) -> Prediction:
        """Find a video's boundaries, each a detection of class 0 and no length."""
        settings = self.settings
        video_steps = math.ceil(len(video) / self.step_rows)
        band = np.zeros((video_steps, settings.hop_steps), np.float32)
        candidates, step_scores = self.find_candidates(self._encode_video(video, band), video_steps)
        boundaries = []
        for step, score in self._thin_out(candidates, video):
            row = min((step + self.position_in_step) * self.step_rows, len(video))
            boundaries.append(Detection(0, row, row, score))
        threshold = float(settings.min_confidence)
        confident = [boundary for boundary in boundaries if boundary.score >= threshold]
        curves = step_scores.repeat(self.step_rows)[: len(video), None].astype(np.float32)
        # Cosines are drawn from -1 to 1, and standardised distances from -2 to 2.
        similarity = (band + 1) / 2 if settings.similarity == "cosine" else (band + 2) / 4
        return Prediction(confident, curves.max(axis=0), boundaries, curves, similarity=similarity)

    def _encode_video(self, video: Rows, band: Scores) -> Iterator[EncodedWindow]:
        """Yield a video's sliding windows, so that only a few TSMs are in memory at a time.

        On the way, this fills the (video's steps, `hop_steps`) band of the whole video's TSM:
        each step's similarity to itself and to the next few.
        """
        hop_steps = self.settings.hop_steps
        windows = sliding_windows(len(video), self.step_rows, self.settings.window_steps, hop_steps)
        all_tsms = apply_to_windows(self.encode, video, windows, self.device)
        for window, tsms in zip(windows, all_tsms, strict=True):
            first_step = int(window.start_row) // self.step_rows
            length = window.real_steps(len(video))
            encoded = EncodedWindow(
                first_step, length, central_steps(window, windows, hop_steps), tsms
            )
            tsm = encoded.tsm
            for gap in range(min(hop_steps, length)):
                band[first_step : first_step + length - gap, gap] = tsm.diagonal(gap)
            yield encoded

    def _thin_out(self, candidates: Sequence[Boundary], video: Rows) -> list[Boundary]:
        """Keep, best first, the candidates that are not weak, near a better one, or mere noise."""
        min_score = _REVIEW_SHARE * float(self.settings.min_confidence)
        kept = []
        kept_steps: list[int] = []  # sorted
        for candidate in sorted(candidates, key=lambda candidate: -candidate.score):
            position = bisect.bisect(kept_steps, candidate.step)
            neighbours = kept_steps[max(position - 1, 0) : position + 1]
            gap = min((abs(candidate.step - step) for step in neighbours), default=math.inf)
            if (
                candidate.score >= min_score
                and gap > self.settings.min_gap_steps
                and self._features_change(video, candidate.step)
            ):
                kept_steps.insert(position, candidate.step)
                kept.append(candidate)
        return kept

    def _features_change(self, video: Rows, step: int) -> bool:
        """Tell whether the features themselves differ across a step, by more than their jitter.

        Similarities are relative, so an encoder finds events even in the noise of a still picture.
        """
        settings = self.settings
        if not settings.min_change:
            return True
        steps_before = min(step, _SIDE_STEPS)
        start_row = (step - steps_before) * self.step_rows
        window = Window(start_row, self.step_rows, steps_before + 1 + _SIDE_STEPS)
        features = window.read(video)[: window.real_steps(len(video))]
        before, after = features[:steps_before], features[steps_before + 1 :]
        if not (len(before) and len(after)):
            return False
        squared_change = (before.mean(dim=0) - after.mean(dim=0)).square().mean()
        step_variance = features.diff(dim=0).square().mean(dim=1).median() / 2
        expected_by_chance = step_variance * (1 / len(before) + 1 / len(after))
        is_projected = settings.projection_width != "none"
        spread = settings.projection_rms if is_projected else features.square().mean().sqrt()
        exceeds_jitter = squared_change > _NOISE_MARGIN * expected_by_chance
        return bool(exceeds_jitter and squared_change.sqrt() > settings.min_change * spread)
