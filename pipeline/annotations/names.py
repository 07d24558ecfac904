"""Finds the video that a name in a label file means."""

import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator

from pipeline.errors import InputError
from pipeline.extraction.sources import VIDEO_EXTENSIONS
from pipeline.importing.arrays import SUFFIXES

_ROOT = r"^(/|\.\./|\w+:/)+"


def _normal(name: str) -> str:
    return unicodedata.normalize("NFC", name).replace("\\", "/").removeprefix("./")


def without_extension(name: str) -> str:
    stem, extension = posixpath.splitext(name)
    return stem if extension.lower() in VIDEO_EXTENSIONS else name


class VideoNames:
    """A name may leave out folders or extension, or differ in case, if it fits one video."""

    def __init__(self, names: Iterable[str]) -> None:
        self._exact: dict[str, str] = {}
        self._short: defaultdict[str, set[str]] = defaultdict(set)
        self._caseless: defaultdict[str, set[str]] = defaultdict(set)
        self._uploaded: defaultdict[str, set[str]] = defaultdict(set)
        for name in names:
            self._exact[_normal(name)] = name
            parts = _normal(name).split("/")
            # As Label Studio renames a file that is uploaded to it.
            self._uploaded[re.sub(r"[^-\w.]", "", parts[-1].replace(" ", "_"))].add(name)
            for tail in ("/".join(parts[n:]) for n in range(len(parts))):
                for form in (tail, without_extension(tail)):
                    self._short[form].add(name)
                    self._caseless[form.casefold()].add(name)

    def find(self, written: str, place: str) -> str | None:
        key = _normal(written)
        if key in self._exact:
            return self._exact[key]
        fits = sorted(next(filter(None, self._candidates(key)), ()))
        if len(fits) > 1:
            raise InputError(
                f"{place}: {written!r} is ambiguous, as it fits {fits[0]} and {fits[1]}; "
                "write the folder and the extension"
            )
        return fits[0] if fits else None

    def _candidates(self, key: str) -> Iterator[set[str]]:
        """The surest first. A path from another machine may end in a video's whole name."""
        parts = re.sub(_ROOT, "", key).split("/")
        for skipped in range(len(parts) if re.match(_ROOT, key) else 1):
            tail, depth = "/".join(parts[skipped:]), len(parts) - skipped - 1
            if tail in self._exact:
                yield {self._exact[tail]}
            fits = self._fits(tail) or self._loose_fits(tail)
            yield {name for name in fits if not skipped or name.count("/") == depth}
        yield self._uploaded.get(key, set())

    def _fits(self, key: str) -> set[str]:
        return self._short.get(key) or self._caseless.get(key.casefold()) or set()

    def _loose_fits(self, key: str) -> set[str]:
        """Imported features go without an extension, and ActivityNet's files have a v_ in front."""
        stem, extension = posixpath.splitext(key)
        if extension.lower() in (*VIDEO_EXTENSIONS, *SUFFIXES):
            return {name for name in self._fits(stem) if without_extension(name) == name}
        return self._fits(f"v_{key}") or self._fits(key.removeprefix("v_"))
