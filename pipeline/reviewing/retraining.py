"""The work that a review leaves to a job: training on its decisions, and predicting its videos.

`others` are the videos on the page, by their files or as an imported set. None says that they are
the workspace's own.
"""

import os
import tempfile
from collections.abc import Collection, Mapping
from pathlib import Path

from pipeline.annotations.reviewed_videos import reviewed_files, reviewed_videos
from pipeline.evaluation.predictions import Predictions
from pipeline.evaluation.tasks import TASKS
from pipeline.extraction.features import FeatureOptions, features_of_sources
from pipeline.extraction.planning import Plan
from pipeline.outputs.report.content import make_timelines
from pipeline.reviewing.predicted import Predicted
from pipeline.reviewing.request import ReviewRequest
from pipeline.storage.records import ImportedSet
from pipeline.storage.runs import RunFolder
from pipeline.storage.workspace import Workspace
from pipeline.videos.files import VideoFile, sample_videos, stat_video
from pipeline.videos.folder import choose_source

OtherVideos = Mapping[str, Path] | ImportedSet | None


def retrain(request: ReviewRequest, method: str, others: OtherVideos) -> str:
    """Do what `pipeline run` does, predict the rest of the page's videos, and return its folder.

    Raises:
        InputError: The labels and the decisions do not suffice, or the features cannot be had.
    """
    workspace = Workspace(request.workspace)
    is_imported = workspace.imported(request.features) is not None
    has_videos = is_imported or workspace.choices.videos_folder is not None
    if isinstance(others, Mapping) and has_videos and not is_imported:
        # A run would look for these videos only where they lay when they were decided on.
        recipes = workspace.recipes(request.features)
        plan = Plan(request.features or workspace.choices.feature_set or "", recipes)
        files = sample_videos(_files(others, workspace), workspace.digests)
        features_of_sources(workspace, files, plan, request.device, request.source_fps)
    run = request.train(
        method,
        videos=None if has_videos else request.videos,
        labels=request.labels,
        truth=request.truth,
        features=request.features,
        # The rate is that of the page's videos, and would change the times of any others.
        source_fps=request.source_fps if others is None else None,
        fps=request.read_options.fps,
        columns=request.read_options.columns,
        encoding=request.read_options.encoding,
        settings=request.settings,
        device=request.device,
        workspace=request.workspace,
    )
    return predict_the_rest(request, RunFolder(run.path), others)


def predict_the_rest(request: ReviewRequest, run: RunFolder, others: OtherVideos) -> str:
    """Predict and keep those of the page's videos that a run has not, and return its folder."""
    workspace = Workspace(request.workspace)
    source_fps = request.source_fps
    source = (
        choose_source(workspace, None, request.features, source_fps) if others is None else others
    )
    if isinstance(source, Mapping):
        videos = reviewed_files(_files(source, workspace))
    else:
        videos = reviewed_videos(source)
    predicted = Predicted.of(run, workspace, None)
    names = predicted.unpredicted({name: video.sha256 for name, video in videos.items()})
    if not names:
        return str(run.path)

    features = source.name if isinstance(source, ImportedSet) else None
    options = FeatureOptions(features=features, source_fps=source_fps, device=request.device)
    paths = {name: source[name] for name in names} if isinstance(source, Mapping) else None
    predictions = _predict(workspace, run, options, names, paths)
    name_by_path = {path.absolute(): name for name, path in (paths or {}).items()}
    page_names = {file.name: name_by_path.get(file.path, file.name) for file in predictions.sources}

    further = predicted.further
    for timeline in make_timelines(predictions.found, TASKS[predicted.content.task], ()):
        recorded = predictions.provenance.videos[timeline.name]
        timeline.sha256 = recorded.sha256
        if recorded.sha256 and recorded.source_fps:
            further.source_fps_by_sha256[recorded.sha256] = recorded.source_fps
        timeline.name = page_names.get(timeline.name, timeline.name)
        further.videos.append(timeline)
    for name, problem in predictions.problems.items():
        further.problems[page_names.get(name, name)] = problem.reason
    further.keep(workspace)
    return str(run.path)


def _files(paths: Mapping[str, Path], workspace: Workspace) -> list[VideoFile]:
    return [stat_video(name, path, workspace.digests) for name, path in paths.items()]


def _predict(
    workspace: Workspace,
    run: RunFolder,
    options: FeatureOptions,
    names: Collection[str],
    paths: Mapping[str, Path] | None,
) -> Predictions:
    """Predict the files at `paths` or, without any, the named ones of the workspace's videos."""
    from pipeline.training.prediction import predict_videos  # The server itself needs no PyTorch.

    if paths is None:
        return predict_videos(workspace, run.path, None, options, only=names)
    with tempfile.TemporaryDirectory() as folder:
        video_list = Path(folder, "videos.txt")
        video_list.write_bytes(b"\n".join(os.fsencode(path.absolute()) for path in paths.values()))
        return predict_videos(workspace, run.path, video_list, options)
