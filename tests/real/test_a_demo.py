"""The README's first command. It takes longest, so its name puts it first."""

import json
import re
from collections import Counter
from pathlib import Path

import pytest

from tests.runs import read_rows

pytestmark = pytest.mark.real_data


def test_the_demo_counts_right_and_can_be_repeated(command, monkeypatch):
    Path("pipeline.toml").write_text('workspace = "elsewhere"\n[run]\nmethod = "delu"\n')
    status, output, messages = command("demo")
    assert status == 0
    assert output.endswith("cd untrimmed-demo && pipeline review\n")
    assert command("demo")[:2] == (0, output)

    monkeypatch.chdir("untrimmed-demo")
    metrics = json.loads(Path("workspace/runs/auto/metrics.json").read_text())
    assert metrics["mAP"]["0.5"] > 80
    summary = read_rows("summary.csv")
    counts = Counter({(row["video"], row["label"]): int(row["count"]) for row in summary})
    assert counts == Counter([("new_00.mp4", "jump"), ("new_00.mp4", "push-up")])

    # The commands that it prints do just what it did, so typing them changes nothing.
    typed = re.findall(r"^\$ pipeline (.*)", messages, re.MULTILINE)
    assert [line.split()[0] for line in typed] == ["find", "review", "run", "predict", "export"]
    monkeypatch.setattr("pipeline.reviewing.server.Review.wait", lambda _: None)
    monkeypatch.setattr("pipeline.reviewing.server.Review.open_browser", lambda _: None)
    for line in typed:
        assert command(line)[0] == 0
    assert read_rows("summary.csv") == summary
    assert [run.name for run in Path("workspace/runs").glob("[!.]*")] == ["auto"]
