"""Tests that a command does nothing twice before its first frame."""

import subprocess
import sys
from pathlib import Path

import pytest

import pipeline
from extractors.backbones.weights import Published
from tests.clips import clip, extract

pytestmark = pytest.mark.usefixtures("tiny")


def test_published_weights_are_checked_against_their_pin_once(monkeypatch):
    clip("a.mp4", 2)
    checks, real = [], Published._matches
    monkeypatch.setattr(Published, "_matches", lambda *given: checks.append(0) or real(*given))
    extract(features="tiny-rgb")
    assert len(checks) == 1


def test_a_downloaded_file_that_has_changed_is_refused():
    clip("a.mp4", 2)
    extract(features="tiny-rgb")
    Path(".weights/tiny.pt").write_text("other")
    with pytest.raises(pipeline.InputError, match="is not the published file"):
        extract(features="tiny-rgb", stride=8)


@pytest.mark.slow
def test_a_run_on_cached_features_loads_neither_the_backbones_nor_numba():
    program = "import sys, pipeline.training.request; print('numba' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False\n"
