"""Chooses the videos that a review shows, and those that its retraining learns from."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from pathlib import Path
from typing import Self

from pipeline.annotations.reviewed_videos import reviewed_videos
from pipeline.core.errors import InputError
from pipeline.core.wording import counted, named, printable
from pipeline.reviewing.earlier_run import imported_set_with
from pipeline.reviewing.predicted import Predicted
from pipeline.reviewing.request import ReviewRequest
from pipeline.reviewing.retraining import OtherVideos
from pipeline.storage.journal import ReviewedVideo
from pipeline.storage.locations import real_path
from pipeline.storage.records import ImportedSet
from pipeline.storage.workspace import Workspace
from pipeline.videos.files import VideoFile, stat_video
from pipeline.videos.folder import VideoFolder, choose_source
from pipeline.videos.given import ListedVideos, VideoSource, folder_of
from pipeline.videos.locating import files_of_imported

logger = logging.getLogger(__name__)

Source = VideoFolder | ImportedSet


@dataclass(frozen=True)
class ReviewedCollection:
    """These are a review's videos. Most often they are the very ones that a run learns from.

    Attributes:
        videos: The videos on the page, by name.
        files: Their files as they were at first, as far as they have any.
        source: Their folder or imported set; None if only some predictions name them.
        training: The videos that `pipeline run` takes; None if the workspace has none.
    """

    videos: Mapping[str, ReviewedVideo]
    files: Mapping[str, VideoFile]
    source: Source | None
    training: Source | None

    @classmethod
    def choose(
        cls, request: ReviewRequest, workspace: Workspace, predicted: Predicted | None
    ) -> Self:
        """Take the workspace's videos, unless the options or the predictions are about others.

        For a file of predictions and for imported features, `--videos` only says where files are.

        Raises:
            InputError: There are no videos to show.
        """
        training = _training_source(request, workspace, is_needed=predicted is None)
        is_of_file = predicted is not None and predicted.run is None
        if request.videos and isinstance(training, VideoFolder) and not is_of_file:
            given = training
            if not _are_same(request.videos, training):
                given = VideoFolder.choose(workspace, request.videos, request.source_fps)
            return cls._of(given, training, request, workspace)
        if training:
            collection = cls._of(training, training, request, workspace)
            if predicted is None or collection._takes(predicted):
                return collection
        assert predicted
        sha256s = {video.sha256 for video in predicted.content.videos}
        if imported := imported_set_with(sha256s, workspace):
            return cls._of(imported, training, request, workspace)
        paths = predicted.files(workspace)
        videos = {
            # With no path at all, a video would pass for imported features, which go by name.
            each.name: ReviewedVideo(each.name, each.sha256, paths.get(each.name, Path(each.name)))
            for each in predicted.content.videos
        }
        return cls(videos, _stat_all(paths, workspace), None, training)

    @classmethod
    def _of(
        cls, source: Source, training: Source | None, request: ReviewRequest, workspace: Workspace
    ) -> Self:
        videos = dict(sorted(reviewed_videos(source).items()))
        if isinstance(source, ImportedSet):
            paths = files_of_imported(videos, request.videos, workspace, request.source_fps)
        else:
            paths = source.path_by_name or {}
        return cls(videos, _stat_all(paths, workspace), source, training)

    def as_it_is_now(self, request: ReviewRequest, workspace: Workspace) -> Self:
        """Look at the same videos again, after a job that may have identified or added some."""
        training = _training_source(request, workspace, is_needed=False)
        source = training if self.is_training else self.source
        if isinstance(source, VideoFolder) and source is not training:
            source = replace(source, workspace=workspace)
        if source is None:
            return replace(self, training=training)
        return self._of(source, training, request, workspace)

    def check_rate(self, source_fps: Fraction | None, workspace: Workspace) -> None:
        """Raise an InputError if a video's features are at another rate than the given one.

        Decisions would be made on the clock of those features, and learnt from on the other.
        """
        for name, file in self.files.items() if source_fps else ():
            extracted_fps = workspace.timings.source_fps(file.sha256)
            if extracted_fps not in (None, source_fps):
                raise InputError(
                    f"{name} was extracted with --source-fps {extracted_fps}; give that rate, or "
                    f"first run `pipeline extract --source-fps {source_fps}`"
                )

    @property
    def others(self) -> OtherVideos:
        """The videos as a job is told of them."""
        if self.is_training:
            return None
        if isinstance(self.source, ImportedSet):
            return self.source
        return {name: file.path for name, file in self.files.items()}

    @property
    def title(self) -> str:
        """The name of the videos' folder or imported set."""
        if isinstance(self.source, VideoFolder):
            listed = self.source.listed or ListedVideos.load(self.source.path)
            return printable(real_path(folder_of(listed) if listed else self.source.path).name)
        return self.source.name if self.source else ""

    @property
    def is_training(self) -> bool:
        """Whether these are the videos that the label file and the hold-out are about."""
        return self.source is not None and self.source is self.training

    @cached_property
    def sha256_by_name(self) -> dict[str, str | None]:
        """The digest of each video or of its imported features, where that is known."""
        return {name: video.sha256 for name, video in self.videos.items()}

    def _takes(self, predicted: Predicted) -> bool:
        """Tell whether predictions are of these videos, but for a few that have changed since."""
        digests, timelines = set(self.sha256_by_name.values()), predicted.content.videos
        others = [
            each.name
            for each in timelines
            if not (each.sha256 in digests if each.sha256 else each.name in self.videos)
        ]
        # A file that also holds videos from elsewhere is shown whole.
        with_files = {each.name for each in timelines if each.path and not predicted.run}
        are_elsewhere = not with_files.isdisjoint(others)
        if others and (2 * len(others) >= len(timelines) or are_elsewhere):
            return False
        if others:
            count = counted(len(others), "video")
            logger.warning(f"Leaving out the segments of {count} now changed: {named(others)}")
        return True


def _training_source(
    request: ReviewRequest, workspace: Workspace, *, is_needed: bool
) -> Source | None:
    """Return the workspace's videos or imported set or, if it has none yet, the given videos."""
    if workspace.choices.videos_folder or workspace.imported(request.features):
        return choose_source(workspace, None, request.features, request.source_fps)
    if request.videos or is_needed:
        return VideoFolder.choose(workspace, request.videos, request.source_fps)
    return None


def _are_same(videos: VideoSource, folder: VideoFolder) -> bool:
    if isinstance(videos, Path):
        return real_path(videos) == real_path(folder.path)
    return videos == folder.listed or (
        videos.are_followed and len(videos.paths) == len(folder.names)
    )


def _stat_all(paths: Mapping[str, Path], workspace: Workspace) -> dict[str, VideoFile]:
    return {name: stat_video(name, path, workspace.digests) for name, path in paths.items()}
