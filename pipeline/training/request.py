"""Turns the options of `pipeline run` into an experiment, and runs that once for each seed."""

import logging
import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from models.contract import Supervision
from pipeline.annotations.annotation import VideoAnnotation
from pipeline.annotations.check import remark_on_videos, with_videos
from pipeline.annotations.clicks import with_clicks
from pipeline.annotations.collection import Annotations
from pipeline.annotations.decisions import Decisions
from pipeline.annotations.earlier_labels import labels_of_run
from pipeline.annotations.options import ReadOptions
from pipeline.annotations.reading import read_for_run
from pipeline.annotations.reviewed_labels import find_decisions, label_file
from pipeline.core.devices import resolve_device
from pipeline.core.errors import InputError
from pipeline.evaluation.protocols import Rules
from pipeline.evaluation.provenance_files import warn_of_candidates
from pipeline.extraction.features import FeatureOptions, features_for_method
from pipeline.storage.features import again_if_damaged
from pipeline.storage.records import ImportedSet
from pipeline.storage.runs import RunFolder, RunInputs, replaced_run
from pipeline.storage.workspace import Workspace
from pipeline.training.copies import identify_recordings
from pipeline.training.cross_validation import CrossValidation, check_fold_count, with_test_split
from pipeline.training.experiment import Experiment, ReportWriter
from pipeline.training.holdout import with_hold_out
from pipeline.training.outcome import Run
from pipeline.training.prediction import class_scores_for
from pipeline.training.reserving import with_reserved_split, without_training_on_held_out
from pipeline.training.reviewed import ReviewedLabels
from pipeline.training.settings import ModelChoice
from pipeline.training.supervision import (
    COLUMNS,
    TRAINING_SPLITS,
    check_labels_serve,
    training_part,
)
from pipeline.videos import Videos
from pipeline.videos.folder import VideoFolder, choose_source, names_beside

logger = logging.getLogger(__name__)

_MOST_SEEDS = 100
# For each kind of label: what a row is written for, and an example of all but its video.
_EXAMPLE_ROWS = {
    "tags": ("action that a video holds", "waving"),
    "points": ("action", "waving,12.5"),
    "spans": ("action", "waving,12.5,15"),
    "boundaries": ("boundary", "12.5"),
}


@dataclass(frozen=True, kw_only=True)
class RunRequest:
    """What `pipeline run` is asked for. A field with an option's name holds that option.

    Raises:
        InputError: The name, the seeds, the folds or the hold-out are not allowed.
    """

    model: ModelChoice
    name: str
    seed: int
    seeds: int
    folds: int | None
    workspace: Path | str
    videos: Videos | None
    feature_options: FeatureOptions
    labels: Path | None
    truth: Path | None
    read_options: ReadOptions
    hold_out: float | None
    rules: Rules
    classes_from: Path | str | None
    no_decisions: bool = False

    def __post_init__(self) -> None:
        if not re.fullmatch(r"\w([\w .+=,@-]{0,98}[\w+=,@-])?", self.name):
            raise InputError(
                f"--name {self.name!r} is no plain folder name; use letters, digits, - and _"
            )
        if not 0 <= self.seed < 2**62:
            raise InputError("--seed takes a whole number from 0")
        if not 1 <= self.seeds <= (1 if self.model.published_weights else _MOST_SEEDS):
            raise InputError(f"--seeds takes 1 to {_MOST_SEEDS}, and only 1 with --checkpoint")
        if not 0 <= (self.hold_out or 0) <= 0.5:
            raise InputError("--hold-out takes a share from 0 to 0.5")
        if self.hold_out and not self.model.reads_labels:
            raise InputError(
                f"{self.model.method} reads no labels, so nothing need be held out; drop --hold-out"
            )
        if self.folds is not None:
            self._check_folds(self.folds)

    def _check_folds(self, count: int) -> None:
        if count < 2:
            raise InputError("--folds takes a whole number from 2, such as 5")
        if self.model.published_weights:
            raise InputError("--checkpoint trains nothing, so there are no folds; drop one of them")
        if not self.model.reads_labels:
            raise InputError(
                f"{self.model.method} reads no labels, so every video is scored already; "
                "drop --folds"
            )
        if self.classes_from is not None and not Path(self.classes_from).is_file():
            raise InputError(
                f"the run {self.classes_from} may have learnt from the folds' videos; "
                "run it with --folds too, and give --classes-from its results.json"
            )

    @again_if_damaged
    def run(self, write_report: ReportWriter) -> Run:
        """Make a run for each seed, and return the first, which has the others as its repeats."""
        workspace, options = Workspace(self.workspace), self.feature_options
        source = choose_source(workspace, self.videos, options.features, options.source_rate())
        decisions = self._find_decisions(workspace, source)
        request = self
        # Another folder's videos may merely have the same names as those in the earlier labels.
        is_other_folder = isinstance(source, VideoFolder) and not source.is_followed
        if decisions and not (self.labels or source.labels.exists() or is_other_folder):
            request = self._with_labels_of_replaced_run(workspace)
        experiment = request._prepare(workspace, source, decisions)
        for line in experiment.usage():
            logger.info(line)
        for remark in experiment.remarks():
            logger.warning(remark)
        runs = []
        for seed in range(self.seed, self.seed + self.seeds):
            name = self.name if seed == self.seed else f"{self.name}-seed{seed}"
            runs.append(experiment.run(name, seed, write_report))
            # This cannot wait, or stopping a later seed would make the run forget its labels.
            request._save_inputs(RunFolder(runs[-1].path))
        first = replace(runs[0], repeats=tuple(runs[1:]))
        first.save_spread()
        RunFolder(first.path).mark_as_latest()
        return first

    def _with_labels_of_replaced_run(self, workspace: Workspace) -> Self:
        """Take the label file of the run of this name, which the decisions alone would replace."""
        replaced = replaced_run(self.name, workspace.runs_folder)
        if replaced is None:
            return self
        labels, read_options = labels_of_run(
            replaced,
            self.read_options,
            alternative="; to learn from the decisions alone, give another --name",
        )
        if labels is None:
            return self
        rules = replace(self.rules, fps=read_options.fps)
        return replace(self, labels=labels, read_options=read_options, rules=rules)

    def _save_inputs(self, folder: RunFolder) -> None:
        options = self.read_options
        inputs = RunInputs.of(
            folder.path,
            labels=self.labels,
            truth=self.truth,
            fps=options.fps,
            columns=options.columns,
            encoding=options.encoding,
        )
        inputs.save(folder.inputs)

    def _prepare(
        self, workspace: Workspace, source: VideoFolder | ImportedSet, decisions: Decisions | None
    ) -> Experiment:
        """Check the labels before any long work, then get the features, and split the videos."""
        model, options = self.model, self.feature_options
        read_options = with_videos(self.read_options, source)
        review = self._read_review(source, decisions) if decisions else None
        labels = review.labels if review else self._read_labels(source, read_options)
        given_truth = self._read_truth(source.names, read_options)
        if review:
            review.report_unsought(model)
            review.check_serve(labels, model)
            given_truth = given_truth and review.decisions.as_truth(given_truth)
        if self.labels or model.reads_labels:
            warn_of_candidates(labels.path, workspace)
        if self.truth:
            warn_of_candidates(self.truth, workspace)
        for remark in remark_on_videos([labels, given_truth], source, workspace):
            logger.warning(remark)
        truth = labels if given_truth is None and model.task.can_score(labels) else given_truth
        if self.folds:
            check_fold_count(self.folds, labels, truth, {video: video for video in labels})
        if model.settings.learns_from == "points":
            labels = with_clicks(labels, model.settings.click_simulation)

        class_scores = None
        if self.classes_from is not None:
            as_trained = replace(options, features=None, crop=None)  # The other run has its own.
            class_scores = class_scores_for(
                model.method, self.classes_from, workspace, self.videos, as_trained
            )
        features = features_for_method(
            workspace,
            source,
            model.method_type,
            options,
            preset=model.preset,
            default_features=model.settings.default_features,
            needs_flow_again=model.settings.tunes_backbone,
        )
        if model.preset and model.method_type.published_streams > len(features.recipes):
            logger.warning(
                "The preset is for RGB and flow; this is one stream. Import both with --streams 2"
            )

        if review:
            features, labels = review.with_other_folders(features, labels, model, options.device)
            if given_truth and review.videos and self.hold_out is None:
                given_truth = with_reserved_split(given_truth, features)
            truth = given_truth or (truth and truth.of_videos(labels))
        reviewed = review.videos if review else frozenset[str]()
        if model.reads_labels:
            tags = (truth.tags() if truth else {}) | labels.tags()
            identities = identify_recordings(features, tags)
            features = replace(features, identities=identities)
            if self.folds and self.hold_out is None:
                labels = with_test_split(labels, truth, identities)
            else:
                labels = with_hold_out(labels, truth, features, self.hold_out, reviewed)
        if review:
            labels = without_training_on_held_out(
                labels,
                review.of_file,
                given_truth,
                features,
                reviewed,
                keeps_record=self.hold_out is None,
            )
        # The scored videos may lack a class that the model has.
        protocol = replace(self.rules.protocol, refuses_unknown_classes=False)
        rows_per_second = features.grid.rows_per_second
        rules = replace(self.rules, protocol=protocol, rows_per_second=rows_per_second)
        device = resolve_device(options.device)
        elsewhere = frozenset(review.elsewhere if review else ())
        parts = (model, features, labels, truth, rules, class_scores, device, reviewed, elsewhere)
        return CrossValidation(*parts, fold_count=self.folds) if self.folds else Experiment(*parts)

    def _find_decisions(
        self, workspace: Workspace, source: VideoFolder | ImportedSet
    ) -> Decisions | None:
        """Return the decisions, if there are any and the method takes labels."""
        if self.no_decisions or not self.model.reads_labels:
            return None
        decisions = find_decisions(workspace, source)
        if decisions is None or not (decisions.decided_videos or decisions.journal.renames):
            return None
        return decisions

    def _read_review(
        self, source: VideoFolder | ImportedSet, decisions: Decisions
    ) -> ReviewedLabels:
        """Read the label file, which may be missing, to go with the decisions."""
        of_file = label_file(
            source, decisions, self.labels, self.read_options, needed=TRAINING_SPLITS
        )
        decisions.set_sources(of_file)
        return ReviewedLabels(of_file, decisions, self.model.settings.learns_from == "boundaries")

    def _read_labels(self, source: VideoFolder | ImportedSet, options: ReadOptions) -> Annotations:
        """Read the label file alone, and check that the method can learn from it."""
        supervision, default_path, videos = (
            self.model.settings.learns_from,
            source.labels,
            source.names,
        )
        if self.labels is None and not self.model.reads_labels:
            all_videos = (VideoAnnotation(video, split="train") for video in videos)
            return Annotations.of(default_path, all_videos)
        if self.labels is None and not default_path.exists():
            raise _no_labels_error(supervision, default_path, next(iter(videos)))
        labels = read_for_run(self.labels or default_path, options)
        # Nobody has all of a benchmark's videos.
        needed = () if labels.is_benchmark else TRAINING_SPLITS
        labels = labels.matched([*videos, *names_beside(source)], needed=needed).of_videos(videos)
        check_labels_serve(training_part(labels), supervision)
        return labels

    def _read_truth(self, videos: Collection[str], options: ReadOptions) -> Annotations | None:
        """Read the truth, if one is given, and check that it can score the method's task."""
        if self.truth is None:
            return None
        task = self.model.task
        truth = read_for_run(self.truth, options)
        if not task.can_score(truth):
            raise InputError(
                f"{self.truth} holds {truth.contents}; --truth needs {task.truth_columns}"
            )
        truth = truth.matched(videos, needed=())
        if not truth.labelled():
            raise InputError(f"{self.truth} names none of the videos; check --truth")
        return truth


def _no_labels_error(supervision: Supervision, path: Path, video: str) -> InputError:
    """Return the error that says how to write the simplest labels that a method takes."""
    kind: Supervision = "tags" if supervision == "any" else supervision
    subject, example = _EXAMPLE_ROWS[kind]
    template = "spans" if kind == "boundaries" else kind
    message = (
        f"no labels: write {path} (or give --labels FILE) with the header {COLUMNS[kind]} and a "
        f"row for each {subject}, such as {video},{example}; "
        f"`pipeline labels --template {template}` starts one"
    )
    if supervision == "tags":
        message += ", and --labels DIR takes class subfolders"
    elif supervision == "any":
        message += ", and `pipeline run uboco` finds event boundaries without any"
    return InputError(message)
