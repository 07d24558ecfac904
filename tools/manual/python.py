"""Writes the reference of the Python names, as instructions that mkdocstrings fills in."""

import inspect
import json
import re
from functools import cache
from pathlib import Path
from pkgutil import resolve_name
from typing import get_args

import griffe

import pipeline
from pipeline.commands.options import Option
from tools.manual.commands import command_line, function_name
from tools.manual.markdown import code, table

_PLUGIN_MODULES = [f"pipeline.plugins.{kind}" for kind in ("methods", "backbones", "labels")]
# Of these classes, the other members are for the pipeline's own use.
_PUBLIC_MEMBERS = {"Workspace": ["videos", "features"]}


def python_reference() -> str:
    """Write an entry for each public name, and for each of our classes that one returns."""
    commands = {function_name(name): command for name, command in command_line().commands.items()}
    others = [name for name in dir(pipeline) if name not in commands and name[0] != "_"]
    parts = ["## Functions and classes"]
    parts += [_entry(f"pipeline.{name}", members=_PUBLIC_MEMBERS.get(name)) for name in others]
    parts.append("## Commands as functions")
    for name, command in commands.items():
        flags = {parameter.name: parameter.opts[0] for parameter in command.params}
        # The table has the types, which would bury the names in so long a signature.
        parts.append(_entry(f"pipeline.{name}", show_signature_annotations=False))
        parts += ["**Arguments:**", _arguments_table(name, flags)]
    parts.append("## Results")
    parts += map(_result_entry, result_classes())
    for module in _PLUGIN_MODULES:
        parts.append(f"## {module}")
        parts += [
            _entry(f"{module}.{name}", show_root_full_path=False, inherited_members=False)
            for name in resolve_name(module).__all__
        ]
    return "\n\n".join(parts)


@cache
def result_classes() -> list[str]:
    """List the paths of our classes that public functions return, but that have no public name."""
    package = griffe.load("pipeline", search_paths=[Path(pipeline.__file__).parents[1]])
    paths = set()
    for name in dir(pipeline):
        function = getattr(pipeline, name)
        if inspect.isfunction(function) and function.__module__.startswith("pipeline."):
            returned = package[f"{function.__module__}.{name}".removeprefix("pipeline.")].returns
            parts = returned.iterate(flat=True) if isinstance(returned, griffe.Expr) else ()
            paths |= {
                part.canonical_path
                for part in parts
                if isinstance(part, griffe.ExprName) and part.name not in dir(pipeline)
            }
    ours = [path for path in paths if path.startswith("pipeline.")]
    return sorted(ours, key=lambda path: path.rpartition(".")[2])


def _entry(path: str, **options: object) -> str:
    return f"::: {path}\n    options: {json.dumps(options)}"


def _result_entry(path: str) -> str:
    """Describe a result, without the methods by which the pipeline builds and stores it.

    Those are the ones that need arguments.
    """
    filters = ["!^_"]
    for name, method in inspect.getmembers(resolve_name(path), inspect.isfunction):
        parameters = list(inspect.signature(method).parameters.values())[1:]
        if any(parameter.default is parameter.empty for parameter in parameters):
            filters.append(f"!^{name}$")
    return _entry(path, show_root_full_path=False, filters=filters)


def _arguments_table(name: str, flags: dict[str, str]) -> str:
    rows = []
    for parameter in inspect.signature(getattr(pipeline, name)).parameters.values():
        python_type, *metadata = get_args(parameter.annotation) or (parameter.annotation,)
        meaning = next((option.help for option in metadata if isinstance(option, Option)), "")
        flag = flags.get(parameter.name, "")
        if flag.startswith("--") and flag[2:] != parameter.name.replace("_", "-"):
            meaning += f" On the command line it is {code(flag)}."
        type_text = re.sub(r"\b(?:\w+\.)+(?=[A-Z])", "", inspect.formatannotation(python_type))
        rows.append((code(parameter.name), code(type_text), meaning))
    return table(["Argument", "Type", "Meaning"], rows)
