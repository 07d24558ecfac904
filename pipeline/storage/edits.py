"""The marks and edits of a review, as the page sends them and the journal stores them."""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from pipeline.core.errors import InputError, first_fault

MOST_SECONDS = 10**8  # three years
MOST_CLASS_CHARACTERS = 1000
_MOST_ENTRIES = 100_000  # in any one list of an edit

_Seconds = Annotated[float, Field(ge=0, le=MOST_SECONDS, allow_inf_nan=False, strict=True)]
_Label = Annotated[str, Field(max_length=MOST_CLASS_CHARACTERS)]
_Id = Annotated[str, Field(min_length=1, max_length=2 * MOST_CLASS_CHARACTERS)]

Event = tuple[_Label, _Seconds, _Seconds]  # a class, a start and an end, which is a point's start
_Events = Annotated[tuple[Event, ...], Field(max_length=_MOST_ENTRIES)]


class Mark(BaseModel):
    """One decision on a segment or a stretch of a video. Times are in seconds.

    Attributes:
        verdict: "accepted": the class happens from `start` to `end`. "rejected": it does not happen
            there. "skipped": nothing is known. "watched": none of `classes` happens there, but for
            what is accepted or labelled.
        label: The class, or "" if the mark is a watched one.
        end: A point ends where it starts. None is the video's end, for a watched mark.
        candidate: The segment as it was shown, or None if the person drew it.
        is_in_labels: Whether the candidate is a span or a point of the label file.
        undecided: The listed segments that were open in a watched stretch when it was marked.
        classes: The classes that existed when a stretch was marked as watched.
        labels: The label file's spans and points that a watched stretch then held.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    verdict: Literal["accepted", "rejected", "skipped", "watched"]
    label: _Label = ""
    start: _Seconds
    end: _Seconds | None
    candidate: Event | None = None
    is_in_labels: bool = False
    undecided: _Events = ()
    classes: Annotated[tuple[_Label, ...], Field(max_length=_MOST_ENTRIES)] = ()
    labels: _Events = ()

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.verdict == "watched":
            if self.end is not None and self.end <= self.start:
                raise ValueError("a watched stretch must end after it starts")
            if any(end < start for _, start, end in (*self.undecided, *self.labels)):
                raise ValueError("a segment in the watched stretch ends before it starts")
        elif not self.label or self.end is None:
            raise ValueError("a segment needs a class and an end")
        elif self.end < self.start or (self.candidate and self.candidate[2] < self.candidate[1]):
            raise ValueError("the segment ends before it starts")
        return self

    def stretched(self, factor: float) -> Self:
        """Return the mark with all its times multiplied, as when its video gets another rate."""

        def seconds(time: float) -> float:
            return round(factor * time, 6)

        def event(given: Event) -> Event:
            return given[0], seconds(given[1]), seconds(given[2])

        update = {
            "start": seconds(self.start),
            "end": self.end and seconds(self.end),
            "candidate": self.candidate and event(self.candidate),
            "undecided": tuple(map(event, self.undecided)),
            "labels": tuple(map(event, self.labels)),
        }
        return self.model_copy(update=update)


class Edit(BaseModel):
    """One step of undo, which changes one video's marks, or the classes, or both.

    Attributes:
        id: Random, so that an edit which is sent twice is applied once.
        text: What it does, for the history.
        video: The name of the video that its marks are in.
        marks: The new marks by their ids. None removes a mark.
        rename_class: A class's name, and its new one.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    id: _Id
    text: Annotated[str, Field(max_length=10_000)] = ""
    video: str | None = None
    marks: dict[_Id, Mark | None] = Field(default_factory=dict, max_length=_MOST_ENTRIES)
    add_class: _Label | None = None
    rename_class: tuple[_Label, _Label] | None = None

    @classmethod
    def parse(cls, text: str | bytes) -> Self:
        """Read an edit from JSON, or raise an InputError that says what is wrong with it."""
        try:
            return cls.model_validate_json(text)
        except ValidationError as error:
            fault = first_fault(error).replace("Value error, ", "")
            raise InputError(f"this edit is not saved ({fault})") from error
