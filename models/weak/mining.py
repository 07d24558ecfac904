"""Finds the rare events of long videos, so that a short sample of such a video still holds them.

Both papers pool about an eighth of a video's snippets, and sample a long video down to T. An event
that fills a thousandth of it survives neither. So training looks through the long videos a few
times, notes the peaks of each rare class, and puts windows around those peaks into its samples. It
does the same for a video's most convincing false peaks, which are its hard negatives.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import groupby

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from models.segments import Scores, smooth

_WINDOW_ROWS = 8
_PEAKS_PER_CLASS = 16  # that are kept of a video
_NEGATIVE_CLASSES = 3  # whose false peaks are kept of a video
# A class is rare in a video if fewer of the rows are nearer to its highest score than its median.
_RARE_SHARE = 1 / 20
# A peak is drawn e times less often for each such share of the height by which it is lower.
_TEMPERATURE = 0.15
# The shares of a sample's rows that lie around a tag's peaks, and around false peaks.
_TAG_SHARE = 3 / 8
_NEGATIVE_SHARE = 1 / 8
_NEGATIVE = -1  # stands in place of a class for the peaks of all that a video is not tagged with


@dataclass(frozen=True)
class _Peaks:
    """The highest rows of a curve, with at most one in each window."""

    rows: NDArray[np.int64]  # (N,)
    weights: Scores  # (N,), from 0 to 1, where the highest has 1

    def draw(self, count: int, rng: np.random.Generator) -> NDArray[np.int64]:
        return rng.choice(self.rows, count, p=self.weights / self.weights.sum())

    def lie_in(self, rows: NDArray[np.int64]) -> bool:
        """Tell whether any of the peaks that are nearly the highest is among these rows."""
        return bool(np.isin(self.rows[self.weights > 1 / np.e], rows).any())


def _highest_peaks(scores: Scores) -> tuple[NDArray[np.int64], Scores]:
    """Give the (K, N) rows and weights of the peaks of (K, T) curves, as `_Peaks` has them."""
    padding = (0, 0), (0, -scores.shape[1] % _WINDOW_ROWS)
    windows = np.pad(scores, padding, constant_values=-np.inf).reshape(
        len(scores), -1, _WINDOW_ROWS
    )
    rows = np.arange(windows.shape[1]) * _WINDOW_ROWS + windows.argmax(axis=2)
    order = np.argsort(-np.take_along_axis(scores, rows, axis=1), axis=1, kind="stable")
    rows = np.take_along_axis(rows, order[:, :_PEAKS_PER_CLASS], axis=1)
    highest = scores.max(axis=1, keepdims=True)
    heights = (highest - np.median(scores, axis=1, keepdims=True)).clip(min=1e-9)
    below_highest = np.take_along_axis(scores, rows, axis=1) - highest
    return rows, np.exp(below_highest / (_TEMPERATURE * heights))


def _is_rare(scores: Scores) -> bool:
    """Tell whether a class's (T,) curve is low throughout but for a few peaks."""
    floor, median = np.quantile(scores, [_RARE_SHARE, 0.5])
    height = scores.max() - median
    # If the class fills most of the video, its median is high, and its peaks are only noise.
    return bool(height > median - floor and np.mean(scores > median + height / 2) < _RARE_SHARE)


class Miner(nn.Module):
    """Remembers the peaks of the long training videos. Its state dict holds them, for resuming."""

    def __init__(self) -> None:
        super().__init__()
        self._peaks: dict[int, dict[int, _Peaks]] = {}  # by video, and then by class

    def update(self, videos: list[int], curves: Iterable[Tensor], tags: Tensor) -> None:
        """Replace all the peaks.

        Args:
            videos: The indices of the long videos.
            curves: For each of them, (T, K) scores of any scale that are high at a class's events.
            tags: (videos, K), of all the training videos.
        """
        self._peaks = {}
        is_tagged, is_ever_rare = tags.numpy() > 0, np.zeros(tags.shape[1], bool)
        all_peaks = []
        for video, curve in zip(videos, curves, strict=True):
            scores = smooth(curve.double().numpy().T, 3)  # (K, T)
            rows, weights = _highest_peaks(scores)
            all_peaks.append((rows, weights, scores.max(axis=1)))
            self._peaks[video] = {}
            for label in np.flatnonzero(is_tagged[video]).tolist():
                if _is_rare(scores[label]):
                    self._peaks[video][label] = _Peaks(rows[label].copy(), weights[label].copy())
                    is_ever_rare[label] = True

        # Ordinary samples hold enough negatives for a class that is nowhere rare.
        for video, (rows, weights, highest) in zip(videos, all_peaks, strict=True):
            hardest = np.flatnonzero(is_ever_rare & ~is_tagged[video])
            if len(hardest) > _NEGATIVE_CLASSES:
                hardest = hardest[np.argsort(-highest[hardest], kind="stable")[:_NEGATIVE_CLASSES]]
            if len(hardest):
                self._peaks[video][_NEGATIVE] = _Peaks(
                    rows[hardest].ravel(), weights[hardest].ravel()
                )

    def enrich(
        self,
        video: int,
        video_rows: int,
        sample: NDArray[np.int64],
        tags: Tensor,
        rng: np.random.Generator,
    ) -> tuple[NDArray[np.int64], Tensor]:
        """Put windows around peaks in place of some of a sample's rows.

        One rare tag at a time gets its windows, so that it alone fills the top k.

        Args:
            video: The index of a training video.
            video_rows: Its length.
            sample: The (T,) rows that were sampled from it.
            tags: Its (K,) tags.
            rng: The iteration's generator.

        Returns:
            The (T,) rows, and their (K,) tags, which lack the rare ones whose peaks were missed.
        """
        peaks = self._peaks.get(video, {})
        slots = len(sample) // _WINDOW_ROWS
        if not peaks or not slots:
            return sample, tags
        rare_tags = [label for label in peaks if label != _NEGATIVE]
        shown = int(rng.choice(rare_tags)) if rare_tags else None
        centres = []
        if shown is not None:
            centres += peaks[shown].draw(max(round(slots * _TAG_SHARE), 1), rng).tolist()
        if _NEGATIVE in peaks:
            share = _NEGATIVE_SHARE if tags.any() else _NEGATIVE_SHARE + _TAG_SHARE
            centres += peaks[_NEGATIVE].draw(int(slots * share), rng).tolist()

        sample = sample.copy()
        for centre, slot in zip(centres, rng.permutation(slots), strict=False):
            first = centre - _WINDOW_ROWS // 2 + rng.integers(2)
            window = np.clip(first, 0, video_rows - _WINDOW_ROWS) + np.arange(_WINDOW_ROWS)
            sample[slot * _WINDOW_ROWS : (slot + 1) * _WINDOW_ROWS] = window
        tags = tags.clone()
        for label in rare_tags:
            tags[label] = label == shown or peaks[label].lie_in(sample)
        return sample, tags

    def get_extra_state(self) -> Tensor:
        """Give the peaks as (N, 4): each one's video, class, row and weight."""
        table = [
            (video, label, row, weight)
            for video, by_class in self._peaks.items()
            for label, peaks in by_class.items()
            for row, weight in zip(peaks.rows.tolist(), peaks.weights.tolist(), strict=True)
        ]
        return torch.tensor(table, dtype=torch.double).reshape(-1, 4)

    def set_extra_state(self, state: Tensor) -> None:
        """Take the peaks that `get_extra_state` gave."""
        self._peaks = {}
        for (video, label), entries in groupby(state.tolist(), key=lambda entry: entry[:2]):
            _, _, rows, weights = np.array(list(entries)).T
            peaks = _Peaks(rows.astype(np.int64), weights)
            self._peaks.setdefault(int(video), {})[int(label)] = peaks
