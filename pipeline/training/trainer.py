"""Trains any method, and goes on after an interruption as if there had been none."""

import math
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.optim import Adam

from models.contract import Method, TrainingSet
from pipeline.console import Progress, clock, say
from pipeline.errors import InputError
from pipeline.storage.runs import RunCard
from pipeline.training.checkpoints import load_tensors, save_tensors

SAVE_INTERVAL_SECONDS = 10.0
_TRAINING_PER_SAVING = 20  # a large model is saved less often, to keep saving a small cost


class Trainer:
    """Each iteration draws its randomness from the seed and its own number, so the weights and
    the optimiser's moments are all the state there is.
    """

    def __init__(self, method: Method[Any], card: RunCard, state_path: Path, device: str) -> None:
        self._method = method.to(device).train()
        self._card, self._state_path, self._device = card, state_path, device
        self._iterations: int = method.settings.iterations
        self._optimiser = Adam(
            method.parameters(),
            lr=method.settings.learning_rate,
            weight_decay=method.settings.weight_decay,
            fused=True,
        )
        self._done = 0
        self._loss = math.nan

    def train(self, data: TrainingSet) -> None:
        self._resume()
        next_save = time.monotonic() + SAVE_INTERVAL_SECONDS
        # By default this would wake every GPU, even to train on the CPU.
        gpus = [torch.cuda.current_device()] if self._device == "cuda" else []
        with (
            Progress("Training", self._iterations, self._describe) as bar,
            torch.random.fork_rng(gpus),
        ):
            bar.advance(skipped=self._done)
            while self._done < self._iterations:
                self._step(data)
                bar.advance(1)
                if (started := time.monotonic()) >= next_save:
                    self._save()
                    took_seconds = time.monotonic() - started
                    next_save = started + max(
                        SAVE_INTERVAL_SECONDS, _TRAINING_PER_SAVING * took_seconds
                    )
        say(f"Trained in {clock(bar.elapsed_seconds)}")

    def _describe(self, iterations_per_second: float) -> str:
        return f"iteration {self._done}/{self._iterations}, loss {self._loss:.3f}"

    def _step(self, data: TrainingSet) -> None:
        rng = np.random.default_rng([self._card.seed, self._done])
        torch.manual_seed(rng.integers(2**63))
        batch = self._method.draw_batch(data, rng).to(self._device)
        loss = self._method.total_loss(self._method.losses(batch, self._done / self._iterations))
        self._loss = loss.item()
        if not math.isfinite(self._loss):
            raise InputError(
                f"the loss overflowed at iteration {self._done}; --set a lower learning_rate"
            )
        self._optimiser.zero_grad()
        loss.backward()
        self._optimiser.step()
        self._done += 1

    def _save(self) -> None:
        tensors = {f"weights/{name}": value for name, value in self._method.state_dict().items()}
        for index, moments in self._optimiser.state_dict()["state"].items():
            tensors |= {f"adam/{index}/{name}": value for name, value in moments.items()}
        save_tensors(self._state_path, self._card, tensors | {"done": torch.tensor(self._done)})

    def _resume(self) -> None:
        if not self._state_path.exists():
            return
        _, tensors = load_tensors(self._state_path)
        self._done = int(tensors.pop("done"))
        weights, optimiser = {}, self._optimiser.state_dict()
        for key, value in tensors.items():
            match key.split("/"):
                case ["weights", name]:
                    weights[name] = value
                case ["adam", index, name]:
                    optimiser["state"].setdefault(int(index), {})[name] = value
        self._method.load_state_dict(weights)
        self._optimiser.load_state_dict(optimiser)
        say(f"Resuming at iteration {self._done}")
