"""Writes pages, and uses their parts as a person would."""

from pathlib import Path

import pytest

from pipeline.outputs.report.content import ReportContent, Timeline
from pipeline.outputs.report.page import write_page
from tests.label_files import read

NASTY = "=1+1 </script><img src=x onerror=alert(1)>"
TWO_SEGMENTS = [("b", 1, 3, 0.9, None), ("b", 5, 8, 0.8, None)]

# For what depends on no browser's ways, such as the rows of a file.
in_one_browser = pytest.mark.parametrize("browser_name", ["chromium"])


def content_of(*videos, task="detection", thresholds=None, **scores):
    """Describe a report whose classes have the keys 1 (`NASTY`), 2 ("a; b") and 3 ("b")."""
    thresholds = thresholds or {NASTY: 0.5, "b": 0.5, "a; b": 0.5}
    return ReportContent(
        run="r", method="m", task=task, thresholds=thresholds, videos=videos, **scores
    )


def written(*videos, **fields):
    write_page(content_of(*videos, **fields), Path("report.html"), {})
    return Path("report.html")


def video(segments=TWO_SEGMENTS, name="v", duration=20, **fields):
    return Timeline(name=name, duration=duration, segments=segments, **fields)


def downloaded(tab, button="#download"):
    return read("reviewed.csv", tab.download(button))


def place_of(tab, seconds, row_of=None):
    """Return where a time is on the timeline: on its ruler, or in the row of a segment's start."""
    return tab.evaluate(
        """((timeline, seconds, start) => {
            const { left, top } = timeline.canvas.getBoundingClientRect();
            const box = timeline.boxes.find(({ segment }) => segment.start === start);
            return [left + timeline.x(seconds), top + (box?.top ?? 0) + 10];
        })(app.stage.timeline, ...arguments)""",
        seconds,
        row_of,
    )


def drag(tab, row_of, from_seconds, to_seconds, keys=""):
    start, end = (place_of(tab, seconds, row_of) for seconds in (from_seconds, to_seconds))
    tab.drag(start, ((start[0] + end[0]) / 2, end[1]), end, keys=keys)


def seek(tab, seconds):
    """Put the playhead at an exact time, which a click on the ruler could only come near."""
    tab.evaluate("app.stage.player.pause(), app.stage.seek(arguments[0])", seconds)


def choose(tab, button, text):
    """Open one of the page's lists with the mouse, and click the option with this text."""
    tab.click(button)
    tab.click(f"#option-{tab.texts('#options > div').index(text)}")


def hold(tab, key, repeats=5):
    """Press a key, and send the repeats of holding it, which not every driver can."""
    tab.press(key)
    event = "new KeyboardEvent('keydown', { key: arguments[0], repeat: true, bubbles: true })"
    for _ in range(repeats):
        tab.evaluate(f"document.body.dispatchEvent({event})", key)


def states(tab):
    """List the state of each row of the list of segments."""
    rows = "[...document.querySelectorAll('#segments .segment')]"
    return tab.evaluate(f"{rows}.map((row) => row.classList[1])")
