"""Defines a list of segments that converts to a table, and draws itself in a notebook."""

from collections.abc import Iterable, Mapping, Sequence

from pipeline.core.segments import Segment


class SegmentList(list[Segment]):
    """A plain list of segments, which also knows the videos and classes that were searched.

    Attributes:
        duration_by_video: Each video's length in seconds, or None where that is unknown.
        classes: The labels that were sought.
        has_uncertainty: Whether the model gives its doubt about each segment.
        damage: Why only a part of the video was searched, or None if all of it was.
    """

    def __init__(
        self,
        segments: Iterable[Segment] = (),
        *,
        duration_by_video: Mapping[str, float | None] | None = None,
        classes: Sequence[str] = (),
        has_uncertainty: bool = False,
        damage: str | None = None,
    ) -> None:
        super().__init__(segments)
        self.duration_by_video = dict(duration_by_video or {})
        self.classes = list(classes)
        self.has_uncertainty = has_uncertainty
        self.damage = damage
