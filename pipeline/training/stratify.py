"""Divides groups of tagged videos into parts that each hold their share of every class."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence

import numpy as np

# The classes of each video in a group. A video that belongs with no other is a group of one.
GroupTags = Sequence[Collection[str]]

_NO_CLASS = ""  # stands for the videos in which nothing happens, which are shared out too
_LEAST_TRAINING_VIDEOS = 2  # of a class, as the co-activity loss takes a pair
_MOST_DEALS = 20


def _class_counts(videos: GroupTags) -> Counter[str]:
    return Counter(label for tags in videos for label in sorted(tags) or [_NO_CLASS])


def stratify(
    tags_by_group: Mapping[str, GroupTags],
    shares: Sequence[float],
    seed: int,
    settled: Mapping[str, int] | None = None,
) -> list[set[str]]:
    """Deal groups into parts by iterative stratification (Sechidis et al., 2011).

    The groups with the rarest classes go first, each to the part that most lacks that class.

    Args:
        tags_by_group: The classes of each video, by its group's name.
        shares: Each part's share of the videos. They add up to 1.
        seed: Decides the order of groups whose classes are equally rare.
        settled: The index of the part for each group that is not free to move.

    Returns:
        The names of the groups in each part.
    """
    settled = settled or {}
    counts = {group: _class_counts(videos) for group, videos in sorted(tags_by_group.items())}
    totals = _class_counts([tags for videos in tags_by_group.values() for tags in videos])
    rarest = {group: min(labels, key=totals.__getitem__) for group, labels in counts.items()}
    lacking = {label: total * np.array(shares) for label, total in totals.items()}
    room = sum(map(len, tags_by_group.values())) * np.array(shares)

    order = np.random.default_rng(seed).permutation(list(counts)).tolist()
    order.sort(key=lambda group: (group not in settled, totals[rarest[group]]))
    parts: list[set[str]] = [set() for _ in shares]
    for group in order:
        neediest = int(np.lexsort((room, lacking[rarest[group]]))[-1])
        part = settled.get(group, neediest)
        parts[part].add(group)
        room[part] -= len(tags_by_group[group])
        for label, count in counts[group].items():
            lacking[label][part] -= count
    return parts


def deal_folds(tags_by_group: Mapping[str, GroupTags], count: int, seed: int) -> list[set[str]]:
    """Deal groups into equal folds, and return the names of the groups in each.

    A class that falls wholly into one fold is unknown to that fold's model. So the groups are dealt
    again, a few times, while that happens to a class of several groups.
    """
    classes = {group: _class_counts(tags).keys() for group, tags in tags_by_group.items()}
    group_counts = Counter(label for labels in classes.values() for label in labels)
    divisible = {label for label, groups in group_counts.items() if groups > 1} - {_NO_CLASS}
    deals = []
    for attempt in range(_MOST_DEALS):
        folds = stratify(tags_by_group, [1 / count] * count, seed + (attempt << 32))
        fold_counts = Counter(
            label for fold in folds for label in {k for group in fold for k in classes[group]}
        )
        undivided = sum(fold_counts[label] == 1 for label in divisible)
        deals.append((undivided, attempt, folds))
        if not undivided:
            break
    return min(deals)[-1]


def draw_hold_out(
    tags_by_group: Mapping[str, GroupTags], share: float, settled: Mapping[str, bool]
) -> set[str]:
    """Choose groups that hold a share of the videos, as nearly as whole groups can.

    The same input always gives the same groups, and every class keeps two training videos.

    Args:
        tags_by_group: The classes of each video, by its group's name.
        share: The share of the videos to hold out, from 0 to 0.5.
        settled: For each group that is not free to move, whether it is held out.

    Returns:
        The names of the held-out groups. It is empty if no video with a class can be spared.
    """
    parts = {group: int(is_held) for group, is_held in settled.items()}
    _, drawn = stratify(tags_by_group, (1 - share, share), seed=0, settled=parts)
    always = {group for group, is_held in settled.items() if is_held}
    hold_out = _HoldOut(tags_by_group, share)
    for group in sorted(drawn, key=lambda group: (group not in always, group)):
        if group in always or hold_out.can_spare(group):
            hold_out.add(group)
    free = sorted(tags_by_group.keys() - settled.keys())
    hold_out.fit_size(free)
    hold_out.ensure_a_class(free)
    return hold_out.groups if hold_out.has_a_class else always


class _HoldOut:
    """A hold-out that is being put together, with the counts that say how good it is."""

    def __init__(self, tags_by_group: Mapping[str, GroupTags], share: float) -> None:
        self.groups: set[str] = set()
        self._share = share
        self._counts = {group: _class_counts(videos) for group, videos in tags_by_group.items()}
        self._sizes = {group: len(videos) for group, videos in tags_by_group.items()}
        self._totals = _class_counts([tags for videos in tags_by_group.values() for tags in videos])
        self._training = self._totals.copy()
        self._missing_videos = share * sum(self._sizes.values())  # negative if there are too many

    @property
    def has_a_class(self) -> bool:
        return any(map(self._has_a_class, self.groups))

    def can_spare(self, group: str) -> bool:
        return all(
            self._training[label] - count >= _LEAST_TRAINING_VIDEOS
            for label, count in self._counts[group].items()
            if label != _NO_CLASS
        )

    def add(self, group: str) -> None:
        self.groups.add(group)
        self._training.subtract(self._counts[group])
        self._missing_videos -= self._sizes[group]

    def remove(self, group: str) -> None:
        self.groups.remove(group)
        self._training.update(self._counts[group])
        self._missing_videos += self._sizes[group]

    def fit_size(self, free: Sequence[str]) -> None:
        """Add, remove or exchange free groups while that brings the size nearer to the share."""
        while abs(self._missing_videos) > 0.5:
            # Of each size, only the group that suits the classes best need be tried.
            by_need = sorted(free, key=self._need)
            held = [group for group in reversed(by_need) if group in self.groups]
            spare = [g for g in by_need if g not in self.groups and self.can_spare(g)]
            outgoing = {0: None} | {self._sizes[group]: group for group in held}
            incoming = {0: None} | {self._sizes[group]: group for group in spare}
            error, size_out, size_in = min(
                (abs(self._missing_videos + size_out - size_in), size_out, size_in)
                for size_out in outgoing
                for size_in in incoming
            )
            if error > abs(self._missing_videos) - 1e-9:
                return
            if (group := outgoing[size_out]) is not None:
                self.remove(group)
            if (group := incoming[size_in]) is not None:
                self.add(group)

    def ensure_a_class(self, free: Sequence[str]) -> None:
        """If nothing could be scored yet, add the smallest group with a class, up to a half."""
        spare = [group for group in free if self._has_a_class(group) and self.can_spare(group)]
        if self.has_a_class or not spare:
            return
        smallest = min(spare, key=self._sizes.__getitem__)
        if 2 * self._sizes[smallest] <= sum(self._sizes.values()):
            self.add(smallest)
            self.fit_size([group for group in free if group != smallest])

    def _has_a_class(self, group: str) -> bool:
        return bool(self._counts[group].keys() - {_NO_CLASS})

    def _need(self, group: str) -> float:
        """Return how many videos the hold-out lacks of the group's classes, on average."""
        labels = self._counts[group]
        lacking = (self._training[k] - (1 - self._share) * self._totals[k] for k in labels)
        return sum(lacking) / len(labels)
