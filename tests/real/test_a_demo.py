"""The README's first command. It takes longest, so its name puts it first."""

import json
from pathlib import Path

import pytest

pytestmark = pytest.mark.real_data


def test_the_demo(command):
    assert command("demo")[0] == 0
    metrics = json.loads(Path("untrimmed-demo/workspace/runs/auto/metrics.json").read_text())
    assert metrics["mAP"]["0.5"] > 80
