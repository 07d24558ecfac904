"""The commands, each made from its function, and what each prints on standard output."""

import inspect
import json
import sys
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand, TyperOption

import pipeline
from pipeline.cli.parameters import as_typer_parameter, parse_values
from pipeline.core.errors import InputError
from pipeline.core.wording import printable

if TYPE_CHECKING:
    from pipeline.evaluation.scores import Scores
    from pipeline.reviewing.server import Review

# Prints a function's result. Its further parameters are options: the function's, or its own.
Printer = Callable[..., None]


def _print_text(result: object) -> None:
    """Print text for people, in which no name can drive the terminal."""
    print("\n".join(map(printable, str(result).split("\n"))))


def _print_path(path: Path) -> None:
    print(printable(str(path)))


def _print_nothing(_result: object) -> None:
    pass


def _print_estimate(extraction: Any, dry_run: bool) -> None:
    if dry_run:
        _print_text(extraction.estimate)


def _print_label_check(result: Any) -> None:
    if isinstance(result, Path):  # of a template
        _print_path(result)
        return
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
    per_class: Annotated[
        bool, typer.Option("--per-class", help="Print each class's AP, and every class's events.")
    ] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    _print_text(json.dumps(scores.as_json()) if as_json else scores.table(per_class))


def _print_address_and_serve(review: "Review") -> None:
    with review:
        print(review.address, flush=True)
        review.wait()


def _print_flow_paths(flow_files: Any) -> None:
    for path in flow_files.written.values():
        _print_path(path)


# By the name of each command's function, in the order of --help.
_PRINTERS: dict[str, Printer] = {
    "extract": _print_estimate,
    "import_": _print_nothing,
    "find": _print_predictions,
    "review": _print_address_and_serve,
    "labels": _print_label_check,
    "run": _print_text,
    "predict": _print_predictions,
    "evaluate": _print_scores,
    "report": _print_path,
    "export": lambda export: _print_path(export.path),
    "status": _print_text,
    "clean": _print_text,
    "flow": _print_flow_paths,
    "demo": _print_text,
}


class _Command(TyperCommand):
    """A command that drops no option."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Refuse a second value for an option that takes one, which would replace the first."""
        _, _, given = self.make_parser(ctx).parse_args(args=list(args))
        for option, count in Counter(given).items():
            takes_one = isinstance(option, TyperOption) and not (option.multiple or option.is_flag)
            if takes_one and count > 1 and not ctx.resilient_parsing:
                name = max(option.opts, key=len)
                raise InputError(f"{name} is given {count} times, but takes one value; keep one")
        return super().parse_args(ctx, args)


def _add_command(app: typer.Typer, name: str, print_result: Printer) -> None:
    """Add the command that calls `pipeline.<name>`, prints its result and sets the exit status."""
    function = getattr(pipeline, name)
    parameters = inspect.signature(function).parameters
    _, *printer_parameters = inspect.signature(print_result).parameters.values()

    def command(**values: Any) -> None:
        arguments = parse_values({key: values[key] for key in parameters})
        result = getattr(pipeline, name)(**arguments)
        print_result(result, *(values[parameter.name] for parameter in printer_parameters))
        # `status` only tells of failed and partial videos. Other commands have met them.
        if name != "status" and getattr(result, "problems", None):
            raise typer.Exit(1)

    options = [as_typer_parameter(parameter) for parameter in parameters.values()]
    options += [
        parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY)
        for parameter in printer_parameters
        if parameter.name not in parameters
    ]
    command.__signature__ = inspect.Signature(options)  # type: ignore[attr-defined]
    command.__annotations__ = {option.name: option.annotation for option in options}
    summary = function.__doc__.partition("\n")[0]
    app.command(name.rstrip("_"), cls=_Command, help=summary)(command)


def make_app() -> typer.Typer:
    """Make the `pipeline` command. Nothing heavy is imported until one of its commands runs."""
    app = typer.Typer(
        help="From a folder of long raw videos to timed events.",
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    for name, print_result in _PRINTERS.items():
        _add_command(app, name, print_result)
    return app
