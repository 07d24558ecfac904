"""Average recall at an average number of proposals, as ActivityNet and THUMOS14 compute it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from pipeline.annotations.annotation import ambiguous_intervals, true_instances
from pipeline.core.errors import InputError
from pipeline.core.segments import Segment
from pipeline.core.wording import counted
from pipeline.evaluation.detection import results_to_score
from pipeline.evaluation.matching import (
    Truth,
    by_score,
    find_overlaps,
    labelled_videos,
    lie_mostly_in,
    overlapping,
)
from pipeline.evaluation.protocols import ACTIVITYNET_IOUS, Rules
from pipeline.evaluation.results import VideoResult

# A budget is the average number of proposals that a video may keep: the AN of AR@AN.
_ACTIVITYNET_MOST_PROPOSALS = 100
_ACTIVITYNET_BUDGETS = (1, 5, 10, 50, 100)
_THUMOS_BUDGETS = (50, 100, 200, 500, 1000)
_THUMOS_IOUS = tuple(np.linspace(0.5, 1, 11).tolist())
_THUMOS_CURVE_POINTS = 200

RankedProposals = Mapping[str, Sequence[Segment]]  # by video, the highest score first


@dataclass(frozen=True)
class ProposalScores:
    """The average recall at each average number of proposals (AR@AN), in percent."""

    protocol: str
    videos: int
    recall_by_budget: dict[int, float]
    auc: float | None  # ActivityNet's area under that curve; a perfect result has 99

    def figures(self) -> dict[str, float]:
        """Return the main figures by name."""
        recalls = {f"AR@{budget}": recall for budget, recall in self.recall_by_budget.items()}
        return recalls if self.auc is None else recalls | {"AUC": self.auc}

    def as_json(self) -> dict[str, object]:
        """Return the scores as `--json` and `metrics.json` give them."""
        recalls = {str(budget): recall for budget, recall in self.recall_by_budget.items()}
        return {"AR": recalls, "AUC": self.auc, "protocol": self.protocol, "videos": self.videos}

    def __str__(self) -> str:
        return (
            f"Proposals' recall (%) on {counted(self.videos, 'video')}, protocol {self.protocol}\n"
            + "  ".join(f"{name} {value:.2f}" for name, value in self.figures().items())
        )


@dataclass(frozen=True)
class InstanceRecalls:
    """What each of N true spans adds to the scores, which are the means of these (N,) arrays."""

    protocol: str
    videos: int
    instances: Sequence[Segment]
    recalls_by_budget: dict[int, NDArray[np.float64]]
    aucs: NDArray[np.float64] | None

    def scores(self, weights: NDArray[np.float64] | None = None) -> ProposalScores:
        """Average over the instances, each of which counts once unless it is given a weight."""

        def mean(values: NDArray[np.float64]) -> float:
            return float(np.clip(np.average(values, weights=weights), 0, 100))

        recalls = {budget: mean(values) for budget, values in self.recalls_by_budget.items()}
        auc = None if self.aucs is None else mean(self.aucs)
        return ProposalScores(self.protocol, self.videos, recalls, auc)


def score_proposals(
    truth: Truth, results: Mapping[str, VideoResult], rules: Rules
) -> ProposalScores:
    """Score proposals by recall, or raise an InputError as `recall_instances` does."""
    return recall_instances(truth, results, rules).scores()


def recall_instances(
    truth: Truth, results: Mapping[str, VideoResult], rules: Rules
) -> InstanceRecalls:
    """Find how well each true span is recalled, whatever the classes. A proposal may recall many.

    Raises:
        InputError: The truth has no spans, or THUMOS14's protocol lacks frame rates or proposals.
    """
    if not true_instances(truth):
        raise InputError("the truth has no spans on the videos to score")
    labelled, ranked = labelled_videos(truth), {}
    for video, result in results_to_score(truth, results, rules.protocol).items():
        proposals = by_score(result.ranked if result.proposals is None else result.proposals)
        if annotation := labelled.get(video):
            # A proposal that the truth cannot judge takes up none of the budget.
            is_judged = lie_mostly_in(proposals, annotation.known_time())
            if not is_judged.all():
                spans = true_instances({video: annotation})
                is_judged |= overlapping(proposals, spans, min(ACTIVITYNET_IOUS))
            proposals = list(compress(proposals, is_judged))
        ranked[video] = proposals
    if rules.protocol.name == "thumos14":
        return _score_as_thumos14(truth, ranked, rules)
    return _score_as_activitynet(truth, ranked, rules)


def _score_as_activitynet(truth: Truth, ranked: RankedProposals, rules: Rules) -> InstanceRecalls:
    """Score as the toolkit does, in its order of operations, whose rounding can cost a proposal."""
    instances = true_instances(truth)
    videos = {instance.video for instance in instances}
    allowed_in_all = _ACTIVITYNET_MOST_PROPOSALS * float(len(videos))
    kept_share = allowed_in_all / max(_count(ranked), 1)
    kept = {}
    for video in videos:
        proposals = ranked.get(video, [])
        kept[video] = proposals[: int(len(proposals) * kept_share)]
    budgets = np.arange(1, _ACTIVITYNET_MOST_PROPOSALS + 1)
    shares = budgets / 100.0 * (allowed_in_all / max(_count(kept), 1))
    recalls = _average_recalls(instances, kept, shares, ACTIVITYNET_IOUS)
    recalls_by_budget = {budget: recalls[budget - 1] for budget in _ACTIVITYNET_BUDGETS}
    aucs = np.asarray(np.trapezoid(recalls, axis=0)) / _ACTIVITYNET_MOST_PROPOSALS
    return InstanceRecalls(rules.protocol.name, len(videos), instances, recalls_by_budget, aucs)


def _score_as_thumos14(truth: Truth, ranked: RankedProposals, rules: Rules) -> InstanceRecalls:
    """Score in frames, both ends included, on the videos that have proposals.

    Ambiguous intervals count as instances.
    """
    labelled = labelled_videos(truth)

    def in_frames(segment: Segment) -> Segment:
        annotation = labelled.get(segment.video)
        fps = (annotation.fps or rules.fps) if annotation else 1
        if not fps:
            raise InputError("the truth has no frame rates, which thumos14 needs; give --fps")
        first, last = round(segment.start_seconds * fps), round(segment.end_seconds * fps)
        return segment._replace(start_seconds=first, end_seconds=last + 1)

    kept = {video: list(map(in_frames, ranked[video])) for video in ranked if ranked[video]}
    intervals = true_instances(truth) + ambiguous_intervals(truth)
    instances = [in_frames(interval) for interval in intervals if interval.video in kept]
    if not instances:
        raise InputError("no video that the truth has spans of has any proposals")
    shares = np.arange(1, _THUMOS_CURVE_POINTS + 1) / _THUMOS_CURVE_POINTS
    budgets = shares * _count(kept) / len(kept)
    recalls = _average_recalls(instances, kept, shares, _THUMOS_IOUS)
    # The curve is interpolated linearly, and extrapolated beyond either end as far as 0 or 100.
    below = (np.searchsorted(budgets, _THUMOS_BUDGETS) - 1).clip(0, len(budgets) - 2)
    steps = (_THUMOS_BUDGETS - budgets[below]) / np.diff(budgets)[below]
    interpolated = recalls[below] + steps[:, None] * (recalls[below + 1] - recalls[below])
    recalls_by_budget = dict(zip(_THUMOS_BUDGETS, interpolated, strict=True))
    return InstanceRecalls(rules.protocol.name, len(kept), instances, recalls_by_budget, None)


def _average_recalls(
    instances: Sequence[Segment],
    ranked: RankedProposals,
    shares: NDArray[np.floating],
    ious: Sequence[float],
) -> NDArray[np.float64]:
    """Return the mean recall over the IoUs in percent, as (shares of each list, instances)."""
    proposals = [proposal for video in ranked for proposal in ranked[video]]
    ranks = np.array([rank for video in ranked for rank in range(len(ranked[video]))], int)
    overlaps = find_overlaps(proposals, instances, min(ious))
    list_lengths = np.array([len(ranked[instance.video]) for instance in instances])
    allowed = (shares[:, None] * list_lengths).astype(int)  # (shares, instances)
    recalled_counts = np.zeros(allowed.shape)
    for threshold in ious:
        suffices = overlaps.ious >= threshold
        first_rank = np.full(len(instances), np.inf)  # of a proposal that recalls each instance
        np.minimum.at(
            first_rank,
            overlaps.instance_indices[suffices],
            ranks[overlaps.prediction_indices[suffices]],
        )
        recalled_counts += first_rank < allowed
    return np.asarray(100 * recalled_counts / len(ious))


def _count(ranked: RankedProposals) -> int:
    return sum(map(len, ranked.values()))
