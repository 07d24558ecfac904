"""The error for input that a person has to correct, and checks that raise it."""

import difflib
import errno
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from pydantic import BaseModel, ValidationError

_MOST_CHOICES_LISTED = 12  # beside a suggestion

T = TypeVar("T")
Options = TypeVar("Options", bound="BaseModel")


class InputError(Exception):
    """Says in one line what is wrong with the input, and what to do about it.

    The command prints that line and exits with status 2.
    """


def with_remedy(error: OSError) -> str:
    """Describe a failure of the system, and say what to do about it."""
    is_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
    return f"{error}; {'free some space' if is_full else 'correct that'}"


def nearest(name: str, known: Iterable[str]) -> str:
    """Suggest the known name that is nearest to a misspelt one, as text to append to a message."""
    close = difflib.get_close_matches(name, list(known), n=1)
    return f" (did you mean {close[0]!r}?)" if close else ""


def look_up(name: str, choices: Mapping[str, T], kind: str) -> T:
    """Return the choice of a name. `kind` says what the choices are, such as "method".

    Raises:
        InputError: If there is none. The message suggests the nearest, or lists them all.
    """
    if name not in choices:
        guess = nearest(name, choices)
        is_listed = choices and not (guess and len(choices) > _MOST_CHOICES_LISTED)
        listed = f"; choose from {', '.join(choices)}" if is_listed else ""
        raise InputError(f"there is no {kind} {name!r}{guess}{listed}")
    return choices[name]


def first_fault(error: "ValidationError") -> str:
    """Describe the first thing that failed validation, with its place in the document."""
    fault = error.errors()[0]
    place = ".".join(map(str, fault["loc"]))
    return f"{place}: {fault['msg']}" if place else fault["msg"]


def validated(model: type[Options], /, **options: object) -> Options:
    """Check a command's options against a pydantic model, and return them as that model.

    Raises:
        InputError: If one is wrong. The message names it as the command line does.
    """
    from pydantic import ValidationError

    try:
        return model.model_validate(options)
    except ValidationError as error:
        fault = error.errors()[0]
        option, message = str(fault["loc"][0]), fault["msg"].removeprefix("Value error, ")
        raise InputError(f"--{option.replace('_', '-')}: {message}") from error
