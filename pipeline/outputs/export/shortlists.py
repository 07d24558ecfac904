"""Reads the short list from any file of predictions, with what is known of its videos."""

import bisect
import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from pipeline.annotations.table import spelling_key
from pipeline.core.errors import InputError
from pipeline.core.segments import Segment
from pipeline.core.wording import counted, named
from pipeline.evaluation.provenance import PredictedVideo, Provenance
from pipeline.evaluation.provenance_files import StoredProvenance, find_provenance
from pipeline.evaluation.results import VideoResult, read_results
from pipeline.outputs.export.segments import ExportedSegments
from pipeline.outputs.report.content import ReportContent
from pipeline.storage.runs import RunFolder
from pipeline.storage.workspace import Workspace

logger = logging.getLogger(__name__)


def read_shortlist(
    path: Path, workspace: Workspace, min_score: float | None, encoding: str | None = None
) -> ExportedSegments:
    """Read the short list of a CSV or JSON file, leaving out segments that score too low."""
    results, run = read_results(path, encoding), RunFolder(path.parent)
    in_run = run.checkpoint.exists() and path in (run.results, run.predictions)
    if in_run and not all(result.has_shortlist for result in results.values()):
        return read_shortlist(run.predictions, workspace, min_score)
    stored = find_provenance(path, results, None if in_run else workspace)
    if stored is None and in_run:
        stored = _provenance_of_earlier_run(run, workspace)
    segments = _shortlists(path, results, min_score)
    if stored is None:
        logger.warning(
            f"There is no record of what {path} is about: it may lack videos and classes with "
            "nothing found, and which videos were partial or failed is unknown"
        )
        seconds_by_video = {
            video: result.duration_seconds
            for video, result in results.items()
            if result.duration_seconds
        }
        return ExportedSegments(segments, None, _scored_classes(results), seconds_by_video)
    stored.record.check_rates(workspace.timings, path)
    return _with_record(segments, stored, path)


def _scored_classes(results: Mapping[str, VideoResult]) -> list[str]:
    return sorted({label for result in results.values() for label in result.class_scores})


def _with_record(
    segments: Mapping[str, Sequence[Segment]], stored: StoredProvenance, path: Path
) -> ExportedSegments:
    """Add all the recorded videos to a file's segments, and give those their full names."""
    videos = stored.record.videos
    full_names = stored.record.full_names(segments, path)
    by_video: dict[str, list[Segment]] = {
        name: [] for name, video in videos.items() if video.status != "failed"
    }
    for written, listed in segments.items():
        name = full_names[written] or written
        by_video.setdefault(name, []).extend(segment._replace(video=name) for segment in listed)
    if added := [name for name in by_video if name not in videos]:
        logger.warning(
            f"Nothing is on record of {counted(len(added), 'video')} in {path}: {named(added)}"
        )
    _check_added_classes(segments, stored.record.classes, path)
    return ExportedSegments(
        by_video,
        sought_classes=stored.record.classes,
        seconds_by_video={
            name: video.duration_seconds for name, video in videos.items() if video.duration_seconds
        },
        predicted=videos,
        known=stored.record.known_videos(stored.folder),
        trained_on=stored.record.trained_on,
        are_candidates=stored.record.are_candidates,
    )


def _check_added_classes(
    segments: Mapping[str, Sequence[Segment]], sought_classes: Sequence[str], path: Path
) -> None:
    """Refuse a second spelling of a model's class in an edited file, and warn of any new class."""
    labels = {segment.label for listed in segments.values() for segment in listed}
    added = sorted(labels.difference(sought_classes))
    if not (added and sought_classes):
        return
    class_by_key = {spelling_key(label): label for label in sought_classes}
    for label in added:
        if sought := class_by_key.get(spelling_key(label)):
            raise InputError(f"{path}: {label!r} is the model's {sought!r}; use one spelling")
    logger.warning(f"The model did not look for {named(added)}, so only the rows of {path} count")


def _provenance_of_earlier_run(run: RunFolder, workspace: Workspace) -> StoredProvenance:
    """Make the record that a run of format version 1 lacks, from its results and its report."""
    results = read_results(run.results)
    videos = {
        name: PredictedVideo(duration_seconds=result.duration_seconds)
        for name, result in results.items()
    }
    saved_in = ""
    if run.report_content.exists():
        content = ReportContent.of_run(run)
        saved_in = content.saved_in
        for timeline in content.videos:
            if timeline.name in videos and timeline.path:
                video = videos[timeline.name]
                video.sha256, video.path = timeline.sha256, str(timeline.path)
        for name, reason in content.problems.items():
            # The report does not say which kind a problem is, but a partial video has results.
            if name in results:
                videos[name].status, videos[name].reason = "partial", reason
            else:
                videos[name] = PredictedVideo(status="failed", reason=reason)
    record = Provenance(classes=_scored_classes(results), videos=videos, saved_in=saved_in)
    card = run.card()
    if card and run.path.parent.resolve() == workspace.runs_folder.resolve():
        with suppress(InputError):  # The workspace no longer has these features.
            # The run has predicted all of the workspace's videos but those that it learnt from.
            others = [name for name in workspace.videos(card.feature_set) if name not in videos]
            record.trained_on = {name: PredictedVideo() for name in others}
    return StoredProvenance(record, run.path)


def _shortlists(
    path: Path, results: Mapping[str, VideoResult], min_score: float | None
) -> dict[str, list[Segment]]:
    if all(result.has_shortlist for result in results.values()):
        segments = {video: result.shortlist for video, result in results.items()}
    else:
        segments = {video: best_of_overlapping(result.ranked) for video, result in results.items()}
        if min_score is None:
            _check_not_candidates(path, results, segments)
    if min_score is None:
        return segments
    return {
        video: [segment for segment in listed if segment.score >= min_score]
        for video, listed in segments.items()
    }


def _check_not_candidates(
    path: Path,
    results: Mapping[str, VideoResult],
    without_overlaps: Mapping[str, Sequence[Segment]],
) -> None:
    """Refuse a ranking of candidates, which would count each event many times.

    Segments that overlap are candidates, and so are ours, which alone come with durations.
    """
    count = counted(sum(len(result.ranked) for result in results.values()), "segment")
    if any(
        result.ranked
        and (result.duration_seconds or len(without_overlaps[video]) < len(result.ranked))
        for video, result in results.items()
    ):
        raise InputError(
            f"{path} ranks {count} and holds no short list; give the CSV that `predict` writes, "
            "or choose with --min-score"
        )
    logger.warning(
        f"{path} holds no short list, so all its {count} count; --min-score leaves out weak ones"
    )


def best_of_overlapping(ranked: Sequence[Segment]) -> list[Segment]:
    """Keep each segment that overlaps no better one of its class that is kept."""
    spans_by_label: defaultdict[str, list[tuple[float, float]]] = defaultdict(list)
    kept = []
    for segment in sorted(ranked, key=lambda segment: -segment.score):
        spans = spans_by_label[segment.label]  # the kept ones, in order
        start, end = segment.start_seconds, segment.end_seconds
        position = bisect.bisect(spans, (start, end))
        neighbours = spans[max(position - 1, 0) : position + 1]
        overlaps = any(first < end and start < last for first, last in neighbours)
        if not overlaps and (start, end) not in neighbours:
            spans.insert(position, (start, end))
            kept.append(segment)
    return kept
