"""The journal of decisions. What is live is read from its last entry, so a promotion is one atomic step."""

import os
import threading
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
        self._results: list[Result] = []
        self._read_to = 0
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
        self._catch_up()
        if number not in self._records:
            known = f"the last is {max(self._records)}" if self._records else "there is none yet"
            raise NotFoundError(f"there is no version {number}; {known}")
        entry, changes = self._records[number]
        record = self._journal.read(entry).record
        assert record is not None
        return replace(record, **changes)

    def versions(self, last: int | None = None) -> list[Version]:
        """Oldest first."""
        self._catch_up()
        return [self.version(number) for number in sorted(self._records)[-last if last else 0 :]]

    def results(self) -> list[Result]:
        """Of the experiments that have stopped, oldest first."""
        self._catch_up()
        return list(self._results)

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

    def _catch_up(self) -> None:
        with self._lock:
            for decision in self.decisions(self._read_to):
                self._read_to += 1
                if decision.record:
                    self._records[decision.record.version] = (self._read_to, {})
                if decision.result:
                    self._results.append(decision.result)
                if decision.kind == "overridden" and decision.version:
                    self._records[decision.version][1].update(status="promoted", rolled_back=False)
                for version in decision.withdrawn:
                    self._records[version][1].update(rolled_back=True)
