"""The kernels are cached on disk, and also work where no folder can be written to."""

import importlib.util
import runpy
import tempfile

import pytest

from extractors.flow.cpu import kernel


@pytest.mark.parametrize(
    "module",
    [
        "backbones.cpu.layers",
        "backbones.cpu.sparse",
        "backbones.cpu.tiles",
        "flow.cpu.kernel",
        "video.shrink",
    ],
)
def test_a_kernel_loads_where_every_folder_is_read_only(monkeypatch, module):
    folders_tried = []

    def refuse(**options):
        folders_tried.append(options["dir"])
        raise PermissionError

    monkeypatch.setattr(tempfile, "TemporaryFile", refuse)  # with which Numba tries a folder
    runpy.run_path(importlib.util.find_spec(f"extractors.{module}").origin)
    assert folders_tried


def test_a_kernel_is_cached_where_that_is_possible():
    assert kernel.solve.stats.cache_path
