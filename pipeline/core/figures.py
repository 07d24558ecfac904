"""Makes matplotlib figures that need no pyplot, and puts them into a notebook's HTML.

Matplotlib is slow to import, so this module is imported only to draw.
"""

import base64
import html
import io
import warnings
from collections.abc import Sequence
from typing import Any

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MultipleLocator

from pipeline.core.arguments import checked
from pipeline.core.wording import printable

# With these properties, a $ in a name starts no formula.
PLAIN_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}

_WIDTH_INCHES = 9
_MOST_NAME_CHARACTERS = 36
_MOST_TIME_TICKS = 8
_TICK_SECONDS = (0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600)


class NotebookFigure(Figure):
    """A figure that a notebook shows, whether or not pyplot has been imported."""

    def _repr_png_(self) -> bytes:
        picture = io.BytesIO()
        self.savefig(picture, format="png")
        return picture.getvalue()


def axes_to_draw_on(ax: Axes | None, height_inches: float) -> tuple[Figure, Axes]:
    """Return the caller's axes with their figure, or else new ones."""
    ax = checked("ax", ax, Axes | None)
    if ax is None:
        ax = NotebookFigure((_WIDTH_INCHES, height_inches), layout="constrained").add_subplot()
        ax.spines[["top", "right"]].set_visible(False)
    figure = ax.figure.figure  # That of a subfigure is the whole one.
    assert isinstance(figure, Figure)
    return figure, ax


def short_name(name: str) -> str:
    """Fit a video's or a class's name beside an axis, keeping both of its ends."""
    name, half = printable(name).encode(errors="replace").decode(), _MOST_NAME_CHARACTERS // 2
    return name if len(name) <= 2 * half else f"{name[: half - 1]}\u2026{name[-half:]}"


def name_rows(ax: Axes, names: Sequence[str]) -> None:
    """Name the rows at the heights 0, 1, 2 and so on, from the top down."""
    ax.set_yticks(range(len(names)), [*map(short_name, names)], fontsize=9, **PLAIN_TEXT)
    ax.set_ylim(max(len(names), 1) - 0.5, -0.5)
    ax.tick_params(axis="y", length=0)


def set_time_axis(ax: Axes, end_seconds: float) -> None:
    """Let the x axis, which is in seconds, run to a time, and mark it as a clock would."""
    least_seconds = end_seconds / _MOST_TIME_TICKS
    hours_in_seconds = 3600 * -(-least_seconds // 3600)
    step = next((step for step in _TICK_SECONDS if step >= least_seconds), hours_in_seconds)

    def as_clock(seconds: float, _position: int) -> str:
        if end_seconds < 120:
            return f"{seconds:g}"
        minutes, rest = divmod(round(seconds), 60)
        if end_seconds < 3600:
            return f"{minutes}:{rest:02}"
        return f"{minutes // 60}:{minutes % 60:02}:{rest:02}"

    ax.set_xlim(0, end_seconds)
    ax.xaxis.set_major_locator(MultipleLocator(step))
    ax.xaxis.set_major_formatter(FuncFormatter(as_clock))
    unit = "s" if end_seconds < 120 else "min:s" if end_seconds < 3600 else "h:min:s"
    ax.set_xlabel(f"Time ({unit})")


def as_html(figure: Figure, description: str) -> str:
    """Return a figure as an image, whose text the browser sets, and so in any script."""
    picture = io.BytesIO()
    with rc_context({"svg.fonttype": "none"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(picture, format="svg", dpi=144, metadata={"Date": None})
    source = f"data:image/svg+xml;base64,{base64.b64encode(picture.getvalue()).decode()}"
    return f'<img alt="{html.escape(description)}" style="max-width:100%" src="{source}">'
