"""Links the videos that belong together, which no hold-out, fold or resampling may part."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Self

from pipeline.annotations.annotation import BOUNDARY, VideoAnnotation
from pipeline.annotations.collection import Annotations, linked_groups
from pipeline.storage.holdouts import Side, Sides
from pipeline.training.stratify import GroupTags, deal_folds
from pipeline.videos.names import without_extension


@dataclass(frozen=True)
class GroupedVideos:
    """The videos that a hold-out or folds divide, in groups that must stay whole.

    Videos are in one group if the labels or the truth say so, or if they are copies.
    """

    labelled: Mapping[str, VideoAnnotation]
    identity_by_video: Mapping[str, str]
    sha256_by_video: Mapping[str, str]
    group_by_video: Mapping[str, str]

    @classmethod
    def of(
        cls,
        annotations: Annotations,
        truth: Annotations | None,
        identities: Mapping[str, str],
        sha256_by_video: Mapping[str, str],
    ) -> Self:
        """Link the videos that the labels or the truth list, given each one's identity."""
        together: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
        for annotation in (*annotations.values(), *(truth or {}).values()):
            video = annotation.video
            together["copies", identities.get(video, video)].append(video)
            if annotation.group:
                together["group", annotation.group].append(video)
        group_by_video: dict[str, str] = {}
        for members in linked_groups(together.values()):
            # Named by content, so that the videos' names have no say in the draw.
            group = min(identities.get(video, video) for video in members)
            group_by_video |= dict.fromkeys(members, group)
        labelled = {name: labels for name, labels in annotations.items() if labels.is_labelled}
        return cls(labelled, identities, sha256_by_video, group_by_video)

    def groups_of(self, videos: Iterable[str]) -> set[str]:
        """Return the groups that these videos are in."""
        return {self.group_by_video[video] for video in videos}

    def in_groups(self, groups: Collection[str]) -> set[str]:
        """Return all the videos of these groups, labelled or not."""
        return {video for video, group in self.group_by_video.items() if group in groups}

    def with_features(self, videos: Iterable[str]) -> set[str]:
        """Return those of these videos that have features."""
        return {video for video in videos if video in self.identity_by_video}

    def tags_by_group(self) -> dict[str, GroupTags]:
        """Return the classes of each labelled video with features. Copies count as one video."""
        tags: defaultdict[str, defaultdict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
        for video in self.with_features(self.labelled):
            classes = _classes_and_kinds(self.labelled[video])
            tags[self.group_by_video[video]][self.identity_by_video[video]] |= classes
        return {group: [*by_identity.values()] for group, by_identity in tags.items()}

    def folds(self, count: int, seed: int) -> list[set[str]]:
        """Deal the groups with labels into folds, and return all the videos of each fold."""
        return [self.in_groups(groups) for groups in deal_folds(self.tags_by_group(), count, seed)]

    def on_side(self, side: Side, sides: Sides) -> set[str]:
        """Return the videos that an earlier run has put on a side."""
        return {
            video
            for video in self.group_by_video
            if sides.find(self.sha256_by_video.get(video), without_extension(video)) == side
        }


def _classes_and_kinds(annotation: VideoAnnotation) -> set[str]:
    """Return a video's classes and, as further ones, the kinds of label that some methods need.

    Otherwise, of a few videos with spans among many with tags, none or all might be held out.
    """
    if any(annotation.boundaries):
        return {BOUNDARY}
    has_kind = {"\0times": annotation.timed_actions, "\0spans": annotation.spans}
    return {*annotation.tags, *(kind for kind in has_kind if has_kind[kind])}


def with_linked_groups(
    annotations: Annotations, group_by_video: Mapping[str, str], names: Mapping[str, str]
) -> Annotations:
    """Give all the videos that are linked one group, so that scoring resamples them together.

    Args:
        annotations: The labels or the truth.
        group_by_video: As `GroupedVideos` links them.
        names: The group that the labels or the truth name, for the videos that have one.
    """
    members: defaultdict[str, list[str]] = defaultdict(list)
    for video, group in group_by_video.items():
        members[group].append(video)
    name_by_group = {
        group: min(filter(None, map(names.get, videos)), default=None)
        or (min(videos) if len(videos) > 1 else None)
        for group, videos in members.items()
    }
    return annotations.holding(
        replace(annotation, group=name_by_group[group_by_video[video]])
        for video, annotation in annotations.items()
    )
