"""The commands that fill and tend a workspace, and the one that computes flow alone."""

from collections.abc import Collection
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from pipeline.commands.options import (
    DEFAULT_WORKSPACE,
    CropOption,
    DeviceOption,
    FeaturesOption,
    Option,
    OverwriteOption,
    PathLike,
    Rate,
    RayOption,
    ShardOption,
    SourceFpsOption,
    VideosOption,
    WeightsOption,
    WorkersOption,
    WorkspaceOption,
    source_rate,
)
from pipeline.core.arguments import checks_types
from pipeline.core.errors import InputError, validated
from pipeline.videos import Videos

if TYPE_CHECKING:
    from pipeline.extraction.batch import Extraction
    from pipeline.extraction.cleaning import Cleaning
    from pipeline.extraction.flow_files import FlowFiles
    from pipeline.extraction.status import Predicted, Status
    from pipeline.storage.workspace import Workspace


@checks_types
def extract(
    videos: VideosOption = None,
    *,
    features: FeaturesOption = None,
    fps: Annotated[
        Rate | None, Option("Frames a second.", "N", "as last time; at first 25")
    ] = None,
    stride: Annotated[
        int | None, Option("Frames from one row to the next.", "N", "as last time; at first 16")
    ] = None,
    crop: CropOption = None,
    source_fps: SourceFpsOption = None,
    weights: WeightsOption = None,
    device: DeviceOption = "auto",
    flow_cache: Annotated[
        int | str | None,
        Option(
            "The most flow to keep, such as 0, 50GB or auto.",
            "SIZE",
            "as last time; at first auto: a quarter of the free disk, and none on a GPU",
        ),
    ] = None,
    decoder: Annotated[Literal["pyav", "decord"], Option("The library that decodes.")] = "pyav",
    dry_run: Annotated[bool, Option("Only estimate the time and disk that it would take.")] = False,
    limit: Annotated[int | None, Option("Take only the first N videos, as a pilot.", "N")] = None,
    shard: ShardOption = None,
    workers: WorkersOption = None,
    ray: RayOption = None,
    workspace: WorkspaceOption = DEFAULT_WORKSPACE,
) -> "Extraction":
    """Decode videos, and cache their flow and features. Stop and resume at will.

    The videos, features, rate, stride, crop and flow budget stay as they last were, unless they
    are given. `crop` is "whole", "centre" or a region (x, y, width, height), in the pixels that a
    player shows.

    Returns:
        The videos that have features, and as `problems` the failed and partial ones, by name.
        After a dry run it holds only the `estimate`.

    Raises:
        InputError: If an option is bad, there are no videos, or the disk is too small.
    """
    from pipeline.extraction.batch import ExecutionOptions
    from pipeline.extraction.features import FeatureOptions, extract_videos
    from pipeline.storage.workspace import Workspace
    from pipeline.videos.folder import Selection

    selection = Selection.parse(shard, limit)
    execution = ExecutionOptions(device, decoder, workers, ray, selection.shards)
    options = FeatureOptions(
        features=features,
        fps=fps,
        stride=stride,
        crop=crop,
        weights=weights,
        source_fps=source_fps,
        device=device,
    )
    return extract_videos(
        Workspace(workspace),
        videos,
        options,
        execution,
        selection,
        flow_cache=flow_cache,
        dry_run=dry_run,
    )


@checks_types
def flow(
    video: Annotated[PathLike, Option("A video, or a folder of them.", is_positional=True)],
    out: Annotated[
        PathLike | None,
        Option(
            "A .mp4 to look at, a .h5, or a folder for denseflow's JPEGs.",
            "PATH",
            "NAME.flow.mp4",
            flags=("--out", "-o"),
        ),
    ] = None,
    *,
    format: Annotated[  # noqa: A002
        Literal["video", "hdf5", "jpeg"] | None, Option("What to write.", default_help="by --out")
    ] = None,
    bound: Annotated[
        float | None,
        Option(
            "The motion at which 8 bits, or the colours, saturate.",
            "PX",
            "20; for HDF5 none, and so float32",
            flags=("--bound", "-b"),
        ),
    ] = None,
    new_short: Annotated[
        int, Option("Shrink to this short side.", "PX", flags=("--new-short", "--ns"))
    ] = 0,
    new_width: Annotated[
        int, Option("Resize to this width.", "PX", flags=("--new-width", "--nw"))
    ] = 0,
    new_height: Annotated[
        int, Option("Resize to this height.", "PX", flags=("--new-height", "--nh"))
    ] = 0,
    fps: Annotated[Rate | None, Option("Frames a second.", "N", "every frame")] = None,
    source_fps: SourceFpsOption = None,
    frames: Annotated[bool, Option("Write img_ JPEGs beside the flow.")] = False,
    first_number: Annotated[
        int, Option("The first JPEG's number: denseflow's is 0, TSN's 1.", "0|1")
    ] = 0,
    overwrite: OverwriteOption = False,
    device: DeviceOption = "auto",
) -> "FlowFiles":
    """Compute TV-L1 flow alone: as a colour-wheel video, HDF5, or denseflow's JPEGs.

    Returns:
        Each video's output as `written`, and the failed and partial videos as `problems`.

    Raises:
        InputError: If an option is bad, or a single video's output is there already.
    """
    from pipeline.extraction.flow_files import write_flow
    from pipeline.extraction.flow_formats import FlowOptions, choose_format

    out = None if out is None else Path(out)
    options = validated(
        FlowOptions,
        format=choose_format(format, out),
        bound=bound,
        new_short=new_short,
        new_width=new_width,
        new_height=new_height,
        fps=fps,
        source_fps=source_fps,
        frames=frames,
        first_number=first_number,
    )
    return write_flow(Path(video), out, options, device, overwrite=overwrite)


@checks_types
def status(
    *,
    videos: Annotated[
        Videos | None,
        Option("Other videos, such as those that predict takes.", "DIR", "the workspace's"),
    ] = None,
    run: Annotated[
        PathLike | None,
        Option(
            "The run whose features count.",
            "RUN",
            "the workspace's features; for other videos, the latest run's",
            names_run=True,
        ),
    ] = None,
    predictions: Annotated[
        PathLike | None, Option("Count as done only the videos that are in this file.", "FILE")
    ] = None,
    source_fps: SourceFpsOption = None,
    workspace: WorkspaceOption = DEFAULT_WORKSPACE,
) -> "Status":
    """Show what is done, failed and pending, and the disk used.

    This is the state of the videos folder as it is now, new and changed files included.

    Returns:
        The videos in each state, the disk used and the runs. Its `as_json` is for monitoring.

    Raises:
        InputError: The workspace holds no features, or there is no such folder or run.
    """
    from pipeline.extraction.status import status_of
    from pipeline.storage.workspace import Workspace

    opened = Workspace(workspace)
    folder = opened.choices.videos_folder if videos is None else None
    rate = source_rate(source_fps)
    predicted = None if predictions is None else _predicted(Path(predictions), opened, folder, rate)
    return status_of(opened, videos, run, rate, predicted)


def _predicted(
    path: Path, workspace: "Workspace", default_folder: Path | None, source_fps: Fraction | None
) -> "Predicted":
    """List the videos in a file of predictions. Before its first night, there is no file.

    Raises:
        InputError: The file has no record, or is about videos outside the folder that would be
            counted by default, all of which would then be pending for ever.
    """
    from pipeline.evaluation.predictions_file import PredictionsFile
    from pipeline.storage.records import Problem

    file = PredictionsFile.read(path, workspace)
    if file.content and not file.record:
        raise InputError(f"{path} has no record of its videos; give a file that `predict` wrote")
    paths = [Path(video.path) for video in file.recorded_videos.values() if video.path]
    if paths and default_folder and default_folder.is_dir():
        folders = {parent.resolve() for parent in {up for each in paths for up in each.parents}}
        if default_folder.resolve() not in folders:
            raise InputError(
                f"{path} is not about the workspace's videos; give --videos as to `predict`"
            )
    return {
        (name, video.sha256): (
            None if video.status == "complete" else Problem(state=video.status, reason=video.reason)
        )
        for name, video in file.recorded_videos.items()
        if not video.was_retimed(workspace.timings, source_fps)
    }


@checks_types
def clean(
    kinds: Annotated[
        Collection[str] | None,
        Option(
            "Any of flow, stale, previews, signatures, temporary and other.",
            default_help="all but other",
            is_positional=True,
            is_repeatable=True,
        ),
    ] = None,
    *,
    yes: Annotated[bool, Option("Remove it.", in_project="never")] = False,
    workspace: WorkspaceOption = DEFAULT_WORKSPACE,
) -> "Cleaning":
    """Show what flow, stale features and temporary files take; with --yes, remove them.

    Raises:
        InputError: The folder is no workspace, or there is no such kind.
    """
    from pipeline.extraction.cleaning import plan_cleaning
    from pipeline.storage.workspace import Workspace

    cleaning = plan_cleaning(Workspace(workspace), kinds)
    return cleaning.remove() if yes else cleaning
