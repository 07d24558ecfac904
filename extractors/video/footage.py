"""What extraction needs of a video, whoever decodes it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Protocol, Self

from extractors.video.pixels import Pixels


@dataclass(frozen=True)
class Fit:
    """A short side, for a network that asks more of the scaling than that."""

    short_side_px: int
    bicubic: bool = False
    squashed: bool = False

    def __call__(self, height: Fraction, width: Fraction) -> tuple[int, int]:
        scale = self.short_side_px / min(height, width)
        sides = round(height * scale), round(width * scale)
        return (self.short_side_px,) * 2 if self.squashed else sides


# A short side in pixels, or a function from the height and width shown to those wanted.
Size = int | Callable[[Fraction, Fraction], tuple[int, int]]


class Drawable(Protocol):
    @property
    def rgb(self) -> Pixels:
        """(H, W, 3)."""


class Footage(Protocol):
    """`duration_seconds` and `damage` are final once `pictures` has run out."""

    @property
    def duration_seconds(self) -> float: ...

    @property
    def damage(self) -> str | None: ...

    def __enter__(self) -> Self: ...

    def __exit__(self, *exception: object) -> None: ...

    def pictures(self, fps: Fraction, size: Size) -> Iterator[Drawable]:
        """What is on screen at 0, 1 / fps, 2 / fps and so on, from the first frame shown."""


# Takes a file, and a function that raises once the reading is to stop.
Opener = Callable[[Path, Callable[[], None]], Footage]
