"""Tells which of a workspace's videos are done, failed or pending, and what else it holds."""

from dataclasses import dataclass, field
from pathlib import Path

from pipeline.core.wording import counted, in_bytes, printable
from pipeline.extraction.batch import problem_of
from pipeline.extraction.planning import Plan
from pipeline.storage.files import size_bytes
from pipeline.storage.records import ImportedSet, Problem
from pipeline.storage.runs import RunFolder
from pipeline.storage.workspace import Workspace
from pipeline.videos.folder import VideoFolder

_MOST_PENDING_LINES = 5


@dataclass
class Status:
    """The state of a workspace's videos, caches and runs.

    Attributes:
        plan: The workspace's feature set, extracted or imported.
        videos_folder: Where its videos, or its imported features, come from.
        done: The videos that have undamaged features and no problem.
        pending: The videos that the next extraction would work on.
        problems: The failed and the partial videos, by name.
        disk_bytes: The size of the features, of the flow and of the runs.
        state_by_run: Whether each run is "trained" or "unfinished".
        remarks: Anything else that a user should know, a line each.
    """

    plan: Plan | ImportedSet
    videos_folder: Path | None
    done: list[str] = field(default_factory=list)
    pending: list[str] = field(default_factory=list)
    problems: dict[str, Problem] = field(default_factory=dict)
    disk_bytes: dict[str, int] = field(default_factory=dict)
    state_by_run: dict[str, str] = field(default_factory=dict)
    remarks: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        states = [problem.state for problem in self.problems.values()]
        total = counted(len(self.done) + len(self.pending) + len(states), "video")
        lines = [
            f"Videos: {self.videos_folder}",
            str(self.plan),
            f"{total}: {len(self.done)} done, {states.count('partial')} partial, "
            f"{states.count('failed')} failed, {len(self.pending)} pending",
        ]
        for name, problem in self.problems.items():
            lines.append(f"  {name}: {problem.state}: {problem.reason}")
        lines += [f"  {name}: pending" for name in self.pending[:_MOST_PENDING_LINES]]
        if len(self.pending) > _MOST_PENDING_LINES:
            lines.append("  ...")
        sizes = [f"{part} {in_bytes(size)}" for part, size in self.disk_bytes.items()]
        lines += [*self.remarks, f"Disk: {', '.join(sizes)}"]
        lines += [f"Run {name}: {state}" for name, state in self.state_by_run.items()]
        return "\n".join(map(printable, lines))


def status_of(workspace: Workspace) -> Status:
    """Compare a workspace with its videos folder as it is now, new and changed files included."""
    if imported := workspace.imported():
        status = _imported_status(workspace, imported)
    else:
        status = _extracted_status(workspace, Plan.remembered(workspace))
    workspace.digests.save()
    status.pending.sort()
    for folder in (workspace.features_folder, workspace.flow_folder, workspace.runs_folder):
        status.disk_bytes[folder.name] = size_bytes(folder)
    for path in sorted(workspace.runs_folder.glob("*/")):
        status.state_by_run[path.name] = RunFolder(path).state
    return status


def _imported_status(workspace: Workspace, imported: ImportedSet) -> Status:
    done = workspace.videos()
    remark = workspace.locator.remarks.get(imported.labels.parent)
    return Status(
        plan=imported,
        videos_folder=next(iter(imported.names_by_source)),
        done=done,
        pending=list(imported.sha256_by_name.keys() - done),
        problems=imported.problems,
        remarks=[remark] if remark else [],
    )


def _extracted_status(workspace: Workspace, plan: Plan) -> Status:
    status = Status(plan, workspace.choices.videos_folder)
    if status.videos_folder:
        folder = VideoFolder.followed(workspace)
    else:
        folder = VideoFolder(workspace, Path(), None)
    status.remarks += folder.remarks
    unchecked = 0  # videos with features of format version 1, whose times may be wrong
    for video in folder.files():
        if problem := problem_of(workspace, video, plan.recipes):
            status.problems[video.name] = problem
        elif workspace.has_sound(video.sha256, plan.recipes):
            status.done.append(video.name)
        else:
            status.pending.append(video.name)
        if video.sha256 and not workspace.timings.has(video.sha256):
            unchecked += workspace.has(video.sha256, plan.recipes)
    if unchecked:
        videos = counted(unchecked, "video")
        status.remarks.append(
            f"The next extract checks the times of {videos} that version 0.1.0 extracted"
        )
    return status
