"""The journal loses no saved edit, whatever happens to the process or to the file's end."""

import errno
import json
import os
import random

import pytest

import pipeline
from pipeline import InputError
from pipeline.storage.journal import Edit, Journal, ReviewedVideo
from pipeline.storage.workspace import Workspace
from tests.decisions import accepted
from tests.runs import import_collection


def state(journal):
    marks = {
        (video.name, mark_id): mark
        for video, marks in journal.marks_by_video.items()
        for mark_id, (_, mark) in marks.items()
    }
    return marks, journal.added_classes, journal.renames, journal.undo_text


def reopened():
    return Journal(Workspace())


def save(journal, number):
    edit = Edit(id=f"e{number}", text=f"edit {number}", marks={f"m{number}": accepted("é", 1, 2)})
    journal.apply(edit, ReviewedVideo("a"))


def random_step(journal, rng):
    step_id, choice = str(journal.revision), rng.random()
    if choice < 0.2 and journal.undo_text:
        journal.undo(step_id)
    elif choice < 0.4 and journal.redo_text:
        journal.redo(step_id)
    else:
        marks = {rng.choice("xyz"): rng.choice([None, accepted("é", 0, rng.random())])}
        classes = rng.choice([{}, {"add_class": step_id}, {"rename_class": rng.sample("abc", 2)}])
        edit = Edit(id=step_id, text=f"edit {step_id}", marks=marks, **classes)
        journal.apply(edit, ReviewedVideo(rng.choice("ab")))


@pytest.mark.parametrize("seed", range(5))
def test_a_replay_is_the_live_state_and_undo_and_redo_go_through_all_of_it(seed):
    journal, rng = reopened(), random.Random(seed)
    for _ in range(30):
        random_step(journal, rng)
        again = reopened()
        assert (state(again), again.history()) == (state(journal), journal.history())
    states = []
    while journal.undo_text:
        states.append(state(journal))
        reopened().undo(f"undo {len(states)}")
        journal = reopened()
    assert state(journal) == ({}, (), {}, None)
    while states:
        journal.redo(f"redo {len(states)}")
        assert state(journal) == states.pop()


def test_a_file_that_is_cut_anywhere_opens_and_takes_further_edits(monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)
    journal, rng = reopened(), random.Random(0)
    states = [state(journal)]
    for _ in range(3):
        random_step(journal, rng)
        states.append(state(journal))
    whole = journal.path.read_bytes()
    for size in range(len(whole)):
        journal.path.write_bytes(whole[:size])
        cut = reopened()
        assert state(cut) == states[whole[: size + 1].count(b"\n")]
        save(cut, 0)
        assert state(reopened()) == state(cut)
        assert cut.undo_text == "edit 0"
        longer = journal.path.read_bytes()
        assert longer.startswith(whole[:size])
        journal.path.write_bytes(longer[: size + rng.randrange(12)])  # It is cut once more.
        save(reopened(), 1)
        assert reopened().undo_text == "edit 1"


def test_an_edit_is_synced_and_one_that_fails_changes_nothing(monkeypatch):
    journal, synced = reopened(), []
    assert not journal.workspace.path.exists()
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.append(os.fstat(descriptor).st_ino))
    save(journal, 0)
    assert synced[:2] == [journal.path.stat().st_ino, journal.path.parent.stat().st_ino]
    before = state(journal)

    def fail(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fail)
        with pytest.raises(OSError, match="No space"):
            save(journal, 1)
    assert state(journal) == state(reopened()) == before
    save(journal, 1)
    assert reopened().undo_text == "edit 1"


def test_what_is_sent_twice_is_applied_once():
    for number in (0, 1, 1):
        save(reopened(), number)
    assert reopened().undo("u").mark_id == "m1"
    assert reopened().undo("u") is None
    assert [edit[1:] for edit in reopened().history()] == [("edit 1", True), ("edit 0", False)]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"marks"', '"mar', "line 2 is damaged.*correct that line"),
        ('"marks"', '"barks"', "line 2 is damaged"),
        ('"end":2.0', '"end":0.5', "line 2 is damaged.*ends before it starts"),
        ('"format_version":2', '"format_version":3', "version 3; upgrade"),
        ('"format_version":2', '"format_version":3,"more":1', "version 3; upgrade"),
    ],
)
def test_damage_is_named_by_its_line_and_taking_that_out_keeps_the_rest(old, new, message):
    journal = reopened()
    save(journal, 0)
    save(journal, 1)
    journal.undo("u")
    first, second, undo = journal.path.read_text().splitlines()
    journal.path.write_text("\n".join([first, second.replace(old, new), undo]))
    with pytest.raises(InputError, match=message) as error:
        reopened()
    assert "delete" not in str(error.value)
    journal.path.write_text(f"\ufeff{first}\r\n{undo}")
    assert reopened().undo_text == "edit 0"


def test_lines_that_have_lost_their_ends_are_not_taken_for_a_torn_one():
    save(journal := reopened(), 0)
    save(journal, 1)
    journal.path.write_bytes(journal.path.read_bytes().replace(b"\n", b"\r"))
    with pytest.raises(InputError, match="line 1 is damaged"):
        reopened()


@pytest.mark.parametrize(
    "change",
    [
        *({"start": time} for time in (-1, 3, float("nan"), "1", True)),
        *({"end": time} for time in (None, float("inf"), 1e12)),
        {"label": ""},
        {"label": "a" * 2000},
        {"candidate": ["a", 2, 1]},
        {"verdict": "watched", "end": 1},
        {"verdict": "maybe"},
    ],
)
def test_an_impossible_mark_is_refused(change):
    mark = {"verdict": "accepted", "label": "a", "start": 1, "end": 2}
    assert Edit.parse(json.dumps({"id": "e", "marks": {"m": mark}})).marks["m"].end == 2
    with pytest.raises(InputError, match="this edit is not saved"):
        Edit.parse(json.dumps({"id": "e", "marks": {"m": mark | change}}))


def test_clean_leaves_the_journal_alone():
    import_collection()
    save(journal := reopened(), 0)
    saved = journal.path.read_bytes()
    pipeline.clean()
    assert journal.path.read_bytes() == saved
