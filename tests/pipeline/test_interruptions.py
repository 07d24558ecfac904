"""Tests that Ctrl-C, a full disk and a full GPU lose nothing."""

import errno
import itertools
import os
import signal
from pathlib import Path

import numpy as np
import pytest
import torch

import pipeline
from extractors.backbones.network import Network
from pipeline.extraction import engine
from pipeline.storage.features import FeatureEntry
from tests.clips import clip, extract, rows

pytestmark = pytest.mark.usefixtures("tiny", "rough_flow")


@pytest.mark.usefixtures("short_chunks")
@pytest.mark.parametrize(
    ("name", "codec", "stop_at"),
    [
        ("a.mp4", "libx265", 1),
        ("a.mp4", "libx265", 2),
        ("a.mp4", "libx265", 4),
        ("a.webm", "libvpx", 2),
        ("a.webm", "libvpx", 3),
    ],
)
def test_an_interrupted_run_goes_on_where_it_stopped(name, codec, stop_at, monkeypatch, solved):
    clip(name, 60, codec=codec)
    extract(workspace="straight")
    pairs, written, real = len(solved), [], FeatureEntry.add_rows

    turns, real_compute = itertools.count(1), engine._VideoStages.compute

    def compute(*arguments):
        if next(turns) == stop_at:
            signal.raise_signal(signal.SIGINT)
        return real_compute(*arguments)

    monkeypatch.setattr(engine._VideoStages, "compute", compute)
    monkeypatch.setattr(FeatureEntry, "add_rows", lambda *a: written.append(real(*a)))
    with pytest.raises(KeyboardInterrupt):
        extract()
    assert pipeline.status().pending == [name]
    extract()
    assert len(written) == 8  # four chunks of two streams, each once
    assert len(solved) == 2 * pairs
    np.testing.assert_array_equal(rows(name).values, rows(name, workspace="straight").values)
    np.testing.assert_array_equal(rows(name).times, rows(name, workspace="straight").times)
    assert not list(Path("workspace").rglob("*.parts"))


@pytest.mark.parametrize("full_at", range(1, 11))
def test_a_full_disk_leaves_nothing_half_done(full_at, monkeypatch, command):
    clip("a.mp4", 8)
    extract(workspace="straight")
    syncs, failed_digests = iter(range(1, 99)), []

    def fsync(descriptor):
        if next(syncs) == full_at:
            failed_digests.extend(Path("workspace/digests").glob(".*.tmp"))
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fsync)
    status, _, messages = command("extract --videos clips --features tiny")
    if status == 0 and failed_digests:  # They are only a memo, which a later attempt saves.
        assert pipeline.Workspace().digests.known_sha256s
    elif status == 0:  # only the merged flow did not fit, and extraction can do without that
        assert not list(Path("workspace/flow").glob("*.h5"))
    else:
        assert status == 2
        assert "free some space" in messages
    assert not list(Path("workspace").rglob("*.tmp"))
    extract()
    np.testing.assert_array_equal(rows().values, rows(workspace="straight").values)


def test_a_full_gpu_gets_one_line(monkeypatch, command):
    clip("a.mp4")

    def run_out(*arguments):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(Network, "__call__", run_out)
    status, _, messages = command("extract --videos clips --features tiny")
    assert status == 2
    assert "out of memory" in messages.splitlines()[-1]
