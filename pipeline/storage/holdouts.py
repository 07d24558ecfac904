"""The record of which videos a workspace holds out, so that every run scores the same ones."""

from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

from pydantic import BaseModel, Field, JsonValue, ValidationError

from pipeline.storage.files import Record
from pipeline.storage.runs import RunFolder

HOLD_OUT_FILE = "hold-out.json"

Side = Literal["train", "test"]


class Sides(BaseModel):
    """The side of one hold-out on which each video has fallen.

    A video is known by its content, which survives renaming, and also by its name without the
    extension, which survives re-encoding and other imported features.
    """

    by_content: dict[str, Side] = Field(default_factory=dict)
    by_name: dict[str, Side] = Field(default_factory=dict)

    def find(self, content: str | None, name: str) -> Side | None:
        """Return a video's side, or None for a new video."""
        return self.by_content.get(content or "") or self.by_name.get(name)

    def remember(self, content: str, name: str, side: Side) -> None:
        """Note a video's side under both of its keys."""
        self.by_content[content] = self.by_name[name] = side

    def identify(self, content: str, name: str) -> None:
        """Let a video that has a side only under its name keep that if it is renamed."""
        if side := self.by_name.get(name):
            self.by_content.setdefault(content, side)

    def adopt(self, other: "Sides") -> None:
        """Take another hold-out's side for each video that has none here."""
        self.by_content = other.by_content | self.by_content
        self.by_name = other.by_name | self.by_name


class HoldOuts(Record):
    """Every hold-out that a workspace's runs have used.

    Attributes:
        share: The share that was last asked for, which later runs take by default.
        drawn: The hold-out that was drawn for each share.
        for_truth: The hold-out that files given as `--truth` have decided.
        scored_truth_on_drawn: Whether such a file has been scored on a drawn hold-out, which then
            goes on serving when more labels would have let the file decide.
    """

    share: float = 0.2
    drawn: dict[float, Sides] = Field(default_factory=dict)
    for_truth: Sides = Field(default_factory=Sides)
    scored_truth_on_drawn: bool = False

    @property
    def last_drawn(self) -> Sides:
        """The hold-out that a run takes by default, which is empty until one has been drawn."""
        return self.drawn.get(self.share, Sides())

    def holds_out(self, name: str) -> bool:
        """Tell whether runs keep a video out of training, given its name without the extension."""
        return (self.last_drawn.find(None, name) or self.for_truth.find(None, name)) == "test"


class _ReportedVideo(BaseModel):
    name: str
    tags: list[str] | None = None  # None if the video had no labels


class _Report(BaseModel):
    videos: list[_ReportedVideo]


class _Metrics(BaseModel):
    format_version: int
    tags: JsonValue = None


class UnrecordedRun(NamedTuple):
    """A run of format version 1, which kept no record of its hold-out but its report."""

    is_scored_by_video: dict[str, bool]  # for the videos that it did not train on
    finished_seconds: float  # as a file's time of modification


def last_unrecorded_run(runs_folder: Path) -> UnrecordedRun | None:
    """Return the last run that was scored on labelled videos, if it is of format version 1."""
    for path in sorted(runs_folder.glob("*/metrics.json"), key=lambda path: -path.stat().st_mtime):
        with suppress(OSError, ValidationError):
            metrics = _Metrics.model_validate_json(path.read_bytes())
            if not metrics.tags:
                continue
            if metrics.format_version > 1:
                return None
            report = _Report.model_validate_json(RunFolder(path.parent).report_content.read_bytes())
            is_scored = {video.name: video.tags is not None for video in report.videos}
            return UnrecordedRun(is_scored, path.stat().st_mtime)
    return None
