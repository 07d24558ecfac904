"""Says what is wrong with each false segment, after DETAD (Alwassel et al., 2018).

A segment *lies on* a true event if their IoU is at least 0.1, if half of the segment is inside the
event, or if the event is a click and the segment comes within a second of it. Of the events that it
lies on, a false segment belongs to the one with the highest IoU, and of equals to one of its class.
"""

from collections import Counter
from collections.abc import Sequence
from typing import Literal, NamedTuple

from pipeline.core.segments import Segment
from pipeline.evaluation.matching import find_overlaps

EVENT_IOU = 0.3  # at which a listed segment has found a true span
_BACKGROUND_IOU = 0.1  # DETAD's

# wrong_class: its event is of another class.
# wrong_bounds: it is the best segment on an event of its class that no right segment has found.
# double: its event is of its class, and has a right segment or a better false one.
# background: it lies on no event.
ErrorKind = Literal["wrong_class", "wrong_bounds", "double", "background"]


class TrueEvents(NamedTuple):
    """The true spans, and the time around each click, in which a segment must touch it."""

    spans: list[Segment]
    clicks: list[Segment]


def count_errors(
    events: TrueEvents, right: Sequence[Segment], false: Sequence[Segment]
) -> Counter[tuple[str, ErrorKind]]:
    """Count the false segments by their class and their kind of error. Each has exactly one."""
    all_events = [*events.spans, *events.clicks]
    answered = {
        event_index
        for index, event_index, iou in _lying_on(right, events)
        if right[index].label == all_events[event_index].label
        and (iou >= EVENT_IOU or event_index >= len(events.spans))
    }

    def closeness(pair: tuple[int, int, float]) -> tuple[float, bool]:
        index, event_index, iou = pair
        return iou, false[index].label == all_events[event_index].label

    # The closest event comes last, and so is the one that stays.
    pairs = sorted(_lying_on(false, events), key=closeness)
    event_by_segment = {index: event_index for index, event_index, _ in pairs}

    counts: Counter[tuple[str, ErrorKind]] = Counter()
    for index, segment in enumerate(false):
        event_index = event_by_segment.get(index)
        if event_index is None:
            counts[segment.label, "background"] += 1
        elif all_events[event_index].label != segment.label:
            counts[segment.label, "wrong_class"] += 1
        else:
            counts[segment.label, "double" if event_index in answered else "wrong_bounds"] += 1
            answered.add(event_index)
    return counts


def _lying_on(segments: Sequence[Segment], events: TrueEvents) -> list[tuple[int, int, float]]:
    """Return the index of a segment, that of an event on which it lies, and their IoU.

    The events are numbered with the spans first, and then the clicks.
    """
    all_events = [*events.spans, *events.clicks]
    overlaps = find_overlaps(segments, all_events)
    return [
        (index, event_index, iou)
        for index, event_index, iou in zip(*(array.tolist() for array in overlaps), strict=True)
        if iou >= _BACKGROUND_IOU
        or event_index >= len(events.spans)
        or _is_half_inside(segments[index], all_events[event_index])
    ]


def _is_half_inside(segment: Segment, event: Segment) -> bool:
    start = max(segment.start_seconds, event.start_seconds)
    end = min(segment.end_seconds, event.end_seconds)
    return 2 * (end - start) >= segment.end_seconds - segment.start_seconds
