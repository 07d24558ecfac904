"""Says which figures of events the labels cannot support, and what to label to get them."""

from collections.abc import Collection, Iterable, Mapping

from pipeline.annotations.annotation import Intervals, VideoAnnotation
from pipeline.core.wording import counted, named
from pipeline.evaluation.events.figures import EventScores
from pipeline.evaluation.events.resampling import LEAST_GROUPS
from pipeline.evaluation.matching import Truth, labelled_videos
from pipeline.evaluation.results import VideoResult


def explain_gaps(
    events: EventScores | None,
    truth: Truth,
    results: Mapping[str, VideoResult],
    *,
    suggests_folds: bool,
) -> tuple[str, ...]:
    """Return a line for each kind of figure that is missing, or that rests on partial labels.

    Args:
        events: What `score_events` gives for the truth and the results.
        truth: The labels of the scored videos.
        results: The results, whose class scores name the classes that the model knows.
        suggests_folds: Whether cross-validation would score more videos.
    """
    videos = labelled_videos(truth)
    or_folds = ", or use --folds 5, which scores every labelled video" if suggests_folds else ""
    if not videos:
        return (f"Nothing is scored: label videos that the run does not train on{or_folds}",)
    if events is None:
        if any(annotation.tags for annotation in videos.values()):
            return (
                "Tags cannot score counts or times: in the scored videos, label each event's "
                "time for counts, or its start and end for total time too",
            )
        return (f"The scored videos have no events: label videos that have some{or_folds}",)
    known_classes = {
        label
        for result in results.values()
        if result.has_class_scores
        for label in result.class_scores
    }
    tagged = {label for annotation in videos.values() for label in annotation.untimed_tags}
    return (
        *_on_partial_labels(videos, tagged),
        *_on_few_labels(events, known_classes - tagged, or_folds),
    )


def _on_partial_labels(videos: Truth, tagged: set[str]) -> Iterable[str]:
    annotations = videos.values()
    if clicked := {point.label for annotation in annotations for point in annotation.points}:
        yield f"Clicks give no total time for {_names(clicked)}: label each event's start and end"
    if tagged:
        yield (
            f"Events of {_names(tagged)} are not counted where they are only tagged: "
            "label each one's time, or its start and end"
        )
    unwatched = [video for video in videos if videos[video].tags and not videos[video].watched]
    if unwatched:
        yield (
            f"Recall and the errors of count and time may mislead, as events were labelled but "
            f"no time was watched in {counted(len(unwatched), 'video')} ({_names(unwatched)}): "
            "label every event in them, and remove their ? rows"
        )
    elif picked_count := sum(map(_picked_span_count, annotations)):
        span_count = sum(len(annotation.spans) for annotation in annotations)
        yield (
            f"mAP and recall are likely too high, as {picked_count:,} of the "
            f"{counted(span_count, 'scored span')} lie in time where nobody looked for missed "
            "events: label every event in some videos, and mark those as watched"
        )


def _picked_span_count(annotation: VideoAnnotation) -> int:
    """Count the spans that were picked out singly, which tend to be the easy events."""
    labels = {span.label for span in annotation.spans}
    searched = {label: Intervals(annotation.fully_timed(label)) for label in labels}
    return sum(
        not searched[span.label].near((span.start_seconds + span.end_seconds) / 2)
        for span in annotation.spans
    )


def _on_few_labels(events: EventScores, known_classes: set[str], or_folds: str) -> Iterable[str]:
    by_class = events.by_class
    happening = {label for label in by_class if by_class[label].true}
    if absent := {*known_classes, *by_class} - happening:
        yield (
            f"No recall or bias for {_names(absent)}, with no event in the scored videos: "
            f"label videos that have some{or_folds}"
        )
    in_few_groups = {label for label in by_class if by_class[label].groups < LEAST_GROUPS}
    if in_few_groups:
        which = "" if events.overall.groups < LEAST_GROUPS else f" for {_names(in_few_groups)}"
        yield (
            f"No intervals{which}, as those take {LEAST_GROUPS} scored groups: "
            f"label videos of more groups{or_folds}"
        )
    rare = {
        label
        for label in happening - in_few_groups
        if sum(count.true > 0 for count in events.counts_by_class[label]) < LEAST_GROUPS
    }
    if rare:
        yield (
            f"No intervals of bias or error for {_names(rare)}, as those take true events in "
            f"{LEAST_GROUPS} groups: label more videos that have some{or_folds}"
        )


def _names(names: Collection[str]) -> str:
    return named(sorted(names))
