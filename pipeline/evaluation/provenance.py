"""What predictions are about: their classes, and every video that was looked at.

This record lies beside the predictions, as `found.csv.about`. The workspace keeps a copy under the
digest of their text, which serves a file that was renamed, copied alone, or made with `>`.

A new record waits under a hidden name until its predictions are in place. So whenever the writer
is killed, one of the two records describes the predictions that are there.
"""

import functools
import hashlib
import logging
import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel

from pipeline.core.errors import InputError
from pipeline.evaluation.results import VideoResult, is_shortlist, predictions_csv, results_json
from pipeline.storage.files import Record, replacing, write_text
from pipeline.storage.locations import relative_text
from pipeline.storage.outputs import Outputs, kept_path
from pipeline.storage.records import Problem, Timings
from pipeline.storage.runs import RunFolder
from pipeline.storage.workspace import Workspace
from pipeline.videos.files import VideoFile, size_of
from pipeline.videos.locating import KnownVideo, absolute_text
from pipeline.videos.names import VideoNames

logger = logging.getLogger(__name__)

EXAMPLE_SCORE = 1.0  # with which a search lists its own examples. No candidate reaches it.
_SAVING_SECONDS = 60  # at most, between writing predictions and the copy of their record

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
        return self.predictions_sha256 == _text_sha256(content)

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


@dataclass(frozen=True)
class StoredProvenance:
    """A record as it was read, with the folder from which its paths start."""

    record: Provenance
    folder: Path


def save_predictions(path: Path, results: Mapping[str, VideoResult], provenance: Provenance) -> str:
    """Write the short list as CSV, or every ranked segment as JSON, and return the text.

    A different file there that we did not write, or that was edited since, is kept beside it.
    """
    text = predictions_csv(results) if is_shortlist(path) else results_json(results)
    save_with_record(path, text, provenance)
    return text


def save_with_record(path: Path, text: str, provenance: Provenance | None) -> None:
    """Write a file with its record, if it has one. An earlier file's record goes with that file."""
    outputs, record_path, waiting = Outputs(path.parent), _record_path(path), _waiting_path(path)
    if path.is_file() and _current_record_path(path, path.read_bytes()) == waiting:
        outputs.move_in(waiting, record_path)  # as a writer that was killed was about to
    if outputs.would_lose(path, hashlib.sha256(text.encode()).hexdigest()):
        kept = outputs.set_aside(path)
        with suppress(FileNotFoundError):
            record_path.rename(_record_path(kept))
    if provenance is None:
        with outputs.writing(path) as file:
            file.write(text.encode())
            waiting.unlink(missing_ok=True)
            outputs.remove(record_path)  # so that a crash cannot pair it with the new text
        return
    provenance.for_folder(path.parent, _text_sha256(text.encode())).save(waiting)
    outputs.write_text(path, text)
    outputs.move_in(waiting, record_path)


def keep_copy(path: Path, content: bytes, provenance: Provenance | None) -> Path:
    """Save predictions that are about to be replaced under a free name, and return that name.

    The copy is the user's: it is not on record as ours, so nothing ever replaces it.
    """
    kept = kept_path(path)
    if provenance:
        provenance.for_folder(path.parent, provenance.predictions_sha256).save(_record_path(kept))
    with replacing(kept) as file:
        file.write(content)
    return kept


def last_record(path: Path, content: bytes, workspace: Workspace) -> Provenance | None:
    """Return the record that was last saved with a file, with absolute paths. Either may be edited.

    If that is lost, a copy in the workspace serves where it can be no other file's.
    """
    record_path = _current_record_path(path, content)
    if not record_path.is_file():
        copies = _copies(_text_sha256(content), workspace)
        if len(copies) != 1 or not _has_rows(path, content):
            return None
        record_path = copies[0]
    return Provenance.load(record_path).from_folder(record_path.parent)


def is_unedited_prediction(path: Path) -> bool:
    """Tell, without parsing its rows, whether a file is just as `predict` has written it."""
    with suppress(OSError, InputError):
        record = Provenance.parse(_record_path(path).read_bytes(), path)
        return bool(record.model_sha256) and record.describes(path.read_bytes())
    return False


def complete_saving(path: Path, provenance: Provenance) -> None:
    """Put the record of unedited predictions beside them, and put both on record as ours.

    That is still to do if their writer was killed, or if they were copied from another folder.
    """
    outputs, record_path, waiting = Outputs(path.parent), _record_path(path), _waiting_path(path)
    for file in (path, record_path):
        if outputs.state(file) == "unknown":
            outputs.announce(file, file)
    if waiting.exists() or not record_path.exists():
        provenance.for_folder(path.parent, provenance.predictions_sha256).save(waiting)
        outputs.move_in(waiting, record_path)


def remember_predictions(text: str, provenance: Provenance, workspace: Workspace) -> None:
    """Keep a copy of the record in the workspace, unless that is read-only."""
    with suppress(OSError):
        write_text(*_workspace_copy(provenance, _text_sha256(text.encode()), workspace))


def forget_predictions(provenance: Provenance, workspace: Workspace) -> None:
    """Remove the workspace's copy of a record, as `last_record` gave it, that is superseded."""
    path, _ = _workspace_copy(provenance, provenance.predictions_sha256, workspace)
    with suppress(OSError):
        path.unlink()


def _workspace_copy(
    provenance: Provenance, text_sha256: str, workspace: Workspace
) -> tuple[Path, str]:
    """Return the path and the text of the workspace's copy of a record."""
    folder = _copies_folder(workspace)
    record = provenance.for_folder(folder, text_sha256).model_dump_json()
    name = f"{text_sha256[:32]}-{hashlib.sha256(record.encode()).hexdigest()[:8]}.json"
    return folder / name, record


def find_provenance(
    path: Path, results: Mapping[str, VideoResult], workspace: Workspace | None = None
) -> StoredProvenance | None:
    """Return the record of the predictions that were read from a file, if there is one.

    The record beside an edited file still counts, unless the file has none of its videos.
    """
    content = path.read_bytes()
    text_sha256, beside = _text_sha256(content), None
    if (record_path := _current_record_path(path, content)).is_file():
        record = Provenance.parse(record_path.read_bytes(), record_path)
        beside = StoredProvenance(record, path.parent)
        if record.predictions_sha256 == text_sha256:
            return beside
    if workspace and (copy := _find_copy(path, text_sha256, workspace)):
        return copy
    if beside is None:
        return None
    if results and not any(beside.record.full_names(results, path).values()):
        return None
    logger.info(
        f"{path} has been edited; its rows count as they are, and a video without any has none"
    )
    return beside


def check_rates_of_run(run: RunFolder, workspace: Workspace) -> None:
    """Do as `Provenance.check_rates` for the videos that a run has predicted."""
    if run.predictions.exists() and (stored := find_provenance(run.predictions, {})):
        stored.record.check_rates(workspace.timings, run.predictions)


def warn_of_candidates(labels: Path, workspace: Workspace | None = None) -> None:
    """Warn if a file that is taken for labels is a search's output that nobody has changed."""
    if not labels.is_file():
        return
    text_sha256 = _text_sha256(labels.read_bytes())
    for path in (_record_path(labels), *(_copies(text_sha256, workspace) if workspace else ())):
        with suppress(OSError, InputError):  # Labels need no record, and so no sound one.
            record = Provenance.parse(path.read_bytes(), path)
            if record.are_candidates and record.predictions_sha256 == text_sha256:
                logger.warning(
                    f"{labels} holds unreviewed candidates from `pipeline find`, which are taken "
                    "for true and complete; check them with `pipeline review`"
                )
                return


def _find_copy(path: Path, text_sha256: str, workspace: Workspace) -> StoredProvenance | None:
    """Find the workspace's copy of a record, or what several with the same rows share."""
    copies, written = _copies(text_sha256, workspace), path.stat().st_mtime
    of_its_time = [copy for copy in copies if abs(copy.stat().st_mtime - written) < _SAVING_SECONDS]
    copies = of_its_time or (copies if _has_rows(path, path.read_bytes()) else [])
    if not copies:
        return None
    record, *others = (Provenance.parse(copy.read_bytes(), copy) for copy in copies)
    shared = {
        name: video
        for name, video in record.videos.items()
        if all(_is_same(video, other.videos.get(name)) for other in others)
    }
    if any(len(other.videos) > len(shared) for other in (record, *others)):
        logger.warning(
            f"Predictions on different videos had the very rows of {path}, so it may be about "
            "more videos than it names; predict again with --out"
        )
    classes = record.classes
    for other in others:
        classes = [label for label in classes if label in other.classes]
    are_candidates = any(other.are_candidates for other in (record, *others))
    update = {"videos": shared, "classes": classes, "are_candidates": are_candidates}
    return StoredProvenance(record.model_copy(update=update), _copies_folder(workspace))


def _has_rows(path: Path, content: bytes) -> bool:
    """Tell whether a file's text is evidence of its videos. All tables without rows are alike."""
    return not is_shortlist(path) or len(content.splitlines()) > 1


def _copies(text_sha256: str, workspace: Workspace) -> list[Path]:
    """List the workspace's records of the predictions that had this text."""
    return sorted(_copies_folder(workspace).glob(f"{text_sha256[:32]}-*.json"))


def _is_same(video: PredictedVideo, other: PredictedVideo | None) -> bool:
    return other is not None and (other.sha256, other.status) == (video.sha256, video.status)


def _record_path(predictions: Path) -> Path:
    return predictions.with_name(f"{predictions.name}.about")


def _waiting_path(predictions: Path) -> Path:
    return predictions.with_name(f".{predictions.name}.next")


def _current_record_path(predictions: Path, content: bytes) -> Path:
    """Return where the record of a file with this content is, if it has one."""
    waiting = _waiting_path(predictions)
    with suppress(FileNotFoundError):
        if Provenance.parse(waiting.read_bytes(), waiting).describes(content):
            return waiting
    return _record_path(predictions)


def _copies_folder(workspace: Workspace) -> Path:
    return workspace.path / "predictions"


def _text_sha256(content: bytes) -> str:
    """Digest text without the byte-order mark and line ends, which a shell or editor may change."""
    lines = content.removeprefix("\ufeff".encode()).splitlines()
    return hashlib.sha256(b"\n".join(lines)).hexdigest()
