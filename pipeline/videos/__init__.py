"""Finding, naming, identifying and decoding videos."""

from collections.abc import Iterable
from os import PathLike

# What a `videos` argument takes: one video, a folder, a text file of paths, or several paths.
Videos = str | PathLike[str] | Iterable[str | PathLike[str]]
