"""Writes the reference of the commands, from the command line that their signatures declare."""

import inspect
import re
from typing import Any

import typer

import pipeline
from pipeline.cli.app import make_app
from tools.manual.markdown import code, literal_values, table


def command_line() -> Any:
    """Give the `pipeline` command as Typer builds it, with its `params` and its `commands`."""
    return typer.main.get_command(make_app())


def function_name(command: str) -> str:
    """Name a command's Python function. `import` is a keyword, so its function is `import_`."""
    return command if command in dir(pipeline) else f"{command}_"


def command_reference() -> str:
    """Write a table of the commands, and a section for each with all its options."""
    program = command_line()
    shared_flags = {parameter.opts[0] for parameter in program.params}
    summaries = [
        (f"[{code(name)}](#{name})", command.help) for name, command in program.commands.items()
    ]
    return "\n\n".join(
        [
            table(["Command", "What it does"], summaries),
            "These options hold for every command:",
            _options_table(program, shared_flags=set()),
            *(_section(name, command, shared_flags) for name, command in program.commands.items()),
        ]
    )


def _section(name: str, command: Any, shared_flags: set[str]) -> str:
    function = function_name(name)
    arguments = [
        _usage(command, parameter) for parameter in command.params if _is_argument(parameter)
    ]
    return "\n\n".join(
        [
            f"## {name}",
            "    " + " ".join(["pipeline", name, *arguments, "[OPTIONS]"]),
            _description(command, getattr(pipeline, function)),
            _options_table(command, shared_flags),
            f"In Python it is [`pipeline.{function}`](python.md#pipeline.{function}).",
        ]
    )


def _description(command: Any, function: object) -> str:
    """Give the prose of a function's docstring, with its arguments named as they are typed."""
    docstring = inspect.getdoc(function) or ""
    prose = re.split(r"^(?:Args|Returns|Raises):", docstring, flags=re.MULTILINE)[0].strip()
    for parameter in command.params:
        typed = parameter.name.upper() if _is_argument(parameter) else parameter.opts[0]
        prose = prose.replace(code(parameter.name), code(typed))
    return prose


def _options_table(command: Any, shared_flags: set[str]) -> str:
    rows = [
        (code(_usage(command, parameter)), parameter.help or "", _default(parameter))
        for parameter in command.params
        if not parameter.hidden and parameter.opts[0] not in shared_flags
    ]
    return table(["Option", "Meaning", "Default"], rows)


def _is_argument(parameter: Any) -> bool:
    return bool(parameter.param_type_name == "argument")


def _usage(command: Any, parameter: Any) -> str:
    """Write an option or an argument as it is typed, such as `--videos DIR` or `[RUN]`."""
    annotation = getattr(command.callback, "__annotations__", {}).get(parameter.name)
    choices = "|".join(literal_values(annotation))
    value = parameter.metavar or choices or parameter.name.upper()
    if _is_argument(parameter):
        return value if parameter.required or value.startswith("[") else f"[{value}]"
    flags = ", ".join([*parameter.opts, *parameter.secondary_opts])
    return flags if parameter.is_flag else f"{flags} {value}"


def _default(parameter: Any) -> str:
    if parameter.required:
        return "required"
    if isinstance(parameter.show_default, str):
        return parameter.show_default
    is_unset = parameter.default is None or parameter.default is False or parameter.default == ()
    return "" if is_unset else code(parameter.default)
