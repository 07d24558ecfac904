"""Reviewing in the report that opens from disk."""

import json
import math
from pathlib import Path

import pytest

import pipeline
from pipeline.annotations.annotation import Point, Span
from pipeline.annotations.merging import merged
from pipeline.core.segments import WHOLE_VIDEO
from tests.browser.pages import (
    NASTY,
    TWO_SEGMENTS,
    choose,
    content_of,
    downloaded,
    drag,
    hold,
    in_one_browser,
    place_of,
    seek,
    states,
    video,
    written,
)
from tests.label_files import events, read
from tests.runs import import_collection

WITH_A_WEAK_ONE = [*TWO_SEGMENTS, ("b", 12, 14, 0.2, None)]


def near(seconds):
    return pytest.approx(seconds, abs=0.1)


def test_segments_are_moved_by_keyboard_and_mouse_and_survive_a_reload(tab):
    segments = [(NASTY, 1, 3, 0.9, 0.1), ("b", 5, 8, 0.8, 0.2), ("b", 12, 14, 0.6, 0.3)]
    name = f"{NASTY}é.mp4"
    tab.visit(written(video(segments, name)))
    assert tab.text("#name") == name
    assert tab.evaluate("document.images.length") == 0
    tab.press("ArrowDown ArrowRight Shift+ArrowRight a r")
    drag(tab, 12, 14, 17)  # its end
    drag(tab, 12, 14, 13)  # the whole segment
    tab.reload()
    annotation = downloaded(tab)[name]
    assert annotation.spans == (Span(NASTY, 1.1, 3.2), Span("b", near(11), near(16)))
    assert annotation.rejections == (Span("b", 5, 8),)
    assert "\n'=1+1" in Path("reviewed.csv").read_text()


@in_one_browser
@pytest.mark.parametrize(
    ("keys", "watched"),
    [
        ("ArrowDown r r", ()),
        ("Enter", ()),
        ("ArrowDown r r w", WHOLE_VIDEO),
        ("ArrowDown r w", ((0, 5), (8, math.inf))),
        ("ArrowDown r r w u", ((0, 5), (8, math.inf))),
        ("ArrowDown a w w", ()),
        ("Shift+w ArrowRight ArrowRight Shift+w", ((0, 1), (3, 5), (8, 10))),
    ],
)
def test_only_the_mark_says_that_a_video_was_watched(tab, keys, watched):
    tab.visit(written(video()))
    tab.press(keys)
    assert downloaded(tab)["v"].watched == watched


def test_a_threshold_neither_finishes_a_video_nor_hides_its_undecided_segments_from_the_file(tab):
    tab.visit(written(video(WITH_A_WEAK_ONE)))
    tab.press("ArrowDown r")
    tab.find("#threshold").send_keys("\ue010")  # End
    assert states(tab) == ["rejected"]
    assert tab.text("#watched-count") == "0 of 1 video watched"
    tab.press("w Home")
    assert states(tab) == ["watched", "rejected", "open", "settled"]
    assert downloaded(tab)["v"].watched == ((0, 5), (8, math.inf))
    tab.click("#watched")
    assert states(tab) == ["rejected", "open", "open"]


def test_reset_takes_back_the_decision_just_made_and_a_held_key_decides_once(tab):
    tab.visit(written(video([*TWO_SEGMENTS, ("b", 12, 14, 0.9, None)])))
    tab.press("ArrowDown")
    hold(tab, "a")
    tab.press("r")
    assert states(tab) == ["accepted", "rejected", "open"]
    tab.press("u")
    assert states(tab) == ["accepted", "open", "open"]
    assert "0:05.0" in tab.text("#selected")
    tab.press("ArrowUp")
    tab.click("#reset")
    assert states(tab) == ["open"] * 3


def test_keys_go_on_after_a_click_on_any_control_and_rest_while_a_class_is_typed(tab):
    tab.visit(written(video([("b", n, n + 0.9, 0.9, None) for n in range(6)])))
    tab.press("ArrowDown")
    for control in ("#faster", "#threshold", "#screen", "#zoom-out"):
        tab.click(control)
        tab.press("ArrowDown ArrowUp r")
    assert states(tab) == ["rejected"] * 4 + ["open"] * 2
    tab.click("#relabel")
    tab.type("war run")
    assert states(tab) == ["rejected"] * 4 + ["open"] * 2
    tab.press("Enter ArrowDown r")
    assert states(tab)[4:] == ["accepted", "rejected"]
    assert downloaded(tab)["v"].spans == (Span("war run", 4, 4.9),)


def test_an_end_is_dragged_without_its_neighbour_and_keys_put_a_segment_anywhere(tab):
    tab.visit(written(video([("b", 1, 5, 0.9, None), ("b", 5, 8, 0.8, None)])))
    drag(tab, 1, 4.93, 3.93)
    assert states(tab) == ["accepted", "open"]
    assert downloaded(tab)["v"].spans == (Span("b", 1, near(4)),)
    seek(tab, 12)
    tab.press("i")
    seek(tab, 19)
    tab.press("o")
    assert downloaded(tab)["v"].spans == (Span("b", 12, 19),)


def test_a_filter_leaves_nothing_hidden_selected(tab):
    tab.visit(written(video([("a; b", 0, 1, 0.9, None), *TWO_SEGMENTS])))
    tab.press("ArrowDown")
    choose(tab, "#filter", "b")
    tab.press("a")
    choose(tab, "#filter", "All classes")
    tab.press("a")
    assert states(tab) == ["open"] * 3


def test_the_slider_rests_at_the_runs_thresholds(tab):
    tab.visit(written(video(WITH_A_WEAK_ONE), thresholds={"a": 0.1, "b": 0.3}))
    assert tab.text("#threshold-value") == "0.10\u20130.30"
    choose(tab, "#filter", "b")
    assert tab.find("#threshold").get_property("value") == "0.3"
    tab.find("#threshold").send_keys("\ue011")  # Home
    assert len(states(tab)) == 3
    tab.click("#threshold-reset")
    assert (len(states(tab)), tab.find("#threshold").get_property("value")) == (2, "0.3")


def test_order_and_progress_follow_the_decisions_and_no_video_is_passed_over(tab):
    three = [*TWO_SEGMENTS, ("b", 12, 14, 0.9, None)]
    tab.visit(written(video(three, "x"), video(three[:1], "y"), video(three[:2], "z")))
    choose(tab, "#order", "Most undecided first")
    assert tab.texts(".video b") == ["x", "z", "y"]
    tab.press("ArrowDown r r r")
    assert tab.texts(".video b") == ["z", "y", "x"]
    assert tab.text("#decided") == "3 of 6 segments decided"
    tab.press("j")
    assert tab.text("#name") == "z"


def test_spans_and_points_are_marked_by_keyboard_and_everything_can_be_undone(tab):
    tab.visit(written(video([], duration=60)))
    tab.press("e")
    tab.type("NA")
    tab.press("Enter Escape")
    tab.press("4 ArrowRight 3 ArrowRight 4 ArrowRight Shift+2 ArrowRight 3")
    tab.reload()
    annotation = downloaded(tab)["v"]
    assert annotation.spans == (Span("NA", 0, 10), Span("b", 5, 20))
    assert annotation.points == (Point("a; b", 15),)
    tab.press("z Control+z z z")
    assert tab.text("#toast") == "Undid: Add the class NA"
    assert (states(tab), len(tab.texts(".chip"))) == ([], 3)
    tab.press("Shift+z Control+y h")
    assert tab.texts("#history li:not(.undone) span") == [
        "Mark NA at 0:00.0 in v",
        "Add the class NA",
    ]


def test_every_button_is_reached_and_pressed_by_keyboard(tab):
    tab.visit(written(video()))
    tab.press("ArrowDown")
    reached = []
    while "reject" not in reached and len(reached) < 50:
        tab.press("Tab")
        reached.append(tab.evaluate("document.activeElement.id"))
        if reached[-1] == "search":
            tab.type("v")
    assert {"download", "order", "list", "play", "filter", "threshold", "segments"} < {*reached}
    assert tab.evaluate("getComputedStyle(document.activeElement).outlineStyle") == "solid"
    tab.press("Enter Space")
    assert states(tab) == ["rejected", "rejected"]


@in_one_browser
def test_a_review_corrects_earlier_labels_only_where_it_decided(tab):
    tab.visit(written(video(duration=60)))
    tab.press("ArrowDown r a")
    earlier = read("earlier.csv", "video,label,start,end\nv,b,1,3\nv,b,40,50")
    result = merged(earlier, downloaded(tab))
    assert events(result) == [("v", "b", 5, 8), ("v", "b", 40, 50)]
    assert result["v"].is_watched_throughout


@in_one_browser
def test_another_class_rejects_the_first_and_a_new_segment_outranks_a_rejection(tab):
    tab.visit(written(video()))
    tab.press("ArrowDown")
    choose(tab, "#relabel", "a; b")
    tab.press("ArrowDown r n")  # The new one runs for 2 s from the playhead.
    annotation = downloaded(tab)["v"]
    assert annotation.spans == (Span("a; b", 1, 3), Span("b", 5, 7))
    assert annotation.rejections == (Span("b", 7, 8), Span("b", 1, 3))


def test_boundaries_are_downloaded_only_for_videos_that_are_done(tab):
    segments = [("boundary", 2, 2, 0.9, None), ("boundary", 6, 6, 0.9, None)]
    videos = [video(segments, name) for name in ("done", "begun")]
    tab.visit(written(*videos, task="boundaries", thresholds={"boundary": 0.5}))
    tab.evaluate("window.confirm = (question) => (window.question = question), null")
    tab.press("ArrowDown a r")
    seek(tab, 11)
    tab.press("1 w j ArrowDown r")
    labels = downloaded(tab)
    assert {name: labels[name].boundaries for name in labels} == {"done": ((2, 11),)}
    assert "such as begun" in tab.evaluate("window.question")


def test_two_tabs_in_one_video_lose_nothing(tab):
    path = written(video())
    tab.visit(path)
    other = tab.another()
    other.visit(path)
    tab.press("ArrowDown a")
    other.press("ArrowDown ArrowDown r")
    for each in (tab, other):
        each.wait_for_text("#decided", "2 of 2")
        assert states(each) == ["accepted", "rejected"]


@in_one_browser
@pytest.mark.parametrize(
    ("fields", "watched"),
    [({"watched": True}, ()), ({"watchedMark": {"open": [1]}}, ((0, 5), (8, math.inf)))],
)
def test_decisions_from_earlier_versions_of_the_page_are_opened(tab, fields, watched):
    items = [
        {"index": 0, "label": "b", "start": 1.5, "end": 3, "score": 0.9, "verdict": "accepted"},
        {"index": 2, "label": "a; b", "start": 10, "end": 12, "score": 1, "verdict": "accepted"},
    ]
    tab.visit(written(video()))
    key = f"untrimmed-{content_of(video()).identity}/v"
    tab.evaluate("localStorage.setItem(...arguments)", key, json.dumps(fields | {"items": items}))
    tab.reload()
    annotation = downloaded(tab)["v"]
    assert annotation.spans == (Span("b", 1.5, 3), Span("a; b", 10, 12))
    assert annotation.watched == watched


@in_one_browser
def test_a_full_storage_is_reported_and_the_download_still_has_everything(tab):
    tab.visit(written(video()))
    tab.evaluate("Storage.prototype.setItem = () => { throw new Error('full'); }, null")
    tab.press("ArrowDown a")
    assert tab.text("#status") == "Not saved"
    assert downloaded(tab)["v"].spans == (Span("b", 1, 3),)


@in_one_browser
def test_candidates_are_called_so_and_can_be_reviewed(tab):
    import_collection()
    pipeline.find(like=["a=v0@3-6", "b=v1@3-6"], out="found.json")
    tab.visit(pipeline.report("found.json"))
    assert "unreviewed candidates" in tab.text("#caution")
    tab.press("ArrowDown a j " * 6)
    assert {label for _, label, *_ in events(downloaded(tab))} == {"a", "b"}


def test_a_thousand_videos_and_a_long_one_make_a_small_document(tab):
    long = [("b", 3 * n, 3 * n + 2, 0.9, 0.1) for n in range(3600)]
    videos = [video(long[:20], f"v{n:04}", 60) for n in range(1000)]
    tab.visit(written(video(long, "long", 10_800), *videos))
    tab.press("ArrowDown")
    assert tab.evaluate("document.querySelectorAll('*').length") < 1000
    assert tab.evaluate("app.stage.timeline.to") == 120
    start = place_of(tab, 100)
    tab.drag((start[0], start[1] + 55), (place_of(tab, 40)[0], start[1] + 55))
    assert tab.evaluate("app.stage.timeline.from") == pytest.approx(60, abs=1)
    tab.press("/")
    tab.type("v0999")
    tab.click(".video")
    assert tab.text("#name") == "v0999"
