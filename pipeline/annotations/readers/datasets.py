"""Reads public data sets: ActivityNet's JSON, which others come in too, and four tables.

The tables are those of EPIC-Kitchens, Charades, the single-timestamp paper and THUMOS14. Our own
results in JSON are read here as well, since they have ActivityNet's segments.
"""

import logging
from collections import Counter, defaultdict

from pydantic import AliasChoices, BaseModel, Field, FiniteFloat, TypeAdapter

from pipeline.annotations.annotation import AMBIGUOUS
from pipeline.annotations.options import ReadOptions
from pipeline.annotations.readers.reader import LabelSource, Reader, expecting, table_reader
from pipeline.annotations.rows import SPLIT_SPELLINGS, LabelFile, LabelRow
from pipeline.annotations.table import Row, Table, tidy_label
from pipeline.core.errors import InputError, nearest
from pipeline.core.wording import counted
from pipeline.storage.text import read_text

logger = logging.getLogger(__name__)


class _ActivityNetSpan(BaseModel):
    label: str
    segment: tuple[FiniteFloat, FiniteFloat]  # some files hold these as strings


class _ActivityNetVideo(BaseModel):
    subset: str = Field("", validation_alias=AliasChoices("subset", "split", "set"))
    annotations: list[_ActivityNetSpan] | None = None
    fps: FiniteFloat | None = None


def _is_activitynet(source: LabelSource) -> bool:
    document = source.document
    if not isinstance(document, dict):
        return False
    return "database" in document or any(
        isinstance(video, dict) and "annotations" in video for video in document.values()
    )


def _read_activitynet(source: LabelSource) -> LabelFile:
    """Read the videos by name, which are the whole document or its `database`."""
    path, database = source.path, source.document
    if isinstance(database, dict):
        database = database.get("database", database)
    with expecting(path, "ActivityNet truth", "correct it there"):
        videos = TypeAdapter(dict[str, _ActivityNetVideo]).validate_python(database)
    rows = []
    for name, video in videos.items():
        rows += _activitynet_rows(f"{path}, {name}", name, video)
    # ActivityNet has a few of these, and its toolkit counts them.
    backward = [
        row for row in rows if row.span_seconds and row.span_seconds[1] < row.span_seconds[0]
    ]
    if backward:
        count = counted(len(backward), "span")
        logger.warning(
            f"{backward[0].place}: a span ends before it starts; {count} can never be matched"
        )
    return LabelFile(path, rows, is_benchmark=True)


def _activitynet_rows(place: str, name: str, video: _ActivityNetVideo) -> list[LabelRow]:
    subset = video.subset.strip().lower()
    if subset in ("unlabelled", "incomplete"):  # as our export of features names them
        return [LabelRow(place, name, verdict="unwatched")]
    split = SPLIT_SPELLINGS.get(subset, subset or None)
    if subset not in SPLIT_SPELLINGS and (guess := nearest(subset, SPLIT_SPELLINGS)):
        raise InputError(f"{place}: there is no subset {subset!r}{guess}")
    if video.annotations is None and split != "test":
        raise InputError(f'{place} has no "annotations"; write [] if nothing happens')
    rows = [LabelRow(place, name, split=split, fps=video.fps)]
    for annotation in video.annotations or ():
        label = tidy_label(annotation.label) or AMBIGUOUS
        rows.append(LabelRow(place, name, label, split, annotation.segment))
    return rows


def _is_results(source: LabelSource) -> bool:
    return isinstance(source.document, dict) and {"results", "shortlist"} <= source.document.keys()


def _read_results(source: LabelSource) -> LabelFile:
    """Read the short list of our own results, which add it to ActivityNet's layout."""
    assert isinstance(source.document, dict)
    with expecting(source.path, "a results.json", "give the short list as CSV"):
        spans_by_video = TypeAdapter(dict[str, list[_ActivityNetSpan]]).validate_python(
            source.document["shortlist"]
        )
    rows = []
    for name, spans in spans_by_video.items():
        video = _ActivityNetVideo(annotations=spans)
        rows += _activitynet_rows(f"{source.path}, {name}", name, video)
    return LabelFile(source.path, rows)


def _read_epic_kitchens(table: Table, options: ReadOptions) -> LabelFile:
    """Label each action with its verb class's commonest word. Its narration's time is a click."""
    counts_by_class: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for row in table.rows:
        counts_by_class[row.text("verb_class")][row.text("verb")] += 1
    verb_by_class = {
        verb_class: max(sorted(counts), key=counts.__getitem__)
        for verb_class, counts in counts_by_class.items()
    }
    rows = []
    for row in table.rows:
        label = tidy_label(row.text("label") or verb_by_class[row.text("verb_class")])
        if not label:
            raise row.fault("there is no verb; give the training or validation file")
        click = row.seconds("narration_timestamp") if row.text("narration_timestamp") else None
        span = row.span("start_timestamp", "stop_timestamp")
        rows.append(LabelRow(row.place, row.text("video_id"), label, None, span, click))
    return LabelFile(table.path, rows, is_benchmark=True)


def _read_charades(table: Table, options: ReadOptions) -> LabelFile:
    """Read the actions, named by Charades_v1_classes.txt if that lies beside the table."""
    name_by_code = {}
    if (classes := table.path.with_name("Charades_v1_classes.txt")).exists():
        for line in read_text(classes, options.encoding).splitlines():
            code, _, name = line.partition(" ")
            name_by_code[code] = tidy_label(name)
    rows = []
    for row in table.rows:
        rows.append(LabelRow(row.place, row.text("id")))
        for action in filter(str.strip, row.text("actions").split(";")):
            if len(action.split()) != 3:
                raise row.fault(f"{action!r} should be a code, a start and an end")
            code, start, end = action.split()
            times = Row(row.place, {"start": start, "end": end}, ";")
            start_seconds = times.seconds("start")
            # A few of the data set's actions end before they start.
            span = start_seconds, max(start_seconds, times.seconds("end"))
            label = name_by_code.get(code, code)
            rows.append(LabelRow(row.place, row.text("id"), label, span_seconds=span))
    return LabelFile(table.path, rows, is_benchmark=True)


def _read_single_timestamps(table: Table, options: ReadOptions) -> LabelFile:
    """Read spans and their clicks, which are counted in frames."""
    fps = options.rate(table.path)
    rows = []
    for row in table.rows:
        span = row.span("start_frame", "stop_frame", fps, "frames")
        click = max(row.number("point"), 0) / fps if row.text("point") else None
        label = tidy_label(row.text("class")) or AMBIGUOUS
        rows.append(LabelRow(row.place, row.text("video_id"), label, None, span, click))
    return LabelFile(table.path, rows, is_benchmark=True)


def _read_thumos_proposals(table: Table, options: ReadOptions) -> LabelFile:
    """Take the times from the frames, which the proposal metric counts in."""
    rows = []
    for row in table.rows:
        if (fps := row.number("frame-rate")) <= 0:
            raise row.fault("the frame rate must be above 0")
        span = row.span("f-init", "f-end", fps, "frames")
        video, index = row.text("video-name"), tidy_label(row.text("label-idx"))
        label = AMBIGUOUS if index in ("-1", "") else index
        rows.append(LabelRow(row.place, video, fps=fps))
        rows.append(LabelRow(row.place, video, label, span_seconds=span))
    return LabelFile(table.path, rows, is_benchmark=True)


ACTIVITYNET_READER = Reader("ActivityNet's JSON", _is_activitynet, _read_activitynet)
RESULTS_READER = Reader("the short list in a results.json", _is_results, _read_results)
EPIC_KITCHENS_READER = table_reader(
    "EPIC-Kitchens",
    [("video_id", "start_timestamp", "stop_timestamp")],
    _read_epic_kitchens,
    subject_column="participant_id",
)
CHARADES_READER = table_reader(
    "Charades", [("id", "actions")], _read_charades, subject_column="subject"
)
SINGLE_TIMESTAMPS_READER = table_reader(
    "the single-timestamp paper's tables",
    [("video_id", "class", "start_frame", "stop_frame")],
    _read_single_timestamps,
    subject_column="participant_id",
)
THUMOS_PROPOSALS_READER = table_reader(
    "THUMOS14's proposal truth",
    [("video-name", "f-init", "f-end", "frame-rate")],
    _read_thumos_proposals,
)
