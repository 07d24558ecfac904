"""The most that one video may come to. Its picture's limits are the decoder's."""

from extractors.video.errors import VideoError
from pipeline.grid import Grid

MAX_HOURS = 240
MAX_ROWS = 5_000_000


def check_length(seconds: float, grid: Grid) -> None:
    if seconds > MAX_HOURS * 3600:
        raise VideoError(f"it is over {MAX_HOURS} hours long; split it")
    if seconds * grid.rows_per_second > MAX_ROWS:
        raise VideoError(f"it makes over {MAX_ROWS:,} rows; split it, or raise --stride")
