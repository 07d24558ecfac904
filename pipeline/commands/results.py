"""The commands that score, show and hand on results."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, Union

from pipeline.annotations import Records
from pipeline.commands.options import (
    DEFAULT_WORKSPACE,
    ColumnsOption,
    DeviceOption,
    EncodingOption,
    IouOption,
    LabelFpsOption,
    NoDecisionsOption,
    Option,
    OverwriteOption,
    PathLike,
    ProtocolOption,
    Rate,
    SourceFpsOption,
    ToleranceOption,
    VideosOption,
    WeightsOption,
    WorkspaceOption,
    option_like,
    source_rate,
)
from pipeline.core.arguments import checks_types
from pipeline.core.errors import look_up
from pipeline.outputs.export import FORMATS, Export
from pipeline.videos import Videos

if TYPE_CHECKING:
    from pipeline.evaluation.predictions import Predictions
    from pipeline.evaluation.scores import Scores


@checks_types
def evaluate(
    truth: Annotated[
        PathLike | Records, Option("Labels, in any layout.", "FILE", in_project="shared")
    ],
    results: Annotated[
        Union[PathLike, Records, "Predictions"],
        Option("A results.json or predictions.csv.", "FILE"),
    ],
    *,
    split: Annotated[
        str | None, Option("train, val, test or all.", "NAME", "test, if there is one")
    ] = None,
    metric: Annotated[
        Literal["detection", "proposals", "boundaries"] | None,
        Option("What to score.", default_help="detection, or what the truth holds"),
    ] = None,
    protocol: ProtocolOption = None,
    iou: IouOption = None,
    rows_per_second: Annotated[
        Rate | None, Option("For protocols that round to rows.", "R", "25/16")
    ] = None,
    tolerance: ToleranceOption = None,
    fps: LabelFpsOption = None,
    columns: ColumnsOption = None,
    encoding: EncodingOption = None,
    ambiguous: Annotated[
        PathLike | None, Option("Ambiguous_test.txt, if the truth lacks it.", "FILE")
    ] = None,
    exclude: Annotated[PathLike | None, Option("Videos to leave out, one a line.", "FILE")] = None,
) -> "Scores":
    """Score results against the truth.

    The test split is scored, if the truth has one. Time that nobody watched is not scored. By
    default the metric is boundaries if either file holds those, and otherwise detection.

    Returns:
        Every score that the labels allow, in percent.

    Raises:
        InputError: A file cannot be read, or the files and options do not fit each other.
    """
    from pipeline.annotations.options import ReadOptions
    from pipeline.annotations.records import TableFiles
    from pipeline.evaluation.scoring_files import Evaluation, results_file

    options = ReadOptions.of(fps, columns, encoding)
    with TableFiles() as files:
        evaluation = Evaluation(
            files.path("truth", truth),
            results_file(files, results),
            options,
            split=split,
            ambiguous_path=None if ambiguous is None else Path(ambiguous),
            exclude_path=None if exclude is None else Path(exclude),
        )
        task = evaluation.task(metric)
        rules = task.choose_rules(
            protocol or evaluation.default_protocol,
            iou=iou,
            tolerance=tolerance,
            fps=options.fps,
            rows_per_second=rows_per_second,
        )
        return evaluation.score(task, rules)


@checks_types
def report(
    run: Annotated[
        PathLike | None,
        Option(
            "A run, or a file from find or predict; by default the latest run.",
            "[RUN|FILE]",
            is_positional=True,
            names_run=True,
        ),
    ] = None,
    *,
    videos: Annotated[
        Videos | None,
        Option(
            "Videos for a run to predict, or where those of a file or imported set are.",
            "DIR",
            "the run's",
            in_project="shared at first",
        ),
    ] = None,
    features: Annotated[
        str | None, Option("Show what it finds in this imported set.", "SET")
    ] = None,
    truth: Annotated[
        PathLike | Records | None, Option("True times to show beside the results.", "FILE")
    ] = None,
    fps: LabelFpsOption = None,
    columns: ColumnsOption = None,
    encoding: EncodingOption = None,
    out: Annotated[
        PathLike | None, Option("The page.", "FILE", "in the run, or beside the file")
    ] = None,
    source_fps: SourceFpsOption = None,
    weights: WeightsOption = None,
    device: DeviceOption = "auto",
    workspace: WorkspaceOption = DEFAULT_WORKSPACE,
) -> Path:
    """Make a page on which to watch, check and correct a run's or a file's results.

    Returns:
        The page's path.

    Raises:
        InputError: If there is no such finished run or file of predictions, or `out` holds
            something other than a report.
    """
    from pipeline.annotations.options import ReadOptions
    from pipeline.annotations.records import TableFiles
    from pipeline.extraction.features import FeatureOptions
    from pipeline.outputs.report.making import make_report
    from pipeline.outputs.sources import find_source
    from pipeline.storage.workspace import Workspace
    from pipeline.videos.folder import given_videos

    opened = Workspace(workspace)
    with TableFiles() as files:
        return make_report(
            opened,
            find_source(run, opened, takes_folders=False),
            videos=given_videos(videos, opened),
            feature_options=FeatureOptions(
                features=features, weights=weights, source_fps=source_fps, device=device
            ),
            truth=files.path("truth", truth),
            read_options=ReadOptions.of(fps, columns, encoding),
            out=Path(out) if out else None,
        )


def _format_names() -> list[str]:
    return list(FORMATS)


@checks_types
def export(
    format: Annotated[  # noqa: A002
        str, Option("What to write", is_positional=True, choices=_format_names)
    ],
    source: Annotated[
        PathLike | Records | None,
        Option(
            "A run, predictions or labels; by default the latest run.",
            is_positional=True,
            names_run=True,
        ),
    ] = None,
    *,
    out: Annotated[
        PathLike | None, Option("A file or folder.", "PATH", "by the format", goes_with="format")
    ] = None,
    videos: Annotated[
        Videos | None, option_like(VideosOption, in_project="shared at first")
    ] = None,
    features: Annotated[
        str | None, Option("For actionformer and opentad.", "SET", "the workspace's")
    ] = None,
    fps: LabelFpsOption = None,
    columns: ColumnsOption = None,
    encoding: EncodingOption = None,
    min_score: Annotated[
        float | None, Option("Leave out the segments that score less.", "S")
    ] = None,
    by: Annotated[
        Literal["video", "group"],
        Option("What a summary has rows for.", goes_with="format=summary"),
    ] = "video",
    bin: Annotated[  # noqa: A002
        str | float | None,
        Option(
            "Divide a summary's time, as in 90, 30s, 10m or 1.5h.",
            "DURATION",
            "whole videos",
            goes_with="format=summary",
        ),
    ] = None,
    labels: Annotated[
        PathLike | Records | None,
        Option(
            "Gives a summary its groups.",
            "FILE",
            "the source's, or labels.csv by the videos",
            goes_with="format=summary",
        ),
    ] = None,
    no_decisions: NoDecisionsOption = False,
    source_fps: SourceFpsOption = None,
    overwrite: OverwriteOption = False,
    workspace: WorkspaceOption = DEFAULT_WORKSPACE,
) -> Export:
    """Write results as tables, subtitles, clips or other tools' files; or write features.

    The decisions of reviews are taken into account.

    Returns:
        The file or folder that was written, and the videos that failed.

    Raises:
        InputError: If the source does not suit the format, or `out` may not be replaced.
    """
    from pipeline.annotations.options import ReadOptions
    from pipeline.annotations.records import TableFiles
    from pipeline.outputs.export.bins import parse_bin
    from pipeline.outputs.export.job import ExportJob
    from pipeline.storage.workspace import Workspace
    from pipeline.videos.folder import given_videos

    chosen = look_up(format, FORMATS, "format")
    with TableFiles() as files:
        job = ExportJob(
            format_name=format,
            source=source if isinstance(source, str) else files.path("source", source),
            out=Path(out or chosen.default_out),
            workspace=Workspace(workspace),
            videos_folder=given_videos(videos, Workspace(workspace)),
            features=features,
            read_options=ReadOptions.of(fps, columns, encoding),
            min_score=min_score,
            source_fps=source_rate(source_fps),
            overwrite=overwrite,
            by=by,
            bin_seconds=None if bin is None else parse_bin(bin),
            groups_file=files.path("labels", labels),
            no_decisions=no_decisions,
        )
        return chosen.write(job)
