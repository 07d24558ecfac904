"""Runs the extraction engine on copies of one file, without the command around it."""

from pathlib import Path

from extractors.video.interface import VideoError
from pipeline.extraction.engine import Engine
from pipeline.extraction.planning import make_recipe
from pipeline.extraction.sampling import Sampling
from pipeline.extraction.scheduling.protocol import Job, Send
from pipeline.extraction.scheduling.readers import Readers
from pipeline.storage.digests import signature
from pipeline.storage.features import StoredFeatures
from pipeline.videos.files import VideoFile

_NO_DIGEST = "0" * 64


def extract_copies(
    engine: Engine,
    path: Path,
    copies: int,
    concurrency: int,
    crop: str,
    stated_seconds: float = 0,
    send: Send = lambda _: None,
) -> StoredFeatures:
    """Extract a file under several digests, as if it were so many videos.

    Args:
        engine: Its networks say which streams are extracted. Its workspace is empty.
        path: The file.
        copies: How many videos it stands for.
        concurrency: How many videos, or sections of them, are decoded at once.
        crop: The framing, as `--crop` gives it.
        stated_seconds: The file's length, without which it is not split into sections.
        send: Hears of the progress.

    Returns:
        The first copy's features.

    Raises:
        VideoError: If the file cannot be read.
    """
    workspace = engine.workspace
    files = [
        VideoFile(str(copy), path, f"{copy:032x}" * 2, signature(path)) for copy in range(copies)
    ]
    recipes = [make_recipe(stream, Sampling(crop=crop), _NO_DIGEST) for stream in engine.networks]
    seconds_by_name = {file.name: stated_seconds for file in files}
    budget_bytes = engine.flow_budget.free_bytes
    job = Job("bench", workspace.path, files, recipes, {}, "pyav", budget_bytes, seconds_by_name)
    Readers(engine, job, send).run(concurrency)
    if problem := workspace.problem(_NO_DIGEST, "failed"):
        raise VideoError(problem.reason)
    return workspace.open(_NO_DIGEST, recipes)
