"""Chooses the one truth and the videos on which runs can fairly be compared."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

from pipeline.annotations.class_names import with_present_classes
from pipeline.annotations.collection import Annotations, linked_groups
from pipeline.core.errors import InputError
from pipeline.core.wording import counted, named
from pipeline.evaluation.comparison.stored_run import StoredRun, copy_key
from pipeline.evaluation.results import VideoResult
from pipeline.evaluation.tasks import TASKS, Task


def common_task(runs: Sequence[StoredRun]) -> Task:
    """Return the task that all the runs share. Proposals have classes too, and so are detections.

    Raises:
        InputError: Some find boundaries and others segments.
    """
    by_kind = {run.task.has_classes: run for run in runs}
    if len(by_kind) > 1:
        raise InputError(
            f"{by_kind[False].name} finds boundaries and {by_kind[True].name} finds segments, so "
            "they have no score in common; compare runs of one kind"
        )
    return runs[0].task if len({run.task for run in runs}) == 1 else TASKS["detection"]


def common_renames(runs: Sequence[StoredRun]) -> dict[str, str]:
    """Return the present name of each class by its former ones, in all the runs' workspaces."""
    present_names = {label: label for run in runs for label in run.renames}
    for run in runs:
        present_names = {old: run.renames.get(new, new) for old, new in present_names.items()}
    return present_names


def common_truth(runs: Sequence[StoredRun], task: Task, *, no_decisions: bool) -> Annotations:
    """Choose among the runs' own truths: a `--truth` before labels, and times before tags.

    Raises:
        InputError: Two that serve equally say different things of a video, or one is gone.
    """
    given = [run for run in runs if run.truth_path]
    renames = common_renames(runs)
    own_truths = (run.own_truth(no_decisions=no_decisions) for run in given or runs)
    truths = [with_present_classes(each, renames).named_like(runs[0].videos) for each in own_truths]

    def richness(truth: Annotations) -> tuple[bool, bool, bool]:
        return task.can_score(truth), not truth.has_untimed_tags, not truth.has_points

    truths = [truth for truth in truths if richness(truth) == max(map(richness, truths))]
    predicted = runs[0].results.keys() - runs[0].trained_videos
    fullest = max(truths, key=lambda truth: len(truth.labelled().keys() & predicted))
    for truth in truths:
        for video in sorted(predicted & truth.labelled().keys() & fullest.labelled().keys()):
            if replace(truth[video], split=None) != replace(fullest[video], split=None):
                raise InputError(
                    f"the runs were scored against {fullest.path} and {truth.path}, which differ "
                    f"on {video}; choose one with --truth FILE"
                )
    return fullest


class CommonGround:
    """The labelled videos that every run has predicted without having learnt from them.

    Videos go by the first run's names, and classes by their present ones.

    Args:
        runs: The runs.
        truth: The labels to score against.
        split: The truth's split to score, or "all". By default, the videos that `run` would score.

    Attributes:
        truth: The labels of the videos to score.
        renames: The present name of a class, by each of its former ones.
        left_out: The truth's other labelled videos, by the reason.
        validating: Those of the scored videos that chose some run's checkpoint or thresholds.

    Raises:
        InputError: No video is left.
    """

    def __init__(self, runs: Sequence[StoredRun], truth: Annotations, split: str | None) -> None:
        self._runs = runs
        self.renames = common_renames(runs)
        truth = with_present_classes(truth, self.renames)
        self._names = [run.names_like(runs[0]) for run in runs]  # by the run's own names
        self._listed = truth.named_like({name for each in self._names for name in each.values()})
        self.truth = self._listed.labelled()
        self.left_out: dict[str, list[str]] = {}
        validating: set[str] = set()
        for run, names in zip(runs, self._names, strict=True):
            self._leave_out(map(names.get, run.trained_videos), f"trained on by {run.name}")
            validating |= {names[video] for video in run.validation_videos(truth)}
        for run, names in zip(runs, self._names, strict=True):
            predicted = {names[video] for video in run.results}
            self._leave_out(self.truth.keys() - predicted, f"not predicted by {run.name}")
        self._leave_out(self._replaced_files(), "changed between the runs")

        if split is not None:
            in_split = self._listed.in_named_split(split)
            self._leave_out(self.truth.keys() - in_split.keys(), f"outside the split {split}")
        untouched = self.truth.of_videos(self.truth.keys() - validating)
        if any(each.tags or each.boundaries for each in untouched.values()):
            self._leave_out(validating, "used to choose a checkpoint or thresholds")
        if split is None:
            self._keep_default_split()
        self.validating = validating & self.truth.keys()
        if not self.truth:
            reasons = "; ".join(describe_left_out(self.left_out))
            raise InputError(
                f"the runs share no unseen video that {truth.path} labels ({reasons}); "
                "train them with the same split, or each with --folds 5"
            )

    def results(self) -> list[dict[str, VideoResult]]:
        """Return each run's results on the videos to score."""
        return [
            {
                names[video]: run.result_as(video, names[video], self.renames)
                for video in run.results
                if names[video] in self.truth
            }
            for run, names in zip(self._runs, self._names, strict=True)
        ]

    def group_by_video(self) -> dict[str, str]:
        """Link the videos that the truth or any run's labels group, and those that are copies."""
        links = self._copies()
        for video, annotation in self._listed.items():
            links.append([video, *([f"\0{annotation.group}"] if annotation.group else [])])
        for run, names in zip(self._runs, self._names, strict=True):
            links += [[names[v], f"\0{each.group}"] for v, each in run.videos.items() if each.group]
        groups = linked_groups(links)
        return {video: group[0] for group in groups for video in group if video in self.truth}

    def _copies(self) -> list[list[str]]:
        """Return each set of videos that some run takes for copies of each other."""
        videos_by_key = defaultdict(list)
        for run, names in zip(self._runs, self._names, strict=True):
            for name, video in run.videos.items():
                videos_by_key[run.name, copy_key(name, video)].append(names[name])
        return linked_groups(videos for videos in videos_by_key.values() if len(videos) > 1)

    def _replaced_files(self) -> list[str]:
        """List the names under which runs saw different files. Imported features cannot tell."""
        digests = defaultdict(set)
        for run, names in zip(self._runs, self._names, strict=True):
            for name, video in run.videos.items():
                if video.path and video.sha256:
                    digests[names[name]].add(video.sha256)
        return [video for video in digests if len(digests[video]) > 1]

    def _keep_default_split(self) -> None:
        """Keep the videos of the test split or, if every run has folds, those of the folds."""
        tested = set(self.truth.in_split("test"))
        others = self.truth.keys() - tested
        if others and all(run.fold_count for run in self._runs):
            self._leave_out(tested, "in no fold (see --split test)")
            for copies in self._copies():
                scored = [video for video in copies if video in self.truth]
                self._leave_out(scored[1:], "copies of scored videos")
        elif tested:
            self._leave_out(others, "outside the test split")

    def _leave_out(self, videos: Iterable[str | None], reason: str) -> None:
        unwanted = set(videos)
        if present := sorted(video for video in self.truth if video in unwanted):
            self.left_out[reason] = present
            self.truth = self.truth.of_videos(self.truth.keys() - unwanted)


def describe_left_out(left_out: Mapping[str, Collection[str]]) -> list[str]:
    """Count and name the videos that were left out for each reason."""
    return [
        f"{reason}: {counted(len(videos), 'video')} ({named(videos)})"
        for reason, videos in left_out.items()
    ]
