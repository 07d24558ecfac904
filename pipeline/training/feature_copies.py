"""Tells from their features whether videos are the same recording, as a re-encoded copy is.

Different recordings from a fixed camera have nearly equal features, so nearness proves nothing.
What counts is that two videos change together, by more than they ever differ from each other.
"""

import bisect
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Base64Bytes, Field, ValidationError

from pipeline.core.errors import InputError
from pipeline.core.progress import each_video
from pipeline.extraction.collection import FeatureCollection
from pipeline.storage.features import StoredFeatures
from pipeline.storage.files import Record

Rows = NDArray[np.float32]  # (T, D)
Evidence = Literal["same pictures", "same events"]

_SLACK_ROWS = 2  # a copy may have so many rows more or fewer, at either end
_LEAST_ROWS = 5
_READ_ROWS = 4096
_SKETCH_WIDTH = 64
_SIGNATURE_PARTS = 4
_SIGNATURES_BYTES = 4 * (_SLACK_ROWS + 1) * _SIGNATURE_PARTS * _SKETCH_WIDTH  # of one video
_LEAST_REMEMBERED_ROWS = 2048  # A shorter video is as quickly read again as its signature.
_COMPARED_AT_ONCE = 256
_CANDIDATES = 3  # for each video; only these are compared row by row
_LEAST_CORRELATION = 0.6  # of a candidate's signature

# Shares of a row's norm. Below the first is rounding. Noise, key frames and a clock in the
# picture stay below the second.
_LEAST_JITTER, _LEAST_EVENT = 1e-3, 0.15
_SAME_ROWS_MARGIN = 20
# On UR Fall, different recordings reach 1.1, and copies re-encoded at a high quality 1.6 or more.
_SAME_EVENTS_MARGIN = 1.5
_LEAST_STATES = 5
_LEAST_MOVING_ROWS = 3


class _Signatures(Record):
    """The signatures of long videos, so that a run on a few labels need not read them whole again.

    Each is 32-bit floats, under the name of its feature file and the number of its rows. They only
    say which videos to compare row by row. Of two runs that save at once, the later one's are kept.
    """

    by_entry: dict[str, Base64Bytes] = Field(default_factory=dict)

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read the record. A damaged one counts as empty, as all of it can be computed again."""
        try:
            return super().load(path)
        except InputError as error:
            if isinstance(error.__cause__, ValidationError):
                return cls()
            raise


def same_stored_recordings(
    features: FeatureCollection, videos: Sequence[str]
) -> list[tuple[int, int, Evidence]]:
    """Apply `same_recordings` to videos, given by digest, with the remembered signatures."""
    workspace, recipe = features.workspace, features.recipes[0]
    stored = [workspace.open(sha256, [recipe]) for sha256 in videos]
    record = _Signatures.load(workspace.signatures_file)

    def remembered(index: int, compute: Callable[[], Rows]) -> Rows:
        if len(stored[index]) < _LEAST_REMEMBERED_ROWS:
            return compute()
        entry = f"{workspace.file(videos[index], recipe).path.stem}-{len(stored[index])}"
        if len(record.by_entry.get(entry, b"")) != _SIGNATURES_BYTES:
            record.by_entry[entry] = compute().astype("<f4").tobytes()
        return np.frombuffer(record.by_entry[entry], "<f4").reshape(_SLACK_ROWS + 1, -1)

    try:
        return list(same_recordings(stored, remembered))
    finally:
        if record.by_entry:
            record.save(workspace.signatures_file)


def same_recordings(
    videos: Sequence[StoredFeatures],
    remembered: Callable[[int, Callable[[], Rows]], Rows] = lambda _, compute: compute(),
) -> Iterator[tuple[int, int, Evidence]]:
    """Yield the indices of each pair of videos that seem the same recording, and why they do.

    A video is read only if another is about as long, and a few kilobytes of each are kept.

    Args:
        videos: Their features.
        remembered: Gives the signatures of the video with an index, and may spare the call of the
            function that computes them.
    """
    lengths = sorted(map(len, videos))

    def may_have_copy(video: StoredFeatures) -> bool:
        first = bisect.bisect_left(lengths, len(video) - _SLACK_ROWS)
        about_as_long = bisect.bisect_right(lengths, len(video) + _SLACK_ROWS) - first
        return len(video) >= _LEAST_ROWS and about_as_long > 1

    indices = [index for index, video in enumerate(videos) if may_have_copy(video)]
    indices.sort(key=lambda index: len(videos[index]))
    sketch = functools.lru_cache(maxsize=16)(lambda index: _sketch(videos[index]))

    def signatures_by_skip(index: int) -> Rows:
        rows = sketch(index)
        return np.stack([_signature(rows[skipped:]) for skipped in range(_SLACK_ROWS + 1)])

    signatures = [
        remembered(index, functools.partial(signatures_by_skip, index))
        for index in each_video("Looking for copies", indices, len(indices))
    ]
    row_counts = np.array([len(videos[index]) for index in indices])
    for first, second, skipped_rows in _candidates(np.array(signatures), row_counts):
        if evidence := _evidence(sketch(indices[first])[skipped_rows:], sketch(indices[second])):
            yield indices[first], indices[second], evidence


@functools.cache
def _random_basis(width: int) -> Rows:
    return np.random.default_rng(0).standard_normal((width, _SKETCH_WIDTH), np.float32)


def _sketch(video: StoredFeatures) -> Rows:
    """Narrow a video's rows, keeping their distances. The last is left out, as it may be short."""
    basis = _random_basis(sum(video.stream_widths))
    blocks = (video[start : start + _READ_ROWS] for start in range(0, len(video), _READ_ROWS))
    return np.concatenate([block @ basis for block in blocks])[:-1]


def _norms(rows: Rows) -> Rows:
    return np.asarray(np.linalg.norm(rows, axis=1))


def _signature(rows: Rows) -> Rows:
    """Fold a video into a unit vector, whose product with another's estimates their correlation.

    Rows count by their distance from the mean, so that a rare event outweighs hours of noise.
    """
    centred = rows.astype(np.float64) - rows.mean(axis=0, dtype=np.float64)
    signs = np.sign(np.random.default_rng(0).random(len(rows)) - 0.5)
    weighted = centred * (signs * _norms(centred))[:, None]
    parts = [weighted[first::_SIGNATURE_PARTS].sum(axis=0) for first in range(_SIGNATURE_PARTS)]
    folded = np.concatenate(parts)
    return np.asarray(folded / (np.linalg.norm(folded) or 1), np.float32)


def _candidates(signatures: Rows, row_counts: NDArray[np.int64]) -> Iterator[tuple[int, int, int]]:
    """Yield each video with its likeliest copies, and the rows that it has before their first.

    `signatures` is (videos, skipped rows, D), and the videos are in order of their `row_counts`.
    """
    for start in range(0, len(signatures), _COMPARED_AT_ONCE):
        block = np.arange(start, min(start + _COMPARED_AT_ONCE, len(signatures)))
        low = int(np.searchsorted(row_counts, row_counts[start] - _SLACK_ROWS))
        high = int(np.searchsorted(row_counts, row_counts[block[-1]] + _SLACK_ROWS, "right"))
        peers = signatures[low:high, 0]
        products = signatures[block].reshape(-1, peers.shape[1]) @ peers.T
        for video, by_skip in zip(block.tolist(), np.split(products, len(block)), strict=True):
            best = by_skip.max(axis=0)  # (peers,)
            best[np.abs(row_counts[low:high] - row_counts[video]) > _SLACK_ROWS] = 0
            best[video - low] = 0
            likely = np.flatnonzero(best >= _LEAST_CORRELATION)
            for peer in likely[np.argsort(-best[likely], kind="stable")[:_CANDIDATES]].tolist():
                yield video, low + peer, int(by_skip[:, peer].argmax())


def _evidence(first: Rows, second: Rows) -> Evidence | None:
    """Say what shows two videos to be the same recording, if anything does."""
    count = min(len(first), len(second))
    if count < _LEAST_ROWS - 1:
        return None
    shared = (first[:count] + second[:count]) / 2
    difference = first[:count] - second[:count]
    size = float(_norms(shared).mean())
    steps = _norms(np.diff(shared, axis=0))

    # The same pictures: even the jitter from row to row agrees, as it does in no two recordings.
    jitter = float(np.median(steps))
    if jitter > max(_LEAST_JITTER * size, _SAME_ROWS_MARGIN * float(_norms(difference).max())):
        return "same pictures"

    # The same events, under another codec. That shifts all rows alike, and adds noise of its own.
    # A light that is switched at the same moment in both is no evidence, so something must move.
    noise = float(_norms(difference - difference.mean(axis=0)).max())
    least_step = max(noise, _LEAST_EVENT * size)
    moving_rows = sum(min(pair) > least_step for pair in itertools.pairwise(steps.tolist()))
    least_distance = max(_SAME_EVENTS_MARGIN * noise, _LEAST_EVENT * size)
    if moving_rows >= _LEAST_MOVING_ROWS and _has_distinct_states(shared, least_distance):
        return "same events"
    return None


def _has_distinct_states(rows: Rows, least_distance: float) -> bool:
    """Tell whether several rows lie this far from each other, by farthest-point sampling."""
    distances = _norms(rows - rows[0])
    for _ in range(_LEAST_STATES - 1):
        if distances.max() <= least_distance:
            return False
        distances = np.minimum(distances, _norms(rows - rows[distances.argmax()]))
    return True
