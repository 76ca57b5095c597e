"""The dashboard's files. They hold no data, so they need no token."""

from importlib.resources import files

from starlette.exceptions import HTTPException
from starlette.responses import Response

_MEDIA_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_HEADERS = {
    # Trusted types make the browser refuse any text that a script tries to use as markup.
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}
_FILES = {file.name: file.read_bytes() for file in (files("serving") / "dashboard").iterdir()}


def page(name: str) -> Response:
    media_type = _MEDIA_TYPES.get(name.rpartition(".")[2])
    if name not in _FILES or media_type is None:
        raise HTTPException(404)
    return Response(_FILES[name], headers=_HEADERS, media_type=media_type)
