"""Defines what an export was asked for, and gives each format its segments and its folder."""

import logging
import math
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cached_property
from pathlib import Path

from pipeline.annotations.annotation import UNWATCHED
from pipeline.annotations.check import durations_of, with_video_files
from pipeline.annotations.collection import Annotations
from pipeline.annotations.extra_columns import CLEAR_REJECTIONS
from pipeline.annotations.options import ReadOptions
from pipeline.annotations.reading import read_annotations
from pipeline.annotations.reviewed_videos import as_decided, reviewed_videos
from pipeline.annotations.table import Row, read_table
from pipeline.core.errors import InputError
from pipeline.core.wording import counted, named
from pipeline.outputs.export.decided import decided_labels, decided_predictions, files_to_review
from pipeline.outputs.export.destination import exporting_to
from pipeline.outputs.export.segments import (
    ExportedSegments,
    with_files_by_name,
    with_predicted_files,
)
from pipeline.outputs.export.shortlists import read_shortlist
from pipeline.outputs.sources import find_source
from pipeline.storage.journal import Journal
from pipeline.storage.locations import real_path
from pipeline.storage.outputs import Outputs
from pipeline.storage.records import ImportedSet, Problem
from pipeline.storage.runs import RunFolder, has_trained_run
from pipeline.storage.text import read_text
from pipeline.storage.workspace import Workspace
from pipeline.videos.finding import default_labels
from pipeline.videos.given import VideoSource, folder_of
from pipeline.videos.locating import videos_at_hand

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ExportJob:
    """An export job holds the options of one `pipeline export`. A format's writer takes it.

    Attributes:
        source: A run, predictions or labels. None stands for the format's default.
        out: The file or folder to write.
        videos_folder: The folder or list of videos that the user gave, if any.
        features: The feature set, for the formats that write features.
        source_fps: The frame rate of frame folders, and of raw streams that state none.
        by: What a summary has rows for, "video" or "group".
        bin_seconds: The length of a summary's bins, if it has any.
        groups_file: The labels that give a summary its groups, if the user gave any.
        no_decisions: Whether to leave out the decisions of reviews.
        problems: The videos that failed, which the writer adds to.
    """

    format_name: str
    source: Path | str | None
    out: Path
    workspace: Workspace
    videos_folder: VideoSource | None
    features: str | None
    read_options: ReadOptions
    min_score: float | None
    source_fps: Fraction | None
    overwrite: bool
    by: str = "video"
    bin_seconds: float | None = None
    groups_file: Path | None = None
    no_decisions: bool = False
    problems: dict[str, Problem] = field(default_factory=dict)

    def __post_init__(self) -> None:
        both_exist = self.source and Path(self.source).exists() and self.out.exists()
        if both_exist and self.out.samefile(self.source or ""):
            raise InputError(f"{self.out} is the source; give another --out")
        if self.min_score is not None and not math.isfinite(self.min_score):
            raise InputError("--min-score takes a number, such as 0.5")
        if self.by not in ("video", "group"):
            raise InputError(f"--by takes video or group, not {self.by!r}")
        has_summary_option = self.by != "video" or self.bin_seconds or self.groups_file
        if has_summary_option and self.format_name != "summary":
            raise InputError("--by, --bin and --labels are for `export summary`; drop them")

    @cached_property
    def journal(self) -> Journal | None:
        """The workspace's journal, if it has any entry and is not to be left out."""
        journal = None if self.no_decisions else Journal(self.workspace)
        return journal if journal and journal.revision else None

    def read_labels(self, path: Path, *, is_for_groups: bool = False) -> Annotations:
        """Read a label file with the videos at hand, since some layouts need their lengths."""
        videos = self.videos_folder or self.workspace.choices.videos_folder
        folder = videos if isinstance(videos, Path) else None
        options = with_video_files(self.read_options, self._files, folder)
        options = replace(options, is_for_groups=is_for_groups)
        return read_annotations(
            path, options, may_be_unlabelled=is_for_groups or self.journal is not None
        )

    def read_segments(self) -> ExportedSegments:
        """Read the source's short list or timed labels, under the full names of their videos."""
        exported = self._read_source()
        # Names mean the files at hand if the user chose those, or the labels lie among them.
        is_certain = self.videos_folder is not None or self._is_default_labels()
        is_certain |= self.source is None and not exported.has_scores
        place = format(self.source or "the run")
        exported = with_files_by_name(
            exported, self._files, place, None if is_certain else self.workspace
        )
        if self.journal and exported.annotations is not None:
            exported = self._with_decided_labels(
                exported, exported.annotations, self.journal, place
            )
        elif self.journal:
            exported = decided_predictions(exported, self.journal)
        if exported.annotations is not None:
            _check_labels(exported, exported.annotations)
        for status, consequence in (("partial", "may lack segments"), ("failed", "no results")):
            names = [name for name, video in exported.predicted.items() if video.status == status]
            if names:
                count = counted(len(names), f"{status} video")
                logger.warning(f"{count} ({consequence}): {named(names)}")
        if exported.are_candidates and (exported.unconfirmed_classes or not exported.review):
            logger.warning(
                f"{place} holds unreviewed candidates from `pipeline find`, not counts; check them "
                "with `pipeline review`"
            )
        return exported

    def video_seconds(self, exported: ExportedSegments) -> dict[str, float]:
        """Return the videos' lengths: by their record, files, imported features or labels."""
        annotations = (exported.annotations or {}).items()
        seconds = {
            video: each.duration_seconds for video, each in annotations if each.duration_seconds
        }
        if imported := self._imported_of(exported):
            names = exported.annotations.full_names(imported.names) if exported.annotations else {}
            measured = durations_of([*filter(None, names.values())], imported, self.workspace)
            seconds |= {video: measured[name] for video, name in names.items() if name in measured}
        seconds |= exported.lengths_seconds(self.workspace, self.source_fps)
        return {video: round(length, 3) for video, length in seconds.items()}

    def identities(self, exported: ExportedSegments) -> dict[str, str]:
        """Give each video whose content is known already a key that its copies share."""
        keys = {
            video: self.workspace.digests.recall(path) for video, path in exported.paths.items()
        }
        for video, entry in {**exported.trained_on, **exported.predicted}.items():
            keys[video] = None if entry.status == "failed" else entry.identity or entry.sha256
        return {video: key for video, key in keys.items() if key}

    def _imported_of(self, exported: ExportedSegments) -> ImportedSet | None:
        """Return the workspace's imported set, if the source is labels of no video at hand."""
        is_without_files = not (exported.has_scores or exported.paths or self.videos_folder)
        return self.workspace.imported() if is_without_files else None

    def with_files(self, exported: ExportedSegments, videos: Collection[str]) -> ExportedSegments:
        """Find the very files that were predicted for these videos, for a format that uses them."""
        given = self._files if self.videos_folder else {}
        return with_predicted_files(exported, videos, given, self.workspace)

    @contextmanager
    def writing_folder(self, exported: ExportedSegments) -> Iterator[Outputs]:
        """Open `out` as the folder for these segments, or raise an InputError if it is taken."""
        description = self.format_name, exported.segments
        with exporting_to(self.out, description, self.overwrite, self.problems) as outputs:
            yield outputs

    @cached_property
    def _files(self) -> dict[str, Path]:
        """The video files at hand by name: those that the user gave, or else the workspace's."""
        return videos_at_hand(self.videos_folder, self.workspace, self.source_fps)

    def _read_source(self) -> ExportedSegments:
        workspace = self.workspace
        has_results = workspace.latest_search.exists() or has_trained_run(workspace.runs_folder)
        if self.source is None and self.journal and not has_results:
            path = self._default_labels()
            exists = path.exists()
            return ExportedSegments.of_labels(
                self.read_labels(path) if exists else Annotations.of(self.journal.path, ())
            )
        source = find_source(self.source, self.workspace, takes_folders=True)
        if isinstance(source, RunFolder):
            if not source.predictions.exists():
                raise InputError(f"{source.path} has no predictions yet; repeat its `pipeline run`")
            return read_shortlist(source.predictions, self.workspace, self.min_score)
        path = source
        if _holds_predictions(path, self.read_options):
            return read_shortlist(path, self.workspace, self.min_score, self.read_options.encoding)
        if self.min_score is not None:
            raise InputError(f"{path} holds labels, which have no scores; drop --min-score")
        return ExportedSegments.of_labels(self.read_labels(path))

    def _with_decided_labels(
        self, exported: ExportedSegments, labels: Annotations, journal: Journal, place: str
    ) -> ExportedSegments:
        """Add the decisions on the videos at hand to labels under their videos' full names."""
        labels = labels.holding([*labels.values(), *exported.unwatched.values()])
        # Labels that were denied the files of their names may be about other videos.
        is_doubtful = exported.segments.keys() & self._files.keys() > exported.paths.keys()
        files = exported.paths if is_doubtful else self._files
        videos = files_to_review(files, self.workspace)
        if not self._files:
            imported = self.workspace.imported()
            videos = reviewed_videos(imported) if imported else as_decided(journal)
        labels, review = decided_labels(labels, videos, journal)
        paths = {name: video.path for name, video in videos.items() if video.path}
        decided = replace(ExportedSegments.of_labels(labels), review=review)
        at_hand = {name: path for name, path in paths.items() if path.exists()}
        return with_files_by_name(decided, at_hand, place, None)

    def _default_labels(self) -> Path:
        """Return the label file that goes with the videos, which need not exist."""
        if not self.videos_folder and (imported := self.workspace.imported()):
            return imported.labels
        folder = self.videos_folder or self.workspace.choices.videos_folder or self.workspace.path
        return default_labels(folder_of(folder))

    def _is_default_labels(self) -> bool:
        """Tell whether the source is the label file that lies among the workspace's videos."""
        path, folder = Path(self.source or "").absolute(), self.workspace.choices.videos_folder
        if folder is None or path.stem != "labels":
            return False
        return real_path(path.parent) == real_path(folder_of(folder))


def _check_labels(exported: ExportedSegments, labels: Annotations) -> None:
    """Refuse labels that give no times, and name the videos that nobody has watched."""
    if not labels:
        raise InputError(f"{labels.path} has no labels yet; label some videos")
    if labels.has_untimed_tags and not (labels.has_spans or labels.has_points):
        raise InputError(f"{labels.path} holds tags, which have no times; give a run, or spans")
    if unwatched := exported.unwatched:
        count = counted(len(unwatched), "video")
        logger.warning(f"Leaving out {count} that nobody has watched: {named(unwatched)}")


def _holds_predictions(path: Path, options: ReadOptions) -> bool:
    if path.suffix.lower() == ".json":
        return path.is_file() and '"results"' in read_text(path, options.encoding)
    if options.columns:
        return False
    try:
        columns, rows = read_table(path, encoding=options.encoding)
    except InputError:  # then it is labels of some other layout, or their reader says what is wrong
        return False
    return "score" in columns and "verdict" not in columns and not any(map(_is_label_row, rows))


def _is_label_row(row: Row) -> bool:
    """Tell whether a row says what no prediction does: a rejection, unwatched time or a point."""
    remarks = {cell.lower() for name, cell in row.cells.items() if name not in ("video", "label")}
    is_unwatched = row.text("label") == UNWATCHED and not row.text("score")
    is_point = bool(row.text("time")) and not row.text("start")
    return is_unwatched or is_point or not remarks.isdisjoint(CLEAR_REJECTIONS)
