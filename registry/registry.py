"""The journal of decisions. What is live is read from its last entry, so a promotion is one atomic step."""

import math
import os
import threading
from bisect import bisect_left
from collections.abc import Callable

from msgspec.structs import replace

from registry.records import Decision, Result, State, Version
from warmrank_core.clock import now_us
from warmrank_core.errors import NotFoundError
from warmrank_core.storage.journal import Journal
from warmrank_core.storage.seams import Files

VERSIONS = "versions"


class Registry:
    def __init__(self, files: Files) -> None:
        self.files = files
        self._journal = Journal(files, "decisions", Decision)
        self._records: dict[int, tuple[int, dict[str, object]]] = {}
        self._results: dict[int, Result] = {}
        # The journal has been read from this version's entry on, as far as this entry.
        self._read_from, self._read_to = math.inf, 0
        self._lock = threading.Lock()

    def last(self) -> tuple[int, Decision | None]:
        return self._journal.head()

    def state(self) -> State:
        decision = self.last()[1]
        return decision.state if decision else State()

    def decisions(self, after: int = 0) -> list[Decision]:
        return [self._journal.read(number) for number in range(after + 1, self.last()[0] + 1)]

    def decide(self, make: Callable[[State], Decision | None]) -> Decision | None:
        """Commit what `make` decides on the latest state, asking again if another decision got in first."""
        while True:
            number, last = self.last()
            before = last.state if last else State()
            decision = make(before)
            if decision is None:
                return None
            if self._journal.append(number + 1, decision):
                for version in before.folders.keys() - decision.state.folders.keys():
                    self.delete_folder(before.folders[version])
                return decision

    def version(self, number: int) -> Version:
        """A version's record, with what later decisions made of it."""
        with self._lock:
            self._catch_up(number)
            if number not in self._records:
                known = f"the last is {last}" if (last := self.state().last_version) else "there is none yet"
                raise NotFoundError(f"there is no version {number}; {known}")
            entry, changes = self._records[number][0], dict(self._records[number][1])
        record = self._journal.read(entry).record
        assert record is not None
        return replace(record, **changes)

    def versions(self, last: int | None = None) -> list[Version]:
        """Oldest first."""
        newest = self.state().last_version
        return [self.version(number) for number in range(1, newest + 1)[-last if last else 0 :]]

    def results(self) -> list[Result]:
        """Of the experiments that have stopped, oldest first."""
        with self._lock:
            self._catch_up(0)
            return [self._results[entry] for entry in sorted(self._results)]

    def new_folder(self) -> str:
        return f"{VERSIONS}/{now_us():017d}-{os.urandom(4).hex()}"

    def delete_folder(self, folder: str) -> None:
        for file in self.files.list(folder):
            self.files.delete(file.name)

    def sweep(self, older_than_us: int) -> None:
        """Remove what killed runs left behind."""
        listed = self.files.list(VERSIONS)
        kept = set(self.state().folders.values())
        for file in listed:
            if file.modified_us < older_than_us and "/".join(file.name.split("/")[:2]) not in kept:
                self.files.delete(file.name)

    def _catch_up(self, from_version: int) -> None:
        """Each run is a new process and asks for recent versions only, so it never reads the whole past."""
        last = self.last()[0]
        if from_version < self._read_from:
            self._read_to = bisect_left(
                range(1, last + 1),
                from_version,
                key=lambda entry: self._journal.read(entry).state.last_version,
            )
            self._read_from = from_version
        while self._read_to < last:
            decision = self._journal.read(self._read_to + 1)
            self._read_to += 1
            if decision.record:
                self._records[decision.record.version] = (self._read_to, {})
            if decision.result:
                self._results[self._read_to] = decision.result
            if decision.kind == "overridden" and decision.version in self._records:
                self._records[decision.version][1].update(status="promoted", rolled_back=False)
            for version in self._records.keys() & decision.withdrawn:
                self._records[version][1].update(rolled_back=True)
