"""`find` on real footage, with the published SigLIP, and on real rows of X-CLIP."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import pipeline
from pipeline.annotations.reading import read_for_run
from pipeline.evaluation.matching import by_label
from tools.bench_find_accuracy import figures

pytestmark = pytest.mark.real_data


def test_words_find_a_hug_and_nothing_that_is_not_there(data):
    Path("clips").mkdir()
    for name in ("train_00.mp4", "train_01.mp4"):  # a push and a hug; a punch and a handshake
        shutil.copy(data / "interactions/videos" / name, "clips")
    found = pipeline.find({"hug": "two people hug", "crash": "a car crash"}, videos="clips")
    (segment,) = [segment for listed in found.shortlist.values() for segment in listed]
    assert segment[:2] == ("train_00.mp4", "hug")
    assert segment[2:4] == pytest.approx((9.967, 14.867), abs=1.5)


def test_three_examples_a_class_find_the_other_interactions(data):
    Path("rows").mkdir()
    for name, rows in np.load(data / "interactions/xclip-rows.npz").items():
        np.save(f"rows/{name}.npy", rows)
    pipeline.import_("rows", "rows", "25/16")
    truth = read_for_run(data / "interactions/spans.csv").named_like(pipeline.Workspace().videos())
    examples = [event for events in by_label(truth.instances()).values() for event in events[:3]]
    like = [f"{e.label}={e.video}@{e.start_seconds}-{e.end_seconds}" for e in examples]
    average_map, *_ = figures(pipeline.find(like=like), truth.instances(), examples, set(truth))
    assert average_map > 60
