"""A linear discriminant, which stands in for the background that few labels do not show.

A few dozen reviewed segments show a network too little of what is *not* an action, and hours of
new footage then hold much that it mistakes for one. Linear discriminant analysis needs no such
examples. Its direction follows from a class's mean, and the mean and covariance of all rows,
whatever share of those the class fills (as in Hariharan, Malik and Ramanan, ECCV 2012).
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from models.auto.evidence import VideoLabels
from models.data import Rows
from models.segments import span_lengths
from models.timestamp.context import moving_means
from models.windows import apply_in_chunks

_SAMPLE_ROWS = 20_000  # about the most that give the covariance, and the most labelled ones
_RIDGE = 0.5  # as a share of the mean variance
_REACH_SHARE = 0.25  # Rows are averaged over this share of a usual span, to either side.
_REACH_SECONDS = 1.0  # or else, where there are only clicks, over so long
_NEGATIVE_WEIGHT = 0.3  # of the labelled negatives, beside all the rows
_ROUNDS = 3  # of finding the negatives that score too high
_LOGIT_RANGE = 10.0  # from the usual row to a class's mean
_MID = 0.6
_ENOUGH_ROWS = 5000  # With so many labelled rows, the networks have half of the say.


class Discriminant(nn.Module):
    """Scores each class by how far the rows around a moment go from the usual row towards it."""

    weight: Tensor  # (K, D)
    bias: Tensor  # (K,)
    reach_rows: Tensor
    say: Tensor  # (K,), from 0 to 1: its share in the teacher's logits, and in the scores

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
        return moving_means(logits, np.arange(len(video)), int(self.reach_rows))

    def fit(
        self,
        videos: Sequence[Rows],
        labels: Sequence[VideoLabels],
        rows_per_second: float,
        rng: np.random.Generator,
    ) -> None:
        """Fit the classes that have spans or clicks. Where all was watched, it gets no say."""
        all_rows = sum(map(len, videos))
        seen_rows = sum(each.seen_rows for each in labels)
        decided = [np.union1d(each.action_rows, each.rejected_rows) for each in labels]
        if seen_rows == all_rows or not any(map(len, decided)):
            return
        lengths = np.concatenate([span_lengths(each.spans) for each in labels])
        reach = (
            _REACH_SHARE * np.median(lengths) if len(lengths) else _REACH_SECONDS * rows_per_second
        )
        self.reach_rows.fill_(round(reach))

        usual, inputs, present, absent = [], [], [], []
        step = sum(map(len, decided)) // _SAMPLE_ROWS + 1
        for video, of_video, rows in zip(videos, labels, decided, strict=True):
            sample = np.flatnonzero(rng.random(len(video)) < _SAMPLE_ROWS / all_rows)
            means = moving_means(video, np.append(sample, rows[::step]), round(reach)).double()
            evidence = of_video.evidence(rows[::step])
            usual.append(means[: len(sample)])
            inputs.append(means[len(sample) :])
            present.append(torch.from_numpy(evidence.present))
            absent.append(torch.from_numpy(evidence.absent))
        mean, covariance = _moments(torch.cat(usual))
        centred = torch.cat(inputs) - mean
        say = (1 - seen_rows / all_rows) * _ENOUGH_ROWS / (_ENOUGH_ROWS + seen_rows)
        masks = zip(torch.cat(present).T, torch.cat(absent).T, strict=True)
        for label, (is_present, is_absent) in enumerate(masks):
            if is_present.any():
                weight, bias = _line(centred[is_present], centred[is_absent], covariance)
                self.weight[label], self.bias[label] = weight, bias - weight @ mean
                self.say[label] = say


def _moments(rows: Tensor) -> tuple[Tensor, Tensor]:
    """Give the (D,) mean of (n, D) rows, and their (D, D) covariance with a ridge."""
    centred = rows - rows.mean(dim=0)
    ridge = _RIDGE * centred.square().mean().clamp(min=1e-12)
    return rows.mean(dim=0), centred.T @ centred / len(rows) + ridge * torch.eye(rows.shape[1])


def _line(positives: Tensor, negatives: Tensor, covariance: Tensor) -> tuple[Tensor, Tensor]:
    """Give the (D,) weight and the bias for one class, from its centred (n, D) rows.

    The negatives that score above the usual row are added to the covariance, which turns the
    direction away from them. The logit is 0 halfway between the class's mean and the usual row or,
    if they lie lower, as they do where the class is common, its negatives.
    """
    class_mean = positives.mean(dim=0)
    is_hard = torch.zeros(len(negatives), dtype=torch.bool)
    for _ in range(_ROUNDS):
        hard = negatives[is_hard]
        spread = covariance + _NEGATIVE_WEIGHT * hard.T @ hard / max(len(negatives), 1)
        weight = torch.linalg.solve(spread, class_mean)
        is_hard |= negatives @ weight > 0
    high = class_mean @ weight
    low = ((negatives @ weight).sum() / max(len(negatives), 1)).clamp(max=0)
    scale = _LOGIT_RANGE / (high - low).clamp(min=1e-12)
    return scale * weight, -scale * (low + _MID * (high - low))
