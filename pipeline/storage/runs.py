"""A run's folder, and the card that says what its checkpoint is."""

import itertools
from dataclasses import dataclass
from pathlib import Path

from pydantic import JsonValue
from safetensors import SafetensorError, safe_open

from pipeline.errors import InputError, nearest
from pipeline.storage.files import Record
from pipeline.storage.recipes import Recipe


class RunCard(Record):
    """All that a model's weights depend on. Two runs with equal cards are the same run."""

    method: str
    settings: dict[str, JsonValue]
    seed: int
    classes: tuple[str, ...]
    feature_set: str
    recipes: tuple[Recipe, ...]
    stream_widths: tuple[int, ...]
    training_sha256: str  # of the videos that it learnt from and their labels, or of given weights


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
    def proposals(self) -> Path:
        return self.path / "proposals.json"

    @property
    def predictions(self) -> Path:
        return self.path / "predictions.csv"

    @property
    def metrics(self) -> Path:
        return self.path / "metrics.json"

    @property
    def videos(self) -> Path:
        return self.path / "videos.csv"

    @property
    def losses(self) -> Path:
        return self.path / "losses.csv"

    @property
    def tensorboard(self) -> Path:
        return self.path / "tensorboard"

    @property
    def seeds(self) -> Path:
        return self.path / "seeds.json"

    @property
    def extents(self) -> Path:
        return self.path / "extents.csv"

    @property
    def plateaus(self) -> Path:
        return self.path / "plateaus.svg"

    @property
    def backbone(self) -> Path:
        """Fine-tuned weights."""
        return self.path / "backbone.safetensors"

    @property
    def frames(self) -> Path:
        """Exists only while fine-tuning on RGB is unfinished."""
        return self.path / "frames"

    @property
    def report(self) -> Path:
        return self.path / "report.html"

    @property
    def report_content(self) -> Path:
        return self.path / "report.json"

    def card(self) -> RunCard | None:
        """Of the finished run, or else the unfinished one."""
        for path in (self.checkpoint, self.training_state):
            if path.exists():
                try:
                    with safe_open(path, framework="numpy") as file:
                        return RunCard.parse((file.metadata() or {}).get("card", ""), path)
                except SafetensorError as error:
                    raise InputError(f"{path} is damaged; copy it again, or delete it") from error
        return None

    def set_aside(self) -> Path:
        """Make room for another run of this name: `delu` becomes `delu.1`, or `delu.2`."""
        names = (self.path.with_name(f"{self.path.name}.{n}") for n in itertools.count(1))
        return self.path.rename(next(name for name in names if not name.exists()))


def find_run(run: Path | str | None, runs_folder: Path) -> RunFolder:
    """A finished one, by name or by path; or the one that was scored last."""
    if run is None:
        if not (scored := list(runs_folder.glob("*/metrics.json"))):
            raise InputError(f"there is no run in {runs_folder}; train one with `pipeline run`")
        return RunFolder(max(scored, key=lambda path: path.stat().st_mtime_ns).parent)
    folders = [RunFolder(runs_folder / run), RunFolder(Path(run))]
    for folder in folders:
        if folder.checkpoint.exists():
            return folder
    if any(folder.training_state.exists() for folder in folders):
        raise InputError(f"{run} is not fully trained; repeat its `pipeline run` to finish it")
    known = [path.name for path in runs_folder.glob("*/")]
    raise InputError(
        f"there is no run {str(run)!r} in {runs_folder}{nearest(str(run), known)}; "
        "train one with `pipeline run`, or give a run's folder"
    )
