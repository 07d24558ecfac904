"""Finds what to export: a run's short list, predictions or labels, and the videos behind them."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from pipeline.annotations.formats import read_any
from pipeline.annotations.labels import Labels
from pipeline.annotations.names import VideoNames
from pipeline.annotations.options import Reading
from pipeline.annotations.table import read_table, read_text
from pipeline.console import counted, named, say
from pipeline.errors import InputError
from pipeline.exporting.results import Results
from pipeline.extraction.sources import default_labels, require_videos, videos_in
from pipeline.scoring.detection import Segment
from pipeline.scoring.results import read_results
from pipeline.storage.runs import RunFolder, find_run
from pipeline.storage.workspace import Workspace

_FILE_SUFFIXES = (".csv", ".tsv", ".xlsx", ".json", ".eaf")


def load_results(
    source: Path | str | None, videos: Path | str | None, reading: Reading, space: Workspace
) -> Results:
    path = Path(source or "")
    is_run = any(RunFolder(own).checkpoint.exists() for own in (space.runs_folder / path, path))
    if source is None or is_run or not (path.exists() or path.suffix.lower() in _FILE_SUFFIXES):
        results = _of_run(find_run(source, space.runs_folder))
    elif _holds_predictions(path, reading):
        results = Results({v: own.ranked for v, own in read_results(path).items()}, scored=True)
    else:
        results = _of_labels(read_any(path, reading))

    at_hand: Mapping[str, Path] = {}
    if videos:
        at_hand = require_videos(Path(videos))
    elif (folder := space.choices.videos_folder) and folder.exists():
        at_hand = videos_in(folder)
    results = _with_files(results, at_hand, str(source))
    if videos and (absent := sorted(results.segments.keys() - results.paths.keys())):
        say(f"{videos} lacks {counted(len(absent), 'video')}: {named(absent)}")
    return results


def load_spans(
    source: Path | str | None, features: str | None, reading: Reading, space: Workspace
) -> Labels | None:
    """Those for exported features: by default the workspace's labels, if they are spans."""
    if source:
        path = Path(source)
    elif imported := space.imported(features):
        path = imported.labels
    else:
        path = default_labels(space.choices.videos_folder or space.path)
    if not (source or path.exists()):
        return None
    labels = read_any(path, reading)
    if labels.kind == "spans":
        return labels.matched(space.videos(features), needed=())
    if source:
        raise InputError(f"{source} holds {labels.kind}; those tools learn from spans")
    say(f"{path} holds no spans, so the features go without annotations")
    return None


def _of_run(files: RunFolder) -> Results:
    every, listed = read_results(files.results), read_results(files.predictions)
    return Results(
        {video: listed[video].ranked if video in listed else [] for video in every},
        scored=True,
        sought={label for own in every.values() for label in own.class_scores},
        durations={v: own.duration_seconds for v, own in every.items() if own.duration_seconds},
    )


def _of_labels(labels: Labels) -> Results:
    if labels.kind == "tags":
        raise InputError(f"{labels.path} holds tags, which have no times; give a run, or spans")
    segments: dict[str, list[Segment]] = {video: [] for video in labels.tags()}
    for segment in labels.timed():
        segments.setdefault(segment.video, []).append(segment)
    return Results(segments, scored=False)


def _holds_predictions(path: Path, reading: Reading) -> bool:
    if path.suffix.lower() == ".json":
        return path.is_file() and '"results"' in read_text(path)
    try:
        return not reading.columns and "score" in read_table(path)[0]
    except InputError:  # then it is labels of some other layout, or their reader says what is wrong
        return False


def _with_files(results: Results, at_hand: Mapping[str, Path], place: str) -> Results:
    """Under the files' own names, of which a source may have written several forms."""
    names, segments = VideoNames(at_hand), dict[str, list[Segment]]()
    for written, own in results.segments.items():
        video = names.find(written, place) or written
        both = [*segments.get(video, ()), *(segment._replace(video=video) for segment in own)]
        segments[video] = sorted(both, key=lambda s: (s.start_seconds, s.end_seconds))
    paths = {video: at_hand[video] for video in segments if video in at_hand}
    return replace(results, segments=segments, paths=paths)
