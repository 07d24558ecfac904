"""The command that applies a run to videos."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from pipeline.commands.options import (
    DEFAULT_WORKSPACE,
    ClassesFromOption,
    DeviceOption,
    Option,
    PathLike,
    PredictionsOutOption,
    RayOption,
    ShardOption,
    SourceFpsOption,
    VideosOption,
    WeightsOption,
    WorkersOption,
    WorkspaceOption,
)
from pipeline.core.arguments import checks_types
from pipeline.core.errors import InputError

if TYPE_CHECKING:
    from pipeline.evaluation.predictions import Predictions


@checks_types
def predict(
    run: Annotated[
        PathLike | None,
        Option("A run; by default the latest.", is_positional=True, names_run=True),
    ] = None,
    videos: VideosOption = None,
    *,
    features: Annotated[
        str | None, Option("For a run on imported features.", "SET", "the run's")
    ] = None,
    out: PredictionsOutOption = None,
    new_only: Annotated[
        bool, Option("Add to --out the videos that are new or changed, and keep its other rows.")
    ] = False,
    classes_from: ClassesFromOption = None,
    source_fps: SourceFpsOption = None,
    weights: WeightsOption = None,
    device: DeviceOption = "auto",
    shard: ShardOption = None,
    workers: WorkersOption = None,
    ray: RayOption = None,
    workspace: WorkspaceOption = DEFAULT_WORKSPACE,
) -> "Predictions":
    """Find timed segments in videos. Needs no labels.

    The features of `videos` are extracted with the run's recipe. Without `videos`, the workspace's
    features must have that recipe. A record of the videos and classes is written beside `out`, and
    earlier predictions there that were edited are kept under another name.

    With `new_only`, `out` gains the videos that are new or changed, and keeps those that have left
    the folder. A video that is still being written is left for next time. A `shard` adds to `out`
    in the same way, so all the shards may name one file.

    Returns:
        Each video's short list and ranked segments, and the videos that failed. When adding to
        `out`, these are only the videos that were added.

    Raises:
        InputError: There is no such run, its features cannot be had, or `out` holds something
            other than predictions.
    """
    from pipeline.evaluation.predictions import check_destination
    from pipeline.extraction.batch import ExecutionOptions
    from pipeline.extraction.features import FeatureOptions
    from pipeline.storage.workspace import Workspace
    from pipeline.training.new_videos import add_new_videos
    from pipeline.training.prediction import Predictor
    from pipeline.videos.folder import Selection, given_videos

    if new_only and out is None:
        raise InputError("--new-only adds to a file; name it, as in --out found.csv")
    selection = Selection.parse(shard, None)
    execution = ExecutionOptions(device, workers=workers, ray=ray, shards=selection.shards)
    opened = Workspace(workspace)
    videos = given_videos(videos, opened)
    check_destination(out)
    options = FeatureOptions(
        features=features, weights=weights, source_fps=source_fps, device=device
    )
    predictor = Predictor.find(opened, run, options, classes_from, execution, selection)
    if out is not None and (new_only or shard is not None):
        return add_new_videos(predictor, videos, Path(out))
    predictions = predictor.predict(videos)
    predictions.save(out, opened)
    return predictions
