"""Runs the review's server on loopback, in a thread, and opens its page."""

import logging
import os
import socket
import sys
import threading
import webbrowser
from contextlib import ExitStack, suppress
from typing import Self

import uvicorn

from pipeline.core.errors import InputError
from pipeline.reviewing.api import make_app
from pipeline.reviewing.guard import Guard
from pipeline.reviewing.request import ReviewRequest
from pipeline.reviewing.session import ReviewSession
from pipeline.storage.claims import BusyError
from pipeline.storage.workspace import Workspace

logger = logging.getLogger(__name__)

# A browser keeps unsent decisions by the port, so a restarted server should have the same one.
_USUAL_PORT = 8741
_LOOPBACK = "127.0.0.1"
_CLOSING_SECONDS = 1  # after which videos that are still being sent are cut off


class Review:
    """A review is a running server. It stops at `close`, or at the end of a `with` block.

    Args:
        request: What to show, and what to retrain from.
        port: Where to listen. None takes the usual port if it is free, and 0 any free one.

    Attributes:
        address: The page's address, with its token.

    Raises:
        InputError: The request cannot be met, the port is taken, or the workspace is under review.
    """

    def __init__(self, request: ReviewRequest, port: int | None) -> None:
        with ExitStack() as cleanup:
            listener = cleanup.enter_context(_listen(port))
            session = ReviewSession(request)
            _claim(Workspace(request.workspace), cleanup)
            cleanup.enter_context(session.running())

            self._guard = Guard(make_app(session))
            self._port = listener.getsockname()[1]
            self.address = f"http://{_LOOPBACK}:{self._port}/?token={self._guard.token}"
            server = uvicorn.Server(_config(self._guard))
            self._has_stopped = threading.Event()
            thread = threading.Thread(
                target=self._serve, args=(server, listener), name="review", daemon=True
            )
            thread.start()
            cleanup.callback(thread.join)
            cleanup.callback(setattr, server, "should_exit", True)
            self._cleanup = cleanup.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return self.address

    def open_browser(self) -> None:
        """Show the page in the user's browser or, with no screen, say how to reach it by SSH."""
        settings = ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY")
        if sys.platform == "linux" and not any(map(os.environ.get, settings)):
            forwarded = f"{self._port}:{_LOOPBACK}:{self._port}"
            logger.info(f"From another machine, first run: ssh -L {forwarded} THIS-MACHINE")
            return
        address = f"http://{_LOOPBACK}:{self._port}/?ticket={self._guard.new_ticket()}"
        # Starting some browsers returns only once they have been closed.
        threading.Thread(target=webbrowser.open, args=(address,), daemon=True).start()

    def wait(self) -> None:
        """Serve until Ctrl-C, and then close."""
        with self, suppress(KeyboardInterrupt):
            # Ctrl-C in `Thread.join` would mark the thread as ended, and `close` would not wait.
            while not self._has_stopped.is_set():
                self._has_stopped.wait(0.5)  # On Windows, a wait with no limit is deaf to Ctrl-C.

    def close(self) -> None:
        """Stop the server, and any retraining. Every decision is on disk already."""
        self._cleanup.close()

    def _serve(self, server: uvicorn.Server, listener: socket.socket) -> None:
        try:
            server.run([listener])
        finally:
            self._has_stopped.set()


def _listen(port: int | None) -> socket.socket:
    if port is not None and not 0 <= port < 2**16:
        raise InputError("--port takes a number up to 65535, or 0 for any free port")
    try:
        listener = socket.create_server((_LOOPBACK, _USUAL_PORT if port is None else port))
    except OSError as error:
        if port is None:
            return _listen(0)
        reason = os.strerror(error.errno or 0).lower()
        raise InputError(f"port {port} cannot be used ({reason}); give another --port") from error
    # Connections inherit this. Without it, each small answer would wait 40 ms for an ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _claim(workspace: Workspace, cleanup: ExitStack) -> None:
    """Become the journal's only writer, until `cleanup` is closed."""
    try:
        cleanup.enter_context(workspace.claims.holding("review"))
    except BusyError:
        raise InputError(
            f"{workspace.path} is being reviewed already; "
            "open the address that the other `pipeline review` printed, or stop it"
        ) from None


def _config(app: Guard) -> uvicorn.Config:
    return uvicorn.Config(
        app,
        log_config=None,
        log_level="error",
        access_log=False,  # Addresses hold the token.
        lifespan="off",
        ws="none",
        proxy_headers=False,
        server_header=False,
        timeout_graceful_shutdown=_CLOSING_SECONDS,
    )
