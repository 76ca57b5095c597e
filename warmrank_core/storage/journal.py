"""Numbered entries. Creating entry n+1 is the one way to commit: of two rivals, exactly one succeeds."""

from typing import Generic, TypeVar

import msgspec

from warmrank_core.errors import WarmrankError
from warmrank_core.storage.seams import Files

FORMAT = 1
_Entry = TypeVar("_Entry")


class _Envelope(msgspec.Struct):
    format: int
    body: msgspec.Raw


def seal(body: object) -> bytes:
    """JSON that names the format it is in."""
    return msgspec.json.encode({"format": FORMAT, "body": body})


def unseal(name: str, data: bytes, kind: type[_Entry]) -> _Entry:
    try:
        envelope = msgspec.json.decode(data, type=_Envelope)
        require_format(name, envelope.format)
        return msgspec.json.decode(envelope.body, type=kind)
    except ValueError as error:
        raise damaged(name, error) from None


def damaged(name: str, cause: Exception) -> WarmrankError:
    return WarmrankError(f"{name} is damaged ({cause}); restore it from a back-up")


def require_format(name: str, found: int) -> None:
    if found > FORMAT:
        raise WarmrankError(
            f"{name} is in data format {found}, and this Warmrank reads up to {FORMAT}; upgrade Warmrank"
        )


class Journal(Generic[_Entry]):
    """With `keep`, each entry holds the whole state and only the last few are kept."""

    def __init__(self, files: Files, folder: str, kind: type[_Entry], keep: int | None = None) -> None:
        self._files, self._folder, self._kind, self._keep = files, folder, kind, keep
        self._head: tuple[int, _Entry | None] = (0, None)

    def head(self) -> tuple[int, _Entry | None]:
        """The last entry and its number, from 1. Callers share the entry and must not change it."""
        while (number := self.last_number()) != self._head[0]:
            try:
                self._head = (number, self.read(number) if number else None)
                break
            except FileNotFoundError:
                continue  # pruned between the listing and the read
        return self._head

    def read(self, number: int) -> _Entry:
        name = self._name(number)
        return unseal(name, self._files.read(name), self._kind)

    def append(self, number: int, entry: _Entry) -> bool:
        """False if another writer got there first."""
        if not self._files.create(self._name(number), seal(entry)):
            return False
        if self._keep is None:
            return True
        # A writer that slept for long can create a number that was used and pruned; it is then not the last.
        numbers = self._numbers()
        for old in numbers[: -self._keep]:
            self._files.delete(self._name(old))
        return numbers[-1] == number

    def last_number(self) -> int:
        if self._keep is not None:
            return max(self._numbers(), default=0)
        # Doubling steps find the end of a long journal without listing it.
        number, step = self._head[0], 1
        while True:
            if self._files.exists(self._name(number + step)):
                number, step = number + step, step * 2
            elif step == 1:
                return number
            else:
                step = 1

    def _numbers(self) -> list[int]:
        stems = (
            file.name.rpartition("/")[2].removesuffix(".json") for file in self._files.list(self._folder)
        )
        return [int(stem) for stem in stems if stem.isdecimal()]

    def _name(self, number: int) -> str:
        return f"{self._folder}/{number:012d}.json"
