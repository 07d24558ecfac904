"""The head that detects actions in new videos, from each row and the mean of the rows around it.

It is in no paper. It is fitted once the plateaus have settled, and takes them for the actions.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from models.contract import clamp
from models.data import Rows
from models.segments import Scores, Spans, span_lengths
from models.windows import apply_in_chunks, moving_means

_SAMPLE_ROWS = 8192  # about the most rows of actions, and of background, that a fit takes
_MAX_ROWS_PER_ACTION = 16
_FITTING_STEPS = 30
_HARD_SHARE = 0.25  # of the background's weight, which goes to the hard negatives


@dataclass(frozen=True)
class PseudoLabels:
    """What the plateaus say of one training video."""

    video: Rows
    spans: Spans  # (N, 2), in rows
    labels: NDArray[np.int64]  # (N,)

    def rows_outside(self, margin_rows: float | Scores = 0.0) -> NDArray[np.bool_]:
        """Tell which of the (T,) rows have their centre beyond a margin around every span."""
        centres = np.arange(len(self.video)) + 0.5
        begun = np.sort(self.spans[:, 0] - margin_rows).searchsorted(centres, "right")
        ended = np.sort(self.spans[:, 1] + margin_rows).searchsorted(centres)
        return np.asarray(begun == ended)


class ContextHead(nn.Module):
    """A multinomial logistic regression over the K classes and, last, the background.

    Its inputs are a row, and that row's *context*: the mean row over a typical action's length.
    """

    weight: Tensor  # (K + 1, 2 D): for the row, and then for its context
    bias: Tensor  # (K + 1,)
    context_rows: Tensor  # A context reaches this far to either side of its row.
    typical_rows: Tensor  # (K,): the median length of each class's actions

    def __init__(self, width: int, num_classes: int) -> None:
        super().__init__()
        self.register_buffer("weight", torch.zeros(num_classes + 1, 2 * width))
        self.register_buffer("bias", torch.zeros(num_classes + 1))
        self.register_buffer("context_rows", torch.tensor(1))
        self.register_buffer("typical_rows", torch.ones(num_classes))

    @torch.no_grad()
    def forward(self, video: Rows) -> Tensor:
        """Give a whole video's (T, K + 1) logits, on the CPU."""
        # The head is linear, so its few outputs can be averaged in place of the wide features.
        weight = torch.cat(self.weight.chunk(2, dim=1))
        outputs = apply_in_chunks(lambda rows: rows @ weight.T, video, weight.device)
        of_rows, of_contexts = outputs.chunk(2, dim=1)
        means = moving_means(of_contexts, np.arange(len(video)), int(self.context_rows))
        return of_rows + means + self.bias.cpu()

    def fit(self, videos: Sequence[PseudoLabels], ridge: float, rng: np.random.Generator) -> None:
        """Fit to the actions and a random sample of background, and again with hard negatives.

        Every class weighs the same, as does every action within a class. The background weighs as
        much as all the classes, however rare the actions are.

        Args:
            videos: All the training videos. At least one holds an action.
            ridge: The penalty on the squared weights, for features of unit variance.
            rng: Draws the background.
        """
        lengths = np.concatenate([span_lengths(each.spans) for each in videos])
        labels = np.concatenate([each.labels for each in videos])
        self._measure_actions(lengths, labels)

        rows_per_action = clamp(_SAMPLE_ROWS // len(labels), 1, _MAX_ROWS_PER_ACTION)
        actions = self._inputs(videos, [_rows_within(each, rows_per_action) for each in videos])
        action_labels = torch.from_numpy(labels.repeat(rows_per_action))
        action_weights = 1 / action_labels.bincount()[action_labels]
        background_weight = float(action_weights.sum())

        def fit_against(*samples: tuple[Tensor, float]) -> None:
            """Fit against samples of background, each given with its share of that weight."""
            weights = torch.cat(
                [
                    torch.full([len(inputs)], share * background_weight) / len(inputs)
                    for inputs, share in samples
                ]
            )
            weight, bias = _logistic_regression(
                torch.cat([actions, *(inputs for inputs, _ in samples)]),
                functional.pad(action_labels, (0, len(weights)), value=len(self.bias) - 1),
                torch.cat([action_weights, weights]),
                len(self.bias),
                ridge,
            )
            self.weight.copy_(weight)
            self.bias.copy_(bias)

        keys = [np.where(each.rows_outside(), rng.random(len(each.video)), -1) for each in videos]
        background = self._inputs(videos, _highest_rows(keys, _SAMPLE_ROWS))
        fit_against((background, 1))
        # A sample of hours of idle time misses the few moments that look like an action.
        keys = [self._false_alarms(each) for each in videos]
        hard_negatives = self._inputs(videos, _highest_rows(keys, len(actions) // 2 + 1))
        if len(hard_negatives):
            fit_against((background, 1 - _HARD_SHARE), (hard_negatives, _HARD_SHARE))

    def _measure_actions(self, lengths: Scores, labels: NDArray[np.int64]) -> None:
        """Set the typical lengths and the context's, from the (N,) actions' lengths in rows."""
        typical = float(np.median(lengths))
        self.context_rows.fill_(max(int(typical / 2), 1))
        self.typical_rows.fill_(typical)
        for label in np.unique(labels):
            self.typical_rows[label] = float(np.median(lengths[labels == label]))
        self.typical_rows.clamp_(min=1)

    def _false_alarms(self, labelled: PseudoLabels) -> Scores:
        """Give each row's probability of any action, or -1 where an action may really be.

        A plateau may miss part of its action, so that is anywhere within its own length of it.
        """
        action_scores = 1 - self(labelled.video).softmax(dim=1)[:, -1].numpy()
        return np.where(labelled.rows_outside(span_lengths(labelled.spans)), action_scores, -1)

    def _inputs(self, videos: Sequence[PseudoLabels], rows: Sequence[NDArray[np.int64]]) -> Tensor:
        """Give the (n, 2 D) inputs at the chosen rows of each video."""
        inputs = [torch.zeros(0, self.weight.shape[1])]
        for labelled, chosen in zip(videos, rows, strict=True):
            if len(chosen):
                contexts = moving_means(labelled.video, chosen, int(self.context_rows))
                inputs.append(torch.cat([labelled.video[chosen], contexts], dim=1))
        return torch.cat(inputs)


def _rows_within(labelled: PseudoLabels, count: int) -> NDArray[np.int64]:
    """Give the (N * count,) rows at the centres of `count` equal parts of each span."""
    starts, ends = labelled.spans.clip(0, len(labelled.video)).T
    positions = np.linspace(starts, ends, 2 * count + 1, axis=1)[:, 1::2]
    return positions.astype(np.int64).ravel().clip(max=len(labelled.video) - 1)


def _highest_rows(keys: Sequence[Scores], count: int) -> list[NDArray[np.int64]]:
    """List each video's rows among the `count` with the highest keys, none of them negative."""
    all_keys = np.concatenate(keys)
    highest = np.argpartition(-all_keys, min(count, len(all_keys)) - 1)[:count]
    is_chosen = np.zeros(len(all_keys), bool)
    is_chosen[highest] = all_keys[highest] >= 0
    video_ends = np.cumsum([len(video_keys) for video_keys in keys])
    return [np.flatnonzero(in_video) for in_video in np.split(is_chosen, video_ends[:-1])]


@torch.enable_grad()
def _logistic_regression(
    inputs: Tensor, labels: Tensor, weights: Tensor, num_labels: int, ridge: float
) -> tuple[Tensor, Tensor]:
    """Minimise Σ weights · cross-entropy + ridge · |W|² by L-BFGS, on standardised inputs.

    Args:
        inputs: (n, D). They are centred, and all of their columns share one scale.
        labels: (n,).
        weights: (n,).
        num_labels: L.
        ridge: The weight of the penalty.

    Returns:
        The (L, D) weight and the (L,) bias, for the inputs as they were given.
    """
    mean = inputs.mean(dim=0)
    centred = inputs - mean
    spread = centred.square().mean().sqrt().clamp(min=1e-6)
    standardised = centred.div_(spread)
    weight = torch.zeros(num_labels, inputs.shape[1], requires_grad=True)
    bias = torch.zeros(num_labels, requires_grad=True)
    optimizer = torch.optim.LBFGS(
        [weight, bias], max_iter=_FITTING_STEPS, line_search_fn="strong_wolfe"
    )

    def loss_and_gradients() -> Tensor:
        optimizer.zero_grad()
        logits = functional.linear(standardised, weight, bias)
        errors = functional.cross_entropy(logits, labels, reduction="none")
        loss = weights @ errors + ridge * weight.square().sum()
        loss.backward()
        return loss

    optimizer.step(loss_and_gradients)
    scaled = weight.detach() / spread
    return scaled, bias.detach() - scaled @ mean
