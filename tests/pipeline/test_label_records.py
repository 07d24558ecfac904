"""Records and DataFrames give what the same table gives as a CSV file."""

import datetime
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import pipeline
from pipeline.annotations.reading import read_annotations
from pipeline.annotations.records import TableFiles
from pipeline.core.segments import Segment

TABLE = "video,label,start,end\nday/a.mp4,1,0.3,62.5\nb,2,,\nc,,,\n"
RECORDS = [
    {"video": Path("day/a.mp4"), "label": 1, "start": np.float32(0.3), "end": 62.5},
    {"video": "b", "label": np.int64(2), "start": None, "end": float("nan")},
    {"video": "c", "label": pd.NA},
]


def read(table):
    with TableFiles() as files:
        return dict(read_annotations(files.path("labels", table)))


def test_every_form_of_a_table_reads_as_its_csv():
    Path("table.csv").write_text(TABLE)
    frame = pd.read_csv("table.csv")
    assert frame.label.dtype == float
    timed = frame.assign(**{key: pd.to_timedelta(frame[key], "s") for key in ("start", "end")})
    for table in (
        RECORDS,
        [RECORDS[0] | {"end": datetime.timedelta(seconds=62.5), "label": [1]}, *RECORDS[1:]],
        frame,
        frame.to_dict("records"),
        frame.convert_dtypes(),
        frame.astype({"video": "category", "label": "category", "start": "float32"}),
        frame.set_index("video"),
        frame.set_index("video", drop=False),
        frame.set_index("video").rename_axis(None),
        frame.set_index(["video", "label"]),
        frame.set_axis([7, 3, 3]),
        timed,
    ):
        assert read(table) == read("table.csv")


def test_segments_are_spans_and_their_labels_stay_as_they_are():
    labels = ["=1+1", "'=x", "cut, then fold", "跌倒", 'a "b"']
    segments = [Segment("a", label, n, n + 0.5, 0.9) for n, label in enumerate(labels)]
    for table in (segments, pd.DataFrame(segments)):
        spans = read(table)["a"].spans
        assert [(span.label, span.start_seconds) for span in spans] == [s[1:3] for s in segments]


def test_a_fault_names_the_argument_and_the_row_and_leaves_no_file():
    backwards = [RECORDS[0], RECORDS[0] | {"start": 70}]
    with (
        pytest.raises(pipeline.InputError, match=re.escape("truth[1]: the span ends before")),
        TableFiles("workspace") as files,
    ):
        read_annotations(files.path("truth", backwards))
    assert not list(Path("workspace").iterdir())
    for empty in ([], pd.DataFrame()):
        with pytest.raises(pipeline.InputError, match="labels is empty"):
            read(empty)
