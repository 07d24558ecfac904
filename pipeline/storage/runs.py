"""A run's folder, and the card that says what its checkpoint is."""

import itertools
from dataclasses import dataclass
from pathlib import Path

from pydantic import JsonValue

from pipeline.storage.files import Record
from pipeline.storage.recipes import StreamRecipe


class RunCard(Record):
    """All that a model's weights depend on. Two runs with equal cards are the same run."""

    method: str
    settings: dict[str, JsonValue]
    seed: int
    classes: tuple[str, ...]
    feature_set: str
    recipes: tuple[StreamRecipe, ...]
    stream_widths: tuple[int, ...]
    training_sha256: str  # of the training videos' content and tags


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def checkpoint(self) -> Path:
        return self.path / "checkpoint.safetensors"

    @property
    def training_state(self) -> Path:
        """Exists only while training is unfinished."""
        return self.path / "training.safetensors"

    @property
    def results(self) -> Path:
        return self.path / "results.json"

    @property
    def predictions(self) -> Path:
        return self.path / "predictions.csv"

    @property
    def metrics(self) -> Path:
        return self.path / "metrics.json"

    def set_aside(self) -> Path:
        """Make room for another run of this name: `delu` becomes `delu.1`, or `delu.2`."""
        names = (self.path.with_name(f"{self.path.name}.{n}") for n in itertools.count(1))
        return self.path.rename(next(name for name in names if not name.exists()))
