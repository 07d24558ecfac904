"""Lays the figures of events out as tables, for the terminal and for the report's page."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from rich.cells import cell_len

from pipeline.annotations.annotation import CLICK_SLACK_SECONDS
from pipeline.core.wording import counted, printable
from pipeline.evaluation.events.figures import EventFigures, EventScores
from pipeline.evaluation.events.resampling import Estimate

_MOST_PRINTED_CLASSES = 20
_ALL_CLASSES = "All classes"
_NO_FIGURE = "-"

_ERROR_NAMES = {
    "wrong_class": "wrong class",
    "wrong_bounds": "wrong bounds",
    "double": "doubles",
    "background": "background",
}


class Table(NamedTuple):
    """A table of text. Its first row names the columns, and its first column the classes."""

    title: str
    rows: list[list[str]]


def event_tables(events: EventScores, classes: Sequence[str]) -> list[Table]:
    """Return the table of events found, and that of the errors of count and time.

    Each has a row for each of `classes` and, if there are several, one for all classes together.
    """
    named_figures = [(printable(label), events.by_class[label]) for label in classes]
    if len(events.by_class) > 1:
        named_figures.append((_ALL_CLASSES, events.overall))

    def table(title: str, cells_of: Callable[[EventFigures], dict[str, str]]) -> Table:
        columns = [
            column
            for column in cells_of(events.overall)
            if any(cells_of(figures)[column] != _NO_FIGURE for _, figures in named_figures)
        ]
        rows = [
            [name, *map(cells_of(figures).__getitem__, columns)] for name, figures in named_figures
        ]
        return Table(title, [["Class", *columns], *rows])

    groups = counted(events.overall.groups, "group")
    has_intervals = events.overall.f1 and events.overall.f1.low is not None
    intervals = " (95% intervals in brackets)" if has_intervals else ""
    return [
        table(f"Listed events in {groups}, right {_rule(events)}{intervals}", _found_cells),
        table(
            "Bias of the totals (+ is too much), and mean error in a group that has events",
            _error_cells,
        ),
    ]


def events_text(events: EventScores, *, every_class: bool) -> str:
    """Lay the tables out for a terminal, by default with only the commonest of many classes."""
    commonest = sorted(events.by_class, key=lambda label: -events.by_class[label].true)
    classes = sorted(commonest if every_class else commonest[:_MOST_PRINTED_CLASSES])
    found, totals = event_tables(events, classes)
    errors, false_count = events.overall.errors, events.overall.listed - events.overall.right
    kinds = ", ".join(f"{name} {errors[kind]:,}" for kind, name in _ERROR_NAMES.items())
    lines = [
        *aligned(found),
        f"False {false_count:,} ({kinds}); missed {errors['missed']:,}",
        "",
        *aligned(totals),
    ]
    if len(classes) < len(commonest):
        lines.append(
            f"These are the commonest {len(classes)} of {len(commonest):,} classes; the others "
            "are in the report, the JSON and `evaluate --per-class`"
        )
    return "\n".join(lines)


def _rule(events: EventScores) -> str:
    rules = [] if events.iou is None else [f"at IoU {events.iou:g}"]
    if events.has_clicks:
        rules.append(f"within {CLICK_SLACK_SECONDS:g} s of a click")
    return " or ".join(rules)


def _found_cells(figures: EventFigures) -> dict[str, str]:
    return {
        "True": f"{figures.true:,}",
        "Listed": f"{figures.listed:,}",
        "Right": f"{figures.right:,}",
        "Precision, %": _cell(figures.precision, _percent),
        "Recall, %": _cell(figures.recall, _percent),
        "F1, %": _cell(figures.f1, _percent),
    }


def _error_cells(figures: EventFigures) -> dict[str, str]:
    return {
        "Count bias, %": _cell(figures.count_bias, _signed),
        "Count error": _cell(figures.count_error, _amount),
        "Time bias, %": _cell(figures.time_bias, _signed),
        "Time error, s": _cell(figures.time_error_seconds, _amount),
    }


def _cell(estimate: Estimate | None, write: Callable[[float], str]) -> str:
    if estimate is None:
        return _NO_FIGURE
    if estimate.low is None or estimate.high is None:
        return write(estimate.value)
    return f"{write(estimate.value)} ({write(estimate.low)}, {write(estimate.high)})"


def _percent(value: float) -> str:
    """Round a percentage, but never up to a perfect 100."""
    return "100" if value == 100 else f"{min(value, 99):.0f}"


def _signed(value: float) -> str:
    return f"{value:+.0f}" if round(value) else "0"


def _amount(value: float) -> str:
    """Write two significant digits, or the whole number if that is longer."""
    return f"{value:.0f}" if value >= 10 else f"{round(value, 3):.2g}"


def aligned(table: Table) -> list[str]:
    """Return a table's lines, with the names set left and the figures right."""
    name_width, *widths = (max(map(cell_len, column)) for column in zip(*table.rows, strict=True))
    lines = [table.title]
    for name, *cells in table.rows:
        padding = " " * (name_width - cell_len(name))
        lines.append("  ".join([name + padding, *map(str.rjust, cells, widths)]))
    return lines
