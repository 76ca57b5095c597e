"""The routes."""

import asyncio
import inspect
import tempfile
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

import msgspec
from starlette.applications import Starlette
from starlette.background import BackgroundTask
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import FileResponse, Response
from starlette.routing import Route

from serving import metarank
from serving.access import Access, Level
from serving.bodies import MAX_CALL_BYTES, MAX_EVENTS_BYTES, decode, json_response, read_body
from serving.intake import take_events
from serving.messages import RankRequest, Receipt
from serving.operations import OPERATIONS, Operations
from serving.replica import Replica
from warmrank_core.errors import HTTP_STATUSES, WarmrankError
from warmrank_core.examples.export import export_examples
from warmrank_core.examples.reader import open_tapes
from warmrank_core.settings import Settings

Handler = Callable[[Request], Awaitable[Response]]
_RANK_REQUEST = msgspec.json.Decoder(RankRequest)
_ARGUMENTS = msgspec.json.Decoder(dict[str, Any])


class Handlers:
    def __init__(self, replica: Replica) -> None:
        self._replica = replica

    async def rank(self, request: Request) -> Response:
        body = await read_body(request, MAX_CALL_BYTES)
        return json_response(self._replica.ranker.rank(decode(body, _RANK_REQUEST)))

    async def events(self, request: Request) -> Response:
        return json_response(await self._take_events(request))

    async def metarank_rank(self, request: Request) -> Response:
        body, started = await read_body(request, MAX_CALL_BYTES), time.perf_counter()
        ranking = self._replica.ranker.rank(metarank.rank_request(decode(body, metarank.RANKING)))
        return json_response(metarank.rank_answer(ranking, time.perf_counter() - started))

    async def metarank_feedback(self, request: Request) -> Response:
        started = time.perf_counter()
        return json_response(
            *metarank.feedback_answer(await self._take_events(request), time.perf_counter() - started)
        )

    async def examples(self, _: Request) -> Response:
        folder = tempfile.TemporaryDirectory()
        path = Path(folder.name, "examples.parquet")
        files = self._replica.operations.files
        count = await asyncio.to_thread(lambda: export_examples(open_tapes(files), path))
        return FileResponse(
            path, headers={"X-Examples": str(count)}, background=BackgroundTask(folder.cleanup)
        )

    async def healthy(self, _: Request) -> Response:
        """Ready as soon as it answers: it has loaded what there is, and ranks even while degraded."""
        live = self._replica.versions.live
        return json_response(
            {"version": live.version if live else None, "degraded": self._replica.report.errors != {}}
        )

    def operation(self, name: str) -> Handler:
        """Arguments come from the query string of a GET, or the JSON body of a POST."""
        arguments = arguments_of(name)

        async def handle(request: Request) -> Response:
            body = decode(await read_body(request, MAX_CALL_BYTES), _ARGUMENTS)
            try:
                given = msgspec.convert(
                    {**request.query_params, **body, **request.path_params}, arguments, strict=False
                )
            except msgspec.ValidationError as error:
                raise WarmrankError(str(error).replace("`$.", "`")) from None
            method = getattr(self._replica.operations, name)
            return await asyncio.to_thread(lambda: json_response(method(**msgspec.structs.asdict(given))))

        return handle

    async def _take_events(self, request: Request) -> Receipt:
        body, as_lines = (
            await read_body(request, MAX_EVENTS_BYTES),
            request.query_params.get("lines") == "true",
        )
        return await asyncio.to_thread(take_events, body, self._replica.log, as_lines)


def arguments_of(operation: str) -> type[msgspec.Struct]:
    parameters = list(inspect.signature(getattr(Operations, operation)).parameters.values())[1:]
    fields = [
        (p.name, p.annotation, msgspec.NODEFAULT if p.default is p.empty else p.default) for p in parameters
    ]
    return msgspec.defstruct(f"{operation}_arguments", fields, forbid_unknown_fields=True)


def create_app(settings: Settings) -> Starlette:
    access, replica = Access(settings.serving), Replica(settings)
    handlers = Handlers(replica)

    def route(method: str, path: str, level: Level, handler: Handler) -> Route:
        async def checked(request: Request) -> Response:
            access.check(request, level)
            return await handler(request)

        return Route(path, checked, methods=[method])

    routes = [
        route("POST", "/v1/rank", "client", handlers.rank),
        route("POST", "/v1/events", "client", handlers.events),
        *(
            route(it.method, f"/v1/{name}", it.level, handlers.operation(name))
            for name, it in OPERATIONS.items()
        ),
        route("GET", "/v1/versions/{version:int}", "client", handlers.operation("show")),
        route("GET", "/v1/examples", "admin", handlers.examples),
        route("POST", "/rank/{model}", "client", handlers.metarank_rank),
        route("POST", "/feedback", "client", handlers.metarank_feedback),
        route("GET", "/healthz", "open", handlers.healthy),
        route("GET", "/readyz", "open", handlers.healthy),
    ]
    errors = {WarmrankError: _refusal, HTTPException: _refusal}
    return Starlette(routes=routes, lifespan=lambda _: replica.running(), exception_handlers=errors)


def _refusal(_: Request, error: Exception) -> Response:
    if not isinstance(error, HTTPException):
        status = next((status for kind, status in HTTP_STATUSES.items() if isinstance(error, kind)), 400)
        return json_response({"error": str(error)}, status)
    response = json_response({"error": error.detail}, error.status_code)
    response.headers.update(error.headers or {})
    return response
