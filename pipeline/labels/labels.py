"""A label file, checked. Its columns tell its kind."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from pipeline.console import counted, say
from pipeline.errors import InputError, nearest
from pipeline.labels.names import VideoNames
from pipeline.labels.table import Row, read_table, tidy_label
from pipeline.scoring.detection import Segment

Kind = Literal["tags", "points", "spans", "boundaries"]

BOUNDARY = "boundary"  # the class of all boundaries
UNNAMED = "action"  # and of spans or points that come without one
_BOUNDARY_GAP_SECONDS = 0.6

SPLIT_SPELLINGS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_COLUMNS = ("video", "label", "start", "end", "time", "split", "annotator", "duration")
_LABEL_COLUMNS = ("class", "action", "tag", "tags", "event", "behavior", "behaviour", "category")
_SPLIT_COLUMNS = ("set", "subset", "splits", "partition", "phase", "fold")


@dataclass(frozen=True)
class Label:
    place: str  # where it is written, for messages
    video: str
    label: str  # empty for "watched, nothing happens"; with a span, for an ambiguous interval
    split: str | None = None
    span_seconds: tuple[float, float] | None = None
    is_tag: bool = True  # false for an ambiguous interval, and where tags are listed apart
    time_seconds: float | None = None  # of a point or a boundary
    annotator: str = ""
    duration_seconds: float | None = None  # the video's
    fps: float | None = None


@dataclass(frozen=True)
class Labels:
    path: Path
    kind: Kind
    rows: Sequence[Label]
    class_order: Sequence[str] = ()  # where the file gives one, as checkpoints follow it

    @property
    def splits(self) -> set[str]:
        return {row.split for row in self.rows if row.split}

    def tags(self) -> dict[str, set[str]]:
        """Every listed video's classes."""
        tags: defaultdict[str, set[str]] = defaultdict(set)
        for row in self.rows:
            if row.is_tag:
                tags[row.video] |= {row.label} - {""}
        return dict(tags)

    def instances(self) -> list[Segment]:
        return [segment for segment in self._spans() if segment.label]

    def ambiguous(self) -> list[Segment]:
        return [segment for segment in self._spans() if not segment.label]

    def points(self) -> list[Segment]:
        timed = (row for row in self.rows if row.label and row.time_seconds is not None)
        return [Segment(r.video, r.label, r.time_seconds or 0, r.time_seconds or 0) for r in timed]

    def durations(self) -> dict[str, float]:
        return {row.video: row.duration_seconds for row in self.rows if row.duration_seconds}

    def boundaries(self, duration_by_video: Mapping[str, float]) -> dict[str, list[list[float]]]:
        """Each annotator's, as written. Spans give their ends, thinned as in Kinetics-GEBD."""
        times: dict[str, dict[str, list[float]]] = {video: {} for video in self.tags()}
        for row in (row for row in self.rows if row.video in times):
            own = times[row.video].setdefault(row.annotator, [])
            own += row.span_seconds or ([] if row.time_seconds is None else [row.time_seconds])
        return {
            video: [
                _thinned(own, duration_by_video.get(video, math.inf))
                if self.kind == "spans"
                else own
                for own in annotators.values()
            ]
            for video, annotators in times.items()
        }

    def _spans(self) -> list[Segment]:
        return [Segment(r.video, r.label, *r.span_seconds) for r in self.rows if r.span_seconds]

    def with_splits(self, new_by_old: Mapping[str | None, str]) -> "Labels":
        return replace(
            self, rows=[replace(r, split=new_by_old.get(r.split, r.split)) for r in self.rows]
        )

    def in_split(self, *splits: str | None) -> "Labels":
        return replace(self, rows=[row for row in self.rows if row.split in splits])

    def of_videos(self, videos: Collection[str]) -> "Labels":
        return replace(self, rows=[row for row in self.rows if row.video in videos])

    def report_beyond(self, end_seconds: Callable[[str], float]) -> None:
        """Name spans that start after their video, as ones written in frames or milliseconds do."""
        ends = {video: end_seconds(video) for video in {row.video for row in self.rows}}
        late = [r for r in self.rows if r.span_seconds and r.span_seconds[0] >= ends[r.video]]
        late += [r for r in self.rows if (r.time_seconds or 0) > ends[r.video] + 1]
        if late:
            what = "the span starts" if late[0].span_seconds else "the time is"
            more = f", as do {len(late) - 1} more" if len(late) > 1 else ""
            say(
                f"{late[0].place}: {what} after the video's end at "
                f"{ends[late[0].video]:.1f} s{more}; times are in seconds"
            )

    def matched(self, videos: Collection[str], *, needed: Collection[str | None]) -> "Labels":
        """With the videos' full names. A name that fits none is an error in the `needed` splits."""
        names = VideoNames(videos)
        rows, absent = [], []
        for row in self.rows:
            if name := names.find(row.video, row.place):
                rows.append(replace(row, video=name))
            elif row.split in needed and row.is_tag:
                raise InputError(
                    f"{row.place}: there is no video {row.video!r}{nearest(row.video, videos)}; "
                    "correct the name or remove the row"
                )
            elif row.is_tag:
                absent.append(row.video)
        if absent:
            count = counted(len(set(absent)), "video")
            say(f"{self.path}: passing over {count} not in the folder, such as {absent[0]}")
        return replace(self, rows=_with_one_split_each(rows))


def _thinned(times: Sequence[float], duration_seconds: float) -> list[float]:
    """A video's own ends are no boundaries, nor is the later of two that lie close."""
    gap, kept = _BOUNDARY_GAP_SECONDS, list[float]()
    for time in sorted(times):
        if gap / 2 <= time <= duration_seconds - gap / 2 and (not kept or time - kept[-1] > gap):
            kept.append(time)
    return kept


def read_labels(path: Path) -> Labels:
    columns, rows = read_table(path)
    # Extra columns are welcome, but a misspelt `split` would put the test videos into training.
    for column in (name for name in columns if name not in _COLUMNS):
        splits = {SPLIT_SPELLINGS.get(row.cells[column].lower()) for row in rows} - {None}
        if re.fullmatch(r"label[ _.]?\d+", column):
            raise InputError(f"{path} has a column {column!r}; give each label a row of its own")
        if "split" not in columns and len(splits) > (0 if column in _SPLIT_COLUMNS else 1):
            raise InputError(f"{path}: column {column!r} looks like a split; name it split")
    others = [name for name in columns if name in _LABEL_COLUMNS or nearest(name, ["label"])]
    if "label" not in columns and (others or not {"start", "time"} & set(columns)):
        raise InputError(f"{path} has no label column; its header should start video,label")
    if ("start" in columns) != ("end" in columns):
        raise InputError(f"{path} needs both a start and an end column, or neither")
    if not rows:
        raise InputError(f"{path} has a header but no labels; add a row for each")
    kind: Kind = "spans" if "start" in columns else "points" if "time" in columns else "tags"
    if kind == "points" and "label" not in columns:
        kind = "boundaries"
    labels = _with_one_split_each([_label(row, kind) for row in rows])
    if "split" in columns and (unsplit := [label for label in labels if label.split is None]):
        raise InputError(f"{unsplit[0].place}: the split is empty; write train, val or test")
    check_spellings(labels)
    _check_one_each(labels)
    return Labels(path, kind, labels)


def _label(row: Row, kind: Kind) -> Label:
    video, label, split = (
        row.text("video"),
        tidy_label(row.text("label")),
        row.text("split").lower(),
    )
    if not video:
        raise row.fault("the video is empty; name it on every row")
    if split and split not in SPLIT_SPELLINGS:
        raise row.fault(f"split is {split!r}; write train, val or test")
    if "label" not in row.cells and (row.text("time") or row.text("start") or row.text("end")):
        label = BOUNDARY if kind == "boundaries" else UNNAMED
    span, time = None, row.seconds("time") if kind in ("points", "boundaries") and label else None
    if kind == "spans" and label:
        span = (row.seconds("start"), row.seconds("end"))
        if span[1] < span[0]:
            raise row.fault("the span ends before it starts")
    return Label(
        row.place,
        video,
        label,
        SPLIT_SPELLINGS.get(split),
        span,
        time_seconds=time,
        annotator=row.text("annotator") if kind == "boundaries" else "",
        duration_seconds=row.seconds("duration")
        if kind == "boundaries" and row.text("duration")
        else None,
    )


def _with_one_split_each(rows: Sequence[Label]) -> list[Label]:
    """A split written on one of a video's rows holds for them all."""
    splits: dict[str, str] = {}
    for row in rows:
        if row.split and splits.setdefault(row.video, row.split) != row.split:
            raise InputError(
                f"{row.place}: {row.video} is in both {splits[row.video]} and {row.split}; keep one"
            )
    return [replace(row, split=splits.get(row.video)) for row in rows]


def check_spellings(rows: Sequence[Label]) -> None:
    """Refuse what would quietly become a class of its own."""
    spellings: dict[str, str] = {}
    for row in rows:
        first = spellings.setdefault(row.label.casefold(), row.label)
        if first != row.label:
            raise InputError(f"{row.place}: {row.label!r} is {first!r} elsewhere; use one spelling")


def _check_one_each(rows: Sequence[Label]) -> None:
    """A comma may belong to a class's name, unless what it sets apart occurs in another label."""
    spellings = {row.label.casefold() for row in rows}
    parts = {
        label: {part.strip() for part in re.split(r"[,|]", label)} - {""} for label in spellings
    }
    uses = Counter(part for own in parts.values() for part in own)
    for row in rows:
        own = parts[row.label.casefold()]
        if ";" in row.label or (len(own) > 1 and any(uses[part] > 1 for part in own)):
            raise InputError(
                f"{row.place}: {row.label!r} looks like several labels; "
                "give each a row, or name the class without that mark"
            )
