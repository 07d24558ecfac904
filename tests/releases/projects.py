"""The projects that earlier releases stored; `store.py` made them."""

import shutil
from pathlib import Path


def unpack_release(format_version=1, folder="."):
    """Put a release's project in a folder: `clips/`, `rows/`, `workspace/` and `predictions/`."""
    shutil.unpack_archive(Path(__file__).with_name(f"format-{format_version}.zip"), folder)
