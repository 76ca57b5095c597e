"""Join: from Kafka to durable examples, beside Quix Streams on the same topic."""

import json
import resource
import statistics
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import confluent_kafka
import msgspec
import numpy as np

from benchmarks.harness import json_of, peer, print_table, spread
from ingest.joiner import CACHE_BYTES, Joiner
from ingest.role import IngestRole
from ingest.segments import write_segment
from tests.services import fresh_kafka_settings, mock_kafka
from warmrank_core.clock import DAY_US, now_us
from warmrank_core.collector import collect_rarely
from warmrank_core.events.table import to_table
from warmrank_core.examples.manifest import INBOX, Manifest, Order, manifests, orders
from warmrank_core.load_settings import load_settings, with_overrides
from warmrank_core.settings import Settings
from warmrank_core.storage.backends import open_files
from warmrank_core.storage.parts import PartReader

# The mock broker keeps about 20 MB of a topic.
REQUESTS, REPEATS = 150_000, 3
_ITEMS, _USERS, _SHOWN = 100_000, 200_000, 10
_START_US = 1_790_000_400_000_000


def events(requests: int, span_us: int) -> Iterator[dict]:
    """For each request a query, an impression of ten items and half an action."""
    random = np.random.default_rng(0)
    for first in range(0, requests, 10_000):
        users, starts = (
            random.integers(_USERS, size=10_000).tolist(),
            (_ITEMS * random.random(10_000) ** 3).astype(int).tolist(),
        )
        for number, user, start in zip(
            range(first, min(requests, first + 10_000)), users, starts, strict=False
        ):
            shared = {
                "request_id": f"r{number}",
                "timestamp": (_START_US + number * span_us // requests) // 1000,
            }
            items = [f"i{(start + 7 * place) % _ITEMS}" for place in range(_SHOWN)]
            yield {
                "event": "query",
                **shared,
                "user_id": f"u{user}",
                "features": {"device": "phone", "age": user % 60},
            }
            yield {"event": "impression", **shared, "items": items}
            if number % 2:
                yield {"event": "action", **shared, "item_id": items[user % _SHOWN], "action": "click"}


def run(_: Path) -> None:
    speeds: dict[str, list[float]] = {"Warmrank": [], "Warmrank, with enrichment": [], "Quix Streams": []}
    with mock_kafka() as address:
        kafka = fresh_kafka_settings(address)
        producer = confluent_kafka.Producer(
            {
                "bootstrap.servers": address,
                "compression.type": "zstd",
                "linger.ms": 100,
                "queue.buffering.max.messages": 10**6,
            }
        )
        for count, event in enumerate(events(REQUESTS, DAY_US // 24), 1):  # noqa: B007
            producer.produce(kafka.topic, msgspec.json.encode(event), event["request_id"])
        # Quix closes a partition's windows only when a later message comes.
        for partition in range(4):
            closer = {"event": "query", "request_id": "end", "timestamp": (_START_US + DAY_US) // 1000}
            producer.produce(kafka.topic, msgspec.json.encode(closer), "end", partition=partition)
        producer.flush()
        for repeat in range(REPEATS):
            for number, name in enumerate(speeds):
                with tempfile.TemporaryDirectory() as home:
                    group = f"{repeat}-{number}"
                    settings = with_overrides(
                        Settings(home=home, kafka=kafka),
                        {"kafka": {"group_id": group}, "profiles": {"enabled": "enrich" in name}},
                    )
                    if "Quix" in name:
                        found = peer("join_quix.py", address, kafka.topic, group, home, venv="quix")
                    else:
                        found = json_of([sys.executable, "-m", __name__, "consume"], settings)
                assert (found["examples"], found["positives"]) == (REQUESTS * _SHOWN, REQUESTS // 2), found
                speeds[name].append(count / found["cpu_s"])
    theirs = statistics.median(speeds["Quix Streams"])
    rows = [
        (name, spread(found), f"{statistics.median(found) / theirs:.2f}") for name, found in speeds.items()
    ]
    print_table("Join", ("Joiner", "Events per CPU-second", "Times Quix Streams"), rows)


def scale(_: Path, sizes: tuple[int, ...] = (500_000, 5_000_000)) -> None:
    rows = []
    for size in sizes:
        with tempfile.TemporaryDirectory() as home:
            settings = with_overrides(
                Settings(home=home), {"join": {"window_s": 86_400}, "retention": {"grace_s": 0}}
            )
            land_backlog(settings, size)
            for job in ("backlog", "restart and rebuild"):
                found = json_of([sys.executable, "-m", __name__, "drain"], settings)
                speed, peak = f"{size / found['cpu_s']:,.0f}", f"{found['peak_mb']:,.0f}"
                rows.append((f"{size:,}", job, f"{found['examples']:,}", speed, peak))
                order_rebuild(settings)
    print_table(
        "Joining a day's events with a 24-hour window and enrichment",
        ("Events", "Job", "Examples", "Events per CPU-second", "Peak MB"),
        rows,
    )


def land_backlog(settings: Settings, size: int) -> None:
    parts, source = PartReader(open_files(settings), 0), events(size * 2 // 5, DAY_US)
    while values := list(map(msgspec.json.encode, islice(source, 50_000))):
        write_segment(parts, INBOX, to_table(values, [now_us()] * len(values)))


def order_rebuild(settings: Settings) -> None:
    journal = orders(open_files(settings))
    journal.append(journal.last_number() + 1, Order("rebuild"))


def _consume() -> dict[str, float]:
    """The real role. A small join first loads the compiled loops, as the peer's imports are left out too."""
    settings, stop = load_settings(), threading.Event()
    with tempfile.TemporaryDirectory() as home:
        land_backlog(small := with_overrides(settings, {"home": home}), 250)
        _drain(small)
    role, journal = threading.Thread(target=IngestRole(settings, stop).run), manifests(open_files(settings))
    started = time.process_time()
    role.start()
    while (totals := (journal.head()[1] or Manifest()).totals).requests < REQUESTS:
        time.sleep(0.2)
    cpu_s = time.process_time() - started
    stop.set()
    return {"cpu_s": cpu_s, "examples": totals.examples, "positives": totals.positives}


def _drain(settings: Settings) -> dict[str, float]:
    collect_rarely()
    parts = PartReader(open_files(settings), CACHE_BYTES)
    started, joiner = time.process_time(), Joiner(parts, settings)
    joiner.drain(now_us())
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return {
        "cpu_s": time.process_time() - started,
        "examples": joiner.manifest.totals.examples,
        "peak_mb": peak_mb,
    }


if __name__ == "__main__":
    print(json.dumps(_consume() if sys.argv[1] == "consume" else _drain(load_settings())))
