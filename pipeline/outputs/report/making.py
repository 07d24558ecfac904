"""Makes the page that `pipeline report` asks for: of a run, or of a file of predictions.

It has thumbnails, and previews of the videos that a browser cannot play. The workspace keeps both.
"""

import itertools
import logging
from collections.abc import Mapping, Sequence
from fractions import Fraction
from pathlib import Path

from extractors.video.interface import StopCheck, VideoError
from pipeline.annotations.check import with_video_files
from pipeline.annotations.collection import Annotations
from pipeline.annotations.options import ReadOptions
from pipeline.annotations.reading import read_annotations
from pipeline.core.errors import InputError
from pipeline.core.wording import counted, named
from pipeline.evaluation.provenance_files import check_rates_of_run
from pipeline.evaluation.tasks import TASKS
from pipeline.extraction.features import FeatureOptions
from pipeline.outputs.export.destination import safe_name
from pipeline.outputs.report.content import ReportContent, Timeline, make_timelines
from pipeline.outputs.report.of_file import content_of_file
from pipeline.outputs.report.page import Media, is_report, page_html, write_page
from pipeline.outputs.report.pictures import VideoPictures
from pipeline.storage.locations import relative_text
from pipeline.storage.outputs import Outputs
from pipeline.storage.runs import RunFolder
from pipeline.storage.workspace import Workspace
from pipeline.videos.files import VideoFile, identify_videos, map_videos, stat_video
from pipeline.videos.finding import scan_videos
from pipeline.videos.given import ListedVideos, VideoSource
from pipeline.videos.locating import files_of_imported, locate_for_display

logger = logging.getLogger(__name__)


def make_report(
    workspace: Workspace,
    source: RunFolder | Path,
    *,
    videos: VideoSource | None,
    feature_options: FeatureOptions,
    truth: Path | None,
    read_options: ReadOptions,
    out: Path | None,
) -> Path:
    """Write the page of a run or of a file, with its thumbnails and previews, and return its path.

    With `videos`, or a set named in `feature_options`, it shows what a run predicts for those. For
    a file or a run on imported features, `videos` only says where the videos' files are. With
    `truth`, it draws those labels.

    Raises:
        InputError: If the run is unfinished, the file holds no predictions, or the page's place
            holds something other than a report.
    """
    if out:
        _check_page(out)
    source_fps = feature_options.source_rate()
    annotations = _read_truth(truth, read_options, videos, workspace) if truth else None
    if isinstance(source, RunFolder):
        page = _report_run(workspace, source, videos, feature_options, annotations, out)
    elif feature_options.features or feature_options.weights:
        raise InputError(f"{source} holds its results already; drop --features and --weights")
    else:
        page = _report_file(workspace, source, videos, source_fps, annotations, out)
    logger.info("Open it in a browser")
    return page


def _report_run(
    workspace: Workspace,
    run: RunFolder,
    videos: VideoSource | None,
    options: FeatureOptions,
    truth: Annotations | None,
    out: Path | None,
) -> Path:
    if not run.report_content.exists():
        raise InputError(f"{run.path} is not scored yet; repeat its `pipeline run`")
    content, feature_set = ReportContent.of_run(run), options.features
    card = run.card()
    is_imported = card is not None and not card.extracted_recipes
    files_given, videos = (videos, None) if is_imported else (None, videos)
    if videos or feature_set or truth is not None:
        _predict_again(content, workspace, run, videos, options, truth)
    else:
        _find_files(content, run, workspace)
    if not (videos or feature_set):  # The page has the segments that the run stored.
        check_rates_of_run(run, workspace)
    if is_imported:
        _find_files_of_imported(content, files_given, workspace, options.source_rate())

    # This says which videos the page is about, in a way that survives a move of the project.
    place = videos.place_in(workspace.path) if isinstance(videos, ListedVideos) else videos
    subject = f"videos {relative_text(place, run.path)}" if place else f"set {feature_set}"
    page = out or _default_page(run, videos, feature_set, subject)
    media = _make_media(content.videos, workspace, options.source_rate())
    if page == run.report:
        write_page(content, page, media)
    else:
        _write_other_page(content, page, media, subject)
    return page


def _report_file(
    workspace: Workspace,
    predictions: Path,
    videos: VideoSource | None,
    source_fps: Fraction | None,
    truth: Annotations | None,
    out: Path | None,
) -> Path:
    content = content_of_file(predictions, workspace, videos, truth, source_fps=source_fps)
    page = out or predictions.with_suffix(".html")
    _check_page(page)
    if truth is not None:
        content.summary = _summary_beside(truth.path, "")
    _write_other_page(content, page, _make_media(content.videos, workspace, source_fps), "a file")
    if content.are_candidates:
        logger.warning("These are unreviewed candidates from `pipeline find`, not counts")
    return page


def _check_page(page: Path) -> None:
    if page.exists() and not is_report(page):
        raise InputError(f"{page} holds something other than a report; choose another --out")


def _write_other_page(
    content: ReportContent, page: Path, media: Mapping[str, Media], subject: str
) -> None:
    """Write any page but a run's own, and record what it is about."""
    with Outputs(page.parent).writing(page, subject) as file:
        file.write(page_html(content, page, media).encode())


def _read_truth(
    path: Path, options: ReadOptions, videos: VideoSource | None, workspace: Workspace
) -> Annotations:
    """Read the truth with the videos at hand, since some layouts need their lengths."""
    if isinstance(videos, ListedVideos):
        return read_annotations(path, with_video_files(options, scan_videos(videos).paths))
    folder = videos or workspace.choices.videos_folder
    path_by_name = scan_videos(folder).paths if folder and folder.exists() else {}
    return read_annotations(path, with_video_files(options, path_by_name, folder))


def _predict_again(
    content: ReportContent,
    workspace: Workspace,
    run: RunFolder,
    videos: VideoSource | None,
    options: FeatureOptions,
    truth: Annotations | None,
) -> None:
    """Put new results into a run's content, and keep only the scores that still belong there."""
    from pipeline.training.prediction import predict_videos  # only this needs PyTorch

    predictions = predict_videos(workspace, run.path, videos, options)
    if truth:
        truth = truth.matched(predictions.found, needed=())
    task = TASKS[content.task]
    timelines = make_timelines(predictions.found, task, predictions.sources, truth, truth)
    content.problems = {video: problem.reason for video, problem in predictions.problems.items()}
    if videos or options.features:  # the run's scores are of other videos
        content.videos, content.summary, content.ap_by_class = timelines, "", {}
        content.events, content.notes = None, []
    else:
        content.videos = _with_stored_segments(timelines, content.videos)
    if truth is not None:
        content.summary = _summary_beside(truth.path, content.summary)


def _with_stored_segments(new: Sequence[Timeline], stored: Sequence[Timeline]) -> list[Timeline]:
    """Where the run has a timeline of the very same video, keep it, with the new truth and file.

    The run's scores are of those segments, and only they have its plateaus and --classes-from.
    """
    stored_by_identity = {(timeline.name, timeline.sha256): timeline for timeline in stored}
    timelines = []
    for timeline in new:
        kept = stored_by_identity.get((timeline.name, timeline.sha256), timeline)
        fields = {name: getattr(timeline, name) for name in ("truth", "unknown", "tags", "path")}
        timelines.append(kept.model_copy(update=fields))
    return timelines


def _summary_beside(truth: Path, summary: str) -> str:
    """Make sure that no score on the page is taken for one against the truth that it draws."""
    note = f"The timelines show {truth.name}; `pipeline evaluate` scores results against it."
    if not summary:
        return note
    origin = "All scores here are the run's own, against the labels and truth that it was given:"
    return f"{note}\n{origin}\n\n{summary}"


def _find_files(content: ReportContent, run: RunFolder, workspace: Workspace) -> None:
    """Link each timeline to a file with the content that the run saw, or else to none."""
    paths = locate_for_display(content.known_videos(run), workspace)
    for timeline in content.videos:
        timeline.path = paths.get(timeline.name)


def _find_files_of_imported(
    content: ReportContent,
    videos: VideoSource | None,
    workspace: Workspace,
    source_fps: Fraction | None,
) -> None:
    """Link each timeline to the file of its name, among the given videos or the workspace's."""
    timeline_by_name = {timeline.name: timeline for timeline in content.videos}
    try:
        paths = files_of_imported(timeline_by_name, videos, workspace, source_fps)
    except InputError as error:
        if videos:
            raise
        logger.warning(f"Showing no pictures, until --videos says which are meant: {error}")
        return
    if videos and (absent := [name for name in timeline_by_name if name not in paths]):
        logger.warning(f"--videos lacks {counted(len(absent), 'video')}: {named(absent)}")
    files = [stat_video(name, path, workspace.digests) for name, path in paths.items()]
    for file in identify_videos(files, workspace.digests):
        timeline = timeline_by_name[file.name]
        timeline.path, timeline.sha256 = file.path, file.sha256


def _default_page(
    run: RunFolder, videos: VideoSource | None, feature_set: str | None, subject: str
) -> Path:
    """Name the page after its videos, with a number if other videos have that name's page."""
    if isinstance(videos, ListedVideos):
        name = videos.paths[0].stem if len(videos.paths) == 1 else videos.folder.name
    elif videos:
        path = videos.resolve()
        name = path.stem if path.is_file() else path.name
    elif feature_set:
        name = feature_set
    else:
        return run.report
    outputs, stem = Outputs(run.path), f"report-{safe_name(name)}"
    page, numbers = run.path / f"{stem}.html", itertools.count(2)
    while outputs.made_from(page) not in (None, subject):
        page = run.path / f"{stem}-{next(numbers)}.html"
    return page


def _make_media(
    timelines: Sequence[Timeline], workspace: Workspace, source_fps: Fraction | None
) -> dict[str, Media]:
    """Return the media of the videos whose files are at hand and can be decoded, by name."""
    timeline_by_name = {timeline.name: timeline for timeline in timelines}

    def try_media(file: VideoFile, check: StopCheck) -> Media | None:
        try:
            duration_seconds = timeline_by_name[file.name].duration
            pictures = VideoPictures(file, workspace, source_fps)
            return Media(*pictures.for_report(duration_seconds, check))
        except VideoError as error:
            logger.warning(f"{file.name}: shown without pictures: {error}")
            return None

    files = [
        VideoFile(timeline.name, timeline.path, timeline.sha256)
        for timeline in timelines
        if timeline.path and timeline.path.exists()
    ]
    made = zip(files, map_videos("Making pictures", files, try_media), strict=True)
    return {file.name: media for file, media in made if media}
