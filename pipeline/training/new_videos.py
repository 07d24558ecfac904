"""Adds the videos that are new or changed to a file of predictions, as `--new-only` does.

No lock is held during the work. A command reads the file, predicts what that lacks, and then adds
its results to the file as it is by then. So commands and shards may overlap.
"""

import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from pipeline.core.wording import counted, named
from pipeline.evaluation.predictions import Predictions
from pipeline.evaluation.predictions_file import PredictionsFile, turn_to_write
from pipeline.evaluation.provenance import PredictedVideo, Provenance
from pipeline.extraction.batch import log_problem
from pipeline.extraction.features import ChosenVideos, imported_for_run
from pipeline.storage.records import Problem
from pipeline.training.prediction import Predictor
from pipeline.videos import Videos, growing
from pipeline.videos.files import VideoFile, identify_videos, sample_videos, size_of
from pipeline.videos.folder import VideoFolder
from pipeline.videos.frame_rates import check_given_rate
from pipeline.videos.locating import absolute_text

logger = logging.getLogger(__name__)

_HAS_LEFT = "it has left the folder, and this run's features of it are not cached; bring it back"


@dataclass(frozen=True)
class _Update:
    """An update is what one look at the videos has for a file.

    Attributes:
        predictions: Those of the videos that the file lacked.
        up_to_date: The digests of the videos that were passed over as the file has them, by name.
        paths: The absolute path of every video in the folder, by name.
        files: The videos in the folder that were worked on, as they were before the work.
        left: The names of the videos that are left for next time.
    """

    predictions: Predictions
    up_to_date: Mapping[str, str | None]
    paths: Mapping[str, str]
    files: Sequence[VideoFile] = ()
    left: Collection[str] = ()


def add_new_videos(predictor: Predictor, videos: Videos | None, out: Path) -> Predictions:
    """Predict the videos that a file of predictions lacks, and add them to it.

    Returns:
        The predictions that were added, and the problems that the file did not know of.

    Raises:
        InputError: The run's features cannot be had, or the file has another video of some name.
    """
    workspace, model_sha256 = predictor.workspace, predictor.model_sha256
    quiet_execution = replace(predictor.execution, logs_problems=False)
    predictor = replace(predictor, execution=quiet_execution)  # A growing video has not failed.
    while True:
        with turn_to_write(out):
            earlier = PredictionsFile.read(out, workspace)
        if earlier.content and not earlier.is_from(model_sha256):
            logger.info(f"{out} is not as this model has left it, so every video is predicted")
        update = _imported_update(predictor, videos, earlier)
        update = update or _folder_update(predictor, videos, earlier)
        with turn_to_write(out):
            current = PredictionsFile.read(out, workspace)
            known = current.recorded_videos if current.is_from(model_sha256) else {}
            if not all(_has(known, name, sha256) for name, sha256 in update.up_to_date.items()):
                logger.info(f"{out} has changed meanwhile; looking at the videos again")
                continue
            # This also keeps our results from replacing another command's of a later version.
            grown = {file.name for file in update.files if growing.has_grown(file)}
            return _add(update, {*update.left, *grown}, current, known)


def _add(
    update: _Update,
    left: Collection[str],
    file: PredictionsFile,
    known: Mapping[str, PredictedVideo],
) -> Predictions:
    """Add an update to the file, but for the videos that are left, and say what is new."""
    predictions = update.predictions.without(left)
    videos = predictions.provenance.videos
    failed_again = [
        name
        for name, video in videos.items()
        if video.status == "failed" and video.sha256 and video == known.get(name)
    ]
    # A video on a disk that is away tonight keeps its rows.
    unreadable = [name for name, video in videos.items() if not video.sha256 and name in known]
    added = predictions.without(name for name in unreadable if known[name].sha256)
    file.add(added.found, added.provenance, update.paths)

    news = predictions.without(failed_again)
    for name, problem in news.problems.items():
        log_problem(name, problem)
    if failed_again:
        logger.info(f"Failed as before: {named(failed_again)}")
    if left:
        logger.info(f"Still being written, and left for next time: {named(sorted(left))}")
    logger.info(
        f"{file.path}: {counted(len(news.found), 'video')} added, "
        f"{len(update.up_to_date):,} there already"
    )
    return news


def _imported_update(
    predictor: Predictor, videos: Videos | None, file: PredictionsFile
) -> _Update | None:
    """Predict the new videos of an imported set. Returns None if the run takes video files."""
    features = imported_for_run(
        predictor.workspace, videos, predictor.card, predictor.options, predictor.selection
    )
    if features is None:
        return None
    known = file.recorded_videos if file.is_from(predictor.model_sha256) else {}
    sha256_by_name = features.sha256_by_name
    up_to_date = {k: sha256 for k, sha256 in sha256_by_name.items() if _has(known, k, sha256)}
    pending = {*sha256_by_name, *features.problems} - up_to_date.keys()
    predictions = predictor.predict(videos, pending) if pending else _nothing(predictor)
    return _Update(predictions, up_to_date, {})


def _folder_update(predictor: Predictor, videos: Videos | None, file: PredictionsFile) -> _Update:
    """Predict a folder's videos that the file lacks, but for those that are being written."""
    workspace, source_fps = predictor.workspace, predictor.options.source_rate()
    folder = VideoFolder.choose(workspace, videos, source_fps, may_be_empty=True)
    is_same_model = file.is_from(predictor.model_sha256)
    known = file.recorded_videos if is_same_model else {}
    files = _identified_if_known(folder.files(predictor.selection), known, predictor)
    if source_fps:
        check_given_rate(files, source_fps, workspace.timings)
    up_to_date = {
        video.name: video.sha256
        for video in files
        if _has(known, video.name, video.sha256)
        and known[video.name].status != "failed"
        and not known[video.name].was_retimed(workspace.timings, source_fps)
    }
    pending = [growing.watched(video) for video in files if video.name not in up_to_date]
    left = growing.growing_videos(pending, growing.STILL_SECONDS)
    pending = [video for video in pending if video.name not in left]

    paths = {name: absolute_text(path) for name, path in (folder.path_by_name or {}).items()}
    paths |= {video.name: absolute_text(video.path) for video in files}
    recipes, away = predictor.recipes, _videos_that_left(file, paths)

    def can_be_predicted(video: PredictedVideo) -> bool:
        is_sound = video.status != "failed" or video.reason == _HAS_LEFT
        return is_sound and workspace.has_sound(video.sha256, recipes)

    if is_same_model:
        away = {
            name: video
            for name, video in away.items()
            if video.was_retimed(workspace.timings)
            or (video.status == "failed" and can_be_predicted(video))
        }
    sources = sample_videos(pending, workspace.digests) + [
        VideoFile(name, Path(video.path), video.sha256)
        for name, video in away.items()
        if video.path and can_be_predicted(video)
    ]
    predictions = _nothing(predictor)
    if sources:
        sources.sort(key=lambda video: video.name)
        predictions = predictor.predict(ChosenVideos(folder, sources, videos is None))
    _record_videos_that_left(predictions, away)
    left |= _only_unfinished(pending, predictions.problems)
    return _Update(predictions, up_to_date, paths, pending, left)


def _only_unfinished(videos: Sequence[VideoFile], problems: Mapping[str, Problem]) -> set[str]:
    """Name the videos whose problem may be only that they were being written, or were moved."""
    damaged = [video for video in videos if video.name in problems and video.signature]
    names = {
        video.name
        for video in damaged
        if not video.path.exists()
        or (problems[video.name].state == "failed" and growing.awaits_index(video))
    }
    others = [video for video in damaged if video.name not in names]
    return names | growing.growing_videos(others, growing.STILL_SECONDS_IF_DAMAGED)


def _identified_if_known(
    files: Sequence[VideoFile], known: Mapping[str, PredictedVideo], predictor: Predictor
) -> list[VideoFile]:
    """Hash the videos that the workspace has forgotten, and that have their recorded size."""
    digests = predictor.workspace.digests
    in_doubt = [
        video
        for video in files
        if video.is_unread and video.name in known
        if known[video.name].size_bytes == size_of(video.path)
    ]
    identified = {video.name: video for video in identify_videos(in_doubt, digests)}
    digests.save()
    return [identified.get(video.name, video) for video in files]


def _videos_that_left(file: PredictionsFile, present: Collection[str]) -> dict[str, PredictedVideo]:
    """Return the videos that `predict` has put in a file, and that are not present any more."""
    if not (file.record and file.record.model_sha256):  # such as a search's, of other videos
        return {}
    return {k: video for k, video in file.record.videos.items() if k not in present and video.path}


def _record_videos_that_left(predictions: Predictions, away: Mapping[str, PredictedVideo]) -> None:
    """Put earlier videos on a new record. Those that could not be predicted again have failed.

    So a summary says that it lacks them, and the command's exit status tells of it once.
    """
    videos = predictions.provenance.videos
    contents = {videos[name].sha256 for name in predictions.found}
    for name, video in away.items():
        if name in predictions.found:
            videos[name].size_bytes = video.size_bytes
        elif video.status == "failed":
            videos[name] = video
        elif video.sha256 not in contents:  # or else it has only been renamed
            predictions.problems[name] = Problem(state="failed", reason=_HAS_LEFT)
            videos[name] = video.model_copy(update={"status": "failed", "reason": _HAS_LEFT})
            videos[name].source_fps = videos[name].duration_seconds = None


def _has(videos: Mapping[str, PredictedVideo], name: str, sha256: str | None) -> bool:
    return sha256 is not None and name in videos and videos[name].sha256 == sha256


def _nothing(predictor: Predictor) -> Predictions:
    """Return the predictions of no videos, for which the model need not be loaded."""
    provenance = Provenance.of({}, predictor.card.classes, {}, {}, ())
    provenance.model_sha256 = predictor.model_sha256
    return Predictions({}, {}, provenance)
