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

    @classmethod
    def of(cls, fps: float | str | Fraction | None, columns: Mapping[str, str] | None) -> Self:
        for ours in columns or {}:
            look_up(ours, dict.fromkeys(COLUMNS), "column")
        return cls(None if fps is None else float(rate_option("--fps", fps)), dict(columns or {}))

    def rate(self, path: Path, whose: str = "that its frames are counted at") -> float:
        if self.fps is None:
            raise InputError(f"{path} holds no frame rate; give --fps, the rate {whose}")
        return self.fps
