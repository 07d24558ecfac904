"""Fetches published weights, checks them against a pinned hash, and keeps them."""

import hashlib
import logging
import os
import shutil
import tempfile
import urllib.request
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from platformdirs import user_cache_path

_TIMEOUT_SECONDS = 120


class WeightsError(Exception):
    """Some weights cannot be had or used. The message says what to do, in one line."""


def missing_extra(stream: str, extra: str) -> WeightsError:
    """Make the error for a stream whose optional package is not installed."""
    return WeightsError(f'{stream} needs another package; run pip install "untrimmed[{extra}]"')


def cache_folder() -> Path:
    """Return the folder of downloaded weights: UNTRIMMED_WEIGHTS, or one in the user's cache."""
    return Path(os.environ.get("UNTRIMMED_WEIGHTS") or user_cache_path("untrimmed") / "weights")


def link_or_copy(original: Path, path: Path) -> None:
    """Give a file that never changes a second name or, on another disk, a copy."""
    try:
        path.hardlink_to(original.resolve())
    except OSError:
        shutil.copyfile(original, path)


class Source(Protocol):
    """A source is where a file comes from."""

    @property
    def url(self) -> str:
        """The address at which a user can download the file."""

    def save(self, path: Path) -> None:
        """Download the file to a path."""


@dataclass(frozen=True)
class Url:
    """This is a file at a web address."""

    url: str

    def save(self, path: Path) -> None:
        """Download the file to a path."""
        with (
            urllib.request.urlopen(self.url, timeout=_TIMEOUT_SECONDS) as response,
            path.open("wb") as file,
        ):
            shutil.copyfileobj(response, file)


@dataclass(frozen=True)
class HubFile:
    """This is a file on the Hugging Face Hub.

    The Hub's client fetches it, so that its cache, mirrors and offline mode apply.
    """

    repository: str
    revision: str
    name: str

    @property
    def url(self) -> str:
        """The address at which a user can download the file."""
        return f"https://huggingface.co/{self.repository}/resolve/{self.revision}/{self.name}"

    def download(self) -> Path:
        """Return the file's path in the client's cache, having downloaded it if need be."""
        from huggingface_hub import hf_hub_download

        client_log = logging.getLogger("huggingface_hub")
        level = client_log.level
        client_log.setLevel(logging.ERROR)  # It would report each retry, and we report a failure.
        try:
            return Path(hf_hub_download(self.repository, self.name, revision=self.revision))
        finally:
            client_log.setLevel(level)

    def save(self, path: Path) -> None:
        """Download the file to a path, where it takes no more room than in the client's cache."""
        from huggingface_hub.errors import LocalEntryNotFoundError

        try:
            link_or_copy(self.download(), path)
        except LocalEntryNotFoundError as error:
            raise ConnectionError("Hugging Face is out of reach, or refuses it") from error


@dataclass(frozen=True)
class Published:
    """This describes a file of weights, or a tokenizer, as its publisher serves it."""

    file_name: str
    source: Source
    pin: str  # "git-blob:HEX", or "sha256:" with as much of the start of the hash as is known

    @property
    def path(self) -> Path:
        """Where the file is kept once it is downloaded."""
        return cache_folder() / self.file_name

    def fetch(self) -> Path:
        """Return the path of the file, having downloaded it if need be and checked its hash.

        Raises:
            WeightsError: If it cannot be downloaded, or the cached file is another.
        """
        if not self.path.exists():
            self._download()
        elif not self._matches(self.path):
            raise WeightsError(f"{self.path} is not the published file; delete it and run again")
        return self.path

    def store(self, save: Callable[[Path], object]) -> None:
        """Have a function write the file, which takes its place only once that has succeeded.

        Every other attempt at the file is then removed, be it a killed one or a slower process's.

        Raises:
            WeightsError: If the folder cannot be written.
        """
        folder, prefix = self.path.parent, f".{self.file_name}."
        try:
            folder.mkdir(parents=True, exist_ok=True)
            attempt = Path(tempfile.mkdtemp(prefix=prefix, dir=folder))
        except OSError as error:
            raise WeightsError(
                f"cannot write to {folder} ({error.strerror}), where {self.file_name} belongs; "
                "set UNTRIMMED_WEIGHTS to a folder of your own"
            ) from error
        try:
            save(attempt / self.file_name)
            (attempt / self.file_name).replace(self.path)
        except Exception:
            if not self.path.exists():  # Otherwise, a faster process has stored it.
                raise
        finally:
            for scratch in folder.glob(f"{prefix}*") if self.path.exists() else [attempt]:
                shutil.rmtree(scratch, ignore_errors=True)

    def _download(self) -> None:
        def save_checked(path: Path) -> None:
            self.source.save(path)
            if not self._matches(path):
                raise ValueError("it arrived with the wrong hash")

        try:
            self.store(save_checked)
        except WeightsError:
            raise
        except Exception as error:  # the clients' errors share no narrower base
            cause = str(error).partition("\n")[0][:120]
            remedy = f"save it as {self.path}"
            if self.path.suffix != ".json":
                remedy += ", or name a file with --weights STREAM=FILE"
            raise WeightsError(f"cannot download {self.source.url} ({cause}); {remedy}") from error

    def _matches(self, path: Path) -> bool:
        kind, expected = self.pin.split(":")
        if not expected:
            return True
        digest = hashlib.sha256()
        if kind == "git-blob":
            digest = hashlib.sha1(b"blob %d\0" % path.stat().st_size)
        with path.open("rb") as file:
            return hashlib.file_digest(file, lambda: digest).hexdigest().startswith(expected)
