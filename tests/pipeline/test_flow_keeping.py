"""Tests when new flow is cached, and when it is only used."""

from pathlib import Path

import pytest

import pipeline
from pipeline.extraction.batch import ExecutionOptions
from tests.clips import clip, extract

pytestmark = pytest.mark.usefixtures("tiny", "rough_flow")


def test_predict_uses_the_cached_flow_and_stores_none(solved, capsys):
    clip("a.mp4", 8)
    Path("clips/labels.csv").write_text("video,label\na,pan\n")
    extract()
    pipeline.run("wtalc", settings={"iterations": 1})
    stored = list(Path("workspace/flow").iterdir())
    for path in Path("workspace/features").rglob("*.h5"):
        path.unlink()
    clip("b.mp4", 8, seed=1)
    solved.clear()
    pipeline.predict("wtalc", "clips")
    assert len(solved) == 1  # the one pair that the row of b.mp4 sees
    assert list(Path("workspace/flow").iterdir()) == stored
    assert "cache is full" not in capsys.readouterr().err


@pytest.mark.parametrize(
    ("device", "flow_cache_bytes", "keeps_flow", "is_kept"),
    [
        ("cpu", None, None, True),
        ("mps", None, None, True),
        ("cuda", None, None, False),
        ("cuda", 10**9, None, True),
        ("cuda", None, True, True),  # as for fine-tuning
        ("cuda", 0, True, False),
        ("cpu", 10**9, False, False),  # as for `predict`
    ],
)
def test_a_gpu_keeps_flow_only_when_asked(device, flow_cache_bytes, keeps_flow, is_kept):
    workspace = pipeline.Workspace()
    workspace.choices.flow_cache_bytes = flow_cache_bytes
    assert ExecutionOptions(keeps_flow=keeps_flow).will_keep_flow(workspace, device) == is_kept
