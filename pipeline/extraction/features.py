"""Gives each command the features that it needs, and extracts whatever the cache lacks.

Each function here returns a `FeatureCollection`. A bad video is listed among its problems, and the
other videos finish. Bad options raise `InputError` before the workspace changes.
"""

import logging
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path

from pydantic import ByteSize, TypeAdapter, ValidationError

from pipeline.core.devices import Device
from pipeline.core.errors import InputError
from pipeline.extraction.batch import Batch, ExecutionOptions, Extraction, survey_videos
from pipeline.extraction.collection import FeatureCollection
from pipeline.extraction.importing.for_runs import check_fits_run
from pipeline.extraction.other_models import take_in_run_model
from pipeline.extraction.planning import (
    FeatureNeeds,
    FeatureOptions,
    Plan,
    check_plan,
    choose_plan,
    choose_plan_for_method,
    suits,
)
from pipeline.extraction.weights import note_run_weights, note_weights
from pipeline.storage.locations import real_path
from pipeline.storage.recipes import StreamRecipe
from pipeline.storage.records import ImportedSet
from pipeline.storage.runs import RunCard
from pipeline.storage.workspace import Workspace
from pipeline.videos import Videos
from pipeline.videos.files import VideoFile
from pipeline.videos.folder import Selection, VideoFolder
from pipeline.videos.reader import start_spare_process

__all__ = [
    "ChosenVideos",
    "FeatureOptions",
    "extract_videos",
    "features_for_method",
    "features_for_run",
    "features_for_search",
    "features_of_imported",
    "features_of_sources",
    "imported_for_run",
    "only_videos",
    "run_recipes",
    "survey_for_search",
    "with_weights",
]

logger = logging.getLogger(__name__)

_ALL = Selection()


@dataclass(frozen=True)
class ChosenVideos:
    """These are videos that the caller has already picked, on account of a folder.

    Attributes:
        folder: The folder that the command was given, or else the workspace's.
        files: The videos, sorted by name. One that has a digest and features need not be there.
        are_default: Whether the command was given no videos.
    """

    folder: VideoFolder
    files: Sequence[VideoFile]
    are_default: bool


def extract_videos(
    workspace: Workspace,
    videos: Videos | None,
    options: FeatureOptions,
    execution: ExecutionOptions,
    selection: Selection,
    *,
    flow_cache: int | str | None = None,
    dry_run: bool = False,
) -> Extraction:
    """Do the work of `pipeline extract`, whose videos and features become the workspace's.

    The arguments are that command's. After a `dry_run` nothing has changed, and the result holds
    an estimate but no videos.
    """
    folder = VideoFolder.choose(workspace, videos, options.source_rate())
    if flow_cache is not None:
        workspace.choices.flow_cache_bytes = _flow_cache_bytes(flow_cache)
    if not workspace.sha256_by_name.keys() >= set(folder.names):
        start_spare_process()  # It loads its libraries while this process loads PyTorch.
    plan = choose_plan(workspace, options, download=not dry_run)
    if not dry_run:
        workspace.choices.feature_set = plan.feature_set
        return _adopt_and_extract(folder, plan, options, execution, selection)
    logger.info(str(plan))
    sources = folder.sampled_files(selection)
    estimate = survey_videos(workspace, sources, plan, execution, options.source_rate()).estimate
    return Extraction(
        workspace, plan.feature_set, plan.recipes, {}, {}, computed=0, estimate=estimate
    )


def features_for_method(
    workspace: Workspace,
    source: VideoFolder | ImportedSet,
    needs: FeatureNeeds,
    options: FeatureOptions,
    *,
    preset: str | None = None,
    default_features: str | None = None,
    needs_flow_again: bool = False,
) -> FeatureCollection:
    """Return the features to train a method on. A folder's videos become the workspace's.

    Args:
        workspace: Where the features are cached.
        source: The videos or the imported set, as `choose_source` gives them.
        needs: The method's class.
        options: What the command was given.
        preset: The name of the paper's preset, if one is used. It prefers the paper's framing.
        default_features: The set to extract if the options name none, in place of the workspace's.
        needs_flow_again: Whether training will read the flow, which is then kept on a GPU too.
    """
    if isinstance(source, VideoFolder):
        options = replace(options, features=options.features or default_features)
        plan = choose_plan_for_method(workspace, needs, options, preset)
        execution = ExecutionOptions(options.device, keeps_flow=needs_flow_again or None)
        return _adopt_and_extract(source, plan, options, execution, Selection())
    collection = features_of_imported(workspace, source, options)
    if not suits(needs, source.recipes[0]):
        seconds = needs.longest_row_seconds
        logger.warning(f"Rows over {seconds:g} s apart give this method coarse boundaries")
    return collection


def features_of_imported(
    workspace: Workspace, imported: ImportedSet, options: FeatureOptions
) -> FeatureCollection:
    """Return an imported set's features, and refuse the options that only videos can follow."""
    if options.crop is not None:
        raise InputError("imported features have no picture to crop; drop --crop")
    logger.info(str(imported))
    return FeatureCollection.of_imported(workspace, imported)


def features_for_run(
    workspace: Workspace,
    videos: Videos | ChosenVideos | None,
    card: RunCard,
    needs: FeatureNeeds,
    options: FeatureOptions,
    *,
    tuned_weights: Path | None = None,
    execution: ExecutionOptions | None = None,
    selection: Selection = _ALL,
) -> FeatureCollection:
    """Return features like those that a run was trained on. The workspace keeps its own videos.

    Cached flow is used, but no new flow is stored, since nothing would read it.

    Args:
        workspace: Where the features are cached.
        videos: A folder or a list of paths. None means the workspace's videos or, for a run on
            imported features, the set that the options name or that has the run's set's name.
        card: What the run records of its features.
        needs: The class of the run's method.
        options: What the command was given.
        tuned_weights: The backbone's weights, if the run has fine-tuned them.
        execution: What does the work, if not this machine's default.
        selection: The share of the videos to take, unless they are chosen already.

    Raises:
        InputError: If the features at hand, or the weights given, are unlike the run's.
    """
    if imported := imported_for_run(workspace, videos, card, options, selection):
        logger.info(str(imported.imported))
        return imported
    if options.features and not take_in_run_model(workspace, options.features, card.feature_set):
        raise InputError(f"the run takes {card.feature_set} features of videos; drop --features")
    plan = Plan(card.feature_set, run_recipes(workspace, card, tuned_weights))
    execution = replace(execution or ExecutionOptions(options.device), keeps_flow=False)
    if isinstance(videos, ChosenVideos):
        folder, is_default = replace(videos.folder, workspace=workspace), videos.are_default
    else:
        folder = VideoFolder.choose(workspace, videos, options.source_rate())
        is_default = videos is None
    at_hand = workspace.choices.recipe_by_stream if is_default and tuned_weights is None else {}
    check_plan(plan, {stream: recipe for stream, recipe in at_hand.items() if suits(needs, recipe)})
    note_run_weights(workspace, plan.recipes, options.weights or {})

    logger.info(str(plan))
    sources = videos.files if isinstance(videos, ChosenVideos) else folder.sampled_files(selection)
    batch = survey_videos(workspace, sources, plan, execution, options.source_rate())
    return _extract_aside(folder, batch.prepared())


def run_recipes(
    workspace: Workspace, card: RunCard, tuned_weights: Path | None
) -> tuple[StreamRecipe, ...]:
    """Return the recipes by which a run's features are extracted; none if they are imported."""
    recipes = card.extracted_recipes
    if recipes and tuned_weights is not None:
        return (with_weights(workspace, recipes[0], tuned_weights),)
    return recipes


def imported_for_run(
    workspace: Workspace,
    videos: Videos | ChosenVideos | None,
    card: RunCard,
    options: FeatureOptions,
    selection: Selection,
) -> FeatureCollection | None:
    """Do what `features_for_run` does for a run on imported features; return None for any other."""
    if run_recipes(workspace, card, None):
        return None
    name = (options.features or card.feature_set) if videos is None else None
    features = _imported_like_the_runs(workspace, name, card)
    names = sorted({*features.sha256_by_name, *features.problems})
    return only_videos(features, names[selection.shard :: selection.shards])


def only_videos(features: FeatureCollection, videos: Collection[str]) -> FeatureCollection:
    """Narrow a collection to the videos with these names."""
    names = set(videos)
    return replace(
        features,
        sha256_by_name={k: sha256 for k, sha256 in features.sha256_by_name.items() if k in names},
        problems={name: why for name, why in features.problems.items() if name in names},
    )


def survey_for_search(folder: VideoFolder, options: FeatureOptions) -> Batch:
    """Plan the features that a search takes, and find out which are missing. This saves nothing.

    A stream that the workspace has already keeps its recipe and weights for later commands,
    whatever the options say for this one.
    """
    workspace, choices = folder.workspace, folder.workspace.choices
    earlier = choices.model_copy(deep=True)
    plan = choose_plan(workspace, options)
    choices.recipe_by_stream |= earlier.recipe_by_stream
    for stream in earlier.recipe_by_stream:
        choices.weights_by_stream.pop(stream, None)
    choices.weights_by_stream |= earlier.weights_by_stream
    logger.info(str(plan))
    if any(choices.recipe_by_stream[recipe.stream] != recipe for recipe in plan.recipes):
        logger.info(
            "The workspace keeps its own crop and weights, so give these again with the next "
            "search, or make them its own with `pipeline extract`"
        )
    keeps_flow = None if _is_new(workspace) or _follows(workspace, folder) else False
    execution = ExecutionOptions(options.device, keeps_flow=keeps_flow)
    return survey_videos(workspace, folder.sampled_files(), plan, execution, options.source_rate())


def features_for_search(folder: VideoFolder, batch: Batch) -> FeatureCollection:
    """Extract what `survey_for_search` has found missing.

    A workspace that has no features yet takes on these, and their videos. Any other keeps its own.
    """
    workspace, batch = folder.workspace, batch.prepared()
    if _is_new(workspace):
        workspace.choices.feature_set = batch.plan.feature_set
    elif not _follows(workspace, folder):
        return _extract_aside(folder, batch)
    return _follow_and_extract(folder, batch, Selection())


def features_of_sources(
    workspace: Workspace,
    sources: Sequence[VideoFile],
    plan: Plan,
    device: Device,
    source_fps: Fraction | None = None,
) -> FeatureCollection:
    """Return the features of these very videos by these very recipes, as fine-tuning needs."""
    batch = survey_videos(workspace, sources, plan, ExecutionOptions(device), source_fps)
    return batch.prepared().run()


def with_weights(workspace: Workspace, recipe: StreamRecipe, weights: Path) -> StreamRecipe:
    """Return a recipe with other weights, which the workspace then knows where to find."""
    return recipe.model_copy(update={"weights_sha256": note_weights(workspace, weights.resolve())})


def _adopt_and_extract(
    folder: VideoFolder,
    plan: Plan,
    options: FeatureOptions,
    execution: ExecutionOptions,
    selection: Selection,
) -> Extraction:
    """Make a folder's videos the workspace's, and bring their features up to date."""
    logger.info(str(plan))
    workspace, choices = folder.workspace, folder.workspace.choices
    sources = folder.sampled_files(selection)
    batch = survey_videos(workspace, sources, plan, execution, options.source_rate()).prepared()
    # Only now, with nothing left to refuse, does the workspace take on the new choices.
    if choices.feature_set is None or workspace.imported():
        choices.feature_set = plan.feature_set
    return _follow_and_extract(folder, batch, selection)


def _follow_and_extract(folder: VideoFolder, batch: Batch, selection: Selection) -> Extraction:
    """Run a prepared batch of a folder's videos, which the workspace follows from now on."""
    workspace = folder.workspace
    if not folder.follow():
        return _extract_aside(folder, batch)

    def save_names(sources: Sequence[VideoFile]) -> None:
        sha256_by_name = {
            source.name: source.sha256
            for source in sources
            if not source.is_unread and source.name not in folder.unreachable_folders
        }
        workspace.save_videos(folder.all_names, sha256_by_name, selection.name)

    def save_names_if_still_followed(sources: Sequence[VideoFile]) -> None:
        if _follows(Workspace(workspace.path), folder):  # Another command may have named another.
            save_names(sources)

    save_names(batch.sources)
    workspace.save_choices()
    return batch.run(save_names_if_still_followed)


def _extract_aside(folder: VideoFolder, batch: Batch) -> Extraction:
    """Run a prepared batch of a folder's videos, and leave the workspace following its own."""
    workspace = folder.workspace
    workspace.save_choices()
    extraction = batch.run()
    if not _follows(workspace, folder):
        # Shards do this at the same time. A read-only workspace has no claims, and keeps nothing.
        with suppress(OSError), workspace.claims.awaiting("other-videos", "", quietly=True):
            workspace.remember_other_videos(extraction.sha256_by_name)
    return extraction


def _is_new(workspace: Workspace) -> bool:
    return workspace.choices.feature_set is None and workspace.choices.videos_folder is None


def _follows(workspace: Workspace, folder: VideoFolder) -> bool:
    followed = workspace.choices.videos_folder
    return followed is not None and real_path(followed) == real_path(folder.path)


def _imported_like_the_runs(
    workspace: Workspace, name: str | None, card: RunCard
) -> FeatureCollection:
    imported = workspace.imported(name) if name else None
    if imported is None:
        raise InputError(
            f"the run learnt from imported {card.feature_set} features, which cannot be made here; "
            "bring in the new videos' with `pipeline import`, and name them with --features"
        )
    check_fits_run(imported, card)
    return FeatureCollection.of_imported(workspace, imported)


def _flow_cache_bytes(size: int | str) -> int | None:
    if size == "auto":
        return None
    try:
        return int(TypeAdapter(ByteSize).validate_python(size))
    except ValidationError as error:
        raise InputError(f"--flow-cache {size} is no size; write 0, 500MB, 2TB or auto") from error
