"""How much retrieval finds, and how fast. Each command joins and trains for real in a temporary folder.

python -m benchmarks.retrieval store [--items 20000]
python -m benchmarks.retrieval ranklens DATA_FOLDER [--tuning]
python -m benchmarks.retrieval latency [--items 1000000]
"""

import argparse
import asyncio
import gzip
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection
from itertools import islice
from pathlib import Path
from urllib.parse import urlsplit

import msgspec
import numpy as np

from ingest.joiner import Joiner
from ingest.segments import write_segment
from registry.registry import Registry
from registry.runs import Request
from serving.address import NoServerError, server_url
from serving.catalogue_follower import CatalogueFollower
from serving.messages import RankRequest
from serving.query_log import QueryLog
from serving.ranker import Ranker
from serving.versions import Versions
from trainer.plan import Waiting, plan_run
from trainer.retrieval.build import add_indexes
from trainer.run import Run
from warmrank.demo.shop import Plan, Shop
from warmrank_core.clock import DAY_US, HOUR_US, SECOND_US, now_us
from warmrank_core.events.contract import MAX_ITEMS
from warmrank_core.events.table import to_table
from warmrank_core.examples.manifest import INBOX
from warmrank_core.examples.reader import open_tapes
from warmrank_core.load_settings import as_environment, with_overrides
from warmrank_core.model.asker import Asker, read_profile
from warmrank_core.model.indexes import read_indexes
from warmrank_core.model.popularity import popular_then_new, shown_and_acted
from warmrank_core.settings import Settings
from warmrank_core.storage.backends import open_files, open_log, open_store
from warmrank_core.storage.parts import PartReader

RANKLENS_TEST_FROM_MS = 1636994605000
RANKLENS_STEP_MS = 5000
RECALL_AT = 100


class Site:
    """Ingest, the trainer and a server's ranker in one process, in simulated time."""

    def __init__(self, home, **sections):
        self.settings = msgspec.convert({"home": home, **sections}, Settings)
        self.files, self.store = open_files(self.settings), open_store(self.settings)
        self._parts, self._registry = PartReader(self.files, 64 << 20), Registry(self.files)
        self._joiner, self.time_us = Joiner(self._parts, self.settings), 0
        self.items = CatalogueFollower(self.files)
        self.versions = Versions(self._registry, self.items, self.settings.serving)

    def take(self, events, time_us):
        events, self.time_us = iter(events), time_us
        while some := list(map(msgspec.json.encode, islice(events, 50_000))):
            write_segment(self._parts, INBOX, to_table(some, [time_us - HOUR_US] * len(some)))
        self._joiner.drain(time_us)
        self._joiner.publish(self.store)

    def train(self):
        tapes, clock = open_tapes(self.files), lambda: self.time_us
        plan = plan_run(tapes, self._registry, self.settings, Request())
        if isinstance(plan, Waiting):
            sys.exit(f"nothing was trained: waiting for {plan.reason}")
        decision = Run(plan, tapes, self._registry, self.settings, clock).execute()
        if decision.kind != "promoted":
            sys.exit(f"no version was promoted: {decision.reason}")
        started = time.process_time()
        add_indexes(decision.version, self._registry, tapes, self.store, self.settings, clock)
        print(f"the indexes took {time.process_time() - started:.1f} s of CPU time")
        weights = read_indexes(self.files, decision.state.folders[decision.version])[0].weights
        print("weights:", ", ".join(f"{name} {weight:.2f}" for name, weight in weights._asdict().items()))

    def ranker(self, **retrieval):
        async def refresh():
            await self.items.refresh()
            await self.versions.refresh()
            await self.versions.want_indexes()

        asyncio.run(refresh())
        settings = with_overrides(self.settings, {"retrieval": retrieval})
        queries = QueryLog(open_log(settings))
        return Ranker(settings, self.store, self.items, self.versions, queries, lambda: self.time_us)

    def history(self, user_id):
        profile = read_profile(self.store, user_id)
        return Asker(self.items.catalogue, self.settings.profiles, 0, "", user_id, None, profile).history


def open_store_site(home, items, requests):
    shop, site, end_us = Shop(Plan(apps=items)), Site(home), now_us() - HOUR_US
    log = shop.log(requests, end_us - DAY_US, DAY_US / SECOND_US)
    site.take([*shop.catalogue(), *shop.users(), *log], now_us())
    site.train()
    return shop, site


def share_of_top_ten(shop, site, visits, wanted=None, **retrieval):
    """The exhaustive ranking comes from rank calls that name every item that the user lacks."""
    ranker, shares = site.ranker(explore_share=0, **retrieval), []
    ids = [it["item_id"] for it in shop.catalogue() if (wanted or {}).items() <= it["features"].items()]
    for _ in range(visits):
        query = shop.visit(site.time_us) | {"items": None, "log": False, "limit": 10}
        owned = {site.items.catalogue.ids[row] for row in site.history(query["user_id"])}
        others = [item_id for item_id in ids if item_id not in owned]
        scored = [
            item
            for start in range(0, len(others), MAX_ITEMS)
            for item in ranker.rank(RankRequest(**query | {"items": others[start : start + MAX_ITEMS]})).items
        ]
        best = {item.item_id for item in sorted(scored, key=lambda item: -item.score)[:10]}
        found = {item.item_id for item in ranker.rank(RankRequest(**query, filter=wanted)).items}
        shares.append(len(best & found) / 10)
    return f"{np.mean(shares):.1%} ± {1.96 * np.std(shares) / np.sqrt(visits):.1%} over {visits} visits"


def add_recalls(recalls, site, visits):
    """For each way of choosing, the user and recall of each visit (a user, features, the items acted on)."""
    rankers = {
        f"retrieval's {RECALL_AT} candidates": site.ranker(candidates=RECALL_AT, explore_share=0),
        f"the first {RECALL_AT} of the answer, with default settings": site.ranker(),
    }
    catalogue = site.items.catalogue
    rows = np.arange(len(catalogue))
    popular = popular_then_new(rows, shown_and_acted(catalogue, rows, site.settings.profiles)[1])
    for user_id, features, acted_on in visits:
        lacked = popular[~np.isin(popular, site.history(user_id))]
        lists = {"popularity alone": [catalogue.ids[row] for row in lacked[:RECALL_AT]]}
        for name, ranker in rankers.items():
            ranking = ranker.rank(RankRequest(user_id, features, limit=RECALL_AT, log=False))
            lists[name] = [item.item_id for item in ranking.items]
        for name, ids in lists.items():
            recalls[name].append((user_id, len(acted_on.intersection(ids)) / len(acted_on)))


def store_recalls(shop, site, requests):
    """On the next hour's installs. Profiles stay as they are."""
    impressions, installs, recalls = {}, defaultdict(set), defaultdict(list)
    for event in shop.log(requests, site.time_us, HOUR_US / SECOND_US):
        if event["event"] == "impression":
            impressions[event["request_id"]] = event["user_id"], event["features"]
        elif event["event"] == "action":
            installs[event["request_id"]].add(event["item_id"])
    add_recalls(recalls, site, [(*impressions[request], apps) for request, apps in installs.items()])
    return recalls


def store(home, arguments):
    shop, site = open_store_site(home, arguments.items, arguments.requests)
    print("share of the exhaustive top 10 found:", share_of_top_ten(shop, site, 200))
    print("the same within one category:", share_of_top_ten(shop, site, 200, {"category": "music"}))
    print(f"the same with {RECALL_AT} candidates:", share_of_top_ten(shop, site, 200, candidates=RECALL_AT))
    report_recalls(store_recalls(shop, site, 4000))


def ranklens_recalls(site, events, from_ms, until_ms):
    """On each ranking with a click. Profiles keep updating."""
    clicks, steps, recalls = defaultdict(set), defaultdict(list), defaultdict(list)
    for event in events:
        if event["event"] == "interaction":
            clicks[event["ranking"]].add(event["item"])
        if from_ms <= int(event["timestamp"]) < until_ms:
            steps[(int(event["timestamp"]) - from_ms) // RANKLENS_STEP_MS].append(event)
    for step in sorted(steps):
        site.time_us = (from_ms + step * RANKLENS_STEP_MS) * 1000
        clicked = [event for event in steps[step] if event["event"] == "ranking" and clicks[event["id"]]]
        add_recalls(recalls, site, [(event["user"], None, clicks[event["id"]]) for event in clicked])
        site.take(steps[step], site.time_us + 4 * RANKLENS_STEP_MS * 1000)
    return recalls


def open_ranklens_site(home, data, tuning):
    with gzip.open(Path(data, "ranklens", "events.jsonl.gz")) as lines:
        events = [msgspec.json.decode(line) for line in lines]
    from_ms, until_ms = RANKLENS_TEST_FROM_MS, sys.maxsize
    if tuning:
        times = [int(event["timestamp"]) for event in events if event["event"] == "ranking"]
        from_ms, until_ms = int(np.quantile([it for it in times if it < from_ms], 0.8)), from_ms
    # Each click comes 5 s after its ranking, so this window loses none, and training can start at the split.
    site = Site(home, join={"window_s": 6})
    site.take(
        [event for event in events if int(event["timestamp"]) < from_ms], from_ms * 1000 + 5 * SECOND_US
    )
    site.train()
    return site, events, from_ms, until_ms


def report_recalls(recalls):
    users, baseline = zip(*recalls["popularity alone"], strict=True)
    codes = np.unique(users, return_inverse=True)[1]
    print(f"recall@{RECALL_AT} over {len(users):,} requests with an action; 95% intervals by user")
    for name, found in recalls.items():
        recall = np.array([value for _, value in found])
        gain = recall - baseline
        error = 1.96 * np.linalg.norm(np.bincount(codes, gain - gain.mean())) / len(gain)
        print(f"{recall.mean():.4f} ({gain.mean():+.4f} ± {error:.4f})  {name}")


def ranklens(home, arguments):
    report_recalls(ranklens_recalls(*open_ranklens_site(home, arguments.data, arguments.tuning)))


def address_once_up(settings, server):
    while server.poll() is None:
        with suppress(NoServerError):
            # Until the server has noted its port, this is the 0 of the settings.
            if (address := urlsplit(server_url(settings))).port:
                return address.netloc
        time.sleep(0.1)
    sys.exit("the server did not start")


@contextmanager
def serving(settings):
    settings = with_overrides(settings, {"serving": {"port": 0}})
    command = [sys.executable, "-P", "-m", "warmrank", "serve"]
    with subprocess.Popen(command, env=as_environment(settings), cwd=settings.home) as server:
        try:
            with closing(HTTPConnection(address_once_up(settings, server))) as connection:
                connection.request("GET", "/readyz")  # answered once the catalogue is loaded
                connection.getresponse().read()
                yield connection
        finally:
            server.terminate()


def latency(home, arguments):
    """One client, one call at a time. The first calls of each kind are timed apart, as they take stock."""
    shop, site = open_store_site(home, arguments.items, arguments.requests)
    rng = np.random.default_rng(0)
    filters = {
        "no filter": lambda: None,
        "one category": lambda: {"category": str(rng.choice(["games", "music", "food"]))},
        "a tag and a range that is new each time": lambda: {
            "tags": "chess",
            "rating": {"min": rng.uniform(4, 4.8)},
        },
    }
    with serving(site.settings) as connection:
        for name, make_filter in filters.items():
            times_ms = []
            for _ in range(arguments.calls + 1):
                body = msgspec.json.encode(shop.visit(0) | {"items": None, "filter": make_filter()})
                started = time.perf_counter()
                connection.request("POST", "/v1/rank", body, {"Content-Type": "application/json"})
                answer = msgspec.json.decode(connection.getresponse().read())
                times_ms.append((time.perf_counter() - started) * 1000)
                if not answer.get("version") or not answer["items"]:
                    sys.exit(f"the answer is not a learned ranking: {answer}")
            p50, p99 = np.percentile(times_ms[1:], [50, 99])
            print(f"p50 {p50:.1f} ms, p99 {p99:.1f} ms, first call {times_ms[0]:.0f} ms  {name}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    commands = parser.add_subparsers(required=True)
    parsers = {command: commands.add_parser(command.__name__) for command in (store, ranklens, latency)}
    for command, its_parser in parsers.items():
        its_parser.set_defaults(run=command)
    for command, items in ((store, 20_000), (latency, 1_000_000)):
        parsers[command].add_argument("--items", type=int, default=items)
        parsers[command].add_argument("--requests", type=int, default=30_000, help="how many to train on")
    parsers[latency].add_argument("--calls", type=int, default=3000)
    parsers[ranklens].add_argument("data", help="the folder that holds ranklens/events.jsonl.gz")
    parsers[ranklens].add_argument("--tuning", action="store_true", help="split inside the training period")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as home:
        arguments.run(home, arguments)


if __name__ == "__main__":
    main()
