"""Scores, each with the protocol and the videos behind it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from pipeline.console import counted, say
from pipeline.errors import InputError, nearest
from pipeline.labels.labels import Labels
from pipeline.scoring.detection import DEFAULT_IOUS, Segment, average_precisions, interpolated_ap
from pipeline.scoring.results import SegmentsByVideo

# Both match and average as the ActivityNet toolkit does. `listed` scores only the videos that the
# truth lists; `activitynet`, like the toolkit, counts a prediction on any other as false.
Protocol = Literal["listed", "activitynet"]


@dataclass(frozen=True)
class DetectionScores:
    """In percent."""

    protocol: Protocol
    videos: int
    map_by_iou: dict[float, float]

    @property
    def average_map(self) -> float:
        return float(np.mean(list(self.map_by_iou.values())))

    def as_json(self) -> dict[str, object]:
        return {
            "mAP": {f"{iou:g}": value for iou, value in self.map_by_iou.items()},
            "average_mAP": self.average_map,
            "protocol": self.protocol,
            "videos": self.videos,
        }

    def __str__(self) -> str:
        return (
            f"Detection mAP (%) on {counted(self.videos, 'video')}, protocol {self.protocol}\n"
            f"IoU {''.join(f'{iou:>7g}' for iou in self.map_by_iou)}  average\n"
            f"mAP {''.join(f'{v:7.2f}' for v in self.map_by_iou.values())}{self.average_map:9.2f}"
        )


def score_detections(
    truth: Labels,
    results: SegmentsByVideo,
    protocol: Protocol = "listed",
    ious: Sequence[float] = DEFAULT_IOUS,
) -> DetectionScores:
    """The truth and the results must name videos alike."""
    instances = [Segment(r.video, r.label, *r.span_seconds) for r in truth.rows if r.span_seconds]
    if not instances:
        raise InputError(f"{truth.path} has no spans on the videos to score")
    listed = truth.tags()
    scored = [video for video in results if video in listed or protocol == "activitynet"]
    predictions = [segment for video in scored for segment in results[video]]
    classes, predicted = {s.label for s in instances}, {s.label for s in predictions}
    _check_classes(classes, predicted, protocol)
    by_class = average_precisions(instances, predictions, ious)
    means = 100 * np.mean(list(by_class.values()), axis=0)
    return DetectionScores(protocol, len(listed), dict(zip(ious, means.tolist(), strict=True)))


def _check_classes(true: set[str], predicted: set[str], protocol: Protocol) -> None:
    """A class may be absent from the scored videos, but must not merely be spelt another way."""
    unknown, missed = sorted(predicted - true), {label.casefold() for label in true - predicted}
    for label in unknown:
        if protocol == "activitynet" or label.casefold() in missed:
            raise InputError(
                f"the truth has no class {label!r}{nearest(label, true)}, which is predicted; "
                "use the same labels in both"
            )
    if unknown:
        say(f"Not scored, as the truth has no spans of them: {', '.join(unknown)}")


def tag_map(
    tags: Mapping[str, set[str]], scores: Mapping[str, Mapping[str, float]]
) -> float | None:
    """How well class scores rank whole videos: mAP in percent, over the classes that occur."""
    precisions = []
    for label in sorted(set().union(*tags.values())):
        # Among equal scores the true videos come last, so that a tie earns nothing.
        ranked = sorted((-scores[video].get(label, 0), label in tags[video]) for video in tags)
        hits = np.array([hit for _, hit in ranked])
        precisions.append(interpolated_ap(hits, hits.sum()))
    return 100 * float(np.mean(precisions)) if precisions else None
