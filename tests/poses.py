"""Generates an animal's poses with known events, and saves them as DeepLabCut does."""

from pathlib import Path

import numpy as np
import pandas as pd

SCORER = "DLC_resnet50_cageJan4shuffle1_1000"
PLACES_PX = {"nose": (30, 0), "ear": (18, 8), "neck": (12, 0), "back": (-5, 0), "tail": (-30, 0)}


def wandering(rng, count, smoothing_rows):
    """Returns smooth noise of about unit spread."""
    noise = rng.normal(size=count + smoothing_rows - 1)
    return np.convolve(noise, np.ones(smoothing_rows), "valid") / smoothing_rows**0.5


def generated_poses(seed, seconds=60, fps=30):
    """Returns (T, points, 3) of x, y and likelihood, and the events as (label, start, end).

    The animal roams and turns. Seen from above it is shorter while it rears, and its nose trembles
    while it grooms. The tracker jitters, loses some points and throws others across the picture.
    """
    rng, count = np.random.default_rng(seed), seconds * fps
    times = np.arange(count) / fps
    body = np.tile(np.array([complex(*place) for place in PLACES_PX.values()]), (count, 1))
    events = []
    for number, slot in enumerate(range(0, seconds - 14, 15)):
        start = round(slot + rng.uniform(2, 9), 2)
        end, label = round(start + rng.uniform(2, 4), 2), ("rear", "groom")[(number + seed) % 2]
        during = (times >= start) & (times < end)
        if label == "rear":
            body[during] = 0.7 * body[during].real + 1j * body[during].imag
        else:
            body[during, 0] += 5j * np.sin(2 * np.pi * 5 * times[during])
        events.append((label, start, end))
    heading = np.cumsum(wandering(rng, count, fps)) / fps + rng.uniform(0, 7)
    ways = np.cumsum([wandering(rng, count, 2 * fps) for _ in "xy"], axis=1) * 0.2 / fps
    x, y = 320 + 250 * np.sin(ways + rng.uniform(0, 7, (2, 1)))
    points = (x + 1j * y)[:, None] + rng.uniform(0.95, 1.05) * body * np.exp(1j * heading)[:, None]
    poses = np.stack([points.real, points.imag, rng.uniform(0.9, 1, points.shape)], axis=2)
    poses[..., :2] += rng.normal(size=(*points.shape, 2))
    thrown = rng.random(points.shape) < 0.01
    poses[thrown] = rng.uniform(0, (640, 640, 0.3), (thrown.sum(), 3))
    poses[rng.random(points.shape) < 0.03] = np.nan
    return poses, events


def as_deeplabcut(poses, animals=(), scorer=SCORER):
    levels = {"scorer": [scorer], "individuals": animals, "bodyparts": [*PLACES_PX]}
    levels = {name: values for name, values in levels.items() if values}
    levels["coords"] = ["x", "y", "likelihood"]
    columns = pd.MultiIndex.from_product([*levels.values()], names=[*levels])
    return pd.DataFrame(poses.reshape(len(poses), -1), columns=columns)


def save_study(folder, rates, seconds=60, first_seed=0):
    """Saves poses at each rate, with labels.csv and rates.csv, and returns the events."""
    Path(folder).mkdir(exist_ok=True)
    events, rate_lines = [], ["video,fps"]
    for seed, fps in enumerate(rates, start=first_seed):
        poses, of_video = generated_poses(seed, seconds, fps)
        as_deeplabcut(poses).round(3).to_csv(Path(folder, f"clip{seed}{SCORER}.csv"))
        events += [(f"clip{seed}.mp4", *event) for event in of_video]
        rate_lines.append(f"clip{seed}.mp4,{fps}")
    table = pd.DataFrame(events, columns=["video", "label", "start", "end"])
    table.to_csv(Path(folder, "labels.csv"), index=False)
    Path(folder, "rates.csv").write_text("\n".join(rate_lines))
    return events
