"""What marks say beside a label file, and which videos they are about."""

import random
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import pipeline
from pipeline import InputError
from pipeline.annotations.annotation import Point, Span, VideoAnnotation
from pipeline.annotations.decisions import verdict_on
from pipeline.annotations.reading import read_annotations
from pipeline.core.segments import WHOLE_VIDEO, Segment
from pipeline.storage import journal
from pipeline.storage.journal import Mark
from pipeline.storage.workspace import Workspace
from tests.decisions import accepted, decide, open_review, rejected, watched
from tests.runs import import_collection

HEADER = "video,label,start,end,time,verdict\n"


def write_files(folder="clips", **content_by_stem):
    Path(folder).mkdir(exist_ok=True)
    for stem, content in content_by_stem.items():
        Path(folder, f"{stem}.mp4").write_text(content)


def hash_files(folder="clips"):
    digests = Workspace().digests
    for path in Path(folder).glob("*.mp4"):
        digests.sha256(path)
    digests.save()


def review_of(*rows):
    write_files(a="one", b="two")
    if rows:
        Path("clips/labels.csv").write_text(HEADER + "\n".join(rows))
    return open_review("clips", classes=["hug", "push"])


def merged(decisions):
    return decisions.applied_to(decisions.labels)["a.mp4"]


def verdicts(decisions, *events):
    return decisions.verdicts("a.mp4", [Segment("a.mp4", *event) for event in events])


def test_only_what_was_decided_is_known():
    decisions = review_of()
    skip = Mark(verdict="skipped", label="hug", start=50, end=60)
    relabelled = accepted("push", 20, 24, candidate=("hug", 20, 25))
    decide(decisions, "a.mp4", rejected("hug", 0, 10), accepted("hug", 2, 4), relabelled, skip)
    decide(decisions, "b.mp4", skip)
    assert dict(decisions.applied_to(decisions.labels)) == {
        "a.mp4": VideoAnnotation(
            "a.mp4",
            spans=(Span("hug", 2, 4), Span("push", 20, 24)),
            rejections=(Span("hug", 0, 2), Span("hug", 4, 10), Span("hug", 20, 25)),
            watched=(),
        )
    }


def test_watching_keeps_the_labels_and_only_a_decision_on_one_changes_it():
    decisions = review_of("a,hug,1,2", "a,hug,5,6", "a,hug,8,9", "a,push,,,12", "a,?,0,")
    moved = accepted("hug", 30, 31, candidate=("hug", 5, 6), is_in_labels=True)
    decide(decisions, "a.mp4", watched(["hug", "push"]), moved, rejected("hug", 1.8, 3))
    decide(decisions, "a.mp4", rejected("hug", 8, 9, is_in_labels=True))
    labels = merged(decisions)
    assert labels.spans == (Span("hug", 1, 2), Span("hug", 30, 31))
    assert (labels.points, labels.watched) == ((Point("push", 12),), WHOLE_VIDEO)
    # Without that file, its events do not turn into background.
    without_file = decisions.applied_to(decisions.labels.holding(()))["a.mp4"]
    assert without_file.watched == ((0, 1), (2, 11.5), (12.5, float("inf")))


def test_an_open_segment_in_watched_time_is_unknown_until_it_is_decided():
    decisions = review_of("a,hug")
    decide(decisions, "a.mp4", watched(["hug", "push"], undecided=[("hug", 5, 8)]))
    assert merged(decisions).known_time("hug") == ((0, 5), (8, float("inf")))
    assert verdicts(decisions, ("hug", 5, 8), ("hug", 10, 12)) == [None, False]
    decide(decisions, "a.mp4", accepted("hug", 5, 7, candidate=("hug", 5, 8)))
    assert merged(decisions) == VideoAnnotation("a.mp4", spans=(Span("hug", 5, 7),))


def test_watched_time_says_nothing_of_a_later_class():
    decisions = review_of("b,hug,1,2")
    decide(decisions, "a.mp4", watched(["hug"], 0, 60))
    assert verdicts(decisions, ("hug", 1, 2), ("fall", 1, 2)) == [False, None]
    assert decisions.verdicts("b.mp4", [Segment("b.mp4", "fall", 5, 6)]) == [None]
    revision = decisions.journal.revision
    decide(decisions, "b.mp4", accepted("fall", 1, 2))
    assert decisions.changed_since(revision) == ["a.mp4", "b.mp4"]
    assert [merged(decisions).known_time(label) for label in ("hug", "fall")] == [((0, 60),), ()]
    decisions.journal.undo("undo")
    assert merged(decisions).watched_for() == ((0, 60),)


def test_the_label_files_watched_time_says_nothing_of_a_class_that_only_decisions_have():
    decisions = review_of("a,hug,,,2", "b,hug,1,2")
    decide(decisions, "b.mp4", accepted("fall", 5, 6), rejected("push", 7, 8))
    as_in_file = VideoAnnotation("a.mp4", points=(Point("hug", 2),))
    assert merged(decisions) == replace(as_in_file, unsought={"fall", "push"})
    check = pipeline.labels(videos="clips", out="all.csv")
    assert "Not looked for in 2 watched videos: fall" in str(check)
    assert verdicts(open_review("clips", Path("all.csv")), ("fall", 5, 6), ("hug", 5, 6)) == [
        None,
        False,
    ]
    decide(decisions, "a.mp4", watched(["hug", "push", "fall"], 10, 20))
    assert merged(decisions).known_time("fall") == ((10, 20),)
    decide(decisions, "a.mp4", watched(["hug", "push", "fall"]))
    assert merged(decisions) == as_in_file


def test_a_later_file_replaces_nothing_of_a_class_that_it_has_not_sought():
    Path("first.csv").write_text(HEADER + "a,fall,1,2\na,push\na,hug,3,4\nb,fall,1,2\nb,?,9,")
    rows = ["hug,5,6", "fall,,,,unsought", "push,,,,unsought"]
    Path("later.csv").write_text(HEADER + "\n".join(f"{v},{row}" for v in "ab" for row in rows))
    labels = pipeline.labels(["first.csv", "later.csv"]).labels
    assert (labels["a"].spans, labels["a"].tags) == (
        (Span("fall", 1, 2), Span("hug", 5, 6)),
        {"fall", "hug", "push"},
    )
    assert [labels[video].watched_for("fall") for video in "ab"] == [WHOLE_VIDEO, ()]


@pytest.mark.parametrize("row", ["a,fall,1,2,,unsought", "a,,,,,unsought", "a,?,,,,unsought"])
def test_unsought_takes_a_class_and_no_times(row):
    Path("labels.csv").write_text(HEADER + row)
    with pytest.raises(InputError, match="unsought"):
        read_annotations(Path("labels.csv"))


def test_every_former_name_means_the_class_and_the_order_stays():
    decisions = review_of("a,hug,1,2")
    decide(decisions, None, add_class="  big   fall ")
    decide(decisions, "a.mp4", accepted("hug", 5, 6))
    for names in (("hug", "zest"), ("zest", "hug"), ("hug", "zeal")):
        decide(decisions, None, rename_class=names)
    assert decisions.classes == ["zeal", "push", "big fall"]
    assert merged(decisions).spans == (Span("zeal", 1, 2), Span("zeal", 5, 6))
    assert verdicts(decisions, ("zest", 5, 6)) == [True]
    for name in ("?", "ambiguous", "Boundary", "#REF!", " ", "a\x1b", "PUSH", "bigfall", "zest"):
        with pytest.raises(InputError, match="name"):
            decide(decisions, None, add_class=name)
    with pytest.raises(InputError, match="there is a class 'push' already"):
        decide(decisions, "a.mp4", accepted("Push", 1, 2))
    with pytest.raises(InputError, match="'hug' is a former name of 'zeal'"):
        decide(decisions, None, rename_class=("push", "hug"))


@pytest.mark.parametrize(
    ("start", "end", "verdict"),
    [
        (11, 21, True),
        (12, 14, True),  # a fragment of the span
        (0, 40, True),  # the span, with far too much around it
        (19, 30, None),
        (49, 60, False),
        (50, 70, None),  # the whole event, of which a fragment was rejected
        (79, 85, True),
        (80.5, 85, True),
        (90.3, 90.3, False),
        (91, 91, None),
        (88, 95, None),  # Rejecting an instant does not deny the time around it.
    ],
)
def test_the_verdict_on_a_segment(start, end, verdict):
    labels = VideoAnnotation(
        "a",
        points=(Point("hug", 80),),
        spans=(Span("hug", 10, 20), Span("push", 50, 60)),
        rejections=(Span("hug", 50, 60), Span("hug", 90, 90)),
        watched=(),
    )
    assert verdict_on(Segment("a", "hug", start, end), labels) is verdict


def test_a_candidate_rejected_for_its_ends_is_wrong_and_the_drawn_event_stands():
    decisions = review_of()
    decide(decisions, "a.mp4", rejected("hug", 10, 16), accepted("hug", 11, 15))
    assert verdicts(decisions, ("hug", 10, 16), ("hug", 11, 14)) == [False, True]


@pytest.mark.parametrize("hashed", ["never", "before", "after"])
def test_decisions_follow_content_and_never_a_name(hashed):
    write_files(a="one", b="two")
    if hashed == "before":
        hash_files()
    decide(open_review("clips"), "a.mp4", marks={"m": accepted("hug", 1, 2)})
    decide(open_review("clips"), "b.mp4", accepted("hug", 3, 4))
    shutil.move("clips", "old")
    write_files(a="new", b="owt", renamed="one")
    shutil.rmtree("old")
    if hashed == "after":
        hash_files()
    decisions = open_review("clips")
    assert [*decisions.applied_to(decisions.labels)] == ["renamed.mp4"]
    assert [name.partition("#")[0] for name in decisions.absent] == ["b.mp4"]
    decide(decisions, "renamed.mp4", marks={"m": None})
    assert not open_review("clips").marks("renamed.mp4")

    pipeline.labels(videos="clips", out="all.csv")
    assert [*read_annotations(Path("all.csv"))] == [*decisions.absent]
    assert [*pipeline.labels("all.csv", videos="clips").labels] == [*decisions.absent]
    write_files(back="two")
    assert [*pipeline.labels("all.csv", videos="clips").labels] == ["back.mp4"]


def test_copies_share_decisions_but_do_not_double_the_labels():
    write_files(a="one", copy="one")
    hash_files()
    Path("clips/labels.csv").write_text("video,label,split\na,hug,test")
    decisions = open_review("clips")
    decide(decisions, "copy.mp4", accepted("hug", 1, 2))
    assert decisions.marks("a.mp4")
    assert decisions.count() == 1
    assert [*decisions.applied_to(decisions.labels)] == ["a.mp4"]


def test_imported_features_and_files_meet_by_name():
    import_collection()
    write_files(v0="one", v1="two")
    decide(open_review(), "v0", accepted("a", 1, 2))
    decide(open_review("clips"), "v1.mp4", accepted("a", 1, 2))
    assert open_review().decided_videos == ["v0", "v1"]
    assert open_review("clips").decided_videos == ["v0.mp4", "v1.mp4"]


def test_only_decided_files_are_read(monkeypatch):
    write_files(**{f"v{index}": f"{index:03}" for index in range(50)})
    decide(open_review("clips"), "v7.mp4", accepted("hug", 1, 2))
    read, real = [], journal.sample_of
    monkeypatch.setattr(journal, "sample_of", lambda path: read.append(path.name) or real(path))
    assert open_review("clips").decided_videos == read == ["v7.mp4"]


def random_event(rng):
    start = rng.randrange(60) / 2
    return rng.choice(["hug", "push", "NA"]), start, start + rng.choice([0, 1, 2.5, 8])


def random_mark(rng, of_file):
    label, start, end = event = random_event(rng)
    in_labels = rng.choice(of_file)
    classes = rng.choice([["hug"], ["hug", "push", "NA"]])
    stretch = rng.choice([(0, None), (start, None), (start, end + 9)])
    return rng.choice(
        [
            accepted(*event),
            accepted(*event, candidate=random_event(rng)),
            accepted(*rng.choice([event, in_labels]), candidate=in_labels, is_in_labels=True),
            rejected(*event),
            rejected(*in_labels, is_in_labels=True),
            Mark(verdict="skipped", label=label, start=start, end=end),
            watched(classes, *stretch, undecided=[event] * rng.randrange(2)),
        ]
    )


@pytest.mark.parametrize("seed", range(25))
def test_the_written_table_reads_back_the_same_and_the_decisions_change_it_no_further(seed):
    rng = random.Random(seed)
    Path("rows").mkdir()
    np.save("rows/v0.npy", np.ones((60, 2)))
    pipeline.import_("rows", "mine", 1)
    of_file = [("hug", *random_event(rng)[1:]) for _ in range(3)]
    rows = [f"v0,hug,{a},{b}" if a < b else f"v0,hug,,,{a}" for _, a, b in of_file]
    rows += rng.sample(["v0,push", "v0,?,10,", "v0,push,3,9,,rejected", "v0,,40,50"], 2)
    Path("first.csv").write_text(HEADER + "\n".join(rows))
    decisions = open_review(labels=Path("first.csv"))
    decide(decisions, "v0", *(random_mark(rng, of_file) for _ in range(rng.randrange(1, 9))))
    labels = pipeline.labels("first.csv", out="all.csv").labels
    assert read_annotations(Path("all.csv"))["v0"] == labels["v0"]
    assert pipeline.labels("all.csv").labels["v0"] == labels["v0"]
