"""The functions that only Python has, which keep their networks loaded and need no workspace."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from pipeline.commands.options import DEFAULT_WORKSPACE, PathLike, Rate
from pipeline.core.arguments import checks_types
from pipeline.core.devices import Device

if TYPE_CHECKING:
    from pipeline.storage.features import Features
    from pipeline.training.loaded_detector import LoadedDetector


@checks_types
def load(
    run: PathLike | None = None,
    *,
    features: str | None = None,
    source_fps: Rate | None = None,
    weights: Mapping[str, PathLike] | None = None,
    device: Device = "auto",
    workspace: PathLike = DEFAULT_WORKSPACE,
) -> "LoadedDetector":
    """Load a trained run once, to detect segments in any number of videos or arrays.

    Args:
        run: A run's name, or its folder, which may be a copy. By default, the latest run.
        features: The folder of the run's vision-language model, if this machine has not seen it.
        source_fps: The frame rate of folders of frames, and of raw streams that state none.
        weights: By stream, the weights files that the run was trained with, if they have moved.
        device: Where flow and the networks run.
        workspace: Where a run's name is looked up. Nothing is written there.

    Returns:
        A detector, whose `predict` takes a video's path or an array of features.

    Raises:
        InputError: There is no such run, it is damaged, or `weights` are not the run's.
    """
    from pipeline.extraction.planning import FeatureOptions
    from pipeline.storage.runs import find_run
    from pipeline.training.loaded_detector import LoadedDetector

    options = FeatureOptions(
        features=features, weights=weights, source_fps=source_fps, device=device
    )
    return LoadedDetector(find_run(run, Path(workspace, "runs")), options, Path(workspace))


@checks_types
def extract_video(
    video: PathLike,
    features: str | None = None,
    *,
    fps: Rate | None = None,
    stride: int | None = None,
    crop: str | Sequence[int] | None = None,
    source_fps: Rate | None = None,
    weights: Mapping[str, PathLike] | None = None,
    device: Device = "auto",
    decoder: Literal["pyav", "decord"] = "pyav",
) -> "Features":
    """Return one video's features, as `extract` computes them, and leave no file behind.

    The networks of the last four feature sets stay loaded, so a loop over videos loads them once.

    Args:
        video: The path of a video, or of a folder of frames.
        features: A feature set, one stream, or a model's name or folder. By default, i3d on a GPU
            and otherwise resnet50.
        fps: Frames a second; by default 25.
        stride: Frames from one row to the next; by default 16.
        crop: "whole", which is the default, "centre", or a region (x, y, width, height).
        source_fps: The frame rate of a folder of frames, or of a raw stream that states none.
        weights: By stream, a weights file in place of the download.
        device: Where flow and the networks run.
        decoder: The library that decodes.

    Returns:
        The `values`, float32 (T, D), and each row's start and end in seconds as `times`, (T, 2).
        If only a part of the video decodes, a warning is logged and `damage` says why.

    Raises:
        InputError: The video cannot be read, an option is bad, or the weights cannot be had.
    """
    from pipeline.extraction.extractor import extract_features
    from pipeline.extraction.planning import FeatureOptions
    from pipeline.extraction.sampling import Sampling

    default = Sampling()
    options = FeatureOptions(
        features=features,
        fps=default.fps if fps is None else fps,
        stride=default.stride if stride is None else stride,
        crop=default.crop if crop is None else crop,
        weights=weights,
        source_fps=source_fps,
        device=device,
    )
    return extract_features(Path(video), options, decoder)
