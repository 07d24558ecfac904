"""Defines the one type for videos that have features, whether extracted or imported."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from pipeline.core.grid import Grid
from pipeline.extraction.poses import for_models
from pipeline.storage.features import StoredFeatures
from pipeline.storage.recipes import ImportedRecipe, Recipe
from pipeline.storage.records import ImportedSet, Problem
from pipeline.storage.workspace import Workspace
from pipeline.videos.files import VideoFile


@dataclass(frozen=True)
class FeatureCollection:
    """A feature collection names the videos that have one feature set in a workspace.

    Attributes:
        workspace: Where the features are stored.
        feature_set: The name of the set, such as "i3d".
        recipes: How each stream was made, in the order of the features' columns.
        sha256_by_name: The content digest of each video that has features, partial ones included.
        problems: The videos that failed or are partial, now or in an earlier command, by name.
        sources: The video files, the failed ones included. Imported features have none.
        identities: For each video, a key that it shares with its copies, re-encoded ones too.
            While this is empty, only videos with equal digests count as copies.
        imported: The record of the set, if it was imported.
    """

    workspace: Workspace = field(repr=False, compare=False)
    feature_set: str
    recipes: tuple[Recipe, ...]
    sha256_by_name: dict[str, str]
    problems: dict[str, Problem]
    sources: Sequence[VideoFile] = ()
    identities: Mapping[str, str] = field(default_factory=dict)
    imported: ImportedSet | None = field(default=None, repr=False)

    @staticmethod
    def of_imported(workspace: Workspace, imported: ImportedSet) -> "FeatureCollection":
        """Return the collection of an imported set."""
        return FeatureCollection(
            workspace,
            imported.name,
            imported.recipes,
            imported.sha256_by_name,
            imported.problems,
            imported=imported,
        )

    @property
    def grid(self) -> Grid:
        """The time grid that all the streams share. Each video's `times` are what holds for it."""
        return self.recipes[0].grid

    @property
    def is_of_tables(self) -> bool:
        """Whether the rows were imported from tables, whose columns have units of their own."""
        return isinstance(self.recipes[0], ImportedRecipe) and bool(self.recipes[0].columns)

    def rows_per_second(self, video: str) -> float:
        """Return the rate of one video's rows. An imported video may have its own."""
        clock = self.imported.clock(video) if self.imported else self.grid
        return float(clock.rows_per_second)

    def open(self, video: str) -> StoredFeatures:
        """Open a video's (T, D) rows as models take them. They are read only on demand."""
        stored = self.workspace.open(self.sha256_by_name[video], self.recipes)
        return for_models(stored, self.recipes[0])

    def with_copies(self, videos: Iterable[str]) -> set[str]:
        """Return the names of those of these videos that have features, and of all their copies."""
        identities = self.identities or self.sha256_by_name
        chosen = {identities[video] for video in videos if video in identities}
        return {video for video, identity in identities.items() if identity in chosen}
