"""The command that brings in features that were made elsewhere."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from pipeline.annotations import Records
from pipeline.commands.options import (
    DEFAULT_WORKSPACE,
    Option,
    PathLike,
    Rate,
    WorkspaceOption,
)
from pipeline.core.arguments import checks_types
from pipeline.core.errors import InputError, validated

if TYPE_CHECKING:
    from pipeline.storage.records import ImportedSet


@checks_types
def import_(
    source: Annotated[
        PathLike,
        Option(
            "A folder with a .npy, .npz, .pt, .csv, .tsv or .h5 for each video, one HDF5 file of "
            "them all, or JOINTFeatures.",
            "DIR",
            flags=("--from",),
        ),
    ],
    features: Annotated[str, Option("What to call the set.", "NAME")],
    rows_per_second: Annotated[
        Rate | None, Option("The rows' rate, such as 25/16, unless --timing gives it.", "R")
    ] = None,
    *,
    timing: Annotated[
        PathLike | Records | None,
        Option(
            "Each video's rate and offset: a table of video,rows_per_second,offset or of "
            "video,fps, or ActionFormer's annotations.",
            "FILE",
        ),
    ] = None,
    stride: Annotated[int | None, Option("The frames from one row to the next.", "N", "1")] = None,
    window: Annotated[
        int | None, Option("The frames that a row was made from.", "N", "the stride")
    ] = None,
    resample: Annotated[
        Rate | None, Option("Average every video's rows to this rate.", "R", "the rows as they are")
    ] = None,
    streams: Annotated[
        int | None, Option("2 halves a row into RGB and flow.", "1|2", "as stored")
    ] = None,
    transpose: Annotated[
        bool | None, Option("Whether the arrays are (width, rows).", default_help="checked")
    ] = None,
    drop_missing: Annotated[bool, Option("Drop the videos that have left DIR.")] = False,
    workspace: WorkspaceOption = DEFAULT_WORKSPACE,
) -> "ImportedSet":
    """Bring in features that were made elsewhere.

    They are copied into the workspace as a new set, or added to the set that has this name.
    Videos that have left a folder since it was last imported stay, unless `drop_missing` is set.

    Returns:
        The whole set, with the files that could not be imported among its `problems`.

    Raises:
        InputError: If an option is bad, or no file could be imported.
    """
    from pipeline.annotations.records import TableFiles
    from pipeline.extraction.importing.job import ImportOptions, import_features
    from pipeline.storage.workspace import Workspace

    if rows_per_second is None and timing is None:
        raise InputError(
            "give --rows-per-second: feature files do not hold their rate. It is frames a second "
            "over frames a row: 25/16 for the I3D of W-TALC and DELU, 2.5 for UntrimmedNet, and "
            "the frame rate for poses. Or give each video's rate with --timing"
        )
    with TableFiles() as files:
        options = validated(
            ImportOptions,
            rows_per_second=rows_per_second,
            timing=files.path("timing", timing),
            stride=stride,
            window=window,
            resample=resample,
            streams=streams,
            transpose=transpose,
            drop_missing=drop_missing,
        )
        return import_features(Workspace(workspace), Path(source), features, options)
