"""The journal of a workspace's reviews: every edit, undo and redo, as a line of JSON each.

Lines are only ever appended, and reading them in order gives the present state. The journal does
not know which of its videos are one recording; `annotations/reviewed_videos.py` works that out.
"""

import gc
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from fractions import Fraction
from pathlib import Path
from typing import Literal, NamedTuple

from pydantic import ConfigDict, TypeAdapter, ValidationError, with_config

from pipeline.core.errors import InputError, first_fault
from pipeline.storage.appended_lines import AppendedLines
from pipeline.storage.digests import Digests, sample_of
from pipeline.storage.edits import Edit, Mark
from pipeline.storage.files import FORMAT_VERSION, check_version
from pipeline.storage.frame_folders import frames_in
from pipeline.storage.locations import relative_text
from pipeline.storage.records import Timings
from pipeline.storage.workspace import Workspace

__all__ = ["Edit", "Journal", "Mark", "PastEdit", "ReviewedVideo", "Touched", "VideoKey"]


@dataclass(frozen=True)
class ReviewedVideo:
    """A video that decisions may be about.

    Attributes:
        name: What the labels and results call it.
        sha256: The digest of its file or its imported values, if that is known.
        path: Its file, or where that was last seen. Imported features have none.
        source_fps: The rate that this command was given for videos that state none.
    """

    name: str
    sha256: str | None = None
    path: Path | None = None
    source_fps: Fraction | None = None

    def present_fps(self, timings: Timings) -> Fraction | None:
        """Return the rate by which it is timed, if it is known to state none of its own."""
        extracted_fps = timings.source_fps(self.sha256)
        if self.source_fps and (extracted_fps or (self.path and self.path.is_dir())):
            return self.source_fps
        return extracted_fps

    def sample(self, digests: Digests) -> str | None:
        """Read the `sample_of` its file, unless that is away or may have other content by now."""
        with suppress(OSError):
            if self.path and (self.path.is_file() or frames_in(self.path)):
                sample = sample_of(self.path)
                if self.sha256 in (
                    None,
                    digests.recall(self.path) or digests.recall_sample(sample),
                ):
                    return sample
        return None


class VideoKey(NamedTuple):
    """What was known of a video at the time of an edit. One recording may have several keys."""

    name: str
    sha256: str | None
    sample: str | None
    path: str | None  # from the workspace; None for imported features
    source_fps: Fraction | None = None  # the rate that its marks are timed by, if it states none


class Touched(NamedTuple):
    """The place of an edit that was undone or redone."""

    video: VideoKey
    mark_id: str


class PastEdit(NamedTuple):
    """An edit as the history lists it. The time is in ISO 8601."""

    time: str
    text: str
    is_undone: bool


class NumberedMark(NamedTuple):
    """A mark, or None where one was removed, with the revision of the edit that did so."""

    revision: int
    mark: Mark | None


@with_config(ConfigDict(extra="forbid"))
@dataclass(slots=True, kw_only=True)
class _Entry:
    format_version: int
    time: str
    action: Literal["edit", "undo", "redo"]
    id: str
    of: str | None = None  # the id of the edit that is undone or redone
    text: str = ""
    video: VideoKey | None = None
    marks: dict[str, Mark | None] | None = None
    add_class: str | None = None
    rename_class: tuple[str, str] | None = None


_ENTRY = TypeAdapter(_Entry)


@dataclass(slots=True)
class _Step:
    """An edit, with what it has replaced."""

    entry: _Entry
    is_undone: bool = False
    earlier_marks: dict[str, NumberedMark | None] | None = None
    earlier_classes: tuple[tuple[str, ...], dict[str, str], dict[str, str]] | None = None


class Journal:
    """Reads a workspace's journal, and appends to it. Opening one writes nothing.

    Only one process may append at a time, while any number read. `apply`, `undo` and `redo` return
    once their line is on disk. If they raise an InputError or an OSError, nothing has changed.

    Attributes:
        revision: How many edits, undos and redos there have been.
        added_classes: The classes that edits have added, in order and by the names that they gave.
        renames: The present name of a class, by each of its former ones.
        first_names: The name that each renamed class had at first, by its present one.

    Raises:
        InputError: If a line is damaged, or of a later format version.
    """

    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self.path = workspace.review_folder / "decisions.jsonl"
        self.revision = 0
        self.added_classes: tuple[str, ...] = ()
        self.renames: dict[str, str] = {}
        self.first_names: dict[str, str] = {}
        self._marks_by_video: dict[VideoKey, dict[str, NumberedMark]] = {}
        self._video_by_revision: list[VideoKey | None] = []
        self._steps: list[_Step] = []
        self._done: list[_Step] = []
        self._undone: list[_Step] = []
        self._ids: set[str] = set()
        self._key_by_video: dict[ReviewedVideo, VideoKey] = {}
        self._lines = AppendedLines(self.path, lambda *line: self._replay(self._parse(*line)))
        with _collector_paused():
            self._lines.read()

    @property
    def marks_by_video(self) -> Mapping[VideoKey, Mapping[str, NumberedMark]]:
        """The marks by their ids, for each video in the order of its first edit."""
        return self._marks_by_video

    @property
    def undo_text(self) -> str | None:
        """The text of the edit that `undo` would take back, if there is one."""
        return self._done[-1].entry.text if self._done else None

    @property
    def redo_text(self) -> str | None:
        """The text of the edit that `redo` would repeat, if there is one."""
        return self._undone[-1].entry.text if self._undone else None

    @property
    def undone_renames(self) -> dict[str, str]:
        """The name that a class had before, by each new name that an undo has taken back."""
        renames = (step.entry.rename_class for step in self._steps if step.is_undone)
        return {new: old for old, new in filter(None, renames)}

    @property
    def edit_count(self) -> int:
        """How many edits the history has, the undone ones included."""
        return len(self._steps)

    def history(self, most: int | None = None) -> list[PastEdit]:
        """List the latest edits, or all of them, the newest first."""
        steps = self._steps[::-1][:most]
        return [PastEdit(step.entry.time, step.entry.text, step.is_undone) for step in steps]

    def has_entry(self, entry_id: str) -> bool:
        """Tell whether an edit, an undo or a redo with this id has been saved."""
        return entry_id in self._ids

    def videos_changed_since(self, revision: int) -> list[VideoKey]:
        """List the videos whose marks have changed after a revision."""
        return [*dict.fromkeys(filter(None, self._video_by_revision[max(revision, 0) :]))]

    def key_of(self, video: ReviewedVideo) -> VideoKey:
        """Return the key under which a video's edits are saved. The first call reads its sample."""
        if video not in self._key_by_video:
            path = relative_text(video.path, self.workspace.path) if video.path else None
            sample = video.sample(self.workspace.digests)
            source_fps = video.present_fps(self.workspace.timings)
            self._key_by_video[video] = VideoKey(video.name, video.sha256, sample, path, source_fps)
        return self._key_by_video[video]

    def apply(self, edit: Edit, video: ReviewedVideo | None) -> None:
        """Save an edit, unless one with its id has been saved. `Decisions` checks its classes."""
        if edit.marks and video is None:
            raise InputError("this edit is not saved, as its marks name no video")
        if self.has_entry(edit.id):
            return
        entry = _new_entry("edit", edit.id)
        entry.text, entry.add_class = edit.text, edit.add_class
        entry.rename_class = edit.rename_class
        if video and edit.marks:
            entry.video, entry.marks = self.key_of(video), dict(edit.marks)
        self._append(entry)

    def undo(self, entry_id: str) -> Touched | None:
        """Take back the latest edit that stands, unless a call with this id has done so."""
        return self._move("undo", entry_id, self._done)

    def redo(self, entry_id: str) -> Touched | None:
        """Repeat the edit that was last undone, unless a call with this id has done so."""
        return self._move("redo", entry_id, self._undone)

    def _move(
        self, action: Literal["undo", "redo"], entry_id: str, steps: list[_Step]
    ) -> Touched | None:
        if self.has_entry(entry_id):
            return None
        if not steps:
            raise InputError(f"there is nothing to {action}")
        edit, entry = steps[-1].entry, _new_entry(action, entry_id)
        entry.of = edit.id
        self._append(entry)
        return Touched(edit.video, next(iter(edit.marks))) if edit.video and edit.marks else None

    # The file

    def _append(self, entry: _Entry) -> None:
        self._lines.append(_ENTRY.dump_json(entry, exclude_defaults=True))

    def _parse(self, line: bytes, number: int) -> _Entry:
        line = line.removeprefix(b"\xef\xbb\xbf")
        try:
            entry = _ENTRY.validate_json(line)
        except ValidationError as error:
            with suppress(ValueError, RecursionError, AttributeError):
                check_version(json.loads(line).get("format_version"), self.path)
            raise InputError(
                f"{self.path}, line {number} is damaged ({first_fault(error)}); "
                "keep a copy of the file, and correct that line or take it out"
            ) from error
        check_version(entry.format_version, self.path)
        return entry

    # The state

    def _replay(self, entry: _Entry) -> None:
        if entry.id in self._ids:
            return
        self._ids.add(entry.id)
        self.revision += 1
        step = None
        if entry.action == "edit":
            step = _Step(entry)
            self._steps.append(step)
            self._undone.clear()
            self._do(step)
        # These find no step only if the line of their edit has been taken out.
        elif entry.action == "undo" and self._done and self._done[-1].entry.id == entry.of:
            self._take_back(step := self._done.pop())
        elif entry.action == "redo" and self._undone and self._undone[-1].entry.id == entry.of:
            self._do(step := self._undone.pop())
        self._video_by_revision.append(step.entry.video if step else None)

    def _do(self, step: _Step) -> None:
        entry = step.entry
        if entry.video and entry.marks:
            marks, step.earlier_marks = self._marks_by_video.setdefault(entry.video, {}), {}
            for mark_id, mark in entry.marks.items():
                step.earlier_marks[mark_id] = marks.get(mark_id)
                marks[mark_id] = NumberedMark(self.revision, mark)
        if entry.add_class or entry.rename_class:
            step.earlier_classes = self.added_classes, self.renames, self.first_names
        if entry.add_class:
            self.added_classes += (entry.add_class,)
        if entry.rename_class:
            old, new = entry.rename_class
            renames = {was: new if now == old else now for was, now in self.renames.items()}
            self.renames = {was: now for was, now in (renames | {old: new}).items() if was != now}
            self.first_names = self.first_names | {new: self.first_names.get(old, old)}
        step.is_undone = False
        self._done.append(step)

    def _take_back(self, step: _Step) -> None:
        if step.entry.video and step.earlier_marks:
            marks = self._marks_by_video[step.entry.video]
            for mark_id, earlier in step.earlier_marks.items():
                if earlier is None:
                    del marks[mark_id]
                else:
                    marks[mark_id] = earlier
        if step.earlier_classes:
            self.added_classes, self.renames, self.first_names = step.earlier_classes
        step.is_undone = True
        self._undone.append(step)


def _new_entry(action: Literal["edit", "undo", "redo"], entry_id: str) -> _Entry:
    time = datetime.now().astimezone().isoformat(timespec="seconds")
    return _Entry(format_version=FORMAT_VERSION, time=time, action=action, id=entry_id)


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Spare the garbage collector a long journal's objects, none of which is garbage."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
