"""Kills extraction at random moments until it finishes, and compares it with a clean run.

python -m tools.soak [--videos 5] [--seconds 60] [--extractors 2] [--seed 0]

Each blow is SIGKILL, SIGTERM or SIGINT, to a command or to one of its decoders.
"""

import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import torch
import typer

import pipeline
from extractors.scene import moving_scene
from extractors.video.encoder import encoding
from tools.seeded import bare_network, seeded_tensors

_SIGNALS = (signal.SIGKILL, signal.SIGKILL, signal.SIGTERM, signal.SIGINT)
_MOST_SECONDS_BETWEEN = 4


def _write_videos(folder: Path, count: int, seconds: float) -> None:
    scene = moving_scene(32, 96, 128)
    folder.mkdir()
    for index in range(count):
        with (folder / f"{index}.mp4").open("wb") as file, encoding(file, scene.shape[1:]) as video:
            for frame in range(round(25 * seconds * (index + 1) / count)):
                video.show(np.roll(scene[frame % 32], frame // 32, 1), frame / 25, (frame + 1) / 25)


def _progress(workspace: Path) -> set[Path]:
    return {*workspace.glob("features/*/*.h5"), *workspace.glob("features/*/*/*.npz")}


def main(videos: int = 5, seconds: float = 60, extractors: int = 2, seed: int = 0) -> None:
    rng, blows = np.random.default_rng(seed), Counter[str]()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        _write_videos(folder / "clips", videos, seconds)
        torch.save(seeded_tensors(bare_network("bninception-rgb")), weights := folder / "w.pt")
        line = [sys.executable, "-m", "pipeline", "extract", "--videos", str(folder / "clips")]
        line += ["--features", "bninception", "--stride", "32", "--device", "cpu"]
        line += [f"--weights=bninception-{kind}={weights}" for kind in ("rgb", "flow")]
        subprocess.run([*line, "--workspace", folder / "clean"], check=True, capture_output=True)

        def start() -> psutil.Popen:
            return psutil.Popen([*line, "--workspace", folder / "hit"], stderr=subprocess.DEVNULL)

        running = [start() for _ in range(extractors)]
        while not any(own.poll() == 0 for own in running):
            before = _progress(folder / "hit")
            while _progress(folder / "hit") == before and all(
                own.poll() is None for own in running
            ):
                time.sleep(0.1)  # so that it cannot go on for ever
            time.sleep(rng.uniform(0, _MOST_SECONDS_BETWEEN) * rng.random())
            command, sent = running[rng.integers(extractors)], _SIGNALS[rng.integers(len(_SIGNALS))]
            with suppress(psutil.NoSuchProcess):
                target = (command.children() or [command])[0] if rng.random() < 0.3 else command
                target.send_signal(sent)
                blows[f"{sent.name} to a {'command' if target is command else 'decoder'}"] += 1
            running = [own if own.poll() in (None, 0) else start() for own in running]
        for own in running:
            own.wait()

        clean, hit = (pipeline.Workspace(folder / name) for name in ("clean", "hit"))
        assert hit.videos() == clean.videos()
        assert len(_progress(folder / "hit")) == len(_progress(folder / "clean")), "parts were left"
        for name in clean.videos():
            np.testing.assert_array_equal(hit.features(name).values, clean.features(name).values)
            np.testing.assert_array_equal(hit.features(name).times, clean.features(name).times)
    print(f"Identical features after {blows.total()} blows: {dict(blows)}")


if __name__ == "__main__":
    typer.run(main)
