"""What a label file may leave unsaid."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path
from typing import Self

from pipeline.errors import InputError, look_up
from pipeline.grid import rate_option

COLUMNS = ("video", "label", "start", "end", "time", "click", "split", "annotator", "duration")


@dataclass(frozen=True)
class Reading:
    fps: float | None = None
    columns: Mapping[str, str] = field(default_factory=dict)  # the file's name for each of ours
    encoding: str | None = None  # None for UTF-8, UTF-16 or cp1252, whichever fits

    @classmethod
    def of(
        cls,
        fps: float | str | Fraction | None,
        columns: Mapping[str, str] | None,
        encoding: str | None = None,
    ) -> Self:
        for ours in columns or {}:
            look_up(ours, dict.fromkeys(COLUMNS), "column")
        rate = None if fps is None else float(rate_option("--fps", fps))
        return cls(rate, dict(columns or {}), encoding)

    def rate(self, path: Path, whose: str = "that its frames are counted at") -> float:
        if self.fps is None:
            raise InputError(f"{path} holds no frame rate; give --fps, the rate {whose}")
        return self.fps
