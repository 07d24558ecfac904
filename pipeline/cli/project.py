"""Reads `pipeline.toml`, which holds a project's options. docs/project.md describes it.

Its keys are the parameters of the commands, so a new option or command needs no code here.
"""

import difflib
import inspect
import logging
import os
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath
from typing import Any, Literal, Self, get_args, get_origin

from pipeline.commands.options import DEFAULT_WORKSPACE, option_of, options_that_apply
from pipeline.core.arguments import alternatives, checked
from pipeline.core.errors import InputError, look_up, nearest
from pipeline.core.wording import joined_with_and

logger = logging.getLogger(__name__)

FILE_NAME = "pipeline.toml"

_VERSION_KEY, _FORMAT_VERSION = "format_version", 1
_MOST_BYTES = 2**24
_LEAST_LIKENESS = 0.8  # of a key to one of ours, for the file to count as ours
_BACKSLASH_REMEDY = "write a Windows path with / or in single quotes, as in 'D:\\clips'"

# By name. A command's parameters include its printer's.
Parameters = Mapping[str, inspect.Parameter]


@dataclass
class ProjectFile:
    """A project file's options, checked, under their parameters' names and with usable paths.

    Attributes:
        path: The file.
        commands: The parameters of each command that may have a table.
        shared: The options at the top of the file.
        tables: Each command's own options.
    """

    path: Path
    commands: Mapping[str, Parameters]
    shared: dict[str, Any] = field(default_factory=dict)
    tables: dict[str, dict[str, Any]] = field(default_factory=dict)

    @classmethod
    def find(cls, given: Path | None, commands: Mapping[str, Parameters]) -> Self | None:
        """Read the file or the folder's file that is given, or else the one here, if there is one.

        Raises:
            InputError: The file is not TOML, or has an unknown key or a value of the wrong type.
        """
        path = Path(FILE_NAME) if given is None else given / FILE_NAME if given.is_dir() else given
        if given is None and (path.is_dir() or not os.path.lexists(path)):
            return None
        project, document = cls(path, commands), _read_toml(path)
        if given is None and document and not project._is_ours(document):
            logger.warning(f"Passing over {path}, since none of its keys is this program's")
            return None
        try:
            project._take_in(document)
        except InputError as error:
            raise InputError(f"{path}: {error}") from error
        return project

    def options_for(self, command: str, given: Mapping[str, Any]) -> dict[str, Any]:
        """Lay the command line's options over the file's, and log which of the file's are used."""
        parameters = self.commands[command]
        stored = self._stored_for(command)
        for name, value in stored.items():
            if choices := option_of(parameters[name]).choices:
                try:
                    look_up(value, dict.fromkeys(choices()), name)
                except InputError as error:
                    raise InputError(f"{self.path}: {error}") from error
        usable = options_that_apply(parameters, stored, given)
        workspace = given.get("workspace") or usable.get("workspace")
        workspace = Path(workspace or self.path.parent / DEFAULT_WORKSPACE)
        for name in usable.keys() - self.tables.get(command, {}).keys():
            if option_of(parameters[name]).in_project == "shared at first" and _is_used(workspace):
                del usable[name]

        options = _overlaid(usable, given)
        used = [name for name in usable if name not in given or options[name] is not given[name]]
        if used := [_key(parameters[name]) for name in used]:
            logger.info(f"Using {self.path} for {joined_with_and(used)}")
        return ({"workspace": workspace} if "workspace" in parameters else {}) | options

    def _stored_for(self, command: str) -> dict[str, Any]:
        """Return a command's table, over that of a command which it calls, over the top."""
        parameters = self.commands[command]
        options = {
            name: value
            for name, value in self.shared.items()
            if name in parameters and _is_shared(parameters[name])
        }
        for name, parameter in parameters.items():
            if called := option_of(parameter).table_of:
                passed_on = self._stored_for(called)
                for key, theirs in self.commands[called].items():
                    if key in passed_on and key in parameters and not option_of(theirs).goes_with:
                        options[key] = passed_on.pop(key)
                if passed_on:
                    options[name] = passed_on
        return _overlaid(options, self.tables.get(command, {}))

    def _is_ours(self, document: Mapping[str, Any]) -> bool:
        """Tell a file of ours, however misspelt, from another program's of the same name."""
        top = [*self._shared_parameters(), *self.commands, _VERSION_KEY]
        if any(difflib.get_close_matches(key, top, cutoff=_LEAST_LIKENESS) for key in document):
            return True
        keys = [key for key, value in document.items() if not isinstance(value, dict)]
        keys += [key for table in document.values() if isinstance(table, dict) for key in table]
        return all(self._commands_with(key) for key in keys)

    def _take_in(self, document: dict[str, Any]) -> None:
        version = checked(_VERSION_KEY, document.pop(_VERSION_KEY, _FORMAT_VERSION), int)
        if version != _FORMAT_VERSION:
            raise InputError(
                f"{_VERSION_KEY} is {version}, and this release reads {_FORMAT_VERSION}; "
                "correct it, or upgrade untrimmed"
            )
        top = {}
        for key, value in document.items():
            # `labels` is both a command and an option.
            if key in self.commands and isinstance(value, dict):
                self.tables[key] = self._checked_table(key, value)
            else:
                top[key] = value
        self.shared = self._checked_top(top)

    def _checked_top(self, table: Mapping[str, Any]) -> dict[str, Any]:
        parameters = self._shared_parameters()
        for key in sorted(table.keys() - _by_spelling(parameters.values()).keys()):
            if key in self.commands:
                raise InputError(f"write [{key}] on a line of its own, and its options below it")
            if tables := [f"[{command}]" for command in self._commands_with(key)]:
                raise InputError(f"{key} cannot stand at the top; put it in {' or '.join(tables)}")
            known = [*parameters, *self.commands, _VERSION_KEY]
            raise InputError(f"there is no shared option or command {key!r}{nearest(key, known)}")
        return self._checked_values(table, parameters, "")

    def _checked_table(self, command: str, table: Mapping[str, Any]) -> dict[str, Any]:
        parameters = self.commands[command]
        known = _by_spelling(parameters.values())
        for key in sorted(table.keys() - known.keys()):
            is_shared = key in _by_spelling(self._shared_parameters().values())
            hint = "; move it above the first table" if is_shared else nearest(key, known)
            raise InputError(f"[{command}] has no option {key!r}{hint}")
        return self._checked_values(table, parameters, f"[{command}] ")

    def _checked_values(
        self, table: Mapping[str, Any], parameters: Parameters, place: str
    ) -> dict[str, Any]:
        known, options = _by_spelling(parameters.values()), {}
        for key, value in table.items():
            parameter = known[key]
            if option_of(parameter).in_project == "never":
                raise InputError(f"{place}{key} can only be given on the command line")
            if parameter.name in options:
                raise InputError(f"{place}{key} is there twice, in two spellings; keep one")
            value = checked(place + key, value, parameter.annotation)
            options[parameter.name] = self._located(value, parameter)
        return options

    def _located(self, value: Any, parameter: inspect.Parameter) -> Any:
        """Make the paths in an option's value start from the file's folder."""
        if isinstance(value, list):
            return [self._located(item, parameter) for item in value]
        if not _takes_paths(parameter.annotation):
            # Such as the folder of a model, in the place of a feature set's name.
            if not (isinstance(value, str) and value.startswith(("./", "../"))):
                return value
            return value if self.path.parent == Path() else str(self.path.parent / value)
        if isinstance(value, dict):
            return {key: self._located(item, parameter) for key, item in value.items()}
        if not isinstance(value, str):
            return value
        if not value or any(character < " " for character in value):
            raise InputError(f"{_key(parameter)} = {value!r} is no path; {_BACKSLASH_REMEDY}")
        written = Path(os.path.expanduser(PureWindowsPath(value).as_posix()))  # noqa: PTH111
        path, option = self.path.parent / written, option_of(parameter)
        # A run's name, or the word `published` for weights, is no path.
        may_be_word = option.names_run or parameter.name == "weights"
        return value if may_be_word and written.name == value and not path.exists() else path

    def _shared_parameters(self) -> dict[str, inspect.Parameter]:
        """Return a declaration of each option that may stand at the top."""
        return {
            name: parameter
            for parameters in self.commands.values()
            for name, parameter in parameters.items()
            if _is_shared(parameter)
        }

    def _commands_with(self, key: str) -> list[str]:
        return [name for name, own in self.commands.items() if key in _by_spelling(own.values())]


def _read_toml(path: Path) -> dict[str, Any]:
    from pipeline.storage.text import read_text  # It is not needed without a file.

    if path.is_file() and path.stat().st_size > _MOST_BYTES:
        raise InputError(f"{path} is over 16 MiB, too large for a project's options")
    text = read_text(path)
    try:
        return tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        remedy = "correct it, or give --no-project"
        if "overwrite" in str(error) and "[labels" in text:
            remedy = "with a table [labels], move `labels =` from the top into it and into [run]"
        elif "\\" in text:
            remedy = _BACKSLASH_REMEDY
        raise InputError(f"{path} is not TOML: {error}; {remedy}") from error


def _overlaid(under: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    """Combine two sets of options. Mappings merge key by key, and other values are replaced."""
    options = {**under, **over}
    for name in under.keys() & over.keys():
        if isinstance(under[name], dict) and isinstance(over[name], dict):
            options[name] = under[name] | over[name]
    return options


def _spellings(parameter: inspect.Parameter) -> list[str]:
    """List an option's keys: its names in Python and on the command line, with _ or with -."""
    flags = [flag.partition("/")[0] for flag in option_of(parameter).flags if flag[:2] == "--"]
    names = [name.strip("-_").replace("-", "_") for name in (parameter.name, *flags)]
    return [*names, *(name.replace("_", "-") for name in names)]


def _by_spelling(parameters: Iterable[inspect.Parameter]) -> dict[str, inspect.Parameter]:
    return {key: parameter for parameter in parameters for key in _spellings(parameter)}


def _key(parameter: inspect.Parameter) -> str:
    called = option_of(parameter).table_of
    return f"[{called}]" if called else _spellings(parameter)[0]


def _is_shared(parameter: inspect.Parameter) -> bool:
    return option_of(parameter).in_project in ("shared", "shared at first")


def _takes_paths(annotation: Any) -> bool:
    return any(
        kind is Path or any(map(_takes_paths, get_args(kind)))
        for kind in alternatives(annotation)
        if get_origin(kind) is not Literal
    )


def _is_used(workspace: Path) -> bool:
    from pipeline.storage.locations import CHOICES_FILE

    return (workspace / CHOICES_FILE).exists()
