"""What was stored in format version 1 opens whole, and its runs predict as they did."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest

import pipeline
from tests.releases.projects import STORED_WTALC_SETTINGS, unpack_release

METHODS = ("delu", "wtalc", "timestamp", "bsnpp", "uboco", "sboco")
SOUND_VIDEOS = [f"v{number}.mp4" for number in range(6)]
COMPARED_RANKS = 5  # further down, scores are so close that rounding can reorder them


@pytest.fixture(autouse=True)
def stored_project(empty_folder):
    unpack_release()


def assert_as_stored(predictions, run, videos):
    with Path(f"predictions/{run}.csv").open(encoding="utf-8-sig") as file:
        listed = [row for row in csv.DictReader(file) if row["video"] in videos]
    assert listed, "a run that finds nothing would test nothing"
    ranked = json.loads(Path(f"predictions/{run}.json").read_text())["results"]
    for video in videos:
        stored = [row for row in listed if row["video"] == video]
        segments = sorted(predictions.shortlist[video], key=lambda segment: segment.start_seconds)
        assert [segment.label for segment in segments] == [row["label"] for row in stored]
        expected = [[float(row[key]) for key in ("start", "end", "score")] for row in stored]
        np.testing.assert_allclose([segment[2:5] for segment in segments], expected, atol=1e-3)
        scores = sorted((segment.score for segment in predictions.ranked[video]), reverse=True)
        stored_scores = [entry["score"] for entry in ranked[video]]
        assert scores[:COMPARED_RANKS] == pytest.approx(stored_scores[:COMPARED_RANKS], abs=1e-3)


@pytest.mark.parametrize("method", METHODS)
def test_a_run_of_each_method_predicts_the_same(method):
    assert_as_stored(pipeline.predict(method), method, [f"r{number:02}" for number in range(16)])


def test_a_run_on_videos_predicts_the_same_from_its_cached_features():
    Path("clips/odd").rename("odd")
    assert_as_stored(pipeline.predict("videos", "clips"), "videos", SOUND_VIDEOS)


def test_imported_rows_open_whole():
    features = pipeline.Workspace().features("r03", "rows")
    np.testing.assert_array_equal(features.values, np.load("rows/r03.npy"))
    assert features.times[-1].tolist() == [19.8, 20.0]


def test_extracted_features_open_whole():
    workspace = pipeline.Workspace()
    assert len(workspace.videos("resnet50")) == 10
    features = workspace.features("v1.mp4", "resnet50")
    assert features.values.shape == (4, 4096)
    assert features.times[-1] == pytest.approx([1.92, 2.44])


def test_repeating_a_stored_run_does_not_train_again(command):
    weights = Path("workspace/runs/wtalc/checkpoint.safetensors").read_bytes()
    changes = " ".join(f"--set {key}={value}" for key, value in STORED_WTALC_SETTINGS.items())
    status, _, messages = command(f"run wtalc --labels rows/labels.csv {changes}")
    assert status == 0
    assert "already trained" in messages
    assert Path("workspace/runs/wtalc/checkpoint.safetensors").read_bytes() == weights
