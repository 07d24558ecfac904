"""Rows that are read straight from a file are those that HDF5 reads, and damage still shows."""

from fractions import Fraction
from pathlib import Path

import h5py
import numpy as np
import pytest

from pipeline.storage.chunked_rows import ChunkedRows
from pipeline.storage.features import DamagedCacheError, FeatureFile, StoredFeatures
from pipeline.storage.recipes import ImportedRecipe
from pipeline.storage.trailer import read_trailer

VALUES = np.arange(300, dtype="f4").reshape(100, 3)
TIMES = np.arange(200.0).reshape(100, 2)


def random_bits(row_count, width):
    return np.random.default_rng(0).integers(2**32, size=(row_count, width), dtype="u4").view("f4")


def located(values, libver=None, **storage):
    storage = {"chunks": (min(len(values), 16), values.shape[1]), "fletcher32": True} | storage
    with h5py.File("a.h5", "w", libver=libver) as h5:
        h5.create_dataset("values", data=values, **storage)
    with h5py.File("a.h5") as h5:
        return ChunkedRows.locate(Path("a.h5"), h5["values"])


@pytest.mark.parametrize("libver", ["earliest", "v110"])  # of format versions 1 and 2
@pytest.mark.parametrize("shape", [(1, 1), (15, 3), (16, 4), (2000, 7), (100, 768), (17, 2**15)])
def test_hdf5s_own_checksums_are_matched(shape, libver):
    values = random_bits(*shape)
    assert located(values, libver).read(range(len(values))).tobytes() == values.tobytes()


def test_the_largest_sums_are_matched():
    values = np.full((16, 2**15), 2**32 - 1, "u4")
    values[0, 0] = 1
    assert located(values.view("f4")).read(range(16)).tobytes() == values.tobytes()


@pytest.mark.parametrize(
    "storage", [{"fletcher32": False}, {"shuffle": True}, {"chunks": (16, 2)}, {"dtype": ">f4"}]
)
def test_rows_that_are_stored_otherwise_are_left_to_hdf5(storage):
    assert located(np.ones((40, 4), "f4"), **storage) is None


def test_every_flipped_bit_and_every_swap_of_two_values_shows():
    rows, rng = located(random_bits(16, 5)), np.random.default_rng(0)
    sound, start = rows.path.read_bytes(), rows.offsets_bytes[0]
    for place in range(start, start + 16 * 5 * 4 + 4):
        spoilt = bytearray(sound)
        spoilt[place] ^= 1 << rng.integers(8)
        rows.path.write_bytes(spoilt)
        assert rows.read(range(1)) is None
    for _ in range(20):
        spoilt = np.frombuffer(sound, "u1").copy()
        words, pair = spoilt[start : start + 320].view("u4"), rng.choice(80, 2, replace=False)
        words[pair] = words[pair[::-1]]
        rows.path.write_bytes(spoilt.tobytes())
        assert rows.read(range(1)) is None


def written(values, video_sha256=64 * "a"):
    recipe = ImportedRecipe(stream="s", rows_per_second=Fraction(1), width=3)
    file = FeatureFile(Path("features"), video_sha256, recipe)
    file.write([values[:30], values[30:]], TIMES[: len(values)], 3)
    return file


@pytest.fixture
def file():
    return written(VALUES)


def test_another_videos_file_is_not_read_for_this_one(file):
    written(-VALUES, 64 * "b").path.replace(file.path)
    with pytest.raises(DamagedCacheError):
        StoredFeatures([file])


@pytest.mark.parametrize("user_block_bytes", [512, 1024, 2048, 4096])
def test_chunks_that_have_moved_are_not_read_as_zeros(user_block_bytes):
    file = written(VALUES[:1])
    file.path.write_bytes(bytes(user_block_bytes) + file.path.read_bytes())  # as h5jam does
    np.testing.assert_array_equal(StoredFeatures([file])[:], VALUES[:1])


def test_rows_of_zeros_are_read():
    assert StoredFeatures([written(0 * VALUES)])[10:40].tolist() == [[0, 0, 0]] * 30


def test_rows_that_a_user_has_stored_in_another_way_are_read(file):
    with h5py.File(file.path, "r+") as h5:
        del h5["values"]
        h5.create_dataset("values", data=2 * VALUES, dtype="f8", compression="gzip")
    np.testing.assert_array_equal(StoredFeatures([file])[:], 2 * VALUES, strict=True)


def test_a_spoilt_trailer_loses_nothing(file):
    sound, rng = file.path.read_bytes(), np.random.default_rng(0)
    start = sound.rindex(TIMES.tobytes())
    for place in (*range(len(sound) - 36, len(sound)), *rng.integers(start, len(sound), 10)):
        flipped = bytearray(sound)
        flipped[place] ^= 1 << rng.integers(8)
        for spoilt in (flipped, sound[:place]):
            file.path.write_bytes(spoilt)
            assert read_trailer(file.path) is None
    features = StoredFeatures([file]).read()
    np.testing.assert_array_equal(features.values, VALUES)
    np.testing.assert_array_equal(features.times, TIMES)
    assert file.is_sound()


def test_a_trailer_does_not_outlive_a_change_through_hdf5(file):
    with h5py.File(file.path, "r+") as h5:
        h5["times"][0, 0] = -1
    assert StoredFeatures([file]).times[0, 0] == -1


@pytest.mark.parametrize("is_direct", [True, False])
def test_stored_features_are_indexed_as_an_array_is(file, is_direct, monkeypatch):
    rng = np.random.default_rng(0)
    if is_direct:
        monkeypatch.delattr(FeatureFile, "reading")
    else:
        monkeypatch.setattr(ChunkedRows, "read", lambda *_: None)
    stored = StoredFeatures([file])
    np.testing.assert_array_equal(stored.times, TIMES, strict=True)
    indexes = [slice(*rng.integers(-120, 120, 2), step) for step in [1, 1, 1, 1, 7, -2] * 10]
    indexes += [rng.integers(100, size=size) for size in (0, 1, 3, 200)]
    for index in indexes:
        np.testing.assert_array_equal(stored[index], VALUES[index], strict=True)
