"""Tests how a file gets into the folder of downloaded weights."""

import subprocess
import sys
from pathlib import Path

import pytest

from extractors.backbones.weights import Published, Url, WeightsError


@pytest.fixture
def weights():
    Path("w.pt").write_text("weights")
    return Published("w.pt", Url(Path("w.pt").absolute().as_uri()), "sha256:")


def test_a_folder_that_cannot_be_written_is_named_as_the_cause(weights, monkeypatch):
    monkeypatch.setenv("UNTRIMMED_WEIGHTS", "w.pt/weights")
    with pytest.raises(WeightsError, match=r"^cannot write to .*set UNTRIMMED_WEIGHTS"):
        weights.fetch()


def test_what_a_killed_download_left_goes_with_the_next(weights):
    program = """
import os
from extractors.backbones.weights import Published
Published("w.pt", None, "").store(lambda path: os._exit(path.write_text("wei")))
"""
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == len("wei")
    weights.fetch()
    assert list(weights.path.parent.iterdir()) == [weights.path]


def test_a_download_that_another_overtakes_succeeds_too(weights):
    def save_slowly(path):
        path.write_text("wei")
        weights.fetch()

    weights.store(save_slowly)
    assert weights.path.read_text() == "weights"
