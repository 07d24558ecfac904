"""The JSON documents in which a workspace remembers its videos, choices and problems."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from pipeline.storage.files import Record
from pipeline.storage.locations import RecordWithPaths
from pipeline.storage.recipes import ImportedRecipe, StreamRecipe

State = Literal["failed", "partial"]


class Choices(RecordWithPaths):
    """What earlier commands chose, so that later ones need no options."""

    videos_folder: Path | None = None
    feature_set: str | None = None
    streams_by_set: dict[str, tuple[str, ...]] = Field(default_factory=dict)
    recipe_by_stream: dict[str, StreamRecipe] = Field(default_factory=dict)  # the latest
    weights_by_stream: dict[str, Path] = Field(default_factory=dict)  # absent for published weights
    # Every file ever given, since runs may need it
    weights_by_sha256: dict[str, Path] = Field(default_factory=dict)
    flow_cache_bytes: int | None = None
    imported_sets: list[str] = Field(default_factory=list)

    @property
    def paths(self) -> list[Path]:
        weights = [*self.weights_by_stream.values(), *self.weights_by_sha256.values()]
        return [self.videos_folder, *weights] if self.videos_folder else weights


class VideoList(Record):
    """The videos that a workspace follows."""

    # None for a file that could not be read, or that is another shard's
    sha256_by_name: dict[str, str | None] = Field(default_factory=dict)
    replaced: list[str] = Field(default_factory=list)  # what changed videos were before


class ShardVideos(VideoList, RecordWithPaths):
    """The videos that one shard, or a pilot, has identified."""

    videos_folder: Path | None
    saved: float


class Problem(Record):
    """A failed video has no features. A partial one has them for what could be decoded."""

    state: State
    reason: str
    job: str = ""  # whose other workers need not try again


class ImportedSet(RecordWithPaths):
    """Features made elsewhere. Such a video is known by its name, and by its values' SHA-256."""

    name: str
    recipes: tuple[ImportedRecipe, ...]
    names_by_source: dict[Path, list[str]]
    labels: Path  # what `run` reads by default
    sha256_by_name: dict[str, str]
    problems: dict[str, Problem]

    @property
    def names(self) -> list[str]:
        return [*self.sha256_by_name, *self.problems]

    def __str__(self) -> str:
        widths = " + ".join(str(recipe.width) for recipe in self.recipes)
        rate = float(self.recipes[0].rows_per_second)
        return f"Features: {self.name}, imported, {widths} wide, {rate:g} rows a second"
