"""Chooses a stream's weights: a file that was given, now or earlier, or else the published one."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from extractors.backbones.streams import (
    StoredModel,
    Stream,
    all_feature_sets,
    canonical_name,
    find_stream,
    streams_of,
)
from extractors.backbones.weights import WeightsError
from pipeline.core.errors import InputError, look_up
from pipeline.storage.recipes import StreamRecipe
from pipeline.storage.workspace import Workspace

logger = logging.getLogger(__name__)

WeightsOption = Mapping[str, Path | str]  # by stream, or by a set whose streams share one file

_PUBLISHED = "published"  # given in place of a file, it returns a stream to its publisher's weights


@contextmanager
def reporting_weights_errors() -> Iterator[None]:
    """Raise `InputError` in place of the extractors' `WeightsError`, with the same message."""
    try:
        yield
    except WeightsError as error:
        raise InputError(str(error)) from error


def choose_weights(
    workspace: Workspace,
    model_by_stream: Mapping[str, StoredModel | None],
    weights: WeightsOption,
    download: bool,
) -> dict[str, str]:
    """Note the given files in the workspace's choices, and return each stream's weights' SHA-256.

    `model_by_stream` has the streams, each with the description that its recipe is to hold.
    Without `download`, published weights that are not here yet get an empty digest.

    Raises:
        InputError: If a file is missing or holds other weights, or a download fails.
    """
    choices, given = workspace.choices, _file_by_stream(weights)
    for stream, path in given.items():
        if path is None:
            choices.weights_by_stream.pop(stream, None)
            continue
        sha256, last = note_weights(workspace, path), choices.recipe_by_stream.get(stream)
        if last is None or last.weights_sha256 != sha256:
            from pipeline.extraction.engine import load_network

            # A wrong file is refused before it is remembered.
            load_network(stream, path, "cpu", last.model if last else model_by_stream.get(stream))
        choices.weights_by_stream[stream] = workspace.locator.remember(path)
        if stream not in model_by_stream:
            logger.info(
                f"The weights of {stream} are remembered, and used with --features {stream}"
            )
    return {
        stream: _weights_sha256(
            workspace, stream, model, was_given=stream in given, download=download
        )
        for stream, model in model_by_stream.items()
    }


def note_run_weights(
    workspace: Workspace, recipes: tuple[StreamRecipe, ...], weights: WeightsOption
) -> None:
    """Note where the weights of a run's recipes are on this machine.

    Raises:
        InputError: If a given file holds other weights than the run was trained with.
    """
    given = _file_by_stream(weights)
    for recipe in recipes:
        path = given.get(recipe.stream)
        if path is not None and note_weights(workspace, path) != recipe.weights_sha256:
            raise InputError(
                f"{path} is not the {recipe.stream} weights that the run was trained with "
                f"(SHA-256 {recipe.weights_sha256[:12]}); give those, or train again"
            )


def note_weights(workspace: Workspace, path: Path) -> str:
    """Note a weights file in the workspace's choices under its SHA-256, and return that digest."""
    sha256 = workspace.digests.sha256(path)
    workspace.choices.weights_by_sha256[sha256] = workspace.locator.remember(path)
    return sha256


def weights_file(workspace: Workspace, recipe: StreamRecipe) -> Path:
    """Return the file with exactly the weights that a recipe names, downloading it if need be.

    Raises:
        InputError: If neither a noted file nor the published one has the recipe's digest.
    """
    sha256 = recipe.weights_sha256
    noted = workspace.choices.weights_by_sha256.get(sha256)
    if noted is not None and noted.is_file() and workspace.digests.sha256(noted) == sha256:
        return noted
    # A publisher may state only the start of a file's SHA-256, or another kind of digest.
    stream = find_stream(recipe.stream, recipe.model)
    pin_kind, pin = stream.weights.pin.split(":")
    may_be_published = pin_kind != "sha256" or sha256.startswith(pin)
    if pin == sha256 or (noted is None and may_be_published):
        published = published_file(workspace, recipe.stream, stream)
        if workspace.digests.sha256(published) == sha256:
            return published
    last_seen = f", which are no longer at {noted}" if noted else ""
    raise InputError(
        f"{recipe.stream} needs the weights with SHA-256 {sha256[:12]}{last_seen}; "
        f"give that file with --weights {recipe.stream}=FILE"
    )


def _file_by_stream(weights: WeightsOption) -> dict[str, Path | None]:
    """Check the `--weights` option, and return each stream's file, or None for the published."""
    file_by_stream: dict[str, Path | None] = {}
    for name, file in weights.items():
        streams = streams_of(canonical_name(name)) or look_up(name, all_feature_sets(), "stream")
        path = None
        if file != _PUBLISHED:
            if len(streams) > 1 and len({find_stream(stream).weights for stream in streams}) > 1:
                raise InputError(f"give --weights a file for each of {' and '.join(streams)}")
            path = Path(file).expanduser().absolute()
            if not path.is_file():
                raise InputError(f"there is no weights file {file}")
        file_by_stream |= dict.fromkeys(streams, path)
    return file_by_stream


def _weights_sha256(
    workspace: Workspace, stream: str, model: StoredModel | None, *, was_given: bool, download: bool
) -> str:
    """Return the digest of a stream's weights. Cached features stay usable if the file is gone."""
    path = workspace.choices.weights_by_stream.get(stream)
    last = workspace.choices.recipe_by_stream.get(stream)
    if path is not None and path.is_file():
        return note_weights(workspace, path)
    if last and last.plugin and path is None and find_stream(stream).plugin != last.plugin:
        last = None  # A backbone that has changed may have other weights.
    if last is not None and not was_given:
        return last.weights_sha256
    if path is not None:
        raise InputError(f"{path} is gone; give it again with --weights {stream}=FILE")
    backbone = find_stream(stream, model)
    if not (download or backbone.weights.path.exists()):
        return ""
    return workspace.digests.sha256(published_file(workspace, stream, backbone))


def published_file(workspace: Workspace, name: str, stream: Stream) -> Path:
    """Return the file of a stream's published weights, which is downloaded and checked once."""
    published, digests = stream.weights, workspace.digests
    with reporting_weights_errors():
        if not published.path.exists():
            if published.source.url:  # Any other source only asks for a folder, or has no weights.
                logger.info(f"Fetching the weights of {name}")
            published.fetch()
            if stream.tokenizer:  # so that words need no network later; only they depend on it
                with suppress(WeightsError):
                    stream.tokenizer.fetch()
        elif not f"sha256:{digests.sha256(published.path)}".startswith(published.pin):
            # The file is another, or else its publisher states another kind of digest.
            digests.is_sound(published.path, lambda: published.fetch().exists())
    return published.path
