"""Settles recipes and weights from the options, the workspace's memory and the defaults."""

from collections.abc import Mapping
from fractions import Fraction
from pathlib import Path

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from extractors.backbones.streams import FEATURE_SETS, STREAMS
from extractors.backbones.weights import WeightsError
from extractors.flow.settings import TVL1Settings
from pipeline.console import say
from pipeline.devices import Device, resolve_device
from pipeline.errors import InputError, first_fault, look_up
from pipeline.storage.recipes import FlowRecipe, StreamRecipe
from pipeline.storage.workspace import Workspace

WeightsOption = Mapping[str, Path | str]  # by stream, or by a set whose streams share one file

_REVISION = 1
_SHORT_SIDE_PX = 256
_CROP_PX = 224
_FLOW_BOUND_PX = 20
_PUBLISHED = "published"  # as a file name, returns a stream to its publisher's weights


class Sampling(BaseModel):
    """The defaults are the papers'."""

    model_config = ConfigDict(frozen=True)

    fps: Fraction = Field(Fraction(25), ge=Fraction(1, 100), le=240)
    stride: int = Field(16, ge=1, le=10_000)


def make_recipe(stream: str, sampling: Sampling, weights_sha256: str) -> StreamRecipe:
    spec = look_up(stream, STREAMS, "stream")
    flow = FlowRecipe(
        revision=_REVISION,
        fps=sampling.fps,
        short_side_px=_SHORT_SIDE_PX,
        bound_px=_FLOW_BOUND_PX,
        tvl1=TVL1Settings().model_dump(),
    )
    return StreamRecipe(
        revision=_REVISION,
        fps=sampling.fps,
        short_side_px=_SHORT_SIDE_PX,
        stream=stream,
        weights_sha256=weights_sha256,
        crop_px=_CROP_PX,
        stride_frames=sampling.stride,
        window_frames=spec.window_frames or sampling.stride,
        flow=flow if spec.modality == "flow" else None,
    )


def given_weights(weights: WeightsOption) -> dict[str, Path | None]:
    """Files by stream, with None for the published weights."""
    files: dict[str, Path | None] = {}
    for name, file in weights.items():
        streams = look_up(name, FEATURE_SETS, "stream")
        if len({STREAMS[stream].weights for stream in streams}) > 1:
            raise InputError(f"give --weights a file for each of {' and '.join(streams)}")
        path = None if file == _PUBLISHED else Path(file).expanduser().absolute()
        if path is not None and not path.is_file():
            raise InputError(f"there is no weights file {file}")
        files |= dict.fromkeys(streams, path)
    return files


def choose_recipes(
    workspace: Workspace,
    features: str | None,
    fps: float | str | Fraction | None,
    stride: int | None,
    weights: WeightsOption,
    device: Device,
) -> tuple[StreamRecipe, ...]:
    """The recipes for `extract`. They are noted in the workspace's choices, but not yet saved."""
    choices = workspace.choices
    sampling = _choose_sampling(workspace, features, fps, stride)
    features = features or choices.feature_set
    if features is None:
        features = "i3d" if resolve_device(device) == "cuda" else "resnet50"
    streams = look_up(features, FEATURE_SETS, "feature set")
    given = given_weights(weights)
    for stream, path in given.items():
        _remember_weights(workspace, stream, path)
    for stream in streams:
        sha256 = _current_weights_sha256(workspace, stream, afresh=stream in given)
        choices.recipe_by_stream[stream] = make_recipe(stream, sampling, sha256)
    choices.feature_set = features
    for name, members in FEATURE_SETS.items():
        if choices.recipe_by_stream.keys() >= set(members):
            choices.streams_by_set[name] = members
    return workspace.recipes(features)


def _choose_sampling(
    workspace: Workspace, features: str | None, fps: float | str | Fraction | None, stride: int | None
) -> Sampling:
    """What is not given stays as these features, or else the workspace's, last had it."""
    known = workspace.choices.recipe_by_stream
    sets = (features or "", workspace.choices.feature_set or "")
    last = next((known[s] for name in sets for s in FEATURE_SETS.get(name, ()) if s in known), None)
    values: dict[str, object] = {"fps": last.fps, "stride": last.stride_frames} if last else {}
    if fps is not None:
        values["fps"] = str(fps)  # so that 29.97 is exactly that
    if stride is not None:
        values["stride"] = stride
    try:
        return Sampling.model_validate(values)
    except ValidationError as error:
        raise InputError(f"--{first_fault(error)}") from error
    except ZeroDivisionError as error:
        raise InputError("--fps: divides by zero") from error


def _remember_weights(workspace: Workspace, stream: str, path: Path | None) -> None:
    choices = workspace.choices
    if path is None:
        choices.weights_by_stream.pop(stream, None)
        return
    sha256 = workspace.digests.sha256(path)
    last = choices.recipe_by_stream.get(stream)
    if last is None or last.weights_sha256 != sha256:
        from pipeline.extraction.engine import load_network

        load_network(stream, path, "cpu")  # a wrong file is refused before it is remembered
    choices.weights_by_stream[stream] = choices.weights_by_sha256[sha256] = path


def _current_weights_sha256(workspace: Workspace, stream: str, afresh: bool) -> str:
    """Cached features stay usable when their weights are no longer at hand."""
    choices = workspace.choices
    path, last = choices.weights_by_stream.get(stream), choices.recipe_by_stream.get(stream)
    if path is not None and path.is_file():
        sha256 = workspace.digests.sha256(path)
        choices.weights_by_sha256[sha256] = path
        return sha256
    if last is not None and not afresh:
        return last.weights_sha256
    if path is not None:
        raise InputError(f"{path} is gone; give it again with --weights {stream}=FILE")
    return workspace.digests.sha256(_fetch_published(stream))


def weights_file(workspace: Workspace, recipe: StreamRecipe) -> Path:
    """The very weights that a recipe names."""
    wanted = recipe.weights_sha256
    path = workspace.choices.weights_by_sha256.get(wanted)
    if path is not None and path.is_file() and workspace.digests.sha256(path) == wanted:
        return path
    kind, pinned = STREAMS[recipe.stream].weights.pin.split(":")
    if pinned == wanted or (kind != "sha256" and path is None):
        published = _fetch_published(recipe.stream)
        if workspace.digests.sha256(published) == wanted:
            return published
    raise InputError(
        f"{recipe.stream} needs the weights with SHA-256 {wanted[:12]}"
        + (f", which are no longer at {path}" if path else "")
        + f"; give that file with --weights {recipe.stream}=FILE"
    )


def _fetch_published(stream: str) -> Path:
    published = STREAMS[stream].weights
    if not published.path.exists():
        say(f"Downloading the weights of {stream}")
    try:
        return published.fetch()
    except WeightsError as error:
        raise InputError(str(error)) from error


def describe(features: str, recipe: StreamRecipe) -> str:
    """The line by which every command says which features it works with."""
    line = f"Features: {features}, {float(recipe.fps):g} fps, {recipe.stride_frames} frames a row"
    if not features.startswith("i3d"):
        line += " (--features i3d is more accurate, and slower)"
    return line
