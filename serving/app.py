"""The routes."""

import asyncio
import inspect
import tempfile
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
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
from serving.catalogue_follower import Copy
from serving.endpoint import Endpoint, Handler
from serving.intake import take_events
from serving.messages import Ranking, RankRequest, Receipt
from serving.metrics import metrics_response, server_metrics
from serving.openapi import openapi
from serving.operations import OPERATIONS, Operations
from serving.pages import page
from serving.replica import Replica
from serving.traffic import Latency, Traffic
from warmrank_core.errors import HTTP_STATUSES, WarmrankError, in_plain_words
from warmrank_core.events.contract import Event
from warmrank_core.examples.export import export_examples
from warmrank_core.examples.reader import open_tapes
from warmrank_core.settings import Settings

_RANK_REQUEST = msgspec.json.Decoder(RankRequest)
_ARGUMENTS = msgspec.json.Decoder(dict[str, Any])


class Health(msgspec.Struct):
    version: int | None
    degraded: bool


class Handlers:
    """Their docstrings describe the routes in the OpenAPI document."""

    def __init__(self, replica: Replica, traffic: Traffic) -> None:
        self._replica, self._traffic = replica, traffic

    async def rank(self, request: Request) -> Response:
        """Rank items for a user, best first, and log the query. Without `items`, retrieval supplies them."""
        body, started = await read_body(request, MAX_CALL_BYTES), time.perf_counter()
        call = decode(body, _RANK_REQUEST)
        await self._replica.ranker.prepare(call)
        response = json_response(self._replica.ranker.rank(call))
        self._traffic.note_rank(started)
        return response

    async def events(self, request: Request) -> Response:
        """Take one event, an array or JSON Lines. Answers once the accepted ones are durable."""
        return json_response(await self._take_events(request))

    async def metarank_rank(self, request: Request) -> Response:
        """Rank, in Metarank's format. The model's name is ignored."""
        body, started = await read_body(request, MAX_CALL_BYTES), time.perf_counter()
        ranking = self._replica.ranker.rank(metarank.rank_request(decode(body, metarank.RANKING)))
        self._traffic.note_rank(started)
        return json_response(metarank.rank_answer(ranking, time.perf_counter() - started))

    async def metarank_feedback(self, request: Request) -> Response:
        """Take events, and answer in Metarank's format."""
        started = time.perf_counter()
        return json_response(
            *metarank.feedback_answer(await self._take_events(request), time.perf_counter() - started)
        )

    async def examples(self, _: Request) -> Response:
        """The labelled examples, as a Parquet file."""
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
        return json_response(Health(live.version if live else None, self._replica.report.errors != {}))

    async def latency(self, _: Request) -> Response:
        """How long recent rank calls took, over all servers."""
        return json_response(await self._traffic.latency())

    async def metrics(self, _: Request) -> Response:
        """Prometheus metrics of this server's workers, and of the whole system."""
        tallies = [it for it in await self._traffic.tallies() if it.server == self._traffic.server]
        metrics = server_metrics(tallies, self._replica.operations.status)
        return await asyncio.to_thread(metrics_response, metrics)

    async def dashboard(self, _: Request) -> Response:
        """The dashboard."""
        return page("index.html")

    async def docs(self, _: Request) -> Response:
        """This reference, as a page."""
        return page("docs.html")

    async def static(self, request: Request) -> Response:
        """A script, style sheet or image of those pages."""
        return page(request.path_params["name"])

    async def openapi(self, _: Request) -> Response:
        """This reference, as OpenAPI."""
        return await asyncio.to_thread(lambda: json_response(openapi(endpoints(self))))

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
                raise WarmrankError(in_plain_words(error)) from None
            method = getattr(self._replica.operations, name)
            return await asyncio.to_thread(lambda: json_response(method(**msgspec.structs.asdict(given))))

        return handle

    async def _take_events(self, request: Request) -> Receipt:
        body, as_lines = (
            await read_body(request, MAX_EVENTS_BYTES),
            request.query_params.get("lines") == "true",
        )
        receipt = await asyncio.to_thread(take_events, body, self._replica.log, as_lines)
        self._traffic.note_events(receipt)
        return receipt


def arguments_of(operation: str) -> type[msgspec.Struct]:
    parameters = list(inspect.signature(getattr(Operations, operation)).parameters.values())[1:]
    fields = [
        (p.name, p.annotation, msgspec.NODEFAULT if p.default is p.empty else p.default) for p in parameters
    ]
    return msgspec.defstruct(f"{operation}_arguments", fields, forbid_unknown_fields=True)


def endpoints(handlers: Handlers) -> list[Endpoint]:
    def own(
        method: str, path: str, level: Level, handler: Handler, answer: Any, body: Any = None
    ) -> Endpoint:
        return Endpoint(method, path, level, handler, handler.__doc__ or "", answer, body)

    def operation(name: str) -> Endpoint:
        (method, level), function = OPERATIONS[name], getattr(Operations, name)
        answer, arguments = inspect.signature(function).return_annotation, arguments_of(name)
        found = Endpoint(method, f"/v1/{name}", level, handlers.operation(name), function.__doc__, answer)
        return found._replace(query=arguments) if method == "GET" else found._replace(body=arguments)

    return [
        own("POST", "/v1/rank", "client", handlers.rank, Ranking, RankRequest),
        own("POST", "/v1/events", "client", handlers.events, Receipt, Event | list[Event]),
        *map(operation, OPERATIONS),
        operation("show")._replace(path="/v1/versions/{version:int}", query=None),
        own("GET", "/v1/examples", "admin", handlers.examples, "application/vnd.apache.parquet"),
        own("GET", "/v1/latency", "client", handlers.latency, Latency),
        own("POST", "/rank/{model}", "client", handlers.metarank_rank, dict[str, Any], metarank.RANKING.type),
        own("POST", "/feedback", "client", handlers.metarank_feedback, dict[str, Any], Event | list[Event]),
        own("GET", "/healthz", "open", handlers.healthy, Health),
        own("GET", "/readyz", "open", handlers.healthy, Health),
        own("GET", "/metrics", "client", handlers.metrics, "text/plain"),
        own("GET", "/", "open", handlers.dashboard, "text/html"),
        own("GET", "/docs", "open", handlers.docs, "text/html"),
        own("GET", "/static/{name}", "open", handlers.static, "*/*"),
        own("GET", "/openapi.json", "open", handlers.openapi, dict[str, Any]),
    ]


def create_app(settings: Settings, inherited: Copy | None = None) -> Starlette:
    access, replica = Access(settings.serving), Replica(settings, inherited)
    traffic = Traffic(replica)

    def route(endpoint: Endpoint) -> Route:
        async def checked(request: Request) -> Response:
            try:
                access.check(request, endpoint.level)
                response = await endpoint.handler(request)
            except (WarmrankError, HTTPException) as error:
                response = _refusal(error)
            except Exception:
                traffic.note_call(name, 500)
                raise
            traffic.note_call(name, response.status_code)
            return response

        made = Route(endpoint.path, checked, methods=[endpoint.method])
        name = made.path_format
        return made

    async def no_such_route(_: Request, error: Exception) -> Response:
        response = _refusal(error)
        traffic.note_call("other", response.status_code)
        return response

    @asynccontextmanager
    async def running(_: Starlette) -> AsyncIterator[None]:
        async with replica.running(), traffic.shared():
            yield

    routes = list(map(route, endpoints(Handlers(replica, traffic))))
    return Starlette(routes=routes, lifespan=running, exception_handlers={HTTPException: no_such_route})


def _refusal(error: Exception) -> Response:
    if not isinstance(error, HTTPException):
        status = next((status for kind, status in HTTP_STATUSES.items() if isinstance(error, kind)), 400)
        return json_response({"error": str(error)}, status)
    response = json_response({"error": error.detail}, error.status_code)
    response.headers.update(error.headers or {})
    return response
