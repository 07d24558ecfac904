"""Removes what stopped workers have left in the caches, and no extraction will use."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from pipeline.storage.files import abandoned, remove_entry
from pipeline.storage.recipes import StreamRecipe
from pipeline.storage.sections import remove_sections
from pipeline.storage.workspace import Workspace


def remove_abandoned_files(workspace: Workspace, recipes: Sequence[StreamRecipe]) -> None:
    """Remove the temporary files of killed workers from the flow's and these streams' folders."""
    stream_folders = [workspace.features_folder / recipe.stream for recipe in recipes]
    for folder in (workspace.flow_folder, *stream_folders):
        for path in abandoned(folder.glob(".*.tmp")):
            path.unlink(missing_ok=True)


def remove_leftover_parts(workspace: Workspace) -> None:
    """Remove the parts of finished streams, and the guessed flow of finished videos.

    A kill just after a stream's joining leaves such parts. So does a section that is still being
    read when another reader finishes its video. Videos that someone has claimed are spared.
    """
    flow_folders = _parts_folders(workspace.flow_folder, "*.parts")
    feature_folders = _parts_folders(workspace.features_folder, "*/*.parts")
    if not (flow_folders or feature_folders):
        return
    with suppress(OSError):  # The workspace may be read-only.
        claimed = {name[:32] for name in workspace.claims.held()}
        unfinished = set()
        for folder in feature_folders:
            if not folder.with_suffix(".h5").exists():
                unfinished.add(folder.name[:32])
            elif folder.name[:32] not in claimed:
                remove_entry(folder)
        spared = claimed | unfinished
        for folder in flow_folders:
            if folder.name[:32] not in spared:
                remove_sections(folder)


def _parts_folders(cache_folder: Path, pattern: str) -> list[Path]:
    """List folders of parts. We make no links in a cache, so a link is the user's."""
    return [path for path in cache_folder.glob(pattern) if path.is_dir() and not path.is_symlink()]
