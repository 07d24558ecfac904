"""Finds the video that each example is in, checks its times, and opens its features."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path

from pipeline.core.errors import InputError, nearest
from pipeline.extraction.batch import Batch
from pipeline.extraction.collection import FeatureCollection
from pipeline.search.arguments import Request, WrittenExample, check_spellings, parse_label
from pipeline.search.query import Example
from pipeline.storage.features import StoredFeatures
from pipeline.storage.locations import real_path
from pipeline.storage.records import ImportedSet
from pipeline.videos.finding import is_one_video
from pipeline.videos.folder import VideoFolder
from pipeline.videos.names import VideoNames

_UNNAMED_LABEL = "example"
_SLACK_SECONDS = 0.5  # beyond either end of the rows, since a player rounds its times


@dataclass(frozen=True)
class LocatedExample:
    """An example whose video has been found.

    Attributes:
        written: The example as it was given, with its times.
        label: The label of its query.
        video: The video's name in the collection or, for one outside it, its path.
        is_outside: Whether the video is outside the collection, and so is not searched.
    """

    written: WrittenExample
    label: str
    video: str
    is_outside: bool = False

    def check_in(self, batch: Batch) -> None:
        """Refuse, ahead of a batch's work, what its survey already shows to be unusable."""
        source = next(source for source in batch.sources if source.name == self.video)
        workspace, recipes = batch.workspace, batch.plan.recipes
        if source.sha256 and workspace.has(source.sha256, recipes):
            self._check_end(workspace.open(source.sha256, recipes).times[-1, 1])
        elif reason := source.unreadable or batch.probe_errors.get(self.video):
            raise self.failure(str(reason))
        elif (probe := batch.probes.get(self.video)) and probe.stated_seconds:
            self._check_end(probe.stated_seconds)

    def with_features(self, features: StoredFeatures) -> Example:
        """Return the example as the scoring takes it, unless it lies beyond its video's rows."""
        first_seconds, duration_seconds = float(features.times[0, 0]), float(features.times[-1, 1])
        self._check_start(first_seconds)
        self._check_end(duration_seconds)
        start_seconds = max(self.written.start_seconds, first_seconds)
        end_seconds = min(self.written.end_seconds, duration_seconds)
        return Example(self.video, features, start_seconds, end_seconds)

    def _check_start(self, first_seconds: float) -> None:
        written = self.written
        ends_early = written.end_seconds <= first_seconds
        if ends_early or written.start_seconds < first_seconds - _SLACK_SECONDS:
            raise InputError(
                f"{written.option}: it {'ends' if ends_early else 'starts'} before the video's "
                f"first row at {first_seconds:.1f} s; count the times from the video's start, or "
                "choose a later example"
            )

    def _check_end(self, duration_seconds: float) -> None:
        written = self.written
        starts_late = written.start_seconds >= duration_seconds
        if starts_late or written.end_seconds > duration_seconds + _SLACK_SECONDS:
            raise InputError(
                f"{written.option}: it {'starts' if starts_late else 'ends'} after the video's "
                f"end at {duration_seconds:.1f} s; count the times from the video's start"
            )

    def failure(self, reason: str) -> InputError:
        """Return the error which says that the example's video has failed for this reason."""
        return InputError(f"{self.written.option}: the video cannot be used: {reason}")


def locate_examples(request: Request, source: VideoFolder | ImportedSet) -> list[LocatedExample]:
    """Find each example's video, and label it. An example that is repeated counts once.

    Examples without a name join the query if there is just one, and otherwise form their own.

    Raises:
        InputError: A video is unknown or ambiguous, or two names differ only in case or spaces.
    """
    finder = _VideoFinder(source)
    located = [finder.locate(example) for example in request.examples]
    labels = [label for label, _ in request.texts] + [each.label for each in located if each.label]
    default_label = labels[0] if len(set(labels)) == 1 else _UNNAMED_LABEL
    distinct = {}
    for example in located:
        label, written = example.label or default_label, example.written
        key = label, example.video, written.start_seconds, written.end_seconds
        distinct[key] = replace(example, label=label)
    check_spellings([*labels, *(example.label for example in distinct.values())])
    return list(distinct.values())


def open_examples(
    examples: Iterable[LocatedExample], collection: FeatureCollection
) -> dict[LocatedExample, Example]:
    """Open the features of examples in a collection, once for each video.

    Raises:
        InputError: An example's video has failed, or has no rows for the example's time.
    """
    open_video, opened = cache(collection.open), {}
    for example in examples:
        if example.video not in collection.sha256_by_name:
            problem = collection.problems.get(example.video)
            raise example.failure(problem.reason if problem else "it has no features")
        opened[example] = example.with_features(open_video(example.video))
    return opened


def outside_paths(examples: Sequence[LocatedExample]) -> dict[str, Path]:
    """Return the files of the examples that are outside the collection, by their names."""
    return {example.video: Path(example.video) for example in examples if example.is_outside}


def _is_video_path(path: str) -> bool:
    # Unlike Path's methods, these accept a name that is too long for a file.
    return os.path.isfile(path) or (os.path.isdir(path) and is_one_video(Path(path)))  # noqa: PTH112, PTH113


class _VideoFinder:
    """Finds the video that is meant by a name, or by a path from the current folder."""

    def __init__(self, source: VideoFolder | ImportedSet) -> None:
        self._source, self._names = source, set(source.names)

    @cached_property
    def _video_names(self) -> VideoNames:
        return VideoNames(self._names)

    def locate(self, example: WrittenExample) -> LocatedExample:
        """Find an example's video. Its label is empty if it has no name."""
        label, written, option = example.label or "", example.video, example.option
        found = self._find(written, option)
        if not found and not label and "=" in written:
            name, _, written = written.partition("=")
            label, found = parse_label(name, option), self._find(written, option)
        # This drops leading folders, and so comes last: it would take NAME=clips for one.
        if not found and (video := self._video_names.find_all({written: option})[written]):
            found = video, False
        if not found:
            raise self._unknown(written, option)
        return LocatedExample(example, label, *found)

    def _find(self, written: str, option: str) -> tuple[str, bool] | None:
        """Return a video's name, and whether it is outside the collection."""
        if written in self._names:
            return written, False
        # The shell leaves a tilde after NAME= as it is. Path.expanduser raises for "~a.mp4".
        path = os.path.expanduser(written)  # noqa: PTH111
        # An existing file is never taken for another video that merely has its name.
        if isinstance(self._source, VideoFolder) and _is_video_path(path):
            name = _name_of_file(Path(path), self._source.path_by_name or {})
            return (name, False) if name else (path, True)
        name = self._video_names.find(written, option)
        return (name, False) if name else None

    def _unknown(self, written: str, option: str) -> InputError:
        guess = nearest(written, self._names)
        if isinstance(self._source, ImportedSet):
            return InputError(
                f"{option}: the imported set {self._source.name} has no video {written!r}{guess}; "
                "name one of its videos, or import this one's features too"
            )
        return InputError(
            f"{option}: there is no video {written!r} in {self._source.path}{guess}; "
            "write its name below that folder, or the path of its file"
        )


def _name_of_file(path: Path, path_by_name: Mapping[str, Path]) -> str | None:
    """Return the name under which a folder lists this very file, if it does."""
    namesakes = (name for name, listed in path_by_name.items() if listed.name == path.name)
    place = real_path(path)
    return next((name for name in namesakes if real_path(path_by_name[name]) == place), None)
