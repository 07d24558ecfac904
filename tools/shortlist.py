"""Measures a short list: its F1, the best F1 in hindsight, and the calibration of its scores."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from pipeline.annotations.collection import Annotations
from pipeline.core.segments import Segment
from pipeline.evaluation.events.errors import EVENT_IOU
from pipeline.evaluation.matching import Mask, by_label, by_score, match
from pipeline.evaluation.results import VideoResult

_BINS = 10


def shortlist_figures(results: Mapping[str, VideoResult], truth: Annotations) -> dict[str, float]:
    """Score the videos that the truth lists, which must be watched throughout, at IoU 0.3.

    Args:
        results: Such as `pipeline.predict(run).found`. A file's results lack the candidates.
        truth: The true spans, under the names that the results have.

    Returns:
        `listed` and `true` events and, in percent: `list_F1`; `best_F1`, which cuts each
        class's ranking at its highest F1; and the expected calibration errors `list_ECE` and
        `candidate_ECE`, of the short list and of all the candidates that do not overlap.
    """
    scored = [results[video] for video in truth if video in results]
    listed = [segment for result in scored for segment in result.shortlist]
    candidates = [segment for result in scored for segment in result.candidates]
    ranked = [segment for result in scored for segment in result.ranked]
    instances = truth.instances()
    right = sum(int(hits.sum()) for _, hits, _ in _judged(listed, instances))
    best_right = best_listed = 0
    for _, hits, true in _judged(ranked, instances):
        if hits.any():
            kept = int(np.argmax(hits.cumsum() / (np.arange(len(hits)) + 1 + true))) + 1
            best_right, best_listed = best_right + int(hits[:kept].sum()), best_listed + kept
    return {
        "listed": len(listed),
        "true": len(instances),
        "list_F1": 200 * right / (len(listed) + len(instances)),
        "best_F1": 200 * best_right / (best_listed + len(instances)),
        "list_ECE": 100 * _calibration_error(listed, instances),
        "candidate_ECE": 100 * _calibration_error(candidates, instances),
    }


def _judged(
    segments: Sequence[Segment], instances: Sequence[Segment]
) -> Iterable[tuple[list[Segment], Mask, int]]:
    """Yield each class's segments by score, which of them are right, and its true count."""
    instances_by_label = by_label(instances)
    for label, ranked in by_label(by_score(segments)).items():
        of_class = instances_by_label[label]
        yield ranked, match(of_class, ranked, [EVENT_IOU])[0], len(of_class)


def _calibration_error(segments: Sequence[Segment], instances: Sequence[Segment]) -> float:
    """Return the mean gap between score and share right, over ten equal bins of the score."""
    gaps = np.zeros(_BINS)
    for ranked, hits, _ in _judged(segments, instances):
        scores = np.array([segment.score for segment in ranked])
        np.add.at(gaps, (scores * _BINS).astype(int).clip(0, _BINS - 1), scores - hits)
    return float(np.abs(gaps).sum() / len(segments)) if segments else np.nan
