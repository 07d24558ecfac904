"""The commands, each made from its function."""

import inspect
import logging
from collections import Counter
from collections.abc import Callable, Collection
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperOption

import pipeline
from pipeline.cli.parameters import OPPOSITE_PREFIX, as_typer_parameter, opposite_flag, parse_values
from pipeline.cli.printers import PRINTERS
from pipeline.cli.project import FILE_NAME, ProjectFile
from pipeline.cli.terminal import showing_log_and_progress
from pipeline.cli.verbosity import FailedVideos, quietly, verbosely, without_stray_output
from pipeline.commands.options import Option, option_of
from pipeline.core.errors import InputError

logger = logging.getLogger(__name__)


def _common_options(
    project: Annotated[
        Path | None,
        Option("The project's options, or their folder.", "FILE", FILE_NAME, in_project="never"),
    ] = None,
    no_project: Annotated[bool, Option(f"Read no {FILE_NAME}.", in_project="never")] = False,
    quiet: Annotated[
        bool,
        Option(
            "Print only failures, and results that go to no file.",
            flags=("--quiet", "-q"),
            in_project="never",
        ),
    ] = False,
    verbose: Annotated[
        bool,
        Option(
            "Print details, such as versions and times.",
            flags=("--verbose", "-v"),
            in_project="never",
        ),
    ] = False,
) -> None:
    """Declare the options that may stand before or after any command's name."""


_WITHOUT_PROJECT = ("demo",)  # It makes a project of its own.
_COMMON = inspect.signature(_common_options).parameters


class _Command(TyperCommand):
    """A command that drops no option."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Refuse a second value for an option that takes one, which would replace the first."""
        values, _, given = self.make_parser(ctx).parse_args(args=list(args))
        for option, count in Counter(given).items():
            takes_one = isinstance(option, TyperOption) and not (option.multiple or option.is_flag)
            if takes_one and count > 1 and not ctx.resilient_parsing:
                name = max(option.opts, key=len)
                raise InputError(f"{name} is given {count} times, but takes one value; keep one")
        if not values.get("help"):
            # The project file may give what is required, so that is checked after reading it.
            ctx.default_map = {
                option.name: [""] if option.multiple or option.nargs != 1 else ""
                for option in self.params
                if option.required
            }
        return super().parse_args(ctx, args)


def _declare(function: Callable[..., None], parameters: Collection[inspect.Parameter]) -> None:
    """Give a function the signature from which Typer makes these parameters' options."""
    context = inspect.Parameter("context", inspect.Parameter.KEYWORD_ONLY, annotation=typer.Context)
    declared = [context, *map(as_typer_parameter, parameters)]
    declared += filter(None, map(opposite_flag, parameters))
    function.__signature__ = inspect.Signature(declared)  # type: ignore[attr-defined]
    function.__annotations__ = {parameter.name: parameter.annotation for parameter in declared}


def _parameters(name: str) -> dict[str, inspect.Parameter]:
    """Return a command's parameters: its function's, its printer's and those of every command."""
    parameters = dict(inspect.signature(getattr(pipeline, name)).parameters)
    _, *of_printer = inspect.signature(PRINTERS[name]).parameters.values()
    for parameter in of_printer:
        if parameter.name not in _COMMON:
            parameters.setdefault(parameter.name, parameter)
    return parameters | _COMMON


def _given(context: Any, values: dict[str, Any]) -> dict[str, Any]:
    """Return the options that stand on the command line, even with their default values."""
    given = {}
    for name, value in values.items():
        if context.get_parameter_source(name).name != "COMMANDLINE":
            continue
        option = name.removeprefix(OPPOSITE_PREFIX)
        if option in given:
            raise InputError(f"{option.replace('_', '-')} is switched both on and off; keep one")
        given[option] = value if option == name else False
    return given


def _with_project(context: Any, values: dict[str, Any]) -> dict[str, Any]:
    """Fill in what the command line leaves open from the project file, if there is one."""
    given = _given(context, values)
    if not (values["no_project"] or context.command.name in _WITHOUT_PROJECT):
        commands = {
            name.rstrip("_"): _parameters(name) for name in PRINTERS if name not in _WITHOUT_PROJECT
        }
        if project := ProjectFile.find(values["project"], commands):
            given = project.options_for(context.command.name, given)
    for option in context.command.params:
        if option.required and option.name not in given:
            context.fail(f"Missing {option.param_type_name} {option.opts[0]!r}.")
    return values | given


def _run_command(name: str, context: Any, values: dict[str, Any]) -> None:
    """Call `pipeline.<name>`, print its result and set the exit status."""
    values |= {key: values[key] or context.parent.params[key] for key in _COMMON}
    quiet, verbose = values["quiet"], values["verbose"]
    if quiet and verbose:
        raise InputError("give --quiet or --verbose, and not both")
    if values["project"] and values["no_project"]:
        raise InputError("give --project or --no-project, and not both")
    function, print_result = getattr(pipeline, name), PRINTERS[name]
    with quietly() if quiet else verbosely() if verbose else showing_log_and_progress():
        values = _with_project(context, parse_values(values))
        parameters = inspect.signature(function).parameters
        arguments = {key: value for key, value in values.items() if key in parameters}
        options = [f"{key}={value}" for key, value in arguments.items() if value is not None]
        logger.debug(f"{context.command.name} in {Path().absolute()}: {', '.join(options)}")
        with without_stray_output() if quiet else nullcontext():
            result = function(**arguments)
        _, *printer_options = inspect.signature(print_result).parameters
        print_result(result, *(values[key] for key in printer_options))
        # `status` only tells of failed and partial videos. Other commands have met them.
        if name != "status" and getattr(result, "problems", None):
            raise FailedVideos(result.problems)


def _add_command(app: typer.Typer, name: str) -> None:
    def command(context: Any, **values: Any) -> None:
        _run_command(name, context, values)

    parameters = _parameters(name).values()
    _declare(command, [parameter for parameter in parameters if not option_of(parameter).table_of])
    summary = getattr(pipeline, name).__doc__.partition("\n")[0]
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
    for name in PRINTERS:
        _add_command(app, name)
    return app
