"""A made-up shop of the paper's size: 36 embedded features, 24 of them the query's, and long histories."""

import shutil
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from ingest.joiner import Joiner
from ingest.segments import write_segment
from warmrank_core.clock import DAY_US, SECOND_US, now_us
from warmrank_core.events.table import to_table
from warmrank_core.examples.manifest import INBOX
from warmrank_core.load_settings import with_overrides
from warmrank_core.settings import Settings
from warmrank_core.storage.backends import open_files, open_store
from warmrank_core.storage.parts import PartReader

ITEMS, USERS, HISTORY, SHOWN = 100_000, 10_000, 30, 10
_QUERY_VALUES = np.geomspace(4, 200_000, 22).astype(int)
_ITEM_VALUES = np.geomspace(8, 50_000, 11).astype(int)
NETWORKS = {
    "paper": {"hidden": (1024, 512, 256), "embedding_dim": 32},
    "default": {},
}


def settings_for(home: Path, network: str = "default", **sections: Any) -> Settings:
    return with_overrides(Settings(home=str(home)), {"model": NETWORKS[network], **sections})


class Workload:
    def __init__(self, items: int = ITEMS, seed: int = 0) -> None:
        self.items, self._random = items, np.random.default_rng(seed)
        self._item_values = np.random.default_rng(0).integers(_ITEM_VALUES, size=(items, len(_ITEM_VALUES)))
        self._prefix = f"{seed}-"

    def catalogue(self) -> Iterator[dict[str, Any]]:
        for number, values in enumerate(self._item_values.tolist()):
            yield {
                "event": "item",
                "item_id": f"i{number}",
                "features": {f"f{f}": f"v{v}" for f, v in enumerate(values)},
            }

    def histories(self, time_us: int) -> Iterator[dict[str, Any]]:
        for user in range(USERS):
            for step, item in enumerate(self._skewed(self.items, HISTORY).tolist()):
                yield {
                    "event": "action",
                    "user_id": f"u{user}",
                    "item_id": f"i{item}",
                    "timestamp": time_us + user * HISTORY + step,
                }

    def query(self) -> dict[str, Any]:
        features = {
            f"f{f}": f"v{v}" for f, v in enumerate(self._skewed(_QUERY_VALUES, len(_QUERY_VALUES)).tolist())
        }
        return {"user_id": f"u{self._random.integers(USERS)}", "features": features}

    def rank_call(self, candidates: int) -> dict[str, Any]:
        items = self._random.choice(self.items, candidates, replace=False)
        return self.query() | {"items": [f"i{item}" for item in items.tolist()]}

    def traffic(self, requests: int, start_us: int, each_us: int) -> Iterator[dict[str, Any]]:
        """For each request a query, an impression and, on average, one action."""
        for number in range(requests):
            shared = {
                "request_id": f"{self._prefix}{start_us}-{number}",
                "timestamp": start_us + number * each_us,
            }
            items = np.unique(self._skewed(self.items, SHOWN))
            self._random.shuffle(items)
            yield {"event": "query", **shared, **self.query()}
            yield {"event": "impression", **shared, "items": [f"i{item}" for item in items.tolist()]}
            chances = 0.02 + 0.023 * self._item_values[items, 0]
            for item in items[self._random.random(len(items)) < chances].tolist():
                yield {"event": "action", **shared, "item_id": f"i{item}", "action": "click"}

    def _skewed(self, limits: Any, count: int) -> np.ndarray:
        return (limits * self._random.random(count) ** 3).astype(int)


def join(settings: Settings, events: Iterator[dict[str, Any]]) -> None:
    """Make a home hold these events, joined and labelled, with its profiles published."""
    parts = PartReader(open_files(settings), 64 << 20)
    while values := list(map(msgspec.json.encode, islice(events, 50_000))):
        write_segment(parts, INBOX, to_table(values, [now_us()] * len(values)))
    joiner = Joiner(parts, settings)
    joiner.drain(now_us() + 10 * SECOND_US)
    joiner.publish(open_store(settings))


def joined_home(cache: Path, copy_to: Path, requests: int, items: int = ITEMS) -> Path:
    """A copy of a home with so many requests from yesterday. The original is made once."""
    original = cache / f"joined-{requests}-{items}"
    if not original.exists():
        workload, start_us, making = Workload(items), now_us() - DAY_US, cache / "making"
        shutil.rmtree(making, ignore_errors=True)
        traffic = workload.traffic(requests, start_us + 3600 * SECOND_US, 7200 * SECOND_US // requests)
        join(settings_for(making), chain(workload.catalogue(), workload.histories(start_us), traffic))
        making.rename(original)
    shutil.rmtree(copy_to, ignore_errors=True)
    return Path(shutil.copytree(original, copy_to))
