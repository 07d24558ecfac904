"""The folder of videos that a command works on, and that a workspace follows."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pipeline.console import say
from pipeline.errors import InputError
from pipeline.extraction.batch import Batch, Extraction, Means
from pipeline.extraction.planning import Plan
from pipeline.extraction.sources import (
    Source,
    default_labels,
    identify_all,
    look_at,
    remembered_sources,
    require_videos,
)
from pipeline.scheduling.selection import Selection
from pipeline.storage.locations import real_path
from pipeline.storage.workspace import ImportedSet, Workspace

_ALL = Selection()


@dataclass(frozen=True)
class Folder:
    workspace: Workspace
    path: Path
    # None where the workspace's folder is out of reach, and its cached features have to serve.
    path_by_name: dict[str, Path] | None
    is_given: bool = False  # by this command, and not remembered from an earlier one

    @classmethod
    def choose(cls, workspace: Workspace, videos: Path | str | None) -> Self:
        """The folder given, or else the workspace's."""
        path = workspace.choices.videos_folder if videos is None else Path(videos)
        if path is None:
            raise InputError(f"{workspace.path} has no videos yet; give --videos DIR")
        if videos is None and (remark := workspace.locator.remarks.get(path)):
            say(f"{remark}; give --videos to choose")
        if videos is None and not path.exists() and workspace.sha256_by_name:
            say(f"{path} is gone, so only cached features serve; if it has moved, give --videos")
            return cls(workspace, path, None)
        return cls(workspace, path, require_videos(path), is_given=videos is not None)

    @property
    def names(self) -> list[str]:
        return list(self.path_by_name or self.workspace.sha256_by_name)

    @property
    def labels(self) -> Path:
        return default_labels(self.path.parent if self.path.is_file() else self.path)

    def sources(self, selection: Selection = _ALL) -> list[Source]:
        """Videos that are plainly new are not read yet."""
        if self.path_by_name is None:
            return remembered_sources(self.workspace)
        digests = self.workspace.digests
        seen = [look_at(*own, digests) for own in selection.of(self.path_by_name).items()]
        return identify_all(seen, digests, only_familiar=True)

    def extract(self, plan: Plan, means: Means, selection: Selection = _ALL) -> Extraction:
        """Make these the workspace's videos, and bring their features up to date."""
        say(str(plan))
        workspace, choices = self.workspace, self.workspace.choices
        batch = Batch(workspace, self.sources(selection), plan.recipes, means)
        batch.prepare()
        # Only now, with nothing left to refuse, does the workspace take on the new choices.
        if choices.videos_folder and real_path(choices.videos_folder) != real_path(self.path):
            say(f"The workspace now follows {self.path}; its other cached features are kept")
            workspace.sha256_by_name = {}
        if self.is_given:
            choices.videos_folder = workspace.locator.remember(self.path)
        if choices.feature_set is None or workspace.imported():
            choices.feature_set = plan.feature_set
        identified = {source.name: source.sha256 for source in batch.sources}
        workspace.save_collection(self.names, identified, selection.name)
        workspace.save_choices()
        return batch.run()


def choose_source(
    workspace: Workspace, videos: Path | str | None, features: str | None = None
) -> Folder | ImportedSet:
    """The folder given; else the imported set that is named or the workspace's; else its folder."""
    imported = workspace.imported(features) if videos is None else None
    if imported and (remark := workspace.locator.remarks.get(imported.labels.parent)):
        say(f"{remark} for its default labels")
    return imported or Folder.choose(workspace, videos)
