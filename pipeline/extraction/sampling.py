"""Says which frames, and which part of each frame, make a row of features.

It also holds the limits that follow from the sampling: the size of a chunk and of a video.
"""

import re
from collections.abc import Sequence
from fractions import Fraction
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from extractors.backbones.streams import find_stream
from extractors.video.interface import Region, Resize, VideoError
from pipeline.core.grid import Grid, Rate
from pipeline.storage.recipes import CENTRE, StreamRecipe

WHOLE = "whole"

CHUNK_FRAMES = 256  # that are computed and stored at once, and so the most that a kill can cost
MAX_HOURS = 240  # of one video
MAX_ROWS = 5_000_000  # of one video

Crop = str | Sequence[int]  # "whole", "centre", "X,Y,W,H", or those four numbers

_MIN_REGION_SIDE_PX = 8
_LEAST_SECONDS_PER_WORKER = 120  # of one video, to pay for loading PyTorch and the networks


def canonical_crop(crop: Crop) -> str:
    """Write a `--crop` as recipes store it.

    Raises:
        ValueError: If it is neither "whole", "centre" nor a region.
    """
    text = ",".join(map(str, crop)) if isinstance(crop, tuple | list) else str(crop)
    text = text.strip().lower().replace("center", CENTRE)
    if text in (WHOLE, CENTRE):
        return text
    if not re.fullmatch(r"\d{1,6}( *, *\d{1,6}){3}", text, re.ASCII):
        raise ValueError(
            f"write whole, centre, or X,Y,W,H in pixels, like 640,0,640,720; not {text}"
        )
    region = Region(*map(int, text.split(",")))
    if min(region.width_px, region.height_px) < _MIN_REGION_SIDE_PX:
        raise ValueError(f"a region X,Y,W,H is at least {_MIN_REGION_SIDE_PX} pixels wide and high")
    return str(region)


class Sampling(BaseModel):
    """A sampling holds `--fps`, `--stride` and `--crop`. The first two default to the papers'."""

    model_config = ConfigDict(frozen=True)

    fps: Rate = Field(Fraction(25), le=240)
    stride: int = Field(16, ge=1, le=10_000)  # in frames
    crop: Annotated[str, BeforeValidator(canonical_crop)] = WHOLE


def region_of(crop: str) -> Region | None:
    """Return the region that a canonical crop names, or None for "whole" and "centre"."""
    return None if crop in (WHOLE, CENTRE) else Region(*map(int, crop.split(",")))


def describe_crop(crop: str) -> str:
    """Say in a few words which part of the picture the networks see."""
    return {WHOLE: "whole picture", CENTRE: "centre of the picture"}.get(crop, f"region {crop}")


def picture_size(recipe: StreamRecipe) -> Resize:
    """Say how frames are scaled for a recipe, before its central `crop_px` are taken.

    The whole picture or a region is squeezed to just that square, so nothing of it is cut off.
    """
    stream = find_stream(recipe.stream, recipe.model)
    return Resize(
        recipe.short_side_px,
        bicubic=stream.bicubic,
        squashed=stream.squashed or recipe.crop != CENTRE,
        region=region_of(recipe.crop),
    )


def chunk_rows(grid: Grid) -> int:
    """Return the number of rows in a chunk, which is the unit of computing and of resuming."""
    return max(CHUNK_FRAMES // grid.stride_frames, 1)


def most_sections(seconds: float) -> int:
    """Say how many workers are worth starting for a video of this length, which they then split."""
    return max(int(seconds // _LEAST_SECONDS_PER_WORKER), 1)


def check_length(seconds: float, grid: Grid) -> None:
    """Raise `VideoError` if a video of this length is too long, or would give too many rows."""
    if seconds > MAX_HOURS * 3600:
        raise VideoError(f"it is over {MAX_HOURS} hours long; split it")
    if seconds * grid.rows_per_second > MAX_ROWS:
        raise VideoError(f"it makes over {MAX_ROWS:,} rows; split it, or raise --stride")
