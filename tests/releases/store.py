"""Store a small project with the installed release, for later versions to open.

    python tests/releases/store.py EMPTY_FOLDER tests/releases/format-N.zip

Run it with the Python that the release is installed in, and with ffmpeg on the PATH. It downloads
ResNet50's weights. An archive is made once, and never again by a later version.
"""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np

H264 = "-c:v libx264 -preset veryfast -pix_fmt yuv420p"
SETTINGS_BY_METHOD = {
    "delu": "iterations=200 projection_width=8",
    "wtalc": "iterations=300",
    "timestamp": "epochs=10",
    "bsnpp": "iterations=150 base_width=16 boundary_width=8 matching_width=8 map_width=8",
    "uboco": "iterations=60 width=16",
    "sboco": "iterations=400 width=16 decoder_width=4",
}


def pipeline(line, expected_status=0):
    command = [Path(sys.executable).with_name("pipeline"), *shlex.split(line)]
    assert subprocess.run(command).returncode == expected_status, line


def ffmpeg(line):
    subprocess.run(["ffmpeg", "-nostdin", "-v", "error", *shlex.split(line)], check=True)


def flash(start_seconds, length_seconds):
    """The ffmpeg input for a wide, dark picture whose middle is white for a second."""
    during = f"between(t,{start_seconds},{start_seconds + 1})"
    box = f"drawbox=x=60:y=25:w=40:h=40:c=white:t=fill:enable='{during}'"
    return f'-f lavfi -i "color=navy:s=160x90:r=25:d={length_seconds},{box}"'


def store_extracted_videos():
    """Store features, flow and a run for videos, among them those that were timed wrongly."""
    Path("clips").mkdir()
    lines = ["video,label,split"]
    for number in range(6):
        start_seconds = 0.6 + number / 8 if number % 2 else 99
        ffmpeg(f"{flash(start_seconds, 2.4 + number / 25)} {H264} clips/v{number}.mp4")
        lines.append(f"v{number}.mp4,{'flash' * (number % 2)},{'train' if number < 4 else 'test'}")
    Path("clips/labels.csv").write_text("\n".join(lines) + "\n")

    Path("clips/odd").mkdir()
    sound_first = f"-f lavfi -i sine=d=3 -itsoffset 1 {flash(0.7, 2)} -vsync passthrough"
    ffmpeg(f"{sound_first} {H264} -c:a aac -b:a 8k clips/odd/sound-first.mkv")
    no_rate = "-c:v libx265 -x265-params vui-timing-info=0:log-level=0 -f hevc"
    ffmpeg(f"{flash(0.7, 2)} {no_rate} clips/odd/no-rate.h265")
    pause = "-vf \"select='lt(t,1.92)+gte(t,5.87)'\" -vsync vfr"
    ffmpeg(f"{flash(0.7, 6)} {pause} {H264} clips/odd/pause.mp4")
    slowing = "-vf \"select='lt(t,1)+not(mod(n,25))'\" -vsync vfr"
    ffmpeg(f"{flash(0.7, 4)} {slowing} {H264} -bf 0 clips/odd/slowing.ts")
    Path("clips/odd/broken.mp4").write_text("not a video")

    pipeline("extract --videos clips --features resnet50", expected_status=1)
    settings = "--set iterations=150 --set projection_width=4"
    pipeline(f"run wtalc --name videos {settings}", expected_status=1)
    for suffix in ("csv", "json"):
        pipeline(f"predict videos --out predictions/videos.{suffix}", expected_status=1)


def store_a_run_of_every_method():
    """Store imported rows, five a second, and what each method finds in them."""
    Path("rows").mkdir()
    rng = np.random.default_rng(0)
    lines = ["video,label,start,end,split"]
    for number in range(16):
        values = rng.normal(size=(100, 16)).astype("f4")
        first_row, row_count = rng.integers(10, 60), rng.integers(12, 25)
        values[first_row : first_row + row_count, number % 2 :: 2] += 3
        np.save(f"rows/r{number:02}.npy", values)
        label, split = ("hug", "kick")[number % 2], "train" if number < 12 else "test"
        lines.append(f"r{number:02},{label},{first_row / 5},{(first_row + row_count) / 5},{split}")
    Path("rows/labels.csv").write_text("\n".join(lines) + "\n")

    pipeline("import --from rows --features rows --rows-per-second 5 --streams 2")
    for method, settings in SETTINGS_BY_METHOD.items():
        changes = " ".join(f"--set {setting}" for setting in settings.split())
        pipeline(f"run {method} --labels rows/labels.csv {changes}")
        for suffix in ("csv", "json"):
            pipeline(f"predict {method} --out predictions/{method}.{suffix}")


if __name__ == "__main__":
    project, archive = (Path(argument).absolute() for argument in sys.argv[1:])
    project.mkdir(parents=True, exist_ok=True)
    os.chdir(project)
    store_extracted_videos()
    store_a_run_of_every_method()
    for logs in project.glob("workspace/runs/*/tensorboard"):  # their names hold the host's
        shutil.rmtree(logs)
    shutil.make_archive(str(archive.with_suffix("")), "zip", project)
