"""What the page draws: tracks, plots and names."""

import shutil
from pathlib import Path

import pytest

import pipeline
from pipeline.annotations.annotation import Span, VideoAnnotation
from pipeline.core.segments import Segment
from pipeline.evaluation.events.figures import score_events
from pipeline.evaluation.results import VideoResult
from pipeline.evaluation.tasks import TASKS
from pipeline.outputs.report.content import make_timelines
from tests.browser.pages import NASTY, in_one_browser, video, written
from tests.label_files import read
from tests.videos import flat, write_video


@in_one_browser
def test_unwatched_time_does_not_look_like_background_and_the_truth_is_not_denied(tab):
    truth = read("truth.csv", "video,label,start,end\nv,b,1,2\nv,?,10,")
    results = {"v": VideoResult(duration_seconds=20)}
    tab.visit(written(*make_timelines(results, TASKS["detection"], (), truth)))
    colour_at = """((timeline) => [...timeline.context.getImageData(
        timeline.x(arguments[0]), timeline.boxes[0].top + 1, 1, 1).data])(app.stage.timeline)"""
    assert tab.evaluate(colour_at, 5) == tab.evaluate(colour_at, 9)
    assert tab.evaluate(colour_at, 5) != tab.evaluate(colour_at, 19)
    tab.click("#show-scores")
    assert "The truth is shown" in tab.text("#overview")


def test_plots_have_axes_and_legends_and_names_are_text(tab):
    spans = (Span(NASTY, 0, 10), Span(NASTY, 20, 30), Span("__proto__", 40, 50))
    truth = {"v": VideoAnnotation("v", spans=spans, group=NASTY)}
    truth |= {name: VideoAnnotation(name) for name in "uw"}
    listed = [Segment("v", NASTY, start, start + 10) for start in (0, 40, 60, 80)]
    scores = score_events(truth, {"v": VideoResult(listed, listed)})
    losses = {"iteration": [10, 20, 30], "loss": [0.9, 0.5, 0.4]}
    tab.visit(written(events=scores, notes=[NASTY], losses=losses))
    assert "No videos to show" in tab.text("#empty")
    tab.click("#show-scores")

    plot = "#count-plots figure:first-child"
    assert tab.texts(f"{plot} circle") == [
        "2 groups: 0 true, 0 listed",
        f"{NASTY}: 2 true, 4 listed",
    ]
    # The axes run from 0 to 4, so the point lies in the middle of the top edge.
    frame, point = tab.find(f"{plot} .frame"), tab.find(f"{plot} circle:last-child")
    x, y, width = (float(frame.get_dom_attribute(name)) for name in ("x", "y", "width"))
    assert [float(point.get_dom_attribute(name)) for name in ("cx", "cy")] == [x + width / 2, y]
    assert tab.texts("#errors tr:nth-child(2) td") == [NASTY, "", "1", "1", "0", "0", "2", "1"]
    assert tab.text("#notes") == NASTY
    assert tab.evaluate("document.images.length") == 0

    assert tab.texts("#losses .axis-title") == ["Iteration", "Value"]
    assert {"0.4", "0.9", "0", "30"} < {*tab.texts("#losses .tick")}
    assert len(tab.texts(".plot .legend")) == len(tab.texts(".plot")) == 3


def test_long_names_can_be_read_in_full(tab):
    name, label = "cage_" * 40 + ".mp4", "grooming_" * 12
    tab.visit(written(video([(label, 1, 3, 0.9, None)], name), thresholds={label: 0.5}))
    tab.press("ArrowDown")
    is_whole = "arguments[0].scrollWidth <= arguments[0].clientWidth"
    for selector, text in (("#name", name), ("#selected h3", label)):
        assert tab.text(selector) == text
        assert tab.evaluate(is_whole, tab.find(selector))
    assert tab.evaluate(is_whole, tab.find("body"))
    assert tab.find(".video").get_dom_attribute("title") == name
    assert label in tab.find(".chip").get_dom_attribute("title")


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
    ("browser_name", "method", "track", "videos_played"),
    [
        ("firefox", "delu", "curves", 2),
        ("chromium", "bsnpp", "proposals", 2),
        ("chromium", "timestamp", "plateaus", 3),
        ("firefox", "sboco", "similarity", 1),
    ],
)
def test_every_methods_report_plays_its_videos(tab, clips, method, track, videos_played):
    shutil.copytree(clips, "clips")
    pipeline.extract("clips", features="tiny-rgb", stride=5)
    pipeline.run(method, settings={"iterations": 20, "min_confidence": 0})
    tab.visit(pipeline.report())
    assert len(list(Path("workspace/previews").glob("*.mp4"))) == 1
    has_track = f"(video) => Object.keys(video.{track} ?? []).length"
    assert tab.evaluate(f"app.review.report.videos.some({has_track})")
    tab.wait_for("document.querySelector('.poster img').naturalWidth")
    tab.press("] ] ]")
    for _ in range(videos_played):
        tab.press("ArrowDown")
        tab.wait_for("!app.stage.player.isPlaying && !app.stage.player.isLoading")
        end = tab.evaluate("app.view.selected.end + app.review.isOfBoundaries")
        shown_seconds = tab.evaluate("app.stage.player.element.currentTime")
        assert shown_seconds == pytest.approx(min(end, 6), abs=0.2)
        tab.press("j")
    tab.click("#show-scores")
    assert len(tab.texts("#losses .plot")) > 1
