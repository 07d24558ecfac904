"""Shows whether reviewing helps: each round's scores on the hold-out, and its sampled precision."""

import threading
from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import asdict
from functools import cache
from typing import Any

from pipeline.annotations.annotation import VideoAnnotation
from pipeline.core.segments import Segment
from pipeline.core.wording import counted
from pipeline.evaluation.results import VideoResult
from pipeline.reviewing.candidates import answers_on, with_present_classes
from pipeline.reviewing.precision import (
    Answer,
    SampledPrecision,
    in_random_order,
    sampled_precision,
)
from pipeline.reviewing.rounds import Round, Rounds, RoundScores, watched_part
from pipeline.reviewing.showing import Showing
from pipeline.storage.workspace import Workspace

Truth = Mapping[str, VideoAnnotation]


class _ShownRound:
    """A round's results under today's names of the videos, and its latest scores."""

    def __init__(self, stored: Round, showing: Showing) -> None:
        self.stored, self._showing = stored, showing
        videos = stored.videos_among(showing.collection.sha256_by_name)
        self._results = {name: video.as_result(name) for name, video in videos.items()}
        self._unseen = {name for name, video in videos.items() if not video.was_trained_on}
        listed = (segment for result in self._results.values() for segment in result.shortlist)
        self.shortlist = in_random_order(listed, stored.model_sha256)
        self._scored_on: object = None
        self._scores: RoundScores | None = None

    def can_be_scored(self, truth: Truth) -> bool:
        """Tell whether it has all the truth's videos, and learnt from none, and so compares."""
        return truth.keys() <= self._unseen

    def scores(self, truth: Truth) -> RoundScores | None:
        """Score it, if it can be."""
        decisions = self._showing.decisions
        if not truth or not self.can_be_scored(truth):
            return None
        if self._scored_on != (scored_on := (truth, decisions.journal.renames)):
            results = {
                video: VideoResult(
                    ranked=[*with_present_classes(self._results[video].ranked, decisions)],
                    shortlist=[*with_present_classes(self._results[video].shortlist, decisions)],
                )
                for video in truth
            }
            self._scores = RoundScores.of(truth, results, self.stored.task)
            self._scored_on = scored_on
        return self._scores

    def sample(self) -> SampledPrecision | None:
        """Estimate its short list's precision from as much of its sample as is decided."""

        @cache
        def answers_in(video: str) -> dict[Segment, Answer]:
            segments = self._results[video].shortlist
            answers = answers_on(segments, video, self._showing.decisions)
            return dict(zip(segments, answers, strict=True))

        return sampled_precision(self.shortlist, lambda each: answers_in(each.video)[each])


class Scoreboard:
    """A scoreboard records a review's rounds, and scores them all by the labels as they are now.

    Args:
        workspace: Where the rounds are kept.
        decisions_lock: Is held whenever the decisions are read. Scoring goes on without it.
    """

    def __init__(self, workspace: Workspace, decisions_lock: AbstractContextManager[Any]) -> None:
        self._rounds = Rounds(workspace.review_folder / "rounds")
        self._decisions_lock, self._lock = decisions_lock, threading.RLock()
        self._unrecorded: list[tuple[Showing, int]] = []
        self._shown: tuple[Showing | None, list[_ShownRound]] = None, []

    def add(self, showing: Showing, decision_count: int) -> None:
        """Note that a model is shown. Recording it takes a while, and is left for later."""
        if showing.predicted and not showing.unpredicted:
            self._unrecorded.append((showing, decision_count))

    def record(self) -> None:
        """Store the rounds that have been added."""
        with self._lock:
            while self._unrecorded:
                showing, decision_count = self._unrecorded.pop(0)
                self._rounds.record(showing.as_round(decision_count))
                self._shown = None, []

    def table(self, showing: Showing) -> dict[str, Any]:
        """Return the rounds on a showing's videos, the hold-out, and why any scores are missing."""
        with self._lock:
            self.record()
            if self._shown[0] is not showing:
                stored = self._rounds.of_collection(showing.collection_key)
                alike = [each for each in stored if _is_alike(each, showing)]
                self._shown = showing, [_ShownRound(each, showing) for each in alike]
            rounds = self._shown[1]
            with self._decisions_lock:
                truth = _truth_of(showing)
                samples = [each.sample() for each in rounds]
            all_scores = [each.scores(truth) for each in rounds]
        rows = [
            {
                "number": number,
                "title": each.stored.title,
                "time": each.stored.time,
                "decisions": each.stored.decisions,
                "listed": len(each.shortlist),
                "is_current": each.stored.model_sha256 == showing.model_sha256,
                "scores": scores and asdict(scores),
                "sample": sample and asdict(sample),
            }
            for number, (each, scores, sample) in enumerate(
                zip(rounds, all_scores, samples, strict=True), 1
            )
        ]
        comparable = sum(each.can_be_scored(truth) for each in rounds)
        note = _note(showing, truth, has_scores=any(all_scores) or not comparable)
        if comparable < len(rounds):
            note += " A round that learnt from one of those videos, or lacks one, has no scores."
        return {"rounds": rows, "held_out": sorted(showing.labels.held_out), "note": note}


def _is_alike(stored: Round, showing: Showing) -> bool:
    return (stored.task != "boundaries") == showing.has_classes


def _truth_of(showing: Showing) -> Truth:
    """Return what is known of the hold-out: by `--truth`, or else by the labels and decisions."""
    decisions, labels = showing.decisions, showing.labels
    if labels.truth:
        known = decisions.as_truth(labels.truth)
    else:
        of_file = labels.of_file.of_videos(labels.held_out)
        known = decisions.applied_to(of_file, boundaries=not showing.has_classes)
    held_out = known.of_videos(labels.held_out - showing.content.problems.keys())
    # Validation videos have chosen the checkpoint, so they count only if there are no others.
    untouched = held_out.in_split("test", None).labelled()
    return watched_part(untouched or held_out)


def _note(showing: Showing, truth: Truth, *, has_scores: bool) -> str:
    """Say what the scores are of, or why there are none and what to do."""
    if not showing.collection.is_training:
        return "These are not the workspace's own videos, so none of them is held out."
    if not showing.labels.held_out:
        return (
            "No video is held out, which takes five videos or groups that were never trained on. "
            "The random check still gives the precision."
        )
    if not truth:
        return (
            "To get scores, mark every event in a held-out video or in a stretch of one, and then "
            "mark it as watched. The earlier rounds are then scored too."
        )
    if not has_scores:
        return "No event is marked in the watched part of the held-out videos; watch some more."
    videos = counted(len(truth), "held-out video")
    if not any(each.timed_actions or each.boundaries for each in truth.values()):
        return f"The scores are of the tags of {videos}, since those have no times."
    return f"Every round is scored on what is now known of {videos}."
