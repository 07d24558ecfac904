"""The trailer of a feature file, which repeats all that is needed to read its rows directly.

HDF5 takes a millisecond to open a file, and holds the GIL meanwhile. For 10,000 videos that is
longer than reading them. So the rows' times and the chunks' addresses also follow the HDF5 data,
where HDF5 ignores them, and cuts them off if it ever changes the file. A file whose trailer is
missing or damaged, or was written under another name, is opened through HDF5.

All numbers are little-endian. In order, a trailer has:

    float64 (T, 2)   each row's start and end in seconds
    int64 (chunks)   each chunk's address
    int64 (3)        T, the width, and the rows per chunk
    uint32           the CRC-32 of the file's name, followed by all the above
    8 bytes          "rows", and the format version in four digits
"""

import os
import struct
import zlib
from pathlib import Path

import numpy as np

from pipeline.core.grid import Seconds
from pipeline.storage.chunked_rows import ChunkedRows
from pipeline.storage.files import FORMAT_VERSION

_SHAPE = struct.Struct("<3q")
_ENDING = struct.Struct("<I8s")
_MARK = f"rows{FORMAT_VERSION:04}".encode()


def make_trailer(times: Seconds, chunks: ChunkedRows) -> bytes:
    """Return the trailer of a file whose rows have these times and lie in these chunks."""
    content = (
        times.astype("<f8").tobytes()
        + chunks.offsets_bytes.astype("<i8").tobytes()
        + _SHAPE.pack(len(times), chunks.width, chunks.rows_per_chunk)
    )
    return content + _ENDING.pack(_checksum(chunks.path, content), _MARK)


def read_trailer(path: Path) -> tuple[Seconds, ChunkedRows] | None:
    """Return a file's times and chunks, or None if it has no sound trailer or cannot be read."""
    try:
        with path.open("rb") as file:
            shape_offset_bytes = file.seek(-_SHAPE.size - _ENDING.size, os.SEEK_END)
            shape, (crc, mark) = file.read(_SHAPE.size), _ENDING.unpack(file.read(_ENDING.size))
            row_count, width, rows_per_chunk = _SHAPE.unpack(shape)
            if mark != _MARK or min(row_count, width, rows_per_chunk) < 1:
                return None
            size_bytes = 8 * (2 * row_count + -(-row_count // rows_per_chunk))
            if size_bytes > shape_offset_bytes:
                return None
            file.seek(shape_offset_bytes - size_bytes)
            arrays = file.read(size_bytes)
    except (OSError, struct.error):
        return None
    if _checksum(path, arrays + shape) != crc:
        return None
    times = np.frombuffer(arrays, "<f8", 2 * row_count).reshape(-1, 2).astype(np.float64)
    offsets_bytes = np.frombuffer(arrays, "<i8", offset=times.nbytes).astype(np.int64)
    return times, ChunkedRows(path, rows_per_chunk, width, offsets_bytes)


def _checksum(path: Path, content: bytes) -> int:
    return zlib.crc32(content, zlib.crc32(os.fsencode(path.name)))
