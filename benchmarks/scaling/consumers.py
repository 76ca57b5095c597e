"""The same load on 1, 2 and 4 ingest consumers, each on a host of its own: their events, bytes and work.

python -m benchmarks.scaling.consumers, as root.

The log has the mock broker's four partitions, and the home is on SeaweedFS. The first consumer also joins.
"""

import sys
import tempfile
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import msgspec

from benchmarks.harness import print_table, spread
from tests import services
from tests.hosts import Host
from tests.system.deployment import Command
from tests.system.fleet import Fleet
from tests.system.traffic import day, labels_of
from warmrank.cli import main
from warmrank_core.storage.kafka_log import KafkaLog
from warmrank_core.storage.kafka_reader import KafkaReader
from warmrank_core.storage.seams import Poll

CONSUMERS, REQUESTS = (1, 2, 4), 40_000
_EVENTS_A_CALL = 200
_TALLY = "events-read"
_HEADINGS = (
    "Consumers",
    "Events",
    "Events, each",
    "Joiner: MB in",
    "MB out",
    "CPU s",
    "Each other: MB in",
    "MB out",
    "CPU s",
)


class Used(NamedTuple):
    events: int
    mb_in: float
    mb_out: float
    cpu_s: float


def used(host: Host, consumer: Command) -> Used:
    traffic, events = host.traffic(), sum(map(int, (host.folder / _TALLY).read_text().split()))
    return Used(events, traffic.received / 1e6, traffic.sent / 1e6, consumer.cpu_s())


def load(site: Fleet, log: KafkaLog, events: list[dict]) -> None:
    examples = site.status()["examples"] + len(labels_of(events))
    values = list(map(msgspec.json.encode, events))
    for start in range(0, len(values), _EVENTS_A_CALL):
        log.append(values[start : start + _EVENTS_A_CALL])
    assert site.wait_for_examples(examples)["examples"] == examples


def cells(of: Sequence[Used]) -> list[str]:
    return [f"{sum(values) / len(values):.1f}" for values in zip(*of, strict=True)][1:] or [""] * 3


def run() -> None:
    rows = []
    with (
        tempfile.TemporaryDirectory() as folder,
        services.seaweedfs() as s3,
        Fleet(Path(folder), max(CONSUMERS), s3, join__settle_s=0.5) as site,
        closing(KafkaLog(site.kafka)) as log,
    ):
        site.up("serve")
        consumers: dict[Host, Command] = {}
        for count in CONSUMERS:
            for host in site.hosts[len(consumers) : count]:
                consumers[host] = site.consume_on(host, "benchmarks.scaling.consumers")
            site.wait_for_consumers(consumers)
            # A consumer's first events pay for loading compiled loops.
            load(site, log, day(2 * count, REQUESTS // 10))
            events = day(2 * count + 1, REQUESTS)
            before = {host: used(host, consumer) for host, consumer in consumers.items()}
            load(site, log, events)
            each = [
                Used(*(now - was for now, was in zip(used(host, consumer), before[host], strict=True)))
                for host, consumer in consumers.items()
            ]
            shares = spread(it.events for it in each)
            rows.append((count, f"{len(events):,}", shares, *cells(each[:1]), *cells(each[1:])))
    print_table("Ingest consumers", _HEADINGS, rows)


def _ingest_with_a_tally() -> None:
    poll = KafkaReader.poll

    def tallied(reader: KafkaReader, max_messages: int, timeout_s: float) -> Poll:
        polled = poll(reader, max_messages, timeout_s)
        print(sum(len(messages.values) for messages in polled.messages), file=tally, flush=True)
        return polled

    with (
        Path(_TALLY).open("w") as tally,
        patch.object(KafkaReader, "poll", tallied),
        services.patient_group_leader(),
    ):
        main()


if __name__ == "__main__":
    _ingest_with_a_tally() if sys.argv[1:] else run()
