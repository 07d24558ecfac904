"""Turns words into vectors in the space of a feature set's rows. It never imports PyTorch."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from extractors.backbones.streams import STREAMS, TIMM_PREFIX, find_stream, is_other_model
from extractors.backbones.vision_language.description import ModelDescription
from extractors.backbones.vision_language.text import TextModel
from extractors.backbones.vision_language.tokens import TextError
from pipeline.core.errors import InputError
from pipeline.extraction.other_models import model_folder, named_features
from pipeline.extraction.weights import published_file, reporting_weights_errors, weights_file
from pipeline.storage.digests import Digests
from pipeline.storage.recipes import StreamRecipe
from pipeline.storage.workspace import Workspace


class TextEncoder:
    """An encoder gives texts' unit vectors, whose cosine with a row says how well the two match.

    Each call reads the text tower from its file, so texts are best given together.

    Attributes:
        width: The width of the vectors, which is that of the rows.
        fingerprint: Hexadecimal digits that differ whenever the vectors would.
    """

    def __init__(
        self, model: ModelDescription, weights: Path, tokenizer: Path, digests: Digests
    ) -> None:
        self.width: int = model.width
        identity = model.model_dump_json() + digests.sha256(weights) + digests.sha256(tokenizer)
        self.fingerprint = hashlib.sha256(identity.encode()).hexdigest()[:32]
        self._weights = weights
        self._model = TextModel(model, weights, tokenizer)

    def __call__(self, texts: Sequence[str]) -> NDArray[np.float32]:
        """Return the unit vectors of N texts, (N, width).

        Raises:
            InputError: If a text has no words or is too long, or the weights have no text tower.
        """
        try:
            with reporting_weights_errors(), np.errstate(all="ignore"):
                features = self._model(texts)
                vectors = features / np.linalg.norm(features, axis=1, keepdims=True)
        except TextError as error:
            raise InputError(str(error)) from error
        if not np.isfinite(vectors).all():
            raise InputError(f"the text tower in {self._weights} gives NaN; use other weights")
        return np.asarray(vectors)


def takes_words(feature_set: str) -> bool:
    """Tell whether `--features` names a vision-language model. This needs no network."""
    if feature_set in STREAMS:
        return STREAMS[feature_set].model is not None
    if is_other_model(feature_set) or Path(feature_set).name != feature_set:
        return not feature_set.startswith(TIMM_PREFIX)
    folder = model_folder(feature_set)
    return folder is not None and (folder / "config.json").exists()


def text_encoder(
    workspace: Workspace, feature_set: str, recipe: StreamRecipe | None
) -> TextEncoder:
    """Return the text encoder of a feature set, and download its files if need be.

    Args:
        workspace: That which knows where weights of the user's are.
        feature_set: A set that `takes_words`.
        recipe: That of the rows, which names the exact weights. None is for imported rows, and
            means the published weights.

    Raises:
        InputError: If the set takes no words, or its files cannot be had.
    """
    if recipe is None:
        name, stored_model = named_features(workspace, feature_set, download=True)
    else:
        name, stored_model = recipe.stream, recipe.model
    if not takes_words(name):
        raise InputError(f"{feature_set} features take no words; give --features xclip or siglip")
    with reporting_weights_errors():
        stream = find_stream(name, stored_model)
        assert stream.model is not None
        assert stream.tokenizer is not None
        weights = (
            weights_file(workspace, recipe) if recipe else published_file(workspace, name, stream)
        )
        encoder = TextEncoder(stream.model, weights, stream.tokenizer.fetch(), workspace.digests)
    workspace.digests.save()  # so that the weights are hashed only once
    return encoder
