"""Draws segments, or a video's features, along a time axis."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from numpy.typing import NDArray

from pipeline.core.figures import PLAIN_TEXT, axes_to_draw_on, name_rows, set_time_axis, short_name
from pipeline.core.grid import Seconds
from pipeline.core.segments import Segment
from pipeline.core.wording import counted

_MOST_ROWS = 30  # of videos or classes; more would be too thin to name
_MOST_LANES = 4  # into which a video's row is divided, one for each class
_TIME_STEPS = 600  # across the picture; no bar is thinner than two
_LEAST_HEIGHT = 0.25  # of a bar whose score is 0, as a share of its lane
_FEATURE_BANDS = 128
_OTHERS_COLOUR = "0.6"
# Matplotlib's usual colours without their grey, and then the same in lighter shades.
_COLOURS = [colormaps["tab20"](n) for n in (*range(0, 20, 2), *range(1, 20, 2)) if n // 2 != 7]


def draw_segments(
    segments: Sequence[Segment],
    duration_by_video: Mapping[str, float | None],
    classes: Sequence[str],
    ax: Axes | None = None,
) -> Figure:
    """Draw a row for each video or, if there is only one, for each class.

    A bar's height shows its score. Of too many rows, those with the most segments are drawn.
    """
    video_counts = Counter(dict.fromkeys(duration_by_video, 0))
    video_counts.update(segment.video for segment in segments)
    class_counts = Counter(dict.fromkeys(classes, 0))
    class_counts.update(segment.label for segment in segments)
    is_one_video = len(video_counts) <= 1
    counts, noun = (class_counts, "class") if is_one_video else (video_counts, "video")
    row_by_name = _most_frequent(counts, _MOST_ROWS)
    colour_by_class = _most_frequent(class_counts, len(_COLOURS))
    lanes = 1 if is_one_video or len(class_counts) > _MOST_LANES else max(len(class_counts), 1)
    drawn = [s for s in segments if (s.label if is_one_video else s.video) in row_by_name]
    videos = list(video_counts if is_one_video else row_by_name)
    durations = [duration_by_video.get(video) or 0 for video in videos]
    end_seconds = max([*durations, *(segment.end_seconds for segment in drawn)], default=0) or 1

    legend_inches = 0 if is_one_video else 0.21 * len(colour_by_class)
    rows_inches = (0.2 + 0.06 * lanes) * len(row_by_name)
    figure, ax = axes_to_draw_on(ax, 1.1 + max(rows_inches, legend_inches))
    lengths = np.array(durations * len(row_by_name) if is_one_video else durations, float)
    if len(lengths):
        ax.barh(range(len(lengths)), lengths, height=0.86, color="0.94", zorder=0)
    if drawn:
        rows = np.array([row_by_name[s.label if is_one_video else s.video] for s in drawn])
        colours = np.array([colour_by_class.get(s.label, -1) for s in drawn])
        _draw_bars(ax, drawn, rows, colours, lanes, end_seconds)
    name_rows(ax, list(row_by_name))
    set_time_axis(ax, end_seconds)
    if not is_one_video and class_counts:
        _add_legend(ax, list(colour_by_class), len(class_counts))
    place = short_name(videos[0]) if len(video_counts) == 1 else counted(len(video_counts), "video")
    title = f"{counted(len(segments), 'segment')} in {place}"
    if len(counts) > len(row_by_name):
        title += f"; the {counted(len(row_by_name), noun)} with the most are drawn"
    ax.set_title(title, loc="left", fontsize=10, **PLAIN_TEXT)
    return figure


def draw_features(values: NDArray[np.float32], times: Seconds, ax: Axes | None = None) -> Figure:
    """Draw rows (T, D) as a heat map of how far each column is from its mean over the video."""
    figure, ax = axes_to_draw_on(ax, 3)
    ax.set_title(f"{counted(len(values), 'row')}, {values.shape[1]:,} wide", loc="left", size=10)
    if not values.size:
        return figure
    firsts = np.unique(np.arange(_TIME_STEPS) * len(values) // _TIME_STEPS)
    pooled = np.stack([rows.mean(axis=0) for rows in np.split(values, firsts[1:])])
    # Averaging unrelated columns would hide their changes, so each band shows its liveliest.
    spreads = pooled.std(axis=0)
    bands = np.array_split(np.arange(values.shape[1]), min(_FEATURE_BANDS, values.shape[1]))
    columns = [band[spreads[band].argmax()] for band in bands]
    deviations = (pooled - pooled.mean(axis=0))[:, columns] / np.maximum(spreads[columns], 1e-12)
    start_seconds, end_seconds = float(times[0, 0]), float(times[-1, 1])
    image = ax.imshow(
        deviations.T,
        cmap="RdBu_r",
        vmin=-3,
        vmax=3,
        aspect="auto",
        interpolation="nearest",
        extent=(start_seconds, end_seconds, values.shape[1] - 0.5, -0.5),
    )
    figure.colorbar(image, ax=ax, label="Standard deviations", pad=0.02)
    ax.set_ylabel("Column")
    set_time_axis(ax, end_seconds)
    return figure


def _most_frequent(counts: Counter[str], most: int) -> dict[str, int]:
    """Number the most frequent names, in their first order."""
    kept = {name for name, _ in counts.most_common(most)}
    return {name: number for number, name in enumerate(name for name in counts if name in kept)}


def _draw_bars(
    ax: Axes,
    segments: Sequence[Segment],
    rows: NDArray[np.int64],
    colours: NDArray[np.int64],
    lanes: int,
    end_seconds: float,
) -> None:
    """Draw a bar for each segment, but of those that would coincide only the best."""
    starts, ends, scores = np.array([segment[2:5] for segment in segments], float).T
    step_seconds = end_seconds / _TIME_STEPS
    places = np.stack([rows, colours, starts // step_seconds, ends // step_seconds], axis=1)
    by_score = np.argsort(-scores, kind="stable")
    # The tallest are drawn first, so that they hide no others.
    kept = by_score[np.sort(np.unique(places[by_score], axis=0, return_index=True)[1])]
    lane_height = 0.86 / lanes
    bottoms = rows - 0.43 + lane_height * (1 + colours % lanes)
    shares = (scores / max(scores.max(), 1)).clip(0, 1)
    tops = bottoms - lane_height * (_LEAST_HEIGHT + (1 - _LEAST_HEIGHT) * shares)
    margins = (2 * step_seconds - (ends - starts)).clip(min=0) / 2
    lefts, rights = starts - margins, ends + margins
    corners = np.array([(lefts, bottoms), (lefts, tops), (rights, tops), (rights, bottoms)])
    bars = PolyCollection(
        corners.transpose(2, 0, 1)[kept],  # type: ignore[arg-type]
        facecolors=[_COLOURS[n] if n >= 0 else _OTHERS_COLOUR for n in colours[kept]],
        linewidths=0,
        rasterized=len(kept) > _TIME_STEPS,  # which keeps a notebook small
    )
    ax.add_collection(bars, autolim=False)


def _add_legend(ax: Axes, labels: Sequence[str], class_count: int) -> None:
    patches = [Patch(color=colour) for colour in _COLOURS[: len(labels)]]
    if class_count > len(labels):
        patches.append(Patch(color=_OTHERS_COLOUR))
        labels = [*labels, f"{class_count - len(labels)} more"]
    blanks = [" "] * len(labels)  # A legend would leave out a label that starts with "_".
    legend = ax.legend(
        patches, blanks, loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize=9
    )
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set(text=short_name(label), **PLAIN_TEXT)
