"""Decides which videos a given frame rate is for, and which folders of frames are videos at all."""

from collections.abc import Iterable
from contextlib import suppress
from fractions import Fraction
from pathlib import Path

from pipeline.core.errors import InputError
from pipeline.storage.digests import sample_of
from pipeline.storage.records import Timing, Timings
from pipeline.storage.workspace import Workspace
from pipeline.videos.files import VideoFile
from pipeline.videos.finding import FrameFolderChoice


def having_a_rate(
    workspace: Workspace, source_fps: Fraction | None = None, *, is_followed: bool = False
) -> FrameFolderChoice:
    """Choose every folder if a rate is given now, and else those that were given one earlier.

    Args:
        workspace: It remembers the rates.
        source_fps: The rate that this command was given.
        is_followed: Whether the folders lie among the workspace's videos, and go by their names
            there. One that has changed is then still chosen, and asks for its rate again.
    """

    def has_rate(name: str, path: Path) -> bool:
        if source_fps or (is_followed and name in workspace.sha256_by_name):
            return True
        with suppress(OSError):
            digests = workspace.digests
            if digests.may_know(path):
                sha256 = digests.recall(path) or digests.recall_sample(sample_of(path))
                return workspace.timings.source_fps(sha256) is not None
        return False

    return has_rate


def check_given_rate(videos: Iterable[VideoFile], source_fps: Fraction, timings: Timings) -> None:
    """Raise an InputError if a rate would change some videos' times, and may be meant for others.

    It is taken for a correction only if all the videos that need a rate have had the same one.
    """
    name_by_rate: dict[Fraction | None, str] = {}
    corrected_from: dict[Fraction, str] = {}
    for video in videos:
        sha256 = video.expected_sha256
        timing = (timings.get(sha256) if sha256 else None) or Timing()
        if timing.source_fps == source_fps and timing.former_fps:
            corrected_from.setdefault(timing.former_fps, video.name)
        elif timing.source_fps or (video.signature and video.path.is_dir()):
            name_by_rate.setdefault(timing.source_fps, video.name)
    earlier_fps = next((fps for fps in name_by_rate if fps not in (None, source_fps)), None)
    if earlier_fps is None:
        return
    name = name_by_rate.pop(earlier_fps)
    # Videos that were corrected from this very rate show only that a correction was interrupted.
    corrected_from.pop(earlier_fps, None)
    if other := next(iter([*name_by_rate.values(), *corrected_from.values()]), None):
        raise InputError(
            f"{name} has --source-fps {earlier_fps} and {other} has not, so {source_fps} may not "
            "be right for both; give it with --videos for just the videos that it is for, "
            "and then leave it out"
        )
