"""Draws accuracy against labelling effort, as an SVG that is readable on light and dark pages."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter
from numpy.typing import NDArray

from tools.poorer_labels import Case

_INK = "#7d8590"  # a grey that stands out from both white and black
# Each kind's name, colour, marker and line. The colours are Okabe and Ito's, for colour blindness.
_STYLES = {
    "tags": ("Tags", "#e69f00", "o", "-"),
    "clicks": ("One click for each action", "#009e73", "^", "-"),
    "spans": ("Spans", "#3a94d4", "s", "-"),
    "tags+clicks": ("Tags for all, clicks for some", "#cc79a7", "v", "--"),
    "tags+spans": ("Tags for all, spans for some", "#d55e00", "D", "--"),
}
_OPTIONS = {
    **dict.fromkeys(("text.color", "axes.labelcolor", "axes.edgecolor", "grid.color"), _INK),
    **dict.fromkeys(("xtick.color", "ytick.color"), _INK),
    **dict.fromkeys(("axes.spines.top", "axes.spines.right"), False),
    "font.size": 11,
    "svg.fonttype": "none",
    "svg.hashsalt": "effort",  # so that the same figures give the same file
}

Row = Mapping[str, str]  # of the table that `bench_effort` writes


def curves(rows: Iterable[Row]) -> dict[str, NDArray[np.float64]]:
    """Return each kind's (points, 4) hours and mean, least and most mAP over the seeds.

    A mix starts at tags alone and ends at its richer kind alone, where those were measured.
    """
    runs: defaultdict[Case, list[tuple[float, float]]] = defaultdict(list)
    for row in rows:
        if row["hours"]:
            runs[Case.parse(row["case"])].append((float(row["hours"]), float(row["average_mAP"])))
    by_kind = {}
    for kind in _STYLES:
        if cases := {case for case in runs if case.kind == kind}:
            cases |= {Case(part, 1) for part in kind.split("+")} & runs.keys()
            by_case = [np.array(runs[case]).T for case in cases]
            points = [
                (hours.mean(), maps.mean(), maps.min(), maps.max()) for hours, maps in by_case
            ]
            by_kind[kind] = np.array(sorted(points))
    return by_kind


def draw(rows: Iterable[Row], path: Path) -> None:
    """Write the plot: a line through each kind's means, in a band that spans its seeds."""
    with rc_context(_OPTIONS):  # type: ignore[arg-type]
        figure = Figure(figsize=(7.5, 4.4), layout="constrained")
        axes = figure.subplots()
        for kind, points in curves(rows).items():
            name, colour, marker, line = _STYLES[kind]
            hours, mean, least, most = points.T
            axes.fill_between(hours, least, most, color=colour, alpha=0.15, lw=0)
            # A mix lies beneath, so that its ends do not hide the points that it shares.
            depth = 2 if "+" in kind else 3
            axes.plot(hours, mean, color=colour, marker=marker, ls=line, label=name, zorder=depth)
        axes.set(xscale="log", xlabel="Labelling effort (hours)", ylabel="Average mAP (%)", ylim=0)
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
        axes.xaxis.set_minor_formatter(NullFormatter())
        axes.grid(alpha=0.25, lw=0.6)
        axes.legend(frameon=False, loc="lower right")
        figure.savefig(path, transparent=True, metadata={"Date": None})
