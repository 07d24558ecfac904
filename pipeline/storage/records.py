"""The JSON documents in which a workspace remembers its choices, videos, problems and clocks."""

from collections.abc import Iterable
from fractions import Fraction
from pathlib import Path
from typing import Literal

from pydantic import Field

from pipeline.core.grid import RowClock
from pipeline.storage.files import Record
from pipeline.storage.locations import RecordWithPaths
from pipeline.storage.recipes import ImportedRecipe, StreamRecipe

State = Literal["failed", "partial"]


class Choices(RecordWithPaths):
    """What earlier commands chose, so that later ones need no options."""

    videos_folder: Path | None = None
    feature_set: str | None = None
    search_set: str | None = None  # the feature set that the last `find` used
    streams_by_set: dict[str, tuple[str, ...]] = Field(default_factory=dict)
    recipe_by_stream: dict[str, StreamRecipe] = Field(default_factory=dict)  # the latest
    weights_by_stream: dict[str, Path] = Field(default_factory=dict)  # absent for published weights
    # Every weights file that was ever given, since a run may need it.
    weights_by_sha256: dict[str, Path] = Field(default_factory=dict)
    flow_cache_bytes: int | None = None
    imported_sets: list[str] = Field(default_factory=list)

    @property
    def paths(self) -> list[Path]:
        """Every file or folder outside the workspace that the choices refer to."""
        weights = [*self.weights_by_stream.values(), *self.weights_by_sha256.values()]
        return [self.videos_folder, *weights] if self.videos_folder else weights


class VideoList(Record):
    """The videos that a workspace follows."""

    # The digest is None for a file that could not be read, or that is another shard's.
    sha256_by_name: dict[str, str | None] = Field(default_factory=dict)
    replaced: list[str] = Field(default_factory=list)  # the earlier digests of changed videos


class ShardVideos(VideoList, RecordWithPaths):
    """The videos that one shard, or a pilot, has identified."""

    videos_folder: Path | None
    saved: float  # seconds since the epoch


class OtherVideos(Record):
    """The videos that were predicted outside the workspace's folder.

    Labels name their videos and no more. This record shows when a name could mean another video.
    """

    sha256s_by_name: dict[str, list[str]] = Field(default_factory=dict)


class Problem(Record):
    """Why a video has no features (failed), or has them only for what decodes (partial)."""

    state: State
    reason: str
    job: str = ""  # the job that met it, whose other workers need not try again


class ImportedSet(RecordWithPaths):
    """Features made elsewhere. Such a video is known by its name, and by its rows' SHA-256."""

    name: str
    recipes: tuple[ImportedRecipe, ...]
    names_by_source: dict[Path, list[str]]
    labels: Path  # what `run` reads by default
    sha256_by_name: dict[str, str]
    problems: dict[str, Problem]
    # Only of the videos whose rows do not follow the recipes' rate from time 0.
    clock_by_name: dict[str, RowClock] = Field(default_factory=dict)

    def clock(self, video: str) -> RowClock:
        """Return the clock of a video's rows."""
        return self.clock_by_name.get(video) or RowClock(self.recipes[0].rows_per_second)

    @property
    def has_placed_rows(self) -> bool:
        """Whether the import was told where the rows lie, by a window or by offsets."""
        has_offsets = any(clock.offset_seconds for clock in self.clock_by_name.values())
        return has_offsets or self.recipes[0].grid.window_rows != 1

    @property
    def names(self) -> list[str]:
        """The names of all the set's videos, including those that could not be imported."""
        return [*self.sha256_by_name, *self.problems]

    def __str__(self) -> str:
        widths = " + ".join(str(recipe.width) for recipe in self.recipes)
        rates = sorted(self.clock(video).rows_per_second for video in self.sha256_by_name)
        extremes = dict.fromkeys(f"{float(rate):g}" for rate in rates[:1] + rates[-1:])
        return (
            f"Features: {self.name}, imported, {widths} wide, {' to '.join(extremes)} rows a second"
        )


class Timing(Record):
    """Says that a video's cache entries keep a player's times. Version 1 had no such record."""

    source_fps: Fraction | None = None  # the rate given for a raw stream that states none
    former_fps: Fraction | None = None  # the rate that `source_fps` has corrected
    differs_from_version_1: bool = False  # whether that version timed the video otherwise


class Timings:
    """A workspace's folder of timing records, one for each video's SHA-256."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def has(self, video_sha256: str) -> bool:
        """Say whether a video has a timing record."""
        return self._path(video_sha256).exists()

    def get(self, video_sha256: str) -> Timing | None:
        """Return a video's timing record, if it has one."""
        return Timing.load(self._path(video_sha256)) if self.has(video_sha256) else None

    def save(self, video_sha256: str, timing: Timing) -> None:
        """Record the clock by which a video's cache entries are made."""
        timing.save(self._path(video_sha256))

    def source_fps(self, video_sha256: str | None) -> Fraction | None:
        """Look up the frame rate that was given for a video, if it needed one."""
        return Timing.load(self._path(video_sha256)).source_fps if video_sha256 else None

    def departures(self, videos_sha256: Iterable[str]) -> dict[str, str]:
        """Describe the clock of each of these videos that format version 1 timed otherwise."""
        timings = {sha256: self.get(sha256) for sha256 in videos_sha256}
        return {
            sha256: str(timing.source_fps or "stated")
            for sha256, timing in timings.items()
            if timing and timing.differs_from_version_1
        }

    def _path(self, video_sha256: str) -> Path:
        return self._folder / f"{video_sha256[:32]}.json"
