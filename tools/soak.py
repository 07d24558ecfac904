"""Kills extraction at random moments until it finishes, and compares it with one clean pass.

python -m tools.soak [--videos 3] [--seconds 180] [--extractors 2] [--seed 0]

Each signal is SIGKILL, SIGTERM or SIGINT, to a command or to one of its decoders.
The longest video lasts `--seconds`, and is split even though the cores are busy.
"""

import os
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from unittest import mock

import h5py
import numpy as np
import psutil
import torch
import typer

import pipeline
from extractors.scene import moving_scene
from extractors.video.encoder import encoding
from pipeline.extraction.sections import SplitVideo
from tools.seeded import bare_network, seeded_tensors

_SIGNALS = (signal.SIGKILL, signal.SIGKILL, signal.SIGTERM, signal.SIGINT)
_MAX_SECONDS_BETWEEN_SIGNALS = 4
# This runs the command, whose readers then always find that computing stands idle.
_EAGER_TO_SPLIT = (
    "from pipeline.cli.main import main; from pipeline.extraction.overlap import Prefetcher;"
    "pause = Prefetcher.pause; Prefetcher.pause = lambda *a, **k: max(pause(*a, **k), 1); main()"
)
_STRIDE = 128
_STREAMS = ("bninception-rgb", "bninception-flow")


def _write_videos(folder: Path, count: int, seconds: float) -> None:
    scene = moving_scene(32, 96, 128)
    folder.mkdir()
    for index in range(count):
        with (folder / f"{index}.mp4").open("wb") as file, encoding(file, scene.shape[1:]) as video:
            for frame in range(round(25 * seconds / 4 ** (count - 1 - index))):
                video.show(np.roll(scene[frame % 32], frame // 32, 1), frame / 25, (frame + 1) / 25)


def _stored_files(workspace: Path) -> set[Path]:
    """Return a workspace's finished feature files, and the chunks of its unfinished ones."""
    return {path for path in _paths(workspace / "features") if path.suffix in (".h5", ".npz")}


def _paths(folder: Path) -> list[Path]:
    """List all that lies below a folder, whose subfolders may vanish meanwhile."""
    return [Path(parent, name) for parent, _, names in os.walk(folder) for name in names]


def _check_same_arrays(folder: Path, expected_folder: Path) -> None:
    names = sorted(path.name for path in expected_folder.glob("*.h5"))
    assert names == sorted(path.name for path in folder.glob("*.h5")), f"{folder} has other files"
    for name in names:
        with h5py.File(folder / name) as actual, h5py.File(expected_folder / name) as expected:
            for key in expected:
                np.testing.assert_array_equal(actual[key][:], expected[key][:], f"{name} {key}")


def main(videos: int = 3, seconds: float = 180, extractors: int = 2, seed: int = 0) -> None:
    """Run several commands on one workspace, and signal them until one has finished."""
    rng, signals_sent = np.random.default_rng(seed), Counter[str]()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        _write_videos(folder / "clips", videos, seconds)
        weights, interrupted = folder / "w.pt", folder / "interrupted"
        torch.save(seeded_tensors(bare_network("bninception-rgb")), weights)
        line = [sys.executable, "-c", _EAGER_TO_SPLIT, "extract", "--videos", str(folder / "clips")]
        line += ["--features", "bninception", "--stride", str(_STRIDE), "--device", "cpu"]
        line += [f"--weights={stream}={weights}" for stream in _STREAMS]
        with mock.patch.object(SplitVideo, "begin_section", return_value=False):
            pipeline.extract(
                folder / "clips",
                features="bninception",
                stride=_STRIDE,
                device="cpu",
                weights=dict.fromkeys(_STREAMS, weights),
                workers=1,
                workspace=folder / "clean",
            )

        def start() -> psutil.Popen:
            return psutil.Popen([*line, "--workspace", interrupted], stderr=subprocess.DEVNULL)

        def all_are_running() -> bool:
            return all(command.poll() is None for command in running)

        running, sections = [start() for _ in range(extractors)], set()
        while not any(command.poll() == 0 for command in running):
            before = _stored_files(interrupted)
            sections |= {path.parent.name for path in before if "sections" in path.parts}
            # Some work is stored between any two signals, so that this cannot go on for ever.
            while _stored_files(interrupted) == before and all_are_running():
                time.sleep(0.1)
            time.sleep(rng.uniform(0, _MAX_SECONDS_BETWEEN_SIGNALS) * rng.random())
            command, sent = running[rng.integers(extractors)], _SIGNALS[rng.integers(len(_SIGNALS))]
            with suppress(psutil.NoSuchProcess):
                target = (command.children() or [command])[0] if rng.random() < 0.3 else command
                target.send_signal(sent)
                kind = "command" if target is command else "decoder"
                signals_sent[f"{sent.name} to a {kind}"] += 1
            running = [command if command.poll() in (None, 0) else start() for command in running]
        for command in running:
            command.wait()

        # The last signal may have come after the finishing command had tidied up.
        subprocess.run([*line, "--workspace", interrupted], stderr=subprocess.DEVNULL, check=True)
        parts = [str(path) for path in interrupted.rglob("*.parts")]
        assert not parts, f"after {dict(signals_sent)}, parts remain: {parts}"
        for cache in ("flow", *(f"features/{stream}" for stream in _STREAMS)):
            _check_same_arrays(interrupted / cache, folder / "clean" / cache)
    print(f"Identical features and flow after {signals_sent.total()} signals: {dict(signals_sent)}")
    print(f"Sections that were under way at a signal: {len(sections)}")


if __name__ == "__main__":
    typer.run(main)
