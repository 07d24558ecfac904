"""Runs inside a decoding process, and is the only part of the pipeline that opens a decoder."""

import io
import os
import pickle
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from fractions import Fraction
from pathlib import Path
from queue import SimpleQueue
from typing import BinaryIO, cast

import cv2

from extractors.video.batches import in_batches
from extractors.video.container import packets_sha256
from extractors.video.decoder import Video
from extractors.video.decord_video import DecordVideo
from extractors.video.excerpts import SeekableVideo
from extractors.video.frame_folder import FrameFolderVideo
from extractors.video.interface import FrameBatch, FrameSize, NeededFrames, PixelForms, VideoError
from extractors.video.nvdec import NvdecVideo
from extractors.video.pieces import PlayableVideo
from extractors.video.playback import ClockSurvey, PieceCodec
from extractors.video.rendering import DecodedFrame
from extractors.video.skipping import SkippingVideo
from pipeline.storage.digests import signature
from pipeline.storage.frame_folders import frames_in
from pipeline.videos.decoder_process import (
    Cancel,
    DecoderDiedError,
    Done,
    FrameReply,
    Heartbeat,
    Reply,
    Request,
    SlotFreed,
    VideoInfo,
    WriteReply,
)
from pipeline.videos.shared_pixels import SLOT_COUNT, SharedPixels

_HEARTBEAT_INTERVAL_SECONDS = 1.0
_UNSEEN_SIDE_PX = 16  # the size of frames that nobody looks at
_MOST_PLAYED_VIDEOS = 2  # one on screen, and the one that comes next

Send = Callable[[Reply | VideoError], None]

# The videos that stay open between a player's requests, by path, signature and rate; latest last.
_played_videos: dict[tuple[object, ...], PlayableVideo] = {}


def serve() -> None:
    """Answer the requests on standard input until it ends."""
    cv2.setNumThreads(0)  # Its pictures are too small to share out.
    shared_pixels = SharedPixels(2)  # which comes in place of standard error
    inbox = _Inbox()
    with os.fdopen(os.dup(1), "wb") as replies, Path(os.devnull).open("wb") as nowhere:
        for descriptor in (1, 2):  # Whatever a library prints stays out of replies and pixels.
            os.dup2(nowhere.fileno(), descriptor)

        def send(reply: Reply | VideoError) -> None:
            if isinstance(reply, FrameBatch):
                inbox.free_slots.acquire()
                reply = shared_pixels.share(reply)
            pickle.dump(reply, replies, pickle.HIGHEST_PROTOCOL)
            replies.flush()

        while True:
            request = inbox.requests.get()
            operation = getattr(Operations(request, send, inbox.cancelled), request.operation)
            try:
                send(operation(**request.arguments))
            except VideoError as error:
                send(error)
            except CancelledError:
                send(Done())
            except Exception as error:  # Nobody would see a traceback from this process.
                send(DecoderDiedError(f"the decoder failed with {error!r}; please report that"))


class _Inbox:
    """This takes in what the command sends, and ends this process when the command ends."""

    def __init__(self) -> None:
        self.requests: SimpleQueue[Request] = SimpleQueue()
        self.free_slots = threading.Semaphore(SLOT_COUNT)
        self.cancelled = threading.Event()  # the latest request
        threading.Thread(target=self._take_in_messages, daemon=True).start()

    def _take_in_messages(self) -> None:
        try:
            while True:
                message = pickle.load(sys.stdin.buffer)
                if isinstance(message, SlotFreed):
                    self.free_slots.release()
                elif isinstance(message, Cancel):
                    self.cancelled.set()
                else:
                    self.cancelled.clear()
                    self.requests.put(message)
        finally:  # The pipe closes however the command dies.
            os._exit(0)


class Operations:
    """Each public method answers a request from the `VideoReader` method of the same name."""

    def __init__(self, request: Request, send: Send, cancelled: threading.Event) -> None:
        self._request = request
        self._cancelled = cancelled
        self._send = send
        self._survey = request.survey or ClockSurvey()
        self._heartbeat_due = time.monotonic()

    def stated_seconds(self) -> Done:
        """Read the length in the header."""
        with self._open() as video:
            return Done(video.stated_seconds)

    def stated_fps(self) -> Done:
        """Read the frame rate in the header."""
        with self._open() as video:
            return Done(video.stated_fps)

    def probe(self, size: FrameSize) -> Done:
        """Read the header, and render the first frame."""
        with self._open() as video:
            first = next(video.timed_frames(size)).frame
            height_px, width_px = first.try_rendering()
            info = VideoInfo(
                video.stated_seconds,
                stored_px=first.source.height * first.source.width,
                scaled_px=height_px * width_px,
                stored_fps=video.stated_fps,
                source_fps=video.source_fps,
                starts_before_first_frame=video.lead_seconds > 0,
                last_frame_misstates_its_length=video.last_frame_misstates_its_length(),
            )
        # This loads what rendering needs while the command is still loading its networks.
        threading.Thread(target=lambda: first.rgb, daemon=True).start()
        return Done(info)

    def batches(
        self, fps: Fraction, size: FrameSize, needed: NeededFrames, forms: PixelForms
    ) -> Done:
        """Send the needed frames in batches, and the resume points that are asked for."""

        def pictures(video: Video) -> Iterator[tuple[range, DecodedFrame]]:
            for frames, timed in video.needed_frames(fps, size, needed):
                if any(frame in needed.resume_frames for frame in frames):
                    self._send(video.resume_point(frames.start, timed))
                yield frames, timed.frame

        with self._open() as video:
            for batch in in_batches(pictures(video), needed, forms):
                self._send(batch)
        return self._decoded_to_the_end(video)

    def frames(self, fps: Fraction, size: FrameSize) -> Done:
        """Send each picture of the resampled video once, with the number of frames that show it."""
        with self._open() as video:
            for frames, timed in video.frames_on_grid(fps, size):
                self._send(FrameReply(len(frames), timed.frame.rgb))
        return self._decoded_to_the_end(video)

    def stored_frames(self, size: FrameSize) -> Done:
        """Send every stored frame once, with its time."""
        with self._open() as video:
            for timed in video.timed_frames(size):
                self._send(FrameReply(1, timed.frame.rgb, float(timed.start_seconds)))
        return self._decoded_to_the_end(video)

    def find_damage(self) -> Done:
        """Decode every frame, and render none."""
        with self._open() as video:
            for _ in video.timed_frames(_UNSEEN_SIDE_PX):
                pass
        return self._decoded_to_the_end(video)

    def packets_sha256(self, limit: int | None) -> Done:
        """Hash the compressed pictures."""
        return Done(packets_sha256(self._request.path, limit, self._check_in))

    def plays_in_browsers(self) -> Done:
        """Compare the format and the clock with what browsers take."""
        with self._open_seekable() as video:
            return Done(video.plays_in_browsers())

    def stills(self, times_seconds: Sequence[float], size: FrameSize, slack_seconds: float) -> Done:
        """Render the frames at some times."""
        with self._open_seekable() as video:
            return Done(video.stills(times_seconds, size, slack_seconds))

    def write_preview(self) -> Done:
        """Send a small copy of the video, piece by piece."""
        with self._open_seekable() as video:
            video.write_preview(cast("BinaryIO", _RemoteFile(self._send)))
        return Done()

    def write_clip(self, start_seconds: float, end_seconds: float) -> Done:
        """Send a stretch of the video, piece by piece."""
        with self._open_seekable() as video:
            video.write_clip(cast("BinaryIO", _RemoteFile(self._send)), start_seconds, end_seconds)
        return Done()

    def playback(self) -> Done:
        """Describe the video to a player."""
        with self._open_playable() as video:
            return Done(video.playback())

    def piece(self, index: int, codec: PieceCodec, with_sound: bool) -> Done:
        """Convert one piece for a browser."""
        with self._open_playable() as video:
            return Done(video.piece(index, codec, with_sound))

    def stored_times(self, index: int) -> Done:
        """Read the times of one piece's frames."""
        with self._open_playable() as video:
            return Done(video.stored_times(index))

    def _open(self) -> Video:
        request = self._request
        if frame_folder := self._open_frame_folder():
            return frame_folder
        if request.decoder == "decord":
            return DecordVideo(request.path, self._check_in)
        video_class = NvdecVideo if request.try_nvdec else SkippingVideo
        return video_class(request.path, check=self._check_in, source_fps=request.source_fps)

    def _open_frame_folder(self) -> FrameFolderVideo | None:
        """Open the video if it is a folder of numbered frames."""
        try:
            frames = frames_in(self._request.path)
        except OSError as error:
            raise VideoError(f"it cannot be read ({error.strerror})") from error
        if frames is None:
            return None
        if frames.fault:
            raise VideoError(frames.fault)
        return FrameFolderVideo(frames, self._check_in, self._request.source_fps)

    @contextmanager
    def _open_seekable(self) -> Iterator[SeekableVideo]:
        request = self._request
        with self._open_frame_folder() or SeekableVideo(
            request.path, self._check_in, request.source_fps, self._survey
        ) as video:
            yield video
        self._send(self._survey)

    @contextmanager
    def _open_playable(self) -> Iterator[PlayableVideo]:
        """Give a video that stays open, unless the work fails or is cancelled."""
        request = self._request
        try:
            key = (request.path, signature(request.path), request.source_fps)
        except OSError as error:
            raise VideoError(f"it cannot be read ({error.strerror})") from error
        video = (
            _played_videos.pop(key, None)
            or self._open_frame_folder()
            or PlayableVideo(request.path, self._check_in, request.source_fps)
        )
        video.take_up(self._survey, self._check_in)
        with ExitStack() as closing:
            yield closing.enter_context(video)
            closing.pop_all()
        self._send(self._survey)
        _played_videos[key] = video
        if len(_played_videos) > _MOST_PLAYED_VIDEOS:
            _played_videos.pop(next(iter(_played_videos))).__exit__()

    def _decoded_to_the_end(self, video: Video) -> Done:
        used_nvdec = isinstance(video, NvdecVideo) and video.frames_from_nvdec > 0
        return Done(None, video.duration_seconds, video.damage, used_nvdec)

    def _check_in(self) -> None:
        """Stop if the request is cancelled, and otherwise send a heartbeat now and then."""
        if self._cancelled.is_set():
            raise CancelledError
        if time.monotonic() > self._heartbeat_due:
            self._heartbeat_due = time.monotonic() + _HEARTBEAT_INTERVAL_SECONDS
            # A long survey is passed on as it grows, so that none of it is lost to a cancellation.
            self._send(self._survey if self._survey.read_to_bytes else Heartbeat())


class _RemoteFile:
    """An encoder writes to this stand-in, and the requester writes the real file.

    So a process that is killed leaves no file behind, and a full disk is the command's own error.
    """

    def __init__(self, send: Send) -> None:
        self._send = send
        self._offset_bytes = 0

    def write(self, content: bytes) -> int:
        self._send(WriteReply(self._offset_bytes, bytes(content)))
        self._offset_bytes += len(content)
        return len(content)

    def seek(self, offset_bytes: int, whence: int = io.SEEK_SET) -> int:
        assert whence == io.SEEK_SET, "FFmpeg turns every seek into one from the start"
        self._offset_bytes = offset_bytes
        return offset_bytes

    def tell(self) -> int:
        return self._offset_bytes
