"""Carries pictures from a decoding process to the command through memory that both have mapped.

The memory is a file without a name. So nothing is left of it however the processes end, and it
takes no room in /dev/shm, which is small in a container. It is divided into slots, which the
decoding process fills in turn, each with one batch. The command says when it has finished with one.
"""

import math
import mmap
import os
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from extractors.video.interface import MAX_BATCH_BYTES, FrameBatch, Pictures

SLOT_COUNT = 8  # and so the number of batches that a process decodes ahead of their use
_FILE_BYTES = SLOT_COUNT * MAX_BATCH_BYTES


def new_memory_file() -> BinaryIO:
    """Open a nameless file with room for all slots. Only the pages that get used take memory."""
    file: BinaryIO
    if hasattr(os, "memfd_create"):
        file = os.fdopen(os.memfd_create("pixels"), "r+b")
    else:  # macOS and Windows keep a temporary file in memory while there is room
        file = tempfile.TemporaryFile()  # noqa: SIM115
    with suppress(OSError):  # Under a limit on the size of files it stays small, and is not used.
        file.truncate(_FILE_BYTES)
    return file


@dataclass(frozen=True)
class _SharedPictures:
    frames: list[int]
    offset_bytes: int
    shape: tuple[int, ...]


@dataclass(frozen=True)
class SharedBatch:
    """This stands for a `FrameBatch` whose pictures lie in a slot, and is small to send."""

    stop_frame: int
    rgb_crops: _SharedPictures
    greys: _SharedPictures
    last_rgb_crop: NDArray[np.uint8] | None


class SharedPixels:
    """This is one process's view of the shared memory, given the descriptor of its file."""

    def __init__(self, descriptor: int) -> None:
        has_slots = os.fstat(descriptor).st_size >= _FILE_BYTES
        self._bytes = np.frombuffer(mmap.mmap(descriptor, 0) if has_slots else b"", np.uint8)
        self._next_slot = 0

    def share(self, batch: FrameBatch) -> SharedBatch | FrameBatch:
        """Copy a batch to the next slot, which must be free. One that does not fit is returned."""
        offset_bytes = self._next_slot * MAX_BATCH_BYTES
        self._next_slot = (self._next_slot + 1) % SLOT_COUNT
        rgb_bytes, grey_bytes = batch.rgb_crops.size_bytes, batch.greys.size_bytes
        if rgb_bytes + grey_bytes > min(MAX_BATCH_BYTES, len(self._bytes)):
            return batch
        return SharedBatch(
            batch.stop_frame,
            self._write(batch.rgb_crops, offset_bytes),
            self._write(batch.greys, offset_bytes + rgb_bytes),
            batch.last_rgb_crop,
        )

    def view(self, batch: SharedBatch) -> FrameBatch:
        """Return a batch without copying its pictures, which last until its slot is freed."""
        rgb_crops, greys = (
            Pictures(shared.frames, self._array(shared))
            for shared in (batch.rgb_crops, batch.greys)
        )
        return FrameBatch(batch.stop_frame, rgb_crops, greys, batch.last_rgb_crop)

    def _write(self, pictures: Pictures, offset_bytes: int) -> _SharedPictures:
        picture_shape = pictures.pixels[0].shape if pictures.frames else ()
        shape = len(pictures.frames), *picture_shape
        shared = _SharedPictures(pictures.frames, offset_bytes, shape)
        array = self._array(shared)
        for index, pixels in enumerate(pictures.pixels):
            array[index] = pixels
        return shared

    def _array(self, shared: _SharedPictures) -> NDArray[np.uint8]:
        return self._bytes[shared.offset_bytes :][: math.prod(shared.shape)].reshape(shared.shape)
