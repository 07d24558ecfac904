"""Stores checkpoints, and decides where a run is made, what it reuses and when it replaces another.

Tensors are stored as safetensors, a format that cannot hold code. A trained run stays in its folder
until the run that replaces it is trained, scored and reported.
"""

import logging
import shutil
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path

import safetensors.torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from pipeline.core.errors import InputError, look_up
from pipeline.storage.files import replacing
from pipeline.storage.runs import RunCard, RunFolder
from pipeline.training.methods import METHODS

logger = logging.getLogger(__name__)


def save_tensors(path: Path, card: RunCard, tensors: Mapping[str, Tensor]) -> None:
    """Write the tensors and the card to one file, which appears only when it is whole."""
    on_cpu = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    with replacing(path) as file:
        file.write(safetensors.torch.save(on_cpu, metadata={"card": card.model_dump_json()}))


def load_tensors(path: Path) -> tuple[RunCard, dict[str, Tensor]]:
    """Read what `save_tensors` wrote, onto the CPU.

    Raises:
        InputError: The file is damaged, or is of a later format.
    """
    try:
        with safe_open(path, framework="pt") as file:
            card = RunCard.parse((file.metadata() or {}).get("card", ""), path)
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
            return with_every_setting(card), tensors
    except SafetensorError as error:
        raise InputError(f"{path} is damaged; copy it again, or delete it and train") from error


def with_every_setting(card: RunCard) -> RunCard:
    """Give a stored card the settings that its release lacked, at the values that it implied."""
    if card.method_package and card.method not in METHODS:
        raise InputError(
            f"the run's method {card.method} came from the package {card.method_package}; "
            "install that again"
        )
    former_values = look_up(card.method, METHODS, "method").settings_type.former_values
    return card.model_copy(update={"settings": {**former_values, **card.settings}})


def is_same_run(card: RunCard, stored: RunCard | None, ignoring: Collection[str] = ()) -> bool:
    """Tell whether a stored card asks for this very run, but for the settings in `ignoring`."""
    if stored is None or stored.method != card.method:
        return False
    return card.matches(with_every_setting(stored), ignoring)


def trains_alike(card: RunCard, stored: RunCard | None) -> bool:
    """Tell whether two runs differ in nothing but settings that follow training."""
    return is_same_run(card, stored, METHODS[card.method].settings_type.after_training)


def working_folder(named: RunFolder, card: RunCard) -> RunFolder:
    """Choose where a run is made: in the folder of its name, unless another run is in use there."""
    if named.is_trained:
        return named if is_same_run(card, named.card()) else named.successor
    return named.successor if trains_alike(card, named.successor.card()) else named


def make_room(folder: RunFolder, card: RunCard) -> None:
    """Clear a working folder for this card's run. Another run there is kept under a new name."""
    earlier = folder.card()
    if earlier is None:
        folder.remove_results()  # Any that are there belong to a checkpoint that was deleted.
        folder.remove_training_files()
        return
    serves = is_same_run(card, earlier) if folder.is_trained else trains_alike(card, earlier)
    if not serves:
        kept = folder.set_aside()
        logger.warning(f"An unfinished run had other labels, features or settings; kept as {kept}")


def discard_if_unsaved(folder: RunFolder) -> None:
    """Clear up after a training that ended before it had saved anything to resume from."""
    if not (folder.is_trained or folder.training_state.exists()):
        folder.remove_training_files()


def reusable_run(named: RunFolder, card: RunCard, tunes_backbone: bool) -> RunFolder | None:
    """Find a run, of any name, that has the weights which training on this card would give.

    The very same run under another name does not count: asking for that repeats the experiment.
    """
    all_runs = [RunFolder(path) for path in sorted(named.path.parent.glob("*/"))]
    for folder in (named, *all_runs):
        with suppress(InputError):  # A damaged run of another name is no obstacle.
            earlier = folder.card() if folder.is_trained else None
            has_backbone = folder.backbone.exists() or not tunes_backbone
            if trains_alike(card, earlier) and not is_same_run(card, earlier) and has_backbone:
                return folder
    return None


def copy_training_files(source: RunFolder, target: RunFolder) -> None:
    """Copy all that training left beside the checkpoint."""
    logs = source.tensorboard.glob("events.out.tfevents.*")
    threshold_models = source.threshold_models.glob(f"*/{source.checkpoint.name}")
    for path in (source.backbone, source.losses, *logs, *threshold_models):
        if path.is_file():
            copy_path = target.path / path.relative_to(source.path)
            with path.open("rb") as original, replacing(copy_path) as copy:
                shutil.copyfileobj(original, copy)


def take_name(successor: RunFolder, named: RunFolder) -> None:
    """Give a finished run its name. The earlier run is kept, with all that its folder holds."""
    kept = named.set_aside() if named.path.exists() else None
    try:
        successor.path.rename(named.path)
    finally:
        if kept and not named.path.exists():
            kept.rename(named.path)
    if kept:
        logger.warning(f"The earlier run had other labels, features or settings; kept as {kept}")
