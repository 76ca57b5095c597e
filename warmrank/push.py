"""Sending files of events to the server."""

import time
from collections.abc import Iterator, Sequence

import msgspec

from serving.messages import Receipt
from warmrank.client import Client, read_answer
from warmrank.logs.read import Chunk, read_files
from warmrank.progress import Advance
from warmrank_core.errors import UnavailableError
from warmrank_core.settings import FileSettings

_MAX_REFUSALS_LISTED = 1000
_SERVER_START_S = 15
_RETRIES = 3


class RefusedLine(msgspec.Struct):
    file: str
    line: int
    reason: str


class Intake(msgspec.Struct):
    accepted: int = 0
    refused: int = 0
    refusals: list[RefusedLine] = []

    def note(self, chunk: Chunk, refused_events: Sequence[tuple[int, str]]) -> None:
        """`refused_events` are by their index in the chunk."""
        refusals = sorted(
            [*chunk.refused, *((chunk.lines[index], reason) for index, reason in refused_events)]
        )
        self.accepted += len(chunk.events) - len(refused_events)
        self.refused += len(refusals)
        listed = refusals[: _MAX_REFUSALS_LISTED - len(self.refusals)]
        self.refusals += [RefusedLine(chunk.name, line, reason) for line, reason in listed]

    def describe(self, most: int = 20) -> str:
        lines = [f"{refusal.file} line {refusal.line}: {refusal.reason}" for refusal in self.refusals[:most]]
        if self.refused > most:
            lines.append(f"and {self.refused - most:,} more")
        return "\n".join([*lines, f"{self.accepted:,} events accepted, {self.refused:,} refused"])


def read_logs(sources: Sequence[str], options: FileSettings, advance: Advance) -> Iterator[Chunk]:
    for chunk in read_files(sources, options):
        advance(chunk.name, chunk.progress)
        yield chunk


def push(client: Client, sources: Sequence[str], advance: Advance) -> Intake:
    intake = Intake()
    for number, chunk in enumerate(read_logs(sources, client.settings.files, advance)):
        if number == 0:
            client.wait_for_server(_SERVER_START_S)
        try:
            refused = _send(client, chunk.events).refused if chunk.events else []
        except UnavailableError as error:
            sent = f"{intake.accepted:,} events were accepted so far; pushing again will not double them"
            raise UnavailableError(f"{error}; {sent}") from None
        intake.note(chunk, [(refusal.index, refusal.reason) for refusal in refused])
    return intake


def _send(client: Client, events: list[bytes], retries: int = _RETRIES) -> Receipt:
    try:
        return read_answer(client.request("POST", "/v1/events?lines=true", b"\n".join(events)), Receipt)
    except UnavailableError:
        if not retries:
            raise
    time.sleep(2)
    return _send(client, events, retries - 1)
