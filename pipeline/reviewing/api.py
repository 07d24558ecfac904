"""The routes that the page calls. docs/review.md describes them."""

from collections.abc import Awaitable, Callable

import anyio
from pydantic import BaseModel, Field, ValidationError
from pydantic_core import to_json
from starlette.applications import Starlette
from starlette.datastructures import QueryParams
from starlette.middleware import Middleware
from starlette.middleware.gzip import GZipMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Mount, Route

from pipeline.core.errors import InputError, first_fault, with_remedy
from pipeline.outputs.report.page import served_page
from pipeline.reviewing.candidates import QueueKind
from pipeline.reviewing.guard import refusal
from pipeline.reviewing.media import media_routes
from pipeline.reviewing.session import ReviewSession
from pipeline.storage.edits import Edit

_THREADS = 8  # These are not the videos' threads, so a decision never waits for a conversion.


class _Query(BaseModel):
    """The parameters of a request's address, of which each route takes a few."""

    since: int = Field(0, ge=0)
    video: str = ""
    kind: QueueKind = "learn"
    label: str | None = None


class _Step(BaseModel):
    """An undo or a redo. With its id, one that is sent twice is taken once."""

    id: str = Field(min_length=1, max_length=200)


# Takes a request's parameters and body, and returns a response, or what to answer as JSON.
_Handler = Callable[[_Query, bytes], object]


def make_app(session: ReviewSession) -> Starlette:
    """Return the application that serves a review. It has yet to be put behind a guard."""
    limiter = anyio.CapacityLimiter(_THREADS)

    def route(method: str, path: str, handler: _Handler) -> Route:
        return Route(path, _endpoint(handler, limiter), methods=[method])

    def step_id(body: bytes) -> str:
        return _Step.model_validate_json(body).id

    def labels_file(_query: _Query, _body: bytes) -> Response:
        headers = {"Content-Disposition": 'attachment; filename="all-labels.csv"'}
        return Response(session.labels_csv(), media_type="text/csv", headers=headers)

    api = [
        route("GET", "/report", lambda *_: session.report()),
        route("GET", "/video", lambda query, _: session.video(query.video)),
        route("GET", "/changes", lambda query, _: session.changes(query.since)),
        route("GET", "/queue", lambda query, _: session.queue(query.kind, query.label or None)),
        route("GET", "/history", lambda *_: session.history()),
        route("GET", "/rounds", lambda *_: session.rounds()),
        route("GET", "/labels.csv", labels_file),
        route("POST", "/edit", lambda query, body: session.edit(Edit.parse(body), query.since)),
        route("POST", "/undo", lambda query, body: session.undo(step_id(body), query.since)),
        route("POST", "/redo", lambda query, body: session.redo(step_id(body), query.since)),
        route("POST", "/retrain", lambda query, _: session.retrain(query.since)),
        route("POST", "/cancel", lambda query, _: session.cancel(query.since)),
    ]
    media = media_routes(session.file_of, session.workspace, session.source_fps)
    page = served_page()
    compressed = [Middleware(GZipMiddleware, minimum_size=2**14, compresslevel=1)]  # for tunnels
    return Starlette(
        routes=[
            route("GET", "/", lambda *_: HTMLResponse(page)),
            Mount("/api", routes=api, middleware=compressed),
            Mount("/media", routes=media),
        ]
    )


def _endpoint(
    handler: _Handler, limiter: anyio.CapacityLimiter
) -> Callable[[Request], Awaitable[Response]]:
    """Run a handler in a thread, and put what goes wrong into one line."""

    def answer(parameters: QueryParams, body: bytes) -> Response:
        try:
            result = handler(_Query.model_validate(dict(parameters)), body)
        except ValidationError as error:
            return refusal(400, f"this request is not understood ({first_fault(error)})")
        except InputError as error:
            return refusal(400, str(error))
        except OSError as error:  # The page keeps its edit, and tries again.
            return refusal(507, with_remedy(error))
        if isinstance(result, Response):
            return result
        return Response(to_json(result, inf_nan_mode="null"), media_type="application/json")

    async def endpoint(request: Request) -> Response:
        try:
            body = await request.body()
        except ClientDisconnect:
            return refusal(400, "the request was cut short")
        return await anyio.to_thread.run_sync(answer, request.query_params, body, limiter=limiter)

    return endpoint
