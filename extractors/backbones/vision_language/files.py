"""Reads a model's files as `save_pretrained` lays them out, in a folder or on the Hub."""

import json
import shutil
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError
from safetensors import SafetensorError, safe_open

from extractors.backbones.vision_language.description import (
    BASE_MODELS,
    ModelDescription,
    Settings,
    describe,
)
from extractors.backbones.weights import HubFile, WeightsError, link_or_copy

TOKENIZER_FILE = "tokenizer.json"

_WEIGHTS_FILES = ("model.safetensors", "pytorch_model.bin")  # each may have an index of shards
_TYPES_THAT_NUMPY_LACKS = {"BF16"}
_LFS_POINTER_START = b"version https://git-lfs"


class ModelFiles(ABC):
    """These are the files of one model. Their `str` is what the user calls it."""

    @abstractmethod
    def find(self, name: str) -> Path | None:
        """Return the path of one of the files, or None if the model has no such file."""

    def require(self, name: str, remedy: str) -> Path:
        """Return the path of one of the files, and raise `WeightsError` if there is none."""
        if (path := self.find(name)) is None:
            raise self._missing(name, remedy)
        return path

    def description(self) -> ModelDescription:
        """Describe the model, from its settings alone.

        Raises:
            WeightsError: If it is of another family, or a file of settings is missing or bad.
        """
        config = self._settings("config.json", "give a model as save_pretrained writes it")
        family = str(config.get("model_type"))
        if family not in BASE_MODELS:
            raise WeightsError(
                f"{self} has the model_type {family!r}; choose a model with both towers, of the "
                "type xclip, clip or siglip (as SigLIP 2 is at a fixed resolution)"
            )
        remedy = "save the model's processor there too, with save_pretrained"
        preprocessor = self._image_processor() or self._settings("preprocessor_config.json", remedy)
        tokenizer = self._settings("tokenizer_config.json", remedy) if family == "siglip" else {}
        try:
            return describe(config, preprocessor, tokenizer)
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise WeightsError(
                f"the settings of {self} cannot be used ({_fault(error)}); "
                "correct them, or choose another model"
            ) from error

    def weights_paths(self) -> list[Path]:
        """Return the file of the weights, or their shards. Safetensors come before a pickle.

        Raises:
            WeightsError: If there are none, or a shard is missing.
        """
        for name in _WEIGHTS_FILES:
            if path := self.find(name):
                return [path]
            if self.find(index := f"{name}.index.json"):
                shard_by_tensor = self._settings(index, "").get("weight_map")
                if not shard_by_tensor or not isinstance(shard_by_tensor, dict):
                    raise WeightsError(f"{index} of {self} lists no shards; save the model again")
                shards = sorted({Path(str(shard)).name for shard in shard_by_tensor.values()})
                return [self.require(shard, "copy all of its shards") for shard in shards]
        raise self._missing(" or ".join(_WEIGHTS_FILES), "give a model with PyTorch weights")

    def save(self, path: Path) -> None:
        """Write the weights as one safetensors file that NumPy can read.

        Raises:
            WeightsError: If they are missing, or are not plain tensors.
        """
        first, *others = paths = self.weights_paths()
        if not others and _is_readable_by_numpy(first):
            self._keep(first, path)
        else:
            _convert(paths, path)

    @abstractmethod
    def _keep(self, original: Path, path: Path) -> None:
        """Put one of the files at a path, where it stays as it is now."""

    def _missing(self, name: str, remedy: str) -> WeightsError:
        return WeightsError(f"{self} has no {name}; {remedy}")

    def _image_processor(self) -> Settings | None:
        """Return the image processor's settings from where transformers 5 saves them."""
        if self.find("processor_config.json") is None:
            return None
        processor = self._settings("processor_config.json", "")
        return processor.get("image_processor") or processor.get("video_processor")

    def _settings(self, name: str, remedy: str) -> Settings:
        try:
            return dict(json.loads(self.require(name, remedy).read_bytes()))
        except (ValueError, TypeError) as error:
            raise WeightsError(f"{name} of {self} is damaged; copy or save it again") from error


@dataclass(frozen=True)
class FolderModel(ModelFiles):
    """This is a model in one of the user's folders."""

    folder: Path

    def __str__(self) -> str:
        return f"the folder {self.folder}"

    def find(self, name: str) -> Path | None:
        """Return the path of one of the files, or None if the folder has no such file.

        Raises:
            WeightsError: If only a link or a Git LFS pointer was copied in its place.
        """
        path = self.folder / name
        if path.is_symlink() and not path.exists():
            raise WeightsError(f"{path} is a link to nothing; copy the model again, with `cp -rL`")
        if not path.is_file():
            return None
        with path.open("rb") as file:
            if file.read(len(_LFS_POINTER_START)) == _LFS_POINTER_START:
                raise WeightsError(f"{path} is only a pointer; run `git lfs pull` in that folder")
        return path

    def _keep(self, original: Path, path: Path) -> None:
        shutil.copyfile(original, path)  # A link would change when the model is saved again.


@dataclass(frozen=True)
class HubModel(ModelFiles):
    """This is a model on the Hugging Face Hub, at a commit. Files are downloaded when needed."""

    repository: str
    revision: str

    @classmethod
    def latest(cls, repository: str) -> "HubModel":
        """Return a repository's latest commit or, with no network, the last that was downloaded.

        Raises:
            WeightsError: If there is no such model, or the Hub cannot be reached.
        """
        from huggingface_hub import errors

        try:
            config = HubFile(repository, "main", "config.json").download()
        except errors.GatedRepoError as error:
            remedy = "accept its terms on Hugging Face, and run `hf auth login`"
            raise WeightsError(f"{repository} is a gated model; {remedy}") from error
        except (errors.RepositoryNotFoundError, errors.HFValidationError) as error:
            raise WeightsError(
                f"there is no folder {repository}, nor such a model on Hugging Face; "
                "check the name, or run `hf auth login` if the model is private"
            ) from error
        except errors.RemoteEntryNotFoundError as error:
            remedy = "choose a model that was saved by transformers"
            raise WeightsError(f"{repository} has no config.json; {remedy}") from error
        except Exception as error:  # the client's errors share no narrower base
            raise WeightsError(
                f"there is no folder {repository}, and Hugging Face is out of reach or refuses "
                "that model; check the name and the network, or give --features the model's folder"
            ) from error
        return cls(repository, config.parent.name)  # The client's cache has a folder per commit.

    def __str__(self) -> str:
        return self.repository

    @property
    def url(self) -> str:
        """The address at which a user can usually download the weights."""
        return HubFile(self.repository, self.revision, _WEIGHTS_FILES[0]).url

    def find(self, name: str) -> Path | None:
        """Download one of the files, or return None if the model has no such file.

        With no network, the model has the files that are in the client's cache.

        Raises:
            WeightsError: If a download breaks off.
        """
        from huggingface_hub import _CACHED_NO_EXIST, errors, try_to_load_from_cache

        file = HubFile(self.repository, self.revision, name)
        cached = try_to_load_from_cache(self.repository, name, revision=self.revision)
        try:
            return None if cached is _CACHED_NO_EXIST else file.download()
        except errors.EntryNotFoundError:
            return None
        except Exception as error:  # the client's errors share no narrower base
            raise WeightsError(
                f"cannot download {file.url}; check the network and the free disk space, "
                "or give --features the model's folder"
            ) from error

    def _keep(self, original: Path, path: Path) -> None:
        link_or_copy(original, path)

    def _missing(self, name: str, remedy: str) -> WeightsError:
        return WeightsError(
            f"{self} has no {name}, or Hugging Face is out of reach; "
            "check the network, or give --features the model's folder"
        )


def _fault(error: Exception) -> str:
    """Say in a few words what is wrong with a model's settings."""
    if isinstance(error, ValidationError):
        fault = error.errors()[0]
        return f"{'.'.join(map(str, fault['loc'])) or error.title}: {fault['msg']}"
    return f"{error} is missing" if isinstance(error, KeyError) else str(error)


def _is_readable_by_numpy(path: Path) -> bool:
    try:
        with safe_open(path, "numpy") as file:
            types = {file.get_slice(name).get_dtype() for name in file.keys()}  # noqa: SIM118
    except SafetensorError:
        return False
    return types.isdisjoint(_TYPES_THAT_NUMPY_LACKS)


def _convert(paths: list[Path], target: Path) -> None:
    """Join the tensors of some files into one safetensors file, with float32 for bfloat16."""
    import torch
    from safetensors.torch import save_file

    from extractors.backbones.tensors import read_tensors

    tensors = {}
    for path in paths:
        try:
            content = read_tensors(path)
        except WeightsError as error:
            raise WeightsError(
                f"{path} is damaged, or holds more than tensors; copy or save it again"
            ) from error
        for name, tensor in content.items():
            if isinstance(tensor, torch.Tensor):
                dtype = torch.float32 if tensor.dtype == torch.bfloat16 else tensor.dtype
                # The copy shares no memory with other tensors, which the format does not allow.
                tensors[name] = tensor.to(dtype, copy=True).contiguous()
    try:
        save_file(tensors, target)
    except SafetensorError as error:
        raise WeightsError(f"cannot write to {target.parent} ({error}); make room") from error
