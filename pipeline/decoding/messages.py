"""What passes between `client` and `server`: a request, then replies up to an End or an error."""

from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from extractors.video.footage import Bookmark, Size, Wanted

if TYPE_CHECKING:
    from extractors.video.pixels import Pixels

DecoderName = Literal["pyav", "decord"]


@dataclass(frozen=True)
class Request:
    path: Path
    decoder: DecoderName
    size: Size
    fps: Fraction | None = None  # None asks only for a Probe
    wanted: Wanted | None = None
    nvdec: bool = False


@dataclass(frozen=True)
class Probe:
    """Of a video whose first frame can be shown."""

    stated_seconds: float | None
    stored_px: int  # of a frame
    scaled_px: int


@dataclass(frozen=True)
class Frames:
    """`count` frames of the grid that show one picture. An empty one is a sign of life."""

    count: int
    rgb: "Pixels | None" = None  # None if they are not wanted


@dataclass(frozen=True)
class End:
    duration_seconds: float = 0.0
    damage: str | None = None
    used_nvdec: bool = False


Reply = Probe | Frames | Bookmark | End
