"""Measures what reviewing gains, on a collection that has full spans and a split.

python -m tools.bench_review START [WAY...] --spans FILE --workspace DIR --decisions N [--every N]

START is `examples`, a search from three examples a class, or `tags`, a run on the training videos'
tags. A simulated person then decides on the training videos through the server of `pipeline
review`, and marks no time as watched. The scores are the page's own, on the test videos.

A WAY says which candidate comes next: `queue`, `random` (any open one), or `listed` (any open one
of the short list). With `:strict`, as in `queue:strict`, the person never moves an end.
For one seed, all ways set out from copies of the same start. The workspace is left as it is.
The spans must name each video exactly as the workspace does.
"""

import shutil
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Literal, cast, get_args

import numpy as np
import typer

import pipeline
from pipeline.annotations.annotation import VideoAnnotation
from pipeline.annotations.collection import Annotations
from pipeline.annotations.reading import read_for_run
from pipeline.annotations.writing import annotations_csv
from pipeline.evaluation.matching import by_label
from pipeline.reviewing.server import Review
from pipeline.reviewing.simulated_person import Page, Person, Picker
from tools.timing import row, table

Start = Literal["examples", "tags"]

_EXAMPLES = 3  # of each class
_FIGURES = ("average_map", "f1")
_WAYS = [f"{picker}{suffix}" for picker in get_args(Picker) for suffix in ("", ":strict")]


@dataclass(frozen=True)
class Project:
    """A project is a folder with a workspace, a label file and perhaps a search's results."""

    folder: Path

    @property
    def workspace(self) -> Path:
        """The workspace."""
        return self.folder / "workspace"

    @property
    def labels(self) -> Path:
        """The test videos' spans, and what is known of the training videos before the review."""
        return self.folder / "labels.csv"

    def review(self) -> Review:
        """Start to review the latest search or run."""
        return pipeline.review(workspace=self.workspace, labels=self.labels, port=0, browser=False)


def begin(project: Project, start: Start, spans: Annotations, seed: int) -> Mapping[str, float]:
    """Write the labels, search or train, and return the scores before any decision."""
    training = spans.in_split("train")
    labels = [
        VideoAnnotation(video, each.tags, split="train", group=each.group)
        for video, each in training.items()
    ]
    if start == "examples":
        labels = [replace(each, untimed_tags=frozenset(), watched=()) for each in labels]
    labels += spans.in_split("test").values()
    project.labels.write_text(annotations_csv(spans.holding(labels)))

    if start == "tags":
        pipeline.run(labels=project.labels, seed=seed, workspace=project.workspace)
    else:
        rng, examples = np.random.default_rng(seed), defaultdict(list)
        for label, events in by_label(sorted(training.instances())).items():
            for index in rng.permutation(len(events))[:_EXAMPLES]:
                video, _, start_seconds, end_seconds, *_ = events[index]
                examples[label].append(f"{video}@{start_seconds}-{end_seconds}")
        pipeline.find(like=examples, workspace=project.workspace)
    with project.review() as review:
        return Page(review.address).scores()


def rounds(
    project: Project, way: str, spans: Annotations, stops: Sequence[int], seed: int
) -> Iterator[tuple[int, int, Mapping[str, float]]]:
    """Review in one way, and retrain after each of these numbers of decisions.

    Yields:
        After each retraining, the decisions so far, how many of them accepted, and the scores.
    """
    picker, _, strictness = way.partition(":")
    person = Person(spans.in_split("train").instances(), moves_ends=not strictness)
    rng, decided, accepted = np.random.default_rng(seed), 0, 0
    with project.review() as review:
        page = Page(review.address)
        for stop in stops:
            while decided < stop and (candidate := page.pick(cast(Picker, picker), rng)):
                answer = person.answer(candidate)
                page.decide(candidate, answer)
                decided, accepted = decided + 1, accepted + (answer is not None)
            page.retrain()
            yield decided, accepted, page.scores()


def with_error(values: Sequence[float]) -> str:
    """Write a mean with its standard error, or a single value as it is."""
    if len(values) == 1:
        return f"{values[0]:.1f}"
    return f"{np.mean(values):.1f} ± {np.std(values, ddof=1) / len(values) ** 0.5:.1f}"


def main(
    start: Annotated[Start, typer.Argument()],
    spans: Annotated[Path, typer.Option(help="Full spans, with the splits train and test.")],
    workspace: Annotated[Path, typer.Option(help="It holds the features, and no decisions.")],
    decisions: Annotated[int, typer.Option(min=1, help="How many are made in all.")],
    ways: Annotated[list[str] | None, typer.Argument(help="By default, `queue`.")] = None,
    every: Annotated[int | None, typer.Option(min=1, help="Also retrain after so many.")] = None,
    seed: Annotated[
        list[int] | None,
        typer.Option(help="Draws the start and the random candidates. Give it once or more."),
    ] = None,
) -> None:
    """Print the scores of every round, and then what each way has gained over its start."""
    if unknown := set(ways or ()).difference(_WAYS):
        raise typer.BadParameter(f"{min(unknown)} is no way; take one of {', '.join(_WAYS)}")
    truth = read_for_run(spans)
    stops = [*range(every or decisions, decisions, every or decisions), decisions]
    gains = defaultdict[str, list[list[float]]](list)
    table("Seed", "Way", "Decisions", "Accepted", "Average mAP", "F1")
    for each_seed in seed or [0]:
        with tempfile.TemporaryDirectory() as scratch:
            project, begun = Project(Path(scratch, "project")), Path(scratch, "begun")
            shutil.copytree(workspace, project.workspace)
            before = begin(project, start, truth, each_seed)
            row(each_seed, start, 0, 0, *(f"{before[figure]:.1f}" for figure in _FIGURES))
            project.folder.rename(begun)
            for way in ways or ["queue"]:
                shutil.copytree(begun, project.folder)
                for *counts, after in rounds(project, way, truth, stops, each_seed):
                    row(each_seed, way, *counts, *(f"{after[figure]:.1f}" for figure in _FIGURES))
                gains[way].append([after[figure] - before[figure] for figure in _FIGURES])
                shutil.rmtree(project.folder)
    table("Way", "Gain in average mAP", "Gain in F1")
    for way, by_seed in gains.items():
        row(way, *map(with_error, zip(*by_seed, strict=True)))


if __name__ == "__main__":
    typer.run(main)
