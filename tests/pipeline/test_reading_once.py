"""Commands do not go back to a file for every window of a video, or for every video."""

from unittest import mock

import pytest

import pipeline
from pipeline.storage.features import StoredFeatures
from pipeline.storage.workspace import Workspace
from pipeline.training import detector
from tests.runs import import_collection, quick_run


def counting(owner, name):
    return mock.patch.object(owner, name, autospec=True, side_effect=getattr(owner, name))


def test_a_prediction_reads_each_short_video_once_and_finds_the_same_if_it_holds_none(monkeypatch):
    import_collection()
    quick_run("delu")
    with counting(StoredFeatures, "__getitem__") as read:
        held = pipeline.predict("delu").ranked
    assert read.call_count == len(held)

    monkeypatch.setattr(detector, "HELD_BYTES", 0)
    streamed = pipeline.predict("delu").ranked
    assert [each.score for each in streamed["v0"]] == pytest.approx(
        [each.score for each in held["v0"]]
    )


def test_an_export_of_imported_features_does_not_read_their_list_for_each_video():
    import_collection(["train"] * 12)
    with counting(Workspace, "_load_imported") as load:
        pipeline.export("actionformer", "spans.csv")
    assert load.call_count < 12
