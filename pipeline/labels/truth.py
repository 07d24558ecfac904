"""Spans to score against: a label file, or ActivityNet JSON, which THUMOS14 also comes in."""

from pathlib import Path

from pydantic import BaseModel, FiniteFloat, ValidationError

from pipeline.errors import InputError, first_fault
from pipeline.labels.labels import SPLIT_SPELLINGS, Label, Labels, read_labels
from pipeline.labels.table import read_text, tidy_label


class _Annotation(BaseModel):
    label: str
    segment: tuple[FiniteFloat, FiniteFloat]  # some files hold these as strings


class _Video(BaseModel):
    subset: str = ""
    annotations: list[_Annotation] = []


class _Database(BaseModel):
    database: dict[str, _Video]


def _read_database(path: Path) -> Labels:
    try:
        videos = _Database.model_validate_json(read_text(path)).database
    except ValidationError as error:
        raise InputError(f"{path} is not ActivityNet truth ({first_fault(error)})") from error
    rows = []
    for name, video in videos.items():
        place, subset = f"{path}, {name}", video.subset.strip().lower()
        split = SPLIT_SPELLINGS.get(subset, subset or None)
        spans = [
            Label(place, name, tidy_label(a.label), split, a.segment) for a in video.annotations
        ]
        rows += spans or [Label(place, name, "", split)]
    return Labels(path, "spans", rows)


def read_truth(path: Path) -> Labels:
    """Spans, from CSV or JSON."""
    truth = _read_database(path) if path.suffix.lower() == ".json" else read_labels(path)
    if truth.kind != "spans":
        raise InputError(f"{path} holds {truth.kind}; scoring needs video,label,start,end")
    return truth
