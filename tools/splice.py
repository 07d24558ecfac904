"""Splices videos from pieces of clips, and writes the joins as a file of boundaries.

python -m tools.splice CLIPS OUT --labels FILE [--scene PATTERN]... [--rounds N] [--seed N]

A video joins clips of one scene and one split with hard cuts, so that only the people and their
places change. The videos go to OUT/videos, and the joins to OUT/boundaries.csv.
"""

import csv
import math
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Annotated

import av
import numpy as np
import typer

_PIECES_PER_VIDEO = 5
_PIECE_SECONDS = (1.5, 6.0)  # the shortest and the longest; a shorter clip is taken whole


def deal(clips: Sequence[Path], rounds: int, rng: np.random.Generator) -> Iterator[list[Path]]:
    """Shuffle the clips and deal them out to videos, once a round. Each video gets at least two."""
    if len(clips) < 2:
        return
    for _ in range(rounds):
        order = rng.permutation(len(clips))
        for indices in np.array_split(order, math.ceil(len(clips) / _PIECES_PER_VIDEO)):
            yield [clips[index] for index in indices]


def splice(clips: Sequence[Path], path: Path, rng: np.random.Generator) -> list[float]:
    """Join a random piece of each clip into an H.264 file, and return the joins in seconds.

    The file has the size and the frame rate of the first clip.
    """
    with av.open(str(clips[0])) as first:
        source = first.streams.video[0]
        fps, width, height = source.guessed_rate, source.width, source.height
    assert fps is not None
    piece_frames = []
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", fps, options={"preset": "veryfast", "crf": "18"})
        stream.width, stream.height, stream.thread_count = width, height, 1
        for clip in clips:
            with av.open(str(clip)) as opened:
                frame_count = sum(1 for _ in opened.decode(video=0))
            length = min(round(rng.uniform(*_PIECE_SECONDS) * fps), frame_count)
            start = int(rng.integers(frame_count - length + 1))
            with av.open(str(clip)) as opened:
                for frame in islice(opened.decode(video=0), start, start + length):
                    picture = av.VideoFrame.from_ndarray(frame.to_ndarray(format="rgb24"), "rgb24")
                    container.mux(stream.encode(picture))
            piece_frames.append(length)
        container.mux(stream.encode())
    return [round(frames / float(fps), 3) for frames in np.cumsum(piece_frames)[:-1].tolist()]


def main(
    clips: Path,
    out: Path,
    labels: Annotated[Path, typer.Option(help="A CSV file with the columns video and split.")],
    scenes: Annotated[
        list[str] | None,
        typer.Option("--scene", help="A regular expression for one scene's clips. Repeatable."),
    ] = None,
    rounds: Annotated[int, typer.Option(help="How often each clip is used.")] = 2,
    seed: int = 0,
) -> None:
    """Write spliced videos of each scene and split. By default, all clips are of one scene."""
    with labels.open(newline="") as file:
        split_by_clip = {Path(row["video"]).stem: row["split"] for row in csv.DictReader(file)}
    if (out / "videos").exists():
        raise typer.BadParameter(f"{out} already holds videos; give a new folder")
    for pattern in scenes or ():
        if not any(re.search(pattern, clip) for clip in split_by_clip):
            raise typer.BadParameter(f"--scene {pattern} matches none of the labels' videos")
    (out / "videos").mkdir(parents=True)
    rng = np.random.default_rng(seed)
    rows: list[tuple[str, float, str]] = []
    for split in sorted(set(split_by_clip.values())):
        in_split = [
            clip for clip in sorted(clips.iterdir()) if split_by_clip.get(clip.stem) == split
        ]
        for scene, pattern in enumerate(scenes or [""]):
            in_scene = [clip for clip in in_split if re.search(pattern, clip.stem)]
            for number, chosen in enumerate(deal(in_scene, rounds, rng)):
                name = f"{split}-scene{scene}-{number:02}.mp4"
                rows += [(name, join, split) for join in splice(chosen, out / "videos" / name, rng)]
    with (out / "boundaries.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("video", "time", "split"), *rows])


if __name__ == "__main__":
    typer.run(main)
