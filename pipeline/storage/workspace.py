"""The folder that holds a collection's caches and runs, and what it remembers."""

import unicodedata
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Literal

from pydantic import Field

from pipeline.errors import InputError, nearest
from pipeline.storage.digests import Digests
from pipeline.storage.features import FeatureEntry, FeatureFile, Features, StoredFeatures
from pipeline.storage.files import Record
from pipeline.storage.recipes import ImportedRecipe, Recipe, StreamRecipe


class Choices(Record):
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


class _Collection(Record):
    # None for a file that could not be read
    sha256_by_name: dict[str, str | None] = Field(default_factory=dict)


class Problem(Record):
    """A failed video has no features. A partial one has them for what could be decoded."""

    state: Literal["failed", "partial"]
    reason: str


class ImportedSet(Record):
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


class Workspace:
    """Opening one writes nothing."""

    def __init__(self, path: Path | str = "workspace") -> None:
        self.path = Path(path)
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"{self.path} is a file; give --workspace a folder")
        self.features_folder = self.path / "features"
        self.flow_folder = self.path / "flow"
        self.runs_folder = self.path / "runs"
        self.choices = Choices.load(self.path / "workspace.json")
        self.sha256_by_name = _Collection.load(self.path / "videos.json").sha256_by_name

    def videos(self, features: str | None = None) -> list[str]:
        """The names of the videos that have a feature set; by default, the workspace's."""
        recipes, sha256_by_name = self.collection(features)
        return [name for name, sha256 in sha256_by_name.items() if self.has(sha256, recipes)]

    def features(self, video: str, features: str | None = None) -> Features:
        """A video's rows from a feature set or one stream; by default, the workspace's set."""
        recipes, sha256_by_name = self.collection(features)
        name = video if video in sha256_by_name else self._spelt_otherwise(video, sha256_by_name)
        sha256 = sha256_by_name[name]
        if sha256 is None or not self.has(sha256, recipes):
            raise InputError(f"{video} has no such features yet; see `pipeline status`")
        return self.open(sha256, recipes).read()

    def imported(self, features: str | None = None) -> ImportedSet | None:
        """The imported set, or one stream of it, that has this name or is the workspace's."""
        features = features or self.choices.feature_set or ""
        for name in (features, features.rpartition("-")[0]):
            if name in self.choices.imported_sets:
                path = self._imported_path(name)
                whole = ImportedSet.parse(path.read_bytes(), path)
                if own := tuple(r for r in whole.recipes if features in (name, r.stream)):
                    return whole.model_copy(update={"name": features, "recipes": own})
        return None

    def recipes(self, features: str | None = None) -> tuple[StreamRecipe, ...]:
        """How a set or stream was last extracted here."""
        features = features or self.choices.feature_set
        if features is None:
            raise InputError(f"{self.path} holds no features; run `pipeline extract --videos DIR`")
        streams = self.choices.streams_by_set.get(features, (features,))
        known = self.choices.recipe_by_stream
        remedy = f"run `pipeline extract --features {features}`"
        if not known.keys() >= set(streams):
            raise InputError(f"{self.path} holds no {features} features; {remedy}")
        if len({known[stream].grid for stream in streams}) > 1:
            raise InputError(f"the streams of {features} differ in fps or stride; {remedy}")
        return tuple(known[stream] for stream in streams)

    def entry(self, video_sha256: str, recipe: StreamRecipe) -> FeatureEntry:
        return FeatureEntry(self.features_folder, video_sha256, recipe)

    def file(self, video_sha256: str, recipe: Recipe) -> FeatureFile:
        return FeatureFile(self.features_folder, video_sha256, recipe)

    def has(self, video_sha256: str | None, recipes: Sequence[Recipe]) -> bool:
        return video_sha256 is not None and all(self.file(video_sha256, r).done for r in recipes)

    def open(self, video_sha256: str, recipes: Sequence[Recipe]) -> StoredFeatures:
        return StoredFeatures([self.file(video_sha256, recipe) for recipe in recipes])

    @cached_property
    def digests(self) -> Digests:
        return Digests(self.path / "digests.json")

    def problem(self, video_sha256: str) -> Problem | None:
        path = self._problem_path(video_sha256)
        return Problem.parse(path.read_bytes(), path) if path.exists() else None

    def set_problem(self, video_sha256: str, problem: Problem | None) -> None:
        if problem is None:
            self._problem_path(video_sha256).unlink(missing_ok=True)
        else:
            problem.save(self._problem_path(video_sha256))

    def save_choices(self) -> None:
        self.choices.save(self.path / "workspace.json")

    def save_collection(self, sha256_by_name: Mapping[str, str | None]) -> None:
        self.sha256_by_name = dict(sha256_by_name)
        _Collection(sha256_by_name=self.sha256_by_name).save(self.path / "videos.json")

    def save_imported(self, imported: ImportedSet) -> None:
        """Keep the set, and make it the workspace's."""
        imported.save(self._imported_path(imported.name))
        self.choices.imported_sets = sorted({*self.choices.imported_sets, imported.name})
        self.choices.feature_set = imported.name
        self.save_choices()

    def collection(self, features: str | None) -> tuple[Sequence[Recipe], Mapping[str, str | None]]:
        if imported := self.imported(features):
            return imported.recipes, imported.sha256_by_name
        return self.recipes(features), self.sha256_by_name

    def _imported_path(self, name: str) -> Path:
        return self.path / "imports" / f"{name}.json"

    def _problem_path(self, video_sha256: str) -> Path:
        return self.path / "problems" / f"{video_sha256[:32]}.json"

    def _spelt_otherwise(self, video: str, names: Collection[str]) -> str:
        """macOS stores an accent as a character of its own, which nobody types."""
        for name in names:
            if unicodedata.normalize("NFC", name) == unicodedata.normalize("NFC", video):
                return name
        raise InputError(f"{self.path} has no video {video!r}{nearest(video, names)}")
