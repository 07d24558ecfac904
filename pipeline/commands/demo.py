"""The command that shows the others at work."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from pipeline.commands.caches import extract
from pipeline.commands.learning import run
from pipeline.commands.options import (
    DeviceOption,
    Option,
    PathLike,
    WeightsOption,
)
from pipeline.commands.predicting import predict

if TYPE_CHECKING:
    from pipeline.outputs.demo import Demo

logger = logging.getLogger(__name__)


def demo(
    folder: Annotated[PathLike, Option("Where it goes.", "DIR")] = "untrimmed-demo",
    *,
    weights: WeightsOption = None,
    device: DeviceOption = "auto",
) -> "Demo":
    """Generate a small collection, and take it through extract, run and predict.

    Raises:
        InputError: If the folder holds other files.
    """
    from pipeline.outputs.demo import Demo, write_demo_project

    folder = Path(folder)
    workspace = folder / "workspace"
    new_spans = write_demo_project(folder)
    logger.info("$ pipeline extract --videos clips/ --features resnet50")
    extract(
        folder / "clips", features="resnet50", weights=weights, device=device, workspace=workspace
    )
    logger.info("$ pipeline run --truth truth.csv")
    trained = run(truth=folder / "truth.csv", device=device, workspace=workspace)
    logger.info("$ pipeline predict auto --videos new/")
    predictions = predict("auto", folder / "new", device=device, workspace=workspace)
    return Demo(trained, predictions, new_spans)
