"""Tests that reading, computing and writing overlap, in order and in bounded memory."""

import random
import threading
import time
from collections import defaultdict
from concurrent.futures import Future
from functools import partial

import pytest

from pipeline.extraction.overlap import run_overlapped


def raise_any_error(video, outcome):
    outcome.result()


@pytest.mark.parametrize(("concurrency", "unwritten"), [(1, 1), (3, 1), (3, 2)])
def test_every_chunk_is_computed_here_and_written_in_order_with_few_under_way(
    concurrency, unwritten
):
    rng, written, ahead, threads, done = (
        random.Random(concurrency),
        defaultdict(list),
        [],
        set(),
        {},
    )

    def compute(video, chunk):
        assert chunk - len(written[video]) < unwritten
        threads.add(threading.current_thread())
        return -chunk

    def write(video, result):
        time.sleep(rng.random() / 1000)
        written[video].append(result)

    def read(video, prefetcher):
        with prefetcher:
            for chunk in range(video):
                ahead.append(chunk - len(written[video]))
                prefetcher.submit(partial(compute, video, chunk), partial(write, video))
        return len(written[video])

    run_overlapped(
        range(12),
        read,
        lambda video, outcome: done.update({video: outcome.result()}),
        concurrency,
        unwritten,
    )
    assert written == {video: [-chunk for chunk in range(video)] for video in range(12)}
    assert done == {video: video for video in range(12)}
    assert threads == {threading.current_thread()}
    assert max(ahead) <= unwritten


def test_reading_computing_writing_and_another_video_all_overlap():
    meeting = threading.Barrier(4, timeout=20)

    def read(video, prefetcher):
        with prefetcher:
            if video == "busy":
                prefetcher.submit(lambda: None, lambda _: meeting.wait())
                prefetcher.submit(meeting.wait, lambda _: None)
            meeting.wait()

    run_overlapped(["slow", "busy"], read, raise_any_error, concurrency=2)
    assert not meeting.broken


@pytest.mark.parametrize("stage", ["read", "compute", "write"])
@pytest.mark.parametrize("error", [OSError, KeyboardInterrupt])
def test_an_error_anywhere_stops_every_reader_and_keeps_what_was_computed(stage, error):
    computed, written, before = [], [], set(threading.enumerate())

    def step(name, chunk):
        if (name, chunk) == (stage, (0, 5)):
            raise error
        return chunk

    def compute(chunk):
        computed.append(step("compute", chunk))
        return chunk

    def write(chunk):
        written.append(chunk)
        step("write", chunk)

    def read(video, prefetcher):
        with prefetcher:
            for index in range(10**12):
                prefetcher.raise_if_stopped()
                if video < 2:  # the third only decodes, as when it resumes
                    prefetcher.submit(partial(compute, step("read", (video, index))), write)

    with pytest.raises(error):
        run_overlapped(range(9), read, raise_any_error, concurrency=3)
    assert sorted(written) == sorted(computed)
    assert set(threading.enumerate()) <= before


def test_a_pausing_reader_learns_whether_computing_stood_idle():
    shares, started, measured = [], threading.Event(), threading.Event()

    def read(video, prefetcher):
        started.wait()
        shares.append(prefetcher.pause(0.02, until=Future()))
        measured.set()
        shares.append(prefetcher.pause(0.2, until=Future()))

    run_overlapped(
        ["a"], read, raise_any_error, 1, prepare=lambda: (started.set(), measured.wait())
    )
    assert shares[0] == 0
    assert shares[1] > 0
