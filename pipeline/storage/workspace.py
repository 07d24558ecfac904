"""The folder that holds a collection's caches and runs, and remembers what commands chose."""

import re
import time
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from pipeline.core.arguments import checks_types
from pipeline.core.errors import InputError, nearest
from pipeline.storage.claims import Claims
from pipeline.storage.digests import Digests
from pipeline.storage.features import FeatureEntry, FeatureFile, Features, StoredFeatures
from pipeline.storage.files import remove_entry
from pipeline.storage.locations import (
    CHOICES_FILE,
    Locator,
    holds_imported,
    holds_videos,
    holds_weights,
)
from pipeline.storage.recipes import Recipe, StreamRecipe
from pipeline.storage.records import (
    Choices,
    ImportedSet,
    OtherVideos,
    Problem,
    ShardVideos,
    State,
    Timings,
    VideoList,
)

_SHARD_FILE = re.compile(r"\d+-of-\d+\.json")


class Workspace:
    """A folder of cached features and flow, and of runs. Opening one writes nothing.

    Attributes:
        choices: What earlier commands chose, with each path where it is now.
        sha256_by_name: The videos that the workspace follows; None for one not yet identified.
        replaced: The earlier digests of videos that have changed.

    Raises:
        InputError: The path is a file, or one of the workspace's records is damaged.
    """

    @checks_types
    def __init__(self, path: Path | str = "workspace") -> None:
        self.path = Path(path)
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"{self.path} is a file; give --workspace a folder")
        self.features_folder = self.path / "features"
        self.flow_folder = self.path / "flow"
        self.previews_folder = self.path / "previews"
        self.signatures_file = self.path / "video-signatures.json"
        self.runs_folder = self.path / "runs"
        self.review_folder = self.path / "review"
        self.latest_search = self.path / "latest-search.json"  # what `find` found last
        self._choices_path = self.path / CHOICES_FILE
        self._videos_path = self.path / "videos.json"
        self._other_videos_path = self.path / "other-videos.json"
        self.locator = Locator(self.path)
        self.claims = Claims(self.path / "claims")
        self.timings = Timings(self.path / "timing")

        video_list = VideoList.load(self._videos_path)
        self.sha256_by_name = video_list.sha256_by_name
        self.replaced = set(video_list.replaced)
        self.choices = self._load_choices()
        self._loaded_choices = self.choices.model_dump()
        for shard in self._load_shards():
            for name in shard.sha256_by_name.keys() & self.sha256_by_name.keys():
                self.sha256_by_name[name] = shard.sha256_by_name[name]

    @cached_property
    def digests(self) -> Digests:
        """The remembered digests of files, which are loaded on first use."""
        return Digests(self.path / "digests")

    # Feature sets, by name

    @checks_types
    def videos(self, features: str | None = None) -> list[str]:
        """Return the names of the videos that have a feature set; by default, the workspace's."""
        recipes, sha256_by_name = self.recipes_and_videos(features)
        return [name for name, sha256 in sha256_by_name.items() if self.has(sha256, recipes)]

    @checks_types
    def features(self, video: str, features: str | None = None) -> Features:
        """Read all of a video's features.

        Args:
            video: The video's name, as `videos` gives it.
            features: A feature set or one of its streams; by default, the workspace's set.

        Raises:
            InputError: There is no such video, or it does not have these features.
        """
        recipes, sha256_by_name = self.recipes_and_videos(features)
        name = video if video in sha256_by_name else self._stored_spelling(video, sha256_by_name)
        sha256 = sha256_by_name[name]
        if sha256 is None or not self.has(sha256, recipes):
            raise InputError(f"{video} has no such features yet; see `pipeline status`")
        return self.open(sha256, recipes).read()

    def recipes_and_videos(
        self, features: str | None
    ) -> tuple[Sequence[Recipe], Mapping[str, str | None]]:
        """Return the recipes of an imported or extracted set, and its videos' digests by name."""
        if imported := self.imported(features):
            return imported.recipes, imported.sha256_by_name
        return self.recipes(features), self.sha256_by_name

    def recipes(self, features: str | None = None) -> tuple[StreamRecipe, ...]:
        """Return the recipes by which a feature set or stream was last extracted here.

        Raises:
            InputError: It has not been extracted, or its streams do not fit each other.
        """
        features = features or self.choices.feature_set
        if features is None:
            raise InputError(f"{self.path} holds no features; run `pipeline extract --videos DIR`")
        streams = self.choices.streams_by_set.get(features, (features,))
        remedy = f"run `pipeline extract --features {features}`"
        if not self.choices.recipe_by_stream.keys() >= set(streams):
            raise InputError(f"{self.path} holds no {features} features; {remedy}")
        recipes = tuple(self.choices.recipe_by_stream[stream] for stream in streams)
        if len({(recipe.grid, recipe.crop) for recipe in recipes}) > 1:
            raise InputError(f"the streams of {features} differ in fps, stride or crop; {remedy}")
        return recipes

    def imported(self, features: str | None = None) -> ImportedSet | None:
        """Return the imported set, or one stream of it, of this name; by default the latest set."""
        features = features or self.choices.feature_set or ""
        for name in (features, features.rpartition("-")[0]):
            if name not in self.choices.imported_sets:
                continue
            imported = self._load_imported(name)
            recipes = [recipe for recipe in imported.recipes if features in (name, recipe.stream)]
            if recipes:
                return imported.model_copy(update={"name": features, "recipes": tuple(recipes)})
        return None

    def save_imported(self, imported: ImportedSet) -> None:
        """Record an imported set, and make it the workspace's feature set."""
        origins = self.locator.origins([*imported.names_by_source, imported.labels.parent])
        imported.model_copy(update={"origins": origins}).save(self._imported_path(imported.name))
        self.choices.imported_sets = sorted({*self.choices.imported_sets, imported.name})
        self.choices.feature_set = imported.name
        self.save_choices()

    # One video's cache entries and problems, by its SHA-256

    def entry(self, video_sha256: str, recipe: StreamRecipe) -> FeatureEntry:
        """Return the cache entry to which one stream of a video is extracted."""
        return FeatureEntry(self.features_folder, video_sha256, recipe)

    def file(self, video_sha256: str, recipe: Recipe) -> FeatureFile:
        """Return the cache file of one stream of a video, whether or not it exists yet."""
        return FeatureFile(self.features_folder, video_sha256, recipe)

    def open(self, video_sha256: str, recipes: Sequence[Recipe]) -> StoredFeatures:
        """Open a video's streams side by side, without reading their values yet."""
        return StoredFeatures([self.file(video_sha256, recipe) for recipe in recipes])

    def has(self, video_sha256: str | None, recipes: Sequence[Recipe]) -> bool:
        """Say whether a video has a finished file for every recipe."""
        if video_sha256 is None:
            return False
        return all(self.file(video_sha256, recipe).done for recipe in recipes)

    def has_sound(self, video_sha256: str | None, recipes: Sequence[Recipe]) -> bool:
        """Say whether a video has an undamaged file for every recipe.

        This reads through each file that has changed since it was last found sound.
        """
        if video_sha256 is None:
            return False
        files = (self.file(video_sha256, recipe) for recipe in recipes)
        return all(self.digests.is_sound(file.path, file.is_sound) for file in files)

    def drop_damaged(self, video_sha256: str, recipes: Sequence[Recipe]) -> list[Path]:
        """Take a video's damaged files out of the cache, and return their paths."""
        damaged = []
        for recipe in recipes:
            file = self.file(video_sha256, recipe)
            if file.done and not self.digests.is_sound(file.path, file.is_sound):
                file.discard()
                damaged.append(file.path)
        return damaged

    def discard_entries(self, video_sha256: str) -> bool:
        """Remove all that was made from a video, and return whether it had features or flow."""
        key = video_sha256[:32]
        # A stream that is named like ORG/MODEL lies two folders deep.
        patterns = (f"*/{key}-*", f"*/*/{key}-*")
        caches = [path for pattern in patterns for path in self.features_folder.glob(pattern)]
        caches += self.flow_folder.glob(f"{key}-*")
        entries = [path for path in caches if path.suffix in (".h5", ".parts")]
        previews = [self.previews_folder / f"{key}{suffix}" for suffix in (".jpg", ".mp4")]
        for path in (*entries, *previews):
            remove_entry(path)
        self.clear_problem(video_sha256, "failed")
        self.clear_problem(video_sha256, "partial")
        return bool(entries)

    def problem(self, video_sha256: str, state: State) -> Problem | None:
        """Return the record of why a video is partial, or of why its latest try failed."""
        path = self._problem_path(video_sha256, state)
        try:
            return Problem.parse(path.read_bytes(), path)
        except FileNotFoundError:
            return None
        except InputError:
            return Problem(state=state, reason="the record of why is unreadable")

    def set_problem(self, video_sha256: str, problem: Problem) -> None:
        """Record why a video failed or is partial."""
        problem.save(self._problem_path(video_sha256, problem.state))

    def clear_problem(self, video_sha256: str, state: State) -> None:
        """Forget that a video failed, or that it is partial."""
        self._problem_path(video_sha256, state).unlink(missing_ok=True)

    # What the workspace remembers

    def save_choices(self) -> None:
        """Save the choices that this command has changed, and keep those that others have saved."""
        if self.choices.model_dump() != self._loaded_choices or not self._choices_path.exists():
            self._save_merged_choices()
        elif Choices.load(self._choices_path).origins != self.locator.origins(self.choices.paths):
            with suppress(OSError):  # it has only moved, perhaps to a read-only disk
                self._save_merged_choices()

    def save_videos(
        self, names: Collection[str], sha256_by_name: Mapping[str, str | None], shard: str | None
    ) -> None:
        """Record which videos the workspace follows.

        Args:
            names: All the videos in the folder.
            sha256_by_name: Those that this command has identified.
            shard: The name of this command's share of the folder, or None for all of it. A shard
                also keeps its videos in a separate file, so that no other shard overwrites them.
        """
        earlier = self.sha256_by_name
        self.sha256_by_name = {name: earlier.get(name) for name in names} | dict(sha256_by_name)
        for name, sha256 in sha256_by_name.items():
            if sha256 and (earlier_sha256 := earlier.get(name)):
                self.replaced.add(earlier_sha256)
        self.replaced -= set(self.sha256_by_name.values())
        video_list = VideoList(sha256_by_name=self.sha256_by_name, replaced=sorted(self.replaced))
        video_list.save(self._videos_path)
        if shard is None:
            for path in self._shard_paths():
                path.unlink(missing_ok=True)
            return
        folder = self.choices.videos_folder
        shard_videos = ShardVideos(
            videos_folder=folder,
            origins=self.locator.origins([folder] if folder else []),
            sha256_by_name=dict(sha256_by_name),
            saved=time.time(),
        )
        shard_videos.save(self.path / "shards" / f"{shard}.json")

    def other_videos(self) -> dict[str, list[str]]:
        """Return, by name, the digests of the videos that were predicted outside the folder."""
        return OtherVideos.load(self._other_videos_path).sha256s_by_name

    def remember_other_videos(self, sha256_by_name: Mapping[str, str]) -> None:
        """Add to the videos predicted outside the folder, unless the workspace is read-only."""
        sha256s_by_name = self.other_videos()
        for name, sha256 in sha256_by_name.items():
            sha256s_by_name[name] = sorted({*sha256s_by_name.get(name, ()), sha256})
        with suppress(OSError):
            OtherVideos(sha256s_by_name=sha256s_by_name).save(self._other_videos_path)

    def _save_merged_choices(self) -> None:
        current = self.choices.model_dump()
        with self.claims.awaiting("choices", str(self._choices_path), quietly=True):
            saved = self._load_choices().model_dump()
            merged = Choices.model_validate(_with_changes(saved, self._loaded_choices, current))
            merged.origins = self.locator.origins(merged.paths)
            merged.save(self._choices_path)
        self._loaded_choices = current

    def _load_choices(self) -> Choices:
        """Read the choices, with each path where it is now."""
        stored = Choices.load(self._choices_path)

        def is_weights_file(place: Path, _least_share: float) -> bool:
            return holds_weights(place, stored.weights_by_sha256, self.digests)

        def locate(weights: dict[str, Path]) -> dict[str, Path]:
            return {
                key: self.locator.find(path, stored.origins.get(path), is_weights_file)
                for key, path in weights.items()
            }

        update = {
            "videos_folder": self._locate_videos(stored),
            "weights_by_stream": locate(stored.weights_by_stream),
            "weights_by_sha256": locate(stored.weights_by_sha256),
            "origins": {},
        }
        return stored.model_copy(update=update)

    def _load_imported(self, name: str) -> ImportedSet:
        """Read an imported set, with its sources where they are now. Labels go with a folder."""
        record_path = self._imported_path(name)
        stored = ImportedSet.parse(record_path.read_bytes(), record_path)

        def locate(path: Path, videos: Collection[str]) -> Path:
            return self.locator.find(
                path,
                stored.origins.get(path),
                lambda place, share: holds_imported(place, share, videos, stored.labels.name),
            )

        names_by_source: dict[Path, list[str]] = {}
        for source, names in stored.names_by_source.items():
            names_by_source.setdefault(locate(source, names), []).extend(names)
        labels = locate(stored.labels.parent, stored.names) / stored.labels.name
        update = {"names_by_source": names_by_source, "labels": labels, "origins": {}}
        return stored.model_copy(update=update)

    def _load_shards(self) -> list[ShardVideos]:
        """Read what shards have identified in the present videos folder, the oldest first."""
        shards = []
        for path in sorted(self._shard_paths()):
            with suppress(FileNotFoundError):
                shard = ShardVideos.parse(path.read_bytes(), path)
                if self._locate_videos(shard) == self.choices.videos_folder:
                    shards.append(shard)
        return sorted(shards, key=lambda shard: shard.saved)

    def _locate_videos(self, record: Choices | ShardVideos) -> Path | None:
        """Return where the record's folder or list of videos is now."""
        if record.videos_folder is None:
            return None
        return self.locator.find(
            record.videos_folder,
            record.origins.get(record.videos_folder),
            lambda place, share: holds_videos(place, share, self.sha256_by_name, self.digests),
        )

    def _shard_paths(self) -> list[Path]:
        return [path for path in self.path.glob("shards/*") if _SHARD_FILE.fullmatch(path.name)]

    def _imported_path(self, name: str) -> Path:
        return self.path / "imports" / f"{name}.json"

    def _problem_path(self, video_sha256: str, state: State) -> Path:
        return self.path / "problems" / f"{video_sha256[:32]}-{state}.json"

    def _stored_spelling(self, video: str, names: Collection[str]) -> str:
        """Find a name in another Unicode form, as macOS stores an accent apart from its letter."""
        for name in names:
            if unicodedata.normalize("NFC", name) == unicodedata.normalize("NFC", video):
                return name
        raise InputError(f"{self.path} has no video {video!r}{nearest(video, names)}")


def _with_changes(
    saved: dict[str, Any], before: dict[str, Any], after: dict[str, Any]
) -> dict[str, Any]:
    """Apply one command's changes, from `before` to `after`, to the choices that are saved now."""
    merged = dict(saved)
    for field, value in after.items():
        if value == before[field]:
            continue
        if isinstance(value, dict):
            removed = before[field].keys() - value.keys()
            kept = {key: entry for key, entry in saved[field].items() if key not in removed}
            changed = {key: new for key, new in value.items() if new != before[field].get(key)}
            merged[field] = kept | changed
        elif isinstance(value, list):
            merged[field] = sorted({*value, *saved[field]})
        else:
            merged[field] = value
    return merged
