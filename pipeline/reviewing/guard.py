"""Keeps other users, other machines and other web pages away from the review's server.

The server listens on loopback, which every user of the machine and every page in their browsers
can reach. So each request must carry the token. It is in the address and not in a cookie, which a
browser would also send to every other port of this host.
"""

import re
import secrets

from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

MOST_BODY_BYTES = 2**24

# Any port will do, since an SSH tunnel may forward another. Any other name is a DNS rebinding.
_LOOPBACK_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:[0-9]{1,5})?", re.IGNORECASE)
_HEADERS = {
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


def refusal(status: int, reason: str) -> Response:
    """Return an answer that says in one line why a request was not met."""
    return JSONResponse({"error": reason}, status)


class Guard:
    """A guard passes on only the requests that have the token, and come from our own page.

    Attributes:
        token: What every request must have as `?token=`. It lasts as long as the server.
    """

    def __init__(self, app: ASGIApp) -> None:
        self.token = secrets.token_urlsafe(24)
        self._app = app
        self._ticket: str | None = None

    def new_ticket(self) -> str:
        """Return a key that can be exchanged for the token once, as `?ticket=`.

        A browser is started with that, since other users can read its command line.
        """
        self._ticket = secrets.token_urlsafe(24)
        return self._ticket

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Answer one request, with headers that keep the answer from other pages."""

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        answer = self._own_answer(HTTPConnection(scope)) or self._app
        await answer(scope, receive, send_with_headers)

    def _own_answer(self, request: HTTPConnection) -> Response | None:
        """Return the answer to a request that is not to be passed on."""
        host, origin = request.headers.get("host", ""), request.headers.get("origin")
        if not _LOOPBACK_HOST.fullmatch(host):
            return refusal(403, "this server answers only as 127.0.0.1 or localhost")
        if origin is not None and origin.lower() != f"http://{host}".lower():
            return refusal(403, "this server answers only its own page")
        if self._ticket and _is_given(request, "ticket", self._ticket):
            self._ticket = None
            return RedirectResponse(f"/?token={self.token}", 303)
        if not _is_given(request, "token", self.token):
            return refusal(403, "open the whole address that `pipeline review` has printed last")
        length = request.headers.get("content-length", "0")
        if "transfer-encoding" in request.headers or int(length) > MOST_BODY_BYTES:
            return refusal(413, f"a request must state its length, of {MOST_BODY_BYTES:,} at most")
        return None


def _is_given(request: HTTPConnection, name: str, secret: str) -> bool:
    return secrets.compare_digest(request.query_params.get(name, "").encode(), secret.encode())
