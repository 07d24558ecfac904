"""Runs the processes that decode videos, where a crash or a hang in native code costs one video.

A process takes one `Request` at a time on its standard input, and answers on its standard output
with any number of replies, of which the last is `Done` or a `VideoError`. Both are pickled. The
pictures of a batch go through `shared_pixels` instead. The processes are kept from one request to
the next. `decoder_server` is what runs inside them.
"""

import atexit
import os
import pickle
import subprocess
import threading
import time
from collections.abc import Generator, Mapping
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, Any, Literal

from extractors.video.interface import FrameBatch, ResumePoint, StopCheck, VideoError
from extractors.video.playback import ClockSurvey
from pipeline.core.namespaces import python_command
from pipeline.videos.shared_pixels import SharedBatch, SharedPixels, new_memory_file

if TYPE_CHECKING:
    from extractors.video.pixels import Pixels

DecoderName = Literal["pyav", "decord"]

PLAYER_OPERATIONS = ("playback", "piece", "stored_times")  # which leave their video open
HANG_SECONDS = 60.0
_POLL_SECONDS = 0.1
_CANCEL_SECONDS = 0.5  # about what it costs to start another process
# A process sends single frames ahead of their reader until either of these limits is reached.
_MOST_WAITING_REPLIES = 64
_MOST_WAITING_BYTES = 2**25


class DecoderDiedError(VideoError):
    """A decoding process crashed or hung. The machine may be the cause, so it is worth a retry."""


@dataclass(frozen=True)
class Request:
    """A request asks a decoding process for one operation on one video.

    Attributes:
        path: The video file's absolute path.
        operation: The name of a method of `decoder_server.Operations`.
        arguments: That method's arguments, by name.
        source_fps: The frame rate of a raw stream that states none.
        decoder: The library that decodes the pictures.
        try_nvdec: Whether NVDEC may decode them instead, if it gives the same pictures sooner.
        survey: What earlier seeks have learnt of the file's clock.
    """

    path: Path
    operation: str
    arguments: Mapping[str, Any]
    source_fps: Fraction | None
    decoder: DecoderName
    try_nvdec: bool
    survey: ClockSurvey | None = None


@dataclass(frozen=True)
class Cancel:
    """This tells a decoding process to give up its request, and to send `Done`."""


@dataclass(frozen=True)
class SlotFreed:
    """This tells a decoding process that the command has finished with its oldest batch."""


@dataclass(frozen=True)
class VideoInfo:
    """This is what the header and the first frame tell of a video.

    Attributes:
        stated_seconds: The length in the header, which may be missing or wrong.
        stored_px: How many pixels a frame has in the file.
        scaled_px: How many it has at the size that was asked for.
        source_fps: The frame rate that was given, if the video states none and so needed it.
        starts_before_first_frame: Whether a player's clock starts earlier, as with leading sound.
        last_frame_misstates_its_length: Whether the track's end overrules the last frame's length.
        stored_fps: The average frame rate in the header, which may be missing or wrong.
    """

    stated_seconds: float | None
    stored_px: int
    scaled_px: int
    source_fps: Fraction | None = None
    starts_before_first_frame: bool = False
    last_frame_misstates_its_length: bool = False
    stored_fps: float | None = None


@dataclass(frozen=True)
class FrameReply:
    """This reply carries one picture, which stands for `count` consecutive frames."""

    count: int
    rgb: "Pixels"  # uint8 (H, W, 3)
    start_seconds: float = 0.0


@dataclass(frozen=True)
class WriteReply:
    """This reply carries a piece of the file that is being encoded, for the requester to write."""

    offset_bytes: int
    content: bytes


@dataclass(frozen=True)
class Heartbeat:
    """This reply says only that the process is still working."""


@dataclass(frozen=True)
class Done:
    """This last reply carries the operation's result, and what was learnt of the video."""

    result: Any = None
    duration_seconds: float = 0.0
    damage: str | None = None
    used_nvdec: bool = False


_FrameReplies = FrameReply | FrameBatch | SharedBatch
Reply = _FrameReplies | ResumePoint | WriteReply | ClockSurvey | Heartbeat | Done


class DecoderProcess:
    """This is one decoding process, with a thread that takes in its replies ahead of their use.

    Attributes:
        played_path: The video that it last opened for a player, and so may still have open.
    """

    def __init__(self) -> None:
        self.played_path: Path | None = None
        # Every system lets a child inherit its three standard streams. So the shared memory goes in
        # place of standard error, which the child has no other use for.
        with new_memory_file() as memory:
            self._shared_pixels = SharedPixels(memory.fileno())
            self._child = subprocess.Popen(
                python_command("pipeline.videos.decoder_server", "serve"),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=memory,
                env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},  # or NumPy starts one for each core
            )
        self._replies: SimpleQueue[Reply | VideoError | None] = SimpleQueue()  # None: it has died
        self._waiting_bytes = 0
        self._room = threading.Condition()  # notified when a reply is taken, or at a kill
        self._holds_a_slot = False
        self._killed = False
        threading.Thread(target=self._take_in_replies, name="replies", daemon=True).start()

    @property
    def is_alive(self) -> bool:
        """Whether the process is still running."""
        return self._child.poll() is None

    def send(self, request: Request) -> None:
        """Send a request. If the process has died, `receive` will say so."""
        if request.operation in PLAYER_OPERATIONS:
            self.played_path = request.path
        self._write(request)

    def receive(self, check: StopCheck) -> Reply | VideoError:
        """Wait for the next reply, calling `check` meanwhile.

        If the last reply was a batch, the process may overwrite its pictures from now on.

        Raises:
            DecoderDiedError: If the process has crashed, or sends nothing for `HANG_SECONDS`.
        """
        if self._holds_a_slot:
            self._holds_a_slot = False
            self._write(SlotFreed())
        # Waits are counted, not timed, so that a suspended job does not wake to a false alarm.
        for _ in range(round(HANG_SECONDS / _POLL_SECONDS)):
            check()
            try:
                reply = self._replies.get(timeout=_POLL_SECONDS)
            except Empty:
                continue
            if reply is None:
                status = self._child.wait()
                raise DecoderDiedError(f"the decoder crashed (status {status}); re-encode it")
            with self._room:
                self._waiting_bytes -= _size_bytes(reply)
                self._room.notify()
            self._holds_a_slot = isinstance(reply, FrameBatch | SharedBatch)
            return self._shared_pixels.view(reply) if isinstance(reply, SharedBatch) else reply
        raise DecoderDiedError(f"the decoder hung for {HANG_SECONDS:g} s; re-encode it")

    def cancel(self) -> bool:
        """Make the process give up its request, and tell whether it has done so in good time."""
        deadline = time.monotonic() + _CANCEL_SECONDS

        def check_the_time() -> None:
            if time.monotonic() > deadline:
                raise TimeoutError

        self._write(Cancel())
        try:
            while not isinstance(self.receive(check_the_time), Done | VideoError):
                pass
        except (TimeoutError, DecoderDiedError):
            return False
        return True

    def kill(self) -> None:
        """End the process, without waiting long for one that is stuck on a dead disk."""
        with self._room:
            self._killed = True
            self._room.notify()
        self._child.kill()
        assert self._child.stdin is not None
        with suppress(OSError, subprocess.TimeoutExpired):
            self._child.wait(1)
            self._child.stdin.close()

    def _write(self, message: Request | Cancel | SlotFreed) -> None:
        assert self._child.stdin is not None
        with suppress(OSError):
            pickle.dump(message, self._child.stdin)
            self._child.stdin.flush()

    def _take_in_replies(self) -> None:
        assert self._child.stdout is not None
        with self._child.stdout as pipe:
            while not self._killed:
                try:
                    reply = pickle.load(pipe)
                except Exception:  # a reply that the process's death cut short can fail in any way
                    self._replies.put(None)
                    return
                with self._room:
                    self._waiting_bytes += _size_bytes(reply)
                    self._replies.put(reply)
                    self._room.wait_for(lambda: self._killed or self._has_room())

    def _has_room(self) -> bool:
        few_replies = self._replies.qsize() < _MOST_WAITING_REPLIES
        return few_replies and self._waiting_bytes < _MOST_WAITING_BYTES


def _size_bytes(reply: Reply | VideoError) -> int:
    return reply.rgb.nbytes if isinstance(reply, FrameReply) else 0


_idle_processes: list[DecoderProcess] = []
_taking = threading.Lock()


def start_spare_process() -> None:
    """Start a process unless one is idle, so that it is ready by the time of the first request."""
    if not _idle_processes:
        _idle_processes.append(DecoderProcess())


def replies_to(request: Request, check: StopCheck) -> Generator[Reply, None, None]:
    """Send a request to an idle or a new process, and yield its replies up to `Done`.

    If the generator is closed before that, or `check` raises CancelledError, the request is
    cancelled. A batch's pictures last until the next reply is asked for.

    Raises:
        VideoError: If the video cannot be read, or the process crashes or hangs.
    """
    process = _take_process(request)
    is_finished = False
    try:
        process.send(request)
        while not is_finished:
            reply = process.receive(check)
            is_finished = isinstance(reply, Done | VideoError)
            if isinstance(reply, VideoError):
                raise reply
            yield reply
    except (GeneratorExit, CancelledError):
        is_finished = is_finished or process.cancel()
        raise
    finally:
        if is_finished:
            _idle_processes.append(process)
        else:
            process.kill()


def _take_process(request: Request) -> DecoderProcess:
    """Take the process that has the video open for a player, or else the latest without any."""

    def fitness(process: DecoderProcess) -> int:
        if request.operation in PLAYER_OPERATIONS and process.played_path == request.path:
            return 2
        return process.played_path is None

    while True:
        with _taking:
            if not _idle_processes:
                break
            process = max(_idle_processes[::-1], key=fitness)
            _idle_processes.remove(process)
        if process.is_alive:
            return process
        process.kill()  # which closes its pipes
    return DecoderProcess()


@atexit.register
def _kill_idle_processes() -> None:
    while _idle_processes:
        _idle_processes.pop().kill()
