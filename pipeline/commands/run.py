"""`pipeline run`."""

import json
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pipeline.console import counted, printable, say
from pipeline.devices import Device, resolve_device
from pipeline.errors import InputError
from pipeline.extraction.collection import Folder
from pipeline.extraction.planning import choose_plan
from pipeline.extraction.weights import WeightsOption
from pipeline.labels.labels import Labels, read_labels
from pipeline.labels.truth import read_truth
from pipeline.scoring.results import predictions_csv, results_json
from pipeline.scoring.scores import DetectionScores, score_detections, tag_map
from pipeline.storage.files import FORMAT_VERSION, write_text
from pipeline.storage.runs import RunFolder
from pipeline.storage.workspace import Problem, Workspace
from pipeline.training.detector import Found
from pipeline.training.fitting import Example, fit
from pipeline.training.settings import choose_settings

_TRAINING = ("train", None)  # with no split column, every listed video


@dataclass(frozen=True)
class Run:
    path: Path
    detection: DetectionScores | None  # None without true spans on videos not trained on
    tag_map: float | None  # None without tags on such videos
    tagged_videos: int
    problems: dict[str, Problem]

    def as_json(self) -> dict[str, object]:
        tags = {"mAP": self.tag_map, "videos": self.tagged_videos}
        return {
            "format_version": FORMAT_VERSION,
            **(self.detection.as_json() if self.detection else {"protocol": None, "videos": 0}),
            "tags": None if self.tag_map is None else tags,
        }

    def __str__(self) -> str:
        lines = [str(self.detection)] if self.detection else []
        if self.tag_map is not None:
            videos = counted(self.tagged_videos, "held-out video")
            lines.append(f"Tag mAP (%) on {videos}: {self.tag_map:.2f}")
        return "\n".join([*lines, printable(f"Segments: {RunFolder(self.path).predictions}")])


def run(
    method: str,
    *,
    videos: Path | str | None = None,
    labels: Path | str | None = None,
    truth: Path | str | None = None,
    features: str | None = None,
    name: str | None = None,
    seed: int = 0,
    preset: str | None = None,
    settings: Mapping[str, object] | None = None,
    weights: WeightsOption | None = None,
    device: Device = "auto",
    workspace: Path | str = "workspace",
) -> Run:
    """Extract what is missing, train on the tags, then predict and score the other videos."""
    chosen = choose_settings(method, preset, settings or {})
    name = method if name is None else name
    if not re.fullmatch(r"\w([\w .+=,@-]{0,98}[\w+=,@-])?", name):
        raise InputError(f"--name {name!r} is no plain folder name; use letters, digits, - and _")
    if not 0 <= seed < 2**63:
        raise InputError("--seed takes a whole number from 0")
    space = Workspace(workspace)
    folder = Folder.choose(space, videos)
    tagged = _read_labels(labels, folder).matched(folder.names, needed=_TRAINING)
    training = tagged.in_split(*_TRAINING).tags()
    if not any(training.values()):
        raise InputError(f"{tagged.path} labels no training video; mark some rows as split train")
    spans = _read_spans(truth, tagged, folder.names)

    plan = choose_plan(space, features, None, None, weights or {}, device)
    extraction = folder.extract(plan, device)
    ready = extraction.sha256_by_name
    if spans is not None:
        entries = {video: space.entry(ready[video], plan.recipes[0]) for video in ready}
        spans.of_videos(ready).report_beyond(lambda video: entries[video].end_seconds())
    examples = [
        Example(ready[v], tuple(sorted(tags))) for v, tags in training.items() if v in ready
    ]
    if not any(example.tags for example in examples):
        raise InputError("every labelled training video failed; see `pipeline status`")
    files, on_device = RunFolder(space.runs_folder / name), resolve_device(device)
    detector = fit(space, plan, examples, method, chosen, seed, files, on_device)

    found = {
        video: detector.find(video, space.read(sha256, plan.recipes), on_device)
        for video, sha256 in ready.items()
        if video not in training
    }
    results = results_json({video: f.ranked for video, f in found.items()})
    earlier = _earlier_metrics(files, results)
    write_text(files.results, results)
    write_text(files.predictions, predictions_csv({v: f.shortlist for v, f in found.items()}))
    if not found:
        say(f"Every video was trained on. For others: pipeline predict {name} --videos DIR")

    # A copy of a training video is no test. A failed video is one, in which nothing was found.
    trained = {example.video_sha256 for example in examples}
    unseen = {video: Found([], [], {}) for video in extraction.problems if video not in training}
    unseen = {v: f for v, f in (unseen | found).items() if ready.get(v) not in trained}
    held_out = _to_score(tagged, unseen).tags()
    outcome = Run(
        path=files.path,
        detection=_score(spans, unseen),
        tag_map=tag_map(held_out, {video: f.class_scores for video, f in unseen.items()}),
        tagged_videos=len(held_out),
        problems=extraction.problems,
    )
    metrics = outcome.as_json()
    if outcome.detection is None:  # scores of these very results stand without a new --truth
        metrics = (earlier or metrics) | {"tags": metrics["tags"]}
    write_text(files.metrics, json.dumps(metrics, indent=1) + "\n")
    return outcome


def _earlier_metrics(files: RunFolder, results: str) -> dict[str, object]:
    with suppress(FileNotFoundError, ValueError):
        if files.results.read_bytes() == results.encode():
            return dict(json.loads(files.metrics.read_bytes()))
    return {}


def _read_labels(labels: Path | str | None, folder: Folder) -> Labels:
    default = folder.path / "labels.csv"
    if labels is None and not default.exists():
        raise InputError(
            f"no labels: write {default} (or give --labels FILE) with the header video,label and "
            f"a row for each action that a video holds, such as {next(iter(folder.names))},waving; "
            "an empty label means that nothing happens"
        )
    return read_labels(Path(labels or default))


def _read_spans(truth: Path | str | None, tagged: Labels, names: Collection[str]) -> Labels | None:
    if truth is None:
        return tagged if tagged.kind == "spans" else None
    spans = read_truth(Path(truth)).matched(names, needed=())
    if not spans.rows:
        raise InputError(f"{truth} names none of the videos; check --truth")
    return spans


def _to_score(labels: Labels, unseen: Collection[str]) -> Labels:
    """The test split where there is one, or else all that was not trained on."""
    labels = labels.of_videos(unseen)
    return labels.in_split("test") if "test" in labels.splits else labels


def _score(spans: Labels | None, unseen: Mapping[str, Found]) -> DetectionScores | None:
    truth = _to_score(spans, unseen) if spans else None
    if truth is None or not any(truth.tags().values()):
        say("Segments are not scored: that takes --truth with spans on videos not trained on")
        return None
    return score_detections(truth, {video: found.ranked for video, found in unseen.items()})
