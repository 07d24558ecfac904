"""Reads the label file and a review's decisions as one set of labels."""

import logging
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path

from pipeline.annotations.annotation import VideoAnnotation
from pipeline.annotations.check import with_videos
from pipeline.annotations.collection import Annotations
from pipeline.annotations.decisions import Decisions, reviewed_videos
from pipeline.annotations.marks import without_labels
from pipeline.annotations.options import ReadOptions
from pipeline.annotations.reading import read_for_run
from pipeline.core.errors import InputError
from pipeline.core.wording import counted, named
from pipeline.storage.holdouts import HOLD_OUT_FILE, HoldOuts
from pipeline.storage.journal import Journal, ReviewedVideo
from pipeline.storage.records import ImportedSet
from pipeline.storage.runs import RunInputs
from pipeline.storage.workspace import Workspace
from pipeline.videos.folder import VideoFolder, choose_source, names_beside
from pipeline.videos.names import without_extension

logger = logging.getLogger(__name__)

_INPUTS_FILE = "inputs.json"


def find_decisions(workspace: Workspace, source: VideoFolder | ImportedSet) -> Decisions | None:
    """Return the decisions as they bear on a source's videos, or None if there never was one."""
    journal = Journal(workspace)
    return Decisions(journal, reviewed_videos(source)) if journal.revision else None


def label_file(
    source: VideoFolder | ImportedSet,
    decisions: Decisions,
    path: Path | None = None,
    options: ReadOptions | None = None,
    *,
    needed: Collection[str | None] = (),
) -> Annotations:
    """Read the label file alone, under the videos' full names. It may have only `?` rows.

    Args:
        source: The videos.
        decisions: They know the videos of other folders, which the file may name too.
        path: The file. By default it is the source's, which gives no labels if it does not exist.
        options: How to read it.
        needed: The splits in which every labelled name has to fit a video.

    Raises:
        InputError: If the file cannot be read, or a needed name fits no video.
    """
    if path is None and not source.labels.exists():
        return Annotations.of(source.labels, ())
    options = with_videos(options or ReadOptions(), source)
    labels = read_for_run(path or source.labels, options, may_be_unlabelled=True)
    labels, absent = with_absent_named(labels, decisions)
    # Nobody has all of a benchmark's videos.
    names, needed = [*source.names, *absent], () if labels.is_benchmark else needed
    return labels.matched([*names, *names_beside(source)], needed=needed).of_videos(names)


def remember_label_file(workspace: Workspace, path: Path | None, options: ReadOptions) -> None:
    """Note the label file that a review decides beside. None is the one by the videos."""
    folder = workspace.review_folder
    inputs = RunInputs.of(
        folder,
        labels=path,
        truth=None,
        fps=options.fps,
        columns=options.columns,
        encoding=options.encoding,
    )
    inputs.save(folder / _INPUTS_FILE)


def remembered_labels(journal: Journal, videos: Mapping[str, ReviewedVideo]) -> Annotations:
    """Read what the last review's label file now says of some videos, which go by their content."""
    workspace = journal.workspace
    record, nothing = workspace.review_folder / _INPUTS_FILE, Annotations.of(Path(), ())
    if not record.exists():
        return nothing
    try:
        inputs, source = RunInputs.load(record), choose_source(workspace, None)
        own = Decisions(journal, reviewed_videos(source))
        options = ReadOptions.of(inputs.fps, inputs.columns, inputs.encoding)
        labels = label_file(source, own, inputs.files(record.parent)[0], options)
    except (InputError, OSError) as error:
        logger.warning(f"Taking the label file as it was when time was marked as watched: {error}")
        return nothing
    listed = labels.labelled().of_videos(own.videos)
    by_sha256 = {own.videos[name].sha256: each for name, each in listed.items()}
    return labels.holding(
        replace(each, video=name)
        for name, video in videos.items()
        if video.sha256 and (each := by_sha256.get(video.sha256))
    )


def with_absent_named(labels: Annotations, decisions: Decisions) -> tuple[Annotations, list[str]]:
    """Resolve the names that `labels --out` gave to videos that were not at hand.

    Returns:
        The labels, and the names in them of the videos that still are not at hand.
    """
    meant = {name: video for name in labels if (video := decisions.meant_by(name))}
    absent = [video for video in meant.values() if video not in decisions.videos]
    return labels.renamed(meant) if meant else labels, absent


def with_decisions(
    labels: Annotations, decisions: Decisions, *, boundaries: bool | None = None
) -> Annotations:
    """Return the labels and all the decisions as one, those on absent videos included.

    Args:
        labels: What `label_file` gives. If it has splits, each video that is new to it gets one.
        decisions: The decisions.
        boundaries: Whether the marks on boundaries apply. By default the result is of one kind, as
            a table has to be: boundaries if the file holds those, or if there is nothing else.
    """
    absent = [name for name in decisions.absent if name not in labels]
    listed = labels.holding(
        [*labels.values(), *(VideoAnnotation(name, watched=()) for name in absent)]
    )
    is_one_kind = False
    if boundaries is None:
        is_one_kind = boundaries = is_about_boundaries(labels, decisions)
    merged = decisions.applied_to(listed, boundaries=boundaries)
    merged = merged.holding(
        without_labels(each) if is_one_kind and not each.boundaries else each
        for each in merged.values()
        if each.is_labelled or each.video in labels
    )
    return with_new_videos_placed(merged, decisions.journal.workspace)


def is_about_boundaries(labels: Annotations, decisions: Decisions) -> bool:
    """Tell whether a label file holds boundaries, or neither it nor a decision has any action."""
    has_actions = labels.labelled() or decisions.count(decisions.decided_videos, boundaries=False)
    return labels.has_boundaries or not has_actions


def with_new_videos_placed(labels: Annotations, workspace: Workspace) -> Annotations:
    """If some videos have a split, give each labelled one that has none its group's.

    Failing that, it goes to test if the workspace holds it or its group out, and else to train.
    """
    if not any(annotation.split for annotation in labels.values()):
        return labels
    record = HoldOuts.load(workspace.path / HOLD_OUT_FILE)
    held_out = {video for video in labels if record.holds_out(without_extension(video))}
    return labels.with_missing_splits(held_out)


def report_decisions(
    decisions: Decisions, labels: Annotations, *, boundaries: bool, verb: str = "Using"
) -> None:
    """Say how many decisions some labels hold, and why they lack any others.

    Args:
        decisions: All the decisions.
        labels: The labels that are used, with the decisions in them.
        boundaries: Whether the marks on boundaries were applied.
        verb: What is done with them.
    """
    decided = decisions.decided_videos
    with_boundaries = {video for video in decided if video in labels and labels[video].boundaries}
    with_actions = labels.labelled().keys() & set(decided) - with_boundaries
    action_count = decisions.count(with_actions, boundaries=False)
    boundary_count = decisions.count(with_boundaries, boundaries=True)
    if action_count or boundary_count:
        logger.info(
            f"{verb} {counted(action_count + boundary_count, 'decision')} from `pipeline review`, "
            f"in {counted(len(with_actions | with_boundaries), 'video')}; --no-decisions leaves "
            "them out"
        )
    absent = [name for name in decisions.absent if name not in labels]
    report_absent(decisions, absent)
    present = set(decided).difference(absent)
    if unused := decisions.count(present, boundaries=True) - boundary_count:
        reason = (
            "they count only in videos that are watched throughout, with nothing undecided"
            if boundaries
            else "they are no actions; `pipeline run sboco` learns from them"
        )
        logger.info(f"Leaving out {counted(unused, 'decision')} on boundaries, as {reason}")
    if boundaries and (unused := decisions.count(present, boundaries=False) - action_count):
        logger.info(f"Leaving out {counted(unused, 'decision')} on actions, beside boundaries")


def report_absent(
    decisions: Decisions,
    videos: Collection[str],
    which: str = "not at hand",
    level: int = logging.WARNING,
) -> None:
    """Name the videos whose decisions are left out, if there are any. `which` describes them."""
    if videos:
        count, video_count = decisions.count(videos), counted(len(videos), "video")
        message = f"Leaving out {counted(count, 'decision')} on {video_count} {which}"
        logger.log(level, f"{message}: {named(sorted(videos))}")
