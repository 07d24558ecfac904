"""Only proven damage costs a cached file, and only files that we wrote are removed."""

import errno
import io
import os
from fractions import Fraction
from pathlib import Path

import h5py
import numpy as np
import pytest

import pipeline
from pipeline.storage import flow
from pipeline.storage.digests import Digests
from pipeline.storage.features import DamagedCacheError, FeatureEntry, StoredFeatures
from pipeline.storage.recipes import FlowRecipe, StreamRecipe
from tests.videos import cut_in_half, panning, write_video

SHA256 = 64 * "a"
VALUES = np.arange(160, dtype="f4").reshape(40, 4)
FRAMES = {"revision": 1, "fps": Fraction(25), "short_side_px": 8}
FLOW = FlowRecipe(**FRAMES, bound_px=20, tvl1={})
STREAM = StreamRecipe(
    **FRAMES, stream="s", weights_sha256="", crop_px=8, stride_frames=1, window_frames=1, flow=None
)


@pytest.fixture
def entry():
    entry = FeatureEntry(Path("features"), SHA256, STREAM)
    entry.write([VALUES], np.zeros((40, 2)), 4)
    return entry


def drop_trailer(entry):
    """Leave the file to be opened through HDF5, as one of format version 1 is."""
    entry.path.write_bytes(entry.path.read_bytes()[:-1])


def raising(error):
    def fail(*_, **__):
        raise error

    return fail


def fail_reads(patch, number=errno.EIO, good_reads=0):
    """Make the disk fail every read after the first few of each open file."""

    class Failing(io.FileIO):
        reads = 0

        def readinto(self, buffer):
            self.reads += 1
            if self.reads > good_reads:
                raise OSError(number, os.strerror(number))
            return super().readinto(buffer)

    real_open = Path.open

    def open_on_failing_disk(path, mode="r", **options):
        return Failing(path) if mode == "rb" else real_open(path, mode, **options)

    patch.setattr(Path, "open", open_on_failing_disk)


@pytest.mark.parametrize("kind", [ValueError, TypeError, KeyError, RuntimeError, OSError])
def test_a_callers_error_leaves_the_file(entry, kind):
    with pytest.raises(kind, match="mine"), entry.reading():
        raise kind("mine")
    assert entry.done


def test_a_library_that_can_read_nothing_proves_no_damage(entry, monkeypatch):
    drop_trailer(entry)
    monkeypatch.setattr(h5py.Dataset, "__getitem__", raising(TypeError("bad build")))
    with pytest.raises(TypeError, match="bad build"):
        StoredFeatures([entry])
    assert entry.done


@pytest.mark.parametrize("number", [errno.EIO, errno.EINVAL])
@pytest.mark.parametrize("good_reads", range(0, 12, 2))
def test_a_failing_disk_proves_no_damage(entry, monkeypatch, number, good_reads):
    if good_reads:  # With its trailer, the file takes a single read.
        drop_trailer(entry)
    fail_reads(monkeypatch, number, good_reads)
    with pytest.raises(OSError, match=os.strerror(number)):
        StoredFeatures([entry]).read()
    assert entry.done


def test_a_spoilt_file_gives_its_true_rows_or_is_discarded(entry):
    sound, rng = entry.path.read_bytes(), np.random.default_rng(0)
    start = sound.index(VALUES[:16].tobytes())
    for place in rng.integers(start, start + VALUES[:16].nbytes, 5):
        for spoilt in (
            sound[:place],
            sound[:place] + bytes([sound[place] ^ 1]) + sound[place + 1 :],
        ):
            entry.path.write_bytes(spoilt)
            with pytest.raises(DamagedCacheError):
                StoredFeatures([entry]).read()
            assert not entry.done


def test_damaged_imported_rows_are_set_aside_and_importing_again_mends_them():
    np.save("a.npy", VALUES)
    pipeline.import_("a.npy", "mine", 1)
    path = next(Path("workspace/features/mine").iterdir())
    cut_in_half(path)
    remains = path.read_bytes()
    with pytest.raises(pipeline.InputError, match="import again"):
        pipeline.Workspace().features("a")
    assert path.with_suffix(".damaged").read_bytes() == remains
    pipeline.import_("a.npy", "mine", 1)
    np.testing.assert_array_equal(pipeline.Workspace().features("a").values, VALUES)


def test_a_sound_part_survives_an_error_in_reading_it(entry, monkeypatch):
    entry.add_rows(range(40), VALUES)
    monkeypatch.setattr(np, "load", raising(ValueError("passing")))
    with pytest.raises(ValueError, match="passing"):
        entry.drop_damaged_parts()
    assert entry.has_rows(range(40))


def flow_entry(*pairs):
    entry = flow.FlowEntry(Path("flow"), SHA256, FLOW, flow.FlowBudget(2**30))
    for pair in pairs:
        entry.add(np.array([pair]), np.full((1, 2, 8, 8), pair, "u1"))
    return entry


def test_flow_that_cannot_be_read_just_now_is_neither_removed_nor_replaced(monkeypatch):
    flow_entry(1, 2).finish()
    with monkeypatch.context() as patch:
        fail_reads(patch)
        entry = flow_entry(3)
    entry.finish()
    assert flow_entry().pairs.tolist() == [1, 2, 3]


def test_a_merge_that_finds_no_room_keeps_the_parts(monkeypatch):
    entry = flow_entry(1, 2)
    monkeypatch.setattr(flow, "writing_h5", raising(OSError(errno.ENOSPC, "No space left")))
    entry.finish()
    assert flow_entry().pairs.tolist() == [1, 2]


def test_a_damaged_part_of_flow_costs_only_the_pairs_in_it():
    entry = flow_entry(1)
    cut_in_half(next(Path("flow").rglob("*.h5")))
    entry.add(np.array([2]), np.zeros((1, 2, 8, 8), "u1"))
    entry.finish()
    assert flow.cached_pairs(Path("flow"), SHA256, FLOW).tolist() == [2]


@pytest.mark.usefixtures("tiny")
def test_extracting_and_cleaning_spare_all_that_is_not_ours():
    np.save("a.npy", VALUES)
    pipeline.import_("a.npy", "tiny-rgb", 1)  # shares its folder with the extracted stream
    spared = list(Path("workspace/features/tiny-rgb").iterdir())
    for name in (
        "shards/notes.json",
        "flow/.draft.tmp",
        f"flow/{32 * 'a'}.mp4",
        f"flow/{32 * 'a'}-{16 * 'b'}.parts/notes.txt",
    ):
        path = Path("workspace", name)
        spared.append(path)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("mine")
        os.utime(path, (0, 0))
    write_video(Path("clips/a.mp4"), panning(8, 32, 32))
    pipeline.extract("clips", features="tiny")
    pipeline.clean(["flow", "stale", "previews", "temporary", "other"], yes=True)
    assert [path for path in spared if not path.exists()] == []


def test_merging_digests_spares_other_files():
    Path("digests").mkdir()
    for number in range(20):
        Path(f"digests/{number}.json").write_text("{}")
    digests = Digests(Path("digests"))
    digests.sha256(Path("digests/0.json"))
    digests.save()
    assert len(list(Path("digests").iterdir())) == 21


def test_no_flipped_bit_gives_wrong_rows(entry):
    """HDF5's internal structures need checksums too, or a lost chunk reads as zeros."""
    content, rng = entry.path.read_bytes(), np.random.default_rng(0)
    # The types and the index of chunks, and not the zeros that pad them
    for place in rng.choice(np.flatnonzero(np.frombuffer(content, "u1")), 300):
        flipped = bytearray(content)
        flipped[place] ^= 1 << rng.integers(8)
        entry.path.write_bytes(flipped)
        if entry.is_sound():
            np.testing.assert_array_equal(StoredFeatures([entry]).read().values, VALUES)
