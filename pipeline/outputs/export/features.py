"""Writes features as ActionFormer and OpenTAD read them: .npy files, annotations and strides.

Both tools take all the time outside a video's spans for background, in training and in scoring.
"""

import json
import logging
from collections.abc import Mapping, Sequence, Set
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from pipeline.annotations.annotation import VideoAnnotation
from pipeline.annotations.collection import Annotations
from pipeline.annotations.reviewed_videos import reviewed_videos
from pipeline.core.errors import InputError
from pipeline.core.grid import Grid, RowClock
from pipeline.core.progress import each_video
from pipeline.core.segments import difference, union
from pipeline.core.wording import counted, named
from pipeline.evaluation.provenance_files import warn_of_candidates
from pipeline.extraction.other_models import feature_set_name
from pipeline.outputs.export.decided import decided_labels
from pipeline.outputs.export.destination import check_unedited, exporting_to, file_stems
from pipeline.outputs.export.job import ExportJob
from pipeline.outputs.export.row_grids import exported_grids, rows_on_grid
from pipeline.videos.finding import default_labels
from pipeline.videos.folder import VideoFolder
from pipeline.videos.given import folder_of

logger = logging.getLogger(__name__)

_SUBSET_BY_SPLIT = {"train": "training", "val": "validation", "test": "test", None: "training"}
_TEXT_FILES = ("annotations.json", "classes.txt", "settings.json")


def write_features(job: ExportJob) -> None:
    """Write the workspace's features, with the source's spans and each tool's settings."""
    if job.min_score is not None:
        raise InputError("--min-score is for the formats that write segments; drop it")
    if job.features:  # which may be a model's folder, or its name on the Hub
        job = replace(job, features=feature_set_name(job.workspace, job.features))
    workspace, out = job.workspace, job.out
    if not (videos := workspace.videos(job.features)):
        raise InputError(f"{workspace.path} has no such features yet; see `pipeline status`")
    annotations = _read_spans(job, videos)
    # ActionFormer counts the classes that have a span, and stops if it is told of more.
    classes = sorted({span.label for video in annotations.values() for span in video.spans})
    recipes, sha256_by_name = workspace.recipes_and_videos(job.features)
    usual, imported = recipes[0].grid, workspace.imported(job.features)
    clocks = {
        video: imported.clock(video) if imported else RowClock(usual.rows_per_second)
        for video in videos
    }
    grids, ids = exported_grids(usual, clocks), file_stems(videos, "__")
    array_paths = {video: out / "features" / f"{ids[video]}.npy" for video in videos}

    with exporting_to(
        out, ("features", job.features, format(job.source)), job.overwrite
    ) as outputs:
        check_unedited(outputs, [*(out / name for name in _TEXT_FILES), *array_paths.values()])
        database = {}
        for video in each_video("Exporting", videos, len(videos)):
            features = workspace.open(str(sha256_by_name[video]), recipes).read()
            with outputs.writing(array_paths[video]) as file:
                np.save(file, rows_on_grid(features, clocks[video], usual, grids[video]))
            annotation = annotations.get(video) or VideoAnnotation(video, watched=())
            seconds = float(features.times[-1, 1])
            database[ids[video]] = _entry(annotation, seconds, float(grids[video].fps), classes)
        _set_aside_unusable_videos(list(database.values()), _trained_subset(annotations))
        document = {"version": "1", "taxonomy": [], "database": database}
        settings = _settings(
            out.absolute(), {*grids.values()}, features.values.shape[1], len(classes)
        )
        outputs.write_text(out / "annotations.json", json.dumps(document, indent=1) + "\n")
        outputs.write_text(out / "classes.txt", "".join(f"{label}\n" for label in classes))
        outputs.write_text(out / "settings.json", json.dumps(settings, indent=1) + "\n")


def _read_spans(job: ExportJob, videos: Sequence[str]) -> Mapping[str, VideoAnnotation]:
    """Read the source or, by default, the workspace's labels if they are there and hold spans."""
    workspace = job.workspace
    if job.source:
        path = job.source if isinstance(job.source, Path) else Path(job.source)
    elif imported := workspace.imported(job.features):
        path = imported.labels
    else:
        path = default_labels(folder_of(workspace.choices.videos_folder or workspace.path))
    has_file = bool(job.source) or path.exists()
    warn_of_candidates(path, workspace)
    annotations = job.read_labels(path) if has_file else Annotations.of(path, ())
    if job.journal:
        source = workspace.imported(job.features) or VideoFolder.followed(workspace)
        annotations, _ = decided_labels(annotations, reviewed_videos(source), job.journal)
    if not annotations:
        return {}
    if annotations.has_spans:
        return annotations.matched(videos, needed=())
    if job.source:
        raise InputError(f"{path} holds {annotations.contents}; those tools learn from spans")
    logger.warning(f"{path} holds no spans, so the features go without annotations")
    return {}


def _entry(
    annotation: VideoAnnotation, seconds: float, fps: float, classes: Sequence[str]
) -> dict[str, Any]:
    """Describe a video in ActivityNet's layout. Only one whose spans are complete has its split."""
    if not annotation.is_labelled:
        subset = "unlabelled"
    elif annotation.classes_without_spans or difference(
        union([(0, seconds)]), annotation.known_time()
    ):
        subset = "incomplete"
    else:
        subset = _SUBSET_BY_SPLIT.get(annotation.split, str(annotation.split))
    spans = [
        {"segment": (start, end), "label": label, "label_id": classes.index(label)}
        for label, start, end, _ in annotation.spans
    ]
    lengths = {"duration": seconds, "fps": fps, "frame": round(seconds * fps)}
    return {"subset": subset, "video": annotation.video, **lengths, "annotations": spans}


def _set_aside_unusable_videos(entries: Sequence[dict[str, Any]], trained_subset: str) -> None:
    """Move training videos with no span to a subset of their own, and say what is not trained on.

    ActionFormer stops at such a video. Those that are only scored stay where they are, since false
    alarms in them have to count.
    """
    if incomplete := [entry["video"] for entry in entries if entry["subset"] == "incomplete"]:
        logger.warning(
            "Those tools would take unwatched time, points and tags for background, so they are to "
            f"leave out the subset incomplete, with {counted(len(incomplete), 'video')}: "
            f"{named(incomplete)}"
        )
    empty = [
        entry for entry in entries if entry["subset"] == trained_subset and not entry["annotations"]
    ]
    for entry in empty:
        entry["subset"] = "background"
    if empty:
        count = counted(len(empty), f"{trained_subset} video")
        logger.warning(
            f"ActionFormer cannot train without a span, so the subset background has {count}"
        )


def _trained_subset(annotations: Mapping[str, VideoAnnotation]) -> str:
    """Name the subset to train on. THUMOS14 has no training videos, and uses its validation's."""
    splits = {annotation.split for annotation in annotations.values() if annotation.is_labelled}
    return "training" if splits & {"train", None} else "validation"


def _settings(out: Path, grids: Set[Grid], width: int, class_count: int) -> dict[str, object]:
    """Return the values for each tool's data set configuration."""
    grid = next(iter(grids))  # They differ at most in fps, which is then each video's own.
    return {
        "actionformer": {
            "feat_folder": str(out / "features"),
            "json_file": str(out / "annotations.json"),
            "file_prefix": None,
            "file_ext": ".npy",
            "input_dim": width,
            "num_classes": class_count,
            "feat_stride": grid.stride_frames,
            "num_frames": grid.window_frames,
            "default_fps": float(grid.fps) if len(grids) == 1 else None,
            "downsample_rate": 1,
        },
        "opentad": {
            "data_path": str(out / "features"),
            "ann_file": str(out / "annotations.json"),
            "class_map": str(out / "classes.txt"),
            "feature_stride": grid.stride_frames,
            "sample_stride": 1,
            "offset_frames": grid.window_frames // 2,
        },
    }
