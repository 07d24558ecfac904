"""`pipeline clean`."""

import shutil
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from pipeline.console import in_bytes, say
from pipeline.errors import InputError, look_up
from pipeline.storage.files import abandoned, size_bytes
from pipeline.storage.recipes import Recipe, StreamRecipe
from pipeline.storage.runs import RunFolder
from pipeline.storage.workspace import Workspace

_KINDS = {
    "flow": "cached flow; features do not need it",
    "stale": "features of other videos, or by recipes that neither the workspace nor a run has",
    "previews": "the reports' previews and thumbnails",
    "temporary": "left by commands that were killed",
}


@dataclass(frozen=True)
class Cleaning:
    paths: dict[str, list[Path]]  # by kind
    bytes_by_kind: dict[str, int]
    removed: bool

    def table(self) -> list[str]:
        return [
            f"{kind:<10}{in_bytes(size):>10}  {_KINDS[kind]}"
            for kind, size in self.bytes_by_kind.items()
        ]

    def __str__(self) -> str:
        total = in_bytes(sum(self.bytes_by_kind.values()))
        if self.removed:
            return f"Freed {total}"
        return "\n".join([*self.table(), f"Nothing was removed. --yes frees {total}"])


def clean(
    kinds: Collection[str] | None = None, *, yes: bool = False, workspace: Path | str = "workspace"
) -> Cleaning:
    """Find what can go, of all kinds unless some are named. Only `yes` removes it."""
    space = Workspace(workspace)
    if space.choices.feature_set is None:
        raise InputError(f"{space.path} is no workspace; check --workspace")
    for kind in kinds or ():
        look_up(kind, _KINDS, "kind")
    found = {
        "flow": space.flow_folder.glob("[!.]*"),
        "stale": _stale(space),
        "previews": space.previews_folder.glob("[!.]*"),
        "temporary": abandoned(space.path.rglob(".*.tmp")),
    }
    busy = space.claims.held()
    paths = {kind: [p for p in found[kind] if p.name[:32] not in busy] for kind in kinds or _KINDS}
    sizes = {kind: sum(map(size_bytes, own)) for kind, own in paths.items()}
    if yes:
        for line in Cleaning(paths, sizes, False).table():
            say(line)
        for path in (path for own in paths.values() for path in own):
            shutil.rmtree(path, ignore_errors=True) if path.is_dir() else path.unlink(
                missing_ok=True
            )
    return Cleaning(paths, sizes, yes)


def _stale(space: Workspace) -> Iterator[Path]:
    """Imported features cannot be made again, so they stay while their set lists them."""
    recipes: list[Recipe] = [*space.choices.recipe_by_stream.values()]
    for run in map(RunFolder, space.runs_folder.glob("*/")):
        for recipe in card.recipes if (card := run.card()) else ():
            recipes.append(recipe)
            if isinstance(recipe, StreamRecipe) and run.backbone.exists():
                tuned = {"weights_sha256": space.digests.sha256(run.backbone)}
                recipes.append(recipe.model_copy(update=tuned))
    videos = {*space.sha256_by_name.values()}
    for imported in filter(None, map(space.imported, space.choices.imported_sets)):
        recipes += imported.recipes
        videos |= {*imported.sha256_by_name.values()}
    fingerprints = {recipe.fingerprint for recipe in recipes}
    # Until every video has been identified, any entry might be one's.
    known = None if None in videos else {sha256[:32] for sha256 in videos if sha256}
    for path in space.features_folder.rglob("*-*.*"):
        video, _, fingerprint = path.stem.partition("-")
        if path.suffix in (".h5", ".parts") and (
            fingerprint not in fingerprints
            or (known is not None and video not in known)
            or (path.suffix == ".parts" and path.with_suffix(".h5").exists())
        ):
            yield path
