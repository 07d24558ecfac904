"""How many videos are read at once for a device, and by what."""

import os

from joblib import cpu_count

from extractors.device.batching import free_bytes

_MOST_LANES = 12
_LANE_BYTES = 2**30  # of a GPU's free memory: for its chunks, and a share of the batches


def lane_count(device: str, cores: int | None = None) -> int:
    """A GPU outruns several decoders, and leaves them the cores. Otherwise they share them."""
    cores = cores or int(cpu_count())
    if device == "cpu":
        return min(max(cores // 4, 1), _MOST_LANES)
    return max(min(cores * 3 // 4, free_bytes(device) // _LANE_BYTES, _MOST_LANES), 2)


def nvdec_seats(device: str, cores: int | None = None) -> int:
    """Beside an NVIDIA GPU, half of the videos open at once may use its video engine."""
    allowed = device == "cuda" and os.environ.get("UNTRIMMED_NVDEC") != "0"
    return lane_count(device, cores) // 2 if allowed else 0
