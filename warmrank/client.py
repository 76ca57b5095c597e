"""Calling the server; or, where none is running, doing the same on the data folder."""

import http.client
import shutil
import time
from pathlib import Path
from types import UnionType
from typing import TYPE_CHECKING, Any, TypeVar, overload
from urllib.parse import urlencode, urlsplit

import msgspec

from serving.address import DEFAULT_HOME, server_url
from serving.address import NoServerError as NoServerError
from warmrank_core.errors import HTTP_STATUSES, UnavailableError, WarmrankError
from warmrank_core.settings import Settings

if TYPE_CHECKING:
    from serving.operations import Operations

_Answer = TypeVar("_Answer")
# An export or a trial load can take minutes; a server that takes this long over anything else is stuck.
_TIMEOUT_S, _ADMIN_TIMEOUT_S = 60, 600


class Client:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    @overload
    def call(self, operation: str, answer: type[_Answer], **arguments: Any) -> _Answer: ...

    @overload
    def call(self, operation: str, answer: UnionType, **arguments: Any) -> Any: ...

    def call(self, operation: str, answer: Any, **arguments: Any) -> Any:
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
            return getattr(self.without_server(error), operation)(**arguments)
        return read_answer(response, answer)

    def download(self, path: str, to: Path) -> http.client.HTTPMessage:
        with self.request("GET", path, admin=True) as response:
            try:
                with to.open("wb") as file:
                    shutil.copyfileobj(response, file)
                if response.length:
                    raise ConnectionError("the answer broke off")
            except (OSError, http.client.HTTPException) as error:
                raise UnavailableError(f"{to} is incomplete: {error}") from None
            return response.headers

    def without_server(self, error: WarmrankError) -> "Operations":
        """A data folder that merely happens to lie here does not stand in for a server that was named."""
        from serving.operations import Operations

        home = self.settings.home
        if not ("://" in home or Path(home).expanduser().is_dir()) or (
            self.settings.url and home == DEFAULT_HOME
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
            connection = kind(where, timeout=_ADMIN_TIMEOUT_S if admin else _TIMEOUT_S)
            connection.connect()
        except (OSError, http.client.InvalidURL) as error:
            cause = getattr(error, "strerror", None) or error
            raise NoServerError(f"no server answers at {where} ({cause})") from None
        try:
            connection.request(method, url.path + path, body, headers)
            response = connection.getresponse()
        except ValueError:
            connection.close()
            # The library's own message would quote the token.
            raise WarmrankError("the token or WARMRANK_URL holds a character that HTTP forbids") from None
        except (OSError, http.client.HTTPException) as error:
            connection.close()
            raise UnavailableError(f"the call to {where} broke off: {error}") from None
        if response.status != http.HTTPStatus.OK:
            with response:
                raise _refusal(response, where)
        return response


def read_answer(response: http.client.HTTPResponse, answer: type[_Answer]) -> _Answer:
    try:
        with response:
            return msgspec.json.decode(response.read(), type=answer)
    except (OSError, http.client.HTTPException) as error:
        raise UnavailableError(f"the server's answer broke off: {error}") from None
    except ValueError as error:
        raise WarmrankError(
            f"the server is not this version of Warmrank; check WARMRANK_URL ({error})"
        ) from None


def _refusal(response: http.client.HTTPResponse, where: str) -> WarmrankError:
    kind = next((kind for kind, status in HTTP_STATUSES.items() if status == response.status), WarmrankError)
    try:
        return kind(msgspec.json.decode(response.read(), type=dict[str, str])["error"])
    except (ValueError, KeyError):
        return kind(f"{where} answered {response.status} {response.reason}")
