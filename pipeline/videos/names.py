"""Finds the video that a name in a label file means."""

import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from decimal import Decimal

from pipeline.core.errors import InputError
from pipeline.videos.finding import VIDEO_EXTENSIONS

FEATURE_FILE_SUFFIXES = (".npy", ".npz", ".pt", ".pth")

# The start of a path that is absolute, climbs out of its folder, or names a drive or protocol.
_FOREIGN_ROOT = re.compile(r"^(/|\.\./|\w+:/)+")


def without_extension(name: str) -> str:
    """Return a name without its extension, if that is a video's."""
    stem, extension = posixpath.splitext(name)
    return stem if extension.lower() in VIDEO_EXTENSIONS else name


class VideoNames:
    """This matches names, as people and tools write them, to the names of a set of videos.

    A written name may leave out folders or the extension, or differ in case, if it fits one video.
    """

    def __init__(self, names: Iterable[str]) -> None:
        self._by_whole_name: dict[str, str] = {}
        self._by_short_name: defaultdict[str, set[str]] = defaultdict(set)
        self._by_caseless_name: defaultdict[str, set[str]] = defaultdict(set)
        self._by_upload_name: defaultdict[str, set[str]] = defaultdict(set)
        self._by_number: defaultdict[Decimal, set[str]] = defaultdict(set)
        self._folder_names: set[str] = set()
        for name in names:
            self._add(name)

    def find(self, written: str, place: str) -> str | None:
        """Return the video that a written name means, or None if it fits none.

        Raises:
            InputError: If it fits several. The message starts with `place`, where it is written.
        """
        key = _normalised(written)
        if key in self._by_whole_name:
            return self._by_whole_name[key]
        for fits in self._candidates(key):
            if fits:
                return _only_fit(written, fits, place)
        return None

    def find_all(
        self,
        place_by_name: Mapping[str, str],
        is_other_file: Callable[[str], bool] = lambda _: False,
    ) -> dict[str, str | None]:
        """Find the videos of all the names in one file.

        Seen together, they allow two more fits: a number that lost its zeros in a spreadsheet, and
        a path that starts above the videos folder. Neither takes a video that another name fits.

        Args:
            place_by_name: Where each name is written, for messages.
            is_other_file: Tells whether a written path leads to a file that is none of the videos.

        Returns:
            The video that each written name means, or None.

        Raises:
            InputError: If a name fits several videos.
        """
        video_by_name = {name: self.find(name, place) for name, place in place_by_name.items()}
        taken = set(video_by_name.values())
        for name, video in video_by_name.items():
            if _may_have_lost_zeros(name) and name not in self._by_whole_name:
                fits = self._by_number.get(_as_number(name) or Decimal(0), set()) - taken
                if video:
                    fits.add(video)
                video_by_name[name] = _only_fit(name, fits, place_by_name[name])

        unmatched = [name for name, video in video_by_name.items() if not video]
        for name, video in self._below_common_folder(unmatched, place_by_name).items():
            if video not in taken and not is_other_file(_normalised(name)):
                video_by_name[name] = video
        return video_by_name

    def _add(self, name: str) -> None:
        self._by_whole_name[_normalised(name)] = name
        parts = _normalised(name).split("/")
        *folders, file_name = parts
        self._folder_names.update(folders)
        number = _as_number(without_extension(file_name))
        if number is not None:
            self._by_number[number].add(name)
        # Label Studio renames a file like this when it is uploaded.
        self._by_upload_name[re.sub(r"[^-\w.]", "", file_name.replace(" ", "_"))].add(name)
        for skipped in range(len(parts)):
            tail = "/".join(parts[skipped:])
            for short_name in (tail, without_extension(tail)):
                self._by_short_name[short_name].add(name)
                self._by_caseless_name[_caseless(short_name)].add(name)

    def _below_common_folder(
        self, names: list[str], place_by_name: Mapping[str, str]
    ) -> dict[str, str]:
        """Match relative paths by dropping as few of their shared leading folders as will do."""
        rest_by_name = {}
        for name in names:
            path = _normalised(name)
            if "/" in path and not _FOREIGN_ROOT.match(path):
                rest_by_name[name] = path
        while rest_by_name and all("/" in rest for rest in rest_by_name.values()):
            leading_folders = {rest.partition("/")[0] for rest in rest_by_name.values()}
            if len(leading_folders) > 1 or leading_folders <= self._folder_names:
                break
            rest_by_name = {name: rest.partition("/")[2] for name, rest in rest_by_name.items()}
            video_by_name = {}
            for name, rest in rest_by_name.items():
                video = self.find(rest, place_by_name[name])
                if video and video.count("/") == rest.count("/"):
                    video_by_name[name] = video
            if video_by_name:
                return video_by_name
        return {}

    def _candidates(self, key: str) -> Iterator[set[str]]:
        """Yield sets of videos that a normalised name may mean, the surest set first."""
        parts = _FOREIGN_ROOT.sub("", key).split("/")
        # A path from another machine may end in a video's whole name, after any number of folders.
        most_skipped = len(parts) - 1 if _FOREIGN_ROOT.match(key) else 0
        for skipped in range(most_skipped + 1):
            tail = "/".join(parts[skipped:])
            if tail in self._by_whole_name:
                yield {self._by_whole_name[tail]}
            fits = self._fits(tail) or self._loose_fits(tail)
            if skipped:
                fits = {name for name in fits if name.count("/") == tail.count("/")}
            yield fits
        yield self._by_upload_name.get(key, set())

    def _fits(self, key: str) -> set[str]:
        return self._by_short_name.get(key) or self._by_caseless_name.get(_caseless(key)) or set()

    def _loose_fits(self, key: str) -> set[str]:
        """Fit imported features, which have no extension, and ActivityNet's names with `v_`."""
        stem, extension = posixpath.splitext(key)
        if extension.lower() in (*VIDEO_EXTENSIONS, *FEATURE_FILE_SUFFIXES):
            return {name for name in self._fits(stem) if without_extension(name) == name}
        return self._fits(f"v_{key}") or self._fits(key.removeprefix("v_"))


def _normalised(name: str) -> str:
    return unicodedata.normalize("NFC", name).replace("\\", "/").removeprefix("./")


def _caseless(name: str) -> str:
    """Return what names share that differ only in case, or in the kind of their spaces."""
    return re.sub(r"\s", " ", name).casefold()


def _as_number(name: str) -> Decimal | None:
    return Decimal(name.replace(",", ".")) if re.fullmatch(r"\d+([.,]\d+)?", name) else None


def _may_have_lost_zeros(name: str) -> bool:
    """Tell whether a name is a number as Excel or pandas would write it back."""
    return bool(re.fullmatch(r"(0|[1-9]\d*)([.,](0+|\d*[1-9]))?", name))


def _only_fit(written: str, fits: set[str], place: str) -> str | None:
    """Return the one video that a name fits, or None. Raises InputError if there are several."""
    if len(fits) > 1:
        first, second, *_ = sorted(fits)
        raise InputError(
            f"{place}: {written!r} is ambiguous, as it fits {first} and {second}; "
            "write the folder and the extension"
        )
    return next(iter(fits), None)


def top_folder(video: str) -> str | None:
    """Return the first folder in a video's name, as `mouse1` of `mouse1/day2/a.mp4`, or None."""
    folder, slash, _ = video.lstrip("/").partition("/")
    return folder if slash else None
