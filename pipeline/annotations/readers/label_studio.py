"""Label Studio's JSON export of video timelines. It counts frames from 1, ends included."""

import re
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

from pydantic import BaseModel, Field, JsonValue, TypeAdapter, ValidationError

from pipeline.annotations.labels import Label, Labels
from pipeline.annotations.options import Reading
from pipeline.annotations.table import tidy_label
from pipeline.console import counted, say
from pipeline.errors import InputError, first_fault


class _Range(BaseModel):
    start: int = Field(ge=0, lt=10**12)
    end: int = Field(ge=0, lt=10**12)


class _Value(BaseModel):
    ranges: list[_Range] = []
    timelinelabels: list[str] = []


class _Region(BaseModel):
    value: _Value = _Value()


class _Annotation(BaseModel):
    result: list[_Region] = []
    was_cancelled: bool = False
    ground_truth: bool = False
    updated_at: str | None = None


class _Task(BaseModel):
    data: dict[str, JsonValue]
    annotations: list[_Annotation] = []


def _video(address: str) -> str:
    """An upload has a random prefix, and a local file is named in the query."""
    if "/" not in address:
        return address
    parts = urlsplit(address)
    if local := parse_qs(parts.query).get("d"):  # from the server's root, above the videos folder
        return "/" + local[0].lstrip("/")
    return re.sub(r"^.*/upload/\d+/[0-9a-f]{8}-", "", unquote(parts.path))


def read_label_studio(path: Path, text: str, reading: Reading) -> Labels:
    try:
        tasks = TypeAdapter(list[_Task]).validate_json(text)
    except ValidationError as error:
        raise InputError(
            f"{path} is not from Label Studio ({first_fault(error)}); export JSON, not JSON-MIN"
        ) from error
    fps = reading.rate(path, "of the Label Studio project (frameRate: 24 unless set)")
    rows, contested = [], 0
    for number, task in enumerate(tasks, start=1):
        place = f"{path}, task {number}"
        addresses = [own for key, own in task.data.items() if "video" in key] or [
            *task.data.values()
        ]
        if not addresses or not isinstance(addresses[0], str):
            raise InputError(f"{place}: its data names no video")
        if not (done := [own for own in task.annotations if not own.was_cancelled]):
            continue
        video, contested = _video(addresses[0]), contested + (len(done) > 1)
        rows.append(Label(place, video, ""))
        chosen = max(reversed(done), key=lambda own: (own.ground_truth, own.updated_at or ""))
        for value in (region.value for region in chosen.result):
            for first, last in (sorted((own.start, own.end)) for own in value.ranges):
                span = max(first - 1, 0) / fps, last / fps
                rows += [
                    Label(place, video, tidy_label(k), None, span) for k in value.timelinelabels
                ]
    if not any(row.label for row in rows):
        raise InputError(f"{path} has no submitted TimelineLabels; label some, and export again")
    if contested:
        say(f"{counted(contested, 'task')} with several annotations: taking the truth, or the last")
    return Labels(path, "spans", rows)
