"""The command that sets runs side by side."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

from pipeline.annotations import Records
from pipeline.commands.options import (
    DEFAULT_WORKSPACE,
    ColumnsOption,
    EncodingOption,
    IouOption,
    LabelFpsOption,
    NoDecisionsOption,
    Option,
    PathLike,
    ProtocolOption,
    ToleranceOption,
    WorkspaceOption,
)
from pipeline.core.arguments import checks_types

if TYPE_CHECKING:
    from pipeline.evaluation.comparison.outcome import Comparison


@checks_types
def compare(
    runs: Annotated[
        Sequence[PathLike],
        Option(
            "Two runs or more, by name or folder. The others are measured against the first.",
            "RUN RUN...",
            is_positional=True,
            is_repeatable=True,
            names_run=True,
        ),
    ],
    *,
    truth: Annotated[
        PathLike | Records | None, Option("The labels to score against.", "FILE", "the runs' own")
    ] = None,
    split: Annotated[
        str | None, Option("train, val, test or all.", "NAME", "what `run` scores")
    ] = None,
    protocol: ProtocolOption = None,
    iou: IouOption = None,
    tolerance: ToleranceOption = None,
    fps: LabelFpsOption = None,
    columns: ColumnsOption = None,
    encoding: EncodingOption = None,
    no_decisions: NoDecisionsOption = False,
    workspace: WorkspaceOption = DEFAULT_WORKSPACE,
) -> "Comparison":
    """Set runs side by side on the same videos.

    Every run is scored afresh against one truth, on the videos that all have predicted and none
    has learnt from. No model is loaded. `fps`, `columns` and `encoding` say how to read `truth`.

    Returns:
        The settings that differ, the scores, and a paired 95% interval for each difference from
        the first run.

    Raises:
        InputError: A run is missing, or the runs share no task, no truth or no unseen video.
    """
    from pipeline.annotations.options import ReadOptions
    from pipeline.annotations.readers.gebd import PICKLE_SUFFIXES
    from pipeline.annotations.reading import read_for_run
    from pipeline.annotations.records import TableFiles
    from pipeline.evaluation.comparison.common_ground import common_task, common_truth
    from pipeline.evaluation.comparison.comparing import compare_runs, read_runs
    from pipeline.storage.workspace import Workspace

    options = ReadOptions.of(fps, columns, encoding)
    stored = read_runs(runs, Workspace(workspace))
    task = common_task(stored)
    if truth is None:
        labels = common_truth(stored, task, no_decisions=no_decisions)
    else:
        with TableFiles() as files:
            labels = read_for_run(files.path("truth", truth), options)
    rules = task.choose_rules(
        protocol or ("gebd" if labels.path.suffix.lower() in PICKLE_SUFFIXES else "listed"),
        iou=iou,
        tolerance=tolerance,
        fps=options.fps or stored[0].read_options.fps,
        rows_per_second=stored[0].card.recipes[0].grid.rows_per_second,
        for_run=True,
    )
    return compare_runs(stored, task, labels, rules, split)
