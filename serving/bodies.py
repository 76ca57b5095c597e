"""Reading request bodies within limits, and writing JSON answers."""

import gzip
import io
import zlib
from typing import TypeVar

import msgspec
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from warmrank_core.errors import WarmrankError, in_plain_words
from warmrank_core.events.contract import without_non_finite

MAX_EVENTS_BYTES = 32 << 20
MAX_CALL_BYTES = 4 << 20
_Body = TypeVar("_Body")
_encode = msgspec.json.Encoder().encode


async def read_body(request: Request, limit: int) -> bytes:
    """The limit holds after decompression too."""
    if int(request.headers.get("content-length", 0)) > limit:
        raise _too_large(limit)
    chunks, size = [], 0
    try:
        async for chunk in request.stream():
            chunks.append(chunk)
            if (size := size + len(chunk)) > limit:
                raise _too_large(limit)
    except ClientDisconnect:
        raise WarmrankError("the body broke off") from None
    body, encoding = b"".join(chunks), request.headers.get("content-encoding", "identity").lower()
    if encoding == "gzip" or body.startswith(b"\x1f\x8b"):
        try:
            body = gzip.GzipFile(fileobj=io.BytesIO(body)).read(limit + 1)
        except (OSError, EOFError, zlib.error) as error:
            raise WarmrankError(f"the body is not whole gzip: {error}") from None
    elif encoding != "identity":
        raise HTTPException(415, "the only Content-Encoding that is read is gzip")
    if len(body) > limit:
        raise _too_large(limit)
    return body


def decode(body: bytes, decoder: msgspec.json.Decoder[_Body]) -> _Body:
    try:
        return decoder.decode(body or b"{}")
    except msgspec.ValidationError as error:
        raise WarmrankError(in_plain_words(error)) from None
    except (ValueError, RecursionError) as error:
        if strict := without_non_finite(body):
            return decode(strict, decoder)
        raise WarmrankError(f"the body is not JSON in UTF-8: {error}") from None


def json_response(value: object, status: int = 200) -> Response:
    return Response(_encode(value), status, media_type="application/json")


def _too_large(limit: int) -> HTTPException:
    return HTTPException(413, f"the body is larger than the limit of {limit >> 20} MiB")
