"""The command that applies a run to videos."""

from typing import TYPE_CHECKING, Annotated

from pipeline.commands.options import (
    DEFAULT_WORKSPACE,
    ClassesFromOption,
    DeviceOption,
    Option,
    PathLike,
    PredictionsOutOption,
    SourceFpsOption,
    VideosOption,
    WeightsOption,
    WorkspaceOption,
)

if TYPE_CHECKING:
    from pipeline.evaluation.predictions import Predictions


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
    classes_from: ClassesFromOption = None,
    source_fps: SourceFpsOption = None,
    weights: WeightsOption = None,
    device: DeviceOption = "auto",
    workspace: WorkspaceOption = DEFAULT_WORKSPACE,
) -> "Predictions":
    """Find timed segments in videos. Needs no labels.

    The features of `videos` are extracted with the run's recipe. Without `videos`, the workspace's
    features must have that recipe. A record of the videos and classes is written beside `out`, and
    earlier predictions there that were edited are kept under another name.

    Returns:
        Each video's short list and ranked segments, and the videos that failed.

    Raises:
        InputError: There is no such run, its features cannot be had, or `out` holds something
            other than predictions.
    """
    from pipeline.evaluation.predictions import check_destination
    from pipeline.extraction.features import FeatureOptions
    from pipeline.storage.workspace import Workspace
    from pipeline.training.prediction import predict_videos

    opened = Workspace(workspace)
    check_destination(out)
    options = FeatureOptions(
        features=features, weights=weights, source_fps=source_fps, device=device
    )
    predictions = predict_videos(opened, run, videos, options, classes_from)
    predictions.save(out, opened)
    return predictions
