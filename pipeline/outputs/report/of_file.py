"""Makes the content of a report from a file that `find` or `predict` has written."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from fractions import Fraction
from itertools import chain
from pathlib import Path

from pipeline.annotations.annotation import BOUNDARY
from pipeline.annotations.collection import Annotations
from pipeline.core.segments import Segment
from pipeline.evaluation.results import VideoResult, is_shortlist, read_results
from pipeline.evaluation.tasks import TASKS, Task
from pipeline.outputs.export.segments import ExportedSegments, with_files_by_name
from pipeline.outputs.export.shortlists import best_of_overlapping, read_shortlist
from pipeline.outputs.report.content import ReportContent, make_timelines
from pipeline.storage.workspace import Workspace
from pipeline.videos.files import VideoFile, identify_videos, stat_video
from pipeline.videos.given import VideoSource
from pipeline.videos.locating import locate_for_display, videos_at_hand


def content_of_file(
    path: Path,
    workspace: Workspace,
    videos: VideoSource | None,
    truth: Annotations | None,
    *,
    source_fps: Fraction | None = None,
    keeps_imported: bool = False,
) -> ReportContent:
    """Describe the page of a file of predictions, with each video's file where it can be found.

    Args:
        path: A short list as CSV, or results as JSON.
        workspace: Knows the videos, and the record of a file that has none beside it.
        videos: A folder or list in which to look for the videos first.
        truth: Labels to draw beside the predictions.
        source_fps: The rate of the videos that state none, and were never extracted.
        keeps_imported: Whether imported features keep their names, and get no files.

    Raises:
        InputError: The file holds no predictions.
    """
    exported = read_shortlist(path, workspace, None)
    thresholds = _thresholds(exported)
    if exported.are_candidates and not is_shortlist(path):
        exported = _with_unlisted(exported, read_results(path), thresholds)
    at_hand = videos_at_hand(videos, workspace, source_fps)
    if keeps_imported and not exported.known and (exported.predicted or workspace.imported()):
        at_hand = {}
    exported = with_files_by_name(exported, at_hand, str(path), None if videos else workspace)

    by_name = [stat_video(name, file, workspace.digests) for name, file in exported.paths.items()]
    files = [file for file in identify_videos(by_name, workspace.digests) if file.sha256]
    located = locate_for_display(exported.known, workspace, at_hand if videos else None)
    files += [VideoFile(name, file, exported.known[name].sha256) for name, file in located.items()]

    results = _results(exported, thresholds, exported.lengths_seconds(workspace, source_fps))
    task = task_of_segments(exported.classes, chain.from_iterable(exported.segments.values()))
    matched_truth = truth.matched(results, needed=()) if truth else None
    return ReportContent(
        run=path.stem,
        method=path.stem,
        task=task.name,
        thresholds=thresholds,
        videos=make_timelines(results, task, files, matched_truth, matched_truth),
        problems={name: video.reason for name, video in exported.predicted.items() if video.reason},
        are_candidates=exported.are_candidates,
    )


def task_of_segments(classes: Collection[str], segments: Iterable[Segment]) -> Task:
    """Tell from a file's classes and segments whether it holds boundaries or detections."""
    are_instants = all(segment.start_seconds == segment.end_seconds for segment in segments)
    return TASKS["boundaries" if are_instants and {*classes} == {BOUNDARY} else "detection"]


def _thresholds(exported: ExportedSegments) -> dict[str, float]:
    """Return the score from which each class is listed: its lowest, or 1 if it has no segment."""
    thresholds = dict.fromkeys(exported.classes, 1.0)
    for segments in exported.segments.values():
        for segment in segments:
            thresholds[segment.label] = min(thresholds[segment.label], segment.score)
    return thresholds


def _with_unlisted(
    exported: ExportedSegments, results: Mapping[str, VideoResult], thresholds: Mapping[str, float]
) -> ExportedSegments:
    """Add a search's ranked segments below the thresholds, so that the page's slider shows them.

    A run's ranked segments are not added, since their scores are on another scale than its list's.
    """
    segments = dict(exported.segments)
    for video in results.keys() & segments.keys():
        unlisted = [
            segment
            for segment in results[video].ranked
            if segment.score < thresholds.get(segment.label, 0)
        ]
        # The listed ones score higher, so each keeps its own unrounded twin out.
        kept = best_of_overlapping([*segments[video], *unlisted])
        segments[video] = [*dict.fromkeys([*segments[video], *kept])]
    return replace(exported, segments=segments)


def _results(
    exported: ExportedSegments,
    thresholds: Mapping[str, float],
    seconds_by_video: Mapping[str, float],
) -> dict[str, VideoResult]:
    """Return each video's segments with its length, which is at worst their last end."""
    results = {}
    for video, segments in sorted(exported.segments.items()):
        last_end_seconds = max((segment.end_seconds for segment in segments), default=0.0)
        results[video] = VideoResult(
            shortlist=[each for each in segments if each.score >= thresholds[each.label]],
            candidates=list(segments),
            duration_seconds=seconds_by_video.get(video, last_end_seconds),
        )
    return results
