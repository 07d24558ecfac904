"""The folder that holds a collection's caches and runs, and what it remembers."""

import time
import unicodedata
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Literal

from pydantic import Field

from pipeline.errors import InputError, nearest
from pipeline.storage.claims import Claims
from pipeline.storage.digests import Digests
from pipeline.storage.features import FeatureEntry, FeatureFile, Features, StoredFeatures
from pipeline.storage.files import Record
from pipeline.storage.recipes import ImportedRecipe, Recipe, StreamRecipe

State = Literal["failed", "partial"]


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
    # None for a file that could not be read, or that is another shard's
    sha256_by_name: dict[str, str | None] = Field(default_factory=dict)
    replaced: list[str] = Field(default_factory=list)  # what changed videos were before


class _Part(_Collection):
    videos_folder: Path | None
    saved: float


class Problem(Record):
    """A failed video has no features. A partial one has them for what could be decoded."""

    state: State
    reason: str
    job: str = ""  # whose other workers need not try again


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
        self.previews_folder = self.path / "previews"
        self.runs_folder = self.path / "runs"
        self.choices = Choices.load(self.path / "workspace.json")
        self._loaded_choices = self.choices.model_dump()
        self.claims = Claims(self.path / "claims")
        collection = _Collection.load(self.path / "videos.json")
        self.sha256_by_name, self.replaced = collection.sha256_by_name, {*collection.replaced}
        for _, part in sorted(self._parts()):
            self.sha256_by_name |= {n: s for n, s in part.items() if n in self.sha256_by_name}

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
        if len({(known[stream].grid, known[stream].crop) for stream in streams}) > 1:
            raise InputError(f"the streams of {features} differ in fps, stride or crop; {remedy}")
        return tuple(known[stream] for stream in streams)

    def entry(self, video_sha256: str, recipe: StreamRecipe) -> FeatureEntry:
        return FeatureEntry(self.features_folder, video_sha256, recipe)

    def file(self, video_sha256: str, recipe: Recipe) -> FeatureFile:
        return FeatureFile(self.features_folder, video_sha256, recipe)

    def has(self, video_sha256: str | None, recipes: Sequence[Recipe]) -> bool:
        return video_sha256 is not None and all(self.file(video_sha256, r).done for r in recipes)

    def has_sound(self, video_sha256: str | None, recipes: Sequence[Recipe]) -> bool:
        """`has`, reading through each file that has changed since it was last found sound."""
        return video_sha256 is not None and all(
            self.digests.is_sound(file.path, file.is_sound)
            for file in (self.file(video_sha256, recipe) for recipe in recipes)
        )

    def drop_damaged(self, video_sha256: str, recipes: Sequence[Recipe]) -> list[Path]:
        files = (self.file(video_sha256, recipe) for recipe in recipes)
        paths = [f.path for f in files if f.done and not self.digests.is_sound(f.path, f.is_sound)]
        for path in paths:
            path.unlink(missing_ok=True)
        return paths

    def open(self, video_sha256: str, recipes: Sequence[Recipe]) -> StoredFeatures:
        return StoredFeatures([self.file(video_sha256, recipe) for recipe in recipes])

    @cached_property
    def digests(self) -> Digests:
        return Digests(self.path / "digests")

    def problem(self, video_sha256: str, state: State) -> Problem | None:
        """Damage is a video's own, and stays on record. A failure is of the latest try."""
        path = self._problem_path(video_sha256, state)
        try:
            return Problem.parse(path.read_bytes(), path)
        except FileNotFoundError:
            return None
        except InputError:
            return Problem(state=state, reason="the record of why is unreadable")

    def set_problem(self, video_sha256: str, problem: Problem) -> None:
        problem.save(self._problem_path(video_sha256, problem.state))

    def clear_failure(self, video_sha256: str) -> None:
        self._problem_path(video_sha256, "failed").unlink(missing_ok=True)

    def save_choices(self) -> None:
        """Only what this command changed, over whatever others have saved meanwhile."""
        path = self.path / "workspace.json"
        ours = self.choices.model_dump()
        loaded = self._loaded_choices
        if ours == loaded and path.exists():
            return
        with self.claims.awaiting("choices", str(path), quietly=True):
            merged = Choices.load(path).model_dump()
            for key, value in ours.items():
                if isinstance(value, dict):
                    kept = {
                        k: v for k, v in merged[key].items() if k in value or k not in loaded[key]
                    }
                    merged[key] = kept | {k: v for k, v in value.items() if v != loaded[key].get(k)}
                elif value != loaded[key]:
                    merged[key] = (
                        sorted({*value, *merged[key]}) if isinstance(value, list) else value
                    )
            Choices.model_validate(merged).save(path)
        self._loaded_choices = ours

    def save_collection(
        self, names: Collection[str], sha256_by_name: Mapping[str, str | None], part: str | None
    ) -> None:
        """Of the folder's `names`, a command that is a `part` has identified only some.

        It keeps those in a file of its own, so that shards overwrite nothing of each other's.
        """
        known, folder = self.sha256_by_name, self.choices.videos_folder
        self.sha256_by_name = {name: known.get(name) for name in names} | dict(sha256_by_name)
        self.replaced |= {
            old for name, new in sha256_by_name.items() if new and (old := known.get(name))
        }
        self.replaced -= {*self.sha256_by_name.values()}
        _Collection(sha256_by_name=self.sha256_by_name, replaced=sorted(self.replaced)).save(
            self.path / "videos.json"
        )
        if part is None:
            for path in self.path.glob("shards/*.json"):
                path.unlink(missing_ok=True)
        else:
            own = _Part(
                videos_folder=folder, sha256_by_name=dict(sha256_by_name), saved=time.time()
            )
            own.save(self.path / "shards" / f"{part}.json")

    def _parts(self) -> Iterator[tuple[tuple[float, Path], dict[str, str | None]]]:
        for path in self.path.glob("shards/*.json"):
            with suppress(FileNotFoundError):
                part = _Part.parse(path.read_bytes(), path)
                if part.videos_folder == self.choices.videos_folder:
                    yield (part.saved, path), part.sha256_by_name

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

    def _problem_path(self, video_sha256: str, state: State) -> Path:
        return self.path / "problems" / f"{video_sha256[:32]}-{state}.json"

    def _spelt_otherwise(self, video: str, names: Collection[str]) -> str:
        """macOS stores an accent as a character of its own, which nobody types."""
        for name in names:
            if unicodedata.normalize("NFC", name) == unicodedata.normalize("NFC", video):
                return name
        raise InputError(f"{self.path} has no video {video!r}{nearest(video, names)}")
