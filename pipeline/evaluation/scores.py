"""The measures that no protocol changes (tags, the short list, clicks), and all scores together."""

import html
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from pipeline.annotations.annotation import VideoAnnotation, true_instances
from pipeline.core.arguments import checks_types
from pipeline.core.segments import WHOLE_VIDEO, Segment
from pipeline.core.wording import counted, printable
from pipeline.evaluation.boundaries import BoundaryScores
from pipeline.evaluation.detection import ByIou, DetectionScores, average_precision
from pipeline.evaluation.events.figures import EventScores, score_events
from pipeline.evaluation.events.notes import explain_gaps
from pipeline.evaluation.events.tables import events_text
from pipeline.evaluation.matching import (
    SHORTLIST_IOU,
    Mask,
    Truth,
    by_label,
    by_score,
    in_known_time,
    labelled_videos,
    match,
    without_unwatched,
)
from pipeline.evaluation.proposals import ProposalScores
from pipeline.evaluation.results import VideoResult, best_scores

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from pandas import DataFrame


@dataclass(frozen=True)
class TagScores:
    """Video classification mAP, in percent: how well class scores rank whole videos."""

    videos: int
    map: float

    def as_json(self) -> dict[str, object]:
        """Return the scores as `--json` and `metrics.json` give them."""
        return {"mAP": self.map, "videos": self.videos}

    def __str__(self) -> str:
        return f"Video classification mAP (%) on {counted(self.videos, 'video')}: {self.map:.2f}"


@dataclass(frozen=True)
class ShortlistScores:
    """The short list's segments counted against spans or, without any, its classes against tags."""

    videos: int
    iou: float | None  # None for tags
    right: int
    listed: int
    true: int

    @property
    def precision(self) -> float | None:
        """The percentage of the short list that is right, or None if it is empty."""
        return 100 * self.right / self.listed if self.listed else None

    @property
    def recall(self) -> float:
        """The percentage of the truth that is on the short list."""
        return 100 * self.right / self.true

    def as_json(self) -> dict[str, object]:
        """Return the scores as `--json` and `metrics.json` give them."""
        return {"precision": self.precision, "recall": self.recall, **vars(self)}

    def __str__(self) -> str:
        criterion = "by tags" if self.iou is None else f"at IoU {self.iou:g}"
        precision = "undefined" if self.precision is None else f"{self.precision:.1f}%"
        return (
            f"Short list on {counted(self.videos, 'video')}, {criterion}: "
            f"precision {precision} ({self.right} of {self.listed}), "
            f"recall {self.recall:.1f}% ({self.right} of {self.true})"
        )


@dataclass(frozen=True)
class ClickScores:
    """The measures of training from single timestamps.

    Attributes:
        right: How many of the true spans in unseen videos are given their class.
        spans: How many such spans there are.
        plateau_ious: The plateaus' mean IoU with the true training spans, from 0 to 1, before and
            after training. None if those spans are unknown.
    """

    right: int
    spans: int
    plateau_ious: tuple[float, float] | None

    def figures(self) -> dict[str, float]:
        """Return the figures by name, in percent."""
        figures = {}
        if self.spans:
            figures["accuracy"] = 100 * self.right / self.spans
        if self.plateau_ious:
            before, after = self.plateau_ious
            figures |= {"plateau_IoU_before": 100 * before, "plateau_IoU_after": 100 * after}
        return figures

    def __str__(self) -> str:
        figures, lines = self.figures(), []
        if self.spans:
            spans = counted(self.spans, "true span")
            lines.append(f"Top-1 accuracy (%) on {spans}: {figures['accuracy']:.2f}")
        if self.plateau_ious:
            before, after = figures["plateau_IoU_before"], figures["plateau_IoU_after"]
            lines.append(
                f"Plateaus' IoU (%) with the true training spans: {before:.1f}, then {after:.1f}"
            )
        return "\n".join(lines)


@dataclass(frozen=True)
class Scores:
    """All the scores of a set of results. One that the task or the labels do not allow is None.

    `events` holds the short list's counts and times by class. Each of the `notes` says which of
    those the labels cannot support, and what to label.
    """

    detection: DetectionScores | None = None
    tags: TagScores | None = None
    shortlist: ShortlistScores | None = None
    proposals: ProposalScores | None = None
    boundaries: BoundaryScores | None = None
    clicks: ClickScores | None = None
    events: EventScores | None = None
    notes: tuple[str, ...] = ()

    @property
    def map_by_iou(self) -> ByIou:
        """Detection mAP in percent at each IoU threshold; empty if it was not scored."""
        return self.detection.map_by_iou if self.detection else {}

    @property
    def average_map(self) -> float:
        """Detection mAP in percent, averaged over the IoU thresholds; NaN if it was not scored."""
        return self.detection.average_map if self.detection else np.nan

    def with_events(
        self, truth: Truth, results: Mapping[str, VideoResult], *, suggests_folds: bool = False
    ) -> "Scores":
        """Add the scores of the short list's events, and the notes on what those lack."""
        events = score_events(truth, results)
        notes = explain_gaps(events, truth, results, suggests_folds=suggests_folds)
        return replace(self, events=events, notes=notes)

    def as_json(self) -> dict[str, object]:
        """Return every score. `protocols` names, for each key, the protocol that produced it."""
        document: dict[str, object] = {"protocol": None, "videos": 0}
        protocol_by_key: dict[str, str] = {}
        for part in self._parts_with_protocol:
            fields = part.as_json()
            document |= fields
            keys = [key for key in fields if key not in ("protocol", "videos")]
            protocol_by_key |= dict.fromkeys(keys, part.protocol)
        return {
            **document,
            "protocols": protocol_by_key,
            **(self.clicks.figures() if self.clicks else {}),
            "tags": self.tags and self.tags.as_json(),
            "shortlist": self.shortlist and self.shortlist.as_json(),
            "events": self.events and self.events.as_json(),
            "notes": list(self.notes),
        }

    def figures(self) -> dict[str, float]:
        """Return the main figures by name, as they are compared between seeds.

        `precision` and `recall` are the short list's at IoU 0.5 or, without spans, by tags. Those
        of events name their rule, as in `event_F1@0.3`.
        """
        figures: dict[str, float] = {}
        for part in (self.boundaries, self.proposals, self.clicks, self.detection):
            if part:
                figures |= part.figures()
        if self.shortlist and self.shortlist.precision is not None:
            figures |= {"precision": self.shortlist.precision, "recall": self.shortlist.recall}
        if self.events:
            figures |= self.events.figures()
        if self.tags:
            figures["classification_mAP"] = self.tags.map
        return figures

    def protocol_by_figure(self) -> dict[str, str]:
        """Name the protocol of each of the `figures` that depends on one."""
        parts = self._parts_with_protocol
        return {name: part.protocol for part in parts for name in part.figures()}

    def table(self, per_class: bool = False) -> str:
        """Lay all the scores out as text, with every class's AP and events if that is asked for."""
        events = self.events and events_text(self.events, every_class=per_class)
        parts = (self.benchmark_table(per_class), events, "\n".join(map(printable, self.notes)))
        return "\n\n".join(part for part in parts if part)

    def benchmark_table(self, per_class: bool = False) -> str:
        """Lay out as text all but the events and the notes, which a report shows in its own way."""
        detection = self.detection and self.detection.table(per_class)
        parts = (self.boundaries, self.proposals, self.clicks, detection, self.shortlist, self.tags)
        return "\n".join(str(part) for part in parts if part and str(part))

    __str__ = table

    @checks_types
    def to_pandas(self, *, per_class: bool = False) -> "DataFrame":
        """Return the `figures` as a table of one row or, with `per_class`, a row for each class.

        A class has its `label`, its events' counts and scores, and its AP at each IoU threshold.
        Scores are in percent, and NaN where the labels cannot support them.
        """
        import pandas

        if not per_class:
            return pandas.DataFrame([self.figures()], dtype="float64")
        rows: dict[str, dict[str, float]] = {}
        for label, events in (self.events.by_class if self.events else {}).items():
            estimates = {"precision": events.precision, "recall": events.recall, "F1": events.f1}
            rows[label] = {"true": events.true, "listed": events.listed, "right": events.right}
            rows[label] |= {key: each.value if each else np.nan for key, each in estimates.items()}
        for label, aps in (self.detection.ap_by_class if self.detection else {}).items():
            rows.setdefault(label, {})["average_AP"] = float(np.mean(list(aps.values())))
            rows[label] |= {f"AP@{iou:g}": ap for iou, ap in aps.items()}
        labels = pandas.Index(list(rows), dtype="str", name="label")
        return pandas.DataFrame(list(rows.values()), labels).reset_index()

    def plot(self, *, ax: "Axes | None" = None) -> "Figure":
        """Draw the `figures` as bars, on new axes or on those given, and return the figure."""
        from pipeline.core.figures import axes_to_draw_on, name_rows

        figures = self.figures()
        figure, ax = axes_to_draw_on(ax, 0.9 + 0.24 * len(figures))
        ax.bar_label(ax.barh(range(len(figures)), list(figures.values())), fmt="%.1f", padding=3)
        name_rows(ax, list(figures))
        ax.set(xlim=(0, 106), xlabel="Percent")
        return figure

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(self.table() or 'The labels allow no scores.')}</pre>"

    @property
    def _parts_with_protocol(self) -> list[BoundaryScores | ProposalScores | DetectionScores]:
        return [part for part in (self.boundaries, self.proposals, self.detection) if part]


def score_tags(truth: Truth, results: Mapping[str, VideoResult]) -> TagScores | None:
    """Score how class scores rank whole videos, by AP that is not interpolated.

    Returns None if no video has a tag.
    """
    aps = [
        average_precision(hits, hits.sum(), interpolated=False)
        for _, hits in rank_videos(truth, results)
    ]
    return TagScores(len(_classified(truth)), 100 * float(np.mean(aps))) if aps else None


def rank_videos(
    truth: Truth, results: Mapping[str, VideoResult]
) -> Iterator[tuple[list[str], Mask]]:
    """Yield for each tag the videos, the highest class score first, and whether each has it.

    A video is a negative for a class only if it was watched throughout. A missing score is the
    lowest of all.
    """
    videos = _classified(truth)
    class_scores = {video: _class_scores(videos[video], results.get(video)) for video in videos}
    for label in sorted(_tags_of(videos.values())):
        # Among equal scores the true videos come last, so that a tie earns nothing.
        ranked = sorted(
            (-class_scores[video].get(label, -np.inf), label in annotation.tags, video)
            for video, annotation in videos.items()
            if label in annotation.tags or annotation.watched_for(label) == WHOLE_VIDEO
        )
        yield [video for *_, video in ranked], np.array([is_tagged for _, is_tagged, _ in ranked])


def score_shortlist(truth: Truth, results: Mapping[str, VideoResult]) -> ShortlistScores | None:
    """Score the short list against the true spans or, if there are none, against the tags.

    Returns None if the truth has neither.
    """
    videos = labelled_videos(truth)
    shortlists = {video: results[video].shortlist for video in videos if video in results}
    if true_instances(videos):
        return _score_shortlist_by_spans(videos, shortlists)
    if not _tags_of(videos.values()):
        return None
    counts = [count_tags(videos[video], shortlists.get(video, [])) for video in videos]
    return ShortlistScores(len(videos), None, *np.sum(counts, axis=0).tolist())


def count_tags(annotation: VideoAnnotation, shortlist: list[Segment]) -> tuple[int, int, int]:
    """Count one video's classes that are rightly listed, that are listed, and that are true."""
    listed = {segment.label for segment in without_unwatched(annotation, shortlist)}
    return len(listed & annotation.tags), len(listed), len(annotation.tags)


def _classified(truth: Truth) -> dict[str, VideoAnnotation]:
    """Select the videos that are a positive or a negative for some class."""
    return {
        video: annotation
        for video, annotation in labelled_videos(truth).items()
        if annotation.tags or annotation.watched == WHOLE_VIDEO
    }


def _score_shortlist_by_spans(
    truth: Truth, shortlists: Mapping[str, list[Segment]]
) -> ShortlistScores:
    instances = true_instances(truth)
    instances_by_label = by_label(instances)
    classes = set(instances_by_label)
    scored_videos = {video for video in truth if any(map(truth[video].known_time, classes))}
    listed = [segment for shortlist in shortlists.values() for segment in shortlist]
    right = judged = 0
    for label, segments in by_label(listed).items():
        ranked = by_score(segments)
        is_right = match(instances_by_label[label], ranked, [SHORTLIST_IOU])[0]
        is_judged = is_right | in_known_time(truth, ranked)
        right += int(is_right.sum())
        judged += int(is_judged.sum())
        scored_videos.update(ranked[index].video for index in np.flatnonzero(is_judged))
    return ShortlistScores(len(scored_videos), SHORTLIST_IOU, right, judged, len(instances))


def _tags_of(annotations: Iterable[VideoAnnotation]) -> set[str]:
    return {label for annotation in annotations for label in annotation.tags}


def _class_scores(annotation: VideoAnnotation, result: VideoResult | None) -> Mapping[str, float]:
    """Return a video's class scores. If they come from segments, unwatched ones do not count."""
    if result is None:
        return {}
    if result.has_class_scores or annotation.is_watched_throughout:
        return result.class_scores
    return best_scores(without_unwatched(annotation, result.ranked))
