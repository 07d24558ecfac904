"""Reads the rows of an HDF5 dataset straight from its file, and checks their checksums.

HDF5 computes its checksums a word at a time, under a lock that all threads share. Here it only
says where the chunks lie. Runs of them are then read and checked at several gigabytes a second,
outside that lock and mostly outside the GIL.
"""

import threading
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import h5py
import numpy as np
from numpy.typing import NDArray

_VALUE_TYPE = np.dtype("<f4")
_CHECKSUM_BYTES = 4
_FLETCHER_MODULUS = 2**16 - 1
_RUN_BYTES = 2**21  # so much is read at once, and stays in the processor's cache to be checked
_MOST_WIDTH = 2**15  # the 16-bit words of a wider row could overflow a 32-bit sum
_MOST_ROWS_PER_CHUNK = 2**8  # and with more rows, the weighted sums could overflow 64 bits


class _Scratch(threading.local):
    """Each thread's buffer. One made for each read would cost more in page faults than the read."""

    _buffer = np.empty(0, np.uint8)

    def take(self, size_bytes: int) -> NDArray[np.uint8]:
        if len(self._buffer) < size_bytes:
            self._buffer = np.empty(size_bytes, np.uint8)
        return self._buffer[:size_bytes]


_scratch = _Scratch()


@dataclass(frozen=True)
class ChunkedRows:
    """Says where the chunks of a (T, D) float32 dataset with Fletcher-32 checksums lie.

    Attributes:
        path: The HDF5 file.
        rows_per_chunk: How many whole rows a chunk holds. The last chunk is padded to as many.
        width: The number of columns, D.
        offsets_bytes: Where each chunk starts in the file, in the order of the rows.
    """

    path: Path
    rows_per_chunk: int
    width: int
    offsets_bytes: NDArray[np.int64]

    @classmethod
    def locate(cls, path: Path, dataset: h5py.Dataset) -> Self | None:
        """Find a dataset's chunks. If it is stored in any other way, return None."""
        (row_count, width), properties = dataset.shape, dataset.id.get_create_plist()
        filters = [properties.get_filter(index)[0] for index in range(properties.get_nfilters())]
        if filters != [h5py.h5z.FILTER_FLETCHER32] or dataset.dtype != _VALUE_TYPE:
            return None
        rows_per_chunk, chunk_width = properties.get_chunk()
        if chunk_width != width or width > _MOST_WIDTH or rows_per_chunk > _MOST_ROWS_PER_CHUNK:
            return None
        chunks: list[h5py.h5d.StoreInfo] = []
        dataset.id.chunk_iter(chunks.append)
        if [chunk.chunk_offset[0] for chunk in chunks] != [*range(0, row_count, rows_per_chunk)]:
            return None
        offsets_bytes = np.array([chunk.byte_offset for chunk in chunks], np.int64)
        return cls(path, rows_per_chunk, width, offsets_bytes)

    def read(self, rows: range | NDArray[np.int64]) -> NDArray[np.float32] | None:
        """Read rising consecutive rows, or rows by number in any order, as an array (n, D).

        Returns:
            The rows, or None if the file is too short, or a checksum fails or is zero. Zero proves
            nothing: if the chunks have moved, any blank stretch of the file has that checksum.
        """
        size = self.rows_per_chunk
        places: slice | NDArray[np.int64]
        if isinstance(rows, range):
            chunks = np.arange(rows.start // size, -(-rows.stop // size))
            places = slice(rows.start % size, rows.start % size + len(rows))
        else:
            chunks, chunk_places = np.unique(rows // size, return_inverse=True)
            places = chunk_places * size + rows % size
        values = self._read_chunks(chunks)
        return None if values is None else values.reshape(-1, self.width)[places]

    def _read_chunks(self, chunks: NDArray[np.int64]) -> NDArray[np.float32] | None:
        """Read chunks by number, as (n, rows per chunk, D), unless any of them is unsound."""
        values = np.empty((len(chunks), self.rows_per_chunk, self.width), np.float32)
        stored_bytes = self.rows_per_chunk * self.width * _VALUE_TYPE.itemsize + _CHECKSUM_BYTES
        step = max(_RUN_BYTES // stored_bytes, 1)
        buffer = _scratch.take(step * stored_bytes).reshape(step, stored_bytes)
        with self.path.open("rb") as file:
            for first in range(0, len(chunks), step):
                offsets_bytes = self.offsets_bytes[chunks[first : first + step]].tolist()
                stored = buffer[: len(offsets_bytes)]
                for run in _adjacent_runs(offsets_bytes, stored_bytes):
                    file.seek(offsets_bytes[run.start])
                    if file.readinto(stored[run].data) < stored[run].nbytes:
                        return None
                target = values[first : first + step]
                content = stored[:, :-_CHECKSUM_BYTES].view(_VALUE_TYPE).reshape(target.shape)
                target[:] = content
                # HDF5 sums big-endian words. Swapping the bytes of every word swaps those of
                # their sums, in this modulus, so it is the stored sums that are read swapped.
                checksums = stored[:, -_CHECKSUM_BYTES:].view(">u2") % _FLETCHER_MODULUS
                sums = _fletcher_sums(content.view("<u4")) % _FLETCHER_MODULUS
                if (sums != checksums).any() or not checksums.any(axis=1).all():
                    return None
        return values


def _adjacent_runs(offsets_bytes: list[int], size_bytes: int) -> Iterator[slice]:
    """Divide a list of chunks into runs, within which each chunk follows the last in the file."""
    start = 0
    for index, offset_bytes in enumerate(offsets_bytes):
        if offset_bytes != offsets_bytes[start] + (index - start) * size_bytes:
            yield slice(start, index)
            start = index
    yield slice(start, len(offsets_bytes))


def _fletcher_sums(pairs: NDArray[np.uint32]) -> NDArray[np.int64]:
    """Return the two Fletcher sums of each of (n, R, D) chunks, as (n, 2). It overwrites them.

    Each element is a pair of 16-bit words. The first sum is the words' total. The second weights
    each word by its place from the chunk's end, which is the number of words in the later rows
    plus its place in its row. So both follow from the sums of the rows and of the columns.
    """
    _, row_count, width = pairs.shape
    # Sums that stay in 32 bits are the fast ones. The overflow is made good with the upper words.
    rows, columns = pairs.sum(axis=2, dtype=np.uint32), pairs.sum(axis=1, dtype=np.uint32)
    pairs >>= 16
    upper_rows = pairs.sum(axis=2, dtype=np.uint32)
    rows -= upper_rows * _FLETCHER_MODULUS
    columns -= pairs.sum(axis=1, dtype=np.uint32) * _FLETCHER_MODULUS
    weighted = rows @ np.arange(row_count - 1, -1, -1) * 2 * width
    weighted += columns @ np.arange(2 * width, 0, -2)
    weighted -= upper_rows.sum(axis=1, dtype=np.int64)  # each is one place nearer to the end
    return np.stack([rows.sum(axis=1, dtype=np.int64), weighted], axis=1)
