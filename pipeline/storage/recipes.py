"""Everything besides the video that determines cached values. Equal recipes, equal values."""

import hashlib
import json
from fractions import Fraction
from typing import Self

from pydantic import BaseModel, ConfigDict

from pipeline.grid import Grid


class _Recipe(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    revision: int  # of our own code: it rises whenever the same settings come to give other values
    fps: Fraction
    short_side_px: int

    @property
    def fingerprint(self) -> str:
        text = json.dumps(self.model_dump(mode="json"), sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()[:16]

    def differences(self, other: Self) -> str:
        """Names each setting that differs, as in "fps 10, not 25"."""
        mine, theirs = self.model_dump(mode="json"), other.model_dump(mode="json")
        return "; ".join(f"{k} {mine[k]}, not {theirs[k]}" for k in mine if mine[k] != theirs[k])


class FlowRecipe(_Recipe):
    bound_px: int
    tvl1: dict[str, int | float]


class StreamRecipe(_Recipe):
    stream: str
    weights_sha256: str
    crop_px: int
    stride_frames: int
    window_frames: int
    flow: FlowRecipe | None

    @property
    def grid(self) -> Grid:
        return Grid(self.fps, self.stride_frames, self.window_frames)
