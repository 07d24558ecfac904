"""Scores a file of results against a file of labels: which task, split and videos those mean."""

import logging
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path

from pipeline.annotations import Records
from pipeline.annotations.annotation import BOUNDARY, UNNAMED, VideoAnnotation
from pipeline.annotations.collection import Annotations
from pipeline.annotations.options import ReadOptions
from pipeline.annotations.readers.gebd import PICKLE_SUFFIXES
from pipeline.annotations.readers.thumos import read_ambiguous
from pipeline.annotations.reading import read_annotations
from pipeline.annotations.records import TableFiles
from pipeline.core.errors import InputError, look_up
from pipeline.core.segments import Segment
from pipeline.core.wording import counted, named
from pipeline.evaluation.matching import unwatched_videos, without_unwatched
from pipeline.evaluation.predictions import Predictions
from pipeline.evaluation.protocols import Rules
from pipeline.evaluation.provenance_files import (
    find_provenance,
    save_predictions,
    warn_of_candidates,
)
from pipeline.evaluation.results import VideoResult, read_results
from pipeline.evaluation.scores import Scores
from pipeline.evaluation.search_examples import without_examples
from pipeline.evaluation.tasks import TASKS, Task
from pipeline.storage.text import read_text
from pipeline.videos.names import VideoNames

logger = logging.getLogger(__name__)


class Evaluation:
    """A file of results and the labels to score it against, with their videos named alike.

    Args:
        truth_path: Labels, in any layout.
        results_path: A results.json, a table of segments, or a pickle of boundaries.
        options: How to read the labels. Their encoding also serves the results.
        split: The split to score, or "all". By default that is test or, without it, val.
        ambiguous_path: Ambiguous intervals to add to the truth, in THUMOS14's layout.
        exclude_path: Videos to leave out of both, one a line.

    Raises:
        InputError: A file cannot be read, or the labels have no such split.
    """

    def __init__(
        self,
        truth_path: Path,
        results_path: Path,
        options: ReadOptions,
        *,
        split: str | None = None,
        ambiguous_path: Path | None = None,
        exclude_path: Path | None = None,
    ) -> None:
        self._truth_path, self._results_path = truth_path, results_path
        results, trained, is_search = _read_with_all_videos(results_path, options.encoding)
        self._all_labels = read_annotations(truth_path, options)
        warn_of_candidates(truth_path)
        truth = self._all_labels.in_named_split(split or _default_split(self._all_labels))
        if ambiguous_path:
            truth = truth.with_ambiguous(read_ambiguous(ambiguous_path))
        truth = truth.named_like(results)
        truth, results = _sparing_unwatched_time(self._all_labels, truth, results)
        if scored := sorted(trained & truth.labelled().keys()):
            count = counted(len(scored), "video")
            logger.warning(f"Not scoring {count} that the run learnt from: {named(scored)}")
        excluded = trained
        if exclude_path:
            excluded |= _read_excluded(exclude_path, {*results, *truth.labelled()})
        if excluded:
            truth = truth.of_videos(truth.keys() - excluded)
            results = {video: results[video] for video in results if video not in excluded}
        if is_search:
            truth, results = without_examples(truth, results)
        self._truth, self._results = truth, results
        self._predicted_classes = {
            segment.label for result in results.values() for segment in result.ranked
        }

    @property
    def default_protocol(self) -> str:
        """The protocol to follow if none is named: gebd for that benchmark's pickle."""
        return "gebd" if self._truth_path.suffix.lower() in PICKLE_SUFFIXES else "listed"

    def task(self, name: str | None = None) -> Task:
        """Return the named task; by default boundaries if either file holds those, or detection."""
        if name is None:
            has_instants = self._all_labels.has_boundaries or self._predicted_classes == {BOUNDARY}
            name = "boundaries" if has_instants else "detection"
        return look_up(name, TASKS, "metric")

    def score(self, task: Task, rules: Rules) -> Scores:
        """Score the results. The short list is scored only if the file has one.

        Raises:
            InputError: The labels cannot score this task, or are not about these results.
        """
        labels, truth = self._all_labels, self._truth
        if not task.can_score(labels) and (labels.has_boundaries or not task.can_score_by_tags):
            raise InputError(
                f"{self._truth_path} holds {labels.contents}, which cannot score {task.name}"
            )
        self._check_videos()
        if task.can_score_by_tags:
            self._check_classes()
        if not task.can_score(truth):
            if not (task.can_score_by_tags and any(truth.tags().values())):
                lacking = "spans" if labels.has_spans else "labels"
                raise InputError(f"{self._truth_path} has no {lacking} on the videos to score")
            logger.info(
                f"{self._truth_path} holds {truth.contents}, so localization cannot be scored; "
                "that takes spans"
            )
        return task.score(truth, self._results, rules)

    def _check_videos(self) -> None:
        """Say which labelled videos have no results, and refuse results that have none of them."""
        labelled = self._truth.labelled()
        absent = [video for video in labelled if video not in self._results]
        if absent and self._results and len(absent) == len(labelled):
            raise InputError(
                f"{self._results_path} has none of the videos to score, such as {absent[0]}; "
                "check the files and --split"
            )
        if absent:
            count = counted(len(absent), "video")
            logger.warning(
                f"No results for {count}, such as {absent[0]}; their truth counts as missed"
            )

    def _check_classes(self) -> None:
        """Refuse to score proposals, which have no classes, against labels that have."""
        is_unnamed_too = any(UNNAMED in tags for tags in self._truth.tags().values())
        if self._predicted_classes == {UNNAMED} and not is_unnamed_too:
            raise InputError(
                f"the segments in {self._results_path} have no labels; use --metric proposals"
            )


def results_file(files: TableFiles, results: Path | str | Records | Predictions) -> Path:
    """Return the path of some results. Those that a program holds are written to a file first."""
    if isinstance(results, Predictions):
        path = files.folder / "results.json"
        save_predictions(path, results.found, results.provenance)
        return path
    if isinstance(results, list | tuple) and not results:  # Nothing was found.
        results = [dict.fromkeys(Segment._fields)]
    return files.path("results", results)


def _read_with_all_videos(
    path: Path, encoding: str | None
) -> tuple[dict[str, VideoResult], set[str], bool]:
    """Read results, adding what their record knows: lengths, and the videos with nothing found.

    Returns:
        The results by video, those of the videos that their run has learnt from, and whether they
        are a search's.
    """
    results = read_results(path, encoding)
    stored = find_provenance(path, results)
    if stored is None:
        return results, set(), False
    videos = stored.record.videos
    written_names = {full: name for name, full in stored.record.full_names(results, path).items()}
    for full_name, video in videos.items():
        if video.status != "failed":
            name = written_names.get(full_name, full_name)
            result = results.get(name, VideoResult())
            results[name] = replace(result, duration_seconds=video.duration_seconds)
    if partial := [name for name, video in videos.items() if video.status == "partial"]:
        count = counted(len(partial), "video")
        logger.warning(f"Only a part of {count} was predicted: {named(partial)}")
    trained = [name for name, video in videos.items() if video.was_trained_on]
    return (
        results,
        {written_names.get(name, name) for name in trained},
        stored.record.are_candidates,
    )


def _default_split(labels: Annotations) -> str:
    """Choose the test split or, if it has no actions, val: ActivityNet's are not public."""
    with_actions = {
        annotation.split
        for annotation in labels.values()
        if annotation.tags or annotation.spans or annotation.boundaries
    }
    for split in ("test", "val"):
        if split in with_actions:
            logger.info(f"Scoring the {split} split")
            return split
    return "all"


def _sparing_unwatched_time(
    all_labels: Annotations, truth: Annotations, results: Mapping[str, VideoResult]
) -> tuple[Annotations, dict[str, VideoResult]]:
    """Keep a protocol that counts unlisted videos from faulting time that nobody has watched.

    That time may lie outside the scored split. A video marked as not watched joins the truth as
    such, and one that was partly watched loses the predictions in its other parts.
    """
    not_watched_throughout = all_labels.holding(
        annotation for annotation in all_labels.values() if not annotation.is_watched_throughout
    ).named_like(results)
    outside = not_watched_throughout.of_videos(results.keys() - truth.labelled().keys())
    spared = dict(results)
    for video, annotation in outside.labelled().items():
        spared[video] = _watched_part(results[video], annotation)
    unwatched = outside.of_videos(unwatched_videos(outside))
    return truth.holding([*truth.values(), *unwatched.values()]), spared


def _watched_part(result: VideoResult, annotation: VideoAnnotation) -> VideoResult:
    proposals = result.proposals and without_unwatched(annotation, result.proposals)
    return replace(result, ranked=without_unwatched(annotation, result.ranked), proposals=proposals)


def _read_excluded(path: Path, videos: Collection[str]) -> set[str]:
    """Return those of the videos that a file names, one a line."""
    names, excluded = VideoNames(videos), set()
    for line in read_text(path).splitlines():
        if line.strip() and (video := names.find(line.strip(), str(path))):
            excluded.add(video)
    logger.info(f"Leaving out {counted(len(excluded), 'video')} that {path} names")
    return excluded
