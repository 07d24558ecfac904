"""Tells which layout labels are in, and reads them."""

from pathlib import Path

from pipeline.annotations.labels import Labels, check_spellings
from pipeline.annotations.options import Reading
from pipeline.annotations.readers import datasets, gebd, thumos
from pipeline.annotations.readers.activitynet import read_database
from pipeline.annotations.readers.boris import read_boris
from pipeline.annotations.readers.elan import read_elan
from pipeline.annotations.readers.folders import read_framewise, read_subfolders
from pipeline.annotations.readers.label_studio import read_label_studio
from pipeline.annotations.readers.spreadsheet import read_spreadsheet
from pipeline.annotations.table import read_table, read_text
from pipeline.errors import InputError
from pipeline.extraction.sources import find_files, find_videos

PICKLES = (".pkl", ".pickle")

_PLAIN = Reading()
_TABLES = {  # by the columns that give each away
    ("video_id", "start_timestamp", "stop_timestamp"): datasets.read_epic_kitchens,
    ("id", "actions"): datasets.read_charades,
    ("video_id", "class", "start_frame", "stop_frame"): datasets.read_timestamps,
    ("video-name", "f-init", "f-end", "frame-rate"): datasets.read_thumos_frames,
    ("observation id", "start (s)", "stop (s)"): read_boris,
}


def read_any(path: Path, reading: Reading = _PLAIN) -> Labels:
    labels = _read_folder(path, reading) if path.is_dir() else _read_file(path, reading)
    check_spellings(labels.rows)
    return labels


def _read_folder(folder: Path, reading: Reading) -> Labels:
    if (folder / "videoname.npy").exists():
        return thumos.read_annotations(folder)
    if documents := find_files(folder, [".eaf"]):
        return read_elan(folder, [*documents.values()])
    if (folder / "groundTruth").is_dir():
        return _read_folder(folder / "groundTruth", reading)
    texts = find_files(folder, [".txt"])
    if any(map(thumos.is_class_file, texts)):
        return thumos.read_text_folder(folder)
    videos = find_videos(folder)
    if texts and not any("/" in name for name in videos):
        return read_framewise(folder, texts, reading)
    return read_subfolders(folder, videos)


def _read_file(path: Path, reading: Reading) -> Labels:
    suffix = path.suffix.lower()
    if suffix in PICKLES:
        return gebd.read_annotations(path)
    if suffix == ".eaf":
        return read_elan(path, [path])
    if suffix == ".json":
        if (text := read_text(path)).lstrip().startswith("["):
            return read_label_studio(path, text, reading)
        return read_database(path, text)
    if thumos.is_class_file(path.name) and "," not in read_text(path):
        raise InputError(f"{path} holds one class of THUMOS14's; give its folder")
    if suffix == ".txt" and not any(mark in read_text(path) for mark in ",;\t|"):
        return read_framewise(path, {path.name: path}, reading)
    columns, rows = read_table(path, _TABLES, reading.columns)
    for signature, reader in _TABLES.items():
        # Two names could be extra columns of our own layout.
        if {*signature} <= {*columns} and ("video" not in columns or len(signature) > 2):
            if not rows:
                raise InputError(f"{path} has a header but no labels; export it again")
            return reader(path, rows, reading)
    return read_spreadsheet(path, columns, rows, reading)


def read_for_run(path: Path, reading: Reading = _PLAIN) -> Labels:
    """With a benchmark's subsets named for the parts that they play.

    THUMOS14 trains on its validation videos. ActivityNet reports on its own, as its test labels
    are not public, so those must not choose a checkpoint.
    """
    labels = read_any(path, reading)
    if labels.is_benchmark:
        labelled = {row.split for row in labels.rows if row.label}
        if labelled == {"train", "val"}:
            return labels.in_split("train", "val").with_splits({"val": "test"})
        if labelled in ({"val", "test"}, {"val"}):
            return labels.with_splits({"val": "train"})
    return labels
