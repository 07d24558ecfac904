"""Does the work of `pipeline import`: stores one source's features, and adds them to a set."""

import hashlib
import logging
import re
from collections.abc import Mapping
from dataclasses import replace
from fractions import Fraction
from pathlib import Path
from statistics import median_low
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from pipeline.core.errors import InputError
from pipeline.core.grid import Rate, RowClock, are_alike
from pipeline.core.progress import each_video
from pipeline.core.wording import clock, counted, named
from pipeline.extraction.importing.layouts import find_layout
from pipeline.extraction.importing.merging import merge
from pipeline.extraction.importing.placing import on_clock, resampled, stride_caution
from pipeline.extraction.importing.rows import FeatureError, Rows, VideoRows
from pipeline.extraction.importing.shapes import (
    Columns,
    Widths,
    check_not_all_transposed,
    common_columns,
    common_widths,
    in_order,
    join_streams,
    stream_widths,
)
from pipeline.extraction.importing.timing import SetTiming, TimingOptions, read_timing
from pipeline.extraction.poses import POSE_REVISION, Skeleton
from pipeline.storage.recipes import ImportedRecipe
from pipeline.storage.records import ImportedSet, Problem
from pipeline.storage.workspace import Workspace

logger = logging.getLogger(__name__)

_HELD_BYTES = 2**29  # of the files that have been read for their shapes


class ImportOptions(TimingOptions):
    """These are the checked options of `pipeline import`."""

    resample: Rate | None
    streams: Literal[1, 2] | None  # None keeps them as they are stored
    transpose: bool | None  # None refuses a set that looks transposed
    drop_missing: bool


def import_features(
    workspace: Workspace, source: Path, name: str, options: ImportOptions
) -> ImportedSet:
    """Copy a source's features into the set with this name, and make it the workspace's.

    Returns:
        The whole set. Its problems also list what failed now but still has earlier features.

    Raises:
        InputError: If no file can be imported, or the files do not fit the set.
    """
    _check_name(name, workspace)
    layout = find_layout(source, options.timing)
    unreachable = {}
    for subfolder, reason in layout.unreachable.items():
        if options.drop_missing:
            raise InputError(f"nothing is dropped while {subfolder} is {reason}")
        unreachable[subfolder] = Problem(state="failed", reason=reason)
        logger.warning(f"{subfolder}: failed: {reason}")

    timing = read_timing(options, layout.rows_by_video)
    importer = _Importer(layout.rows_by_video, timing, options)
    stored_widths, columns = importer.survey(_known_columns(workspace, name))
    widths = stream_widths(stored_widths, options.streams or layout.stream_count)
    if columns and len(widths) > 1:
        columns_of_streams = [columns[: widths[0]], columns[widths[0] :]]
    else:
        columns_of_streams = [columns] * len(widths)
    earlier = workspace.imported(name)
    rate = _usual_rate(importer.rate_by_video, earlier, options)
    streams = [name] if len(widths) == 1 else [f"{name}-rgb", f"{name}-flow"]
    recipes = tuple(
        ImportedRecipe(
            stream=stream,
            rows_per_second=rate,
            width=width,
            stride_frames=1 if options.resample else timing.stride_frames,
            window_frames=1 if options.resample else timing.window_frames,
            columns=titles,
            pose_revision=POSE_REVISION if len(widths) == 1 and Skeleton.of(titles) else 0,
        )
        for stream, width, titles in zip(streams, widths, columns_of_streams, strict=True)
    )
    importer.store(workspace, recipes, stored_widths, columns)
    if not importer.sha256_by_name:
        raise InputError(f"nothing in {source} could be imported; correct the files named above")
    videos = counted(len(importer.sha256_by_name), "video")
    at_rate = "at their rates" if importer.clock_by_name else "at that rate"
    logger.info(f"Imported {videos}, {clock(importer.stored_seconds)} long {at_rate}")

    imported = ImportedSet(
        name=name,
        recipes=recipes,
        names_by_source={workspace.locator.remember(source): list(layout.rows_by_video)},
        labels=workspace.locator.remember(layout.labels.parent) / layout.labels.name,
        sha256_by_name=importer.sha256_by_name,
        clock_by_name=importer.clock_by_name,
        problems=importer.problems,
    )
    if earlier:
        imported = merge(earlier, imported, options.drop_missing)
    workspace.save_imported(imported)
    logger.info(str(imported))
    _warn_of_unlike_rates(imported)
    problems = imported.problems | importer.problems | unreachable
    return imported.model_copy(update={"problems": problems})


def _check_name(name: str, workspace: Workspace) -> None:
    """Refuse a name that is no plain file name, or that other features or their streams have."""
    if not re.fullmatch(r"\w[\w.-]{0,59}", name) or name.endswith("."):
        raise InputError(f"--features {name!r} is no plain name; use letters, digits, - and _")
    choices = workspace.choices
    other_sets = [*choices.streams_by_set, *(s for s in choices.imported_sets if s != name)]
    is_a_stream = name not in choices.imported_sets and workspace.imported(name) is not None
    if is_a_stream or name.casefold() in map(str.casefold, other_sets):
        raise InputError(
            f"{workspace.path} has other features named {name}; choose another --features"
        )


def _known_columns(workspace: Workspace, name: str) -> list[Columns]:
    """List the columns of the workspace's sets, this one's first. Runs have learnt their order."""
    names = sorted(workspace.choices.imported_sets, key=lambda other: other != name)
    return [
        tuple(column for recipe in imported.recipes for column in recipe.columns)
        for imported in filter(None, map(workspace.imported, names))
    ]


def _usual_rate(
    rate_by_video: Mapping[str, Fraction], earlier: ImportedSet | None, options: ImportOptions
) -> Fraction:
    """Choose the set's rate. One that keeps earlier videos keeps the rate in their recipe."""
    if options.resample:
        return options.resample
    if options.timing and earlier and earlier.sha256_by_name.keys() - rate_by_video.keys():
        return earlier.recipes[0].rows_per_second
    return median_low(rate_by_video.values())


def _warn_of_unlike_rates(imported: ImportedSet) -> None:
    usual = imported.recipes[0].rows_per_second
    unlike = [
        f"{video} ({float(own.rows_per_second):g})"
        for video, own in imported.clock_by_name.items()
        if not are_alike(own.rows_per_second, usual)
    ]
    if unlike:
        logger.warning(
            f"The rate is far from the set's {float(usual):g} rows a second in {named(unlike)}. "
            "Their times are true, but a model counts in rows, and sees them as if played faster "
            f"or slower; --resample {float(usual):g} brings all to one rate"
        )


class _Importer:
    """An importer goes through the videos twice: for their shapes, and then for their values.

    Attributes:
        rate_by_video: The rows a second of each video that could be read.
        clock_by_name: The clock of each stored video that does not follow the set's from time 0.
    """

    def __init__(
        self, rows_by_video: Mapping[str, VideoRows], timing: SetTiming, options: ImportOptions
    ) -> None:
        self._rows_by_video, self._timing, self._options = rows_by_video, timing, options
        self._held: dict[str, Rows] = {}
        self.rate_by_video: dict[str, Fraction] = {}
        self.sha256_by_name: dict[str, str] = {}
        self.clock_by_name: dict[str, RowClock] = {}
        self.problems: dict[str, Problem] = {}
        self.stored_seconds = 0.0

    def survey(self, known_columns: list[Columns]) -> tuple[Widths, Columns]:
        """Return the width of each array that a video should have, and a table's columns."""
        shape_by_file, widths_by_file, columns_by_file, row_counts = {}, {}, {}, {}
        read_bytes, caution = 0, None
        for video in each_video("Reading", self._rows_by_video, len(self._rows_by_video)):
            try:
                rate = self._timing.of(video).rows_per_second
                rows = self._read(video)
            except FeatureError as error:
                self._fail(video, error)
                continue
            read_bytes += sum(matrix.nbytes for matrix in rows.streams)
            if read_bytes <= _HELD_BYTES:
                self._held[video] = rows
            location = self._rows_by_video[video].location
            caution = caution or stride_caution(rows, self._timing.of(video))
            if not rows.columns:
                shape_by_file[location] = rows.streams[0].shape
            widths_by_file[location] = tuple(matrix.shape[1] for matrix in rows.streams)
            columns_by_file[location] = rows.columns
            self.rate_by_video[video], row_counts[video] = rate, len(rows.streams[0])
        if not widths_by_file:
            raise InputError("nothing could be imported; correct the files named above")
        if shape_by_file and self._options.transpose is None:
            check_not_all_transposed(shape_by_file)
        self._timing.check_durations(row_counts)
        if caution:
            logger.warning(caution)
        columns = common_columns(columns_by_file, known_columns)
        alike = [file for file, own in columns_by_file.items() if {*own} == {*columns}]
        return common_widths({file: widths_by_file[file] for file in alike}), columns

    def store(
        self,
        workspace: Workspace,
        recipes: tuple[ImportedRecipe, ...],
        stored_widths: Widths,
        columns: Columns,
    ) -> None:
        """Write each good video's streams to the cache, and note its digest and its clock."""
        grid = recipes[0].grid
        for video in each_video("Importing", self.rate_by_video, len(self.rate_by_video)):
            try:
                values, own_clock = self._placed(video, stored_widths, columns)
            except FeatureError as error:
                self._fail(video, error)
                continue
            digest = hashlib.sha256(values.data)
            if own_clock != RowClock(grid.rows_per_second):
                # Other times make another video, so that nothing made with the old ones is reused.
                digest.update(own_clock.identity.encode())
                self.clock_by_name[video] = own_clock
            sha256 = self.sha256_by_name[video] = digest.hexdigest()
            times = own_clock.row_times(len(values), grid.window_rows)
            self.stored_seconds += times[-1, 1]
            streams = np.split(values, [recipes[0].width], axis=1)  # the second may be empty
            for recipe, stream_values in zip(recipes, streams, strict=False):
                if not workspace.has_sound(sha256, [recipe]):
                    workspace.file(sha256, recipe).write([stream_values], times, recipe.width)

    def _placed(
        self, video: str, stored_widths: Widths, columns: Columns
    ) -> tuple[NDArray[np.float32], RowClock]:
        """Return a video's (T, D) values as they are to be stored, and their clock."""
        rows = self._held.pop(video) if video in self._held else self._read(video)
        rows = in_order(rows, columns)
        location, window_rows = self._rows_by_video[video].location, self._timing.window_rows
        rows, own_clock = on_clock(rows, self._timing.of(video), window_rows, location)
        values = join_streams(rows.streams, stored_widths)
        if rate := self._options.resample:
            return resampled(values, own_clock, window_rows, rate)
        return values, own_clock

    def _read(self, video: str) -> Rows:
        rows = self._rows_by_video[video].read()
        if not self._options.transpose:
            return rows
        if rows.columns:
            raise FeatureError("a table needs a line for each row; drop --transpose")
        return replace(rows, streams=[matrix.T for matrix in rows.streams])

    def _fail(self, video: str, error: FeatureError) -> None:
        self.problems[video] = Problem(state="failed", reason=str(error))
        logger.warning(f"{self._rows_by_video[video].location}: failed: {error}")
