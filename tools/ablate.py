"""Cross-validates changes of settings within a collection's training videos.

python -m tools.ablate METHOD --workspace DIR --labels FILE --features SET... KEY=VALUE[,...]...

The first row has the defaults. No test video is opened. Trained models are kept in the workspace,
under `ablations/`, so a repeated or longer command trains only what is new.
"""

import contextlib
import hashlib
import io
import itertools
from pathlib import Path
from typing import Annotated

import numpy as np
import torch
import typer
from joblib import Parallel, delayed

from pipeline.labels.formats import read_for_run
from pipeline.labels.holdout import stratify
from pipeline.labels.labels import Labels
from pipeline.scoring.protocols import Rules
from pipeline.scoring.results import Found
from pipeline.scoring.scores import score_detections, score_shortlist, score_tags
from pipeline.storage.runs import RunFolder
from pipeline.storage.workspace import Workspace
from pipeline.training.fitting import Lesson, fit, set_thresholds
from pipeline.training.settings import choose_settings
from pipeline.training.splits import examples
from tools.timing import row, table

# These change nothing in training, so one model serves all their values.
_AFTER_TRAINING = {
    "decoding": "peaks",
    "smoothing_rows": 3,
    "sub_row_bounds": False,
    "min_confidence": 0,
}


def _fold(
    space: Workspace,
    features: str,
    labels: Labels,
    held: set[str],
    method: str,
    changes: dict[str, str],
    seed: int,
) -> dict[str, Found]:
    torch.set_num_threads(1)
    recipes, known = space.collection(features)
    ready = {video: sha256 for video, sha256 in known.items() if sha256}
    training = examples(labels.of_videos(labels.tags().keys() - held), ready, spans=False)
    classes = tuple(sorted({tag for example in training for tag in example.tags}))
    lesson = Lesson(space, features, tuple(recipes), classes, training, ())
    wanted = choose_settings(method, None, changes)
    trained = wanted.model_copy(update=_AFTER_TRAINING)
    name = hashlib.sha256(repr((features, trained, training, seed)).encode()).hexdigest()[:16]
    with contextlib.redirect_stderr(io.StringIO()):
        detector = fit(
            lesson, method, trained, seed, RunFolder(space.path / "ablations" / name), "cpu"
        )
        later = {key: getattr(wanted, key) for key in _AFTER_TRAINING}
        detector.method.settings = detector.method.settings.model_copy(update=later)
        set_thresholds(detector, lesson, "cpu")
    return {video: detector.find(video, space.open(ready[video], recipes), "cpu") for video in held}


def _figures(labels: Labels, found: dict[str, Found]) -> tuple[float, float]:
    """Average mAP, or without spans classification mAP; and the short list's F1."""
    listed, tags = score_shortlist(labels, found), score_tags(labels, found)
    assert listed is not None
    assert tags is not None
    score = score_detections(labels, found, Rules()).average_map if labels.instances() else tags.map
    return score, 200 * listed.right / (listed.listed + listed.true)


def main(
    method: str,
    workspace: Annotated[Path, typer.Option()],
    labels: Annotated[Path, typer.Option(help="Spans; or tags, which score classification.")],
    features: Annotated[list[str], typer.Option(help="Repeatable.")],
    variants: Annotated[list[str] | None, typer.Argument()] = None,
    folds: int = 3,
    seeds: int = 2,
) -> None:
    space = Workspace(workspace)
    training = (
        read_for_run(labels).in_split("train").matched(space.videos(features[0]), needed=["train"])
    )
    cuts = [stratify(training.tags(), [1 / folds] * folds, seed) for seed in range(seeds)]
    table(f"{method}: mAP / short list's F1", *features)
    for variant in ["", *(variants or ())]:
        changes = dict(pair.split("=") for pair in variant.split(",") if pair)
        cells = []
        for own in features:
            found = iter(
                Parallel(n_jobs=-1)(
                    delayed(_fold)(space, own, training, held, method, changes, seed)
                    for seed, parts in enumerate(cuts)
                    for held in parts
                )
            )
            # A seed's folds are scored together, as each alone has few instances.
            pooled = [
                {v: f for part in itertools.islice(found, folds) for v, f in part.items()}
                for _ in cuts
            ]
            score, f1 = np.mean([_figures(training, each) for each in pooled], axis=0)
            cells.append(f"{score:.1f} / {f1:.1f}")
        row(f"`{variant}`" if variant else "Defaults", *cells)


if __name__ == "__main__":
    typer.run(main)
