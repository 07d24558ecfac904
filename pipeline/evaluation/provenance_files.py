"""Saves predictions with the record of what they are about, and finds that record again.

The record lies beside the predictions, as `found.csv.about`. The workspace keeps a copy under the
digest of their text, which serves a file that was renamed, copied alone, or made with `>`.

A new record waits under a hidden name until its predictions are in place. So whenever the writer
is killed, one of the two records describes the predictions that are there.
"""

import hashlib
import logging
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pipeline.core.errors import InputError
from pipeline.evaluation.provenance import PredictedVideo, Provenance, sha256_of_text
from pipeline.evaluation.results import VideoResult, is_shortlist, predictions_csv, results_json
from pipeline.storage.files import replacing, write_text
from pipeline.storage.outputs import Outputs, kept_path
from pipeline.storage.runs import RunFolder
from pipeline.storage.workspace import Workspace

logger = logging.getLogger(__name__)

_SAVING_SECONDS = 60  # at most, between writing predictions and the copy of their record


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
    provenance.for_folder(path.parent, sha256_of_text(text.encode())).save(waiting)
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
        copies = _copies(sha256_of_text(content), workspace)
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
        write_text(*_workspace_copy(provenance, sha256_of_text(text.encode()), workspace))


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
    text_sha256, beside = sha256_of_text(content), None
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
    text_sha256 = sha256_of_text(labels.read_bytes())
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
