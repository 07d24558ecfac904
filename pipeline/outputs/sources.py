"""Tells whether a report or an export is to be made of a run or of a file."""

from pathlib import Path

from pipeline.storage.runs import RunFolder, find_run, has_trained_run
from pipeline.storage.workspace import Workspace

_FILE_SUFFIXES = (".csv", ".tsv", ".xlsx", ".json", ".eaf")


def find_source(
    source: Path | str | None, workspace: Workspace, *, takes_folders: bool
) -> RunFolder | Path:
    """Return the run that a command's argument names, or else the path of its file or labels.

    No argument means the latest run or, with no run at all, the last search. Only with
    `takes_folders` may a folder be anything but a run, as some labels are.

    Raises:
        InputError: There is no such run.
    """
    path = source if isinstance(source, Path) else Path(source or "")  # A `GivenTable` stays one.
    runs_folder = workspace.runs_folder
    is_run = any(RunFolder(folder).checkpoint.exists() for folder in (runs_folder / path, path))
    is_file = path.exists() if takes_folders else path.is_file()
    is_file |= path.suffix.lower() in _FILE_SUFFIXES
    if source is not None and is_file and not is_run:
        return path
    if source is None and workspace.latest_search.exists() and not has_trained_run(runs_folder):
        return workspace.latest_search
    return find_run(source, runs_folder)
