"""The report, opened from disk in headless Chromium."""

import math
import os
import shutil
from pathlib import Path

import pytest

import pipeline
from pipeline.annotations.annotation import Span, VideoAnnotation
from pipeline.annotations.merging import merged
from pipeline.core.segments import WHOLE_VIDEO, Segment
from pipeline.evaluation.events.figures import score_events
from pipeline.evaluation.results import VideoResult
from pipeline.evaluation.tasks import TASKS
from pipeline.outputs.report.content import ReportContent, Timeline, make_timelines
from pipeline.outputs.report.page import write_page
from tests.label_files import events, read
from tests.runs import import_collection
from tests.videos import flat, write_video

pytestmark = pytest.mark.slow

NASTY = "=1+1 </script><img src=x onerror=alert(1)>"
TWO_SEGMENTS = [("b", 1, 3, 0.9, None), ("b", 5, 8, 0.8, None)]


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    if not (path := os.environ.get("UNTRIMMED_CHROMIUM") or shutil.which("chromium")):
        pytest.skip("no chromium on the PATH, nor in UNTRIMMED_CHROMIUM")
    with sync_playwright() as playwright:
        flags = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
        yield playwright.chromium.launch(executable_path=path, args=flags)


@pytest.fixture
def page(browser):
    """Gives a tab that may raise no error, open no dialog, and ask for nothing but files."""
    with browser.new_context(viewport={"width": 1280, "height": 800}) as context:
        tab, faults, addresses = context.new_page(), [], []
        tab.set_default_timeout(15_000)
        tab.on("pageerror", lambda error: faults.append(error))
        tab.on("dialog", lambda dialog: faults.append(dialog))
        tab.on("request", lambda request: addresses.append(request.url))
        yield tab
        assert faults == []
        assert {address.partition(":")[0] for address in addresses} <= {"file", "data", "blob"}


def visit(page, path):
    page.goto(Path(path).absolute().as_uri())


def written(*videos, task="detection", **scores):
    thresholds = {NASTY: 0.5, "b": 0.5, "a; b": 0.5}
    content = ReportContent(
        run="r", method="m", task=task, thresholds=thresholds, videos=videos, **scores
    )
    write_page(content, Path("report.html"), {})
    return "report.html"


def press(page, keys):
    for key in keys.split():
        page.keyboard.press(key)


def downloaded(page):
    with page.expect_download() as download:
        page.click("#download")
    download.value.save_as("reviewed.csv")
    return read("reviewed.csv")


def point_at(page, seconds):
    """Return the place of a time on the screen, in the first row of the detected segments."""
    box = page.locator("#timeline").bounding_box()
    x, y = page.evaluate(f"[timeline.x({seconds}), timeline.boxes[0].top + 10]")
    return box["x"] + x, box["y"] + y


def drag(page, from_seconds, to_seconds):
    page.mouse.move(*point_at(page, from_seconds))
    page.mouse.down()
    page.mouse.move(*point_at(page, to_seconds), steps=3)
    page.mouse.up()


def test_segments_are_moved_by_keyboard_and_mouse_and_survive_a_reload(page):
    segments = [(NASTY, 1, 3, 0.9, 0.1), ("b", 5, 8, 0.8, 0.2), ("b", 12, 14, 0.6, 0.3)]
    name = f"{NASTY}é.mp4"
    visit(page, written(Timeline(name=name, duration=20, segments=segments)))
    assert page.inner_text("#name") == name
    assert page.locator("img").count() == 0
    press(page, "ArrowDown ArrowRight Shift+ArrowRight a r")
    drag(page, 13, 11)  # the whole segment
    drag(page, 12, 15)  # its end
    page.reload()
    annotation = downloaded(page)[name]
    assert annotation.spans == (
        Span(NASTY, 1.1, 3.2),
        Span("b", pytest.approx(10, abs=0.05), pytest.approx(15, abs=0.05)),
    )
    assert annotation.rejections == (Span("b", 5, 8),)
    assert "\n'=1+1" in Path("reviewed.csv").read_text()


@pytest.mark.parametrize(
    ("keys", "watched"),
    [
        ("ArrowDown r r", ()),
        ("Enter", ()),
        ("ArrowDown r r w", WHOLE_VIDEO),
        ("ArrowDown r w", ((0, 5), (8, math.inf))),
        ("ArrowDown r r w u", ((0, 5), (8, math.inf))),
        ("ArrowDown a w w", ()),
    ],
)
def test_only_the_mark_says_that_a_video_was_watched(page, keys, watched):
    visit(page, written(Timeline(name="v", duration=9, segments=TWO_SEGMENTS)))
    press(page, keys)
    assert downloaded(page)["v"].watched == watched


def test_a_review_corrects_earlier_labels_only_where_it_decided(page):
    visit(page, written(Timeline(name="v", duration=60, segments=TWO_SEGMENTS)))
    press(page, "ArrowDown r a")
    earlier = read("earlier.csv", "video,label,start,end\nv,b,1,3\nv,b,40,50")
    result = merged(earlier, downloaded(page))
    assert events(result) == [("v", "b", 5, 8), ("v", "b", 40, 50)]
    assert result["v"].is_watched_throughout


def test_another_class_rejects_the_first_and_a_new_segment_outranks_a_rejection(page):
    visit(page, written(Timeline(name="v", duration=9, segments=TWO_SEGMENTS)))
    press(page, "ArrowDown")
    page.select_option("#relabel", "a; b")
    press(page, "ArrowDown r n")  # The new one runs for 2 s from the playhead.
    annotation = downloaded(page)["v"]
    assert annotation.spans == (Span("a; b", 1, 3), Span("b", 5, 7))
    assert annotation.rejections == (Span("b", 7, 8), Span("b", 1, 3))


def test_boundaries_are_downloaded_only_for_videos_that_are_done(page):
    segments = [("boundary", 2, 2, 0.9, None), ("boundary", 6, 6, 0.9, None)]
    videos = [Timeline(name=name, duration=9, segments=segments) for name in ("done", "begun")]
    questions, tab = [], page.context.new_page()
    tab.on("dialog", lambda dialog: (questions.append(dialog.message), dialog.accept()))
    visit(tab, written(*videos, task="boundaries"))
    press(tab, "ArrowDown a r w j ArrowDown r")
    labels = downloaded(tab)
    assert {video: labels[video].boundaries for video in labels} == {"done": ((2,),)}
    assert "such as begun" in questions[0]


def test_neither_a_second_tab_nor_the_slider_changes_a_review(page):
    segments = [*TWO_SEGMENTS, ("b", 8, 9, 0.2, None)]
    path = written(*[Timeline(name=name, duration=9, segments=segments) for name in "xy"])
    visit(page, path)
    other = page.context.new_page()
    visit(other, path)
    press(page, "w Enter")
    # Chromium passes a tab's storage on to other tabs a moment later.
    stored = page.evaluate("Object.values(localStorage).sort().join()")
    other.wait_for_function("it => Object.values(localStorage).sort().join() === it", arg=stored)
    press(other, "j ArrowDown r")
    other.reload()
    other.fill("#threshold", "0.1")
    labels = downloaded(other)
    assert labels.tags() == {"x": {"b"}, "y": set()}
    assert labels["x"].is_watched_throughout


def test_the_controls_choose_what_is_listed_and_in_which_order(page):
    segments = [("a; b", 0, 1, 0.9, None), *TWO_SEGMENTS, ("b", 8, 9, 0.2, None)]
    videos = [
        Timeline(name=name, duration=9, segments=segments, uncertainty=uncertainty)
        for name, uncertainty in (("sure", 0.1), ("unsure", 0.9))
    ]
    visit(page, written(*videos))
    assert page.locator(".segment").count() == 3
    page.fill("#threshold", "0.1")
    assert page.locator(".segment").count() == 4
    page.select_option("#class", "b")
    assert page.locator(".segment").count() == 3
    page.select_option("#order", "uncertainty")
    assert page.locator(".video").first.get_attribute("title") == "unsure"


def test_candidates_are_called_so_and_can_be_reviewed(page):
    import_collection()
    pipeline.find(like=["a=v0@3-6", "b=v1@3-6"], out="found.json")
    visit(page, pipeline.report("found.json"))
    assert page.is_visible("#caution")
    page.fill("#threshold", "0")
    page.evaluate("document.activeElement.blur()")
    press(page, "ArrowDown a r j " * 6)
    assert {label for _, label, *_ in events(downloaded(page))} & {"a", "b"}


def test_unwatched_time_does_not_look_like_background(page):
    truth = read("truth.csv", "video,label,start,end\nv,b,1,2\nv,?,10,")
    results = {"v": VideoResult(duration_seconds=20)}
    visit(page, written(*make_timelines(results, TASKS["detection"], (), truth)))
    colour_at = """(seconds) => [...timeline.context.getImageData(
        timeline.x(seconds), timeline.boxes[0].top + 1, 1, 1).data]"""
    assert page.evaluate(colour_at, 5) == page.evaluate(colour_at, 9)
    assert page.evaluate(colour_at, 5) != page.evaluate(colour_at, 19)


def test_counts_are_plotted_by_group_and_errors_by_kind_with_names_as_text(page):
    spans = (Span(NASTY, 0, 10), Span(NASTY, 20, 30), Span("__proto__", 40, 50))
    truth = {"v": VideoAnnotation("v", spans=spans, group=NASTY)}
    truth |= {video: VideoAnnotation(video) for video in "uw"}
    listed = [Segment("v", NASTY, start, start + 10) for start in (0, 40, 60, 80)]
    scores = score_events(truth, {"v": VideoResult(listed, listed)})
    visit(page, written(events=scores, notes=[NASTY]))
    page.click("#show-scores")
    plot = page.locator("#count-plots figure").first
    titles = plot.locator("circle").all_text_contents()
    assert titles == ["2 groups: 0 true, 0 listed", f"{NASTY}: 2 true, 4 listed"]
    # The axes run from 0 to 4, so the point lies in the middle of the top edge.
    frame, point = plot.locator("rect").bounding_box(), plot.locator("circle").last.bounding_box()
    assert point["x"] + point["width"] / 2 == pytest.approx(frame["x"] + frame["width"] / 2)
    assert point["y"] + point["height"] / 2 == pytest.approx(frame["y"])
    cells = page.locator("#error-table tr").nth(1).locator("td").all_text_contents()
    assert cells == [NASTY, "", "1", "1", "0", "0", "2", "1"]
    assert page.inner_text("#notes") == NASTY
    assert page.locator("img").count() == 0


def test_a_thousand_videos_and_a_long_one_make_a_small_document(page):
    long = [("b", 3 * n, 3 * n + 2, 0.9, 0.1) for n in range(3600)]
    videos = [Timeline(name=f"v{n:04}", duration=60, segments=long[:20]) for n in range(1000)]
    visit(page, written(Timeline(name="long", duration=10_800, segments=long), *videos))
    press(page, "ArrowDown")
    assert page.evaluate("document.querySelectorAll('*').length") < 1500
    assert page.evaluate("timeline.to") == 120
    page.fill("#search", "v0999")
    page.click(".video")
    assert page.inner_text("#name") == "v0999"


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    """Gives three videos that are red from 2 to 4 s. A browser cannot play the second."""
    folder = tmp_path_factory.mktemp("clips")
    frames = flat(90, 50) + flat((200, 0, 0), 50) + flat(90, 50)
    codecs = {"a #1?.mp4": "libx264", "b%20.avi": "mpeg4", "c.mp4": "libx264"}
    for index, (name, codec) in enumerate(codecs.items()):
        write_video(folder / name, frames + flat(90, index), codec=codec)
    rows = ["a #1?,red,2,4,test", "b%20,red,2,4,test", "c,red,2,4,train"]
    (folder / "labels.csv").write_text("\n".join(["video,label,start,end,split", *rows]))
    return folder


@pytest.mark.usefixtures("tiny")
@pytest.mark.parametrize(
    ("method", "track", "videos_played"),
    [
        ("delu", "curves", 2),
        ("bsnpp", "proposals", 1),
        ("timestamp", "plateaus", 1),
        ("sboco", "similarity", 1),
    ],
)
def test_every_methods_report_plays_its_videos(page, clips, method, track, videos_played):
    shutil.copytree(clips, "clips")
    pipeline.extract("clips", features="tiny-rgb", stride=5)
    pipeline.run(method, settings={"iterations": 20, "min_confidence": 0})
    visit(page, pipeline.report())
    assert len(list(Path("workspace/previews").glob("*.mp4"))) == 1
    assert page.evaluate(f"report.videos.some((video) => Object.keys(video.{track} ?? []).length)")
    for _ in range(videos_played):
        page.wait_for_selector(".poster")
        segment = page.evaluate("timeline.boxes[0].segment")
        page.mouse.click(*point_at(page, (segment["start"] + segment["end"]) / 2))
        page.evaluate("new Promise((done) => player.paused ? done() : (player.onpause = done))")
        end = page.evaluate("state.selected.end + (report.task.instants ? 1 : 0)")
        assert page.evaluate("player.currentTime") == pytest.approx(min(end, 6), abs=0.4)
        press(page, "j")
    page.click("#show-scores")
    assert page.locator("#losses canvas").count() > 1
