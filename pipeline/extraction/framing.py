"""Which part of the picture the networks see: all of it, the papers' centre, or a region."""

import re
from collections.abc import Sequence

from extractors.backbones.streams import find_stream
from extractors.video.footage import Fit, Region
from pipeline.storage.recipes import CENTRE, StreamRecipe

WHOLE = "whole"

Crop = str | Sequence[int]  # "whole", "centre", "X,Y,W,H", or those four numbers

_LEAST_SIDE_PX = 8


def canonical_crop(crop: Crop) -> str:
    """Write a `--crop` as recipes store it. Raises ValueError if it is none."""
    text = ",".join(map(str, crop)) if isinstance(crop, tuple | list) else str(crop)
    text = text.strip().lower().replace("center", CENTRE)
    if text in (WHOLE, CENTRE):
        return text
    if not re.fullmatch(r"\d{1,6}( *, *\d{1,6}){3}", text, re.ASCII):
        raise ValueError(
            f"write whole, centre, or X,Y,W,H in pixels, like 640,0,640,720; not {text}"
        )
    region = Region(*map(int, text.split(",")))
    if min(region.width_px, region.height_px) < _LEAST_SIDE_PX:
        raise ValueError(f"a region X,Y,W,H is at least {_LEAST_SIDE_PX} pixels wide and high")
    return str(region)


def region_of(crop: str) -> Region | None:
    """Read the region of a canonical crop. `whole` and `centre` have none."""
    return None if crop in (WHOLE, CENTRE) else Region(*map(int, crop.split(",")))


def describe_crop(crop: str) -> str:
    """Say in a few words what the networks see."""
    return {WHOLE: "whole picture", CENTRE: "centre of the picture"}.get(crop, f"region {crop}")


def picture_size(recipe: StreamRecipe) -> Fit:
    """Say how frames are drawn for a recipe, before its central `crop_px` are taken.

    The whole picture or a region is squeezed to just that square, so nothing of it is cut off.
    """
    stream = find_stream(recipe.stream)
    return Fit(
        recipe.short_side_px,
        bicubic=stream.bicubic,
        squashed=stream.squashed or recipe.crop != CENTRE,
        region=region_of(recipe.crop),
    )
