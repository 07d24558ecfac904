"""What a job that nobody watches prints, and what `status --json` tells of it."""

import functools
import json
import logging
import re
import subprocess
import sys
import warnings
from pathlib import Path

import pytest

import pipeline
from pipeline.cli import terminal
from tests.clips import clip, extract
from tests.runs import import_collection, quick_run

RUN = "run wtalc --labels spans.csv --set iterations=3"


def test_quiet_prints_only_the_results_that_go_to_no_file(command):
    import_collection()
    silent = [
        f"--quiet {RUN}",
        "predict --out found.csv --quiet",
        "-q export summary found.csv",
        "-q report",
        "-q labels --labels spans.csv --out clean.csv",
        "-q clean --yes",
    ]
    for line in silent:
        assert command(line) == (0, "", ""), line
    for line in ("predict", "status", "clean", "evaluate --truth spans.csv --results found.csv"):
        output = command(line)[1]
        assert output
        assert command(f"-q {line}") == (0, output, "")


@pytest.mark.parametrize("fails", [False, True])
def test_quiet_holds_back_libraries_and_processes_unless_it_fails(command, monkeypatch, fails):
    @functools.wraps(pipeline.extract)
    def noisy(**_):
        print("a print")
        logging.getLogger("pipeline.extraction").warning("our warning")
        sys.stderr.write(warnings.formatwarning("a warning", UserWarning, "library.py", 1))
        subprocess.run([sys.executable, "-c", "print('a child'); exit('its error')"], check=False)
        if fails:
            raise pipeline.InputError("the reason")

    monkeypatch.setitem(vars(pipeline), "extract", noisy)
    status, output, messages = command("extract --quiet")
    assert (status, output) == (2 * fails, "")
    said = ("a print", "our warning", "a warning", "a child", "its error", "Error: the reason")
    assert all(text in messages for text in said) if fails else not messages


def test_a_failed_video_is_reported_by_quiet_and_by_status(command, tiny, rough_flow):
    clip("a.mp4", 20)
    odd_name = 'b"\n\x1b[2J\u00e9.mp4'
    Path("clips", odd_name).write_bytes(b"no video")
    for _ in range(2):
        status, output, messages = command("-q extract --videos clips --features tiny-rgb")
        assert (status, output, messages.count("\n")) == (1, "", 1)
        assert ".mp4: failed: " in messages
    clip("c.mp4", 20, seed=1)
    status, output, _ = command("--verbose status --json")
    document = json.loads(output)
    assert (status, output.count("\n"), document["format_version"]) == (0, 1, 1)
    assert document["counts"] == {"total": 3, "done": 1, "partial": 0, "failed": 1, "pending": 1}
    (problem,) = document["problems"]
    assert (problem["video"], problem["state"]) == (odd_name, "failed")
    assert problem["reason"] in messages
    assert document["pending"] == ["c.mp4"]
    assert document["disk_bytes"]["features"] > 0


def test_quiet_gives_the_reason_that_an_earlier_import_met(command):
    Path("rows").mkdir()
    Path("rows/bad.npy").write_text("no array")
    import_collection()
    quick_run()
    status, _, messages = command("-q predict --out found.csv")
    assert status == 1
    assert messages.startswith("bad: failed: it cannot be read")


def test_status_of_other_videos_goes_by_the_runs_features(tiny):
    for seed, name in enumerate("ab"):
        clip(f"{name}.mp4", 40, seed)
    Path("tags.csv").write_text("video,label\na,x\nb,y")
    quick_run(labels="tags.csv", videos="clips", features="tiny-rgb", hold_out=0)
    extract(features="tiny-rgb", stride=8)
    Path("incoming").mkdir()
    assert pipeline.status(videos="incoming").counts["total"] == 0
    clip("../incoming/c.mp4", 20, seed=2)
    assert pipeline.status(videos="incoming").pending == ["c.mp4"]
    pipeline.predict(videos="incoming")
    document = pipeline.status(videos="incoming").as_json()
    assert (document["counts"]["done"], document["pending"]) == (1, [])
    assert document["runs"] == [{"name": "wtalc", "state": "trained"}]

    of_file = functools.partial(pipeline.status, videos="incoming", predictions="found.csv")
    assert of_file().pending == ["c.mp4"]
    pipeline.predict(videos="incoming", out="found.csv")
    assert of_file().done == ["c.mp4"]
    with pytest.raises(pipeline.InputError, match="not about the workspace's videos"):
        pipeline.status(predictions="found.csv")
    pipeline.predict(videos="clips", out="own.csv")
    assert pipeline.status(predictions="own.csv").pending == []
    clip("../incoming/c.mp4", 20, seed=3)
    pipeline.predict(videos="incoming")
    assert of_file().pending == ["c.mp4"]


def test_progress_is_plain_lines_without_a_terminal(command, monkeypatch):
    import_collection()
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setattr(terminal, "_SECONDS_BETWEEN_LINES", -1)
    messages = command(RUN)[2]
    assert re.search("^Training: .*3/3", messages, re.MULTILINE)
    assert re.search("^Predicting: ", messages, re.MULTILINE)
    assert not re.search("[\x1b\r]", messages)


def test_verbose_tells_the_options_the_times_and_where_an_error_arose(command):
    import_collection()
    messages = command(f"{RUN} --verbose")[2]
    assert re.search(r"^\d\d:\d\d:\d\d Training took [\d.]+ s", messages, re.MULTILINE)
    assert "method=wtalc" in messages
    status, _, messages = command("-v predict absent")
    assert status == 2
    assert "in find_run" in messages
    assert messages.splitlines()[-1].startswith("Error: there is no run")
    assert "not both" in command("-v status -q")[2]
