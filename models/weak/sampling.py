"""Which videos go into a batch, and which of their rows."""

from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from models.data import TrainingSet
from models.weak.batch import Batch
from models.weak.settings import WeakSettings

Rows = NDArray[np.int64]


def draw_batch(
    data: TrainingSet,
    settings: WeakSettings,
    pick_rows: Callable[[int, int, np.random.Generator], Rows],
    rng: np.random.Generator,
    *,
    self_pairs: bool,
) -> Batch:
    """Slots (0, 1), (2, 3) and so on share a class, for the co-activity loss. The rest are free."""
    assert settings.sequence_rows != "auto"
    holders = [np.flatnonzero(column) for column in data.tags.numpy().T]
    holders = [videos for videos in holders if len(videos)]
    if not self_pairs:  # unless no class has two videos
        sound = [np.setdiff1d(own, list(data.blank)) for own in holders] if data.blank else holders
        holders = [videos for videos in sound if len(videos) > 1] or holders
    slots: list[int] = []
    for label in rng.integers(len(holders), size=settings.pairs):
        videos = holders[label]
        slots.extend(rng.choice(videos, 2, replace=self_pairs or len(videos) == 1))
    free = np.array([len(video) >= settings.min_video_rows for video in data.videos])
    if not settings.background_videos:
        free &= data.tags.numpy().any(axis=1)
    free_videos = np.flatnonzero(free if free.any() else ~free)
    slots.extend(rng.choice(free_videos, settings.batch_videos - len(slots)))
    clips = [
        video[pick_rows(len(video), settings.sequence_rows, rng)]
        for video in (data.videos[slot] for slot in slots)
    ]
    clips = [_augmented(clip, data, settings, rng) for clip in clips]
    lengths = torch.tensor([len(clip) for clip in clips])
    return Batch(pad_sequence(clips, batch_first=True), lengths, data.tags[np.array(slots)])


def _augmented(
    clip: Tensor, data: TrainingSet, settings: WeakSettings, rng: np.random.Generator
) -> Tensor:
    """With few videos, who and what is in view gives their tags away. A shift that is the same
    for all of a video's rows hides that, and leaves how they change.
    """
    if settings.appearance_shift:
        other = data.videos[int(rng.integers(len(data.videos)))]
        clip = clip + settings.appearance_shift * other[rng.integers(len(other), size=1)]
    return functional.dropout(clip, settings.input_dropout)


def crop_rows(length: int, wanted: int, rng: np.random.Generator) -> Rows:
    """W-TALC: a contiguous stretch of a long video, or all of a short one."""
    if length <= wanted:
        return np.arange(length)
    return rng.integers(length - wanted) + np.arange(wanted)


def spread_rows(length: int, wanted: int, rng: np.random.Generator) -> Rows:
    """DELU: one row from each of `wanted` equal bins, so a short video repeats rows."""
    if length == wanted:
        return np.arange(length)
    firsts = np.arange(wanted) * length // wanted
    return rng.integers(firsts, np.append(firsts[1:], length - 1), endpoint=True)
