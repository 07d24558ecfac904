"""Chooses the videos that a search goes through, and the feature set in which it does."""

from contextlib import suppress
from fractions import Fraction

from extractors.backbones.streams import STREAMS, streams_of
from pipeline.core.errors import InputError
from pipeline.extraction.words import takes_words
from pipeline.storage.records import ImportedSet
from pipeline.storage.workspace import Workspace
from pipeline.videos import Videos
from pipeline.videos.folder import VideoFolder

DEFAULT_FEATURE_SET = "siglip"

# An imported set with one of these names, and that model's width, is taken for the model's rows.
_IMPORTABLE_MODELS = ("siglip", "xclip")


def choose_videos_and_features(
    workspace: Workspace,
    videos: Videos | None,
    features: str | None,
    *,
    has_words: bool,
    source_fps: Fraction | None = None,
) -> tuple[VideoFolder | ImportedSet, str]:
    """Return what to search, and the name of the feature set.

    Without `features`, it is the first of the workspace's usable sets that is cached for these
    videos. Failing that, it is the first usable one, or else the default.

    Raises:
        InputError: There are no videos, or there are words and the features take none.
    """
    if features:
        imported = workspace.imported(features) if videos is None else None
        is_known = imported or streams_of(features)  # Planning says what is wrong with any other.
        if has_words and is_known and not _suits_words(imported, features):
            raise _no_words_error(imported, features)
        return imported or VideoFolder.choose(workspace, videos, source_fps), features

    has_folder = videos is not None or workspace.choices.videos_folder is not None
    folder, uncached = None, []
    for name in _preferred_sets(workspace, has_words):
        imported = workspace.imported(name)
        if has_words and not _suits_words(imported, name):
            continue
        if imported and videos is None:
            return imported, name
        if has_folder and not imported:
            folder = folder or VideoFolder.choose(workspace, videos, source_fps)
            if _has_any_cached(folder, name):
                return folder, name
            uncached.append(name)
    if not has_folder and (imported := workspace.imported()):
        raise _no_words_error(imported, imported.name)
    return folder or VideoFolder.choose(workspace, videos, source_fps), [
        *uncached,
        DEFAULT_FEATURE_SET,
    ][0]


def _preferred_sets(workspace: Workspace, has_words: bool) -> list[str]:
    """List the sets to consider, the best first. Examples keep to the last search's features."""
    choices = workspace.choices
    names = [choices.search_set, choices.feature_set]
    if has_words:
        names = [*reversed(names), *choices.recipe_by_stream, *choices.imported_sets]
    return [name for name in dict.fromkeys(names) if name]


def _suits_words(imported: ImportedSet | None, name: str) -> bool:
    if imported is None:
        return takes_words(name)
    width = sum(recipe.width for recipe in imported.recipes)
    return name in _IMPORTABLE_MODELS and width == STREAMS[name].width


def _has_any_cached(folder: VideoFolder, feature_set: str) -> bool:
    workspace = folder.workspace
    try:
        recipes = workspace.recipes(feature_set)
    except InputError:  # Its streams are not all there, or were last extracted differently.
        return False
    if folder.is_followed or folder.path_by_name is None:
        return any(workspace.has(sha256, recipes) for sha256 in workspace.sha256_by_name.values())
    for path in folder.path_by_name.values():
        with suppress(OSError):
            if workspace.has(workspace.digests.recall(path), recipes):
                return True
    return False


def _no_words_error(imported: ImportedSet | None, name: str) -> InputError:
    remedy = "use --features siglip or --features xclip"
    if imported:
        remedy += ", with --videos DIR"
    if imported and name in _IMPORTABLE_MODELS:
        return InputError(
            f"the imported {name} features are not {STREAMS[name].width} wide as that model's are, "
            "so they take no words; search by example with --like, or import the model's own rows"
        )
    return InputError(
        f"{name} features share no space with text; search by example with --like alone, "
        f"or {remedy}"
    )
