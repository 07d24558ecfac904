"""Which videos train, which choose the checkpoint, and which are only scored."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

from pipeline.console import counted, say
from pipeline.labels.holdout import hold_out
from pipeline.labels.labels import Labels
from pipeline.training.fitting import Example


def with_hold_out(labels: Labels, sha256_by_name: Mapping[str, str], share: float) -> Labels:
    """Labels that have no split get one. It goes by content, so copies fall on the same side."""
    tags: defaultdict[str, set[str]] = defaultdict(set)
    for video, own in labels.tags().items():
        if video in sha256_by_name:
            tags[sha256_by_name[video]] |= own
    held = hold_out(tags, share) if share else set()
    if held:
        say(
            f"The labels have no split, so {len(held)} of {counted(len(tags), 'video')} are held "
            "out to be scored, the same ones each time; --hold-out 0 trains on all"
        )
    elif share:
        say("The labels have no split, and too few videos of each class to hold any out")
    splits = {video: "test" for video, sha256 in sha256_by_name.items() if sha256 in held}
    return replace(
        labels, rows=[replace(r, split=splits.get(r.video, "train")) for r in labels.rows]
    )


def examples(labels: Labels, sha256_by_name: Mapping[str, str], *, spans: bool) -> list[Example]:
    """Of the videos that have features."""
    timed = defaultdict(list)
    for segment in labels.instances() if spans else ():
        timed[segment.video].append((segment.label, segment.start_seconds, segment.end_seconds))
    return sorted(
        Example(sha256_by_name[video], tuple(sorted(tags)), tuple(sorted(timed[video])))
        for video, tags in labels.tags().items()
        if video in sha256_by_name
    )


@dataclass(frozen=True)
class Unseen:
    """The videos that may be scored."""

    untouched: Collection[str]
    choosers: Collection[str]  # they chose the checkpoint

    def part_of(self, labels: Labels) -> Labels:
        """The test split where there is one, else all that played no part, else the choosers."""
        own = labels.of_videos(self.untouched)
        if "test" in own.splits:
            return own.in_split("test")
        return own if any(own.tags().values()) else labels.of_videos(self.choosers)
