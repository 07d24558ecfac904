"""Applies the decisions of reviews to what is exported."""

import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from pipeline.annotations.annotation import BOUNDARY
from pipeline.annotations.collection import Annotations
from pipeline.annotations.decisions import Decisions, reviewed_files
from pipeline.annotations.marks import events_of
from pipeline.annotations.reviewed_labels import (
    is_about_boundaries,
    remembered_labels,
    report_absent,
    with_absent_named,
    with_decisions,
)
from pipeline.core.segments import Segment
from pipeline.core.wording import counted
from pipeline.outputs.export.segments import ExportedSegments, Review, likely_path
from pipeline.storage.journal import Journal, ReviewedVideo
from pipeline.storage.workspace import Workspace
from pipeline.videos.files import stat_video

logger = logging.getLogger(__name__)


def files_to_review(paths: Mapping[str, Path], workspace: Workspace) -> dict[str, ReviewedVideo]:
    """Describe some files, by name, so that their decisions can be found."""
    return reviewed_files(stat_video(name, path, workspace.digests) for name, path in paths.items())


def decided_predictions(exported: ExportedSegments, journal: Journal) -> ExportedSegments:
    """Replace each predicted segment that a decision answers by what was accepted, if anything.

    A confirmed event has the score 1. It answers itself, so an export can be exported again.
    """
    decisions = Decisions(journal, _predicted_videos(exported, journal.workspace))
    all_marks = (mark for video in decisions.videos for mark in decisions.marks(video).values())
    if any(mark.verdict == "watched" for mark in all_marks):
        decisions.set_sources(remembered_labels(journal, decisions.videos))
    exported = _with_present_classes(exported, decisions)
    _warn_of_undone_renames(exported, decisions)
    are_boundaries = exported.classes == [BOUNDARY]
    segments, review = dict(exported.segments), Review()
    right_count = wrong_count = 0
    for video in decisions.decided_videos:
        if video not in decisions.videos or not decisions.count([video], boundaries=are_boundaries):
            continue
        marked, listed = decisions.marked(video, are_boundaries), segments.get(video, ())
        verdicts, known = marked.verdicts(listed, ()), marked.known(())
        right_count += verdicts.count(True)
        wrong_count += verdicts.count(False)
        confirmed = [Segment(video, *event) for event in events_of(known)]
        still_open = [
            each for each, verdict in zip(listed, verdicts, strict=True) if verdict is None
        ]
        if confirmed or video in segments:
            segments[video] = _in_order([*still_open, *confirmed])
        review.confirmed.update(confirmed)
        review.points[video] = () if are_boundaries else known.points
        review.watched[video] = marked.watched_by_class
        review.decided[video] = known.tags | {span.label for span in known.rejections}
    _report_namesakes(decisions)
    if not review.decided:
        return exported
    _report(len(review.confirmed), right_count, wrong_count)
    review.unsought.update({each.label for each in review.confirmed} - {*exported.sought_classes})
    if not exported.sought_classes:  # With no record, the rows tell what was looked for.
        review.unsought.difference_update(exported.classes)
    sought = exported.sought_classes or exported.classes
    return replace(exported, segments=segments, sought_classes=sought, review=review)


def decided_labels(
    labels: Annotations, videos: Mapping[str, ReviewedVideo], journal: Journal
) -> tuple[Annotations, Review | None]:
    """Return labels with the decisions on these videos, and which events those have confirmed."""
    decisions = Decisions(journal, videos)
    labels = with_absent_named(labels, decisions)[0].named_like(videos)
    are_boundaries = is_about_boundaries(labels, decisions)
    merged = with_decisions(labels, decisions)
    absent = decisions.absent.keys() - labels.keys()
    report_absent(decisions, absent)
    merged = merged.of_videos(merged.keys() - absent)
    decided = [video for video in decisions.decided_videos if video in merged]
    if not decided:
        return merged, None
    review, earlier = Review(), decisions.with_present_classes(labels)
    removed_count = added_count = 0
    for video in decided:
        before = set(events_of(earlier[video]) if video in earlier else ())
        after = set(events_of(merged[video]))
        removed_count += len(before - after)
        added_count += len(after - before)
        accepted = after.intersection(decisions.marked(video, are_boundaries).accepted)
        review.confirmed.update(Segment(video, *event) for event in accepted)
    logger.info(
        f"Decisions from `pipeline review` add {counted(added_count, 'event')} to the labels, and "
        f"remove or replace {removed_count:,}; --no-decisions leaves them out"
    )
    return merged, review


def _report_namesakes(decisions: Decisions) -> None:
    """Name the decided videos that might be taken for the source's. Others need no mention."""
    stems = {Path(video).stem for video in decisions.videos}
    namesakes = [name for name, key in decisions.absent.items() if Path(key.name).stem in stems]
    report_absent(decisions, namesakes, "outside these results", logging.INFO)


def _predicted_videos(exported: ExportedSegments, workspace: Workspace) -> dict[str, ReviewedVideo]:
    """Identify a source's videos by its record or, without one, by the files that they fit."""
    videos = {name: ReviewedVideo(name) for name in exported.segments}
    videos |= files_to_review(exported.paths, workspace)
    for name, entry in {**exported.trained_on, **exported.predicted}.items():
        if known := exported.known.get(name):
            videos[name] = ReviewedVideo(name, known.sha256, likely_path(known))
        elif entry.sha256:
            videos[name] = ReviewedVideo(name, entry.sha256)
    return videos


def _with_present_classes(exported: ExportedSegments, decisions: Decisions) -> ExportedSegments:
    if not decisions.journal.renames:
        return exported
    present = decisions.present_name

    def renamed(classes: Collection[str]) -> list[str]:
        return sorted({*map(present, classes)})

    if former := sorted(decisions.journal.renames.keys() & set(exported.classes)):
        changes = ", ".join(f"{label} is now {present(label)}" for label in former)
        logger.info(f"As renamed in `pipeline review`, {changes}")
    return replace(
        exported,
        segments={
            video: [segment._replace(label=present(segment.label)) for segment in segments]
            for video, segments in exported.segments.items()
        },
        sought_classes=renamed(exported.sought_classes),
        predicted={
            name: video.model_copy(update={"unlearnt_classes": renamed(video.unlearnt_classes)})
            for name, video in exported.predicted.items()
        },
    )


def _warn_of_undone_renames(exported: ExportedSegments, decisions: Decisions) -> None:
    """Say so if a model was trained while a class had a name that an undo has since taken back."""
    classes = exported.classes
    for new, old in decisions.journal.undone_renames.items():
        if new in classes and (present := decisions.present_name(old)) not in classes:
            logger.warning(
                f"The renaming of {present} to {new} was undone, so the two count apart and an "
                "event may be in both; rename it again, or retrain"
            )


def _in_order(segments: Sequence[Segment]) -> list[Segment]:
    return sorted(segments, key=lambda each: (each.start_seconds, each.end_seconds, each.label))


def _report(confirmed_count: int, right_count: int, wrong_count: int) -> None:
    logger.info(
        f"Decisions from `pipeline review` remove {counted(wrong_count, 'segment')}, and put "
        f"{counted(confirmed_count, 'confirmed event')} in the place of {right_count:,}; "
        "--no-decisions leaves them out"
    )
