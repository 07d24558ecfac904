"""Holds labels against the videos, before any long work."""

from collections.abc import Callable, Collection, Mapping
from pathlib import Path

from extractors.video.errors import VideoError
from pipeline.annotations.labels import Label, Labels
from pipeline.console import counted, named
from pipeline.extraction.collection import Folder
from pipeline.extraction.sources import Source, in_threads
from pipeline.storage.workspace import ImportedSet, Workspace

_SLACK_SECONDS = 1.0
_MOST_REMARKS = 5


def _stated_seconds(source: Source, check: Callable[[], None]) -> float | None:
    from pipeline.decoding.client import probe

    try:
        return probe(source.path, 32, check).stated_seconds
    except VideoError:  # extraction will say why
        return None


def durations_of(
    names: Collection[str], source: Folder | ImportedSet, space: Workspace
) -> dict[str, float]:
    """By the cached features where there are some, and else by the files' headers."""
    paths: Mapping[str, Path] = {}
    if isinstance(source, ImportedSet):
        recipes, known = source.recipes[:1], {n: source.sha256_by_name.get(n) for n in names}
    else:
        recipes = tuple(space.choices.recipe_by_stream.values())[:1]  # type: ignore[assignment]
        paths = {n: p for n, p in (source.path_by_name or {}).items() if n in names and p.is_file()}
        known = {n: space.digests.recall(paths[n]) if n in paths else None for n in names}
    seconds = {
        name: float(space.open(sha256, recipes).times[-1, 1])
        for name, sha256 in known.items()
        if sha256 and recipes and space.has_sound(sha256, recipes)
    }
    unknown = [Source(name, path) for name, path in paths.items() if name not in seconds]
    stated = zip(unknown, in_threads("Looking at", unknown, _stated_seconds), strict=True)
    return seconds | {own.name: length for own, length in stated if length}


def remarks(labels: Labels, source: Folder | ImportedSet, space: Workspace) -> list[str]:
    """Times beyond their video, as those written in frames or milliseconds are."""
    timed = [row for row in labels.rows if row.span_seconds or row.time_seconds]
    ends = durations_of({row.video for row in timed}, source, space)

    def fault(row: Label) -> str | None:
        start, end = row.span_seconds or (0, row.time_seconds or 0)
        if end > ends[row.video] + _SLACK_SECONDS or start >= ends[row.video]:
            verb = "starts" if start >= ends[row.video] else "ends"
            what = f"the span {verb}" if row.span_seconds else "the time is"
            return f"{row.place}: {what} after the video's end at {ends[row.video]:.1f} s"
        return None

    late = [own for row in timed if row.video in ends and (own := fault(row))]
    if len(late) > _MOST_REMARKS:
        late[_MOST_REMARKS:] = [f"So do {len(late) - _MOST_REMARKS} more; times are in seconds"]
    return late


def unlisted(labels: Labels, names: Collection[str]) -> list[str]:
    listed = labels.tags()
    if rest := [name for name in names if name not in listed]:
        return [f"No row for {counted(len(rest), 'video')}, so only predicted: {named(rest)}"]
    return []
