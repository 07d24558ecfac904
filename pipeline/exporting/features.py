"""Features as ActionFormer and OpenTAD read them: .npy files, annotations and strides."""

import json
from collections import defaultdict
from pathlib import Path

import numpy as np

from pipeline.annotations.labels import Labels
from pipeline.console import Progress
from pipeline.errors import InputError
from pipeline.exporting.results import stems
from pipeline.storage.files import replacing, write_text
from pipeline.storage.workspace import Workspace

_SUBSETS = {"train": "training", "val": "validation", "test": "test", None: "training"}


def export_features(
    space: Workspace, features: str | None, labels: Labels | None, out: Path
) -> None:
    if not (videos := space.videos(features)):
        raise InputError(f"{space.path} has no such features yet; see `pipeline status`")
    grid, ids = space.collection(features)[0][0].grid, stems(videos, joint="__")
    # Both place a row at its window's middle, which must be a whole frame.
    scale = 1 + grid.window_frames % 2
    fps = float(grid.fps) * scale
    stride = grid.stride_frames * scale
    window = grid.window_frames * scale
    rows = labels.rows if labels else ()
    classes = sorted({row.label for row in rows} - {""})
    subsets = {row.video: _SUBSETS.get(row.split, row.split) for row in rows}
    spans = defaultdict(list)
    for span in labels.instances() if labels else ():
        own = {"segment": span[2:4], "label": span.label, "label_id": classes.index(span.label)}
        spans[span.video].append(own)

    database: dict[str, object] = {}
    with Progress("Exporting", len(videos), lambda _: f"{len(database)} videos") as bar:
        for video in videos:
            stored = space.features(video, features)
            with replacing(out / "features" / f"{ids[video]}.npy") as file:
                np.save(file, stored.values)
            seconds = float(stored.times[-1, 1])
            database[ids[video]] = {
                "subset": subsets.get(video, "unlabelled"),
                "video": video,
                "duration": seconds,
                "fps": fps,
                "frame": round(seconds * fps),
                "annotations": spans[video],
            }
            bar.advance(1)
    document = {"version": "1", "taxonomy": [], "database": database}
    write_text(out / "annotations.json", json.dumps(document, indent=1) + "\n")
    write_text(out / "classes.txt", "".join(f"{label}\n" for label in classes))
    folder, annotations = str(out.absolute() / "features"), str(out.absolute() / "annotations.json")
    settings = {
        "actionformer": {
            "feat_folder": folder,
            "json_file": annotations,
            "file_prefix": None,
            "file_ext": ".npy",
            "input_dim": stored.values.shape[1],
            "num_classes": len(classes),
            "feat_stride": stride,
            "num_frames": window,
            "default_fps": fps,
            "downsample_rate": 1,
        },
        "opentad": {
            "data_path": folder,
            "ann_file": annotations,
            "class_map": str(out.absolute() / "classes.txt"),
            "feature_stride": stride,
            "sample_stride": 1,
            "offset_frames": window // 2,
        },
    }
    write_text(out / "settings.json", json.dumps(settings, indent=1) + "\n")
