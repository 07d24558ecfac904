"""Tests how PyTorch is kept to the process's cores."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
import torch

from pipeline.core import threads


@pytest.fixture(autouse=True)
def four_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(4)
    threads._stop_spinning.cache_clear()
    yield
    torch.set_num_threads(before)


@pytest.mark.parametrize(("allowed", "asked", "expected"), [(2, None, 2), (8, None, 4), (8, 3, 3)])
def test_pytorch_keeps_to_the_fewest_cores_in_every_thread(monkeypatch, allowed, asked, expected):
    monkeypatch.setattr(threads, "cpu_count", lambda: allowed)
    threads.share_cores(asked)
    with ThreadPoolExecutor() as later:
        assert torch.get_num_threads() == later.submit(torch.get_num_threads).result() == expected


@pytest.mark.skipif(sys.platform != "linux", reason="only GNU's OpenMP is told so")
def test_openmp_gets_more_threads_than_cores_once():
    def thread_ids():
        return {thread.id for thread in psutil.Process().threads()}

    before = thread_ids()
    threads.share_cores(2)
    after = thread_ids()
    assert len(after - before) > len(os.sched_getaffinity(0))
    threads._stop_spinning()
    assert thread_ids() <= after
