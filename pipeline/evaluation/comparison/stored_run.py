"""Reads from a run's folder all that a comparison needs, without loading its model."""

import json
import os
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from pydantic import JsonValue

from pipeline.annotations.annotation import BOUNDARY
from pipeline.annotations.collection import Annotations
from pipeline.annotations.decisions import Decisions
from pipeline.annotations.options import ReadOptions
from pipeline.annotations.reading import read_for_run
from pipeline.annotations.reviewed_labels import find_decisions, label_file, with_decisions
from pipeline.core.errors import InputError
from pipeline.core.segments import Segment
from pipeline.evaluation.provenance import PredictedVideo, Provenance
from pipeline.evaluation.provenance_files import find_provenance
from pipeline.evaluation.results import VideoResult, read_results
from pipeline.evaluation.tasks import TASKS, Task
from pipeline.storage.journal import Journal
from pipeline.storage.records import ImportedSet
from pipeline.storage.runs import RunFolder, RunInputs
from pipeline.storage.workspace import Workspace
from pipeline.videos.folder import VideoFolder, choose_source
from pipeline.videos.names import without_extension


class StoredRun:
    """A trained and scored run. It reads a label file only when that is asked for.

    Args:
        name: What the comparison calls it.
        folder: Its folder.
        workspace: The workspace with its default labels and reviews, unless it lies in another.

    Raises:
        InputError: It has no results, or one of its files is damaged.
    """

    def __init__(self, name: str, folder: RunFolder, workspace: Workspace) -> None:
        card = folder.card()
        if card is None or not folder.results.exists():
            raise InputError(f"{name} has no results; repeat its `pipeline run` to finish it")
        self.name, self.card = name, card
        parent = folder.path.absolute().parent
        is_in_workspace = (parent.parent / "workspace.json").exists()
        self._workspace = Workspace(parent.parent) if is_in_workspace else workspace
        self.results = read_results(folder.results)
        stored = find_provenance(folder.results, self.results)
        # Format version 1 kept no record, and predicted only the videos that it had not learnt.
        self._record = stored.record if stored else Provenance(classes=[], videos={})
        self._has_record = stored is not None
        self.fold_count = _fold_count(folder)
        inputs = RunInputs.load(folder.inputs)
        self._labels_path, self.truth_path = inputs.files(folder.path)
        self.read_options = ReadOptions.of(inputs.fps, inputs.columns, inputs.encoding)

    @property
    def task(self) -> Task:
        """The task, as its results show it, so that a method need not be installed."""
        if self.card.classes == (BOUNDARY,):
            return TASKS["boundaries"]
        has_proposals = any(result.proposals is not None for result in self.results.values())
        return TASKS["proposals" if has_proposals else "detection"]

    def classes(self, renames: Mapping[str, str]) -> set[str]:
        """Return the classes that its results can have, by their present names."""
        return {renames.get(label, label) for label in self._record.classes or self.card.classes}

    @cached_property
    def renames(self) -> Mapping[str, str]:
        """The present name of each class that its workspace's reviews renamed, by former ones."""
        with suppress(InputError):  # A damaged journal is reported where decisions are needed.
            return Journal(self._workspace).renames
        return {}

    @cached_property
    def videos(self) -> dict[str, PredictedVideo]:
        """Every video that it knows, be it predicted, failed or only trained on."""
        predicted = dict.fromkeys(self.results, PredictedVideo())
        return predicted | self._record.trained_on | self._record.videos

    @cached_property
    def trained_videos(self) -> set[str]:
        """The videos that it learnt from, and their copies. With folds, there are none."""
        reviewed = (name for name, video in self._record.videos.items() if video.was_trained_on)
        return self._with_copies({*self._record.trained_on, *reviewed})

    def validation_videos(self, truth: Annotations) -> set[str]:
        """Return the val videos of its labels or, if those are gone, of the truth, with copies."""
        if self._has_record and not self.trained_videos:  # It has folds, or reads no labels.
            return set()
        labels = truth
        with suppress(InputError, OSError):
            labels = self._label_file
        return self._with_copies(labels.labelled().in_split("val").named_like(self.videos))

    def own_truth(self, *, no_decisions: bool) -> Annotations:
        """Read what it was scored against: its `--truth`, or else its labels and the decisions.

        Raises:
            InputError: The file is gone or faulty.
        """
        decisions = None if no_decisions else self._decisions
        if self.truth_path:
            truth = self._read(self.truth_path)
            return decisions.as_truth(truth) if decisions else truth
        if decisions is None:
            return self._label_file
        of_file = label_file(self._source, decisions, self._labels_path, self.read_options)
        decisions.set_sources(of_file)
        labels = with_decisions(of_file, decisions, boundaries=not self.task.has_classes)
        return labels if of_file else replace(labels, path=decisions.journal.path)

    def names_like(self, other: "StoredRun") -> dict[str, str]:
        """Give each video the other run's name for it. Imported ones lack the extension."""
        unmatched = other.videos.keys() - self.videos.keys()
        by_stem = {without_extension(name): name for name in sorted(unmatched)}
        return {
            name: name if name in other.videos else by_stem.pop(without_extension(name), name)
            for name in self.videos
        }

    def result_as(self, video: str, name: str, renames: Mapping[str, str]) -> VideoResult:
        """Return a video's result under another name for it, and with its classes renamed."""

        def present(label: str) -> str:
            return renames.get(label, label)

        def renamed(segments: Iterable[Segment]) -> list[Segment]:
            return [each._replace(video=name, label=present(each.label)) for each in segments]

        result = self.results[video]
        if name == video and not renames:
            return result
        return replace(
            result,
            ranked=renamed(result.ranked),
            shortlist=renamed(result.shortlist),
            class_scores={present(label): score for label, score in result.class_scores.items()},
            proposals=result.proposals and renamed(result.proposals),
        )

    def description(self) -> dict[str, JsonValue]:
        """Say how it was made, but for its method's settings."""
        card, recipe = self.card, self.card.recipes[0].model_dump(mode="json")
        of_features = ("fps", "stride_frames", "crop", "rows_per_second", "width")
        weights = [getattr(each, "weights_sha256", "")[:8] for each in card.recipes]
        return {
            "method": card.method,
            "features": card.feature_set,
            **{f"features.{key}": recipe[key] for key in of_features if key in recipe},
            **({"features.weights": "+".join(weights)} if any(weights) else {}),
            "labels": self._labels_path and os.path.relpath(self._labels_path),
            "training_videos": len(self.trained_videos) or None,
            "classes": len(card.classes),
            "folds": self.fold_count,
            "seed": card.seed,
        }

    @cached_property
    def _source(self) -> VideoFolder | ImportedSet:
        imported = self._workspace.imported(self.card.feature_set)
        return imported or choose_source(self._workspace, None)

    @cached_property
    def _decisions(self) -> Decisions | None:
        if not Journal(self._workspace).revision:  # Without any, the videos need not be at hand.
            return None
        return find_decisions(self._workspace, self._source)

    @cached_property
    def _label_file(self) -> Annotations:
        return self._read(self._labels_path or self._source.labels)

    def _read(self, path: Path) -> Annotations:
        if not path.exists():
            raise InputError(f"there is no {path} to score {self.name} against; give --truth FILE")
        return read_for_run(path, self.read_options)

    def _with_copies(self, names: Collection[str]) -> set[str]:
        key_by_name = {name: copy_key(name, video) for name, video in self.videos.items()}
        keys = {key_by_name[name] for name in names if name in key_by_name}
        return {name for name, key in key_by_name.items() if key in keys}


def copy_key(name: str, video: PredictedVideo) -> str:
    """Return what a video of a run shares with its copies."""
    return video.identity or video.sha256 or name


def _fold_count(folder: RunFolder) -> int | None:
    """Read the number of folds from the scores, as an earlier command's models may be left."""
    with suppress(OSError, ValueError):
        return len(json.loads(folder.metrics.read_bytes()).get("folds", ())) or None
    return None
