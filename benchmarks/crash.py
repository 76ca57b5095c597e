"""Kills roles at random moments while events flow, and checks that nothing is lost, doubled or half-written.

    python -m benchmarks.crash [--kills 100] [--seed 0] [--back-end embedded|kafka]

The seed fixes the traffic, the victims and the pauses; the machine decides what each kill interrupts.
"""

import argparse
import os
import random
import signal
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx
from msgspec.structs import replace

from registry.registry import VERSIONS, Registry
from tests import services
from tests.system.deployment import BRISK, PATIENCE_S, Deployment, on_services
from tests.system.traffic import labels_in, labels_of
from warmrank.demo.sample import PLAN
from warmrank.demo.shop import Shop
from warmrank_core.clock import now_us
from warmrank_core.examples.manifest import INBOX
from warmrank_core.model.artefact import load_artefact
from warmrank_core.storage.folder_files import FolderFiles

BACK_ENDS = ("embedded", "kafka")
WORKER = "trainer.worker"
# Half of the kills wait for something new in one of these folders.
AIMS = {"ingest": (INBOX, ".drafts", "manifests"), "trainer": (VERSIONS,), WORKER: (VERSIONS,)}
REQUESTS_A_POST, POST_EVERY_S = 40, 0.2
LONGEST_PAUSE_S, LONGEST_AIM_S = 3, 15


class Trial:
    def __init__(self, site, redis, seed):
        self._site, self._redis, self._random = site, redis, random.Random(seed)
        self._shop = Shop(replace(PLAN, seed=seed, mean_delay_s=0.05))
        self._registry = Registry(FolderFiles(site.home))
        self._roles = {role: site.start(role) for role in ("serve", "ingest", "trainer")}
        self._accepted, self._counts = [], Counter()

    def run(self, kills):
        stop = threading.Event()
        with ThreadPoolExecutor() as pool:
            traffic = pool.submit(self._send_until, stop)
            try:
                self._site.wait_for_status(lambda status: status["live_version"] or traffic.done())
                for victim in self._victims(kills):
                    time.sleep(self._random.uniform(0, LONGEST_PAUSE_S))
                    self._kill(victim)
                    self._check_versions()
            finally:
                stop.set()
        traffic.result()
        self._check_labels()
        self._check_final_run()
        return self._counts

    def _victims(self, kills):
        """Shuffled rounds, so that a short trial also kills each."""
        each = ["serve", "ingest", "trainer", WORKER, *(["redis"] if self._redis else [])]
        victims = self._random.sample(each, len(each))
        while len(victims) < kills:
            one_round = [*each, "serve", "serve", "ingest", "ingest", "ingest"]
            victims += self._random.sample(one_round, len(one_round))
        return victims[:kills]

    def _kill(self, victim):
        self._counts[f"kills of {victim}"] += 1
        if victim == "redis":
            self._redis.stop()
            time.sleep(self._random.uniform(0, 1))
            self._redis.start()
            return
        if victim in AIMS and self._random.random() < 0.5:
            self._await_a_write(self._random.choice(AIMS[victim]))
        if victim == WORKER:
            services.wait_for(self._kill_worker, PATIENCE_S)
            return
        process = self._roles[victim].process
        assert process.poll() is None, f"{victim} ended by itself:\n{self._roles[victim].log}"
        process.kill()
        process.wait()
        self._roles[victim] = self._site.start(victim)

    def _kill_worker(self):
        for pid in self._roles["trainer"].pids(WORKER):
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
                return True
        return False

    def _await_a_write(self, folder):
        """A commit takes milliseconds, which chance alone would seldom hit."""

        def names():
            return set((self._site.home / folder).glob("*"))

        known = names()
        with suppress(TimeoutError):
            services.wait_for(lambda: names() - known, LONGEST_AIM_S, every_s=0.001)
            self._counts[f"kills on a write to {folder}/"] += 1

    def _send_until(self, stop):
        while not stop.wait(POST_EVERY_S):
            self._send(REQUESTS_A_POST)

    def _send(self, requests):
        """Retries until it is answered, and never after that."""
        events = list(self._shop.log(requests, now_us(), span_s=POST_EVERY_S))

        def accepted():
            with suppress(httpx.TransportError):
                response = self._site.http.post("/v1/events", json=events)
                assert response.status_code == 503 or response.json()["accepted"] == len(events), (
                    response.text
                )
                return response.is_success

        services.wait_for(accepted, PATIENCE_S)
        self._accepted += events
        with suppress(httpx.TransportError):
            self._site.rank(user_id="u1")

    def _check_versions(self):
        """Whatever the registry names can be loaded, unless it has been pruned meanwhile."""
        for version, folder in self._registry.state().folders.items():
            try:
                load_artefact(self._registry.files, folder)
                self._registry.files.read(f"{folder}/train.bin")
            except Exception:
                if version in self._registry.state().folders:
                    raise

    def _check_labels(self):
        expected = labels_of(self._accepted)
        totals = len(expected), sum(label for *_, label in expected)
        status = self._site.wait_for_status(
            lambda status: (status["examples"], status["positives"]) == totals
        )
        assert labels_in(self._site.examples()) == expected, (
            "the examples are not those of the accepted events"
        )
        self._counts.update(
            {
                "events accepted": len(self._accepted),
                "events delivered twice": status["ledger"]["duplicate"],
                "examples, each once and rightly labelled": len(expected),
            }
        )

    def _check_final_run(self):
        before = self._registry.state().last_version
        self._site.wait_for_status(lambda status: self._send(200) or status["last_version"] > before)
        self._site.wait_for_status(
            lambda status: not status["problems"] and self._site.rank()["version"] == status["live_version"]
        )
        self._check_versions()
        for command in self._site.commands:
            assert "Traceback" not in command.log, command.log
        self._counts["versions"] = self._registry.state().last_version


def crash(back_end, kills, seed, folder):
    """What happened, as counts. Raises `AssertionError` if anything was lost, doubled or half-written."""
    with ExitStack() as stack:
        # A lenient gate makes more versions to interrupt, swap and prune.
        settings, redis = {"join__window_s": 2, "gate__max_loss_rise": 0.1, **BRISK}, None
        if back_end == "kafka":
            redis = stack.enter_context(services.redis())
            settings |= on_services(stack.enter_context(services.kafka()), redis)
        return Trial(stack.enter_context(Deployment(folder, **settings)), redis, seed).run(kills)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--kills", type=int, default=100, help="in all, shared between the back ends")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--back-end", choices=BACK_ENDS)
    arguments = parser.parse_args()
    back_ends = [arguments.back_end] if arguments.back_end else BACK_ENDS
    for place, back_end in enumerate(back_ends):
        kills = len(range(place, arguments.kills, len(back_ends)))
        with tempfile.TemporaryDirectory() as folder:
            counts = crash(back_end, kills, arguments.seed, Path(folder))
        print(
            f"{back_end}: passed", *(f"{count:9,} {what}" for what, count in sorted(counts.items())), sep="\n"
        )


if __name__ == "__main__":
    main()
