"""What extraction needs of a video, whoever decodes it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, Self

from extractors.video.damage import Damage

if TYPE_CHECKING:
    from extractors.video.pixels import Pixels


@dataclass(frozen=True)
class Region:
    """A rectangle in the pixels that a player shows, measured from the top left corner."""

    x_px: int
    y_px: int
    width_px: int
    height_px: int

    def __str__(self) -> str:
        return f"{self.x_px},{self.y_px},{self.width_px},{self.height_px}"


@dataclass(frozen=True)
class Fit:
    """How frames are scaled for a network: to a short side, or squashed to a square of it."""

    short_side_px: int
    bicubic: bool = False
    squashed: bool = False
    region: Region | None = None  # cut out first, and then squashed

    def __call__(self, height: Fraction, width: Fraction) -> tuple[int, int]:
        scale = self.short_side_px / min(height, width)
        sides = round(height * scale), round(width * scale)
        return (self.short_side_px,) * 2 if self.squashed else sides


# A short side in pixels, or a function from the height and width shown to those wanted.
Size = int | Callable[[Fraction, Fraction], tuple[int, int]]


@dataclass(frozen=True)
class Bookmark:
    """Where decoding can go on from. After a seek, it must meet this very frame again."""

    frame: int  # the first of the grid that shows it
    start_seconds: Fraction
    pts: int | None
    identity: tuple[int | None, str, int]  # its packet's place in the file, its length, its CRC
    damage: Damage  # up to and with it


@dataclass(frozen=True)
class Wanted:
    """The frames that will be looked at: from `first` on, those at some places in each period."""

    period: int
    phases: frozenset[int]
    first: int = 0
    bookmark: Bookmark | None = None  # at or before `first`

    def __call__(self, frame: int) -> bool:
        return frame >= self.first and frame % self.period in self.phases


class Drawable(Protocol):
    @property
    def rgb(self) -> "Pixels":
        """(H, W, 3)."""


class Footage(Protocol):
    """`duration_seconds` and `damage` are final once `pictures` has run out."""

    @property
    def duration_seconds(self) -> float: ...

    @property
    def damage(self) -> str | None: ...

    @property
    def bookmarks(self) -> Sequence[Bookmark]:
        """The latest few, if it makes any."""

    def __enter__(self) -> Self: ...

    def __exit__(self, *exception: object) -> None: ...

    def pictures(self, fps: Fraction, size: Size, wanted: Wanted) -> Iterator[Drawable]:
        """What is on screen at 0, 1 / fps, 2 / fps and so on, by a player's clock."""


# Takes a file, a function that raises once the reading is to stop, and the frame rate of a raw
# stream that states none.
Opener = Callable[[Path, Callable[[], None], Fraction | None], Footage]
