"""Recipes hold everything besides the video that determines cached values."""

import functools
import hashlib
import json
from fractions import Fraction
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, SerializerFunctionWrapHandler, model_serializer

from pipeline.core.grid import Grid

CENTRE = "centre"


def _without_implied(fields: dict[str, object]) -> dict[str, object]:
    """Leave out the settings that format version 1 implies, so that its files keep their names."""
    implied = (("crop", CENTRE), ("model", None), ("plugin", None))
    return {key: value for key, value in fields.items() if (key, value) not in implied}


@functools.cache  # asked for several times for each of a collection's videos
def _fingerprint(recipe_json: str) -> str:
    text = json.dumps(json.loads(recipe_json, object_hook=_without_implied), sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


class _Recipe(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    @property
    def fingerprint(self) -> str:
        """A digest of the recipe in 16 hexadecimal digits, which names its cache files."""
        return _fingerprint(self.model_dump_json())

    def differences(self, other: Self) -> str:
        """Name each setting that differs, as in "fps 10, not 25"."""
        mine, theirs = self.model_dump(mode="json"), other.model_dump(mode="json")
        differing = [key for key in mine if mine[key] != theirs[key]]
        return "; ".join(f"{key} {mine[key]}, not {theirs[key]}" for key in differing)


class _VideoRecipe(_Recipe):
    revision: int  # of our code: it rises whenever the same settings come to give other values
    fps: Fraction
    short_side_px: int
    crop: str = CENTRE  # or "whole", or a region as "X,Y,W,H"


class FlowRecipe(_VideoRecipe):
    """How a video's TV-L1 flow is computed, and the bound to which it is clipped."""

    bound_px: int
    tvl1: dict[str, int | float]


class StreamRecipe(_VideoRecipe):
    """How one stream of features is extracted. A stream that sees RGB has no `flow`."""

    stream: str
    weights_sha256: str
    crop_px: int
    stride_frames: int
    window_frames: int
    flow: FlowRecipe | None
    # The description of a vision-language model that came from the Hub or from a folder.
    model: dict[str, Any] | None = None
    # For a backbone from another package: that package's name, and a digest of what it declares.
    plugin: dict[str, str] | None = None

    @property
    def grid(self) -> Grid:
        """The time grid of the rows."""
        return Grid(self.fps, self.stride_frames, self.window_frames)


class ImportedRecipe(_Recipe):
    """All that is known of a stream made elsewhere.

    Attributes:
        rows_per_second: The set's usual rate. A video may have a `RowClock` of its own.
        columns: The titles of the columns, if the rows came in tables.
        pose_revision: Which measures of poses a model takes in place of the rows; 0 for none.
    """

    stream: str
    rows_per_second: Fraction
    width: int
    stride_frames: int = 1
    window_frames: int = 1
    columns: tuple[str, ...] = ()
    pose_revision: int = 0

    @model_serializer(mode="wrap")
    def _without_defaults(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """Leave out what earlier releases imply, so that their files keep their names."""
        fields = type(self).model_fields
        written: dict[str, Any] = serialize(self)
        return {key: written[key] for key in written if getattr(self, key) != fields[key].default}

    @property
    def grid(self) -> Grid:
        """The time grid of a video at the usual rate."""
        fps = self.rows_per_second * self.stride_frames
        return Grid(fps, self.stride_frames, self.window_frames)


Recipe = StreamRecipe | ImportedRecipe
