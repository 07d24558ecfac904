"""A copy of a training video is never scored, and another recording is never taken for a copy."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import pipeline
from extractors.video.container import packets_sha256
from pipeline.extraction.collection import FeatureCollection
from pipeline.training import copies, feature_copies
from pipeline.training.feature_copies import same_recordings
from tests.runs import import_collection, quick_run
from tests.videos import flat, panning, remux, write_video

WIDTH = 96


class InMemory:
    """Stands in for a video's stored features."""

    stream_widths = (WIDTH,)

    def __init__(self, rows):
        self.rows = rows.astype(np.float32)

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, rows):
        return self.rows[rows]


def are_copies(first, second):
    return bool(list(same_recordings([InMemory(first), InMemory(second)])))


def empty_room(rng, rows=600):
    """The same room each time, with the same pulse of key frames, and fresh noise."""
    room, pulse = np.random.default_rng(99).normal(size=(2, WIDTH))
    key_frames = 0.1 * (np.arange(rows) % 3 == 0)[:, None] * pulse
    return room + key_frames + 0.02 * rng.normal(size=(rows, WIDTH))


def with_event(rows, rng, start=300):
    rows = rows.copy()
    rows[start : start + 8] += 0.4 * rng.normal(size=(8, WIDTH))
    return rows


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kept", [slice(None), slice(1, None), slice(-1), slice(2, None)])
def test_copies_are_found_with_a_row_more_or_less(seed, kept):
    rng = np.random.default_rng(seed)
    still = empty_room(rng)
    eventful = with_event(still, rng)
    encoded_again = eventful + 0.1 * rng.normal(size=WIDTH) + 0.05 * rng.normal(size=still.shape)
    assert are_copies(still, still[kept].astype(np.float16))
    assert are_copies(encoded_again[kept], eventful)


@pytest.mark.parametrize("seed", range(3))
def test_recordings_of_one_room_are_not_copies(seed):
    rng = np.random.default_rng(seed)
    first, second = empty_room(rng), empty_room(rng)
    lamps_on_timers = rng.normal(size=(10, WIDTH)).repeat(60, axis=0)
    opening_titles = with_event(np.zeros_like(first), rng, start=0)
    assert not are_copies(first, second)
    assert not are_copies(with_event(first, rng), with_event(second, rng))
    assert not are_copies(first + lamps_on_timers, second + lamps_on_timers)
    assert not are_copies(with_event(first, rng) + opening_titles, second + opening_titles)
    assert not are_copies(np.ones((9, WIDTH)), np.ones((10, WIDTH)))


@pytest.mark.parametrize("codec", ["libx264", "libx265", "mpeg4"])
def test_packets_are_the_same_in_every_container(codec):
    original = write_video(Path("a.mp4"), panning(6), codec=codec)
    other = write_video(Path("b.mp4"), panning(6, seed=1), codec=codec)
    copies = [remux(original, Path(name), shift_seconds=1) for name in ("a.mkv", "a.ts")]
    assert {packets_sha256(path) for path in copies} == {packets_sha256(original)}
    assert packets_sha256(other) != packets_sha256(original)


@pytest.mark.usefixtures("tiny")
def test_a_remuxed_copy_is_named_and_not_scored_also_once_the_files_are_gone(capsys):
    for index in range(4):  # all open alike, and differ by a frame from their class's other video
        shade = (200, 0, 0) if index % 2 else (0, 0, 200)
        frames = flat((0, 0, 0), 55, 16, 16) + flat(shade, 20 + index // 2, 16, 16)
        write_video(Path(f"clips/v{index}.mp4"), frames)
    remux(Path("clips/v1.mp4"), Path("clips/copy.mkv"))
    Path("tags.csv").write_text(
        "video,label,split\nv0,a,train\nv1,b,train\nv2,a,test\nv3,b,test\ncopy,b,test"
    )
    run = quick_run(labels="tags.csv", videos="clips", features="tiny-rgb")
    assert "copy.mkv is a copy of the training video v1.mp4" in capsys.readouterr().err
    assert run.scores.tags.videos == 2
    shutil.rmtree("clips")
    assert quick_run(labels="tags.csv").scores.tags.videos == 2


def import_copies(original_by_copy):
    for copy, original in original_by_copy.items():
        np.save(f"rows/{copy}.npy", np.load(f"rows/{original}.npy")[:-1])
    pipeline.import_("rows", "mine", 4)


@pytest.mark.parametrize(
    ("labels", "scored_count"), [("abab", 2), ("a" * 12, 10)], ids=["few", "many"]
)
def test_trials_that_show_one_stimulus_are_not_copies(labels, scored_count):
    rng = np.random.default_rng(0)
    stimulus = empty_room(rng, 60) + 0.4 * rng.normal(size=(60, WIDTH))
    Path("rows").mkdir()
    lines = ["video,label,split", "copy,a,test"]
    for index, label in enumerate(labels):
        trial = stimulus + 0.02 * rng.normal(size=stimulus.shape)
        trial[3 * index : 3 * index + 8, :8] += 0.5  # the subject is small in the picture
        np.save(f"rows/v{index}.npy", trial)
        lines.append(f"v{index},{label},{'train' if index < 2 else 'test'}")
    Path("tags.csv").write_text("\n".join(lines))
    import_copies({"copy": "v0"})
    assert quick_run(labels="tags.csv").scores.tags.videos == scored_count


def test_a_copy_of_a_training_video_chooses_no_checkpoint():
    import_collection(["train"] * 4 + ["val"] * 2 + ["test"] * 2)
    import_copies({"v4": "v0"})
    assert quick_run().checkpoint.chosen_by == "average mAP on 1 val video"


def test_a_copy_of_a_val_video_is_no_test():
    import_collection(["train"] * 4 + ["val"] * 2 + ["test"] * 2)
    import_copies({"v6": "v4"})
    assert quick_run().detection.videos == 1


def test_copies_fall_on_one_side_of_the_hold_out():
    import_collection(["train"] * 16)
    Path("tags.csv").write_text("video,label\n" + "".join(f"v{n},{n % 2}\n" for n in range(16)))
    import_copies({f"v{index + 8}": f"v{index}" for index in range(8)})
    lines = (quick_run(labels="tags.csv", hold_out=0.5).path / "videos.csv").read_text().split()[1:]
    held = {int(line.split(",")[0][1:]) for line in lines}
    assert held
    assert held == {(index + 8) % 16 for index in held}


def import_long_videos():
    """Import a, b, c and a copy of a, and return them with their tags, of which there are none."""
    rng = np.random.default_rng(0)
    Path("rows").mkdir()
    for name in "abc":
        np.save(f"rows/{name}.npy", rng.normal(size=(2100, 8)))
    np.save("rows/copy.npy", np.load("rows/a.npy")[1:])
    pipeline.import_("rows", "mine", 4)
    workspace = pipeline.Workspace()
    features = FeatureCollection.of_imported(workspace, workspace.imported())
    return features, dict.fromkeys(features.sha256_by_name, ())


def test_long_videos_are_read_again_only_if_they_seem_copies(monkeypatch):
    features, tags = import_long_videos()
    first = copies.identify_recordings(features, tags)
    assert first["copy"] == first["a"] != first["b"]

    read, sketch = [], feature_copies._sketch
    monkeypatch.setattr(
        feature_copies, "_sketch", lambda video: read.append(len(video)) or sketch(video)
    )
    assert copies.identify_recordings(features, tags) == first
    assert sorted(read) == [2099, 2100]


@pytest.mark.parametrize(
    "damage", [lambda text: text[:99], lambda text: re.sub(r'(?<=": ").{16}', "", text)]
)
def test_damaged_signatures_are_made_again(damage):
    features, tags = import_long_videos()
    identities = copies.identify_recordings(features, tags)
    path = Path("workspace/video-signatures.json")
    whole = path.read_text()
    path.write_text(damage(whole))
    assert copies.identify_recordings(features, tags) == identities
    assert path.read_text() == whole


def test_signatures_of_a_newer_version_are_refused():
    features, tags = import_long_videos()
    Path("workspace/video-signatures.json").write_text('{"format_version": 99}')
    with pytest.raises(pipeline.InputError, match="upgrade"):
        copies.identify_recordings(features, tags)


def test_cleaning_removes_the_signatures():
    copies.identify_recordings(*import_long_videos())
    path = Path("workspace/video-signatures.json")
    size_bytes = path.stat().st_size
    assert pipeline.clean(yes=True).bytes_by_kind["signatures"] == size_bytes
    assert not path.exists()
