"""The command that opens a page on which to decide, label and retrain."""

import inspect
from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, cast

from pipeline.annotations import Records
from pipeline.commands import learning
from pipeline.commands.options import (
    DEFAULT_WORKSPACE,
    ColumnsOption,
    DeviceOption,
    EncodingOption,
    FeaturesOption,
    LabelFpsOption,
    Option,
    PathLike,
    Rate,
    SourceFpsOption,
    WorkspaceOption,
    options_that_apply,
    source_rate,
)
from pipeline.core.arguments import checks_types
from pipeline.core.errors import look_up
from pipeline.videos import Videos

if TYPE_CHECKING:
    from pipeline.reviewing.server import Review
    from pipeline.training.outcome import Run

# With these, a run would not learn from the decisions.
_NOT_FOR_RETRAINING = ("no_decisions", "checkpoint")


@checks_types
def review(
    source: Annotated[
        PathLike | None,
        Option(
            "A run, or a file from find or predict; by default the latest run or search.",
            "[RUN|FILE]",
            is_positional=True,
            names_run=True,
        ),
    ] = None,
    *,
    videos: Annotated[
        Videos | None,
        Option(
            "The videos to show, or where a file's are.",
            "DIR",
            "the workspace's",
            in_project="shared at first",
        ),
    ] = None,
    labels: Annotated[
        PathLike | Records | None,
        Option(
            "What is known already.",
            "FILE",
            "the run's, or labels.csv by the videos",
            in_project="shared",
        ),
    ] = None,
    truth: Annotated[
        PathLike | Records | None,
        Option("Times to score the rounds against.", "FILE", "the run's", in_project="shared"),
    ] = None,
    features: FeaturesOption = None,
    source_fps: SourceFpsOption = None,
    settings: Annotated[
        Mapping[str, object] | None,
        Option("Change one setting of Retrain.", "KEY=VALUE", flags=("--set",), is_repeatable=True),
    ] = None,
    run_options: Annotated[
        Mapping[str, object] | None,
        Option("Further arguments of `run`, for Retrain.", in_project="never", table_of="run"),
    ] = None,
    port: Annotated[
        int | None, Option("Where to listen; 0 is any port.", "N", "8741, or a free one")
    ] = None,
    browser: Annotated[bool, Option("Open the page.", flags=("--browser/--no-browser",))] = True,
    fps: LabelFpsOption = None,
    columns: ColumnsOption = None,
    encoding: EncodingOption = None,
    device: DeviceOption = "auto",
    workspace: WorkspaceOption = DEFAULT_WORKSPACE,
) -> "Review":
    """Decide on candidates, mark events and retrain, in a browser.

    It starts a server that only this machine can reach. Each decision is saved in the workspace,
    where `run`, `labels` and `export` find it. The label file is never changed.

    Returns:
        The running server, which has an `address`. Stop it with `close`, or use it in a `with`
        block. Its `wait` serves until Ctrl-C, as the command does.

    Raises:
        InputError: There is nothing to show, the labels cannot be read, the port is taken, or the
            workspace is being reviewed already.
    """
    from pipeline.annotations.options import ReadOptions
    from pipeline.annotations.records import TableFiles
    from pipeline.reviewing.request import ReviewRequest, check_features, choose_shown
    from pipeline.reviewing.server import Review
    from pipeline.storage.workspace import Workspace
    from pipeline.videos.folder import given_videos

    run_options = dict(run_options or {})
    for name in run_options:
        look_up(name, inspect.signature(learning.run).parameters, "option of run")
    if source_fps is None:
        source_fps = cast("Rate | None", run_options.get("source_fps"))
    opened = Workspace(workspace)
    check_features(features, opened)
    with TableFiles(workspace) as files:
        request = ReviewRequest(
            source=choose_shown(source, opened),
            workspace=opened.path,
            videos=given_videos(videos, opened),
            features=features,
            source_fps=source_rate(source_fps),
            labels=files.path("labels", labels),
            truth=files.path("truth", truth),
            read_options=ReadOptions.of(fps, columns, encoding),
            device=device,
            settings=dict(settings or {}),
            train=partial(_retrain, run_options),
        )
        running = Review(request.with_inputs_of_run(partial(_run_name, run_options)), port)
        if browser:
            running.open_browser()
        return running


def _options_for(method: str, run_options: Mapping[str, Any]) -> dict[str, Any]:
    parameters = inspect.signature(learning.run).parameters
    return options_that_apply(parameters, run_options, {"method": method})


def _run_name(run_options: Mapping[str, Any], method: str) -> str:
    """Return the name of the run that `_retrain` makes, and so replaces."""
    return str(_options_for(method, run_options).get("name") or method)


def _retrain(run_options: Mapping[str, Any], method: str, **review_options: Any) -> "Run":
    """Train as `run` does with these options, but for those that the review sets itself."""
    options = _options_for(method, run_options)
    settings = {**options.get("settings", {}), **review_options["settings"]}
    options = {name: value for name, value in options.items() if name not in _NOT_FOR_RETRAINING}
    options |= review_options | {"method": method, "settings": settings}
    return learning.run(**options)
