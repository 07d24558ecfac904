"""`pipeline export`."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from fractions import Fraction
from pathlib import Path

from pipeline.annotations.check import durations_of
from pipeline.annotations.options import Reading
from pipeline.annotations.table import write_csv
from pipeline.errors import InputError, look_up
from pipeline.exporting import folders, tables
from pipeline.exporting.features import export_features
from pipeline.exporting.results import Results
from pipeline.exporting.sources import load_results, load_spans
from pipeline.extraction.collection import Folder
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
    encoding: str | None = None,
    overwrite: bool = False,
    workspace: Path | str = "workspace",
) -> Export:
    """Write a run's short list (by default the latest's), predictions or labels in another layout.

    `actionformer` and `opentad` write the workspace's features, and take labels as their source.
    """
    default = look_up(format, FORMATS, "format")
    path, space, reading = (
        Path(out or default),
        Workspace(workspace),
        Reading.of(fps, columns, encoding),
    )
    _check_out(path, default, source, overwrite)
    if format in ("actionformer", "opentad"):
        export_features(space, features, load_spans(source, features, reading, space), path)
        return Export(path)

    results = load_results(source, videos, reading, space)
    match format:
        case "csv":
            write_csv(path, tables.segments_csv(results))
        case "summary":
            write_csv(path, tables.summary_csv(_with_durations(results, space)))
        case "vtt":
            folders.write_webvtt(results, path)
        case "elan":
            folders.write_elan(results, path)
        case "label-studio":
            folders.write_label_studio(results, reading.fps, path)
        case "fiftyone":
            folders.write_fiftyone(results, path)
        case "clips":
            from pipeline.exporting.clips import export_clips

            return Export(path, export_clips(results, path))
    return Export(path)


def _check_out(path: Path, default: str, source: Path | str | None, overwrite: bool) -> None:
    if path.exists() and not overwrite and (path.is_file() or any(path.iterdir())):
        raise InputError(f"{path} is there already; give another --out, or --overwrite")
    if source and path.exists() and Path(source).exists() and path.samefile(source):
        raise InputError(f"{path} is the source; give another --out")
    if default.endswith(".csv") and path.suffix.lower() != ".csv":
        raise InputError("this format is CSV; end --out in .csv")


def _with_durations(results: Results, space: Workspace) -> Results:
    unknown = results.paths.keys() - results.durations.keys()
    probed = durations_of(unknown, Folder(space, Path(), dict(results.paths)), space)
    return replace(results, durations=probed | dict(results.durations))
