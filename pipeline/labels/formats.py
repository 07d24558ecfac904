"""Labels in any layout: our CSV, ActivityNet JSON, THUMOS14's text, or W-TALC's annotations."""

from pathlib import Path

from pydantic import AliasChoices, BaseModel, Field, FiniteFloat, ValidationError

from pipeline.console import counted, say
from pipeline.errors import InputError, first_fault, nearest
from pipeline.labels import gebd
from pipeline.labels.labels import SPLIT_SPELLINGS, Label, Labels, check_spellings, read_labels
from pipeline.labels.table import read_text
from pipeline.labels.thumos import read_annotations, read_text_folder, span_label

PICKLES = (".pkl", ".pickle")


class _Annotation(BaseModel):
    label: str
    segment: tuple[FiniteFloat, FiniteFloat]  # some files hold these as strings


class _Video(BaseModel):
    subset: str = Field("", validation_alias=AliasChoices("subset", "split"))
    annotations: list[_Annotation] | None = None
    fps: FiniteFloat | None = None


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
        if subset not in SPLIT_SPELLINGS and (guess := nearest(subset, SPLIT_SPELLINGS)):
            raise InputError(f"{place}: there is no subset {subset!r}{guess}")
        if video.annotations is None and split != "test":
            raise InputError(f'{place} has no "annotations"; write [] if nothing happens')
        rows.append(Label(place, name, "", split, fps=video.fps))
        rows += [
            span_label(place, name, a.label, split, a.segment) for a in video.annotations or ()
        ]
    check_spellings(rows)
    # ActivityNet has a few of these, and its toolkit counts them.
    if backward := [r for r in rows if r.span_seconds and r.span_seconds[1] < r.span_seconds[0]]:
        count = counted(len(backward), "span")
        say(f"{backward[0].place}: a span ends before it starts; {count} can never be matched")
    return Labels(path, "spans", rows)


def read_any(path: Path) -> Labels:
    if path.is_dir():
        return (
            read_annotations(path) if (path / "videoname.npy").exists() else read_text_folder(path)
        )
    if path.suffix.lower() in PICKLES:
        return gebd.read_annotations(path)
    return _read_database(path) if path.suffix.lower() == ".json" else read_labels(path)


def is_benchmark(path: Path) -> bool:
    return path.is_dir() or path.suffix.lower() in (".json", *PICKLES)


def read_for_run(path: Path) -> Labels:
    """With a benchmark's subsets named for the parts that they play.

    THUMOS14 trains on its validation videos. ActivityNet reports on its own, as its test labels
    are not public, so those must not choose a checkpoint.
    """
    labels = read_any(path)
    if is_benchmark(path):
        labelled = {row.split for row in labels.rows if row.label}
        if labelled == {"train", "val"}:
            return labels.in_split("train", "val").with_splits({"val": "test"})
        if labelled in ({"val", "test"}, {"val"}):
            return labels.with_splits({"val": "train"})
    return labels
