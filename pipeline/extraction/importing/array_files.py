"""Reads the features in NumPy's and PyTorch's files. No code in a file is ever run."""

import warnings
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pipeline.extraction.importing.rows import (
    FEATURE_KEYS,
    MAX_UNPACKED_BYTES,
    FeatureError,
    Rows,
    as_matrix,
    reading,
)
from pipeline.storage.npy import read_array


def read_array_file(path: Path) -> Rows:
    """Read a file's one array of features, or two if it has the keys rgb and flow.

    Raises:
        FeatureError: If it cannot be read, or it is unclear which array holds the features.
    """
    with reading(path):
        content = _load(path)
    if not isinstance(content, Mapping):
        return Rows([as_matrix(content)])
    if "rgb" in content and "flow" in content:
        return Rows([as_matrix(content["rgb"]), as_matrix(content["flow"])])
    for key in FEATURE_KEYS:
        if key in content:
            return Rows([as_matrix(content[key])])
    matrices = [value for value in content.values() if getattr(value, "ndim", 0) > 1]
    if len(matrices) != 1:
        raise FeatureError(f"it holds {list(content)[:6]}; save the features under the key feats")
    return Rows([as_matrix(matrices[0])])


def _load(path: Path) -> Any:
    """Return what a .npy, .npz or PyTorch file holds, which may be a dictionary of arrays."""
    if path.suffix.lower() == ".npy":
        with path.open("rb") as file:
            array = read_array(file)
        is_saved_dictionary = array.dtype.hasobject and not array.ndim
        return array.item() if is_saved_dictionary else array
    if path.suffix.lower() == ".npz":
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
                raise ValueError("it unpacks to over 32 GiB")
            return {
                name.removesuffix(".npy"): read_array(archive.open(name))  # type: ignore[arg-type]
                for name in archive.namelist()
            }
    import torch

    try:
        with warnings.catch_warnings(action="ignore"):  # PyTorch remarks on old pickle protocols
            return torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # PyTorch's message is a page on how to switch the check off
        raise FeatureError(
            "it cannot be read as plain tensors; save tensors as .pt, and NumPy arrays as .npy"
        ) from error
