"""Makes the command line's options and arguments from the parameters of a command's function."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

import typer

from pipeline.commands.options import DEFAULT_WORKSPACE, Option
from pipeline.core.errors import InputError

OPPOSITE_PREFIX = "opposite_of_"


def as_typer_parameter(parameter: inspect.Parameter) -> inspect.Parameter:
    """Translate a parameter whose type is `Annotated[..., Option(...)]` into Typer's terms."""
    python_type, option = get_args(parameter.annotation)
    text_type = _command_line_type(python_type, option)
    shared: dict[str, Any] = {
        "help": _help(option),
        "metavar": "" if python_type is bool else option.metavar,  # A flag takes no value.
        "show_default": option.default_help or True,
        "autocompletion": _run_names if option.names_run else option.choices,
    }
    if option.is_positional:
        declaration = typer.Argument(**shared)
    else:
        flags = option.flags
        if python_type is bool and not flags:  # named, so that it gets no --no-... twin
            flags = ("--" + parameter.name.replace("_", "-"),)
        declaration = typer.Option(*flags, **shared)
    return parameter.replace(
        kind=inspect.Parameter.KEYWORD_ONLY, annotation=Annotated[text_type, declaration]
    )


def opposite_flag(parameter: inspect.Parameter) -> inspect.Parameter | None:
    """Make the flag that switches off what `pipeline.toml` may switch on, in Typer's terms.

    It is hidden, since a column for such flags would leave the help's text no room.
    """
    python_type, option = get_args(parameter.annotation)
    name = (option.flags or (parameter.name,))[0].removeprefix("--").replace("_", "-")
    if python_type is not bool or option.in_project == "never" or "/" in name:
        return None
    flag = "--" + (name.removeprefix("no-") if name.startswith("no-") else f"no-{name}")
    return inspect.Parameter(
        OPPOSITE_PREFIX + parameter.name,
        inspect.Parameter.KEYWORD_ONLY,
        default=False,
        annotation=Annotated[bool, typer.Option(flag, hidden=True)],
    )


def parse_values(values: dict[str, Any]) -> dict[str, Any]:
    """Turn the text of the options that hold pairs or lists into what the functions take.

    Raises:
        InputError: If such an option is not written in its form.
    """
    return {
        name: _PARSERS[name](value) if name in _PARSERS and value is not None else value
        for name, value in values.items()
    }


def _command_line_type(python_type: Any, option: Option) -> Any:
    """Choose what Typer converts to: a parameter's only type, or else a path or plain text."""
    is_union = get_origin(python_type) not in (None, Literal)
    members = [member for member in get_args(python_type) if member is not type(None)]
    if not is_union:
        return python_type
    text_type = Path if Path in members and not option.names_run else str
    if option.is_repeatable:
        return list[text_type] | None  # type: ignore[valid-type]
    if len(members) == 1 and get_origin(members[0]) in (None, Literal):
        return python_type
    return text_type | None


def _help(option: Option) -> str:
    if option.choices:
        *others, last = option.choices()
        return f"{option.help}: {', '.join(others)} or {last}."
    if option.is_repeatable and not option.is_positional:
        return f"{option.help} Repeatable."
    return option.help


def _run_names(context: typer.Context, incomplete: str) -> list[str]:
    workspace = Path(context.params.get("workspace") or DEFAULT_WORKSPACE)
    return [path.name for path in workspace.glob("runs/*/") if path.name.startswith(incomplete)]


def _pairs(texts: list[str], flag: str, form: str) -> dict[str, str]:
    """Read the KEY=VALUE texts of a repeated option."""
    pairs: dict[str, str] = {}
    for text in texts:
        key, _, value = text.partition("=")
        if not key or not value:
            raise InputError(f"write {flag} {form}, not {text!r}")
        if pairs.setdefault(key, value) != value:
            raise InputError(f"{flag} gives {key} two values; keep one")
    return pairs


def _columns(texts: list[str]) -> dict[str, str]:
    """Read `--column`, of which several `ignore=` add up."""
    ignored = [text.removeprefix("ignore=") for text in texts if text.startswith("ignore=")]
    pairs = [text for text in texts if not text.startswith("ignore=")]
    if ignored:
        pairs.append(f"ignore={','.join(ignored)}")
    return _pairs(pairs, "--column", "OURS=THEIRS")


def _numbers(text: str, flag: str) -> list[float]:
    try:
        return [float(part) for part in text.split(",")]
    except ValueError as error:
        raise InputError(f"write {flag} like 0.3,0.5, not {text!r}") from error


_PARSERS: dict[str, Callable[[Any], object]] = {
    "columns": _columns,
    "iou": lambda text: text if text == "activitynet" else _numbers(text, "--iou"),
    "settings": lambda texts: _pairs(texts, "--set", "KEY=VALUE"),
    "tolerance": lambda text: _numbers(text, "--tolerance"),
    "weights": lambda texts: _pairs(texts, "--weights", "STREAM=FILE"),
}
