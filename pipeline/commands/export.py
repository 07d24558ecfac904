"""`pipeline export`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path

from pipeline.annotations.check import durations_of, named
from pipeline.annotations.formats import read_any
from pipeline.annotations.names import VideoNames
from pipeline.annotations.options import Reading
from pipeline.annotations.table import read_table, read_text, write_csv
from pipeline.console import counted, say
from pipeline.errors import InputError, look_up
from pipeline.exporting import documents
from pipeline.exporting.features import export_features
from pipeline.exporting.results import Results, stems
from pipeline.extraction.collection import Folder
from pipeline.extraction.sources import default_labels, require_videos, videos_in
from pipeline.scoring.detection import Segment
from pipeline.scoring.results import read_results
from pipeline.storage.files import write_text
from pipeline.storage.runs import RunFolder, find_run
from pipeline.storage.workspace import Problem, Workspace

# Each with what it writes by default.
FORMATS = {
    "csv": "segments.csv",
    "summary": "summary.csv",
    "vtt": "subtitles",
    "elan": "elan",
    "label-studio": "label-studio",
    "fiftyone": "fiftyone",
    "clips": "cut-clips",
    "actionformer": "actionformer",
    "opentad": "opentad",
}


@dataclass(frozen=True)
class Export:
    path: Path
    problems: dict[str, Problem] = field(default_factory=dict)


def export(
    format: str,  # noqa: A002
    source: Path | str | None = None,
    *,
    out: Path | str | None = None,
    videos: Path | str | None = None,
    features: str | None = None,
    fps: float | str | Fraction | None = None,
    columns: Mapping[str, str] | None = None,
    overwrite: bool = False,
    workspace: Path | str = "workspace",
) -> Export:
    """Write a run's short list (by default the latest's), predictions or labels in another layout.

    `actionformer` and `opentad` write the workspace's features, and take labels as their source.
    """
    path = Path(out or FORMATS.get(format, ""))
    space, reading = Workspace(workspace), Reading.of(fps, columns)
    look_up(format, FORMATS, "format")
    if path.exists() and not overwrite and (path.is_file() or any(path.iterdir())):
        raise InputError(f"{path} is there already; give another --out, or --overwrite")
    if source and path.exists() and Path(source).exists() and path.samefile(source):
        raise InputError(f"{path} is the source; give another --out")
    if format in ("csv", "summary") and path.suffix.lower() != ".csv":
        raise InputError(f"{format} writes CSV; end --out in .csv")
    if format in ("actionformer", "opentad"):
        imported, folder = space.imported(features), space.choices.videos_folder
        default = imported.labels if imported else default_labels(folder or space.path)
        given = Path(source) if source else default if default.exists() else None
        labels = (
            read_any(given, reading).matched(space.videos(features), needed=()) if given else None
        )
        if labels and labels.kind != "spans":
            if source:
                raise InputError(f"{source} holds {labels.kind}, and {format} learns from spans")
            say(f"{given} holds no spans, so the features go without annotations")
            labels = None
        export_features(space, features, labels, path)
        return Export(path)

    results = _results(source, videos, reading, space)
    names = stems(results.segments)
    if format in ("csv", "summary"):
        write_csv(path, (documents.table if format == "csv" else documents.summary)(results))
    elif format == "vtt":
        for video, own in results.segments.items():
            write_text(path / f"{names[video]}.vtt", documents.webvtt(own, results.scored))
    elif format == "elan":
        for video, own in results.segments.items():
            text = documents.elan(video, results.paths.get(video), own)
            write_text(path / f"{names[video]}.eaf", text)
    elif format == "label-studio":
        if (rate := reading.fps) is None:
            raise InputError("Label Studio counts frames; give --fps, the project's frameRate")
        write_text(path / "tasks.json", documents.label_studio_tasks(results, rate))
        write_text(path / "interface.xml", documents.label_studio_interface(results, rate))
    elif format == "fiftyone":
        for video, target in [(video, results.path(video)) for video in names]:
            link = path / "data" / f"{names[video]}{target.suffix}"
            link.parent.mkdir(parents=True, exist_ok=True)
            if link.is_symlink():
                link.unlink()
            link.symlink_to(target.absolute())
        write_text(path / "labels.json", documents.fiftyone_labels(results, names))
    else:
        from pipeline.exporting.clips import export_clips

        return Export(path, export_clips(results, path))
    return Export(path)


def _results(
    source: Path | str | None, videos: Path | str | None, reading: Reading, space: Workspace
) -> Results:
    durations: dict[str, float] = {}
    path = Path(source or "")
    is_run = any(RunFolder(own).checkpoint.exists() for own in (space.runs_folder / path, path))
    if not (is_run or path.exists()) and path.suffix.lower() in (".csv", ".json", ".xlsx", ".eaf"):
        raise InputError(f"there is no file {path}")
    if source is None or is_run or not path.exists():
        files, scored = find_run(source, space.runs_folder), True
        every, listed = read_results(files.results), read_results(files.predictions)
        segments = {video: listed[video].ranked if video in listed else [] for video in every}
        durations = {v: own.duration_seconds for v, own in every.items() if own.duration_seconds}
    elif scored := _holds_predictions(path, reading):
        segments = {video: own.ranked for video, own in read_results(path).items()}
    else:
        labels = read_any(path, reading)
        if labels.kind == "tags":
            raise InputError(f"{path} holds tags, which have no times; give a run, or spans")
        segments = {video: [] for video in labels.tags()}
        for segment in labels.timed():
            segments.setdefault(segment.video, []).append(segment)

    folder = space.choices.videos_folder
    at_hand = (
        require_videos(Path(videos))
        if videos
        else videos_in(folder)
        if folder and folder.exists()
        else {}
    )
    names = VideoNames(at_hand)
    ordered: dict[str, list[Segment]] = {}
    for written, own in segments.items():  # a video may be named in more ways than one
        video = names.find(written, str(source)) or written
        both = [*ordered.get(video, ()), *(segment._replace(video=video) for segment in own)]
        ordered[video] = sorted(both, key=lambda segment: segment[2:4])
    paths = {video: at_hand[video] for video in ordered if video in at_hand}
    if videos and (absent := ordered.keys() - paths.keys()):
        say(f"{videos} lacks {counted(len(absent), 'video')}: {named(sorted(absent))}")
    unknown = paths.keys() - durations.keys()
    durations |= durations_of(unknown, Folder(space, Path(), paths), space)
    return Results(ordered, scored, durations, paths)


def _holds_predictions(path: Path, reading: Reading) -> bool:
    if path.suffix.lower() == ".json":
        return path.is_file() and '"results"' in read_text(path)
    try:
        return not reading.columns and "score" in read_table(path)[0]
    except InputError:  # then it is labels of some other layout, or their reader says what is wrong
        return False
