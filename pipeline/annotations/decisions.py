"""A workspace's decisions as they bear on some videos, and the labels that they amount to."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from pipeline.annotations.annotation import BOUNDARY, VideoAnnotation
from pipeline.annotations.class_names import ClassNames, with_labels, with_present_classes
from pipeline.annotations.collection import Annotations
from pipeline.annotations.marks import (
    MarkedVideo,
    annotation_of_events,
    events_of,
    is_of_boundaries,
    rejected_event,
    with_renamed_classes,
    without_labels,
)
from pipeline.annotations.reading import check_spellings
from pipeline.annotations.reviewed_videos import VideoFinder, reviewed_files, reviewed_videos
from pipeline.annotations.verdicts import verdict_on, verdicts_on
from pipeline.core.errors import InputError
from pipeline.core.segments import Segment
from pipeline.storage.edits import MOST_SECONDS
from pipeline.storage.journal import Edit, Journal, Mark, ReviewedVideo, Touched, VideoKey

__all__ = ["Decisions", "reviewed_files", "reviewed_videos", "verdict_on", "verdicts_on"]


class _Classes(NamedTuple):
    """The classes of a label file, by the names that it gives them."""

    happening: frozenset[str]
    mentioned: frozenset[str]  # also the rejected and the unsought ones, and boundaries

    @classmethod
    def of(cls, labels: Annotations) -> "_Classes":
        happening = frozenset(label for each in labels.values() for label in each.tags)
        rejected = {span.label for each in labels.values() for span in each.rejections}
        unsought = {label for each in labels.values() for label in each.unsought}
        boundaries = [BOUNDARY] * labels.has_boundaries
        return cls(happening, happening.union(rejected, unsought, boundaries))


class _Reading(NamedTuple):
    """The classes of a label file and of the decisions, by their present names."""

    happening: set[str]  # the actions with a label or an accepted mark
    labelled: set[str]  # also those that are only rejected
    added: frozenset[str]  # those of them that the file lacks, and so has not looked for


class Decisions:
    """The journal as it bears on some videos, under their names. It follows later edits.

    Whatever it returns gives classes their present names, but for `marks`.

    Args:
        journal: The workspace's journal.
        videos: The videos at hand, by name.
        labels: The label file, under the videos' full names.
        classes: The classes of the candidates that are shown.
    """

    def __init__(
        self,
        journal: Journal,
        videos: Mapping[str, ReviewedVideo],
        labels: Annotations | None = None,
        classes: Iterable[str] = (),
    ) -> None:
        self.journal, self.videos = journal, videos
        self._finder = VideoFinder(videos, journal.workspace)
        self._names_by_key: dict[VideoKey, list[str]] = {}
        self._keys_by_name: defaultdict[str, list[VideoKey]] = defaultdict(list)
        self._marks_by_name: dict[str, dict[str, Mark]] = {}
        self._accepted_counts: Counter[str] = Counter()  # of each class's accepted marks
        self._rejected_counts: Counter[str] = Counter()
        self._revision = self._classes_revision = 0
        self.set_sources(Annotations.of(Path(), ()) if labels is None else labels, classes)

    def set_sources(self, labels: Annotations, classes: Iterable[str] = ()) -> None:
        """Take another label file, or the classes of other candidates, as after a retraining."""
        self.labels, self._file_classes = labels, _Classes.of(labels)
        self._candidate_classes = frozenset(classes)

    # Classes

    def present_name(self, label: str) -> str:
        """Return what a class is called now, given any name that it has had."""
        return self.journal.renames.get(label, label)

    @property
    def classes(self) -> list[str]:
        """All the classes: first by their original names, and then the added ones as they came.

        Boundaries are among them only if the candidates or the labels are boundaries.
        """
        self._catch_up()
        added = [*dict.fromkeys(map(self.present_name, self.journal.added_classes))]
        marked = self._accepted_counts.keys() - {BOUNDARY}
        others = {*self._file_classes.mentioned, *self._candidate_classes, *marked}
        original = self.journal.first_names
        first = {*map(self.present_name, others)}.difference(added)
        return [*sorted(first, key=lambda label: original.get(label, label)), *added]

    def with_present_classes(self, labels: Annotations) -> Annotations:
        """Apply the renames to labels, and no other decision."""
        return with_present_classes(labels, self.journal.renames)

    # Marks and edits

    def marks(self, video: str) -> Mapping[str, Mark]:
        """Return a video's marks by their ids, the oldest first, with their classes as saved."""
        self._catch_up()
        return self._marks_by_name.get(video, {})

    def apply(self, edit: Edit) -> None:
        """Check an edit and save it. After an InputError or an OSError, it is not saved."""
        if self.journal.has_entry(edit.id):
            return
        if edit.video is not None and edit.video not in self.videos:
            raise InputError(f"there is no video {edit.video!r} in this review; reload the page")
        edit = ClassNames(self.classes, self.journal.renames).checked(edit)
        if edit.video is None:
            self.journal.apply(edit, None)
            return
        marks = {
            key: mark and self._with_labels(mark, edit.video) for key, mark in edit.marks.items()
        }
        self.journal.apply(edit.model_copy(update={"marks": marks}), self.videos[edit.video])

    def changed_since(self, revision: int) -> list[str]:
        """List the videos at hand whose marks, or their meaning, changed after a revision."""
        self._catch_up()
        keys = self.journal.videos_changed_since(revision)
        names = {name for key in keys for name in self._names_by_key[key]}
        if revision < self._classes_revision:
            names.update(self._marks_by_name)
        return sorted(names & self.videos.keys())

    def video_of(self, touched: Touched) -> str | None:
        """Return the video at hand that an undo or a redo has changed, if it is one of those."""
        self._catch_up()
        return next(
            (name for name in self._names_by_key[touched.video] if name in self.videos), None
        )

    @property
    def decided_videos(self) -> list[str]:
        """The videos with a mark that says something, whether at hand or `absent`."""
        self._catch_up()
        return sorted(name for name in self._marks_by_name if self._count(name))

    @property
    def absent(self) -> dict[str, VideoKey]:
        """The decided videos that are not at hand, under names that fit none of those that are."""
        names = self.decided_videos
        return {name: self._finder.absent[name] for name in names if name not in self.videos}

    def count(self, videos: Iterable[str] | None = None, *, boundaries: bool | None = None) -> int:
        """Count the decisions on some videos, or on all at hand. A skip is none.

        Args:
            videos: The videos. Copies share their decisions, which count once.
            boundaries: Whether to count only those on boundaries, or only the others.
        """
        self._catch_up()
        names = self._marks_by_name.keys() & set(self.videos if videos is None else videos)
        name_by_key = {self._keys_by_name[name][0]: name for name in names}
        return sum(self._count(name, boundaries) for name in name_by_key.values())

    def sha256(self, key: VideoKey) -> str | None:
        """Return the digest of an absent video, if it is known."""
        return self._finder.sha256(key)

    def meant_by(self, written: str) -> str | None:
        """Return the video that a label file means by the name of one that was `absent`."""
        self._catch_up()
        return self._finder.meant_by(written)

    # What the marks say

    def applied_to(self, labels: Annotations, *, boundaries: bool | None = None) -> Annotations:
        """Return labels with the decisions on the videos at hand, and on listed absent ones.

        Args:
            labels: A label file, under the videos' full names.
            boundaries: Whether the marks on boundaries apply, which otherwise are left out. By
                default they do if the labels hold boundaries.

        Raises:
            InputError: If the labels spell a class otherwise than the decisions do.
        """
        wants_boundaries = labels.has_boundaries if boundaries is None else boundaries
        reading = self._reading(_Classes.of(labels))
        renamed = self.with_present_classes(labels)
        by_video = {video: _with_unsought(each, reading.added) for video, each in renamed.items()}
        for video in self._receivers(labels):
            annotation = self._annotation(video, labels.get(video), reading, wants_boundaries)
            if annotation.is_labelled or video in labels:
                by_video[video] = annotation
        decided = [(self.present_name(label), "a review") for label in self._accepted_counts]
        of_file = [(label, str(labels.path)) for label in sorted(reading.happening)]
        check_spellings([*decided, *of_file])
        return renamed.holding(by_video.values())

    def as_truth(self, truth: Annotations) -> Annotations:
        """Rename the classes of a truth. It says nothing of those that only the decisions have."""
        added = self._reading(_Classes.of(truth)).added
        renamed = self.with_present_classes(truth)
        return renamed.holding(_with_unsought(each, added) for each in renamed.values())

    def verdicts(self, video: str, segments: Sequence[Segment]) -> list[bool | None]:
        """Tell which of a video's segments the decisions or the label file show right or wrong.

        The decision on that very segment comes first, and then `verdict_on`. Watched time tells
        only of the classes that its mark, or the label file, knew.
        """
        if video not in self.labels and not self.marks(video):
            return [None] * len(segments)
        if self.journal.renames:
            segments = [each._replace(label=self.present_name(each.label)) for each in segments]
        marked = MarkedVideo(self._labels_of(video, self.labels.get(video)), self._renamed(video))
        return marked.verdicts(segments, {*map(self.present_name, self._file_classes.mentioned)})

    def marked(self, video: str, boundaries: bool) -> MarkedVideo:
        """Return a video's marks of one kind, over just the labels in its watched stretches.

        Those are the label file's if it has the video, and otherwise the ones that the marks noted.
        """
        noted = (self._with_labels(mark, video) for mark in self.marks(video).values())
        events = sorted(
            {
                (self.present_name(label), start, end)
                for mark in noted
                if is_of_boundaries(mark) == boundaries
                for label, start, end in mark.labels
            }
        )
        marks = [mark for mark in self._renamed(video) if is_of_boundaries(mark) == boundaries]
        return MarkedVideo(annotation_of_events(video, events), marks)

    def _annotation(
        self, video: str, of_file: VideoAnnotation | None, reading: _Reading, boundaries: bool
    ) -> VideoAnnotation:
        labels = _with_unsought(self._labels_of(video, of_file), reading.added)
        marks = self._renamed(video)
        if BOUNDARY in reading.happening:  # The label file has an action of that name.
            return MarkedVideo(labels, marks).actions(reading.labelled) if marks else labels
        action_marks = [mark for mark in marks if not is_of_boundaries(mark)]
        if action_marks and not (labels.boundaries and boundaries):
            of_actions = without_labels(labels) if labels.boundaries else labels
            labels = MarkedVideo(of_actions, action_marks).actions(reading.labelled)
        if boundaries and len(action_marks) < len(marks):
            return MarkedVideo(labels, [*filter(is_of_boundaries, marks)]).boundaries() or labels
        return labels

    def _labels_of(self, video: str, of_file: VideoAnnotation | None) -> VideoAnnotation:
        labels = of_file or VideoAnnotation(video, watched=())
        return with_renamed_classes(labels, self.journal.renames)

    def _renamed(self, video: str) -> list[Mark]:
        marks, renames = self.marks(video).values(), self.journal.renames
        return [with_labels(mark, self.present_name) for mark in marks] if renames else [*marks]

    def _reading(self, of_file: _Classes) -> _Reading:
        """Sort the classes, given those of the label file, of a part of it, or of a truth."""
        self._catch_up()

        def present(labels: Iterable[str]) -> set[str]:
            return {*map(self.present_name, labels)}

        happening = present(of_file.happening | (self._accepted_counts.keys() - {BOUNDARY}))
        mentioned = present(of_file.mentioned | self._file_classes.mentioned)
        labelled = happening | (mentioned.union(present(self._rejected_counts)) - {BOUNDARY})
        return _Reading(happening, labelled, frozenset(labelled - mentioned))

    def _receivers(self, labels: Annotations) -> list[str]:
        """List the videos that take decisions. Of copies, the listed ones do, or else one."""
        receivers = []
        for video in self.decided_videos:
            copies = self._names_by_key[self._keys_by_name[video][0]]
            listed = [name for name in copies if name in labels and labels[name].is_labelled]
            listed = listed or [name for name in copies if name in labels][:1]
            if video in listed or (not listed and video == copies[0] and video in self.videos):
                receivers.append(video)
        return receivers

    def _with_labels(self, mark: Mark, video: str) -> Mark:
        """Note in a watched mark the labels that it was made beside, which it does not deny."""
        if mark.verdict != "watched" or video not in self.labels:
            return mark
        held = tuple(
            (label, start, end)
            for label, start, end in events_of(self.labels[video])
            if mark.start <= end and (mark.end is None or start <= mark.end)
            if 0 <= start <= end <= MOST_SECONDS and (label == BOUNDARY) == is_of_boundaries(mark)
        )
        return mark.model_copy(update={"labels": held})

    def _count(self, video: str, boundaries: bool | None = None) -> int:
        marks = (mark for mark in self._marks_by_name[video].values() if mark.verdict != "skipped")
        return sum(boundaries is None or boundaries == is_of_boundaries(mark) for mark in marks)

    def _catch_up(self) -> None:
        """Gather anew the marks of the videos that the journal has changed."""
        if self._revision == self.journal.revision:
            return
        changed, accepted_classes = set[str](), set(self._accepted_counts)
        for key in self.journal.videos_changed_since(self._revision):
            if key not in self._names_by_key:
                self._names_by_key[key] = self._finder.names(key)
                for name in self._names_by_key[key]:
                    self._keys_by_name[name].append(key)
            changed.update(self._names_by_key[key])
        for name in changed:
            earlier, marks = self._marks_by_name.get(name, {}), self._gathered(name)
            self._marks_by_name[name] = marks
            self._accepted_counts += _accepted_labels(marks)
            self._accepted_counts -= _accepted_labels(earlier)
            self._rejected_counts += _rejected_labels(marks)
            self._rejected_counts -= _rejected_labels(earlier)
        self._revision = self.journal.revision
        if accepted_classes != self._accepted_counts.keys():
            self._classes_revision = self._revision

    def _gathered(self, video: str) -> dict[str, Mark]:
        """Join the marks that a video has under its several keys. Of one id, the latest counts."""
        numbered = []
        for key in self._keys_by_name[video]:
            factor = self._time_factor(key, video)
            for mark_id, (revision, mark) in self.journal.marks_by_video[key].items():
                if mark and factor != 1:
                    mark = mark.stretched(factor)
                numbered.append((revision, mark_id, mark))
        numbered.sort(key=lambda each: each[:2])
        marks: dict[str, Mark] = {}
        for _, mark_id, mark in numbered:
            marks.pop(mark_id, None)
            if mark:
                marks[mark_id] = mark
        return marks

    def _time_factor(self, key: VideoKey, video: str) -> float:
        """Return what keeps a key's marks on their frames, if the video's rate has been changed."""
        if key.source_fps is None:
            return 1
        present = self.videos.get(video) or ReviewedVideo(video, self._finder.sha256(key))
        present_fps = present.present_fps(self.journal.workspace.timings)
        return float(key.source_fps / (present_fps or key.source_fps))


def _accepted_labels(marks: Mapping[str, Mark]) -> Counter[str]:
    return Counter(mark.label for mark in marks.values() if mark.verdict == "accepted")


def _rejected_labels(marks: Mapping[str, Mark]) -> Counter[str]:
    return Counter(event[0] for mark in marks.values() if (event := rejected_event(mark)))


def _with_unsought(labels: VideoAnnotation, classes: frozenset[str]) -> VideoAnnotation:
    """Say that a video's watched time tells nothing of some classes."""
    if classes and labels.watched and not labels.boundaries:
        return replace(labels, unsought=labels.unsought | classes)
    return labels
