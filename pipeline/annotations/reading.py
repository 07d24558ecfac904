"""Reads labels of any layout as annotations."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from pipeline.annotations.collection import Annotations
from pipeline.annotations.options import ReadOptions
from pipeline.annotations.readers.registry import read_label_file
from pipeline.annotations.rows import LabelFile, LabelRow, annotation_of, is_ambiguous
from pipeline.annotations.table import spelling_key
from pipeline.core.errors import InputError
from pipeline.core.wording import counted

logger = logging.getLogger(__name__)

CELL_ERROR = r"#(N/A|[A-Z/0]+[!?])"


def read_annotations(
    path: Path, options: ReadOptions | None = None, *, may_be_unlabelled: bool = False
) -> Annotations:
    """Read a file or a folder of labels in any layout. Videos keep the names that it writes.

    Args:
        path: The file or folder.
        options: What the user said of its columns, frame rate and encoding.
        may_be_unlabelled: Whether to accept a file with only `?` rows, say for its groups.

    Raises:
        InputError: If it cannot be read, could mean several things, or has no labels.
    """
    options = options or ReadOptions()
    file = read_label_file(path, options)
    rows = _without_untimed_ambiguous(file.rows)
    if not rows:
        raise InputError(f"{path} has no labels yet; label some videos")
    if not may_be_unlabelled and all(row.says_nothing for row in rows):
        raise InputError(f"{path} has no labels yet; write one in each row, for any ?")
    check_spellings((row.label, row.place) for row in rows)
    rows_by_video = defaultdict(list)
    for row in rows:
        rows_by_video[row.video].append(row)
    _list_ambiguous_videos(file, rows_by_video)
    _warn_of_overruled_rows(rows_by_video.values())
    by_video = {
        video: annotation_of(
            rows, holds_boundaries=file.holds_boundaries, lists_tags_apart=file.lists_tags_apart
        )
        for video, rows in rows_by_video.items()
    }
    return Annotations(
        file.path,
        by_video,
        file.class_order,
        file.is_benchmark,
        options.videos_folder,
        rows_by_video=dict(rows_by_video),
    )


def read_for_run(
    path: Path, options: ReadOptions | None = None, *, may_be_unlabelled: bool = False
) -> Annotations:
    """Read labels for training, with a benchmark's subsets named for the parts that they play.

    THUMOS14 trains on its validation videos. ActivityNet reports on its validation videos, as its
    test labels are not public, so those must not choose a checkpoint.
    """
    annotations = read_annotations(path, options, may_be_unlabelled=may_be_unlabelled)
    if not annotations.is_benchmark:
        return annotations
    with_actions = {annotation.split for annotation in annotations.values() if annotation.tags}
    validation = annotations.in_split("val")
    if with_actions == {"train", "val"}:
        return annotations.in_split("train", "val").with_splits(dict.fromkeys(validation, "test"))
    if with_actions in ({"val", "test"}, {"val"}):
        return annotations.with_splits(dict.fromkeys(validation, "train"))
    return annotations


def check_spellings(labels_and_places: Iterable[tuple[str, str]]) -> None:
    """Refuse a formula's error or a second spelling, which would become a class of its own."""
    place_by_label: dict[str, str] = {}
    for label, place in labels_and_places:
        place_by_label.setdefault(label, place)
    spellings: dict[str, str] = {}
    for label, place in place_by_label.items():
        if re.fullmatch(CELL_ERROR, label):
            raise InputError(
                f"{place}: the label is a formula's {label}; type it, or save it in Excel"
            )
        first = spellings.setdefault(spelling_key(label), label)
        if first != label and not is_ambiguous(label):
            raise InputError(f"{place}: {label!r} is {first!r} elsewhere; use one spelling")


def _without_untimed_ambiguous(rows: Sequence[LabelRow]) -> list[LabelRow]:
    """Drop the tags, points and rejections of Ambiguous, which is no class."""
    kept, dropped = [], []
    for row in rows:
        is_interval = row.span_seconds and row.verdict == "accepted"
        if is_interval or not is_ambiguous(row.label):
            kept.append(row)
        else:
            dropped.append(row)
    if dropped:
        logger.info(
            f"{dropped[0].place}: {dropped[0].label!r} is no class, "
            "and without a span it is passed over"
        )
    return kept


def _list_ambiguous_videos(file: LabelFile, rows_by_video: Mapping[str, list[LabelRow]]) -> None:
    """Mark as watched the videos that have only ambiguous intervals.

    They are not in a benchmark, nor in a file that holds nothing else and so adds to another one.
    """

    def adds_nothing(row: LabelRow) -> bool:
        return row.says_nothing or is_ambiguous(row.label)

    if file.is_benchmark or all(map(adds_nothing, file.rows)):
        return
    for video, rows in rows_by_video.items():
        if all(map(adds_nothing, rows)) and any(row.label for row in rows):
            rows.append(LabelRow(rows[0].place, video))


def _warn_of_overruled_rows(rows_of_videos: Iterable[Sequence[LabelRow]]) -> None:
    """Warn of a `?` without times beside labels, as when a template's row was left in."""
    overruled = []
    for rows in rows_of_videos:
        unwatched = next((row for row in rows if row.says_nothing), None)
        has_labels = unwatched and any(row.label and row.verdict == "accepted" for row in rows)
        if unwatched and has_labels:
            overruled.append(unwatched)
    if overruled:
        logger.warning(
            f"{overruled[0].place}: passing over the ? of {counted(len(overruled), 'video')} with "
            "labels in other rows. If only those labels are known, give the ? a start of 0"
        )
