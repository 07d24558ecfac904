"""Trains any method, shows its losses, and resumes from its saved state after an interruption."""

import copy
import logging
import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from models.contract import Method
from models.data import TrainingSet
from pipeline.annotations.table import as_csv
from pipeline.core.errors import InputError
from pipeline.core.progress import Progress
from pipeline.core.wording import clock
from pipeline.storage.files import write_text
from pipeline.storage.runs import RunCard, RunFolder
from pipeline.training.checkpoints import load_tensors, save_tensors

logger = logging.getLogger(__name__)

ScoreCheckpoint = Callable[[Method[Any, Any]], float]  # A higher score is a better checkpoint.

SAVE_INTERVAL_SECONDS = 10.0
_TRAINING_PER_SAVING = 20  # A large model is saved less often, so that saving stays a small cost.
_VALIDATIONS = 10  # in one training
_LOGGED_POINTS = 1000  # of each curve, in TensorBoard
_SPARKLINE_POINTS = 200

LossCurves = Mapping[str, Sequence[float]]  # each term's value at every iteration, by name

_BARS = "\u2581\u2582\u2583\u2584\u2585\u2586\u2587\u2588"


class Trainer:
    """Trains one method, saving its state in a run's folder every few seconds.

    Each iteration draws its randomness from the seed and its own number, so a few tensors are all
    the state there is. On a CPU, a resumed training equals a straight one bit for bit. A GPU sums
    in no fixed order, so there any two trainings differ.

    Args:
        method: The model to train, with no setting left at `auto`.
        card: Gives the seed, and is saved with the state.
        folder: Gets the saved state, the losses and the TensorBoard log.
        device: A PyTorch device, such as "cpu" or "cuda".
        side_stage: For a model that only serves the run's own, the name of its progress. Such a
            training prints no summary, and writes nothing but the state from which it resumes.
    """

    def __init__(
        self,
        method: Method[Any, Any],
        card: RunCard,
        folder: RunFolder,
        device: str,
        side_stage: str | None = None,
    ) -> None:
        self._side_stage = side_stage
        self._method = method.to(device).train()
        self._card = card
        self._folder = folder
        self._device = device
        self._optimizer = method.optimizer()
        self._iterations: int = method.settings.iterations
        self._iterations_done = 0
        self._curves: defaultdict[str, list[float]] = defaultdict(list)

        averaged_iterations = max(round(method.settings.averaged_share * self._iterations), 1)
        self._averaging_starts: int = self._iterations - averaged_iterations
        if method.weight_momentum:
            self._averaging_starts = 0
        # The checkpoint on offer: the latest weights or, once averaging has started, their mean.
        self._candidate = copy.deepcopy(method).eval()
        self._best_weights: dict[str, Tensor] = {}
        self._best_score = -math.inf
        self._best_iteration: int = self._iterations

    def train(self, data: TrainingSet, score_checkpoint: ScoreCheckpoint | None = None) -> int:
        """Train to the last iteration, and leave the chosen checkpoint's weights in the method.

        Args:
            data: The training videos and their labels.
            score_checkpoint: Chooses among ten checkpoints. Without it, the last one is kept.

        Returns:
            The iteration of the chosen checkpoint.

        Raises:
            InputError: The loss overflowed.
        """
        self._method.prepare(data)
        self._candidate.load_state_dict(self._method.state_dict())
        if self._folder.training_state.exists():
            self._resume()
        next_save = time.monotonic() + SAVE_INTERVAL_SECONDS
        # By default `fork_rng` would wake every GPU, even to train on the CPU.
        gpus = [torch.cuda.current_device()] if self._device == "cuda" else []
        tensorboard = None if self._side_stage else self._folder.tensorboard
        with (
            Progress(self._side_stage or "Training", self._iterations, self._describe) as progress,
            _tensorboard_log(tensorboard, self._iterations_done) as log,
            torch.random.fork_rng(gpus),
        ):
            progress.advance(skipped=self._iterations_done)
            while self._iterations_done < self._iterations:
                self._step(data)
                if self._is_due(_LOGGED_POINTS):
                    for name, values in self._curves.items():
                        log(f"loss/{name}", values[-1], self._iterations_done)
                if score_checkpoint and self._is_due(_VALIDATIONS):
                    log("validation", self._validate(score_checkpoint), self._iterations_done)
                progress.advance(1)
                if (now := time.monotonic()) >= next_save:
                    self._save()
                    saving_seconds = time.monotonic() - now
                    next_save = now + max(
                        SAVE_INTERVAL_SECONDS, _TRAINING_PER_SAVING * saving_seconds
                    )
        self._method.load_state_dict(self._best_weights or self._candidate.state_dict())
        if not self._side_stage:
            write_text(self._folder.losses, _curves_csv(self._curves))
            logger.info(f"Trained in {clock(progress.elapsed_seconds)}")
            for line in _summary(self._curves):
                logger.info(line)
        return self._best_iteration

    def _is_due(self, times: int) -> bool:
        """Return true at so many evenly spread iterations, of which the last ends the training."""
        return self._iterations_done * times % self._iterations < times

    def _describe(self, iterations_per_second: float) -> str:
        description = f"iteration {self._iterations_done}/{self._iterations}"
        if losses := self._curves.get("total"):
            shape = _sparkline(losses[:: len(losses) // _SPARKLINE_POINTS + 1], 10)
            description += f", loss {shape} {losses[-1]:.3f}"
        return description

    def _step(self, data: TrainingSet) -> None:
        """Take one step of the optimizer, on one batch."""
        method, iteration = self._method, self._iterations_done
        rng = np.random.default_rng([self._card.seed, iteration])
        # Seeding every kind of device takes half a millisecond, which is much for a small model.
        seed_torch = (
            torch.default_generator.manual_seed if self._device == "cpu" else torch.manual_seed
        )
        seed_torch(int(rng.integers(2**63)))
        share_done = iteration / self._iterations
        batch = method.draw_batch(data, rng, iteration)
        self._optimizer.zero_grad()
        losses: defaultdict[str, float] = defaultdict(float)
        for share, part in method.micro_batches(batch):
            terms = method.losses(part.to(self._device), share_done)
            terms = {"total": method.total_loss(terms)} | terms
            if terms["total"].requires_grad:  # Otherwise this batch has nothing to teach.
                (share * terms["total"]).backward()
            values = torch.stack(list(terms.values())).tolist()  # one wait for the device
            for name, value in zip(terms, values, strict=True):
                losses[name] += share * value
        if not math.isfinite(losses["total"]):
            raise InputError(
                f"the loss overflowed at iteration {iteration}; --set a lower learning_rate"
            )
        if method.max_gradient_norm:
            torch.nn.utils.clip_grad_norm_(method.parameters(), method.max_gradient_norm)
        for group in self._optimizer.param_groups:
            group["lr"] = method.learning_rate(share_done) * group.get("rate_share", 1)
        self._optimizer.step()
        self._iterations_done += 1
        for name, value in losses.items():
            self._curves[name].append(float(np.float32(value)))  # rounded as a saved state is
        if method.weight_momentum:
            self._blend_in(1 - method.weight_momentum)
        elif self._is_averaging:
            self._blend_in(1 / (self._iterations_done - self._averaging_starts))

    @property
    def _is_averaging(self) -> bool:
        return self._iterations_done > self._averaging_starts

    @torch.no_grad()
    def _blend_in(self, share: float) -> None:
        """Move the candidate this share of the way to the latest weights, and copy the buffers."""
        candidate, method = self._candidate, self._method
        for mean, latest in zip(candidate.parameters(), method.parameters(), strict=True):
            mean.copy_(latest if share == 1 else mean.lerp(latest, share))
        for kept, latest_buffer in zip(candidate.buffers(), method.buffers(), strict=True):
            kept.copy_(latest_buffer)

    def _validate(self, score_checkpoint: ScoreCheckpoint) -> float:
        """Score the candidate, and keep it unless an earlier one was better."""
        if not self._is_averaging:
            self._blend_in(1)
        score = score_checkpoint(self._candidate)
        if score >= self._best_score:
            self._best_weights = copy.deepcopy(self._candidate.state_dict())
            self._best_score = score
            self._best_iteration = self._iterations_done
        return score

    def _save(self) -> None:
        """Write all that `_resume` needs, as tensors named GROUP/NAME."""
        figures = [self._iterations_done, self._best_score, self._best_iteration]
        groups: dict[str, Mapping[str, Tensor]] = {
            "": {"figures": torch.tensor(figures, dtype=torch.double)},
            "weights": self._method.state_dict(),
            "mean": self._candidate.state_dict() if self._is_averaging else {},
            "best": self._best_weights,
            # The file keeps no order, so each curve's name carries its position.
            "curves": {
                f"{position:02} {name}": torch.tensor(values)
                for position, (name, values) in enumerate(self._curves.items())
            },
        }
        for index, moments in self._optimizer.state_dict()["state"].items():
            groups[f"adam {index}"] = moments
        tensors = {
            f"{group}/{name}": tensor for group in groups for name, tensor in groups[group].items()
        }
        save_tensors(self._folder.training_state, self._card, tensors)

    def _resume(self) -> None:
        tensors = load_tensors(self._folder.training_state)[1]
        groups: defaultdict[str, dict[str, Tensor]] = defaultdict(dict)
        for key in sorted(tensors):
            group, _, name = key.partition("/")
            groups[group][name] = tensors[key]
        iterations_done, self._best_score, best_iteration = groups[""]["figures"].tolist()
        self._iterations_done = int(iterations_done)
        self._best_iteration = int(best_iteration)
        self._best_weights = groups["best"]
        for numbered_name, values in groups["curves"].items():
            self._curves[numbered_name.partition(" ")[2]] = values.tolist()
        self._method.load_state_dict(groups["weights"])
        if groups["mean"]:
            self._candidate.load_state_dict(groups["mean"])
        moments = {
            int(group.removeprefix("adam ")): groups[group]
            for group in groups
            if group.startswith("adam ")
        }
        self._optimizer.load_state_dict(self._optimizer.state_dict() | {"state": moments})
        _lay_out_like_weights(self._optimizer)
        logger.info(f"Resuming at iteration {self._iterations_done}")


def _lay_out_like_weights(optimizer: torch.optim.Optimizer) -> None:
    """Give each of Adam's restored moments the memory layout of its weight.

    Tensors are stored contiguously, but a backbone's weights are channels-last. The fused step
    pairs elements by their place in memory: a CPU would mix them up, and CUDA would refuse them.
    """
    for weight, state in optimizer.state.items():
        for name, moment in state.items():
            if name != "step":
                state[name] = torch.empty_like(weight).copy_(moment)


def _sparkline(values: Sequence[float], width: int) -> str:
    """Draw a curve in at most `width` characters, each the mean of an equal part of it."""
    means = np.array([part.mean() for part in np.array_split(values, min(width, len(values)))])
    heights = (means - means.min()) / (np.ptp(means) or 1)
    return "".join(_BARS[round(height * (len(_BARS) - 1))] for height in heights)


def _summary(curves: LossCurves) -> list[str]:
    """Return a line for each curve, with its mean over the first and the last twentieth."""
    lines = []
    for name, curve in curves.items():
        values = np.trim_zeros(curve) or curve  # A term may be idle in one stage of a training.
        count = max(len(values) // 20, 1)
        first, last = np.mean(values[:count]), np.mean(values[-count:])
        lines.append(f"  {name:<15}{first:8.3f} {_sparkline(values, 40)} {last:.3f}")
    return lines


def _curves_csv(curves: LossCurves) -> str:
    """Return a table with a row for each iteration and a column for each curve."""
    rows: list[Sequence[str | float]] = [("iteration", *curves)]
    for iteration, values in enumerate(zip(*curves.values(), strict=True), start=1):
        rows.append((iteration, *np.round(values, 5).tolist()))
    return as_csv(rows)


@contextmanager
def _tensorboard_log(
    folder: Path | None, resumed_at: int
) -> Iterator[Callable[[str, float, int], None]]:
    """Yield a function that logs a name, a value and its iteration, if TensorBoard is installed.

    What an interrupted training logged after the iteration `resumed_at` is dropped. Without a
    folder, nothing is logged.
    """
    if folder is None or find_spec("tensorboard") is None:
        yield lambda name, value, iteration: None
        return
    from torch.utils.tensorboard import SummaryWriter

    with SummaryWriter(str(folder), purge_step=resumed_at + 1) as writer:
        yield writer.add_scalar
