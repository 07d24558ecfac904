"""Writes the report that a run leaves, which has everything but the pictures."""

from collections.abc import Mapping, Sequence

from pipeline.core.segments import Segment
from pipeline.evaluation.results import VideoResult
from pipeline.outputs.report.content import ReportContent, loss_curves, make_timelines
from pipeline.outputs.report.page import write_page
from pipeline.storage.runs import RunFolder
from pipeline.training.experiment import Experiment
from pipeline.training.extents import Extent, Extents
from pipeline.training.outcome import Run


def save_report(
    experiment: Experiment, run: Run, results: Mapping[str, VideoResult], extents: Extents | None
) -> None:
    """Write a run's page, and the content from which `pipeline report` makes a richer one.

    Training videos with clicks that have no results are shown too, with their extents instead.
    """
    folder, features, task = RunFolder(run.path), experiment.features, experiment.model.task
    all_extents = extents.by_video if extents else {}
    extents_by_video = {video: all_extents[video] for video in all_extents if video not in results}
    results = dict(results)
    for video, video_extents in extents_by_video.items():
        if video_extents:
            duration_seconds = float(features.open(video).times[-1, 1])
            results[video] = _as_result(video, video_extents, duration_seconds)
    timelines = make_timelines(
        dict(sorted(results.items())), task, features.sources, experiment.truth, experiment.labels
    )
    folds = run.folds.folds if run.folds else ()
    thresholds_by_video = {video: fold.thresholds for fold in folds for video in fold.videos}
    for timeline in timelines:
        timeline.thresholds = thresholds_by_video.get(timeline.name, {})
        for extent in extents_by_video.get(timeline.name, ()):
            history = [(start, end) for start, end in extent.history.round(2).tolist()]
            timeline.plateaus.append((extent.label, extent.click_seconds, history))

    ap_by_class = {}
    if run.detection:
        for label, ap_by_iou in run.detection.ap_by_class.items():
            ap_by_class[label] = {f"{iou:g}": ap for iou, ap in ap_by_iou.items()}
    events, notes = run.scores.events, list(run.scores.notes)
    if events is None and run.folds and run.folds.test and run.folds.test.events:
        events = run.folds.test.events
        notes = ["The events below are those of the test split, as the folds' labels give none"]
    content = ReportContent(
        run=folder.name,
        method=experiment.model.method,
        task=task.name,
        thresholds=run.thresholds,
        videos=timelines,
        problems={video: problem.reason for video, problem in run.problems.items()},
        summary=run.with_folds(run.scores.benchmark_table()),
        events=events,
        notes=notes,
        ap_by_class=ap_by_class,
        losses=loss_curves(folder.losses),
    )
    content.save_for_run(folder)
    write_page(content, folder.report, {})


def _as_result(video: str, extents: Sequence[Extent], duration_seconds: float) -> VideoResult:
    segments = [Segment(video, extent.label, *extent.history[-1].tolist()) for extent in extents]
    return VideoResult(shortlist=segments, duration_seconds=duration_seconds)
