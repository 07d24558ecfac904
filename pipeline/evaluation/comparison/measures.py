"""Computes a run's scores in every resample at once, having matched its segments only once.

Each function gives figures by their names in `Scores.figures`, in percent, with one value for each
row of `Bootstrap.weights`. A figure that a resample cannot support is NaN there.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from pipeline.evaluation.boundaries import Tally, score_boundaries
from pipeline.evaluation.comparison.bootstrap import Bootstrap
from pipeline.evaluation.detection import match_classes
from pipeline.evaluation.events.counting import EventCounter
from pipeline.evaluation.events.errors import EVENT_IOU
from pipeline.evaluation.events.resampling import Values
from pipeline.evaluation.matching import Mask, Truth
from pipeline.evaluation.proposals import recall_instances
from pipeline.evaluation.protocols import PROTOCOLS, Rules
from pipeline.evaluation.scores import count_tags, rank_videos
from pipeline.evaluation.tasks import Results, Task

Figures = dict[str, Values]

_RESAMPLES_AT_ONCE = 128  # bounds the memory that a class with very many events takes


def resampled_figures(
    task: Task, truth: Truth, results: Results, rules: Rules, bootstrap: Bootstrap
) -> Figures:
    """Score one run by every measure that the truth allows. Both have the very same videos."""
    if not task.has_classes:
        return _boundary_figures(truth, results, rules, bootstrap)
    figures: Figures = {}
    has_spans = task.can_score(truth)
    if has_spans and task.ranks_proposals:
        by_listed = replace(rules, protocol=PROTOCOLS["listed"])
        proposal_rules = rules if rules.protocol.name in task.protocols else by_listed
        figures |= _proposal_figures(truth, results, proposal_rules, bootstrap)
    if has_spans:
        figures |= _detection_figures(truth, results, rules, bootstrap)
    if all(result.has_shortlist for result in results.values()):
        if any(annotation.timed_actions for annotation in truth.values()):
            rule = f"{EVENT_IOU:g}" if has_spans else "clicks"
            figures |= _event_figures(truth, results, rule, bootstrap)
        else:
            figures |= _listed_tag_figures(truth, results, bootstrap)
    aps = []
    for videos, hits in rank_videos(truth, results):
        positives = bootstrap.sums(videos, hits)
        aps.append(_average_precisions(bootstrap, bootstrap.blocks(videos), hits, positives, False))
    return figures | ({"classification_mAP": _mean_over_classes(aps)} if aps else {})


def _detection_figures(
    truth: Truth, results: Results, rules: Rules, bootstrap: Bootstrap
) -> Figures:
    predictions = [segment for result in results.values() for segment in result.ranked]
    protocol, aps, is_every_class_predicted = rules.protocol, [], True
    for matched in match_classes(truth, predictions, rules):
        blocks = bootstrap.blocks(segment.video for segment in matched.ranked)
        positives = bootstrap.sums(instance.video for instance in matched.instances)
        is_every_class_predicted &= bool(matched.is_judged.any())
        aps.append(
            [
                _average_precisions(
                    bootstrap, blocks[judged], hits[judged], positives, protocol.interpolated
                )
                for hits, judged in zip(matched.hits, matched.is_judged, strict=True)
            ]
        )
    maps = _mean_over_classes(aps)  # (thresholds, resamples)
    if protocol.needs_every_class and not is_every_class_predicted:
        maps *= 0
    by_iou = {f"mAP@{iou:g}": row for iou, row in zip(rules.ious, maps, strict=True)}
    return {"average_mAP": maps.mean(axis=0)} | by_iou


def _average_precisions(
    bootstrap: Bootstrap,
    blocks: NDArray[np.int64],
    hits: Mask,
    positives: Values,
    interpolated: bool,
) -> Values:
    """Return one class's AP in each resample, in which a prediction counts as often as its block.

    Args:
        bootstrap: The resamples.
        blocks: The block of each of N predictions, the highest score first.
        hits: Whether each is right.
        positives: How many instances each resample has.
        interpolated: Whether each hit counts at the best precision from its rank on.
    """
    # Only the precision at the hits matters, so the predictions up to each are counted by block.
    hit_count, weights = int(hits.sum()), bootstrap.weights
    counts = np.zeros((hit_count + 1, weights.shape[1]))
    np.add.at(counts, (hits.cumsum() - hits, blocks), 1)
    counts = counts[:hit_count].cumsum(axis=0)  # (hits, blocks)
    areas = []
    for first in range(0, len(weights), _RESAMPLES_AT_ONCE):
        some_weights = weights[first : first + _RESAMPLES_AT_ONCE]
        hit_weights = some_weights[:, blocks[hits]]  # (resamples, hits)
        precision = hit_weights.cumsum(axis=1) / np.maximum(some_weights @ counts.T, 1)
        if interpolated:
            precision = np.maximum.accumulate(precision[:, ::-1], axis=1)[:, ::-1]
        areas.append((hit_weights * precision).sum(axis=1))
    return _percent(np.concatenate(areas), positives)


def _mean_over_classes(aps: Sequence[Values | list[Values]]) -> Values:
    """Average over the classes that each resample has instances of."""
    return np.asarray(np.ma.masked_invalid(aps).mean(axis=0).filled(np.nan))


def _event_figures(truth: Truth, results: Results, rule: str, bootstrap: Bootstrap) -> Figures:
    ungrouped = {video: replace(annotation, group=None) for video, annotation in truth.items()}
    listed_segments = (segment for result in results.values() for segment in result.shortlist)
    counter = EventCounter(ungrouped, listed_segments)
    counts = np.sum([counter.totals(label)[:3] for label in counter.classes], axis=0)
    right, listed, true = (bootstrap.sums(counter.groups, by_video) for by_video in counts)
    return {
        f"event_precision@{rule}": _percent(right, listed),
        f"event_recall@{rule}": _percent(right, true),
        f"event_F1@{rule}": _percent(2 * right, listed + true),
    }


def _listed_tag_figures(truth: Truth, results: Results, bootstrap: Bootstrap) -> Figures:
    counts = np.array([count_tags(truth[video], results[video].shortlist) for video in truth])
    right, listed, true = (bootstrap.sums(truth, by_video) for by_video in counts.T)
    return {"precision": _percent(right, listed), "recall": _percent(right, true)}


def _proposal_figures(
    truth: Truth, results: Results, rules: Rules, bootstrap: Bootstrap
) -> Figures:
    """Resample the instances' recalls. Each video keeps as many proposals as it does among all."""
    recalls = recall_instances(truth, results, rules)
    blocks = bootstrap.blocks(instance.video for instance in recalls.instances)
    resamples = [
        recalls.scores(weights[blocks]).figures() if weights[blocks].any() else {}
        for weights in bootstrap.weights
    ]
    return {name: np.array([each.get(name, np.nan) for each in resamples]) for name in resamples[0]}


def _boundary_figures(
    truth: Truth, results: Results, rules: Rules, bootstrap: Bootstrap
) -> Figures:
    by_video = [
        score_boundaries({video: annotation}, results, rules).tally_by_tolerance
        for video, annotation in truth.items()
    ]
    figures = {}
    for tolerance in by_video[0]:
        counts = np.array([tallies[tolerance] for tallies in by_video])  # (videos, 3)
        pooled = zip(*(bootstrap.sums(truth, column) for column in counts.T), strict=True)
        figures[f"F1@{tolerance:g}"] = np.array([100 * Tally(*each).f1 for each in pooled])
    return figures


def _percent(part: Values, whole: Values) -> Values:
    return np.asarray(100 * part / np.where(whole > 0, whole, np.nan))
