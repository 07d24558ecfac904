"""Finds the files that a workspace can do without, and removes them."""

import logging
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from pipeline.core.errors import InputError, look_up
from pipeline.core.wording import in_bytes, named
from pipeline.storage.files import abandoned, remove_entry, size_bytes
from pipeline.storage.recipes import StreamRecipe
from pipeline.storage.runs import RunFolder
from pipeline.storage.workspace import Workspace
from pipeline.videos.folder import VideoFolder

logger = logging.getLogger(__name__)

_DESCRIPTION_BY_KIND = {
    "flow": "cached flow; features do not need it",
    "stale": "features that newer ones have replaced",
    "previews": "the reports' previews and thumbnails",
    "signatures": "summaries of features, by which runs recognise copies",
    "temporary": "left by commands that were killed",
    "other": "features of videos that the workspace does not follow",
}
# Other videos may be gone, so that their features could not be made again.
_DEFAULT_KINDS = tuple(kind for kind in _DESCRIPTION_BY_KIND if kind != "other")
_ENTRY_NAME = re.compile(r"[0-9a-f]{32}-[0-9a-f]{16}\.(h5|parts)")
_PREVIEW_NAME = re.compile(r"[0-9a-f]{32}\.(jpg|mp4)")


@dataclass(frozen=True)
class Cleaning:
    """The files of each kind that can be removed, their size, and whether they have been."""

    paths: dict[str, list[Path]]
    bytes_by_kind: dict[str, int]
    removed: bool = False

    def table(self) -> list[str]:
        """Return a line for each kind, with its size and what it is."""
        return [
            f"{kind:<11}{in_bytes(size):>9}  {_DESCRIPTION_BY_KIND[kind]}"
            for kind, size in self.bytes_by_kind.items()
        ]

    def remove(self) -> "Cleaning":
        """Log the table, remove the files, and return the cleaning as done."""
        for line in self.table():
            logger.info(line)
        for paths in self.paths.values():
            for path in paths:
                remove_entry(path)
        return replace(self, removed=True)

    def __str__(self) -> str:
        total = in_bytes(sum(self.bytes_by_kind.values()))
        if self.removed:
            return f"Freed {total}"
        return "\n".join([*self.table(), f"Nothing was removed. --yes frees {total}"])


def plan_cleaning(workspace: Workspace, kinds: Collection[str] | None = None) -> Cleaning:
    """Find the removable files of some kinds; by default, of all but `other`.

    The files of a video that another command is working on are spared.

    Raises:
        InputError: The folder is no workspace, or there is no such kind.
    """
    was_reviewed = workspace.review_folder.is_dir() or workspace.previews_folder.is_dir()
    if workspace.choices.feature_set is None and not was_reviewed:
        raise InputError(f"{workspace.path} is no workspace; check --workspace")
    kinds = kinds or _DEFAULT_KINDS
    for kind in kinds:
        look_up(kind, _DESCRIPTION_BY_KIND, "kind")
    stale, other = _unused_features(workspace) if {"stale", "other"} & set(kinds) else ([], [])
    if "other" in kinds and (out_of_reach := _folders_out_of_reach(workspace)):
        logger.info(f"Other videos' features stay, as they may be those of {named(out_of_reach)}")
        other = []
    candidates = {
        "flow": _cache_entries(workspace.flow_folder, _ENTRY_NAME),
        "stale": stale,
        "previews": _cache_entries(workspace.previews_folder, _PREVIEW_NAME),
        "signatures": filter(Path.is_file, [workspace.signatures_file]),
        "temporary": abandoned(workspace.path.rglob(".*.tmp")),
        "other": other,
    }
    busy_videos, paths = {name[:32] for name in workspace.claims.held()}, {}
    for kind in kinds:
        paths[kind] = [path for path in candidates[kind] if path.name[:32] not in busy_videos]
    return Cleaning(paths, {kind: sum(map(size_bytes, paths[kind])) for kind in paths})


def _cache_entries(folder: Path, name: re.Pattern[str]) -> Iterator[Path]:
    """Yield a cache folder's entries. We make no links there, so a link is the user's."""
    for path in folder.glob("*"):
        if name.fullmatch(path.name) and not path.is_symlink():
            yield path


def _folders_out_of_reach(workspace: Workspace) -> list[str]:
    if workspace.choices.videos_folder is None:
        return []
    return list(VideoFolder.followed(workspace).unreachable_folders)


def _recipes_in_use(workspace: Workspace) -> Iterator[StreamRecipe]:
    """Yield each stream's latest recipe, and those of the runs, fine-tuned or not."""
    yield from workspace.choices.recipe_by_stream.values()
    for run in map(RunFolder, workspace.runs_folder.glob("*/")):
        card = run.card()
        for recipe in card.recipes if card else ():
            if not isinstance(recipe, StreamRecipe):
                continue
            yield recipe
            if run.backbone.exists():
                tuned_sha256 = workspace.digests.sha256(run.backbone)
                yield recipe.model_copy(update={"weights_sha256": tuned_sha256})


def _unused_features(workspace: Workspace) -> tuple[list[Path], list[Path]]:
    """Return the stale entries, and those of other videos. Imported features are in neither."""
    in_use = {recipe.fingerprint for recipe in _recipes_in_use(workspace)}
    # An imported set may share its name, and so its folder, with an extracted one.
    imported_sets = filter(None, map(workspace.imported, workspace.choices.imported_sets))
    imported = {recipe.fingerprint for each in imported_sets for recipe in each.recipes}
    followed = {sha256[:32] for sha256 in workspace.sha256_by_name.values() if sha256}
    replaced = {sha256[:32] for sha256 in workspace.replaced}
    # Until every video has been identified, any entry might belong to one of them.
    all_identified = bool(followed) and None not in workspace.sha256_by_name.values()
    stale, other = [], []
    for stream, latest in workspace.choices.recipe_by_stream.items():
        for path in _cache_entries(workspace.features_folder / stream, _ENTRY_NAME):
            video, _, fingerprint = path.stem.partition("-")
            if fingerprint in imported:
                continue
            has_changed = all_identified and video in replaced
            has_latest = path.with_name(f"{video}-{latest.fingerprint}.h5").exists()
            is_leftover = path.suffix == ".parts" and path.with_suffix(".h5").exists()
            if has_changed or is_leftover or (has_latest and fingerprint not in in_use):
                stale.append(path)
            elif all_identified and video not in followed:
                other.append(path)
    return stale, other
