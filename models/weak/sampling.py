"""The drawing of batches: which videos go into one, and which of their snippets."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from models.data import Batch, TrainingSet
from models.dropout import dropout
from models.weak.mining import Miner
from models.weak.settings import WeakSettings
from models.windows import length_mask

# From a video's length and the training length T to the indices of the snippets to train on.
SnippetSampler = Callable[[int, int, np.random.Generator], NDArray[np.int64]]


@dataclass(frozen=True)
class TaggedBatch(Batch):
    """Videos with their tags. Videos 0 and 1, 2 and 3 and so on are the pairs for CASL."""

    features: Tensor  # (B, T, D), zero past a video's length
    lengths: Tensor  # (B,)
    tags: Tensor  # (B, K), 0 or 1

    @property
    def mask(self) -> Tensor:
        """Give the (B, T) mask of the real snippets."""
        return length_mask(self.lengths, self.features.shape[1])


def draw_tagged_batch(
    data: TrainingSet,
    settings: WeakSettings,
    sample_snippets: SnippetSampler,
    rng: np.random.Generator,
    *,
    self_pairs: bool,
    miner: Miner | None = None,
) -> TaggedBatch:
    """Draw `settings.pairs` pairs of videos that share a class, and fill the batch with any others.

    Args:
        data: The training set, in which at least one video has a tag.
        settings: The sizes and the augmentation.
        sample_snippets: `random_crop`, `stratified_sample` or `thin_out`.
        rng: The iteration's generator.
        self_pairs: Whether a video may be paired with itself, as in W-TALC but not in DELU.
        miner: Puts the rare events of long videos into their samples.
    """
    indices = _draw_pairs(data, settings.pairs, rng, self_pairs)
    indices += _draw_unpaired(data, settings, settings.batch_videos - len(indices), rng)
    clips, clip_tags = [], []
    for index in indices:
        video, tags = data.videos[index], data.tags[index]
        rows = sample_snippets(len(video), int(settings.sequence_rows), rng)
        if miner is not None:
            rows, tags = miner.enrich(index, len(video), rows, tags, rng)
        clip = shifted(video[rows], data, settings.appearance_shift, rng)
        clips.append(dropout(clip, settings.input_dropout))
        clip_tags.append(tags)
    lengths = torch.tensor([len(clip) for clip in clips])
    return TaggedBatch(pad_sequence(clips, batch_first=True), lengths, torch.stack(clip_tags))


def _draw_pairs(
    data: TrainingSet, num_pairs: int, rng: np.random.Generator, self_pairs: bool
) -> list[int]:
    videos_by_class = data.videos_by_class
    if not self_pairs:
        # If no class has two videos, a video has to be its own partner after all.
        videos_by_class = data.pairable_videos_by_class or videos_by_class
    indices: list[int] = []
    for choice in rng.integers(len(videos_by_class), size=num_pairs):
        videos = videos_by_class[choice]
        indices.extend(rng.choice(videos, 2, replace=self_pairs or len(videos) == 1))
    return indices


def _draw_unpaired(
    data: TrainingSet, settings: WeakSettings, count: int, rng: np.random.Generator
) -> list[int]:
    eligible = data.video_rows >= settings.min_video_rows
    if not settings.background_videos:
        eligible &= data.tags.numpy().any(axis=1)
    if not eligible.any():
        eligible[:] = True
    return list(rng.choice(np.flatnonzero(eligible), count))


def shifted(clip: Tensor, data: TrainingSet, share: float, rng: np.random.Generator) -> Tensor:
    """Add a share of one random training snippet to all of a (T, D) clip.

    With few videos, who and what is in view gives their tags away. A shift that is the same for
    all of a clip's snippets hides that, and keeps how they change.
    """
    if not share:
        return clip
    other = data.videos[int(rng.integers(len(data.videos)))]
    return clip + share * other[rng.integers(len(other), size=1)]


def random_crop(length: int, num_snippets: int, rng: np.random.Generator) -> NDArray[np.int64]:
    """Sample as W-TALC does: a contiguous stretch of a long video, or all of a short one."""
    if length <= num_snippets:
        return np.arange(length)
    return rng.integers(length - num_snippets) + np.arange(num_snippets)


def thin_out(length: int, num_snippets: int, rng: np.random.Generator) -> NDArray[np.int64]:
    """Take a `stratified_sample` from the whole length of a long video, or all of a short one."""
    return stratified_sample(length, min(length, num_snippets), rng)


def stratified_sample(
    length: int, num_snippets: int, rng: np.random.Generator
) -> NDArray[np.int64]:
    """Sample as DELU does: one snippet from each of equal bins. A short video repeats snippets."""
    if length == num_snippets:
        return np.arange(length)
    bin_starts = np.arange(num_snippets) * length // num_snippets
    bin_ends = np.append(bin_starts[1:], length - 1)
    return rng.integers(bin_starts, bin_ends, endpoint=True)
