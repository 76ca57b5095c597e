"""Who may call what."""

import hmac
import ipaddress
from typing import Literal
from urllib.parse import urlsplit

from starlette.exceptions import HTTPException
from starlette.requests import Request

from warmrank_core.errors import WarmrankError
from warmrank_core.settings import ServingSettings

Level = Literal["open", "client", "admin"]


class Access:
    def __init__(self, settings: ServingSettings) -> None:
        if not (settings.token or settings.allow_no_token or _is_loopback(settings.host)):
            raise WarmrankError(
                f"serving.host is {settings.host}, which other machines can reach: set serving.token, and "
                "serving.admin_token for promote and rollback "
                "(or serving.allow_no_token, on a private network)"
            )
        if settings.token and settings.token == settings.admin_token:
            raise WarmrankError("serving.admin_token must differ from serving.token")
        for name, token in (("token", settings.token), ("admin_token", settings.admin_token)):
            if token and not all("!" <= character <= "~" for character in token):
                raise WarmrankError(f"serving.{name} must be printable ASCII, without spaces or line ends")
        self._token, self._admin_token = settings.token, settings.admin_token

    def check(self, request: Request, level: Level) -> None:
        headers = request.headers
        origin, host = headers.get("origin"), headers.get("host", "")
        if origin is not None and origin.partition("://")[2] != host:
            raise HTTPException(403, "requests from other web pages are refused")
        # A page can point its own domain at this machine, and so pass for the same origin.
        in_browser = origin is not None or headers.get("user-agent", "").startswith("Mozilla")
        if in_browser and not self._token and not _is_local_name(host):
            raise HTTPException(403, "without serving.token, a browser must use localhost or an IP address")
        if level == "open" or not (self._token or (level == "admin" and self._admin_token)):
            return
        given = headers.get("authorization", "").rpartition(" ")[2]
        if _matches(given, self._admin_token) or (level == "client" and _matches(given, self._token)):
            return
        if level == "admin" and _matches(given, self._token):
            raise HTTPException(403, "this call needs serving.admin_token")
        name = "serving.admin_token" if level == "admin" else "serving.token"
        raise HTTPException(
            401, f"send {name} as `Authorization: Bearer ...`", {"WWW-Authenticate": "Bearer"}
        )


def _matches(given: str, token: str | None) -> bool:
    return token is not None and hmac.compare_digest(given.encode("latin-1"), token.encode())


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _is_local_name(host: str) -> bool:
    """True for a name that nobody on the internet can own."""
    try:
        name = urlsplit(f"//{host}").hostname or ""
        return "." not in name or name.endswith(".localhost") or bool(ipaddress.ip_address(name))
    except ValueError:
        return False
