"""Roles on separate hosts with no shared disk, whose links are cut and restored under load."""

import json
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import httpx

from tests.services import program, wait_for
from tests.system.deployment import BRISK, PATIENCE_S, SAMPLE, SAMPLE_EXAMPLES, Deployment, on_services
from tests.system.fleet import Fleet
from tests.system.traffic import labels_of, live_shop
from warmrank_core.storage.kafka_log import KafkaLog

ITEM = {"event": "item", "item_id": "app1"}


@contextmanager
def meanwhile(*loads):
    """Each is called with an event that tells it to stop. Its failure fails the test."""
    stop = threading.Event()
    with ThreadPoolExecutor() as pool:
        running = [pool.submit(load, stop) for load in loads]
        try:
            yield
        finally:
            stop.set()
    for each in running:
        each.result()


def as_text(examples):
    """With every feature. As text, NaN equals NaN."""
    return sorted(map(repr, examples))


def test_consumers_that_join_leave_and_are_cut_off_give_the_examples_that_one_gives(
    s3_variables, tmp_path, tmp_path_factory
):
    join, sent = {"join__window_s": 2, "join__settle_s": 0.5}, []
    with (
        Fleet(tmp_path, 3, s3_variables, **join) as site,
        Deployment(tmp_path_factory.mktemp("alone"), **join, **on_services(site.kafka)) as alone,
        closing(KafkaLog(site.kafka)) as log,
    ):
        first, second, third = site.hosts

        def goes_on_with(*hosts):
            site.wait_for_consumers(hosts)
            shown = len(labels_of(sent))
            site.wait_for_status(lambda status: status["examples"] > shown)

        alone.start("ingest", kafka__group_id="alone")
        # The first to start is the one that joins.
        site.consume_on(first).wait_for_log("landing and joining")
        leaver = site.consume_on(second)
        site.up("serve")
        with meanwhile(lambda stop: live_shop(log, sent, stop)):
            goes_on_with(first, second)
            second.cut_off()
            site.consume_on(third)
            goes_on_with(first, third)
            second.restore()
            first.cut_off()
            goes_on_with(second, third)
            first.restore()
            assert leaver.stop() == 0
            goes_on_with(first, third)

        shown = len(labels_of(sent))
        status = site.wait_for_status(lambda status: status["examples"] == shown)
        wait_for(lambda: alone.json("status")["examples"] == shown, PATIENCE_S, "one consumer", every_s=1)
        assert as_text(site.examples()) == as_text(alone.examples())
        # No label was written while a cut-off consumer's partitions were unread.
        assert status["revised"] == 0 < status["positives"]
        assert not any("Traceback" in command.log for command in site.commands)


def test_replicas_follow_promotions_agree_on_arms_and_are_passed_over_while_cut_off(s3_variables, tmp_path):
    curl = program("curl")
    with Fleet(tmp_path, 5, s3_variables, **BRISK) as site:
        ingest, trainer, balancer, steady, unlucky = site.hosts

        def served(host):
            calls = ({"user_id": f"u{user}", "items": ["app1"], "log": False} for user in range(40))
            answers = (site.call("POST", f"{site.url_of(host)}/v1/rank", json=call) for call in calls)
            return [(answer["version"], answer.get("arm")) for answer in answers]

        def calls(stop):
            """The cut can fall within one of a caller's answers, which has then begun and is not resent."""
            halved = []
            with httpx.Client(base_url=site.url, timeout=60, trust_env=False) as client:
                while not stop.wait(0.1):
                    try:
                        client.post("/v1/rank", json={"items": ["app1"]}).raise_for_status()
                        client.post("/v1/events", json=ITEM).raise_for_status()
                    except httpx.RemoteProtocolError as error:
                        halved.append(str(error))
            assert len(halved) <= 1 and all("complete message body" in it for it in halved), halved

        site.start_on(ingest, "ingest")
        site.serve_on(steady, unlucky)
        haproxy = site.balance_on(balancer, [steady, unlucky])
        site.run("push", SAMPLE)
        # A push can be joined in parts, and an earlier trainer would make a version of each.
        site.wait_for_examples(SAMPLE_EXAMPLES)
        site.start_on(trainer, "trainer")
        site.wait_for_loaded({steady: [1], unlucky: [1]})
        assert len(site.examples()) == SAMPLE_EXAMPLES
        assert not list(tmp_path.glob("**/manifests"))

        # Cut off from the balancer: the calls that were on their way to it are answered by the other.
        with meanwhile(calls, calls, calls):
            wait_for(lambda: site.call("GET", "/v1/latency")["calls"] > 30)
            downs = haproxy.log.count("is DOWN")
            unlucky.cut_off(balancer)
            wait_for(lambda: haproxy.log.count("is DOWN") > downs)
        unlucky.restore()

        # Cut off from storage: it ranks with what it has, and callers get the replica that is up to date.
        unlucky.cut_off(site.network)
        site.run("train", "--from-scratch", url=site.url_of(steady))
        site.run("promote", 2, url=site.url_of(steady))
        wait_for(lambda: set(served(balancer)) == {(2, None)})
        call = [curl, "-s", "--noproxy", "*", "-d", '{"user_id":"u1","items":["app1"]}']
        stale = json.loads(balancer.run([*call, f"{site.url_of(unlucky)}/v1/rank"]))
        assert stale["version"] == 1 and "profiles" in stale["degraded"]
        site.wait_for_loaded({steady: [2]})

        site.run("experiment", "start", "old", "1=50%")
        unlucky.restore()
        site.wait_for_loaded({steady: [2, 1], unlucky: [2, 1]})
        assert served(steady) == served(unlucky) == served(balancer)
        assert set(served(balancer)) == {(2, "control"), (1, "1")}
        assert re.search(rf"{unlucky.name}, pid \d+, has version 2, has version 1", site.run("status"))

        # When all are cut off from storage, ranking goes on.
        site.wait_for_status(lambda status: not status["problems"])
        for host in (steady, unlucky):
            host.cut_off(site.network)
        alerts = haproxy.log.count("backend healthy has no server")
        wait_for(lambda: haproxy.log.count("backend healthy has no server") > alerts)
        assert set(served(balancer)) == {(2, "control"), (1, "1")}
