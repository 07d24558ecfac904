"""The projects that earlier releases stored; `store.py` made them."""

import shutil
from pathlib import Path

# With these, `run wtalc` asks for the very run that format version 1 stored.
STORED_WTALC_SETTINGS = {
    "iterations": 300,
    "learning_rate": 1e-3,
    "weight_decay": 5e-4,
    "projection_width": 128,
    "projection_rms": 1,
    "averaged_share": 0,
    "input_dropout": 0.3,
    "appearance_shift": 0.5,
    "mining_rounds": 0,
    "presence_weight": 0,
    "long_videos": "crop",
    "classification": "sigmoid",
    "decoding": "peaks",
}


def unpack_release(format_version=1, folder="."):
    """Put a release's project in a folder: `clips/`, `rows/`, `workspace/` and `predictions/`."""
    shutil.unpack_archive(Path(__file__).with_name(f"format-{format_version}.zip"), folder)
