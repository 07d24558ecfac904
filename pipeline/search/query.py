"""Says what a search looks for."""

from dataclasses import dataclass

from pipeline.storage.features import StoredFeatures


@dataclass(frozen=True)
class Example:
    """An example is a stretch of a video that shows what to look for.

    Attributes:
        video: The video's name in the collection, or "" for a video outside it.
        features: All of that video's rows, made by the collection's recipe.
        start_seconds: When the event starts.
        end_seconds: When it ends, which is after its start and not after the video's end.
    """

    video: str
    features: StoredFeatures
    start_seconds: float
    end_seconds: float


@dataclass(frozen=True)
class Query:
    """A query describes one class of events, by texts, by examples or by both.

    Attributes:
        label: What the segments that are found are called.
        texts: Descriptions of the event, such as "a person falls over".
        examples: Stretches of video that show it.
    """

    label: str
    texts: tuple[str, ...] = ()
    examples: tuple[Example, ...] = ()
