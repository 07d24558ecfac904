"""Input that a person has to correct, and help with wording what is wrong."""

import difflib
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from pydantic import ValidationError

T = TypeVar("T")


class InputError(Exception):
    """Says in one line what is wrong and what to do. The command prints it and exits with 2."""


def nearest(name: str, known: Iterable[str]) -> str:
    """A suggestion to append to a message, or nothing."""
    close = difflib.get_close_matches(name, list(known), n=1)
    return f" (did you mean {close[0]!r}?)" if close else ""


def look_up(name: str, choices: Mapping[str, T], kind: str) -> T:
    if name not in choices:
        raise InputError(
            f"there is no {kind} {name!r}{nearest(name, choices)}; choose from {', '.join(choices)}"
        )
    return choices[name]


def first_fault(error: "ValidationError") -> str:
    fault = error.errors()[0]
    place = ".".join(map(str, fault["loc"]))
    return f"{place}: {fault['msg']}" if place else fault["msg"]
