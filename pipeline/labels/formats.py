"""Labels in any layout: our CSV, ActivityNet JSON, THUMOS14's text, or W-TALC's annotations."""

from pathlib import Path

from pydantic import BaseModel, FiniteFloat, ValidationError

from pipeline.errors import InputError, first_fault
from pipeline.labels.labels import SPLIT_SPELLINGS, Label, Labels, read_labels
from pipeline.labels.table import read_text
from pipeline.labels.thumos import read_annotations, read_text_folder, span_label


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
        rows.append(Label(place, name, "", split))
        rows += [span_label(place, name, a.label, split, a.segment) for a in video.annotations]
    return Labels(path, "spans", rows)


def read_any(path: Path) -> Labels:
    if path.is_dir():
        return (
            read_annotations(path) if (path / "videoname.npy").exists() else read_text_folder(path)
        )
    return _read_database(path) if path.suffix.lower() == ".json" else read_labels(path)


def read_for_run(path: Path) -> Labels:
    """With a benchmark's subsets named for the parts that they play.

    THUMOS14 trains on its validation videos. ActivityNet reports on its own, as its test labels
    are not public, so those must not choose a checkpoint.
    """
    labels = read_any(path)
    if path.is_dir() or path.suffix.lower() == ".json":
        labelled = {row.split for row in labels.rows if row.label}
        if labelled == {"train", "val"}:
            return labels.in_split("train", "val").with_splits({"val": "test"})
        if labelled in ({"val", "test"}, {"val"}):
            return labels.with_splits({"val": "train"})
    return labels
