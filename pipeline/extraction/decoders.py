"""How many videos are read at once for a device, and by what."""

import os
import threading
from pathlib import Path
from typing import TYPE_CHECKING

from joblib import cpu_count

from extractors.device.batching import free_bytes

if TYPE_CHECKING:
    from extractors.video.decoder import Video

_MOST_LANES = 12
_LANE_BYTES = 2**30  # of a GPU's free memory: for its chunks, and a share of the batches


def lane_count(device: str) -> int:
    """A GPU outruns several decoders, and leaves them the cores. Otherwise they share them."""
    cores: int = cpu_count()
    if device == "cpu":
        return min(max(cores // 4, 1), _MOST_LANES)
    return max(min(cores * 3 // 4, free_bytes(device) // _LANE_BYTES, _MOST_LANES), 2)


class Decoders:
    """Opens videos. Beside an NVIDIA GPU, half of those open at once may use its video engine."""

    def __init__(self, device: str) -> None:
        self.lanes = lane_count(device)
        allowed = device == "cuda" and os.environ.get("UNTRIMMED_NVDEC") != "0"
        self._seats = threading.Semaphore(self.lanes // 2 if allowed else 0)

    def open(self, path: Path) -> "Video":
        from extractors.video.nvdec import NvdecVideo

        return NvdecVideo(path, self._seats)
