"""Files on S3, or on a compatible server that honours `If-None-Match`. Nothing is ever renamed.

Keys, region and endpoint come from where boto3 looks for them, such as `AWS_ENDPOINT_URL`.
"""

import hashlib
import io
import os
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from warmrank_core.clock import SECOND_US, now_us, to_us
from warmrank_core.errors import UnavailableError, WarmrankError
from warmrank_core.storage.folder_files import FolderFiles
from warmrank_core.storage.seams import Buffer, FileInfo

if TYPE_CHECKING:
    import pyarrow as pa

_CONFIG = Config(connect_timeout=3, read_timeout=30, retries={"mode": "standard", "total_max_attempts": 3})
# The calls by which roles watch for news give up soon on a link that has gone silent.
_WATCHING_CONFIG = _CONFIG.merge(Config(read_timeout=3))
_CHUNK_BYTES = 1 << 20
_SPOOL_BYTES = 64 << 20
_CONFLICT_ATTEMPTS = 5
_PROBE = ".conditional-writes"
_CACHE_BYTES = 4 << 30
# Whoever asked for a path has this long to open it. An open file outlives its deletion.
_CACHE_GRACE_US = 60 * SECOND_US


class S3Files:
    def __init__(self, url: str, cache_bytes: int = _CACHE_BYTES) -> None:
        self._bucket, _, folder = url.removeprefix("s3://").rstrip("/").partition("/")
        self._prefix = f"{folder}/" if folder else ""
        try:
            session = boto3.session.Session()
            self._client = session.client("s3", config=_CONFIG)
            self._watching = session.client("s3", config=_WATCHING_CONFIG)
        except (BotoCoreError, ValueError) as error:
            raise WarmrankError(f"the AWS settings for {url} are wrong: {error}") from None
        self._server_checked = False
        self._cache = FolderFiles(
            Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "warmrank"
        )
        self._cache_bytes = cache_bytes

    def create(self, name: str, *chunks: Buffer) -> bool:
        with self._trying_to("write", name), tempfile.SpooledTemporaryFile(_SPOOL_BYTES) as body:
            self._check_server()
            for chunk in chunks:
                body.write(chunk)
            return self._put_if_absent(name, body)

    def read(self, name: str) -> bytes:
        return self._get(name)

    def open(self, name: str) -> "pa.NativeFile":
        import pyarrow as pa

        size = self._head(name)["ContentLength"]
        return pa.PythonFile(_Ranges(size, lambda span: self._get(name, Range=span)), mode="r")

    def local_path(self, name: str) -> Path:
        # With the ETag in it, a name that was deleted and used again cannot give the old bytes.
        etag = self._head(name)["ETag"]
        digest = hashlib.sha256(f"{self._bucket}/{self._prefix}{name} {etag}".encode()).hexdigest()
        cached = f"s3/{digest}{Path(name).suffix}"
        with self._trying_to("download", name):
            with suppress(FileNotFoundError):
                os.utime(path := self._cache.local_path(cached))
                return path
            with closing(self._client.get_object(**self._at(name), IfMatch=etag)["Body"]) as body:
                self._cache.create_from(cached, body.iter_chunks(_CHUNK_BYTES))
            self._trim_cache()
            return self._cache.local_path(cached)

    def exists(self, name: str) -> bool:
        with suppress(FileNotFoundError):
            return bool(self._head(name))
        return False

    def list(self, folder: str) -> Sequence[FileInfo]:
        prefix = self._prefix + (f"{folder.rstrip('/')}/" if folder else "")
        with self._trying_to("list", folder):
            paginator = self._watching.get_paginator("list_objects_v2")
            pages = paginator.paginate(Bucket=self._bucket, Prefix=prefix)
            return sorted(
                FileInfo(entry["Key"].removeprefix(self._prefix), to_us(entry["LastModified"].timestamp()))
                for page in pages
                for entry in page.get("Contents", ())
                if not entry["Key"].endswith(("/", _PROBE))
            )

    def delete(self, name: str) -> None:
        with suppress(FileNotFoundError), self._trying_to("delete", name):
            self._client.delete_object(**self._at(name))

    def _put_if_absent(self, name: str, body: IO[bytes]) -> bool:
        writer = {"writer": uuid.uuid4().hex}
        for attempt in range(_CONFLICT_ATTEMPTS):
            body.seek(0)
            try:
                self._client.put_object(**self._at(name), Body=body, IfNoneMatch="*", Metadata=writer)
            except ClientError as error:
                if _code(error) == "PreconditionFailed":
                    # A retry after a lost answer runs into its own first attempt.
                    with suppress(FileNotFoundError):
                        return writer["writer"] in self._head(name)["Metadata"].values()
                    return False
                if _code(error) != "ConditionalRequestConflict":
                    raise
                time.sleep(0.1 * 2**attempt)
            else:
                return True
        raise OSError("other writes to it keep conflicting")

    def _check_server(self) -> None:
        """A server that ignores the condition would let two writers both believe that they had committed."""
        if not self._server_checked and all(self._put_if_absent(_PROBE, io.BytesIO()) for _ in range(2)):
            raise WarmrankError(
                f"the server of s3://{self._bucket} ignores If-None-Match, which Warmrank needs"
            )
        self._server_checked = True

    def _trim_cache(self) -> None:
        """Keep the most recently used files that fit."""
        total = 0
        for file in sorted(self._cache.list("s3"), key=lambda file: -file.modified_us):
            with suppress(FileNotFoundError):
                stat = self._cache.local_path(file.name).stat()
                total += stat.st_size
                if total > self._cache_bytes and stat.st_mtime_ns // 1000 < now_us() - _CACHE_GRACE_US:
                    self._cache.delete(file.name)

    def _get(self, name: str, **options: str) -> bytes:
        with self._trying_to("read", name):
            return bytes(self._client.get_object(**self._at(name), **options)["Body"].read())

    def _head(self, name: str) -> Any:
        with self._trying_to("read", name):
            return self._watching.head_object(**self._at(name))

    def _at(self, name: str) -> dict[str, str]:
        return {"Bucket": self._bucket, "Key": self._prefix + name}

    @contextmanager
    def _trying_to(self, verb: str, name: str) -> Iterator[None]:
        url = f"s3://{self._bucket}/{self._prefix}{name}"
        try:
            yield
        except FileNotFoundError:
            raise
        except (BotoCoreError, ClientError, OSError) as error:
            if isinstance(error, ClientError) and _code(error) in ("NoSuchKey", "404"):
                raise FileNotFoundError(url) from None
            raise UnavailableError(f"cannot {verb} {url}: {error}") from error


class _Ranges(io.RawIOBase):
    """A file of which only the parts that are read get fetched."""

    def __init__(self, size: int, fetch: Callable[[str], bytes]) -> None:
        self._size = size
        self._fetch = fetch
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        end = self._size if size < 0 else min(self._size, self._position + size)
        data = self._fetch(f"bytes={self._position}-{end - 1}") if self._position < end else b""
        self._position += len(data)
        return data


def _code(error: Any) -> str:
    return str(error.response.get("Error", {}).get("Code"))
