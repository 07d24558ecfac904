"""`pipeline predict`."""

from dataclasses import dataclass
from pathlib import Path

from pipeline.console import counted, say
from pipeline.devices import Device, resolve_device
from pipeline.errors import InputError, nearest
from pipeline.extraction.batch import Batch
from pipeline.extraction.collection import Folder
from pipeline.extraction.planning import Plan, check_plan
from pipeline.extraction.weights import WeightsOption, offer_weights
from pipeline.scoring.detection import Segment
from pipeline.scoring.results import predictions_csv, read_results, results_json
from pipeline.storage.files import write_text
from pipeline.storage.runs import RunFolder
from pipeline.storage.workspace import Problem, Workspace
from pipeline.training.detector import Detector


@dataclass(frozen=True)
class Predictions:
    """By video. An empty list means that nothing was found; a failed video has none."""

    shortlist: dict[str, list[Segment]]
    ranked: dict[str, list[Segment]]
    problems: dict[str, Problem]

    def __str__(self) -> str:
        return predictions_csv(self.shortlist).removesuffix("\n")


def predict(
    run: Path | str,
    videos: Path | str | None = None,
    *,
    out: Path | str | None = None,
    weights: WeightsOption | None = None,
    device: Device = "auto",
    workspace: Path | str = "workspace",
) -> Predictions:
    """Find segments with a run, given by name or path, in a folder or the workspace's videos.

    A folder's features are extracted with the run's own recipe; the workspace's must have it.
    `out` gets the short list as CSV or, if it ends in .json, every ranked segment.
    """
    space = Workspace(workspace)
    if out is not None:
        _check_out(Path(out))
    detector = Detector.load(_find_run(run, space).checkpoint)
    plan = Plan(detector.card.feature_set, detector.card.recipes)
    folder = Folder.choose(space, videos)
    check_plan(plan, space.choices.recipe_by_stream if videos is None else {})
    offer_weights(space, plan.recipes, weights or {})
    say(str(plan))
    batch = Batch(space, folder.sources(), plan.recipes, device)
    space.save_choices()
    extraction = batch.run()

    on_device = resolve_device(device)
    found = {
        video: detector.find(video, space.read(sha256, plan.recipes), on_device)
        for video, sha256 in extraction.sha256_by_name.items()
    }
    shortlist = {video: f.shortlist for video, f in found.items()}
    ranked = {video: f.ranked for video, f in found.items()}
    say(
        f"Found {counted(sum(map(len, shortlist.values())), 'segment')} in "
        f"{sum(map(bool, shortlist.values()))} of {counted(len(found), 'video')}"
    )
    if out is not None:
        as_json = Path(out).suffix.lower() == ".json"
        write_text(Path(out), results_json(ranked) if as_json else predictions_csv(shortlist))
    return Predictions(shortlist, ranked, extraction.problems)


def _check_out(out: Path) -> None:
    """Only earlier predictions are overwritten: never someone's labels."""
    if out.suffix.lower() not in (".csv", ".json"):
        raise InputError(f"--out {out} should end in .csv (the short list) or .json (all ranked)")
    if out.exists() and out.stat().st_size:
        try:
            read_results(out)
        except InputError as error:
            raise InputError(
                f"{out} holds something other than predictions; choose another --out"
            ) from error


def _find_run(run: Path | str, workspace: Workspace) -> RunFolder:
    folders = [RunFolder(workspace.runs_folder / run), RunFolder(Path(run))]
    for folder in folders:
        if folder.checkpoint.exists():
            return folder
    if any(folder.training_state.exists() for folder in folders):
        raise InputError(f"{run} is not fully trained; repeat its `pipeline run` to finish it")
    known = [path.name for path in workspace.runs_folder.glob("*/")]
    raise InputError(
        f"there is no run {str(run)!r} in {workspace.runs_folder}{nearest(str(run), known)}; "
        "train one with `pipeline run`, or give a run's folder"
    )
