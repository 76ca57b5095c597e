"""Calling the server; or, where none is running, doing the same on the data folder."""

import http.client
import shutil
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar
from urllib.parse import urlencode, urlsplit

import msgspec

from serving.address import server_url
from warmrank_core.errors import HTTP_STATUSES, UnavailableError, WarmrankError
from warmrank_core.settings import Settings

if TYPE_CHECKING:
    from serving.operations import Operations

_Answer = TypeVar("_Answer")
_TIMEOUT_S = 600
_DEFAULT_HOME = Settings().home


class NoServerError(UnavailableError):
    pass


class Client:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    def call(self, operation: str, answer: type[_Answer] | Any, **arguments: Any) -> _Answer:
        from serving.operations import OPERATIONS

        arguments = {name: value for name, value in arguments.items() if value is not None}
        try:
            if OPERATIONS[operation].method == "GET":
                response = self.request("GET", f"/v1/{operation}?{urlencode(arguments)}")
            else:
                response = self.request(
                    "POST", f"/v1/{operation}", msgspec.json.encode(arguments), admin=True
                )
        except NoServerError as error:
            result: _Answer = getattr(self.without_server(error), operation)(**arguments)
            return result
        with response:
            return msgspec.json.decode(response.read(), type=answer)

    def download(self, path: str, to: Path) -> http.client.HTTPMessage:
        with self.request("GET", path, admin=True) as response, to.open("wb") as file:
            shutil.copyfileobj(response, file)
            return response.headers

    def without_server(self, error: NoServerError) -> "Operations":
        """A data folder that merely happens to lie here does not stand in for a server that was named."""
        from serving.operations import Operations

        home = self.settings.home
        if not ("://" in home or Path(home).expanduser().is_dir()) or (
            self.settings.url and home == _DEFAULT_HOME
        ):
            raise error
        return Operations(self.settings)

    def wait_for_server(self, seconds: float) -> None:
        """It may have been started a moment ago."""
        deadline = time.monotonic() + seconds
        while True:
            try:
                return self.request("GET", "/readyz").close()
            except UnavailableError:
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.2)

    def request(
        self, method: str, path: str, body: bytes | None = None, admin: bool = False
    ) -> http.client.HTTPResponse:
        serving, url = self.settings.serving, urlsplit(server_url(self.settings))
        token = (serving.admin_token or serving.token) if admin else (serving.token or serving.admin_token)
        headers = {"Content-Type": "application/json", "Connection": "close"}
        if token:
            headers["Authorization"] = f"Bearer {token}"
        where = url.netloc.rpartition("@")[2]
        try:
            kind = http.client.HTTPSConnection if url.scheme == "https" else http.client.HTTPConnection
            connection = kind(where, timeout=_TIMEOUT_S)
            connection.connect()
        except (OSError, http.client.InvalidURL) as error:
            hint = "start one with `warmrank up`, or set WARMRANK_URL"
            raise NoServerError(
                f"no server answers at {where} ({getattr(error, 'strerror', None) or error}); {hint}"
            ) from None
        try:
            connection.request(method, url.path + path, body, headers)
            response = connection.getresponse()
        except (OSError, http.client.HTTPException) as error:
            connection.close()
            raise UnavailableError(f"the call to {where} broke off: {error}") from None
        if response.status != http.HTTPStatus.OK:
            with response:
                raise _refusal(response, where)
        return response


def _refusal(response: http.client.HTTPResponse, where: str) -> WarmrankError:
    kind = next((kind for kind, status in HTTP_STATUSES.items() if status == response.status), WarmrankError)
    try:
        return kind(msgspec.json.decode(response.read(), type=dict[str, str])["error"])
    except (ValueError, KeyError):
        return kind(f"{where} answered {response.status} {response.reason}")
