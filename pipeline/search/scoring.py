"""Searches a collection's cached features, and gives the segments in seconds."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from joblib import cpu_count
from threadpoolctl import threadpool_limits

from models.data import Detection
from models.retrieval.examples import NETWORK_RIDGE, POSE_RIDGE, ExampleSpan
from models.retrieval.joined import VideoRows
from models.retrieval.listing import VideoDetections
from models.retrieval.search import Collection, RowQuery
from pipeline.core.errors import InputError
from pipeline.core.grid import Seconds, span_rows, span_seconds
from pipeline.core.progress import Progress
from pipeline.core.segments import Segment
from pipeline.evaluation.results import VideoResult, best_scores
from pipeline.extraction.collection import FeatureCollection
from pipeline.extraction.poses import PoseMeasures
from pipeline.extraction.words import TextEncoder
from pipeline.search.query import Example, Query
from pipeline.search.reference_texts import keeping_reference_texts

_MOST_THREADS = 8  # More would only wait for the memory, or for Python's lock.


def search(
    collection: FeatureCollection,
    queries: Sequence[Query],
    look_alikes: Sequence[str],
    encoder: TextEncoder | None,
) -> dict[str, VideoResult]:
    """Return what the queries find in each of a collection's videos.

    Args:
        collection: The videos to search, of which there is at least one.
        queries: What to look for.
        look_alikes: Texts that describe what to leave out, for every query.
        encoder: That of the collection's features. Examples alone need none.

    Raises:
        InputError: If the encoder refuses a text, a cache file is damaged, or its values are huge.
    """
    features = {name: collection.open(name) for name in collection.sha256_by_name}
    index_by_name = {name: index for index, name in enumerate(features)}

    def in_rows(example: Example) -> ExampleSpan:
        seconds = np.array([example.start_seconds, example.end_seconds])
        start_row, end_row = span_rows(seconds, example.features.times).tolist()
        video = index_by_name.get(example.video)
        return ExampleSpan(example.features, start_row, end_row, video)

    videos, rows_per_second = [*features.values()], float(collection.grid.rows_per_second)
    ridge = POSE_RIDGE if isinstance(videos[0], PoseMeasures) else NETWORK_RIDGE
    rows = Collection(videos, rows_per_second, _in_threads, ridge)
    row_queries = [RowQuery(query.texts, [*map(in_rows, query.examples)]) for query in queries]
    encode = keeping_reference_texts(encoder) if encoder else None
    try:
        found = rows.search(row_queries, look_alikes, encode)
    except OverflowError as error:
        raise InputError(
            f"the {collection.feature_set} features hold values too large to search; "
            "if those stand for missing ones, replace them and import again"
        ) from error
    labels = [query.label for query in queries]
    return {
        name: _in_seconds(name, of_video, labels, features[name].times)
        for name, of_video in zip(features, found, strict=True)
    }


def _in_threads(
    scan: Callable[[Sequence[VideoRows]], Any], batches: Sequence[Sequence[VideoRows]]
) -> Iterator[Any]:
    """Scan the batches of a collection on every core, and report the progress."""
    count, done = sum(map(len, batches)), 0
    pool = ThreadPoolExecutor(min(int(cpu_count()), _MOST_THREADS), thread_name_prefix="search")
    try:
        with (
            threadpool_limits(1, "blas"),  # whose own threads would spin against these
            Progress("Searching", count, lambda _: f"{done}/{count} videos") as progress,
        ):
            for batch, curves in zip(batches, pool.map(scan, batches), strict=True):
                done += len(batch)
                progress.advance(len(batch))
                yield curves
    finally:
        pool.shutdown(cancel_futures=True)


def _in_seconds(
    video: str, found: VideoDetections, labels: Sequence[str], row_times: Seconds
) -> VideoResult:
    def segments(detections: Sequence[Detection]) -> list[Segment]:
        if not detections:
            return []
        rows = np.array([(each.start_row, each.end_row) for each in detections])
        seconds = span_seconds(rows, row_times).round(6).tolist()
        return [
            Segment(video, labels[each.label], start, end, each.score)
            for each, (start, end) in zip(detections, seconds, strict=True)
        ]

    ranked = segments(found.ranked)
    return VideoResult(
        ranked=ranked,
        shortlist=segments(found.listed),
        class_scores=dict.fromkeys(labels, 0.0) | best_scores(ranked),
        duration_seconds=float(row_times[-1, 1]),
        start_seconds=float(row_times[0, 0]),
    )
