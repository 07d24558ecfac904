"""The command that shows the others at work."""

import logging
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from pipeline.commands.learning import run
from pipeline.commands.options import DeviceOption, Option, PathLike, WeightsOption
from pipeline.commands.predicting import predict
from pipeline.commands.results import export
from pipeline.commands.reviewing import review
from pipeline.commands.searching import find
from pipeline.core.arguments import checks_types

if TYPE_CHECKING:
    from pipeline.outputs.demo import Demo

logger = logging.getLogger(__name__)

_DECISION_COUNT = 30


@checks_types
def demo(
    folder: Annotated[PathLike, Option("Where it goes.", "DIR")] = "untrimmed-demo",
    *,
    weights: WeightsOption = None,
    device: DeviceOption = "auto",
) -> "Demo":
    """Generate some videos, and take them from no labels to a table of counts.

    It searches from one example of each action, answers the review from the truth, trains on
    those decisions, and counts the actions in new videos. Each step logs the command that does it.

    Returns:
        The run, what it finds in the new videos, the summary's path, and what truly happens there.

    Raises:
        InputError: If the folder holds other files.
    """
    from pipeline.outputs.demo import Demo, write_demo_project
    from pipeline.reviewing.simulated_person import answer_queue

    folder = Path(folder)
    workspace, truth, found = folder / "workspace", folder / "truth.csv", folder / "found.csv"
    spans = write_demo_project(folder)
    logger.info(f"$ cd {shlex.quote(str(folder))}")

    examples = spans.examples()
    likes = " ".join(f"--like {example}" for example in examples)
    _announce(
        "1. With no labels, search for what looks like one example of each action.",
        f"find {likes} --videos clips/ --features resnet50",
    )
    find(
        like=examples,
        videos=folder / "clips",
        features="resnet50",
        weights=weights,
        device=device,
        workspace=workspace,
    )

    _announce(
        f"2. Accept, correct or reject {_DECISION_COUNT} candidates. You would watch each one; "
        "the demo answers from the truth.",
        "review --truth truth.csv",
    )
    with review(truth=truth, port=0, browser=False, workspace=workspace) as running:
        answer_queue(running.address, spans.train, _DECISION_COUNT)

    _announce(
        "3. Train on those decisions, and score five videos that were kept aside.",
        "run --truth truth.csv",
    )
    trained = run(truth=truth, device=device, workspace=workspace)

    _announce(
        "4. Find the actions in new videos.", "predict --videos new/ --new-only --out found.csv"
    )
    predictions = predict(
        "auto", folder / "new", new_only=True, out=found, device=device, workspace=workspace
    )

    _announce("5. Count them.", "export summary found.csv --overwrite")
    summary = export(
        "summary", found, out=folder / "summary.csv", overwrite=True, workspace=workspace
    )
    return Demo(trained, predictions, spans.new, summary.path)


def _announce(step: str, command: str) -> None:
    for line in ("", step, f"$ pipeline {command}"):
        logger.info(line)
