"""The annotations of a set of videos, and the matching of written names to videos."""

import logging
import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from pipeline.annotations.annotation import VideoAnnotation, ambiguous_intervals, true_instances
from pipeline.annotations.rows import SPLIT_SPELLINGS, LabelRow, annotation_of, rows_of
from pipeline.core.errors import InputError, nearest
from pipeline.core.segments import Segment
from pipeline.core.wording import counted, joined_with_and
from pipeline.videos.names import VideoNames

logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Annotations(Mapping[str, VideoAnnotation]):
    """Each listed video's annotation, by its name and in the order of the label file.

    A video that is listed but not labelled, say with only a `?` row, is here too, since it may
    have a group or a split. `labelled` leaves those out.

    Attributes:
        path: The file or folder that the labels came from.
        class_order: The classes, if the file orders them, as published checkpoints follow it.
        is_benchmark: Whether they are a public data set's, whose videos may be missing.
        videos_folder: The folder that holds the videos, if it is known.
        rows_by_video: The rows as they were read, so that messages can say where a label stands.
    """

    path: Path
    by_video: Mapping[str, VideoAnnotation]
    class_order: Sequence[str] = ()
    is_benchmark: bool = False
    videos_folder: Path | None = None
    rows_by_video: Mapping[str, Sequence[LabelRow]] = field(default_factory=dict, repr=False)

    @classmethod
    def of(cls, path: Path, annotations: Iterable[VideoAnnotation]) -> Self:
        """Collect annotations that were not read from a file. `path` names them in messages."""
        return cls(path, {annotation.video: annotation for annotation in annotations})

    def __getitem__(self, video: str) -> VideoAnnotation:
        return self.by_video[video]

    def __iter__(self) -> Iterator[str]:
        return iter(self.by_video)

    def __len__(self) -> int:
        return len(self.by_video)

    def place(self, video: str) -> str:
        """Return where a video is first named, to start a message with."""
        rows = self.rows_by_video.get(video)
        return rows[0].place if rows else str(self.path)

    @property
    def splits(self) -> set[str]:
        """The splits that have a labelled video."""
        return {annotation.split for annotation in self.labelled().values() if annotation.split}

    @property
    def has_spans(self) -> bool:
        """Whether some action's start and end are known."""
        return any(annotation.spans for annotation in self.values())

    @property
    def has_points(self) -> bool:
        """Whether some action has a time but no span."""
        return any(annotation.points for annotation in self.values())

    @property
    def has_untimed_tags(self) -> bool:
        """Whether some class is known to happen at times that no label gives."""
        return any(annotation.untimed_tags for annotation in self.values())

    @property
    def has_boundaries(self) -> bool:
        """Whether these are event boundaries, which have no classes."""
        return any(annotation.boundaries for annotation in self.values())

    @property
    def contents(self) -> str:
        """The kinds of label in words, such as "tags and spans", for messages."""
        is_held = {
            "tags": self.has_untimed_tags,
            "points": self.has_points,
            "spans": self.has_spans,
            "boundaries": self.has_boundaries,
        }
        return joined_with_and([kind for kind in is_held if is_held[kind]] or ["no actions"])

    def tags(self) -> dict[str, frozenset[str]]:
        """Return the classes that are known to happen in each labelled video."""
        return {video: annotation.tags for video, annotation in self.labelled().items()}

    def instances(self) -> list[Segment]:
        """Return the spans of all videos."""
        return true_instances(self)

    def points(self) -> list[Segment]:
        """Return the points of all videos, as segments of no length. A span's click is no point."""
        return [
            Segment(video, point.label, point.time_seconds, point.time_seconds)
            for video, annotation in self.items()
            for point in annotation.points
        ]

    def ambiguous(self) -> list[Segment]:
        """Return the ambiguous intervals of all videos, as segments with an empty label."""
        return ambiguous_intervals(self)

    def holding(self, annotations: Iterable[VideoAnnotation]) -> Self:
        """Return these annotations in place of the present ones, as from the same file."""
        return replace(self, by_video={annotation.video: annotation for annotation in annotations})

    def labelled(self) -> Self:
        """Select the videos of which anything is known."""
        return self.holding(annotation for annotation in self.values() if annotation.is_labelled)

    def of_videos(self, videos: Collection[str]) -> Self:
        """Select those of the videos that are listed."""
        selected = set(videos)
        return self.holding(self[video] for video in self if video in selected)

    def in_split(self, *splits: str | None) -> Self:
        """Select the videos of some splits. None stands for the videos that have no split."""
        return self.holding(
            annotation for annotation in self.values() if annotation.split in splits
        )

    def in_named_split(self, name: str) -> Self:
        """Select the split that --split names, which may be "all", or raise an InputError."""
        split = SPLIT_SPELLINGS.get(name.lower(), name.lower())
        if split == "all":
            return self
        if split not in self.splits:
            choices = ", ".join([*sorted(self.splits), "all"])
            raise InputError(f"{self.path} has no {split} split; give --split one of: {choices}")
        return self.in_split(split)

    def with_splits(self, split_by_video: Mapping[str, str | None]) -> Self:
        """Move some videos to other splits. The rest keep theirs."""
        return self.holding(
            replace(annotation, split=split_by_video.get(video, annotation.split))
            for video, annotation in self.items()
        )

    def with_missing_splits(self, held_out: Collection[str] = ()) -> Self:
        """Give each labelled video that has no split its group's, or else put it in train.

        Args:
            held_out: Videos that go to test instead, with their groups, unless those have a split.
        """
        splits_by_group = defaultdict(set)
        for annotation in self.values():
            if annotation.group and annotation.split:
                splits_by_group[annotation.group].add(annotation.split)
        held_groups = {self[video].group for video in held_out} - {None}
        splits = {}
        for video, annotation in self.in_split(None).items():
            of_group = splits_by_group.get(annotation.group or "", set())
            if annotation.is_labelled or annotation.ambiguous:
                is_held = video in held_out or annotation.group in held_groups
                splits[video] = "test" if is_held else "train"
                if len(of_group) == 1:
                    splits[video] = min(of_group)
        return self.with_splits(splits)

    def with_ambiguous(self, intervals: Iterable[Segment]) -> Self:
        """Add ambiguous intervals. A video that only they name does not count as labelled."""
        by_video = dict(self)
        for interval in intervals:
            annotation = by_video.get(interval.video) or VideoAnnotation(interval.video, watched=())
            ambiguous = (*annotation.ambiguous, (interval.start_seconds, interval.end_seconds))
            by_video[interval.video] = replace(annotation, ambiguous=ambiguous)
        return self.holding(by_video.values())

    def full_names(self, videos: Collection[str]) -> dict[str, str | None]:
        """Return which of the videos each written name means, if any.

        Raises:
            InputError: If the name of a labelled video fits several.
        """
        names = VideoNames(videos)
        place_by_name = {name: self.place(name) for name in self}
        try:
            return names.find_all(place_by_name, self._is_other_file)
        except InputError:
            # A name that has only a `?` row is no reason to stop. It counts if it is exact.
            exact = set(videos)
            needed = {
                name: place
                for name, place in place_by_name.items()
                if name in exact or self[name].is_labelled
            }
            return dict.fromkeys(self) | names.find_all(needed, self._is_other_file)

    def unmatched(self, videos: Collection[str]) -> list[str]:
        """List the labelled names that fit none of the videos."""
        full_names = self.full_names(videos)
        return [name for name in self.labelled() if not full_names[name]]

    def no_such_video(self, name: str, videos: Collection[str]) -> str:
        """Say that a written name fits none of the videos, and which is nearest."""
        return f"{self.place(name)}: there is no video {name!r}{nearest(name, videos)}"

    def matched(
        self, videos: Collection[str], *, needed: Collection[str | None], quietly: bool = False
    ) -> Self:
        """Select the annotations of these videos, under their full names.

        Args:
            videos: The full names of the videos that are at hand.
            needed: The splits in which every labelled name has to fit a video.
            quietly: Whether to leave the other names out without a warning.

        Raises:
            InputError: If a needed name fits no video, or a name fits several.
        """
        full_names = self.full_names(videos)
        absent = [name for name in self.labelled() if not full_names[name]]
        for name in absent:
            if self[name].split in needed:
                fault = self.no_such_video(name, videos)
                raise InputError(f"{fault}; correct the name or remove the row")
        if absent and not quietly:
            count = counted(len(absent), "video")
            logger.warning(
                f"{self.path}: passing over {count} not in the folder, such as {absent[0]}"
            )
        return self.renamed(full_names).of_videos(videos)

    def named_like(self, videos: Collection[str]) -> Self:
        """Name the videos as another file does. A name that fits none of its videos stays.

        That file may lack a video, so `a` is not taken for `day1/a` where both are written here.
        """
        fits = {name: video for name, video in self.full_names(videos).items() if video}
        spelt_out = {video for name, video in fits.items() if _depth(name) >= _depth(video)}
        return self.renamed(
            {
                name: video
                for name, video in fits.items()
                if _depth(name) >= _depth(video) or video not in spelt_out
            }
        )

    def renamed(self, video_by_name: Mapping[str, str | None]) -> Self:
        """Rename videos. The rows under several names of one video are read together."""
        names_by_video = defaultdict(list)
        for name in self:
            names_by_video[video_by_name.get(name) or name].append(name)
        by_video, rows_by_video = {}, {}
        for video, names in names_by_video.items():
            annotation = self[names[0]] if len(names) == 1 else self._joined(names, video)
            by_video[video] = replace(annotation, video=video)
            rows_by_video[video] = [row for n in names for row in self.rows_by_video.get(n, ())]
        return replace(self, by_video=by_video, rows_by_video=rows_by_video)

    def _joined(self, names: Sequence[str], video: str) -> VideoAnnotation:
        """Return the annotation that a video would have if its rows all had the same name."""
        rows = []
        for name in names:
            annotation = replace(self[name], video=video)
            if annotation.is_labelled:
                rows += rows_of(annotation, self.place(name))
                continue
            # Only a `?` stretch that was really written overrules what the other names say.
            as_read = self.rows_by_video.get(name, ())
            implied = rows_of(annotation, self.place(name))
            rows += [row for row in implied if row.label or row.says_nothing]
            rows += [replace(row, video=video) for row in as_read if row.verdict == "unwatched"]
        listed_tags = next(filter(None, (self[name].listed_tags for name in names)), None)
        holds_boundaries = any(self[name].boundaries for name in names)
        joined = annotation_of(rows, holds_boundaries=holds_boundaries)
        return replace(joined, listed_tags=listed_tags)

    def _is_other_file(self, name: str) -> bool:
        """Tell whether a written path leads to a file outside the videos folder."""
        if self.videos_folder is None:
            return False
        # Unlike Path.is_file, this accepts a name that is too long for a file.
        files = [path for path in (self.path.parent / name, Path(name)) if os.path.isfile(path)]  # noqa: PTH113
        videos_folder = self.videos_folder.resolve()
        return bool(files) and not any(
            folder.resolve() == videos_folder
            for path in files
            for folder in path.absolute().parents
        )


def linked_groups(links: Iterable[Collection[str]]) -> list[list[str]]:
    """Return each group of videos that are linked, directly or through others, in sorted order."""
    group_by_video: dict[str, set[str]] = {}
    for linked in links:
        groups = [group_by_video.setdefault(video, {video}) for video in linked]
        largest = max(groups, key=len)
        for group in groups:
            if group is not largest:
                largest |= group
                group_by_video |= dict.fromkeys(group, largest)
    distinct = {id(group): group for group in group_by_video.values()}
    return [sorted(group) for group in distinct.values()]


def _depth(name: str) -> int:
    return name.replace("\\", "/").count("/")
