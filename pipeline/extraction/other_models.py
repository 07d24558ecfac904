"""Takes in the vision-language model that `--features` gives as a folder or as a name on the Hub.

Its description goes into the recipe, so workers and later commands need only its weights file.
"""

import hashlib
import logging
import os
import re
import shutil
from pathlib import Path
from typing import NamedTuple

from extractors.backbones.streams import (
    FOLDER_PREFIX,
    STREAMS,
    StoredModel,
    canonical_name,
    find_stream,
    is_other_model,
    streams_of,
)
from extractors.backbones.vision_language.files import TOKENIZER_FILE, FolderModel, HubModel
from extractors.backbones.weights import WeightsError
from pipeline.core.errors import InputError
from pipeline.extraction.weights import reporting_weights_errors
from pipeline.storage.workspace import Workspace

logger = logging.getLogger(__name__)

_NAME_CHARACTERS = 60  # of a folder's name, in its set's
_DIGEST_DIGITS = 12
_SIGLIP_PIECES_SHA256 = "1e5036bed065526c3c212dfbe288752391797c4bb1a284aa18c9a0b23fcaf8ec"


class NamedFeatures(NamedTuple):
    """These are the features that `--features` means, with the model if it is not built in."""

    feature_set: str
    model: StoredModel | None = None


def model_folder(features: str) -> Path | None:
    """Return the folder that `--features` names. A built-in set's or timm's name is never one."""
    if streams_of(features) and not is_other_model(features):
        return None
    folder = Path(os.path.expanduser(features))  # noqa: PTH111 (Path's raises for unknown users)
    return folder if features and os.path.isdir(folder) else None  # noqa: PTH112 (long names)


def feature_set_name(workspace: Workspace, features: str) -> str:
    """Return the name under which the features that `--features` gives are cached.

    This needs no network. A folder is named after its content, so a changed one has another name.

    Raises:
        InputError: If it is a folder that holds no usable model.
    """
    if workspace.imported(features):
        return features
    if folder := model_folder(features):
        return _folder_features(workspace, FolderModel(folder)).feature_set
    return canonical_name(features)


def named_features(workspace: Workspace, features: str, download: bool) -> NamedFeatures:
    """Find out which features `--features` means. A workspace keeps to the commit it first used.

    With `download`, a folder's weights and tokenizer are copied to the downloaded weights.

    Raises:
        InputError: If it is a folder or a name on the Hub that gives no usable model.
    """
    if folder := model_folder(features):
        named = _folder_features(workspace, FolderModel(folder))
        if download:
            _take_in(FolderModel(folder), named)
        return named
    name = feature_set_name(workspace, features)
    if not streams_of(name) and re.search(r"[/\\]", name):
        raise InputError(f"there is no folder {name}; give --features a model's folder or name")
    if not is_other_model(name):
        return NamedFeatures(name)
    if last := workspace.choices.recipe_by_stream.get(name):
        return NamedFeatures(name, last.model)
    if name.startswith(FOLDER_PREFIX):
        raise InputError(f"{workspace.path} has no {name}; give --features the model's folder")
    with reporting_weights_errors():
        files = HubModel.latest(name)
        model = files.description().model_copy(update={"revision": files.revision})
    return NamedFeatures(name, model.model_dump(mode="json"))


def take_in_run_model(workspace: Workspace, features: str, feature_set: str) -> bool:
    """Tell whether `--features` means a run's set and, if it is a folder, keep its model for it.

    Raises:
        InputError: If the run's model came from a folder, and this folder holds another.
    """
    if (folder := model_folder(features)) is None:
        return feature_set_name(workspace, features) == feature_set
    named = _folder_features(workspace, FolderModel(folder), feature_set)
    if named.feature_set == feature_set:
        _take_in(FolderModel(folder), named)
    elif feature_set.startswith(FOLDER_PREFIX):
        raise InputError(
            f"{folder} has changed since the run took {feature_set}, or is another model; "
            "drop --features to use the copy that was kept, or give the folder as it was"
        )
    return named.feature_set == feature_set


def _folder_features(workspace: Workspace, files: FolderModel, run_set: str = "") -> NamedFeatures:
    """Describe a folder's model, and name it after the folder and a digest of all that is used.

    A folder that was renamed keeps the name that a run or the workspace has for its content.
    """
    with reporting_weights_errors():
        model = files.description()
        paths = [_tokenizer_path(workspace, files), *files.weights_paths()]
    content = [model.model_dump_json(), *map(workspace.digests.sha256, paths)]
    digest = hashlib.sha256(" ".join(content).encode()).hexdigest()[:_DIGEST_DIGITS]
    words = re.findall("[a-z0-9]+", files.folder.resolve().name.lower()[:_NAME_CHARACTERS])
    names = [
        run_set,
        *workspace.choices.recipe_by_stream,
        FOLDER_PREFIX + "-".join([*words, digest]),
    ]
    name = next(name for name in names if name.startswith(FOLDER_PREFIX) and name.endswith(digest))
    return NamedFeatures(name, model.model_dump(mode="json"))


def _tokenizer_path(workspace: Workspace, files: FolderModel) -> Path:
    """Return a folder's `tokenizer.json`, or else its copy of SigLIP's sentencepiece model.

    SigLIP's processor saves only the latter. The published `tokenizer.json` then stands in for it.
    """
    pieces = None if files.find(TOKENIZER_FILE) else files.find("spiece.model")
    if pieces and workspace.digests.sha256(pieces) == _SIGLIP_PIECES_SHA256:
        return pieces
    return files.require(TOKENIZER_FILE, "copy the one of the model that it was made from")


def _take_in(files: FolderModel, named: NamedFeatures) -> None:
    """Keep a folder's weights and tokenizer as they are now, unless that has been done."""
    stream = find_stream(*named)
    assert stream.tokenizer is not None
    if stream.weights.path.exists() and stream.tokenizer.path.exists():
        return
    from extractors.backbones.network import read_network
    from extractors.backbones.vision_language.tokens import Tokenizer

    def save_checked_weights(path: Path) -> None:
        files.save(path)
        try:
            read_network(named.feature_set, path, named.model)
        except WeightsError as error:
            raise WeightsError(
                f"the weights in {files} do not fit its config.json, or are not finite; "
                "save the whole model again, with save_pretrained"
            ) from error

    logger.info(f"Keeping a copy of the model in {files.folder} as {stream.weights.path}")
    with reporting_weights_errors():
        assert stream.model is not None
        assert STREAMS["siglip"].tokenizer is not None
        tokenizer = files.find(TOKENIZER_FILE) or STREAMS["siglip"].tokenizer.fetch()
        Tokenizer(tokenizer, stream.model)  # A bad one is refused before anything is kept.
        stream.weights.store(save_checked_weights)
        stream.tokenizer.store(lambda path: shutil.copyfile(tokenizer, path))
