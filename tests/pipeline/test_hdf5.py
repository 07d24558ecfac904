"""HDF5 files are whole or absent, whatever interrupts their writing."""

import contextlib
import errno
import gc
import io
import signal
import subprocess
import sys
import weakref
from pathlib import Path

import pytest

from pipeline.storage.hdf5 import is_damaged, reading_h5, writing_h5

WRITE_UNDER_A_LIMIT = """
import errno, pathlib, resource, numpy
from pipeline.storage.hdf5 import writing_h5
for limit_bytes in (1, 3000, 60_000, 1_500_000):
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit_bytes, resource.RLIM_INFINITY))
    try:
        with writing_h5(pathlib.Path("a.h5")) as h5:
            h5.create_dataset("values", data=numpy.ones((500, 500)), chunks=(8, 500))
    except OSError as error:
        print(errno.errorcode[error.errno])
"""


@pytest.mark.skipif(sys.platform == "win32", reason="no limit on file size")
def test_a_refused_write_is_an_error_and_no_crash():
    done = subprocess.run(
        [sys.executable, "-B", "-c", WRITE_UNDER_A_LIMIT], capture_output=True, text=True
    )
    assert done.stderr == ""
    assert done.returncode == 0
    assert done.stdout.split() == ["EFBIG"] * 4
    assert not list(Path().iterdir())


def test_ctrl_c_waits_for_the_file():
    def write():
        with writing_h5(Path("a.h5")) as h5:
            signal.raise_signal(signal.SIGINT)
            h5["values"] = [1, 2]

    with pytest.raises(KeyboardInterrupt):
        write()
    with reading_h5(Path("a.h5")) as h5:
        assert h5["values"][:].tolist() == [1, 2]


def test_a_failing_disk_leaves_hdf5_no_hold_on_the_file(monkeypatch):
    """HDF5 would let go of it after Python has ended, and so crash the command as it exits."""
    opened = weakref.WeakSet()

    class Failing(io.BytesIO):
        def __init__(self):
            super().__init__(bytes(100))
            opened.add(self)

        def readinto(self, buffer):
            raise OSError(errno.EIO, "the disk fails")

    with monkeypatch.context() as patch, contextlib.suppress(OSError):
        patch.setattr(Path, "open", lambda *_: Failing())
        is_damaged(Path("a.h5"), lambda _: True)
    gc.collect()
    assert list(opened) == []
