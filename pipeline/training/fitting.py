"""From tagged videos in a workspace to a trained model in a run's folder."""

import hashlib
import json
import math
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from models.contract import Settings, TrainingSet
from pipeline.console import counted, say
from pipeline.extraction.planning import Plan
from pipeline.storage.runs import RunCard, RunFolder
from pipeline.storage.workspace import Workspace
from pipeline.training.checkpoints import load_tensors
from pipeline.training.detector import Detector
from pipeline.training.trainer import Trainer

_PROJECTION_ROWS = 20_000  # about as many are drawn to fit it, however large the collection


@dataclass(frozen=True, order=True)
class Example:
    video_sha256: str
    tags: tuple[str, ...]


def fit(
    workspace: Workspace,
    plan: Plan,
    examples: Sequence[Example],
    method: str,
    settings: Settings,
    seed: int,
    folder: RunFolder,
    device: str,
) -> Detector:
    """Trains, resumes, or finds the work done. Names and the order of labels play no part."""
    examples = sorted(examples)
    classes = tuple(sorted({tag for example in examples for tag in example.tags}))
    video_rows, sample = [], []
    rng = np.random.default_rng(seed)
    for example in examples:  # one video's full-width rows are in memory at a time
        features = workspace.read(example.video_sha256, plan.recipes)
        video_rows.append(len(features.values))
        drawn = rng.permutation(video_rows[-1])[: math.ceil(_PROJECTION_ROWS / len(examples))]
        sample.append(torch.from_numpy(features.values[drawn]))
    identity = json.dumps([(example.video_sha256, example.tags) for example in examples])
    card = RunCard(
        method=method,
        settings=settings.scaled(video_rows).model_dump(),
        seed=seed,
        classes=classes,
        feature_set=plan.feature_set,
        recipes=plan.recipes,
        stream_widths=features.stream_widths,
        training_sha256=hashlib.sha256(identity.encode()).hexdigest(),
    )
    _make_room(folder, card)
    if folder.checkpoint.exists():
        say(f"{folder.path} is already trained on these videos, labels and settings")
        return Detector.load(folder.checkpoint)

    say(
        f"Training {method} on {counted(len(examples), 'video')} and "
        f"{counted(len(classes), 'class')}, on {device}: "
        f"{textwrap.shorten(', '.join(classes), 200)}"
    )
    detector = Detector(card)
    detector.projection.fit(torch.cat(sample))
    videos = [
        detector.projection(torch.from_numpy(workspace.read(e.video_sha256, plan.recipes).values))
        for e in examples
    ]
    tags = torch.tensor([[float(label in e.tags) for label in classes] for e in examples])
    Trainer(detector.method, card, folder.training_state, device).train(TrainingSet(videos, tags))
    detector.save(folder.checkpoint)
    folder.training_state.unlink(missing_ok=True)
    return detector


def _make_room(folder: RunFolder, card: RunCard) -> None:
    """Another run of the same name is kept, however far it got."""
    earlier = next((p for p in (folder.checkpoint, folder.training_state) if p.exists()), None)
    if earlier is not None and load_tensors(earlier)[0] != card:
        say(f"The earlier run had other labels, features or settings; kept as {folder.set_aside()}")
