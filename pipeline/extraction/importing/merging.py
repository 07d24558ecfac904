"""Adds what one source gives now to an imported set, and loses no video unasked."""

import logging
from collections.abc import Collection
from pathlib import Path

from pipeline.core.errors import InputError
from pipeline.core.wording import counted, named
from pipeline.storage.locations import real_path
from pipeline.storage.records import ImportedSet

logger = logging.getLogger(__name__)

_UNLIKE = "holds features of another width or rate, or other columns; import these alike"


def merge(old: ImportedSet, new: ImportedSet, drop_missing: bool) -> ImportedSet:
    """Return the whole set, given what it held and what one source gives now.

    A source that is imported again updates its videos. Those that have left it stay, unless
    `drop_missing` is set, since imported features cannot be made again.
    """
    ((source, videos_now),) = new.names_by_source.items()
    other_sources: dict[Path, list[str]] = {}
    videos_before: set[str] = set()
    for path, videos in old.names_by_source.items():
        if real_path(path) == real_path(source):
            videos_before.update(videos)
        else:
            other_sources[path] = videos
    videos_of_others = set[str]().union(*other_sources.values())

    missing = _missing_videos(old, new, videos_before - videos_of_others)
    staying = [video for video in missing if video in new.problems or not drop_missing]
    if old.recipes != new.recipes:
        if other_sources:
            raise InputError(f"{old.name} {_UNLIKE}, or choose another --features")
        if not drop_missing:
            _check_nothing_is_lost(old, new, missing)
        staying = []
    kept_videos = videos_of_others.union(staying)
    kept = {video: sha256 for video, sha256 in old.sha256_by_name.items() if video in kept_videos}
    for video, sha256 in new.sha256_by_name.items():
        if kept.get(video, sha256) != sha256:
            raise InputError(
                f"{old.name} has another {video}; rename one, or choose another --features"
            )

    if staying:
        advice = "" if drop_missing else "; --drop-missing drops those whose files are gone"
        logger.warning(
            f"Kept the earlier features of {counted(len(staying), 'video')} that {source} no "
            f"longer gives: {named(staying)}{advice}"
        )
    if dropped := sorted(set(missing) - set(staying)):
        logger.info(f"Dropped {counted(len(dropped), 'video')}: {named(dropped)}")
    labels = old.labels if other_sources and old.labels.exists() else new.labels
    if new.labels != labels and new.labels.exists():
        logger.warning(
            f"The set's labels stay {labels}; add those of {new.labels} to them, or give --labels"
        )
    sha256_by_name = dict(sorted((kept | new.sha256_by_name).items()))
    clocks = {video: clock for video, clock in old.clock_by_name.items() if video in kept}
    problems = {video: p for video, p in old.problems.items() if video in videos_of_others}
    problems |= new.problems
    return ImportedSet(
        name=new.name,
        recipes=new.recipes,
        names_by_source=other_sources | {source: list(dict.fromkeys([*videos_now, *staying]))},
        labels=labels,
        sha256_by_name=sha256_by_name,
        clock_by_name=dict(sorted((clocks | new.clock_by_name).items())),
        problems={video: p for video, p in problems.items() if video not in sha256_by_name},
    )


def _missing_videos(old: ImportedSet, new: ImportedSet, videos: Collection[str]) -> list[str]:
    """Return those of the videos that `new` has no features for, not even under a new name."""
    digests_with_new_names = {
        sha256 for video, sha256 in new.sha256_by_name.items() if video not in old.sha256_by_name
    }
    return [
        video
        for video, sha256 in old.sha256_by_name.items()
        if video in videos
        and video not in new.sha256_by_name
        and sha256 not in digests_with_new_names
    ]


def _check_nothing_is_lost(old: ImportedSet, new: ImportedSet, missing: Collection[str]) -> None:
    """Refuse to replace a set by one of another width or rate that lacks videos or a stream."""
    if missing:
        raise InputError(
            f"{old.name} {_UNLIKE}, give --drop-missing to drop {named(missing)}, "
            "or choose another --features"
        )
    old_widths = [recipe.width for recipe in old.recipes]
    if len(old_widths) == 2 and sum(recipe.width for recipe in new.recipes) in old_widths:
        raise InputError(
            f"{old.name} has RGB and flow, and only one of them is there now; "
            "put the other back, give --drop-missing, or choose another --features"
        )
