"""What Warmrank needs from a log, a key-value store and a place for files.

Every adapter raises `UnavailableError`, naming the cause, when its service or disk fails.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Protocol

if TYPE_CHECKING:
    import pyarrow as pa

Buffer = bytes | memoryview


class FileInfo(NamedTuple):
    name: str
    modified_us: int


class Files(Protocol):
    """Immutable files under slash-separated names. Reading an absent one raises `FileNotFoundError`."""

    def create(self, name: str, *chunks: Buffer) -> bool:
        """Write a whole file durably, or nothing. False if the name is taken."""

    def read(self, name: str) -> bytes: ...

    def open(self, name: str) -> "pa.NativeFile":
        """For reading parts of a large file."""

    def local_path(self, name: str) -> Path:
        """A path on this machine, for memory-mapping."""

    def exists(self, name: str) -> bool: ...

    def list(self, folder: str) -> Sequence[FileInfo]:
        """Every file below a folder, with its full name, sorted by name."""

    def delete(self, name: str) -> None:
        """An absent file is no error."""


class Store(Protocol):
    """Profiles, leases and status: small values, all of which can be rebuilt."""

    def get(self, key: str) -> bytes | None: ...

    def put(self, values: Mapping[str, bytes]) -> None: ...

    def delete(self, keys: Sequence[str]) -> None: ...

    def announce(self, group: str, member: str, value: bytes, ttl_s: float) -> None:
        """Publish one member's state, which lapses unless it is announced again in time."""

    def members(self, group: str) -> dict[str, bytes]: ...

    def lease(self, name: str, holder: str, ttl_s: float) -> bool:
        """Take or renew a lease; a `ttl_s` of 0 gives it up. False while another holder has it."""


@dataclass
class Messages:
    """Consecutive messages of one topic, with the time at which the log took each."""

    topic: str
    values: list[bytes]
    arrived_us: list[int]


@dataclass
class Poll:
    messages: list[Messages] = field(default_factory=list)
    # All that reached the log before then has been returned here, or committed by another reader, if known.
    read_until_us: int | None = None
    # Messages waiting in this reader's partitions.
    lag: int = 0
    # A sentence for each stretch of messages that the log deleted before they were read.
    gaps: list[str] = field(default_factory=list)


class LogReader(Protocol):
    def poll(self, max_messages: int, timeout_s: float) -> Poll:
        """Gather messages until there are about `max_messages` or the time is up."""

    def commit(self) -> None:
        """What has been polled is safe elsewhere, and need never be delivered again."""

    def close(self) -> None: ...


class Log(Protocol):
    def append(self, values: Sequence[bytes]) -> None:
        """Returns once every value is durable."""

    def reader(self) -> LogReader:
        """Starts at the first message that has not been committed."""

    def close(self) -> None: ...
