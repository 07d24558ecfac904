"""Serves the collection's videos to the player."""

from collections.abc import Callable

from starlette.requests import Request
from starlette.responses import FileResponse, JSONResponse, Response
from starlette.routing import Route

from extractors.video.interface import VideoError
from pipeline.storage.workspace import Workspace
from pipeline.videos.files import VideoFile
from pipeline.videos.reader import VideoReader


def media_routes(file_of: Callable[[str], VideoFile | None], workspace: Workspace) -> list[Route]:
    """Return the routes that the player expects below /media."""

    def facts(request: Request) -> Response:
        if not (video := file_of(request.query_params.get("video", ""))):
            return JSONResponse({"error": "There is no file for this video."}, 404)
        reader = VideoReader(video.path, source_fps=workspace.timings.source_fps(video.sha256))
        try:
            is_direct, duration = reader.plays_in_browsers(), reader.stated_seconds()
        except VideoError as error:
            return JSONResponse({"error": f"{video.name}: {error}"}, 422)
        return JSONResponse({"is_direct": is_direct, "duration": duration, "piece_seconds": 1})

    def file(request: Request) -> Response:
        if not (video := file_of(request.query_params.get("video", ""))):
            return JSONResponse({"error": "There is no file for this video."}, 404)
        return FileResponse(video.path)

    return [Route("/facts", facts), Route("/file", file)]
