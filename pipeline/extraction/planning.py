"""Settles the recipes, from a command's options, the workspace's memory and the defaults."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Protocol, Self

from extractors.backbones.streams import (
    FEATURE_SETS,
    STREAMS,
    StoredModel,
    all_feature_sets,
    find_stream,
    streams_of,
)
from extractors.flow.settings import TVL1Settings
from pipeline.core.devices import Device, resolve_device
from pipeline.core.errors import InputError, look_up, validated
from pipeline.core.grid import rate_option
from pipeline.extraction.other_models import feature_set_name, named_features
from pipeline.extraction.sampling import Crop, Sampling, describe_crop, region_of
from pipeline.extraction.weights import WeightsOption, choose_weights, reporting_weights_errors
from pipeline.storage.recipes import CENTRE, FlowRecipe, Recipe, StreamRecipe
from pipeline.storage.workspace import Workspace

logger = logging.getLogger(__name__)

_REVISION = 1  # rises whenever the same recipe comes to give other values
_FLOW_BOUND_PX = 20


@dataclass(frozen=True, kw_only=True)
class FeatureOptions:
    """These are a command's options about features, as given. None leaves the choice to us."""

    features: str | None = None  # a feature set, a stream, or a model's name or folder
    fps: float | str | Fraction | None = None
    stride: int | None = None  # in frames
    crop: Crop | None = None
    weights: WeightsOption | None = None
    source_fps: float | str | Fraction | None = None  # of raw streams that state no rate
    device: Device = "auto"

    def __post_init__(self) -> None:
        self.source_rate()

    def source_rate(self) -> Fraction | None:
        """Return `source_fps` as a fraction, and raise `InputError` if it is no rate."""
        return None if self.source_fps is None else rate_option("--source-fps", self.source_fps)


@dataclass(frozen=True)
class Plan:
    """A plan is a feature set, with the recipe for each of its streams."""

    feature_set: str
    recipes: tuple[StreamRecipe, ...]

    @classmethod
    def remembered(cls, workspace: Workspace) -> Self:
        """Return the plan of the workspace's features, and raise `InputError` if it has none."""
        recipes = workspace.recipes()
        assert workspace.choices.feature_set is not None
        return cls(workspace.choices.feature_set, recipes)

    def __str__(self) -> str:
        grid = self.recipes[0].grid
        line = f"Features: {self.feature_set}, {float(grid.fps):g} fps, stride {grid.stride_frames}"
        line += f", {describe_crop(self.recipes[0].crop)}"
        if self.feature_set.startswith(("resnet50", "bninception")):
            line += " (i3d is the more accurate, slower choice)"
        return line


class FeatureNeeds(Protocol):
    """This is what a method asks of its features. Every `Method` class has these attributes."""

    features: str | None  # the set to extract, if the workspace's do not suit
    stride_frames: int  # the stride to extract it at
    longest_row_seconds: float  # features whose rows are further apart do not suit


def suits(needs: FeatureNeeds, recipe: Recipe) -> bool:
    """Tell whether a recipe's rows are close enough together for a method."""
    return 1 / recipe.grid.rows_per_second <= needs.longest_row_seconds


def make_recipe(
    stream: str, sampling: Sampling, weights_sha256: str, model: StoredModel | None = None
) -> StreamRecipe:
    """Return the recipe by which this version makes a stream.

    `model` describes a vision-language model that is not built in.

    Raises:
        InputError: If there is no such stream.
    """
    if stream not in streams_of(stream):
        look_up(stream, STREAMS, "stream")
    with reporting_weights_errors():
        backbone = find_stream(stream, model)
    short_side_px = backbone.short_side_px if sampling.crop == CENTRE else backbone.crop_px
    flow = FlowRecipe(
        revision=_REVISION,
        fps=sampling.fps,
        short_side_px=short_side_px,
        crop=sampling.crop,
        bound_px=_FLOW_BOUND_PX,
        tvl1=TVL1Settings().model_dump(),
    )
    return StreamRecipe(
        revision=_REVISION,
        fps=sampling.fps,
        short_side_px=short_side_px,
        crop=sampling.crop,
        stream=stream,
        weights_sha256=weights_sha256,
        crop_px=backbone.crop_px,
        stride_frames=sampling.stride,
        window_frames=backbone.window_frames or sampling.stride,
        flow=flow if backbone.modality == "flow" else None,
        model=dict(model) if model else None,
        plugin=dict(backbone.plugin) if backbone.plugin else None,
    )


def choose_plan(workspace: Workspace, options: FeatureOptions, *, download: bool = True) -> Plan:
    """Choose the features that the options name. What they leave open stays as it last was.

    The recipes are noted in the workspace's choices, but not yet saved. Without `download`,
    weights that have yet to be downloaded are left without a digest.

    Raises:
        InputError: If an option is bad, or the weights cannot be had.
    """
    choices, weights = workspace.choices, options.weights or {}
    if options.features and workspace.imported(options.features):
        raise InputError(
            f"{options.features} is an imported set here; give another --workspace to extract"
        )
    sampling = _choose_sampling(workspace, options)
    if options.features:
        feature_set, model = named_features(workspace, options.features, download)
    elif last_set := _extracted_feature_set(workspace):
        last = _last_recipe(workspace, last_set)
        feature_set, model = last_set, last.model if last else None
    else:
        feature_set, model = "i3d" if resolve_device(options.device) == "cuda" else "resnet50", None
    if earlier := choices.recipe_by_stream.get(feature_set):
        _check_installed(earlier)
    streams = streams_of(feature_set) or look_up(feature_set, all_feature_sets(), "feature set")
    with reporting_weights_errors():  # timm is missing, or has no such model
        sha256_by_stream = choose_weights(
            workspace, dict.fromkeys(streams, model), weights, download
        )
    for stream, sha256 in sha256_by_stream.items():
        choices.recipe_by_stream[stream] = make_recipe(stream, sampling, sha256, model)
    for name, members in FEATURE_SETS.items():
        if choices.recipe_by_stream.keys() >= set(members):
            choices.streams_by_set[name] = members
    return Plan(feature_set, workspace.recipes(feature_set))


def choose_plan_for_method(
    workspace: Workspace, needs: FeatureNeeds, options: FeatureOptions, preset: str | None = None
) -> Plan:
    """Choose the workspace's features if they suit a method, and otherwise some that do.

    Features at another stride displace none of the workspace's. A `preset` that has to extract
    takes the papers' framing, unless the workspace keeps to a region.
    """
    choices, defaults = workspace.choices, Sampling()
    last = _last_recipe(
        workspace, _given_set(workspace, options) or _extracted_feature_set(workspace)
    )
    is_suited = last is not None and suits(needs, last)
    if preset and options.crop is None and not is_suited:
        has_region = region_of(_choose_sampling(workspace, options).crop) is not None
        options = options if has_region else replace(options, crop=CENTRE)
    if is_suited or needs.stride_frames == defaults.stride:
        plan = choose_plan(workspace, options)
    else:
        earlier_recipes = dict(choices.recipe_by_stream)
        features = options.features or needs.features
        options = replace(options, features=features, fps=defaults.fps, stride=needs.stride_frames)
        plan = choose_plan(workspace, options)
        choices.recipe_by_stream |= earlier_recipes
    if preset and plan.recipes[0].crop != CENTRE:
        logger.warning(
            f"These features see the {describe_crop(plan.recipes[0].crop)}, and the paper's saw "
            "its centre; --crop centre extracts those"
        )
    return plan


def check_plan(plan: Plan, recipe_by_stream: Mapping[str, StreamRecipe]) -> None:
    """Refuse a run's plan if this version would make other features, or the workspace has others.

    Args:
        plan: The features that the run was trained on.
        recipe_by_stream: Those of the workspace's recipes that the plan has to agree with.

    Raises:
        InputError: It names each setting that differs.
    """
    for recipe in plan.recipes:
        _check_installed(recipe)
        sampling = Sampling(fps=recipe.fps, stride=recipe.stride_frames, crop=recipe.crop)
        current = make_recipe(recipe.stream, sampling, recipe.weights_sha256, recipe.model)
        if recipe.plugin and current.plugin != recipe.plugin:
            raise InputError(
                f"the backbone {recipe.stream} has changed since the run was trained; install "
                f"{recipe.plugin.get('package')} as it was then, or train again"
            )
        if differences := current.differences(recipe):
            raise InputError(
                f"this version makes {recipe.stream} with {differences} as the run did; train again"
            )
        if differences := recipe_by_stream.get(recipe.stream, recipe).differences(recipe):
            raise InputError(
                f"the workspace's {recipe.stream} features have {differences} as in the run; "
                "give --videos DIR to extract with the run's own recipe"
            )


def _check_installed(recipe: StreamRecipe) -> None:
    """Say which package to install, if the backbone of a stored recipe is gone."""
    if recipe.plugin and not streams_of(recipe.stream):
        raise InputError(
            f"the backbone {recipe.stream} came from the package {recipe.plugin.get('package')}; "
            "install that again"
        )


def _given_set(workspace: Workspace, options: FeatureOptions) -> str | None:
    """Return the name of the feature set that the options give, if they give one."""
    return feature_set_name(workspace, options.features) if options.features else None


def _extracted_feature_set(workspace: Workspace) -> str | None:
    """Return the name of the workspace's feature set, unless that was imported."""
    return None if workspace.imported() else workspace.choices.feature_set


def _last_recipe(workspace: Workspace, feature_set: str | None) -> StreamRecipe | None:
    """Return the last recipe of the first stream of a set that was ever extracted here."""
    known = workspace.choices.recipe_by_stream
    return next((known[name] for name in streams_of(feature_set or "") if name in known), None)


def _choose_sampling(workspace: Workspace, options: FeatureOptions) -> Sampling:
    """Take what is not given from these features as they last were, or else the workspace's."""
    choices = workspace.choices
    last = _last_recipe(workspace, _given_set(workspace, options))
    last = last or _last_recipe(workspace, choices.feature_set)
    values: dict[str, object] = {"fps": last.fps, "stride": last.stride_frames} if last else {}
    if any_recipe := last or next(iter(choices.recipe_by_stream.values()), None):
        values["crop"] = any_recipe.crop
    given = {"fps": options.fps, "stride": options.stride, "crop": options.crop}
    values |= {option: value for option, value in given.items() if value is not None}
    return validated(Sampling, **values)
