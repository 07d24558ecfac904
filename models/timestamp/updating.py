"""The curriculum, and the updates that move plateaus to where the classifier is more confident."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from models.segments import Runs, Scores, contrast_unless_whole, runs, span_lengths, span_means
from models.timestamp.clicks import LEFT_OUT
from models.timestamp.plateau import Plateaus, fit_plateaus
from models.timestamp.settings import FPS, TimestampSettings

_THRESHOLDS = np.arange(1, 10) / 10  # τ
_MIN_PROPOSAL = (-np.inf, 5, 0.05)  # of c, w and s
_DUPLICATE_TOLERANCE = (1, 1, 0.05)  # of c, w and s
# Short responses are fitted together, which is quicker, until they have this many frames.
_GROUP_FRAMES = 2**21


@dataclass(frozen=True)
class Response:
    """One class's softmax score in every frame of a video, and the clicks that it can move."""

    scores: Scores  # (frames,)
    clicks: NDArray[np.int64]  # the indices of that class's clicks in that video, in order of time


def apply_curriculum(
    frames: NDArray[np.int64],
    scores: Scores,
    labels: NDArray[np.int64],
    share: float,
    rng: np.random.Generator,
) -> NDArray[np.int64]:
    """Keep each class's most confident frames, ranked across all videos.

    Args:
        frames: (N, n): the frames drawn for each click.
        scores: (N, n): each frame's score for its click's class.
        labels: (N,).
        share: h, the share of each class's frames that is kept.
        rng: The iteration's generator.

    Returns:
        (N, n) frames, in which a click's kept frames also stand in, at random, for its others.
        A click that keeps none has `LEFT_OUT` throughout.
    """
    kept = np.zeros(scores.shape, bool)
    for label in np.unique(labels):
        class_scores = scores[labels == label]
        ranks = np.argsort(-class_scores, axis=None, kind="stable").argsort()
        num_kept = max(round(share * class_scores.size), 1)
        kept[labels == label] = ranks.reshape(class_scores.shape) < num_kept
    kept_first = np.take_along_axis(frames, np.argsort(~kept, axis=1, kind="stable"), axis=1)
    kept_counts = kept.sum(axis=1, keepdims=True)
    picks = rng.integers(kept_counts.clip(1), size=frames.shape)
    selected = np.where(kept, frames, np.take_along_axis(kept_first, picks, axis=1))
    return np.where(kept_counts > 0, selected, LEFT_OUT)


def fill_dips(scores: Scores, longest_rows: int) -> Scores:
    """Raise each dip in (T,) scores that lasts at most `longest_rows` to the lower of its rims.

    This is a morphological closing. Unlike smoothing, it leaves an action's edges where they are.
    """
    raised = _window_maxima(np.pad(scores, longest_rows, mode="edge"), longest_rows + 1)
    return -_window_maxima(-raised, longest_rows + 1)


def _window_maxima(scores: Scores, window_rows: int) -> Scores:
    """Give the maximum of each window that fits in (T,) scores, by doubling a shorter window."""
    covered_rows = 1
    while covered_rows < window_rows:
        shift = min(covered_rows, window_rows - covered_rows)
        scores = np.maximum(scores[:-shift], scores[shift:])
        covered_rows += shift
    return scores


def propose(
    responses: Sequence[Response], click_frames: Scores, settings: TimestampSettings
) -> list[Plateaus]:
    """Make update proposals: for each response, the distinct plateaus that fit its runs above τ.

    Each response's (n, 3) proposals are in order of their centres.
    """
    # The responses are laid end to end, so that one call fits all their runs.
    offsets = np.cumsum([0, *(len(response.scores) for response in responses)])
    runs_by_response = [
        _runs_to_fit(response.scores, click_frames[response.clicks], settings) + offset
        for response, offset in zip(responses, offsets, strict=False)
    ]
    all_fits = fit_plateaus(
        np.concatenate([response.scores for response in responses]),
        np.concatenate(runs_by_response),
        np.inf if settings.fitted_frames == "all" else settings.fitted_frames,
    )
    fits_by_response = np.split(all_fits, np.cumsum([*map(len, runs_by_response)])[:-1])
    return [
        _distinct(fits[(fits >= _MIN_PROPOSAL).all(axis=1)] - (offset, 0, 0))
        for fits, offset in zip(fits_by_response, offsets, strict=False)
    ]


def _runs_to_fit(scores: Scores, click_frames: Scores, settings: TimestampSettings) -> Runs:
    """Find the runs above each τ that are long enough, and whose plateau could reach a click."""
    spans = np.concatenate([runs(scores > threshold) for threshold in _THRESHOLDS])
    lengths = span_lengths(spans)
    reach = lengths / 2 + settings.max_shift_frames
    clicks_before = click_frames.searchsorted(spans[:, 0] - reach)
    reaches_click = click_frames.searchsorted(spans[:, 1] + reach) > clicks_before
    spans = spans[reaches_click & (lengths >= settings.min_run_seconds * FPS)]
    _, first_occurrences = np.unique(spans @ (len(scores) + 1, 1), return_index=True)
    return np.asarray(spans[np.sort(first_occurrences)])


def _distinct(fits: Plateaus) -> Plateaus:
    """Drop each plateau that nearly equals an earlier one which is kept, and sort by centre."""
    by_centre = np.argsort(fits[:, 0], kind="stable")
    duplicates: list[list[int]] = []  # pairs of a later index and an earlier one
    for distance in range(1, len(fits)):
        pairs = np.stack([by_centre[:-distance], by_centre[distance:]], axis=1)
        is_close = np.abs(fits[pairs[:, 0]] - fits[pairs[:, 1]]) <= _DUPLICATE_TOLERANCE
        if not is_close[:, 0].any():
            break
        duplicates += np.sort(pairs[is_close.all(axis=1)])[:, ::-1].tolist()
    kept = np.ones(len(fits), bool)
    for later, earlier in sorted(duplicates):
        kept[later] &= not kept[earlier]
    return fits[by_centre[kept[by_centre]]]


def confidence(plateaus: Plateaus, response: Scores, flank_weight: float = 0.0) -> Scores:
    """Give the paper's rho for (N, 3) plateaus: the mean response from c - w to c + w.

    Beyond the paper, `flank_weight` times the mean response on a plateau's flanks is taken off.
    """
    centres, half_widths, _ = plateaus.T
    first = (centres - half_widths).round().astype(int).clip(0, len(response) - 1)
    last = (centres + half_widths).round().astype(int).clip(0, len(response) - 1)
    spans = np.stack([first, last + 1], axis=1)
    inner = span_means(response, spans)
    flanks = inner - contrast_unless_whole(response, spans)
    return np.asarray(inner - flank_weight * flanks)


def best_proposals(
    plateaus: Plateaus,
    click_frames: Scores,
    videos: NDArray[np.int64],
    responses: Iterable[Response],
    settings: TimestampSettings,
) -> tuple[Plateaus, Scores]:
    """Choose a proposal for each plateau (Moltisanti et al., 2019, Equation 7).

    It is the one with the largest gain in `confidence`, ψ, among those of the plateau's class
    whose centre lies between the centres of the neighbouring plateaus, of any class.

    Args:
        plateaus: (N, 3), in order of video and then of time.
        click_frames: (N,): where each plateau began.
        videos: (N,): the video of each.
        responses: Those of each video's clicked classes. Only a few are held at a time.
        settings: The limits on proposals.

    Returns:
        The (N, 3) proposals and their (N,) gains. Where none gains, the plateau itself and 0.
    """
    best, gains = plateaus.copy(), np.zeros(len(plateaus))
    same_video = videos[1:] == videos[:-1]
    previous_centres = np.append(0, np.where(same_video, plateaus[:-1, 0], 0))
    next_centres = np.append(np.where(same_video, plateaus[1:, 0], np.inf), np.inf)
    for group in _grouped(responses):
        for response, proposals in zip(group, propose(group, click_frames, settings), strict=True):
            candidates = np.concatenate([proposals, plateaus[response.clicks]])
            rho = confidence(candidates, response.scores, settings.flank_weight)
            centres, half_widths, _ = proposals.T
            starts, ends = centres - half_widths, centres + half_widths
            class_centres = np.concatenate([[-np.inf], plateaus[response.clicks, 0], [np.inf]])
            for position, click in enumerate(response.clicks):
                in_order = slice(
                    centres.searchsorted(previous_centres[click], "right"),
                    centres.searchsorted(next_centres[click]),
                )
                shifts = np.abs(centres[in_order] - click_frames[click]) - half_widths[in_order]
                eligible = shifts <= settings.max_shift_frames
                if settings.exclusive_plateaus:
                    eligible &= starts[in_order] > class_centres[position]
                    eligible &= ends[in_order] < class_centres[position + 2]
                psi = (rho[in_order] - rho[len(proposals) + position]) * eligible
                if psi.max(initial=0) > 0:
                    best[click], gains[click] = proposals[in_order][psi.argmax()], psi.max()
    return best, gains


def _grouped(responses: Iterable[Response]) -> Iterator[list[Response]]:
    """Gather responses into groups, each of which ends once it has `_GROUP_FRAMES` frames."""
    group, frames = [], 0
    for response in responses:
        group.append(response)
        frames += len(response.scores)
        if frames >= _GROUP_FRAMES:
            yield group
            group, frames = [], 0
    if group:
        yield group


def move_plateaus(
    plateaus: Plateaus, proposals: Plateaus, gains: Scores, settings: TimestampSettings
) -> tuple[Plateaus, float]:
    """Move the plateaus that gain the most part of the way: θ ← θ - λ · (θ - proposed θ).

    Args:
        plateaus: (N, 3), of the whole training set.
        proposals: (N, 3), from `best_proposals`.
        gains: (N,), likewise.
        settings: z, the share of the plateaus that may move, and λ for each of c, w and s.

    Returns:
        The (N, 3) plateaus afterwards, and the mean gain of those that moved.
    """
    count = min(int((gains > 0).sum()), round(settings.updated_share * len(plateaus)))
    chosen = np.argsort(-gains, kind="stable")[:count]
    rates = np.array([settings.centre_step, settings.width_step, settings.steepness_step])
    moved = plateaus.copy()
    moved[chosen] -= rates * (plateaus - proposals)[chosen]
    return moved, float(gains[chosen].mean()) if count else 0.0
