"""Defines what is exported: each video's segments, its file, and what else is known of it.

A file is chosen by its content where that is on record, and otherwise by its name.
"""

import logging
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Self

from pipeline.annotations.annotation import BOUNDARY, Point, VideoAnnotation
from pipeline.annotations.check import durations_of
from pipeline.annotations.collection import Annotations
from pipeline.core.errors import InputError
from pipeline.core.segments import Segment, Stretches, complement
from pipeline.core.wording import counted, named
from pipeline.evaluation.provenance import PredictedVideo, Provenance
from pipeline.storage.workspace import Workspace
from pipeline.videos.files import size_of
from pipeline.videos.folder import VideoFolder
from pipeline.videos.locating import KnownVideo, absolute_text, locate
from pipeline.videos.names import VideoNames

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Review:
    """What a review's decisions say of the exported segments. Labels have only `confirmed`.

    Attributes:
        confirmed: The segments that a person has accepted or added.
        points: Those of them whose length is unknown, by video.
        watched: For each video, the time that was marked as watched for each class.
        decided: For each video with decisions, the classes that those are about.
        unsought: The classes that only decisions have, as the model did not look for them.
    """

    confirmed: set[Segment] = field(default_factory=set)
    points: dict[str, tuple[Point, ...]] = field(default_factory=dict)
    watched: dict[str, Mapping[str, Stretches]] = field(default_factory=dict)
    decided: dict[str, frozenset[str]] = field(default_factory=dict)
    unsought: set[str] = field(default_factory=set)

    @cached_property
    def decided_classes(self) -> set[str]:
        """The classes that some decision is about."""
        return set().union(*self.decided.values())


@dataclass(frozen=True)
class ExportedSegments:
    """These are the events that a short list or a label file gives, by video.

    Attributes:
        segments: Each video's events. A point or a boundary is one of no length.
        annotations: The labels that the segments come from, or None for predictions.
        sought_classes: The classes that were looked for, whether or not any segment has them.
        seconds_by_video: The videos' lengths, as far as they are known.
        paths: The files of the videos that are at hand.
        predicted: What is on record of predictions. A failed video is here, and has no segments.
        known: The content of those predicted videos that were files.
        trained_on: The videos that a run has learnt from, and not predicted.
        unwatched: The videos that labels list with only a `?`.
        are_candidates: Whether a search found the segments, so that they are no counts.
        review: What decisions have changed in the segments, if any bear on them.
    """

    segments: Mapping[str, Sequence[Segment]]
    annotations: Annotations | None = None
    sought_classes: Collection[str] = ()
    seconds_by_video: Mapping[str, float] = field(default_factory=dict)
    paths: Mapping[str, Path] = field(default_factory=dict)
    predicted: Mapping[str, PredictedVideo] = field(default_factory=dict)
    known: Mapping[str, KnownVideo] = field(default_factory=dict)
    trained_on: Mapping[str, PredictedVideo] = field(default_factory=dict)
    unwatched: Mapping[str, VideoAnnotation] = field(default_factory=dict)
    are_candidates: bool = False
    review: Review | None = None

    @classmethod
    def of_labels(cls, listed: Annotations) -> Self:
        """Take the spans, points and boundaries. Tags and rejections are no events."""
        annotations = listed.labelled()
        unwatched = {video: listed[video] for video in listed if video not in annotations}
        segments: dict[str, list[Segment]] = {video: [] for video in annotations}
        for segment in (*annotations.instances(), *annotations.points()):
            segments[segment.video].append(segment)
        for video, annotation in annotations.items():
            for times in annotation.boundaries:
                segments[video] += [Segment(video, BOUNDARY, time, time) for time in times]
        tags = {tag for annotation in annotations.values() for tag in annotation.untimed_tags}
        return cls(segments, annotations, tags, unwatched=unwatched)

    @property
    def has_scores(self) -> bool:
        """Whether the segments are predictions. Labels have no scores."""
        return self.annotations is None

    @property
    def classes(self) -> list[str]:
        """Every class of the source, in alphabetical order."""
        labels = {segment.label for segments in self.segments.values() for segment in segments}
        return sorted(labels.union(self.sought_classes))

    @cached_property
    def unconfirmed_classes(self) -> set[str]:
        """The classes that have a segment which nobody has confirmed."""
        confirmed = self.review.confirmed if self.review else ()
        segments = chain.from_iterable(self.segments.values())
        return {segment.label for segment in segments if segment not in confirmed}

    @property
    def groups(self) -> dict[str, str]:
        """The group of each video to which the labels, or a run's record, give one."""
        entries: Iterable[tuple[str, PredictedVideo | VideoAnnotation]] = chain(
            self.predicted.items(),
            self.trained_on.items(),
            self.unwatched.items(),
            (self.annotations or {}).items(),
        )
        return {video: entry.group for video, entry in entries if entry.group}

    @property
    def provenance(self) -> Provenance | None:
        """A new record of the predicted videos, for a file that holds these segments."""
        videos = dict(self.predicted)
        for name, known in self.known.items():
            path = absolute_text(likely_path(known))
            videos[name] = videos[name].model_copy(update={"path": path})
        if not videos:
            return None
        return Provenance(
            classes=sorted(set(self.classes) - (self.review or Review()).unsought),
            videos=videos,
            trained_on=dict(self.trained_on),
            are_candidates=self.are_candidates,
        )

    def annotation(self, video: str) -> VideoAnnotation:
        """Return what the labels say of a video. A model has watched the whole of each video."""
        if self.annotations is None:
            return VideoAnnotation(
                video, points=self.review.points.get(video, ()) if self.review else ()
            )
        return self.annotations.get(video) or self.unwatched[video]

    def points(self, video: str) -> set[Segment]:
        """Return those of a video's segments that are points, and so have an unknown length."""
        return {Segment(video, label, time, time) for label, time in self.annotation(video).points}

    def unlabelled_time(self, video: str) -> Stretches:
        """Return the time in which a video may have events that are not among its segments."""
        annotation = self.annotation(video)
        watched = annotation.watched_for()
        return complement(annotation.empty if watched and annotation.untimed_tags else watched)

    def lengths_seconds(
        self, workspace: Workspace, source_fps: Fraction | None
    ) -> dict[str, float]:
        """Return the videos' lengths, by their record, or else by their features or their files."""
        files = VideoFolder(workspace, Path(), dict(self.paths), source_fps=source_fps)
        unmeasured = self.paths.keys() - self.seconds_by_video.keys()
        return {**durations_of(unmeasured, files, workspace), **self.seconds_by_video}

    def path(self, video: str) -> Path:
        """Return a video's file, or raise an InputError if it is not at hand."""
        if video not in self.paths:
            raise InputError(f"this format needs the file of {video}; give --videos DIR")
        return self.paths[video]


def likely_path(known: KnownVideo) -> Path:
    """Return where a recorded video is if it has moved with its record, or else where it was."""
    moved = known.moved_path
    return moved if moved and size_of(moved) else known.original_path


def with_files_by_name(
    exported: ExportedSegments, files: Mapping[str, Path], place: str, workspace: Workspace | None
) -> ExportedSegments:
    """Give the videos whose content is not on record the names and paths of the files they fit.

    Args:
        exported: The source, which may have written one video's name in several forms.
        files: The videos at hand, by name.
        place: Names the source in messages.
        workspace: Given if the files are merely the workspace's, so the source may mean others.

    Returns:
        The same segments under full names, and in order of time.
    """
    written = [video for video in exported.segments if video not in exported.known]
    fits = VideoNames(files).find_all(dict.fromkeys(written, place))
    unrecorded = {name: fit for name, fit in fits.items() if fit and name not in exported.predicted}
    if unrecorded and workspace and _may_mean_others(unrecorded, exported.has_scores, workspace):
        logger.warning(
            f"{place} may be about other videos than the workspace's; --videos says which"
        )
        # A whole name of another video is not to be completed with a folder of the workspace's.
        fits |= dict.fromkeys(unrecorded.keys() & workspace.other_videos().keys())
        files = {name: files[name] for name in files.keys() - unrecorded.values()}
    renamed = _renamed(exported, {name: fit for name, fit in fits.items() if fit})
    if exported.unwatched:
        unwatched = Annotations.of(Path(place), exported.unwatched.values())
        renamed = replace(renamed, unwatched=unwatched.renamed(unwatched.full_names(files)))
    usable = (renamed.segments.keys() & files.keys()) - exported.known.keys()
    return replace(renamed, paths={video: files[video] for video in sorted(usable)})


def _renamed(exported: ExportedSegments, full_names: Mapping[str, str]) -> ExportedSegments:
    def full(name: str) -> str:
        return full_names.get(name, name)

    by_video: dict[str, list[Segment]] = {}
    for name, segments in exported.segments.items():
        renamed = [segment._replace(video=full(name)) for segment in segments]
        by_video.setdefault(full(name), []).extend(renamed)
    for segments in by_video.values():
        segments.sort(key=lambda segment: (segment.start_seconds, segment.end_seconds))
    annotations = exported.annotations
    return replace(
        exported,
        segments=by_video,
        annotations=None if annotations is None else annotations.renamed(full_names),
        seconds_by_video={full(name): length for name, length in exported.seconds_by_video.items()},
        # Imported features are on record without their videos' extensions.
        predicted={full(name): video for name, video in exported.predicted.items()},
    )


def with_predicted_files(
    exported: ExportedSegments,
    videos: Collection[str],
    given: Mapping[str, Path],
    workspace: Workspace,
) -> ExportedSegments:
    """Add the files with the content that was predicted, for those of `videos` that are on record.

    The files that the user has `given`, by name, are tried first.

    Raises:
        InputError: If a video's file has other content now, and no file has the predicted one.
    """
    known = {video: exported.known[video] for video in videos if video in exported.known}
    located = locate(known, workspace, given)
    if located.changed:
        (video, path), *others = located.changed.items()
        also = f", and so does that of {len(others):,} more" if others else ""
        raise InputError(
            f"{path} is not the {video} that was predicted, as its content differs{also}; "
            "predict again, or give --videos the folder with the predicted videos"
        )
    namesakes = [
        video
        for video, path in located.paths.items()
        if video in given and path != given[video].absolute()
    ]
    if namesakes:
        logger.warning(
            f"--videos has other videos under these names, which are not used: {named(namesakes)}"
        )
    paths = {**exported.paths, **located.paths}
    if given and (absent := sorted(set(videos) - paths.keys())):
        logger.warning(f"--videos lacks {counted(len(absent), 'video')}: {named(absent)}")
    return replace(exported, paths=paths)


def _may_mean_others(
    fit_by_name: Mapping[str, str], are_predictions: bool, workspace: Workspace
) -> bool:
    """Tell whether names that fit the workspace's videos could all be those of other videos.

    Version 0.1.0 did not record what it predicted, so for predictions any other video counts.
    """
    others, sha256_by_name = workspace.other_videos(), workspace.sha256_by_name
    all_have_namesakes, any_differs = True, False
    for name, fit in fit_by_name.items():
        digests = {*others.get(name, ()), *others.get(fit, ())}
        all_have_namesakes &= bool(digests)
        any_differs |= digests != {sha256_by_name.get(fit)}
    if all_have_namesakes and any_differs:
        return True
    return are_predictions and _has_seen_other_videos(workspace)


def _has_seen_other_videos(workspace: Workspace) -> bool:
    """Tell whether the workspace has features of videos other than those that it follows now."""
    digests = set(filter(None, workspace.sha256_by_name.values()))
    for name in workspace.choices.imported_sets:
        if imported := workspace.imported(name):
            digests.update(imported.sha256_by_name.values())
    prefixes = {digest[:32] for digest in digests}
    return any(path.name[:32] not in prefixes for path in workspace.features_folder.glob("*/*.h5"))
