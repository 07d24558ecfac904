"""Keeps the examples that a search was given out of its scores."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace

from pipeline.annotations.annotation import CLICK_SLACK_SECONDS, Span, VideoAnnotation
from pipeline.annotations.collection import Annotations
from pipeline.core.segments import Segment
from pipeline.core.wording import counted
from pipeline.evaluation.provenance import EXAMPLE_SCORE
from pipeline.evaluation.results import VideoResult, best_scores

logger = logging.getLogger(__name__)


def without_examples(
    truth: Annotations, results: Mapping[str, VideoResult]
) -> tuple[Annotations, dict[str, VideoResult]]:
    """Take a search's examples out of its results, and the events that they show out of the truth.

    Those events then count neither as found nor as missed, and no segment on them counts as false.
    """
    kept_truth, kept_results, example_count = dict(truth), dict(results), 0
    for video in truth.labelled().keys() & results.keys():
        if examples := [each for each in results[video].ranked if each.score == EXAMPLE_SCORE]:
            example_count += len(examples)
            kept_truth[video], kept_results[video] = _spared(truth[video], results[video], examples)
    if example_count:
        logger.info(f"Not scoring the {counted(example_count, 'example')} that `find` was given")
    return truth.holding(kept_truth.values()), kept_results


def _spared(
    annotation: VideoAnnotation, result: VideoResult, examples: Sequence[Segment]
) -> tuple[VideoAnnotation, VideoResult]:
    """Return one video's truth and result without its examples."""
    shown_spans = [span for span in annotation.spans if _overlaps(span, examples)]
    given: list[Segment | Span] = [*examples, *shown_spans]
    # A tag does not say whether the video has events beside the example, so nothing is known.
    unknown = annotation.untimed_tags & {example.label for example in examples}

    def is_shown_point(label: str, seconds: float) -> bool:
        around = Span(label, seconds - CLICK_SLACK_SECONDS, seconds + CLICK_SLACK_SECONDS)
        return _overlaps(around, examples)

    def others(segments: Sequence[Segment]) -> list[Segment]:
        return [each for each in segments if not _overlaps(each, given)]

    annotation = replace(
        annotation,
        spans=tuple(span for span in annotation.spans if span not in shown_spans),
        points=tuple(point for point in annotation.points if not is_shown_point(*point)),
        untimed_tags=annotation.untimed_tags - unknown,
        unsought=annotation.unsought | unknown,
    )
    ranked = others(result.ranked)
    class_scores = dict.fromkeys(result.class_scores, 0.0) | best_scores(ranked)
    return annotation, replace(
        result, ranked=ranked, shortlist=others(result.shortlist), class_scores=class_scores
    )


def _overlaps(event: Segment | Span, others: Sequence[Segment | Span]) -> bool:
    """Tell whether an event shares some time with another of its class."""
    return any(
        other.label == event.label
        and other.start_seconds < event.end_seconds
        and event.start_seconds < other.end_seconds
        for other in others
    )
