"""Gives labels that have no split one that keeps groups whole and stays the same between runs."""

import logging
from collections import defaultdict
from collections.abc import Collection

from pipeline.annotations.collection import Annotations
from pipeline.core.wording import counted, named
from pipeline.extraction.collection import FeatureCollection
from pipeline.storage.holdouts import HOLD_OUT_FILE, HoldOuts, Side, Sides, last_unrecorded_run
from pipeline.training.groups import GroupedVideos
from pipeline.training.stratify import draw_hold_out
from pipeline.videos.names import without_extension

logger = logging.getLogger(__name__)


def with_hold_out(
    annotations: Annotations,
    truth: Annotations | None,
    features: FeatureCollection,
    share: float | None,
    decided: Collection[str] = (),
) -> Annotations:
    """Put each labelled video in the training or the test split, unless the labels do.

    Args:
        annotations: The labels to learn from.
        truth: The labels to score against, if there are any.
        features: The videos, with their copies identified. Their workspace remembers the hold-out.
        share: The share of the videos to hold out, or None for the truth's or the last one used.
        decided: The videos with a review's decisions. They are never added to a recorded hold-out.
    """
    if annotations.splits:
        _warn_of_divided_groups(annotations)
        return annotations.with_missing_splits()
    videos = GroupedVideos.of(annotations, truth, features.identities, features.sha256_by_name)
    held: set[str] = set()
    if share != 0:
        path = features.workspace.path / HOLD_OUT_FILE
        with features.workspace.claims.awaiting("hold-out", str(path), quietly=True):
            record = HoldOuts.load(path)
            if not path.exists():
                first_share = share or record.share
                record.drawn[first_share] = _unrecorded_sides(videos, features, first_share)
            # A review may have reserved videos before they were hashed, and so only by name.
            for video, sha256 in features.sha256_by_name.items():
                record.last_drawn.identify(sha256, without_extension(video))
            if share is None:
                _keep_for_training(videos, decided, record.last_drawn)
            held = _choose(videos, truth, share, record)
            record.save(path)
    splits = {video: "test" if video in held else "train" for video in videos.labelled}
    return annotations.with_splits(splits)


def folds(annotations: Annotations, count: int, seed: int) -> list[set[str]]:
    """Divide the labelled videos into folds that keep groups whole and share out every class."""
    videos = GroupedVideos.of(annotations, None, {video: video for video in annotations}, {})
    return [fold & videos.labelled.keys() for fold in videos.folds(count, seed)]


def _keep_for_training(videos: GroupedVideos, decided: Collection[str], sides: Sides) -> None:
    """Put the decided videos that are new to a hold-out on the training side, with their groups."""
    if not sides.by_name:
        return
    placed = videos.groups_of(videos.on_side("test", sides) | videos.on_side("train", sides))
    for video in videos.with_features(videos.labelled.keys() & set(decided)):
        if videos.group_by_video[video] not in placed:
            sides.remember(videos.sha256_by_video[video], without_extension(video), "train")


def _unrecorded_sides(videos: GroupedVideos, features: FeatureCollection, share: float) -> Sides:
    """Recover the hold-out of runs of format version 1, so that an upgrade moves no video."""
    sides, workspace = Sides(), features.workspace
    run = last_unrecorded_run(workspace.runs_folder)
    if run is None:
        return sides
    is_scored = {without_extension(video): flag for video, flag in run.is_scored_by_video.items()}
    for video in videos.with_features(videos.labelled):
        sha256, name = videos.sha256_by_video[video], without_extension(video)
        cached = workspace.file(sha256, features.recipes[0]).path
        if is_scored.get(name):
            sides.remember(sha256, name, "test")
        elif name not in is_scored and cached.stat().st_mtime <= run.finished_seconds:
            sides.remember(sha256, name, "train")
    # If far more were scored than the share, that run had another one, or a split of its own.
    held_count = len(videos.on_side("test", sides))
    return sides if 0 < held_count <= 1.5 * share * len(videos.labelled) + 1 else Sides()


def _warn_of_divided_groups(annotations: Annotations) -> None:
    splits_by_group: defaultdict[str, set[str]] = defaultdict(set)
    for annotation in annotations.values():
        if annotation.group and annotation.split:
            splits_by_group[annotation.group].add(annotation.split)
    if divided := sorted(group for group, splits in splits_by_group.items() if len(splits) > 1):
        logger.warning(
            f"The labels' own split divides {counted(len(divided), 'group')}, "
            f"so the scores may flatter the model: {named(divided)}"
        )


def _choose(
    videos: GroupedVideos, truth: Annotations | None, share: float | None, record: HoldOuts
) -> set[str]:
    """Return the videos to hold out, and note their sides in the record."""
    labelled = videos.with_features(videos.labelled)
    with_truth = videos.with_features(v for v, known in (truth or {}).items() if known.is_labelled)
    if (
        truth
        and share is None
        and (scored := _meant_for_scoring(videos, truth, with_truth, record))
    ):
        sides = record.for_truth
        scored |= videos.on_side("test", record.last_drawn) - videos.on_side("train", sides)
        held = videos.in_groups(videos.groups_of(scored))
        if withheld := held & labelled:
            count = counted(len(withheld), "labelled video")
            logger.info(f"The labels have no split, so the truth decides: not training on {count}")
    else:
        record.share = share or record.share
        record.scored_truth_on_drawn |= bool(with_truth) and with_truth != labelled
        sides = record.drawn.setdefault(record.share, Sides())
        if share is None and labelled & videos.on_side("test", record.for_truth):
            sides.adopt(record.for_truth)
        # The truth's other videos are scored too, so their groups must not train.
        grouped = {video for video in with_truth - labelled if truth and truth[video].group}
        unwatched = groups_without_watched_time(videos, truth) if share is None else set()
        held = _draw(videos, record.share, sides, grouped, unwatched)

    earlier_held, earlier_trained = videos.on_side("test", sides), videos.on_side("train", sides)
    if moved := sorted(labelled & ((earlier_held - held) | (earlier_trained & held))):
        logger.warning(
            f"To keep groups and the truth's videos apart from training, "
            f"{counted(len(moved), 'video')} changed sides, so scores no longer compare with "
            f"earlier ones: {named(moved)}"
        )
    for video in sorted(labelled | videos.with_features(held)):
        side: Side = "test" if video in held else "train"
        sides.remember(videos.sha256_by_video[video], without_extension(video), side)
    # A held-out video that has since failed is still scored, as one in which nothing was found.
    return held | (earlier_held - videos.identity_by_video.keys())


def _meant_for_scoring(
    videos: GroupedVideos, truth: Annotations, with_truth: set[str], record: HoldOuts
) -> set[str]:
    """Return the videos that a truth file sets apart, or none if it leaves that to a draw.

    Those are its test videos; else those that the labels lack; else all, if they are few.
    """
    labelled = videos.with_features(videos.labelled)
    earlier_held = with_truth & videos.on_side("test", record.for_truth)
    if tested := {video for video in with_truth if truth[video].split == "test"}:
        return tested
    identities = {videos.identity_by_video[video] for video in labelled}
    if unlabelled := {v for v in with_truth if videos.identity_by_video[v] not in identities}:
        return unlabelled | earlier_held
    if earlier_held and with_truth != labelled:
        return with_truth - videos.on_side("train", record.for_truth)
    drawn = videos.on_side("test", record.last_drawn)
    is_scored_on_drawn = record.scored_truth_on_drawn and not with_truth.isdisjoint(drawn)
    are_few = 2 * len(with_truth) <= len(labelled)
    return with_truth if are_few and not is_scored_on_drawn else set()


def groups_without_watched_time(videos: GroupedVideos, truth: Annotations | None) -> set[str]:
    """Return the groups of which only single segments are decided, by the labels or the truth."""
    annotations = [*videos.labelled.values(), *(truth or {}).values()]
    watched = (each.video for each in annotations if each.watched or each.untimed_tags)
    return videos.groups_of(videos.labelled) - videos.groups_of(watched)


def _draw(
    videos: GroupedVideos, share: float, sides: Sides, scored: set[str], unwatched: set[str]
) -> set[str]:
    """Return the videos to hold out: the earlier and the `scored` ones, and enough new ones.

    No new ones are from the `unwatched` groups. Those cannot show a false segment that nobody has
    rejected, so their scores would mean little, and their few labels are worth more in training.
    """
    held_groups = videos.groups_of(videos.on_side("test", sides))
    passed_over = unwatched - held_groups - videos.groups_of(scored)
    tags_by_group = {
        group: tags for group, tags in videos.tags_by_group().items() if group not in passed_over
    }
    trained_groups = videos.groups_of(videos.on_side("train", sides))
    # A group that has only now joined videos of both sides is drawn afresh.
    settled = {
        group: group in held_groups for group in (held_groups ^ trained_groups) & {*tags_by_group}
    }
    settled |= dict.fromkeys(videos.groups_of(scored) & {*tags_by_group}, True)
    held = videos.in_groups(draw_hold_out(tags_by_group, share, settled))

    labelled = videos.with_features(videos.labelled)
    if count := len(held & labelled):
        logger.info(
            f"The labels have no split, so {count} of {counted(len(labelled), 'video')} are held "
            "out to be scored, the same ones each time; --hold-out 0 trains on all"
        )
    elif "test" in sides.by_name.values() and not tags_by_group.keys() - settled.keys():
        logger.info("None of the held-out videos has labels yet; review some to get scores")
    elif passed_over and not tags_by_group:
        logger.info(
            "The labels have no split and no watched time, so none is held out; "
            "--folds 5 scores the accepted and rejected segments"
        )
    else:
        logger.warning(
            "The labels have no split, and too few videos of each class to hold any out; label "
            "more, as groups stay whole and a video that has been trained on stays in training"
        )
    return held & videos.labelled.keys()
