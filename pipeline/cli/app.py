"""The commands, each made from its function."""

import inspect
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import ExitStack, nullcontext
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperOption

import pipeline
from pipeline.cli.parameters import as_typer_parameter, parse_values
from pipeline.cli.printers import PRINTERS, Printer
from pipeline.cli.terminal import showing_log_and_progress
from pipeline.cli.verbosity import quietly, verbosely, without_stray_output
from pipeline.commands.options import Option
from pipeline.core.errors import InputError


def _common_options(
    quiet: Annotated[
        bool,
        Option("Print only failures, and results that go to no file.", flags=("--quiet", "-q")),
    ] = False,
    verbose: Annotated[
        bool, Option("Print details, such as versions and times.", flags=("--verbose", "-v"))
    ] = False,
) -> None:
    """Declare the options that may stand before or after any command's name."""


_COMMON = inspect.signature(_common_options).parameters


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


def _declare(function: Callable[..., None], parameters: Iterable[inspect.Parameter]) -> None:
    """Give a function the signature from which Typer makes these parameters' options."""
    context = inspect.Parameter("context", inspect.Parameter.KEYWORD_ONLY, annotation=typer.Context)
    declared = [context, *map(as_typer_parameter, parameters)]
    function.__signature__ = inspect.Signature(declared)  # type: ignore[attr-defined]
    function.__annotations__ = {parameter.name: parameter.annotation for parameter in declared}


def _add_command(app: typer.Typer, name: str, print_result: Printer) -> None:
    """Add the command that calls `pipeline.<name>`, prints its result and sets the exit status."""
    function = getattr(pipeline, name)
    parameters = inspect.signature(function).parameters
    _, *printer_parameters = inspect.signature(print_result).parameters.values()

    def command(context: Any, **values: Any) -> None:
        values |= {key: values[key] or context.parent.params[key] for key in _COMMON}
        if values["quiet"] and values["verbose"]:
            raise InputError("give --quiet or --verbose, and not both")
        arguments = parse_values({key: values[key] for key in parameters})
        with ExitStack() as stack:
            if values["quiet"]:
                stack.enter_context(quietly())
            elif values["verbose"]:
                stack.enter_context(verbosely(context.info_name, arguments))
            else:
                stack.enter_context(showing_log_and_progress())
            with without_stray_output() if values["quiet"] else nullcontext():
                result = getattr(pipeline, name)(**arguments)
            print_result(result, *(values[parameter.name] for parameter in printer_parameters))
            # `status` only tells of failed and partial videos. Other commands have met them.
            if name != "status" and getattr(result, "problems", None):
                raise typer.Exit(1)

    own = [p for p in printer_parameters if p.name not in parameters and p.name not in _COMMON]
    _declare(command, [*parameters.values(), *own, *_COMMON.values()])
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

    def before_command(**_values: Any) -> None:
        """Each command reads these options from its parent's context."""

    _declare(before_command, _COMMON.values())
    app.callback()(before_command)
    for name, print_result in PRINTERS.items():
        _add_command(app, name, print_result)
    return app
