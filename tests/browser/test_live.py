"""The page of `pipeline review`, against its real server."""

import shutil
import threading
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import urlsplit

import pytest

import pipeline
from pipeline.annotations.annotation import Point, Span
from pipeline.reviewing.session import ReviewSession
from tests.browser.pages import (
    choose,
    downloaded,
    drag,
    hold,
    in_one_browser,
    place_of,
    seek,
    states,
)
from tests.label_files import read
from tests.reviews import Client
from tests.runs import SMALL_SETTINGS, import_collection, quick_run
from tests.videos import flat, write_video
from tools.browsers import eventually

FOUND = """video,label,start,end,score
u.mp4,hug,2,4,0.9
u.mp4,kick,6,8,0.8
u.mp4,hug,10,12,0.7
u.mp4,kick,15,17,0.65
v.mp4,hug,3,5,0.6
v.mp4,kick,9,11,0.5
"""


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    """Gives two videos of 20 s, at five frames a second."""
    folder = tmp_path_factory.mktemp("clips")
    for name, grey in (("u.mp4", 60), ("v.mp4", 160)):
        write_video(folder / name, flat(grey, 100), fps=5)
    return folder


@pytest.fixture
def serve(clips):
    """Gives a function that starts a review of the clips, by default with `FOUND` in them."""
    shutil.copytree(clips, "clips")
    Path("found.csv").write_text(FOUND)
    with ExitStack() as cleanup:

        def start(source="found.csv", **options):
            options = {"videos": "clips", "port": 0, "browser": False} | options
            return cleanup.enter_context(pipeline.review(source, **options))

        yield start


def open_queue(tab, review):
    tab.visit(review.address)
    tab.wait_for_text("#candidate", "Undecided")


def open_videos(tab, review):
    tab.visit(f"{review.address}#view=videos")
    tab.wait_for("window.app?.stage.video?.duration")


def on_screen(tab):
    """Return the queue's candidate, as its video, class, start and end."""
    entry = "app.views.queue.queue.current"
    return tuple(tab.evaluate(f"[{entry}.video.name, ...{entry}.candidate.slice(0, 3)]"))


def saved_marks(tab, review):
    """Return the server's marks once the page calls them saved, by video and candidate."""
    eventually(lambda: tab.text("#status") == "Saved")
    return {
        (video, *(mark["candidate"] or ())): (
            mark["verdict"],
            mark["label"],
            mark["start"],
            mark["end"],
        )
        for video, state in Client(review.address).api("changes")["videos"].items()
        for mark in state["marks"].values()
    }


def saved_labels(tab, review):
    eventually(lambda: tab.text("#status") == "Saved")
    return read("served.csv", Client(review.address).request("/api/labels.csv").content)


def test_the_queue_is_worked_through_by_keyboard(tab, serve):
    review = serve()
    open_queue(tab, review)
    shown = [on_screen(tab)]
    hold(tab, "a")
    for keys in ("r", "s", "l k i Enter"):
        shown.append(on_screen(tab))
        tab.press(keys)
    shown.append(on_screen(tab))
    _, label, start, end = shown[-1]
    for seconds, key in ((end + 0.2, "i"), (end + 1.2, "o")):
        seek(tab, seconds)
        tab.press(key)
    tab.press("2" if label == "hug" else "1")
    assert saved_marks(tab, review) == {
        shown[0]: ("accepted", *shown[0][1:]),
        shown[1]: ("rejected", *shown[1][1:]),
        shown[2]: ("skipped", *shown[2][1:]),
        shown[3]: ("accepted", "kick", *shown[3][2:]),
        shown[4]: ("accepted", "kick" if label == "hug" else "hug", end + 0.2, end + 1.2),
    }

    tab.press("z")
    tab.wait_for_text("#toast", "Undid: Relabel")
    assert on_screen(tab) == shown[4]
    assert f"{start}.0" in tab.text("#candidate")
    tab.press("r r")
    tab.wait_for_text("#empty", "The queue is finished")
    tab.press("u")
    tab.wait_for_text("#candidate", "Undecided")
    tab.press("r")
    tab.click("#empty [data-command=revisit]")
    assert on_screen(tab) == shown[2]
    tab.press("v")
    assert tab.text("#name") == shown[2][0]
    assert "Skipped" in tab.text("#selected")


def test_the_queue_loops_and_is_worked_by_mouse(tab, serve):
    review = serve()
    open_queue(tab, review)
    choose(tab, "#queue-filter", "kick")
    tab.wait_for_text("#remaining", "3 left")
    first = _, label, start, end = on_screen(tab)
    assert label == "kick"
    for _ in range(3):
        tab.click("#faster")
    tab.click(place_of(tab, start - 1))  # The loop goes on after a seek.
    tab.wait_for_text("#captions", "kick")
    tab.wait_for("app.stage.time > arguments[0]", end)
    tab.wait_for("app.stage.time < arguments[0] && !captions.textContent", start)
    drag(tab, start, end, end + 1)
    tab.click("#queue-accept")
    second = on_screen(tab)
    tab.click("#queue-reject")
    assert saved_marks(tab, review) == {
        first: ("accepted", "kick", start, pytest.approx(end + 1, abs=0.05)),
        second: ("rejected", *second[1:]),
    }


@in_one_browser
def test_reset_in_the_queue_takes_back_the_decision_just_made(tab, serve):
    review = serve()
    open_queue(tab, review)
    first = on_screen(tab)
    tab.press("a a a ArrowUp ArrowUp ArrowUp r u")
    assert on_screen(tab) == first
    tab.press("s s r r")
    tab.click("#empty [data-command=revisit]")
    skipped = on_screen(tab)
    tab.press("a u")  # The next one has a mark too, as it was skipped.
    assert on_screen(tab) == skipped
    verdicts = sorted(verdict for verdict, *_ in saved_marks(tab, review).values())
    assert verdicts == ["accepted", "accepted", "rejected", "rejected", "skipped"]


def test_neither_a_drag_nor_a_double_click_reaches_the_next_candidate(tab, serve):
    review = serve()
    open_queue(tab, review)
    first = _, label, start, end = on_screen(tab)
    drag(tab, start, end, end + 1, keys="a")
    second = on_screen(tab)
    tab.double_click("#queue-accept")
    assert saved_marks(tab, review) == {
        first: ("accepted", label, start, pytest.approx(end + 1, abs=0.05)),
        second: ("accepted", *second[1:]),
    }


@in_one_browser
def test_no_decision_is_taken_while_an_undo_is_on_its_way(tab, serve, monkeypatch):
    may_answer, undo = threading.Event(), ReviewSession.undo
    monkeypatch.setattr(ReviewSession, "undo", lambda *given: may_answer.wait(20) and undo(*given))
    review = serve()
    open_queue(tab, review)
    first = on_screen(tab)
    tab.press("a z r")
    may_answer.set()
    tab.wait_for_text("#toast", "Undid: Accept")
    assert (on_screen(tab), saved_marks(tab, review)) == (first, {})


@in_one_browser
def test_a_candidate_below_the_threshold_is_seen_in_its_video_and_the_threshold_stays(tab, serve):
    open_videos(tab, serve())
    tab.find("#threshold").send_keys("\ue010")  # End
    tab.press("q")
    tab.wait_for_text("#candidate", "Undecided")
    tab.press("v")
    assert (states(tab), tab.text("#threshold-value")) == (["open"], "1.00")
    assert "Undecided" in tab.text("#selected")


def test_the_random_check_hides_the_score_and_shows_its_precision(tab, serve):
    open_queue(tab, serve())
    assert "score" in tab.text("#candidate")
    tab.click("#check")
    tab.wait_for_text("#candidate", "Undecided")
    assert "score" not in tab.text("#candidate")
    tab.press("f a a r a")  # It has no filter to open.
    tab.wait_for_text("#sample", "75% precision, from 3 right of 4")
    assert "interval: 50 to 83" in tab.text("#sample")
    tab.press("p")
    tab.wait_for_text("#rounds", "75.0 50\u201383")
    assert tab.texts("#sampled .axis-title") == ["Round", "Percent"]
    assert tab.text("#hold-out .placeholder")


def test_videos_are_labelled_from_nothing_by_keyboard(tab, serve):
    review = serve(None)
    open_videos(tab, review)
    assert "press E to add a class" in tab.text("#no-segments")
    tab.press("Shift+w")
    assert "Add the classes" in tab.text("#toast")
    tab.press("e")
    for name in ("rear", "Rear", "groom"):
        tab.press("Control+a")
        tab.type(name)
        tab.press("Enter")
    tab.press("Escape . . .")
    tab.wait_for_text("#time", "0:00.60")
    tab.press("1 ArrowRight 2 ArrowRight 1 Shift+1 ArrowRight c g Enter w")
    tab.press("e Shift+Tab Control+a")
    tab.type("lick")
    tab.press("Enter Escape j Shift+w Space")
    tab.wait_for("app.stage.time > 0.3")
    tab.press("Shift+w")
    labels = saved_labels(tab, review)
    assert tab.texts(".chip") == ["1 rear", "2 lick"]
    assert tab.text("#decided") == "3 segments marked"
    assert tab.find("#tally-bar").get_property("value") == 0.5
    assert [span[:3] for span in labels["u.mp4"].spans] == [
        ("rear", pytest.approx(0.6, abs=0.11), pytest.approx(10.6, abs=0.11)),
        ("lick", pytest.approx(5.6, abs=0.11), pytest.approx(15.6, abs=0.11)),
    ]
    assert labels["u.mp4"].is_watched_throughout
    [(start, end)] = labels["v.mp4"].watched
    assert start == 0
    assert 0.3 < end < 10


def test_the_label_files_spans_and_points_are_corrected(tab, serve):
    text = "video,label,start,end,time\nu,hug,2,4,\nu,hug,7,9,\nu,kick,,,15"
    Path("labels.csv").write_text(text)
    review = serve(None, labels="labels.csv")
    open_videos(tab, review)
    assert states(tab) == ["label"] * 3
    drag(tab, 2, 4, 6)
    drag(tab, 15, 15, 13)
    tab.click(place_of(tab, 8, row_of=7))
    tab.click("#reject")
    labels = saved_labels(tab, review)["u.mp4"]
    assert labels.spans == (Span("hug", 2, pytest.approx(6, abs=0.1)),)
    assert labels.points == (Point("kick", pytest.approx(13, abs=0.1)),)
    assert Path("labels.csv").read_text() == text


def test_nothing_is_called_saved_before_the_server_answers_and_a_second_tab_follows(
    tab, serve, monkeypatch
):
    may_answer, edit = threading.Event(), ReviewSession.edit
    monkeypatch.setattr(ReviewSession, "edit", lambda *given: may_answer.wait(20) and edit(*given))
    review = serve()
    other = tab.another()
    open_videos(other, review)
    open_videos(tab, review)
    tab.press("ArrowDown a r")
    assert tab.text("#status") == "Saving…"
    assert len(tab.texts(".segment.saving")) == 2
    tab.reload()
    may_answer.set()
    eventually(lambda: states(other)[:2] == ["accepted", "rejected"])
    other.press("z")
    eventually(lambda: states(tab)[:2] == ["accepted", "open"])
    assert Client(review.address).api("history")["total"] == 2


@in_one_browser
def test_an_edit_that_the_server_refuses_is_taken_back_and_named(tab, serve, monkeypatch):
    def refuse(*_):
        raise pipeline.InputError("not today")

    monkeypatch.setattr(ReviewSession, "edit", refuse)
    open_videos(tab, serve())
    tab.press("ArrowDown a")
    tab.wait_for_text("#refused", "Accept hug at 0:02.0 in u.mp4 (not today)")
    assert states(tab) == ["open"] * 4


def test_decisions_made_without_the_server_reach_the_next_one(tab, serve):
    review = serve()
    open_queue(tab, review)
    review.close()
    shown = []
    for key in "ar":
        shown.append(on_screen(tab))
        tab.press(key)
    tab.wait_for_text("#trouble", "2 decisions are kept in this browser")
    assert tab.texts("#recent .badge") == ["Saving…"] * 2

    tab.evaluate("Storage.prototype.setItem = () => { throw new Error('full'); }, null")
    third = on_screen(tab)
    tab.press("a")
    assert "not recorded" in tab.text("#toast")
    assert on_screen(tab) == third

    restarted = serve(port=urlsplit(review.address).port)
    tab.wait_for_text("#trouble", "Open the new address")
    open_queue(tab, restarted)
    assert saved_marks(tab, restarted) == {
        shown[0]: ("accepted", *shown[0][1:]),
        shown[1]: ("rejected", *shown[1][1:]),
    }
    assert tab.evaluate("localStorage.length") == 0


@in_one_browser
@pytest.mark.parametrize(
    "steps",
    [
        "ArrowDown Shift+ArrowRight a r l k i Enter j ArrowDown s w",
        "@1 1 @4.5 1 @7 Shift+2 @5 Shift+w @16 Shift+w j ArrowDown a r w",
        "ArrowDown a @2.1 n ArrowDown r w e r u n Enter Escape j @1 3 @2 3 Enter z Shift+z",
        "Enter k w e r u n Enter Escape @5 Shift+w @9 Shift+w j @1 3 @2 3",
    ],
)
def test_the_download_and_the_server_give_the_same_labels(tab, serve, steps):
    def take_steps():
        for step in steps.split():
            if step.startswith("@"):
                seek(tab, float(step[1:]))
            else:
                tab.press(step)
            tab.wait_for("!app.stage.player.isLoading && app.store.status.state === 'saved'")

    def known(labels):
        return {
            name: (
                sorted(each.spans),
                each.points,
                sorted(each.rejections),
                each.watched,
                each.unsought,
            )
            for name, each in labels.items()
            if each.is_labelled
        }

    tab.visit(pipeline.report("found.csv", videos="clips"))
    take_steps()
    offline = known(downloaded(tab))
    tab.evaluate("localStorage.clear()")
    review = serve()
    open_videos(tab, review)
    take_steps()
    assert known(saved_labels(tab, review)) == offline
    assert len(offline) == 2


@in_one_browser
def test_retraining_can_be_cancelled_and_leaves_the_candidate_on_screen(tab):
    import_collection()
    Path("few.csv").write_text(
        "video,label,start,end,split\nv0,a,3,6,train\nv1,b,3,6,train\nv4,a,3,6,test"
    )
    quick_run("auto", labels="few.csv")
    settings = {"iterations": 4} | SMALL_SETTINGS["auto"]
    with pipeline.review(port=0, browser=False, settings=settings) as review:
        open_queue(tab, review)
        eventually(lambda: not tab.text("#job"))
        tab.press("r")
        tab.click("#retrain")
        tab.wait_for_text("#job", "Cancel")
        tab.click("#cancel")
        tab.wait_for_text("#retrain", "Retrain")

        generation = tab.evaluate("app.review.report.generation")
        other = tab.another()
        open_queue(other, review)
        other.press("v")
        other.find("#threshold").send_keys("\ue011")  # Home
        selected = other.text("#selected")
        tab.press("Shift+t Shift+ArrowLeft")
        shown, card = on_screen(tab), tab.text("#candidate")
        tab.wait_for_text("#job", "Cancel")
        Client(review.address).finished_job()
        tab.wait_for("app.review.report.generation !== arguments[0]", generation)
        assert (on_screen(tab), tab.text("#candidate")) == (shown, card)
        other.wait_for("app.review.report.generation !== arguments[0]", generation)
        assert other.text("#selected") == selected != ""
        assert not other.find("#threshold-reset").is_enabled()
        tab.press("a p")
        assert saved_marks(tab, review)[shown][3] == pytest.approx(shown[3] - 0.1, abs=0.001)
        eventually(lambda: len(tab.texts("#rounds tr")) == 3)
        assert "1 video held out" in tab.text("#hold-out")
        assert tab.texts("#hold-out .legend li")[1:] == ["Precision", "Recall"]


@in_one_browser
def test_a_failed_training_says_why_and_twenty_decisions_call_for_another(tab):
    import_collection()
    with pipeline.review(port=0, browser=False) as review:
        open_videos(tab, review)
        assert "--videos DIR" in tab.text("#about")
        tab.press("q")
        tab.wait_for_text("#empty", "No candidates yet")
        tab.click("#empty [data-command=retrain]")
        tab.wait_for_text("#job-error", "label")
        assert Client(review.address).api("changes")["job_error"] in tab.text("#job-error")
        tab.click("#job-error button")
        assert not tab.text("#job-error")
        tab.press("v e a Enter Escape" + " Shift+1" * 19)
        eventually(lambda: tab.text("#status") == "Saved")
        assert not tab.text("#nudge")
        tab.press("Shift+1")
        tab.wait_for_text("#nudge", "20 new decisions")
