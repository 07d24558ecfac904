"""The command that finds events without any labels."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated

from pipeline.commands.options import (
    DEFAULT_WORKSPACE,
    CropOption,
    DeviceOption,
    Option,
    PredictionsOutOption,
    SourceFpsOption,
    VideosOption,
    WeightsOption,
    WorkspaceOption,
    option_like,
)
from pipeline.core.arguments import checks_types

if TYPE_CHECKING:
    from pipeline.evaluation.predictions import Predictions

NamedStrings = str | Sequence[str] | Mapping[str, str | Sequence[str]]


@checks_types
def find(
    texts: Annotated[
        NamedStrings | None,
        Option(
            'What to look for, in quotes, as in "fall=a person falls over".',
            "[NAME=]TEXT",
            is_positional=True,
            is_repeatable=True,
        ),
    ] = None,
    *,
    like: Annotated[
        NamedStrings | None,
        Option(
            "An example, as in fall=day1/a.mp4@1:02-1:05.",
            "[NAME=]VIDEO@START-END",
            is_repeatable=True,
        ),
    ] = None,
    not_: Annotated[
        str | Sequence[str] | None,
        Option("A look-alike to leave out.", "TEXT", flags=("--not",), is_repeatable=True),
    ] = None,
    videos: VideosOption = None,
    features: Annotated[
        str | None,
        Option(
            "siglip, xclip or a model of theirs for words; any set for examples alone.",
            "SET",
            "a cached set that serves; at first siglip",
        ),
    ] = None,
    out: PredictionsOutOption = None,
    crop: Annotated[
        str | Sequence[int] | None, option_like(CropOption, default_help="the workspace's")
    ] = None,
    source_fps: SourceFpsOption = None,
    weights: WeightsOption = None,
    device: DeviceOption = "auto",
    workspace: WorkspaceOption = DEFAULT_WORKSPACE,
) -> "Predictions":
    """Find candidate events from words or from examples. Needs no labels.

    Missing features are extracted first. `texts` and `like` each take one string as the command
    line writes it, a list of them, or a mapping from names to one or several. Texts and examples
    with the same name form one query, and the name labels its segments. `out` is written as
    `predict` writes it.

    Returns:
        Each video's short list and ranked segments, and the videos that failed. The segments are
        candidates to review, and not counts.

    Raises:
        InputError: A text or an example cannot be used, the features take no words, or `out`
            holds something other than predictions.
    """
    from pipeline.evaluation.predictions import check_destination
    from pipeline.extraction.features import FeatureOptions
    from pipeline.search.arguments import parse_request
    from pipeline.search.finding import find_events, keep_for_review, log_candidates
    from pipeline.storage.workspace import Workspace
    from pipeline.videos.folder import given_videos

    request, opened = parse_request(texts, like, not_), Workspace(workspace)
    check_destination(out)
    options = FeatureOptions(
        features=features, crop=crop, weights=weights, source_fps=source_fps, device=device
    )
    predictions = find_events(opened, request, given_videos(videos, opened), options)
    predictions.save(out, opened)
    keep_for_review(predictions, opened)
    log_candidates(predictions, out)
    return predictions
