"""Reads the texts and examples that `pipeline find` is given, as far as that needs no video."""

import logging
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from pipeline.annotations.annotation import UNWATCHED
from pipeline.annotations.table import spelling_key, tidy_label
from pipeline.annotations.times import TimeError, parse_seconds
from pipeline.core.errors import InputError
from pipeline.core.wording import named

logger = logging.getLogger(__name__)

_MOST_ENTRIES = 1000  # of each of texts, examples and look-alikes
_MOST_CHARACTERS = 1000  # of a text or a name
_SPAN_FORM = "VIDEO@START-END, as in day1/a.mp4@62-65 or fall=day1/a.mp4@1:02-1:05"
_TIMES_AT_END = re.compile(r"\S@[\d:.,hms ]+[-\u2013][\d:.,hms ]+$")
_LEAST_EXAMPLE_SECONDS = 0.002  # A shorter one has no length in a file, which has milliseconds.


class LabelledText(NamedTuple):
    """A description of an event, with the label of its query."""

    label: str
    text: str


@dataclass(frozen=True)
class WrittenExample:
    """An example as it was written. Only the videos' names tell whether it starts with NAME=.

    Attributes:
        option: The whole option, for messages.
        label: The name that a mapping gave it, if any.
        video: All that stands before its times.
        start_seconds: When the event starts.
        end_seconds: When it ends.
    """

    option: str
    label: str | None
    video: str
    start_seconds: float
    end_seconds: float


@dataclass(frozen=True)
class Request:
    """A request holds all that a search was asked to look for, and to leave out."""

    texts: Sequence[LabelledText]
    examples: Sequence[WrittenExample]
    look_alikes: Sequence[str]

    @property
    def words(self) -> list[str]:
        """Every text that has to be encoded, those of the look-alikes included."""
        return [*(text for _, text in self.texts), *self.look_alikes]


def parse_request(texts: object, like: object, look_alikes: object) -> Request:
    """Read the arguments of `pipeline.find`. An entry that is repeated counts once.

    Raises:
        InputError: One has the wrong type or form, or there is nothing to look for.
    """
    written_texts = _entries("texts", texts)
    request = Request(
        [*dict.fromkeys(_parse_text(name, text) for name, text in written_texts)],
        [_parse_example(name, example) for name, example in _entries("like", like)],
        [*dict.fromkeys(_parse_look_alike(text) for _, text in _entries("not_", look_alikes))],
    )
    if not (request.texts or request.examples):
        raise InputError(
            'say what to find, as in `pipeline find "fall=a person falls over"`, '
            "or show it with --like VIDEO@START-END"
        )
    sought = {text.casefold() for _, text in request.texts}
    if both := [text for text in request.look_alikes if text.casefold() in sought]:
        raise InputError(f"{both[0]!r} is both looked for and left out; drop one")
    _remark_on_unquoted_words([text for name, text in written_texts if name is None])
    return request


def parse_label(name: str, written: str) -> str:
    """Tidy the name of a query, or raise an InputError that quotes what was `written`."""
    label = _tidy(name)
    if not label:
        raise InputError(f"{written!r} has no name before its =; write one, or drop the =")
    if label == UNWATCHED:
        raise InputError(f"{UNWATCHED} marks unwatched time in labels; rename {written!r}")
    return label


def check_spellings(labels: Iterable[str]) -> None:
    """Refuse names that differ only in case or spaces, as a label file could not hold both."""
    label_by_key: dict[str, str] = {}
    for label in labels:
        if (first := label_by_key.setdefault(spelling_key(label), label)) != label:
            raise InputError(
                f"the names {first!r} and {label!r} differ only in case or spaces; "
                "write them alike for one query, or rename one"
            )


def _entries(argument: str, value: object) -> list[tuple[str | None, str]]:
    """List the strings in an argument, each with the name under which a mapping holds it."""

    def strings(given: Any) -> list[str]:
        return [given] if isinstance(given, str) else list(given)

    entries: list[tuple[str | None, str]] = []
    if isinstance(value, Mapping):
        for name, given in value.items():
            if not (listed := strings(given)):
                raise InputError(f"{argument} has nothing under the name {name!r}; drop it")
            entries += [(name, entry) for entry in listed]
    elif value is not None:
        entries = [(None, entry) for entry in strings(value)]
    if len(entries) > _MOST_ENTRIES:
        raise InputError(
            f"{argument} has {len(entries):,} entries, and the most is {_MOST_ENTRIES:,}; "
            "divide them among several searches"
        )
    return entries


def _tidy(text: str) -> str:
    if len(text) > _MOST_CHARACTERS:
        raise InputError(
            f"{text[:40]!r}... is over {_MOST_CHARACTERS:,} characters long; write a short sentence"
        )
    if re.search("[\ud800-\udfff]", text):  # as Python passes on bytes that it cannot decode
        raise InputError(f"{text!a} is not Unicode text; set the terminal to UTF-8")
    return tidy_label(text)


def _description(text: str, written: str) -> str:
    description = _tidy(text)
    if not any(map(str.isalnum, description)):
        raise InputError(f'{written!r} describes nothing; write words, like "a person falls over"')
    return description


def _parse_text(name: str | None, written: str) -> LabelledText:
    text = written
    if name is not None:
        written = f"{name}={text}"
    elif "=" in written:
        name, _, text = written.partition("=")
    description = _description(text, written)
    # An option that was forgotten would otherwise become a query, and might cost hours.
    if _TIMES_AT_END.search(description):
        raise InputError(f"{written!r} is an example, not words; put --like before each example")
    if os.sep in written and os.path.isdir(written):  # noqa: PTH112 (Path raises for a long name)
        raise InputError(f"{written!r} is a folder, not words; put --videos before it")
    return LabelledText(description if name is None else parse_label(name, written), description)


def _parse_look_alike(written: str) -> str:
    if "=" in written:  # A query's name would be taken for one of the words to leave out.
        raise InputError(f"--not {written}: a look-alike holds for every query; drop its NAME=")
    return _description(written, f"--not {written}")


def _parse_example(name: str | None, written: str) -> WrittenExample:
    option = f"--like {written}"
    video, _, span = written.rpartition("@")
    times = [time.strip() for time in re.split("[-\u2013]", span)]
    if not video or len(times) != 2 or not all(times):
        raise InputError(f"{option}: write {_SPAN_FORM}")
    start_seconds, end_seconds = (_parse_time(time, option) for time in times)
    if end_seconds < start_seconds:
        raise InputError(f"{option}: it ends before it starts; write the start first")
    if end_seconds - start_seconds < _LEAST_EXAMPLE_SECONDS:
        raise InputError(f"{option}: it has no length; give the event's start and its end")
    label = None if name is None else parse_label(name, f"{name}={written}")
    return WrittenExample(option, label, video, start_seconds, end_seconds)


def _parse_time(written: str, option: str) -> float:
    try:
        return parse_seconds(written)
    except TimeError as error:
        # The parser's own remedies are options for label files, which this command lacks.
        raise InputError(
            f"{option}: {written!r} is no time in a video; write seconds or a clock time, "
            "such as 62.5 or 1:02.5"
        ) from error


def _remark_on_unquoted_words(texts: Sequence[str]) -> None:
    words = [text for text in texts if len(text.split()) == 1]
    if len(words) > 1 and any("=" not in word for word in words):
        logger.warning(
            f"Each of these words is a query of its own: {named(words)}. "
            "If they are one sentence, put it in quotes"
        )
