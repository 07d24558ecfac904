"""A linear discriminant, which takes over from the networks as far as labels are few.

A few dozen labels show a network too little of what is *not* an action, and hours of new footage
then hold much that it mistakes for one. Linear discriminant analysis needs no such examples. Its
direction follows from a class's mean and from the mean and covariance of all rows, whatever share
of those the class fills (as in Hariharan, Malik and Ramanan, ECCV 2012).
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from models.auto.evidence import VideoLabels
from models.auto.settings import ACTIONS_PER_TAG
from models.data import Rows
from models.segments import Scores, span_lengths
from models.windows import apply_in_chunks, moving_means

_SAMPLE_ROWS = 20_000  # about the most that give the covariance, and the most labelled ones
_RIDGE = 0.5  # as a share of the mean variance
# A row is averaged with those within this share of a usual span or, without spans, within so long.
_REACH_SHARE, _REACH_SECONDS = 0.25, 1.0
_CLASSES_AT_ONCE = 4  # are averaged, since that takes many times the memory of their logits
_NEGATIVE_WEIGHT = 0.3  # of the labelled negatives, beside all the rows
_ROUNDS = 3  # of finding the negatives that score too high
# From the usual row to a class's mean the logit rises by so much. It is 0 at this share of the way.
_LOGIT_RANGE, _EVEN_ODDS_SHARE = 10.0, 0.6

# Its say has two grounds. Each gives at most this much, and half of that at this amount of labels.
_SAY_FOR_FEW_ACTIONS, _FEW_ACTIONS = 0.6, 20  # of a class
_SAY_FOR_LITTLE_BACKGROUND, _FEW_SEEN_ROWS = 0.8, 5000


class Discriminant(nn.Module):
    """Scores each class by how far the rows around a moment go from the usual row towards it."""

    weight: Tensor  # (K, D)
    bias: Tensor  # (K,)
    reach_rows: Tensor  # The rows within this of a row are averaged.
    say: Tensor  # (K,), from 0 to 1: its share in the teacher's logits

    def __init__(self, input_width: int, num_classes: int) -> None:
        super().__init__()
        self.register_buffer("weight", torch.zeros(num_classes, input_width))
        self.register_buffer("bias", torch.zeros(num_classes))
        self.register_buffer("reach_rows", torch.tensor(0))
        self.register_buffer("say", torch.zeros(num_classes))

    def forward(self, video: Rows) -> Tensor:
        """Give a whole video's (T, K) logits, on the CPU."""
        logits = apply_in_chunks(
            lambda rows: rows @ self.weight.T + self.bias, video, self.weight.device
        )
        rows, reach_rows = np.arange(len(video)), int(self.reach_rows)
        for of_classes in logits.split(_CLASSES_AT_ONCE, dim=1):
            of_classes.copy_(moving_means(of_classes, rows, reach_rows))
        return logits

    def fit(
        self,
        videos: Sequence[Rows],
        labels: Sequence[VideoLabels],
        rows_per_second: float,
        rng: np.random.Generator,
    ) -> None:
        """Fit the classes that have spans or clicks. The others leave it no say."""
        if not any(len(each.action_rows) for each in labels):
            return
        lengths = np.concatenate([span_lengths(each.spans) for each in labels])
        reach = _REACH_SECONDS * rows_per_second
        self.reach_rows.fill_(round(_REACH_SHARE * np.median(lengths) if len(lengths) else reach))

        usual, decided, present, absent = self._samples(videos, labels, rng)
        mean = usual.mean(dim=0)
        covariance, centred = _covariance(usual - mean), decided - mean
        say = _say(labels, len(self.say))
        for label in present.any(dim=0).nonzero().flatten().tolist():
            weight, bias = _line(centred[present[:, label]], centred[absent[:, label]], covariance)
            self.weight[label], self.bias[label] = weight, bias - weight @ mean
            self.say[label] = say[label]

    def _samples(
        self, videos: Sequence[Rows], labels: Sequence[VideoLabels], rng: np.random.Generator
    ) -> tuple[Tensor, ...]:
        """Sample averaged rows.

        Returns:
            (m, D) from anywhere; (n, D) of actions and rejections; and for those, the (n, K)
            masks `present` and `absent` of their `Evidence`.
        """
        usual_share = _SAMPLE_ROWS / sum(map(len, videos))
        decided = [np.union1d(each.action_rows, each.rejected_rows) for each in labels]
        step = sum(map(len, decided)) // _SAMPLE_ROWS + 1
        parts = []
        for video, of_video, rows in zip(videos, labels, decided, strict=True):
            usual = np.flatnonzero(rng.random(len(video)) < usual_share)
            means = moving_means(video, np.append(usual, rows[::step]), int(self.reach_rows))
            evidence = of_video.evidence(rows[::step])
            masks = map(torch.from_numpy, (evidence.present, evidence.absent))
            parts.append((*means.double().tensor_split([len(usual)]), *masks))
        return tuple(map(torch.cat, zip(*parts, strict=True)))


def _say(labels: Sequence[VideoLabels], num_classes: int) -> Scores:
    """Give each of K classes more say the fewer its actions are, and the less time was seen.

    The discriminant learns nothing from tags, so it has only the share of the actions with times.
    """
    timed = np.concatenate([np.append(each.span_labels, each.click_labels) for each in labels])
    tags = np.concatenate([each.coverage.untimed_tags for each in labels])
    timed_actions = np.bincount(timed, minlength=num_classes)
    actions = timed_actions + ACTIONS_PER_TAG * np.bincount(tags, minlength=num_classes)
    for_few_actions = _SAY_FOR_FEW_ACTIONS * _FEW_ACTIONS / (_FEW_ACTIONS + actions)
    for_few_actions *= timed_actions / actions.clip(min=1)

    seen_rows = sum(each.seen_rows for each in labels)
    unseen_share = 1 - seen_rows / sum(each.video_rows for each in labels)
    for_little_background = _SAY_FOR_LITTLE_BACKGROUND * unseen_share
    for_little_background *= _FEW_SEEN_ROWS / (_FEW_SEEN_ROWS + seen_rows)
    return np.asarray(1 - (1 - for_few_actions) * (1 - for_little_background))


def _covariance(centred: Tensor) -> Tensor:
    """Give the (D, D) covariance of (n, D) centred rows, with a ridge."""
    ridge = _RIDGE * centred.square().mean().clamp(min=1e-12)
    return centred.T @ centred / len(centred) + ridge * torch.eye(centred.shape[1])


def _line(positives: Tensor, negatives: Tensor, covariance: Tensor) -> tuple[Tensor, Tensor]:
    """Give the (D,) weight and the bias for one class, from its centred (n, D) rows.

    The negatives that score above the usual row are added to the covariance, which turns the
    direction away from them. Where the class is common, the usual row is itself much like it, so
    the logit rises from the negatives' mean instead if that lies lower.
    """
    class_mean, count = positives.mean(dim=0), max(len(negatives), 1)
    is_hard = torch.zeros(len(negatives), dtype=torch.bool)
    for _ in range(_ROUNDS):
        hard = negatives[is_hard]
        weight = torch.linalg.solve(
            covariance + _NEGATIVE_WEIGHT / count * hard.T @ hard, class_mean
        )
        is_hard |= negatives @ weight > 0
    high, low = class_mean @ weight, ((negatives @ weight).sum() / count).clamp(max=0)
    scale = _LOGIT_RANGE / (high - low).clamp(min=1e-6)
    return scale * weight, -scale * low.lerp(high, _EVEN_ODDS_SHARE)
