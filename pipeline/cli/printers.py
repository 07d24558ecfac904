"""The list of the commands, and what each prints on standard output.

With `--quiet`, a command prints only the result that it is called for, such as scores. It does not
print a summary of its work, or the path of a file that it has written.
"""

import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from pipeline.commands.options import Option
from pipeline.core.errors import InputError
from pipeline.core.wording import printable

if TYPE_CHECKING:
    from pipeline.evaluation.scores import Scores
    from pipeline.reviewing.server import Review

# Prints a function's result. Its further parameters are options: the function's, those of every
# command, or its own.
Printer = Callable[..., None]

JsonOption = Annotated[bool, Option("Print JSON.", flags=("--json",))]


def _print_text(result: object) -> None:
    """Print text for people, in which no name can drive the terminal."""
    print("\n".join(map(printable, str(result).split("\n"))))


def _print_summary(result: object, quiet: bool) -> None:
    if not quiet:
        _print_text(result)


def _print_text_or_json(result: Any, as_json: JsonOption = False) -> None:
    if as_json:
        print(json.dumps(result.as_json()))  # in ASCII, with any other character escaped
    else:
        _print_text(result)


def _print_path(path: Path, quiet: bool) -> None:
    if not quiet:
        print(printable(str(path)))


def _print_nothing(_result: object) -> None:
    pass


def _print_estimate(extraction: Any, dry_run: bool) -> None:
    if dry_run:
        _print_text(extraction.estimate)


def _print_label_check(result: Any, out: Path | None, quiet: bool) -> None:
    if isinstance(result, Path):  # of a template
        _print_path(result, quiet)
        return
    if result.faults or out is None or not quiet:
        _print_text(result)
    if result.faults:
        raise InputError("some names match no video; correct them, or remove their rows")


def _print_predictions(predictions: object, out: Path | None) -> None:
    """Print the short list as CSV, in which names stay exact unless it goes to a terminal."""
    if out is None and sys.stdout.isatty():
        _print_text(predictions)
    elif out is None:
        print(predictions)


def _print_scores(
    scores: "Scores",
    per_class: Annotated[bool, Option("Print each class's AP, and every class's events.")] = False,
    as_json: JsonOption = False,
) -> None:
    _print_text_or_json(scores if as_json else scores.table(per_class), as_json)


def _print_address_and_serve(review: "Review") -> None:
    with review:
        print(review.address, flush=True)
        review.wait()


def _print_flow_paths(flow_files: Any, quiet: bool) -> None:
    for path in flow_files.written.values():
        _print_path(path, quiet)


def _print_cleaning(cleaning: object, yes: bool, quiet: bool) -> None:
    _print_summary(cleaning, quiet and yes)


# By the name of each command's function, in the order of --help.
PRINTERS: dict[str, Printer] = {
    "extract": _print_estimate,
    "import_": _print_nothing,
    "find": _print_predictions,
    "review": _print_address_and_serve,
    "labels": _print_label_check,
    "run": _print_summary,
    "predict": _print_predictions,
    "evaluate": _print_scores,
    "compare": _print_text_or_json,
    "report": _print_path,
    "export": lambda export, quiet: _print_path(export.path, quiet),
    "status": _print_text_or_json,
    "clean": _print_cleaning,
    "flow": _print_flow_paths,
    "demo": _print_summary,
}
