"""`pipeline run`."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from models.contract import Settings
from models.methods import METHODS
from pipeline.console import counted, say
from pipeline.devices import Device, resolve_device
from pipeline.errors import InputError
from pipeline.extraction.collection import Folder
from pipeline.extraction.planning import choose_plan
from pipeline.extraction.weights import WeightsOption
from pipeline.labels.formats import is_benchmark, read_for_run
from pipeline.labels.labels import Labels
from pipeline.scoring.protocols import Rules, choose_rules
from pipeline.scoring.results import Found
from pipeline.scoring.scores import Scores, score_detections, score_shortlist, score_tags
from pipeline.storage.recipes import ImportedRecipe, Recipe
from pipeline.storage.runs import RunFolder
from pipeline.storage.workspace import Problem, Workspace
from pipeline.training.fitting import Lesson, fit
from pipeline.training.outcome import Choice, Run
from pipeline.training.settings import choose_settings
from pipeline.training.splits import Unseen, examples, with_hold_out

_TRAINING = ("train", None)
_MOST_SEEDS = 100


@dataclass(frozen=True)
class _Collection:
    """Videos with their features in the workspace, and their labels."""

    feature_set: str
    recipes: tuple[Recipe, ...]
    ready: dict[str, str]  # SHA-256 by name
    problems: dict[str, Problem]
    tagged: Labels
    spans: Labels | None  # for scoring only


def run(
    method: str,
    *,
    videos: Path | str | None = None,
    labels: Path | str | None = None,
    truth: Path | str | None = None,
    features: str | None = None,
    name: str | None = None,
    seed: int = 0,
    seeds: int = 1,
    preset: str | None = None,
    settings: Mapping[str, object] | None = None,
    checkpoint: Path | str | None = None,
    hold_out: float | None = None,
    protocol: str = "listed",
    iou: Sequence[float] | Literal["activitynet"] | None = None,
    weights: WeightsOption | None = None,
    device: Device = "auto",
    workspace: Path | str = "workspace",
) -> Run:
    """Extract what is missing, train on the tags, then predict and score the other videos."""
    chosen, rules = choose_settings(method, preset, settings or {}), choose_rules(protocol, iou)
    name = method if name is None else name
    published = None if checkpoint is None else Path(checkpoint)
    _check_options(name, seed, seeds, hold_out, published)
    space = Workspace(workspace)
    if videos is None and (imported := space.imported(features)):
        names = [*imported.sha256_by_name, *imported.problems]
        labelled = _read_labels(labels, imported.labels, truth, names)
        say(str(imported))
        own = _Collection(
            imported.name, imported.recipes, imported.sha256_by_name, imported.problems, *labelled
        )
    else:
        folder = Folder.choose(space, videos)
        labelled = _read_labels(labels, folder.path / "labels.csv", truth, folder.names)
        plan = choose_plan(space, features, None, None, weights or {}, device)
        done = folder.extract(plan, device)
        own = _Collection(
            plan.feature_set, plan.recipes, done.sha256_by_name, done.problems, *labelled
        )

    if own.spans is not None:
        own.spans.of_videos(own.ready).report_beyond(
            lambda video: space.open(own.ready[video], own.recipes[:1]).times[-1, 1]
        )
    if not own.tagged.splits:
        # Imported values differ from set to set, so there a video goes by its first name.
        names_by_sha256 = {sha256: video for video, sha256 in reversed(own.ready.items())}
        by_name = {video: names_by_sha256[sha256] for video, sha256 in own.ready.items()}
        identities = by_name if isinstance(own.recipes[0], ImportedRecipe) else own.ready
        own = replace(own, tagged=with_hold_out(own.tagged, own.spans, identities, hold_out))
    if preset and METHODS[method].published_streams > len(own.recipes):
        say("The preset is for RGB and flow; this is one stream. Import both with --streams 2")
    grid = own.recipes[0].grid
    lenient = replace(rules.protocol, refuses_unknown_classes=False)  # a split may lack a class
    rules = Rules(lenient, rules.ious, grid.fps / grid.stride_frames)
    study = _Study(space, own, method, chosen, published, rules, resolve_device(device))
    names = [name, *(f"{name}-seed{seed + n}" for n in range(1, seeds))]
    first, *repeats = (study.run(run_name, seed + n) for n, run_name in enumerate(names))
    if repeats:
        first = replace(first, repeats=repeats)
    first.save_spread()
    return first


def _check_options(
    name: str, seed: int, seeds: int, hold_out: float | None, published: Path | None
) -> None:
    if not re.fullmatch(r"\w([\w .+=,@-]{0,98}[\w+=,@-])?", name):
        raise InputError(f"--name {name!r} is no plain folder name; use letters, digits, - and _")
    if not 0 <= seed < 2**62:
        raise InputError("--seed takes a whole number from 0")
    if not 1 <= seeds <= (1 if published else _MOST_SEEDS):
        raise InputError(f"--seeds takes 1 to {_MOST_SEEDS}, and only 1 with --checkpoint")
    if not 0 <= (hold_out or 0) <= 0.5:
        raise InputError("--hold-out takes a share from 0 to 0.5")
    if published and not published.is_file():
        raise InputError(f"there is no checkpoint file {published}")


def _read_labels(
    labels: Path | str | None, default: Path, truth: Path | str | None, names: Collection[str]
) -> tuple[Labels, Labels | None]:
    """The labels, and the spans to score against."""
    if labels is None and not default.exists():
        raise InputError(
            f"no labels: write {default} (or give --labels FILE) with the header video,label and "
            f"a row for each action that a video holds, such as {next(iter(names))},waving; "
            "an empty label means that nothing happens"
        )
    path = Path(labels or default)  # nobody has all of a benchmark's videos
    tagged = read_for_run(path).matched(names, needed=() if is_benchmark(path) else _TRAINING)
    if not any(tagged.in_split(*_TRAINING).tags().values()):
        raise InputError(f"{tagged.path} labels no training video; mark some rows as split train")
    if truth is None:
        return tagged, tagged if tagged.kind == "spans" else None
    spans = read_for_run(Path(truth))
    if spans.kind != "spans":
        raise InputError(f"{truth} holds {spans.kind}; --truth needs video,label,start,end")
    spans = spans.matched(names, needed=())
    if not spans.rows:
        raise InputError(f"{truth} names none of the videos; check --truth")
    return tagged, spans


@dataclass(frozen=True)
class _Study:
    """All of a run but its seed."""

    space: Workspace
    own: _Collection
    method: str
    settings: Settings
    published: Path | None
    rules: Rules
    device: str

    def run(self, name: str, seed: int) -> Run:
        own, lesson, files = self.own, self._lesson(), RunFolder(self.space.runs_folder / name)
        detector = fit(lesson, self.method, self.settings, seed, files, self.device, self.published)
        chosen_by = "being given" if self.published else "being the last"
        if lesson.criterion:
            chosen_by = f"{lesson.criterion} on {counted(len(lesson.validation), 'val video')}"
        if not self.published:
            say(f"Kept the checkpoint of iteration {int(detector.iteration)}, for {chosen_by}")

        training = own.tagged.in_split(*_TRAINING).tags()
        found = {
            video: detector.find(video, self.space.open(sha256, own.recipes), self.device)
            for video, sha256 in own.ready.items()
            if video not in training
        }
        if not found:
            say(f"Every video was trained on. For others: pipeline predict {name}")
        # A copy of a training video is no test. A failed video is one, in which nothing was found.
        trained = {example.video_sha256 for example in lesson.training}
        choosers = {example.video_sha256 for example in lesson.validation}
        scorable = {video: Found() for video in own.problems if video not in training} | found
        scorable = {v: f for v, f in scorable.items() if own.ready.get(v) not in trained}
        failed = own.tagged.in_split("val").tags().keys() - own.ready.keys() if choosers else ()
        chose = {video for video in scorable if own.ready.get(video) in choosers or video in failed}
        unseen = Unseen(scorable.keys() - chose, chose)
        tags, spans = unseen.part_of(own.tagged), unseen.part_of(own.spans) if own.spans else None
        scored = {*tags.tags(), *(spans.tags() if spans else ())}
        outcome = Run(
            files.path,
            seed,
            self._scores(tags, spans, scorable),
            Choice(int(detector.iteration), chosen_by, not scored.isdisjoint(unseen.choosers)),
            dict(zip(lesson.classes, detector.thresholds.tolist(), strict=True)),
            own.problems,
        )
        outcome.save(found)
        return outcome

    def _lesson(self) -> Lesson:
        own = self.own
        training = examples(own.tagged.in_split(*_TRAINING), own.ready, spans=False)
        if not (classes := {tag for example in training for tag in example.tags}):
            raise InputError("every labelled training video failed; see `pipeline status`")
        ordered = dict.fromkeys([*own.tagged.class_order, *sorted(classes)])
        trained = {example.video_sha256 for example in training}
        validation = (
            [] if self.published else examples(own.tagged.in_split("val"), own.ready, spans=True)
        )
        validation = [example for example in validation if example.video_sha256 not in trained]
        return Lesson(
            self.space, own.feature_set, own.recipes, tuple(ordered), training, validation
        )

    def _scores(self, tags: Labels, spans: Labels | None, found: Mapping[str, Found]) -> Scores:
        if spans is None or not spans.instances():
            say("Localization cannot be scored: that takes --truth, with spans of unseen videos")
            return Scores(None, score_tags(tags, found), score_shortlist(tags, found))
        # Other splits are no part of the benchmark, even where a protocol counts unlisted videos.
        own = {video: found[video] for video in spans.tags()}
        detection = score_detections(spans, own, self.rules)
        return Scores(
            detection, score_tags(tags if tags.rows else spans, found), score_shortlist(spans, own)
        )
