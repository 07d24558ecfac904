"""`pipeline labels`."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path

from pipeline.annotations.check import named, remarks, unlisted
from pipeline.annotations.clicks import Simulation, as_clicks
from pipeline.annotations.formats import read_any
from pipeline.annotations.labels import UNWATCHED, Labels, check_spellings
from pipeline.annotations.names import VideoNames
from pipeline.annotations.options import Reading
from pipeline.annotations.table import as_csv, write_csv
from pipeline.annotations.writing import labels_csv
from pipeline.console import counted, printable, say
from pipeline.errors import InputError, nearest
from pipeline.extraction.collection import Folder
from pipeline.storage.workspace import Workspace

_HEADERS = {
    "tags": ("video", "label"),
    "points": ("video", "label", "time"),
    "spans": ("video", "label", "start", "end"),
}
_MOST_SUGGESTIONS = 20


@dataclass(frozen=True)
class LabelCheck:
    labels: Labels
    faults: list[str]  # names that match no video
    remarks: list[str]

    def counts(self) -> dict[str, Counter[str]]:
        """For each class: its videos, in all and in each split, and its timed labels."""
        counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
        splits = {row.video: row.split for row in self.labels.rows}
        for video, tags in self.labels.tags().items():
            for label in tags or [""]:
                counts[label].update(filter(None, ("videos", splits[video])))
        for row in self.labels.rows:
            if row.label and (row.span_seconds or row.time_seconds is not None):
                counts[row.label][self.labels.kind] += 1
        return dict(sorted(counts.items()))

    def __str__(self) -> str:
        labels, counts = self.labels, self.counts()
        columns = ["videos", *sorted(labels.splits), *[labels.kind] * (labels.kind != "tags")]
        lines = [
            f"{labels.path}: {labels.kind} of {counted(len(labels.tags()), 'video')}",
            "".join(f"{name:>11}" for name in columns) + "  class",
            *(
                "".join(f"{own[name]:>11}" for name in columns)
                + f"  {label or '(nothing happens)'}"
                for label, own in counts.items()
            ),
        ]
        return "\n".join(map(printable, [*lines, *self.faults, *self.remarks]))


def labels(
    labels: Path | str | Sequence[Path | str] | None = None,
    *,
    videos: Path | str | None = None,
    template: str | None = None,
    out: Path | str | None = None,
    clicks: Simulation | None = None,
    seed: int = 0,
    fps: float | str | Fraction | None = None,
    columns: Mapping[str, str] | None = None,
    workspace: Path | str = "workspace",
) -> LabelCheck | Path:
    """Check labels against the videos, and count them; `out` gets them as one clean CSV.

    Of several files, a later one replaces what earlier ones say of a video. With `template`,
    which is tags, points or spans, write a file to fill in, and return its path.
    """
    space, reading = Workspace(workspace), Reading.of(fps, columns)
    source = None
    if videos or space.choices.feature_set or template or not labels:
        source = (space.imported() if videos is None else None) or Folder.choose(space, videos)
    if template is not None:
        assert source is not None
        if template not in _HEADERS:
            raise InputError("--template takes tags, points or spans")
        blanks = [""] * (len(_HEADERS[template]) - 2)
        rows = [_HEADERS[template], *((name, UNWATCHED, *blanks) for name in source.names)]
        return _write(Path(out or source.labels), as_csv(rows))

    given = [labels] if isinstance(labels, Path | str) else labels or []
    paths = [Path(path) for path in given] or [source.labels] if source else map(Path, given)
    files, faults = [read_any(path, reading) for path in paths], []
    if source is not None:
        faults = [fault for own in files for fault in _unmatched(own, source.names)]
        files = [own.matched(source.names, needed=(), quietly=True) for own in files]
    else:
        say("No names are checked without --videos")
    joined = _joined(files)
    if clicks:
        if joined.kind != "spans" or seed < 0:
            raise InputError("--clicks takes spans, and a --seed from 0")
        joined = as_clicks(joined, clicks, seed, afresh=True)
    notes = remarks(joined, source, space) + unlisted(joined, source.names) if source else []
    if out is not None and not faults:
        _write(Path(out), labels_csv(joined))
    return LabelCheck(joined, faults, notes)


def _write(path: Path, text: str) -> Path:
    if path.exists() or path.suffix.lower() != ".csv":
        raise InputError(f"{path} is not written over; give --out a new .csv file")
    write_csv(path, text)
    say(f"Wrote {path}")
    return path


def _unmatched(labels: Labels, videos: Sequence[str]) -> list[str]:
    names, places = VideoNames(videos), {row.video: row.place for row in reversed(labels.rows)}
    absent = [
        (name, place) for name, place in reversed(places.items()) if not names.find(name, place)
    ]
    faults = [
        f"{place}: there is no video {name!r}{nearest(name, videos)}"
        for name, place in absent[:_MOST_SUGGESTIONS]
    ]
    more = len(absent) - _MOST_SUGGESTIONS
    return faults + [f"{more} more names match no video"] * (more > 0)


def _joined(files: Sequence[Labels]) -> Labels:
    """Of the richest kind that all serve. A video keeps its split, and a new one trains."""
    joined, *others = files
    for new in others:
        names = VideoNames(new.tags())  # either file may leave out folders or the extension
        rows = [replace(r, video=names.find(r.video, r.place) or r.video) for r in joined.rows]
        joined, kinds = replace(joined, rows=rows), {joined.kind, new.kind}
        if replaced := sorted(joined.tags().keys() & new.tags().keys()):
            count = counted(len(replaced), "video")
            say(f"{new.path} replaces the labels of {count}: {named(replaced)}")
        if len(kinds) > 1 and "boundaries" in kinds:
            raise InputError(f"{joined.path} holds {joined.kind} and {new.path} {new.kind}")
        splits = {row.video: row.split for row in (*joined.rows, *new.rows) if row.split}
        rows = [*joined.of_videos(joined.tags().keys() - new.tags().keys()).rows, *new.rows]
        rows = [replace(r, split=splits.get(r.video, "train" if splits else None)) for r in rows]
        kind = "tags" if "tags" in kinds else "spans" if "spans" in kinds else joined.kind
        if kind == "tags":
            rows = [
                replace(row, span_seconds=None, time_seconds=None) for row in rows if row.is_tag
            ]
        check_spellings(rows)
        joined = replace(joined, kind=kind, rows=rows)
    return joined
