"""`pipeline report`."""

from collections.abc import Mapping
from fractions import Fraction
from pathlib import Path

from pipeline.annotations.formats import read_any
from pipeline.annotations.options import Reading
from pipeline.console import say
from pipeline.devices import Device
from pipeline.errors import InputError
from pipeline.extraction.sources import videos_in
from pipeline.extraction.weights import WeightsOption
from pipeline.reporting.content import Content, timelines
from pipeline.reporting.media import make_media
from pipeline.reporting.page import write_page
from pipeline.storage.runs import find_run
from pipeline.storage.workspace import Workspace

_MARK = b"<!-- An untrimmed report -->"


def report(
    run: Path | str | None = None,
    *,
    videos: Path | str | None = None,
    features: str | None = None,
    truth: Path | str | None = None,
    fps: float | str | Fraction | None = None,
    columns: Mapping[str, str] | None = None,
    encoding: str | None = None,
    out: Path | str | None = None,
    weights: WeightsOption | None = None,
    device: Device = "auto",
    workspace: Path | str = "workspace",
) -> Path:
    """Make a run's page, with thumbnails and previews; by default the latest run's.

    With `videos`, or an imported set's name, the page shows what the run finds in those.
    """
    space = Workspace(workspace)
    files = find_run(run, space.runs_folder)
    if not files.report_content.exists():
        raise InputError(f"{files.path} is not scored yet; repeat its `pipeline run`")
    content = Content.parse(files.report_content.read_bytes(), files.report_content)
    elsewhere = videos or features
    name = f"report-{Path(elsewhere).resolve().stem}.html" if elsewhere else files.report.name
    page = Path(out) if out else files.path / name
    if page.exists() and not _is_report(page):
        raise InputError(f"{page} holds something other than a report; choose another --out")
    if elsewhere or truth:
        from pipeline.commands.predict import predict

        true = read_any(Path(truth), Reading.of(fps, columns, encoding)) if truth else None
        outcome = predict(
            files.path,
            videos,
            features=features,
            weights=weights,
            device=device,
            workspace=workspace,
        )
        true = true and true.matched(outcome.found, needed=())
        content.videos = timelines(outcome.found, true, true, content.boundaries)
        content.summary, content.ap_by_class = "", {}
        content.problems = {video: own.reason for video, own in outcome.problems.items()}
        sources = {source.name: source for source in outcome.sources}
        for video in (own for own in content.videos if own.name in sources):
            video.path, video.sha256 = sources[video.name].path, sources[video.name].sha256
    else:
        _follow_moves(content, space)
    write_page(content, page, make_media(content.videos, space.previews_folder))
    say("Open it in a browser")
    return page


def _is_report(path: Path) -> bool:
    with path.open("rb") as file:
        return _MARK in file.read(100)


def _follow_moves(content: Content, space: Workspace) -> None:
    """The workspace may have been told since where the videos are."""
    folder = space.choices.videos_folder
    if folder and folder.exists() and any(v.path and not v.path.exists() for v in content.videos):
        paths = videos_in(folder)
        by_sha256 = {
            own: paths[name] for name, own in space.sha256_by_name.items() if name in paths
        }
        for video in content.videos:
            video.path = by_sha256.get(video.sha256, video.path) if video.sha256 else None
