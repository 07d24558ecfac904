"""Serves the collection's videos to the player: their files, converted pieces and pictures.

A request names its video by `?video=NAME`, which is only ever looked up, and never made a path.

    /facts                      {is_direct, duration, has_sound, piece_seconds}
    /file                       The file itself, in ranges
    /piece?index&codec&sound    One piece, converted. X-End-Seconds says that the video ends in it.
    /frames?index[&codec&sound] {starts, next_start}: the times of a piece's frames
    /thumbnails, /poster        JPEGs

With `hint=1`, a request is for what is not on screen yet.
"""

import asyncio
import re
from collections import OrderedDict
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import asdict, dataclass
from fractions import Fraction
from typing import TypeVar, cast, get_args
from weakref import WeakValueDictionary

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import FileResponse, JSONResponse, Response
from starlette.routing import Route

from extractors.video.interface import StopCheck, VideoError
from extractors.video.playback import PIECE_SECONDS, Piece, PieceCodec, Playback
from pipeline.core.errors import InputError
from pipeline.outputs.report.pictures import VideoPictures
from pipeline.reviewing.media_turns import Turns, Urgency
from pipeline.storage.digests import signature
from pipeline.storage.workspace import Workspace
from pipeline.videos.files import VideoFile
from pipeline.videos.reader import VideoReader, start_spare_process

T = TypeVar("T")

# A browser asks for all the rest of a file, and then holds the connection while it reads slowly.
_MOST_RANGE_BYTES = 2**22
_MOST_KEPT_BYTES = 2**27  # of converted pieces, for a second look
_MOST_KEPT_VIDEOS = 256
_PIECE_INDEX = re.compile(r"[0-9]{1,6}")  # which reaches past the longest video
_ONE_RANGE = re.compile(r"bytes=([0-9]{1,18})-([0-9]{0,18})")
_NOT_STORED = {"Cache-Control": "no-store"}  # A browser would keep hours of video on its disk.
_STORED = {"Cache-Control": "private, max-age=3600"}


def media_routes(
    file_of: Callable[[str], VideoFile | None],
    workspace: Workspace,
    source_fps: Fraction | None = None,
) -> list[Route]:
    """Return the routes that the player expects below /media.

    Args:
        file_of: Gives the file of a video of the collection by its name, or else None.
        workspace: Knows the videos' lengths and rates, and keeps their pictures.
        source_fps: The frame rate of a video that states none, and has not been extracted.
    """
    start_spare_process()
    media = _Media(file_of, workspace, source_fps)
    answers = (media.facts, media.file, media.piece, media.frames, media.thumbnails, media.poster)
    return [Route(f"/{answer.__name__}", media.endpoint(answer)) for answer in answers]


class _RefusalError(Exception):
    """A request cannot be answered. The message is the line that the player shows."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


@dataclass
class _Video:
    """This is a video's file as it was when it was first asked for, and what is known of it."""

    file: VideoFile
    signature: str
    longest_seconds: float | None
    pictures: VideoPictures
    playback: Playback | None = None

    def reader(self, check: StopCheck) -> VideoReader:
        return VideoReader(
            self.file.path, check, self.pictures.source_fps, longest_seconds=self.longest_seconds
        )


class _Media:
    """This answers the requests, and remembers the latest videos and pieces."""

    def __init__(
        self,
        file_of: Callable[[str], VideoFile | None],
        workspace: Workspace,
        source_fps: Fraction | None,
    ) -> None:
        self._file_of, self._workspace, self._source_fps = file_of, workspace, source_fps
        self._turns = Turns()
        self._video_by_file: OrderedDict[VideoFile, _Video] = OrderedDict()
        self._pieces: OrderedDict[tuple[object, ...], Piece] = OrderedDict()
        self._kept_bytes = 0
        self._locks = WeakValueDictionary[tuple[object, ...], asyncio.Lock]()

    def endpoint(
        self, answer: Callable[[Request, _Video], Awaitable[Response]]
    ) -> Callable[[Request], Awaitable[Response]]:
        """Make an endpoint that finds the video, explains a failure, and ends if abandoned."""

        async def answer_or_refuse(request: Request) -> Response:
            name = request.query_params.get("video", "")
            try:
                return await answer(request, await self._video(name))
            except _RefusalError as error:
                status, line = error.status, str(error)
            except (VideoError, InputError) as error:
                status, line = 422, f"{name} cannot be shown: {error}."
            except OSError as error:
                status, line = 404, f"{name} cannot be read ({error.strerror}). Put it back."
            return JSONResponse({"error": line}, status, _NOT_STORED)

        async def endpoint(request: Request) -> Response:
            answering = asyncio.ensure_future(answer_or_refuse(request))
            leaving = asyncio.ensure_future(_until_disconnect(request))
            try:
                await asyncio.wait((answering, leaving), return_when=asyncio.FIRST_COMPLETED)
                return answering.result() if answering.done() else Response(status_code=204)
            finally:
                answering.cancel()
                leaving.cancel()

        return endpoint

    async def facts(self, request: Request, video: _Video) -> Response:
        playback = await self._playback(video, _urgency(request))
        facts = {"is_direct": playback.is_direct, "duration": playback.duration_seconds}
        facts |= {"has_sound": playback.has_sound, "piece_seconds": PIECE_SECONDS}
        return JSONResponse(facts, headers=_NOT_STORED)

    async def file(self, request: Request, video: _Video) -> Response:
        if video.file.path.is_dir():
            raise _RefusalError(404, "A folder of frames is served only in pieces.")
        if wanted := _ONE_RANGE.fullmatch(request.headers.get("range", "")):
            first = int(wanted[1])
            last = min(int(wanted[2] or first + _MOST_RANGE_BYTES), first + _MOST_RANGE_BYTES - 1)
            MutableHeaders(scope=request.scope)["range"] = f"bytes={first}-{last}"
        # The type is never taken from the name, so that no file can pass for a page.
        kind = "video/webm" if video.file.path.suffix.lower() == ".webm" else "video/mp4"
        return FileResponse(video.file.path, media_type=kind, headers=_NOT_STORED)

    async def piece(self, request: Request, video: _Video) -> Response:
        piece = await self._piece(request, video)
        headers = dict(_NOT_STORED)
        if piece.video_end_seconds is not None:
            headers["X-End-Seconds"] = repr(piece.video_end_seconds)
        return Response(piece.mp4, headers=headers, media_type="video/mp4")

    async def frames(self, request: Request, video: _Video) -> Response:
        index = _piece_index(request)
        is_converted = "codec" in request.query_params
        if is_converted or not (await self._playback(video, Urgency.SCREEN)).is_direct:
            times = (await self._piece(request, video)).times
        else:
            times = await self._decode(video, Urgency.SCREEN, lambda it: it.stored_times(index))
        return JSONResponse(asdict(times), headers=_NOT_STORED)

    async def thumbnails(self, _: Request, video: _Video) -> Response:
        jpeg = await run_in_threadpool(lambda: video.pictures.stored_thumbnails)
        if jpeg is None:
            playback = await self._playback(video, Urgency.THUMBNAILS)
            seconds = playback.duration_seconds or video.longest_seconds or 0
            jpeg = await self._decode(
                video, Urgency.THUMBNAILS, lambda reader: video.pictures.thumbnails(reader, seconds)
            )
        return Response(jpeg, headers=_STORED, media_type="image/jpeg")

    async def poster(self, _: Request, video: _Video) -> Response:
        jpeg = await run_in_threadpool(lambda: video.pictures.stored_poster)
        jpeg = jpeg or await self._decode(video, Urgency.POSTER, video.pictures.poster)
        return Response(jpeg, headers=_STORED, media_type="image/jpeg")

    async def _decode(self, video: _Video, urgency: Urgency, job: Callable[[VideoReader], T]) -> T:
        return await self._turns.run(urgency, lambda check: job(video.reader(check)))

    async def _playback(self, video: _Video, urgency: Urgency) -> Playback:
        video.playback = video.playback or await self._decode(video, urgency, VideoReader.playback)
        return video.playback

    async def _piece(self, request: Request, video: _Video) -> Piece:
        index, codec = _piece_index(request), request.query_params.get("codec")
        with_sound = request.query_params.get("sound") == "1"
        if codec not in get_args(PieceCodec):
            raise _RefusalError(400, f"The codec must be {' or '.join(get_args(PieceCodec))}.")

        def convert(reader: VideoReader) -> Piece:
            return reader.piece(index, cast("PieceCodec", codec), with_sound)

        key = (video.file.path, video.signature, index, codec, with_sound)
        async with self._locks.setdefault(key, asyncio.Lock()):  # so that it is converted once
            if key not in self._pieces:
                self._pieces[key] = await self._decode(video, _urgency(request), convert)
                self._kept_bytes += _size_bytes(self._pieces[key])
            self._pieces.move_to_end(key)
            piece = self._pieces[key]
            while self._kept_bytes > _MOST_KEPT_BYTES:
                self._kept_bytes -= _size_bytes(self._pieces.popitem(last=False)[1])
            return piece

    async def _video(self, name: str) -> _Video:
        video = await run_in_threadpool(self._look_up, name)
        self._video_by_file[video.file] = video
        self._video_by_file.move_to_end(video.file)
        if len(self._video_by_file) > _MOST_KEPT_VIDEOS:
            self._video_by_file.popitem(last=False)
        return video

    def _look_up(self, name: str) -> _Video:
        """Find a video, and make sure that its file is still the one that is being reviewed."""
        file = self._file_of(name)
        if file is None:
            raise _RefusalError(404, "There is no file for this video.")
        if file.unreadable or not file.path.exists():
            reason = file.unreadable or "its file is gone; put it back"
            raise _RefusalError(404, f"{name} cannot be shown: {reason}.")
        if not file.path.is_dir():  # A folder of frames is listed for its signature.
            file.path.open("rb").close()
        known, present = self._video_by_file.get(file), signature(file.path)
        if (file.signature and file.changed) or (known and known.signature != present):
            raise _RefusalError(409, f"{name} has changed. Start “pipeline review” again.")
        if known:
            return known
        pictures = VideoPictures(file, self._workspace, self._source_fps)
        return _Video(file, present, self._longest_seconds(file), pictures)

    def _longest_seconds(self, file: VideoFile) -> float | None:
        """Return a length that a video does not exceed, if it has been extracted."""
        for recipe in self._workspace.choices.recipe_by_stream.values():
            if file.sha256 and self._workspace.has(file.sha256, [recipe]):
                with suppress(InputError, OSError):
                    last_row_seconds = self._workspace.open(file.sha256, [recipe]).times[-1, 1]
                    return float(last_row_seconds + recipe.grid.stride_frames / recipe.grid.fps)
        return None


async def _until_disconnect(request: Request) -> None:
    while (await request.receive())["type"] != "http.disconnect":
        pass


def _urgency(request: Request) -> Urgency:
    return Urgency.HINT if request.query_params.get("hint") == "1" else Urgency.SCREEN


def _piece_index(request: Request) -> int:
    text = request.query_params.get("index", "")
    if not _PIECE_INDEX.fullmatch(text):
        raise _RefusalError(400, "The index of a piece must be a whole number below a million.")
    return int(text)


def _size_bytes(piece: Piece) -> int:
    return len(piece.mp4) + 2**10  # An empty one takes room too.
