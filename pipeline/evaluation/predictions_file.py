"""A file of predictions that grows from one command to the next, and never loses a video's rows.

The file and its record are all the state that there is. They are read back exactly, joined with
the new results, and written whole, so they equal those of one prediction of all their videos.
"""

import csv
import hashlib
import io
import logging
import os
from collections.abc import Mapping
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from pipeline.annotations.table import as_csv
from pipeline.core.errors import InputError
from pipeline.core.segments import Segment
from pipeline.core.wording import counted, named
from pipeline.evaluation.provenance import PredictedVideo, Provenance
from pipeline.evaluation.provenance_files import (
    complete_saving,
    forget_predictions,
    keep_copy,
    last_record,
    remember_predictions,
    save_predictions,
)
from pipeline.evaluation.results import VideoResult, is_shortlist, read_results
from pipeline.storage.claims import Claims
from pipeline.storage.files import abandoned
from pipeline.storage.outputs import Outputs
from pipeline.storage.workspace import Workspace

logger = logging.getLogger(__name__)


def turn_to_write(path: Path) -> AbstractContextManager[None]:
    """Keep other commands from a file of predictions and its record, for the length of a block."""
    name = f".untrimmed-{hashlib.sha256(os.fsencode(path.name)).hexdigest()[:16]}"
    return Claims(path.parent).awaiting(name, str(path), quietly=True)


@dataclass(frozen=True)
class PredictionsFile:
    """A file of predictions as it was read. It need not exist. Use it in a `turn_to_write`.

    Attributes:
        path: Where it is.
        workspace: Keeps a copy of its record.
        content: Its bytes, which are empty if there is no file.
        record: What it is about, with absolute paths, if that is on record.
    """

    path: Path
    workspace: Workspace
    content: bytes = field(repr=False)
    record: Provenance | None

    @classmethod
    def read(cls, path: Path, workspace: Workspace) -> "PredictionsFile":
        """Read a file and its record, without parsing its rows."""
        content = path.read_bytes() if path.exists() else b""
        record = last_record(path, content, workspace) if content else None
        return cls(path, workspace, content, record)

    @property
    def recorded_videos(self) -> dict[str, PredictedVideo]:
        """The videos on its record, whichever model predicted them."""
        return self.record.videos if self.record else {}

    @property
    def is_as_recorded(self) -> bool:
        """Whether it has a record, and has not been edited since that was written."""
        return self.record is not None and self.record.describes(self.content)

    def is_from(self, model_sha256: str) -> bool:
        """Tell whether its rows are just as this model gave them, so that more may be added."""
        is_same_model = self.record is not None and self.record.model_sha256 == model_sha256
        return is_same_model and self.is_as_recorded

    def add(
        self, results: Mapping[str, VideoResult], added: Provenance, paths: Mapping[str, str]
    ) -> None:
        """Add videos to the file, or start it afresh if it is not from their model.

        Args:
            results: What was found in the added videos, by name.
            added: Their record, which also lists those that failed.
            paths: The absolute path of every video that is in the folder now, by name.

        Raises:
            InputError: The file has another video of one of these names, which is still there.
        """
        for scratch in abandoned(self.path.parent.glob(".*.tmp")):  # of commands that were killed
            with suppress(OSError):
                scratch.unlink()
        record = self.record if self.is_from(added.model_sha256) else None
        if record:
            complete_saving(self.path, record)
            self._refuse_namesakes(added.videos)
        earlier = record.videos if record else {}
        videos = _without_former_names(earlier | added.videos, paths)
        for name in videos.keys() & paths.keys():
            if videos[name].path != paths[name] and not _lies_elsewhere(videos[name], paths[name]):
                videos[name] = videos[name].model_copy(update={"path": paths[name]})
        if record and videos == earlier and not results:
            return

        earlier_results = self._results() if record else {}
        if record:
            self._keep_replaced(record, earlier_results, videos)
        else:
            self._keep_if_more_than(videos)
        all_results = earlier_results | dict(results)
        all_results = {name: all_results[name] for name in _with_results(videos)}
        classes = added.classes
        if record and earlier_results:
            classes = sorted({*record.classes, *(classes if results else ())})
        joined = added.model_copy(update={"videos": videos, "classes": classes})
        text = save_predictions(self.path, all_results, joined)
        if record:  # or else the workspace would gain a record of the whole archive every night
            forget_predictions(record, self.workspace)
        remember_predictions(text, joined, self.workspace)

    def keep_if_irreplaceable(self, videos: Mapping[str, PredictedVideo]) -> None:
        """Keep a copy of the file if it has rows of videos that are gone, and not among these."""
        if self.is_as_recorded:
            lost = _not_among(self.recorded_videos, videos)
            self._keep([name for name, video in lost.items() if _is_gone(video)])

    def _refuse_namesakes(self, videos: Mapping[str, PredictedVideo]) -> None:
        for name, earlier in _with_results(self.recorded_videos).items():
            video = videos.get(name, earlier)
            if video.sha256 != earlier.sha256 and _lies_elsewhere(earlier, video.path):
                raise InputError(
                    f"{self.path} has another {name}, from {earlier.path}; "
                    "give --videos a folder that holds both, or choose another --out"
                )

    def _keep_if_more_than(self, videos: Mapping[str, PredictedVideo]) -> None:
        """Keep a copy of the file if it has rows of videos that are not among these."""
        if self.is_as_recorded:
            self._keep(list(_not_among(self.recorded_videos, videos)))
        elif self.content and Outputs(self.path.parent).state(self.path) == "unchanged":
            # Its record is lost. Any file that was edited, or is not ours, is kept by the writer.
            self._keep(sorted(read_results(self.path).keys() - _with_results(videos).keys()))

    def _keep(self, lost: list[str]) -> None:
        if lost:
            kept = keep_copy(self.path, self.content, self.record)
            logger.warning(
                f"The earlier {self.path} is kept as {kept.name}, since it has the results of "
                f"{counted(len(lost), 'video')} that the new one lacks: {named(lost)}"
            )

    def _keep_replaced(
        self,
        record: Provenance,
        results: Mapping[str, VideoResult],
        videos: Mapping[str, PredictedVideo],
    ) -> None:
        """Save the results of the videos whose names now stand for other content.

        A camera may give a new recording the name of one that has gone to the archive.
        """
        replaced = _not_among(record.videos, videos)
        if not replaced:
            return
        replaced_record = record.model_copy(update={"videos": replaced})
        # A name that follows from the content is the same when a killed command is repeated.
        key = hashlib.sha256(replaced_record.model_dump_json().encode()).hexdigest()[:8]
        path = self.path.with_stem(f"{self.path.stem}.replaced-{key}")
        save_predictions(path, {name: results[name] for name in replaced}, replaced_record)
        logger.info(f"Changed, with their earlier results kept in {path.name}: {named(replaced)}")

    def _results(self) -> dict[str, VideoResult]:
        """Read the rows back so that writing them again gives the same text."""
        assert self.record is not None
        if not is_shortlist(self.path):
            return read_results(self.path)
        # `read_results` tidies the names in a table, as it must for one that people have typed.
        videos = _with_results(self.record.videos)
        texts = [*videos, *self.record.classes]
        cells = _rows(as_csv([texts]))[0]
        text_by_cell = dict(zip(cells, texts, strict=True))
        header, *rows = _rows(self.content.decode("utf-8-sig"))
        uncertainty = 0.0 if "uncertainty" in header else None  # A table has only the segments'.
        results = {name: VideoResult(uncertainty=uncertainty) for name in videos}
        for video_cell, label_cell, *numbers in rows:
            video, label = text_by_cell[video_cell], text_by_cell[label_cell]
            results[video].shortlist.append(Segment(video, label, *map(float, numbers)))
        return results


def _rows(text: str) -> list[list[str]]:
    return list(csv.reader(io.StringIO(text, newline="")))


def _with_results(videos: Mapping[str, PredictedVideo]) -> dict[str, PredictedVideo]:
    return {name: video for name, video in videos.items() if video.status != "failed"}


def _not_among(
    videos: Mapping[str, PredictedVideo], others: Mapping[str, PredictedVideo]
) -> dict[str, PredictedVideo]:
    """Return the videos that have results, and whose content has none among the others."""
    contents = {video.sha256 for video in _with_results(others).values()}
    with_results = _with_results(videos)
    return {name: video for name, video in with_results.items() if video.sha256 not in contents}


def _without_former_names(
    videos: Mapping[str, PredictedVideo], paths: Mapping[str, str]
) -> dict[str, PredictedVideo]:
    """Sort videos by name, and drop the former names of those that are there under another."""
    present = {name: video for name, video in videos.items() if name in paths}
    contents = {video.sha256 for video in present.values()}
    contents_with_results = {video.sha256 for video in _with_results(present).values()}
    present_paths = set(paths.values())

    def is_former(video: PredictedVideo) -> bool:
        # One without a digest could never be read, and so has nothing to lose.
        is_needless = video.sha256 is None or video.sha256 in (
            contents if video.status == "failed" else contents_with_results
        )
        return is_needless and (video.path in present_paths or _is_gone(video))

    return {
        name: videos[name]
        for name in sorted(videos)
        if name in paths or not is_former(videos[name])
    }


def _is_gone(video: PredictedVideo) -> bool:
    return video.path is not None and not os.path.lexists(video.path)


def _lies_elsewhere(video: PredictedVideo, path: str | None) -> bool:
    """Tell whether there is still a file where a video was, and it is not the one at `path`."""
    with suppress(OSError):
        return bool(video.path and path and not Path(video.path).samefile(path))
    return False
