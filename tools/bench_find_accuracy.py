"""Scores `pipeline find` against true spans, from words and from examples.

python -m tools.bench_find_accuracy --workspace DIR --truth FILE --features SET... [PHRASING...]

A PHRASING has a text for each class, as in "fall=a person falls over;lying=a person lies down".
All of the workspace's videos are searched, and those of `--split` are scored. Examples are drawn
from the true spans, of the training videos if a split is named. They count neither as found nor
as missed.
"""

from collections.abc import Mapping, Sequence
from itertools import chain, compress
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

import pipeline
from pipeline.annotations.reading import read_for_run
from pipeline.core.segments import Segment
from pipeline.evaluation.detection import average_precision
from pipeline.evaluation.events.errors import EVENT_IOU
from pipeline.evaluation.matching import by_label, by_score, match, overlapping
from pipeline.evaluation.predictions import Predictions
from tools.timing import row, table

_IOUS = [tenths / 10 for tenths in range(1, 8)]
_FIRST_RESULTS = 50


def figures(
    found: Predictions, events: Sequence[Segment], examples: Sequence[Segment], videos: set[str]
) -> list[float]:
    """Score a search on some videos, in percent.

    Returns:
        The average mAP; the share of events among their class's first 50 results; and the
        precision and recall of the short list. The last three are at IoU 0.3.
    """

    def by_class(segments: Mapping[str, list[Segment]]) -> dict[str, list[Segment]]:
        scored = by_label(by_score([each for video in videos for each in segments[video]]))
        for label, given in by_label(examples).items():
            scored[label] = list(compress(scored[label], ~overlapping(scored[label], given)))
        return scored

    ranked, listed = by_class(found.ranked), by_class(found.shortlist)
    events = [event for event in events if event.video in videos and event not in examples]
    aps, early_count, right_count = [], 0, 0
    for label, true in by_label(events).items():
        aps += [
            average_precision(hits, len(true), True) for hits in match(true, ranked[label], _IOUS)
        ]
        early_count += match(true, ranked[label][:_FIRST_RESULTS], [EVENT_IOU]).sum()
        right_count += match(true, listed[label], [EVENT_IOU]).sum()
    listed_count = max(sum(map(len, listed.values())), 1)
    shares = np.mean(aps), early_count / len(events), right_count / listed_count
    return [100 * float(share) for share in (*shares, right_count / len(events))]


def main(
    workspace: Annotated[Path, typer.Option(help="It holds the features.")],
    truth: Annotated[Path, typer.Option(help="The true spans.")],
    features: Annotated[list[str], typer.Option(help="Repeatable.")],
    phrasings: Annotated[list[str] | None, typer.Argument()] = None,
    split: Annotated[str | None, typer.Option(help="By default, all videos are scored.")] = None,
    absent: Annotated[str, typer.Option(help="Texts of what never happens, parted by ;")] = "",
    draws: Annotated[int, typer.Option(help="How often examples are drawn.")] = 10,
) -> None:
    """Print a table with a row for each phrasing, and for one and three examples a class."""
    table("Features", "Query", "mAP", "In first 50", "Listed: precision", "recall")
    for feature_set in features:
        labels = read_for_run(truth).named_like(pipeline.Workspace(workspace).videos(feature_set))
        videos = set(labels.in_split(split) if split else labels)
        pool = by_label((labels.in_split("train") if split else labels).instances())

        def search(
            texts: Sequence[str] = (), examples: Sequence[Segment] = (), features: str = feature_set
        ) -> Predictions:
            like = [f"{e.label}={e.video}@{e.start_seconds}-{e.end_seconds}" for e in examples]
            return pipeline.find(texts, like=like, features=features, workspace=workspace)

        for phrasing in phrasings or ():
            scores = figures(search(phrasing.split(";")), labels.instances(), (), videos)
            row(feature_set, phrasing.split(";")[0] + "…", *(f"{score:.1f}" for score in scores))
        for count in (1, 3):
            of_draws = []
            for rng in map(np.random.default_rng, range(draws)):
                examples = [
                    events[index]
                    for events in pool.values()
                    for index in rng.choice(len(events), count, replace=False)
                ]
                of_draws.append(figures(search((), examples), labels.instances(), examples, videos))
            cells = zip(np.mean(of_draws, axis=0), np.std(of_draws, axis=0), strict=True)
            row(feature_set, f"{count} a class", *(f"{mean:.1f} ± {sd:.1f}" for mean, sd in cells))
        if absent:
            listed = by_label(chain(*search(absent.split(";")).shortlist.values()))
            counts = ", ".join(str(len(listed[text])) for text in absent.split(";"))
            row(feature_set, f"Listed for what is absent: {counts}", *[""] * 4)


if __name__ == "__main__":
    typer.run(main)
