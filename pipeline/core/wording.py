"""Puts counts, sizes, durations and lists of names into the words of a message."""

import re
from collections.abc import Collection, Sequence
from datetime import timedelta
from itertools import islice

from rich import filesize

_MOST_NAMES = 5


def printable(text: str) -> str:
    """Spell out control characters, so that a file name cannot break a line or drive a terminal."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)


def clock(seconds: float) -> str:
    """Write a duration as hours, minutes and seconds, such as `0:01:05`."""
    return str(timedelta(seconds=round(seconds)))


def in_hours(seconds: float) -> str:
    """Write an amount of video in hours or, if it is short, in minutes or seconds."""
    if seconds < 120:
        return counted(round(seconds), "second")
    return f"{seconds / 60:.0f} minutes" if seconds < 2 * 3600 else f"{seconds / 3600:,.1f} hours"


def in_bytes(size_bytes: int) -> str:
    """Write a size in decimal units, such as `1.2 GB`."""
    return filesize.decimal(size_bytes)


def counted(count: int, noun: str) -> str:
    """Write a count with its noun, such as `1 video` or `2 classes`."""
    if count == 1:
        return f"1 {noun}"
    if noun.endswith("ry"):
        return f"{count:,} {noun[:-1]}ies"
    ending = "es" if noun.endswith(("s", "ch")) else "s"
    return f"{count:,} {noun}{ending}"


def joined_with_and(parts: Sequence[str]) -> str:
    """List one or more things as a sentence does, such as `tags, clicks and spans`."""
    *others, last = parts
    return f"{', '.join(others)} and {last}" if others else last


def named(names: Collection[str]) -> str:
    """List the first few names, with an ellipsis if there are more."""
    first_names = ", ".join(islice(names, _MOST_NAMES))
    return f"{first_names}, ..." if len(names) > _MOST_NAMES else first_names
