"""What predictions are about: their classes, and every video that was looked at."""

import functools
import hashlib
import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from fractions import Fraction
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel

from pipeline.core.errors import InputError
from pipeline.evaluation.results import VideoResult, is_shortlist
from pipeline.storage.files import Record
from pipeline.storage.locations import relative_text
from pipeline.storage.records import Problem, Timings
from pipeline.videos.files import VideoFile, size_of
from pipeline.videos.locating import KnownVideo, absolute_text
from pipeline.videos.names import VideoNames

EXAMPLE_SCORE = 1.0  # with which a search lists its own examples. No candidate reaches it.

Status = Literal["complete", "partial", "failed"]


class PredictedVideo(BaseModel):
    """A video that was looked at, whether or not anything was found in it."""

    status: Status = "complete"
    reason: str = ""  # why it is partial or failed
    source_fps: Fraction | None = None  # the rate that it was timed by, if it states none
    start_seconds: float = 0.0  # of its first row; imported rows may begin after the video does
    duration_seconds: float | None = None  # of as much as could be decoded
    sha256: str | None = None  # of the file or, for imported features, of their values
    size_bytes: int | None = None
    path: str | None = None  # from the record's folder; None for imported features
    group: str | None = None  # as a run's labels or truth name it
    identity: str | None = None  # shared with its copies, if a run has found any
    was_trained_on: bool = False  # as a reviewed video may be, which is then never scored
    unlearnt_classes: list[str] = []  # those of which its fold's model had no example

    def was_retimed(self, timings: Timings, source_fps: Fraction | None = None) -> bool:
        """Tell whether it has another rate by now: the given one, or else the workspace's."""
        if self.source_fps is None:
            return False
        return (source_fps or timings.source_fps(self.sha256)) not in (None, self.source_fps)


class Provenance(Record):
    """The record that is kept beside a file of predictions."""

    classes: list[str]
    videos: dict[str, PredictedVideo]
    # A run's other videos, which it has not predicted.
    trained_on: dict[str, PredictedVideo] = {}  # noqa: RUF012
    are_candidates: bool = False  # whether a search found them, which no labels have checked
    model_sha256: str = ""  # of the run that `predict` applied, and of any class scores
    predictions_sha256: str = ""  # of the text that it describes
    saved_in: str = ""  # the record's first folder, in case it moves and the videos do not

    @classmethod
    def of(
        cls,
        results: Mapping[str, VideoResult],
        classes: Iterable[str],
        sha256_by_name: Mapping[str, str],
        problems: Mapping[str, Problem],
        sources: Sequence[VideoFile],
        timings: Timings | None = None,
    ) -> Self:
        """Describe the videos that have results, and those that failed.

        `classes` are the model's. Where other class scores have labelled the results, theirs count.
        `timings` has the rates of the sources that state none.
        """
        failed = {name for name, problem in problems.items() if problem.state == "failed"}
        source_by_name = {source.name: source for source in sources}
        videos = {}
        for name in sorted(results.keys() | failed):
            video = videos[name] = PredictedVideo(sha256=sha256_by_name.get(name))
            if name in results:
                video.start_seconds = results[name].start_seconds
                video.duration_seconds = results[name].duration_seconds
            if problem := problems.get(name):
                video.status, video.reason = problem.state, problem.reason
            if source := source_by_name.get(name):
                video.sha256 = video.sha256 or source.sha256
                video.path, video.size_bytes = absolute_text(source.path), size_of(source.path)
                if timings and name in results:
                    video.source_fps = timings.source_fps(video.sha256)
        scored = {label for result in results.values() for label in result.class_scores}
        return cls(classes=sorted(scored or classes), videos=videos)

    def for_folder(self, folder: Path, predictions_sha256: str) -> Self:
        """Return a copy of a new record, with paths that start from the folder it is to lie in."""

        @functools.cache  # Thousands of videos may share a few folders.
        def relative_prefix(parent: str) -> str:
            return f"{relative_text(Path(parent), folder)}/".removeprefix("./")

        def relative_path(path: str) -> str:
            parent, name = os.path.split(path)
            return relative_prefix(parent) + name

        videos = {
            name: video.model_copy(update={"path": video.path and relative_path(video.path)})
            for name, video in self.videos.items()
        }
        place = {"saved_in": absolute_text(folder), "predictions_sha256": predictions_sha256}
        return self.model_copy(update={"videos": videos, **place})

    def from_folder(self, folder: Path) -> Self:
        """Return a copy of a record that lies in `folder`, with absolute paths as a new one has."""
        absolute = absolute_text(folder)
        videos = {
            name: video.model_copy(
                update={"path": video.path and os.path.normpath(f"{absolute}/{video.path}")}
            )
            for name, video in self.videos.items()
        }
        return self.model_copy(update={"videos": videos})

    def describes(self, content: bytes) -> bool:
        """Tell whether a file's content is the very predictions that this record was saved with."""
        return self.predictions_sha256 == sha256_of_text(content)

    def check_rates(self, timings: Timings, path: Path) -> None:
        """Raise an InputError if a video has been given another rate since it was predicted.

        Its segments would then lie at other times than its pictures and its decisions.
        """
        for name, video in self.videos.items():
            if video.was_retimed(timings):
                raise InputError(
                    f"{path} has {name} at --source-fps {video.source_fps}, but it has since been "
                    f"given {timings.source_fps(video.sha256)}; repeat the command that wrote this "
                    "file, with the right rate"
                )

    def full_names(self, written: Iterable[str], path: Path) -> dict[str, str | None]:
        """Find the video that each name in a file of predictions means.

        A user may have shortened a name. Raises InputError for one that a CSV leaves ambiguous,
        as its cells are read in one Unicode form, and without the spaces around them.
        """
        names_by_spelling = defaultdict(list)
        for name in self.videos:
            spelling = unicodedata.normalize("NFC", name).strip() if is_shortlist(path) else name
            names_by_spelling[spelling].append(name)
        fits = VideoNames(self.videos).find_all(dict.fromkeys(written, str(path)))
        for spelling in fits.keys() & names_by_spelling.keys():
            fits[spelling], *twins = names_by_spelling[spelling]
            if twins:
                raise InputError(
                    f"{path} cannot tell {fits[spelling]!a} from {twins[0]!a}; "
                    "rename one and predict again, or use the results in JSON"
                )
        return fits

    def known_videos(self, folder: Path) -> dict[str, KnownVideo]:
        """Return what is needed to find the videos' files, for a record that lies in `folder`."""
        return {
            name: KnownVideo.from_record(
                video.sha256, video.size_bytes, video.path, folder, self.saved_in
            )
            for name, video in self.videos.items()
            if video.sha256 and video.path
        }


def sha256_of_text(content: bytes) -> str:
    """Digest text without the byte-order mark and line ends, which a shell or editor may change."""
    lines = content.removeprefix("\ufeff".encode()).splitlines()
    return hashlib.sha256(b"\n".join(lines)).hexdigest()
