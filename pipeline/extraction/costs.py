"""Holds the built-in costs of extraction, from which the first guess at a job's time is made."""

import hashlib
from dataclasses import dataclass
from typing import NamedTuple

from pydantic import BaseModel, ConfigDict, PositiveFloat


@dataclass(frozen=True)
class Costs:
    """These costs are in seconds of one core, unless their names say otherwise.

    `python -m tools.bench_estimate` measures those of a CPU. Changing any of them makes every
    workspace forget the speeds that it has recorded, which are relative to this table.
    """

    start_up_seconds: float = 3.0  # until the first chunk is under way
    busy_share_of_cores: float = 0.95

    decoded_px: float = 1.9e-9  # for each pixel of each stored frame
    decoded_byte: float = 9.7e-8  # for each byte of the file
    flow_px: float = 2.9e-7  # for each pixel of each field
    image_row: float = 0.08  # of a network that sees one frame, or a stack of five fields
    clip_row: float = 0.2  # of a 3D network
    transformer_operation: float = 1.3e-11  # of a vision-language model's picture tower
    video: float = 0.03  # for opening it, and storing its files

    gpu_times_real_time: float = 90  # of two-stream I3D on an H100, where decoding is cheap
    lone_decoders_per_gpu: float = 5  # a GPU's many decoders do the work of so many lone ones

    @property
    def fingerprint(self) -> str:
        """A digest of the table, in 16 hexadecimal digits."""
        return hashlib.sha256(repr(self).encode()).hexdigest()[:16]


COSTS = Costs()


@dataclass(frozen=True)
class Work:
    """Work is some video, with what the built-in costs say of extracting it.

    Decoding is kept apart, because it alone goes by the size of the pictures.
    """

    video_seconds: float = 0.0
    decoding_seconds: float = 0.0  # of one core
    computing_seconds: float = 0.0  # of one core or, where there is one, of one GPU

    def __add__(self, other: "Work") -> "Work":
        return Work(
            self.video_seconds + other.video_seconds,
            self.decoding_seconds + other.decoding_seconds,
            self.computing_seconds + other.computing_seconds,
        )

    def part(self, video_seconds: float) -> "Work":
        """Return the share of this work that falls to some of its seconds."""
        share = video_seconds / self.video_seconds
        return Work(video_seconds, share * self.decoding_seconds, share * self.computing_seconds)


class Correction(BaseModel):
    """A correction says how many times as long as guessed each kind of work has taken."""

    model_config = ConfigDict(frozen=True)

    decoding: PositiveFloat = 1.0
    computing: PositiveFloat = 1.0


class Capacity(NamedTuple):
    """A capacity is the hardware that would do the work."""

    device: str
    units: int  # cores if the device is the CPU, and otherwise GPUs
    sections: int = 1  # how many stretches of the videos could be decoded at once

    def seconds(self, work: Work, correction: Correction | None = None) -> float:
        """Return how long some work would take, once the workers have started."""
        correction = correction or Correction()
        decoding = work.decoding_seconds * correction.decoding
        computing = work.computing_seconds * correction.computing
        if self.device == "cpu":  # Both share the cores.
            return (decoding + computing) / (self.units * COSTS.busy_share_of_cores)
        # A GPU waits for its decoders, or they for it.
        decoders = min(self.sections, self.units * COSTS.lone_decoders_per_gpu)
        return max(decoding / decoders, computing / self.units)
