"""`find` gives the search's segments in seconds, and keeps the vectors of its fixed texts."""

from pathlib import Path

import numpy as np
import pytest

import pipeline
from extractors.backbones.weights import cache_folder
from models.retrieval.words import REFERENCE_TEXTS
from pipeline.extraction.words import TextEncoder


def import_rows(name, width, change=lambda rows: None):
    """Import two videos of 100 s at 2 rows a second, each with an event from 30 to 34 s."""
    rng = np.random.default_rng(0)
    event = rng.normal(size=width)
    Path(name).mkdir()
    for video in "ab":
        rows = rng.normal(size=(200, width))
        rows[60:68] += 2 * event
        change(rows)
        np.save(f"{name}/{video}.npy", rows.astype(np.float32))
    pipeline.import_(name, name, 2)


def test_an_example_finds_the_other_videos_event_in_seconds():
    import_rows("mine", 64)
    found = pipeline.find(like="jump=a@30-34")
    assert [segment[:5] for segment in found.shortlist["a"]] == [("a", "jump", 30, 34, 1)]
    (segment,) = found.shortlist["b"]
    assert segment[2:4] == pytest.approx((30, 34), abs=0.6)
    assert found.found["b"].class_scores == {"jump": segment.score}


def test_huge_values_get_one_line():
    import_rows("mine", 8, lambda rows: rows.__setitem__((5, 0), 3e38))
    with pytest.raises(pipeline.InputError, match="mine features hold values too large"):
        pipeline.find(like="a@30-34")


def test_the_reference_texts_are_encoded_once_and_again_after_damage(tiny_words, monkeypatch):
    import_rows("siglip", 24)
    calls, encode = [], TextEncoder.__call__
    monkeypatch.setattr(
        TextEncoder, "__call__", lambda self, texts: calls.append(texts) or encode(self, texts)
    )
    first = pipeline.find("a fall").ranked
    assert pipeline.find("a fall").ranked == first
    assert calls.count(REFERENCE_TEXTS) == 1

    (path,) = (cache_folder() / "text-vectors").iterdir()
    path.write_text(path.read_text().replace(" 0.1", " 0.2"))
    assert pipeline.find("a fall").ranked == first
    assert calls.count(REFERENCE_TEXTS) == 2
