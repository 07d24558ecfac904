"""Times the page of the report and of the review: its opening, and its answer to a key.

python -m tools.bench_page [--project many|long] [--browser chromium|firefox] [--keep DIR]

Opening lasts from the request for the page until a frame has been painted with something to decide
on. The server is running by then. A key lasts from its event until the next frame has been painted.
"""

import os
import shutil
import statistics
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

import pipeline
from pipeline.core.segments import Segment
from pipeline.evaluation.results import Curves, VideoResult
from pipeline.evaluation.tasks import TASKS
from pipeline.outputs.report.content import ReportContent, make_timelines
from pipeline.outputs.report.page import Media, page_html
from pipeline.storage.runs import RunFolder, find_run
from pipeline.storage.workspace import Workspace
from tools.browsers import BROWSERS, Tab, start_browser
from tools.projects import write_video
from tools.timing import row, table

_CLASSES = tuple(f"class{number}" for number in range(6))
_THRESHOLD = 0.5
_OPENINGS = 3
_PAUSE_SECONDS = 0.25  # between two keys, which is quicker than anyone decides
_QUEUE_KEYS = "a r a 2 s a r z " * 4
_VIDEO_KEYS = "ArrowDown a r ArrowRight u z + - w w Escape 1 ArrowRight 1 j k " * 2

_AFTER_PAINT = """const afterPaint = (done) => requestAnimationFrame(() => {
    const channel = new MessageChannel();
    channel.port1.onmessage = () => done(performance.now());
    channel.port2.postMessage(null);
});"""
_MILLISECONDS_UNTIL_SHOWN = f"""new Promise((resolve) => {{
    {_AFTER_PAINT}
    const isShown = () => document.querySelector(arguments[0]);
    const look = () => (isShown() ? afterPaint(resolve) : setTimeout(look, 5));
    look();
}})"""
_TIME_KEYS = f"""(() => {{
    {_AFTER_PAINT}
    const times = (window.keyMilliseconds = []);
    onkeydown = ({{ timeStamp }}) => void afterPaint((now) => times.push(now - timeStamp));
}})()"""


@dataclass(frozen=True)
class Shape:
    """How many videos there are, and how many seconds and segments each has."""

    videos: int
    seconds: int
    listed: int
    unlisted: int


SHAPES = {
    "many": Shape(videos=5000, seconds=60, listed=4, unlisted=30),
    "long": Shape(videos=1, seconds=36_000, listed=2000, unlisted=2000),
}


def write_project(folder: Path, shape: Shape) -> None:
    """Write videos, their features and a run with drawn results, unless that has been done."""
    if (folder / "report.html").exists():
        return
    rng = np.random.default_rng(0)
    names = [f"{index:05}" for index in range(shape.videos)]
    for part in ("videos", "rows"):
        (folder / part).mkdir(parents=True)
    write_video(folder / "video.mp4", shape.seconds, rng)
    for name in names:
        os.link(folder / "video.mp4", folder / "videos" / f"{name}.mp4")
        np.save(folder / "rows" / name, rng.standard_normal((shape.seconds, 8), np.float32))
    tags = "".join(f"{names[0]},{label},train\n" for label in _CLASSES)
    (folder / "tags.csv").write_text(f"video,label,split\n{tags}")
    workspace = folder / "workspace"
    pipeline.import_(folder / "rows", "drawn", 1, workspace=workspace)
    settings = {"iterations": 1}
    run = pipeline.run("wtalc", labels=folder / "tags.csv", settings=settings, workspace=workspace)

    results = {name: _draw_result(name, shape, rng) for name in names}
    content = ReportContent.of_run(RunFolder(run.path))
    content.thresholds = dict.fromkeys(_CLASSES, _THRESHOLD)
    content.videos = make_timelines(results, TASKS["detection"], ())
    content.save_for_run(RunFolder(run.path))
    (folder / "report.html").touch()  # Its page is the sign that the project is complete.


def _write_report(folder: Path) -> Path:
    """Write the offline page anew, so that a kept project has today's scripts."""
    content = ReportContent.of_run(find_run(None, Workspace(folder / "workspace").runs_folder))
    videos, page = folder / "videos", folder / "report.html"
    media = {each.name: Media(videos / f"{each.name}.mp4", b"") for each in content.videos}
    page.write_text(page_html(content, page, media), encoding="utf-8")
    return page


def _draw_result(video: str, shape: Shape, rng: np.random.Generator) -> VideoResult:
    def segments(count: int, lowest_score: float) -> list[Segment]:
        starts = rng.uniform(0, shape.seconds - 5, count).tolist()
        scores = rng.uniform(lowest_score, lowest_score + _THRESHOLD, count).tolist()
        return [
            Segment(video, _CLASSES[rng.integers(len(_CLASSES))], start, start + 4, score)
            for start, score in zip(starts, scores, strict=True)
        ]

    listed = segments(shape.listed, _THRESHOLD)
    levels = rng.integers(256, size=(shape.seconds * 25 // 16, len(_CLASSES)), dtype=np.uint8)
    return VideoResult(
        shortlist=listed,
        candidates=listed + segments(shape.unlisted, 0),
        curves=Curves(levels=levels, names=_CLASSES),
        duration_seconds=shape.seconds,
    )


def measure(tab: Tab, address: str, usable: str, keys: str) -> list[str]:
    """Return the times of a row of the table. `usable` selects what the opened page must show."""
    openings = []
    for _ in range(_OPENINGS):
        tab.visit("about:blank")
        tab.visit(address)
        openings.append(tab.evaluate(_MILLISECONDS_UNTIL_SHOWN, usable) / 1000)
    tab.evaluate(_TIME_KEYS)
    for key in keys.split():
        tab.press(key)
        time.sleep(_PAUSE_SECONDS)
    answers = tab.evaluate("window.keyMilliseconds")
    tab.wait_for("app.store.status.state === 'saved'")
    tab.evaluate("localStorage.clear()")
    seconds = [f"{each:.2f} s" for each in (openings[0], statistics.median(openings))]
    return [*seconds, *(f"{each:.0f} ms" for each in (statistics.median(answers), max(answers)))]


def _time_project(tab: Tab, title: str, folder: Path) -> None:
    offline = _write_report(folder).absolute().as_uri()
    row(f"{title}, report", *measure(tab, offline, ".segment", _VIDEO_KEYS))
    workspace = folder / "workspace"
    shutil.rmtree(Workspace(workspace).review_folder, ignore_errors=True)
    videos = folder / "videos"
    with pipeline.review(videos=videos, port=0, browser=False, workspace=workspace) as review:
        for view, usable, keys in (
            ("queue", "#candidate h3", _QUEUE_KEYS),
            ("videos", ".segment", _VIDEO_KEYS),
        ):
            figures = measure(tab, f"{review.address}#view={view}", usable, keys)
            row(f"{title}, review's {view}", *figures)
        tab.visit("about:blank")


def main(
    project: Annotated[list[str] | None, typer.Option(help="many or long.")] = None,
    browser: Annotated[list[str] | None, typer.Option(help="chromium or firefox.")] = None,
    keep: Annotated[Path | None, typer.Option(help="Keep the projects here.")] = None,
) -> None:
    """Print a table of the page's times."""
    with tempfile.TemporaryDirectory() as scratch:
        folders = {name: (keep or Path(scratch)) / name for name in project or SHAPES}
        for name, folder in folders.items():
            write_project(folder, SHAPES[name])
        table("Page", "First opening", "Median opening", "Median key", "Slowest key")
        for browser_name in browser or BROWSERS:
            with start_browser(browser_name, Path(scratch)) as driver:
                tab = Tab(driver, Path(scratch))
                tab.resize(1920, 1080)
                for name, folder in folders.items():
                    _time_project(tab, f"{browser_name}, {name}", folder)


if __name__ == "__main__":
    typer.run(main)
