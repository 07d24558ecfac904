"""Keeps track of which of the shown segments are still open, and lines those up in queues."""

from collections.abc import Collection, Iterable, Sequence
from typing import Literal

from pipeline.annotations.annotation import Span, VideoAnnotation
from pipeline.annotations.decisions import Decisions, verdicts_on
from pipeline.core.segments import Segment
from pipeline.outputs.report.content import ReportContent
from pipeline.reviewing.precision import Answer, in_random_order
from pipeline.reviewing.queue import teaching_order

QueueKind = Literal["learn", "check"]


def answers_on(segments: Sequence[Segment], video: str, decisions: Decisions) -> list[Answer]:
    """Say what the labels and the decisions make of some of a video's segments."""
    answers: list[Answer] = [
        "open" if verdict is None else "right" if verdict else "wrong"
        for verdict in decisions.verdicts(video, segments)
    ]
    skips = tuple(
        Span(decisions.present_name(mark.label), mark.start, mark.end or 0)
        for mark in decisions.marks(video).values()
        if mark.verdict == "skipped"
    )
    if skips:
        # By the rule for accepted spans, a skip holds for the same event with other ends.
        as_accepted = VideoAnnotation(video, spans=skips, watched=())
        are_skipped = verdicts_on(with_present_classes(segments, decisions), as_accepted)
        for index, is_skipped in enumerate(are_skipped):
            if is_skipped and answers[index] == "open":
                answers[index] = "skipped"
    return answers


def with_present_classes(segments: Sequence[Segment], decisions: Decisions) -> Sequence[Segment]:
    """Give segments the names that their classes have now."""
    if not decisions.journal.renames:
        return segments
    return [each._replace(label=decisions.present_name(each.label)) for each in segments]


class Candidates:
    """These are the segments on a page, each known by its video and its index there.

    Args:
        content: What the page shows.
        decisions: The decisions on its videos. Later ones are followed.
        seed: Decides the random order of the short list.

    Attributes:
        shortlist: The listed segments, in that order.
    """

    def __init__(self, content: ReportContent, decisions: Decisions, seed: str) -> None:
        self._thresholds, self._decisions = content.thresholds, decisions
        self._segments: dict[str, list[Segment]] = {}
        listed = []
        for timeline in content.videos:
            segments = [Segment(timeline.name, *fields) for fields in timeline.segments]
            thresholds = content.thresholds | timeline.thresholds
            listed += [each for each in segments if each.score >= thresholds.get(each.label, 0)]
            self._segments[timeline.name] = segments
        self.shortlist = in_random_order(listed, seed)
        self._answers: dict[str, list[Answer]] = {}
        self._revision = 0

    def settled(self, video: str) -> list[int]:
        """Return the indices of a video's segments that labels or decisions have answered."""
        answers = self._answers_in(video)
        return [index for index, answer in enumerate(answers) if answer in ("right", "wrong")]

    def queue(
        self, kind: QueueKind, held_out: Collection[str], label: str | None
    ) -> list[tuple[str, int]]:
        """Return each open candidate's video and index, in order, with the skipped ones last.

        Args:
            kind: "learn" puts first what teaches most. "check" is the short list in random order.
            held_out: The videos that no run learns from, whose decisions would teach nothing.
            label: The one class to learn about, if there is one. A sample is of all classes.
        """
        if kind == "check":
            videos: Iterable[str] = {segment.video for segment in self.shortlist}
        else:
            videos = [video for video in self._segments if video not in held_out]
        index_by_open: dict[Segment, int] = {}
        index_by_skipped: dict[Segment, int] = {}
        for video in videos:
            segments = with_present_classes(self._segments[video], self._decisions)
            for index, answer in enumerate(self._answers_in(video)):
                if answer == "open":
                    index_by_open[segments[index]] = index
                elif answer == "skipped":
                    index_by_skipped[segments[index]] = index

        places = []
        for index_by_segment in (index_by_open, index_by_skipped):
            if kind == "check":
                shortlist = with_present_classes(self.shortlist, self._decisions)
                in_order = [segment for segment in shortlist if segment in index_by_segment]
            else:
                chosen = [each for each in index_by_segment if label in (None, each.label)]
                in_order = self._in_teaching_order(chosen, held_out)
            places += [(segment.video, index_by_segment[segment]) for segment in in_order]
        return places

    def _in_teaching_order(
        self, segments: Sequence[Segment], held_out: Collection[str]
    ) -> list[Segment]:
        if not segments:
            return []
        decisions = self._decisions
        thresholds = {
            decisions.present_name(label): least for label, least in self._thresholds.items()
        }
        labels = decisions.applied_to(decisions.labels)
        learnt = {video: each for video, each in labels.items() if video not in held_out}
        return teaching_order(segments, thresholds, learnt)

    def _answers_in(self, video: str) -> list[Answer]:
        if self._revision != self._decisions.journal.revision:
            for changed in self._decisions.changed_since(self._revision):
                self._answers.pop(changed, None)
            self._revision = self._decisions.journal.revision
        if video not in self._answers:
            self._answers[video] = answers_on(self._segments[video], video, self._decisions)
        return self._answers[video]
