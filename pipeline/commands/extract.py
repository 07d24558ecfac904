"""`pipeline extract`."""

from fractions import Fraction
from pathlib import Path

from pydantic import ByteSize, TypeAdapter, ValidationError

from pipeline.console import say
from pipeline.devices import Device
from pipeline.errors import InputError
from pipeline.extraction.batch import Batch, Extraction
from pipeline.extraction.planning import WeightsOption, choose_recipes, describe
from pipeline.extraction.sources import find_videos, scan
from pipeline.storage.workspace import Workspace


def extract(
    videos: Path | str | None = None,
    *,
    features: str | None = None,
    fps: float | str | Fraction | None = None,
    stride: int | None = None,
    weights: WeightsOption | None = None,
    device: Device = "auto",
    flow_cache: int | str | None = None,
    workspace: Path | str = "workspace",
) -> Extraction:
    """Cache features for every video below a folder. What is not given stays as it last was."""
    space = Workspace(workspace)
    choices = space.choices
    folder = videos_folder(space, videos)
    find_videos(folder)  # a wrong folder is refused before any download
    if flow_cache is not None:
        choices.flow_cache_bytes = _size_bytes(flow_cache)
    recipes = choose_recipes(space, features, fps, stride, weights or {}, device)
    assert choices.feature_set is not None
    say(describe(choices.feature_set, recipes[0]))
    sources = scan(folder, space.digests)
    batch = Batch(space, sources, recipes, device)

    # Only now, with nothing left to refuse, does the workspace take on the new choices.
    if choices.videos_folder not in (None, folder.resolve()):
        say(f"The workspace now follows {folder}; what it has cached for other videos is kept")
    choices.videos_folder = folder.resolve()
    space.save_collection({source.name: source.sha256 for source in sources})
    space.save_choices()
    return batch.run()


def videos_folder(workspace: Workspace, videos: Path | str | None) -> Path:
    if videos is not None:
        return Path(videos)
    if workspace.choices.videos_folder is None:
        raise InputError(f"{workspace.path} has no videos yet; give --videos DIR")
    return workspace.choices.videos_folder


def _size_bytes(size: int | str) -> int | None:
    if size == "auto":
        return None
    try:
        return int(TypeAdapter(ByteSize).validate_python(size))
    except ValidationError as error:
        raise InputError(f"--flow-cache {size} is no size; write 0, 500MB, 2TB or auto") from error
