"""Finds the videos whose cached entries were made by another clock, and discards those entries.

A clock changes when a raw stream is given another rate. Format version 1 also timed some videos
unlike a player: it started at the first frame, guessed a missing rate, and believed the length
that the last frame states.
"""

import errno
import logging
from collections.abc import Callable, Iterable
from contextlib import suppress
from fractions import Fraction

from extractors.video.interface import VideoError
from pipeline.core.wording import named
from pipeline.storage.records import Problem, Timing
from pipeline.storage.workspace import Workspace
from pipeline.videos.files import VideoFile
from pipeline.videos.reader import VideoInfo, VideoReader

logger = logging.getLogger(__name__)

_FPS_GUESSED_BY_VERSION_1 = 25
_READ_ONLY_ERRORS = (errno.EROFS, errno.EACCES, errno.EPERM)


class _SettledElsewhereError(Exception):
    """Another command has put a video's times right meanwhile."""


def _differs_from_version_1(probe: VideoInfo) -> bool:
    """Tell whether format version 1 would have given this video other times."""
    if probe.source_fps is not None:
        return probe.source_fps != _FPS_GUESSED_BY_VERSION_1
    return probe.starts_before_first_frame or probe.last_frame_misstates_its_length


class Retiming:
    """A retiming keeps the timing records of one command's videos up to date."""

    def __init__(self, workspace: Workspace, source_fps: Fraction | None) -> None:
        self._workspace = workspace
        self._timings = workspace.timings
        self.given_source_fps = source_fps

    def source_fps(self, source: VideoFile) -> Fraction | None:
        """Return the rate for a video that states none: the one given now, or else earlier."""
        return self.given_source_fps or self._timings.source_fps(source.sha256)

    def is_settled(self, source: VideoFile) -> bool:
        """Tell, without opening a video, whether its entries are known to have the right times."""
        if source.sha256 is None or not self._timings.has(source.sha256):
            return False
        if self.given_source_fps is None:
            return True
        return self._timings.source_fps(source.sha256) in (None, self.given_source_fps)

    def has_wrong_times(self, source: VideoFile, probe: VideoInfo) -> bool:
        """Tell whether any entries that a video has were made by another clock."""
        if timing := source.sha256 and self._timings.get(source.sha256):
            return timing.source_fps != probe.source_fps
        return _differs_from_version_1(probe)

    def settle(self, source: VideoFile, probe: VideoInfo, check: Callable[[], None]) -> None:
        """Discard a video's entries if their times are wrong, and record its clock.

        `check` is called while a video is decoded or its claim is awaited, and may raise to stop.
        """
        assert source.sha256 is not None
        timing = Timing(
            source_fps=probe.source_fps, differs_from_version_1=_differs_from_version_1(probe)
        )
        if self.has_wrong_times(source, probe):
            timing.former_fps = self._timings.source_fps(source.sha256)
            self._discard_wrong_times(source, probe, timing, check)
        elif not self._timings.has(source.sha256):
            try:
                if self._workspace.problem(source.sha256, "partial"):
                    self._look_for_damage_again(source, check)
                self._timings.save(source.sha256, timing)
            except OSError as error:
                # In a read-only workspace the check is only repeated, but a rate has to be kept.
                if error.errno not in _READ_ONLY_ERRORS or probe.source_fps is not None:
                    raise

    def warn_of_unchecked(self, sources: Iterable[VideoFile]) -> None:
        """Warn of those of these videos whose times cannot be checked, as their files are away."""
        unchecked = [
            source.name
            for source in sources
            if source.sha256 and not self._timings.has(source.sha256) and not source.path.exists()
        ]
        if unchecked:
            logger.warning(
                "The times of features from version 0.1.0 are not checked while these videos are "
                f"away: {named(unchecked)}"
            )

    def _discard_wrong_times(
        self, source: VideoFile, probe: VideoInfo, timing: Timing, check: Callable[[], None]
    ) -> None:
        """Discard a video's entries under its claim, unless another command gets there first.

        That command's new entries are right, and it may hold the claim for hours to make them.
        """
        assert source.sha256 is not None

        def stop_if_needless() -> None:
            check()
            if not self.has_wrong_times(source, probe):
                raise _SettledElsewhereError

        claim = self._workspace.claims.awaiting(
            source.sha256[:32], source.name, check=stop_if_needless
        )
        with suppress(_SettledElsewhereError), claim:
            stop_if_needless()
            if self._workspace.discard_entries(source.sha256):
                times = f"--source-fps {timing.former_fps}" if timing.former_fps else "other times"
                logger.warning(f"{source.name}: its features had {times}, and are computed again")
            self._timings.save(source.sha256, timing)

    def _look_for_damage_again(self, source: VideoFile, check: Callable[[], None]) -> None:
        """Decode a partial video again, since format version 1 took some pauses for damage."""
        assert source.sha256 is not None
        with suppress(VideoError):
            if damage := VideoReader(source.path, check).find_damage():
                self._workspace.set_problem(source.sha256, Problem(state="partial", reason=damage))
            else:
                self._workspace.clear_problem(source.sha256, "partial")
