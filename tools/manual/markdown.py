"""Writes the pieces of Markdown that the generated pages share."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal, get_args, get_origin


def code(text: object) -> str:
    """Set a name or a value as code."""
    return f"`{text}`"


def literal_values(annotation: Any) -> list[str]:
    """List the values of the `Literal` types within an annotation."""
    if get_origin(annotation) is Literal:
        return [str(value) for value in get_args(annotation)]
    return [value for part in get_args(annotation) for value in literal_values(part)]


def table(titles: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Write a table, in which each cell is Markdown that may span several lines."""
    lines = [titles, ["---"] * len(titles), *rows]
    return "\n".join("| " + " | ".join(map(_cell, line)) + " |" for line in lines)


def _cell(text: str) -> str:
    """Put text on one line and, outside code, escape what would end its cell or open a tag."""
    parts = " ".join(text.split()).split("`")
    parts[::2] = [part.replace("|", "&#124;").replace("<", "&lt;") for part in parts[::2]]
    return "`".join(parts)
