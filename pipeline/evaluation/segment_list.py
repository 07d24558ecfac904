"""Defines a list of segments that converts to a table, and draws itself in a notebook."""

import html
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Self

from pipeline.core.arguments import checked
from pipeline.core.errors import InputError, nearest
from pipeline.core.segments import Segment
from pipeline.core.wording import counted, named
from pipeline.evaluation.results import CSV_COLUMNS, VideoResult
from pipeline.storage.records import Problem

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from pandas import DataFrame

_SHOWN_ROWS = 10  # of the table below a notebook's timeline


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

    @classmethod
    def of(
        cls, results: Mapping[str, VideoResult], classes: Sequence[str], *, ranked: bool = False
    ) -> Self:
        """List each video's short list in order of time, or its ranked segments from the best."""

        def in_order(result: VideoResult) -> list[Segment]:
            if ranked:
                return sorted(result.ranked, key=lambda segment: -segment.score)
            return sorted(result.shortlist, key=lambda segment: segment.start_seconds)

        return cls(
            (segment for result in results.values() for segment in in_order(result)),
            duration_by_video={video: each.duration_seconds for video, each in results.items()},
            classes=classes,
            has_uncertainty=any(result.uncertainty is not None for result in results.values()),
        )

    def to_pandas(self) -> "DataFrame":
        """Return a row for each segment, with the columns of the CSV and nothing rounded.

        Those are `video`, `label`, `start` and `end` in seconds, `score` and, if the model gives
        one, `uncertainty`.
        """
        import pandas

        columns = [*CSV_COLUMNS, "uncertainty"]
        dtypes = dict.fromkeys(columns, "float64") | {"video": "str", "label": "str"}
        table = pandas.DataFrame(list(self), columns=columns).astype(dtypes)
        is_uncertain = self.has_uncertainty or table["uncertainty"].notna().any()
        return table if is_uncertain else table.drop(columns="uncertainty")

    def plot(
        self, videos: str | Iterable[str] | None = None, *, ax: "Axes | None" = None
    ) -> "Figure":
        """Draw a timeline, with a row for each video or, if there is only one, for each class.

        Args:
            videos: The names of the videos to draw. By default, the 30 with the most segments.
            ax: Matplotlib's axes to draw on, in place of a new figure.

        Returns:
            The figure, which a notebook shows and `savefig` saves.

        Raises:
            InputError: There is no such video.
        """
        from pipeline.core.timeline import draw_segments

        durations = self.duration_by_video | dict.fromkeys(
            segment.video for segment in self if segment.video not in self.duration_by_video
        )
        if (videos := checked("videos", videos, str | Sequence[str] | None)) is not None:
            names = [videos] if isinstance(videos, str) else videos
            if absent := [name for name in names if name not in durations]:
                raise InputError(f"there is no video {absent[0]!r}{nearest(absent[0], durations)}")
            durations = {name: durations[name] for name in names}
        segments = [segment for segment in self if segment.video in durations]
        return draw_segments(segments, durations, self.classes, ax)

    def _repr_html_(self) -> str:
        from pipeline.core.figures import as_html

        rows = ["<tr>" + "".join(f"<th>{column}</th>" for column in CSV_COLUMNS) + "</tr>"]
        for video, label, start, end, score, _ in self[:_SHOWN_ROWS]:
            cells = (video, label, f"{start:.2f}", f"{end:.2f}", f"{score:.3f}")
            rows.append("<tr>" + "".join(f"<td>{html.escape(c)}</td>" for c in cells) + "</tr>")
        parts = [as_html(self.plot(), f"A timeline of {counted(len(self), 'segment')}")]
        if self:
            parts.append(f"<table>{''.join(rows)}</table>")
        if len(self) > _SHOWN_ROWS:
            parts.append(f"<p>{len(self) - _SHOWN_ROWS:,} more are in to_pandas().</p>")
        if self.damage:
            parts.append(f"<p>Only a part of the video was read: {html.escape(self.damage)}</p>")
        # These classes keep MathJax from reading a name's $ as a formula.
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def problems_html(problems: Mapping[str, Problem]) -> str:
    """Name the videos that failed or are partial, which a timeline alone would hide."""
    described = [f"{video} ({problem.state})" for video, problem in problems.items()]
    line = f"Problems in {counted(len(problems), 'video')}: {named(described)}"
    return f"<pre>{html.escape(line)}</pre>" if problems else ""
