"""Tells folders of frames that are videos from folders of thumbnails, by their having a rate."""

from contextlib import suppress
from fractions import Fraction
from pathlib import Path

from pipeline.storage.digests import sample_of
from pipeline.storage.workspace import Workspace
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
