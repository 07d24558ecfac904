"""A small imported collection on which every method trains in a moment."""

import csv
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

import pipeline
from pipeline.training.extents import Extents

_SET_AFTER_TRAINING = {"thresholds", "calibration", "dead_time_limits"}
SMALL_SETTINGS = {
    "actionformer": {"width": 8, "levels": 2, "batch_crops": 2},
    "auto": {"width": 8, "levels": 2, "batch_crops": 2},
    "bsnpp": {"map_width": 4, "base_width": 8, "boundary_width": 8, "matching_width": 8}
    | {"batch_windows": 2, "duration_steps": 8, "scales": 1},
    "sboco": {"decoder_width": 1, "width": 8, "batch_windows": 2, "window_steps": 16},
    "timestamp": {"updates": 1},
    "uboco": {"width": 8, "window_steps": 16},
}


def import_collection(splits=("train",) * 4 + ("test",) * 2):
    """Import videos v0, v1... of 10 s, and write their labels as `spans.csv` and `tags.csv`."""
    Path("rows").mkdir(exist_ok=True)
    spans, tags = ["video,label,start,end,split"], ["video,label,split"]
    for index, split in enumerate(splits):
        rows = np.random.default_rng(index).normal(size=(40, 8))
        rows[12:24, index % 2 :: 2] += 4
        np.save(f"rows/v{index}.npy", rows)
        spans.append(f"v{index},{'ab'[index % 2]},3,6,{split}")
        tags.append(f"v{index},{'ab'[index % 2]},{split}")
    Path("spans.csv").write_text("\n".join(spans))
    Path("tags.csv").write_text("\n".join(tags))
    pipeline.import_("rows", "mine", 4)


def quick_run(method="wtalc", changes=None, labels="spans.csv", **options):
    """Run a small model for three iterations. `changes` overrule its settings."""
    settings = {"iterations": 3} | SMALL_SETTINGS.get(method, {}) | (changes or {})
    return pipeline.run(method, labels=labels, settings=settings, **options)


def skip_plots(monkeypatch):
    """Leave out the plot of plateaus, which takes longer than all the rest of a quick run."""
    monkeypatch.setattr(Extents, "_plot", lambda *_: None)


def checkpoint_bytes(run):
    """Return a run's whole checkpoint: its card, weights and thresholds."""
    return (run.path / "checkpoint.safetensors").read_bytes()


def read_rows(path):
    """Return a CSV file's rows, each as a dictionary."""
    return list(csv.DictReader(Path(path).read_text(encoding="utf-8-sig").splitlines()))


def trained_weights(run):
    """Return the bytes of all that training gave: the checkpoint without its thresholds."""
    tensors = load_file(run.path / "checkpoint.safetensors")
    return {name: tensors[name].tobytes() for name in tensors.keys() - _SET_AFTER_TRAINING}
