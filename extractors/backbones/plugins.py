"""Defines the backbone that another package can add, and the digest that tells when it changed."""

import ast
import hashlib
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib.util import resolve_name
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Literal
from urllib.parse import urlparse

from extractors.backbones.weights import Published, Url

if TYPE_CHECKING:
    from torch import Tensor, nn

_NO_TENSORS = (8).to_bytes(8, "little") + b"{}".ljust(8)  # as a safetensors file


@dataclass(frozen=True, kw_only=True)
class Backbone:
    """A network that turns a few frames into a row of features.

    Attributes:
        build: Given the tensors of the weights file, it returns a module that takes clips
            (B, inputs, C, crop_px, crop_px), as floats from 0 to 255, to rows (B, width).
        width: The number of features in a row.
        inputs: The number of frames or flow fields that a row sees, around its middle.
        spacing_frames: The step between those.
        modality: Whether it sees frames (C is 3) or flow fields (C is 2).
        crop_px: The side of the square that it sees.
        weights_url: Where its weights are published. With none, `build` is given no tensors,
            unless the user names a file with `--weights`.
        weights_sha256: The digest of that file.
        revision: Raise it when the rows change for a reason that lies outside the package's code.
    """

    build: "Callable[[Mapping[str, Tensor]], nn.Module]"
    width: int
    inputs: int = 1
    spacing_frames: int = 1
    modality: Literal["rgb", "flow"] = "rgb"
    crop_px: int = 224
    weights_url: str = ""
    weights_sha256: str = ""
    revision: int = 1

    def __post_init__(self) -> None:
        if min(self.width, self.inputs, self.spacing_frames, self.crop_px) < 1:
            raise ValueError("width, inputs, spacing_frames and crop_px must be at least 1")
        if self.modality not in ("rgb", "flow"):
            raise ValueError("modality must be rgb or flow")
        if self.weights_url and len(self.weights_sha256) != 64:
            raise ValueError("weights_url needs the file's weights_sha256")


class _NoWeights:
    """The source of a file without tensors, which serves a backbone that has no weights."""

    url = ""

    def save(self, path: Path) -> None:
        path.write_bytes(_NO_TENSORS)


def published_weights(backbone: Backbone) -> Published:
    """Describe the weights that a backbone uses unless others are given."""
    if not backbone.weights_url:
        pin = f"sha256:{hashlib.sha256(_NO_TENSORS).hexdigest()}"
        return Published("no-weights.safetensors", _NoWeights(), pin)
    sha256 = backbone.weights_sha256.lower()
    name = f"{sha256[:12]}-{PurePosixPath(urlparse(backbone.weights_url).path).name}"
    return Published(name, Url(backbone.weights_url), f"sha256:{sha256}")


def definition_digest(backbone: Backbone, module: str) -> str:
    """Digest what a backbone declares, its module's code, and what that imports of its package."""
    declared = {k: v for k, v in vars(backbone).items() if k not in ("build", "weights_url")}
    digest = hashlib.sha256(repr(declared).encode())
    package, pending, sources = module.partition(".")[0], [module], {}
    while pending:
        name = pending.pop()
        if name not in sources and name.partition(".")[0] == package and (path := _source(name)):
            sources[name] = path.read_bytes().replace(b"\r\n", b"\n")
            parent = name if path.stem == "__init__" else name.rpartition(".")[0]
            pending += _imported_names(sources[name], parent)
    for name in sorted(sources):
        digest.update(sources[name])
    return digest.hexdigest()[:16]


def _source(module: str) -> Path | None:
    """Find the source file of a module of an imported package, without importing the module."""
    package, *parts = module.split(".")
    if not parts:
        file = getattr(sys.modules[package], "__file__", None) or ""
        return Path(file) if file.endswith(".py") else None
    stems = [Path(folder, *parts) for folder in getattr(sys.modules[package], "__path__", ())]
    paths = (path for stem in stems for path in (stem / "__init__.py", stem.with_suffix(".py")))
    return next(filter(Path.is_file, paths), None)


def _imported_names(source: bytes, package: str) -> list[str]:
    """List the full name of all that some code imports, be it a module or a part of one."""
    names = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            names += [module, *(f"{module}.{alias.name}" for alias in node.names)]
    return names
