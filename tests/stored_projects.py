"""Makes a project once for a module's tests, and gives each of them a copy."""

import shutil
from pathlib import Path


def enter_copy(stored, make_project, monkeypatch):
    """Work in a copy of the project at `stored`, which `make_project` makes if it is not there."""
    if not stored.exists():
        with monkeypatch.context() as patch:
            Path("original").mkdir()
            patch.chdir("original")
            make_project()
        shutil.copytree("original", stored)
    shutil.copytree(stored, "project")
    monkeypatch.chdir("project")
