"""No column of a table that may hold a time, a label or a split is dropped or guessed at."""

import random
from pathlib import Path

import openpyxl
import pytest

from pipeline.annotations.formats import read_any
from pipeline.annotations.labels import Label, Labels
from pipeline.annotations.options import Reading
from pipeline.annotations.times import parse_seconds
from pipeline.annotations.writing import labels_csv
from pipeline.errors import InputError


def read(text, fps=None, **columns):
    Path("a.csv").write_text(text, encoding="utf-8")
    return read_any(Path("a.csv"), Reading.of(fps, columns))


def times(labels):
    return [segment[2:4] for segment in labels.timed()]


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("onset,offset", "65,70"),
        ("Onset (s),Duration (s)", "65,5"),
        ("onset,offset,duration", "65,70,5"),
        ("In,Out", "1:05,1:10"),
        ("t_start,t_end", "65,70"),
        ("Begin Time - msec,End Time - msec", "65000,70000"),
        ("startMs,durationMs", "65000,5000"),
        ("start time in ms,stop time in ms", "65000,70000"),
        ("STARTFRAME,ENDFRAME", "1625,1750"),
        ("Start (frames),End (frames),fps", "1625,1750,25"),
        ("start_frame,end_frame,start_sec,end_sec", "1625,1750,65,70"),
        ("start (mm:ss),end (mm:ss)", "01:05,01:10"),
        ("start,end", "1m05s,1 min 10 sec"),
        ("start,end", "1'05,PT1M10S"),
        ("start,end", "65000ms,1750f"),
        ("start,end", "\uff16\uff15,1\u203210\u2033"),
        ("start_ms,end_ms", '"65,000.0","70.000,0"'),
        ("start,end,duration", "65,70,600"),
        ("start,end,test", "65,70,open field"),
        ("start,end,score,uncertainty", "65,70,0.9,0.1"),
        ("start,end,notes,date,group,subject,verdict", "65,70,at 1:05,2024-01-02,test,3,accepted"),
        ("start,end,class_id,video_length,x", "65,70,3,600,17"),
    ],
)
def test_ways_to_write_a_span(header, cells):
    assert times(read(f"video,label,{header}\na,pour,{cells}", 25)) == [(65, 70)]


@pytest.mark.parametrize(
    ("title", "cell"),
    [("timestamp", "1:30"), ("frame_id", "2250"), ("Time (min)", "1.5"), ("time_ms", "90000")],
)
def test_ways_to_write_a_point(title, cell):
    assert times(read(f"video,label,{title}\na,pour,{cell}", 25)) == [(90, 90)]


@pytest.mark.parametrize(
    "columns", [{"start": "A (ms)", "end": "B:frames"}, {"start": "a (ms):ms", "end": "b:f"}]
)
def test_a_renamed_column_has_the_unit_of_its_title_or_the_given_one(columns):
    assert times(read("video,label,A (ms),B\na,x,65000,1750", 25, **columns)) == [(65, 70)]


@pytest.mark.parametrize(
    ("header", "rows", "ignored"),
    [
        ("Anfang,Ende", "65,70 3,4", "anfang, ende"),
        ("a,b", "65,70 3,4", "a,b"),
        ("where", "1:05 0:03", "where"),
        ("notes", "1:05-1:10 3-4", "notes"),
        ("time,duration", "65,5 3,1", "duration"),
        ("start,end,duration", "65,70,2 3,4,1", "duration"),
        ("start,end,start2,end2", "1,2,30,40 1,2,,", "start2,end2"),
        ("start,end,offset", "65,70,10 3,4,10", "offset"),
        ("start,end,timestamp", "65,70,10 3,4,10", "timestamp"),
        ("click", "1 2", "click"),
        ("start_index,end_index", "1,2 3,4", "start_index,end_index"),
        ("recorded_at_time", "65 3", "recorded_at_time"),
        ("hits", "1:05;2:10 3;4", "hits"),
        ("behavior", "stir stir", "behavior"),
        ("also", "stir pour", "also"),
        ("present", "yes no", "present"),
        ("verdict", "accepted rejected", "verdict"),
        ("fold", "1 2", "fold"),
        ("test", "0 1", "test"),
        ("use", "dev dev", "use"),
        ("split,is_test", "train,1 test,0", "is_test"),
    ],
)
def test_an_unclear_column_is_named_and_can_be_ignored(header, rows, ignored):
    text = "video,label,{}\na,pour,{}\nb,stir,{}".format(header, *rows.split())
    with pytest.raises(InputError, match=f"(?i)ignore={ignored.split(',')[0]}"):
        read(text)
    assert read(text, ignore=ignored).tags() == {"a": {"pour"}, "b": {"stir"}}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("video,label,start_frame,end_frame\na,x,1,2", "give --fps"),
        ("video,label,start_ms,end\na,x,1000,2000", "'end' states no unit"),
        ("All times in ms\nvideo,label,start,end\na,x,1000,2000", "'start' states no unit"),
        ("video,label,time,unit\na,x,1000,frames", "'time' states no unit"),
        ("video,label,time (mm.ss)\na,x,1.30", "promises a clock time"),
        ("video;label;time\na;x;1,5\na;x;1.300", "line 3: .* thousands or a decimal"),
        ("video;label;time_ms\na;x;65.000", "thousands or a decimal"),
        ("video,label,timestamp\na,x,1767261602", "looks like a date"),
        ("video,time,duration\na,65,5", "not the video's length"),
        ("video,start,end,code\na,1,2,7", "label=code"),
        *((f"video,label\na,x\nb,{word}", "line 3: .* unclear") for word in ("NA", "n/a", "-")),
    ],
)
def test_what_cannot_be_read_for_certain_is_refused(text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_a_renamed_column_in_an_unknown_unit_is_refused():
    with pytest.raises(InputError, match=r"unit of column .* is not known"):
        read("video,label,at (samples)\na,x,6500", time="at (samples)")


def test_a_duration_that_recurs_beside_points_is_the_videos():
    assert times(read("video,label,time,duration\na,x,1,600\na,x,9,600")) == [(1, 1), (9, 9)]


def test_facts_about_a_video_are_harmless_beside_tags():
    header = ",video,label,Mouse ID,age,weight (g),date,room,checked,duration,fps,n_frames,who"
    text = f"{header}\n0,a,pour,17,3m,21.5,2024-01-02,2-1,no,600,25,15000,Ann"
    assert read(text).tags() == {"a": {"pour"}}


@pytest.mark.parametrize(
    ("title", "cells", "columns"),
    [
        ("is_test", "FALSE TRUE", {}),
        ("isTrain", "1 0", {}),
        ("Test", "no yes", {"split": "test"}),
    ],
)
def test_a_flag_is_a_split(title, cells, columns):
    text = "video,label,{}\na,x,{}\nb,x,{}".format(title, *cells.split())
    assert [row.split for row in read(text, **columns).rows] == ["train", "test"]


def test_a_split_added_to_another_layout_holds():
    text = "video_id,class,start_frame,stop_frame,split\na,x,1,2,train\nb,x,1,2,test"
    assert [row.split for row in read(text, 25).rows] == ["train", "test"]


@pytest.mark.parametrize(
    ("timecode", "fps", "frame", "nominal_fps"),
    [
        ("01:00:00:00", 23.976, 86_400, 24),
        ("01:00:00:00", 23.98, 86_400, 24),
        ("01:00:00:00", 29.97, 108_000, 30),
        ("01:00:00;00", 29.97, 107_892, 30),
        ("00;01;00;04", 59.94, 3_600, 60),
    ],
)
def test_timecode_numbers_frames(timecode, fps, frame, nominal_fps):
    assert parse_seconds(timecode, fps=fps) == pytest.approx(frame * 1.001 / nominal_fps, abs=1e-6)


def test_drop_frame_timecode_counts_every_frame_once():
    numbers = [(m, s, f) for m in range(8, 12) for s in range(60) for f in range(30)]
    codes = [f"00:{m:02}:{s:02};{f:02}" for m, s, f in numbers if s or f > 1 or m == 10]
    frames = [round(parse_seconds(code, fps=29.97) * 30 / 1.001) for code in codes]
    assert frames == [*range(frames[0], frames[0] + len(codes))]


def test_none_says_that_nothing_happens():
    labels = read("video,label,start,end\na,None,NA,NA\nb,background,0,9\nb,pour;NA,9,10")
    assert labels.tags() == {"a": set(), "b": {"pour"}}


def test_ambiguous_marks_an_interval_also_in_our_own_csv():
    labels = read(labels_csv(read("video,label,start,end\na,pour,1,2\nb,Ambiguous,5,6")))
    assert labels.tags() == {"a": {"pour"}, "b": set()}
    assert [segment[:4] for segment in labels.ambiguous()] == [("b", "", 5, 6)]


def test_any_classes_survive_our_own_csv():
    rng, pieces = random.Random(0), ["a", "b", ",", ";", "|", '"', "'", "=", "-", "?", "NA", "none"]
    for _ in range(100):
        classes = sorted({"".join(rng.choices(pieces, k=rng.randint(1, 3))) for _ in range(5)})
        rows = [Label("", "v", name, None, (1.0, 2.0)) for name in classes]
        written = labels_csv(Labels(Path(), "spans", rows))
        assert [row.label for row in read(written).rows] == classes


def test_a_prediction_has_one_class():
    labels = read('video,label,start,end,score\na,cut,1,2,1\na,"cut, fold|x",1,2,1')
    assert labels.tags() == {"a": {"cut", "cut, fold|x"}}


def test_a_workbook_reads_as_it_looks():
    book = openpyxl.Workbook()
    for row in ("video", "label", "split"), (1.1, "pour", "test"), (1, None), (None, "stir"):
        book.active.append(row)
    book.active["A2"].number_format, book.active["A3"].number_format = "0.00", "000"
    for cells in ("B2:B3", "A3:A4", "C2:C4"):
        book.active.merge_cells(cells)
    book.save("a.xlsx")
    assert [(row.video, row.label, row.split) for row in read_any(Path("a.xlsx")).rows] == [
        ("1.10", "pour", "test"),
        ("001", "pour", "test"),
        ("001", "stir", "test"),
    ]
    book.active["E2"] = "1:05"
    book.save("a.xlsx")
    with pytest.raises(InputError, match="'column 5' may hold times"):
        read_any(Path("a.xlsx"))
