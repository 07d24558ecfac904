"""The options that tell the readers of labels what a file leaves unsaid."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path
from typing import Self

from pipeline.core.errors import InputError, look_up
from pipeline.core.grid import rate_option

COLUMNS = (
    *("video", "label", "start", "end", "time", "click", "verdict"),
    *("annotator", "duration", "split", "group", "subject"),
)
IGNORE = "ignore"  # --column ignore=A,B passes over those columns

# Takes names as a label file writes them, each with its place there, and gives their videos'
# lengths in seconds. A video that is not at hand is left out.
MeasureVideos = Callable[[Mapping[str, str]], Mapping[str, float]]


@dataclass(frozen=True)
class ReadOptions:
    """The options for reading labels, and what is known of the videos that they are about.

    Attributes:
        fps: The rate at which the file counts frames.
        columns: The file's title for each of our columns, as --column gives it.
        encoding: The file's code page, or None for UTF-8, UTF-16 or cp1252, whichever fits.
        videos_folder: The folder that holds the videos, if it is known.
        measure_videos: Gives the videos' lengths, if they are at hand.
        is_for_groups: Whether only the videos' groups are wanted, so the file needs no labels.
    """

    fps: float | None = None
    columns: Mapping[str, str] = field(default_factory=dict)
    encoding: str | None = None
    videos_folder: Path | None = None
    measure_videos: MeasureVideos | None = None
    is_for_groups: bool = False

    @classmethod
    def of(
        cls,
        fps: float | str | Fraction | None,
        columns: Mapping[str, str] | None,
        encoding: str | None = None,
    ) -> Self:
        """Check the options as a user gave them, and raise an InputError for a wrong one."""
        for column in columns or {}:
            look_up(column, dict.fromkeys((*COLUMNS, IGNORE)), "column")
        try:
            "a".encode("utf-8" if encoding is None else encoding)
        except (LookupError, ValueError) as error:
            raise InputError(
                f"there is no encoding {encoding!r}; give --encoding a name such as cp1250, "
                "cp1251, mac-roman, shift-jis or gbk"
            ) from error
        rate = None if fps is None else float(rate_option("--fps", fps))
        return cls(rate, dict(columns or {}), encoding)

    def rate(self, path: Path, whose: str = "that its frames are counted at") -> float:
        """Return --fps, or raise an InputError that asks for the rate that `whose` describes."""
        if self.fps is None:
            raise InputError(f"{path} holds no frame rate; give --fps, the rate {whose}")
        return self.fps


def is_ignored(title: str, columns: Mapping[str, str]) -> bool:
    """Tell whether `--column ignore=A,B` lists a title, which may itself hold a comma."""

    def between_commas(text: str) -> str:
        return "," + ",".join(" ".join(part.split()) for part in text.lower().split(",")) + ","

    ignored = columns.get(IGNORE)
    return bool(title and ignored and between_commas(title) in between_commas(ignored))
