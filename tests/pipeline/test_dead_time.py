"""Nothing is listed while the picture is blank or frozen, and live events are not lost."""

from pathlib import Path

import numpy as np
import pytest

import pipeline
from models.data import Detection, Prediction
from pipeline.training.dead_time import DeadTime, DeadTimeLimits
from tests.runs import quick_run, skip_plots

WIDTH = 64
# Like a backbone's, these rows are positive, and a blank picture's are fainter and point elsewhere.
ROOM, OTHER_ROOM, DARK = np.random.default_rng(0).random((3, WIDTH)) ** 4
DARK = 0.5 * DARK * (ROOM < 0.1)


def filmed(scene, rows, jitter=0.15, seed=0):
    """Return rows of a scene that differ from it by about this share of its norm."""
    noise = np.random.default_rng(seed).normal(size=(rows, WIDTH)) / np.sqrt(WIDTH)
    return (scene + jitter * np.linalg.norm(scene) * noise).astype(np.float32)


class Rows(np.ndarray):
    stream_widths = (WIDTH,)


def limits_of(*videos, last_event=(10, 14)):
    """Fit to videos of one class, of which the last has an event at these rows."""
    spans = [np.zeros((0, 2))] * (len(videos) - 1) + [np.array([last_event])]
    rows = [video.view(Rows) for video in videos]
    return DeadTimeLimits.fit(rows, ["a"] * len(videos), spans, 2)


def dead_rows(limits, *stretches):
    return np.flatnonzero(limits.find(np.concatenate(stretches).view(Rows)).is_dead).tolist()


ORDINARY = [filmed(ROOM, 40, seed=seed) for seed in range(3)]
FROZEN = filmed(ROOM, 20, jitter=0)
WITH_A_KEY_FRAME = np.concatenate([FROZEN[:4], filmed(ROOM, 1, 0.12).repeat(6, axis=0)])
NIGHT = filmed(DARK, 20)


@pytest.mark.parametrize(
    "video",
    [filmed(DARK, 20, 0), filmed(DARK, 1), NIGHT, FROZEN, FROZEN[:2], WITH_A_KEY_FRAME],
    ids=["black", "one black row", "sensor noise", "frozen", "briefly frozen", "key frame"],
)
def test_a_video_without_a_live_picture_is_dead_throughout(video):
    assert len(dead_rows(limits_of(*ORDINARY), video)) == len(video)


@pytest.mark.parametrize(
    "video",
    [
        filmed(ROOM, 30, 0.05),
        filmed(OTHER_ROOM, 30, 0.05),
        filmed(0.5 * ROOM, 30, 0.05),
        filmed(ROOM, 1),
        filmed(ROOM, 8, 0.1).repeat(4, axis=0),
        np.concatenate([ORDINARY[0], FROZEN[:4], ORDINARY[1]]),
    ],
    ids=["lying still", "another room", "dim", "one row", "few frames", "a short stall"],
)
def test_a_live_video_has_no_dead_time(video):
    assert dead_rows(limits_of(*ORDINARY), video) == []


def test_lights_out_are_found_even_if_a_training_video_has_them():
    limits = limits_of(*ORDINARY, np.concatenate([ORDINARY[0], NIGHT]))
    assert dead_rows(limits, ORDINARY[0], NIGHT, ORDINARY[1]) == list(range(39, 61))


@pytest.mark.parametrize("event", [NIGHT, FROZEN], ids=["dark", "frozen"])
def test_a_class_that_is_dark_or_frozen_in_training_is_still_searched_for(event):
    limits = limits_of(*(np.concatenate([video, event]) for video in ORDINARY))
    assert dead_rows(limits, ORDINARY[0], event, ORDINARY[1]) == []


ASLEEP = [np.concatenate([video, FROZEN]) for video in ORDINARY]


@pytest.mark.parametrize(
    "video",
    [
        np.concatenate([ORDINARY[0], FROZEN.repeat(10, axis=0)]),
        filmed(ROOM, 5, 0.02).repeat(40, axis=0),
    ],
    ids=["within a video", "throughout one"],
)
def test_an_animal_may_sleep_for_longer_than_in_any_training_video(video):
    assert dead_rows(limits_of(*ASLEEP), video) == []


def test_one_unchanging_picture_is_dead_even_where_animals_sleep():
    assert len(dead_rows(limits_of(*ASLEEP), FROZEN)) == len(FROZEN)


def test_one_unchanging_picture_is_searched_if_such_a_training_video_has_an_event():
    assert dead_rows(limits_of(*ORDINARY, FROZEN), FROZEN) == []


@pytest.mark.parametrize("bounds", [(41, 60), (50.5, 50.5)], ids=["span", "click"])
@pytest.mark.parametrize("event", [NIGHT, FROZEN], ids=["dark", "frozen"])
def test_one_labelled_event_in_the_dark_or_frozen_keeps_such_time_searched(event, bounds):
    limits = limits_of(*ORDINARY, np.concatenate([ORDINARY[0], event]), last_event=bounds)
    assert dead_rows(limits, ORDINARY[1], event, ORDINARY[2]) == []


def test_a_stall_in_one_training_video_is_no_event():
    limits = limits_of(*ORDINARY, np.concatenate([ORDINARY[0], FROZEN]))
    assert len(dead_rows(limits, FROZEN)) == len(FROZEN)


def test_segments_keep_their_place_and_end_where_the_picture_goes():
    rows = np.arange(40)
    dead_time = DeadTime(is_blank=(rows >= 10) & (rows < 20), is_frozen=rows >= 32)

    def prediction(length, *spans):
        merged = [Detection(0, start, end, 1) for start, end in spans]
        return Prediction(merged, np.ones(1), merged, np.ones((length, 1)))

    screened = dead_time.screened(
        prediction(40, (10, 20)),
        lambda visible: prediction(len(visible), (4.5, 12), (13.5, 15), (16, 23), (24, 30)),
    )
    spans = [(each.start_row, each.end_row) for each in screened.merged]
    assert spans == [(4.5, 10), (23.5, 25), (26, 32)]


@pytest.mark.parametrize("method", ["wtalc", "delu", "timestamp", "bsnpp"])
def test_a_run_lists_nothing_in_the_dark(method, monkeypatch, capsys):
    skip_plots(monkeypatch)
    Path("rows").mkdir()
    videos = {"v0": ORDINARY[0], "v1": ORDINARY[1], "night": NIGHT}
    for name, rows in (videos | {"evening": np.concatenate([ORDINARY[2], NIGHT])}).items():
        np.save(f"rows/{name}.npy", rows)
    Path("spans.csv").write_text("video,label,start,end,split\nv0,a,3,6,train\nv1,b,3,6,train")
    pipeline.import_("rows", "mine", 2)
    quick_run(method, {"min_confidence": 0})
    predictions = pipeline.predict(method)
    assert predictions.shortlist["night"] == predictions.ranked["night"] == []
    assert max(segment.end_seconds for segment in predictions.shortlist["evening"]) <= 20
    assert "blank or frozen, in 2 videos" in capsys.readouterr().err
