"""Reads each video's rate and offset from a table, or from ActionFormer's annotations."""

import json
import logging
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, Field

from pipeline.annotations.table import Row, load_table
from pipeline.core.errors import InputError, nearest
from pipeline.core.grid import Rate, rate_option
from pipeline.core.wording import counted, named
from pipeline.extraction.importing.rows import FeatureError
from pipeline.extraction.importing.trackers import video_of_table
from pipeline.storage.text import read_text
from pipeline.videos.names import VideoNames

logger = logging.getLogger(__name__)

# Our name for each title that is read, in lower case and with "_" between its words.
_COLUMN_BY_TITLE = {
    **dict.fromkeys(("rows_per_second", "rows_per_sec", "rows_s", "rate"), "rows_per_second"),
    **dict.fromkeys(("fps", "frame_rate", "framerate", "frames_per_second"), "fps"),
    **dict.fromkeys(("offset", "offset_s", "offset_sec", "offset_seconds"), "offset"),
    **dict.fromkeys(("duration", "duration_s", "duration_sec", "duration_seconds"), "duration"),
    **dict.fromkeys(("stride", "stride_frames"), "stride"),
    **dict.fromkeys(("window", "window_frames"), "window"),
}
# Other titles that are likely to be meant as the offset, or as the rate.
_OFFSET_WORDS = {"start", "begin", "onset", "delay", "lag", "shift", "first", "skip"}
_RATE_WORDS = {"rate", "hz", "fps", "freq", "frequency", "per"}
_MAX_FRAMES = 10_000  # of a stride or a window
_MAX_OFFSET_SECONDS = 30 * 86_400
_LARGEST_DENOMINATOR = 10**6  # which turns 29.97002997002997 back into 30000/1001
# Rows fit a stated duration if they miss it by less than this share, two windows and a second.
_DURATION_SLACK = 0.05

Frames = Annotated[int, Field(ge=1, le=_MAX_FRAMES)]


class TimingOptions(BaseModel):
    """These are the options that say where rows lie in time."""

    rows_per_second: Rate | None
    timing: Path | None
    stride: Frames | None
    window: Frames | None


@dataclass(frozen=True)
class StatedTiming:
    """This is what the user has said of one video's rows. None stands for nothing."""

    rows_per_second: Fraction
    offset_seconds: float | None = None
    duration_seconds: float | None = None
    stride_frames: int | None = None  # if the rate was worked out from it


@dataclass(frozen=True)
class SetTiming:
    """This is what the user has said of all the videos' rows.

    Attributes:
        default: Holds for the videos that the table lacks.
    """

    stride_frames: int
    window_frames: int
    default: StatedTiming | None
    table: Path | None = None
    by_video: Mapping[str, StatedTiming] = field(default_factory=dict)

    @property
    def window_rows(self) -> Fraction:
        """How many strides a row's window is long."""
        return Fraction(self.window_frames, self.stride_frames)

    def of(self, video: str) -> StatedTiming:
        """Return a video's timing, or raise a FeatureError if nothing gives its rate."""
        if stated := self.by_video.get(video, self.default):
            return stated
        raise FeatureError(f"{self.table} gives no rate for {video}; add it there")

    def check_durations(self, row_counts: Mapping[str, int]) -> None:
        """Name the videos whose rows do not last as long as the table says.

        Raises:
            InputError: If that is most of them, as it is with a wrong stride.
        """
        misfits, stated_count = [], 0
        for video, row_count in row_counts.items():
            stated = self.of(video)
            if not (duration := stated.duration_seconds):
                continue
            stated_count += 1
            rate, offset = stated.rows_per_second, stated.offset_seconds or 0
            end = offset + float((row_count - 1 + self.window_rows) / rate)
            if abs(end - duration) > _DURATION_SLACK * duration + 2 * self.window_rows / rate + 1:
                misfits.append(f"{video} ({end:.1f} s, not {duration:.1f})")
        misfit = f"rows do not end at the durations in {self.table}: {named(misfits)}"
        if 2 * len(misfits) > stated_count:
            raise InputError(f"most videos' {misfit}; check the rates, --stride and --window")
        if misfits:
            logger.warning(f"Some videos' {misfit}")


def read_timing(options: TimingOptions, videos: Collection[str]) -> SetTiming:
    """Settle the timing of these videos, from the options and any table that they name.

    Raises:
        InputError: If the table is faulty, names none of the videos, or gives one two timings.
    """
    path = options.timing
    rows = [] if path is None else _read_rows(path)
    stride = _frames("stride", options.stride, rows)
    window = _frames("window", options.window, rows)
    if window and not stride:
        raise InputError("--window needs --stride, the frames from one row to the next")
    stride = stride or 1
    default = StatedTiming(options.rows_per_second) if options.rows_per_second else None
    if path is None:
        return SetTiming(stride, window or stride, default)

    rate_text = str(options.rows_per_second or "")
    names = VideoNames(videos)
    video_by_name = names.find_all({row.text("video"): row.place for row in rows})
    for row in rows:  # A video may also go by the name of its table.
        name = row.text("video")
        video_by_name[name] = video_by_name[name] or names.find(video_of_table(name), row.place)
    by_video: dict[str, StatedTiming] = {}
    place_by_video: dict[str, str] = {}
    for row in rows:
        video = video_by_name[row.text("video")]
        if video is None or (stated := _stated(row, stride, rate_text)) is None:
            continue
        if video in by_video:
            raise row.fault(f"{video} is named twice, first at {place_by_video[video]}; keep one")
        by_video[video], place_by_video[video] = stated, row.place
    if not any(video_by_name.values()):
        raise InputError(
            f"{path} names none of the videos, which are {named(videos)}; write their names so"
        )
    if not by_video:
        raise InputError(f"{path} gives no video a rows_per_second or an fps; add one of them")
    if unknown := [name for name, video in video_by_name.items() if video is None]:
        count = counted(len(unknown), "video")
        logger.info(f"{path} also names {count} without features here: {named(unknown)}")
    if default and (lacking := [video for video in videos if video not in by_video]):
        logger.warning(f"{path} lacks {named(lacking)}, for which --rows-per-second holds")
    return SetTiming(stride, window or stride, default, path, by_video)


def _read_rows(path: Path) -> list[Row]:
    """Read a row for each video, with our names for its columns."""
    if path.suffix.lower() == ".json":
        return _read_json(path)
    table = load_table(path)
    title_by_column = {"video": "video"}
    for title in table.columns:
        column = _COLUMN_BY_TITLE.get("_".join(_words(title)))
        if column and title_by_column.setdefault(column, title) != title:
            raise InputError(f"{path} has both {title_by_column[column]} and {title}; keep one")
    for title in table.columns:
        if title not in title_by_column.values() and _may_be_meant(title, title_by_column):
            raise InputError(
                f"{path}: column {title!r} is not understood; name it rows_per_second, fps, "
                "offset (in seconds), stride or window (in frames), or remove it"
            )
    rows = []
    for row in table.rows:
        if not row.text("video"):
            raise row.fault("the video is empty; name it on every row")
        cells = {column: row.cells[title] for column, title in title_by_column.items()}
        rows.append(Row(row.place, cells, row.separator))
    return rows


def _words(title: str) -> list[str]:
    return re.findall(r"[a-z]+", title)


def _may_be_meant(title: str, found: Collection[str]) -> bool:
    """Tell whether passing over a column, such as "ofset", could leave every time wrong.

    Args:
        title: The title of a column that is none of ours.
        found: Those of our columns that the table has.
    """
    words = _words(title)
    joined = "_".join(words)
    if nearest(joined, ("offset", "stride", "window")) or "offset" in joined:
        return True
    if "offset" not in found and _OFFSET_WORDS.intersection(words):
        return True
    return {"rows_per_second", "fps"}.isdisjoint(found) and bool(_RATE_WORDS.intersection(words))


def _read_json(path: Path) -> list[Row]:
    """Read the videos of ActivityNet's layout, to which ActionFormer adds each one's `fps`."""

    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        entries: dict[str, Any] = {}
        for key, value in pairs:
            if entries.setdefault(key, value) != value:
                raise InputError(f"{path} has {key} twice; keep one")
        return entries

    try:
        document = json.loads(read_text(path), object_pairs_hook=without_repeats)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON ({error}); export it again") from error
    database = document.get("database", document) if isinstance(document, dict) else None
    if not (isinstance(database, dict) and all(isinstance(v, dict) for v in database.values())):
        raise InputError(
            f'{path} is not like {{"database": {{"VIDEO": {{"fps": 30}}}}}}; save it so'
        )
    rows = []
    for video, entry in database.items():
        cells = {key: str(entry[key]) for key in _COLUMN_BY_TITLE.values() if entry.get(key)}
        rows.append(Row(f"{path}, {video}", cells | {"video": video}, ""))
    return rows


def _frames(column: str, given: int | None, rows: Collection[Row]) -> int | None:
    """Return the one stride or window that the option and the table's column agree on."""
    for row in rows:
        if not row.text(column):
            continue
        frames = row.number(column)
        if not (frames.is_integer() and 1 <= frames <= _MAX_FRAMES):
            raise row.fault(f"{column} is {row.text(column)!r}; write a whole number of frames")
        if given not in (None, frames):
            raise row.fault(f"{column} is {frames:g} here and {given} elsewhere; a set has one")
        given = int(frames)
    return given


def _stated(row: Row, stride_frames: int, default_rate: str) -> StatedTiming | None:
    """Read one video's timing, or return None if it has no rate."""
    column = "fps" if row.text("fps") and not row.text("rows_per_second") else "rows_per_second"
    if not (text := row.text(column) or default_rate):
        return None
    rate = rate_option(
        f"{row.place}: {column} is {text!r}", text.replace(",", ".").replace(" ", "")
    )
    rate = rate.limit_denominator(_LARGEST_DENOMINATOR) / (stride_frames if column == "fps" else 1)
    offset, duration = (_signed_seconds(row, column) for column in ("offset", "duration"))
    if offset and abs(offset) > _MAX_OFFSET_SECONDS:
        raise row.fault("the offset is over 30 days; write seconds from the video's start")
    return StatedTiming(rate, offset, duration, stride_frames if column == "fps" else None)


def _signed_seconds(row: Row, column: str) -> float | None:
    text = row.text(column).replace("\u2212", "-")
    if not text:
        return None
    unsigned = Row(row.place, {column: text.removeprefix("-").removeprefix("+")}, row.separator)
    return (-1 if text.startswith("-") else 1) * unsigned.seconds(column)
