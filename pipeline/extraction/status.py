"""Tells which of a workspace's videos are done, failed or pending, and what else it holds."""

import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path
from typing import Any

from pipeline.core.errors import InputError
from pipeline.core.wording import counted, in_bytes, printable
from pipeline.extraction.batch import problem_of
from pipeline.extraction.features import run_recipes
from pipeline.extraction.planning import Plan
from pipeline.storage.files import size_bytes
from pipeline.storage.records import ImportedSet, Problem
from pipeline.storage.runs import RunFolder, find_run, has_trained_run
from pipeline.storage.workspace import Workspace
from pipeline.videos import Videos
from pipeline.videos.folder import VideoFolder
from pipeline.videos.given import described, folder_of

_MOST_PENDING_LINES = 5
_JSON_FORMAT_VERSION = 1  # raised when a key goes or changes its meaning, and not for a new key

# The videos in a file of predictions, by name and SHA-256, each with its problem if it has one.
Predicted = Mapping[tuple[str, str | None], Problem | None]


@dataclass
class Status:
    """The state of a workspace's videos, caches and runs.

    Attributes:
        plan: The feature set that the videos are to have, extracted or imported.
        videos_folder: Where its videos, or its imported features, come from.
        done: The videos that have undamaged features and no problem.
        pending: The videos that the next extraction would work on.
        problems: The failed and the partial videos, by name.
        disk_bytes: The size of the features, of the flow and of the runs.
        free_bytes: The room that is left on the workspace's disk.
        state_by_run: Whether each run is "trained" or "unfinished".
        remarks: Anything else that a user should know, a line each.
    """

    plan: Plan | ImportedSet
    videos_folder: Path | None
    done: list[str] = field(default_factory=list)
    pending: list[str] = field(default_factory=list)
    problems: dict[str, Problem] = field(default_factory=dict)
    disk_bytes: dict[str, int] = field(default_factory=dict)
    free_bytes: int = 0
    state_by_run: dict[str, str] = field(default_factory=dict)
    remarks: list[str] = field(default_factory=list)

    @property
    def counts(self) -> dict[str, int]:
        """The number of videos in `total`, and of those done, partial, failed and pending."""
        states = [problem.state for problem in self.problems.values()]
        counts = {
            "done": len(self.done),
            "partial": states.count("partial"),
            "failed": states.count("failed"),
            "pending": len(self.pending),
        }
        return {"total": sum(counts.values()), **counts}

    def as_json(self) -> dict[str, Any]:
        """Return what `pipeline status --json` prints. Every key is always there."""
        is_imported = isinstance(self.plan, ImportedSet)
        return {
            "format_version": _JSON_FORMAT_VERSION,
            "videos_folder": self.videos_folder and str(self.videos_folder.absolute()),
            "features": self.plan.feature_set if isinstance(self.plan, Plan) else self.plan.name,
            "imported": is_imported,
            "counts": self.counts,
            "problems": [
                {"video": video, "state": problem.state, "reason": problem.reason}
                for video, problem in sorted(self.problems.items())
            ],
            "pending": self.pending,
            "disk_bytes": {**self.disk_bytes, "free": self.free_bytes},
            "runs": [{"name": name, "state": state} for name, state in self.state_by_run.items()],
            "remarks": self.remarks,
        }

    def __str__(self) -> str:
        counts = self.counts
        total = counted(counts.pop("total"), "video")
        lines = [
            f"Videos: {self.videos_folder and described(self.videos_folder)}",
            str(self.plan),
            f"{total}: {', '.join(f'{count} {state}' for state, count in counts.items())}",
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


def status_of(
    workspace: Workspace,
    videos: Videos | None = None,
    run: Path | str | None = None,
    source_fps: Fraction | None = None,
    predicted: Predicted | None = None,
) -> Status:
    """Compare a workspace with a folder of videos as it is now, new and changed files included.

    Args:
        workspace: Holds the features and the runs.
        videos: The videos; by default the workspace's. An empty folder has none.
        run: The run whose features count. By default they are the workspace's or, for other
            videos than the workspace's, the latest run's, which `predict` would extract.
        source_fps: The rate of folders of frames, without which they are no videos.
        predicted: What a file of predictions holds, if only its videos are to count as done.
    """
    if videos is None and run is None and (imported := workspace.imported()):
        status = _imported_status(workspace, imported, predicted)
    else:
        folder = _folder(workspace, videos, source_fps)
        is_aside = videos is not None and not folder.is_followed
        if run is not None or (is_aside and has_trained_run(workspace.runs_folder)):
            plan = _plan_of_run(workspace, run)
        else:
            plan = Plan.remembered(workspace)
        given_folder = folder_of(folder.listed) if folder.listed else folder.path
        status = Status(plan, workspace.choices.videos_folder if videos is None else given_folder)
        _add_videos(status, folder, plan, predicted)
    workspace.digests.save()
    status.pending.sort()
    for part in (workspace.features_folder, workspace.flow_folder, workspace.runs_folder):
        status.disk_bytes[part.name] = size_bytes(part)
    status.free_bytes = shutil.disk_usage(workspace.path if workspace.path.exists() else ".").free
    for path in sorted(workspace.runs_folder.glob("*/")):
        status.state_by_run[path.name] = RunFolder(path).state
    return status


def _imported_status(
    workspace: Workspace, imported: ImportedSet, predicted: Predicted | None
) -> Status:
    remark = workspace.locator.remarks.get(imported.labels.parent)
    status = Status(
        plan=imported,
        videos_folder=next(iter(imported.names_by_source)),
        problems=imported.problems,
        remarks=[remark] if remark else [],
    )
    have_features = set(workspace.videos())
    for name, sha256 in imported.sha256_by_name.items():
        is_done = name in have_features if predicted is None else (name, sha256) in predicted
        (status.done if is_done else status.pending).append(name)
    return status


def _folder(
    workspace: Workspace, videos: Videos | None, source_fps: Fraction | None
) -> VideoFolder:
    if videos is not None:
        return VideoFolder.choose(workspace, videos, source_fps, may_be_empty=True)
    if workspace.choices.videos_folder:
        return VideoFolder.followed(workspace)
    return VideoFolder(workspace, Path(), None)


def _plan_of_run(workspace: Workspace, run: Path | str | None) -> Plan:
    """Return the features that a run takes of videos; by default, the latest run."""
    folder = find_run(run, workspace.runs_folder)
    card = folder.card()
    assert card is not None
    recipes = run_recipes(workspace, card, folder.backbone if folder.backbone.is_file() else None)
    if not recipes:
        raise InputError(f"{folder.name} learnt from imported features, and so takes no videos")
    return Plan(card.feature_set, recipes)


def _add_videos(
    status: Status, folder: VideoFolder, plan: Plan, predicted: Predicted | None
) -> None:
    """List each of a folder's videos under its state."""
    workspace = folder.workspace
    status.remarks += folder.remarks
    unchecked = 0  # videos with features of format version 1, whose times may be wrong
    for video in folder.files():
        problem = problem_of(workspace, video, plan.recipes)
        if predicted is None:
            is_done = not problem and workspace.has_sound(video.sha256, plan.recipes)
        elif is_done := bool(video.sha256) and (video.name, video.sha256) in predicted:
            problem = predicted[video.name, video.sha256]
        elif problem and problem.state == "partial":
            problem = None  # It has yet to be predicted.
        if problem:
            status.problems[video.name] = problem
        else:
            (status.done if is_done else status.pending).append(video.name)
        if video.sha256 and not workspace.timings.has(video.sha256):
            unchecked += workspace.has(video.sha256, plan.recipes)
    if unchecked:
        videos = counted(unchecked, "video")
        status.remarks.append(
            f"The next extract checks the times of {videos} that version 0.1.0 extracted"
        )
