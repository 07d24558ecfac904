"""Detection mAP: the average precision of timed segments, under each protocol's rules."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import compress
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pipeline.annotations.annotation import ambiguous_intervals, true_instances
from pipeline.core.errors import InputError, nearest
from pipeline.core.segments import Segment
from pipeline.core.wording import counted, printable
from pipeline.evaluation.matching import (
    Mask,
    Truth,
    by_label,
    by_score,
    in_known_time,
    labelled_videos,
    match,
    overlapping,
    unwatched_videos,
)
from pipeline.evaluation.protocols import Protocol, Rules
from pipeline.evaluation.results import VideoResult

logger = logging.getLogger(__name__)

_ACTIONFORMER_TOLERANCE_SECONDS = 0.001

ByIou = dict[float, float]


@dataclass(frozen=True)
class DetectionScores:
    """Each class's average precision at each IoU threshold, in percent."""

    protocol: str
    videos: int
    ap_by_class: dict[str, ByIou]

    @property
    def map_by_iou(self) -> ByIou:
        """The mean over the classes, at each IoU threshold."""
        rows = list(self.ap_by_class.values())
        return {iou: float(np.mean([row[iou] for row in rows])) for iou in rows[0]}

    @property
    def average_map(self) -> float:
        """The mean of the mAP over the IoU thresholds."""
        return float(np.mean(list(self.map_by_iou.values())))

    def figures(self) -> dict[str, float]:
        """Return the main figures by name."""
        by_iou = {f"mAP@{iou:g}": value for iou, value in self.map_by_iou.items()}
        return {"average_mAP": self.average_map} | by_iou

    def as_json(self) -> dict[str, object]:
        """Return the scores as `--json` and `metrics.json` give them."""

        def with_text_keys(values: ByIou) -> dict[str, float]:
            return {f"{iou:g}": value for iou, value in values.items()}

        return {
            "mAP": with_text_keys(self.map_by_iou),
            "average_mAP": self.average_map,
            "protocol": self.protocol,
            "videos": self.videos,
            "per_class": {label: with_text_keys(aps) for label, aps in self.ap_by_class.items()},
        }

    def table(self, per_class: bool = False) -> str:
        """Lay the mAP out as text, with a line for each class if that is asked for."""

        def cells(by_iou: ByIou) -> str:
            values = list(by_iou.values())
            return "".join(f"{value:7.2f}" for value in values) + f"{np.mean(values):9.2f}"

        lines = [
            f"Detection mAP (%) on {counted(self.videos, 'video')}, protocol {self.protocol}",
            f"IoU {''.join(f'{iou:>7g}' for iou in self.map_by_iou)}  average",
            f"mAP {cells(self.map_by_iou)}",
        ]
        if per_class:
            for label, aps in self.ap_by_class.items():
                lines.append(f" AP {cells(aps)}  {printable(label)}")
        return "\n".join(lines)

    __str__ = table


def average_precision(ranked_hits: Mask, positives: int, interpolated: bool) -> float:
    """Return the area under the curve of precision against recall, from 0 to 1.

    Args:
        ranked_hits: Whether each prediction is right, the highest score first.
        positives: How many instances there are to find.
        interpolated: Whether each hit counts at the best precision from its rank on.
    """
    precision = ranked_hits.cumsum() / np.arange(1, len(ranked_hits) + 1)
    if interpolated:
        precision = np.maximum.accumulate(precision[::-1])[::-1]
    return float(precision[ranked_hits].sum() / positives)


class MatchedClass(NamedTuple):
    """One class's N predictions, the highest score first, matched to its true spans.

    Attributes:
        hits: Whether each prediction is right, with the shape (IoU thresholds, N).
        is_judged: Whether each is right or false, and not left out, with the same shape.
    """

    label: str
    instances: list[Segment]
    ranked: list[Segment]
    hits: Mask
    is_judged: Mask


def match_classes(
    truth: Truth, predictions: Iterable[Segment], rules: Rules
) -> Iterator[MatchedClass]:
    """Match the predictions of each class that has true spans, by the rules' protocol."""
    protocol, labelled = rules.protocol, labelled_videos(truth)
    ambiguous = _in_protocol_units(ambiguous_intervals(truth), rules)
    predictions_by_label = by_label(predictions)
    for label, spans_in_seconds in sorted(by_label(_instances(truth, protocol)).items()):
        instances = _in_protocol_units(spans_in_seconds, rules)
        ranked = by_score(predictions_by_label[label])
        is_known = in_known_time(labelled, ranked)
        ranked = _in_protocol_units(ranked, rules)

        is_kept = np.ones(len(ranked), bool)
        if protocol.in_rows:
            is_kept[:] = [segment.end_seconds > segment.start_seconds for segment in ranked]
        if protocol.ambiguous == "removed":
            is_kept &= ~overlapping(ranked, ambiguous)
        elif protocol.ambiguous == "excused":
            is_known &= ~overlapping(ranked, ambiguous)
        ranked, is_known = list(compress(ranked, is_kept)), is_known[is_kept]

        hits = match(instances, ranked, rules.ious, protocol.matching)  # (thresholds, N)
        yield MatchedClass(label, instances, ranked, hits, hits | is_known)


def average_precisions(
    truth: Truth, predictions: Iterable[Segment], rules: Rules
) -> dict[str, NDArray[np.float64]]:
    """Return, for each class that has true spans, its AP from 0 to 1 at each of the rules' IoUs."""
    protocol, aps_by_label, never_predicted = rules.protocol, {}, []
    for label, instances, _, hits, is_judged in match_classes(truth, predictions, rules):
        if not is_judged.any():
            never_predicted.append(label)
        aps = [
            average_precision(row[judged], len(instances), protocol.interpolated)
            for row, judged in zip(hits, is_judged, strict=True)
        ]
        aps_by_label[label] = np.array(aps)
    if protocol.needs_every_class and never_predicted:
        label = never_predicted[0]
        logger.info(f"No {label} is predicted, so this protocol gives 0 for every class")
        return {label: np.zeros_like(aps) for label, aps in aps_by_label.items()}
    return aps_by_label


def score_detections(
    truth: Truth, results: Mapping[str, VideoResult], rules: Rules
) -> DetectionScores:
    """Score every ranked segment against the true spans.

    Raises:
        InputError: The truth has no spans, or spells a predicted class in another way.
    """
    protocol, labelled = rules.protocol, labelled_videos(truth)
    classes = {instance.label for instance in _instances(truth, protocol)}
    if not classes:
        raise InputError("the truth has no spans on the videos to score")
    scored = results_to_score(truth, results, protocol)
    unlisted = [video for video in scored if video not in labelled and scored[video].ranked]
    if unlisted:
        logger.info(
            f"Protocol {protocol.name} counts as false the predictions on "
            f"{counted(len(unlisted), 'video')} outside the truth's split, such as {unlisted[0]}"
        )
    predictions = [segment for result in scored.values() for segment in result.ranked]
    judged = compress(predictions, in_known_time(labelled, predictions))
    _check_classes(classes, {segment.label for segment in judged}, protocol)
    if protocol.ambiguous != "counted" and not ambiguous_intervals(truth):
        logger.info("The truth has no ambiguous intervals; THUMOS14's figures need them")

    ap_by_class = {
        label: dict(zip(rules.ious, (100 * aps).tolist(), strict=True))
        for label, aps in average_precisions(truth, predictions, rules).items()
    }
    videos = sum(any(map(annotation.known_time, classes)) for annotation in labelled.values())
    return DetectionScores(protocol.name, videos, ap_by_class)


def results_to_score(
    truth: Truth, results: Mapping[str, VideoResult], protocol: Protocol
) -> dict[str, VideoResult]:
    """Select the labelled videos' results and, if the protocol counts them, the unlisted ones'."""
    if protocol.counts_unlisted:
        videos = results.keys() - unwatched_videos(truth)
    else:
        videos = set(labelled_videos(truth))
    return {video: result for video, result in results.items() if video in videos}


def _instances(truth: Truth, protocol: Protocol) -> list[Segment]:
    """Return the true spans. ActionFormer drops one that has no length, or repeats another."""
    instances = true_instances(truth)
    if not protocol.merges_instances:
        return instances
    tolerance = _ACTIONFORMER_TOLERANCE_SECONDS
    kept: defaultdict[tuple[str, str], list[Segment]] = defaultdict(list)
    for instance in instances:
        earlier = kept[instance.video, instance.label]
        is_repeat = any(
            abs(instance.start_seconds - other.start_seconds) <= tolerance
            and abs(instance.end_seconds - other.end_seconds) <= tolerance
            for other in earlier
        )
        if not is_repeat and instance.end_seconds - instance.start_seconds >= tolerance:
            earlier.append(instance)
    return [instance for group in kept.values() for instance in group]


def _in_protocol_units(segments: list[Segment], rules: Rules) -> list[Segment]:
    """Return the segments as they are or, if the protocol rounds, with rows in place of seconds."""
    return _in_rows(segments, rules.rows_per_second) if rules.protocol.in_rows else segments


def _in_rows(segments: Sequence[Segment], rows_per_second: Fraction) -> list[Segment]:
    """Round times to whole rows. Halves go to the even row, and the arithmetic is the authors'."""
    rows, seconds = rows_per_second.as_integer_ratio()
    return [
        Segment(video, label, round(start * rows / seconds), round(end * rows / seconds), score)
        for video, label, start, end, score, _ in segments
    ]


def _check_classes(true: set[str], predicted: set[str], protocol: Protocol) -> None:
    """Refuse a predicted class that is merely spelt in another way than a true one."""
    unknown = sorted(predicted - true)
    missed = {label.casefold() for label in true - predicted}
    for label in unknown:
        if protocol.refuses_unknown_classes or label.casefold() in missed:
            raise InputError(
                f"the truth has no class {label!r}{nearest(label, true)}, which is predicted; "
                "use the same labels in both"
            )
    if unknown:
        logger.info(f"Not scored, as the truth has no spans of them: {', '.join(unknown)}")
