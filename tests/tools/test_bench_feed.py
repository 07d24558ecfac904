"""Runs the feed benchmark's code at a toy size."""

import re

import pytest

from tests.videos import panning
from tools import bench_feed


@pytest.mark.slow
def test_every_row_is_timed(tmp_path, capsys):
    footage = bench_feed.Footage(height_px=72, bit_rate=10**5, files=2, loops_a_file=2)
    bench_feed.time_footage(tmp_path, footage, panning(8))
    output = capsys.readouterr().out
    assert "72p at 0.1 Mbit/s, 32 frames" in output
    assert len(re.findall(r"^\| [^|]+ (\| [\d.]+ ){5}\|$", output, re.MULTILINE)) == 6
