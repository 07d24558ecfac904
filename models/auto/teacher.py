"""The teacher: a classifier of single rows, which learns from every kind of label at once."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from models.auto.discriminant import Discriminant
from models.auto.evidence import Mask, RowIndices, VideoLabels
from models.auto.settings import AutoSettings
from models.data import Batch, Rows, TrainingSet
from models.dropout import dropout
from models.weak.mining import Miner
from models.weak.novelty import novelty_curves
from models.weak.sampling import shifted, thin_out
from models.windows import apply_in_chunks

_WIDTH = 256
_INPUT_SCALE = 0.5
_INPUT_DROPOUT = 0.15
_DROPOUT = 0.7
_BAGS = 12  # in a batch
_TAGGED_BAGS = int(0.6 * _BAGS)  # of those, which are drawn by class, so that rare classes are seen
_BAG_ROWS = 128
_DECIDED_ROWS = 16  # of a long video's bag go to its actions, and as many to its rejections
# Top-k pooling takes one row in so many. Mining crowds a bag with events, and the pooling must
# then reach beyond their most telling rows.
_TOP_K_DIVISOR, _MINED_TOP_K_DIVISOR = 12, 6
_MINING_ROUNDS = 4
_MINED_ROWS = 4 * _BAG_ROWS  # A bag of a shorter video holds some of every event.
_APPEARANCE_SHIFT = 0.7  # see `shifted`
_UNLABELLED_WEIGHT = 0.75  # of the watched rows that may hold a class, as its negatives


@dataclass(frozen=True)
class BagBatch(Batch):
    """B bags, each of up to T rows from one video. The masks are those of `Evidence`."""

    features: Tensor  # (B, T, D)
    present: Tensor  # (B, T, K), false in the padding as the next three are
    absent: Tensor  # (B, T, K)
    possible: Tensor  # (B, T, K)
    watched: Tensor  # (B, T)
    tags: Tensor  # (B, K): the classes that are believed to be in the bag
    is_mined: Tensor  # (B,): whether the bag is from a long video


class Teacher(nn.Module):
    """Gives each row a logit for each class, by a two-layer network and a linear discriminant."""

    def __init__(self, settings: AutoSettings, input_width: int, num_classes: int) -> None:
        super().__init__()
        self.settings = settings
        self.embedding = nn.Linear(input_width, _WIDTH)
        self.classifier = nn.Linear(_WIDTH, num_classes)
        for layer in (self.embedding, self.classifier):
            nn.init.xavier_uniform_(layer.weight)
            nn.init.zeros_(layer.bias)
        self.miner = Miner()
        self.discriminant = Discriminant(input_width, num_classes)

    def forward(self, features: Tensor) -> Tensor:
        """Map (..., D) rows to the network's (..., K) logits."""
        features = dropout(_INPUT_SCALE * features, _INPUT_DROPOUT, self.training)
        logits: Tensor = self.classifier(
            dropout(self.embedding(features).relu(), _DROPOUT, self.training)
        )
        return logits

    @torch.no_grad()
    def curves(self, video: Rows) -> Tensor:
        """Give a whole video's (T, K) logits, on the CPU. The discriminant has its say in them."""
        was_training = self.training
        logits = apply_in_chunks(self.eval(), video, self.classifier.weight.device)
        self.train(was_training)
        say = self.discriminant.say.cpu()
        return logits.lerp(self.discriminant(video), say) if say.any() else logits

    def prepare(
        self, data: TrainingSet, labels: Sequence[VideoLabels], rows_per_second: float
    ) -> None:
        """Note the labels, and fit the discriminant to them."""
        self._labels = labels
        labelled_rows = np.array([len(each.labelled_rows) for each in labels])
        self._labelled_videos = np.flatnonzero(labelled_rows)
        self._is_mined = labelled_rows > _MINED_ROWS
        self.discriminant.fit(
            data.videos, labels, rows_per_second, np.random.default_rng(data.seed)
        )

    def draw_batch(self, data: TrainingSet, rng: np.random.Generator, iteration: int) -> BagBatch:
        """Draw bags of labelled rows. Long videos are searched for rare events now and then."""
        # This holds at `_MINING_ROUNDS` evenly spread iterations, of which 0 is the first.
        if iteration * _MINING_ROUNDS % self.settings.teacher_iterations < _MINING_ROUNDS:
            self._mine(data, rng, is_untrained=iteration == 0)
        features, evidence, tags = [], [], []
        videos = self._bag_videos(data, rng)
        for video in videos:
            rows, shown_tags = self._bag_rows(data, video, rng)
            features.append(shifted(data.videos[video][rows], data, _APPEARANCE_SHIFT, rng))
            evidence.append(self._labels[video].evidence(rows))
            tags.append(shown_tags > 0)
        return BagBatch(
            features=pad_sequence(features, batch_first=True),
            present=_padded([each.present for each in evidence]),
            absent=_padded([each.absent for each in evidence]),
            possible=_padded([each.possible for each in evidence]),
            watched=_padded([each.watched for each in evidence]),
            tags=torch.stack(tags),
            is_mined=torch.from_numpy(self._is_mined[videos]),
        )

    def loss(self, batch: BagBatch) -> Tensor:
        """Compute the loss of the bags, of their single rows, and of the weights' size.

        A bag's logit for a class is the top-k mean over the rows that may hold it or, if none may,
        over those that do not. The rows of a class that the bag holds are then parted: each kind
        has a mean of its own, so that one click counts as much as an hour around it. A possible
        row that was watched counts as a weak negative, as is usual in positive-unlabelled learning.
        """
        logits = self(batch.features)  # (B, T, K)
        may_hold = batch.present | batch.possible
        is_open = may_hold.any(dim=1)  # (B, K)
        holds = is_open & batch.tags
        lacks = ~is_open & batch.absent.any(dim=1)
        pooled_rows = may_hold.where(is_open[:, None], batch.absent)
        pooled = _top_k_mean(logits, pooled_rows, batch.is_mined)
        count = holds.sum().clamp(min=1)
        bags, num_classes = holds.shape
        bag_loss = (functional.softplus(-pooled) * holds).sum() / count
        bag_loss += (functional.softplus(pooled) * lacks).sum() / (bags * num_classes**0.5)

        unlabelled = batch.possible & batch.watched[..., None]
        negative_weights = _shares(batch.absent) + _UNLABELLED_WEIGHT * _shares(unlabelled)
        row_losses = _shares(batch.present) * functional.softplus(-logits)
        row_losses += negative_weights * holds[:, None] * functional.softplus(logits)

        squared_norm = torch.stack([weight.square().sum() for weight in self.parameters()]).sum()
        return bag_loss + row_losses.sum() / count + self.settings.teacher_ridge / 2 * squared_norm

    def _mine(self, data: TrainingSet, rng: np.random.Generator, is_untrained: bool) -> None:
        """Find the peaks of the long videos: at first by their novelty, and later by the curves."""
        videos = np.flatnonzero(self._is_mined).tolist()
        tagged = [video for video in videos if len(self._labels[video].coverage.untimed_tags)]
        if not is_untrained:
            curves = (self.curves(data.videos[video]) for video in videos)
            self.miner.update(videos, curves, data.tags)
        elif tagged:
            self.miner.update(tagged, novelty_curves(data, tagged, rng), data.tags)

    def _bag_videos(self, data: TrainingSet, rng: np.random.Generator) -> list[int]:
        """Draw each bag's video: some by class, if any class happens, and the rest from all."""
        videos = []
        if data.videos_by_class:
            classes = rng.integers(len(data.videos_by_class), size=_TAGGED_BAGS)
            videos = [int(rng.choice(data.videos_by_class[index])) for index in classes]
        return [*videos, *rng.choice(self._labelled_videos, _BAGS - len(videos)).tolist()]

    def _bag_rows(
        self, data: TrainingSet, video: int, rng: np.random.Generator
    ) -> tuple[RowIndices, Tensor]:
        """Sample a video's labelled rows. Return them, and the (K,) tags that they show."""
        labels = self._labels[video]
        labelled = labels.labelled_rows
        if len(labelled) <= _BAG_ROWS:
            return labelled, data.tags[video]
        rows = labelled[thin_out(len(labelled), _BAG_ROWS, rng)]
        rows, tags = self.miner.enrich(video, labels.video_rows, rows, data.tags[video], rng)
        decided = np.concatenate(
            [
                rng.choice(pool, min(len(pool), _DECIDED_ROWS), replace=False)
                for pool in (labels.action_rows, labels.rejected_rows)
            ]
        )
        rows[rng.permutation(_BAG_ROWS)[: len(decided)]] = decided
        return rows, tags


def _padded(masks: Sequence[Mask]) -> Tensor:
    """Stack B masks of different lengths, which are then false past their ends."""
    return pad_sequence([torch.from_numpy(mask) for mask in masks], batch_first=True)


def _shares(mask: Tensor) -> Tensor:
    """Turn a (B, T, K) mask into weights that add up to 1 along T, or to 0 where it is empty."""
    weights = mask.float()
    return weights / weights.sum(dim=1, keepdim=True).clamp(min=1)


def _top_k_mean(logits: Tensor, mask: Tensor, is_mined: Tensor) -> Tensor:
    """Pool (B, T, K) logits to (B, K), over a share of the rows that a mask marks."""
    divisors = torch.where(is_mined, _MINED_TOP_K_DIVISOR, _TOP_K_DIVISOR)[:, None, None]
    k = (mask.sum(dim=1, keepdim=True) + divisors - 1) // divisors  # (B, 1, K)
    most = math.ceil(mask.shape[1] / _MINED_TOP_K_DIVISOR)
    highest = logits.where(mask, -torch.inf).topk(most, dim=1).values
    is_pooled = torch.arange(most, device=k.device)[:, None] < k
    return (highest.where(is_pooled, 0) / k.clamp(min=1)).sum(dim=1)
