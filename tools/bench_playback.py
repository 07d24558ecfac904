"""Times the conversion of videos for the review's player.

    python -m tools.bench_playback VIDEO...

For each video, it seeks to nine tenths of the length, and converts some pieces from there.
"""

import argparse
import time
from pathlib import Path
from typing import get_args

from extractors.video.playback import PIECE_SECONDS, PieceCodec
from pipeline.videos.reader import VideoReader

PIECE_COUNT = 10


def measure(path: Path, codec: PieceCodec, is_extracted: bool) -> str:
    """Return a line with the time to the first piece, and the speed and bit rate of the next."""
    stated_seconds = VideoReader(path).stated_seconds() or 0  # which also starts the decoder
    reader = VideoReader(path, longest_seconds=stated_seconds + 0.6 if is_extracted else None)
    began = time.perf_counter()
    playback = reader.playback()
    piece_count = int(playback.duration_seconds / PIECE_SECONDS)
    first = max(min(int(0.9 * piece_count), piece_count - PIECE_COUNT - 1), 0)
    reader.piece(first, codec, playback.has_sound)
    shown = time.perf_counter()
    indices = range(first + 1, min(first + 1 + PIECE_COUNT, max(piece_count, 2)))
    size_bytes = sum(len(reader.piece(index, codec, playback.has_sound).mp4) for index in indices)
    seconds = len(indices) * PIECE_SECONDS
    return (
        f"{path.name}: first piece, at {first * PIECE_SECONDS} s, after {shown - began:.2f} s; "
        f"then {seconds / (time.perf_counter() - shown):.1f} times real time, "
        f"at {8e-6 * size_bytes / seconds:.1f} Mbit/s"
    )


def main() -> None:
    """Measure each video that the command line names."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("videos", type=Path, nargs="+")
    parser.add_argument("--codec", choices=get_args(PieceCodec), default="h264")
    parser.add_argument(
        "--extracted", action="store_true", help="act as if features had confirmed the length"
    )
    options = parser.parse_args()
    for path in options.videos:
        print(measure(path, options.codec, options.extracted), flush=True)


if __name__ == "__main__":
    main()
