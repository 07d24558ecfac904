"""Takes over the label file of an earlier run, so that training again does not forget it."""

import logging
from pathlib import Path

from pipeline.annotations.options import ReadOptions
from pipeline.core.errors import InputError
from pipeline.storage.runs import RunFolder, RunInputs

logger = logging.getLogger(__name__)


def labels_of_run(
    run: RunFolder, options: ReadOptions, *, alternative: str = "", quietly: bool = False
) -> tuple[Path | None, ReadOptions]:
    """Return the `--labels` that a run was given, if any, and how to read them, and say so.

    Args:
        run: The earlier run.
        options: The present command's read options. If it has any, they replace the run's.
        alternative: A clause that ends the messages, and says how to do without that file.
        quietly: Whether it goes without saying that the file is kept.

    Raises:
        InputError: The file is gone.
    """
    if not run.inputs.exists():
        logger.warning(
            f"{run.name} has no record of its label file; if that was not the one by "
            "the videos, give it with --labels, or it will not be learnt from"
        )
    inputs = RunInputs.load(run.inputs)
    labels, _ = inputs.files(run.path)
    _check_still_there(labels, run, "--labels", alternative)
    if labels and not quietly:
        logger.info(f"Keeping the labels of the run {run.name}, {labels}{alternative}")
    if options == ReadOptions():
        options = ReadOptions.of(inputs.fps, inputs.columns, inputs.encoding)
    return labels, options


def truth_of_run(run: RunFolder) -> Path | None:
    """Return the `--truth` that a run was given, if any, or raise an InputError if it is gone."""
    _, truth = RunInputs.load(run.inputs).files(run.path)
    _check_still_there(truth, run, "--truth")
    return truth


def _check_still_there(
    path: Path | None, run: RunFolder, option: str, alternative: str = ""
) -> None:
    if path and not path.exists():
        raise InputError(
            f"the run {run.name} was given {option} {path}, which is gone; "
            f"give {option} anew{alternative}"
        )
