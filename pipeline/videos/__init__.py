"""Finding, naming, identifying and decoding videos."""

from collections.abc import Iterable
from os import PathLike
from pathlib import Path

# What a `videos` argument takes: one video, a folder, a text file of paths, or several paths.
Videos = Path | str | PathLike[str] | Iterable[str | PathLike[str]]
