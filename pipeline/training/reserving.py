"""Sets videos aside before a review's first decision, and keeps their decisions from training."""

import hashlib
from collections.abc import Collection, Mapping
from contextlib import nullcontext

from pipeline.annotations.annotation import VideoAnnotation
from pipeline.annotations.collection import Annotations
from pipeline.extraction.collection import FeatureCollection
from pipeline.storage.holdouts import HOLD_OUT_FILE, HoldOuts, Side, Sides, last_unrecorded_run
from pipeline.storage.journal import ReviewedVideo
from pipeline.storage.workspace import Workspace
from pipeline.training.groups import GroupedVideos
from pipeline.training.holdout import groups_without_watched_time
from pipeline.training.stratify import draw_hold_out
from pipeline.videos.names import without_extension

_LEAST_GROUPS_TO_RESERVE = 5


def reserve_hold_out(
    workspace: Workspace,
    videos: Mapping[str, ReviewedVideo],
    labels: Annotations,
    truth: Annotations | None = None,
    *,
    spared: Collection[str] = (),
    record: bool = False,
) -> set[str]:
    """Return the videos that runs will not train on, and set some aside if none is yet.

    A review's queue touches every video, and one that was trained on can never be held out. So the
    hold-out has to be there before the first decision. It is the test and val splits of the labels
    or the truth; else the recorded one; else about a fifth of the groups, if there are five.

    Args:
        workspace: Remembers the hold-out.
        videos: All the videos, by name.
        labels: The label file without the decisions, under the videos' full names. It may be empty.
        truth: The labels to score against, likewise.
        spared: Videos whose groups are not to be drawn, such as those with a search's examples.
        record: Whether to save a new draw, so that later runs keep exactly these videos out.
            Without it nothing is written, and the same arguments give the same videos.
    """
    grouped = _all_grouped(videos, labels, truth)
    path = workspace.path / HOLD_OUT_FILE
    claim = workspace.claims.awaiting("hold-out", str(path), quietly=True)
    with claim if record else nullcontext():
        hold_outs = HoldOuts.load(path)
        if held := _set_apart(grouped, labels, truth, hold_outs):
            return held & videos.keys()
        if any(annotation.split for annotation in labels.values()):
            return set()
        sides = hold_outs.drawn.setdefault(hold_outs.share, Sides())
        trained = grouped.on_side("train", sides) | grouped.on_side("train", hold_outs.for_truth)
        if not path.exists() and (run := last_unrecorded_run(workspace.runs_folder)):
            held = {video for video in videos if run.is_scored_by_video.get(video)}
            trained = grouped.labelled.keys() - run.is_scored_by_video.keys()
        kept_groups = grouped.groups_of((trained | set(spared)) & videos.keys())
        groups = grouped.groups_of(held) or _draw_groups(
            grouped, truth, hold_outs.share, kept_groups
        )
        held = grouped.in_groups(groups) & videos.keys()
        if record:
            for name, video in videos.items():
                side: Side = "test" if name in held else "train"
                sides.by_name[without_extension(name)] = side
                if video.sha256:
                    sides.by_content[video.sha256] = side
            hold_outs.save(path)
    return held


def _all_grouped(
    videos: Mapping[str, ReviewedVideo], labels: Annotations, truth: Annotations | None
) -> GroupedVideos:
    """Link all the videos, labelled or not, as a run would link them."""
    sha256s = {name: video.sha256 for name, video in videos.items() if video.sha256}
    # A run knows imported features by their names.
    first_names = {sha256: name for name, sha256 in reversed(sha256s.items())}
    identities = {
        name: (video.sha256 if video.path else first_names.get(video.sha256 or "")) or name
        for name, video in videos.items()
    }
    listed = labels.holding(
        labels.get(name) or VideoAnnotation(name, watched=()) for name in videos
    )
    return GroupedVideos.of(listed, truth, identities, sha256s)


def _set_apart(
    videos: GroupedVideos, labels: Annotations, truth: Annotations | None, record: HoldOuts
) -> set[str]:
    """Return the videos that a split or the record keeps from training, with their groups."""
    stated = _in_held_splits(labels) & videos.group_by_video.keys()
    of_truth = _in_held_splits(truth)
    recorded = videos.on_side("test", record.last_drawn) | videos.on_side("test", record.for_truth)
    linked = videos.in_groups(videos.groups_of(stated | of_truth | recorded))
    return (linked - labels.in_split("train").keys()) | of_truth


def _in_held_splits(annotations: Annotations | None) -> set[str]:
    return set(annotations.in_split("test", "val")) if annotations else set()


def _draw_groups(
    videos: GroupedVideos, truth: Annotations | None, share: float, kept_groups: set[str]
) -> set[str]:
    """Draw a share of all the groups: the labelled ones as a run would, and the rest by chance."""
    groups, labelled = set(videos.group_by_video.values()), videos.groups_of(videos.labelled)
    with_truth = videos.groups_of(truth.labelled() if truth else ())
    # As in a run, a truth of a few videos, or of videos that the labels lack, is meant for scoring.
    scored = ((with_truth - labelled) or with_truth) - kept_groups
    if scored and 2 * len(scored) <= len(groups):
        return scored
    if len(groups) < _LEAST_GROUPS_TO_RESERVE:
        return set()
    unwatched = groups_without_watched_time(videos, truth)
    tags = {group: each for group, each in videos.tags_by_group().items() if group not in unwatched}
    held = draw_hold_out(tags, share, dict.fromkeys(kept_groups & tags.keys(), False))
    free = sorted(
        groups - labelled - kept_groups,
        key=lambda group: (group not in with_truth, hashlib.sha256(group.encode()).digest()),
    )
    return held.union(free[: max(round(share * len(groups)) - len(held), 0)])


def with_reserved_split(truth: Annotations, features: FeatureCollection) -> Annotations:
    """Give a truth without splits the sides that a review has reserved for all of its videos.

    Otherwise a run would hold out whichever of them have no decision yet.
    """
    sides = HoldOuts.load(features.workspace.path / HOLD_OUT_FILE).last_drawn
    splits = {
        video: sides.find(features.sha256_by_name.get(video), without_extension(video))
        for video in truth.labelled()
    }
    is_reserved = all(splits.values()) and "test" in splits.values()
    return truth.with_splits(splits) if is_reserved and not truth.splits else truth


def without_training_on_held_out(
    labels: Annotations,
    of_file: Annotations,
    truth: Annotations | None,
    features: FeatureCollection,
    decided: Collection[str],
    *,
    keeps_record: bool,
) -> Annotations:
    """Move to test each decided video that `reserve_hold_out` would name, but that is to train.

    Args:
        labels: The labels with the decisions, each video in its split.
        of_file: The label file alone.
        truth: The labels to score against, if they were given.
        features: The videos, with their copies identified.
        decided: The videos that have decisions.
        keeps_record: Whether the recorded hold-out counts, as it does without --hold-out.
    """
    record = HoldOuts.load(features.workspace.path / HOLD_OUT_FILE) if keeps_record else HoldOuts()
    videos = GroupedVideos.of(labels, truth, features.identities, features.sha256_by_name)
    held_out = _set_apart(videos, of_file, truth, record).intersection(decided)
    return labels.with_splits(
        dict.fromkeys(held_out & labels.in_split("train", None).keys(), "test")
    )
