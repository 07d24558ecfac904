"""The clock that all of a video's cached entries were made by."""

from collections.abc import Iterable
from fractions import Fraction
from pathlib import Path

from pipeline.storage.files import Record, remove_parts

_CACHE_PATTERNS = ("features/*/{}-*", "flow/{}-*", "previews/{}.*", "problems/{}-*.json")


class Timing(Record):
    """Says that a video's entries keep a player's times. Format version 1 had no such record."""

    source_fps: Fraction | None = None  # the rate given for a raw stream that states none
    differs_from_version_1: bool = False  # whether that version timed the video otherwise


class Timings:
    """A workspace's timing records, by the videos' SHA-256."""

    def __init__(self, workspace_folder: Path) -> None:
        self._workspace_folder = workspace_folder

    def has(self, video_sha256: str) -> bool:
        return self._path(video_sha256).exists()

    def get(self, video_sha256: str) -> Timing | None:
        return Timing.load(self._path(video_sha256)) if self.has(video_sha256) else None

    def source_fps(self, video_sha256: str | None) -> Fraction | None:
        """Look up the rate that was given for a video, if it needed one."""
        return Timing.load(self._path(video_sha256)).source_fps if video_sha256 else None

    def departures(self, videos_sha256: Iterable[str]) -> dict[str, str]:
        """Describe the clock of each of these videos that format version 1 timed otherwise."""
        timings = {sha256: self.get(sha256) for sha256 in videos_sha256}
        return {
            sha256: str(timing.source_fps or "stated")
            for sha256, timing in timings.items()
            if timing and timing.differs_from_version_1
        }

    def save(self, video_sha256: str, timing: Timing) -> None:
        timing.save(self._path(video_sha256))

    def discard_entries(self, video_sha256: str) -> bool:
        """Remove all that was made by a video's earlier clock. Returns whether it had features."""
        paths = [
            path
            for pattern in _CACHE_PATTERNS
            for path in self._workspace_folder.glob(pattern.format(video_sha256[:32]))
            if path.suffix in (".h5", ".parts", ".mp4", ".jpg", ".json")
        ]
        for path in paths:
            if path.is_dir():
                remove_parts(path)
            else:
                path.unlink(missing_ok=True)
        return any(path.suffix in (".h5", ".parts") for path in paths)

    def _path(self, video_sha256: str) -> Path:
        return self._workspace_folder / "timing" / f"{video_sha256[:32]}.json"
