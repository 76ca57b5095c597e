"""A route as data, so that the router and the OpenAPI document are made from one list."""

from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from msgspec import Struct
from starlette.requests import Request
from starlette.responses import Response

from serving.access import Level

Handler = Callable[[Request], Awaitable[Response]]


class Endpoint(NamedTuple):
    method: str
    path: str
    level: Level
    handler: Handler
    summary: str
    # The type of the JSON answer; or, as text, the media type of an answer that is not JSON.
    answer: Any
    body: Any = None
    query: type[Struct] | None = None
