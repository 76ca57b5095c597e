"""How a role says that it is alive and what it is doing, and holds its lease."""

import os
import socket
import threading
from contextlib import suppress
from typing import Literal, Self

import msgspec

from warmrank_core.errors import UnavailableError
from warmrank_core.storage.seams import Store

RoleName = Literal["ingest", "trainer", "serving"]
_GROUP = "roles"
_EVERY_S, _LAPSES_S = 0.5, 8.0


class RoleReport(msgspec.Struct, omit_defaults=True):
    role: RoleName
    host: str = msgspec.field(default_factory=socket.gethostname)
    pid: int = msgspec.field(default_factory=os.getpid)
    # What is failing just now, by the part that fails.
    errors: dict[str, str] = {}
    # Ingest
    read_until_us: int | None = None
    lag: int | None = None
    window_s: float | None = None
    settle_s: float | None = None
    # Trainer
    activity: str | None = None
    # Serving
    loaded_versions: list[int] = []
    unsent_features: list[str] = []


def reports(store: Store) -> list[RoleReport]:
    found = [msgspec.json.decode(value, type=RoleReport) for value in store.members(_GROUP).values()]
    return sorted(found, key=lambda report: (report.role, report.host, report.pid))


class Heartbeat:
    """Commits are safe without a lease, which only saves work. So it stays put while the store is down."""

    def __init__(self, store: Store, role: RoleName, lease: str | None = None) -> None:
        self.report = RoleReport(role)
        self.holds_lease = False
        self._store, self._lease = store, lease
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._beat_on, name="heartbeat", daemon=True)

    def __enter__(self) -> Self:
        self._succeed_the_dead()
        self._beat(_LAPSES_S)
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        self._thread.join()
        self._beat(0)

    def _beat_on(self) -> None:
        while not self._stopping.wait(_EVERY_S):
            self._beat(_LAPSES_S)

    def _beat(self, lapses_s: float) -> None:
        with suppress(UnavailableError):
            self.holds_lease = self._announce(self.report, lapses_s)

    def _announce(self, report: RoleReport, lapses_s: float) -> bool:
        name = f"{report.role}@{report.host}:{report.pid}"
        self._store.announce(_GROUP, name, msgspec.json.encode(report), lapses_s)
        return self._lease is not None and self._store.lease(self._lease, name, lapses_s)

    def _succeed_the_dead(self) -> None:
        """A restarted role need not wait for the lease of one that was killed on this host to lapse."""
        with suppress(UnavailableError):
            for report in reports(self._store):
                if (report.role, report.host) == (self.report.role, self.report.host) and _is_gone(
                    report.pid
                ):
                    self._announce(report, 0)


def _is_gone(pid: int) -> bool:
    try:
        os.getpgid(pid)
    except ProcessLookupError:
        return True
    return False
