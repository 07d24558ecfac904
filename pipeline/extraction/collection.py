"""The folder of videos that a command works on, and that a workspace follows."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pipeline.console import say
from pipeline.devices import Device
from pipeline.errors import InputError
from pipeline.extraction.batch import Batch, Extraction
from pipeline.extraction.planning import Plan
from pipeline.extraction.sources import Source, identify_all, remembered_sources, require_videos
from pipeline.storage.workspace import Workspace


@dataclass(frozen=True)
class Folder:
    workspace: Workspace
    path: Path
    # None where the workspace's folder is out of reach, and its cached features have to serve.
    path_by_name: dict[str, Path] | None

    @classmethod
    def choose(cls, workspace: Workspace, videos: Path | str | None) -> Self:
        """The folder given, or else the workspace's."""
        path = workspace.choices.videos_folder if videos is None else Path(videos)
        if path is None:
            raise InputError(f"{workspace.path} has no videos yet; give --videos DIR")
        if videos is None and not path.is_dir() and workspace.sha256_by_name:
            say(f"{path} is gone, so only cached features serve; if it has moved, give --videos")
            return cls(workspace, path, None)
        if not path.is_dir():
            raise InputError(f"{path} is not a folder; give --videos the folder with the videos")
        return cls(workspace, path, require_videos(path))

    @property
    def names(self) -> list[str]:
        return list(self.path_by_name or self.workspace.sha256_by_name)

    @property
    def labels(self) -> Path:
        return self.path / "labels.csv"

    def sources(self) -> list[Source]:
        if self.path_by_name is None:
            return remembered_sources(self.workspace)
        return identify_all(self.path_by_name, self.workspace.digests)

    def extract(self, plan: Plan, device: Device) -> Extraction:
        """Make these the workspace's videos, and bring their features up to date."""
        say(str(plan))
        sources = self.sources()
        batch = Batch(self.workspace, sources, plan.recipes, device)
        # Only now, with nothing left to refuse, does the workspace take on the new choices.
        choices = self.workspace.choices
        if choices.videos_folder not in (None, self.path.resolve()):
            say(f"The workspace now follows {self.path}; its other cached features are kept")
        choices.videos_folder = self.path.resolve()
        if choices.feature_set is None or self.workspace.imported():
            choices.feature_set = plan.feature_set
        self.workspace.save_collection({source.name: source.sha256 for source in sources})
        self.workspace.save_choices()
        return batch.run()
