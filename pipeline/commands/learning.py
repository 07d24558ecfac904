"""The commands that check labels and learn from them."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from pipeline.annotations import Records
from pipeline.commands.options import (
    DEFAULT_WORKSPACE,
    ClassesFromOption,
    ColumnsOption,
    CropOption,
    DeviceOption,
    EncodingOption,
    FeaturesOption,
    IouOption,
    LabelFpsOption,
    NoDecisionsOption,
    Option,
    PathLike,
    ProtocolOption,
    SourceFpsOption,
    ToleranceOption,
    VideosOption,
    WeightsOption,
    WorkspaceOption,
    option_like,
    source_rate,
)
from pipeline.core.arguments import checks_types

if TYPE_CHECKING:
    from pipeline.annotations.summary import LabelCheck
    from pipeline.training.outcome import Run


@checks_types
def labels(
    labels: Annotated[
        PathLike | Records | Sequence[PathLike | Records] | None,
        Option(
            "Several files are merged, and later ones win.",
            "FILE",
            "labels.csv by the videos",
            is_repeatable=True,
            in_project="shared",
        ),
    ] = None,
    *,
    videos: VideosOption = None,
    template: Annotated[
        Literal["tags", "points", "spans"] | None, Option("Write a file of this kind to fill in.")
    ] = None,
    out: Annotated[PathLike | None, Option("Write the labels as a clean CSV.", "FILE")] = None,
    clicks: Annotated[
        Literal["ts", "ts-in-gt"] | None, Option("Turn spans into simulated timestamps.")
    ] = None,
    seed: Annotated[int, Option("Seeds the simulated timestamps.", "N", in_project="shared")] = 0,
    no_decisions: NoDecisionsOption = False,
    fps: LabelFpsOption = None,
    columns: ColumnsOption = None,
    encoding: EncodingOption = None,
    source_fps: SourceFpsOption = None,
    workspace: WorkspaceOption = DEFAULT_WORKSPACE,
) -> "LabelCheck | Path":
    """Check labels against the videos and count them; convert or merge them; start a file.

    The decisions of reviews count too, and `out` holds them.

    Returns:
        The labels with their counts and faults or, with `template`, the path of the new file.
        `out` is written only if every labelled name fits a video.

    Raises:
        InputError: If a file cannot be read or merged, or `out` exists already.
    """
    from pipeline.annotations.gathering import check_labels
    from pipeline.annotations.options import ReadOptions
    from pipeline.annotations.records import TableFiles
    from pipeline.annotations.writing import annotations_csv, template_csv, write_new_csv
    from pipeline.evaluation.provenance_files import warn_of_candidates
    from pipeline.storage.workspace import Workspace
    from pipeline.videos.folder import choose_source, given_videos

    store, options = Workspace(workspace), ReadOptions.of(fps, columns, encoding)
    videos, rate = given_videos(videos, store), source_rate(source_fps)
    if template is not None:
        source = choose_source(store, videos, source_fps=rate)
        return write_new_csv(Path(out or source.labels), template_csv(template, source.names))
    with TableFiles() as files:
        paths = files.paths("labels", labels)
        check = check_labels(
            paths, videos, store, options, clicks, seed, no_decisions=no_decisions, source_fps=rate
        )
        for path in paths or [check.labels.path]:
            warn_of_candidates(path, store)
        if out is not None and not check.faults:
            write_new_csv(Path(out), annotations_csv(check.labels))
        return check


def _method_names() -> list[str]:
    from pipeline.training.methods import METHODS

    return list(METHODS)


@checks_types
def run(
    method: Annotated[
        str, Option("What to train", is_positional=True, choices=_method_names)
    ] = "auto",
    *,
    videos: VideosOption = None,
    labels: Annotated[
        PathLike | Records | None,
        Option("What to learn from.", "FILE", "labels.csv by the videos", in_project="shared"),
    ] = None,
    truth: Annotated[
        PathLike | Records | None,
        Option("Times to score against; never trained on.", "FILE", in_project="shared"),
    ] = None,
    no_decisions: NoDecisionsOption = False,
    features: FeaturesOption = None,
    crop: CropOption = None,
    source_fps: SourceFpsOption = None,
    name: Annotated[
        str | None, Option("The run's name.", "RUN", "its method", goes_with="method")
    ] = None,
    seed: Annotated[int, Option("Seeds the training.", "N", in_project="shared")] = 0,
    seeds: Annotated[int, Option("Train so many times, and give the mean and spread.", "N")] = 1,
    folds: Annotated[
        int | None, Option("Cross-validate by group, so that every labelled video is scored.", "N")
    ] = None,
    preset: Annotated[
        str | None, Option("A paper's settings, such as thumos14.", "NAME", goes_with="method")
    ] = None,
    settings: Annotated[
        Mapping[str, object] | None,
        Option(
            "Change one setting.",
            "KEY=VALUE",
            flags=("--set",),
            is_repeatable=True,
            goes_with="method",
        ),
    ] = None,
    config: Annotated[
        PathLike | None, Option("Settings, as TOML.", "FILE", goes_with="method")
    ] = None,
    checkpoint: Annotated[
        PathLike | None,
        Option("The authors' weights, in place of training.", "FILE", goes_with="method"),
    ] = None,
    hold_out: Annotated[
        float | None,
        Option(
            "The share to score, of labels without a split.", "SHARE", "as last time; at first 0.2"
        ),
    ] = None,
    protocol: ProtocolOption = None,
    iou: IouOption = None,
    tolerance: ToleranceOption = None,
    fps: LabelFpsOption = None,
    columns: ColumnsOption = None,
    encoding: EncodingOption = None,
    classes_from: Annotated[
        PathLike | None, option_like(ClassesFromOption, goes_with="method")
    ] = None,
    weights: WeightsOption = None,
    device: DeviceOption = "auto",
    workspace: WorkspaceOption = DEFAULT_WORKSPACE,
) -> "Run":
    """Learn from labels, then find and score segments in the videos not trained on.

    The method `auto` learns from any mix of tags, clicks, spans and rejections. The decisions
    of reviews count as labels; if they are all that there is, the label file of the run that this
    replaces is kept. Missing features are extracted first. An interrupted run resumes, and a
    finished one is only scored again. With `folds`, the training videos are predicted and scored
    too, each by a model that never saw its group.

    Returns:
        The run's folder, scores and thresholds, and the videos that failed.

    Raises:
        InputError: An option is not allowed, or the labels or features do not suit the method.
    """
    from pipeline.annotations.options import ReadOptions
    from pipeline.annotations.records import TableFiles
    from pipeline.extraction.features import FeatureOptions
    from pipeline.outputs.report.of_run import save_report
    from pipeline.storage.workspace import Workspace
    from pipeline.training.request import RunRequest
    from pipeline.training.settings import ModelChoice
    from pipeline.videos.folder import given_videos

    model = ModelChoice.from_options(method, preset, settings, config, checkpoint)
    read_options = ReadOptions.of(fps, columns, encoding)
    with TableFiles(workspace) as files:
        request = RunRequest(
            model=model,
            name=method if name is None else name,
            seed=seed,
            seeds=seeds,
            folds=folds,
            workspace=workspace,
            videos=given_videos(videos, Workspace(workspace)),
            feature_options=FeatureOptions(
                features=features, crop=crop, weights=weights, source_fps=source_fps, device=device
            ),
            labels=files.path("labels", labels),
            truth=files.path("truth", truth),
            read_options=read_options,
            hold_out=hold_out,
            rules=model.task.choose_rules(
                protocol or "listed",
                iou=iou,
                tolerance=tolerance,
                fps=read_options.fps,
                for_run=True,
            ),
            classes_from=classes_from,
            no_decisions=no_decisions,
        )
        return request.run(save_report)
