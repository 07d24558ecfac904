"""Says in how much of each video a source gives all the events of a class, and why not in more."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from pipeline.annotations.annotation import VideoAnnotation
from pipeline.core.segments import WHOLE_VIDEO, Segment, Stretches, difference, intersection, union
from pipeline.evaluation.provenance import PredictedVideo
from pipeline.outputs.export.segments import ExportedSegments


class Coverage(NamedTuple):
    """Says how much of a video the events of a class are about.

    Attributes:
        status: As a summary's column gives it.
        reason: Why the status is not "complete".
        observed: The time that holds the events and no others, over which a rate is true. If there
            is none, the events are only some of those that happen.
        has_figures: False if nothing can be said of how often the class happens.
    """

    status: str
    reason: str = ""
    observed: Stretches = ()
    has_figures: bool = True


COMPLETE = Coverage("complete", observed=WHOLE_VIDEO)
UNWATCHED = Coverage("unwatched", "the video was not watched", has_figures=False)
UNREVIEWED = Coverage("unreviewed", "candidates from `pipeline find`, not counts", WHOLE_VIDEO)
REVIEWED = Coverage(
    "reviewed", "every candidate was checked, but `pipeline find` may miss events", WHOLE_VIDEO
)
TRAINED = Coverage("trained", "the run learnt from it", has_figures=False)

_LEAST_UNSEEN_SECONDS = 1.0  # A shorter offset only centres rows on their windows.


def predicted_coverage(video: PredictedVideo | None, label: str, has_events: bool) -> Coverage:
    """Work out what a model has observed of a class in a video, given the video's record."""
    if video is None:
        return Coverage("unknown", observed=WHOLE_VIDEO)
    if video.status == "failed":
        return Coverage("failed", video.reason, has_figures=has_events)
    if video.status == "partial":  # Its length includes the gaps, across which a picture was held.
        return Coverage("partial", video.reason)
    if label in video.unlearnt_classes:
        reason = "no other fold has this class, so its model never learnt it"
        return Coverage("unlearnt", reason, has_figures=has_events)
    if video.start_seconds > _LEAST_UNSEEN_SECONDS:
        reason = f"its imported rows start at {video.start_seconds:g} s"
        return Coverage(
            "partial", reason, difference(WHOLE_VIDEO, union([(0, video.start_seconds)]))
        )
    return COMPLETE


def reviewed_coverage(
    exported: ExportedSegments,
    video: str,
    label: str,
    events: Sequence[Segment],
    seconds: float | None,
) -> Coverage:
    """Work out what predictions, and any decisions on them, have observed of a class in a video."""
    review = exported.review
    coverage = predicted_coverage(exported.predicted.get(video), label, bool(events))
    if review and coverage.status not in ("failed", "partial"):
        watched = VideoAnnotation(video, watched=review.watched.get(video, {}).get(label, ()))
        by_eye = label_coverage(watched, label, events, seconds)
        if by_eye == COMPLETE or label in review.unsought or video in exported.trained_on:
            return by_eye
    if not (exported.are_candidates and coverage.observed):
        return coverage
    if not (review and review.confirmed.issuperset(events)):
        return UNREVIEWED
    # A video without candidates counts as checked once the whole class has been.
    is_class_done = label in review.decided_classes and label not in exported.unconfirmed_classes
    return REVIEWED if is_class_done or label in review.decided.get(video, ()) else UNREVIEWED


def label_coverage(
    annotation: VideoAnnotation, label: str, events: Sequence[Segment], seconds: float | None
) -> Coverage:
    """Work out in how much of a video of this length the labels give all of a class's events."""
    if label in annotation.untimed_tags and events:
        return Coverage("partial", "a tag may stand for more events than those with times")
    if label in annotation.untimed_tags:
        return Coverage("untimed", "it happens, but a tag gives no times", has_figures=False)
    video_time = union([(0, seconds)]) if seconds else WHOLE_VIDEO
    watched = intersection(annotation.watched_for(label), video_time)
    # A point leaves its length unknown, but not the count, so all watched time serves.
    known = union([*watched, *annotation.known_time(label)])
    if intersection(known, video_time) == video_time:
        return COMPLETE
    if not watched and not events:
        return UNWATCHED
    # Events that were picked out of unwatched time would inflate a rate over the watched time.
    if not all(_touches(event, annotation.watched_for(label)) for event in events):
        return Coverage("partial", "some events lie in unwatched time, which may hold more")
    return Coverage("partial", "only part of the video was watched", watched)


def _touches(segment: Segment, stretches: Stretches) -> bool:
    """Tell whether a segment overlaps the stretches, or is an instant in one or at its edge."""
    first, last = segment.start_seconds, segment.end_seconds
    if first == last:
        return any(start <= first <= end for start, end in stretches)
    return any(start < last and first < end for start, end in stretches)


def originals_of_copies(
    identity_by_video: Mapping[str, str], with_figures: Collection[str], grouped: Collection[str]
) -> dict[str, str]:
    """Name, for each copy, the video that is counted in its place.

    That is the first by name, preferring those that have figures, and then those with a group.
    """
    videos_by_identity = defaultdict(list)
    for video in sorted(
        identity_by_video, key=lambda name: (name not in with_figures, name not in grouped, name)
    ):
        videos_by_identity[identity_by_video[video]].append(video)
    return {copy: original for original, *copies in videos_by_identity.values() for copy in copies}
